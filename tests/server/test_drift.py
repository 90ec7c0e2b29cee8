"""A gradual loss is one incident, which blames no commit."""

import pytest

from support import surfaces
from support.api import sha
from support.histories import history
from support.pages import HOME, data

RAMP = [1 + 0.2 * min(max(number - 20, 0) / 60, 1) for number in range(100)]


def built(number):
    return {"build": {"hash": f"build-{number}"}}


def test_a_drift_is_one_incident_that_grows_and_is_never_bisected(api):
    runs = history({"gelu": RAMP}, extra=built)
    surfaces.listen(api)
    surfaces.store(api, *runs[:70])
    (early,) = api.incidents()
    surfaces.store(api, *runs[70:])
    (incident,) = surfaces.needing_attention(api)

    assert (incident["id"], incident["kind"]) == (early["id"], "regression")
    assert (incident["gradual"], incident["cause"]) == (True, "unknown")
    assert incident["last_good"] in map(sha, range(14, 27))
    assert incident["first_bad"] in map(sha, range(74, 87))
    assert early["changes"][0]["ratio"] < 1.18 < incident["changes"][0]["ratio"] < 1.22
    assert incident["summary"].startswith("gelu gradually became ")
    assert incident["summary"].endswith("No one commit is to blame.")
    assert surfaces.outbox(api) == [("confirmed", incident["id"])]

    refusal = api.request("POST", f"incidents/{incident['id']}/bisection")
    assert (refusal.status_code, "drift" in refusal.text) == (409, True)
    assert "no commit to blame" in surfaces.page_text(api, f"{HOME}/incidents/{incident['id']}")
    (row,) = data(api.http, f"{HOME}/incidents")["items"]
    assert max(row["before"]) < 1.05e-3 < row["after"][len(row["after"]) // 2] < 1.18e-3
    assert "bad commit" not in surfaces.report(api, incident)
    assert data(api.http, f"{HOME}/commits/{sha(50)}")["incidents"] == []


@pytest.mark.slow
def test_dismissing_a_drift_hides_no_step_within_its_range(api):
    surfaces.store(api, *history({"gelu": RAMP}))
    surfaces.set_state(api, *api.incidents(), "expected")
    surfaces.store(api, *history({"gelu": [1.0] * 50 + [1.2] * 50}, device="b200"))
    (step,) = surfaces.needing_attention(api)
    assert (step["gradual"], step["first_bad"], step["devices"]) == (False, sha(50), ["b200"])
