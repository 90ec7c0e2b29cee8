"""The watched branch as the agent's own clone has it."""

import time

from opwatch_agent import git
from opwatch_agent.errors import AgentError
from opwatch_agent.terminal import warn
from opwatch_agent.watch import schedule
from opwatch_agent.watch.clone import Clone
from opwatch_agent.watch.config import WatchFile
from opwatch_agent.watch.ledger import Ledger


class Branch:
    def __init__(self, name: str, watch: WatchFile, clone: Clone, ledger: Ledger) -> None:
        self.name = name
        self.clone = clone
        self._watch = watch
        self._ledger = ledger
        # By commit, its depth on the first-parent line.
        self.depths: dict[str, int] = {}
        self.head = ""
        self.tags: dict[str, str] = {}
        # The commits to measure, newest first.
        self.picks: list[str] = []
        self._fetched_at = 0.0
        self._reachable = True

    def refresh(self) -> bool:
        """Fetch, and say whether the head moved. A source that is away leaves all as it was."""
        try:
            self.clone.fetch_branch(self.name)
            self._reachable = True
        except git.GitError as error:
            if not git.resolve(self.clone.folder, f"refs/heads/{self.name}"):
                raise
            if self._reachable:
                warn(f"cannot fetch; going on with the commits at hand.\n  {error.hint or error}")
            self._reachable = False
        self._fetched_at = time.monotonic()
        self.tags = self.clone.tags(f"refs/heads/{self.name}")
        if git.resolve(self.clone.folder, f"refs/heads/{self.name}") == self.head:
            return False
        self._read_line()
        return True

    def refresh_if_due(self) -> None:
        if time.monotonic() - self._fetched_at >= self._watch.poll:
            self.refresh()

    def _read_line(self) -> None:
        line, paths = self.clone.line(self.name), self._watch.paths
        self.head = line[-1]
        self.depths = {sha: depth for depth, sha in enumerate(line, start=1)}
        touching = set(self.clone.line(self.name, paths)) if paths else self.depths
        if not touching:
            raise AgentError(
                f"paths: no commit on {self.name} touches {', '.join(paths)}",
                "Give globs from the repository's root, such as 'src/**'.",
            )
        self.picks = schedule.picks(line, self._start(len(line)), self._watch.every, touching)

    def _start(self, depth: int) -> int:
        """The depth at which the watch began, so that no commit is lost while it is stopped."""
        start = depth - self._watch.history
        history, earlier = self._ledger.note("start") or (None, start)
        if history == self._watch.history:
            start = min(start, earlier)
        self._ledger.set_note("start", [self._watch.history, start])
        return start
