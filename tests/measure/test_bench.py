"""Measuring in real child processes."""

import os
import subprocess
import sys
import time

import psutil
import pytest

from opwatch_agent.errors import AgentError
from opwatch_agent.host.names import names_file
from opwatch_agent.measure.measurement import control, measure_bench
from opwatch_agent.measure.options import parse_options
from opwatch_agent.measure.targets import find_targets

pytestmark = pytest.mark.usefixtures("plugin")


def test_a_bench_gets_its_device_its_variables_and_no_token(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWATCH_TOKEN", "secret")
    (tmp_path / "libcards.so").write_text("one build")
    [measured] = measure_bench(
        "faults",
        backend="cards",
        device="SIM1",
        lib=tmp_path,
        params={"reps": 4, "chain": ["right", "right"]},
        env={"TOOLKIT": "13.0"},
    )
    [result] = measured.results
    assert measured.device.name.endswith("-simulated-x1-1")
    assert (result.backend, result.samples) == ("cards-simulated", [0.002] * 4)
    expected = {"toolkit": "13.0", "card": "GPU-11", "token": None}
    assert expected.items() <= measured.environment.items()
    assert "load" in measured.conditions
    before = measured.libraries_hash()
    (tmp_path / "libcards.so").write_text("another build")
    assert measured.libraries_hash() not in (before, None)


def test_a_missing_device_is_an_error_and_never_a_fall_back():
    with pytest.raises(AgentError, match=r"CUDA0 was asked for, but cpu offers only: .* \(CPU\)"):
        find_targets("cpu", "CUDA0")


def test_a_suite_does_not_run_on_a_set_of_cards():
    members = [target.device.name for target in find_targets("cards")]
    text = names_file().read_text().replace("\n[sets]\n", f"\n[sets]\nboth = {members}\n")
    names_file().write_text(text)
    with pytest.raises(AgentError, match="both is a set of cards"):
        find_targets("cards", "both")


def test_a_backend_without_the_suite_says_what_it_runs():
    with pytest.raises(AgentError, match="has no kernels for ops\n  It runs: faults"):
        measure_bench("ops", backend="cards")


@pytest.mark.slow
def test_the_control_is_a_short_verified_peak():
    results = control("cpu")
    assert [(r.name, r.unit, r.verified, r.control) for r in results] == [
        ("copy", "B/s", True, True),
        ("fma", "FLOP/s", True, True),
    ]


def test_params_are_read_as_people_write_them():
    options = parse_options({"cores": "4-6, 0", "batch": "8", "chain": "sum+relu"})
    assert (options.cores, options.batch, options.chain) == ((4, 5, 6, 0), 8, ("sum+relu",))
    with pytest.raises(AgentError, match=r"params\.bach: no such option\n.*batch"):
        parse_options({"bach": 8})


@pytest.mark.slow
def test_a_killed_agent_leaves_no_child_behind(tmp_path):
    marker = tmp_path / "pid"
    words = ["run", "faults", "--backend", "cpu", "--chain", "hanging"]
    env = os.environ | {"FAULTS_PID_FILE": str(marker)}
    with subprocess.Popen([sys.executable, "-m", "opwatch_agent", *words], env=env) as agent:
        while agent.poll() is None and not (marker.exists() and marker.read_text()):
            time.sleep(0.05)
        child = psutil.Process(int(marker.read_text()))
        agent.kill()
    _, alive = psutil.wait_procs([child], timeout=10)
    assert not alive or child.status() == psutil.STATUS_ZOMBIE
