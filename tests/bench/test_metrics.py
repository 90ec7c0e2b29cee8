"""Memory and energy, of a case and of a command."""

import sys
import time
from pathlib import Path

import pytest

from opwatch_agent.bench import counters, loop, metrics
from opwatch_agent.host.devices import find_device
from opwatch_agent.host.shell import run_shell
from opwatch_agent.measure.command_metrics import metered

MB = 10**6


@pytest.fixture
def rapl(tmp_path, monkeypatch):
    """A simulated powercap folder. It returns the function that sets every zone's counter."""
    zones = {
        "intel-rapl:0": "package-0",
        "intel-rapl:0:0": "core",
        "intel-rapl:1": "package-1",
        "intel-rapl:2": "psys",
        "intel-rapl-mmio:0": "package-0",
    }
    monkeypatch.setattr(counters, "POWERCAP", tmp_path)

    def set_counters(microjoules):
        for zone, name in zones.items():
            (tmp_path / zone).mkdir(exist_ok=True)
            (tmp_path / zone / "name").write_text(f"{name}\n")
            (tmp_path / zone / "max_energy_range_uj").write_text("9999999\n")
            (tmp_path / "next").write_text(f"{microjoules}\n")
            (tmp_path / "next").replace(tmp_path / zone / "energy_uj")

    return set_counters


def test_rapl_counts_each_package_once_and_survives_wrapping(rapl):
    rapl(9_000_000)
    meter = counters.EnergyMeter([])
    rapl(2_000_000)
    assert meter.joules() == pytest.approx(2 * 3)
    rapl(1_000_000)
    assert meter.joules() == pytest.approx(2 * 12)


def test_energy_is_per_call(monkeypatch):
    monkeypatch.setattr(metrics, "ENERGY_SECONDS", 0.05)
    fifty_watts = counters._Counter(lambda: int(time.monotonic() * 50e6), 1e-6, 2**64)
    monkeypatch.setattr(counters, "_package_energy", lambda: [fifty_watts])
    spent = []

    def run(repetition, calls):
        started = time.monotonic()
        time.sleep(calls / 1000)
        spent.append((time.monotonic() - started) / calls)

    [result] = metrics.Meters(["energy"], []).measure(loop.Subject(run), lambda: None)
    assert (result["unit"], result["value"]) == ("J", pytest.approx(50 * spent[-1], rel=0.3))


def test_a_missing_counter_is_mentioned_once_and_gives_no_result(rapl):
    meters = metrics.Meters(["energy"], [])
    assert [meters.measure(loop.Subject(lambda *_: 1), lambda: None) for _ in "ab"] == [[], []]
    [warning] = meters.warnings
    assert warning.startswith("energy is not measured: this host has no RAPL counter")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can start a peak anew")
def test_a_cases_peak_memory_is_its_own_and_not_its_references_or_another_cases(write, measure):
    write("""
        kept = []

        @benchmark(mb=[60, 1])
        def scratch(mb):
            kept.append(b"x" * mb * 10**6)
            return Work(lambda: len(b"x" * mb * 10**6) > 0, lambda: len(b"x" * 10**8) > 0)
    """)
    results = measure(reps=1, metrics=("memory",)).results
    large, small = (result.value for result in results if result.metric == "host_memory")
    assert large - small == pytest.approx(118 * MB, abs=5 * MB)
    assert small < 50 * MB


def test_a_commands_memory_is_not_the_agents_and_its_status_is_kept(rapl, tmp_path):
    rapl(0)

    def run(command):
        with metered(command, "mine", find_device(), ["memory", "energy"]) as meter:
            ended = run_shell(meter.command, Path(), timeout=60, env={})
            rapl(len(command))
        return ended.problem, {result.metric: result.value for result in meter.results}

    problem, small = run("exit 3")
    assert (problem, small["energy"]) == ("exited with status 3", pytest.approx(12e-6))
    _, large = run(f"{sys.executable} -c 'b\"x\" * int(1e8)'; true")
    assert small["host_memory"] < 25 * MB < 100 * MB < large["host_memory"] < 130 * MB
