"""The child process that imports one file of benchmarks and measures its cases."""

from __future__ import annotations

import faulthandler
import gc
import json
import os
import sys

from opwatch_agent.bench import importing
from opwatch_agent.bench.cases import DeclarationError, is_selected
from opwatch_agent.bench.channel import Channel
from opwatch_agent.bench.declarations import Skip
from opwatch_agent.bench.measuring import measure_case
from opwatch_agent.bench.metrics import Meters
from opwatch_agent.bench.request import Request
from opwatch_agent.bench.tracebacks import describe_exception


def main() -> None:
    channel = Channel()
    request = Request(**json.loads(channel.request))
    # The agent reads where a crash or a hang happened from the file behind this descriptor.
    faulthandler.enable(int(sys.argv[2]))
    try:
        _measure(request, channel)
    except Skip as reason:
        _send(channel, "fault", message=str(reason), status="skipped")
    except DeclarationError as error:
        _send(channel, "fault", message=str(error), is_mistake=True)
    except BaseException as error:
        message = describe_exception(error, request.file)
        _send(channel, "fault", message=message, hint=_hint(error, request))


def _hint(error: BaseException, request: Request) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"It ran in {sys.executable}. `--python` or a bench's `python` names another."
    if request.device == "cpu" and "cuda" in str(error).lower():
        return (
            "This was the processor's run, which sees no card. Take a `device` parameter and raise "
            "Skip, or choose a card with `--device` or a bench's `devices`."
        )
    return ""


def _measure(request: Request, channel: Channel) -> None:
    warnings = _pin(request)
    meters = Meters(request.metrics, request.cards)
    cases = [
        case
        for case in importing.load_cases(request)
        if is_selected(case.title, request.patterns)
        and (case.takes_device or not request.only_with_device)
    ]
    importing.check_origins(request)
    planned = [{**case.identity(), "status": "skipped"} for case in cases]
    _send(channel, "plan", cases=planned, environment=importing.environment())
    for case in [] if request.list_only else cases[request.first :]:
        results = measure_case(case, request, meters, channel.progress)
        # A function may import more than its file did.
        noted = warnings + meters.warnings + importing.check_origins(request)
        _send(channel, "measured", results=results, warnings=noted)
        gc.collect()


def _pin(request: Request) -> list[str]:
    """Keep every thread to the chosen cores. Returns a warning if that cannot be done."""
    if not request.cores:
        return []
    try:
        os.sched_setaffinity(0, request.cores)
        if os.sched_getaffinity(0) == set(request.cores):
            return []
    except (AttributeError, OSError):
        pass
    return [f"threads could not be kept to cores {','.join(map(str, request.cores))}"]


def _send(channel: Channel, kind: str, **fields: object) -> None:
    channel.send(json.dumps(_without_nul({"kind": kind, **fields}), ensure_ascii=False))


def _without_nul(value: object) -> object:
    """No text in a run document may hold a NUL, and a user's message or param can."""
    if isinstance(value, dict):
        return {key: _without_nul(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_nul(inner) for inner in value]
    return value.replace("\0", "\\0") if isinstance(value, str) else value
