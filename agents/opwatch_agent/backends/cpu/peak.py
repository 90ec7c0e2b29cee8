"""The `peak` suite on the CPU."""

from pathlib import Path

from opwatch_agent.backends.cpu import CpuBackend, Step, allocate, filled
from opwatch_agent.backends.model import Kernel
from opwatch_agent.backends.stores import with_faster_stores
from opwatch_agent.suites import Case, peak


def prepare(backend: CpuBackend, case: Case) -> Kernel:
    library = backend.compile(Path(__file__).with_suffix(".c"))
    if case.name == "fma":
        out = allocate(case.count("lanes"))
        arguments = (out.size, case.count("steps"), peak.START_PERIOD, 1.0, 1.0)
        return backend.kernel([Step(library, "multiply_add", out, *arguments)], out)
    source = filled(case.count("mib") * peak.MIB // 4)
    out = allocate(source.size)
    return with_faster_stores(
        lambda streaming: backend.kernel(
            [Step(library, "copy", source, out, out.size, streaming)], out
        )
    )
