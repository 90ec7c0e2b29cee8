"""What the modules of the cpu backend's suites build their kernels with."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.backends.cpu.team import Step, Team
from opwatch_agent.backends.cpu.toolchain import HEADERS, Toolchain, host_toolchain
from opwatch_agent.backends.model import ArrayOutput, Backend, Kernel, Slot
from opwatch_agent.backends.threads import thread_count
from opwatch_agent.host.processor import host_cpu, ranked_cores
from opwatch_agent.suites import Facts, Options


class CpuBackend(Backend):
    name = "cpu"

    def __init__(
        self,
        slot: Slot,
        options: Options,
        lib: Path | None = None,
        toolchain: Toolchain | None = None,
    ) -> None:
        super().__init__(slot, options, lib)
        self.toolchain = toolchain or host_toolchain()
        self.cores = options.cores or tuple(core.number for core in ranked_cores())
        self.threads = thread_count(options)

    @classmethod
    def slots(cls, lib: Path | None = None) -> list[Slot]:
        host_toolchain()
        return [host_cpu()]

    def environment(self) -> Facts:
        return {"toolkit": self.toolchain.version, "compiler_flags": " ".join(self.toolchain.flags)}

    def compile(self, source: Path | str, *flags: str) -> Path:
        """The cached library built from a C file, or from C text."""
        text = source.read_text() if isinstance(source, Path) else source
        return self.toolchain.build(text, flags)

    def kernel(
        self,
        steps: Sequence[Step],
        output: NDArray[Any],
        *,
        workers: int | None = None,
        reset: Callable[[int], None] | None = None,
        one_call: bool = False,
        details: Facts | None = None,
    ) -> Kernel:
        """A kernel whose call runs each step on every worker, with a barrier after each."""
        workers = workers or self.threads
        cores = [self.cores[worker % len(self.cores)] for worker in range(workers)]
        facts: Facts = {"threads": workers, "cores": ",".join(map(str, cores)), **(details or {})}
        return Kernel(
            run=self.runner(steps, cores, facts),
            output=ArrayOutput(output),
            reset=reset,
            one_call=one_call,
            details=facts,
        )

    def runner(
        self, steps: Sequence[Step], cores: Sequence[int], details: Facts
    ) -> Callable[[int], float]:
        return Team(self.compile(HEADERS / "team.c"), steps, cores, details).run

    def ask(self, library: Path, task: str) -> str:
        """The text of a task that ANSWER defines, such as which instruction a kernel uses."""
        text = np.zeros(256, np.uint8)
        self.kernel([Step(library, task, text)], text, workers=1).run(1)
        return text.tobytes().rstrip(b"\0").decode()
