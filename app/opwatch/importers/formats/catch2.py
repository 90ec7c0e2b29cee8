"""Catch2's benchmarks, from its console reporter and its XML reporter."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from opwatch.importers import values
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source

_HEADER = re.compile(r"benchmark name ++(?=samples ++iterations ++(\w++))")
_TIME = r"(\d[\d.e+-]*+) ([^\s\d]{0,3}s|m)"
_COUNTS = re.compile(rf"(?<!\S)(\d++) {{2,}}+\d++ ++{_TIME}(?!\S)")
_FIGURES = re.compile(rf"(?<!\S){_TIME} ++{_TIME} ++{_TIME}$")
_XML_START = re.compile(r"<Catch(?:2TestRun)?[ >]")


@dataclass
class _Benchmark:
    line: int
    test: tuple[str, ...]
    """Its test case and sections."""
    name: str
    outcome: dict[str, Any] = field(default_factory=dict)


@dataclass
class _Run:
    benchmarks: list[_Benchmark] = field(default_factory=list)
    failed_checks: dict[tuple[str, ...], str] = field(default_factory=dict)


def _is_xml(source: Source) -> bool:
    return source.mentions("<benchmarkresults") and bool(_XML_START.search(source.text))


def _recognises(source: Source) -> bool:
    return _is_xml(source) or (
        source.mentions("benchmark name")
        and any(_HEADER.match(line.lstrip()) for _, line in source.log_lines())
    )


def _read(source: Source, collector: Collector) -> None:
    for run in (_xml_runs if _is_xml(source) else _console_runs)(source, collector):
        collector.start_run()
        seen: Counter[tuple[str, ...]] = Counter()
        for benchmark in run.benchmarks:
            test, outcome = benchmark.test, benchmark.outcome
            # A generator runs one name several times, with other values.
            seen[key := (*test, benchmark.name)] += 1
            params: dict[str, Any] = {"test": "/".join(test)} if test else {}
            if seen[key] > 1:
                params["occurrence"] = seen[key]
            checks = (run.failed_checks.get(test[:depth]) for depth in range(1, len(test) + 1))
            if (check := next(filter(None, checks), None)) and "status" not in outcome:
                outcome |= {"status": "wrong", "message": check}
            with collector.at(benchmark.line, benchmark.name):
                if "value" not in outcome and "status" not in outcome:
                    raise ValueError("it has no mean: the output is cut off")
                collector.add(
                    Draft(), suite="catch2", name=benchmark.name, params=params, unit="s", **outcome
                )


def _console_runs(source: Source, collector: Collector) -> Iterator[_Run]:
    run, test, width, has_analysis = _Run(), tuple[str, ...](), 0, True
    # The lines since the last rule or the last benchmark: a title, or the start of a long name.
    held: list[str] = []
    title: list[str] = []
    for number, line in source.log_lines():
        text = line.strip()
        with collector.at(number):
            if text.startswith("=" * 20):
                yield run
                run, width = _Run(), 0
            elif text.startswith("-" * 20):
                title, held = held, []
            elif text.startswith("." * 20):
                test, width, held = _test(title), 0, []
            elif header := _HEADER.match(text):
                has_analysis = header[1] != "mean"
                # The column of names ends here. Without analysis, the next heading is indented.
                width = header.end() - (0 if has_analysis else 5)
            elif text.endswith("FAILED:") or "Benchmark failed (" in text:
                _note_failure(run, test, text, number, _unwrap(held, width))
                held = []
            elif width and (counts := _COUNTS.search(text)):
                name = _unwrap([*held, text[: counts.start()]], width)
                run.benchmarks.append(benchmark := _Benchmark(number, test, name))
                held = []
                if has_analysis:
                    benchmark.outcome["repetitions"] = int(counts[1][:15]) or None
                else:
                    benchmark.outcome["value"] = _seconds(counts[2], counts[3])
            elif width and (figures := _FIGURES.search(text)):
                held = []
                _note_figure(run, _seconds(figures[1], figures[2]))
            else:
                held.append(line)
    yield run


def _note_figure(run: _Run, seconds: float) -> None:
    """A benchmark's second row has its mean, and the third its standard deviation."""
    if not run.benchmarks or "deviation" in (outcome := run.benchmarks[-1].outcome):
        raise ValueError("figures that follow no benchmark's name")
    outcome["deviation" if "value" in outcome else "value"] = seconds


