"""One request to the server: its retries, and what its failure means."""

import contextlib
import os
import re
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
import tenacity
from pydantic import BaseModel, HttpUrl, ValidationError

from opwatch_agent import __version__
from opwatch_agent.client.newer_answers import read_answer
from opwatch_agent.client.older_servers import ApiDescription, later_parameters, unknown_fields
from opwatch_agent.errors import AgentError
from opwatch_agent.terminal import warn
from opwatch_agent.wire.answers import Problem
from opwatch_agent.wire.headers import retry_after_seconds

Model = TypeVar("Model", bound=BaseModel)

# How long a request is retried, and how long one attempt may stay silent, in seconds.
RETRY_SECONDS = 15.0
TIMEOUT = 120.0

_TRANSIENT = {408, 429, 500, 502, 503, 504}
_ABOUT_THE_CONTENT = {400, 409, 413, 415, 422}
_BACK_OFF = tenacity.wait_random_exponential(multiplier=0.25, min=0.05, max=8)
_DESCRIPTION = "/openapi.json"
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


class ServerTooOldError(RefusedError):
    """The server lacks a route, a field or a query parameter that the request needs."""


def project_path(project: str, rest: str) -> str:
    return f"/projects/{quote(project, safe='')}/{rest}"


class Connection:
    """A server's API. The address and the token default to OPWATCH_URL and OPWATCH_TOKEN."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        patience: float = RETRY_SECONDS,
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
            return read_answer(answer, response.content)
        except ValidationError:
            raise ServerError(
                f"{self.url} did not answer as an opwatch server does",
                _CHECK_THE_ADDRESS,
                response.status_code,
            ) from None

    def send(
        self, method: str, path: str, *, prefix: str = "/api/v1", **options: Any
    ) -> httpx.Response:
        """Make a request, and retry it after a transient fault. It must be safe to repeat.

        The options are httpx's, but a query parameter that is None or an empty list is left out.
        Raises `ServerTooOldError` if the server lacks the route, a field or a parameter.
        """
        params = options.pop("params", {})
        query = {name: value for name, value in params.items() if value not in (None, [], ())}
        if names := later_parameters(path, query):
            self._require_parameters(method, prefix + path, names)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(UnavailableError),
            wait=_pause,
            stop=partial(_is_out_of_patience, self.patience, is_read=method == "GET"),
            reraise=True,
        )
        return retrying(self._attempt, method, prefix + path, params=query, **options)

    def _require_parameters(self, method: str, path: str, names: set[str]) -> None:
        if not self._description:
            warn(
                f"cannot read {self.url}/openapi.json, so there is no telling whether the server "
                f"has {_listed('parameter', names)}. An older one would ignore it."
            )
            return
        offered = self._description.parameters(method, path)
        # A route that is missing altogether is refused by the server itself.
        if offered is not None and names - offered:
            raise self._too_old(f"{_listed('parameter', names - offered)} in {method} {path}")

    @cached_property
    def _description(self) -> ApiDescription | None:
        """None if the address gives no OpenAPI document, as behind a proxy that hides it."""
        try:
            return self.call("GET", _DESCRIPTION, ApiDescription, prefix="")
        except UnavailableError:
            raise
        except ServerError:
            return None

    def _lacks_route(self, method: str, path: str) -> bool:
        description = self._description if path != _DESCRIPTION else None
        return description is not None and description.parameters(method, path) is None

    def _too_old(self, lacking: str, status: int | None = None) -> ServerTooOldError:
        # The next request looks again, so an agent that runs for months sees an upgrade.
        vars(self).pop("_description", None)
        message = f"the server at {self.url} is too old for this: it does not have {lacking}"
        hint = "Upgrade the server. If you typed that name yourself, check its spelling first."
        return ServerTooOldError(self._redact(message), hint, status)

    def _attempt(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            response = self._http.request(method, self.url + path, **options)
        except (httpx.InvalidURL, UnicodeError) as error:
            raise ServerError(f"the request cannot be written as an address: {error}") from None
        except httpx.RequestError as error:
            raise UnavailableError(
                self._redact(f"no answer from {self.url}: {str(error) or type(error).__name__}"),
                "Check that the server is running, and that OPWATCH_URL is its address.",
            ) from None
        if not response.is_success:
            raise self._failure(method, path, response)
        return response

    def _failure(self, method: str, path: str, response: httpx.Response) -> ServerError:
        status = response.status_code
        problem = _problem(response)
        if problem and (fields := unknown_fields(problem)):
            return self._too_old(_listed("field", fields), status)
        if problem and status in (404, 405) and problem.detail == problem.title:
            if self._lacks_route(method, path):
                return self._too_old(f"the route {method} {path}", status)
            problem = None  # It only repeats the status, so the address is probably wrong.
        cause = problem and _cause(problem)
        message = self._redact(cause or f"{self.url} answered {status} {response.reason_phrase}")
        if status in _TRANSIENT:
            error = UnavailableError(message, "Try again later.", status)
            error.retry_after = retry_after_seconds(response.headers.get("Retry-After", ""))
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


def _problem(response: httpx.Response) -> Problem | None:
    try:
        return Problem.model_validate_json(response.content)
    except ValidationError:
        return None


def _cause(problem: Problem) -> str:
    further = [error for error in problem.errors if error.message not in problem.detail]
    return "\n  ".join([problem.detail, *(f"{e.field}: {e.message}" for e in further)])


def _listed(noun: str, names: Iterable[str]) -> str:
    quoted = sorted(f"`{name}`" for name in names)
    return f"the {noun}{'s' if len(quoted) > 1 else ''} {', '.join(quoted)}"


def _asked_pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return error.retry_after if isinstance(error, UnavailableError) else 0.0


def _pause(state: tenacity.RetryCallState) -> float:
    # The random part keeps agents that were turned away together from returning together.
    return _asked_pause(state) + _BACK_OFF(state)


def _is_out_of_patience(patience: float, state: tenacity.RetryCallState, *, is_read: bool) -> bool:
    """A busy server queues a read before it asks for a retry, and that wait does not count."""
    if is_read and _asked_pause(state):
        return state.idle_for + state.upcoming_sleep >= patience
    return tenacity.stop_before_delay(patience)(state)
