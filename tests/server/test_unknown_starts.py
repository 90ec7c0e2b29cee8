"""A first watch measures newest first, and may meet a breakage long before it meets its start."""

from itertools import zip_longest

import pytest

from support.api import commit, make_run, result, sha
from support.marks import slow_except
from support.pages import HOME, read
from support.receivers import Receiver, deliver

pytestmark = pytest.mark.only_on("sqlite")
HEAD = 9
FAULTS = {
    "build": {"name": "build", "status": "failed"},
    "bench": {"suite": "bench", "name": "ops", "status": "failed"},
    "case": {"suite": "ops", "name": "add_bias", "status": "failed"},
    "wrong": result(status="wrong"),
}


@pytest.fixture
def messages(api, database):
    """Analyses each run as it arrives, and gives all that a webhook has been sent."""
    api.push(map(commit, range(HEAD + 1)), main=sha(HEAD))
    with Receiver() as hook:
        api.send("POST", "notifications", {"kind": "webhook", "url": hook.url})

        def after(runs):
            for run in runs:
                api.upload(run)
                api.analyse()
            deliver(database)
            return hook.messages

        yield after


def watch(fault, broken_from, device="h100", oldest=2, good=None, bench="ops"):
    return [
        make_run(at, fault if at >= broken_from else good or result(), device=device, bench=bench)
        for at in range(HEAD, oldest - 1, -1)
    ]


def in_turns(*watches):
    return [run for runs in zip_longest(*watches) for run in runs if run]


@pytest.mark.parametrize("fault", slow_except(FAULTS, "build"))
@pytest.mark.parametrize("broken_from", [0, 5])
@pytest.mark.parametrize("together", slow_except([False, True], True))
def test_one_breakage_is_one_incident_and_one_message(api, messages, fault, broken_from, together):
    first, second = (watch(FAULTS[fault], broken_from, device) for device in ("h100", "b200"))
    [message] = messages(in_turns(first, second) if together else first + second)

    assert f"at or before {sha(HEAD - 1)[:7]}. The start is unknown" in message["text"]
    [incident] = api.incidents()
    assert (incident["id"], incident["devices"]) == (1, ["b200", "h100"])
    assert (incident["last_good"], incident["first_bad"], incident["commits"]) == (
        (sha(4), sha(5), 1) if broken_from else (None, sha(2), None)
    )
    assert incident["evidence"][0].startswith("No change of" if broken_from else "There is no good")
    assert ("The start is unknown" in read(api.http.get(f"{HOME}/incidents/1")).text) == (
        not broken_from
    )


@pytest.mark.parametrize("broken_from", [0, 5])
@pytest.mark.slow
def test_benches_that_take_turns_share_the_incident(api, messages, broken_from):
    watches = [
        watch(result(name, status="wrong"), broken_from, good=result(name), bench=name)
        for name in ("gelu", "silu")
    ]
    assert len(messages(in_turns(*watches))) == 1
    assert [len(incident["changes"]) for incident in api.incidents()] == [2]


@pytest.mark.parametrize("broken_from", [0, 5])
@pytest.mark.slow
def test_a_dismissal_made_while_the_start_is_unknown_holds(api, messages, broken_from):
    first, second = (watch(FAULTS["build"], broken_from, device) for device in ("h100", "b200"))
    messages(first[:2])
    api.send("PATCH", "incidents/1", {"state": "expected"})
    assert len(messages(first[2:] + second)) == 1
    assert [incident["state"] for incident in api.incidents()] == ["expected"]


def test_a_breakage_is_not_taken_for_an_earlier_one_that_was_repaired(api, messages):
    earlier = [
        make_run(at, FAULTS["build"] if at in (2, 3) else result()) for at in range(HEAD + 1)
    ]
    messages(earlier + watch(FAULTS["build"], 0, "b200", oldest=7))
    assert [(incident["devices"], incident["state"]) for incident in api.incidents()] == [
        (["h100"], "recovered"),
        (["b200"], "open"),
    ]


@pytest.mark.slow
def test_an_old_fault_hides_neither_a_new_case_nor_another_devices_fault(api, messages):
    old, new = (result(name, status="wrong") for name in ("gelu", "silu"))
    runs = [make_run(at, old, *[new] * (at >= 6)) for at in range(HEAD + 1)]
    assert len(messages(runs + watch(FAULTS["wrong"], 0, "b200"))) == 3
    assert [incident["first_bad"] for incident in api.incidents()] == [sha(0), sha(6), sha(2)]


def test_a_device_that_has_not_looked_further_back_does_not_narrow_a_range(api, messages):
    sparse = [make_run(0), make_run(8, FAULTS["build"])]
    messages(sparse + watch(FAULTS["build"], 0, "b200", oldest=6))
    [incident] = api.incidents()
    assert (incident["last_good"], incident["first_bad"]) == (sha(0), sha(6))
