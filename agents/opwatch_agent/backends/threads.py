"""What `--threads` and `--cores` mean for a backend's threads."""

import os
import sys

from opwatch_agent.host.limits import cpu_quota
from opwatch_agent.host.processor import fast_core_count, ranked_cores
from opwatch_agent.suites import Facts, Options


def thread_count(options: Options) -> int:
    """By default one for each big core, but no more than a container's quota can keep running."""
    usual = max(1, int(min(fast_core_count(ranked_cores()), cpu_quota())))
    return options.threads or len(options.cores) or usual


def confine(options: Options) -> Facts:
    """Keep the threads that start from now on to `--cores`. Returns details for the results."""
    details: Facts = {"threads": thread_count(options)}
    if not options.cores:
        return details
    cores = ",".join(map(str, options.cores))
    details |= {"cores": cores, "pinned": _confined(set(options.cores))}
    if not details["pinned"]:
        details["warning"] = f"threads could not be kept to cores {cores}"
    return details


def _confined(cores: set[int]) -> bool:
    if sys.platform != "linux":
        return False
    try:
        os.sched_setaffinity(0, cores)
    except OSError:
        return False
    # The system drops the cores that it does not have, unless that leaves none.
    return os.sched_getaffinity(0) == cores
