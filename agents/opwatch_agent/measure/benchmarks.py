"""Measures a repository's benchmarks, each file in child processes of the user's interpreter."""

import dataclasses
import json
import os
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from opwatch_agent import bench
from opwatch_agent.bench.cases import title
from opwatch_agent.bench.request import Request
from opwatch_agent.bench.tracebacks import describe_dump
from opwatch_agent.host import nvml
from opwatch_agent.host.devices import HostDevice, find_device
from opwatch_agent.measure.benchmark_files import declared_cases
from opwatch_agent.measure.collecting import Measurement, OnCase, card_ids, collect, measuring
from opwatch_agent.measure.messages import Message, Selection
from opwatch_agent.measure.supervisor import Program, Supervision, supervise
from opwatch_agent.measure.timing import without_value
from opwatch_agent.suites import Options
from opwatch_agent.wire import Result

_LAUNCHER = Path(bench.__file__).with_name("launcher.py")
# PyTorch's name for the devices of each vendor that it does not call "cuda".
_DEVICE_TYPES = {"apple": "mps", "intel": "xpu"}
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Benchmarks:
    """Files of benchmarks, and how they are run."""

    files: Mapping[Path, Path]
    """Each file, with the root of its checkout."""
    python: str
    original: Path | None = None
    """The user's own checkout, if the files are in a copy of it."""
    devices_are_chosen: bool = True
    """If they are not, a function without a `device` parameter runs on the processor alone."""
    toolkit: str | None = None
    """The interpreter's libraries, for runs that are kept."""


def default_devices() -> list[HostDevice]:
    """The processor, and the NVIDIA cards that CUDA_VISIBLE_DEVICES does not hide."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    words = [word.strip() for word in (visible or "").split(",") if word.strip()]
    cards = [
        card
        for card in nvml.cards()
        if visible is None or str(card.index) in words or (card.uuid or "").startswith(tuple(words))
    ]
    return [find_device(), *(find_device(card.name) for card in cards)]


def measure_benchmarks(
    benchmarks: Benchmarks,
    device: HostDevice,
    options: Options,
    supervision: Supervision,
    selection: Selection,
    on_case: OnCase = lambda case, done, total: None,
) -> Measurement:
    """Whatever goes wrong in a file is told by its cases' results."""
    env = _variables(device, options) | dict(supervision.env)
    supervision = dataclasses.replace(supervision, env=env)
    on_card = device.cards[0].kind != "cpu"
    with measuring(device) as measurement:
        for file, root in benchmarks.files.items():
            request = Request(
                file=str(file),
                root=str(root.resolve()),
                original=str(benchmarks.original.resolve()) if benchmarks.original else None,
                device=_DEVICE_TYPES.get(device.cards[0].vendor or "", "cuda")
                if on_card
                else "cpu",
                cards=card_ids(device),
                only_with_device=on_card and not benchmarks.devices_are_chosen,
                patterns=selection.patterns,
                reps=options.reps,
                cores=options.cores,
                metrics=selection.metrics,
                list_only=selection.list_only,
            )
            start = partial(_start, benchmarks.python, request, supervision)
            if fault := collect(measurement, start, selection, on_case):
                cases = declared_cases(file, selection.patterns)
                measurement.results += [without_value(c, fault.status, str(fault)) for c in cases]
                if fault.is_mistake:
                    measurement.mistakes.append(f"{os.path.relpath(file, root)}: {fault.message}")
        drop_repeats(measurement)
        if benchmarks.toolkit:
            measurement.environment["toolkit"] = benchmarks.toolkit
    return measurement


def drop_repeats(measurement: Measurement) -> None:
    """Turn a case that two files, or a function and a rival, both measured into one that failed.

    A run that held one series twice would be refused.
    """
    by_case: dict[tuple[str, ...], list[Result]] = {}
    for result in measurement.results:
        params = sorted(f"{name}={value}" for name, value in result.params.items())
        by_case.setdefault((result.suite, result.name, result.backend, *params), []).append(result)
    measurement.results = []
    for results in by_case.values():
        if _is_repeated(results):
            case = results[0].model_dump(include={"suite", "name", "backend", "params"})
            name = title(case["suite"], case["name"], case["params"])
            mistake = (
                f"two cases have the same name, {name}, on the backend {case['backend']}. "
                "Rename a file, a function or a rival."
            )
            measurement.mistakes.append(mistake)
            results = [Result(**case, status="failed", message=mistake)]
        measurement.results += results


def _is_repeated(results: Sequence[Result]) -> bool:
    """A case that failed or was skipped has no metric, and stands for its time."""
    metrics = [result.metric or "time" for result in results]
    return len(set(metrics)) < len(metrics)


def _start(
    python: str, request: Request, supervision: Supervision, first: int
) -> Generator[Message, None, None]:
    program = Program(
        # Unbuffered, so that what a benchmark printed before a crash is in the message.
        command=[python, "-u", str(_LAUNCHER)],
        request=json.dumps(dataclasses.asdict(request) | {"first": first}),
        # Else a set of strings has another order, and a dict another speed, in every process.
        default_env={"PYTHONHASHSEED": "0"},
        folder=Path(request.root),
        describe_stack=partial(describe_dump, file=request.file),
    )
    return supervise(program, supervision)


def _variables(device: HostDevice, options: Options) -> dict[str, str]:
    """A benchmark sees only its device, so that no other one's time is filed under its name."""
    variables = device.visibility()
    if device.cards[0].kind == "cpu":
        variables["JAX_PLATFORMS"] = "cpu"
    if threads := options.threads or len(options.cores):
        variables |= dict.fromkeys(_THREAD_VARIABLES, str(threads))
    return variables
