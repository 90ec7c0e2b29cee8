"""The system's counters of energy and memory: RAPL, NVML and Linux's peak resident size."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

POWERCAP = Path("/sys/class/powercap")
_PROCESS = Path("/proc/self")
_POLL_SECONDS = 0.005


class UnavailableError(Exception):
    """A counter is absent or cannot be read. The message says why."""


@dataclass(frozen=True)
class _Counter:
    read: Callable[[], int]
    joules_per_count: float
    modulus: int
    """The count at which it wraps around to 0."""


class EnergyMeter:
    """The energy of some cards, named by UUID, or without any that of the processor's packages."""

    def __init__(self, cards: Sequence[str]) -> None:
        self._counters = [_card_energy(uuid) for uuid in cards] or _package_energy()
        self._counts = [counter.read() for counter in self._counters]
        self._joules = 0.0

    def joules(self) -> float:
        """Since the meter was made. RAPL wraps within minutes, and must be read more often."""
        for index, counter in enumerate(self._counters):
            count = counter.read()
            self._joules += (
                (count - self._counts[index]) % counter.modulus * counter.joules_per_count
            )
            self._counts[index] = count
        return self._joules


@contextlib.contextmanager
def polling(
    read: Callable[[], float], period: float = _POLL_SECONDS
) -> Iterator[list[tuple[float, float]]]:
    """Gives the time and the value of the first reading, and of each that differs from the last."""
    readings = [(time.monotonic(), read())]
    done = threading.Event()

    def take_reading() -> None:
        if (value := read()) != readings[-1][1]:
            readings.append((time.monotonic(), value))

    def poll() -> None:
        # A counter that stays unreadable is reported by the last reading.
        while not done.wait(period):
            with contextlib.suppress(UnavailableError):
                take_reading()

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield readings
    finally:
        done.set()
        thread.join()
    take_reading()


def card_memory(cards: Sequence[str]) -> int:
    """The bytes that all processes use on these cards."""
    used = 0
    for uuid in cards:
        memory = (ctypes.c_ulonglong * 3)()  # nvmlMemory_t: total, free and used
        _ask_nvml("nvmlDeviceGetMemoryInfo", _card(uuid), memory)
        used += memory[2]
    return used


def reset_peak_resident_size() -> None:
    """Give freed memory back to the system, and start this process's peak anew from there."""
    gc.collect()
    # Only glibc has the function, and only glibc keeps so much.
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))
    try:
        (_PROCESS / "clear_refs").write_text("5")
    except OSError as error:
        raise UnavailableError(f"{error.filename} cannot be written: {error.strerror}") from None


def peak_resident_size() -> int:
    peak = re.search(rb"^VmHWM:\s*(\d+) kB", (_PROCESS / "status").read_bytes(), re.MULTILINE)
    if not peak:
        raise UnavailableError("this system does not record a process's peak")
    return int(peak[1]) << 10


def _package_energy() -> list[_Counter]:
    """RAPL counts microjoules up to `max_energy_range_uj`, and is updated every millisecond.

    A package's zone includes those of its cores, `psys` includes the packages, and
    `intel-rapl-mmio` repeats them. AMD's processors have the same names.
    """
    zones = [
        zone
        for zone in sorted(POWERCAP.glob("intel-rapl:*"))
        if _read_zone(zone / "name").startswith("package")
    ]
    if not zones:
        raise UnavailableError(f"this host has no RAPL counter in {POWERCAP}")

    def counter(zone: Path) -> _Counter:
        highest = int(_read_zone(zone / "max_energy_range_uj"))
        return _Counter(lambda: int(_read_zone(zone / "energy_uj")), 1e-6, highest + 1)

    return [counter(zone) for zone in zones]


def _read_zone(file: Path) -> str:
    try:
        return file.read_text()
    except OSError as error:
        hint = ". Linux lets only root read it, until its mode is changed."
        reason = f"{error.strerror}{hint if isinstance(error, PermissionError) else ''}"
        raise UnavailableError(f"{file} cannot be read: {reason}") from None


def _card_energy(uuid: str) -> _Counter:
    """NVML counts millijoules in 64 bits since the driver was loaded, on Volta and later.

    It documents no rate of updates. They can be a tenth of a second apart.
    """

    def read() -> int:
        count = ctypes.c_ulonglong()
        _ask_nvml("nvmlDeviceGetTotalEnergyConsumption", _card(uuid), ctypes.byref(count))
        return count.value

    return _Counter(read, 1e-3, 2**64)


@functools.cache
def _card(uuid: str) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    _ask_nvml("nvmlInit_v2")
    _ask_nvml("nvmlDeviceGetHandleByUUID", uuid.encode(), ctypes.byref(handle))
    return handle


def _ask_nvml(function: str, *arguments: object) -> None:
    nvml = _nvml()
    if status := getattr(nvml, function)(*arguments):
        raise UnavailableError(f"{function} answers: {nvml.nvmlErrorString(status).decode()}")


@functools.cache
def _nvml() -> ctypes.CDLL:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        raise UnavailableError("it needs an NVIDIA card, and NVML is not installed") from None
    nvml.nvmlErrorString.restype = ctypes.c_char_p
    return nvml
