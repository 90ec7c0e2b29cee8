"""What can be known of the cuda backend without a GPU, and then what needs one."""

import gc
import re

import numpy as np
import pytest

from opwatch_agent.backends.cuda import CudaBackend, toolkit
from opwatch_agent.backends.gpu import elementwise as gpu_elementwise
from opwatch_agent.backends.gpu.backend import CompileError
from opwatch_agent.errors import AgentError
from opwatch_agent.measure.timing import measure_case
from opwatch_agent.suites import Options, elementwise, generator, load_suite, ops
from support.gpus import cuda  # noqa: F401
from support.recorded_cuda import CAPABILITIES, Driver, real_cupy

# ruff: noqa: F811

SUITES = ("ops", "dot4", "peak", "gdn", "elementwise")


def planned(backend, name, options=None):
    suite = load_suite(name)
    general = suite.cases(options or Options())
    return [(suite, case) for base_case in general for case in backend.cases(suite, base_case)]


def one_call(driver, backend, suite, case):
    """The launches of one call, less the delay ahead of them, and the time that it reports."""
    kernel = backend.prepare(suite, case)
    gc.collect()
    driver.launches.clear()
    seconds = kernel.run(1)
    assert driver.launches[0].name == "delay"
    return driver.launches[1:], seconds


@pytest.fixture(scope="module", params=CAPABILITIES)
def kernels(request):
    """By name, the PTX of each launch that the default cases make on one architecture."""
    ptx_by_name = {}
    with pytest.MonkeyPatch.context() as patch:
        driver = Driver(patch, request.param)
        backend = driver.open()
        for name in SUITES:
            for suite, case in planned(backend, name):
                kernel = backend.prepare(suite, case)
                kernel.run(1)
                kernel.output.holds(0xFF)
    for launch in driver.launches:
        ptx_by_name.setdefault(launch.name, set()).add(launch.ptx)
    return ptx_by_name


def test_every_kernel_compiles_and_takes_the_arguments_that_it_is_given(kernels):
    assert kernels.keys() == {
        *ops.NAMES,
        *elementwise.OPS,
        *("alu", "dot4i", "dot4e", "copy_ordinary", "copy_streaming", "multiply_add", "gdn"),
        *("generate", "find_u32", "delay"),
    }


def test_no_kernel_indexes_an_array_in_local_memory_or_flushes_subnormal_halves(kernels):
    for name, texts in kernels.items():
        assert not [text for text in texts if re.search(r"\.local|ftz\.f16", text)], name


def test_only_dot4i_uses_the_dot_product_instruction(kernels):
    assert {name for name, texts in kernels.items() if "dp4a" in "".join(texts)} == {"dot4i"}


def test_memory_bound_kernels_store_sixteen_bytes_at_a_time(kernels):
    for name in {*ops.NAMES, *elementwise.OPS, "copy_ordinary", "copy_streaming"}:
        for text in kernels[name]:
            stores = re.findall(r"st\.global\S*", text)
            assert stores, name
            assert all(re.search(r"v4\..32|v2\..64", store) for store in stores), name


def test_the_peak_kernels_do_what_they_are_named_for(kernels):
    assert "st.global.cs" in "".join(kernels["copy_streaming"])
    assert "st.global.cs" not in "".join(kernels["copy_ordinary"])
    assert "".join(kernels["multiply_add"]).count("fma.rn.f32") >= 8 * 32


def test_gdn_rounds_its_update_once(kernels):
    assert "fma.rn.f16x2" in "".join(kernels["gdn"])


@pytest.mark.parametrize(
    ("capability", "modes"),
    [
        pytest.param("89", ["stream", "graph"], marks=pytest.mark.slow),
        ("90", ["stream", "graph", "pdl"]),
    ],
)
def test_two_operators_are_also_measured_as_chains(monkeypatch, capability, modes):
    driver = Driver(monkeypatch, capability)
    backend = driver.open()
    chains = [pair for pair in planned(backend, "ops") if "launch" in pair[1].params]
    assert [(case.name, case.params["launch"]) for _, case in chains] == [
        (name, mode) for name in ("add_bias", "gelu_erf") for mode in modes
    ]
    for suite, case in chains:
        launches, seconds = one_call(driver, backend, suite, case)
        mode = case.params["launch"]
        assert [(launch.name, launch.how) for launch in launches] == [(case.name, mode)] * 8
        assert seconds == pytest.approx(1e-3)
        before_any_access = re.split(r"(?:ld|st)\.global", launches[0].ptx)[0]
        assert ("griddepcontrol.wait" in before_any_access) == (mode == "pdl")


def test_an_elementwise_batch_is_one_graph(monkeypatch):
    driver = Driver(monkeypatch)
    backend = driver.open()
    for suite, case in planned(backend, "elementwise", Options(layout="chain")):
        launches, seconds = one_call(driver, backend, suite, case)
        how = "graph" if case.batched else "stream"
        assert [(launch.name, launch.how) for launch in launches] == [(op, how) for op in case.ops]
        assert seconds == pytest.approx(32e-3)


