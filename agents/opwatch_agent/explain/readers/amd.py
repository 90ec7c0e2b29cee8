"""The reader of AMD code objects. Their notes give each kernel's resources."""

import hashlib
import re
import struct
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import msgpack

from opwatch_agent.explain import names, tools
from opwatch_agent.explain.model import Code, Function, Instruction, UnreadableError
from opwatch_agent.explain.readers.elf import ELF_MAGIC, Elf
from opwatch_agent.explain.readers.syntax import ADDRESS, Syntax

_BUNDLE, _COMPRESSED_BUNDLE = BUNDLE_MAGICS = (b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB")
_METADATA_NOTE = 32
_RESOURCES = {
    "registers": ".vgpr_count",
    "scalar_registers": ".sgpr_count",
    "stack": ".private_segment_fixed_size",
    "shared": ".group_segment_fixed_size",
    "spilled_registers": ".vgpr_spill_count",
}
_LOAD = r"^(?:global|flat)_load_"
SYNTAX = Syntax(
    registers=r"\b(?:(?P<v>v(?:\d+|\[\d+:\d+\]))|(?P<s>s(?:\d+|\[\d+:\d+\])))",
    register_name=str,
    traits={
        "loads": _LOAD,
        "loads_32": rf"{_LOAD}(?:dword|b32) ",
        "loads_64": rf"{_LOAD}(?:dwordx2|b64) ",
        "loads_128": rf"{_LOAD}(?:dwordx4|b128) ",
        "stores": r"^(?:global|flat)_store_",
        "shared_accesses": r"^ds_",
        "tensor_core": r"^v_(?:mfma|wmma)",
        "double_precision": r"^v_(?:add|mul|fmac?)_f64",
        "divisions": r"^v_rcp",
        "square_roots": r"^v_(?:sqrt|rsq)",
        "barriers": r"^s_barrier",
        "atomics": r"_atomic_",
        "branches": r"^s_c?branch",
        "calls": r"^s_swappc",
    },
    result_only="",
    no_result=r"_store|^ds_write|_cmp",
)
# The distance to a function or a variable is added to the program counter in two halves.
_DISTANCE = re.compile(
    r"(s_getpc_b64 .*\n\ts_add_u32 \w+, \w+, )\S+(.*\n\ts_addc_u32 \w+, \w+, )\S+"
)


def code_objects(bundles: bytes, code: Code) -> Iterator[bytes]:
    """The code objects of HIP's bundles. A library has one bundle for each source file."""
    if bundles.startswith(_COMPRESSED_BUNDLE):
        code.warnings.append("has compressed AMD code: build it with --no-offload-compress")
    for bundle in re.finditer(_BUNDLE, bundles):
        [count] = struct.unpack_from("<Q", bundles, bundle.end())
        position = bundle.end() + 8
        for _ in range(count):
            offset, size, name_bytes = struct.unpack_from("<QQQ", bundles, position)
            position += 24 + name_bytes
            start = bundle.start() + offset
            if size and bundles.startswith(ELF_MAGIC, start):
                yield bundles[start : start + size]


def read(file: Elf, code: Code) -> None:
    metadata = _metadata(file)
    target = re.search(r"gfx\w+", str(metadata.get("amdhsa.target")))
    symbols = {symbol.name: symbol for symbol in file.symbols(".dynsym") + file.symbols()}
    readable = names.readable(symbols, code.warnings)
    listings = cache(partial(_disassemble, file, code))
    for kernel in metadata["amdhsa.kernels"]:
        symbol = symbols[kernel[".name"]]
        content = file.read(symbol.section, symbol.address, symbol.size) if symbol.section else b""
        code.functions.append(
            Function(
                readable[symbol.name],
                target[0] if target else "amdgcn",
                {figure: int(kernel.get(key, 0)) for figure, key in _RESOURCES.items()},
                partial(lambda name: listings().get(name, ()), symbol.name),
                hashlib.sha256(content).digest(),
            )
        )


def _metadata(file: Elf) -> dict[str, Any]:
    notes, position = file.contents(".note"), 0
    while position < len(notes):
        name_bytes, size, kind = struct.unpack_from("<III", notes, position)
        start = position + 12 + name_bytes + -name_bytes % 4
        if kind == _METADATA_NOTE:
            return dict(msgpack.unpackb(notes[start : start + size]))
        position = start + size + -size % 4
    raise UnreadableError("is an AMD code object older than version 3, which cannot be read")


def _disassemble(file: Elf, code: Code) -> dict[str, Sequence[Instruction]]:
    try:
        listing = tools.run_on(file.content, "llvm-objdump", "--disassemble")
    except tools.ToolError as error:
        code.warnings.append(f"has AMD instructions that were not compared, because {error}")
        return {}
    listing = _DISTANCE.sub(rf"\1{ADDRESS}\2{ADDRESS}", listing)
    _, *parts = re.split(r"^[0-9a-f]+ <(?!\.?L?BB\d)(.*)>:$", listing, flags=re.MULTILINE)
    return {
        symbol: [
            SYNTAX.describe(text)
            for text in re.findall(r"^\t(\w.*?)\s*//", lines, re.MULTILINE)
            if not text.startswith(("s_nop", "s_code_end"))
        ]
        for symbol, lines in zip(parts[::2], parts[1::2], strict=True)
    }
