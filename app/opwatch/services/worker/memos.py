"""Each series' memo as it is stored between one analysis and the next."""

from collections.abc import Iterable, Mapping
from functools import cache
from hashlib import blake2b
from pathlib import Path

import msgpack

from opwatch import analysis
from opwatch.analysis.memo import Memo
from opwatch.store import caches
from opwatch.store.database import Db

# A new point brings a verdict and a last window, which the next point outdates. These two alone
# are not worth rewriting an entry for.
_FLEETING_ANSWERS = 2


def load(db: Db, series_ids: Iterable[int]) -> dict[int, Memo]:
    """By series id, the memos that this version of the analysis wrote."""
    stamp = _stamp()
    return {
        key: Memo(msgpack.unpackb(content.removeprefix(stamp)))
        for key, content in caches.read(db, caches.MEMOS, series_ids).items()
        if content.startswith(stamp)
    }


def changed(memos: Mapping[int, Memo]) -> dict[int, bytes]:
    """The entries to write to `caches.MEMOS`."""
    return {
        key: _stamp() + msgpack.packb(memo.used)
        for key, memo in memos.items()
        if len(memo.used.keys() - memo.earlier.keys()) > _FLEETING_ANSWERS
    }


@cache
def _stamp() -> bytes:
    """A digest of the analysis' code, since other code may give other answers."""
    files = sorted(Path(analysis.__file__).parent.rglob("*.py"))
    return blake2b(b"".join(file.read_bytes() for file in files), digest_size=8).digest()
