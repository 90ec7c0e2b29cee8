"""A device's environment, which seldom changes, and its conditions, which vary."""

import platform
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import psutil

from opwatch_agent import __version__
from opwatch_agent.host import nvml
from opwatch_agent.host.devices import HostDevice
from opwatch_agent.host.names import Card
from opwatch_agent.host.processor import read_system_file
from opwatch_agent.suites import Facts

BUSY_PERCENT = 20
HOT_CELSIUS = 85
_WATCHED_SECONDS = 0.25
# A lower reading is in the wrong unit: on an Apple M4, psutil 7.2 gives 4 MHz for 4 GHz.
_SLOWEST_CLOCK_MHZ = 50
_GOVERNOR = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
_CPU_SENSORS = ("coretemp", "k10temp", "zenpower", "cpu", "soc")


def environment(device: HostDevice) -> Facts:
    cards = [_known(_card_environment(card)) for card in device.cards]
    # A set's cards may differ, and a change in any of them starts an epoch.
    joined: Facts = {
        key: ", ".join(dict.fromkeys(str(facts[key]) for facts in cards if key in facts))
        for keys in cards
        for key in keys
    }
    host: Facts = {
        "os": _operating_system(),
        "kernel": platform.release(),
        "python": platform.python_version(),
        "agent": __version__,
    }
    return host | joined


def conditions(device: HostDevice) -> Facts:
    """The readings of this moment. For a set, the worst of its cards'."""
    return worst([_optional(_load), *map(_card_conditions, device.cards)])


def worst(readings: Iterable[Facts]) -> Facts:
    """Of several readings, the lowest of each clock and the highest of everything else."""
    values: dict[str, list[float]] = {}
    for reading in readings:
        for key, value in reading.items():
            if isinstance(value, int | float):
                values.setdefault(key, []).append(value)
    return {key: (min if key.endswith("_mhz") else max)(seen) for key, seen in values.items()}


def disturbances(device: HostDevice) -> Sequence[str]:
    """Why this is a bad moment to measure: nothing, unless the device is busy or hot."""
    now = conditions(device)
    busy = now.get("gpu_busy_percent")
    if device.cards[0].kind == "cpu":
        busy = _optional(lambda: {"busy": psutil.cpu_percent(_WATCHED_SECONDS)}).get("busy")
    reasons = []
    if isinstance(busy, int | float) and busy > BUSY_PERCENT:
        reasons.append(f"{busy:.0f}% busy")
    if isinstance(heat := now.get("temperature_c"), int | float) and heat >= HOT_CELSIUS:
        reasons.append(f"at {heat:.0f} °C")
    if now.get("throttled"):
        reasons.append("throttled")
    return reasons


def _card_environment(card: Card) -> Facts:
    if card.kind == "cpu":
        return {"power": read_system_file(_GOVERNOR) or None}
    return {"card": card.uuid} | _known(nvml.environment(card.uuid, card.pci))


def _card_conditions(card: Card) -> Facts:
    if card.kind != "cpu":
        return _optional(lambda: nvml.conditions(card.uuid, card.pci))
    return _optional(_cpu_clock) | _optional(_cpu_temperature)


def _optional(read: Callable[[], Facts]) -> Facts:
    """Systems fail to tell these facts in many ways, and none of them may stop a run."""
    try:
        return read()
    except Exception:
        return {}


def _load() -> Facts:
    return {"load": round(psutil.getloadavg()[0], 2)}


def _cpu_clock() -> Facts:
    clock = psutil.cpu_freq()
    mhz = round(clock.current) if clock else 0
    return {"cpu_clock_mhz": mhz} if mhz >= _SLOWEST_CLOCK_MHZ else {}


def _cpu_temperature() -> Facts:
    return worst(
        {"temperature_c": round(sensor.current)}
        for chip, sensors in psutil.sensors_temperatures().items()
        if chip.lower().startswith(_CPU_SENSORS)
        for sensor in sensors
    )


def _operating_system() -> str:
    try:
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        mac = platform.mac_ver()[0]
        return f"macOS {mac}" if mac else platform.system()


def _known(facts: Facts) -> Facts:
    return {key: value for key, value in facts.items() if value is not None}
