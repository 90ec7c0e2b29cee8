"""Showing a command only the chosen cards, which CUDA, HIP and Vulkan each number differently."""

import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from opwatch_agent.host.names import Card, bare_uuid
from opwatch_agent.host.processor import nvidia_uuid, read_system_file

_KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_VULKAN_SECONDS = 30


def variables(cards: Sequence[Card]) -> dict[str, str]:
    """A runtime that cannot drive any of the cards is shown none."""
    nvidia = [card for card in cards if _vendor(card) in ("nvidia", None)]
    amd = [card for card in cards if _vendor(card) == "amd"]
    cuda = [nvidia_uuid(card.model, card.uuid) if card.uuid else str(card.index) for card in nvidia]
    shown = {
        "CUDA_VISIBLE_DEVICES": ",".join(cuda),
        "GGML_VK_VISIBLE_DEVICES": _numbers(cards, _vulkan_cards() if cards else []),
    }
    if (hip_cards := _hip_cards()) or amd:
        # HIP takes an empty variable for an unset one, and then reads CUDA's.
        shown["HIP_VISIBLE_DEVICES"] = _numbers(amd, hip_cards) or "-1"
    return shown


def _vendor(card: Card) -> str | None:
    """ggml names no vendor, but the card's PCI numbers do."""
    by_chip = {"10de": "nvidia", "1002": "amd"}
    return card.vendor or (by_chip.get(card.chip[:4], "other") if card.chip else None)


def _numbers(cards: Sequence[Card], listed: Sequence[Sequence[str]]) -> str:
    """Each card's place in a runtime's list, which has the addresses of each card that it offers.

    Where the card or the runtime tells no address, the card's `index` in devices.toml stands.
    """
    numbers = []
    for card in cards:
        addresses = {card.pci, card.uuid and bare_uuid(card.uuid)} - {None}
        if addresses and any(listed):
            numbers += [n for n, known in enumerate(listed) if addresses.intersection(known)][:1]
        else:
            numbers.append(card.index)
    return ",".join(map(str, numbers))


def _hip_cards() -> list[list[str]]:
    """HIP counts the nodes of AMD's kernel driver that are cards, and that it may read."""
    cards = []
    for node in sorted(_KFD_NODES.glob("*"), key=lambda path: int(path.name)):
        lines = read_system_file(node / "properties").splitlines()
        properties = {key: int(value) for key, value in map(str.split, lines)}
        if properties.get("simd_count"):
            domain, place = properties.get("domain", 0), properties["location_id"]
            cards.append([f"{domain:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}"])
    return cards


@cache
def _vulkan_cards() -> list[list[str]]:
    """Asked in a process of its own, since Vulkan loads every driver."""
    command = [sys.executable, "-I", str(Path(__file__).with_name("vulkan_cards.py"))]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=_VULKAN_SECONDS)
    except subprocess.TimeoutExpired:
        return []
    return [line.split()[1:] for line in listing.stdout.splitlines() if line.startswith("card")]
