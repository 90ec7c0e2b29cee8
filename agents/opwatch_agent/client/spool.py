"""The spool: uploads kept on disk until the server has them.

An entry is one file, which appears whole or not at all and never changes:

    opwatch-spool 1 <SHA-256 of all that follows this line>
    <the envelope, as one line of JSON>
    <the run document, or another tool's file as it was>
"""

import contextlib
import hashlib
import os
import re
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from opwatch_agent.home import agent_home

FORMAT = 1

_FIRST_LINE = re.compile(rb"opwatch-spool (\d{1,9}) (\S+)")
_ABANDONED_AFTER_SECONDS = 24 * 3600


class DamagedError(Exception):
    """A file that is not what was written."""


class NewerFormatError(Exception):
    """A file that a later release wrote."""


class Envelope(BaseModel):
    """Where an entry's body goes. It holds neither the server's address nor the token."""

    kind: Literal["run", "file"]
    project: str
    # What messages call the entry: a run's id, or a file's name.
    label: str
    # For a file: the import's query, and the run document that goes beside it.
    options: dict[str, str] = {}
    run: dict[str, Any] = {}


def _new_name() -> str:
    return f"{time.time_ns():020}-{uuid.uuid4().hex[:12]}.entry"


@dataclass(frozen=True)
class Entry:
    envelope: Envelope
    body: bytes
    name: str = field(default_factory=_new_name)


class Spool:
    """Three folders: `queue`, and `refused` and `damaged` for what was set aside.

    Several agents may share one. Each step is a rename or a removal that may find it already done.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or agent_home() / "spool"
        self.queue = self.folder / "queue"
        self.refused = self.folder / "refused"
        self.damaged = self.folder / "damaged"

    def add(self, entry: Entry) -> None:
        """Once this returns, the entry outlasts a power cut."""
        self.queue.mkdir(parents=True, exist_ok=True)
        rest = entry.envelope.model_dump_json().encode() + b"\n" + entry.body
        partial = self.queue / f"{entry.name}.partial"
        try:
            with partial.open("wb") as file:
                file.write(f"opwatch-spool {FORMAT} {hashlib.sha256(rest).hexdigest()}\n".encode())
                file.write(rest)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.queue / entry.name)
        finally:
            partial.unlink(missing_ok=True)
        for folder in (self.queue, self.folder, self.folder.parent):
            _sync(folder)

    def names(self) -> list[str]:
        """What is queued, oldest first."""
        return sorted(path.name for path in self.queue.glob("*.entry"))

    def read(self, name: str) -> Entry:
        first_line, _, rest = (self.queue / name).read_bytes().partition(b"\n")
        if not (header := _FIRST_LINE.fullmatch(first_line)):
            raise DamagedError("it does not begin as a spool entry does")
        if int(header[1]) > FORMAT:
            raise NewerFormatError(f"a later release wrote it, in format {int(header[1])}")
        if hashlib.sha256(rest).hexdigest().encode() != header[2]:
            raise DamagedError("it is cut off or altered: its checksum does not match")
        envelope, _, body = rest.partition(b"\n")
        try:
            return Entry(Envelope.model_validate_json(envelope), body, name)
        except ValidationError:
            raise DamagedError("its envelope cannot be read") from None

    def remove(self, name: str) -> None:
        (self.queue / name).unlink(missing_ok=True)

    def set_aside(self, name: str, folder: Path, reason: str) -> Path:
        """Move an entry out of the queue, with a note beside it that says why."""
        folder.mkdir(exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            (self.queue / name).replace(folder / name)
        (folder / name).with_suffix(".reason").write_text(reason + "\n", encoding="utf-8")
        return folder / name

    def requeue_refused(self) -> None:
        for path in self.refused.glob("*.entry"):
            path.with_suffix(".reason").unlink(missing_ok=True)
            with contextlib.suppress(FileNotFoundError):
                path.replace(self.queue / path.name)

    def sweep(self) -> None:
        """Remove what agents that were killed in mid-write left behind."""
        for path in self.queue.glob("*.partial"):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    path.unlink()


def _sync(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:
        # Windows cannot open a folder, and journals a rename by itself.
        return
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
