"""Turning findings into clues, and putting the likeliest cause first."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from opwatch_agent.explain.added_time import place_of
from opwatch_agent.explain.difference import Difference, FunctionPair
from opwatch_agent.explain.model import CPU_ARCHES
from opwatch_agent.explain.names import identifier, plain_name, short_name
from opwatch_agent.explain.rules import files, instructions, resources
from opwatch_agent.explain.rules.finding import Finding
from opwatch_agent.wire.explanation import Clue, FunctionTime, TimeProfile

_ANY_RULES = (instructions.counts, instructions.loops, instructions.code)
CPU_RULES = (instructions.vector_width, resources.stack_frame, *_ANY_RULES)
GPU_RULES = (resources.kernel_resources, resources.kernel_loads, *_ANY_RULES)

# What nvcc writes to register and launch a kernel changes along with that kernel.
_LAUNCH_GLUE = ("__device_stub_", "__sti____cudaRegister", "__nv_cudaEntityRegister")
# A second finding joins the sentence if it weighs this much.
_WORTH_ADDING = 4
# A smaller share of the time is not worth a mention.
_NOTABLE_SHARE = 0.05
# When this many of a file's functions changed, a new compiler or flag explains more than any one.
_WIDESPREAD = 10
# Scores by kind of evidence. Findings alone give less than 20.
_RAN, _GAINED_BUT_IDENTICAL, _CHANGED_AND_GAINED = 100, 1000, 10_000


@dataclass(frozen=True)
class Ranked:
    pair: FunctionPair
    score: float
    clue: Clue | None
    added_share: float | None


def rank_functions(
    difference: Difference, profile: TimeProfile | None, arch: str | None
) -> list[Ranked]:
    """`arch` is that of the GPU which got slower, if it is known."""
    added = {pair.function.name for pair in difference.changed if pair.change == "added"}
    times = _Times(profile)
    ranked = []
    for pair in difference.changed:
        findings = _findings(pair, added)
        score = sum(finding.weight / 4**place for place, finding in enumerate(findings))
        if not findings:
            # A function that only came or went gives a clue through its callers, if it has any.
            score = -1.0 if pair.after else -2.0
        elif pair.old["loops"] or pair.new["loops"]:
            score += 0.5
        if arch and pair.function.arch.rstrip("af") == arch:
            score += _RAN
        evidence, sentence = times.evidence(pair)
        if not findings and evidence >= _CHANGED_AND_GAINED:
            findings = [Finding(pair.change, "is new" if pair.after else "is gone", 0)]
        clue = _clue(pair, findings, sentence) if findings else None
        ranked.append(Ranked(pair, score + evidence, clue, times.own_share(pair)))
    return sorted(
        ranked, key=lambda entry: (-entry.score, entry.pair.function.name, entry.pair.function.arch)
    )


def clues(difference: Difference, ranked: list[Ranked], profile: TimeProfile | None) -> list[Clue]:
    scored = [*_first_of_each_name(ranked), *_time_clues(profile)]
    # The strongest clue about a function says more than any about its file, so those follow it.
    leading = max((score for score, _ in scored), default=0)
    for file in difference.files:
        pairs = [entry.pair for entry in ranked if entry.pair.file == file.name]
        widespread = sum(pair.change == "changed" for pair in pairs) >= _WIDESPREAD
        for finding in files.findings(file, bool(pairs)):
            score = min(finding.weight, leading - 0.001)
            if finding.weight >= 8:
                first = (
                    widespread or finding.kind == "architectures"
                ) and leading < _GAINED_BUT_IDENTICAL
                score = leading + (1 if first else -0.0001 * (11 - finding.weight))
            scored.append(
                (
                    score,
                    Clue(kind=finding.kind, file=file.name, text=f"{file.name} {finding.phrase}."),
                )
            )
    scored.sort(key=lambda entry: -entry[0])
    # An object file and the library that it is linked into give the same clue.
    distinct: dict[tuple[str | None, str], Clue] = {}
    for _, clue in scored:
        distinct.setdefault((clue.function, clue.text), clue)
    return list(distinct.values())


def _first_of_each_name(ranked: list[Ranked]) -> Iterator[tuple[float, Clue]]:
    """A function's other architectures and instantiations count for less, to leave room."""
    seen = set()
    for entry in ranked:
        if entry.clue:
            story = plain_name(entry.pair.function.name), entry.clue.kind
            yield entry.score / (2 if story in seen else 1), entry.clue
            seen.add(story)


def _findings(pair: FunctionPair, added: Collection[str]) -> list[Finding]:
    if pair.change != "changed" or pair.function.name.startswith(_LAUNCH_GLUE):
        return []
    rules = CPU_RULES if pair.function.arch in CPU_ARCHES else GPU_RULES
    findings = [
        *instructions.calls(pair, added),
        *(finding for rule in rules for finding in rule(pair)),
    ]
    return sorted(findings, key=lambda finding: -finding.weight)


