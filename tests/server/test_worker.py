"""The worker's caches, its rounds, and how workers and projects share its time."""

import random

import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from opwatch.analysis.changes.detection import MARGIN
from opwatch.services import history as histories
from opwatch.services import worker
from opwatch.services.access import projects
from opwatch.services.history import points, timelines
from opwatch.services.worker import backlog_pass, series_analysis
from opwatch.store import backlog, caches, changes, series
from opwatch.store.analysis_tables import leases
from opwatch.store.series import SeriesFilter
from support import surfaces
from support.api import PROJECT, make_run, result, sha
from support.histories import history, noisy, steps

SLOWER = steps((1.0, 12), (1.5, 3))


def eventful_runs(rng, length):
    """Steps, drifts, outliers, failures, reruns and a new driver, on five series."""
    names = ["steady", "stepping", "drifting", "spiky", "failing"]
    levels, slope, runs = dict.fromkeys(names, 1.0), 0, []
    new_driver = rng.randrange(2 * length)
    for number in range(length):
        levels["stepping"] *= rng.choice([1.3, 0.8, 1.04]) if rng.random() < 0.02 else 1
        slope = rng.choice([0, 0.001, 0.003, -0.002]) if rng.random() < 0.01 else slope
        levels["drifting"] *= 1 + slope
        for repeat in range(1 + (rng.random() < 0.03)):
            levels["spiky"] = 1.4 if rng.random() < 0.1 else 1.0
            results = [
                {"suite": "ops", "name": name, "status": "failed"}
                if name == "failing" and rng.random() < 0.02
                else result(name, samples=[noisy(level, rng.random()) for _ in range(2)])
                for name, level in levels.items()
            ]
            environment = {"driver": str(580 + (number >= new_driver))}
            runs.append(
                make_run(number, *results, id=f"{number}-{repeat}", environment=environment)
            )
    return runs


def derived(database, name):
    """What analysis has stored about a project's series, without the rows' ids."""
    with database.read() as db:
        project = projects.get(db, name)
        ids = [stored.id for stored in series.search(db, project.id, SeriesFilter())]
        rows = [row._replace(id=0, incident_id=None) for row in changes.of_project(db, project.id)]
        return set(rows), changes.trends_of(db, ids), changes.excursions_of(db, ids)


@settings(
    max_examples=3,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(seed=st.integers(0, 2**32))
@pytest.mark.slow
def test_analysing_run_by_run_stores_what_analysing_from_scratch_does(api, database, seed):
    rng, name = random.Random(seed), f"project-{seed}"
    runs = [run | {"project": name} for run in eventful_runs(rng, MARGIN + 150)]
    late = [runs.pop(rng.randrange(len(runs))) for _ in range(3)]
    surfaces.store(api, *runs[:-120])
    waiting = runs[-120:]
    while waiting or late:
        api.analyse()
        action = rng.random()
        if action < 0.1:
            with database.write() as db:
                db.execute(sa.delete(rng.choice([caches.RESULTS, caches.MEMOS])))
        elif late and (action < 0.2 or not waiting):
            surfaces.store(api, late.pop())
        else:
            count = rng.choice([1, 1, 2, 20])
            surfaces.store(api, *waiting[:count])
            del waiting[:count]
    api.analyse()
    incremental = derived(database, name)
    assert api.request("POST", "reanalyse", name).is_success
    api.analyse()
    assert derived(database, name) == incremental
    assert incremental[0]


@pytest.mark.slow
def test_timelines_have_the_points_of_the_rows_whatever_the_cache_holds(api, database):
    runs = eventful_runs(random.Random(4), 40)
    surfaces.store(api, *runs[:30])
    api.analyse()
    failure = {"suite": "ops", "name": "steady", "status": "wrong"}
    surfaces.store(api, *runs[30:], make_run(3, failure, result("spiky", 7.0)))
    api.send("PATCH", "runs/5-0", {"hidden": True})
    with database.read() as db:
        project = projects.get(db, PROJECT)
        line, wanted = (
            histories.of(db, project).trunk,
            series.search(db, project.id, SeriesFilter()),
        )
        assert caches.read(db, caches.RESULTS, [stored.id for stored in wanted])
        excerpts = timelines.Reader(db, line, wanted).around((39, 39), MARGIN, lambda *_: True)
        expected = points.whole(db, line, wanted)
    # As text, because NaN does not equal itself.
    assert repr({key: list(excerpt.points) for key, excerpt in excerpts.items()}) == repr(expected)


@pytest.fixture
def large(api, monkeypatch):
    """A project of three passes' worth of series, which all became slower at one commit."""
    monkeypatch.setattr(backlog_pass, "_SERIES_A_PASS", 2)
    surfaces.store(api, *history({f"case_{index}": SLOWER for index in range(6)}))


def during_a_pass(monkeypatch, action):
    """Have something happen once a worker has leased its series, and before it writes."""
    analyse, pending = series_analysis.from_scratch, [action]

    def interrupted(*arguments):
        if pending:
            pending.pop()()
        return analyse(*arguments)

    monkeypatch.setattr(series_analysis, "from_scratch", interrupted)


def waiting_series(database):
    with database.read() as db:
        return len(backlog.entries(db, projects.get(db, PROJECT).id))


@pytest.mark.usefixtures("large")
def test_a_small_project_does_not_wait_for_a_large_one(api, database):
    worker.step(database)
    surfaces.store(api, *(run | {"project": "small"} for run in history({"gelu": SLOWER})))
    worker.step(database)
    assert len(api.items("incidents", project="small")) == 1
    assert waiting_series(database) == 4


@pytest.mark.usefixtures("large")
def test_a_second_worker_takes_the_series_that_the_first_has_not(api, database, monkeypatch):
    def second_worker():
        worker.drain(database)
        seen.append((waiting_series(database), api.get("incidents")["analysed"]))

    seen = []
    during_a_pass(monkeypatch, second_worker)
    worker.step(database)
    assert seen == [(2, False)]
    page = api.get("incidents")
    assert (page["analysed"], [len(item["changes"]) for item in page["items"]]) == (True, [6])


@pytest.mark.usefixtures("large")
def test_a_worker_whose_lease_has_lapsed_writes_nothing(api, database, monkeypatch):
    def second_worker():
        with database.write() as db:
            db.execute(sa.update(leases).values(until=0))
        worker.drain(database)

    during_a_pass(monkeypatch, second_worker)
    worker.step(database)
    assert [len(incident["changes"]) for incident in api.incidents()] == [6]


@pytest.mark.usefixtures("large")
def test_a_round_ends_although_runs_keep_arriving(api, database):
    for number in range(len(SLOWER), len(SLOWER) + 3):
        worker.step(database)
        api.upload(make_run(number, *(result(f"case_{index}", 1.5) for index in range(6))))
    page = api.get("incidents")
    assert (page["analysed"], [item["first_bad"] for item in page["items"]]) == (False, [sha(12)])


@pytest.mark.usefixtures("large")
def test_a_project_whose_analysis_fails_lets_the_others_go_first(api, database, monkeypatch):
    during_a_pass(monkeypatch, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        worker.step(database)
    surfaces.store(api, *(run | {"project": "small"} for run in history({"gelu": SLOWER})))
    worker.drain(database)
    assert (len(api.items("incidents", project="small")), waiting_series(database)) == (1, 6)
