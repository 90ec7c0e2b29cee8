"""`opwatch import`, with files, standard input and a clone."""

import json
import os
import pty
import subprocess

import pytest
from typer.testing import CliRunner

from opwatch.cli import app, import_, import_clone
from opwatch.errors import Invalid
from opwatch.services.access import projects
from opwatch.store import backlog, runs
from support import processes
from support.api import PROJECT
from support.histories import history, steps
from support.lab import Repo
from support.result_files import FILES, text

one_kind = pytest.mark.only_on("sqlite")


def invoke(*arguments, **options):
    return CliRunner().invoke(
        app, ["import", *map(str, arguments)], catch_exceptions=False, **options
    )


@pytest.fixture
def run_import(database_url):
    def run(*arguments, **options):
        env = {"OPWATCH_DATABASE_URL": database_url}
        return invoke(*arguments, "--project", PROJECT, env=env, **options)

    return run


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "clone")
    for _ in range(3):
        repo.commit()
    return repo


def csv_of(*commits):
    rows = (f"{commit},lab1,copy,{value},s\n" for value, commit in enumerate(commits, 1))
    return "commit,device,name,value,unit\n" + "".join(rows)


def test_a_history_is_summarised_stored_once_and_notifies_nobody(run_import, api, database):
    first, again = (run_import(FILES / "data.js") for _ in range(2))
    assert first.stdout == ""
    assert first.stderr.endswith(
        "data.js (github-action-benchmark): 6 results (1 skipped), 3 runs, 2 commits, 1 device\n"
        "Stored 3 runs in ggml.\n"
        "`opwatch serve` shows it at /p/ggml\n"
    )
    assert "\nStored 0 runs in ggml, and 3 had been stored before.\n" in again.stderr
    assert [point["value"] for point in api.points("gemm/CUDA/Default")] == [50e12, 51.5e12]
    with database.read() as db:
        assert all(runs.find(db, 1, run["id"]).imported for run in api.items("runs"))


@pytest.mark.parametrize("held", [False, True], ids=["alone", "after another worker"])
def test_an_import_ends_with_the_regressions_that_remain(run_import, api, database, held):
    levels = {
        "small": steps((1.0, 10), (1.2, 40)),
        "large": steps((1.0, 20), (1.5, 30)),
        "mended": steps((1.0, 30), (3.0, 10), (1.0, 10)),
    }
    first, *rest = history(levels)
    api.upload(first)
    with database.write() as db:
        assert backlog.claim(db, projects.get(db, PROJECT).id, "another", 1 if held else 0)
    done = run_import("-", input="\n".join(map(json.dumps, rest)))
    count, *named, _ = done.stderr.splitlines()[-4:]
    assert count == "ggml has had 3 regressions, of which 2 need attention."
    assert [line.split()[1] for line in named] == ["large", "small"]
    assert len(api.incidents()) == 3


@one_kind
def test_the_command_and_the_route_store_a_file_once_between_them(run_import, api):
    run_import(FILES / "plain.csv")
    assert api.request("POST", "imports", content=text("plain.csv")).status_code == 200


@one_kind
def test_folders_and_standard_input_are_read_together(run_import, api):
    done = run_import(FILES / "asv", "-", input=csv_of("r1") + "r2,lab1,copy,?,s\n")
    assert "warning: standard input: line 3: left out" in done.stderr
    assert {series["suite"] for series in api.series()} == {"asv", ""}


@one_kind
def test_nothing_is_stored_unless_every_path_can_be(run_import, api):
    with pytest.raises(Invalid, match=r"hyperfine\.json: .* Pass --commit and --device"):
        run_import(FILES / "data.js", FILES / "hyperfine.json")
    assert api.request("GET", "series").status_code == 404


@one_kind
def test_a_long_import_that_stops_says_what_it_stored(run_import, api, monkeypatch):
    monkeypatch.setattr(import_, "_RESULTS_PER_TRANSACTION", 1)
    run_import("-", input=csv_of("r0"))
    content = "commit,device,name,value,unit,metric\nr1,lab1,a,1,s,\nr2,lab1,copy,1,MB,time\n"
    said = []
    monkeypatch.setattr(import_, "say", said.append)
    with pytest.raises(Invalid, match="in the run of 'r2'"):
        run_import("-", input=content)
    assert said[-1].startswith("Stored 1 run first")
    assert len(api.items("runs")) == 2


