"""Criterion: what `cargo bench` prints, also in libtest's form, and cargo-criterion's messages."""

import re
from collections import defaultdict

from pydantic import BaseModel

from opwatch.importers import values
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source, whole
from opwatch_agent.wire import units

_AMOUNT = r"(\d[\d.]*+) ([^\s\]]++)"
# The estimate stands between the ends of its confidence interval. A change's has no units.
_TIME = re.compile(rf"(?<!\S)time: ++\[{_AMOUNT} ++{_AMOUNT} ++{_AMOUNT} *+\]")
_START_OF_TIME = re.compile(r"(?<!\S)time: ++\[\d")
_LIBTEST = re.compile(r"bench: ++(\d[\d,.]*+) (\S++) \(\+/- (\d[\d,.]*+)\)")
_PROGRAM = re.compile(r"Running .*?deps[/\\]([\w-]+?)-[0-9a-f]{16}")
_MESSAGE_KEYS = ("reason", "id", "typical")


class _Estimate(BaseModel):
    estimate: float
    unit: str


class _Message(BaseModel):
    id: str
    typical: _Estimate


def _recognises(source: Source) -> bool:
    return (
        source.has_json(*_MESSAGE_KEYS)
        or (source.mentions("time: ") and bool(_TIME.search(source.text)))
        or (source.mentions("bench: ") and bool(_LIBTEST.search(source.text)))
    )


def _read(source: Source, collector: Collector) -> None:
    if source.has_json(*_MESSAGE_KEYS):
        _read_messages(source, collector)
        return
    # Two programs of a workspace may use one name. A program that comes again is a rerun.
    programs: defaultdict[str, dict[str, int]] = defaultdict(dict)
    program = previous = running = ""

    def add(name: str, **outcome: object) -> None:
        occurrence = programs[name].setdefault(program, len(programs[name]) + 1)
        params = {"occurrence": occurrence} if occurrence > 1 else {}
        collector.add(Draft(), suite="criterion", name=name, params=params, **outcome)

    for number, line in source.log_lines():
        line = line.strip()
        with collector.at(number):
            if time := _TIME.search(line):
                # A long name stands on a line of its own.
                name, running = line[: time.start()].strip() or previous, ""
                (low, _), (value, unit), (high, _) = (
                    _in_base(time[at], time[at + 1]) for at in (1, 3, 5)
                )
                add(name, unit=unit, value=value, details={"low": low, "high": high})
            elif time := _LIBTEST.search(line):
                title = line[: time.start()].strip() or previous
                name, running = title.removeprefix("test ").partition(" ...")[0].strip(), ""
                (value, unit), (spread, _) = (_in_base(time[at], time[2]) for at in (1, 3))
                add(name, unit=unit, value=value, details={"spread": spread})
            elif started := _PROGRAM.match(line):
                program = started[1]
            elif line.startswith("Benchmarking "):
                running = line.removeprefix("Benchmarking ").partition(": Warming up")[0]
                running = running.partition(": Collecting")[0].removesuffix(": Analyzing")
            elif running and line.startswith("thread '") and "panicked" in line:
                name, running = running, ""
                add(name, status="failed", message=line)
            elif _START_OF_TIME.search(line) and "%" not in line:
                raise ValueError("the time is cut off")
        previous = line


def _read_messages(source: Source, collector: Collector) -> None:
    for record in whole(source.documents(collector, "reason"), collector):
        if record["reason"] == "benchmark-complete":
            with collector.at(record.line):
                message = _Message.model_validate(record)
                value, unit = _in_base(str(message.typical.estimate), message.typical.unit)
                collector.add(Draft(), suite="criterion", name=message.id, unit=unit, value=value)


def _in_base(amount: str, stated: str) -> tuple[float, str]:
    """Each figure has a unit of its own, which for another clock may be cycles."""
    unit = units.parse(values.unit(stated))
    return unit.to_base(values.number(amount.replace(",", ""))), unit.base


FORMAT = Format("criterion", _recognises, _read)
