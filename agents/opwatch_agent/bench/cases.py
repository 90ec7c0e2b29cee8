"""The cases that a file's declarations stand for, their titles, and selecting among them."""

from __future__ import annotations

import inspect
import itertools
import math
import numbers
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opwatch_agent.bench.declarations import Declaration, Work

PREFIX = "bench_"
MOST_CASES = 10_000
_ADDRESS = re.compile(r"\bat 0x[0-9a-f]{4,}|<[^<>]*\b0x[0-9a-f]{8,}", re.IGNORECASE)


class DeclarationError(Exception):
    """A file declares cases that cannot be tracked. The message says how to mend it."""


@dataclass(frozen=True)
class Case:
    suite: str
    name: str
    backend: str
    params: Mapping[str, object]
    """As they are stored: numbers, text, booleans and None."""
    function: Callable[..., Work]
    arguments: Mapping[str, object]
    """The params as the function gets them."""

    @property
    def title(self) -> str:
        return title(self.suite, self.name, self.params)

    @property
    def takes_device(self) -> bool:
        return "device" in inspect.signature(self.function).parameters

    def identity(self) -> dict[str, Any]:
        """The fields of a result that tell its case."""
        return {key: getattr(self, key) for key in ("suite", "name", "backend", "params")}

    def arguments_on(self, device: str) -> dict[str, object]:
        return {**self.arguments, **({"device": device} if self.takes_device else {})}


def title(suite: str, name: str, params: Mapping[str, object]) -> str:
    return " ".join([f"{suite}/{name}", *(f"{key}={value}" for key, value in params.items())])


def is_selected(case_title: str, patterns: Sequence[str]) -> bool:
    """Whether the title holds every word of any pattern. No pattern selects every case."""
    text = case_title.lower()
    return not patterns or any(
        all(word in text for word in pattern.lower().split()) for pattern in patterns
    )


def suite_of(file: Path) -> str:
    return file.stem.removeprefix(PREFIX)


def expand(suite: str, declarations: Iterable[Declaration]) -> list[Case]:
    """Every case, in the order of the declarations. Raises DeclarationError."""
    functions: dict[tuple[str, str], object] = {}
    cases: dict[tuple[str, ...], Case] = {}
    for declaration in declarations:
        function, backend = declaration.function, declaration.backend
        name = getattr(function, "__name__", "")
        if not name or name == "<lambda>":
            raise DeclarationError("a benchmark is named after its function, so define it with def")
        if functions.setdefault((name, backend), function) is not function:
            raise DeclarationError(f"two benchmarks have the same name, {name}. Rename one.")
        for params, arguments in combinations(name, declaration.grid):
            case = Case(suite, name, backend, params, function, arguments)
            key = (name, backend, *sorted(f"{param}={text}" for param, text in params.items()))
            if cases.setdefault(key, case) is not case:
                raise DeclarationError(
                    f"two cases have the same name, {case.title}. Remove one from the grid."
                )
            _check_signature(case)
    return list(cases.values())


def combinations(
    name: str, grid: Mapping[str, object]
) -> Iterator[tuple[dict[str, object], dict[str, object]]]:
    """Each combination of a grid's values, as it is stored and as the function gets it."""
    if "device" in grid:
        raise DeclarationError(
            f"the grid of {name} has `device`, which the agent chooses. Use --device instead."
        )
    axes = [_axis(f"the param `{key}` of {name}", values) for key, values in grid.items()]
    if math.prod(map(len, axes)) > MOST_CASES:
        raise DeclarationError(f"the grid of {name} has more than {MOST_CASES:,} cases")
    for chosen in itertools.product(*axes):
        yield (
            {key: label for key, (label, _) in zip(grid, chosen)},
            {key: value for key, (_, value) in zip(grid, chosen)},
        )


def _axis(param: str, values: object) -> list[tuple[object, object]]:
    pairs: Iterable[tuple[object, object]]
    if isinstance(values, Mapping):
        pairs = values.items()
    elif isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
        pairs = [(values, values)]
    else:
        # A set's order changes from one process to the next.
        ordered = sorted(values, key=str) if isinstance(values, Set) else values
        pairs = ((value, value) for value in itertools.islice(ordered, MOST_CASES + 1))
    axis = [(_stored(label), value) for label, value in pairs]
    if not axis:
        raise DeclarationError(f"{param} has no values, so nothing would be measured")
    for label, _ in axis:
        if _ADDRESS.search(str(label)):
            raise DeclarationError(
                f"{param} reads {label}, which holds a memory address, so every run would start "
                'a new series. Give the values labels, as in {"fast": fast, "plain": plain}.'
            )
    return axis


def _stored(value: object) -> object:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    if isinstance(value, Set):
        return "{" + ", ".join(sorted(map(repr, value))) + "}"
    return value.__name__ if isinstance(value, type) else str(value)


def _check_signature(case: Case) -> None:
    try:
        inspect.signature(case.function).bind(**case.arguments_on("cpu"))
    except TypeError as error:
        raise DeclarationError(
            f"the grid of {case.name} does not fit the function's parameters: {error}"
        ) from None
