"""One HTTP call to a receiver, and what its answer means for the delivery."""

import re
import time
from collections.abc import Mapping
from typing import Any

import httpx

from opwatch_agent import __version__
from opwatch_agent.wire.headers import retry_after_seconds

# Far more than is shown, so that a secret in the part that is shown is whole and can be hidden.
_LONGEST_ERROR = 16_384
_RATE_LIMIT_SECONDS = 60
_TOO_FAST = re.compile(r'submitted too quickly|"abuse"|spammed')
_TRANSIENT = (408, 425)


class Undelivered(Exception):
    """`retry_after` is the least wait in seconds, or None if another attempt cannot help."""

    def __init__(self, cause: str, retry_after: float | None, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status
        self.retry_after = retry_after


def new_client() -> httpx.AsyncClient:
    # A redirect could carry the message to a place that no admin chose.
    return httpx.AsyncClient(
        follow_redirects=False,
        timeout=None,
        headers={"User-Agent": f"opwatch/{__version__}", "Accept-Encoding": "identity"},
    )


async def call(
    client: httpx.AsyncClient, method: str, url: str, *, most: int = 0, **request: Any
) -> bytes:
    """The first `most` bytes of a successful answer. Causes never quote the address."""
    body = bytearray()
    try:
        async with client.stream(method, url, **request) as answer:
            if not answer.is_success:
                most = _LONGEST_ERROR
            elif not most:
                # It has arrived. A fault in the rest of the answer must not get it sent again.
                return b""
            async for chunk in answer.aiter_raw():
                body += chunk
                if len(body) >= most:
                    break
    except httpx.HTTPError as error:
        raise Undelivered(f"no answer ({type(error).__name__})", 0) from None
    if answer.is_success:
        return bytes(body[:most])
    text = " ".join(body[:most].decode(errors="replace").split())
    if answer.is_redirect:
        text = "a redirect, which is not followed: set the final address"
    wait = _retry_after(answer.status_code, answer.headers, text)
    raise Undelivered(
        f"HTTP {answer.status_code}: {text}".removesuffix(": "), wait, answer.status_code
    )


def _retry_after(status: int, headers: Mapping[str, str], text: str) -> float | None:
    asked = retry_after_seconds(headers.get("retry-after", ""))
    # GitHub answers 403 both to a token without the right and to one over a rate limit.
    spent = headers.get("x-ratelimit-remaining") == "0"
    is_limited = asked or spent or "rate limit" in text
    # Its 422 means either that the request is invalid or that the endpoint has been spammed.
    is_spam = status == 422 and (is_limited or _TOO_FAST.search(text))
    if status == 429 or (status == 403 and is_limited) or is_spam:
        reset = _seconds(headers.get("x-ratelimit-reset", "")) if spent else 0
        return asked or (reset - time.time() if reset else _RATE_LIMIT_SECONDS)
    return asked if status >= 500 or status in _TRANSIENT else None


def _seconds(text: str) -> float:
    return float(text) if text.isdecimal() else 0
