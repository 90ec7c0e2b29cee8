"""The tensors and graphs of one case, and the kernel that computes them."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from ctypes import CDLL
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NewType

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.backends.ggml import api
from opwatch_agent.backends.ggml.backend import GgmlBackend
from opwatch_agent.backends.model import Kernel, UnsupportedError, host_clock
from opwatch_agent.errors import AgentError
from opwatch_agent.suites import Case, Output, generator
from opwatch_agent.wire import units

Tensor = NewType("Tensor", int)

# Older builds need a mask's rows in multiples of this. All get them, to be given the same work.
MASK_ROWS = 64
# Holds only descriptions of tensors and graphs, and is touched only as far as it is used.
_CONTEXT_BYTES = 64 << 20
_ELEMENTS_AT_ONCE = 1 << 22


class Workspace:
    """Describe tensors and ops, and then `kernel` allocates and fills them on the device."""

    def __init__(self, backend: GgmlBackend, case: Case) -> None:
        self.c = backend.c
        self._backend = backend
        self._case = case
        self._context = self.c.ggml_init(api.InitParams(_CONTEXT_BYTES, None, no_alloc=True))
        self._fills: list[Callable[[], None]] = []
        self._output: int | None = None
        self._release(self.c.ggml_free, self._context)

    def generated(
        self, ne: Sequence[int], seed: int = generator.SEED, dtype: str = "float32"
    ) -> Tensor:
        tensor = self._new(api.TYPES[dtype], ne)
        self._fills.append(partial(_generate, self.c, tensor, seed, dtype))
        return tensor

    def array(self, array: NDArray[Any]) -> Tensor:
        return self.blocks(api.TYPES[array.dtype.name], array.shape[::-1], array)

    def blocks(self, dtype: int, ne: Sequence[int], content: NDArray[Any]) -> Tensor:
        """A tensor of any of ggml's types, with these bytes."""
        tensor = self._new(dtype, ne)
        self._fills.append(partial(_write, self.c, tensor, np.ascontiguousarray(content), 0))
        return tensor

    def view(self, of: Tensor, ne: Sequence[int], nb: Sequence[int], offset: int = 0) -> Tensor:
        """`nb` has the byte strides of dimensions 1 to 3."""
        return Tensor(self.c.ggml_view_4d(self._context, of, *ne, *nb, offset))

    def alias(self, of: Tensor) -> Tensor:
        """The same memory, without the ops that compute it."""
        return Tensor(self.c.ggml_view_tensor(self._context, of))

    def op(self, name: str, *arguments: float) -> Tensor:
        function = getattr(self.c, f"ggml_{name}", None)
        if function is None:
            raise UnsupportedError(f"this build of ggml has no ggml_{name}")
        node = Tensor(function(self._context, *arguments))
        if not self.c.ggml_backend_dev_supports_op(self._backend.device, node):
            what = self.c.ggml_op_desc(node).decode()
            raise UnsupportedError(f"ggml cannot run this {what} on {self._backend.slot.name}")
        return node

    def into_output(self, node: Tensor) -> Tensor:
        """Has an op write where the others that were passed here do, as a model's layers would."""
        if self._output is None:
            kind = self.c.ggml_backend_dev_buffer_type(self._backend.device)
            size = self.c.ggml_backend_buft_get_alloc_size(kind, node)
            self._output = self._owned(self.c.ggml_backend_buft_alloc_buffer(kind, size))
        start = self.c.ggml_backend_buffer_get_base(self._output)
        self.c.ggml_backend_tensor_alloc(self._output, node, start)
        return node

    def kernel(self, *results: Tensor) -> Kernel:
        """A call computes each result's graph in turn, and the last result is the output."""
        graphs = [self._graph([result]) for result in results]

        def call() -> None:
            for graph in graphs:
                self._compute(graph)

        return self._kernel(call, results[-1])

    def taking_turns(self, layers: Sequence[Sequence[Tensor]]) -> Kernel:
        """A call computes the next of these equal graphs, and takes the time of one of its ops."""
        graphs = itertools.cycle([self._graph(results) for results in layers])
        kernel = self._kernel(lambda: self._compute(next(graphs)), layers[0][0])
        # A graph is a batch already, though the time of one op would make it look too short.
        return replace(kernel, run=lambda calls: kernel.run(calls) / len(layers[0]), one_call=True)

    def _graph(self, results: Sequence[Tensor]) -> int:
        graph: int = self.c.ggml_new_graph(self._context)
        for result in results:
            self.c.ggml_build_forward_expand(graph, result)
        return graph

    def _compute(self, graph: int) -> None:
        # No scheduler is involved, so nothing can hand an op to another device.
        if status := self.c.ggml_backend_graph_compute(self._backend.stream, graph):
            raise AgentError(self.c.ggml_status_to_string(status).decode())

    def _kernel(self, call: Callable[[], None], output: Tensor) -> Kernel:
        stream = self._backend.stream
        self._owned(self.c.ggml_backend_alloc_ctx_tensors(self._context, stream))
        while self._fills:
            self._fills.pop()()
        return Kernel(
            run=host_clock(call, lambda: self.c.ggml_backend_synchronize(stream)),
            output=_Output(self, output),
            details=dict(self._backend.details),
        )

    def _new(self, dtype: int, ne: Sequence[int]) -> Tensor:
        return Tensor(self.c.ggml_new_tensor_4d(self._context, dtype, *(*ne, 1, 1, 1)[:4]))

    def _owned(self, buffer: int | None) -> int:
        if not buffer:
            size = units.show(self._case.memory, "B")
            raise UnsupportedError(f"needs {size} of memory, which ggml could not allocate")
        self._release(self.c.ggml_backend_buffer_free, buffer)
        return buffer

    def _release(self, free: Callable[[int], None], pointer: int) -> None:
        # At exit the device's driver may be gone already.
        weakref.finalize(self, free, pointer).atexit = False


@dataclass(frozen=True)
class _Output(Output):
    workspace: Workspace
    tensor: Tensor

    @property
    def size(self) -> int:
        return int(self.workspace.c.ggml_nelements(self.tensor))

    def fill(self, byte: int) -> None:
        # Not every backend has ggml_backend_tensor_memset.
        block = np.full(4 * min(self.size, _ELEMENTS_AT_ONCE), byte, np.uint8).view(np.float32)
        for start in range(0, self.size, block.size):
            _write(self.workspace.c, self.tensor, block[: self.size - start], start)

    def read(self, start: int, count: int) -> NDArray[Any]:
        into = np.empty(count, np.float32)
        get = self.workspace.c.ggml_backend_tensor_get
        get(self.tensor, into.ctypes.data, 4 * start, into.nbytes)
        return into


def _generate(c: CDLL, tensor: Tensor, seed: int, dtype: str) -> None:
    size = c.ggml_nelements(tensor)
    for start in range(0, size, _ELEMENTS_AT_ONCE):
        values = generator.values(min(_ELEMENTS_AT_ONCE, size - start), seed, start)
        _write(c, tensor, values.astype(dtype, copy=False), start)


def _write(c: CDLL, tensor: Tensor, elements: NDArray[Any], start: int) -> None:
    c.ggml_backend_tensor_set(
        tensor, elements.ctypes.data, start * elements.itemsize, elements.nbytes
    )
