"""The recipe in docs/guides/deployment.md for partitioning results."""

import re

import psycopg
import pytest

from support.api import sha
from support.commands import opwatch
from support.histories import history, steps
from support.lived_in import administer
from support.needs import ROOT


@pytest.mark.only_on("postgresql")
def test_partitioned_results_are_read_written_joined_and_restored(api, database_url, tmp_path):
    recipe = re.search(
        r"```sql\n(.*?)```", (ROOT / "docs/guides/deployment.md").read_text(), re.DOTALL
    )[1]
    api.upload(*history({"gelu": steps((1.0, 8))}))
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(recipe)
        (used,) = connection.execute("SELECT count(DISTINCT tableoid) FROM results").fetchone()
    assert used > 1

    api.upload(*history({"add_bias": steps((None, 8), (1.4, 4))}))
    old, new = api.series()
    administer(api, "POST", f"series/{old['id']}/join", {"into": new["id"]})
    opwatch(database_url, "db", "backup", tmp_path / "backup.db")
    administer(api, "DELETE", "")
    opwatch(database_url, "db", "restore", tmp_path / "backup.db", "--yes")
    assert len(api.points()) == 12
    assert [listed["first_bad"] for listed in api.incidents()] == [sha(8)]
