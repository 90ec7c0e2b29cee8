"""A timeline's overlay, its thinning and its CSV, and how cases are named and sorted."""

import csv
import io
import random

import pytest

from opwatch.analysis.thinning import thin
from opwatch.services import history
from opwatch.services.access import projects
from opwatch.services.history import long_series, points
from opwatch.services.views import timeline
from opwatch.store import series
from opwatch_agent.cli import run_table
from support.api import PROJECT, commit, make_run, result, sha
from support.pages import HOME, data, read

pytestmark = pytest.mark.only_on("sqlite")


def address(api):
    return f"{HOME}/cases/{api.series()[0]['case']}"


def xs(view):
    return {trace["branch"]: [dot["x"] for dot in trace["points"]] for trace in view["traces"]}


def test_an_overlay_stays_within_a_zoomed_range(api):
    api.upload(*map(make_run, range(9)))
    for number, parent in enumerate([sha(5), sha("pr0"), sha("pr1")]):
        tip = commit(6 + number) | {"sha": sha(f"pr{number}"), "parents": [parent]}
        api.upload(make_run(tip, branch="pr"))

    def zoomed(start, end):
        return {"branch": "pr", "from": sha(start), "to": sha(end)}

    assert xs(data(api.http, address(api), **zoomed(1, 2))) == {None: [1, 2]}
    assert "pr has no points" in read(api.http.get(address(api), params=zoomed(1, 2))).text
    assert xs(data(api.http, address(api), **zoomed(5, "pr1"))) == {None: [5, 6, 7], "pr": [6, 7]}


def test_a_branch_without_ancestry_is_placed_by_its_date_and_says_so(api):
    api.upload(*map(make_run, range(6)))
    api.upload(make_run(commit(2) | {"sha": sha("tip"), "parents": [sha("unknown")]}, branch="pr"))
    assert xs(data(api.http, address(api), branch="pr"))["pr"] == [3]
    assert "placed by its date" in read(api.http.get(address(api), params={"branch": "pr"})).text


def test_the_csv_has_a_name_dates_and_subjects_and_follows_relative(api):
    api.upload(*(make_run(n, result("gemm\r\nµ", value)) for n, value in enumerate([2, 3])))
    response = api.http.get(address(api), params={"format": "csv", "values": "relative"})
    assert response.headers["content-disposition"].endswith("''ggml-ops-gemm-%C2%B5-relative.csv")
    last = list(csv.DictReader(io.StringIO(response.text)))[-1]
    columns = [last[name] for name in ("date", "subject", "value", "absolute")]
    assert columns == ["2026-01-01T01:00:00Z", "Change 1", "1.5", "0.003"]


def test_sizes_sort_as_numbers_in_names_and_in_params(api):
    sizes = (1000, 100, 200)
    results = [result(f"copy/{size}") for size in sizes]
    results += [result("gemm", params={"n": size}) for size in sizes]
    api.upload(*(make_run(0, *results, device=device) for device in ("h100", "pi5")))
    listings = [
        [case[0]["series"] for case in data(api.http, f"{HOME}/trends")["items"]],
        [pair["series_a"] for pair in api.items("compare-devices", a="h100", b="pi5")],
        [row["series"] for row in data(api.http, f"{HOME}/compare")["rows"]][::2],
    ]
    for listed in listings:
        order = [item["params"].get("n", item["name"]) for item in listed]
        assert order == ["copy/100", "copy/200", "copy/1000", 100, 200, 1000]


def test_a_version_that_is_a_hash_is_shown_short_and_stored_whole(api):
    version = "0123456789abcdef" * 4
    api.upload(make_run(0, result(version=version)))
    api.analyse()
    for page in (HOME, address(api), f"{HOME}/trends", f"{HOME}/compare"):
        text = read(api.http.get(page)).text
        assert ("version 0123456" in text, version[:8] in text) == (True, False)
    assert api.series()[0]["version"] == version


@pytest.mark.parametrize("samples", [[1, 1.1, 3], [1, 1, 1.2, 1.3, 2, 3, 5, 9]])
def test_the_agent_prints_the_spread_that_the_page_shows(api, samples):
    api.upload(make_run(0, result(samples=samples)))
    assert run_table._spread(samples) in read(api.http.get(address(api))).text.split()


def test_a_distributions_card_names_its_variant(api):
    for number in range(24):
        value = (2 if number >= 16 else 1) * (1 + number % 3 / 500)
        api.upload(make_run(number, result(value=value, variant="lto")))
    api.analyse()
    text = read(api.http.get(f"{HOME}/incidents/1")).text
    assert "h100 lto" in text.partition("Before and after")[2][:200]


@pytest.mark.only_on("sqlite", "postgresql")
@pytest.mark.slow
def test_a_long_series_is_thinned_as_if_it_had_been_read_whole(api, database, monkeypatch):
    chance = random.Random(0)
    for index, number in enumerate([*range(50), *chance.choices(range(50), k=40)]):
        status = chance.choices(["ok", "failed", "wrong"], [12, 1, 1])[0]
        measured = result(value=chance.uniform(1, 2), status=status)
        api.upload(make_run(number, measured, id=str(index)))
    with database.read() as db:
        project = projects.get(db, PROJECT)
        line, [stored] = (
            history.of(db, project).trunk,
            series.search(db, project.id, series.SeriesFilter()),
        )
        whole = points.whole(db, line, [stored])[stored.id][5:]
        kept, totals = long_series.thinned(db, line, [stored], (5, 99), 12, {30})
        assert long_series.thinned(db, line, [stored], (70, 99), 12, ())[1] == {stored.id: 0}
    assert repr(kept[stored.id]) == repr(thin(whole, 12, {30}))
    assert totals == {stored.id: 45}

    monkeypatch.setattr(timeline, "MOST_POINTS", 12)
    assert " of 50" in read(api.http.get(address(api))).text
