"""TensorRT's trtexec: its log, from the averages of version 5 to the one-line summaries."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any

from opwatch.importers import values
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source
from opwatch_agent.wire import Scalar

_BANNER = re.compile(r"&&&& (RUNNING|PASSED|FAILED) TensorRT[\w-]*+\.(?:trtexec|tensorrt_rtx)(.*+)")
_LEVEL = re.compile(r"\[([IEW])\] ?")
_STATISTIC = re.compile(r"\b(min|max|mean|median)(?: =|:) (\S++) ([num]?s)\b")
_AVERAGE = re.compile(r"Average over \d++ runs is (\S++) ms")
_THROUGHPUT = re.compile(r"[Tt]hroughput: ([\d.]++) qps")
_FLAG = re.compile(r"(?<!\S)--(\w++)(?:=(\S++))?")
_SUMMARIES = {
    "GPU Compute": "gpu",
    "GPU Compute Time": "gpu",
    "Latency": "latency",
    "Host Latency": "latency",
    "Host latency": "latency",
    "Enqueue Time": "enqueue",
}
_FACTS = ("Model", "Load engine", "Precision", "Selected Device", "Compute Capability")
_UNNAMED = "trtexec"
_MODEL_FLAGS = ("onnx", "loadEngine", "uff", "deploy", "model")
# The flags that change what is timed. The others say for how long, or what is printed and saved.
_CASE_FLAGS = (
    *("fp16", "bf16", "fp8", "int8", "int4", "best", "noTF32", "stronglyTyped", "sparsity"),
    *("batch", "shapes", "optShapes", "inputIOFormats", "outputIOFormats", "useDLACore"),
    *("streams", "infStreams", "useCudaGraph", "noCudaGraph", "noDataTransfers", "useProfile"),
    *("builderOptimizationLevel", "weightStreamingBudget"),
)


@dataclass
class _Log:
    line: int
    flags: dict[str, str] | None = None
    facts: dict[str, str] = field(default_factory=dict)
    seconds: dict[tuple[str, str], float] = field(default_factory=dict)
    """By summary and statistic."""
    averages: list[float] = field(default_factory=list)
    throughput: float | None = None
    error: str = ""
    ending: str = ""


def _recognises(source: Source) -> bool:
    return (
        (source.mentions("&&&& ") and bool(_BANNER.search(source.text)))
        or source.mentions("gpu compute time: min")
        or source.mentions("] gpu compute\n", "median: ")
    )


def _logs(source: Source, collector: Collector) -> Iterator[_Log]:
    log, summary = _Log(1), None
    for number, line in source.lines():
        banner, level = _BANNER.search(line), _LEVEL.search(line)
        text = line[level.end() :] if level else line
        title, _, rest = text.partition(":")
        starts_again = text in ("=== Model Options ===", "=== Performance summary ===")
        if (banner and banner[1] == "RUNNING") or (starts_again and (log.seconds or log.ending)):
            yield log
            log = _Log(number)
        with collector.at(number):
            if banner:
                # A banner at a log's very end may be cut off.
                log.flags = log.flags or dict(_FLAG.findall(banner[2]))
                log.ending = "" if banner[1] == "RUNNING" else banner[1]
            elif level and level[1] == "E":
                log.error = log.error or text
            elif title in _FACTS and rest.strip():
                log.facts.setdefault(title, rest.strip())
            elif throughput := _THROUGHPUT.match(text):
                log.throughput = values.number(throughput[1])
            elif average := _AVERAGE.match(text):
                log.averages.append(values.seconds(average[1], "ms"))
            # Before version 8 a summary's title and each statistic had a line of their own.
            if not _STATISTIC.match(text):
                summary = _SUMMARIES.get(title)
            for statistic, amount, unit in _STATISTIC.findall(text) if summary else ():
                log.seconds.setdefault((summary or "", statistic), values.seconds(amount, unit))
    yield log


def _read(source: Source, collector: Collector) -> None:
    start = len(collector.rows)
    for log in _logs(source, collector):
        if log.flags is None and not log.facts and not log.seconds:
            continue
        with collector.at(log.line):
            capability = log.facts.get("Compute Capability", "").replace(".", "")
            device = values.device(
                log.facts.get("Selected Device"),
                kind="gpu",
                vendor="nvidia",
                arch=capability and f"sm_{capability}",
            )
            collector.add(
                Draft(device=device),
                suite="trtexec",
                name=_model(log),
                backend="tensorrt",
                params=_params(log),
                unit="s",
                **_outcome(log),
            )
    if sum(row.result.name == _UNNAMED for row in collector.rows[start:]) > 1:
        collector.warn(
            "several summaries name no model, and count as reruns of one. If they are of "
            "different models, import each one's whole log."
        )


def _model(log: _Log) -> str:
    """The file's name, since its folder differs between machines."""
    stated = [log.facts.get("Model"), log.facts.get("Load engine")]
    stated += [(log.flags or {}).get(flag) for flag in _MODEL_FLAGS]
    path = PureWindowsPath(next(filter(None, stated), _UNNAMED).strip("\"'"))
    is_generic = path.stem in ("model", "end2end", "deploy") and path.parent.name
    return f"{path.parent.name}/{path.stem}" if is_generic else path.stem


def _params(log: _Log) -> dict[str, Scalar]:
    precisions = log.facts.get("Precision", "").lower().split("+")
    flags = dict.fromkeys(precisions, "") if log.flags is None else log.flags
    return {
        flag: values.scalar(flags[flag].strip("\"'")) if flags[flag] else True
        for flag in _CASE_FLAGS
        if flag in flags
    }


def _outcome(log: _Log) -> dict[str, Any]:
    if log.ending == "FAILED":
        return {"status": "failed", "message": log.error or "trtexec failed"}
    if ("gpu", "median") not in log.seconds:
        if log.averages:
            return {"samples": log.averages}
        raise ValueError("the run has no GPU compute time: it was cut off, or ran no inference")
    details = {
        f"{summary}_{statistic}_seconds": seconds
        for (summary, statistic), seconds in log.seconds.items()
        if (summary == "gpu") != (statistic == "median")
    }
    return {
        "value": log.seconds["gpu", "median"],
        "details": details | {"queries_per_second": log.throughput or None},
    }


FORMAT = Format("trtexec", _recognises, _read)
