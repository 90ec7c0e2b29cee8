"""A short answer says what the whole one does, and a page about many devices stays small."""

import pytest

from support.api import make_run, result
from support.pages import HOME, data
from support.surfaces import page_text, store


def slow_down(api, factors):
    """`factors` gives, by device and case, how much longer it takes from the ninth commit on."""
    store(
        api,
        *(
            make_run(
                at,
                *(result(name, factor if at > 7 else 1.0) for name, factor in cases.items()),
                device=device,
            )
            for at in range(10)
            for device, cases in factors.items()
        ),
    )


def test_an_incident_with_its_largest_changes_is_described_from_all_of_them(api):
    slower = {f"case_{number}": 1.5 + number / 100 for number in range(60)}
    slow_down(api, {"a100": {"case_0": 1.4}, "b200": slower, "h100": dict.fromkeys(slower, 1.0)})
    (whole,) = api.incidents()
    assert (len(whole["changes"]), whole["change_count"]) == (61, 61)
    assert (whole["devices"], whole["unaffected_devices"]) == (["a100", "b200"], ["h100"])
    assert "case_59, case_58 and 58 other cases" in whole["summary"]

    address = f"incidents/{whole['id']}"
    for count in (0, 3, 100):
        short = whole | {"changes": whole["changes"][:count]}
        assert api.get("incidents", changes=count)["items"] == [short]
        assert api.get(address, changes=count) == short
    assert api.request("GET", address, params={"changes": -1}).status_code == 422

    assert "the largest 50 of 61" in page_text(api, f"{HOME}/{address}")
    assert "And 41 more." in api.http.get(f"{HOME}/{address}/report.md").text
    assert data(api.http, f"{HOME}/{address}")["incident"]["changes"] == whole["changes"]


@pytest.mark.slow
def test_a_chart_of_many_devices_draws_those_that_changed_and_says_so(api):
    slow_down(api, {f"gpu-{n}": {"add_bias": 2.0 if n in (20, 30) else 1.0} for n in range(41)})
    (incident,) = api.incidents()
    case = f"{HOME}/cases/{incident['changes'][0]['series']['case']}"

    lines = {line["name"] for line in api.http.get(f"{case}/figure").json()["data"]}
    assert len(lines) == 12
    assert {"gpu-20", "gpu-30"} <= lines
    assert "12 of 41 series are drawn" in page_text(api, case)
    assert "1 of 41 series are drawn" in page_text(api, f"{case}?series=25")
    assert len(data(api.http, case)["traces"]) == 41
    assert "Not shown: 17 other devices" in page_text(api)
    assert len(data(api.http, HOME)["cases"]["items"][0]) == 41
    incident_page = page_text(api, f"{HOME}/incidents/{incident['id']}")
    assert "12 of 41 series" in incident_page
    assert "and 27 more" in incident_page
