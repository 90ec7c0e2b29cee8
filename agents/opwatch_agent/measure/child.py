"""The child process, where backends are loaded and kernels run, and may crash or hang.

It reads a request on stdin and answers on the descriptor that its argument names, which leaves
stdout and stderr to whatever a library prints.
"""

import gc
import os
import resource
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable

from opwatch_agent.backends import Backend, load_backend
from opwatch_agent.errors import AgentError
from opwatch_agent.extras import EXTRAS, install_command
from opwatch_agent.home import explained
from opwatch_agent.host.processor import Slot
from opwatch_agent.measure import timing
from opwatch_agent.measure.messages import Alive, Fault, Measured, Message, Offer, Plan, Request
from opwatch_agent.suites import SUITES, Case, Suite, load_suite

# Each message wakes the agent, which then competes with the kernel for a core.
_HEARTBEAT_SECONDS = 0.5

Send = Callable[[Message], None]


def main() -> None:
    request = Request.model_validate_json(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # A crash would otherwise write gigabytes of tensors to a core file.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    with os.fdopen(descriptor, "w", encoding="utf-8") as pipe:

        def send(message: Message) -> None:
            print(message.model_dump_json(), file=pipe, flush=True)

        try:
            if request.slot:
                _measure(request, request.slot, send)
            else:
                send(_offer(request))
        except Exception as error:
            send(_fault(error, request.backend))


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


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


def _measure(request: Request, slot: Slot, send: Send) -> None:
    backend = load_backend(request.backend)(slot, request.options, request.lib)
    planned = _plan(backend, request)
    cases = [timing.identity(backend, suite, case) for suite, case in planned]
    send(Plan(cases=cases, environment=backend.environment()))
    last_sent = time.monotonic()

    def progress() -> None:
        nonlocal last_sent
        if time.monotonic() - last_sent > _HEARTBEAT_SECONDS:
            send(Alive())
            last_sent = time.monotonic()

    for suite, case in planned[request.first :]:
        results = timing.measure_case(backend, suite, case, progress)
        send(Measured(results=results, libraries=list(backend.libraries())))
        # The next case's memory is checked against what is free.
        gc.collect()


def _plan(backend: Backend, request: Request) -> list[tuple[Suite, Case]]:
    planned = {}
    for suite in map(load_suite, request.suites):
        for general in suite.cases(request.options):
            for case in backend.cases(suite, timing.largest_that_fits(backend, general)):
                # A run that held one series twice would be refused.
                planned[suite.name, case.name, *sorted(case.params.items())] = suite, case
    return list(planned.values())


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
