"""The classic lines land on the built-in suites' cases, so that old numbers and new line up."""

from types import SimpleNamespace

import pytest

from opwatch_agent.backends.ggml import ops as ggml_ops
from opwatch_agent.suites import Options, load_suite
from opwatch_agent.wire import Device, Result, units
from support.result_files import read_text, results


def _measured(suite, cases):
    return [
        Result(
            suite=suite.name,
            name=case.name,
            params=dict(case.params),
            version=case.version,
            unit=case.unit,
            samples=[0.002] * 3,
            details={"repeat_cosine": 1.0},
        )
        for case in cases
    ]


def _case(result):
    metric = result.metric or units.parse(result.unit).metric
    return result.suite, result.name, result.params, result.version, metric


def _printed_and_read(suite, measured, **options):
    lines = suite.classic(measured, Device(name="lab1"))
    return results(read_text("\n".join(lines), **options))


@pytest.mark.parametrize("name", ["ops", "dot4", "gdn"])
def test_a_suites_classic_lines_read_back_as_its_cases(name):
    suite = load_suite(name)
    measured = _measured(suite, suite.cases(Options()))
    imported = _printed_and_read(suite, measured, backend="cpu")
    assert list(map(_case, imported)) == list(map(_case, measured))
    assert {units.parse(result.unit).to_base(result.value) for result in imported} == {0.002}


@pytest.mark.parametrize(
    ("kind", "backend"), [("gpu", None), ("gpu", "ggml-cuda"), ("cpu", "ggml-cpu")]
)
def test_ops_lines_read_as_the_ggml_backends_cases(kind, backend):
    suite, ggml = (
        load_suite("ops"),
        SimpleNamespace(slot=SimpleNamespace(kind=kind), attends_to_f32=True),
    )
    cases = [variant for case in suite.cases(Options()) for variant in ggml_ops.cases(ggml, case)]
    measured = _measured(suite, cases)
    imported = _printed_and_read(suite, measured, backend=backend)
    assert list(map(_case, imported)) == list(map(_case, measured))
