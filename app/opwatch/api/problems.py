"""Every error as an RFC 9457 problem document that names the field and the cause."""

import errno
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from opwatch.errors import OpwatchError, TooManyFailures
from opwatch_agent.wire.answers import FieldError, Problem

MEDIA_TYPE = "application/problem+json"
_MOST_ERRORS = 10
_LONGEST_TEXT = 2000
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)

HANDLED = (OpwatchError, RequestValidationError, HTTPException, ClientDisconnect, Exception)
RESPONSES: dict[int | str, dict[str, Any]] = {
    statuses: {
        "description": description,
        "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
    for statuses, description in {"4XX": "Refused", "503": "Try again after Retry-After"}.items()
}


def describe(error: Exception) -> tuple[Problem, dict[str, str]]:
    """The problem that an exception stands for, and the headers that go with it."""
    headers: Mapping[str, str] = {}
    errors = []
    match error:
        case TooManyFailures():
            status, detail = error.status, str(error)
            headers = {"Retry-After": str(error.retry_after)}
        case OpwatchError():
            status, detail = error.status, str(error)
            errors = [_field_error(error.field, error.message)] if error.field else []
        case RequestValidationError():
            status, errors = 422, field_errors(error.errors())
            detail = "; ".join(f"{fault.field}: {fault.message}" for fault in errors)
        case HTTPException():
            status, detail, headers = error.status_code, error.detail, error.headers or {}
        case ClientDisconnect():
            status, detail = 400, "the request ended before its body did"
        case OSError() if error.errno in _SHORTAGES:
            status, detail = 503, f"the server has run short: {error.strerror}"
        case MemoryError():
            status, detail = 503, "the server has run out of memory"
        case _:
            status, detail = 500, "the server failed: its log has the cause"
    title = HTTPStatus(status).phrase
    problem = Problem(title=title, status=status, detail=_clipped(detail), errors=errors)
    return problem, {**_HEADERS.get(status, {}), **headers}


def respond(_request: Request, error: Exception) -> Response:
    problem, headers = describe(error)
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def field_errors(errors: Iterable[Mapping[str, Any]]) -> list[FieldError]:
    """Pydantic's errors. Their locations start with where in the request they are."""
    return [
        _field_error(
            ".".join(map(str, error["loc"][1:] or error["loc"])),
            error["msg"].removeprefix("Value error, "),
        )
        for error in list(errors)[:_MOST_ERRORS]
    ]


def _field_error(field: str, message: str) -> FieldError:
    return FieldError(field=_clipped(field), message=_clipped(message))


def _clipped(text: str) -> str:
    return text[:_LONGEST_TEXT].encode(errors="replace").decode()
