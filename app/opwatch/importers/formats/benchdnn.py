"""oneDNN's benchdnn in its performance modes, with the default or the csv template."""

import re
from dataclasses import dataclass
from typing import Any

from opwatch.importers import values
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source
from opwatch_agent.wire import Scalar

_TEMPLATES = ("Output template:", "Template entries:")
_ENGINES = ("cpu", "gpu")
_PERF_LINE = re.compile(r"^[ \t]*+(?:Output template: )?perf,(?:cpu,|gpu,|%|engine,)", re.MULTILINE)
_STATUS = re.compile(r"\d++:([A-Z_]++)(.*?)__REPRO: (.*)")
_STATUSES = {"FAILED": "wrong", "SKIPPED": "skipped", "UNIMPLEMENTED": "skipped"}
_PASSES = ("PASSED", "EXECUTED", "MISTRUSTED", "LISTED", "INITIALIZED")
_TIMES = {"-time": "min_time", "0time": "avg_time", "time": "min_time", "+time": "max_time"}
_MEASURE = re.compile(r"(?:[-+0]|min_|avg_|max_)?[kmg]?(?:c?time|ops|flops|freq|bw|clocks)|idx")
# They say how the run was made, not what was measured.
_RUN_OPTION = re.compile(
    r"--(mode|mode-modifier|engine|max-ms-per-prb|fix-times-per-prb|perf-template|verbose)="
)
_MOST_COLUMNS = 100
_TEXT_COLUMNS = ("perf", "engine", "impl", "name")


@dataclass
class _Log:
    """What the lines so far have declared."""

    columns: list[str] | None = None
    commit: str | None = None
    isa: str | None = None
    verdict: re.Match[str] | None = None


def _read(source: Source, collector: Collector) -> None:
    log = _Log()
    for number, line in source.lines():
        with collector.at(number):
            if line.startswith(_TEMPLATES):
                log.columns = _columns(line.partition(":")[2].strip())
            elif line.startswith("perf,engine,"):
                log.columns = _columns(line)
            elif line.startswith("perf,"):
                verdict, log.verdict = log.verdict, None
                _add(_fields(line, log.columns), log, verdict, collector)
            elif verdict := _STATUS.match(line):
                log.verdict = verdict
            elif "_verbose," in line:
                if commit := re.search(r"\(commit ([0-9a-f]{7,40})\)", line):
                    log.commit = commit[1]
                if ",cpu,isa:" in line:
                    log.isa = line.partition(",cpu,isa:")[2]


def _columns(template: str) -> list[str]:
    names = [cell.strip("%").replace("%", "").lower() for cell in template.split(",")]
    if len(names) > _MOST_COLUMNS:
        raise ValueError(f"the template has over {_MOST_COLUMNS} columns")
    return [_TIMES.get(name, name) for name in names]


def _fields(line: str, columns: list[str] | None) -> dict[str, str]:
    """The line's cells by name. Quotes are not to be trusted, so cells count from both ends."""
    cells = line.split(",")
    columns = columns or _assumed_columns(cells)
    if "min_time" not in columns and "avg_time" not in columns:
        raise ValueError("the template has no %-time% or %0time%")
    if len(cells) < len(columns):
        raise ValueError(f"the line has only {len(cells)} of its template's {len(columns)} cells")
    if extra := len(cells) - len(columns):
        wide = next((columns.index(name) for name in ("prb", "desc") if name in columns), None)
        if wide is None:
            raise ValueError(f"the line has more than its template's {len(columns)} cells")
        cells[wide : wide + extra + 1] = [",".join(cells[wide : wide + extra + 1])]
    return {name: _unquoted(cell) for name, cell in zip(columns, cells, strict=True)}


def _assumed_columns(cells: list[str]) -> list[str]:
    """A pasted line has no template. Every default one ends in the same four numbers."""
    problem = next((at for at, cell in enumerate(cells) if cell.lstrip('"').startswith("--")), 0)
    numbers = next((n for n, cell in enumerate(reversed(cells)) if not _is_number(cell)), 0)
    if problem not in (3, 4) or numbers not in (5, 6):
        raise ValueError("its columns are unknown. Keep the line that declares the template.")
    text = [name for name in _TEXT_COLUMNS if name != "impl" or problem == 4]
    work = ["gops", "ctime"][: numbers - 4]
    return [*text, "prb", *work, "min_time", "min_gflops", "avg_time", "avg_gflops"]


def _is_number(cell: str) -> bool:
    try:
        values.number(cell)
    except ValueError:
        return False
    return True


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _add(
    fields: dict[str, str], log: _Log, verdict: re.Match[str] | None, collector: Collector
) -> None:
    engine = fields.get("engine", "")
    if engine and engine.partition(":")[0] not in _ENGINES:
        raise ValueError(f"{engine!r:.60} is not an engine")
    name, params = _case(fields)
    collector.add(
        Draft(commit=values.commit(log.commit), environment={"isa": log.isa} if log.isa else {}),
        engine,
        suite="benchdnn",
        name=name,
        backend=f"onednn-{engine.partition(':')[0]}" if engine else "onednn",
        params=params,
        unit="ms",
        **_outcome(fields, verdict),
    )


def _case(fields: dict[str, str]) -> tuple[str, dict[str, Scalar]]:
    """The problem's descriptor is the name. Its options, or the other columns, are params."""
    words = [word for word in fields.get("prb", "").split() if not _RUN_OPTION.match(word)]
    params: dict[str, Scalar] = {}
    for word in words:
        key, has_value, value = word.removeprefix("--").partition("=")
        if word.startswith("--"):
            params[key if has_value else "driver"] = values.scalar(value) if has_value else key
    for key, cell in fields.items():
        if cell and key not in (*_TEXT_COLUMNS, "prb", "desc") and not _MEASURE.fullmatch(key):
            params[key] = values.scalar(cell)
    descriptor = " ".join(word for word in words if not word.startswith("--"))
    return descriptor or fields.get("desc") or fields.get("name", ""), params


def _outcome(fields: dict[str, str], verdict: re.Match[str] | None) -> dict[str, Any]:
    """A perf line follows its test's status line, whatever that says."""
    problem = fields.get("prb") or fields.get("desc", "")
    if verdict and verdict[1] not in _PASSES and verdict[3].split()[-1:] == problem.split()[-1:]:
        message = f"{verdict[1]}{verdict[2]}".strip()
        return {"status": _STATUSES.get(verdict[1], "failed"), "message": message}
    times = {
        key: values.number(fields[key], key) for key in ("min_time", "avg_time") if key in fields
    }
    value = times.get("min_time", times.get("avg_time"))
    if value == 0:
        return {"status": "skipped", "message": "the case was not timed"}
    operations = values.number(fields.get("gops", 0), "Gops") * 1e9
    return {
        "metric": "time" if "min_time" in times else "average time",
        "value": value,
        "operations": round(operations) if 0 < operations < 1e30 else None,
        "details": {"impl": fields.get("impl"), "average_ms": times.get("avg_time")},
    }


FORMAT = Format("benchdnn", lambda source: bool(_PERF_LINE.search(source.text)), _read)
