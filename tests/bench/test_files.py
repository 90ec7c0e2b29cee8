"""Finding, importing and measuring files of benchmarks, in real child processes."""

import re
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from opwatch_agent.bench import Work
from opwatch_agent.bench.cases import DeclarationError, expand
from opwatch_agent.bench.declarations import Declaration
from opwatch_agent.errors import AgentError
from opwatch_agent.measure.benchmark_files import declared_cases, find_files
from support import needs

FINE = "@benchmark\ndef fine():\n    return Work(call=lambda: 1, expect=1)\n"


def statuses(measurement):
    return [(result.name, result.status) for result in measurement.results]


def test_a_grid_gives_cases_that_see_the_checkout_and_may_print(repo, write, measure):
    (repo / "mykernels.py").write_text("def double(n):\n    return 2 * n\n")
    (repo / "benchmarks/shapes.py").write_text("SIZES = (1, 2)\n")
    write("""
        import os, sys
        from mykernels import double
        from shapes import SIZES

        @benchmark(backend="mine", n=SIZES, kind=float, using={"labelled": double})
        def twice(device, n, kind, using):
            print('{"kind": "fault", "message": "forged"}')
            os.write(1, b"\\xff\\0")
            assert (device, kind, sys.stdin.read()) == ("cpu", float, "")
            return Work(call=lambda: using(n), expect=lambda: n + n, bytes=8 * n)
    """)
    first, second = measure().results
    assert (first.suite, first.name, first.backend) == ("mine", "twice", "mine")
    assert second.params == {"n": 2, "kind": "float", "using": "labelled"}
    assert (second.status, second.verified, second.bytes, len(second.samples)) == (
        "ok",
        True,
        16,
        5,
    )
    assert not list(repo.rglob("__pycache__"))


@pytest.mark.parametrize("old", [False, True], ids=["bare", "3.9"])
def test_the_users_interpreter_needs_no_package_and_gets_none_of_the_agents(
    write, measure, tmp_path, old
):
    if old:
        python = needs.conda_tool("python3.9", "python=3.9") / "bin/python"
    else:
        venv.create(tmp_path / "bare", symlinks=True)
        python = tmp_path / "bare/bin/python"
    write("""
        from importlib.util import find_spec

        @benchmark(n=[3])
        def alone(n):
            assert not any(map(find_spec, ["pydantic", "numpy", "opwatch", "cases", "cuda"]))
            return Work(lambda: [0.5] * n, [0.5] * n, against={"wrong": lambda: [0.5, 0.5, 1]})
    """)
    write("import numpy\n" + FINE, "bench_needy.py")
    own, memory, rival, needy = measure(python=str(python), metrics=("memory",)).results
    assert (own.verified, memory.metric, rival.status) == (True, "host_memory", "wrong")
    assert f"It ran in {python}" in needy.message


def test_each_fault_costs_one_case_and_its_traceback_starts_in_the_users_file(write, measure):
    file = write(
        """
        import ctypes, json, sys

        @benchmark
        def raises():
            return Work(call=lambda: json.loads("{"))

        @benchmark
        def crashes():
            print("about to crash")
            return Work(call=lambda: ctypes.string_at(0))

        @benchmark
        def exits():
            sys.exit("a\\0\\udcff")

        @benchmark
        def forgets():
            return lambda: 1

        @benchmark
        def calls_too_soon():
            return Work(call=len([]))

        @benchmark
        def skips():
            raise Skip("why not")
        """,
        "bench_größe.py",
    )
    raises, crashes, exits, forgets, too_soon, skips = measure().results
    for result, line in [(raises, 6), (crashes, 11), (exits, 15), (too_soon, 23)]:
        assert result.status == "failed"
        assert re.search(r'File "(.*)", line (\d+)', result.message).groups() == (
            str(file),
            str(line),
        )
    assert raises.message.startswith("JSONDecodeError: Expecting")
    assert re.search(r"(?s)^crashed with signal 11.*about to crash$", crashes.message)
    assert forgets.message == "TypeError: forgets must return Work(call=...), not function"
    assert (skips.status, skips.message) == ("skipped", "why not")


@pytest.mark.slow
def test_a_hang_says_where_it_stood_even_if_it_holds_the_interpreters_lock(write, measure):
    write("""
        import ctypes

        @benchmark
        def hangs():
            return Work(call=lambda: ctypes.PyDLL(None).sleep(1000))

        @benchmark
        def after():
            raise Skip("it had its turn")
    """)
    hung, after = measure(timeout=1).results
    assert re.search(r"(?s)^hung: no progress for 1 s.*bench_mine.py\", line 6", hung.message)
    assert after.status == "skipped"


