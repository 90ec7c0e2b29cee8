"""The binary formats of the packed columns. Stored data depends on them, so they never change."""

import json
import zlib
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

_FAST = 1


def pack_json(value: Any) -> bytes:
    return zlib.compress(json.dumps(value, separators=(",", ":")).encode())


def unpack_json(packed: bytes) -> Any:
    return json.loads(zlib.decompress(packed))


def unpack_header(packed: bytes) -> Any:
    """A run's document without its results, which are most of it and so are not parsed."""
    text = zlib.decompress(packed)
    # No other list has this name, and only an id that the server made can follow it.
    return json.loads(text[: text.index(b',"results":[')] + text[text.rindex(b"]") + 1 :])


def pack_ids(ids: Sequence[int]) -> bytes:
    """Differences as little-endian int32, deflated. Consecutive ids take almost no room."""
    return zlib.compress(np.diff(ids, prepend=0).astype("<i4").tobytes(), _FAST)


def unpack_ids(packed: bytes) -> list[int]:
    ids: list[int] = np.frombuffer(zlib.decompress(packed), "<i4").cumsum().tolist()
    return ids


def pack_samples(samples: Sequence[Sequence[float]]) -> bytes:
    """Each result's count as a little-endian uint32, then every sample as a float64, deflated.

    The floats are stored byte plane by byte plane: their high bytes repeat and so deflate well.
    """
    counts = np.array([len(values) for values in samples], "<u4")
    values = np.fromiter(chain.from_iterable(samples), "<f8")
    planes = values.view(np.uint8).reshape(-1, 8).T
    return zlib.compress(counts.tobytes() + planes.tobytes(), _FAST)


def unpack_samples(packed: bytes, results: int) -> list[list[float]]:
    raw = zlib.decompress(packed)
    counts = np.frombuffer(raw, "<u4", results)
    planes = np.frombuffer(raw, np.uint8, offset=counts.nbytes).reshape(8, -1)
    values = np.frombuffer(planes.T.tobytes(), "<f8").tolist()
    return [values[start:end] for start, end in pairwise([0, *counts.cumsum().tolist()])]
