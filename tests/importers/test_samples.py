"""The public sample files, against what expected.json says they hold."""

import json
import os

import pytest

from opwatch.errors import Invalid
from opwatch_agent.wire import units
from support import needs
from support.marks import slow_except
from support.result_files import read_path, results, series, value


def _expectations():
    if not os.environ.get("OPWATCH_SAMPLE_DATA"):
        return {"no samples": None}
    expected = json.loads(needs.sample_data("formats", "expected.json").read_text())
    return {name: values for name, values in expected.items() if not name.startswith("_")}


EXPECTED = _expectations()
SMALL = [name for name in EXPECTED if not name.endswith(".data.js")]


def _text(result):
    """The case with its params, as test-backend-ops writes it."""
    params = ",".join(f"{key}={setting}" for key, setting in result.params.items())
    return f"{result.name}({params})"


def _is_spot(result, spot):
    # Params are parsed, so 0.000000 has become 0.
    named = spot["case"].replace("0.000000", "0") in result.details.get("run_name", _text(result))
    unit = units.parse(spot["unit"].removesuffix(" (implied)"))
    fits = spot["unit"] == "none in file" or units.parse(result.unit) == unit
    return named and fits and value(result) == pytest.approx(spot["value"], rel=1e-12)


@pytest.mark.parametrize("name", slow_except(EXPECTED, *SMALL))
def test_a_sample_holds_what_is_expected(name):
    path, expected = needs.sample_data("formats", name), EXPECTED[name]
    if not expected["values"]:
        with pytest.raises(Invalid, match=r"no (results|timings)"):
            read_path(path)
        return
    reading = read_path(path)
    valid = [result for result in results(reading) if result.status == "ok"]

    assert reading.format == name.partition("/")[0]
    has_two_tools = name.endswith("mixed-tables.md")
    assert sum("looks like" in warning for warning in reading.warnings) == has_two_tools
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


@pytest.mark.parametrize(
    ("name", "count", "case", "in_base_units"),
    [
        ("triton-softmax.csv", 196, "(N=256)", 127.170496e9),
        ("ncu-details.csv", 1, "Kernel2", 22.59e-6),
        ("ncu-raw.csv", 1, "Kernel2", 22.592e-6),
        ("nccl-allreduce.log", 66, "all_reduce(size=8589934592,", 63896e-6),
        ("trtexec.log", 1, "resnet50-v1(int8=True,batch=32)", 0.5e-3),
        ("nvbench.csv", 26, "(Axis Size=2)", 7.294797857753399e-6),
        ("nvbench.md", 26, "(Axis Size=2)", 7.295e-6),
        ("google-benchmark-console.txt", 60, "MINVAR>()", 5287e-9),
        ("sweep-bench.md", 34, "tg128(n_kv=512)", 67.55),
        ("criterion.txt", 5, "file()", 323.90e-12),
        ("catch2.txt", 4, "Fibonacci 20", 41.731e-6),
        ("go.txt", 4, "BenchmarkFib10(", 210.2e-9),
    ],
)
def test_a_reported_file_holds_what_its_tool_printed(name, count, case, in_base_units):
    reading = read_path(needs.sample_data("reported", name), unit="GB/s", better="lower")
    first = next(result for result in results(reading) if case in _text(result))
    assert (len(set(map(str, series(reading)))), reading.warnings) == (count, [])
    assert units.parse(first.unit).to_base(value(first)) == pytest.approx(in_base_units, 1e-9, 0)


@pytest.mark.slow
def test_a_name_pattern_finds_reactants_devices():
    path = needs.sample_data("formats", "github-action-benchmark", "reactant-tflops.data.js")
    reading = read_path(path, name_pattern=r"/(?P<device>CPU|CUDA|TPU)/(?P<variant>.+)")
    assert {run.device.name for run in reading.runs} == {"CPU", "CUDA", "TPU"}
    assert ("2mm [2048]/primal", "Default") in {(r.name, r.variant) for r in results(reading)}
    assert reading.warnings == []
