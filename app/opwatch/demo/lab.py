"""A simulated lab. It only makes runs: what happened in them is for the real analysis to find."""

import hashlib
import random
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from opwatch_agent.wire import Build, Commit, CommitGraph, Device, Result, Run

PROJECT = "simulated-lab"
COMMITS = 240

# The commits at which things happen.
SLOW_CONCAT, CONCAT_MENDED = 24, 52
FASTER_ATTENTION = 84
NEW_DRIVER = 162
SLOW_LAUNCH = 203
WRONG_DOT = 222
# One board stops reporting here.
BOARD_LOST = 180

_SUBJECTS = {
    SLOW_CONCAT: "concat: share one code path between all dimensions",
    CONCAT_MENDED: "concat: restore the contiguous fast path",
    FASTER_ATTENTION: "flash_attn: skip tiles that are wholly masked",
    SLOW_LAUNCH: "CUDA: launch element-wise kernels with PDL",
    WRONG_DOT: "arm: unroll the int8 dot product",
}
_AREAS = ("CUDA", "cpu", "docs", "tests", "cmake", "quants", "graph", "alloc", "vulkan")
_CHORES = (
    "tidy the includes",
    "fix a warning",
    "check an argument earlier",
    "rename a helper",
    "cover an edge case",
    "remove an unused branch",
    "log the chosen kernel",
)
_TIME_BETWEEN_COMMITS = timedelta(hours=7)
_SAMPLES = 8


@dataclass(frozen=True)
class _Card:
    name: str
    model: str
    backend: str
    bandwidth: float
    flops: float
    # It measures every so many commits.
    every: int
    noise: float


@dataclass(frozen=True)
class _Kernel:
    suite: str
    name: str
    bytes: float
    operations: float
    # The share of the roofline that it reaches.
    efficiency: float


_CARDS = (
    _Card("sim-b200", "B200", "cuda", 6.8e12, 7.0e13, 1, 0.006),
    _Card("sim-h100", "H100", "cuda", 2.9e12, 5.8e13, 1, 0.005),
    _Card("sim-rtx4090", "RTX 4090", "cuda", 9.2e11, 7.8e13, 2, 0.009),
    _Card("sim-orin", "Jetson AGX Orin", "cuda", 1.7e11, 4.6e12, 3, 0.012),
    _Card("sim-rk3588", "RK3588", "cpu", 2.2e10, 1.3e11, 3, 0.014),
    _Card("sim-pi5", "Raspberry Pi 5", "cpu", 9.5e9, 1.1e11, 4, 0.014),
)
_KERNELS = (
    _Kernel("ops", "add_bias", 1.93e9, 2.41e8, 0.9),
    _Kernel("ops", "add_res", 3.95e7, 3.29e6, 0.62),
    _Kernel("ops", "gelu_erf", 1.93e9, 1.93e9, 0.84),
    _Kernel("ops", "concat", 2.63e7, 0, 0.48),
    _Kernel("ops", "flash_attn", 2.07e9, 1.89e11, 0.38),
    _Kernel("dot4", "alu", 4.2e6, 2.15e10, 0.45),
    _Kernel("dot4", "dot4i", 4.2e6, 5.58e10, 0.7),
    _Kernel("dot4", "dot4e", 4.2e6, 5.58e10, 0.3),
)


def graph(now: datetime | None = None) -> CommitGraph:
    commits = [_commit(number, now or datetime.now(UTC)) for number in range(COMMITS)]
    return CommitGraph(commits=commits, branches={"main": commits[-1].sha})


def runs(now: datetime | None = None) -> Iterator[Run]:
    """Oldest first. The last commit is a few hours old."""
    for number, commit in enumerate(graph(now).commits):
        for card in _CARDS:
            is_lost = card.name == "sim-pi5" and number > BOARD_LOST
            if number % card.every == 0 and not is_lost:
                yield _run(number, commit, card)


def _commit(number: int, now: datetime) -> Commit:
    rng = random.Random(number)
    return Commit(
        sha=_digest(number),
        parents=[_digest(number - 1)] if number else [],
        committed_at=now.replace(microsecond=0) - (COMMITS - number) * _TIME_BETWEEN_COMMITS,
        subject=_SUBJECTS.get(number, f"{rng.choice(_AREAS)}: {rng.choice(_CHORES)}"),
    )


def _digest(*what: object) -> str:
    return hashlib.sha1(f"simulated {what}".encode()).hexdigest()


def _run(number: int, commit: Commit, card: _Card) -> Run:
    rng = random.Random(f"{card.name} {number}")
    is_gpu = card.backend == "cuda"
    driver = "590.44" if card.name == "sim-rtx4090" and number >= NEW_DRIVER else "580.159"
    controls = [
        Result(
            suite="peak",
            name=name,
            backend=card.backend,
            unit=unit,
            samples=_samples(rng, level, card.noise),
            control=True,
        )
        for name, unit, level in (("copy", "B/s", card.bandwidth), ("fma", "FLOP/s", card.flops))
    ]
    return Run(
        id=f"simulated-{card.name}-{number}",
        project=PROJECT,
        commit=commit,
        branch="main",
        device=Device(
            name=card.name, kind="gpu" if is_gpu else "cpu", model=f"{card.model} (simulated)"
        ),
        environment={"driver": driver, "toolkit": "13.0"} if is_gpu else {"toolkit": "gcc 13.2"},
        conditions={"temperature_c": round(rng.gauss(58, 3)), "throttled": False},
        started_at=commit.committed_at and commit.committed_at + timedelta(minutes=25),
        command=f"opwatch-agent run ops dot4 --backend {card.backend} --device {card.name}",
        build=Build(hash=_digest(card.backend, number)),
        results=[*(_result(rng, number, card, kernel) for kernel in _KERNELS), *controls],
    )


def _result(rng: random.Random, number: int, card: _Card, kernel: _Kernel) -> Result:
    ideal = max(kernel.bytes / card.bandwidth, kernel.operations / card.flops)
    level = ideal / kernel.efficiency * _slowdown(number, card, kernel)
    is_wrong = (card.name, kernel.name) == ("sim-rk3588", "dot4i") and number >= WRONG_DOT
    return Result(
        suite=kernel.suite,
        name=kernel.name,
        backend=card.backend,
        params={"batch": 200} if kernel.suite == "ops" else {"lanes": 1048576, "steps": 4096},
        unit="s",
        samples=_samples(rng, level, card.noise),
        status="wrong" if is_wrong else "ok",
        message="the last lane differs from the reference" if is_wrong else None,
        verified=not is_wrong,
        bytes=int(kernel.bytes),
        operations=int(kernel.operations),
    )


def _slowdown(number: int, card: _Card, kernel: _Kernel) -> float:
    factor = 1.0
    if (
        card.name == "sim-b200"
        and kernel.name in ("add_bias", "gelu_erf")
        and number >= SLOW_LAUNCH
    ):
        factor *= 1.31
    if card.name == "sim-rtx4090" and number >= NEW_DRIVER:
        factor *= 1.09
    if kernel.name == "concat" and SLOW_CONCAT <= number < CONCAT_MENDED:
        factor *= 1.45
    if kernel.name == "flash_attn" and card.backend == "cuda" and number >= FASTER_ATTENTION:
        factor *= 0.8
    return factor


def _samples(rng: random.Random, level: float, noise: float) -> list[float]:
    """Runs differ from each other more than the samples within one do."""
    this_run = level * rng.lognormvariate(0, noise)
    return [this_run * rng.lognormvariate(0, noise / 2) for _ in range(_SAMPLES)]
