"""What is particular to the opencl backend: its devices, their limits, and the command."""

import copy
import json
import struct
import subprocess
import sys
from types import SimpleNamespace

import pytest

from opwatch_agent.backends.gpu.backend import CompileError
from opwatch_agent.backends.opencl import devices
from opwatch_agent.errors import AgentError
from opwatch_agent.measure.timing import measure_case
from opwatch_agent.suites import Options, dot4, ops, peak
from support.gpus import opencl, opencl_environment  # noqa: F401

# ruff: noqa: F811

CL_DEVICE_VENDOR_ID = 0x1001
DOT4I = dot4.cases(Options(lanes=77, steps=9))[1]


@pytest.fixture
def backend(opencl):
    """A copy, whose traits a test may change."""
    return copy.copy(opencl)


def agent(*arguments):
    command = [sys.executable, "-m", "opwatch_agent", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("platform", "name", "seconds"),
    [
        ("Apple", "Apple M4", 1),
        ("Apple", "AMD Radeon Pro 5500M", 0.024),
        ("rusticl", "Apple M1", 0.024),
    ],
)
def test_event_times_are_mach_ticks_only_with_apples_driver_on_its_silicon(platform, name, seconds):
    device = SimpleNamespace(name=name, platform=SimpleNamespace(name=platform))
    assert 24_000_000 * devices.tick_seconds(device) == pytest.approx(seconds)


@pytest.mark.slow
def test_the_command_measures_and_verifies_on_opencl(opencl):
    options = ["--lanes", "100", "--steps", "50", "--output", "-"]
    done = agent("run", "dot4", "--backend", "opencl", "--device", "OpenCL0", *options)
    assert done.returncode == 0, done.stderr
    run = json.loads(done.stdout)
    results = {result["name"]: result for result in run["results"]}
    assert [(results[n]["backend"], results[n]["verified"]) for n in ("alu", "dot4e")] == [
        ("opencl", True)
    ] * 2
    assert run["environment"]["toolkit"].startswith("OpenCL")


def test_without_a_driver_the_command_says_how_to_get_one(opencl, tmp_path, monkeypatch):
    (tmp_path / "no-drivers").mkdir()
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "no-drivers"))
    done = agent("run", "dot4", "--backend", "opencl")
    assert done.returncode != 0
    assert "pocl-opencl-icd" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_tensor_over_the_largest_allocation_is_skipped_with_its_size(backend):
    backend.largest_buffer = 2**20
    result = measure_case(backend, ops.SUITE, ops.cases(Options(batch=1))[0])[0]
    assert result.status == "skipped"
    assert result.message.startswith("needs a buffer of 4.")


def test_copy_shrinks_to_the_largest_allocation(backend):
    backend.largest_buffer = 300 * peak.MIB
    copy_case, fma = peak.cases(Options())
    assert [case.params for case in backend.cases(peak.SUITE, copy_case)] == [{"mib": 256}]
    assert backend.cases(peak.SUITE, fma) == [fma]


def test_dot4i_is_skipped_where_no_instruction_compiles(backend):
    backend.dot_products = lambda: ["unheard_of"]
    result = measure_case(backend, dot4.SUITE, DOT4I)[0]
    assert (result.status, "no byte dot product" in result.message) == ("skipped", True)


@pytest.mark.slow
def test_dot4i_uses_the_first_instruction_that_compiles(backend, tmp_path):
    # PoCL has none, so this test supplies Arm's.
    backend.prelude = tmp_path / "prelude.h"
    backend.prelude.write_text(
        type(backend).prelude.read_text()
        + "#define arm_dot(a, b) (a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w)\n"
    )
    backend.dot_products = lambda: ["unheard_of", "arm_dot"]
    result = measure_case(backend, dot4.SUITE, DOT4I)[0]
    assert (result.status, result.details["instruction"]) == ("ok", "arm_dot")


def test_a_compile_error_holds_the_log(opencl):
    with pytest.raises(CompileError, match="unheard_of"):
        opencl.compile("KERNEL(1) broken(GLOBAL int *out) { *out = unheard_of; }")


def test_a_query_reaches_the_driver_past_pyopencl(opencl):
    answer = devices.raw_info(opencl.device, CL_DEVICE_VENDOR_ID, 4)
    assert struct.unpack("I", answer) == (opencl.device.vendor_id,)
    with pytest.raises(AgentError, match="refused"):
        devices.raw_info(opencl.device, CL_DEVICE_VENDOR_ID, 1)


def simulated_gpu(**facts):
    return SimpleNamespace(type=devices.pyopencl().device_type.GPU, vendor="Some Maker", **facts)


def test_an_nvidia_card_has_the_identity_that_cuda_gives_it(opencl, monkeypatch):
    answers = {0x106A: bytes(range(1, 17)), 0x410F: struct.pack("4I", 0, 0x1B, 0, 0)}
    monkeypatch.setattr(devices, "raw_info", lambda device, query, size: answers[query])
    card = simulated_gpu(
        name="NVIDIA H100",
        vendor_id=0x10DE,
        extensions="cl_khr_device_uuid cl_khr_pci_bus_info cl_nv_device_attribute_query",
        compute_capability_major_nv=9,
        compute_capability_minor_nv=0,
    )
    slot = devices.describe(card, 1)
    assert (slot.name, slot.kind, slot.vendor, slot.arch) == ("OpenCL1", "gpu", "nvidia", "sm_90")
    assert (slot.uuid, slot.pci) == ("GPU-01020304-0506-0708-090a-0b0c0d0e0f10", "0000:1b:00.0")


def test_an_amd_card_is_named_for_its_board(opencl):
    card = simulated_gpu(
        name="gfx90a:sramecc+:xnack-",
        vendor_id=0x1002,
        extensions="cl_amd_device_attribute_query",
        board_name_amd="AMD Instinct MI210",
        topology_amd=SimpleNamespace(bus=-61, device=0, function=0),
    )
    slot = devices.describe(card, 0)
    assert (slot.model, slot.arch, slot.pci) == ("AMD Instinct MI210", "gfx90a", "0000:c3:00.0")
