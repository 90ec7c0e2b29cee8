"""The `gdn` suite on the CPU."""

from pathlib import Path

from opwatch_agent.backends.cpu import CpuBackend, Step, allocate
from opwatch_agent.backends.model import Kernel
from opwatch_agent.suites import Case, gdn


def prepare(backend: CpuBackend, case: Case) -> Kernel:
    return recurrence(backend, gdn.inputs(case.count("tokens")), case.count("workers"))


def recurrence(backend: CpuBackend, inputs: gdn.Inputs, workers: int) -> Kernel:
    tokens, heads, head_size = inputs.q.shape
    library = backend.compile(Path(__file__).with_suffix(".c"), f"-DHEAD_SIZE={head_size}")
    out = allocate(inputs.q.shape)
    return backend.kernel(
        [Step(library, "gdn", *inputs, out, tokens, heads)],
        out,
        workers=workers,
        details={"arithmetic": backend.ask(library, "arithmetic")},
    )
