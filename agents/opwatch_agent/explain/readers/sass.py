"""NVIDIA's machine instructions, from nvdisasm's listing."""

import re
from collections.abc import Sequence

from opwatch_agent.explain import names
from opwatch_agent.explain.model import Instruction
from opwatch_agent.explain.readers.syntax import ADDRESS, Syntax

_OP = r"^(?:@!?\w+ )?"
_GLOBAL = rf"{_OP}(?:LDG|LD|LDGSTS)\b"
TRAITS = {
    "loads": _GLOBAL,
    "loads_narrow": rf"{_GLOBAL}\S*\.[US](?:8|16)\b",
    "loads_32": rf"{_GLOBAL}(?!\S*\.(?:[US]8|[US]16|64|128|256)\b)",
    "loads_64": rf"{_GLOBAL}\S*\.64\b",
    "loads_128": rf"{_GLOBAL}\S*\.(?:128|256)\b",
    "read_only_loads": rf"{_OP}LDG\b\S*\.(?:CONSTANT|CI)\b",
    "volatile_loads": rf"{_GLOBAL}\S*\.STRONG\b",
    "generic_loads": rf"{_OP}LD\b",
    "async_copies": rf"{_OP}(?:LDGSTS|UTMALDG|UBLKCP)\b",
    "stores": rf"{_OP}STG?\b",
    "wide_stores": rf"{_OP}STG?\b\S*\.(?:64|128|256)\b",
    "shared_accesses": rf"{_OP}(?:LDSM?|STSM?)\b",
    "stack_accesses": rf"{_OP}(?:LDL|STL)\b",
    "spill_accesses": r"SpillRefill",
    "tensor_core": rf"{_OP}(?:[HIDBQO]G?MMA|UTC\w*MMA)\b",
    "multiplications": rf"{_OP}(?:[FD]MUL|[FD]FMA|HMUL2)",
    "fused_multiply_adds": rf"{_OP}[FD]FMA",
    "single_precision": rf"{_OP}F(?:ADD|MUL|FMA)",
    "double_precision": rf"{_OP}D(?:ADD|MUL|FMA)",
    "divisions": rf"{_OP}MUFU\.RCP",
    "square_roots": rf"{_OP}MUFU\.(?:RSQ|SQRT)",
    "special_functions": rf"{_OP}MUFU\.(?:SIN|COS|EX2|LG2|TANH)",
    "conversions": rf"{_OP}(?:F2F|F2I|I2F)",
    "dot_products": rf"{_OP}IDP",
    "shuffles": rf"{_OP}SHFL",
    "barriers": rf"{_OP}(?:BAR|MEMBAR)\b",
    "atomics": rf"{_OP}(?:ATOM[GS]?|REDG?)\b",
    "branches": rf"{_OP}(?:BRA|BRX|JMP|JMX)\b",
    "calls": rf"{_OP}CALL\b",
    "exits": rf"^(?:BRA {ADDRESS}|EXIT$|RET\b)",
}
SYNTAX = Syntax(
    registers=r"\b(?:(?P<R>R\d+)|(?P<UR>UR\d+)|(?P<P>P\d)|(?P<UP>UP\d)|(?P<B>B\d+))\b",
    register_name=str,
    traits=TRAITS,
    result_only="",
    no_result=r"^(?:@|ST|RED|BRA|BAR|CALL|RET|BSYNC)",
)

_SECTION = re.compile(r"^\s*\.section\s+\.text\.([^,\s]+),.*$", re.MULTILINE)
_LINE = re.compile(r"^(\S+):$|^\s+/\*[0-9a-f]+\*/\s+\{?\s*(.*?)\s*[;}]", re.MULTILINE)
_REFERENCE = re.compile(r"`\((.*?)\)|32@(?:lo|hi)\(.*\)")
# Banks 3 and 4 hold the file's constants and the addresses of its variables, in the linker's order.
_BANK = re.compile(r"(?<=c\[0x[34]\])\[[^\]]*\]")
_SETS_NUMBER = re.compile(
    r"(?:MOV|IMAD\.MOV\S*|HFMA2\S*|CS2R) R\d+(?:, (?:-?RZ|SRZ|[-+\dxa-f.]+))+"
)


def parse(listing: str, warnings: list[str]) -> dict[str, Sequence[Instruction]]:
    """Each function's instructions, by its symbol."""
    _, *parts = _SECTION.split(listing)
    referred = {_symbol(label) for label in _REFERENCE.findall(listing)}
    readable = names.readable(referred, warnings)
    return {
        symbol: _instructions(text, readable)
        for symbol, text in zip(parts[::2], parts[1::2], strict=True)
    }


def _symbol(label: str) -> str:
    """A function that was copied into a kernel is labelled $kernel$function."""
    return label.rpartition("$")[2]


def _instructions(listing: str, readable: dict[str, str]) -> list[Instruction]:
    texts: list[str] = []
    labels: dict[str, int] = {}
    for label, text in _without_line_numbers(_LINE.findall(listing)):
        if label:
            labels[label] = len(texts)
        elif text != "NOP":
            texts.append(_BANK.sub(f"[{ADDRESS}]", " ".join(text.split()).replace(".reuse", "")))
    return [_instruction(text, index, labels, readable) for index, text in enumerate(texts)]


def _without_line_numbers(lines: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Leave out the numbers passed to `assert` or `printf`, which are encoded in several ways."""
    kept, passing = [], False
    for label, text in reversed(lines):
        if re.search(r"\b(?:BRA|EXIT|CALL|RET)\b", text):
            passing = text.startswith("CALL.ABS")
        if not (passing and _SETS_NUMBER.fullmatch(text)):
            kept.append((label, text))
    return kept[::-1]


def _instruction(
    text: str, index: int, labels: dict[str, int], readable: dict[str, str]
) -> Instruction:
    reference = _REFERENCE.search(text)
    instruction = SYNTAX.describe(_REFERENCE.sub(ADDRESS, text))
    if not reference or not (label := reference[1]):
        return instruction
    if "calls" in instruction.traits and not label.startswith(".L"):
        symbol = readable[_symbol(label)]
        return instruction._replace(text=instruction.text.replace(ADDRESS, symbol), symbol=symbol)
    # Every function ends in a branch to itself, which never runs.
    if "branches" in instruction.traits and labels.get(label, index) != index:
        return instruction._replace(target=labels[label])
    return instruction
