"""The cpu backend's fused `postops` chains against PyTorch's in-place ops, on two threads."""

import argparse
from collections import defaultdict

from benchmarks.contest import best_sample, on_cpu, report
from opwatch_agent.suites import Options, postops
from opwatch_agent.wire.units import show

TWO_THREADS = Options(threads=2, reps=8)
BATCH = 256
OVER_PYTORCH = 1.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    ours, theirs = on_cpu("cpu", TWO_THREADS), on_cpu("torch", TWO_THREADS)
    if not (ours and theirs):
        raise SystemExit(1)
    defaults = postops.default_chains().items()
    for chain in [text for text, dtype in defaults if dtype == "f32" and "dw" not in text]:
        # With `quick`, the compile time, which is no part of this contest, is taken only once.
        options, times = Options(chain=(chain,), batch=BATCH, quick=True), defaultdict(list)
        for _ in range(rounds):
            for backend in (ours, theirs):
                times[backend.name].append(best_sample(backend, "postops", chain, options))
        fused, in_place = min(times["cpu"]), min(times["torch"])
        detail = f"cpu {show(fused, 's')}, torch {show(in_place, 's')}"
        report(chain, in_place / fused, OVER_PYTORCH, detail)


if __name__ == "__main__":
    main()
