"""The reader of x86-64 code."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import iced_x86
from iced_x86 import Decoder, FlowControl, Formatter, MemorySizeExt, Register

from opwatch_agent.explain.model import Instruction
from opwatch_agent.explain.readers import cpu
from opwatch_agent.explain.readers.cpu import Decoded, Processor
from opwatch_agent.explain.readers.layout import Layout
from opwatch_agent.explain.readers.messages import Convention
from opwatch_agent.explain.readers.syntax import ADDRESS, Syntax

_FLOAT_MATH = r"^v?(?:add|sub|mul|div|sqrt|min|max|rcp\d*|rsqrt\d*|fn?m(?:add|sub)\w*\d{3})"
# Scalar code also uses these to clear, copy, negate and choose between registers.
_NOT_PACKED = (
    r"\w+s[sdh] |v?mov[dq] |v?cvtt?s[sdh]2|v?(?:p?xor|andn?p|orp|blendvp)"
    r"|v?mov(?:ap|dqa)\w* xmm, xmm$"
)
TRAITS = {
    "loads": r"^(?!lea |prefetch)(?:.*, [^,]*\[|(?!v?mov|set|pop|v?p?extr|fi?st)[^,]*\[)",
    "stores": r"^(?!cmp |test |call |jmp |push |prefetch|i?div |i?mul |fi?ld)[^,]*\[",
    "stack_accesses": r"^(?!lea ).*\[stack",
    "branches": r"^(?:j|loop)",
    "calls": r"^call ",
    "indirect_calls": rf"^call (?!{ADDRESS})",
    "exits": r"^(?:jmp|ret|ud2|hlt)\b",
    "selects": r"^cmov|^v?p?blendv",
    "multiplications": r"^(?:i?mul|v?mul[sp]|v?pmul|fmul|vfn?m(?:add|sub))",
    "fused_multiply_adds": r"^vfn?m(?:add|sub)",
    "divisions": r"^(?:i?div |v?div[sp]|fi?div)",
    "square_roots": r"^(?:v?|f)sqrt",
    "single_precision": rf"{_FLOAT_MATH}[sp]s ",
    "double_precision": rf"{_FLOAT_MATH}[sp]d ",
    "extended_precision": r"^fi?(?:add|sub|mul|div|sqrt)",
    "conversions": r"^v?cvt",
    "shuffles": r"^v?(?:p?shuf|perm|p?unpck|palignr|p?insr|insert)",
    "gathers": r"^vp?(?:gather|scatter)",
    "dot_products": r"^(?:vpdp|vdpbf|tdp|v?pmadd)",
    "bit_counts": r"^(?:v?popcnt|lzcnt|tzcnt|bs[rf] |pdep|pext |crc32)",
    "atomics": r"^(?:lock |[ms]fence|xchg .*\[)",
    "prefetches": r"^prefetch",
    "streaming_stores": r"^v?movnt",
    "system_calls": r"^syscall",
    "vector_128": rf"^(?!{_NOT_PACKED})(?!.*[yz]mm).*xmm",
    "vector_256": r"^(?!.*zmm).*ymm",
    "vector_512": r"zmm",
}
_REGISTERS = (
    r"\b(?:(?P<r64>r(?:[abcd]x|[sd]i|bp|\d+))|(?P<r32>e(?:[abcd]x|[sd]i|bp)|r\d+d)"
    r"|(?P<r16>[abcd]x|[sd]i|bp|r\d+w)|(?P<r8>[abcd][lh]|[sd]il|bpl|r\d+[bl])"
    r"|(?P<xmm>xmm\d+)|(?P<ymm>ymm\d+)|(?P<zmm>zmm\d+)|(?P<mask>k[0-7])|(?P<tile>tmm\d))\b"
)
_PADDING = ("nop", "xchg ax, ax", "int3", "endbr64")
# Most instructions have none of these, and are taken as they are.
_SPECIAL = re.compile(r"^(?:j|call|loop|xbegin|notrack|bnd|addr32)|rip|fs:|0x\w{6}")
_RELATIVE = re.compile(r"\[rip[^\]]*\]")
_THREAD_LOCAL = re.compile(r"(?<=fs:)\[[^\]]*\]")
_LARGE_NUMBER = re.compile(r"0x[0-9a-f]{6,}")
_TAKES_NO_ADDRESS = re.compile(r"(?:test|and|x?or|imul|\w+ dword ptr) ")
_LAST_OPERAND = re.compile(r"[^ ]+$")
_MEMORY = re.compile(r"\[([^\]]*?)(?:[-+]?(?:0x[0-9a-f]+|(?<![\w*])\d))?\]")
# R_X86_64_64, _32 and _32S. All others that code holds count from the instruction's end.
_ABSOLUTE_RELOCATIONS = (1, 10, 11)
# R_X86_64_GOTPCREL, _GOTPCRELX and _REX_GOTPCRELX load an address, and not what lies there.
_GOT_RELOCATIONS = (9, 41, 42)


def _formatter() -> Formatter:
    formatter = Formatter(iced_x86.FormatterSyntax.INTEL)
    formatter.hex_prefix, formatter.hex_suffix, formatter.uppercase_hex = "0x", "", False
    formatter.space_after_operand_separator = formatter.rip_relative_addresses = True
    formatter.show_branch_size = formatter.branch_leading_zeros = False
    return formatter


_FORMATTER = _formatter()


def _register_name(register: str) -> str:
    """One name for all the widths of a register."""
    if register[1:3] == "mm":
        return f"{'t' if register[0] == 't' else 'x'}{register[1:]}"
    if numbered := re.match(r"[rk]\d+", register):
        return numbered[0]
    stem = register[1:] if register[0] in "re" else register
    return f"r{stem[:2]}" if stem[:2] in ("si", "di", "bp") else f"r{stem[0]}x"


def _decode(content: bytes, start: int, layout: Layout) -> Iterator[Decoded]:
    relocatable, fixed = layout.file.relocatable, layout.file.fixed_addresses
    instructions = list(Decoder(64, content, ip=start))
    texts = list(map(_FORMATTER.format, instructions))
    _hide_thread_offsets(texts)
    for instruction, text in zip(instructions, texts, strict=True):
        if text.startswith(_PADDING):
            continue
        if not relocatable and not _SPECIAL.search(text):
            yield Decoded(instruction.ip, text)
        elif relocatable and (patched := _relocated(instruction, text, layout)):
            yield patched
        elif instruction.flow_control != FlowControl.NEXT and instruction.near_branch_target:
            yield Decoded(instruction.ip, _branch(text), instruction.near_branch_target)
        elif "[rip" in text:
            text = _RELATIVE.sub(f"[{ADDRESS}]", _without_prefix(text))
            address = instruction.ip_rel_memory_address
            yield Decoded(instruction.ip, text, address, _loaded_bytes(instruction))
        elif "fs:[" in text:
            yield Decoded(instruction.ip, _THREAD_LOCAL.sub(f"[{ADDRESS}]", text))
        elif number := _LARGE_NUMBER.search(text):
            yield _with_large_number(instruction, text, number, layout if fixed else None)
        else:
            yield Decoded(instruction.ip, _without_prefix(text))


def _hide_thread_offsets(texts: list[str]) -> None:
    """The linker writes the offset of a thread's variable into the code, as a negative number."""
    if not any("fs:[" in text and "fs:[0x28]" not in text for text in texts):
        return
    for index, text in enumerate(texts):
        if re.fullmatch(r"mov r\w+, 0xffffffff(?!f{8})\w{8}", text):
            texts[index] = _LAST_OPERAND.sub(ADDRESS, text)
        elif any(earlier.endswith("fs:[0]") for earlier in texts[max(index - 2, 0) : index]):
            texts[index] = re.sub(r"(?<=\w)-\w+(?=\]$)|0xffffffff\w{8}$", f"+{ADDRESS}", text)


