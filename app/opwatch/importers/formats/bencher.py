"""Bencher Metric Format: an object of benchmarks, each an object of measures."""

from opwatch.importers import values
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source

# Bencher's built-in measures. The file gives no units.
_UNITS = {"latency": "ns", "throughput": "ops/s", "build-time": "s", "file-size": "B"}


def _is_metric(item: object) -> bool:
    return isinstance(item, Record) and "value" in item


def _recognises(source: Source) -> bool:
    return any(
        isinstance(measures, Record) and measures and all(map(_is_metric, measures.values()))
        for record in source.json.records
        for measures in record.values()
    )


def _read(source: Source, collector: Collector) -> None:
    for document in source.documents(collector):
        collector.start_run()
        for name, measures in document.items():
            if not isinstance(measures, Record):
                collector.leave_out(document.line, f"{name!r:.200} is not an object of measures")
                continue
            for measure, metric in measures.items():
                if not _is_metric(metric):
                    collector.leave_out(
                        measures.line, f"the measure {measure!r:.200} has no `value`"
                    )
                elif metric.whole:
                    with collector.at(metric.line):
                        _add(name, measure, metric, collector)


def _add(name: str, measure: str, metric: Record, collector: Collector) -> None:
    slug = "-".join(measure.lower().split())
    collector.add(
        Draft(),
        suite="bencher",
        name=name,
        metric=slug if slug in _UNITS else measure,
        unit=_UNITS.get(slug, "unit"),
        value=values.number(metric["value"]),
        # What the bounds mean depends on the tool that wrote them.
        details={key: metric.get(key) for key in ("lower_value", "upper_value")},
    )


FORMAT = Format("bencher", _recognises, _read)
