import ctypes
import math
import mmap
import multiprocessing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwatch_agent.backends import ArrayOutput
from opwatch_agent.backends.cpu import allocate, filled
from opwatch_agent.backends.cpu.elementwise import steps
from opwatch_agent.errors import AgentError
from opwatch_agent.measure.timing import measure_case
from opwatch_agent.suites import Options, WrongOutputError, elementwise
from opwatch_agent.suites.elementwise import Operand, make_case
from support import cpu_targets
from support.strided import cases, with_numpy

LINE = 16
NATIVE = [target for target in cpu_targets.ALL if target not in cpu_targets.ARM]


def inputs(case):
    return [filled(operand.span, operand.seed) for operand in (case.first, case.second)]


def computed(target, case, workers=3, streaming=True):
    """The output, once it is seen that the line behind it was left alone."""
    backend = cpu_targets.backend(target, Options(threads=workers))
    out = allocate(case.first.count + LINE)
    out.fill(np.nan)
    backend.kernel(steps(backend, case, *inputs(case), out, streaming), out).run(1)
    assert np.isnan(out[-LINE:]).all()
    return out[:-LINE]


def simple(ne, second=None, within=None, op="sub"):
    return make_case("test", (op,), Operand.of(ne, 1, within), Operand.of(second or ne, 2, within))


def test_the_layouts_have_the_published_sizes():
    whole = (4096, 512, 4, 2)
    cases = elementwise.cases(Options())
    assert {case.params["layout"]: (case.first.ne, case.second.ne) for case in cases} == {
        "contiguous": (whole, whole),
        "row_scalar": (whole, (1, 512, 4, 2)),
        "row_repeat": (whole, (64, 1, 1, 1)),
        "outer": (whole, (4096, 1, 4, 1)),
        "unaligned": ((1001, 2048, 4, 2), (1001, 1, 1, 1)),
        "strided": (whole, whole),
        "chain": ((4096, 64, 1, 1), (4096, 64, 1, 1)),
    }
    add, *_ = elementwise.cases(Options(layout="strided"))
    assert add.first.nb == add.second.nb == (4, 4 * 4112, 4 * 4112 * 513, 4 * 4112 * 513 * 5)
    assert (add.first.seed, add.second.seed, add.bytes) == (12345, 54321, 12 * math.prod(whole))


@pytest.mark.slow
def test_the_chain_is_32_ops_as_one_batch_and_as_separate_launches():
    batch, separate = elementwise.cases(Options(layout="chain", quick=True))
    assert (batch.params["launch"], separate.params["launch"]) == ("batch", "separate")
    assert batch.ops == separate.ops == (("add", "mul", "sub") * 11)[:32]
    backend, out = cpu_targets.backend("host"), allocate(batch.first.count)
    launches = [steps(backend, case, *inputs(case), out, False) for case in (batch, separate)]
    assert [*map(len, launches)] == [1, 32]


@pytest.mark.slow
def test_every_quick_case_is_measured_and_verified_and_is_a_case_of_its_own():
    options = Options(quick=True, reps=1, threads=1)
    backend, cases = cpu_targets.backend("host", options), elementwise.cases(options)
    results = [measure_case(backend, elementwise.SUITE, case)[0] for case in cases]
    assert [result.verified for result in results] == [True] * 20
    assert not any(
        case.params == full.params for case in cases for full in elementwise.cases(Options())
    )


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: elementwise.cases(Options(dtype="f16")), "f32, not 'f16'"),
        (lambda: elementwise.cases(Options(layout="nhwc")), "no layout 'nhwc'"),
        (lambda: simple((4, 1, 1, 1), op="div"), "no op 'div'"),
        (lambda: simple((4, 6, 1, 1), (4, 4, 1, 1)), "must divide"),
    ],
)
def test_what_the_suite_does_not_compute_is_refused(attempt, cause):
    with pytest.raises(AgentError, match=cause):
        attempt()


@pytest.mark.parametrize("target", cpu_targets.ALL)
@pytest.mark.slow
def test_random_shapes_strides_and_broadcasts_match_numpy(target):
    @settings(max_examples=150 if target in NATIVE else 25)
    @given(cases(), st.integers(1, 3), st.booleans())
    def matches(case, workers, streaming):
        np.testing.assert_array_equal(computed(target, case, workers, streaming), with_numpy(case))

    matches()


