"""opwatch's commands as real processes."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx

BIN = Path(sys.executable).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run(program, *arguments, env=None, check=True, **options):
    """Run `opwatch` or `opwatch-agent` to its end, and fail with its messages if it does."""
    done = subprocess.run(
        [BIN / program, *map(str, arguments)],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        **{"timeout": 300} | options,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def wait_until(condition, what, seconds=120):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


class ServerProcess:
    """`opwatch serve`. It can be killed and started again, on the same port."""

    def __init__(self, database_url, log, *arguments, env=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = Path(log)
        self.env = {"OPWATCH_DATABASE_URL": database_url} | (env or {})
        self._arguments = arguments
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [BIN / "opwatch", "serve", "--port", str(self.port), *self._arguments],
                env=os.environ | self.env,
                stdout=log,
                stderr=log,
            )
        wait_until(self._is_up, "the server to start")

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def wait_for_analysis(self):
        wait_until(lambda: self._health().json()["analysis_backlog"] == 0, "analysis")

    def _health(self):
        return httpx.get(f"{self.url}/healthz", timeout=60)

    def _is_up(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self._health().is_success
        except httpx.TransportError:
            return False
