"""A device's peak bandwidth and compute, remembered so that a short run need not measure them."""

import contextlib
import dataclasses
import hashlib
import json
import time
from pathlib import Path

from opwatch_agent.home import agent_home
from opwatch_agent.measure.measurement import control
from opwatch_agent.suites import Options, peak
from opwatch_agent.terminal import warn

_REMEMBERED_SECONDS = 86_400


def remembered(device: str, options: Options) -> peak.Roofline | None:
    file = _file(device, options)
    with contextlib.suppress(OSError, TypeError, ValueError):
        if 0 <= time.time() - file.stat().st_mtime < _REMEMBERED_SECONDS:
            return peak.Roofline(**json.loads(file.read_bytes()))
    return None


def remember(device: str, options: Options, roofline: peak.Roofline) -> None:
    file = _file(device, options)
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(dataclasses.asdict(roofline)))


def measure(device: str, options: Options) -> peak.Roofline | None:
    if roofline := peak.roofline(control(device, options)):
        remember(device, options, roofline)
    else:
        warn(
            f"the peak of {device} cannot be measured. `opwatch-agent devices` says what it needs."
        )
    return roofline


def _file(device: str, options: Options) -> Path:
    key = hashlib.sha256(repr((device, options.threads, options.cores)).encode()).hexdigest()[:16]
    return agent_home() / "ceilings" / f"{key}.json"
