"""A lab that runs each commit's own benchmarks, and reports metrics beside time."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.only_on("sqlite")]

BENCH = '[[bench]]\nname = "own"\npath = "benchmarks/"\nparams = {reps = 3}\n'
BENCHMARK = """
from opwatch_agent.bench import Work, benchmark
from kernels import count

@benchmark(n={})
def counting(n):
    return Work(call=lambda: count(n), expect=list(range(n)))
"""
KERNEL = "def count(n):\n    return [*range(n // 4 * 4)] + [0] * (n % 4)\n"


def outcomes(run):
    return [(result["name"], result["status"]) for result in run["results"]]


def test_each_commit_is_measured_by_the_benchmarks_that_it_holds(lab):
    lab.configure(benches=f'[build]\ncommand = "touch out"\nartifacts = "out"\n{BENCH}')
    lab.repo.commit({"kernels.py": KERNEL})
    lab.repo.commit({"benchmarks/bench_a.py": BENCHMARK.format([8])})
    lab.repo.commit({"benchmarks/bench_a.py": BENCHMARK.format([8, 7])})
    lab.repo.git("rm", "-r", "benchmarks")
    lab.repo.commit()
    lab.watch()
    runs = {run["commit"]["sha"]: run for run in lab.runs()}
    assert [sorted(outcomes(runs[sha])) for sha in lab.repo.shas] == [
        [("own", "skipped")],
        [("counting", "ok")],
        [("counting", "ok"), ("counting", "wrong")],
        [("own", "failed")],
    ]
    # The artifacts are equal, and the Python code is not.
    assert not any(run["build"].get("hash") for run in runs.values())


def test_an_upgraded_library_has_the_newest_commit_built_and_measured_again(lab, tmp_path):
    installed, builds = tmp_path / "site/torch-1.0.dist-info", tmp_path / "builds"
    installed.mkdir(parents=True)
    build = f'[build]\ncommand = "touch out; echo >> {builds}"\nartifacts = "out"\n'
    build += 'metrics = ["size"]\n'
    lab.configure(benches=f'{build}{BENCH}env = {{PYTHONPATH = "{installed.parent}"}}\n')
    lab.repo.commit({"kernels.py": KERNEL, "benchmarks/bench_a.py": BENCHMARK.format([8])})
    lab.watch()
    installed.rename(installed.with_name("torch-2.0.dist-info"))
    lab.watch()
    old, new = sorted({run["environment"]["toolkit"] for run in lab.runs()})
    assert "torch 1.0" in old
    assert new == old.replace("torch 1.0", "torch 2.0")
    assert builds.read_text() == "\n\n"


def test_builds_and_commands_report_the_metrics_that_are_asked_for_and_no_others(lab):
    command = "printf 'name,value,unit\\\\nadd,1,ms'"
    lab.configure(
        benches=f"""
        [build]
        command = "test ! -e left && touch left && sleep 0.2 && printf 12345 > out"
        artifacts = "out"
        metrics = ["time", "size"]
        [[bench]]
        name = "first"
        command = "{command}"
        metrics = ["memory"]
        [[bench]]
        name = "second"
        command = "{command}"
        """
    )
    lab.repo.commit()
    lab.watch()
    results = [result for run in lab.runs() for result in run["results"] if result["name"] != "add"]
    values = {(result["name"], result["metric"]): result["value"] for result in results}
    assert len(results) == len(values) == 3
    assert (values["build", "size"], values["build", "time"] >= 0.2) == (5, True)
    assert values["first", "host_memory"] > 0