def test_a_tensor_of_over_four_billion_elements_is_indexed_in_64_bits(monkeypatch):
    backend = Driver(monkeypatch).open()
    monkeypatch.setattr(backend, "build", lambda text: toolkit.compile_for("sm_90", text).ptx)
    row = elementwise.Operand.of((1001, 1, 1, 1), 2)
    small, large = (elementwise.Operand.of((1001, rows, 1, 1), 1) for rows in (2**22, 2**23))
    assert "mul.hi.u64" not in gpu_elementwise.compiled(backend, small, row)
    assert "mul.hi.u64" in gpu_elementwise.compiled(backend, large, row)


def test_a_kernel_that_writes_nothing_is_wrong(monkeypatch):
    backend = Driver(monkeypatch).open()
    suite, case = planned(backend, "dot4", Options(lanes=5, steps=2))[1]
    result = measure_case(backend, suite, case)[0]
    assert (result.status, result.details["instruction"]) == ("wrong", "dp4a")


def test_buffers_are_copied_at_their_offsets_and_freed_when_dropped(monkeypatch):
    driver = Driver(monkeypatch)
    buffer = driver.open().upload(np.arange(10, dtype=np.int16))
    buffer.write(np.array([-1, -2]), 7)
    assert buffer.read(6, 4).tolist() == [6, -1, -2, 9]
    del buffer
    assert not driver.live


def test_a_case_that_is_too_large_for_the_card_is_skipped(monkeypatch):
    backend = Driver(monkeypatch).open()
    result = measure_case(backend, *planned(backend, "ops", Options(batch=2000))[0])[0]
    assert (result.status, "of memory" in result.message) == ("skipped", True)


def test_a_card_is_described_as_nvml_describes_it(monkeypatch):
    backend = Driver(monkeypatch, "120").open()
    slot = backend.slot
    assert (slot.name, slot.model, slot.arch) == ("CUDA0", "NVIDIA Simulated", "sm_120")
    assert (slot.uuid, slot.pci) == ("GPU-01020304-0506-0708-090a-0b0c0d0e0f10", "0000:1b:00.0")
    assert backend.environment() == {"toolkit": toolkit.nvrtc_version(), "cuda_driver": "13.2"}


def test_a_slice_of_a_card_has_the_uuid_by_which_cuda_shows_it(monkeypatch):
    slot = Driver(monkeypatch, name=b"NVIDIA A100-SXM4-40GB MIG 1g.5gb").open().slot
    assert slot.uuid == "MIG-01020304-0506-0708-090a-0b0c0d0e0f10"


def test_a_card_that_nvrtc_cannot_compile_for_is_not_offered(monkeypatch):
    Driver(monkeypatch, "35")
    with pytest.raises(AgentError, match=r"(?s)is sm_35, and NVRTC .* only for .*sm_75.*cuda12"):
        CudaBackend.slots()


@pytest.mark.parametrize(("release", "given"), [((12, 6), False), ((12, 9), True), ((13, 0), True)])
def test_only_an_nvrtc_that_has_a_cache_is_told_not_to_use_it(monkeypatch, release, given):
    nvrtc, flags = real_cupy().nvrtc, []
    compile_program = nvrtc.compileProgram

    def record(program, options):
        flags.extend(options)
        compile_program(program, options[:2])

    monkeypatch.setattr(nvrtc, "getVersion", lambda: release)
    monkeypatch.setattr(nvrtc, "compileProgram", record)
    assert toolkit.compile_for("sm_87", "__global__ void nothing() {}").cubin
    assert ("--no-cache" in flags) == given


def test_a_uuid_that_cupy_cut_short_is_left_out(monkeypatch):
    assert Driver(monkeypatch, uuid=b"\x01\x02").open().slot.uuid is None


def test_without_a_driver_the_backend_says_so(monkeypatch):
    runtime = real_cupy().runtime

    def no_driver():
        raise runtime.CUDARuntimeError(35)

    monkeypatch.setattr(runtime, "getDeviceCount", no_driver)
    monkeypatch.setattr(runtime, "driverGetVersion", lambda: 0)
    with pytest.raises(AgentError, match="no NVIDIA driver"):
        CudaBackend.slots()
    monkeypatch.setattr(runtime, "driverGetVersion", lambda: 12040)
    with pytest.raises(AgentError, match=r"The driver supports CUDA 12\.4"):
        CudaBackend.slots()


def test_a_compile_error_gives_the_line_in_the_kernel(monkeypatch):
    with pytest.raises(CompileError, match=r"kernel\.cu\(2\).*unheard_of"):
        Driver(monkeypatch).open().compile("KERNEL(1) broken() {\n unheard_of(); }")


@pytest.mark.gpu
@pytest.mark.parametrize("name", SUITES)
@pytest.mark.parametrize("size", ["quick", "default"])
def test_every_case_is_right(cuda, name, size):
    for suite, case in planned(cuda, name, Options(quick=size == "quick")):
        result = measure_case(cuda, suite, case)[0]
        assert result.status == "ok", (case.name, case.params, result.message)


@pytest.mark.gpu
def test_elements_past_the_four_billionth_are_right(cuda):
    first = elementwise.Operand.of((1001, 4_300_000, 1, 1), generator.SEED)
    case = elementwise.make_case(
        "wide", ("sub",), first, elementwise.Operand.of((1001, 1, 1, 1), 7)
    )
    if case.memory > cuda.free_memory():
        pytest.skip("needs a GPU with 35 GB free")
    result = measure_case(cuda, elementwise.SUITE, case)[0]
    assert result.status == "ok", result.message
