"""Describing an instruction from its text, by one table of patterns for each instruction set."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache

from opwatch_agent.explain.model import Instruction

# Stands in an instruction's text where an address was.
ADDRESS = "@address"
NUMBER = re.compile(r"(?<![\w.])-?(?:0x[0-9a-f]+|\d+(?:\.\d+)?(?:e[-+]?\d+)?)\b")
_CACHED = 2**17


class Syntax:
    """`registers` has one named group for each class of register, and the name replaces it.

    `traits` are searched in the shape. `result_only` matches an instruction that does not read its
    first operand, and `no_result` one that does not write it.
    """

    def __init__(
        self,
        *,
        registers: str,
        register_name: Callable[[str], str],
        traits: Mapping[str, str],
        result_only: str,
        no_result: str,
        stack_slot: str = r"(?!)",
    ) -> None:
        self._registers = re.compile(registers)
        self._register_name = lru_cache(maxsize=None)(register_name)
        self._patterns = {trait: re.compile(pattern) for trait, pattern in traits.items()}
        self._result_only = re.compile(result_only)
        self._no_result = re.compile(no_result)
        self._stack_slot = re.compile(stack_slot)
        self.describe = lru_cache(maxsize=_CACHED)(self._describe)
        self._classify = lru_cache(maxsize=_CACHED)(self._classify_outline)

    def _describe(self, text: str) -> Instruction:
        registers = []

        def erase(register: re.Match[str]) -> str:
            registers.append(self._register_name(register[0]))
            return register.lastgroup or ""

        # Like a register, a variable's place in the frame is the compiler's free choice.
        shape = self._registers.sub(erase, self._stack_slot.sub("[stack", text))
        traits, results, read_from = self._classify(NUMBER.sub("0", shape))
        return Instruction(
            text, shape, traits, tuple(registers[:results]), tuple(registers[read_from:])
        )

    def _classify_outline(self, outline: str) -> tuple[frozenset[str], int, int]:
        """The traits, how many registers it writes, and the first one that it reads."""
        traits = frozenset(
            trait for trait, pattern in self._patterns.items() if pattern.search(outline)
        )
        if self._no_result.search(outline):
            return traits, 0, 0
        return traits, 1, int(bool(self._result_only.search(outline)))
