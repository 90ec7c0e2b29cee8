"""The reader of CUDA code.

A cubin's own tables give each kernel's resources. cuobjdump takes cubins out of a fat binary, and
nvdisasm lists the instructions of only those cubins in which something differs.
"""

import hashlib
import struct
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from opwatch_agent.explain import names, tools
from opwatch_agent.explain.model import Code, Function, Instruction
from opwatch_agent.explain.readers import elf, sass
from opwatch_agent.explain.readers.elf import Elf
from opwatch_agent.explain.readers.occupancy import RESERVED_SHARED_BYTES, occupancy

FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
# The attributes that `cuobjdump -elf` prints as EIATTR_MAX_THREADS, _REQNTID, _FRAME_SIZE,
# _MIN_STACK_SIZE and _REGCOUNT.
_MAX_THREADS, _REQUIRED_THREADS, _FRAME, _STACK, _REGISTERS = 0x05, 0x10, 0x11, 0x12, 0x2F
_SIZED_VALUE = 4
_UNKNOWN_STACK = 2**32 - 1


def cubins(container: bytes, code: Code) -> Iterator[bytes]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "container").write_bytes(container)
        try:
            listed = tools.run("cuobjdump", "--list-elf", "container", folder=folder)
            if ".cubin" not in listed:
                code.warnings.append("has CUDA code only as PTX, which was not compared")
                return
            tools.run("cuobjdump", "--extract-elf", "all", "container", folder=folder)
        except tools.ToolError as error:
            code.warnings.append(f"has CUDA code that was not compared, because {error}")
        for path in sorted(folder.glob("*.cubin")):
            yield path.read_bytes()


def read(file: Elf, code: Code) -> None:
    symbols = file.symbols()
    readable = names.readable((symbol.name for symbol in symbols), code.warnings)
    generation, arch = _architecture(file)
    version = file.contents(".note.nv.tkinfo").partition(b", V")[2].partition(b"\0")[0]
    if version:
        code.compilers.add(f"CUDA {version.decode(errors='replace')}")
    by_function = {
        (attribute, value[0]): value[1]
        for attribute, value in _attributes(file.contents(".nv.info"))
        if len(value) == 2
    }
    listings = cache(partial(_disassemble, file, code))
    for index, symbol in enumerate(symbols):
        section = symbol.section
        if symbol.type != elf.FUNCTION or not section or section.name != f".text.{symbol.name}":
            continue
        stack = by_function.get((_STACK, index), _UNKNOWN_STACK)
        resources = {
            "registers": by_function.get((_REGISTERS, index), section.info >> 24),
            "stack": by_function.get((_FRAME, index), 0) if stack == _UNKNOWN_STACK else stack,
            "shared": _shared_bytes(file, symbol.name, generation),
        }
        for attribute, value in _attributes(file.contents(f".nv.info.{symbol.name}")):
            if attribute in (_MAX_THREADS, _REQUIRED_THREADS):
                resources["block_threads"] = value[0] * value[1] * value[2]
        resources |= occupancy(generation, resources)
        code.functions.append(
            Function(
                readable[symbol.name],
                arch,
                resources,
                partial(lambda name: listings().get(name, ()), symbol.name),
                hashlib.sha256(file.contents(section.name)).digest(),
            )
        )


def _architecture(file: Elf) -> tuple[int, str]:
    """The compute capability as one number, and its name. CUDA 13 moved it within the flags."""
    flags = file.file["e_flags"]
    generation = (flags >> 8 if file.file["e_ident"]["EI_ABIVERSION"] >= 8 else flags) & 0xFF
    specific = f"-arch sm_{generation}a ".encode() in file.contents(".note.nv.tkinfo")
    return generation, f"sm_{generation}{'a' if specific else ''}"


def _shared_bytes(file: Elf, kernel: str, generation: int) -> int:
    """What the kernel declares. From sm_90 on, its section also holds what the driver reserves."""
    section = file.section(f".nv.shared.{kernel}")
    size = section.size if section else 0
    reserved = generation >= 90 and not file.relocatable and size >= RESERVED_SHARED_BYTES
    return size - RESERVED_SHARED_BYTES if reserved else size


def _attributes(table: bytes) -> Iterator[tuple[int, tuple[int, ...]]]:
    position = 0
    while position < len(table):
        format, attribute, size = struct.unpack_from("<BBH", table, position)
        position += 4
        if format == _SIZED_VALUE:
            yield attribute, struct.unpack_from(f"<{size // 4}I", table, position)
            position += size


def _disassemble(file: Elf, code: Code) -> dict[str, Sequence[Instruction]]:
    try:
        listing = tools.run_on(file.content, "nvdisasm", "--print-code")
    except tools.ToolError as error:
        code.warnings.append(f"has CUDA instructions that were not compared, because {error}")
        return {}
    return sass.parse(listing, code.warnings)