def test_a_file_that_cannot_be_imported_fails_its_own_cases(write, measure):
    grid = "SIZES = [1, 2]\n@benchmark(n=SIZES)\ndef known(n): ...\n"
    write(f"import missing\n{grid}@benchmark(n=range(2))\ndef computed(n): ...", "bench_a.py")
    write("def broken(:", "bench_b.py")
    write(f"import os\nos.abort()\n{FINE}", "bench_c.py")
    write(f"raise Skip('no card')\n{FINE}", "bench_d.py")
    write(FINE, "deeper/bench_e.py")
    measured = measure()
    assert [(r.suite, r.name, r.params, r.status) for r in measured.results] == [
        ("a", "known", {"n": 1}, "failed"),
        ("a", "known", {"n": 2}, "failed"),
        ("a", "computed", {}, "failed"),
        ("b", "bench_b.py", {}, "failed"),
        ("c", "fine", {}, "failed"),
        ("d", "fine", {}, "skipped"),
        ("e", "fine", {}, "ok"),
    ]
    assert "No module named 'missing'" in measured.results[0].message
    assert not measured.mistakes
    selected = declared_cases(Path("benchmarks/bench_a.py"), ["known n=2"])
    assert [result.params for result in selected] == [{"n": 2}, {}]


def test_a_benchmark_belongs_to_the_file_that_declares_it(repo, write, measure):
    (repo / "benchmarks/__init__.py").touch()
    write(FINE, "bench_a.py")
    write("from .bench_a import fine\n" + FINE.replace("fine", "other"), "bench_b.py")
    assert statuses(measure(list_only=True)) == [("fine", "skipped"), ("other", "skipped")]


def test_two_cases_of_one_name_are_a_mistake_in_one_file_or_in_two(write, measure):
    write(FINE + FINE, "bench_twice.py")
    write(FINE, "a/bench_x.py")
    write(FINE, "b/bench_x.py")
    measured = measure()
    assert statuses(measured) == [("fine", "failed")] * 2
    assert [mistake.split(". ")[0] for mistake in measured.mistakes] == [
        "benchmarks/bench_twice.py: two benchmarks have the same name, fine",
        "two cases have the same name, x/fine, on the backend python",
    ]


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ({"n": [lambda: 1]}, "holds a memory address"),
        ({"n": [(1, object())]}, "holds a memory address"),
        ({"n": [1, "1"]}, "two cases have the same name, s/case n=1"),
        ({"n": []}, "has no values"),
        ({"n": range(10**12)}, "more than 10,000 cases"),
        ({"m": [1]}, "does not fit the function's parameters"),
        ({"n": [1], "device": ["cuda"]}, "which the agent chooses"),
    ],
)
def test_a_grid_that_cannot_be_tracked_is_refused(grid, cause):
    def case(n):
        return Work(call=int)

    with pytest.raises(DeclarationError, match=re.escape(cause)):
        expand("s", [Declaration(case, "python", grid, None)])


def test_a_folder_without_benchmarks_is_an_error(repo):
    for hidden in (".cache/bench_a.py", "env/pyvenv.cfg", "env/bench_b.py", "helper.py"):
        (repo / "benchmarks" / hidden).parent.mkdir(exist_ok=True)
        (repo / "benchmarks" / hidden).touch()
    with pytest.raises(AgentError, match="there are no benchmarks in benchmarks"):
        find_files(Path("benchmarks"))


def test_code_from_outside_the_measured_checkout_is_never_taken_for_it(repo, write, measure):
    original = repo.with_name("original")
    for checkout in (repo, original):
        (checkout / "src/mine").mkdir(parents=True)
        (checkout / "src/mine/__init__.py").write_text(f"WHERE = {checkout.name!r}")
    write("import mine\n" + FINE.replace("1, expect=1", "mine.WHERE, expect='repo'"))
    editable = {"PYTHONPATH": str(original / "src")}
    assert statuses(measure(env=editable, original=original)) == [("fine", "ok")]
    assert "not from the checkout's src/mine" in measure(env=editable).warnings[0]
    write(f"import sys\nsys.path.insert(0, {str(original / 'src')!r})\nimport mine\n{FINE}")
    assert "not from the commit that is measured" in measure(original=original).mistakes[0]


def test_importing_the_module_loads_nothing_but_the_standard_library():
    code = (
        "import sys; a = set(sys.modules); import opwatch_agent.bench; print(*set(sys.modules) - a)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names == {"opwatch_agent"}