@pytest.mark.parametrize("target", cpu_targets.ALL)
@pytest.mark.parametrize("within", [None, (420, 12, 4, 2)])
@pytest.mark.slow
def test_rows_that_share_a_long_row_match_numpy_where_bands_and_strips_end_short(target, within):
    case = simple((400, 11, 3, 2), (400, 1, 3, 1), within)
    for workers in (1, 4):
        np.testing.assert_array_equal(computed(target, case, workers), with_numpy(case))


@settings(max_examples=50)
@given(cases())
def test_the_suites_check_agrees_with_numpy(case):
    output = with_numpy(case)
    elementwise.check(case, ArrayOutput(output), 0)
    output[-1] = np.nextafter(output[-1], np.float32(9))
    with pytest.raises(WrongOutputError):
        elementwise.check(case, ArrayOutput(output), 0)


@pytest.mark.parametrize("outer", [(400, 800), (384, 800), (768, 384)])
@pytest.mark.parametrize("operand", ["first", "second"])
def test_strides_in_dimensions_2_and_3_alone_are_not_taken_for_a_flat_tensor(outer, operand):
    flat = simple((32, 3, 2, 2))
    assert flat.first.nb == (4, 128, 384, 768)
    view = replace(getattr(flat, operand), nb=(4, 128, *outer))
    case = replace(flat, **{operand: view})
    np.testing.assert_array_equal(computed("host", case), with_numpy(case))
    with pytest.raises(WrongOutputError):
        elementwise.check(case, ArrayOutput(with_numpy(flat)), 0)


def parts(case, workers):
    """The indices that each worker writes when it runs alone."""
    out = allocate(case.first.count)
    (step, *_) = steps(cpu_targets.backend("host"), case, *inputs(case), out, False)
    task = getattr(ctypes.CDLL(step.library), step.task)
    spans = []
    for worker in range(workers):
        out.fill(np.nan)
        task(step.packed(), worker, workers)
        spans.append(np.flatnonzero(~np.isnan(out)))
    return spans


@given(cases(), st.integers(1, 9))
def test_each_element_has_one_worker_and_no_line_has_two(case, workers):
    written = parts(case, workers)
    assert np.concatenate(written).tolist() == list(range(case.first.count))
    lines = np.concatenate([np.unique(part // LINE) for part in written])
    assert len(lines) == len(set(lines))


def test_flat_work_is_split_by_lines_even_within_one_row():
    assert [len(part) for part in parts(simple((100, 1, 1, 1)), 3)] == [32, 32, 36]


@pytest.mark.parametrize("width", [1001, 10, 12, 24, 32])
def test_rows_are_dealt_in_the_smallest_groups_that_fill_whole_lines(width):
    group = LINE // math.gcd(width, LINE)
    case = simple((width, 5 * group, 1, 1), (width, 1, 1, 1))
    assert [len(part) // width for part in parts(case, 3)] == [group, 2 * group, 2 * group]


def before_an_unreadable_page(array):
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert (
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory[size:].ctypes.data), mmap.PAGESIZE, 0)
        == 0
    )
    moved = memory[size - array.nbytes : size].view(np.float32)
    moved[:] = array
    return moved


@pytest.mark.parametrize("target", NATIVE)
def test_a_tail_is_never_read_past(target):
    backend, launches = cpu_targets.backend(target, Options(threads=1)), []
    for width in (1, 3, 17, 31, 1001):
        for second in (None, (width, 1, 1, 1), (1, 3, 1, 1)):
            case = simple((width, 3, 1, 1), second)
            guarded, out = map(before_an_unreadable_page, inputs(case)), allocate(3 * width)
            launches += steps(backend, case, *guarded, out, False)
    # In a process of its own, because a read past the end is a crash.
    child = multiprocessing.get_context("fork").Process(
        target=backend.kernel(launches, out).run, args=(1,)
    )
    child.start()
    child.join()
    assert child.exitcode == 0
