"""Reading a program for the CPU. What differs between instruction sets is in a `Processor`."""

import bisect
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from opwatch_agent.explain.model import UNNAMED, Code, Function, Instruction, UnreadableError
from opwatch_agent.explain.readers import debug_info
from opwatch_agent.explain.readers.elf import Elf
from opwatch_agent.explain.readers.layout import Body, Layout
from opwatch_agent.explain.readers.messages import Convention, Listing, hide_line_numbers
from opwatch_agent.explain.readers.syntax import ADDRESS, Syntax

# Reading takes about two seconds for each MiB.
MOST_CODE_BYTES = 64 * 2**20
# A loop's bound or a biased index may point just outside an array, into whichever lies beside it.
_ARRAY_MARGIN = 64
# Code that the linker adds, depending on where functions lie.
VENEER = re.compile(r"e843419|__CortexA53843419")
_CALL = frozenset({"calls"})


class Decoded(NamedTuple):
    address: int
    # With ADDRESS in place of the address that it refers to.
    text: str
    refers_to: int | None = None
    # How many bytes it loads from there.
    loads: int = 0


@dataclass(frozen=True)
class Processor:
    arch: str
    syntax: Syntax
    convention: Convention
    # Leaves out padding.
    decode: Callable[[bytes, int, Layout], Iterator[Decoded]]
    stub_slot: Callable[[bytes, int], int | None]
    frame_bytes: Callable[[Sequence[Instruction]], int]
    # The instruction that sets up a frame pointer, and an operand that uses it.
    frame_setup: str
    frame_slot: re.Pattern[str]
    # Whether an address within a variable is the code's own choice, and not the linker's.
    exact_offsets: bool


def read(processor: Processor, file: Elf, code: Code) -> None:
    code.libraries |= file.needed_libraries()
    debug_info.read_toolchain(file, code)
    stripped = not file.section(".symtab")
    code.exported_only |= stripped and not file.relocatable
    layout = Layout(file, code, processor.stub_slot)
    if stripped or (not code.exported_only and _lacks_local_symbols(file, layout)):
        code.warnings.append(f"is stripped, so {_loss_by_stripping(layout.bodies)}")
    if sum(body.end - body.start for body in layout.bodies) > MOST_CODE_BYTES:
        raise UnreadableError(f"has more than the limit of {MOST_CODE_BYTES >> 20} MiB of CPU code")
    if any(section.name.startswith(".gnu.lto_") for section in file.sections) and not layout.bodies:
        code.warnings.append("holds code for link-time optimisation: compare the linked file")
    listings = [_list(processor, layout, parts) for parts in _with_cold_parts(layout.bodies)]
    hide_line_numbers(listings, processor.convention)
    inlining = debug_info.Inlining(file)
    for listing in listings:
        code.functions.append(
            Function(
                listing.name,
                processor.arch,
                {"stack": processor.frame_bytes(listing.instructions)},
                partial(_without_unnamed_symbols, listing.instructions),
                inlined=partial(inlining.within, listing.name),
            )
        )


def _loss_by_stripping(bodies: list[Body]) -> str:
    if any(body.name.startswith(UNNAMED) for body in bodies):
        return "its local functions have no names, and were paired by their code and order"
    return f"{'only its exported functions were' if bodies else 'no function of it was'} compared"


def _without_unnamed_symbols(instructions: list[Instruction]) -> list[Instruction]:
    """An unnamed function is known by its address alone, which is no change."""
    return [
        step._replace(symbol=None) if step.symbol and step.symbol.startswith(UNNAMED) else step
        for step in instructions
    ]


def _lacks_local_symbols(file: Elf, layout: Layout) -> bool:
    """Whether most of the code has no name, as after `strip --discard-all`."""
    text = file.section(".text")
    named = sum(body.end - body.start for body in layout.bodies)
    return bool(text and named < text.size / 2 and text.size - named > 4096)


def _with_cold_parts(bodies: list[Body]) -> list[list[Body]]:
    """Each function, followed by the part that the compiler moved out of line."""
    by_name = defaultdict(list)
    for body in bodies:
        if not VENEER.match(body.name):
            by_name[body.name].append(body)
    functions = []
    for name, namesakes in by_name.items():
        if name.endswith(".cold") and len(by_name.get(name[:-5], ())) == len(namesakes) == 1:
            continue
        cold = by_name.get(f"{name}.cold", [])
        functions += [
            [body, *(cold if len(cold) == len(namesakes) == 1 else [])] for body in namesakes
        ]
    return functions


