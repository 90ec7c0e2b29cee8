"""Why two builds differ in speed: what `opwatch-agent explain` prints and the server stores."""

from typing import Annotated, Literal

from pydantic import Field

from opwatch_agent.wire.fields import Document, Number, Size, Text

# The most that the server stores for one explanation, as JSON.
MOST_EXPLANATION_BYTES = 512 * 1024

_Figure = Annotated[int, Field(ge=0, lt=2**64)]


class Clue(Document):
    """Evidence, not proof. A clue about a whole file has no `function`."""

    kind: Text
    function: Text | None = None
    file: Text
    arch: Text | None = None
    text: Text


class CodeLine(Document):
    """One row of two listings side by side. A side is null where it has no such line."""

    mark: Literal["same", "changed", "gap"]
    """A gap stands for lines that are left out."""
    before: Text | None = None
    after: Text | None = None


class ChangedFunction(Document):
    name: Text
    file: Text
    arch: Text
    change: Literal["changed", "added", "removed"]
    before: dict[Text, _Figure] | None
    after: dict[Text, _Figure] | None
    """Figures by name, such as `instructions`, `registers` and `stack`."""
    added_share: Number | None = None
    """Its share of the added time, if the builds were sampled."""
    code: list[CodeLine] = Field(default_factory=list)

    def moved_figures(self) -> list[tuple[str, int, int]]:
        """Each figure that differs, in words, with both values. The length comes first."""
        if self.before is None or self.after is None:
            return []
        figures = [
            (name.replace("_", " "), self.before.get(name, 0), self.after.get(name, 0))
            for name in self.before | self.after
        ]
        return sorted((figure for figure in figures if figure[1] != figure[2]), key=_prominence)


def _prominence(figure: tuple[str, int, int]) -> tuple[bool, float, int]:
    name, before, after = figure
    moved = abs(after - before)
    return name != "instructions", -moved / (max(abs(before), abs(after)) + 2), -moved


class FunctionTime(Document):
    name: Text | None
    """Null for the code of a file that has no name there."""
    file: Text
    code: Literal["changed", "identical", "outside", "unknown"]
    """`outside` is not among the artifacts, and `unknown` is among them but was not compared."""
    before: Size
    after: Size
    """Seconds of processor time in one run of the bench."""
    added_share: Number | None
    """Null if the samples show no difference in time."""


class TimeProfile(Document):
    functions: list[FunctionTime]
    """Those that gained the most come first."""
    before: Size
    after: Size
    saved: bool = False
    """The new build is the faster, so each `added_share` is a share of the time saved."""
    note: Text = ""


class ChangedFile(Document):
    """A file that the commits between the two builds changed."""

    path: Text
    functions: list[Text] = Field(default_factory=list)
    """The changed functions that it holds."""
    added: int | None = None
    removed: int | None = None
    """Counts of lines. Null for a binary file."""
    patch: Text | None = None
    """Only if the watch file has `show_source = true`."""


class Explanation(Document):
    clues: list[Clue]
    functions: list[ChangedFunction]
    """Both lists are ranked, the likeliest cause first."""
    unchanged: _Figure
    warnings: list[Text]
    summary: Text = ""
    """How many functions differ, as a sentence."""
    profile: TimeProfile | None = None
    base: Text | None = None
    head: Text | None = None
    files: list[ChangedFile] = Field(default_factory=list)
    more_files: int = 0
    """How many changed files are left out of `files`."""

    def fits(self) -> bool:
        """Whether a server would store it."""
        return len(self.model_dump_json(exclude_defaults=True).encode()) <= MOST_EXPLANATION_BYTES

    def leading(self) -> str:
        """The one sentence for a report or a message."""
        return self.clues[0].text if self.clues else self.summary
