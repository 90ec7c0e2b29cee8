"""llama-bench lists the backends of its build, also those that found no card."""

import pytest

from opwatch.importers.rows import Draft
from opwatch_agent.wire import Device
from support.result_files import FILES, read_text

WITH_A_CARD = (FILES / "llama-bench.jsonl").read_text()
FORMS = {
    "json": WITH_A_CARD.replace("Toy GPU", ""),
    "csv": (FILES / "llama-bench.csv").read_text().replace("Toy GPU", ""),
    "markdown": "ggml_cuda_init: failed to initialize CUDA: no CUDA-capable device is detected\n"
    + (FILES / "llama-bench.md").read_text(),
}


def outcomes(reading):
    return {(result.backend, result.status) for run in reading.runs for result in run.results}


@pytest.mark.parametrize("form", FORMS)
def test_the_result_is_a_failure_that_says_so(form):
    reading = read_text(FORMS[form])
    assert outcomes(reading) == {("ggml-cuda", "failed")}
    assert "no GPU was found for CUDA" in reading.runs[0].results[0].message
    assert "--backend ggml-cpu" in reading.warnings[0]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "options",
    [{"backend": "ggml-cpu"}, {"host": Draft(bench="llm", device=Device(name="lab3", kind="cpu"))}],
)
def test_the_result_is_the_processors_where_that_was_meant(form, options):
    reading = read_text(FORMS[form], **options)
    assert outcomes(reading) == {("ggml-cpu", "ok")}
    assert all(run.device is None or run.device.kind == "cpu" for run in reading.runs)


@pytest.mark.parametrize("form", FORMS)
def test_for_the_card_that_was_meant_it_is_a_failure(form):
    options = {"device": "lab3", "host": Draft(device=Device(name="lab3", kind="gpu"))}
    assert outcomes(read_text(FORMS[form], **options)) == {("ggml-cuda", "failed")}
    assert outcomes(read_text(WITH_A_CARD, **options)) == {("ggml-cuda", "ok")}
