"""The cpu backend's compile cache and its team of threads."""

import os
import sys

import numpy as np
import pytest

from opwatch_agent.backends.cpu import Step, allocate
from opwatch_agent.errors import AgentError
from opwatch_agent.suites import Options
from support import cpu_targets, needs

SOURCE = needs.ROOT / "tests/backends/team_probe.c"


def test_a_kernel_is_compiled_once_for_each_text_and_flags():
    backend = cpu_targets.backend("host")
    library = backend.compile(SOURCE)
    built = library.stat().st_mtime_ns
    assert backend.compile(SOURCE.read_text()).stat().st_mtime_ns == built
    assert backend.compile(SOURCE, "-DOTHER") != library
    assert backend.compile(SOURCE.read_text() + "\n") != library


def test_a_compile_error_carries_the_compilers_words():
    with pytest.raises(AgentError, match="undeclared"):
        cpu_targets.backend("host").compile("int f(void) { return nothing; }")


@pytest.mark.parametrize("target", ["host", "arm-a53"])
def test_no_worker_starts_a_step_before_all_have_finished_the_last(target):
    backend = cpu_targets.backend(target, Options(threads=5))
    library, counts, total = backend.compile(SOURCE), np.zeros(5), np.zeros(1)
    steps = [Step(library, "count", counts, 0.5), Step(library, "add_up", counts, total)]
    assert backend.kernel(steps, total).run(20) > 0
    assert total[0] == 5 * 0.5 * sum(range(1, 21))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins threads")
def test_workers_run_on_the_chosen_cores_and_the_caller_is_left_alone():
    allowed = os.sched_getaffinity(0)
    chosen = sorted(allowed, reverse=True)[:2]
    backend = cpu_targets.backend("host", Options(cores=chosen, threads=4))
    where = allocate(4, np.int64)
    kernel = backend.kernel([Step(backend.compile(SOURCE), "locate", where)], where)
    kernel.run(1)
    assert (where.tolist(), kernel.details["pinned"]) == ((chosen * 4)[:4], True)
    assert os.sched_getaffinity(0) == allowed
