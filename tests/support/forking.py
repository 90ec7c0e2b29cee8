"""Starts opwatch's own programs by forking a process that has already imported their modules.

Importing takes the agent a second and the server four, and tests start hundreds of both. So
`subprocess` is given a fork in their place: a real child, with the arguments, environment, folder
and descriptors that were asked for, which runs the program's `__main__` and exits as usual.

A program is started afresh if it could tell the difference: on a terminal, with options for the
interpreter, with other values of the variables that are read while importing, or with a module
of its own in place of one that was imported. `OPWATCH_TEST_NO_FORKS=1` starts every one afresh.
"""

import contextlib
import ctypes
import fcntl
import gc
import importlib
import os
import pickle
import pkgutil
import re
import runpy
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

_BIN = Path(sys.executable).parent
_AGENT = (
    *("httpcore", "opwatch_agent.cli", "opwatch_agent.cli.run_tasks", "opwatch_agent.client.api"),
    *("opwatch_agent.watch.session", "opwatch_agent.watch.watcher", "opwatch_agent.backends.cpu"),
)
_SERVER = ("opwatch.cli.serve", "opwatch.cli.worker", "opwatch.server", "uvicorn", "psycopg")
_MEASURING = (sys.executable, "-P", "-m", "opwatch_agent.measure.child")
# By the words that its command begins with, the modules that a program is forked with.
_PROGRAMS = {
    (str(_BIN / "opwatch"),): _SERVER,
    (sys.executable, "-m", "opwatch"): _SERVER,
    (str(_BIN / "opwatch-agent"),): _AGENT,
    (sys.executable, "-m", "opwatch_agent"): _AGENT,
    (sys.executable, str(Path(__file__).with_name("quick_agent.py"))): _AGENT,
    _MEASURING: _AGENT,
}
_READ_AT_START = re.compile(
    r"(PYTHON(?!PATH)|LD_|OPENBLAS_|NPY_|LC_|TTY_).*|.*COLOR.*|LANG|TZ|TERM|COLUMNS|LINES"
    r"|OPWATCH_TEST_NO_FORKS"
)
# No other process group, user or umask, and no `preexec_fn`.
_PLAIN = (-1, None, None, None, -1, None)
_PR_SET_CHILD_SUBREAPER = 36

_fork_exec = subprocess._fork_exec
_prctl = getattr(ctypes.CDLL(None), "prctl", None)


@contextlib.contextmanager
def forked_programs(links=None):
    """While this lasts, opwatch's programs are forked, as are those that they start in turn."""
    starter = _Starter(links or {})
    if _prctl and not os.environ.get("OPWATCH_TEST_NO_FORKS"):
        subprocess._fork_exec = starter.start
    try:
        yield
    finally:
        subprocess._fork_exec = _fork_exec
        starter.close()


@dataclass(frozen=True)
class _Request:
    program: tuple
    arguments: list
    env: dict
    folder: str
    descriptors: list
    """The numbers under which the program finds the descriptors that are sent along."""
    new_session: bool

    @property
    def import_path(self):
        """What a new interpreter would put first on `sys.path`."""
        entries = self.env["PYTHONPATH"].split(":") if self.env.get("PYTHONPATH") else []
        if "-P" not in self.program:
            entries.insert(0, "." if "-m" in self.program else Path(self.program[-1]).parent)
        return [str(Path(self.folder, entry)) for entry in entries]


