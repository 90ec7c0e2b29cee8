"""What lies at each address of a program for the CPU: a function, a variable, or a constant."""

import bisect
import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from opwatch_agent.explain import names
from opwatch_agent.explain.model import UNNAMED, Code, Variable
from opwatch_agent.explain.readers import elf
from opwatch_agent.explain.readers.elf import Elf, Section, Symbol

_TEXT = re.compile(rb"[\t\n\r\x1b -~]*")
_LONGEST_STRING = 4096
# What another file defines gets an address from here on.
_EXTERNAL = 2**62
_LINKER_NAMES = (".L", "$", "__PRETTY_FUNCTION__", "__func__", "__FUNCTION__", "__fatDeviceText")


class Body(NamedTuple):
    name: str
    section: Section
    start: int
    end: int


class Layout:
    """`stub_slot` tells which slot of the offset table a PLT stub jumps through."""

    def __init__(
        self, file: Elf, code: Code, stub_slot: Callable[[bytes, int], int | None]
    ) -> None:
        self.file = file
        self._code = code
        self._stub_slot = stub_slot
        loaded = (section for section in file.sections if section.loaded and section.size)
        self._sections = sorted(loaded, key=lambda section: section.address)
        self._section_starts = [section.address for section in self._sections]
        exported_only = code.exported_only and not file.relocatable
        symbols = file.symbols(".dynsym" if exported_only else ".symtab")
        relocations = list(file.relocations())
        named = (symbol.name for symbol in [*symbols, *(entry.symbol for entry in relocations)])
        self._names = names.readable(set(named), code.warnings)
        unnamed = list(self._unnamed_functions(symbols)) if exported_only else []
        self._names |= {symbol.name: symbol.name for symbol in unnamed}
        self.bodies = self._bodies([*symbols, *unnamed])
        self._body_starts = [body.start for body in self.bodies]
        self._objects = sorted(filter(_is_variable, symbols), key=lambda symbol: symbol.address)
        self._object_starts = [symbol.address for symbol in self._objects]
        self._externals: dict[int, str] = {}
        self._external_addresses: dict[str, int] = {}
        # By the address that is patched: the kind of relocation, and where it leads.
        self.relocations = {
            entry.address: (entry.type, self._address_of(entry.symbol) + entry.addend)
            for entry in relocations
        }

    def section_at(self, address: int) -> Section | None:
        index = bisect.bisect(self._section_starts, address) - 1
        section = self._sections[index] if index >= 0 else None
        return section if section and address <= section.address + section.size else None

    def is_loaded(self, address: int) -> bool:
        """Whether it lies in a section, or in the padding just before or after one."""
        return any(self.section_at(address + margin) for margin in (0, 64, -64))

    def follow(self, address: int) -> int:
        """Where a PLT stub or a slot of the offset table leads. Any other address stays."""
        section = self.section_at(address)
        if section and section.name.startswith((".plt", ".iplt")):
            address = self._stub_slot(self.file.read(section, address, 32), address) or address
            section = self.section_at(address)
        if section and section.name.startswith(".got"):
            if address in self.relocations:
                return self.relocations[address][1]
            return int.from_bytes(self.file.read(section, address, 8), "little")
        return address

    def body_at(self, address: int) -> Body | None:
        index = bisect.bisect(self._body_starts, address) - 1
        return self.bodies[index] if index >= 0 and address < self.bodies[index].end else None

    def external_at(self, address: int) -> str | None:
        return self._externals.get(address)

    def object_at(self, address: int) -> Symbol | None:
        index = bisect.bisect(self._object_starts, address) - 1
        symbol = self._objects[index] if index >= 0 else None
        return symbol if symbol and address < symbol.address + symbol.size else None

    def use_variable(self, symbol: Symbol) -> str:
        """Note that code refers to a variable, and give its name."""
        name = self._names[symbol.name]
        if name not in self._code.variables and symbol.section:
            content = self.file.read(symbol.section, symbol.address, min(symbol.size, 4096))
            if not _is_string(content):
                value = None
                if symbol.size <= 8 and symbol.address not in self.relocations:
                    value = self._number(content or bytes(symbol.size))
                self._code.variables[name] = Variable(symbol.size, value)
        return name

    def constant_at(self, address: int, size: int) -> str | None:
        """The number that a load from read-only memory gives."""
        section = self.section_at(address)
        if not size or not section or section.writable:
            return None
        content = self.file.read(section, address, size)
        # A string is copied in pieces, and may be a message or a build's path. A vector of floats
        # such as 0.7 reads as text too, but repeats itself.
        is_text = size >= 8 and content[:4] != content[4:8] and _is_string(content)
        return None if is_text else self._number(content)

    def string_at(self, address: int) -> str | None:
        section = self.section_at(address)
        if not section or section.writable or section.executable:
            return None
        text, end, _ = self.file.read(section, address, _LONGEST_STRING).partition(b"\0")
        decoded = text.decode(errors="replace")
        legible = "\ufffd" not in decoded and " ".join(decoded.split()).isprintable()
        return decoded if text and end and legible else None

    def _number(self, content: bytes) -> str | None:
        """None if the bytes hold an address."""
        words = (content[start : start + 8] for start in range(0, len(content) - 7, 8))
        if self.file.fixed_addresses and any(
            self.section_at(int.from_bytes(word, "little")) for word in words
        ):
            return None
        while len(content) > 4 and content[: len(content) // 2] * 2 == content:
            content = content[: len(content) // 2]
        if len(content) in (4, 8):
            [number] = struct.unpack("<f" if len(content) == 4 else "<d", content)
            if 1e-20 < abs(number) < 1e20:
                return str(np.float32(number)) if len(content) == 4 else repr(number)
            return str(int.from_bytes(content, "little", signed=True))
        return hex(int.from_bytes(content, "little"))

    def _address_of(self, symbol: Symbol) -> int:
        if symbol.section or not symbol.name:
            return symbol.address
        fresh = _EXTERNAL + (len(self._externals) << 32)
        address = self._external_addresses.setdefault(symbol.name, fresh)
        self._externals[address] = self._names[symbol.name]
        return address

    def _unnamed_functions(self, exported: list[Symbol]) -> Iterator[Symbol]:
        named = {symbol.address for symbol in exported if _is_function(symbol)}
        for address, size in self.file.unwound_ranges():
            if address not in named:
                name = f"{UNNAMED}{address:#x}>"
                yield Symbol(name, elf.FUNCTION, True, self.section_at(address), address, size)

    def _bodies(self, symbols: list[Symbol]) -> list[Body]:
        """One for each address, under the first of its names. None overlaps the next."""
        by_address: dict[int, Symbol] = {}
        for symbol in sorted(filter(_is_function, symbols), key=_preference):
            by_address.setdefault(symbol.address, symbol)
        starts = sorted(by_address)
        bodies = []
        for start, following in zip(starts, [*starts[1:], _EXTERNAL], strict=False):
            symbol = by_address[start]
            assert symbol.section
            end = min(following, symbol.section.address + symbol.section.size)
            end = min(end, start + symbol.size) if symbol.size else end
            if symbol.section.address <= start < end:
                bodies.append(Body(self._names[symbol.name], symbol.section, start, end))
        return bodies


def _is_function(symbol: Symbol) -> bool:
    if not symbol.section or not symbol.section.executable or not symbol.name:
        return False
    if symbol.section.name.startswith((".plt", ".iplt")):
        return False
    # Assembly often leaves out the type.
    untyped = symbol.type == elf.NO_TYPE and not symbol.local
    return untyped or symbol.type in (elf.FUNCTION, elf.INDIRECT_FUNCTION)


def _is_variable(symbol: Symbol) -> bool:
    named = symbol.name and not symbol.name.startswith(_LINKER_NAMES)
    return bool(symbol.type == elf.OBJECT and symbol.section and symbol.size and named)


def _preference(symbol: Symbol) -> tuple[bool, bool, int, str]:
    return not symbol.size, symbol.local, len(symbol.name), symbol.name


def _is_string(content: bytes) -> bool:
    text = content.rstrip(b"\0")
    return len(text) > 3 and _TEXT.fullmatch(text) is not None
