"""A child process's end of its link to the agent.

The child reads a request on stdin, and answers on the descriptor that its first argument names.
That leaves stdout and stderr to whatever a library or a benchmark prints.
"""

from __future__ import annotations

import os
import resource
import subprocess
import sys
import time

# Each message wakes the agent, which then competes with the kernel for a core.
_HEARTBEAT_SECONDS = 0.5


class Channel:
    def __init__(self) -> None:
        self.request = sys.stdin.buffer.readline()
        # The agent holds stdin open, so this ends the group even if the agent is killed. It is a
        # process because a thread could not act while a hung kernel holds the interpreter's lock.
        self._lifeline = subprocess.Popen(["/bin/sh", "-c", "read -r _; kill -s KILL 0"])
        with open(os.devnull) as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), sys.stdin.fileno())
        # A crash would otherwise write gigabytes of tensors to a core file.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        descriptor = int(sys.argv[1])
        os.set_inheritable(descriptor, False)
        self._pipe = os.fdopen(descriptor, "w", encoding="utf-8", errors="replace")
        # A forked worker that kept the pipe open would make a crash look like a hang.
        os.register_at_fork(after_in_child=self._pipe.close)
        self._last_sent = time.monotonic()

    def send(self, document: str) -> None:
        self._pipe.write(document + "\n")
        self._pipe.flush()
        self._last_sent = time.monotonic()

    def progress(self) -> None:
        """Tell the agent, now and then, that the child does not hang."""
        if time.monotonic() - self._last_sent > _HEARTBEAT_SECONDS:
            self.send('{"kind": "alive"}')
