"""Units: their base units, what they imply, and how to show their values to people."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

Better = Literal["lower", "higher"]


@dataclass(frozen=True)
class Unit:
    base: str
    metric: str
    better: Better | None
    # Two factors, because dividing by 1e9 is exact where multiplying by 1e-9 is not.
    times: float = 1
    over: float = 1

    def to_base(self, value: float) -> float:
        return value * self.times / self.over


_TIME = Unit("s", "time", "lower")
_SIZE = Unit("B", "size", "lower")
_BANDWIDTH = Unit("B/s", "bandwidth", "higher")
_RATE = Unit("1/s", "rate", "higher")
_COMPUTE = Unit("FLOP/s", "compute", "higher")

_DECIMAL = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_BYTE_PREFIXES = _DECIMAL | {"Ki": 2.0**10, "Mi": 2.0**20, "Gi": 2.0**30, "Ti": 2.0**40}
_FRACTIONS = {
    1e12: ("ps", "picosecond"),
    1e9: ("ns", "nsec", "nanosecond"),
    1e6: ("us", "µs", "μs", "usec", "microsecond"),
    1e3: ("ms", "msec", "millisecond"),
    1.0: ("s", "sec", "second"),
}


def _scaled(unit: Unit, prefixes: dict[str, float], *names: str) -> dict[str, Unit]:
    return {
        prefix + name: replace(unit, times=factor)
        for prefix, factor in prefixes.items()
        for name in names
    }


_TIMES = {
    name: replace(_TIME, over=over) for over, names in _FRACTIONS.items() for name in names
} | {
    **dict.fromkeys(("min", "minute"), replace(_TIME, times=60)),
    **dict.fromkeys(("h", "hour"), replace(_TIME, times=3600)),
}
_KNOWN = (
    _TIMES
    | {name + "s": unit for name, unit in _TIMES.items() if len(name) > 2}
    | _scaled(_SIZE, _BYTE_PREFIXES, "B", "byte", "bytes")
    | _scaled(_BANDWIDTH, _BYTE_PREFIXES, "B/s", "bytes/s")
    | _scaled(_RATE, _DECIMAL, "Hz", "op/s", "ops/s", "it/s", "iter/s", "items/s")
    | dict.fromkeys(("1/s", "/s"), _RATE)
    | _scaled(_COMPUTE, _DECIMAL, "FLOP/s", "FLOPS", "FLOPs", "flop/s", "flops", "Flops")
)
_PER_SECOND = re.compile(r"(/| per )(s|sec|second)$")
_PER_CALL = re.compile(r"/(op|it|iter|run|call)$")


@lru_cache(maxsize=256)
def parse(text: str) -> Unit:
    """What a unit's text means. An unknown unit is its own base, and is never converted."""
    text = text.strip()
    spelled = _PER_SECOND.sub("/s", _PER_CALL.sub("", text))
    if spelled in _KNOWN:
        return _KNOWN[spelled]
    if spelled.endswith("/s"):
        return replace(_RATE, base=text)
    if spelled.partition("/")[0] in _TIMES:
        return replace(_TIME, base=text)
    return Unit(text, "value", None)


_UPWARD = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")]
_SCALES = {
    "s": [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "J": [(1e3, "kJ"), (1.0, "J"), (1e-3, "mJ"), (1e-6, "µJ"), (1e-9, "nJ")],
    "1/s": [(factor, f"{prefix}/s") for factor, prefix in _UPWARD],
} | {
    base: [(factor, prefix + base) for factor, prefix in _UPWARD] for base in ("B", "B/s", "FLOP/s")
}


def scale(value: float, base: str) -> tuple[float, str]:
    """The divisor and the unit that suit values of this size: (1e-6, "µs") for 0.000412 s."""
    scales = _SCALES.get(base)
    if not scales or value == 0:
        return 1.0, base
    shown = abs(float(f"{value:.3g}"))
    return next((pair for pair in scales if shown >= pair[0]), scales[-1])


def show(value: float, base: str) -> str:
    """A value for people, to three figures: "412 µs"."""
    divisor, unit = scale(value, base)
    scaled = value / divisor
    number = f"{scaled:,.0f}" if 99.95 <= abs(scaled) < 1e15 else f"{scaled:#.3g}"
    return f"{number if value else 0} {unit}".rstrip()
