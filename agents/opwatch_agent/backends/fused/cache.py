"""One backend's compiled kernels, by the canonical text of their signatures."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from opwatch_agent.backends.fused.generator import Target, generate
from opwatch_agent.backends.model import Extra
from opwatch_agent.suites.postops.case import Postops
from opwatch_agent.suites.postops.signature import Signature

Program = TypeVar("Program")
_ENOUGH_SECONDS = 10


@dataclass(frozen=True)
class KernelCache(Generic[Program]):
    target: Target
    build: Callable[[str], Program]
    build_afresh: Callable[[str], object]
    """Compiles a text without keeping it anywhere."""
    programs: dict[str, Program] = field(default_factory=dict)

    def programs_for(self, case: Postops) -> list[Program]:
        """One for each stage."""
        keys = [str(Signature.of(stage, case.modes)) for stage in case.stages]
        for key in keys:
            if key not in self.programs:
                # Built from the key alone, so it cannot depend on anything that the key leaves out.
                self.programs[key] = self.build(generate(Signature.parse(key), self.target))
        return [self.programs[key] for key in keys]

    def compile_time(self, case: Postops) -> list[Extra]:
        samples: list[float] = []
        while len(samples) < case.compilations and sum(samples) < _ENOUGH_SECONDS:
            samples.append(self._seconds_to_compile(case))
        return [Extra("compile_time", "s", samples)] if samples else []

    def _seconds_to_compile(self, case: Postops) -> float:
        started = time.perf_counter()
        for stage in case.stages:
            text = generate(Signature.of(stage, case.modes), self.target)
            # Drivers keep caches of their own, and some look only at the preprocessed text.
            self.build_afresh(f"{text}\ntypedef int unseen_{uuid.uuid4().hex};\n")
        return time.perf_counter() - started
