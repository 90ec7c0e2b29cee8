"""Numbered pages of a long list."""

from collections.abc import Sequence
from typing import TypeVar

from opwatch_agent.wire.answers import Answer

Item = TypeVar("Item")


class Paging(Answer):
    page: int
    size: int
    total: int

    @property
    def offset(self) -> int:
        return (self.page - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.offset + self.size, self.total)

    def of(self, items: Sequence[Item]) -> list[Item]:
        return list(items[self.offset : self.end])


def paging(page: int, size: int | None, total: int) -> Paging:
    """A page past the end is the last one. Without a size, one page holds everything."""
    size = size or max(total, 1)
    return Paging(page=max(1, min(page, -(-total // size))), size=size, total=total)
