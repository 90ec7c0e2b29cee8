import json
import os
import sys
from types import SimpleNamespace

import pytest
import typer
from typer.testing import CliRunner

from opwatch.cli.ab import ab, trees
from opwatch.errors import Invalid
from support.lab import Repo


def results(*more, **times):
    rows = [{"name": name, "unit": "ms", "value": value} for name, value in times.items()]
    return json.dumps({"results": [*rows, *more]})


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def contents(tree):
    files = (path for path in tree.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(tree)): path.read_text() for path in files}


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """On a feature branch, whose main has moved on since the fork."""
    monkeypatch.setenv("OPWATCH_AGENT_HOME", str(tmp_path / "agent"))
    monkeypatch.setenv("OPWATCH_HOST_LOCK", str(tmp_path / "lock"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    made = Repo(tmp_path / "my kernels")
    fork = made.commit({"source": results(gelu=2, add=1), ".gitignore": "built\n"})
    made.commit({"source": results(gelu=50, add=50)})
    made.git("switch", "-c", "feature", fork)
    monkeypatch.chdir(made.folder)
    return made


@pytest.fixture
def run_ab(repo, monkeypatch):
    def run(*options, source=None, build="cp source built", command=("cat", "built")):
        if source:
            (repo.folder / "source").write_text(source)
        arguments = ["--format", "json", "--build", build, *options, "--", *command]
        monkeypatch.setattr(sys, "argv", ["opwatch", "ab", *arguments])
        app = typer.Typer()
        app.command()(ab)
        ended = CliRunner().invoke(app, arguments, catch_exceptions=False)
        answer = json.loads(ended.stdout) if ended.stdout.startswith("{") else {"rows": []}
        verdicts = {row["series"]["name"]: row["verdict"] for row in answer["rows"]}
        return SimpleNamespace(code=ended.exit_code, out=ended.stdout, verdicts=verdicts, **answer)

    return run


def test_an_uncommitted_slowdown_fails_and_the_checkout_is_untouched(repo, run_ab):
    (repo.folder / "source").write_text(results(gelu=3, add=1))
    before = snapshot(repo.folder)
    ended = run_ab()
    assert (ended.code, ended.verdicts) == (1, {"gelu": "regression", "add": "unchanged"})
    assert (ended.merge_base, ended.rounds) == (repo.shas[0], 5)
    assert ended.rows[0]["interval"] == pytest.approx([1.5, 1.5])
    assert snapshot(repo.folder) == before


def test_a_case_that_the_edits_dropped_is_lost_and_the_rest_have_a_mean(run_ab):
    ended = run_ab(source=results(gelu=1))
    assert (ended.code, ended.lost) == (0, 1)
    assert ended.reason == "No slowdown is proven, but 1 series is lost (add)."
    assert (ended.devices[0]["slowdown"], ended.devices[0]["cases"]) == (pytest.approx(0.5), 1)


def test_a_slowdown_without_a_verdict_is_doubtful(run_ab):
    ended = run_ab("--rounds=2", source=results(gelu=18, add=1))
    assert (ended.code, ended.doubtful) == (3, 1)
    assert ended.reason.endswith("; 1 series is doubtful (gelu, 9.0× slower).")


@pytest.mark.parametrize("time", [0, 0.0001])
def test_a_time_of_about_zero_is_doubtful_and_no_improvement(run_ab, time):
    ended = run_ab(source=results(gelu=time, add=1))
    assert (ended.verdicts["gelu"], ended.doubtful, ended.rounds) == ("inconclusive", 1, 5)
    assert "not believable" in ended.rows[0]["reason"]


def test_identical_trees_pass_and_take_turns_to_go_first(run_ab, tmp_path):
    ended = run_ab("main", command=[f'basename "$PWD" >> {tmp_path}/order; cat built'])
    assert (ended.code, set(ended.verdicts.values())) == (0, {"unchanged"})
    assert (tmp_path / "order").read_text().split()[2:10] == ["base", "head", "head", "base"] * 2


def test_markdown_gives_ratios_with_intervals(run_ab):
    ended = run_ab("--format", "markdown", source=results(gelu=1, add=1))
    assert ended.code == 0
    assert "| `gelu` | 2.00 ms | 1.00 ms | 0.500 | 0.500–0.500 | improvement |" in ended.out


def test_a_wrong_result_fails_even_if_the_tool_exits_with_an_error(run_ab):
    source = results({"name": "gelu", "status": "wrong"}, fresh=1)
    ended = run_ab(source=source, command=["cat built; ! grep -q wrong built"])
    assert (ended.code, ended.verdicts) == (1, {"gelu": "wrong", "add": "missing", "fresh": "new"})


def test_too_few_rounds_or_nothing_in_common_is_no_verdict(run_ab):
    few = run_ab("--rounds", "2", source=results(gelu=3, add=1))
    apart = run_ab(source=results(other=1))
    assert [(outcome.code, outcome.verdict) for outcome in (few, apart)] == [
        (3, "pending"),
        (3, "no_baseline"),
    ]


def test_edits_that_break_the_build_fail(run_ab):
    ended = run_ab(source="broken", build="grep results source > built")
    assert (ended.code, ended.verdicts) == (1, {"build": "failed"})


def test_another_build_command_starts_from_clean_trees(run_ab):
    run_ab("--rounds", "2")
    assert run_ab("--rounds", "2", build="test ! -e built && cp source built").code == 3


@pytest.mark.parametrize(
    ("options", "given", "cause"),
    [
        ([], {"build": "echo no compiler; exit 7"}, "status 7\n  no compiler"),
        ([], {"command": ["echo", "hello"]}, "printed no results"),
        (["--timeout", "0.2"], {"build": "sleep 60"}, "timeout"),
        (["mian"], {}, "no branch or commit 'mian'"),
        (["main", "./bench"], {"command": []}, "goes after `--`"),
    ],
)
def test_a_mistake_is_an_error_that_names_its_cause(run_ab, options, given, cause):
    with pytest.raises(Invalid, match=cause):
        run_ab(*options, **given)


def test_the_copy_follows_the_working_tree_through_its_edits(repo, tmp_path):
    tree, folder = tmp_path / "copy", repo.folder
    repo.commit({"gone": "", "dir/file": "kept"})
    (folder / "gone").unlink()
    (folder / "new µ\nfile").write_text("new")
    (folder / "built").write_text("ignored")
    (folder / "dir").rename(folder / "moved")
    (folder / "dir").symlink_to(folder / "moved")
    before = snapshot(folder)
    for _ in range(2):
        trees.copy_working_tree(folder, tree)
    assert contents(tree).keys() == {".gitignore", "source", "new µ\nfile", "moved/file"}
    assert snapshot(folder) == before
    repo.git("add", "--all")
    repo.git("reset", "--hard")
    trees.copy_working_tree(folder, tree)
    assert contents(tree).keys() == {".gitignore", "source", "gone", "dir/file"}


def test_submodules_are_copied_at_their_own_commit_or_with_their_edits(repo, tmp_path):
    library = Repo(tmp_path / "library")
    library.commit({"kernel": "old"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", library.folder, "lib")
    sha = repo.commit()
    (repo.folder / "lib/kernel").write_text("edited")
    trees.copy_commit(repo.folder, sha, tmp_path / "base")
    trees.copy_working_tree(repo.folder, tmp_path / "head")
    assert [contents(tmp_path / side)["lib/kernel"] for side in ("base", "head")] == [
        "old",
        "edited",
    ]
