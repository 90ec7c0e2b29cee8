"""What the agent and its child process say to each other, one JSON document a line."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from opwatch_agent.host.processor import Slot
from opwatch_agent.suites import Facts, Options
from opwatch_agent.wire import Result


class Request(BaseModel):
    """Without a slot it asks what the backend offers. With one, it asks for measurements."""

    backend: str
    lib: Path | None = None
    slot: Slot | None = None
    suites: list[str] = []
    options: Options = Options()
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
    libraries: list[Path]


class Fault(BaseModel):
    """The child's last message. After a fault its device may be unusable, so it does not go on."""

    kind: Literal["fault"] = "fault"
    message: str
    hint: str = ""


Message = Offer | Plan | Alive | Measured | Fault
MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="kind")])
