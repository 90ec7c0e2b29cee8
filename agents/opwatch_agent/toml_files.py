"""Reading the TOML files that people write, with errors that say what to correct."""

import difflib
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from opwatch_agent.errors import AgentError


def read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise AgentError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise AgentError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise AgentError(f"{path} is not valid TOML: {error}") from None


def unknown_key(key: str, table: type[BaseModel]) -> str:
    """What to say of a key that a table does not have."""
    if close := difflib.get_close_matches(key.lower(), table.model_fields, n=1):
        return f"unknown key; did you mean `{close[0]}`?"
    return f"unknown key; the keys here are {', '.join(table.model_fields)}"


@contextmanager
def errors_prefixed_with(place: Path | str) -> Iterator[None]:
    """Say which file or key an error is about."""
    try:
        yield
    except AgentError as error:
        raise AgentError(f"{place}: {error.message}", error.hint) from None
