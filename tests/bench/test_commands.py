"""`opwatch-agent run`, `init` and `opwatch ab` on a repository's own benchmarks."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from opwatch_agent.cli import app
from opwatch_agent.errors import AgentError
from opwatch_agent.host.devices import find_device
from opwatch_agent.measure import peak_cache
from opwatch_agent.suites import Options
from opwatch_agent.suites.peak import Roofline
from opwatch_agent.watch.config import read_watch_file
from opwatch_agent.wire import Result, Run
from support.commands import opwatch, refusal

SQUARES = """
    from kernels import squares

    @benchmark(n={sizes})
    def square(n):
        return Work(call=lambda: squares(n), expect=[i * i for i in range(n)])
"""
# It leaves the tail alone unless the length is a multiple of 4.
KERNEL = "def squares(n):\n    return [i * i for i in range(n // 4 * 4)] + [0] * (n % 4)\n"


def agent(*words):
    return CliRunner().invoke(app, list(words), env={"COLUMNS": "200"})


def commit_all():
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for words in (["init", "-qb", "main"], ["add", "."], [*identity, "commit", "-qm", "Add"]):
        subprocess.run(["git", *words], check=True)


def test_the_table_has_the_speed_up_and_the_share_of_the_peak(write):
    peak_cache.remember(find_device().name, Options(), Roofline(1e9, 1e9))
    write("""
        import time

        @benchmark
        def checked():
            slow = lambda: time.sleep(0.02) or 1
            return Work(lambda: time.sleep(0.001) or 1, 1, against={"slow": slow}, bytes=1e5)

        @benchmark
        def unchecked():
            return Work(int)
    """)
    done = agent("run", "benchmarks", "--reps", "3", "--output", "runs.jsonl")
    own, rival, _ = Run.model_validate_json(Path("runs.jsonl").read_text()).results
    assert done.exit_code == 0
    assert re.search(rf"mine/checked .* GB/s +{1e-4 / own.value:.0%} +yes", done.stdout)
    assert re.search(rf"against slow .* {rival.value / own.value:.2f}× +yes", done.stdout)
    assert re.search(r"mine/unchecked .* no\n", done.stdout)
    assert "mine/unchecked: not verified" in done.stderr


def test_the_first_table_does_not_wait_for_the_peak(write, monkeypatch):
    def control(device, options):
        print("the peak is measured")
        rate = {"value": 1e9, "samples": [1e9], "unit": "B/s"}
        return [Result(suite="peak", name=name, **rate) for name in ("copy", "fma")]

    monkeypatch.setattr(peak_cache, "control", control)
    write("@benchmark\ndef case():\n    return Work(int, 0, bytes=1e3)")
    table, shares = agent("run", "benchmarks", "--reps", "1").stdout.split("the peak is measured")
    assert re.search(r"GB/s +yes", table)
    assert re.search(r"mine/case \(python\) +\d+%", shares)
    assert re.search(r"GB/s +\d+% +yes\n$", agent("run", "benchmarks", "--reps", "1").stdout)


def test_list_and_k_select_cases_without_running_them(write):
    write("@benchmark(n=[1, 2], dtype=['f16', 'f32'])\ndef case(n, dtype):\n    raise OSError")
    done = agent("run", "benchmarks/", "--list", "-k", "F16 n=2", "-k", "n=1 f32")
    assert (done.exit_code, done.stdout.splitlines()) == (
        0,
        ["mine/case n=1 dtype=f32", "mine/case n=2 dtype=f16"],
    )


@pytest.mark.slow
def test_list_and_k_work_on_built_in_suites_and_so_do_metrics():
    words = ["run", "ops", "--backend", "cpu", "--quick", "-k", "add_bias"]
    assert agent(*words, "--list").stdout == "ops/add_bias batch=2\n"
    agent(*words, "--metric", "memory", "--reps", "1", "--output", "runs.jsonl")
    results = Run.model_validate_json(Path("runs.jsonl").read_text()).results
    assert [(r.name, r.metric) for r in results] == [
        ("add_bias", "time"),
        ("add_bias", "host_memory"),
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("nowhere/", "nowhere does not exist"),
        ("benchmarks -k other", "no case matches -k other"),
        ("benchmarks --python ./python", "there is no interpreter ./python"),
        ("benchmarks --metric memory,heat", "there is no metric 'heat'"),
        ("benchmarks --dtype f16", "--dtype is for the built-in suites"),
        ("benchmarks --option a=1", "--option a: no such option"),
        ("ops --python python3", "--python is for your own benchmarks"),
    ],
)
def test_a_mistake_in_the_arguments_is_an_error(write, words, cause):
    write("@benchmark\ndef case():\n    return Work(int)")
    error = agent("run", *words.split()).exception
    assert isinstance(error, AgentError)
    assert cause in str(error)


def test_a_mistake_in_one_file_is_an_error_that_loses_no_other_result(write):
    write("@benchmark(f=[lambda: 1])\ndef case(f): ...", "bench_a.py")
    write("@benchmark\ndef case():\n    return Work(int)", "bench_b.py")
    error = agent("run", "benchmarks", "--output", "runs.jsonl").exception
    assert re.match(r"benchmarks/bench_a.py: the param `f` .* memory address", str(error))
    results = Run.model_validate_json(Path("runs.jsonl").read_text()).results
    assert [result.status for result in results] == ["failed", "ok"]


def test_what_init_writes_works_and_is_never_overwritten():
    assert agent("init", "--project", 'my "kernels"').exit_code == 0
    watch = read_watch_file(Path("opwatch.toml"))
    done = agent("run", watch.bench[0].path, "--reps", "1")
    assert (watch.project, done.exit_code, done.stdout.count("yes")) == ('my "kernels"', 0, 4)
    Path("opwatch.toml").write_text("mine")
    assert "Kept opwatch.toml" in agent("init").stderr
    assert Path("opwatch.toml").read_text() == "mine"


@pytest.mark.slow
def test_ab_checks_a_case_that_only_the_working_tree_has(repo, write):
    (repo / "kernels.py").write_text(KERNEL)
    write(SQUARES.format(sizes=[8]))
    commit_all()
    write(SQUARES.format(sizes=[8, 7]))
    done = opwatch("", "ab", "--bench", "benchmarks", "--rounds=2", "--format=json", check=False)
    rows = json.loads(done.stdout)["rows"]
    assert (done.status, [row["verdict"] for row in rows]) == (1, ["inconclusive", "wrong"])
    assert rows[1]["reason"].startswith("output[6] is 0, not 36.")


@pytest.mark.slow
def test_ab_says_why_nothing_works_on_either_side(write):
    write(SQUARES.format(sizes=[8]))
    commit_all()
    message = refusal("", "ab", "--bench", "benchmarks")
    assert "No module named 'kernels'" in message
    assert "use --build" in message


@pytest.mark.slow
def test_ab_runs_each_sides_own_code_and_takes_a_base_without_benchmarks(repo, write):
    (repo / "kernels.py").write_text(KERNEL)
    commit_all()
    write(SQUARES.format(sizes=[8]))
    words = "ab", "--bench", "benchmarks", "--rounds=6", "--format=json"
    assert json.loads(opwatch("", *words, check=False).stdout)["verdict"] == "no_baseline"
    commit_all()
    (repo / "kernels.py").write_text(KERNEL.replace(":\n", ":\n    sum(range(5000))\n"))
    [row] = json.loads(opwatch("", *words, check=False).stdout)["rows"]
    assert row["head"] > 5 * row["base"]
