"""A lab for tests: a real git repository, a watch file, and agents that follow it."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import psutil
import uvicorn

from opwatch.cli.serve import listen
from opwatch.services import worker
from opwatch.settings import Settings
from support.api import PROJECT, Api
from support.apps import quick_app
from support.processes import BIN, free_port, wait_until

IDENTITY = ["-c", "user.name=A. Dev", "-c", "user.email=dev@example.invalid"]

# Each commit's file `result` is its simulated output, and each build and run is logged.
SCRIPTED = """
[build]
command = "echo build-$(git rev-parse HEAD) >> {log}; mkdir -p out; sh ./build && cp result out"
artifacts = ["out"]

[[bench]]
name = "kernels"
command = "echo run-$(git rev-parse HEAD) >> {log}; sh ./bench && cat out/result"
"""


class Repo:
    """A repository whose `shas` are the commits made through it, oldest first."""

    def __init__(self, folder):
        self.folder = folder
        self.shas = []
        folder.mkdir(parents=True)
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        command = ["git", *IDENTITY, "-c", "commit.gpgsign=false", *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def commit(self, files=None, subject=None):
        number = len(self.shas)
        for name, text in (files or {"counter": str(number)}).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", subject or f"Change {number}")
        self.shas.append(self.git("rev-parse", "HEAD"))
        return self.shas[-1]


class ThreadServer:
    """The server and its worker on a real port but in this process, which starts far sooner."""

    def __init__(self, database, token):
        self._database = database
        self._port = free_port()
        url = f"http://127.0.0.1:{self._port}"
        self.agent_env = {"OPWATCH_URL": url, "OPWATCH_TOKEN": token}
        http = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60)
        self.api = Api(http, self._wait_for_analysis)
        self.start()

    def start(self):
        app = quick_app(Settings(), self._database)
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._server.run, args=([listen("127.0.0.1", self._port)],)),
            threading.Thread(target=worker.work, args=(self._database, self._stopping)),
        ]
        for thread in self._threads:
            thread.start()
        wait_until(lambda: self._server.started, "the server to start")

    def stop(self):
        self._server.should_exit = True
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _wait_for_analysis(self):
        wait_until(lambda: not self.api.http.get("/healthz").json()["analysis_backlog"], "analysis")


class Lab:
    """Its agents are real processes. Unless they are `whole`, they take no control."""

    def __init__(self, folder, repo, server):
        self.repo = repo
        self.server = server
        self.api = server.api
        self.file = folder / "watch.toml"
        self.log = folder / "lab.log"
        self.messages = folder / "agent.log"
        self.env = server.agent_env
        self._agents = []
        self.configure()

    def configure(self, settings="", benches=SCRIPTED):
        top = f'project = "{PROJECT}"\nrepo = "{self.repo.folder}"\nsettle = 0\n'
        self.file.write_text(f"{top}{settings}\n{benches.replace('{log}', str(self.log))}")

    def commit(self, ms=1.0, build="", bench="", **files):
        """A commit for the scripted bench. Its time has a little noise of its own."""
        value = ms * (1 + 0.002 * (len(self.repo.shas) * 7 % 5))
        result = f"name,value,unit\nadd_bias,{value},ms\n"
        return self.repo.commit({"result": result, "build": build, "bench": bench} | files)

    def start(self, *options, whole=False, env=None):
        quick = [sys.executable, Path(__file__).with_name("quick_agent.py")]
        with self.messages.open("a") as messages:
            agent = subprocess.Popen(
                [*([BIN / "opwatch-agent"] if whole else quick), "watch", self.file, *options],
                env=os.environ | self.env | (env or {}),
                stderr=messages,
            )
        self._agents.append(agent)
        return agent

    def watch(self, status=0, **options):
        """Watch until idle, and return what the agents have said."""
        agent = self.start("--until-idle", **options)
        assert agent.wait(900) == status, self.messages.read_text()
        return self.messages.read_text()

    def logged(self, what):
        """The commits that were built or run, in order, by their number in the repository."""
        entries = [word.partition("-") for word in words_in(self.log)]
        return [self.repo.shas.index(sha) for kind, _, sha in entries if kind == what]

    def runs(self):
        """The run documents, in order of arrival."""
        listed = self.api.items("runs")[::-1]
        return [self.api.http.get(f"/api/v1/runs/{run['id']}").json() for run in listed]

    def close(self):
        for agent in self._agents:
            agent.kill()
            agent.wait()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def words_in(path):
    return path.read_text().split() if path.exists() else []


def pause(tmp_path):
    """A script that says that it has begun, and waits until the test lets it go on."""
    return f"echo $$ >> {tmp_path}/begun; until test -e {tmp_path}/go; do sleep 0.05; done"


def begun(tmp_path):
    return int(wait_until(lambda: words_in(tmp_path / "begun"), "the script to begin")[0])
