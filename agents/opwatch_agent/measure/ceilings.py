"""A device's peak bandwidth and compute, remembered so that a short run need not measure them."""

import contextlib
import dataclasses
import hashlib
import json
import time

from opwatch_agent.home import agent_home
from opwatch_agent.measure.measurement import control
from opwatch_agent.suites import Options, peak
from opwatch_agent.terminal import warn

_REMEMBERED_SECONDS = 3600


def ceilings(device: str, options: Options) -> peak.Roofline | None:
    key = hashlib.sha256(repr((device, options.threads, options.cores)).encode()).hexdigest()[:16]
    file = agent_home() / "ceilings" / f"{key}.json"
    with contextlib.suppress(OSError, TypeError, ValueError):
        if 0 <= time.time() - file.stat().st_mtime < _REMEMBERED_SECONDS:
            return peak.Roofline(**json.loads(file.read_bytes()))
    if not (roofline := peak.roofline(control(device, options))):
        warn(
            f"the peak of {device} cannot be measured. `opwatch-agent devices` says what it needs."
        )
        return None
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(dataclasses.asdict(roofline)))
    return roofline
