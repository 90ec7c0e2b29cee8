"""The report between two releases, and its agreement with Compare."""

import csv
import random

import pytest

from support.api import commit, make_run, result, sha
from support.histories import history, steps
from support.surfaces import store

sqlite_only = pytest.mark.only_on("sqlite")


def tag(api, **numbers):
    api.send("POST", "commits", {"tags": {name: sha(n) for name, n in numbers.items()}})


def names(rows):
    return [row["series"]["name"] for row in rows]


def markdown(api, **query):
    return api.request("GET", "report", params=query | {"format": "markdown"}).text


@sqlite_only
def test_a_possible_loss_from_a_base_that_stood_out_says_what_was_judged(api):
    store(api, *history({"launch": steps((1, 19), (30, 1), (1, 10), (1.6, 1))}))
    notes = markdown(api, base=sha(19), head=sha(30)).partition("### Possible losses")[2]
    assert all(words in notes for words in ("× faster, judged ", "% slower from nearby commits"))


def test_it_sorts_out_what_happened_and_agrees_with_compare(api):
    levels = {
        "slower": steps((1, 20), (2, 20)),
        "faster": steps((1, 25), (0.8, 15)),
        "undone": steps((1, 14), (3, 8), (1, 18)),
        "added": steps((None, 20), (1, 20)),
        "removed": steps((1, 20), (None, 20)),
        "broken": steps((1, 30), ("wrong", 10)),
        "mended": steps(("failed", 20), (1, 20)),
        "hopeless": steps(("failed", 40)),
        "peak": steps((1, 20), (1, 20)),
    }
    store(api, *history(levels))
    tag(api, v1=10, v2=39)
    api.analyse()
    report = api.get("report", base="v1", head="v2")
    lists = ("losses", "gains", "added", "removed", "broken", "mended", "still_broken")
    expected = ("slower", "faster", "added", "removed", "broken", "mended", "hopeless")
    assert [names(report[name]) for name in lists] == [[name] for name in expected]

    compared = api.get("compare", base="v1", head="v2")
    assert all(row in compared["items"] for name in lists for row in report[name])
    (device,) = report["devices"]
    assert {key: device[key] for key in ("device", "slowdown", "cases")} == compared["devices"][0]
    assert device["slowdown"] == pytest.approx(1.6 ** (1 / 3), rel=0.02)
    assert device["interval"][0] < 1.6 ** (1 / 3) < device["interval"][1] < 1.25
    behind = {incident["id"]: names(incident["changes"]) for incident in report["incidents"]}
    assert sorted(behind.values()) == [["broken"], ["faster"], ["slower"]]
    assert behind[report["losses"][0]["incident"]] == ["slower"]

    text = markdown(api, base=sha(10), head="v2")
    assert text.startswith("## Performance of `v2` against `v1`\n")
    assert f"2.0× slower | `{sha(20)[:7]}` |" in text
    assert "#1" not in text
    table = api.request("GET", "report", params={"base": "v1", "head": "v2", "format": "csv"}).text
    assert float(next(csv.DictReader(table.splitlines()))["slowdown"]) == device["slowdown"]


@sqlite_only
def test_a_mean_counts_a_rate_the_right_way_and_leaves_memory_out(api):
    def run(number, factor):
        rate = result("rate", 1 / factor, unit="GB/s", suite="io")
        return make_run(number, result(value=factor), rate, result("m", factor**-5, unit="MB"))

    store(api, run(0, 1), run(1, 2))
    report = api.get("report", base=sha(0), head=sha(1))
    means = [(mean["slowdown"], mean["cases"]) for mean in report["devices"] + report["suites"]]
    assert means == [(pytest.approx(2), 2), (pytest.approx(2), 1), (pytest.approx(2), 1)]