def _clue(pair: FunctionPair, findings: list[Finding], time_sentence: str) -> Clue:
    function, (first, *others) = pair.function, findings
    subject = short_name(function.name)
    if function.arch not in CPU_ARCHES:
        subject += f" on {function.arch}"
    phrase = first.phrase
    others = [other for other in others if other.kind != first.kind]
    if (
        others
        and ", and " not in phrase + others[0].phrase
        and others[0].weight >= min(_WORTH_ADDING, 0.7 * first.weight)
    ):
        phrase += f", and {others[0].phrase}"
    return Clue(
        kind=first.kind,
        function=function.name,
        file=pair.file,
        arch=function.arch,
        text=f"{subject} {phrase}. {time_sentence}".strip(),
    )


def _time_clues(profile: TimeProfile | None) -> Iterator[tuple[float, Clue]]:
    """Time that went into code which did not change, or is not ours."""
    if not profile:
        return
    for time in profile.functions:
        share = time.added_share or 0
        if time.code == "changed" or share < 2 * _NOTABLE_SHARE:
            continue
        subject = short_name(time.name) if time.name else f"Unnamed code in {time.file}"
        if time.code == "outside":
            where = f"{subject} in {time.file}" if time.name else f"Code in {time.file}"
            text = f"{where}, outside the artifacts, {_takes(share, profile)}."
        elif time.code == "identical":
            text = (
                f"{subject} {_takes(share, profile)}, but its code is identical: it may run a "
                "different number of times, on other data, or at another address."
            )
        elif time.name:
            text = f"{subject} {_takes(share, profile)}, and its code was not compared."
        else:
            text = f"{subject} {_takes(share, profile)}."
        clue = Clue(kind=f"time_{time.code}", function=time.name, file=time.file, text=text)
        yield _GAINED_BUT_IDENTICAL * (1 + share), clue


def _takes(share: float, profile: TimeProfile) -> str:
    if profile.saved:
        return f"accounts for {share:.0%} of the time saved"
    return f"takes {share:.0%} of the added time"


class _Times:
    """What a profile says about each changed function."""

    def __init__(self, profile: TimeProfile | None) -> None:
        self._profile = profile
        times = profile.functions if profile else []
        self._by_place = {(time.file, time.name): time for time in times}
        self._gainers = [time for time in times if (time.added_share or 0) >= _NOTABLE_SHARE]

    def own_share(self, pair: FunctionPair) -> float | None:
        time = self._own(pair)
        return time.added_share if time else None

    def evidence(self, pair: FunctionPair) -> tuple[float, str]:
        """What the samples add to its score, and a sentence on them."""
        profile = self._profile
        # Samples are counted by name, so they say nothing about one unnamed function.
        if not profile or pair.function.arch not in CPU_ARCHES or not pair.function.is_named:
            return 0, ""
        time = self._own(pair)
        own = (time.added_share or 0) if time else 0
        called = [gainer for gainer in self._gainers if self._is_callee(gainer, pair)]
        sentences = [f"It {_takes(own, profile)}."] if own >= _NOTABLE_SHARE else []
        for gainer in called[:1]:
            callee = short_name(gainer.name or "")
            sentences.append(
                f"It calls {callee}, which {_takes(gainer.added_share or 0, profile)}."
            )
        if sentences:
            # A caller answers for its callee's time only if that callee is new or unchanged.
            passed_on = sum(
                gainer.added_share or 0
                for gainer in called
                if not self._explains_itself(gainer, pair)
            )
            if own + passed_on >= _NOTABLE_SHARE:
                return _CHANGED_AND_GAINED * (1 + own + 1.01 * passed_on), " ".join(sentences)
            return _RAN, " ".join(sentences)
        if not time:
            return 0, "No sample fell in it."
        if time.added_share is not None:
            return _RAN, f"Its own time did not {'fall' if profile.saved else 'grow'} by much."
        share = time.after / (profile.after or 1)
        return _RAN * (1 + 8 * share), f"It takes {share:.0%} of the bench's time."

    def _own(self, pair: FunctionPair) -> FunctionTime | None:
        return self._by_place.get(place_of(pair.file, pair.function.name))

    def _is_callee(self, time: FunctionTime, pair: FunctionPair) -> bool:
        if not time.name or time is self._own(pair) or pair.change != "changed":
            return False
        callees = pair.new.calls.keys() | pair.old.calls.keys()
        if time.code != "outside":
            return time.name in callees
        # The C library runs a variant for the processor, such as __expf_fma for expf.
        words = f"_{identifier(time.name)}_"
        return any(f"_{identifier(name).strip('_')}_" in words for name in callees)

    def _explains_itself(self, callee: FunctionTime, caller: FunctionPair) -> bool:
        in_both = callee.name in caller.old.calls and callee.name in caller.new.calls
        return callee.code == "changed" and in_both
