"""A named device, and finding the one that the user means."""

from collections.abc import Mapping
from dataclasses import dataclass

from opwatch_agent.errors import AgentError
from opwatch_agent.host import nvml, visibility
from opwatch_agent.host.names import Card, host_name, name_slots, names_file, read_names
from opwatch_agent.host.processor import Slot, host_cpu
from opwatch_agent.wire import Device


@dataclass(frozen=True)
class HostDevice:
    """One processor or card, or a set of cards from devices.toml."""

    name: str
    cards: tuple[Card, ...]

    @classmethod
    def of(cls, card: Card) -> "HostDevice":
        return cls(card.name, (card,))

    def document(self) -> Device:
        first = self.cards[0]
        models = [card.model for card in self.cards]
        several = len(models) > 1 and len(set(models)) == 1
        return Device(
            name=self.name,
            host=host_name(),
            kind=first.kind,
            vendor=first.vendor,
            model=f"{len(models)}× {first.model}" if several else " + ".join(models),
            arch=first.arch,
        )

    def visibility(self) -> dict[str, str]:
        """The variables under which a command sees this device's cards and no others."""
        cards = [card for card in self.cards if card.kind != "cpu"]
        return {"OPWATCH_DEVICE": self.name} | visibility.variables(cards)


def find_device(word: str | None = None) -> HostDevice:
    """The device with this name, slot or index, without opening a backend. By default, the CPU."""
    slots = [host_cpu(), *nvml.cards()]
    offered = dict(zip(slots, name_slots(slots), strict=True))
    known = known_devices()
    if word in known:
        return known[word]
    if slot := pick(word or "CPU", offered):
        return HostDevice.of(offered[slot])
    raise AgentError(
        f"this host has no device {word!r}; it has: {', '.join(known)}",
        f"`opwatch-agent devices` looks for more, and writes their names to {names_file()}",
    )


def known_devices() -> dict[str, HostDevice]:
    """What devices.toml lists for this host, sets included."""
    names = read_names()
    cards = {card.name: card for card in names.device.values() if card.is_local()}
    return {name: HostDevice.of(card) for name, card in cards.items()} | {
        name: HostDevice(name, tuple(cards[member] for member in members))
        for name, members in names.sets.items()
        if cards.keys() >= set(members)
    }


def pick(word: str, offered: Mapping[Slot, Card]) -> Slot | None:
    """The slot that a name, a slot's own name or an index means. An index counts cards if any."""
    named = [slot for slot, card in offered.items() if card.name == word]
    named += [slot for slot in offered if slot.name.lower() == word.lower()]
    named += [slot for slot in offered if slot.kind == word.lower() == "cpu"]
    counted = [slot for slot in offered if slot.kind != "cpu"] or list(offered)
    named += [slot for index, slot in enumerate(counted) if str(index) == word]
    return named[0] if named else None
