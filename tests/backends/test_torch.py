import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

from opwatch_agent.backends import threads
from opwatch_agent.backends.torch import TorchBackend
from opwatch_agent.errors import AgentError
from opwatch_agent.host.processor import host_cpu
from opwatch_agent.measure.targets import offered
from opwatch_agent.measure.timing import measure_case
from opwatch_agent.suites import Options, elementwise, ops
from support import needs
from support.strided import cases, with_numpy

SMALL = Options(quick=True, reps=1, threads=1)


@pytest.fixture(scope="module")
def torch():
    return needs.module("torch", "pip install torch")


@pytest.fixture(scope="module")
def cpu(torch):
    return TorchBackend(host_cpu(), SMALL)


@pytest.fixture(scope="module", params=["CPU", pytest.param("CUDA0", marks=pytest.mark.gpu), "MPS"])
def backend(request, torch):
    slots = {slot.name: slot for slot in TorchBackend.slots()}
    if request.param not in slots:
        pytest.skip(f"needs a PyTorch that offers {request.param}")
    return TorchBackend(slots[request.param], SMALL)


@pytest.mark.parametrize("suite", [ops.SUITE, elementwise.SUITE], ids=lambda suite: suite.name)
def test_every_case_is_measured_and_right(backend, suite):
    for general in suite.cases(SMALL):
        (result,) = measure_case(backend, suite, *backend.cases(suite, general))
        assert (result.backend, result.message, result.verified) == ("torch", None, True)


@settings(max_examples=60)
@given(case=cases())
def test_random_shapes_strides_and_broadcasts_match_numpy(backend, case):
    kernel = backend.prepare(elementwise.SUITE, case)
    kernel.run(1)
    np.testing.assert_array_equal(kernel.output.read(0, kernel.output.size), with_numpy(case))


def test_a_tensor_of_the_published_size_is_filled_and_read_in_parts(cpu):
    case, *_ = elementwise.cases(Options(layout="unaligned"))
    assert measure_case(cpu, elementwise.SUITE, case)[0].verified


def test_an_op_that_writes_nothing_is_a_wrong_result(cpu, torch, monkeypatch):
    monkeypatch.setattr(torch, "add", lambda *inputs, out: out)
    (result,) = measure_case(cpu, ops.SUITE, ops.cases(SMALL)[1])
    assert result.status == "wrong"
    assert "32,928 of 32,928 elements were not written" in result.message


def test_the_threads_and_the_libraries_are_pytorchs(cpu, torch):
    assert (torch.get_num_threads(), cpu.details["torch"]) == (1, torch.__version__)
    assert "libtorch_cpu" in {path.stem for path in cpu.libraries()}


def test_a_missing_device_is_an_error(torch):
    with pytest.raises(AgentError, match=r"asked for CUDA99, but PyTorch .* offers only: CPU"):
        TorchBackend(replace(host_cpu(), name="CUDA99", kind="gpu"), SMALL)


def test_lib_chooses_the_pytorch_and_never_falls_back_to_the_installed_one(cpu, torch, tmp_path):
    assert TorchBackend.slots(Path(torch.__file__).parents[1]) == TorchBackend.slots()
    with pytest.raises(AgentError, match="there is no PyTorch in"):
        TorchBackend.slots(tmp_path)
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("import torch._C")
    with pytest.raises(AgentError, match="already runs"):
        TorchBackend.slots(tmp_path)
    with pytest.raises(AgentError, match=r"cannot be imported: No module named 'torch\._C'"):
        offered("torch", tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins threads")
def test_cores_confine_a_librarys_threads_or_the_result_says_that_they_did_not():
    allowed = os.sched_getaffinity(0)
    core = max(allowed)
    try:
        details = threads.confine(Options(cores=(core,)))
        assert details == {"threads": 1, "cores": str(core), "pinned": True}
        assert os.sched_getaffinity(0) == {core}
        for cores in ((1023,), (core, 1023)):
            assert "could not be kept" in threads.confine(Options(cores=cores))["warning"]
    finally:
        os.sched_setaffinity(0, allowed)
