"""A killed backup or restore leaves no copy of the database behind."""

import os
import signal
import subprocess

import pytest

from opwatch.services.admin.scratch_folder import scratch_folder
from support.api import make_run
from support.commands import opwatch
from support.processes import BIN, wait_until


@pytest.mark.slow
@pytest.mark.only_on("sqlite")
def test_a_killed_restore_leaves_nothing(api, database_url, tmp_path):
    api.upload(make_run(0))
    opwatch(database_url, "db", "backup", tmp_path / "backup.db")
    (temporary := tmp_path / "temporary").mkdir()
    # It has made its copy by the time that it asks, and waits for an answer.
    with subprocess.Popen(
        [BIN / "opwatch", "db", "restore", tmp_path / "backup.db"],
        env=os.environ | {"OPWATCH_DATABASE_URL": database_url, "TMPDIR": str(temporary)},
        stdin=subprocess.PIPE,
        start_new_session=True,
    ) as restore:
        wait_until(lambda: list(temporary.glob("*/backup.db")), "the copy")
        os.killpg(restore.pid, signal.SIGKILL)
    wait_until(lambda: not list(temporary.iterdir()), "the copy to go")


@pytest.mark.only_on("sqlite")
def test_a_backup_removes_what_a_power_cut_left_but_not_what_is_in_use(database_url, tmp_path):
    (abandoned := tmp_path / ".opwatch-copy-old").mkdir()
    with scratch_folder(tmp_path) as in_use:
        for folder in (abandoned, in_use):
            (folder / "backup.db").touch()
        opwatch(database_url, "db", "backup", tmp_path / "new.db")
        assert set(tmp_path.iterdir()) == {in_use, tmp_path / "new.db"}
    assert list(tmp_path.iterdir()) == [tmp_path / "new.db"]
