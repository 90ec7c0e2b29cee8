import os
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings

from opwatch_agent.backends import threads
from opwatch_agent.backends.torch import TorchBackend
from opwatch_agent.errors import AgentError
from opwatch_agent.host.processor import host_cpu
from opwatch_agent.measure.targets import offered
from opwatch_agent.measure.timing import measure_case
from opwatch_agent.suites import Options, elementwise, llm, ops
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


def test_llm_is_right_where_pytorch_has_the_type(backend):
    for case in llm.cases(SMALL):
        (result,) = measure_case(backend, llm.SUITE, case)
        kind = case.params.get("type", "f16")
        assert result.message == (None if kind == "f16" else f"PyTorch has no type {kind}")
        assert bool(result.verified) == (kind == "f16")


def test_an_installed_pytorch_is_the_toolkit_and_one_under_test_is_not(cpu, torch):
    assert cpu.environment()["toolkit"].startswith(f"PyTorch {torch.__version__}")
    under_test = TorchBackend(host_cpu(), SMALL, Path(torch.__file__).parents[1])
    assert "PyTorch" not in under_test.environment()["toolkit"]


def test_a_card_of_amds_gets_no_uuid_in_nvidias_style(torch, monkeypatch):
    card = SimpleNamespace(name="AMD Instinct MI300X", gcnArchName="gfx942:xnack-", uuid="3434-61")
    monkeypatch.setattr(torch.version, "hip", "6.4")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    slot = TorchBackend.slots()[1]
    assert (slot.vendor, slot.arch, slot.uuid) == ("amd", "gfx942", None)


def test_attention_is_given_a_mask_that_pytorch_need_not_pad(cpu, torch, monkeypatch):
    masks = []
    attend = torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(
        "torch.nn.functional.scaled_dot_product_attention",
        lambda *inputs: masks.append(inputs[3]) or attend(*inputs),
    )
    cpu.prepare(ops.SUITE, ops.cases(Options(batch=1))[-1]).run(1)
    assert [stride % 8 for stride in masks[0].stride()] == [0, 0, 0, 1]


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
