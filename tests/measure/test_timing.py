"""The measuring method, on kernels whose clock is simulated."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from opwatch_agent.backends import ArrayOutput, Backend, Extra, Kernel, UnsupportedError
from opwatch_agent.backends.stores import with_faster_stores
from opwatch_agent.bench import loop
from opwatch_agent.host.processor import host_cpu
from opwatch_agent.measure import timing
from opwatch_agent.suites import Case, Options, Suite, expect_equal

SUITE = Suite(
    name="sevens",
    cases=lambda options: [],
    check=lambda case, output, repetition: expect_equal(output.read(0, 1), np.array([7])),
)


class Simulated(Backend):
    name = "simulated"

    def __init__(self, seconds=0.01, write=lambda out: out.fill(7), dtype="f4", reps=None, **more):
        super().__init__(host_cpu(), Options(reps=reps))
        self.seconds, self.write, self.more = seconds, write, more
        self.out, self.calls = np.zeros(50, dtype), []

    def prepare(self, suite, case):
        return Kernel(run=self.run, output=ArrayOutput(self.out), **self.more)

    def run(self, calls):
        self.calls.append(calls)
        self.write(self.out)
        return calls * self.seconds

    def free_memory(self):
        return 10**9

    def measure(self, suite=SUITE, **case):
        return timing.measure_case(self, suite, Case(name="case", **{"repetitions": 5} | case))


def test_three_warm_ups_come_before_the_samples_and_every_sample_is_kept():
    backend = Simulated()
    [result] = backend.measure(bytes=400, operations=50)
    assert len(backend.calls) == 3 + 5
    assert (result.status, result.verified, result.samples) == ("ok", True, [0.01] * 5)
    assert (result.metric, result.unit, result.bytes, result.operations) == ("time", "s", 400, 50)


@pytest.mark.parametrize(("seconds", "reps", "samples"), [(2, None, 6), (20, None, 3), (20, 9, 9)])
def test_a_slow_case_warms_up_once_and_stops_after_ten_seconds(monkeypatch, seconds, reps, samples):
    backend = Simulated(seconds, reps=reps)
    clock = SimpleNamespace(monotonic=lambda: seconds * len(backend.calls))
    monkeypatch.setattr(loop, "time", clock)
    [result] = backend.measure(repetitions=50)
    assert (len(result.samples), len(backend.calls)) == (samples, 1 + samples)


def test_a_short_kernel_is_repeated_inside_a_sample_unless_it_cannot_be():
    backend, lone = Simulated(1e-6), Simulated(1e-6, one_call=True)
    [result] = backend.measure()
    assert result.samples == pytest.approx([1e-6] * 5)
    assert backend.calls[-1] == result.details["calls_per_sample"] >= 1000
    lone.measure()
    assert set(lone.calls) == {1}


def test_a_wrong_output_keeps_its_samples_and_says_what_differs():
    [result] = Simulated(write=lambda out: out.fill(8)).measure()
    assert (result.status, result.verified, len(result.samples)) == ("wrong", False, 5)
    assert "is 8.0, not 7" in result.message


@pytest.mark.parametrize("dtype", ["f2", "f4", "u4", "u1"])
def test_an_element_that_is_never_written_is_found_outside_the_sampled_ones(dtype):
    [result] = Simulated(write=lambda out: out[:-1].fill(7), dtype=dtype).measure()
    assert result.status == "wrong"
    assert result.message == "1 of 50 elements were not written, such as 49"


def test_an_output_that_looks_for_poison_itself_is_not_copied_whole(monkeypatch):
    counts, read = [], ArrayOutput.read
    monkeypatch.setattr(ArrayOutput, "holds", lambda self, byte: False)
    monkeypatch.setattr(
        ArrayOutput, "read", lambda *given: counts.append(given[-1]) or read(*given)
    )
    assert Simulated().measure()[0].status == "ok"
    assert counts == [1]


def test_a_kernel_that_writes_only_while_warming_up_is_wrong():
    backend = Simulated(write=lambda out: len(backend.calls) > 3 or out.fill(7))
    assert backend.measure()[0].status == "wrong"


def test_right_integers_that_look_like_poison_are_right():
    def write(out):
        out[:] = [7, *[0xFF] * 25, *[0xA5] * 24]

    assert Simulated(write=write, dtype="u1").measure()[0].status == "ok"


def test_a_seeded_case_cannot_pass_on_what_its_last_repetition_left():
    seeds = []
    backend = Simulated(write=lambda out: out[: 50 - seeds[-1]].fill(7), reset=seeds.append)
    assert "1 of 50 elements were not written" in backend.measure(seeded=True)[0].message


@pytest.mark.parametrize(("streaming", "faster"), [(1e-5, "streaming"), (3e-5, "ordinary")])
def test_the_faster_kind_of_store_is_the_one_that_is_timed(streaming, faster):
    kernel = with_faster_stores(lambda s: Simulated(streaming if s else 2e-5).prepare(SUITE, None))
    assert (kernel.details["stores"], kernel.run(1)) == (faster, min(streaming, 2e-5))


def test_every_repetition_of_a_seeded_case_is_checked():
    seeds = []
    backend = Simulated(write=lambda out: out.fill(7 + (seeds[-1] == 1)), reset=seeds.append)
    assert backend.measure(seeded=True)[0].status == "wrong"


def test_repeatability_compares_the_first_output_with_the_last():
    seeds = []

    def write(out):
        out[:] = [7, *[seeds[-1]] * 49]

    suite = dataclasses.replace(SUITE, repeatability=lambda a, b: {"drift": float(b[1] - a[1])})
    assert Simulated(write=write, reset=seeds.append).measure(suite)[0].details["drift"] == 4


def test_a_rate_is_the_work_over_the_time():
    [result] = Simulated(0.5).measure(unit="B/s", bytes=1000)
    assert (result.metric, result.better, result.value) == ("bandwidth", "higher", 2000)


def test_extras_follow_their_case_as_other_metrics():
    _, extra = Simulated(extras=[Extra("compile_time", "s", [0.3])]).measure(params={"n": 1})
    assert (extra.name, extra.params, extra.metric) == ("case", {"n": 1}, "compile_time")
    assert (extra.value, extra.verified) == (0.3, None)


def test_a_case_that_does_not_fit_is_skipped_with_its_size_or_made_smaller():
    backend = Simulated()
    [result] = backend.measure(memory=2 * 10**9)
    assert (result.status, backend.calls) == ("skipped", [])
    assert result.message == "needs 2.00 GB of memory, and 1.00 GB is free"
    small = Case(name="small", memory=10**9)
    assert (
        timing.largest_that_fits(backend, Case(name="large", memory=2 * 10**9, smaller=small))
        == small
    )


def test_what_a_device_cannot_do_is_skipped():
    class Lacking(Simulated):
        def prepare(self, suite, case):
            raise UnsupportedError("no such instruction")

    [result] = Lacking().measure()
    assert (result.status, result.message) == ("skipped", "no such instruction")
