"""How much processor time and memory this process may use, inside a container too."""

import math
from collections.abc import Iterator
from pathlib import Path

import psutil

from opwatch_agent.host.processor import read_system_file

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# The limit, the use and the page cache that can be dropped, in cgroup v2 and in v1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def cpu_quota() -> float:
    """How many cores' worth of time the process gets. Infinite where nothing limits it."""
    cores = math.inf
    for folder in _cgroups("cpu"):
        quota, period = read_system_file(folder / "cpu.max").split() or [
            read_system_file(folder / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        ]
        # No limit is written as "max" or as -1.
        if quota.isdigit():
            cores = min(cores, int(quota) / int(period))
    return cores


def free_memory() -> int:
    """How many more bytes the process can take without being killed for it."""
    free = int(psutil.virtual_memory().available)
    for folder in _cgroups("memory"):
        counters = dict(map(str.split, read_system_file(folder / "memory.stat").splitlines()))
        for limit_file, used_file, cache in _MEMORY_FILES:
            if (limit := read_system_file(folder / limit_file)).isdigit():
                used = int(read_system_file(folder / used_file) or 0) - int(counters.get(cache, 0))
                free = min(free, max(0, int(limit) - used))
    return free


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of the process's group and of those above it, whose limits all apply."""
    for line in read_system_file(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        # cgroup v2 has one tree, which names no controller.
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_CGROUPS / controllers / part for part in (group, *group.parents))