def _without_prefix(text: str) -> str:
    return text.removeprefix("notrack ").removeprefix("bnd ").removeprefix("addr32 ")


def _branch(text: str) -> str:
    return f"{text.split()[-2]} {ADDRESS}"


def _loaded_bytes(instruction: iced_x86.Instruction) -> int:
    indexed = instruction.memory_base not in (Register.NONE, Register.RIP)
    if indexed or instruction.memory_index != Register.NONE:
        return 0
    return MemorySizeExt.size(instruction.memory_size)


def _relocated(instruction: iced_x86.Instruction, text: str, layout: Layout) -> Decoded | None:
    """An instruction of an object file, with the address that the linker will put in it."""
    end = instruction.next_ip
    for place in range(instruction.ip + 1, end - 3):
        if place not in layout.relocations:
            continue
        kind, address = layout.relocations[place]
        if kind not in _ABSOLUTE_RELOCATIONS:
            address += end - place
        loads = 0 if kind in _GOT_RELOCATIONS else _loaded_bytes(instruction)
        if "[rip" in text:
            text = _RELATIVE.sub(f"[{ADDRESS}]", text)
        elif "[" in text and (place < end - 4 or not re.search(r", 0$", text)):
            text = _MEMORY.sub(lambda memory: f"[{memory[1]}{memory[1] and '+'}{ADDRESS}]", text)
        else:
            text, loads = _LAST_OPERAND.sub(ADDRESS, text), 0
        return Decoded(instruction.ip, _without_prefix(text), address, loads)
    return None


