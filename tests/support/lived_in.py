"""A small simulated project that has been through all that an export or a backup must keep."""

from support.api import PROJECT, commit, make_run, result, sha
from support.histories import history, noisy, steps

HEAD = 15
BRANCHES = ("main", "pull/1")


def off_trunk(label, parent):
    """A commit on top of the trunk's commit of this number."""
    return commit(parent + 1) | {"sha": sha(label), "parents": [sha(parent)], "subject": label}


def administer(api, method, path, body=None, **query):
    response = api.request(method, path, json=body, params={"confirm": True} | query)
    assert response.is_success, response.text
    return response.json()


def live_in(api):
    api.configure(simulated=True, smallest_change=0.02, muted=["concat@old-h100"])
    levels = {
        "add_bias": steps((1.0, 10), (1.4, 6)),
        "concat": steps((1.0, 12), (2.0, 4)),
        "gelu": steps((3.0, 6), (None, 10)),
        "gelu_erf": steps((None, 6), (3.0, 7), ("wrong", 3)),
    }
    api.upload(
        *history(levels, device="old-h100", extra=lambda _: {"environment": {"driver": 580}})
    )
    for number in range(0, HEAD + 1, 3):
        samples = [noisy(5.0, number, repeat) for repeat in range(5)]
        params = {"batch": 8} | ({"nr": 1} if number > 6 else {})
        measured = result("µ gemm", samples=samples, params=params)
        api.upload(
            make_run(number, measured, device="pi" if number < 12 else "pi5", id=f"r{number}")
        )
    odd = result("µ gemm", 50.0, params={"batch": 8})
    api.upload(
        make_run(3, odd, device="pi", id="bad"),
        make_run(4, device="k80"),
        make_run(off_trunk("dropped", HEAD), odd, device="pi5", id="dropped"),
        make_run(
            off_trunk("pull", HEAD),
            result("add_bias", 2.8),
            result("concat", 4.0),
            device="old-h100",
            branch="pull/1",
            environment={"driver": 580},
        ),
    )
    api.push(main=sha(HEAD))
    api.send("POST", "acceptances", {"commit": sha("pull"), "series": "add_bias", "note": "meant"})

    (gelu,), (gelu_erf,) = api.series(name="gelu"), api.series(name="gelu_erf")
    administer(api, "POST", f"series/{gelu['id']}/join", {"into": gelu_erf["id"]})
    administer(api, "PATCH", "settings", {"param_defaults": {"nr": 1}})
    administer(api, "PATCH", "runs/bad", {"hidden": True})
    administer(api, "PATCH", "devices", {"device": "old-h100", "name": "h100"})
    administer(api, "PATCH", "devices", {"device": "k80", "retired": True})
    administer(api, "POST", "devices/merge", {"device": "pi", "into": "pi5"})
    (regression,) = api.incidents(kind="regression")
    triage = {"state": "acknowledged", "note": "Seen.", "link": "https://example.org/1"}
    api.send("PATCH", f"incidents/{regression['id']}", triage)


def answers(api, branches=BRANCHES):
    """What the API says of the project, without the ids that only one database gives."""
    api.analyse()
    by_topic = {
        "project": api.get(""),
        "devices": [device | {"last_contact_at": None} for device in api.items("devices")],
        "runs": api.items("runs"),
        "incidents": api.items("incidents"),
        "series": _sorted(
            series
            | {name: api.items(f"series/{series['id']}/points", branch=name) for name in branches}
            for series in api.series()
        ),
    }
    for name in branches:
        gate = api.get("gate", head=name)
        by_topic[f"gate {name}"] = gate | {"rows": _sorted(gate["rows"])}
        by_topic[f"compare {name}"] = _sorted(api.items("compare", base=sha(9), head=name))
    return _without_series_ids(by_topic)


def exported(api):
    response = api.request("GET", "export", PROJECT)
    assert response.status_code == 200, response.text
    return response.content


def _sorted(items):
    return sorted(map(_without_series_ids, items), key=repr)


def _without_series_ids(value):
    if isinstance(value, list):
        return [_without_series_ids(item) for item in value]
    if not isinstance(value, dict):
        return value
    local = ("id", "case") if "case" in value else ()
    return {key: _without_series_ids(item) for key, item in value.items() if key not in local}
