"""Which runs share an epoch when a device's model changes, or a fact is first recorded."""

import pytest

from opwatch.services.ingest import epochs as epoch_choice
from support.api import make_run, result, sha
from support.histories import noisy

on_sqlite = pytest.mark.only_on("sqlite")


def run_on(at, model, level=1.0, host="runner", **fields):
    run = make_run(at, result(value=noisy(level, str(at))), **fields)
    return run | {"device": {"name": "ci", "host": host, "model": model}}


def gate(api, label, base, model, level):
    head = {"sha": sha(label), "parents": [sha(base)]}
    api.upload(run_on(head, model, level, branch=f"pull/{label}"))
    return api.get("gate", head=sha(label))["verdict"]


def epochs(api):
    """A letter for each point's epoch, in the order in which the epochs first appear."""
    keys = [point["epoch"] for point in api.points()]
    return "".join("abcdef"[list(dict.fromkeys(keys)).index(key)] for key in keys)


@pytest.mark.slow
def test_another_model_under_one_name_is_an_epoch_of_its_own(api):
    api.upload(*(run_on(at, "EPYC 7763") for at in range(12)))
    assert gate(api, "other", 11, "Xeon 8370C", 1.5) == "no_baseline"
    assert [device["description"]["model"] for device in api.items("devices")] == ["EPYC 7763"]
    assert gate(api, "same", 11, "EPYC 7763", 1.5) == "fail"

    api.upload(*(run_on(at, "Xeon 8370C", 1.5) for at in range(12, 20)))
    assert [device["description"]["model"] for device in api.items("devices")] == ["Xeon 8370C"]
    assert gate(api, "later", 19, "Xeon 8370C", 1.5) == "pass"
    assert gate(api, "back", 19, "EPYC 7763", 1.5) == "fail"
    (incident,) = api.incidents()
    assert incident["cause"] == "environment"
    assert "model EPYC 7763 → Xeon 8370C" in incident["summary"]


@on_sqlite
@pytest.mark.parametrize(
    ("models", "expected"),
    [([None, "A", "B", "A"], "aaba"), (["A", None, "B", None, "A"], "aabaa")],
)
def test_a_model_that_is_not_given_is_no_other_model(api, models, expected):
    api.upload(*(run_on(at, model) for at, model in enumerate(models)))
    assert epochs(api) == expected


@on_sqlite
def test_a_host_name_that_stands_in_for_the_model_starts_no_epoch(api):
    api.upload(*(run_on(at, f"runner-{at}", host=f"runner-{at}") for at in range(3)))
    assert epochs(api) == "aaa"


@on_sqlite
def test_a_toolkit_that_is_reported_for_the_first_time_starts_no_epoch(api):
    for at, toolkit in enumerate([None, "12", "12", "13", None, "14", "12"]):
        api.upload(run_on(at, "A", environment={"toolkit": toolkit} if toolkit else {}))
    assert epochs(api) == "aaabaca"


@on_sqlite
def test_a_stored_history_continues_though_another_model_reports_first_after_an_upgrade(
    api, monkeypatch
):
    def by_environment_alone(db, project_id, device_id, run, series_ids):
        return epoch_choice.record(db, project_id, {})

    with monkeypatch.context() as old_release:
        old_release.setattr(epoch_choice, "assign", by_environment_alone)
        api.upload(*(run_on(at, "A") for at in range(3)))
    api.upload(*(run_on(at, model) for at, model in enumerate("BAB", start=3)))
    assert epochs(api) == "aaabab"


def ggml_run(at, toolkit=None, name="add_bias", variant=""):
    measured = result(name, backend="ggml-cpu", variant=variant)
    return make_run(at, measured, environment={"toolkit": toolkit} if toolkit else {})


@on_sqlite
@pytest.mark.parametrize("variant", ["", "other"])
def test_a_history_continues_though_a_new_case_reports_its_toolkit_first(api, variant):
    api.upload(ggml_run(0), ggml_run(1, "gcc 14", "mul_mat", variant))
    api.upload(ggml_run(2, "gcc 14"), ggml_run(3, "gcc 15", "rope", variant), ggml_run(4, "gcc 15"))
    assert epochs(api) == "aab"


@on_sqlite
def test_a_change_to_the_toolkit_that_another_variant_has_starts_an_epoch(api):
    api.upload(ggml_run(0), ggml_run(0, name="rope", variant="clang"))
    api.upload(ggml_run(1, "gcc 14"), ggml_run(1, "clang 19", "rope", "clang"))
    api.upload(ggml_run(2, "clang 19"))
    assert epochs(api) == "aab"
