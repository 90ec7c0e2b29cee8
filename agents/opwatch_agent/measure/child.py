"""The child process, where backends are loaded and kernels run, and may crash or hang."""

import gc
import traceback

from opwatch_agent.backends import Backend, load_backend
from opwatch_agent.bench.cases import is_selected, title
from opwatch_agent.bench.channel import Channel
from opwatch_agent.bench.metrics import Meters
from opwatch_agent.errors import AgentError
from opwatch_agent.extras import EXTRAS, install_command
from opwatch_agent.home import explained
from opwatch_agent.host.processor import Slot
from opwatch_agent.measure import timing
from opwatch_agent.measure.messages import Fault, Measured, Offer, Plan, Request
from opwatch_agent.measure.options import check_plugin_options
from opwatch_agent.suites import SUITES, Case, Suite, load_suite


def main() -> None:
    channel = Channel()
    request = Request.model_validate_json(channel.request)
    try:
        if request.slot:
            _measure(request, request.slot, channel)
        else:
            channel.send(_offer(request).model_dump_json())
    except Exception as error:
        channel.send(_fault(error, request.backend).model_dump_json())


def _offer(request: Request) -> Offer:
    backend = load_backend(request.backend)
    slots = backend.slots(request.lib)
    return Offer(slots=slots, suites=[name for name in SUITES.names() if _runs(backend, name)])


def _runs(backend: type[Backend], suite: str) -> bool:
    try:
        return backend.supports(load_suite(suite))
    except AgentError:
        # One broken plug-in must not take the other suites with it.
        return False


def _measure(request: Request, slot: Slot, channel: Channel) -> None:
    meters = Meters(request.selection.metrics, request.cards)
    backend_class = load_backend(request.backend)
    models = [load_suite(name).option_model for name in request.suites]
    check_plugin_options(request.options, [backend_class.option_model, *models])
    backend = backend_class(slot, request.options, request.lib)
    planned = _plan(backend, request)
    cases = [timing.identity(backend, suite, case) for suite, case in planned]
    channel.send(Plan(cases=cases, environment=backend.environment()).model_dump_json())
    for suite, case in [] if request.selection.list_only else planned[request.first :]:
        results = timing.measure_case(backend, suite, case, channel.progress, meters)
        libraries = list(backend.libraries())
        measured = Measured(results=results, libraries=libraries, warnings=meters.warnings)
        channel.send(measured.model_dump_json())
        # The next case's memory is checked against what is free.
        gc.collect()


def _plan(backend: Backend, request: Request) -> list[tuple[Suite, Case]]:
    planned = {}
    for suite in map(load_suite, request.suites):
        for general in suite.cases(request.options):
            for case in backend.cases(suite, timing.largest_that_fits(backend, general)):
                # A run that held one series twice would be refused.
                planned[suite.name, case.name, *sorted(case.params.items())] = suite, case
    return [
        (suite, case)
        for suite, case in planned.values()
        if is_selected(title(suite.name, case.name, case.params), request.selection.patterns)
    ]


def _fault(error: Exception, backend: str) -> Fault:
    if isinstance(error, OSError) and error.filename:
        error = explained(error)
    if isinstance(error, AgentError):
        return Fault(message=error.message, hint=error.hint)
    if isinstance(error, ModuleNotFoundError):
        hint = f"Install it: {install_command(backend)}" if backend in EXTRAS else ""
        return Fault(message=f"the Python package {error.name} is not installed", hint=hint)
    place = traceback.extract_tb(error.__traceback__)[-1]
    message = f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
    return Fault(message=message.encode(errors="replace").decode())


if __name__ == "__main__":
    main()
