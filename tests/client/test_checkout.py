import pytest

from opwatch_agent import git
from opwatch_agent.checkout import UNKNOWN, locate
from opwatch_agent.errors import AgentError


def test_a_checkout_gives_its_name_commit_and_branch(repo, monkeypatch):
    first = repo.commit()
    second = repo.commit({"src/a.c": ""}, subject="Vectorise µ-kernels\n\nAnd a body")
    monkeypatch.chdir("src")
    origin = locate()
    assert (origin.project, origin.branch) == ("kernels", "main")
    assert origin.commit.model_dump(exclude={"committed_at"}) == {
        "sha": second,
        "parents": [first],
        "subject": "Vectorise µ-kernels",
        "author": "A. Dev",
        "dirty": False,
    }
    assert origin.commit.committed_at.timestamp() == int(repo.git("log", "-1", "--format=%ct"))


def test_edits_make_a_commit_dirty_but_new_files_do_not(repo):
    repo.commit({"a.c": "1"})
    (repo.folder / "results.json").touch()
    assert not locate().commit.dirty
    (repo.folder / "a.c").write_text("2")
    assert locate().commit.dirty
    assert not locate(commit="HEAD").commit.dirty


def test_a_root_has_no_parents_and_a_shallow_edge_has_unknown_ones(repo, tmp_path):
    _, second, third = (repo.commit() for _ in range(3))
    repo.git("clone", "--depth=2", repo.folder.as_uri(), tmp_path / "shallow")
    assert git.graph(repo.folder, "HEAD")[-1].parents == []
    edge = [(commit.sha, commit.parents) for commit in git.graph(tmp_path / "shallow", "HEAD")]
    assert edge == [(third, [second]), (second, None)]


def test_options_win_and_a_label_stays_a_label(repo):
    repo.commit()
    repo.git("tag", "1234")
    origin = locate("other", "1234", "release")
    assert (origin.project, origin.commit.sha, origin.branch) == ("other", "1234", "release")
    assert locate(commit="--all").commit.sha == "--all"


def test_a_commit_from_another_branch_is_not_filed_under_this_one(repo):
    old = repo.commit()
    repo.git("switch", "-c", "feature")
    feature = repo.commit()
    repo.git("switch", "main")
    assert [locate(commit=sha).branch for sha in (old, feature)] == ["main", "detached"]


@pytest.mark.parametrize(
    ("variables", "branch"),
    [
        ({}, "detached"),
        ({"GITHUB_REF": "refs/pull/12/merge"}, "pull/12"),
        ({"GITHUB_REF": "refs/heads/fix/gelu", "GITHUB_SHA": "HEAD"}, "fix/gelu"),
        ({"GITHUB_REF": "refs/heads/main", "GITHUB_SHA": "HEAD~"}, "detached"),
        ({"GITHUB_REF": "refs/tags/v1"}, "detached"),
        ({"CI_MERGE_REQUEST_IID": "7"}, "pull/7"),
        ({"BUILDKITE_PULL_REQUEST": "false", "BUILDKITE_BRANCH": "main"}, "main"),
        ({"CIRCLE_PULL_REQUEST": "https://example.invalid/a/b/pull/3"}, "pull/3"),
    ],
)
def test_a_detached_checkout_takes_its_branch_from_ci(repo, monkeypatch, variables, branch):
    repo.commit()
    repo.git("checkout", "--detach", repo.commit())
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert locate().branch == branch


def test_outside_a_checkout_only_an_upload_needs_a_project_and_a_commit(monkeypatch):
    assert (locate().project, locate().commit.sha) == (UNKNOWN, UNKNOWN)
    monkeypatch.setenv("OPWATCH_URL", "http://127.0.0.1")
    with pytest.raises(AgentError, match="Pass --project and --commit"):
        locate()
    with pytest.raises(AgentError, match="Pass --commit"):
        locate("ggml")
    assert locate("ggml", "r98").branch is None


def test_a_bad_option_is_named():
    with pytest.raises(AgentError, match=r"--project 'a/b'.*slash"):
        locate("a/b")


def test_origins_head_wins_unless_it_is_behind(repo, tmp_path):
    old, new = repo.commit(), repo.commit()
    repo.git("branch", "behind", old)
    repo.git("branch", "ahead", new)
    for name, sha in {"behind": new, "ahead": old, "theirs": old}.items():
        repo.git("update-ref", f"refs/remotes/origin/{name}", sha)
    heads = git.branch_heads(repo.folder)
    assert heads == {"main": new, "behind": new, "ahead": new, "theirs": old}
    assert next(iter(heads)) == "main"
