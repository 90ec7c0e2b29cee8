"""`opwatch import`: other tools' result files, into the database."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeRemainingColumn

from opwatch import importers
from opwatch.cli import export, import_clone, import_summary
from opwatch.cli.arguments import as_project
from opwatch.cli.context import load_settings, open_database, say, tune_interpreter
from opwatch.errors import Invalid, OpwatchError
from opwatch.importers import FORMATS, Options, Reading
from opwatch.services.history import splits
from opwatch.services.ingest import graphs, imports
from opwatch.services.ingest.imports import RunIdSource
from opwatch.services.ingest.validation import Upload
from opwatch.settings import Settings
from opwatch.store.database import Database
from opwatch_agent.wire import Better, CommitGraph, Run
from opwatch_agent.wire.text import counted, printable

# A server on the same SQLite file waits for each transaction, so a long history takes several.
_RESULTS_PER_TRANSACTION = 20_000


@dataclass(frozen=True)
class _Input:
    label: str
    reading: Reading


def import_files(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Files, folders, or - for standard input."),
    ],
    project: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The first import creates it.", callback=as_project),
    ] = None,
    commit: Annotated[
        str | None, typer.Option(metavar="SHA", help="With --repo, any revision.")
    ] = None,
    branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the project's default branch.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="The file's own text becomes its model.")
    ] = None,
    suite: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the tool's name.")
    ] = None,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="The code that computed, such as ggml-cuda.")
    ] = None,
    variant: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Your label for the build.")
    ] = None,
    better: Annotated[
        Better | None, typer.Option(help="For units that imply no direction.")
    ] = None,
    unit: Annotated[
        str | None, typer.Option("--unit", metavar="UNIT", help="For values whose file names none.")
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"Default: recognised by content. {', '.join(known.name for known in FORMATS)}.",
        ),
    ] = None,
    name_pattern: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX",
            help="Move its named groups (device, backend, variant, or a param) out of names.",
        ),
    ] = None,
    repo: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A clone, which gives the commits' order.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the runs as JSON Lines, and store nothing.")
    ] = False,
) -> None:
    """Read result files into the database, and name the regressions in them.

    Options win over the files. Importing twice stores once, and notifies nobody.
    """
    tune_interpreter()
    if repo and commit:
        commit = import_clone.resolve(repo, commit)
    options = Options(
        project=project,
        commit=commit,
        branch=branch,
        device=device,
        suite=suite,
        backend=backend,
        variant=variant,
        better=better,
        unit=unit,
        format=format,
        name_pattern=name_pattern,
    )
    exports = [path for path in paths if export.is_in(path)]
    if exports and (repo or options != Options(project=project)):
        raise Invalid("an export is read back as it is: only --project and --dry-run apply to it")
    inputs = [_read(path, options) for path in paths if path not in exports]
    for path in exports:
        with _about(_label(path)):
            export.read_back(path, project, dry_run=dry_run)
    if not inputs:
        return
    if dry_run:
        _print_runs(inputs, repo)
    else:
        _store(inputs, repo, load_settings())


def _label(path: Path) -> str:
    return "standard input" if str(path) == "-" else printable(str(path))


@contextmanager
def _about(label: str) -> Iterator[None]:
    try:
        yield
    except OpwatchError as error:
        raise type(error)(f"{label}: {error.message}") from None


def _read(path: Path, options: Options) -> _Input:
    label = _label(path)
    with _about(label):
        if path.is_dir():
            files = [
                file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file()
            ]
            reading = importers.read_folder(files, lambda name: _load(path / name), options)
        else:
            reading = importers.read(_load(path), options, name=path.name)
    for warning in reading.warnings:
        say(f"warning: {label}: {warning}")
    say(f"{label} ({reading.format}): {_summary(reading)}")
    return _Input(label, reading)


def _load(path: Path) -> bytes:
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(importers.LARGEST_FILE + 1)
            size = len(data)
        elif (size := path.stat().st_size) <= importers.LARGEST_FILE:
            data = path.read_bytes()
    except OSError as error:
        raise Invalid(f"cannot be read: {error.strerror}") from None
    if size > importers.LARGEST_FILE:
        raise Invalid("the file is over the limit of 1 GiB")
    return data


def _summary(reading: Reading) -> str:
    runs = reading.runs
    statuses = Counter(result.status for run in runs for result in run.results)
    not_ok = ", ".join(
        f"{count:,} {status}" for status, count in statuses.items() if status != "ok"
    )
    counts = {
        "run": len(runs),
        "commit": len({run.commit.sha for run in runs if run.commit}),
        "device": len({run.device.name for run in runs if run.device}),
        "warning": len(reading.warnings),
    }
    results = counted(statuses.total(), "result") + (f" ({not_ok})" if not_ok else "")
    return ", ".join([results, *(counted(count, noun) for noun, count in counts.items() if count)])


def _print_runs(inputs: list[_Input], repo: Path | None) -> None:
    runs = [run for source in inputs for run in source.reading.runs]
    labels = (run.commit.sha for run in runs if run.commit)
    whole, graph = import_clone.read(repo, labels, []) if repo else ({}, CommitGraph())
    known = {commit.sha: commit for commit in graph.commits}
    for run in runs:
        if run.commit and run.commit.sha in whole:
            commit = known[whole[run.commit.sha]].model_copy(update={"dirty": run.commit.dirty})
            run = run.model_copy(update={"commit": commit})
        typer.echo(run.model_dump_json(exclude_unset=True, exclude_none=True).encode())


def _store(inputs: list[_Input], repo: Path | None, settings: Settings) -> None:
    prepared = []
    for source in inputs:
        with _about(source.label):
            prepared.append(imports.prepare(source.reading.complete(), settings))
    by_project: defaultdict[str, list[Run]] = defaultdict(list)
    for upload in chain.from_iterable(prepared):
        by_project[upload.run.project].append(upload.run)
    graph_by_project = {
        name: import_clone.graph_for(repo, runs) for name, runs in by_project.items() if repo
    }

    with open_database(settings) as database:
        uploads = []
        for source, of_source in zip(inputs, prepared, strict=True):
            with database.read() as db, _about(source.label):
                fitted, notes = imports.reconcile(
                    db, source.reading, of_source, RunIdSource(), settings
                )
            uploads += fitted
            for note in notes:
                say(f"warning: {source.label}: {note}")
        created = _store_runs(database, uploads)
        for source in inputs:
            with database.write() as db:
                imports.describe_projects(db, source.reading)
        # After the runs, so that a commit that is on no branch of the clone cannot become a head.
        for name, graph in graph_by_project.items():
            with database.write() as db:
                graphs.store(db, name, graph, settings)
                if repo and (default := import_clone.default_branch(repo, graph)):
                    graphs.name_default_branch(db, name, default)
        known = f", and {len(uploads) - created:,} had been stored before" * (
            created < len(uploads)
        )
        say(f"Stored {counted(created, 'run')} in {printable(', '.join(by_project))}{known}.")
        for name in by_project:
            with database.read() as db:
                for warning in splits.warnings(db, name, [upload.public_id for upload in uploads]):
                    say(f"warning: {warning}")
            import_summary.print_summary(database, name, settings)


def _store_runs(database: Database, uploads: list[Upload]) -> int:
    console = Console(stderr=True)
    columns = ("Storing runs", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    created = 0
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=len(uploads))
        for batch in _batches(uploads):
            try:
                with database.write() as db:
                    created += imports.store(db, _advancing(batch, bar, task), imported=True)
            except OpwatchError:
                if created:
                    say(f"Stored {counted(created, 'run')} first. Importing again adds the rest.")
                raise
    return created


def _advancing(batch: list[Upload], bar: Progress, task: TaskID) -> Iterator[Upload]:
    for upload in batch:
        yield upload
        bar.advance(task)


def _batches(uploads: list[Upload]) -> Iterator[list[Upload]]:
    batch, results = [], 0
    for upload in uploads:
        batch.append(upload)
        results += len(upload.run.results)
        if results >= _RESULTS_PER_TRANSACTION:
            yield batch
            batch, results = [], 0
    if batch:
        yield batch
