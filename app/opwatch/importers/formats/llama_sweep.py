"""llama-batched-bench and llama-sweep-bench: their Markdown tables and their JSON Lines."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from opwatch.importers import ggml, markdown, values
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source, whole
from opwatch_agent.wire import Scalar

_MARKS = ("pp", "tg", "n_kv", "speed_pp", "speed_tg")
_KEYS = {"b": "pl", "s_pp t/s": "speed_pp", "s_tg t/s": "speed_tg"}
_SETTINGS = (
    *("n_batch", "n_ubatch", "flash_attn", "is_pp_shared", "is_tg_separate", "n_gpu_layers"),
    *("n_threads", "n_threads_batch"),
)
_SETTING = re.compile(r"\b(\w++) = (-?\d++)")
_MODEL = re.compile(r"(?<![\w.+-])([\w.+-]{1,200}?)(?:-\d{5}-of-\d{5})?\.gguf|^Model: \S*/(\S++)$")
_OTHER_FILE = re.compile(r"imatrix|mmproj|- kv ")
_BUILD = re.compile(r"\bbuild(?::| =) \d++ \(([0-9a-f]{7,40})\)")


def is_header(cells: list[str]) -> bool:
    return {_KEYS.get(cell.lower(), cell.lower()) for cell in cells} >= {*_MARKS}


def _headers(source: Source) -> Iterator[str]:
    if source.mentions("s_pp t/s"):
        yield from (line for _, line in source.log_lines() if is_header(markdown.cells(line)))


def _read(source: Source, collector: Collector) -> None:
    """Neither form names the model or the build, but the log or the report around it may."""
    records: dict[int, dict[str, Any]] = {}
    if source.has_json(*_MARKS):
        records = {row.line: row for row in whole(source.documents(collector, *_MARKS), collector)}
    has_several_tables = len(list(_headers(source))) > 1
    columns: list[str] = []
    settings: dict[str, str] = {}
    model = heading = commit = ""
    start = len(collector.rows)
    for number, line in source.log_lines():
        line = line.lstrip("> ")
        cells = markdown.cells(line)
        with collector.at(number):
            if is_header(cells):
                columns = [_KEYS.get(cell.lower(), cell.lower()) for cell in cells]
            elif number in records:
                _add(records[number], model, commit, collector)
            elif len(cells) > 1 and line.startswith("|") and cells[0][:1].isalpha():
                columns = []
            elif columns and "|" in line and cells[0].isdecimal():
                markdown.check_row(line, cells, columns)
                row = settings | dict(zip(columns, cells, strict=True))
                _add(row, model or heading, commit, collector)
            elif "n_kv_max = " in line:
                settings = dict(_SETTING.findall(line))
            elif (
                "gguf" in line.lower()
                and not _OTHER_FILE.search(line)
                and (named := _MODEL.search(line))
            ):
                model = named[1] or named[2]
            elif build := _BUILD.search(line):
                commit = build[1]
            elif has_several_tables and (line.startswith("#") or line.rstrip("*").endswith(":")):
                heading = line.strip("#*: ")[:200]
    cases = Counter((row.result.name, str(row.result.params)) for row in collector.rows[start:])
    for name in dict.fromkeys(name for (name, _), count in cases.items() if count > 1):
        collector.warn_of_shared_name(name)


def _add(row: dict[str, Any], model: str, commit: str, collector: Collector) -> None:
    counts: dict[str, Scalar] = {
        key: values.scalar(str(row[key])) for key in ("pp", "tg", "pl", "n_kv") if key in row
    }
    if not all(isinstance(count, int) for count in counts.values()):
        raise ValueError("a number of tokens is not a whole number")
    is_batched = "pl" in counts
    # In a batch, n_kv follows from the other three. In a sweep it is the depth of the context.
    params: dict[str, Scalar] = (
        {"pp": counts["pp"], "tg": counts["tg"], "parallel": counts["pl"]}
        if is_batched
        else {"n_kv": counts["n_kv"]}
    )
    if model:
        params["model"] = model
    for key in _SETTINGS:
        text = str(values.scalar(str(row.get(key, 0))))
        repeats_threads = key == "n_threads_batch" and row.get(key) == row.get("n_threads")
        if key in row and not ggml.is_default(key, text) and not repeats_threads:
            params[key] = values.scalar(text)
    speeds = {test: values.number(row[f"speed_{test}"], "the speed") for test in ("pp", "tg")}
    for test, speed in speeds.items():
        if counts[test]:
            collector.add(
                Draft(commit=values.commit(commit)),
                suite="llama-batched-bench" if is_batched else "llama-sweep-bench",
                name=f"{test}{counts[test]}",
                params=params,
                unit="t/s",
                value=speed,
            )


FORMAT = Format(
    "llama-sweep", lambda source: source.has_json(*_MARKS) or any(_headers(source)), _read
)
