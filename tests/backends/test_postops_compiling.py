"""When fused kernels are compiled, what NVRTC makes of them, and the command that measures them."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from opwatch_agent.backends import fused
from opwatch_agent.backends.cpu import Step, allocate
from opwatch_agent.backends.cpu import postops as cpu_postops
from opwatch_agent.backends.cpu.toolchain import Toolchain
from opwatch_agent.backends.opencl import OpenclBackend
from opwatch_agent.measure.timing import measure_case
from opwatch_agent.suites import Options
from opwatch_agent.suites.postops import SUITE
from opwatch_agent.suites.postops.signature import NEVER
from support import chains, cpu_targets
from support.gpus import opencl, opencl_environment  # noqa: F401
from support.recorded_cuda import CAPABILITIES, Driver

ONCE = Options(reps=1, threads=2)
GATE = "add:f32:per_oc+swish:{}+mul:f32:per_tensor"


@pytest.fixture
def compiled():
    """The texts that reach the backend's compiler."""
    return []


@pytest.fixture
def backend(request, compiled, monkeypatch, tmp_path):
    """A new one, with nothing of `postops` in any cache."""
    if getattr(request, "param", "cpu") == "cpu":
        monkeypatch.setenv("OPWATCH_AGENT_HOME", str(tmp_path))
        opened, owner, method = cpu_targets.backend("host", ONCE), Toolchain, "compile"
    else:
        opened = OpenclBackend(request.getfixturevalue("opencl").slot, ONCE)
        owner, method = OpenclBackend, "build"
    compiler = getattr(owner, method)

    def counting(self, text, *more):
        if "compute_row" in text:
            compiled.append(text)
        return compiler(self, text, *more)

    monkeypatch.setattr(owner, method, counting)
    return opened


both = pytest.mark.parametrize("backend", ["cpu", "opencl"], indirect=True)


@both
def test_a_new_shape_or_rank_compiles_nothing(backend, compiled):
    for shape, layout in [
        ((2, 5, 3, 21), "nchw"),
        ((1, 1, 1, 1), "nchw"),
        ((3, 2, 40, 64), "nchw"),
        ((2, 7, 33), "ncw"),
        ((2, 3, 4, 5, 6), "ncdhw"),
    ]:
        chains.verify(backend, chains.case(GATE.format(2), shape, layout=layout))
    assert len(compiled) == 1


@both
@pytest.mark.slow
def test_a_new_constant_or_layout_at_run_time_compiles_nothing(backend, compiled):
    for alpha, layout in [(2, "nchw"), (-0.5, "nchw"), (0, "nhwc"), (3, "NChw2n4c2n2c")]:
        chains.verify(backend, chains.case(GATE.format(alpha), layout=layout, mode="never"))
    assert len(compiled) == 1


def test_a_new_constant_or_layout_that_is_compiled_in_compiles_once(backend, compiled):
    for chain, layout in [("relu:2", "nchw"), ("relu:3", "nchw"), ("relu:3", "nhwc")] * 2:
        chains.verify(backend, chains.case(chain, layout=layout))
    assert len(compiled) == 3


def test_under_if_zero_all_other_values_share_a_kernel(backend, compiled):
    counts = []
    for alpha in (0.1, 0.2, 0, 0.3, 0):
        case = chains.case(f"relu:{alpha}")
        chains.verify(backend, replace(case, modes=replace(NEVER, alpha="if_zero")))
        counts.append(len(compiled))
    assert counts == [1, 1, 2, 2, 2]


def test_the_next_process_finds_the_cpu_kernel_on_disk(backend, compiled):
    for target in (backend, cpu_targets.backend("host", ONCE)):
        chains.verify(target, chains.case("tanh"))
    assert len(compiled) == 1


def test_each_sample_of_the_compile_time_is_a_compilation_that_no_cache_has_seen(backend, compiled):
    _, timed = measure_case(backend, SUITE, replace(chains.case("relu"), compilations=2))
    assert (timed.metric, timed.unit, len(timed.samples)) == ("compile_time", "s", 2)
    assert len(set(compiled)) == 3


@pytest.mark.parametrize("target", ["host", "sse2"])
@pytest.mark.parametrize(("width", "streaming"), [(21, False), (32, True)])
def test_a_cpu_kernel_writes_nothing_past_its_output(target, width, streaming):
    backend, case = cpu_targets.backend(target, ONCE), chains.case("relu", (1, 1, 3, width))
    (stage,), (library,) = case.stages, cpu_postops.kernel_cache(backend).programs_for(case)
    table, source = fused.make_table(stage, case.modes, streaming), case.data(case.source)
    out = allocate(source.size + 32)
    out.fill(7)
    backend.kernel([Step(library, fused.ENTRY_POINT, table.words, out, source)], out).run(1)
    np.testing.assert_array_equal(out, [*np.maximum(source, 0), *[7] * 32])


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_nvrtc_compiles_every_entry_and_type_into_registers_and_vector_accesses(
    monkeypatch, capability
):
    driver = Driver(monkeypatch, capability)
    backend = driver.open()
    functions = "relu+linear+clip+tanh+gelu_erf+gelu_tanh+logistic+swish+hardswish"
    for case in [
        chains.case(f"dw:k3s2p1+{functions}+add:f16+sub:bf16:2+mul:s32:15+div:s8+min:u8:15:nChw8c"),
        chains.case("sum+prelu:per_oc+max:u8", dtype="f16", mode="never"),
    ]:
        backend.prepare(SUITE, case).run(1)
    texts = [launch.ptx for launch in driver.launches if launch.name == fused.ENTRY_POINT]
    assert len(texts) == 2
    for ptx in texts:
        assert not re.search(r"\.local|\.f64", ptx)
        assert re.search(r"ld\.global\S*\.v4", ptx)
        assert re.search(r"st\.global\S*\.v[24]", ptx)


def agent(*arguments):
    command = [sys.executable, "-m", "opwatch_agent", "run", "postops", "--quick", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.slow
def test_the_command_measures_a_chain_four_ways_and_its_compile_time():
    options = ["--chain", "RELU:0.50", "--dtype", "bf16", "--layout", "nChw16c", "--reps", "3"]
    done = agent(*options, "--backend", "cpu", "--output", "-")
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)["results"]
    assert {(measured["name"], measured["params"]["dtype"]) for measured in results} == {
        ("relu:0.5", "bf16")
    }
    assert [(r["params"]["passes"], r["params"]["specialise"], r["metric"]) for r in results] == [
        ("fused", "always", "time"),
        ("fused", "always", "compile_time"),
        ("fused", "never", "time"),
        ("fused", "never", "compile_time"),
        ("separate", "always", "time"),
        ("separate", "never", "time"),
    ]


def test_the_command_points_at_a_bad_entry():
    done = agent("--chain", "sum+rleu+tanh")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.splitlines()[1:] == ["  sum+rleu+tanh", "      ^^^^"]
