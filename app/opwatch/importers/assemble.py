"""From rows to runs: names taken apart, devices told apart, one unit a series, and reruns."""

import json
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from statistics import median

from pydantic import ValidationError

from opwatch.errors import Invalid
from opwatch.importers import names, values
from opwatch.importers.options import Options, refuse_to_merge
from opwatch.importers.rows import Collector, Draft, Row, brief, explain
from opwatch_agent.wire import Better, Device, Result, units

_RESULT_GROUPS = ("name", "suite", "backend", "variant")


@dataclass(frozen=True)
class Assembled:
    run: Draft
    row_numbers: list[int]
    """Where each of its results came from."""


def runs(rows: list[Row], collector: Collector, options: Options) -> list[Assembled]:
    try:
        rows = _split_names(rows, collector, options) if options.name_pattern else rows
        rows = _name_devices(rows)
        refuse_to_merge(rows, options)
        if stated := options.for_results():
            rows = [_edit(row, collector, **stated) for row in rows]
        one_device = len({_device_text(row.run) for row in rows} - {""}) <= 1
        return [
            Assembled(
                options.apply(group[0], [row.result for row in group], one_device=one_device),
                [row.number for row in group],
            )
            for group in _group(_unify_series(rows, collector), collector)
        ]
    except ValidationError as error:
        raise Invalid(brief(explain(error))) from None


def _edit(row: Row, collector: Collector, /, **fields: object) -> Row:
    given = {name: getattr(row.result, name) for name in row.result.model_fields_set}
    return replace(row, result=collector.compacted(Result(**given | fields)))


def _split_names(rows: list[Row], collector: Collector, options: Options) -> list[Row]:
    distinct = list(dict.fromkeys(row.result.name for row in rows))
    try:
        split = options.split_names(options.name_pattern or "", distinct)
    except ValueError as error:
        raise Invalid(brief(str(error)), "name_pattern") from None
    parts = dict(zip(distinct, split, strict=True))
    if unmatched := [name for name in distinct if parts[name] is None]:
        share = f"{len(unmatched):,} of {len(distinct):,} names, such as {unmatched[0]!r:.200}"
        if len(unmatched) == len(distinct):
            raise Invalid(f"the name pattern misses {share}", "name_pattern")
        collector.warn(f"the name pattern misses {share}. They stay as they are.")
    return [_with_parts(row, collector, dict(parts[row.result.name] or {})) for row in rows]


def _with_parts(row: Row, collector: Collector, parts: names.Parts) -> Row:
    if device := values.device(parts.pop("device", None)):
        row = replace(row, run=row.run.model_copy(update={"device": device}), slot="")
    fields = {key: parts.pop(key) for key in _RESULT_GROUPS if key in parts}
    params = row.result.params | {key: values.scalar(text) for key, text in parts.items()}
    return _edit(row, collector, **fields, **({"params": params} if params else {}))


def _device_text(run: Draft) -> str:
    return run.device.name if run.device else ""


def _name_devices(rows: list[Row]) -> list[Row]:
    """Cards that a file calls alike, or not at all, are told apart by their slots."""
    slots = defaultdict(set)
    for row in rows:
        if row.slot:
            slots[_device_text(row.run)].add(row.slot)

    def named(row: Row) -> Row:
        text = _device_text(row.run)
        if not row.slot or len(slots[text]) == 1:
            return row
        facts = row.run.device.model_dump(exclude_unset=True) if row.run.device else {}
        device = Device(**facts | {"name": f"{text} ({row.slot})" if text else row.slot})
        return replace(row, run=row.run.model_copy(update={"device": device}))

    return [named(row) for row in rows]


def _series(result: Result) -> Hashable:
    params = sorted((key, _as_text(value)) for key, value in result.params.items())
    metric = result.metric or (result.unit and units.parse(result.unit).metric)
    case = (result.suite, result.name, *params, result.version, metric)
    return case, result.backend, result.variant


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value)


def _unify_series(rows: list[Row], collector: Collector) -> list[Row]:
    """Hold each series to its first unit and direction, which a longer file cannot change."""
    bases: dict[Hashable, str] = {}
    directions: dict[Hashable, Better | None] = {}
    settled = []
    for row in rows:
        if row.result.unit:
            unit = units.parse(row.result.unit)
            if bases.setdefault(_series(row.result), unit.base) != unit.base:
                row = _edit(
                    row, collector, metric=f"{row.result.metric or unit.metric} ({unit.base})"
                )
                collector.warn(
                    f"{row.result.name!r:.200} changes its unit to {unit.base!r}, which does not "
                    f"convert: those results are the metric {row.result.metric!r}",
                )
            better = row.result.better or unit.better
            if (first := directions.setdefault(_series(row.result), better)) != better:
                row = _edit(row, collector, better=first)
                collector.warn(f"{row.result.name!r:.200} changes direction: {first} stays")
        settled.append(row)
    return settled


def _group(rows: list[Row], collector: Collector) -> list[list[Row]]:
    """Rows of one commit and device make a run. A series that comes again starts a rerun."""
    groups: list[dict[Hashable, Row]] = []
    current: dict[Hashable, dict[Hashable, Row]] = {}
    earlier: defaultdict[Hashable, dict[Hashable, Row]] = defaultdict(dict)
    numbers: dict[Hashable, int] = {}
    for row in rows:
        run, series = row.run, numbers.setdefault(_series(row.result), len(numbers))
        key = (row.batch, run.commit and run.commit.sha, run.branch, _device_text(run))
        if (first := earlier[key].setdefault(series, row)) is not row:
            _check_rerun(first.result, row.result, collector)
        if key not in current or series in current[key]:
            if key in current and run.id:
                row = replace(row, run=run.model_copy(update={"id": None}))
            current[key] = {}
            groups.append(current[key])
        current[key][series] = row
    return [list(group.values()) for group in groups]


def _check_rerun(first: Result, again: Result, collector: Collector) -> None:
    if first.status == again.status == "ok" and values.are_far_apart(_value(first), _value(again)):
        collector.warn_of_shared_name(first.name)


def _value(result: Result) -> float:
    value = median(result.samples or []) if result.value is None else result.value
    return units.parse(result.unit or "").to_base(value)
