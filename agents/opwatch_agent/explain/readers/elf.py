"""An ELF file's sections, symbols and relocations.

pyelftools reads the headers. The large tables are unpacked here, which is many times quicker.
"""

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from opwatch_agent.explain.model import UnreadableError

ELF_MAGIC = b"\x7fELF"
NO_TYPE, OBJECT, FUNCTION, INDIRECT_FUNCTION = 0, 1, 2, 10

_WRITABLE, _ALLOCATED, _EXECUTABLE, _THREAD_LOCAL, _COMPRESSED = 0x1, 0x2, 0x4, 0x400, 0x800
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")
_DYNAMIC_ENTRY = struct.Struct("<qQ")
_NEEDED = 1
# The version of the unwinding index, and the encodings that linkers use for it.
_UNWIND_INDEX = b"\x01\x1b\x03\x3b"
# An object file's sections all begin at 0. They are given addresses this far apart.
_SECTION_SPACING = 2**36


class Section(NamedTuple):
    name: str
    type: str
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int

    @property
    def loaded(self) -> bool:
        return bool(self.flags & _ALLOCATED) and not self.flags & _THREAD_LOCAL

    @property
    def executable(self) -> bool:
        return bool(self.flags & _EXECUTABLE)

    @property
    def writable(self) -> bool:
        return bool(self.flags & _WRITABLE)


class Symbol(NamedTuple):
    name: str
    type: int
    local: bool
    # None if another file defines it.
    section: Section | None
    address: int
    size: int


class Relocation(NamedTuple):
    address: int
    type: int
    symbol: Symbol
    addend: int


class Elf:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self.file = ELFFile(io.BytesIO(content))
        if self.file.elfclass != 64 or not self.file.little_endian:
            raise UnreadableError("is not a 64-bit, little-endian ELF file")
        self.machine = str(self.file["e_machine"])
        self.relocatable: bool = self.file["e_type"] == "ET_REL"
        self.fixed_addresses: bool = self.file["e_type"] == "ET_EXEC"
        self.sections = [
            Section(
                section.name,
                section["sh_type"],
                section["sh_flags"],
                (index + 1) * _SECTION_SPACING if self.relocatable else section["sh_addr"],
                section["sh_offset"],
                section["sh_size"],
                section["sh_link"],
                section["sh_info"],
            )
            for index, section in enumerate(self.file.iter_sections())
        ]
        self._by_name = {section.name: section for section in self.sections}
        self._symbols: dict[Section, list[Symbol]] = {}

    def section(self, name: str) -> Section | None:
        return self._by_name.get(name)

    def contents(self, name: str) -> bytes:
        """A section's bytes, which are none if it is absent."""
        section = self.section(name)
        if section and section.flags & _COMPRESSED:
            return bytes(self.file.get_section(self.sections.index(section)).data())
        return self.read(section, section.address, section.size) if section else b""

    def read(self, section: Section, address: int, size: int) -> bytes:
        if section.type == "SHT_NOBITS":
            return b""
        start = address - section.address
        return self.content[
            section.offset + start : section.offset + min(start + size, section.size)
        ]

    def symbols(self, table: str = ".symtab") -> list[Symbol]:
        section = self.section(table)
        return self._symbols_of(section) if section else []

    def relocations(self) -> Iterator[Relocation]:
        """Of an object file's code, or of what the dynamic linker fills in."""
        for section in self.sections:
            if section.type != "SHT_RELA":
                continue
            patched = self.sections[section.info] if self.relocatable else None
            if not (patched.executable if patched else section.loaded):
                continue
            symbols = self._symbols_of(self.sections[section.link]) if section.link else []
            table = self.read(section, section.address, section.size)
            for offset, type, index, addend in _RELOCATION.iter_unpack(table):
                symbol = symbols[index] if index else Symbol("", NO_TYPE, True, None, 0, 0)
                yield Relocation(offset + (patched.address if patched else 0), type, symbol, addend)

    def unwound_ranges(self) -> Iterator[tuple[int, int]]:
        """Each function's address and size, from the unwinding tables that stripping leaves."""
        index, frames = self.section(".eh_frame_hdr"), self.section(".eh_frame")
        table = self.contents(".eh_frame_hdr")
        if not index or not frames or not table.startswith(_UNWIND_INDEX):
            return
        [count] = struct.unpack_from("<I", table, 8)
        for start, entry in struct.iter_unpack("<ii", table[12 : 12 + 8 * count]):
            [size] = struct.unpack("<I", self.read(frames, index.address + entry + 12, 4))
            yield index.address + start, size

    def needed_libraries(self) -> set[str]:
        names = self.contents(".dynstr")
        entries = _DYNAMIC_ENTRY.iter_unpack(self.contents(".dynamic"))
        # A library without a soname is named by the path that it was linked from.
        return {_text(names, at).rpartition("/")[2] for tag, at in entries if tag == _NEEDED}

    def _symbols_of(self, table: Section) -> list[Symbol]:
        if table not in self._symbols:
            strings = self.sections[table.link]
            names = self.read(strings, strings.address, strings.size)
            symbols = self._symbols[table] = []
            entries = _SYMBOL.iter_unpack(self.read(table, table.address, table.size))
            for name, info, _, index, value, size in entries:
                section = self.sections[index] if 0 < index < len(self.sections) else None
                address = value + (section.address if section and self.relocatable else 0)
                symbols.append(
                    Symbol(_text(names, name), info & 15, info < 16, section, address, size)
                )
        return self._symbols[table]


def _text(strings: bytes, start: int) -> str:
    return strings[start : strings.index(0, start)].decode(errors="replace")
