"""The CUDA and NVML paths, against a simulated driver."""

import pytest

from opwatch_agent.host.devices import HostDevice
from opwatch_agent.host.names import Card

CARD = HostDevice.of(Card(name="simulated", kind="gpu", model="Simulated", uuid="GPU-1"))
DRIVER = "import ctypes, time\ndriver = ctypes.CDLL('libcuda.so.1')\n"


@pytest.fixture
def on_card(write, measure, simulated_driver):
    def on_card(work, before="pass", **options):
        body = f"    assert device == 'cuda'\n    {before}\n    return Work({work})\n"
        write(f"{DRIVER}@benchmark\ndef case(device):\n{body}")
        return measure(device=CARD, env=simulated_driver, reps=21, **options)

    return on_card


def test_a_short_kernel_is_timed_on_the_devices_clock_without_its_launch(on_card):
    launch_slowly = "lambda: [sum(range(300)), driver.launch(0, 2)] and None"
    [result] = on_card(launch_slowly).results
    assert result.details["clock"] == "device"
    assert min(result.samples) == pytest.approx(2e-6, rel=1e-3)


def test_work_on_another_stream_is_waited_for(on_card):
    [result] = on_card("lambda: [driver.launch(0, 2), driver.launch(1, 3000)] and None").results
    assert min(result.samples) >= 3e-3


@pytest.mark.parametrize("before", ["driver.launch(0, 1)", "pass"], ids=["opened", "unopened"])
def test_work_on_the_host_is_not_hidden_by_the_devices_clock(on_card, before):
    [result] = on_card("lambda: time.sleep(0.002)", before).results
    assert (result.details["clock"], min(result.samples) >= 0.002) == ("host", True)


def test_a_flush_gives_cold_times_and_is_not_timed(on_card):
    work = "lambda: driver.launch_on_cached_input(200), flush_cache="
    warm, cold = (min(on_card(work + str(flush)).results[0].samples) for flush in (False, True))
    assert (warm, cold) == pytest.approx((100e-6, 200e-6), rel=1e-3)


def test_a_kernels_fault_fails_its_case(on_card):
    [result] = on_card("lambda: [driver.launch(0, 1), driver.fail()]").results
    assert result.message.startswith("CudaError: an illegal memory access")


@pytest.mark.slow
def test_a_cards_memory_and_energy_are_read_from_nvml(on_card):
    work, allocate = "lambda: driver.launch(0, 500)", "driver.allocate(4096)"
    results = on_card(work, allocate, metrics=("memory", "energy")).results
    values = {result.metric: result.value for result in results}
    assert values["device_memory"] == 4096
    assert values["energy"] == pytest.approx(300 * 500e-6, rel=0.3)
