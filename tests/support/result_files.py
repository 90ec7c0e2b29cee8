"""The small result files in tests/importers/files, and short ways to look at what they hold."""

import io
import statistics
import zipfile
from pathlib import Path

from opwatch import importers

FILES = Path(__file__).parents[1] / "importers" / "files"
NAMES = sorted(path.name for path in FILES.iterdir() if path.is_file() and path.name != "README.md")


def text(name):
    return (FILES / name).read_text(encoding="utf-8")


def read(name, **options):
    return read_path(FILES / name, **options)


def read_text(content, **options):
    data = content.encode() if isinstance(content, str) else content
    return importers.read(data, importers.Options(**options))


def read_path(path, **options):
    if not path.is_dir():
        return read_text(path.read_bytes(), **options)
    return read_files(files_of(path), **options)


def read_files(files, **options):
    return importers.read_folder(files, files.__getitem__, importers.Options(**options))


def files_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def results(reading):
    return [result for run in reading.runs for result in run.results]


def value(result):
    return statistics.median(result.samples) if result.value is None else result.value


def outcomes(reading):
    """Each result's name, with its value or else its status."""
    return [(r.name, value(r) if r.status == "ok" else r.status) for r in results(reading)]


def series(reading):
    return [(r.suite, r.name, r.backend, r.variant, r.params, r.unit) for r in results(reading)]
