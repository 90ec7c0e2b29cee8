"""Agents, each a process with a spool of its own, that upload simulated runs until told to stop."""

import itertools
import multiprocessing
import os
import sys
import time
from collections import Counter

from opwatch_agent import Client
from opwatch_agent.client import delivery
from opwatch_agent.client.spool import Spool
from opwatch_agent.wire import Run
from support.api import make_run, result, sha
from support.histories import noisy
from support.processes import wait_until

CASES = ("add_bias", "gelu_erf", "softmax")
SLOWER = 12

# Forking from a process that has imported the agent makes fifty of them cheap.
# Each imports this module again, so it must import nothing of the server.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["pytest", "httpcore", "opwatch_agent.client.delivery"])


class Uploaders:
    def __init__(self, folder, token):
        self._folder = folder
        self._token = token
        self._processes = {}

    def start(self, device, url, runs=None):
        """It goes on from the commit after the last one that an agent of this device began."""
        home = self._folder / device
        home.mkdir(exist_ok=True)
        env = {"OPWATCH_URL": url, "OPWATCH_TOKEN": self._token, "OPWATCH_AGENT_HOME": str(home)}
        self._processes[device] = _PROCESSES.Process(target=_upload, args=(home, env, runs))
        self._processes[device].start()

    def kill(self, device):
        self._processes[device].kill()
        self._processes[device].join()

    def kept(self):
        """The device and commit of each run that an agent has said is stored or spooled."""
        ledgers = {
            device: _logged_words(self._folder / device / "kept") for device in self._processes
        }
        return {(device, sha(at)) for device, numbers in ledgers.items() for at in numbers}

    def wait_for_more(self, count):
        target = len(self.kept()) + count
        wait_until(lambda: len(self.kept()) >= target, "more uploads")

    def stop(self):
        (self._folder / "stop").touch()
        self.join()

    def join(self):
        for device, process in self._processes.items():
            process.join(300)
            assert process.exitcode == 0, (self._folder / device / "messages").read_text()

    def close(self):
        for device in self._processes:
            self.kill(device)

    def check(self, api):
        """Every run that was kept is stored, once and whole."""
        runs = Counter((run["device"], run["commit"]) for run in api.items("runs"))
        assert set(runs.values()) == {1}
        assert self.kept() <= runs.keys()
        series = api.series()
        expected = [(device, case) for device in self._processes for case in CASES]
        assert sorted((row["device"], row["name"]) for row in series) == sorted(expected)
        by_device = Counter(device for device, _ in runs)
        for row in series[:: len(CASES) + 1]:
            points = api.items(f"series/{row['id']}/points")
            assert [point["runs"] for point in points] == [1] * by_device[row["device"]]


def _upload(home, env, runs):
    os.environ.update(env)
    sys.stderr = (home / "messages").open("a", buffering=1)
    device, first = home.name, len(_logged_words(home / "begun"))
    with Client() as client:
        for at in itertools.islice(itertools.count(first), runs):
            if (home.parent / "stop").exists():
                break
            _note(home / "begun", at)
            level = 1.5 if at >= SLOWER else 1.0
            results = [result(case, noisy(level, case, device, at)) for case in CASES]
            run = make_run(at, *results, device=device, bench="ops")
            delivery.deliver([Run.model_validate(run)], client)
            _note(home / "kept", at)
        while Spool().names():
            delivery.flush(client)
            time.sleep(0.1)


def _note(path, number):
    with path.open("a") as ledger:
        ledger.write(f"{number}\n")


def _logged_words(path):
    return path.read_text().split() if path.exists() else []
