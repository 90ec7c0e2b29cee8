"""Storing what the importers read, so that importing twice stores once."""

import json
import subprocess
import sys
import uuid
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError

from opwatch import importers
from opwatch.errors import Conflict, Invalid
from opwatch.importers import Options, Reading, names
from opwatch.importers.rows import AboutProject
from opwatch.services.access import projects
from opwatch.services.history import commits
from opwatch.services.ingest import storing, validation
from opwatch.services.ingest.identity import digest
from opwatch.services.ingest.validation import Upload
from opwatch.settings import Settings
from opwatch.store import projects as project_store
from opwatch.store.database import Database, Db
from opwatch.store.projects import ProjectSettings
from opwatch_agent.wire import Run

_PATTERN_SECONDS = 5
# A result in memory is far larger than its row, so a request holds at most this many runs' worth.
_FULL_RUNS = 5
# What a host says afresh each time that it sends a file.
_SENT_AFRESH = {"started_at", "conditions", "environment"}


@dataclass(frozen=True)
class Imported:
    reading: Reading
    uploads: list[Upload]
    created: int


def import_file(
    database: Database, data: bytes, options: Options, limits: Settings, upload_id: str | None
) -> Imported:
    """Store a file's runs, all of them or none."""
    reading = importers.read(
        data, options, limit=limits.max_request_bytes, most_results=_FULL_RUNS * limits.max_results
    )
    runs = reading.complete()
    timeless: list[str] = []
    # A history's runs go by their content alone, so that a longer copy of it adds only its end.
    if upload_id and not reading.is_history:
        runs = _with_ids(runs, [upload_id, *(f"{upload_id}-{n + 1}" for n in range(1, len(runs)))])
    elif options.host and not reading.is_history:
        timeless = [_timeless_id(run) for run in runs]
        runs = _with_ids(runs, timeless)
    prepared = prepare(runs, limits)
    with database.write() as db:
        created = store(db, prepared, imported=reading.is_history, timeless=set(timeless))
        describe_projects(db, reading)
    return Imported(reading, prepared, created)


def _with_ids(runs: list[Run], ids: list[str]) -> list[Run]:
    pairs = zip(runs, ids, strict=True)
    return [run if run.id else run.model_copy(update={"id": run_id}) for run, run_id in pairs]


def _timeless_id(run: Run) -> str:
    document = run.model_dump(mode="json", exclude_defaults=True, exclude=_SENT_AFRESH)
    return str(uuid.UUID(digest(document)))


def prepare(runs: Iterable[Run], limits: Settings) -> list[Upload]:
    prepared = []
    for run in runs:
        try:
            prepared.append(validation.prepare(run, limits))
        except Invalid as error:
            raise _about(run, error) from None
    return prepared


def store(
    db: Db, prepared: Iterable[Upload], *, imported: bool, timeless: Container[str] = ()
) -> int:
    """Store runs, and return how many were new."""
    created = 0
    for upload in prepared:
        try:
            created += storing.store(db, upload, imported=imported)
        except Invalid as error:
            raise _about(upload.run, error) from None
        except Conflict:
            # Two runs under such an id differ only in when they were sent.
            if upload.public_id not in timeless:
                raise
    return created


def describe_projects(db: Db, reading: Reading) -> None:
    """Store what a file says beside its runs, once those are stored. It only fills gaps."""
    about = reading.about
    if about == AboutProject():
        return
    labels: defaultdict[str, set[str]] = defaultdict(set)
    for run in reading.complete():
        labels[run.project].add(run.commit.sha)
    for name, shas in labels.items():
        project = projects.revise(db, name)
        times = {sha: time for sha, time in about.commit_times.items() if sha in shas}
        commits.record_times(db, project, times)
        if not project.settings.repository_url:
            # What is no web address is of no use for links, and no reason to refuse the results.
            with suppress(ValidationError):
                fields = project.settings.model_dump() | {"repository_url": about.repository_url}
                project_store.save_settings(db, project.id, ProjectSettings.model_validate(fields))


def _about(run: Run, error: Invalid) -> Invalid:
    """A field's path means little to someone who sent a file, so say which run it is in."""
    where = f"in the run of {run.commit.sha!r:.60} on {run.device.name!r:.100}"
    return Invalid(f"{error.message}, {where}", error.field)


def split_names_in_time(pattern: str, listed: Sequence[str]) -> list[names.Parts | None]:
    """`names.split` in a process that can be ended, as a regular expression may never finish."""
    try:
        child = subprocess.run(
            [sys.executable, "-I", "-S", names.__file__],
            input=json.dumps([pattern, listed]).encode(),
            capture_output=True,
            timeout=_PATTERN_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ValueError(
            f"the name pattern took over {_PATTERN_SECONDS} s. Avoid nested repeats such as (a+)+."
        ) from None
    if child.returncode:
        raise ValueError(child.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    parts: list[names.Parts | None] = json.loads(child.stdout)
    return parts
