"""The forks that stand in for opwatch's programs in these tests behave as new processes do."""

import os
import signal
import subprocess
import sys

import psutil

from support.processes import run


def test_a_fork_is_a_child_with_the_session_and_the_folder_that_were_asked_for(tmp_path):
    # A measuring child waits for its request.
    command = [sys.executable, "-P", "-m", "opwatch_agent.measure.child"]
    options = {"cwd": tmp_path, "stdin": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(command, **options) as child:
        process = psutil.Process(child.pid)
        seen = (process.ppid(), os.getsid(child.pid), process.cwd())
        os.killpg(child.pid, signal.SIGKILL)
    assert seen == (os.getpid(), child.pid, str(tmp_path))
    assert child.returncode == -signal.SIGKILL


def test_a_program_with_modules_of_its_own_imports_them(tmp_path):
    (tmp_path / "typer.py").write_text("raise SystemExit('its own typer')")
    done = run("opwatch-agent", "--version", env={"PYTHONPATH": str(tmp_path)}, check=False)
    assert (done.returncode, done.stderr) == (1, "its own typer\n")