def _list(processor: Processor, layout: Layout, parts: list[Body]) -> Listing:
    decoded: list[Decoded] = []
    for part in parts:
        content = layout.file.read(part.section, part.start, part.end - part.start)
        decoded += processor.decode(content, part.start, layout)
    describe = processor.syntax.describe
    listing = Listing(parts[0].name, [describe(step.text) for step in decoded], {})
    instructions = listing.instructions
    if any(step.text == processor.frame_setup for step in decoded):
        for index, step in enumerate(decoded):
            if processor.frame_slot.search(step.text):
                slot = describe(processor.frame_slot.sub("[stack", step.text))
                instructions[index] = slot._replace(text=step.text)
    positions = sorted((step.address, index) for index, step in enumerate(decoded))
    for index, step in enumerate(decoded):
        if step.refers_to is None:
            continue
        instruction, address = instructions[index], layout.follow(step.refers_to)
        inside = any(part.start <= address < part.end for part in parts)
        if inside and "branches" in instruction.traits:
            # A branch to padding leads to the instruction that follows the padding.
            place = min(bisect.bisect(positions, (address, -1)), len(positions) - 1)
            instructions[index] = instruction._replace(target=positions[place][1])
        elif instruction.traits & {"branches", "calls"}:
            instructions[index] = _transfer(instruction, address, layout)
        else:
            instructions[index] = _reference(instruction, step, address, processor, layout)
            if text := layout.string_at(address):
                listing.strings[index] = text
    _name_calls_through_registers(instructions)
    return listing


def _name_calls_through_registers(instructions: list[Instruction]) -> None:
    """Without a PLT, a compiler may load a function's address once and call it in a register."""
    held: dict[str, str | None] = {}
    for index, step in enumerate(instructions):
        if "indirect_calls" in step.traits and step.reads and "[" not in step.text:
            if symbol := held.get(step.reads[0]):
                instructions[index] = step._replace(traits=_CALL, symbol=symbol)
        elif step.writes and (step.symbol or held) and not step.text.startswith("pop"):
            held[step.writes[0]] = step.symbol


def _transfer(instruction: Instruction, address: int, layout: Layout) -> Instruction:
    """A call or a jump out of the function, which is the same through the PLT or the GOT."""
    body = layout.body_at(address)
    symbol = body.name if body else layout.external_at(address)
    mnemonic = instruction.text.partition(" ")[0]
    if not symbol and "indirect_calls" in instruction.traits:
        return instruction
    operands = re.sub(rf"\w* ?\[{ADDRESS}\]", ADDRESS, instruction.shape.removeprefix(mnemonic))
    traits = instruction.traits & {"branches", "exits"}
    # A jump between a function and its cold part calls nothing.
    if not (body and (body.start != address or body.name.endswith(".cold"))):
        traits |= _CALL
    return instruction._replace(
        text=f"{mnemonic}{operands}".replace(ADDRESS, symbol or "<unnamed>"),
        shape=f"{mnemonic}{operands}",
        traits=traits,
        symbol=symbol,
    )


def _reference(
    instruction: Instruction, step: Decoded, address: int, processor: Processor, layout: Layout
) -> Instruction:
    """An instruction that refers to data. Its shape holds a constant, but no variable's name."""
    text, shape = instruction.text, instruction.shape
    if (body := layout.body_at(address)) and body.start == address:
        return instruction._replace(text=text.replace(ADDRESS, body.name), symbol=body.name)
    if address == step.refers_to and (number := layout.constant_at(address, step.loads)):
        constant = f"={number}"
        return instruction._replace(
            text=text.replace(ADDRESS, constant), shape=shape.replace(ADDRESS, constant)
        )
    if variable := layout.object_at(address):
        offset = address - variable.address
        label = layout.use_variable(variable) + (f"+{offset}" if offset else "")
        if processor.exact_offsets and _ARRAY_MARGIN < offset < variable.size - _ARRAY_MARGIN:
            shape = shape.replace(ADDRESS, f"{ADDRESS}+{offset}")
        return instruction._replace(text=text.replace(ADDRESS, label), shape=shape)
    external = layout.external_at(address)
    return instruction._replace(text=text.replace(ADDRESS, external or ADDRESS), symbol=external)
