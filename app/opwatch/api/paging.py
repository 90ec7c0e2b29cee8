"""The `limit` and `cursor` that every list takes."""

from collections.abc import Sequence
from typing import Annotated, TypeVar

from fastapi import Query

from opwatch_agent.wire.answers import Page

Item = TypeVar("Item")

LARGEST_PAGE = 1000

Limit = Annotated[int, Query(ge=1, le=LARGEST_PAGE)]
Cursor = Annotated[int | None, Query(ge=0, lt=2**31, description="The last page's `next`")]


def page_of(items: Sequence[Item], limit: int, cursor: int | None) -> Page[Item]:
    """A page of a list that is computed whole."""
    stop = (cursor or 0) + limit
    return Page(items=list(items[cursor:stop]), next=str(stop) if stop < len(items) else None)
