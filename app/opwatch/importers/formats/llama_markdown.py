"""llama-bench's Markdown tables, among logs and prose, as the records of its other formats."""

import re
from collections.abc import Iterator

from opwatch.importers import markdown
from opwatch.importers.formats import llama_sweep
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector
from opwatch.importers.source import Source

_FIELDS = {
    "model": "model_type",
    "size": "model_size",
    "params": "model_n_params",
    "backend": "backends",
    "ngl": "n_gpu_layers",
    "ncmoe": "n_cpu_moe",
    "threads": "n_threads",
    "sm": "split_mode",
    "nkvo": "no_kv_offload",
    "fa": "flash_attn",
    "mmap": "use_mmap",
    "dio": "use_direct_io",
    "lm": "load_mode",
    "embd": "embeddings",
    "nopo": "no_op_offload",
    "noh": "no_host",
    "dev": "devices",
    "ts": "tensor_split",
    "ot": "tensor_buft_overrides",
    "fitt": "fit_target",
    "fitc": "fit_min_ctx",
}
_BUILD = re.compile(r"[`> ]*+build: (\w++) \((\d++)\)", re.IGNORECASE)
_TEST = re.compile(r"(?:pp ?(\d++))?\+?(?:tg ?(\d++))?(?: ?@ ?d(\d++))?", re.IGNORECASE)
# The sign is whatever a console's code page made of "±".
_SPEED = re.compile(r"(\S++)(?:\s++[^\d\s]++\s++(\S++))?")
_OTHER_TABLE = "a table that does not end in the columns `test` and `t/s`"
_NO_CARD = ("ggml_cuda_init: failed to initialize", "ggml_vulkan: no devices found")


def _is_header(cells: list[str]) -> bool:
    names = [cell.lower() for cell in cells]
    return names[-2:] == ["test", "t/s"] and names.count("t/s") == 1


def _names_speeds(cells: list[str]) -> bool:
    """llama-batched-bench's tables do too, and people's own comparisons."""
    return len(cells) > 1 and any("t/s" in cell.lower().split() for cell in cells)


def has_table(source: Source) -> bool:
    rows = (markdown.cells(line) for _, line in source.lines())
    return source.mentions("t/s") and any(
        _names_speeds(cells) and not llama_sweep.is_header(cells) for cells in rows
    )


def records(source: Source, collector: Collector) -> Iterator[Record]:
    # Markdown has no `gpu_info`, but the log around it may tell that there was no card.
    cards = {"gpu_info": ""} if any(map(source.mentions, _NO_CARD)) else {}
    for columns, rows, build in _tables(source, collector):
        collector.start_run()
        for number, line in rows:
            with collector.at(number):
                yield Record(_fields(columns, line) | build | cards, number)


_Table = tuple[list[str], list[tuple[int, str]], dict[str, str]]


def _tables(source: Source, collector: Collector) -> list[_Table]:
    """Each table's columns, its rows, and the build that a line after it names."""
    tables: list[_Table] = []
    headers, is_open = [], False
    for number, line in source.lines():
        cells = markdown.cells(line)
        if _is_header(cells):
            tables.append(([_FIELDS.get(cell.lower(), cell.lower()) for cell in cells], [], {}))
            headers.append(number)
            is_open = True
        elif build := _BUILD.match(line):
            if is_open:
                tables[-1][2].update(build_commit=build[1], build_number=build[2])
            is_open = False
        elif _names_speeds(cells):
            if not llama_sweep.is_header(cells):
                collector.leave_out(number, _OTHER_TABLE)
            is_open = False
        elif is_open and not markdown.is_rule(line) and _is_row(line, cells):
            tables[-1][1].append((number, line))
    for number, (_, rows, _) in zip(headers, tables, strict=True):
        if not rows:
            collector.warn("the table has no rows: that run of llama-bench failed", number)
    return tables


def _is_row(line: str, cells: list[str]) -> bool:
    """Log lines between the rows may hold bars too."""
    return line.lstrip("> ").startswith("|") or (
        len(cells) > 2 and bool(cells[-2] and _TEST.fullmatch(cells[-2]))
    )


def _fields(columns: list[str], line: str) -> dict[str, str]:
    cells = markdown.cells(line)
    extra = len(cells) - len(columns)
    if extra > 0 and "tensor_buft_overrides" in columns:
        # That cell is a regular expression, whose bars are not escaped.
        at = columns.index("tensor_buft_overrides")
        cells[at : at + extra + 1] = ["|".join(cells[at : at + extra + 1])]
    markdown.check_row(line, cells, columns)
    test, speed = _TEST.fullmatch(cells[-2]), _SPEED.fullmatch(cells[-1].replace("±", " ± "))
    if not test or not (test[1] or test[2]):
        raise ValueError(f"the test {cells[-2]!r:.60} is not like pp512 or tg128 @ d4096")
    if not speed:
        raise ValueError(f"the speed {cells[-1]!r:.60} is not like 131.42 ± 0.59")
    return dict(zip(columns[:-2], cells, strict=False)) | {
        "n_prompt": test[1] or "0",
        "n_gen": test[2] or "0",
        "n_depth": test[3] or "0",
        "avg_ts": speed[1],
        "stddev_ts": speed[2] or "",
    }
