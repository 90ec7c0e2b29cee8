"""Turning an artifact into functions. Each kind of code has its reader."""

import importlib
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

from elftools.common.exceptions import ELFError

from opwatch_agent.explain.model import Code, UnreadableError
from opwatch_agent.explain.readers import amd, cuda
from opwatch_agent.explain.readers.elf import ELF_MAGIC, Elf

# By the machine that an ELF file names, the module whose `read` takes it.
READERS = {"EM_X86_64": "x86", "EM_AARCH64": "aarch64", "EM_CUDA": "cuda", "EM_AMDGPU": "amd"}

_ARCHIVE_MAGIC = b"!<arch>\n"
_MAGICS = (ELF_MAGIC, _ARCHIVE_MAGIC, cuda.FATBIN_MAGIC, *amd.BUNDLE_MAGICS)
_MEMBER_HEADER_BYTES = 60
# What parsing raises on a file that is cut short or overwritten.
_DAMAGE = (ELFError, struct.error, LookupError, ValueError, OverflowError, TypeError)


def is_code(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(32).startswith(_MAGICS)


def read(path: Path, exported_only: bool = False) -> Code:
    """Raises UnreadableError if nothing of the file can be compared."""
    code = Code(exported_only=exported_only)
    _read_content(path.read_bytes(), code)
    return code


def _read_content(content: bytes, code: Code) -> None:
    try:
        elf = Elf(content) if content.startswith(ELF_MAGIC) else None
        if elf:
            _reader(elf.machine)(elf, code)
        for part in _parts(content, elf, code):
            _read_part(part, code)
    except _DAMAGE as error:
        raise UnreadableError("is damaged or cut short") from error


def _reader(machine: str) -> Callable[[Elf, Code], None]:
    if machine not in READERS:
        raise UnreadableError(f"holds code for {machine}, which cannot be read")
    try:
        module = importlib.import_module(f"{__name__}.{READERS[machine]}")
    except ModuleNotFoundError as error:
        raise UnreadableError(f"needs a disassembler (pip install {error.name})") from None
    return cast(Callable[[Elf, Code], None], module.read)


def _read_part(content: bytes, code: Code) -> None:
    try:
        if not content.startswith(_MAGICS):
            raise UnreadableError("is in an unknown format")
        _read_content(content, code)
    except UnreadableError as error:
        code.warnings.append(f"has a part that was not compared, because it {error}")


def _parts(content: bytes, elf: Elf | None, code: Code) -> Iterator[bytes]:
    """The files inside a file: an archive's members, and GPU code beside the host's."""
    if elf:
        if elf.section(".nv_fatbin") or elf.section("__nv_relfatbin"):
            yield from cuda.cubins(content, code)
        yield from amd.code_objects(elf.contents(".hip_fatbin"), code)
    elif content.startswith(_ARCHIVE_MAGIC):
        yield from _members(content)
    elif content.startswith(cuda.FATBIN_MAGIC):
        yield from cuda.cubins(content, code)
    else:
        yield from amd.code_objects(content, code)


def _members(archive: bytes) -> Iterator[bytes]:
    position = len(_ARCHIVE_MAGIC)
    while position < len(archive):
        header = archive[position : position + _MEMBER_HEADER_BYTES]
        start, size = position + _MEMBER_HEADER_BYTES, int(header[48:58])
        if not 0 <= size <= len(archive) - start:
            raise ValueError("a member lies outside the archive")
        # These are the index of symbols and the table of long names.
        if header[:16].strip() not in (b"/", b"//", b"/SYM64/"):
            yield archive[start : start + size]
        position = start + size + size % 2
