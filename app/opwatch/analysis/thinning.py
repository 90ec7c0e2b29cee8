"""Choosing the few points of a long series that draw the same picture as all of them."""

from collections.abc import Collection, Iterator, Sequence

from opwatch.analysis.model import Point

# A stretch keeps its first, last, lowest and highest value.
_KEPT_OF_A_STRETCH = 4


def thin(points: Sequence[Point], most: int, steps: Collection[int] = ()) -> list[Point]:
    """About `most` points, in order. Nothing is averaged, so a spike keeps its height.

    The points on both sides of each position in `steps` stay too, as does one point of each kind
    of fault in every stretch.
    """
    if len(points) <= most:
        return list(points)
    length = -(-len(points) * _KEPT_OF_A_STRETCH // most)
    kept: set[int] = set()
    for start in range(0, len(points), length):
        kept.update(_outline(points, range(start, min(start + length, len(points)))))
    for index, point in enumerate(points):
        if point.position in steps:
            kept.update((max(index - 1, 0), index))
    return [points[index] for index in sorted(kept)]


def _outline(points: Sequence[Point], stretch: range) -> Iterator[int]:
    yield from {points[index].status: index for index in stretch}.values()
    if valued := [index for index in stretch if points[index].values]:
        yield from (valued[0], valued[-1])
        yield min(valued, key=lambda index: points[index].value)
        yield max(valued, key=lambda index: points[index].value)
