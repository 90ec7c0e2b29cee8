"""Setting aside the numbers that code passes only to an assertion or a message.

An edit moves the line number of every assertion below it, and another build folder changes the
length of every path. Neither changes what the code does.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opwatch_agent.explain.model import Instruction
from opwatch_agent.explain.readers.syntax import NUMBER

_REPORTS = re.compile(
    r"^[^(]*(?:assert|abort|fatal|panic|_fail|__throw|printf|syslog|__ostream_insert|__put_char)"
    r"|^(?:errx?|warnx?|error|error_at_line|perror)$|ostream.*::operator<<",
    re.IGNORECASE,
)
_ENDS_A_REPORT = re.compile(r"_?exit|fflush|f?put[sc]|putchar|fwrite|raise|strerror|__errno_.*")
_SOURCE_FILE = re.compile(r"\S\.(?:c|cc|cpp|cxx|c\+\+|h|hh|hpp|hxx|inc|inl|cu|cuh|hip|m|mm|rs)$")
# How many instructions are searched for the call that gets an argument.
_REACH = 60
# A function of this many instructions that only prints or stops is a report itself.
_LONGEST_REPORTER = 100


@dataclass(frozen=True)
class Convention:
    # The registers that pass integers, in order.
    arguments: tuple[str, ...]
    # An instruction that puts a number in a register or on the stack.
    sets_number: re.Pattern[str]


class Listing(NamedTuple):
    name: str
    instructions: list[Instruction]
    # By index, the string that an instruction refers to.
    strings: dict[int, str]


def hide_line_numbers(listings: Sequence[Listing], convention: Convention) -> None:
    reporters = {listing.name for listing in listings if _only_reports(listing)}
    for listing in listings:
        instructions = listing.instructions
        strings = _string_arguments(listing)
        for index, instruction in enumerate(instructions):
            if not convention.sets_number.fullmatch(instruction.text):
                continue
            calls = _receiving_calls(instructions, index, convention)
            if calls and all(
                (callee := instructions[call].symbol or "") in reporters
                or _REPORTS.search(callee)
                or _describes_a_string(instruction, strings.get(call, {}), convention)
                for call in calls
            ):
                instructions[index] = instruction._replace(
                    shape=NUMBER.sub("line", instruction.shape)
                )


def _only_reports(listing: Listing) -> bool:
    """Whether a function is a project's own way to log or to stop."""
    if len(listing.instructions) > _LONGEST_REPORTER:
        return False
    calls = [step.symbol or "" for step in listing.instructions if "calls" in step.traits]
    computes = any(step.traits & {"multiplications", "divisions"} for step in listing.instructions)
    loops = any(
        step.target is not None and step.target < index and _is_tight(listing, step.target, index)
        for index, step in enumerate(listing.instructions)
    )
    return (
        bool(calls)
        and not computes
        and not loops
        and all(_REPORTS.search(name) or _ENDS_A_REPORT.fullmatch(name) for name in calls)
    )


def _is_tight(listing: Listing, first: int, last: int) -> bool:
    return not any("exits" in step.traits for step in listing.instructions[first:last])


def _string_arguments(listing: Listing) -> dict[int, dict[str, str]]:
    """By the index of each call, the strings that registers hold there."""
    if not listing.strings:
        return {}
    held: dict[str, str] = {}
    calls = {}
    for index, instruction in enumerate(listing.instructions):
        if not held and index not in listing.strings:
            continue
        if "calls" in instruction.traits:
            calls[index] = dict(held)
        for register in instruction.writes:
            copied = instruction.text.startswith("mov ") and "[" not in instruction.text
            source = held.get(instruction.reads[0]) if copied and instruction.reads else None
            if text := listing.strings.get(index, source):
                held[register] = text
            else:
                held.pop(register, None)
    return calls


def _receiving_calls(
    instructions: Sequence[Instruction], index: int, convention: Convention
) -> list[int]:
    """The calls that may get the number which this instruction sets. None if it has another use."""
    register = next(iter(instructions[index].writes), None)
    if register and register not in convention.arguments:
        return []
    calls, reached = [], [index + 1]
    for position in reached:
        if position >= len(instructions) or len(reached) > _REACH:
            return []
        step = instructions[position]
        if "calls" in step.traits:
            calls.append(position)
        elif register in step.reads or (not register and "branches" in step.traits):
            return []
        elif "exits" in step.traits and step.target is None:
            # It returns, perhaps with this number, or jumps through a table.
            if register == convention.arguments[0] or "branches" in step.traits:
                return []
        elif register not in step.writes:
            following = {step.target, None if "exits" in step.traits else position + 1}
            reached += [place for place in following if place is not None and place not in reached]
    return calls


def _describes_a_string(
    number: Instruction, strings: dict[str, str], convention: Convention
) -> bool:
    """Whether the number is the line beside a source file's name, or a string's length."""
    arguments = convention.arguments
    place = arguments.index(number.writes[0]) if number.writes else len(arguments)
    passed = {order: strings[name] for order, name in enumerate(arguments) if name in strings}
    value = int(NUMBER.findall(number.text)[-1], 0)
    if any(len(text.encode()) in (value, value - 1) for text in passed.values() if len(text) > 3):
        return True
    # The line follows the file, unless a function's name stands between them.
    files = [order for order, text in passed.items() if _SOURCE_FILE.search(text)]
    return any(place == order + (2 if order + 1 in passed else 1) for order in files)
