import subprocess
import sys

import pytest

from opwatch_agent.errors import AgentError
from opwatch_agent.host.lock import host_lock
from opwatch_agent.host.shell import run_shell
from support.lab import has_ended, words_in
from support.processes import wait_until

STUBBORN_CHILD = "(trap '' TERM HUP; exec sleep 600) & echo $! > pid"


def python(code, folder, **options):
    return subprocess.Popen([sys.executable, "-c", code], cwd=folder, text=True, **options)


@pytest.mark.parametrize(("rest", "timed_out"), [("wait", True), ("true", False)])
def test_a_commands_children_end_with_it(tmp_path, rest, timed_out):
    timeout = 1 if timed_out else 60
    ended = run_shell(f"{STUBBORN_CHILD}; {rest}", tmp_path, timeout=timeout, env={})
    assert ended.timed_out == timed_out
    wait_until(lambda: has_ended(int(words_in(tmp_path / "pid")[0])), "the child to end")


def test_a_command_ends_when_the_agent_is_killed(tmp_path):
    code = f"""if True:
        from opwatch_agent.host.shell import run_shell
        run_shell({STUBBORN_CHILD + "; wait"!r}, ".", timeout=None, env={{}})
    """
    with python(code, tmp_path) as agent:
        [pid] = wait_until(lambda: words_in(tmp_path / "pid"), "the child to start")
        agent.kill()
    wait_until(lambda: has_ended(int(pid)), "the child to end")


def test_a_command_gets_its_env_but_not_the_token(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWATCH_TOKEN", "the-token")
    ended = run_shell("cat; env", tmp_path, timeout=60, env={"THREADS": "4"})
    assert "THREADS=4" in ended.log
    assert "the-token" not in ended.log


def test_a_crash_is_named(tmp_path):
    assert "signal 11" in run_shell("kill -SEGV $$", tmp_path, timeout=60, env={}).problem


WAITER = """if True:
    from opwatch_agent.host.lock import host_lock
    with host_lock(lambda: print("waiting", flush=True)):
        print("holding", flush=True)
        input()
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


def test_agents_with_different_homes_take_turns_and_a_kill_frees_the_host(tmp_path, monkeypatch):
    with python(WAITER, tmp_path, **PIPES) as first:
        assert first.stdout.readline() == "holding\n"
        monkeypatch.setenv("OPWATCH_AGENT_HOME", str(tmp_path / "another"))
        with python(WAITER, tmp_path, **PIPES) as second:
            assert second.stdout.readline() == "waiting\n"
            first.kill()
            assert second.communicate("\n")[0] == "holding\n"


def test_a_bench_that_asks_for_the_host_has_it_already(tmp_path):
    with host_lock(), python(WAITER, tmp_path, **PIPES) as child:
        assert child.communicate("\n", timeout=60)[0] == "holding\n"


def test_a_lock_that_cannot_be_made_names_the_setting(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWATCH_HOST_LOCK", str(tmp_path / "nowhere" / "lock"))
    with pytest.raises(AgentError, match="OPWATCH_HOST_LOCK"), host_lock():
        pass
