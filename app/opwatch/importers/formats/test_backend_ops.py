"""ggml's `test-backend-ops perf`: its console output and its SQL."""

import re
from typing import Any

from pydantic import BaseModel

from opwatch.errors import Invalid
from opwatch.importers import csvtext, ggml, sqltext, values
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source
from opwatch_agent.wire import Scalar

_TABLES = ("test_backend_ops",)
_CSV_COLUMNS = ("backend_name", "op_name", "op_params")
_CHECKING_MODES = ("test", "grad")
_BACKEND = re.compile(r"Backend \d++/\d++:? \(?([^\s)]++)")
_DESCRIPTION = "Device description:"
_CASE = re.compile(r"([A-Z][A-Z0-9_+]*+)\((.*?)\):")
_TIMING = re.compile(
    r"(?<!\d)\d++ runs -\s*+(\S++) us/run(?: -\s*+([\d.]++) ([kMGT]?)(B|FLOP)/run)?"
)
_FAILED_CHECK = re.compile(r"\bFAIL$")
_LONGEST_CHECK = 2000
_PREFIXES = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_PIECES = re.compile(r"[\[({]|[\])}]|,")


class _Row(BaseModel):
    test_time: str | None = None
    build_commit: str | None = None
    backend_name: str
    op_name: str
    op_params: str = ""
    test_mode: str
    supported: bool
    passed: bool
    error_message: str | None = None
    time_us: float
    flops: float = 0
    memory_kb: float = 0
    device_description: str | None = None


def _recognises(source: Source) -> bool:
    return (
        sqltext.holds(source, _TABLES, "op_params")
        or bool(csvtext.header(source, *_CSV_COLUMNS))
        or (source.mentions("us/run") and bool(_TIMING.search(source.text)))
        or (source.mentions("fail") and any(_is_failed_check(s) for _, s in source.lines()))
        or (source.mentions("not supported") and any(_CASE.match(s) for _, s in source.lines()))
        or (source.mentions("backend 1/") and any(_BACKEND.match(s) for _, s in source.lines()))
    )


def _is_failed_check(line: str) -> bool:
    return bool(_FAILED_CHECK.search(line) and _CASE.search(line[:_LONGEST_CHECK]))


def _read(source: Source, collector: Collector) -> None:
    if sqltext.holds(source, _TABLES, "op_params"):
        for record in sqltext.records(source, collector, _TABLES):
            with collector.at(record.line):
                _add_row(_Row.model_validate(record), collector)
    elif csvtext.header(source, *_CSV_COLUMNS):
        raise Invalid(
            "the CSV of test-backend-ops has no timings, even in perf mode. "
            "Run it again with --output sql, or import its console output."
        )
    else:
        _read_console(source, collector)


def _add_row(row: _Row, collector: Collector) -> None:
    is_wrong = row.test_mode in _CHECKING_MODES and row.supported and not row.passed
    if row.test_mode != "perf" and not is_wrong:
        raise ValueError(f"the mode {row.test_mode!r:.60} times nothing. Use the mode perf.")
    outcome: dict[str, Any]
    if is_wrong:
        outcome = {"status": "wrong", "message": row.error_message or "the check failed"}
    elif not row.supported:
        outcome = {"status": "skipped", "message": row.error_message or "not supported"}
    elif not row.passed:
        outcome = {"status": "failed", "message": row.error_message or None}
    elif row.flops:
        outcome = {"value": row.time_us, "operations": _amount(row.flops * row.time_us / 1e6)}
    else:
        outcome = {"value": row.time_us, "bytes": _amount(row.memory_kb * 1024)}
    run = Draft(
        commit=values.commit(row.build_commit),
        device=values.device(row.device_description),
        started_at=values.moment(row.test_time),
    )
    _add(run, row.backend_name, row.op_name, row.op_params, outcome, collector)
    if is_wrong:
        collector.formerly_left_out()


def _read_console(source: Source, collector: Collector) -> None:
    run, slot = Draft(), ""
    # A backend's log can come between a case and its timing.
    waiting: tuple[int, re.Match[str]] | None = None
    for number, line in source.lines():
        backend, case = _BACKEND.match(line), _CASE.match(line)
        # Newer builds print a failed check's error before its case.
        if not case and _is_failed_check(line):
            case = _CASE.search(line[:_LONGEST_CHECK])
        if waiting and (backend or case):
            _leave_out_untimed(waiting[0], collector)
            waiting = None
        with collector.at(number):
            if backend:
                run, slot = Draft(), backend[1]
            elif line.startswith(_DESCRIPTION):
                run = Draft(device=values.device(line.removeprefix(_DESCRIPTION)))
            elif case:
                waiting = number, case
            if waiting and (timing := _TIMING.search(line)):
                case, waiting = waiting[1], None
                _add(run, slot, case[1], case[2], _timed(timing), collector)
            elif waiting and "not supported" in line and (case or line.startswith("not")):
                case, waiting = waiting[1], None
                skipped = {"status": "skipped", "message": "not supported"}
                _add(run, slot, case[1], case[2], skipped, collector)
            elif waiting and _FAILED_CHECK.search(line) and not line.startswith("Backend"):
                case, waiting = waiting[1], None
                _add(run, slot, case[1], case[2], {"status": "wrong", "message": line}, collector)
                collector.formerly_left_out()
            elif "us/run" in line and not waiting:
                raise ValueError("a timing that follows no case")
    if waiting:
        _leave_out_untimed(waiting[0], collector)


def _leave_out_untimed(line: int, collector: Collector) -> None:
    collector.leave_out(
        line, "the case has no timing: the run was cut off, or not in the mode perf"
    )


def _timed(timing: re.Match[str]) -> dict[str, Any]:
    """The printed rate is left aside, because some builds get it wrong."""
    outcome: dict[str, Any] = {"value": values.number(timing[1], "the time")}
    if timing[4] == "FLOP":
        outcome["operations"] = _amount(values.number(timing[2]) * _PREFIXES[timing[3]])
    elif timing[4]:
        outcome["bytes"] = _amount(values.number(timing[2]) * 1024)
    return outcome


def _amount(number: float) -> int | None:
    return round(number) if 0 < number < 1e30 else None


def _add(
    run: Draft, slot: str, op: str, params: str, outcome: dict[str, Any], collector: Collector
) -> None:
    collector.add(
        run,
        slot,
        suite="test-backend-ops",
        name=op,
        backend=ggml.backend([slot]) if slot else None,
        params=_params(params),
        unit="us",
        **outcome,
    )


def _params(text: str) -> dict[str, Scalar]:
    """Fields from "type=f32,ne=[4096,1]", where a comma inside brackets separates nothing."""
    pieces, start, depth = [], 0, 0
    for mark in _PIECES.finditer(text):
        if mark[0] != ",":
            depth += 1 if mark[0] in "[({" else -1
        elif depth <= 0:
            pieces.append(text[start : mark.start()])
            start = mark.end()
    params: dict[str, Scalar] = {}
    for position, piece in enumerate(filter(None, [*pieces, text[start:]]), 1):
        key, has_key, value = piece.strip().partition("=")
        if not has_key or key in params:
            key, value = f"param{position}", piece
        params[key] = values.scalar(value)
    return params


FORMAT = Format("test-backend-ops", _recognises, _read)
