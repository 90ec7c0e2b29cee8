"""The reader of AArch64 code.

An address is built in steps: `adrp` gives its page, and a later `add` or load gives the rest. So
decoding follows which registers hold a page, along every branch.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import capstone

from opwatch_agent.explain.model import Instruction
from opwatch_agent.explain.readers import cpu
from opwatch_agent.explain.readers.cpu import Decoded, Processor
from opwatch_agent.explain.readers.layout import Layout
from opwatch_agent.explain.readers.messages import Convention
from opwatch_agent.explain.readers.syntax import ADDRESS, Syntax

_FLOAT_MATH = r"^f(?:add|sub|n?mul|div|sqrt|min|max|n?madd|n?msub|ml[as]|mad|rec|rsqrt)\w* "
TRAITS = {
    "loads": r"^ld",
    "stores": r"^st",
    "stack_accesses": r"\[stack",
    "branches": r"^(?:b|br|b\.\w+|[ct]bn?z) ",
    "calls": r"^bl(?:r\w*)? ",
    "indirect_calls": r"^blr",
    "exits": r"^(?:b |br |ret|brk|udf)",
    "selects": r"^(?:f?csel|csinc|csneg|csinv|bsl|bit|bif|sel) ",
    "multiplications": r"^[fsu]?n?(?:mul|madd|msub|ml[as])",
    "fused_multiply_adds": r"^fn?(?:madd|msub|ml[as]|mad)",
    "divisions": r"^[fsu]divr? ",
    "square_roots": r"^fsqrt",
    "single_precision": rf"{_FLOAT_MATH}(?:f32|\w+\.\d?s)",
    "double_precision": rf"{_FLOAT_MATH}(?:f64|\w+\.\d?d)",
    "conversions": r"^(?:b?fcvt|[su]cvtf)",
    "shuffles": r"^(?:tb[lx]|zip\d|uzp\d|trn\d|ext|ins) ",
    "gathers": r"^(?:ld|st)1\w* .*\[.*sve",
    "dot_products": r"^\w*(?:dot|mmla|mopa) ",
    "bit_counts": r"^(?:cnt|clz|rbit|crc32\w+) ",
    "atomics": r"^(?:lda?x[rp]|stl?x[rp]|ldar|stlr|cas|swp|ld(?:add|clr|eor|set)|d[ms]b)",
    "prefetches": r"^prf",
    "streaming_stores": r"^stn[pt]",
    "system_calls": r"^svc",
    "vector_64": r"^(?!movi? )(?!.*(?:16b|8h|4s|2d)).*vector\.(?:8b|4h|2s)",
    "vector_128": r"^(?!movi? ).*(?:vector\.(?:16b|8h|4s|2d)|f128)",
    "vector_scalable": r"^(?!mov\w* ).*\bsve\b",
}
_REGISTERS = (
    r"(?<![\w.#])(?:(?P<r64>x\d+|fp|lr)|(?P<r32>w\d+)|(?P<f8>b\d+)|(?P<f16>h\d+)|(?P<f32>s\d+)"
    r"|(?P<f64>d\d+)|(?P<f128>q\d+)|(?P<vector>v\d+)|(?P<sve>z\d+)|(?P<mask>p\d+))\b"
)
_SLOT = re.compile(r"(ld|st)[rp] (\w+)(?:, (\w+))?, \[(sp|x29)(?:, #(-?\w+))?\]")
_PADDING = ("nop", "bti", "udf", "hint")
_TARGET = re.compile(r"#(0x[0-9a-f]+|\d)$")
_NUMBER = r"#(-?(?:0x[0-9a-f]+|\d+))"
_ADD = re.compile(rf"(add|sub) (x\d+), (x\d+), {_NUMBER}(, lsl #12)?")
_MEMORY = re.compile(rf"\[(x\d+)(?:, {_NUMBER})?\](?![!,])")
_LOADED_BYTES = {"q": 16, "d": 8, "x": 8, "s": 4, "w": 4, "h": 2, "b": 1}
_PC_RELATIVE = re.compile(r"(?:b|bl|b\.\w+|[ct]bn?z|adrp?|ldr(?:sw)?) [^\[]*#\w+$")
# R_AARCH64_ADR_GOT_PAGE to _LD64_GOTPAGE_LO15 load an address, and not what lies there.
_GOT_RELOCATIONS = range(311, 314)
# Stands for the thread's own storage, whose layout is the linker's choice too.
_THREAD_STORAGE = -(2**40)
# A compiler that knows the callee may keep a value in any other register across the call.
_RESULTS = frozenset({"x0", "x1"})

_DISASSEMBLER = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
_DISASSEMBLER.skipdata = True

# The address that a register or a slot of the stack holds, by its name.
_Known = dict[str, int]


def _register_name(register: str) -> str:
    register = {"fp": "x29", "lr": "x30"}.get(register, register)
    return {"w": "x", "x": "x", "p": "p"}.get(register[0], "v") + register[1:]


SYNTAX = Syntax(
    registers=_REGISTERS,
    register_name=_register_name,
    traits=TRAITS,
    result_only=r"^(?!movk|f?ml[as]|\w*dot|ins|bfi|bi[tf])",
    no_result=r"^(?:st|f?c?cmp|cmn|tst|[ct]bn?z|bl?r|ret|prf|msr)",
    stack_slot=r"\[sp(?:, #-?\w+(?=\](?!!)))?",
)


def _disassemble(content: bytes, start: int) -> dict[int, str]:
    return {
        address: f"{mnemonic} {operands}".rstrip()
        for address, _, mnemonic, operands in _DISASSEMBLER.disasm_lite(content, start)
    }


def _decode(content: bytes, start: int, layout: Layout) -> Iterator[Decoded]:
    texts = _disassemble(content, start)
    if not layout.file.relocatable:
        _undo_linker_edits(texts, layout)
    decoded: dict[int, Decoded] = {}
    # No branch leads to a switch's cases or an exception's handlers. They start from what was
    # known at the jumps through a table, and at the calls.
    at_switch: _Known = {}
    at_call: _Known = {}
    for entry in texts:
        pending = [] if entry in decoded else [(entry, at_call | at_switch)]
        while pending:
            address, known = pending.pop()
            known = dict(known)
            while address in texts and address not in decoded:
                step = decoded[address] = _step(address, texts[address], known, layout)
                traits = SYNTAX.describe(step.text).traits
                if "branches" in traits and step.refers_to is not None:
                    pending.append((step.refers_to, dict(known)))
                elif "branches" in traits:
                    at_switch |= known
                if "exits" in traits:
                    break
                if "calls" in traits:
                    known = {name: known[name] for name in known.keys() - _RESULTS}
                    at_call |= known
                    # What follows a call that never returns is reached by some branch instead.
                    pending.insert(0, (address + 4, known))
                    break
                address += 4
    return (decoded[address] for address in texts if not texts[address].startswith(_PADDING))


def _undo_linker_edits(texts: dict[int, str], layout: Layout) -> None:
    """Set aside what the linker writes according to where code and variables happen to lie."""
    for address, text in texts.items():
        if text.startswith("adr ") and text.endswith("000"):
            # This and the veneer below work around an erratum of the Cortex-A53.
            texts[address] = text.replace("adr", "adrp")
        elif text.startswith("b #") and (body := layout.body_at(int(text[3:], 0))):
            if cpu.VENEER.match(body.name):
                moved = layout.file.read(body.section, body.start, 4)
                texts[address] = _disassemble(moved, address)[address]
        elif text.startswith("movz") and text.endswith("#0, lsl #16") and address + 4 in texts:
            # No compiler writes this. The offset of a thread's variable follows it.
            texts[address + 4] = _TARGET.sub(ADDRESS, texts[address + 4])


def _step(address: int, text: str, known: _Known, layout: Layout) -> Decoded:
    """One instruction, with its part of an address set aside. It updates `known`."""
    kind, patched = layout.relocations.get(address, (0, None))
    step, result = Decoded(address, text), None
    if _PC_RELATIVE.match(text) and (literal := _TARGET.search(text)):
        target = int(literal[1], 0) if patched is None else patched
        step = Decoded(address, _TARGET.sub(ADDRESS, text), target, _loaded_bytes(text))
        if text.startswith("adr"):
            result = target
        if text.startswith("adrp"):
            step = step._replace(refers_to=None)
    elif not known and patched is None and not text.startswith("mrs"):
        return step
    elif text.endswith("tpidr_el0"):
        result = _THREAD_STORAGE
    elif (add := _ADD.fullmatch(text)) and (add[3] in known or patched is not None):
        offset = int(add[4], 0) * (-1 if add[1] == "sub" else 1) << (12 if add[5] else 0)
        result = known[add[3]] + offset if patched is None else patched
        step = Decoded(address, f"add {add[2]}, {add[3]}, {ADDRESS}", result)
    elif (memory := _MEMORY.search(text)) and (memory[1] in known or patched is not None):
        target = known[memory[1]] + int(memory[2] or "0", 0) if patched is None else patched
        loads = 0 if kind in _GOT_RELOCATIONS else _loaded_bytes(text)
        step = Decoded(address, text.replace(memory[0], f"[{memory[1]}, {ADDRESS}]"), target, loads)
    elif copy := re.fullmatch(r"mov x\d+, (x\d+)", text):
        result = known.get(copy[1])
    elif slot := _SLOT.fullmatch(text):
        _copy_through_stack(slot, known)
        return step
    instruction = SYNTAX.describe(text)
    second = instruction.reads[:1] if text.startswith("ldp") else ()
    for register in (*instruction.writes, *second, *re.findall(r"\[(x\d+)[^\]]*\][!,]", text)):
        known.pop(register, None)
    if result is not None and instruction.writes:
        known[instruction.writes[0]] = result
    return step


def _copy_through_stack(slot: re.Match[str], known: _Known) -> None:
    for place, register in enumerate(filter(None, (slot[2], slot[3]))):
        ends = [_register_name(register), f"{slot[4]}{int(slot[5] or '0', 0) + 8 * place:+}"]
        source, destination = ends if slot[1] == "st" else ends[::-1]
        known.pop(destination, None)
        if source in known:
            known[destination] = known[source]


def _loaded_bytes(text: str) -> int:
    return _LOADED_BYTES.get(text[4], 0) if text.startswith("ldr ") else 0


def _stub_slot(content: bytes, start: int) -> int | None:
    stub = "\n".join(_disassemble(content, start).values())
    slot = re.search(rf"adrp x16, {_NUMBER}\nldr x17, \[x16(?:, {_NUMBER})?\]", stub)
    return int(slot[1], 0) + int(slot[2] or "0", 0) if slot else None


def _frame_bytes(instructions: Sequence[Instruction]) -> int:
    sizes = {}
    for instruction in instructions:
        if "calls" in instruction.traits:
            break
        if size := re.search(r"\[sp, #-(\w+)\]!|^sub sp, sp, #(\w+)(, lsl #12)?", instruction.text):
            sizes[instruction.text] = int(size[1] or size[2], 0) << (12 if size[3] else 0)
    return sum(sizes.values())


PROCESSOR = Processor(
    arch="aarch64",
    syntax=SYNTAX,
    convention=Convention(
        tuple(f"x{number}" for number in range(8)), re.compile(r"mov [wx]\d+, #(?:0x[0-9a-f]+|\d+)")
    ),
    decode=_decode,
    stub_slot=_stub_slot,
    frame_bytes=_frame_bytes,
    frame_setup="mov x29, sp",
    frame_slot=re.compile(r"\[(?:x29|fp), #-?\w+(?=\])"),
    exact_offsets=False,
)
read = partial(cpu.read, PROCESSOR)
