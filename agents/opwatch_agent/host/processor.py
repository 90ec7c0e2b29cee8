"""A device as a backend offers it, and the host's own processor as one."""

import os
import platform
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_CPUS = Path("/sys/devices/system/cpu")
_CPUINFO = Path("/proc/cpuinfo")
_BOARD = Path("/proc/device-tree/model")
_VENDORS = {
    "GenuineIntel": "intel",
    "AuthenticAMD": "amd",
    "0x41": "arm",
    "0x48": "hisilicon",
    "0x4e": "nvidia",
    "0x51": "qualcomm",
    "0x61": "apple",
    "0xc0": "ampere",
}
# Work is split evenly, so a core much slower than the fastest would hold the others up.
_SLOWEST_USEFUL = 0.8


@dataclass(frozen=True, kw_only=True)
class Slot:
    """One device as one backend sees it. Its UUID or PCI address leads to its stable name."""

    name: str
    """The backend's own word for it: "CPU", "CUDA0", "Vulkan1"."""
    index: int = 0
    """Its position, for the backend to open it by."""
    kind: str
    """One of "cpu", "gpu" and "accelerator". Every slot of kind "cpu" is the host's processor."""
    model: str
    vendor: str | None = None
    arch: str | None = None
    uuid: str | None = None
    pci: str | None = None
    """Such as "0000:01:00.0"."""


def is_mig(model: str) -> bool:
    """Whether this is a slice of an NVIDIA card, as "NVIDIA A100-SXM4-40GB MIG 1g.5gb" is."""
    return "MIG" in model.split()


def nvidia_uuid(model: str, uuid: str) -> str:
    """A UUID as CUDA_VISIBLE_DEVICES and NVML take it."""
    digits = uuid.removeprefix("GPU-").removeprefix("MIG-")
    return f"MIG-{digits}" if is_mig(model) or uuid.startswith("MIG-") else f"GPU-{digits}"


@cache
def host_cpu() -> Slot:
    if sys.platform == "darwin":
        model = _sysctl("machdep.cpu.brand_string")
        vendor = "apple" if model.startswith("Apple") else "intel"
    else:
        model, vendor = describe_cpu(read_system_file(_CPUINFO), read_system_file(_BOARD))
    arch = platform.machine().replace("arm64", "aarch64")
    return Slot(name="CPU", kind="cpu", model=model or arch, vendor=vendor or None, arch=arch)


def describe_cpu(cpuinfo: str, board: str) -> tuple[str, str]:
    """The model and the vendor. ARM kernels name no model, so there the board's name serves."""
    pairs = (line.partition(":") for line in cpuinfo.splitlines())
    fields = {key.strip(): " ".join(value.split()) for key, _, value in pairs}
    maker = fields.get("vendor_id") or fields.get("CPU implementer", "")
    vendor = _VENDORS.get(maker, maker.lower())
    part = f"{vendor} part {fields['CPU part']}" if "CPU part" in fields else ""
    return board or fields.get("model name") or part, vendor


@dataclass(frozen=True)
class Core:
    number: int
    speed: int
    """Comparable only within one host, and 0 where the system does not tell."""
    spare: bool
    """Another hardware thread of a core that is already listed."""


def ranked_cores(cpus: Path = _CPUS, allowed: set[int] | None = None) -> list[Core]:
    """The cores that this process may use, fastest first, with spare hardware threads last."""
    if allowed is None and sys.platform == "darwin" and (cores := _mac_cores()):
        return cores
    if allowed is None:
        linux = sys.platform == "linux"
        allowed = os.sched_getaffinity(0) if linux else set(range(os.cpu_count() or 1))
    speeds = _speeds(cpus, allowed)
    cores, seen = [], set()
    for number in sorted(allowed):
        siblings = read_system_file(cpus / f"cpu{number}/topology/thread_siblings_list") or str(
            number
        )
        cores.append(Core(number, speeds[number], spare=siblings in seen))
        seen.add(siblings)
    return sorted(cores, key=lambda core: (core.spare, -core.speed))


def fast_core_count(cores: list[Core]) -> int:
    """The default number of threads: one for each of the big cores."""
    return sum(not core.spare and core.speed >= _SLOWEST_USEFUL * cores[0].speed for core in cores)


def _mac_cores() -> list[Core]:
    """macOS tells how many cores each performance level has, the fastest first, but not which."""
    levels = int(_sysctl("hw.nperflevels") or 0)
    kinds = []
    for level in range(levels):
        physical, logical = (
            int(_sysctl(f"hw.perflevel{level}.{count}cpu") or 0)
            for count in ("physical", "logical")
        )
        kinds += [(thread >= physical, level) for thread in range(logical)]
    return [
        Core(number, speed=2 ** (levels - level), spare=spare)
        for number, (spare, level) in enumerate(sorted(kinds))
    ]


def _sysctl(name: str) -> str:
    """Empty where this Mac has no such value."""
    command = ["/usr/sbin/sysctl", "-n", name]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def _speeds(cpus: Path, numbers: set[int]) -> dict[int, int]:
    # Capacity allows for the cores' designs, but many kernels report one value for them all.
    for file in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        speeds = {
            number: int(read_system_file(cpus / f"cpu{number}" / file) or 0) for number in numbers
        }
        if len(set(speeds.values())) > 1:
            break
    return speeds


def read_system_file(path: Path) -> str:
    """A small file of /proc, /sys or /etc, or nothing where this system lacks it."""
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""