def _note_failure(run: _Run, test: tuple[str, ...], text: str, number: int, name: str) -> None:
    if text.endswith("FAILED:"):
        run.failed_checks.setdefault(test, f"an assertion failed: {text.removesuffix(': FAILED:')}")
        return
    before, _, cause = text.partition("Benchmark failed (")
    fault = {"status": "failed", "message": cause.removesuffix(")")}
    if name := f"{name} {before}".strip():
        run.benchmarks.append(_Benchmark(number, test, name, fault))
    elif run.benchmarks:
        run.benchmarks[-1].outcome = fault


def _test(title: list[str]) -> tuple[str, ...]:
    """Sections are indented. The rest of a test case's long name is not."""
    case = " ".join(line.strip() for line in title if not line.startswith(" "))
    sections = [line.strip() for line in title if line.startswith(" ")]
    return (case, *sections) if case else tuple(sections)


def _unwrap(lines: list[str], width: int) -> str:
    """Catch2 breaks a name at a space, beside punctuation, or else anywhere with a hyphen."""
    pieces = [line.strip() for line in lines[-20:] if line.strip()]
    name = ""
    for piece, following in zip(pieces, [*pieces[1:], ""], strict=False):
        if not following:
            name += piece
        elif piece.endswith("-") and len(piece) >= width - 2 and " " not in piece:
            name += piece[:-1]
        elif piece.endswith(("::", *"./\\-=+*&")) or following[0] in "[{<|":
            name += piece
        else:
            name += f"{piece} "
    return name


def _seconds(amount: str, unit: str) -> float:
    return values.seconds(amount, "min" if unit == "m" else unit)


def _xml_runs(source: Source, collector: Collector) -> Iterator[_Run]:
    # Reading starts at the root element, so the file can declare no entities.
    starts = [root.start() for root in _XML_START.finditer(source.text)]
    line = 1
    for before, start, end in zip([0, *starts], starts, [*starts[1:], None], strict=False):
        line += source.text.count("\n", before, start)
        yield _xml_run(source.text[start:end], line, collector)


def _xml_run(text: str, line: int, collector: Collector) -> _Run:
    run, test = _Run(), list[str]()
    parser: Any = ElementTree.XMLPullParser(["start", "end"])
    try:
        parser.feed(text.encode(errors="replace"))
        for event, element in parser.read_events():
            if element.tag in ("TestCase", "Section"):
                test = [*test[:50], element.get("name", "")] if event == "start" else test[:-1]
            elif event == "end" and element.tag.startswith("Catch"):
                return run
            elif event == "end" and element.get("success") == "false" and element.get("line"):
                place = f"{element.get('filename')}:{element.get('line')}"
                run.failed_checks.setdefault(tuple(test), f"an assertion failed: {place}")
            elif event == "end" and element.tag == "BenchmarkResults":
                name = element.get("name", "")
                with collector.at(line, name):
                    run.benchmarks.append(_Benchmark(line, tuple(test), name, _measured(element)))
    except ElementTree.ParseError as error:
        line += error.position[0] - 1
    collector.warn("the XML is cut off or damaged: only the benchmarks before that are read", line)
    return run


def _measured(results: ElementTree.Element) -> dict[str, Any]:
    if (failed := results.find("failed")) is not None:
        return {"status": "failed", "message": failed.get("message")}
    tags = {"value": "mean", "deviation": "standardDeviation"}
    elements = {key: results.find(tag) for key, tag in tags.items()}
    return {"repetitions": values.scalar(results.get("samples", "1"))} | {
        key: values.seconds(element.get("value", ""), "ns")
        for key, element in elements.items()
        if element is not None
    }


FORMAT = Format("catch2", _recognises, _read)
