"""What NVIDIA's management library says about cards, where a driver is installed."""

from functools import cache
from typing import Any

from opwatch_agent.host.processor import Slot
from opwatch_agent.suites import Facts

# Clock event reasons: hardware slowdown, and software and hardware thermal slowdown.
_HOT = 0x8 | 0x20 | 0x40
# The software power cap and the power brake.
_POWER_LIMITED = 0x4 | 0x80


def cards() -> list[Slot]:
    slots = []
    for index in range(_ask("nvmlDeviceGetCount") or 0):
        if (handle := _ask("nvmlDeviceGetHandleByIndex", index)) is None:
            continue
        capability = _ask("nvmlDeviceGetCudaComputeCapability", handle)
        pci = _ask("nvmlDeviceGetPciInfo", handle)
        slots.append(
            Slot(
                name=f"CUDA{index}",
                index=index,
                kind="gpu",
                vendor="nvidia",
                model=_ask("nvmlDeviceGetName", handle) or "NVIDIA GPU",
                arch="sm_{}{}".format(*capability) if capability else None,
                uuid=_ask("nvmlDeviceGetUUID", handle),
                pci=pci.busId if pci else None,
            )
        )
    return slots


def environment(uuid: str | None, pci: str | None) -> Facts:
    if (handle := _handle(uuid, pci)) is None:
        return {}
    milliwatts = _ask("nvmlDeviceGetPowerManagementLimit", handle)
    return {
        "driver": _ask("nvmlSystemGetDriverVersion"),
        "card": _ask("nvmlDeviceGetUUID", handle),
        "power": f"{milliwatts / 1000:g} W" if milliwatts else None,
    }


def conditions(uuid: str | None, pci: str | None) -> Facts:
    if (handle := _handle(uuid, pci)) is None:
        return {}
    nvml = _library()
    reasons = _ask("nvmlDeviceGetCurrentClocksEventReasons", handle)
    if reasons is None:
        reasons = _ask("nvmlDeviceGetCurrentClocksThrottleReasons", handle)
    use = _ask("nvmlDeviceGetUtilizationRates", handle)
    return {
        "sm_clock_mhz": _ask("nvmlDeviceGetClockInfo", handle, nvml.NVML_CLOCK_SM),
        "memory_clock_mhz": _ask("nvmlDeviceGetClockInfo", handle, nvml.NVML_CLOCK_MEM),
        "temperature_c": _ask("nvmlDeviceGetTemperature", handle, nvml.NVML_TEMPERATURE_GPU),
        "gpu_busy_percent": use.gpu if use else None,
        "throttled": None if reasons is None else bool(reasons & _HOT),
        "power_limited": None if reasons is None else bool(reasons & _POWER_LIMITED),
    }


def _handle(uuid: str | None, pci: str | None) -> Any:
    # A MIG slice has no clocks or power limit of its own, so its card answers for it.
    whole = uuid and not uuid.startswith("MIG-")
    handle = _ask("nvmlDeviceGetHandleByUUID", uuid) if whole else None
    return _ask("nvmlDeviceGetHandleByPciBusId", pci) if handle is None and pci else handle


def _ask(function: str, *arguments: object) -> Any:
    """The function's answer, or None: each card, driver and binding supports only some of them."""
    if (nvml := _library()) is None:
        return None
    try:
        return getattr(nvml, function)(*arguments)
    except (nvml.NVMLError, AttributeError):
        return None


@cache
def _library() -> Any:
    import pynvml as nvml

    try:
        nvml.nvmlInit()
    except nvml.NVMLError:
        return None
    return nvml
