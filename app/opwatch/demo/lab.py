"""A simulated lab. It only makes runs: what happened in them is for the real analysis to find."""

import hashlib
import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from opwatch_agent.wire import Build, Commit, CommitGraph, Device, Result, Run, Scalar

PROJECT = "simulated-lab"
COMMITS = 240

# The commits at which things happen.
SLOW_CONCAT, CONCAT_MENDED = 24, 52
FASTER_ATTENTION = 84
SLOW_WIDE_ROWS = 96
NORM_REPLACED = 132
NEW_DRIVER = 162
SLOW_LAUNCH = 203
WRONG_DOT = 222
OUT_OF_MEMORY = 231
# One board stops reporting here.
BOARD_LOST = 180
# Over these commits add_res loses a little at each on one card, and DRIFT_TOTAL in all.
DRIFT = range(110, 215)
DRIFT_TOTAL = 1.2

TAGS = {"v1.0": 12, "v1.1": 72, "v2.0": COMMITS - 1}
# The backend of another library, which the larger cards measure too.
RIVAL = "torch"

_SUBJECTS = {
    SLOW_CONCAT: "concat: share one code path between all dimensions",
    CONCAT_MENDED: "concat: restore the contiguous fast path",
    FASTER_ATTENTION: "flash_attn: skip tiles that are wholly masked",
    SLOW_WIDE_ROWS: "softmax: keep a whole row in shared memory",
    NORM_REPLACED: "ops: replace norm with rms_norm",
    SLOW_LAUNCH: "CUDA: launch element-wise kernels with PDL",
    WRONG_DOT: "arm: unroll the int8 dot product",
    OUT_OF_MEMORY: "alloc: give every graph a scratch buffer of its own",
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
    params: dict[str, Scalar] = field(default_factory=dict)
    # The seconds that a call takes whatever its size.
    overhead: float = 0.0
    # Empty for the card's own.
    backend: str = ""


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
_NORM = _Kernel("ops", "norm", 1.05e8, 6.6e7, 0.55)
_RIVAL_ATTENTION = _Kernel("ops", "flash_attn", 2.07e9, 1.89e11, 0.43, backend=RIVAL)
# By a row's length, softmax's share of the roofline, and the rival's.
_SOFTMAX = {
    256: (0.8, 0.6),
    1024: (0.86, 0.68),
    4096: (0.88, 0.76),
    16384: (0.84, 0.8),
    65536: (0.74, 0.82),
}
_WIDE_ROW = 16384


def graph(now: datetime | None = None) -> CommitGraph:
    commits = [_commit(number, now or datetime.now(UTC)) for number in range(COMMITS)]
    tags = {name: commits[number].sha for name, number in TAGS.items()}
    return CommitGraph(commits=commits, branches={"main": commits[-1].sha}, tags=tags)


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
        results=[
            *(_result(rng, number, card, kernel) for kernel in _kernels(number, card)),
            *controls,
        ],
    )


def _kernels(number: int, card: _Card) -> Iterator[_Kernel]:
    yield from _KERNELS
    yield _NORM if number < NORM_REPLACED else replace(_NORM, name="rms_norm", efficiency=0.8)
    if card.backend != "cuda":
        return
    has_rival = card.every == 1
    if has_rival:
        yield _RIVAL_ATTENTION
    for cols, (own, rival) in _SOFTMAX.items():
        values = 4096 * cols
        softmax = _Kernel("ops", "softmax", 8 * values, 5 * values, own, {"cols": cols}, 2e-6)
        yield softmax
        if has_rival:
            yield replace(softmax, efficiency=rival, overhead=5e-6, backend=RIVAL)


def _result(rng: random.Random, number: int, card: _Card, kernel: _Kernel) -> Result:
    usual = {"batch": 200} if kernel.suite == "ops" else {"lanes": 1048576, "steps": 4096}
    case = Result(
        suite=kernel.suite,
        name=kernel.name,
        backend=kernel.backend or card.backend,
        params=kernel.params or usual,
        unit="s",
        status="skipped",
    )
    place = card.name, kernel.name
    if place == ("sim-pi5", "dot4e"):
        return case.model_copy(update={"message": "the processor lacks this instruction"})
    if place == ("sim-orin", "flash_attn") and number >= OUT_OF_MEMORY:
        return case.model_copy(update={"status": "failed", "message": "out of memory"})

    ideal = max(kernel.bytes / card.bandwidth, kernel.operations / card.flops)
    level = (kernel.overhead + ideal / kernel.efficiency) * _slowdown(number, card, kernel)
    noise = card.noise * (4 if place == ("sim-rk3588", "rms_norm") else 1)
    is_wrong = place == ("sim-rk3588", "dot4i") and number >= WRONG_DOT
    measured = {
        "samples": _samples(rng, level, noise),
        "status": "wrong" if is_wrong else "ok",
        "message": "the last lane differs from the reference" if is_wrong else None,
        "verified": not is_wrong,
        "bytes": int(kernel.bytes),
        "operations": int(kernel.operations),
    }
    return Result.model_validate(case.model_dump(exclude_unset=True) | measured)


def _slowdown(number: int, card: _Card, kernel: _Kernel) -> float:
    factor = 1.09 if card.name == "sim-rtx4090" and number >= NEW_DRIVER else 1.0
    if kernel.backend == RIVAL:
        return factor
    if (
        card.name == "sim-b200"
        and kernel.name in ("add_bias", "gelu_erf")
        and number >= SLOW_LAUNCH
    ):
        factor *= 1.31
    is_wide = kernel.params.get("cols") in (_WIDE_ROW, 4 * _WIDE_ROW)
    if is_wide and card.name in ("sim-h100", "sim-orin") and number >= SLOW_WIDE_ROWS:
        factor *= 1.4
    if (card.name, kernel.name) == ("sim-h100", "add_res"):
        factor *= DRIFT_TOTAL ** min(max((number - DRIFT.start) / len(DRIFT), 0), 1)
    if kernel.name == "concat" and SLOW_CONCAT <= number < CONCAT_MENDED:
        factor *= 1.45
    if kernel.name == "flash_attn" and card.backend == "cuda" and number >= FASTER_ATTENTION:
        factor *= 0.8
    return factor


def _samples(rng: random.Random, level: float, noise: float) -> list[float]:
    """Runs differ from each other more than the samples within one do."""
    this_run = level * rng.lognormvariate(0, noise)
    return [this_run * rng.lognormvariate(0, noise / 2) for _ in range(_SAMPLES)]
