"""Reading the HTTP headers that both the agent and the server's notifications meet."""

import time
from email.utils import mktime_tz, parsedate_tz


def retry_after_seconds(header: str) -> float:
    """The wait that `Retry-After` asks for, as seconds or as a date. It is 0 if it is neither."""
    if header.isdecimal():
        return float(header)
    try:
        date = parsedate_tz(header)
        return max(0.0, mktime_tz(date) - time.time()) if date else 0.0
    except (ValueError, OverflowError):
        return 0.0
