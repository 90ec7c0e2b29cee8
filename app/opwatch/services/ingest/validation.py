"""Checking a run against the limits and bringing it to base units, before any lock is taken."""

import hashlib
import marshal
import statistics
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from opwatch.errors import Invalid
from opwatch.services.ingest.identity import digest
from opwatch.settings import Settings
from opwatch_agent.wire import Commit, Run, Scalar, spread, units
from opwatch_agent.wire.fields import LARGEST_NUMBER

_NAMES = ("suite", "name", "backend", "variant", "version", "metric", "unit")


@dataclass(frozen=True)
class Upload:
    run: Run
    public_id: str
    _document: dict[str, Any] | bytes
    # Of `document`, so that a run that was read back and sent again is the same run.
    digest: str
    # Each result's standard deviation as a share of its value, and how many samples gave it.
    spreads: list[float | None]
    sample_counts: list[int]

    @property
    def document(self) -> dict[str, Any]:
        """The run as it is stored and served: in base units, with its id, values and directions."""
        return (
            marshal.loads(self._document) if isinstance(self._document, bytes) else self._document
        )

    def packed(self) -> "Upload":
        """The same in a fifth of the memory, for when many wait to be stored."""
        return replace(self, _document=marshal.dumps(self.document))


def prepare(run: Run, limits: Settings) -> Upload:
    _check_limits(run, limits)
    document = run.model_dump(mode="json", exclude_defaults=True)
    public_id = document["id"] = run.id or str(uuid.UUID(_digest(document)))
    for index, result in enumerate(document["results"]):
        _normalise(result, f"results.{index}")
    return Upload(
        run,
        public_id,
        document,
        _digest(document),
        [_spread(result) for result in document["results"]],
        [len(result.samples or ()) or result.repetitions or 1 for result in run.results],
    )


def check_commit(commit: Commit, limits: Settings, field: str) -> None:
    check_name(commit.sha, limits, f"{field}.sha")
    for parent in commit.parents or ():
        check_name(parent, limits, f"{field}.parents")


def check_name(name: str, limits: Settings, field: str) -> None:
    _check(len(name), "characters", limits, "max_name_length", field)


def _check(count: int, what: str, limits: Settings, setting: str, field: str) -> None:
    if count > (limit := getattr(limits, setting)):
        message = f"has {count:,} {what}, and the limit is {limit:,} (OPWATCH_{setting.upper()})"
        raise Invalid(message, field)


def _check_limits(run: Run, limits: Settings) -> None:
    _check(len(run.results), "results", limits, "max_results", "results")
    check_commit(run.commit, limits, "commit")
    names = {"project": run.project, "branch": run.branch, "bench": run.bench}
    for field, name in (names | {"device.name": run.device.name}).items():
        check_name(name or "", limits, field)
    # Column by column, which is several times quicker than result by result.
    results = run.results
    _check_most([len(result.samples or ()) for result in results], "samples", limits, "max_samples")
    _check_most([len(result.params) for result in results], "params", limits, "max_params")
    # Most names repeat, so only a run with one that is too long is searched for its place.
    texts = set(chain.from_iterable(map(attrgetter(*_NAMES), results)))
    texts.update(*(result.params for result in results), *(r.params.values() for r in results))
    if max(len(str(text)) for text in texts) > limits.max_name_length:
        for field in _NAMES:
            lengths = [len(getattr(result, field) or "") for result in results]
            _check_most(lengths, "characters", limits, "max_name_length", field)
        lengths = [_longest_name(result.params) for result in results]
        _check_most(lengths, "characters", limits, "max_name_length", "params")


def _check_most(
    counts: list[int], what: str, limits: Settings, setting: str, field: str | None = None
) -> None:
    most = max(counts)
    _check(most, what, limits, setting, f"results.{counts.index(most)}.{field or what}")


def _longest_name(params: Mapping[str, Scalar]) -> int:
    return max(map(len, (*params, *map(str, params.values()))), default=0)


def _digest(document: Mapping[str, Any]) -> str:
    """Samples are hashed as bytes, because spelling them out takes longer than storing them."""
    samples = [result.get("samples", ()) for result in document["results"]]
    numbers = np.fromiter(chain.from_iterable(samples), "<f8")
    counted = [
        result | {"samples": len(values)}
        for result, values in zip(document["results"], samples, strict=True)
    ]
    return digest([{**document, "results": counted}, hashlib.sha256(numbers.data).hexdigest()])


def _normalise(result: dict[str, Any], field: str) -> None:
    for name in ("samples", "metric", "unit"):
        if not result.get(name):
            result.pop(name, None)
    if "unit" in result:
        unit = units.parse(result["unit"])
        result["unit"] = unit.base
        result.setdefault("metric", unit.metric)
        if unit.better:
            result.setdefault("better", unit.better)
        if unit.times != unit.over:
            _convert(result, unit, field)
    if "value" not in result and "samples" in result:
        result["value"] = statistics.median(result["samples"])
    # A ratio with anything smaller would overflow.
    if 0 < abs(result.get("value", 0)) < 1 / LARGEST_NUMBER:
        result["value"] = 0.0


def _convert(result: dict[str, Any], unit: units.Unit, field: str) -> None:
    numbers, times, over = [], unit.times, unit.over
    for name in ("value", "deviation"):
        if name in result:
            result[name] = unit.to_base(result[name])
            numbers.append(result[name])
    if "samples" in result:
        result["samples"] = [sample * times / over for sample in result["samples"]]
        numbers += result["samples"]
    if times > 1 and max(map(abs, numbers), default=0) > LARGEST_NUMBER:
        raise Invalid(f"holds a number beyond {LARGEST_NUMBER:g} {unit.base}", field)


def _spread(result: Mapping[str, Any]) -> float | None:
    samples = result.get("samples", ())
    deviation = spread.deviation(samples) if len(samples) > 1 else result.get("deviation")
    if deviation is None or not result.get("value"):
        return None
    return float(deviation / abs(result["value"]))
