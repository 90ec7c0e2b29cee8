"""`opwatch db`: backups, restores and copies."""

import itertools
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from support.api import make_run, result
from support.commands import opwatch, refusal
from support.lived_in import answers, live_in
from support.processes import wait_until

one_kind = pytest.mark.only_on("sqlite")


@contextmanager
def uploading(api):
    """Keeps the server busy with another project. Gives the ids that it has acknowledged."""
    acknowledged, stop = [], threading.Event()

    def upload():
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            run = make_run(number, result("a"), result("b"), project="busy", id=f"busy{number}")
            api.upload(run)
            acknowledged.append(run["id"])
            api.get("incidents")

    with ThreadPoolExecutor(1) as pool:
        uploads = pool.submit(upload)
        try:
            wait_until(lambda: acknowledged or uploads.done(), "an upload")
            yield acknowledged
        finally:
            stop.set()
        uploads.result()


def test_a_serving_database_is_backed_up_and_restored(server, database_url, tmp_path):
    api, file = server.api, tmp_path / "backup 100%?.db"
    live_in(api)
    before = answers(api)
    with uploading(api) as acknowledged:
        safe = list(acknowledged)
        opwatch(database_url, "db", "backup", file)
        saved = file.read_bytes()
        api.upload(make_run(16, device="newer"))
        assert "the project ggml" in refusal(database_url, "db", "restore", file)
        assert answers(api) != before
        opwatch(database_url, "db", "restore", file, "--yes")
    assert answers(api) == before
    for run in safe:
        assert len(api.http.get(f"/api/v1/runs/{run}").json()["results"]) == 2
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (saved, 0o600)
    api.upload(make_run(16, device="newer"))
    assert len(api.points(device="newer")) == 1


@one_kind
@pytest.mark.slow
def test_a_copy_in_postgresql_answers_alike_and_takes_uploads(
    api, token, database_url, new_database_url, open_api
):
    live_in(api)
    url = new_database_url("postgresql")
    opwatch(database_url, "db", "copy", url)
    other = open_api(url, token)
    assert (answers(other), other.series()) == (answers(api), api.series())

    other.upload(make_run(16, result("new", status="wrong"), device="new"), make_run(project="new"))
    assert other.incidents()[-1]["devices"] == ["new"]
    assert "the project new" in refusal(database_url, "db", "copy", url)
    assert "the same database" in refusal(url, "db", "copy", url)


@one_kind
def test_only_a_whole_backup_is_restored(api, database, database_url, tmp_path):
    api.upload(make_run())
    file = tmp_path / "backup.db"
    assert "holds 1 project" in opwatch(database_url, "db", "backup", file).stderr
    assert "exists" in refusal(database_url, "db", "backup", file)
    assert "no folder" in refusal(database_url, "db", "backup", tmp_path / "none" / "backup.db")

    def restoring(path):
        return refusal(database_url, "db", "restore", path, "--yes")

    whole = file.read_bytes()
    for damaged in (b"", b"some text" * 100, whole[:-8192], whole[:-8192] + bytes(8192)):
        file.write_bytes(damaged)
        assert "not a whole opwatch backup" in restoring(file)
    file.write_bytes(whole)
    with closing(sqlite3.connect(file)) as newer, newer:
        newer.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "newer release" in restoring(file)
    assert "newest writes" in restoring(database.url.database)
    assert "no file" in restoring(tmp_path)
    assert len(api.points()) == 1
