"""Request bodies: read only after the caller is known, decompressed, bounded and parsed.

FastAPI's own body parameters would read any amount from anyone first, and insist on a
Content-Type that `curl -d` does not send.
"""

import codecs
import gzip
import io
import zlib
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from opwatch.api.dependencies import Config
from opwatch.errors import Invalid, TooLarge
from opwatch.services.ingest import size_guard
from opwatch_agent.wire import CommitGraph, Run

Model = TypeVar("Model", bound=BaseModel)

# Their lists stop validation at the first bad item, and so may be long.
_BULKY = (Run, CommitGraph)
# Listing errors takes far more memory than finding them.
_MOST_LISTED = 10_000

# Every model that is a body, for the OpenAPI document.
MODELS: dict[str, type[BaseModel]] = {}


async def _file(request: Request, settings: Config) -> bytes:
    limit = settings.max_request_bytes
    _check_size(int(request.headers.get("content-length") or 0), limit)
    received = io.BytesIO()
    async for chunk in request.stream():
        received.write(chunk)
        _check_size(received.tell(), limit)
    match request.headers.get("content-encoding", "identity").lower():
        case "identity":
            body = received.getvalue()
        case "gzip":
            body = await run_in_threadpool(_gunzip, received.getvalue(), limit)
        case _:
            raise Invalid("only gzip is understood", "Content-Encoding")
    request.state.body_size = len(body)
    return body


# Another tool's file, or a form that holds one.
File = Annotated[bytes, Depends(_file)]


async def _json(body: File, settings: Config) -> bytes:
    size_guard.check_json(body, settings)
    return body


Body = Annotated[bytes, Depends(_json)]


def parse(model: type[Model], body: bytes) -> Model:
    if model in _BULKY:
        size_guard.check_keys(body)
    else:
        size_guard.check_small(body)
    try:
        return model.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        if (count := error.error_count()) > _MOST_LISTED:
            raise Invalid(f"has {count:,} mistakes: is it another kind of file?", "body") from None
        errors = error.errors(include_url=False, include_context=False, include_input=False)
        raise RequestValidationError(
            [details | {"loc": ("body", *details["loc"])} for details in errors]
        ) from None


def takes(model: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route whose body is this model."""
    MODELS[model.__name__] = model
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def _gunzip(packed: bytes, limit: int) -> bytes:
    try:
        with gzip.open(io.BytesIO(packed)) as file:
            body = file.read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Invalid(f"says gzip, but the body is not: {error}", "Content-Encoding") from None
    _check_size(len(body), limit)
    return body


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(
            f"is larger than {limit:,} bytes, the limit after decompression "
            "(OPWATCH_MAX_REQUEST_BYTES)",
            "body",
        )
