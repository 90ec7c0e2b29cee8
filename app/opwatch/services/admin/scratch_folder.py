"""A temporary folder for a copy of the database, which does not outlive its process."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = ".opwatch-copy-"
# Its input ends when the process that started it does, even if that one is killed.
_REMOVER = ["/bin/sh", "-c", 'read -r _; rm -rf -- "$1"', "sh"]


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """What a power cut or the kill of a whole container left in `parent` is removed first."""
    for abandoned in parent.glob(f"{_PREFIX}*"):
        # One that is in use is locked, or else still empty.
        with suppress(OSError), _locked(abandoned, wait=False):
            if any(abandoned.iterdir()):
                shutil.rmtree(abandoned)
    folder = Path(tempfile.mkdtemp(dir=parent, prefix=_PREFIX))
    with (
        subprocess.Popen(
            [*_REMOVER, folder],
            stdin=subprocess.PIPE,
            env={"PATH": os.defpath},
            start_new_session=True,
        ),
        _locked(folder, wait=True),
    ):
        yield folder


@contextmanager
def _locked(folder: Path, *, wait: bool) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError:
            # Where a file system cannot lock a folder, as on NFS, none counts as abandoned.
            if not wait:
                raise
        yield
    finally:
        os.close(descriptor)