class _Starter:
    def __init__(self, links):
        self._links = links
        self._sources = []
        self._env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self._turn = threading.Lock()

    def start(self, *given):
        """Takes the arguments of CPython's `_posixsubprocess.fork_exec`, and returns a pid."""
        command, _, close_fds, kept, folder, pairs, stdin, _, _, stdout, _, stderr = given[:12]
        words = [os.fsdecode(word) for word in command]
        program = next((key for key in _PROGRAMS if key == tuple(words[: len(key)])), None)
        if not program or not close_fds or given[16:22] != _PLAIN:
            return _fork_exec(*given)
        env = os.environ if pairs is None else (os.fsdecode(pair).split("=", 1) for pair in pairs)
        streams = [own if fd == -1 else fd for own, fd in enumerate((stdin, stdout, stderr))]
        # `subprocess` waits until the child has closed `ready`, as an exec would.
        ready, new_session = given[13], given[15]
        descriptors = dict(enumerate(streams)) | {fd: fd for fd in kept if fd != ready}
        place = str(Path(folder or ".").absolute())
        request = _Request(
            program, words[len(program) :], dict(env), place, list(descriptors), new_session
        )
        if _at_start(request.env) != _at_start(self._env) or any(map(os.isatty, streams)):
            return _fork_exec(*given)
        with self._turn:
            return self._fork(request, [*descriptors.values(), ready]) or _fork_exec(*given)

    def _fork(self, request, descriptors):
        """The child's pid, or 0 if it must be started afresh."""
        link = self._link(_PROGRAMS[request.program])
        # The fork's parent ends at once. This makes the orphan our child, to wait for.
        _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
        try:
            socket.send_fds(link, [pickle.dumps(vars(request))], descriptors)
            pid, done = link.recv(32), link.recv(32)
        finally:
            _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))
        assert done, "the process to fork from has ended: try OPWATCH_TEST_NO_FORKS=1"
        return int(pid)

    def _link(self, modules):
        if modules not in self._links:
            self._links[modules], theirs = _socket_pair()
            with theirs:
                source = subprocess.Popen(
                    [sys.executable, "-P", __file__, str(theirs.fileno()), *modules],
                    env=self._env,
                    cwd="/",
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    pass_fds=[theirs.fileno()],
                )
            self._sources.append(source)
            assert self._links[modules].recv(32), source.stderr.read().decode()
        return self._links[modules]

    def close(self):
        for source in self._sources:
            with source:
                source.kill()


def _at_start(env):
    return {name: value for name, value in env.items() if _READ_AT_START.fullmatch(name)}


def _socket_pair():
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _serve(link):
    """Fork for each request. Only the forks return, each with its request."""
    while True:
        message, descriptors, _, _ = socket.recv_fds(link, 1 << 20, 64)
        if not message:
            os._exit(0)
        request = _Request(**pickle.loads(message))
        on_path = {module.name for module in pkgutil.iter_modules(request.import_path)}
        if on_path & {*sys.modules, "sitecustomize"}:
            link.send(b"0")
        elif parent := os.fork():
            os.waitpid(parent, 0)
        elif pid := os.fork():
            link.send(b"%d" % pid)
            os._exit(0)
        else:
            link.close()
            return _set_up(request, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        link.send(b"done")


def _set_up(request, received):
    if request.new_session:
        os.setsid()
    os.chdir(request.folder)
    os.environ.clear()
    os.environ.update(request.env)
    above = max(*received, *request.descriptors) + 1
    moved = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, above) for descriptor in received]
    for descriptor in received:
        os.close(descriptor)
    for descriptor, number in zip(moved, request.descriptors, strict=False):
        os.dup2(descriptor, number)
    for descriptor in moved:
        os.close(descriptor)
    return request


def _run(request):
    *_, target = request.program
    sys.argv = [target, *request.arguments]
    sys.path[:0] = request.import_path
    if "-m" in request.program:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(target, run_name="__main__")


def _main(link, modules):
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    link.send(b"imported")
    while (request := _serve(link)).program != _MEASURING:
        # The program leaves a copy of itself, as it is now, to fork its own children from.
        own_link, link = _socket_pair()
        if os.fork():
            link.close()
            with forked_programs({modules: own_link}):
                return _run(request)
        own_link.close()
        with Path(os.devnull).open("r+") as nothing:
            for descriptor in request.descriptors[:3]:
                os.dup2(nothing.fileno(), descriptor)
        for descriptor in request.descriptors[3:]:
            os.close(descriptor)
    return _run(request)


if __name__ == "__main__":
    _main(socket.socket(fileno=int(sys.argv[1])), tuple(sys.argv[2:]))
