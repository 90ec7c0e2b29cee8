"""The cpu backend's `elementwise` against the measured peak, and its `gdn` against PyTorch."""

import argparse
from collections import defaultdict

import numpy as np

from benchmarks.contest import Peak, best_sample, on_cpu, report
from opwatch_agent.backends import ArrayOutput, Backend, Kernel, host_clock
from opwatch_agent.suites import Options, elementwise, gdn
from opwatch_agent.wire.units import show

TWO_THREADS = Options(threads=2, reps=10)
SHARE_OF_PEAK = 0.85
OVER_TORCH = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    if cpu := on_cpu("cpu", TWO_THREADS):
        compare_elementwise(cpu)
        if on_cpu("torch", TWO_THREADS):
            compare_gdn(cpu, rounds)


def compare_elementwise(cpu: Backend) -> None:
    peak, shares = Peak(cpu), defaultdict(dict)
    for case in elementwise.cases(Options()):
        if case.name != "chain":
            layout = case.params["layout"]
            shares[layout][case.name] = peak.share("elementwise", case.name, Options(layout=layout))
    for layout, by_op in shares.items():
        slowest = min(by_op, key=by_op.get)
        share, rates = by_op[slowest]
        detail = f"{slowest}, the slowest op: {rates}"
        report(f"{layout}, share of peak bandwidth", share, SHARE_OF_PEAK, detail)


def compare_gdn(cpu: Backend, rounds: int) -> None:
    (case,) = gdn.cases(TWO_THREADS)
    loop = torch_loop(gdn.inputs(case.count("tokens")))
    ours, theirs = np.inf, np.inf
    for _ in range(rounds):
        ours = min(ours, best_sample(cpu, "gdn", "gdn", TWO_THREADS))
        theirs = min(theirs, *(loop.run(1) for _ in range(5)))
    gdn.check(case, loop.output, 0)
    detail = f"{show(ours, 's')} against {show(theirs, 's')}"
    report("gdn, speed over a PyTorch loop", theirs / ours, OVER_TORCH, detail)


def torch_loop(inputs: gdn.Inputs) -> Kernel:
    """One token at a time and all heads at once, in place, with the suite's roundings."""
    import torch

    q, k, v = (torch.from_numpy(array).float()[:, :, None, :] for array in inputs[:3])
    decay = torch.from_numpy(inputs.decay)[:, :, None, :]
    out = torch.empty_like(q)
    state = torch.empty(gdn.HEADS, gdn.HEAD_SIZE, gdn.HEAD_SIZE, dtype=torch.float16)
    wide = state.float()

    def call() -> None:
        state.zero_()
        for token in range(len(q)):
            wide.copy_(state.mul_(decay[token]))
            u = (0.5 * (v[token] - k[token] @ wide.mT)).half().float()
            wide.copy_(state.copy_(wide.addcmul_(u.mT, k[token])))
            torch.bmm(q[token], wide.mT, out=out[token])

    return Kernel(run=host_clock(call), output=ArrayOutput(out.numpy()))


if __name__ == "__main__":
    main()
