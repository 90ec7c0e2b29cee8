"""One request to the server: its retries, and what its failure means."""

import contextlib
import os
import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
import tenacity
from pydantic import BaseModel, HttpUrl, ValidationError

from opwatch_agent import __version__
from opwatch_agent.errors import AgentError
from opwatch_agent.wire.answers import Problem

Model = TypeVar("Model", bound=BaseModel)

# How long a request is retried, and how long one attempt may stay silent, in seconds.
PATIENCE = 15.0
TIMEOUT = 120.0

_PASSING = {408, 429, 500, 502, 503, 504}
_ABOUT_THE_CONTENT = {400, 409, 413, 415, 422}
_BACK_OFF = tenacity.wait_random_exponential(multiplier=0.25, min=0.05, max=8)
_CHECK_THE_ADDRESS = "Check that OPWATCH_URL is the address of the server's front page."
_HINTS = {
    401: "Set OPWATCH_TOKEN to a token from `opwatch token create`.",
    403: "Use a token whose role and project allow this.",
}


class ServerError(AgentError):
    """A request that did not succeed. `status` is None if there was no answer."""

    def __init__(self, message: str, hint: str = "", status: int | None = None) -> None:
        super().__init__(message, hint)
        self.status = status


class UnavailableError(ServerError):
    """The server is down, slow or busy. The same request may succeed later."""

    retry_after = 0.0


class RefusedError(ServerError):
    """The server found fault with what was sent. The same request would fail again."""


def project_path(project: str, rest: str) -> str:
    return f"/projects/{quote(project, safe='')}/{rest}"


class Connection:
    """A server's API. The address and the token default to OPWATCH_URL and OPWATCH_TOKEN."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        patience: float = PATIENCE,
        timeout: float = TIMEOUT,
    ) -> None:
        address = _address(url or os.environ.get("OPWATCH_URL", ""))
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/").removesuffix("/api/v1")
        self.patience = patience
        self._token = _token(os.environ.get("OPWATCH_TOKEN", "") if token is None else token)
        headers = {"User-Agent": f"opwatch-agent/{__version__}"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        self._http = httpx.Client(
            headers=headers, timeout=httpx.Timeout(timeout, connect=min(timeout, 10))
        )

    @property
    def has_token(self) -> bool:
        return bool(self._token)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, method: str, path: str, answer: type[Model], **options: Any) -> Model:
        """`send`, with the answer read as a model."""
        response = self.send(method, path, **options)
        try:
            return answer.model_validate_json(response.content)
        except ValidationError:
            raise ServerError(
                f"{self.url} did not answer as an opwatch server does",
                _CHECK_THE_ADDRESS,
                response.status_code,
            ) from None

    def send(
        self, method: str, path: str, *, prefix: str = "/api/v1", **options: Any
    ) -> httpx.Response:
        """Make a request, again and again while the fault may pass. It must be safe to repeat.

        The options are httpx's, but a query parameter that is None is left out.
        """
        params = options.pop("params", {})
        query = {name: value for name, value in params.items() if value is not None}
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(UnavailableError),
            wait=_pause,
            stop=tenacity.stop_before_delay(self.patience),
            reraise=True,
        )
        return retrying(self._attempt, method, self.url + prefix + path, params=query, **options)

    def _attempt(self, method: str, url: str, **options: Any) -> httpx.Response:
        try:
            response = self._http.request(method, url, **options)
        except (httpx.InvalidURL, UnicodeError) as error:
            raise ServerError(f"the request cannot be written as an address: {error}") from None
        except httpx.RequestError as error:
            raise UnavailableError(
                self._redact(f"no answer from {self.url}: {str(error) or type(error).__name__}"),
                "Check that the server is running, and that OPWATCH_URL is its address.",
            ) from None
        if not response.is_success:
            raise self._failure(response)
        return response

    def _failure(self, response: httpx.Response) -> ServerError:
        status = response.status_code
        cause = _cause(response)
        message = self._redact(cause or f"{self.url} answered {status} {response.reason_phrase}")
        if status in _PASSING:
            error = UnavailableError(message, "Try again later.", status)
            error.retry_after = _retry_after(response)
            return error
        # Without a problem document it was a proxy or another site that said no.
        if cause and status in _ABOUT_THE_CONTENT:
            return RefusedError(message, status=status)
        if response.has_redirect_location:
            message += self._redact(f", and points to {response.headers['Location']}")
        return ServerError(message, _HINTS.get(status, "" if cause else _CHECK_THE_ADDRESS), status)

    def _redact(self, text: str) -> str:
        return text.replace(self._token, "[token]") if self._token else text


def _address(text: str) -> httpx.URL:
    example = "Set OPWATCH_URL to the server's address, such as http://127.0.0.1:8000."
    if not text.strip():
        raise AgentError("no server is set", example)
    with contextlib.suppress(httpx.InvalidURL, ValueError):
        return httpx.URL(str(HttpUrl(text.strip()))).copy_with(query=None, fragment=None)
    # The text is not shown: it may be the token, set in the wrong variable.
    raise AgentError("the server's address is not a valid http:// or https:// address", example)


def _token(text: str) -> str:
    # Checked here because httpx would quote a bad header, token and all, in its error.
    if not re.fullmatch(r"[!-~]*", text.strip()):
        raise AgentError("the token holds a space or a character that no token has", _HINTS[401])
    return text.strip()


def _cause(response: httpx.Response) -> str | None:
    try:
        problem = Problem.model_validate_json(response.content)
    except ValidationError:
        return None
    if problem.status in (404, 405) and problem.detail == problem.title:
        return None  # There is no such route, and nothing more to say.
    unsaid = [error for error in problem.errors if error.message not in problem.detail]
    return "\n  ".join([problem.detail, *(f"{e.field}: {e.message}" for e in unsaid)])


def _retry_after(response: httpx.Response) -> float:
    """The header holds either seconds or a date."""
    text = response.headers.get("Retry-After", "")
    if text.isdecimal():
        return float(text)
    try:
        return (parsedate_to_datetime(text) - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError):
        return 0.0


def _pause(state: tenacity.RetryCallState) -> float:
    # The random part keeps agents that were turned away together from returning together.
    error = state.outcome.exception() if state.outcome else None
    asked = error.retry_after if isinstance(error, UnavailableError) else 0.0
    return max(asked, 0.0) + _BACK_OFF(state)