def _with_large_number(
    instruction: iced_x86.Instruction, text: str, number: re.Match[str], layout: Layout | None
) -> Decoded:
    """The number may be eight characters of a string or, without PIE, an address."""
    value = int(number[0], 16)
    if value >> 56 and all(32 <= byte < 127 for byte in value.to_bytes(8)):
        if len(set(value.to_bytes(8))) > 4 and not 0x3E <= value >> 56 <= 0x41:
            return Decoded(instruction.ip, text.replace(number[0], "<text>"))
    elif layout:
        for operand in _LARGE_NUMBER.finditer(text):
            address = int(operand[0], 16)
            in_memory = text[operand.end() :].startswith("]")
            if (in_memory or not _TAKES_NO_ADDRESS.match(text)) and _is_address(
                address, in_memory, layout
            ):
                loads = _loaded_bytes(instruction) if in_memory else 0
                text = _without_prefix(text.replace(operand[0], ADDRESS))
                return Decoded(instruction.ip, text, address, loads)
    return Decoded(instruction.ip, text)


def _is_address(value: int, in_memory: bool, layout: Layout) -> bool:
    """A count such as 5,000,000 may happen to lie within a large array. Such counts are round."""
    if not layout.is_loaded(value):
        return False
    variable = layout.object_at(value)
    if in_memory or not variable or variable.address == value:
        return True
    return all((value + slack) % unit for unit in (10_000, 2**16) for slack in (-1, 0, 1))


def _stub_slot(content: bytes, start: int) -> int | None:
    for instruction in Decoder(64, content, ip=start):
        if instruction.is_ip_rel_memory_operand:
            return instruction.ip_rel_memory_address
    return None


def _frame_bytes(instructions: Sequence[Instruction]) -> int:
    """What the prologue pushes and reserves, and what a leaf uses below the stack pointer."""
    pushed, reserved, below = set(), set(), [0]
    for instruction in instructions:
        text = instruction.text
        if "calls" in instruction.traits:
            break
        if text.startswith("push r"):
            pushed.add(text)
        elif size := re.fullmatch(r"(?:sub rsp, |add rsp, -)(0x[0-9a-f]{1,8}|\d)", text):
            reserved.add(int(size[1], 0))
        elif "stack" in instruction.shape and (slot := re.search(r"\[r[sb]p-(\w+)\]", text)):
            below.append(int(slot[1], 0))
    return 8 * len(pushed) + max(sum(reserved), *below)


PROCESSOR = Processor(
    arch="x86-64",
    syntax=Syntax(
        registers=_REGISTERS,
        register_name=_register_name,
        traits=TRAITS,
        result_only=r"^(?:v?mov|lea |pop |set|v?cvt|v?p?xor|\w+cnt |imul .*,.*,|v(?!fn?m|pdp))",
        no_result=r"^(?:cmp |test |v?u?comis|push |call |j|bt |[^,]*\[)",
        stack_slot=r"\[rsp(?:[-+](?:0x[0-9a-f]+|\d)(?=\]))?",
    ),
    convention=Convention(
        ("rdi", "rsi", "rdx", "rcx", "r8", "r9"),
        re.compile(r"(?:mov (?:\w+|\w+ ptr \[rsp[^\]]*\]),|push) (?:0x[0-9a-f]+|\d)"),
    ),
    decode=_decode,
    stub_slot=_stub_slot,
    frame_bytes=_frame_bytes,
    frame_setup="mov rbp, rsp",
    frame_slot=re.compile(r"\[rbp[-+](?:0x[0-9a-f]+|\d)(?=\])"),
    exact_offsets=True,
)
read = partial(cpu.read, PROCESSOR)