@sqlite_only
def test_a_change_of_driver_is_told_apart_from_the_codes_changes_on_both_sides_of_it(api):
    levels = {
        "early": steps((1, 10), (1.5, 10), (3, 20)),
        "late": steps((1, 20), (2, 10), (3, 10)),
        "removed": steps((1, 20), (2, 5), (None, 15)),
    }
    store(api, *history(levels, extra=lambda n: {"environment": {"driver": str(580 + n // 20)}}))
    api.analyse()
    report = api.get("report", base=sha(0), head=sha(39))
    (device,), (change,) = report["devices"], report["environment"]
    assert (device["slowdown"], device["linked"]) == (pytest.approx(1.5, rel=0.03), 2)
    assert change["difference"] == ["driver 580 → 581"]
    assert change["slowdown"] == pytest.approx(2, rel=0.03)
    assert (sorted(names(report["losses"])), report["added"]) == (["early", "late"], [])
    assert names(report["removed"]) == ["removed"]
    causes = {incident["id"]: incident["cause"] for incident in report["incidents"]}
    assert "environment" not in [causes[row["incident"]] for row in report["losses"]]
    code, _, environment = markdown(api, base=sha(0), head=sha(39)).partition("### Changes of env")
    assert ("driver 580" in code, "driver 580" in environment) == (False, True)


@sqlite_only
def test_a_device_that_skipped_the_release_gives_its_nearest_commit_and_says_so(api):
    api.push([commit(number) for number in range(10)], main=sha(9))
    measured = {"slow": (0, 6), "gone": (0,), "new": (8, 9)}
    store(api, *(make_run(n, result(value=n + 1), device=d) for d in measured for n in measured[d]))
    gone, new, slow = api.get("report", base=sha(2), head=sha(9))["devices"]
    assert (slow["head"], slow["behind"], slow["slowdown"]) == (sha(6), 3, pytest.approx(7))
    assert (gone["slowdown"], new["slowdown"]) == (None, None)
    text = markdown(api, base=sha(2), head=sha(9))
    assert all(
        words in text for words in ("3 commits before", "measured nothing", "first measured")
    )


@sqlite_only
def test_a_base_from_before_a_driver_that_was_rolled_back_is_named(api):
    for number, driver in enumerate("AABBBAA"):
        store(api, make_run(number, result(value=number + 1), environment={"driver": driver}))
    (device,) = api.get("report", base=sha(4), head=sha(6))["devices"]
    assert (device["base"], device["base_behind"]) == (sha(1), 3)
    assert device["slowdown"] == pytest.approx(7 / 2)
    assert f"from {sha(1)[:7]}, 3 commits before the base" in markdown(
        api, base=sha(4), head="main"
    )


@sqlite_only
def test_releases_in_the_wrong_order_are_pointed_out(api):
    store(api, make_run(0), make_run(1))
    assert "head is older" in markdown(api, base=sha(1), head=sha(0))
    assert "head is older" not in markdown(api, base=sha(0), head=sha(1))


@sqlite_only
def test_a_broken_build_does_not_read_as_removed_cases(api):
    store(api, make_run(0), make_run(1, {"name": "build", "status": "failed"}))
    report = api.get("report", base=sha(0), head=sha(1))
    assert (names(report["broken"]), report["removed"]) == (["build"], [])
    assert report["devices"][0]["slowdown"] is None


@sqlite_only
@pytest.mark.parametrize(("together", "least", "most"), [(0, 0.004, 0.012), (0.03, 0.06, 0.12)])
def test_many_cases_do_not_average_away_the_noise_that_they_share(api, together, least, most):
    rng = random.Random(0)
    for number in range(40):
        run = rng.lognormvariate(0, together)
        cases = [result(f"k{n}", run * rng.lognormvariate(0, 0.01)) for n in range(16)]
        store(api, make_run(number, *cases))
    (device,) = api.get("report", base=sha(20), head=sha(39))["devices"]
    assert least < device["interval"][1] / device["slowdown"] - 1 < most


@sqlite_only
def test_names_stay_text_in_the_markdown(api):
    name = "a|b `c` @team <img>"
    store(api, make_run(0), make_run(1, result(), result(name)))
    assert "`` ops/a|b `c` @team <img> ``" in markdown(api, base=sha(0), head=sha(1))
