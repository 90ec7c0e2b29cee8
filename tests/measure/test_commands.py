"""`opwatch-agent run` and `devices`, as real processes."""

import json
import re

import pytest
from typer.testing import CliRunner

from opwatch_agent.cli import app
from opwatch_agent.errors import AgentError
from opwatch_agent.wire import Run
from support import cpu_targets, stand_in

QUICK = ("--backend", "cpu", "--quick", "--reps", 3)


@pytest.mark.slow
def test_a_run_needs_neither_server_nor_checkout(agent, tmp_path):
    done = agent("run", "ops", "dot4", *QUICK, "--variant", "clang", "--output", "runs.jsonl")
    assert done.returncode == 0, done.stderr
    run = Run.model_validate_json((tmp_path / "runs.jsonl").read_text())
    assert len(run.results) == 8
    cpu_targets.check_verified(run.model_dump()["results"])
    assert {(result.backend, result.variant) for result in run.results} == {("cpu", "clang")}
    assert {"toolkit", "os", "agent"} <= run.environment.keys()
    assert re.search(
        r"ops/add_bias batch=2 +[\d.]+ .?s +±[\d.]+% +[\d.,]+ GB/s +\d+% +yes", done.stdout
    )
    assert "best G steps/s" in done.stdout


@pytest.mark.slow
def test_each_fault_costs_one_case_and_the_rest_still_run(agent, plugin):
    expected = {
        "broken": ("wrong", "element 7 is 8.0, not 7.0"),
        "crashing": ("failed", "crashed with signal 11"),
        "aborting": ("failed", "assertion"),
        "raising": ("failed", "ZeroDivisionError: a bug in a backend"),
        "huge": ("skipped", "needs 1.00 PB"),
        "right": ("ok", ""),
    }
    chains = [f"--chain={name}" for name in expected]
    done = agent("run", "faults", *QUICK, *chains, "--output", "-")
    results = Run.model_validate_json(done.stdout).results
    assert [(r.name, r.status) for r in results] == [(n, e[0]) for n, e in expected.items()]
    assert all(expected[result.name][1] in (result.message or "") for result in results)
    assert done.returncode == 1
    assert "WRONG" in done.stderr
    assert "\x1b" not in done.stderr


@pytest.mark.slow
def test_a_hang_is_cut_short_and_the_next_case_has_its_turn(agent, plugin):
    # Neither case has to finish any work in time, so a busy machine changes nothing.
    chains = ["--chain=hanging", "--chain=huge"]
    done = agent("run", "faults", *QUICK, *chains, "--timeout", 2, "--output", "-")
    hung, after = Run.model_validate_json(done.stdout).results
    assert (hung.status, after.status) == ("failed", "skipped")
    assert "no progress for 2 s" in hung.message


@pytest.mark.slow
def test_classic_prints_the_original_lines_alone(agent):
    done = agent("run", "ops", *QUICK, "--batch", 1, "--cores", "1000", "--classic")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(line["op"], line["reps"]) for line in lines[:2]] == [("add_bias", 3), ("add_res", 3)]
    assert done.stderr.count("could not be pinned to core 1000") == 1


@pytest.mark.slow
def test_each_device_is_uploaded_as_its_own_run(agent, plugin):
    with stand_in.serving() as server:
        words = ["--backend", "cards", "--project", "p", "--commit", "r7", "--output", "-"]
        done = agent("run", *words, OPWATCH_URL=server.url, OPWATCH_TOKEN="token")
    runs = [Run.model_validate_json(line) for line in done.stdout.splitlines()]
    assert server.stored == [run.id for run in runs]
    assert [(run.device.name[-4:], run.commit.sha) for run in runs] == [
        ("x1-0", "r7"),
        ("x1-1", "r7"),
    ]


@pytest.mark.slow
def test_devices_lists_what_runs_and_what_is_missing(plugin, monkeypatch):
    monkeypatch.setattr(
        "opwatch_agent.registry.Registry.names", lambda _: ["cpu", "cards", "absent"]
    )
    monkeypatch.setenv("CC", "no-such-compiler")
    shown = CliRunner().invoke(app, ["devices"]).stdout
    assert re.search(r"simulated-x1-1 Simulated X1, gpu\n +cards +SIM1 +faults", shown)
    assert re.search(
        r"cpu: the C compiler 'no-such-compiler' cannot be run.*\n.*apt install", shown
    )
    assert "absent: the Python package no_such_driver is not installed" in shown


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("opz", "there is no suite named 'opz'\n  Choose from: ops, dot4"),
        ("unloadable", "the plug-in suite 'unloadable' cannot be loaded"),
        ("ops --backend gpu", "there is no backend named 'gpu'"),
        ("ops --batch 0", "--batch: Input should be greater than or equal to 1"),
        ("ops --cores 3-1", "--cores: '3-1' is not a core or a range"),
        ("ops --timeout nan", "--timeout must be at least 1 second"),
        ("ops --output nowhere/runs.jsonl", "cannot write to nowhere/runs.jsonl"),
        ("ops --output - --classic", "both write to standard output"),
        ("ops --backend cards", "the backend cards has no kernels for ops"),
        ("ops --variant \udcff", "holds characters that cannot be printed"),
        ("ops --lib build", "needs a backend"),
        ("ops --backend cards --lib build", "build does not exist"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_measured(plugin, words, cause):
    error = CliRunner().invoke(app, ["run", *words.split()]).exception
    assert isinstance(error, AgentError)
    assert cause in str(error)


@pytest.mark.parametrize("blocked", ["other", "other/kernels"])
@pytest.mark.slow
def test_a_home_that_cannot_be_written_is_named_with_its_setting(agent, tmp_path, blocked):
    # A file is in the way, because no file mode stops root, which tests may run as.
    (tmp_path / blocked).parent.mkdir(exist_ok=True)
    (tmp_path / blocked).touch()
    done = agent("run", "peak", *QUICK, "--output", "-", OPWATCH_AGENT_HOME="other")
    assert done.returncode
    assert f"cannot use {tmp_path / blocked}: File exists\n  Set OPWATCH_AGENT_HOME" in done.stderr
