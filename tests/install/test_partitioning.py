"""The recipe in docs/deployment.md for partitioning results."""

import re

import psycopg
import pytest

from support.api import make_run
from support.commands import opwatch
from support.lived_in import administer, answers, live_in
from support.needs import ROOT


@pytest.mark.only_on("postgresql")
def test_partitioned_results_give_the_same_answers(
    api, database_url, new_database_url, open_api, tmp_path
):
    recipe = re.search(r"```sql\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1]
    api.upload(make_run(project="earlier"))
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(recipe)
        whole = open_api(new_database_url("sqlite"))
        for each in (api, whole):
            live_in(each)
        (used,) = connection.execute("SELECT count(DISTINCT tableoid) FROM results").fetchone()
    assert used > 1

    opwatch(database_url, "db", "backup", tmp_path / "backup.db")
    administer(api, "DELETE", "")
    opwatch(database_url, "db", "restore", tmp_path / "backup.db", "--yes")
    found, expected = answers(api), answers(whole)
    for name in ("series", "gate pull/1", "compare main"):
        assert found[name] == expected[name]
    assert len(api.get("series/1/points", "earlier")["items"]) == 1
