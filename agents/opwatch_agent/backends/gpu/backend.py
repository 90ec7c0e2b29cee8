"""What the modules of the suites build their GPU kernels with: programs, buffers and launches."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from opwatch_agent.backends.model import Backend, Kernel, Slot, UnsupportedError
from opwatch_agent.errors import AgentError
from opwatch_agent.suites import Facts, Options, generator
from opwatch_agent.wire import units

KERNELS = Path(__file__).parent
# How many float4s a work-item of a memory-bound kernel loads before it uses the first.
VECTORS_EACH = 2
# How many elements a work-item of buffers.cl takes.
_RUN = 32

Run = Callable[[int], float]
Program = Any
"""Compiled text, in the backend's own form."""


class CompileError(AgentError):
    """The device's compiler refused a kernel. The message holds its log."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """A flat array in the device's memory. It serves as a kernel's `output`."""

    backend: "GpuBackend"
    memory: Any
    size: int
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def fill(self, byte: int) -> None:
        self.backend.set_bytes(self.memory, byte, self.nbytes)

    def read(self, start: int, count: int) -> NDArray[Any]:
        if not 0 <= start <= start + count <= self.size:
            raise IndexError(f"{count} elements from {start} on are not all among {self.size}")
        array = np.empty(count, self.dtype)
        self.backend.to_host(array, self.memory, start * self.dtype.itemsize)
        return array

    def write(self, array: NDArray[Any], start: int = 0) -> None:
        if not 0 <= start <= start + array.size <= self.size:
            raise IndexError(f"{array.size} elements from {start} on do not fit in {self.size}")
        flat = np.ascontiguousarray(array, self.dtype).reshape(-1)
        self.backend.to_device(flat, self.memory, start * self.dtype.itemsize)

    def holds(self, byte: int) -> bool:
        """Whether any element is made of this byte alone. Only the answer leaves the device."""
        backend, flag = self.backend, self.backend.upload(np.zeros(1, np.uint32))
        width = self.dtype.itemsize
        pattern = np.uint64(int.from_bytes(bytes([byte]) * width))
        items = math.ceil(self.size / _RUN)
        arguments = (self, self.size, pattern, flag)
        backend.execute(backend.launch(backend.tools(), f"find_u{8 * width}", items, *arguments))
        return bool(flag.read(0, 1)[0])


Argument = Buffer | np.generic | int | float


@dataclass(frozen=True)
class Launch:
    program: Program
    name: str
    groups: int
    group_size: int
    arguments: tuple[Buffer | np.generic, ...]

    @property
    def values(self) -> tuple[Any, ...]:
        """The arguments as the backend's library takes them."""
        return tuple(
            argument.memory if isinstance(argument, Buffer) else argument
            for argument in self.arguments
        )


