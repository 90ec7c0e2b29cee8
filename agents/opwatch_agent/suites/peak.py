"""The device's own ceilings: copy bandwidth and the f32 multiply-add rate.

`copy` moves `mib` MiB of the generator's f32 values from one buffer to another. In `fma`, lane g
starts at g mod START_PERIOD and takes `steps` steps of x = x a + b. Both a and b are 1, which keeps
the answer exact, and a kernel must take them at run time so that no compiler can fold the loop.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opwatch_agent.suites import generator
from opwatch_agent.suites.checks import expect_equal, sample
from opwatch_agent.suites.model import Case, Options, Output, Suite
from opwatch_agent.wire import Result

MIB = 2**20
START_PERIOD = 1024
_SMALLEST_MIB = 16
_CHECKED_ROW = 1024


@dataclass(frozen=True)
class Roofline:
    bandwidth: float
    compute: float

    def share(self, result: Result, seconds: float) -> float:
        """The least time that the ceilings allow a case, over the time that it took."""
        least = max((result.bytes or 0) / self.bandwidth, (result.operations or 0) / self.compute)
        return least / seconds


def roofline(results: Sequence[Result]) -> Roofline | None:
    """The best samples of `copy` and `fma`, if both are among the results."""
    best = {
        result.name: max(result.samples)
        for result in results
        if result.suite == "peak" and result.status == "ok" and result.samples
    }
    return Roofline(best["copy"], best["fma"]) if len(best) == 2 else None


def cases(options: Options) -> list[Case]:
    mib, lanes, steps, repetitions = (
        (256, 2**21, 1024, 5) if options.quick else (1024, 2**22, 4096, 10)
    )
    fma = Case(
        name="fma",
        params={"lanes": lanes, "steps": steps},
        operations=2 * lanes * steps,
        memory=4 * lanes,
        repetitions=repetitions,
        unit="FLOP/s",
    )
    return [_copy(mib, repetitions), fma]


def _copy(mib: int, repetitions: int) -> Case:
    return Case(
        name="copy",
        params={"mib": mib},
        bytes=2 * mib * MIB,
        memory=2 * mib * MIB,
        repetitions=repetitions,
        unit="B/s",
        smaller=_copy(mib // 2, repetitions) if mib > _SMALLEST_MIB else None,
    )


def check(case: Case, output: Output, repetition: int) -> None:
    size = case.count("mib") * MIB // 4 if case.name == "copy" else case.count("lanes")
    for row in sample(-(-size // _CHECKED_ROW)):
        start = row * _CHECKED_ROW
        count = min(_CHECKED_ROW, size - start)
        if case.name == "copy":
            expected = generator.values(count, start=start)
        else:
            first = np.arange(start, start + count) % START_PERIOD
            expected = (first + case.count("steps")).astype(np.float32)
        expect_equal(output.read(start, count), expected, f"from element {start}")


SUITE = Suite(name="peak", cases=cases, check=check)
