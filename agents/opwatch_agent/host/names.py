"""devices.toml, which gives each processor and card one name, whatever backend drives it."""

import hashlib
import itertools
import re
import socket
import tomllib
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

import filelock
import tomlkit
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from opwatch_agent.errors import AgentError
from opwatch_agent.home import agent_home
from opwatch_agent.host.processor import Slot, host_cpu, is_mig, read_system_file
from opwatch_agent.wire.fields import Key

_NEW_FILE = """\
# The names under which this host's devices report. Change a `name` as you like: the results that
# follow start new series. To measure several cards as one device, add a line to [sets]:
#   both = ["lab3-b200-0", "lab3-b200-1"]
version = 1

[sets]
"""
_SAYS_NOTHING = re.compile(
    r"\(.*?\)|@.*|\b(nvidia|geforce|amd|intel|apple|core|cpu|processor|\d+-core|with .*)\b"
)


class Card(BaseModel):
    """One entry of the file: a card, or a host's processor."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Key
    kind: str
    model: str
    vendor: str | None = None
    arch: str | None = None
    uuid: str | None = None
    pci: str | None = None
    chip: str | None = None
    """The PCI vendor and device numbers, on which backends agree even where their names do not."""
    index: int = 0
    host: str = ""
    machine: str = ""

    def is_local(self) -> bool:
        """Hosts may share a home folder. Either of the two marks may change, but not both."""
        return self.host == host_name() or self.machine == _machine()


class Names(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    version: Literal[1] = 1
    sets: dict[Key, Annotated[list[str], Field(min_length=1)]] = Field(default_factory=dict)
    device: dict[str, Card] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _names_are_sound(self) -> Self:
        cards = [card.name for card in self.device.values()]
        names = [*cards, *self.sets]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two devices are named {twice[0]!r}")
        for name, members in self.sets.items():
            if unknown := [member for member in members if member not in cards]:
                raise ValueError(f"the set {name!r} holds {unknown[0]!r}, which names no device")
        return self


def names_file() -> Path:
    return agent_home() / "devices.toml"


def host_name() -> str:
    return socket.gethostname().partition(".")[0]


def read_names() -> Names:
    return _read(names_file())[1]


def name_slots(slots: Sequence[Slot]) -> list[Card]:
    """The entry for each of one backend's slots. Those seen for the first time are written down."""
    path = names_file()
    with filelock.FileLock(path.with_suffix(".lock")):
        text, names = _read(path)
        entries = dict(names.device)
        seen = [_describe(host_cpu() if slot.kind == "cpu" else slot) for slot in slots]
        cards = []
        for card, key in zip(seen, _match(seen, entries), strict=True):
            if key is None and card.kind == "cpu":
                # A backend may offer the one processor in several slots.
                key = _match([card], entries)[0]
            if key is None:
                key = _unused(card.uuid or f"{card.host}/{card.pci or card.kind}", entries)
                taken = {*names.sets, *(entry.name for entry in entries.values())}
                name = _unused(f"{card.host}-{_slug(card)}", taken, numbered=card.kind != "cpu")
                entries[key] = card.model_copy(update={"name": name})
            elif card.uuid or card.pci:
                # The card may have moved to another socket, or another one have taken its place.
                learned = card.model_dump(include={"uuid", "pci", "chip"}, exclude_none=True)
                entries[key] = entries[key].model_copy(update=learned)
            cards.append(entries[key])
        if entries != names.device:
            draft = path.with_suffix(".new")
            draft.write_text(_rewritten(text, names.device, entries), encoding="utf-8")
            draft.replace(path)
    return cards


def _rewritten(text: str, old: Mapping[str, Card], new: Mapping[str, Card]) -> str:
    """The file with what has changed, and with the user's comments and order as they were."""
    document = tomlkit.parse(text)
    table = document.setdefault("device", tomlkit.table(is_super_table=True))
    for key, card in new.items():
        fields = card.model_dump(exclude_none=True)
        if key in old:
            table[key].update({k: v for k, v in fields.items() if v != getattr(old[key], k)})
        else:
            table[key] = fields
    return tomlkit.dumps(document)


def _read(path: Path) -> tuple[str, Names]:
    try:
        text = path.read_text(encoding="utf-8-sig") if path.exists() else _NEW_FILE
        return text, Names.model_validate(tomllib.loads(text))
    except ValidationError as error:
        first = error.errors()[0]
        place = [".".join(map(str, first["loc"]))] if first["loc"] else []
        cause = ": ".join([*place, first["msg"].removeprefix("Value error, ")])
    except ValueError as error:
        cause = str(error)
    raise AgentError(
        f"{path}: {cause}", "Mend the file. If you delete it, the names are made anew."
    )


def _describe(slot: Slot) -> Card:
    pci = ("0000:" + slot.pci.lower())[-12:] if slot.pci else None
    ids = [read_system_file(Path(f"/sys/bus/pci/devices/{pci}", f)) for f in ("vendor", "device")]
    return Card(
        name=slot.name,
        kind=slot.kind,
        model=slot.model,
        vendor=slot.vendor,
        arch=slot.arch,
        uuid=slot.uuid,
        pci=pci,
        chip=":".join(ids).replace("0x", "") if all(ids) else None,
        index=slot.index,
        host=host_name(),
        machine=_machine(),
    )


def _match(seen: Sequence[Card], entries: dict[str, Card]) -> list[str | None]:
    """Each card's key, by the strongest evidence first. No entry serves two cards."""
    keys: list[str | None] = [None] * len(seen)
    for same in (_same_uuid, _same_socket, _same_model):
        for position, card in enumerate(seen):
            free = (key for key, entry in entries.items() if key not in keys and same(card, entry))
            keys[position] = keys[position] or next(free, None)
    return keys


def bare_uuid(uuid: str) -> str:
    """A UUID's digits, on which every backend agrees."""
    return re.sub(r"^(gpu|mig)-|-", "", uuid.lower())


def _same_uuid(card: Card, entry: Card) -> bool:
    first, second = bare_uuid(card.uuid or ""), bare_uuid(entry.uuid or "")
    return bool(first) and first == second and entry.is_local()


def _same_socket(card: Card, entry: Card) -> bool:
    alike = card.chip == entry.chip if card.chip and entry.chip else _slug(card) == _slug(entry)
    if is_mig(card.model) or is_mig(entry.model):
        # The slices of a card all have its address, so only their UUIDs tell them apart.
        alike = _slug(card) == _slug(entry) and not (card.uuid and entry.uuid)
    return bool(card.pci) and card.pci == entry.pci and alike and entry.is_local()


def _same_model(card: Card, entry: Card) -> bool:
    """Where nothing tells two cards of one model apart, they pair up in order."""
    told_apart = (card.pci and entry.pci) or (card.uuid and entry.uuid)
    alike = (card.kind == "cpu") == (entry.kind == "cpu") and _slug(card) == _slug(entry)
    return alike and not told_apart and entry.is_local()


def _slug(card: Card) -> str:
    words = re.findall(r"[a-z0-9]+", _SAYS_NOTHING.sub(" ", card.model.lower()))
    return "-".join(words) or card.kind


def _unused(stem: str, taken: Container[str], numbered: bool = False) -> str:
    candidates = (f"{stem}-{n}" if n or numbered else stem for n in itertools.count())
    return next(candidate for candidate in candidates if candidate not in taken)


def _machine() -> str:
    # The id itself is meant to stay on its machine.
    identity = read_system_file(Path("/etc/machine-id"))
    return hashlib.sha256(f"opwatch {identity}".encode()).hexdigest()[:12]
