"""nvbench: JSON in the layout of 2021 and in the tagged one that followed, CSV and Markdown."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, field_validator

from opwatch.importers import values
from opwatch.importers.formats import nvbench_csv, nvbench_markdown, nvbench_tables
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source, whole
from opwatch_agent.wire import Scalar

_TAGS_OF_2021 = {
    "Average GPU Time (Cold)": "nv/cold/time/gpu/mean",
    "GPU Relative Standard Deviation (Cold)": "nv/cold/time/gpu/stdev/relative",
    "Number of Samples (Cold)": "nv/cold/sample_size",
    "Average CPU Time (Cold)": "nv/cold/time/cpu/mean",
    "Average GPU Time (Batch)": "nv/batch/time/gpu/mean",
    "Number of Samples (Batch)": "nv/batch/sample_size",
    "Element Throughput": "nv/cold/bw/item_rate",
    "Average Global Memory Throughput": "nv/cold/bw/global/bytes_per_second",
}
# A state's result is the first of these measurements that it has: metric, mode and clock.
_MEASUREMENTS = (
    ("time", "cold", "gpu"),
    ("batch time", "batch", "gpu"),
    ("cpu time", "cpu_only", "cpu"),
)
_DETAILS = {
    "batch_seconds": "nv/batch/time/gpu/mean",
    "host_seconds": "nv/cold/time/cpu/mean",
    "items_per_second": "nv/cold/bw/item_rate",
    "bytes_per_second": "nv/cold/bw/global/bytes_per_second",
}


class _Device(BaseModel):
    id: int
    name: str
    sm_version: int | None = None


class _File(BaseModel):
    devices: list[_Device]
    benchmarks: list[Any]


class _Named(BaseModel):
    name: str
    type: str = ""
    value: Scalar = None


class _Summary(BaseModel):
    tag: str
    data: list[_Named] | None = None


class _State(BaseModel):
    device: int | None = None
    axis_values: list[_Named] | None = None
    summaries: list[_Summary] | None = None
    is_skipped: bool = False
    skip_reason: str | None = None

    @field_validator("axis_values", mode="before")
    @classmethod
    def _list_axes(cls, axes: Any) -> Any:
        return _listed(axes)

    @field_validator("summaries", mode="before")
    @classmethod
    def _tag_summaries(cls, summaries: Any) -> Any:
        if not isinstance(summaries, dict):
            return summaries
        return [
            {"tag": _TAGS_OF_2021.get(name, name), "data": _listed(data)}
            for name, data in summaries.items()
        ]


def _listed(named: Any) -> Any:
    """In 2021 each list was an object keyed by name."""
    if not isinstance(named, dict):
        return named
    return [item | {"name": key} if isinstance(item, dict) else item for key, item in named.items()]


def _recognises(source: Source) -> bool:
    return (
        source.has_json("devices", "benchmarks")
        or bool(nvbench_csv.header(source))
        or nvbench_markdown.has_table(source)
    )


def _read(source: Source, collector: Collector) -> None:
    if source.has_json("devices", "benchmarks"):
        _read_json(source, collector)
        return
    head = nvbench_csv.header(source)
    for state in (
        nvbench_csv.states(source, head, collector)
        if head
        else nvbench_markdown.states(source, collector)
    ):
        with collector.at(state.line):
            params = {axis: nvbench_tables.axis_value(text) for axis, text in state.axes.items()}
            outcome = state.fault or _measurement(nvbench_tables.tagged(state.summaries))
            run = Draft(device=values.device(state.device_name, kind="gpu", vendor="nvidia"))
            _add_result(run, state.device, state.name, params, outcome, collector)


def _read_json(source: Source, collector: Collector) -> None:
    for document in source.documents(collector, "devices", "benchmarks"):
        collector.start_run()
        with collector.at(document.line):
            file = _File.model_validate(document)
            runs = {device.id: _run(device) for device in file.devices}
            for name, record in _states(file, collector):
                with collector.at(record.line):
                    _add(name, _State.model_validate(record), runs, collector)


def _run(device: _Device) -> Draft:
    arch = f"sm_{device.sm_version // 10}" if device.sm_version else None
    return Draft(device=values.device(device.name, kind="gpu", vendor="nvidia", arch=arch))


def _states(file: _File, collector: Collector) -> Iterator[tuple[Any, Record]]:
    line = collector.line
    for benchmark in file.benchmarks:
        states = benchmark.get("states") if isinstance(benchmark, Record) else None
        if not isinstance(states, list | Record):
            collector.leave_out(getattr(benchmark, "line", line), "a benchmark without `states`")
            continue
        listed = states.values() if isinstance(states, Record) else states
        for state in whole(listed, collector, benchmark.line):
            yield benchmark.get("name"), state


def _add(name: Any, state: _State, runs: dict[int, Draft], collector: Collector) -> None:
    if state.device is not None and state.device not in runs:
        raise ValueError(f"the device {state.device} is not among `devices`")
    outcome: dict[str, Any] = {"status": "skipped", "message": state.skip_reason}
    if not state.is_skipped:
        outcome = _measurement(
            {
                summary.tag: item.value
                for summary in state.summaries or []
                for item in summary.data or []
                if item.name == "value" and item.value is not None
            }
        )
    run, device = (Draft(), "") if state.device is None else (runs[state.device], str(state.device))
    params = {axis.name: _axis_value(axis) for axis in state.axis_values or []}
    _add_result(run, device, name, params, outcome, collector)


def _add_result(
    run: Draft,
    device: str,
    name: Any,
    params: dict[str, Scalar],
    outcome: dict[str, Any],
    collector: Collector,
) -> None:
    slot = device and f"CUDA{device}"
    collector.add(run, slot, suite="nvbench", name=name, backend="cuda", params=params, **outcome)


def _axis_value(axis: _Named) -> Scalar:
    text = str(axis.value)
    # Seventeen digits would show 0.0003 as 0.00030000000000000003.
    return values.scalar(f"{values.number(text):.15g}" if axis.type == "float64" else text)


def _measurement(stated: Mapping[str, Scalar]) -> dict[str, Any]:
    """From a state's summaries by tag."""

    def number(tag: str) -> float | None:
        return values.number(stated[tag], tag) if tag in stated else None

    for metric, mode, clock in _MEASUREMENTS:
        mean = number(f"nv/{mode}/time/{clock}/mean")
        if mean is not None:
            noise = number(f"nv/{mode}/time/{clock}/stdev/relative")
            return {
                "metric": metric,
                "unit": "s",
                "value": mean,
                "details": {key: number(tag) for key, tag in _DETAILS.items()},
                **values.spread(None, noise and noise * mean, number(f"nv/{mode}/sample_size")),
            }
    raise ValueError("the state has no mean time")


FORMAT = Format("nvbench", _recognises, _read)
