"""The rate limit on failed authentications."""

import math
import time
from collections import Counter

from opwatch.errors import TooManyFailures

_WINDOW_SECONDS = 60


class FailureLimit:
    """Counts by client, and forgets everything once a minute, which bounds its memory too."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._counts: Counter[str] = Counter()
        self._window_ends = 0.0

    def record(self, client: str) -> None:
        now = time.monotonic()
        if now >= self._window_ends:
            self._counts.clear()
            self._window_ends = now + _WINDOW_SECONDS
        self._counts[client] += 1
        if self._counts[client] > self._most:
            raise TooManyFailures(
                f"the token is unknown or revoked, and this client is over the limit of "
                f"{self._most:,} failed authentications a minute (OPWATCH_MAX_AUTH_FAILURES)",
                retry_after=math.ceil(self._window_ends - now),
            )
