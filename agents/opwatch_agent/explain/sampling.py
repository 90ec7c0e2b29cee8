"""Sampling a bench with perf, to learn how long each function runs."""

import math
import re
import shlex
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opwatch_agent.explain import names, tools
from opwatch_agent.explain.artifacts import unversioned
from opwatch_agent.host.devices import HostDevice
from opwatch_agent.host.shell import run_shell
from opwatch_agent.wire.text import printable

# A clock, since virtual machines have no counters. Without the right to sample the kernel, perf
# samples user code alone.
_EVENT = "cpu-clock"
_PERIOD_NS = 500_000
# A short bench is repeated until it has had about a second of processor time.
_LEAST_SECONDS, _MOST_SECONDS, _MOST_REPEATS = 1.0, 30.0, 20
_ROW = re.compile(r"^\s*(\d+)\s*\x1f(.*?)\s*\x1f\[.\] (.*?)\s*$", re.MULTILINE)
_KERNEL = "[kernel.kallsyms]"


@dataclass(frozen=True)
class Samples:
    # By the base name of a file and the name of a function, which is None if it has none.
    counts: Mapping[tuple[str, str | None], int]
    # What one sample adds to the time of one run.
    seconds_each: float


def sample(command: str, folder: Path, env: Mapping[str, str], timeout: float | None) -> Samples:
    """Run a shell command under perf, in the build that is now in place. Raises ToolError."""
    if sys.platform != "linux":
        raise tools.ToolError("sampling needs Linux and its perf")
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "perf.data")

        def record(runs: int) -> Counter[tuple[str, str | None]]:
            script = " && ".join([shlex.join(["/bin/sh", "-c", command])] * runs)
            line = shlex.join([tools.locate("perf"), *_record(output), "/bin/sh", "-c", script])
            if problem := run_shell(line, folder, timeout=timeout, env=env).problem:
                _check_permission(output)
                raise tools.ToolError(f"under perf the bench {problem}")
            return _report(output)

        started = time.monotonic()
        counts = record(1)
        wanted = _LEAST_SECONDS * 1e9 / _PERIOD_NS / max(counts.total(), 1)
        # A bench that mostly waits would take long to give that many samples.
        affordable = min(_MOST_SECONDS, (timeout or math.inf) / 2) / (time.monotonic() - started)
        more = int(min(wanted, affordable, _MOST_REPEATS))
        if more:
            counts += record(more)
    return Samples(counts, _PERIOD_NS / 1e9 / (1 + more))


def sample_on(
    device: HostDevice, command: str, folder: Path, env: Mapping[str, str], timeout: float
) -> Samples:
    """`sample`, for a bench of this device."""
    if any(card.kind != "cpu" for card in device.cards):
        raise tools.ToolError(f"perf samples only the CPU, and the change is on {device.name}")
    return sample(command, folder, device.visibility() | dict(env), timeout)


def harness_command(arguments: Sequence[str], case_name: str | None) -> str:
    """This installation's `opwatch-agent` with these arguments, for the one case that changed."""
    selection = ["-k", case_name] if case_name else []
    program = [sys.executable, "-P", "-m", "opwatch_agent"]
    return shlex.join([*program, *arguments, *selection, "--output", "-"])


def not_sampled(reason: object) -> str:
    return f"The time was not sampled, because {reason}."


def _record(output: Path) -> list[str]:
    # perf would copy each sampled file into the home folder, and wait a second for BPF events.
    options = ["--quiet", "--no-buildid-cache", "--no-buildid", "--no-bpf-event"]
    return ["record", *options, "-e", _EVENT, "-c", str(_PERIOD_NS), "-o", str(output), "--"]


def _check_permission(output: Path) -> None:
    try:
        tools.run("perf", *_record(output), "true")
    except tools.ToolError:
        raise tools.ToolError(
            "perf cannot sample here (install the perf of this kernel, and allow it with "
            "sysctl kernel.perf_event_paranoid=2)"
        ) from None


def _report(output: Path) -> Counter[tuple[str, str | None]]:
    options = ["--stdio", "--quiet", "--no-demangle", "--field-separator", "\x1f"]
    rows = _ROW.findall(tools.run("perf", "report", "-i", output, *options, "-F", "sample,dso,sym"))
    readable = names.readable((symbol for _, _, symbol in rows), [])
    counts: Counter[tuple[str, str | None]] = Counter()
    for count, file, symbol in rows:
        # perf gives an address for code without a name.
        unnamed = file == _KERNEL or re.fullmatch(r"0x[0-9a-f]+|0+", symbol)
        name = None if unnamed else printable(readable[symbol].removesuffix(".cold"))
        if name and symbol.endswith("@plt"):
            name += "@plt"
        file = "Linux" if file == _KERNEL else re.sub(r"^\[JIT\].*", "generated code", file)
        counts[printable(unversioned(file)), name] += int(count)
    return counts
