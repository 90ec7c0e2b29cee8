"""Storing what the importers read, so that importing twice stores once."""

import json
import subprocess
import sys
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import count

from pydantic import ValidationError

from opwatch import importers
from opwatch.errors import Conflict, Invalid
from opwatch.importers import Options, Reading, names
from opwatch.importers.rows import AboutProject
from opwatch.services.access import projects
from opwatch.services.history import commits
from opwatch.services.ingest import continuity, storing, validation
from opwatch.services.ingest.identity import digest
from opwatch.services.ingest.validation import Upload
from opwatch.settings import Settings
from opwatch.store import projects as project_store
from opwatch.store import runs as run_store
from opwatch.store.database import Database, Db
from opwatch.store.projects import ProjectSettings
from opwatch_agent.wire import Run
from opwatch_agent.wire.text import counted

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
    warnings: list[str]


@dataclass(frozen=True)
class RunIdSource:
    """Where a file's runs get their ids. By default, each comes from the run's whole content."""

    upload_id: str | None = None
    is_timeless: bool = False

    def apply(self, run: Run, number: int) -> Run:
        return run if run.id else run.model_copy(update={"id": self._id(run, number)})

    def _id(self, run: Run, number: int) -> str | None:
        if self.upload_id:
            return self.upload_id if number == 1 else f"{self.upload_id}-{number}"
        return _timeless_id(run) if self.is_timeless else None


def import_file(
    database: Database,
    data: bytes,
    options: Options,
    limits: Settings,
    upload_id: str | None,
    name: str = "",
) -> Imported:
    """Store a file's runs, all of them or none."""
    reading = importers.read(
        data,
        options,
        name=name,
        limit=limits.max_request_bytes,
        most_results=_FULL_RUNS * limits.max_results,
    )
    # A history's runs go by their content alone, so that a longer copy of it adds only its end.
    id_source = RunIdSource(upload_id, bool(options.host and not upload_id))
    id_source = RunIdSource() if reading.is_history else id_source
    prepared = prepare(map(id_source.apply, reading.complete(), count(1)), limits)
    with database.read() as db:
        prepared, notes = reconcile(db, reading, prepared, id_source, limits)
    with database.write() as db:
        created = store(
            db, prepared, imported=reading.is_history, is_timeless=id_source.is_timeless
        )
        describe_projects(db, reading)
    return Imported(reading, prepared, created, [*reading.warnings, *notes])


def reconcile(
    db: Db, reading: Reading, prepared: list[Upload], id_source: RunIdSource, limits: Settings
) -> tuple[list[Upload], list[str]]:
    """A reading's uploads as they fit what opwatch 0.1 stored from its file, and any warning."""
    former = reading.former
    project = former and project_store.find(db, prepared[0].run.project)
    if not former or not project:
        return prepared, []

    def is_stored(upload: Upload) -> bool:
        run = run_store.find(db, project.id, upload.public_id)
        return bool(run and (id_source.is_timeless or run.digest == upload.digest))

    @cache
    def stored_formerly(index: int) -> Upload | None:
        with suppress(Invalid):
            upload = validation.prepare(id_source.apply(former.runs[index], index + 1), limits)
            return upload if is_stored(upload) else None
        return None

    uploads = []
    kept: dict[int, Upload | None] = {}
    for index, (run, places) in enumerate(zip(reading.complete(), former.places, strict=True)):
        indexes = {place[0] for place in places if place}
        if is_stored(prepared[index]):
            uploads.append(prepared[index])
        elif indexes and all(map(stored_formerly, indexes)):
            kept |= {earlier: stored_formerly(earlier) for earlier in sorted(indexes)}
        else:
            results = [place and former.runs[place[0]].results[place[1]] for place in places]
            run = continuity.on_stored_series(db, project, run, results)
            # The run's number may have gone to a former run.
            is_taken = id_source.upload_id and index < len(former.runs) and stored_formerly(index)
            number = index + 1 + (len(former.runs) + len(prepared) if is_taken else 0)
            uploads += prepare([id_source.apply(run, number)], limits)
    warning = (
        f"{counted(len(kept), 'run')} had been stored as opwatch 0.1 read this file, which differs "
        "from today's reading. Stored runs stay as they are: a new project gets today's."
    )
    return [*filter(None, kept.values()), *uploads], [warning] if kept else []


def _timeless_id(run: Run) -> str:
    document = run.model_dump(mode="json", exclude_defaults=True, exclude={"id", *_SENT_AFRESH})
    return str(uuid.UUID(digest(document)))


def prepare(runs: Iterable[Run], limits: Settings) -> list[Upload]:
    prepared = []
    for run in runs:
        try:
            prepared.append(validation.prepare(run, limits).packed())
        except Invalid as error:
            raise _about(run, error) from None
    return prepared


def store(db: Db, prepared: Iterable[Upload], *, imported: bool, is_timeless: bool = False) -> int:
    """Store runs, and return how many were new."""
    created = 0
    for upload in prepared:
        try:
            created += storing.store(db, upload, imported=imported)
        except Invalid as error:
            raise _about(upload.run, error) from None
        except Conflict:
            # Two runs under such an id differ only in when they were sent.
            if not is_timeless or upload.public_id != _timeless_id(upload.run):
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
