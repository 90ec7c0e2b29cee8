"""Integer throughput on dependent chains, with and without a byte dot-product instruction."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from opwatch_agent.suites.checks import WrongOutputError, sample
from opwatch_agent.suites.model import Case, Options, Output, Suite
from opwatch_agent.wire import Device, Result

# A dot4 step has four multiplications and four additions, then five operations as `alu` has.
OPERATIONS = {"alu": 5, "dot4i": 13, "dot4e": 13}
_K = np.uint32(0x9E3779B1)

Words = NDArray[np.uint32]


def seed(repetition: int) -> int:
    return (0x02468ACE + repetition * 0x9E3779B9) % 2**32


def reference(name: str, lanes: ArrayLike, steps: int, repetition: int) -> Words:
    """The outputs of the lanes with these numbers."""
    x = _mix(np.asarray(lanes, np.uint32) ^ np.uint32(seed(repetition)))
    y = x ^ np.uint32(0x5BD1E995)
    if name == "alu":
        for step in range(steps):
            x = x * _K + _rotate(y)
            y = (y ^ x) + np.uint32(step)
        return x ^ y
    acc = _mix(x)
    for step in range(steps):
        products = x.view(np.int8).astype(np.int32) * y.view(np.int8)
        acc = acc + products.reshape(-1, 4).sum(axis=1).astype(np.uint32)
        x = x * _K + acc
        y = _rotate(y) ^ (acc + np.uint32(step))
    return acc ^ x ^ y


def _mix(v: Words) -> Words:
    v = (v ^ v >> np.uint32(16)) * np.uint32(0x7FEB352D)
    v = (v ^ v >> np.uint32(15)) * np.uint32(0x846CA68B)
    return v ^ v >> np.uint32(16)


def _rotate(v: Words) -> Words:
    return v << np.uint32(7) | v >> np.uint32(25)


def cases(options: Options) -> list[Case]:
    lanes = options.lanes or (16_384 if options.quick else 1_048_576)
    steps = options.steps or 4096
    return [
        Case(
            name=name,
            params={"lanes": lanes, "steps": steps},
            bytes=4 * lanes,
            operations=operations * lanes * steps,
            memory=4 * lanes,
            repetitions=3,
            seeded=True,
        )
        for name, operations in OPERATIONS.items()
    ]


def check(case: Case, output: Output, repetition: int) -> None:
    lanes = sample(case.count("lanes"))
    expected = reference(case.name, lanes, case.count("steps"), repetition)
    for lane, right in zip(lanes, expected.tolist(), strict=True):
        actual = int(output.read(lane, 1).view(np.uint32)[0])
        if actual != right:
            raise WrongOutputError(
                f"lane {lane} of repetition {repetition} is {actual:#010x}, not {right:#010x}"
            )


def _best(result: Result) -> tuple[float, float]:
    """The best repetition's seconds, and its G steps/s."""
    seconds = min(result.samples or ())
    lanes, steps = (int(str(result.params[key])) for key in ("lanes", "steps"))
    return seconds, lanes * steps / seconds / 1e9


def summary(results: Sequence[Result], device: Device) -> list[str]:
    rates = {result.name: _best(result)[1] for result in results if result.status == "ok"}
    if not rates:
        return []
    lines = ["dot4, best G steps/s: " + ", ".join(f"{n} {rate:.2f}" for n, rate in rates.items())]
    ratios = [
        f"{rates['dot4i'] / rates[other]:.2f}× {other}"
        for other in ("dot4e", "alu")
        if {"dot4i", other} <= rates.keys()
    ]
    if ratios:
        used = next(r.details.get("instruction") for r in results if r.name == "dot4i")
        lines.append(f"dot4i{f' ({used})' if used else ''} runs at {' and '.join(ratios)}")
    return lines


def classic(results: Sequence[Result], device: Device) -> list[str]:
    model = (device.model or device.name).replace('"', "'")
    vendor = "_".join((device.vendor or "unknown").split())
    rows, lines = [], []
    for result in results:
        if not result.samples:
            continue
        seconds, rate = _best(result)
        lanes, steps, ok = result.params["lanes"], result.params["steps"], result.status == "ok"
        rows.append(
            f"| {result.name} | {lanes} | {steps} | {1e3 * seconds:.3f} | {rate:.2f} "
            f"| {1e9 * seconds / int(str(steps)):.2f} | {'yes' if ok else 'NO'} |"
        )
        lines.append(
            f'RESULT DOT4 vendor={vendor} device="{model}" kernel={result.name} lanes={lanes} '
            f"steps={steps} best_ms={1e3 * seconds:.3f} gsteps_per_s={rate:.2f} ok={ok:d}"
        )
    header = "| kernel | lanes | steps | best ms | G steps/s | ns/step | ok |"
    return [header, "| --- " * 7 + "|", *rows, *lines] if rows else []


SUITE = Suite(name="dot4", cases=cases, check=check, summary=summary, classic=classic)
