"""What the agent and its child process say to each other, one JSON document a line."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from opwatch_agent.host.processor import Slot
from opwatch_agent.suites import Facts, Options
from opwatch_agent.wire import Result, Status


@dataclass(frozen=True)
class Selection:
    """Which cases are wanted, and what of them beside their time."""

    patterns: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    list_only: bool = False
    """Name the cases, and measure none."""


class Request(BaseModel):
    """Without a slot it asks what the backend offers. With one, it asks for measurements."""

    backend: str
    lib: Path | None = None
    slot: Slot | None = None
    suites: list[str] = []
    options: Options = Options()
    selection: Selection = Selection()
    cards: list[str] = []
    """The UUIDs of the cards whose counters are read."""
    first: int = 0
    """How many cases earlier children have dealt with."""


class Offer(BaseModel):
    kind: Literal["offer"] = "offer"
    slots: list[Slot]
    suites: list[str]


class Plan(BaseModel):
    kind: Literal["plan"] = "plan"
    cases: list[Result]
    environment: Facts


class Alive(BaseModel):
    kind: Literal["alive"] = "alive"


class Measured(BaseModel):
    kind: Literal["measured"] = "measured"
    results: list[Result]
    libraries: list[Path] = []
    warnings: list[str] = []


class Fault(BaseModel):
    """The child's last message. After a fault its device may be unusable, so it does not go on."""

    kind: Literal["fault"] = "fault"
    message: str
    hint: str = ""
    status: Status = "failed"
    """What becomes of the cases that it ends."""
    is_mistake: bool = False
    """The benchmarks are declared wrongly, which is an error and not a finding."""

    def __str__(self) -> str:
        return f"{self.message}\n  {self.hint}" if self.hint else self.message


Message = Offer | Plan | Alive | Measured | Fault
MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="kind")])
