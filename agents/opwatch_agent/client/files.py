"""Other tools' result files as spool entries. The agent never parses them: the server does."""

import hashlib
import io
import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from opwatch_agent import checkout
from opwatch_agent.client.spool import Entry, Envelope
from opwatch_agent.errors import AgentError
from opwatch_agent.host import facts
from opwatch_agent.host.devices import HostDevice, find_device, known_devices
from opwatch_agent.terminal import printable

# Far above a server's usual limit. It keeps a model's weights out of memory and the spool.
LARGEST_FILE = 2**30

_ASV_INDEX = "benchmarks.json"
_SLOT = re.compile(r"(cuda|vulkan|opencl)?\d{1,2}", re.IGNORECASE)
_WITHOUT_COMMIT = re.compile(rb'"commit": ?\{"sha": ?"%b"' % checkout.UNKNOWN.encode())


def describe(
    project: str | None,
    commit: str | None,
    branch: str | None,
    device: str | None,
    **more: str | None,
) -> Envelope:
    """What goes with each file: the user's options, which win over it, and this host's facts."""
    repo = checkout.here()
    name = checkout.project_name(repo, project)
    measured = checkout.find_commit(repo, commit)
    checkout.warn_if_dirty(measured)
    here = _host_device(device)
    run: dict[str, Any] = {
        "commit": measured and measured.model_dump(mode="json", exclude_defaults=True),
        "branch": checkout.find_branch(repo, measured, branch),
        "device": here and here.document().model_dump(exclude_defaults=True),
        "environment": here and facts.environment(here),
    }
    options = {
        "commit": commit and measured and measured.sha,
        "branch": branch,
        "device": here.name if device and here else device,
        **more,
    }
    return Envelope(
        kind="file",
        project=name,
        label="",
        options={key: checkout.checked(f"--{key}", text) for key, text in options.items() if text},
        run={key: value for key, value in run.items() if value},
    )


def entry(template: Envelope, label: str, content: bytes) -> Entry:
    if "commit" not in template.options and _WITHOUT_COMMIT.search(content):
        raise AgentError(f"{label} was measured outside a git checkout", "Pass --commit.")
    # The id follows from what is sent, so that uploading a file twice stores it once.
    upload_id = hashlib.sha256(template.model_dump_json().encode() + content).hexdigest()[:32]
    options = template.options | {"id": upload_id}
    return Entry(
        template.model_copy(update={"label": printable(label), "options": options}), content
    )


def read(path: Path) -> list[tuple[str, bytes]]:
    """A label and the content for each upload that a path stands for."""
    try:
        if str(path) == "-":
            return [("standard input", _bounded("standard input", sys.stdin.buffer))]
        uploads = list(_walk(path)) if path.is_dir() else [(str(path), _content(path))]
    except OSError as error:
        raise AgentError(f"cannot read {error.filename or path}: {error.strerror}") from None
    if not uploads:
        raise AgentError(f"the folder {path} holds no files")
    return uploads


def _host_device(chosen: str | None) -> HostDevice | None:
    if not chosen:
        processor = find_device()
        # Beside a card, there is no telling which of the two a file is about.
        return processor if known_devices().keys() == {processor.name} else None
    try:
        return find_device(chosen)
    except AgentError:
        # Any other name may be a device of the host that the file came from.
        if _SLOT.fullmatch(chosen):
            raise
        known_devices()  # A mistake in devices.toml is still an error.
        return None


def _walk(folder: Path) -> Iterator[tuple[str, bytes]]:
    # asv's files mean nothing one by one: their units and parameters are in its index.
    if (folder / _ASV_INDEX).is_file() and any(folder.glob("*/machine.json")):
        yield str(folder), _zipped(folder)
        return
    for path in sorted(folder.glob("[!.]*")):
        if path.is_file():
            yield str(path), _content(path)
        elif path.is_dir() and not path.is_symlink():
            yield from _walk(path)


def _zipped(folder: Path) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        for path in [folder / _ASV_INDEX, *sorted(folder.glob("*/*.json"))]:
            # Without the files' times, the same folder gives the same bytes.
            member = zipfile.ZipInfo(path.relative_to(folder).as_posix())
            members.writestr(member, _content(path), zipfile.ZIP_DEFLATED)
    return archive.getvalue()


def _content(path: Path) -> bytes:
    _check_size(str(path), path.stat().st_size)
    with path.open("rb") as file:
        return _bounded(str(path), file)


def _bounded(label: str, stream: BinaryIO) -> bytes:
    content = stream.read(LARGEST_FILE + 1)
    _check_size(label, len(content))
    return content


def _check_size(label: str, size: int) -> None:
    if size > LARGEST_FILE:
        raise AgentError(f"{label} is over the limit of 1 GiB", "Name only result files.")