class GpuBackend(Backend, ABC):
    prelude: ClassVar[Path]
    group_size = 256
    """A launch's work-items per group unless it says otherwise, and GROUP_SIZE in kernel text."""
    local_memory = 48 * 1024
    """How many bytes a group may share."""
    largest_buffer: float = math.inf
    vector_width = 1
    """How many lanes a work-item takes at once to keep the hardware busy: VECTOR_WIDTH."""
    inline_ptx = False
    """Whether the compiler takes NVIDIA's assembly: INLINE_PTX in kernel text."""

    def __init__(self, slot: Slot, options: Options, lib: Path | None = None) -> None:
        super().__init__(slot, options, lib)
        self._programs: dict[str, Program] = {}

    def text(self, source: Path | str, defines: Mapping[str, object] | None = None) -> str:
        """The whole of what the compiler is given for a file, or for kernel text."""
        macros = {
            "GROUP_SIZE": self.group_size,
            "VECTOR_WIDTH": self.vector_width,
            "VECTORS_EACH": VECTORS_EACH,
            "INLINE_PTX": int(self.inline_ptx),
            **(defines or {}),
        }
        lines = [f"#define {name} {value}" for name, value in macros.items()]
        headers = [header.read_text() for header in (self.prelude, KERNELS / "common.h")]
        body = source.read_text() if isinstance(source, Path) else source
        return "\n".join([*lines, *headers, "#line 1", body])

    def compile(self, source: Path | str, **defines: object) -> Program:
        """Build a file or kernel text with these macros defined, unless that was done before."""
        text = self.text(source, defines)
        if text not in self._programs:
            self._programs[text] = self.build(text)
        return self._programs[text]

    def tools(self) -> Program:
        constants = {"MULTIPLIER": generator.MULTIPLIER, "INCREMENT": generator.INCREMENT}
        return self.compile(KERNELS / "buffers.cl", RUN=_RUN, **constants)

    def allocate(self, size: int, dtype: DTypeLike = np.float32) -> Buffer:
        nbytes = size * np.dtype(dtype).itemsize
        if nbytes > self.largest_buffer:
            needed, most = units.show(nbytes, "B"), units.show(self.largest_buffer, "B")
            raise UnsupportedError(f"needs a buffer of {needed}, and the largest allowed is {most}")
        return Buffer(self, self.reserve(nbytes), size, np.dtype(dtype))

    def upload(self, array: NDArray[Any]) -> Buffer:
        buffer = self.allocate(array.size, array.dtype)
        buffer.write(array)
        return buffer

    def filled(self, size: int, seed: int = generator.SEED) -> Buffer:
        """The generator's f32 values, computed on the device."""
        buffer, items = self.allocate(size), math.ceil(size / _RUN)
        self.execute(self.launch(self.tools(), "generate", items, buffer, size, seed))
        return buffer

    def launch(
        self, program: Program, name: str, items: int, *arguments: Argument, group_size: int = 0
    ) -> Launch:
        """A call of one kernel on `items` work-items, rounded up to whole groups.

        An int is passed as an i64, a float as an f32, and a NumPy scalar as it is.
        """
        group_size = group_size or self.group_size
        groups = math.ceil(items / group_size)
        return Launch(program, name, groups, group_size, tuple(map(_typed, arguments)))

    def execute(self, *launches: Launch) -> None:
        """Run these once, and wait for them."""
        self.runner(launches)(1)

    def kernel(
        self,
        launches: Sequence[Launch],
        output: Buffer,
        *,
        batched: bool = False,
        reset: Callable[[int], None] | None = None,
        one_call: bool = False,
        details: Facts | None = None,
    ) -> Kernel:
        """A kernel whose call makes each launch in turn."""
        run = self.runner(launches, batched)
        return Kernel(run=run, output=output, reset=reset, one_call=one_call, details=details or {})

    @abstractmethod
    def runner(self, launches: Sequence[Launch], batched: bool = False) -> Run:
        """Times calls on the device's clock. Batched launches are submitted together."""

    @abstractmethod
    def build(self, text: str) -> Program:
        """Compile the result of `text`, without `compile`'s cache."""

    @abstractmethod
    def dot_products(self) -> Sequence[str]:
        """The byte dot products that the device may have, by the names in dot4.cl, best first."""

    @abstractmethod
    def reserve(self, nbytes: int) -> Any:
        """New device memory, which is freed with the last reference to it."""

    @abstractmethod
    def set_bytes(self, memory: Any, byte: int, nbytes: int) -> None: ...

    @abstractmethod
    def to_host(self, array: NDArray[Any], memory: Any, offset: int) -> None: ...

    @abstractmethod
    def to_device(self, array: NDArray[Any], memory: Any, offset: int) -> None: ...


def streaming_items(floats: int) -> int:
    """How many work-items a kernel needs that takes VECTORS_EACH float4s in each."""
    return math.ceil(floats / (4 * VECTORS_EACH))


def _typed(argument: Argument) -> Buffer | np.generic:
    if isinstance(argument, Buffer | np.generic):
        return argument
    return np.int64(argument) if isinstance(argument, int) else np.float32(argument)
