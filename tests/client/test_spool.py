import errno
import os
import resource
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from opwatch_agent import Client
from opwatch_agent.client import deliver, flush
from opwatch_agent.errors import AgentError
from opwatch_agent.wire import Run
from support.stand_in import HANG_UP, STALL, problem


def a_run(run_id=None, sha="7b28f95"):
    result = {"name": "add_bias", "unit": "ms", "samples": [0.41, 0.42]}
    return Run(
        id=run_id, project="ggml", commit={"sha": sha}, device={"name": "b200"}, results=[result]
    )


def queue(*ids):
    """Spool runs as an agent without a server does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OPWATCH_URL", raising=False)
        assert deliver(map(a_run, ids)).queued == len(ids)


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("time.sleep", taken.append)
    return taken


def test_a_run_is_sent_with_an_id_and_leaves_the_spool(stand_in, spool, capsys):
    (receipt,) = deliver([a_run()]).receipts
    assert stand_in.stored == [receipt.id]
    assert stand_in.heard[0].headers["Authorization"] == "Bearer s3cret-token"
    assert spool.names() == []
    assert f"{stand_in.url}/runs/{receipt.id}" in capsys.readouterr().err


def test_an_entry_and_its_folder_are_synced_before_it_counts_as_kept(spool, monkeypatch):
    synced = {}
    monkeypatch.setattr(os, "fsync", lambda fd: synced.update({os.fstat(fd).st_ino: spool.names()}))
    queue("a")
    (name,) = spool.names()
    assert synced[(spool.queue / name).stat().st_ino] == []
    assert synced[spool.queue.stat().st_ino] == [name]


def test_runs_wait_for_a_server_that_is_down_and_follow_the_next_one(stand_in, spool):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = Client(f"http://127.0.0.1:{deaf.getsockname()[1]}", patience=0)
        assert deliver([a_run("a"), a_run("b")], down).queued == 2
    deliver([a_run("c")])
    assert stand_in.stored == ["c", "a", "b"]
    assert spool.names() == []


@pytest.mark.parametrize("fault", [HANG_UP, STALL])
def test_a_run_whose_receipt_is_lost_is_sent_again_under_the_same_id(stand_in, pauses, fault):
    stand_in.answers = [fault]
    assert deliver([a_run()], Client(timeout=0.3)).sent == 1
    assert len(stand_in.stored) > 1
    assert len(set(stand_in.stored)) == 1


def test_retries_back_off_and_honour_retry_after(stand_in, pauses):
    stand_in.answers = [problem(503, "busy", Retry_After=7), (502, "<html>", {})]
    assert deliver([a_run("a")]).sent == 1
    assert pauses[0] >= 7
    assert 0 < pauses[1] < 1


@pytest.mark.parametrize("when", ["3600", "Fri, 31 Dec 2100 23:59:59 GMT"])
def test_a_long_retry_after_leaves_the_run_queued(stand_in, pauses, when):
    stand_in.answers = [problem(503, "busy", Retry_After=when)]
    assert deliver([a_run("a")]).queued == 1
    assert (len(stand_in.heard), pauses) == (1, [])


def test_a_refused_run_is_kept_aside_with_the_reason(stand_in, spool, agent):
    queue("a", "b")
    stand_in.answers = [problem(422, "results.0.unit: B does not convert to s")]
    first = agent("flush")
    assert (first.code, stand_in.stored, spool.names()) == (2, ["b"], [])
    assert "does not convert" in first.err
    assert "does not convert" in next(spool.refused.glob("*.reason")).read_text()
    assert (agent("flush").code, stand_in.stored) == (0, ["b"])
    assert (agent("flush", "--refused").code, stand_in.stored) == (0, ["b", "a"])
    assert list(spool.refused.iterdir()) == []


@pytest.mark.parametrize(
    ("answer", "hint"),
    [
        (problem(401, "s3cret-token is not a token"), "OPWATCH_TOKEN"),
        ((404, "<html>", {}), "OPWATCH_URL"),
        ((400, "The plain HTTP request was sent to HTTPS port", {}), "OPWATCH_URL"),
        ((200, "<html>Sign in to the guest network", {}), "OPWATCH_URL"),
        ((308, "", {"Location": "/elsewhere"}), "/elsewhere"),
    ],
)
def test_a_wrong_token_or_address_is_not_the_runs_fault(stand_in, spool, agent, answer, hint):
    queue("a", "b")
    stand_in.answers = [answer]
    ended = agent("flush")
    assert (ended.code, len(stand_in.heard), len(spool.names())) == (2, 1, 2)
    assert hint in ended.err
    assert "s3cret" not in ended.out + ended.err


@pytest.mark.parametrize("status", [403, 500])
def test_one_stuck_run_does_not_hold_up_the_rest(stand_in, spool, status):
    queue("a", "b")
    stand_in.answers = [problem(status, "not this one")]
    assert flush(Client(patience=0)).queued == 1
    assert stand_in.stored == ["b"]


def test_a_token_is_trimmed_and_a_malformed_one_is_never_shown(stand_in, agent, monkeypatch):
    queue("a")
    monkeypatch.setenv("OPWATCH_TOKEN", "s3cret\ntoken")
    ended = agent("flush")
    assert (ended.code, "s3cret" in ended.err) == (2, False)
    monkeypatch.setenv("OPWATCH_TOKEN", " s3cret\r\n")
    assert agent("flush").code == 0
    assert stand_in.heard[0].headers["Authorization"] == "Bearer s3cret"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data.replace(b"0.41", b"0.91"),
        lambda data: bytes(len(data)),
    ],
    ids=["empty", "cut off", "altered", "zeros"],
)
def test_a_damaged_file_is_set_aside_and_the_rest_is_sent(stand_in, spool, agent, damage):
    queue("a", "b")
    path = spool.queue / spool.names()[0]
    path.write_bytes(left := damage(path.read_bytes()))
    assert "is damaged" in agent("flush").err
    assert (stand_in.stored, spool.names()) == (["b"], [])
    assert (spool.damaged / path.name).read_bytes() == left


def test_a_later_releases_entry_is_left_as_it_is(stand_in, spool, agent):
    queue("a")
    (spool.queue / "0.entry").write_bytes(b"opwatch-spool 2 anything\n")
    assert "Upgrade" in agent("flush").err
    assert (stand_in.stored, spool.names()) == (["a"], ["0.entry"])


def test_the_spool_of_the_first_release_can_be_read(spool):
    shutil.copytree(Path(__file__).with_name("spool-0.1"), spool.queue)
    run, file = map(spool.read, spool.names())
    assert Run.model_validate_json(run.body).results[0].samples == [0.41, 0.42]
    assert (file.envelope.kind, file.envelope.options["device"]) == ("file", "b200")


def test_agents_that_share_a_spool_send_every_run(stand_in, spool):
    backlog = [f"old-{number}" for number in range(10)]
    fresh = [f"new-{number}" for number in range(8)]
    queue(*backlog)
    with ThreadPoolExecutor(8) as pool:
        deliveries = list(pool.map(lambda run_id: deliver([a_run(run_id)]), fresh))
    assert [delivery.sent for delivery in deliveries] == [1] * 8
    assert (set(stand_in.stored), spool.names()) == ({*backlog, *fresh}, [])
    assert all(stand_in.stored.count(run_id) == 1 for run_id in backlog)


def test_with_a_full_disk_a_run_is_sent_all_the_same(stand_in, spool):
    """The kernel fails each write past the limit, as it does on a full disk."""
    queue("old")
    script = (
        "import sys; from opwatch_agent import client, wire; "
        "client.deliver([wire.Run.model_validate_json(sys.argv[1])])"
    )
    ended = subprocess.run(
        [sys.executable, "-B", "-c", script, a_run("new").model_dump_json()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, stand_in.stored) == (0, ["new", "old"]), ended.stderr
    assert "cannot write to the spool" in ended.stderr
    assert list(spool.queue.iterdir()) == []


def test_a_run_that_can_be_neither_sent_nor_kept_is_an_error(spool, monkeypatch):
    queue("old")

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(AgentError, match=r"neither sent nor kept.*run new \(No space left"):
        deliver([a_run("new")])
    assert [spool.read(path.name).envelope.label for path in spool.queue.iterdir()] == ["run old"]


def test_a_run_without_a_commit_is_not_kept(spool):
    assert deliver([a_run(sha="unknown")]).queued == 0
    assert spool.names() == []
