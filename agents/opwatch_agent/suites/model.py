"""What a suite is made of."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, field_validator

from opwatch_agent.wire import Device, Result, Scalar

Facts = dict[str, Scalar]
MOST_THREADS = 1024
_SCANNED_AT_ONCE = 1 << 22
_Count = Annotated[int, Field(ge=1, lt=2**31)]
_Model = TypeVar("_Model", bound=BaseModel)


class Options(BaseModel):
    """What the user chose: the options of `run`, or a bench's `params`. None means the default."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    quick: bool = False
    reps: Annotated[int, Field(ge=1, le=100_000)] | None = None
    batch: _Count | None = None
    lanes: _Count | None = None
    steps: _Count | None = None
    tokens: _Count | None = None
    threads: Annotated[int, Field(ge=1, le=MOST_THREADS)] | None = None
    cores: tuple[Annotated[int, Field(ge=0, lt=2**16)], ...] = Field((), max_length=MOST_THREADS)
    chain: tuple[str, ...] = ()
    dtype: str | None = None
    layout: str | None = None
    for_plugins: dict[str, Any] = Field(default_factory=dict)
    """The values of the options that plug-ins declare, as they were given. `of` reads them."""

    def of(self, model: type[_Model]) -> _Model:
        """A plug-in's own options, given the `option_model` of its suite or its backend."""
        own = self.for_plugins.keys() & model.model_fields.keys()
        return model.model_validate({name: self.for_plugins[name] for name in own})

    @field_validator("chain", mode="before")
    @classmethod
    def _one_or_several(cls, chain: object) -> object:
        return [chain] if isinstance(chain, str) else chain

    @field_validator("cores", mode="before")
    @classmethod
    def _as_taskset_writes_them(cls, cores: object) -> object:
        if not isinstance(cores, str | int):
            return cores
        numbers: list[int] = []
        for part in str(cores).split(","):
            span = re.fullmatch(r"\s*(\d{1,4})\s*(?:-\s*(\d{1,4})\s*)?", part)
            if not span or int(span[1]) > int(span[2] or span[1]):
                raise ValueError(f"{part!r} is not a core or a range of cores, as in 0,2,4-7")
            numbers += range(int(span[1]), int(span[2] or span[1]) + 1)
        return list(dict.fromkeys(numbers))


@dataclass(frozen=True, kw_only=True)
class Case:
    """One thing to measure. A suite may subclass it to tell its backends more."""

    name: str
    params: Mapping[str, Scalar] = field(default_factory=dict)
    version: str = ""
    bytes: int = 0
    """How many must move in one call."""
    operations: int = 0
    """How many must be done in one call."""
    memory: int = 0
    """How many bytes of the device's memory the case needs."""
    repetitions: int = 20
    unit: Literal["s", "B/s", "FLOP/s"] = "s"
    """A sample is the time of one call, or `bytes` or `operations` over that time."""
    seeded: bool = False
    """Each repetition computes something else, so each is checked, not only the last."""
    smaller: "Case | None" = None
    """What to measure instead where this case does not fit in memory."""

    def with_params(self, **params: Scalar) -> Self:
        return replace(self, params={**self.params, **params})

    def count(self, param: str) -> int:
        """A param that is a whole number."""
        return int(str(self.params[param]))


class Output(Protocol):
    """The memory that a kernel writes, as a flat array, wherever it lives."""

    @property
    def size(self) -> int:
        """How many elements it has."""

    def fill(self, byte: int) -> None:
        """Set every byte."""

    def read(self, start: int, count: int) -> NDArray[Any]:
        """These elements on the host. It may be a view, which the next call overwrites."""

    def holds(self, byte: int) -> bool:
        """Whether any element is made of this byte alone. A device may tell that without a copy."""
        return any(stretches_holding(self, byte))


def stretches_holding(output: Output, byte: int) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    """The start of each stretch with elements made of this byte alone, and which those are."""
    for start in range(0, output.size, _SCANNED_AT_ONCE):
        elements = output.read(start, min(_SCANNED_AT_ONCE, output.size - start))
        pattern = int.from_bytes(bytes([byte]) * elements.itemsize)
        held = elements.view(f"u{elements.itemsize}") == pattern
        if held.any():
            yield start, held


Lines = Callable[[Sequence[Result], Device], list[str]]


@dataclass(frozen=True, kw_only=True)
class Suite:
    name: str
    cases: Callable[[Options], Sequence[Case]]
    """Raises AgentError for options that it cannot take."""
    check: Callable[[Case, Output, int], None]
    """Raises WrongOutputError unless the output of the given repetition is right."""
    repeatability: Callable[[NDArray[np.generic], NDArray[np.generic]], Facts] | None = None
    """Details drawn from the whole of the first and the last repetition's outputs."""
    summary: Lines | None = None
    """The lines that follow the table, given the suite's results."""
    classic: Lines | None = None
    """What the original program prints, given the suite's results."""
    option_model: type[BaseModel] | None = None
    """For a plug-in: a model whose fields are options of its own."""
    by_default: bool = True
    """Whether `run` measures it when no suite is named."""
    kernels: Mapping[str, str] = field(default_factory=dict)
    """For a suite from another package: by backend, the module that has its `prepare`."""
