from types import SimpleNamespace

import pytest

from opwatch_agent.watch import benches, control_pacing
from opwatch_agent.watch.config import Bench
from opwatch_agent.wire import Result


def simulate(monkeypatch, control_seconds, bench_count, **keys):
    """The share of the time that controls take before 2 s runs, and how many each bench got."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(control_pacing, "time", clock)

    def control(device, options):
        clock.now += control_seconds
        return [Result(name="copy", value=1, unit="B/s", control=True)]

    monkeypatch.setattr(benches, "control", control)
    pacing, counts = control_pacing.ControlPacing(), [0] * bench_count
    for _ in range(200):
        for index in range(bench_count):
            bench = Bench(name=f"bench-{index}", command="true", **keys)
            counts[index] += len(benches._controls(bench, SimpleNamespace(name="cpu"), pacing))
            clock.now += 2
    return sum(counts) * control_seconds / clock.now, counts


def test_a_quick_control_comes_before_every_run(monkeypatch):
    assert simulate(monkeypatch, 1.5, 2)[1] == [200, 200]


def test_a_bench_can_do_without_controls(monkeypatch):
    assert simulate(monkeypatch, 1.5, 1, control=False)[1] == [0]


@pytest.mark.parametrize("bench_count", [1, 3])
def test_slow_controls_take_about_a_quarter_of_the_time_and_every_bench_gets_some(
    monkeypatch, bench_count
):
    share, counts = simulate(monkeypatch, 8, bench_count)
    assert share < 0.27
    assert min(counts) >= 10