def test_a_dry_run_needs_no_database_and_leaves_out_what_it_does_not_know(tmp_path):
    env = {"OPWATCH_DATABASE_URL": f"sqlite:///{tmp_path}/new/opwatch.db"}
    done = invoke(FILES / "hyperfine.json", FILES / "llama-bench.md", "--dry-run", env=env)
    printed = [json.loads(line) for line in done.stdout.splitlines()]
    assert [sorted(run) for run in printed] == [["results"], ["commit", "results"]]
    assert list(tmp_path.iterdir()) == []


@one_kind
def test_what_a_dry_run_prints_imports_as_the_file_does(run_import):
    run_import("-", input=invoke(FILES / "data.js", "--dry-run").stdout)
    assert "Stored 0 runs" in run_import(FILES / "data.js").stderr


def test_a_clone_gives_order_and_whole_hashes(run_import, api, repo):
    first, second, third = repo.shas
    content = csv_of(third[:7], first[:9], second, "f" * 40)
    done = run_import("-", "--repo", repo.folder, input=content)
    assert "the clone lacks 1 of 4 commits, such as ffff" in done.stderr
    points = [(point["commit"], point["value"]) for point in api.points("copy")]
    assert points == [(first, 2), (second, 3), (third, 1)]


@one_kind
def test_a_clone_given_later_orders_what_is_stored(run_import, api, repo):
    content = csv_of(*(sha[:7] for sha in reversed(repo.shas)))
    run_import("-", input=content)
    assert "Stored 0 runs" in run_import("-", "--repo", repo.folder, input=content).stderr
    assert [point["commit"] for point in api.points("copy")] == repo.shas


@one_kind
def test_a_clone_gives_its_tags_and_the_name_of_its_default_branch(run_import, api, repo):
    repo.git("branch", "--move", "trunk")
    repo.git("tag", "-a", "v1", "-m", "Release", "HEAD~2")
    repo.git("tag", "v2")
    done = run_import("-", "--repo", repo.folder, input=csv_of("v2", "v1"))
    assert "lacks" not in done.stderr
    assert [point["commit"] for point in api.points("copy", "trunk")] == repo.shas[::2]
    assert api.get("")["default_branch"] == "trunk"


def test_with_a_clone_the_commit_can_be_any_revision(repo):
    done = invoke(FILES / "bencher.json", "--repo", repo.folder, "--commit", "HEAD~1", "--dry-run")
    commit = json.loads(done.stdout)["commit"]
    assert (commit["sha"], commit["parents"]) == (repo.shas[1], repo.shas[:1])
    assert (commit["subject"], commit["author"]) == ("Change 1", "A. Dev")


def test_a_shallow_clones_edge_has_unknown_parents(repo, tmp_path):
    repo.git("branch", "--move", "trunk")
    repo.git("clone", "--depth=2", repo.folder.as_uri(), tmp_path / "shallow")
    _, graph = import_clone.read(tmp_path / "shallow", [], ["gone"])
    assert [commit.parents for commit in graph.commits] == [None, [repo.shas[1]]]
    assert graph.branches == {"trunk": repo.shas[2]}


def test_a_folder_that_is_no_clone_is_called_that(tmp_path):
    with pytest.raises(Invalid, match=r"--repo .*absent"):
        invoke(FILES / "data.js", "--repo", tmp_path / "absent", "--dry-run")


def test_a_missing_file_is_an_error_without_a_traceback(tmp_path):
    done = processes.run("opwatch", "import", tmp_path / "absent.json", check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert (
        done.stderr == f"error: {tmp_path}/absent.json: cannot be read: No such file or directory\n"
    )


@pytest.mark.slow
def test_a_terminal_shows_a_progress_bar(tmp_path):
    screen, terminal = pty.openpty()
    subprocess.run(
        [processes.BIN / "opwatch", "import", FILES / "data.js", "--project", "toy"],
        env=os.environ | {"OPWATCH_DATABASE_URL": f"sqlite:///{tmp_path}/a.db", "TERM": "xterm"},
        stderr=terminal,
        check=True,
    )
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as output:
        while b"Stored 3 runs" not in shown:
            shown += output.read(4096)
    assert b"Storing runs" in shown
    assert b"3/3" in shown
