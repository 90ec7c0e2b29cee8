"""What a watch decides without a server: its commits, its devices, its waits and its refusals."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from opwatch_agent.errors import AgentError
from opwatch_agent.host.devices import find_device
from opwatch_agent.watch import job_plans, quiet_wait, session
from opwatch_agent.watch.ledger import Ledger
from opwatch_agent.watch.schedule import interleaved, picks

COMMAND = '[[bench]]\nname = "b"\ncommand = "true"\n'
SUITE = '[[bench]]\nname = "b"\nsuite = "dot4"\n'


@pytest.fixture
def open_watch(tmp_path, repo, monkeypatch):
    """Opening a watch makes no request, so nothing needs to listen at the address."""
    monkeypatch.setenv("OPWATCH_URL", "http://opwatch.invalid")
    monkeypatch.setattr(session, "_hide_token", lambda: None)

    def opened(text=COMMAND, source=repo.folder):
        (tmp_path / "watch.toml").write_text(f'project = "p"\nrepo = "{source}"\n{text}')
        return session.open_watch(tmp_path / "watch.toml")

    return opened


def test_hosts_that_began_at_different_times_pick_alike():
    line = list("abcdefghijklm")
    assert picks(line[:11], 1, 4, line) == ["k", "h", "d"]
    assert picks(line, 6, 4, line) == ["m", "l", "h"]


def test_a_pick_that_touches_none_of_the_paths_gives_way_to_one_that_does():
    assert picks(list("abcdefghij"), 1, 4, touching="bcf") == ["f", "c"]


def test_no_commit_is_always_measured_first():
    assert "".join(sha for _, sha in interleaved("abc", rounds=3, shift=0)) == "abcbcacab"
    assert "".join(sha for _, sha in interleaved("ab", rounds=1, shift=1)) == "ba"


def test_paths_are_globs_and_a_merge_counts_as_one_commit(repo, open_watch):
    first = repo.commit({"src/deep/a.c": "1"})
    repo.commit({"docs/src/a.c": "1", "src/notes.md": "1"})
    repo.git("switch", "-c", "side")
    repo.commit({"src/b.c": "1"})
    repo.git("switch", "main")
    repo.git("merge", "--no-ff", "side", "-m", "Merge")
    with open_watch(f'paths = ["src/**", "!**/*.md"]\n{COMMAND}') as watcher:
        assert watcher.branch.picks == [repo.git("rev-parse", "HEAD"), first]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'branch = "master"\n{COMMAND}', "branch: the repository has no branch 'master'"),
        (f'paths = ["sorce/**"]\n{COMMAND}', "paths: no commit on main touches sorce/**"),
        (COMMAND + 'devices = ["b200"]', "bench[1].devices: this host has no device 'b200'"),
        (SUITE.replace("dot4", "dot5"), "bench[1].suite: there is no suite named 'dot5'"),
        (SUITE + 'backend = "gmml"', "bench[1].backend: there is no backend named 'gmml'"),
        (SUITE + "params = {lane = 8}", "bench[1].params.lane: no such option"),
    ],
)
def test_what_this_host_or_the_repository_lacks_is_reported_with_its_key(
    repo, open_watch, text, message
):
    repo.commit()
    with pytest.raises(AgentError) as raised, open_watch(text):
        pass
    assert f"watch.toml: {message}" in str(raised.value)


def test_a_repository_that_is_not_there_is_reported_with_its_key(open_watch):
    with pytest.raises(AgentError, match="repo: git cannot read it"), open_watch(source="nowhere"):
        pass


def job(kind, *commits, **fields):
    defaults = {"approved": True, "branch": "main"}
    return SimpleNamespace(kind=kind, commits=list(commits), **defaults | fields)


def test_the_agents_own_clone_says_what_is_on_the_branch(repo, open_watch):
    root, head = repo.commit(), repo.commit()
    repo.git("switch", "-c", "side", root)
    off_branch = repo.commit()
    repo.git("switch", "main")
    with open_watch(f'pull_requests = "approved"\n{COMMAND}') as watcher:

        def plan(asked):
            return job_plans.plan(asked, watcher.watch, watcher.branch).branches

        # Whatever branch the request names, its run must not become the watched one's head.
        assert plan(job("request", off_branch)) == {root: "main", off_branch: "detached"}
        with pytest.raises(job_plans.RefusalError, match="is not on main"):
            plan(job("bisect", root, off_branch, head))
        with pytest.raises(job_plans.UnknownCommitError):
            plan(job("request", "f" * 40))
        pushed = repo.commit()
        assert plan(job("request", pushed, approved=False)) == {head: "main", pushed: "main"}


@pytest.fixture
def clock(monkeypatch):
    fake = SimpleNamespace(now=0.0, monotonic=lambda: fake.now)
    fake.sleep = lambda seconds: setattr(fake, "now", fake.now + seconds)
    monkeypatch.setattr(quiet_wait, "time", fake)
    return fake


def test_it_waits_for_a_hot_device_and_records_that(clock, monkeypatch):
    monkeypatch.setattr(quiet_wait.facts, "disturbances", lambda _: ["hot"] * (clock.now < 8))
    waited = quiet_wait.QuietWait(30).wait_for(find_device())
    assert waited == {"waited_s": 8, "waited_for": "hot", "disturbed": False}


def test_a_device_that_is_never_quiet_does_not_stall_the_watch(clock, monkeypatch):
    monkeypatch.setattr(quiet_wait.facts, "disturbances", lambda _: ["90% busy"])
    waiter, waits = quiet_wait.QuietWait(30), []
    for work in (0, 8, 1000):
        clock.sleep(work)
        waits.append(waiter.wait_for(find_device()))
    assert [(wait["waited_s"], wait["disturbed"]) for wait in waits] == [
        (seconds, True) for seconds in (30, 2, 30)
    ]


def test_a_ledger_from_a_later_release_is_left_alone(tmp_path):
    with closing(Ledger(tmp_path / "ledger.db")) as ledger:
        ledger._db.execute("PRAGMA user_version = 2")
    with pytest.raises(AgentError, match="a later release"):
        Ledger(tmp_path / "ledger.db")
