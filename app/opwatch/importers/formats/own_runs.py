"""opwatch's own run documents, as JSON or JSON Lines."""

from typing import Any

from opwatch.importers import values
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source, whole

# hyperfine's file has `results` too, but none of them has a name.
_MARK = "name"


def _recognises(source: Source) -> bool:
    return any(
        isinstance(results := record.get("results"), list)
        and any(isinstance(result, Record) and _MARK in result for result in results)
        for record in source.json.records
    )


def _read(source: Source, collector: Collector) -> None:
    collector.scope = "runs"
    for document in whole(source.documents(collector, "results"), collector):
        with collector.at(document.line):
            results = values.items(document.pop("results"), "results")
            run = _tidied(Draft.model_validate(document))
            collector.start_run()
            for record in whole(results, collector, document.line):
                with collector.at(record.line):
                    collector.add(run, **_checked(record))


def _tidied(run: Draft) -> Draft:
    """Without the author's address, nor the "unknown" that stands in outside a checkout."""
    commit = run.commit if run.commit and values.commit(run.commit.sha) else None
    if commit and commit.author:
        commit = commit.model_copy(update={"author": values.without_address(commit.author)})
    project = None if run.project == "unknown" else run.project
    return run.model_copy(update={"commit": commit, "project": project})


def _checked(record: Record) -> dict[str, Any]:
    """Check what is looked at before the result itself is, to set placeholders aside."""
    fields = dict(record)
    for key in ("value", "deviation"):
        if fields.get(key) is not None:
            fields[key] = values.number(fields[key], key)
    if fields.get("samples") is not None:
        samples = values.items(fields["samples"], "samples")
        fields["samples"] = [values.number(sample, "a sample") for sample in samples]
    if not isinstance(fields.get("unit"), str | None):
        raise ValueError("`unit` must be text")
    return fields


FORMAT = Format("opwatch", _recognises, _read)
