"""Each device's colour and shape, which follow from the order in which devices appeared."""

from collections.abc import Sequence

from opwatch_agent.wire.answers import Series

# Plotly's names. The style sheet has a `.shape-*` for each, and as many `--device-*` colours.
_SHAPES = (
    *("circle", "square", "diamond", "triangle-up"),
    *("triangle-down", "cross", "pentagon", "hourglass"),
)
# Plotly's names, and the same as SVG's `stroke-dasharray`.
_DASHES = (("solid", "none"), ("dash", "5 3"), ("dashdot", "6 2 2 2"), ("longdash", "10 3"))


class SeriesStyles:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._ranks = {name: rank for rank, name in enumerate(names)}

    def colour(self, device: str, shift: int = 0) -> str:
        """`shift` gives the colours that follow, for a chart of one device's many lines."""
        return f"var(--device-{(self._ranks.get(device, 0) + shift) % len(_SHAPES)})"

    def shape(self, device: str) -> str:
        """It moves on by one each time that the colours repeat, so the pair stays unique."""
        return _SHAPES[sum(divmod(self._ranks.get(device, 0), len(_SHAPES))) % len(_SHAPES)]

    @staticmethod
    def dash(series: Series, case: Sequence[Series]) -> tuple[str, str]:
        """What tells a device's backends and variants apart."""
        siblings = [other.id for other in case if other.device == series.device]
        return SeriesStyles.dash_of_rank(siblings.index(series.id))

    @staticmethod
    def dash_of_rank(rank: int) -> tuple[str, str]:
        return _DASHES[rank % len(_DASHES)]
