"""The work that an upload, an analysis or a read does must not grow with the history."""

import re
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from opwatch.analysis import order
from opwatch.services import worker
from opwatch.services.access import projects
from opwatch.services.ingest import storing, validation
from opwatch.services.worker import series_analysis
from opwatch.settings import Settings
from opwatch.store import backlog
from opwatch_agent.wire import Run
from support.api import PROJECT, make_run, result, sha

GROWING = "results|runs|run_bodies|commits|changes|excursions"


def store(database, run):
    with database.write() as db:
        storing.store(db, validation.prepare(Run.model_validate(run), Settings()))


@contextmanager
def recorded_statements():
    statements = []

    def record(_db, _cursor, statement, parameters, _context, many):
        statements.append((statement, parameters[0] if many else parameters))

    sa.event.listen(sa.Engine, "before_cursor_execute", record)
    try:
        yield statements
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", record)


def everyday_use(api, at):
    api.upload(make_run(at, result("a"), result("b"), result("c")))
    api.analyse()
    api.points("b")
    api.get("compare", base=sha(at - 1), head=sha(at))
    api.get("gate", head=sha(at))


@pytest.mark.only_on("sqlite")
def test_everyday_use_reads_no_growing_table_whole(api, database):
    for at in range(2):
        api.upload(make_run(at, result("a"), result("b"), result("c")))
    api.analyse()
    with recorded_statements() as statements:
        everyday_use(api, 2)
    with database.read() as db:
        steps = {
            row.detail
            for statement, parameters in statements
            if "LIMIT" not in statement
            for row in db.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters)
        }
    assert any(step.startswith("SEARCH results") for step in steps)
    whole = rf"SCAN ({GROWING})\b|SEARCH ({GROWING}) .*\((project|device)_id=\?\)"
    assert [step for step in steps if re.match(whole, step)] == []


@pytest.mark.only_on("sqlite")
def test_a_new_head_is_ordered_without_walking_the_graph(api, monkeypatch):
    api.upload(make_run(0), make_run(1))
    api.analyse()
    monkeypatch.delattr(order, "branch_line")
    everyday_use(api, 2)
    assert [point["commit"] for point in api.points("b")] == [sha(2)]


def test_a_run_that_arrives_during_an_analysis_stays_in_the_backlog(database, monkeypatch):
    store(database, make_run(0, result("again"), result("once")))

    def interrupted(*arguments):
        monkeypatch.undo()
        store(database, make_run(1, result("again")))
        return series_analysis.from_scratch(*arguments)

    monkeypatch.setattr(series_analysis, "from_scratch", interrupted)
    worker.step(database)
    with database.read() as db:
        assert backlog.entries(db, projects.get(db, PROJECT).id) == {1: 2}
    worker.drain(database)
    with database.read() as db:
        assert backlog.size(db) == 0


@pytest.mark.only_on("sqlite")
def test_runs_that_differ_only_in_which_result_has_a_sample_are_different_runs(api):
    def run(first, second):
        return make_run(0, result("a", 1, samples=first), result("b", 1, samples=second), id="r")

    sent = [run([1, 2], [3]), run([1, 2], [3]), run([1], [2, 3]), run([1, 2], [4])]
    assert [api.post_run(document).status_code for document in sent] == [201, 200, 409, 409]
