"""The public sample files, against what expected.json says they hold."""

import json
import os

import pytest

from opwatch.errors import Invalid
from opwatch_agent.wire import units
from support import needs
from support.result_files import read_path, results, value


def _expectations():
    if not os.environ.get("OPWATCH_SAMPLE_DATA"):
        return {"no samples": None}
    expected = json.loads(needs.sample_data("formats", "expected.json").read_text())
    return {name: each for name, each in expected.items() if not name.startswith("_")}


EXPECTED = _expectations()


def _text(result):
    """The case with its params, as test-backend-ops writes it."""
    params = ",".join(f"{key}={each}" for key, each in result.params.items())
    return f"{result.name}({params})"


def _is_spot(result, spot):
    # Params are parsed, so 0.000000 has become 0.
    named = spot["case"].replace("0.000000", "0") in _text(result)
    unit = units.parse(spot["unit"].removesuffix(" (implied)"))
    fits = spot["unit"] == "none in file" or units.parse(result.unit) == unit
    return named and fits and value(result) == pytest.approx(spot["value"], rel=1e-12)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_holds_what_is_expected(name):
    path, expected = needs.sample_data("formats", name), EXPECTED[name]
    if not expected["values"]:
        with pytest.raises(Invalid, match=r"no (results|timings)"):
            read_path(path)
        return
    reading = read_path(path)
    valid = [result for result in results(reading) if result.status == "ok"]

    assert reading.format == name.partition("/")[0]
    assert not [warning for warning in reading.warnings if "looks like" in warning]
    assert (len(set(map(_text, valid))), len(valid)) == (expected["cases"], expected["values"])
    for spot in expected["spots"]:
        assert any(_is_spot(result, spot) for result in valid), spot
    counts = {
        "entries": len(reading.runs),
        "commits": len({run.commit.sha for run in reading.runs if run.commit}),
        "machines": len({run.device.name for run in reading.runs if run.device}),
        "distinct_names": len({result.name for result in results(reading)}),
        "placeholder_values": sum(result.status == "skipped" for result in results(reading)),
    }
    assert expected == expected | {key: counts[key] for key in counts.keys() & expected.keys()}


def test_a_name_pattern_finds_reactants_devices():
    path = needs.sample_data("formats", "github-action-benchmark", "reactant-tflops.data.js")
    reading = read_path(path, name_pattern=r"/(?P<device>CPU|CUDA|TPU)/(?P<variant>.+)")
    assert {run.device.name for run in reading.runs} == {"CPU", "CUDA", "TPU"}
    assert ("2mm [2048]/primal", "Default") in {(r.name, r.variant) for r in results(reading)}
    assert reading.warnings == []
