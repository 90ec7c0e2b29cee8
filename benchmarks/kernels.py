"""The cpu backend's `ops` and `dot4` against the measured peak, PyTorch, ggml and a plain loop."""

import argparse
import dataclasses
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.contest import Peak, best_sample, on_cpu, report
from opwatch_agent.backends import Backend
from opwatch_agent.backends.cpu import CpuBackend, Step, allocate
from opwatch_agent.backends.cpu.toolchain import host_toolchain
from opwatch_agent.host.processor import host_cpu
from opwatch_agent.suites import Options, dot4, ops
from opwatch_agent.wire.units import show

TWO_THREADS = Options(threads=2, reps=15)
SHARES_OF_PEAK = {"add_bias": 0.85, "gelu_erf": 0.60}
OVER_ONE_LANE = 35


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ggml", type=Path, help="the folder of a build of ggml")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    opened = {
        "cpu": on_cpu("cpu", TWO_THREADS),
        "torch": on_cpu("torch", TWO_THREADS),
        "ggml": on_cpu("ggml", TWO_THREADS, arguments.ggml),
    }
    compare_ops({name: backend for name, backend in opened.items() if backend}, arguments.rounds)
    compare_dot4(arguments.rounds)


def sized(name: str) -> Options:
    return Options(batch=1 if name == "flash_attn" else 8)


def compare_ops(backends: dict[str, Backend], rounds: int) -> None:
    peak = Peak(backends["cpu"])
    for name, target in SHARES_OF_PEAK.items():
        share, rates = peak.share("ops", name, sized(name))
        report(f"{name}, share of peak bandwidth", share, target, rates)
    times = defaultdict(list)
    for _ in range(rounds):
        for name in ops.NAMES:
            for label, backend in backends.items():
                times[name, label].append(best_sample(backend, "ops", name, sized(name)))
    best = {key: min(seconds) for key, seconds in times.items()}
    for name in ops.NAMES:
        if others := {label: best[name, label] for label in backends if label != "cpu"}:
            rival = min(others, key=others.get)
            detail = ", ".join(f"{label} {show(best[name, label], 's')}" for label in backends)
            report(f"{name}, speed over {rival}", others[rival] / best[name, "cpu"], 1, detail)


def compare_dot4(rounds: int) -> None:
    options, lanes, steps = Options(threads=1, quick=True, reps=5), 1024, 4096
    tuned = CpuBackend(host_cpu(), options)
    plain_flags = dataclasses.replace(host_toolchain(), flags=("-O2",))
    plain = CpuBackend(host_cpu(), options, toolchain=plain_flags)
    out = allocate(lanes, np.uint32)
    library = plain.compile(Path(__file__).with_name("one_lane.c"))
    loop = plain.kernel([Step(library, "one_lane", out, lanes, steps, dot4.seed(0))], out)
    case = dot4.cases(options)[0]
    fast, slow = 0.0, 0.0
    for _ in range(rounds):
        seconds = best_sample(tuned, "dot4", "dot4i", options)
        fast = max(fast, case.count("lanes") * case.count("steps") / seconds)
        slow = max(slow, lanes * steps / min(loop.run(1) for _ in range(5)))
    np.testing.assert_array_equal(out, dot4.reference("dot4i", np.arange(lanes), steps, 0))
    detail = f"{fast / 1e9:.2f} against {slow / 1e9:.2f} G steps/s"
    report("dot4i on one thread, over a one-lane loop", fast / slow, OVER_ONE_LANE, detail)


if __name__ == "__main__":
    main()
