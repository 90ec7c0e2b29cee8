"""No branch takes over a history that the pages have called main."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from support.api import make_run, sha
from support.commands import opwatch
from support.pages import HOME, read
from support.surfaces import badge, page_text

RELEASE = Path(__file__).parents[1] / "releases" / "0.1"
BRANCH_TIP = {"sha": sha("fix"), "committed_at": "2026-02-01T00:00:00Z"}


def charted(api, branch=None):
    return [point["commit"] for point in api.points(branch=branch)]


def import_history(api):
    api.upload(*(make_run(number, branch=None) for number in range(2)))


def test_a_branch_uploaded_after_a_history_stays_off_main(api):
    import_history(api)
    api.upload(make_run(BRANCH_TIP, branch="fix-broadcast"))
    api.push(other=sha("fix"))

    assert api.get("")["default_branch"] == "main"
    assert charted(api) == charted(api, "main") == [sha(0), sha(1)]
    assert charted(api, "fix-broadcast") == [sha("fix")]
    assert read(api.http.get(f"{HOME}/commits/main")).text.count("Change 1")


def test_master_continues_such_a_history_and_main_still_names_it(api):
    import_history(api)
    api.upload(make_run(2, branch="master"))
    assert api.get("")["default_branch"] == "master"
    assert charted(api) == charted(api, "main") == [sha(0), sha(1), sha(2)]


@pytest.mark.parametrize(("second", "kept"), [("main", [0, 1, 2, 3]), ("master", [0, 1, 2])])
def test_the_usual_name_that_continued_a_history_stays_in_it(api, second, kept):
    import_history(api)
    for number, branch in ((2, "master" if second == "main" else "main"), (3, second)):
        dated = {"sha": sha(number), "committed_at": f"2026-02-0{number}T00:00:00Z"}
        api.upload(make_run(dated, branch=branch))
    assert charted(api) == charted(api, "main") == list(map(sha, kept))


def test_a_default_branch_without_runs_is_not_called_well(api):
    api.upload(make_run(0, branch="develop"))
    api.configure(default_branch="devlop")
    api.analyse()
    assert badge(api) == "not measured"
    assert "devlop is not measured" in page_text(api)
    assert "No active device has results" in page_text(api, f"{HOME}/incidents")
    assert "the default branch is not measured" in page_text(api, "/")
    api.configure(default_branch="develop")
    api.analyse()
    assert badge(api) == "no regressions"


@pytest.mark.parametrize(("seen", "default"), [([], "main"), (["trunk"], "trunk")])
def test_an_upgraded_database_keeps_the_default_branch_that_it_showed(
    open_api, tmp_path, seen, default
):
    file = tmp_path / "opwatch.db"
    file.write_bytes(gzip.decompress((RELEASE / "opwatch.db.gz").read_bytes()))
    # This is what that release stored for runs without a branch.
    with closing(sqlite3.connect(file)) as db, db:
        db.execute("UPDATE runs SET branch = '' WHERE branch = 'main'")
        db.execute("UPDATE projects SET settings = '{}'")
        db.execute("DELETE FROM branches")
        for name in seen:
            db.execute("INSERT INTO branches VALUES (NULL, 1, ?, NULL, 0)", [name])
    api = open_api(f"sqlite:///{file}", (RELEASE / "token.txt").read_text().strip())
    head = api.get("")["head"]
    api.upload(make_run(BRANCH_TIP, branch="fix-broadcast"))
    assert head
    assert (api.get("")["default_branch"], api.get("")["head"]) == (default, head)


def test_an_export_keeps_the_default_branch(api, database_url):
    import_history(api)
    api.upload(make_run(BRANCH_TIP, branch="fix-broadcast"))
    exported = opwatch(database_url, "export", "--project", "ggml").stdout.encode()
    opwatch(database_url, "import", "--project", "copy", "-", stdin=exported)
    assert api.get("", "copy")["default_branch"] == "main"
    assert api.get("", "copy")["head"] == sha(1)
