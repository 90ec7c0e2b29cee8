"""Runs the `gpu` tests, then the cuda backend against the copy bandwidth, PyTorch and nvcc."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.contest import best_sample, report
from opwatch_agent.backends.cuda import CudaBackend
from opwatch_agent.backends.cuda.backend import Module
from opwatch_agent.backends.torch import TorchBackend
from opwatch_agent.errors import AgentError
from opwatch_agent.suites import Options, dot4, elementwise, ops
from opwatch_agent.wire.units import show

SHARE_OF_COPY = 0.90
TIMES_PYTORCH = 1.5
TIMES_NVCC = 1.03
DEFAULT = Options()


class NvccBackend(CudaBackend):
    """The same kernel text, built by nvcc."""

    def build(self, text: str) -> Module:
        with tempfile.TemporaryDirectory() as scratch:
            source, cubin = Path(scratch, "kernel.cu"), Path(scratch, "kernel.cubin")
            source.write_text(text)
            arch = f"-arch=sm_{self.capability}"
            subprocess.run(["nvcc", "-O3", "-cubin", arch, "-o", cubin, source], check=True)
            return self.load(cubin.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="CUDA_VISIBLE_DEVICES chooses the card."
    )
    parser.add_argument("--rounds", type=int, default=3)
    rounds = max(1, parser.parse_args().rounds)
    try:
        slot = CudaBackend.slots()[0]
    except AgentError as error:
        raise SystemExit(f"error: {error}") from None
    root = Path(__file__).parents[1]
    if subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu"], cwd=root).returncode:
        raise SystemExit("error: the gpu tests failed, so nothing was compared")
    cuda = CudaBackend(slot, DEFAULT)
    print(f"{slot.model} ({slot.arch}), NVRTC {cuda.environment()['toolkit']}")
    print("The targets are for an H100.")
    compare_bandwidth(cuda, rounds)
    compare_attention(cuda, rounds)
    compare_dot4(cuda, rounds)


def in_turn(rounds: int, *measures: Callable[[], float]) -> list[tuple[float, ...]]:
    """Each measure's values, taken in turn with the others'."""
    return list(zip(*([measure() for measure in measures] for _ in range(rounds)), strict=True))


def compare_bandwidth(cuda: CudaBackend, rounds: int) -> None:
    cases = [("ops", c) for c in ops.cases(DEFAULT) if c.name in ("add_bias", "gelu_erf")]
    cases += [("elementwise", c) for c in elementwise.cases(DEFAULT) if c.name != "chain"]
    layouts = [Options(layout=case.params.get("layout")) for _, case in cases]
    measures = [
        partial(best_sample, cuda, suite, case.name, options)
        for (suite, case), options in zip(cases, layouts, strict=True)
    ]
    copies, *times = in_turn(rounds, partial(best_sample, cuda, "peak", "copy", DEFAULT), *measures)
    for (_, case), seconds in zip(cases, times, strict=True):
        rate, peak = case.bytes / min(seconds), max(copies)
        label = f"{case.name} {case.params.get('layout', '')}".strip()
        detail = f"{show(rate, 'B/s')} of {show(peak, 'B/s')}"
        report(f"{label}, share of copy", rate / peak, SHARE_OF_COPY, detail)


def compare_attention(cuda: CudaBackend, rounds: int) -> None:
    try:
        torch = TorchBackend(cuda.slot, DEFAULT)
    except AgentError as error:
        print(f"left out flash_attn: {error.message}")
        return
    compare(cuda, torch, "PyTorch", "ops", "flash_attn", TIMES_PYTORCH, rounds)


def compare_dot4(cuda: CudaBackend, rounds: int) -> None:
    if not shutil.which("nvcc"):
        print("left out dot4: nvcc is not on the PATH")
        return
    nvcc = NvccBackend(cuda.slot, DEFAULT)
    for name in dot4.OPERATIONS:
        compare(cuda, nvcc, "nvcc", "dot4", name, TIMES_NVCC, rounds)


def compare(cuda, rival, label: str, suite: str, name: str, times: float, rounds: int) -> None:
    measures = (partial(best_sample, backend, suite, name, DEFAULT) for backend in (cuda, rival))
    ours, theirs = map(min, in_turn(rounds, *measures))
    detail = f"{show(ours, 's')} against {show(theirs, 's')}"
    report(f"{name}, % of {label}'s speed", 100 * theirs / ours, round(100 / times, 1), detail)


if __name__ == "__main__":
    main()
