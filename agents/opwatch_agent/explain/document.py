"""Explaining two builds: reading them, comparing them, and writing the result down."""

import gc
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

from opwatch_agent.explain import added_time, artifacts, ranking
from opwatch_agent.explain.added_time import Sampled
from opwatch_agent.explain.artifacts import Files
from opwatch_agent.explain.difference import Difference, FunctionPair, compare
from opwatch_agent.explain.model import CPU_ARCHES
from opwatch_agent.explain.side_by_side import code_lines
from opwatch_agent.wire.explanation import ChangedFunction, CodeLine, Explanation
from opwatch_agent.wire.text import counted, printable

DEFAULT_CLUES = 5
_MOST_TIMES = 15


@dataclass(frozen=True)
class Detail:
    """How much to write down."""

    clues: int = DEFAULT_CLUES
    # Only the functions whose names hold this text.
    function: str | None = None
    functions: int | None = None
    # How many of the first functions come with their code, and with how many lines.
    with_code: int | None = 0
    code_lines: int | None = None


def explain(
    old: Files,
    new: Files,
    detail: Detail,
    sampled: Sampled | None = None,
    warnings: tuple[str, ...] = (),
    arch: str | None = None,
) -> Explanation:
    """`arch` is that of the GPU in question, whose kernels then rank first."""
    problems = list(warnings)
    with _without_cycle_collection():
        files, files_left_out = artifacts.read_pairs(old, new, problems)
        difference = compare(files)
    profile = added_time.profile(sampled, difference) if sampled else None
    ranked = ranking.rank_functions(difference, profile, arch)
    clues = ranking.clues(difference, ranked, profile)
    summary = _summary(difference, files_left_out)
    if (text := detail.function) is not None:
        ranked = [entry for entry in ranked if text in entry.pair.function.name]
        clues = [clue for clue in clues if text in (clue.function or "")]
        if not ranked:
            problems.append(_why_no_match(text, difference))
    functions = [
        _describe(entry, detail, detail.with_code is None or place < detail.with_code)
        for place, entry in enumerate(ranked[: detail.functions])
    ]
    for file in difference.files:
        phrases = (phrase for code in (file.before, file.after) if code for phrase in code.warnings)
        problems += [f"{file.name} {phrase}." for phrase in dict.fromkeys(phrases)]
    return Explanation(
        clues=clues[: detail.clues],
        functions=functions,
        unchanged=len(difference.unchanged),
        warnings=[printable(problem) for problem in problems],
        summary=summary,
        profile=profile
        and profile.model_copy(update={"functions": profile.functions[:_MOST_TIMES]}),
    )


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Reading makes millions of tuples and no cycles, and the collector would visit them all."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _describe(entry: ranking.Ranked, detail: Detail, with_code: bool) -> ChangedFunction:
    pair = entry.pair
    code: list[CodeLine] = []
    if with_code:
        lines = code_lines(pair)
        code = list(islice(lines, detail.code_lines))
        code += [CodeLine(mark="gap")] if next(lines, None) and code[-1].mark != "gap" else []
    return ChangedFunction(
        name=pair.function.name,
        file=pair.file,
        arch=pair.function.arch,
        change=pair.change,
        before=pair.old.as_dict(pair.new) if pair.before else None,
        after=pair.new.as_dict(pair.old) if pair.after else None,
        added_share=entry.added_share,
        code=code,
    )


def _summary(difference: Difference, files_left_out: bool) -> str:
    if not difference.changed and not difference.unchanged:
        return "No function could be compared."
    incomplete = files_left_out or any(
        code.warnings for file in difference.files for code in (file.before, file.after) if code
    )
    compared = " that could be compared" if incomplete else ""
    if not difference.changed:
        return f"None of the {counted(len(difference.unchanged), 'function')}{compared} changed."
    changes = Counter(pair.change for pair in difference.changed)
    total = counted(changes["changed"] + len(difference.unchanged), "function")
    parts = [f"{changes['changed']:,} of {total}{compared} changed"]
    for change in ("added", "removed"):
        if count := changes[change]:
            parts.append(f"{count:,} {'was' if count == 1 else 'were'} {change}")
    sentence = ", ".join(parts) + "."
    kernels = {pair.function.name for pair in difference.changed if _is_kernel(pair)}
    if len(kernels) == 1 and any(map(_is_kernel, difference.unchanged)):
        sentence += f" No other kernel{compared} changed."
    return sentence


def _is_kernel(pair: FunctionPair) -> bool:
    return pair.function.arch not in CPU_ARCHES


def _why_no_match(text: str, difference: Difference) -> str:
    if same := sum(text in pair.function.name for pair in difference.unchanged):
        return f"{counted(same, 'function')} with {text!r} in the name did not change."
    return f"No function has {text!r} in its name."
