"""A limit on the size of the server's files stands in for a full disk: its writes fail alike."""

import sys

import psutil
import pytest

from support.api import make_run, result

pytestmark = [
    pytest.mark.only_on("sqlite"),
    pytest.mark.skipif(sys.platform != "linux", reason="sets a limit of a running process"),
]


def test_a_full_disk_refuses_whole_runs_until_there_is_room(start_replica, database):
    def run(at):
        return make_run(at, *(result(f"case{number}", 1.0 + at) for number in range(100)))

    def set_room(size):
        limits = (size, psutil.RLIM_INFINITY)
        psutil.Process(server.process.pid).rlimit(psutil.RLIMIT_FSIZE, limits)

    server = start_replica()
    set_room(2**20)
    for at in range(200):
        if (answer := server.api.post_run(run(at))).status_code != 201:
            break
    assert (answer.status_code, answer.headers["Retry-After"]) == (503, "2")
    assert len(server.api.items("runs")) == len(server.api.points("case99")) == at > 0

    set_room(psutil.RLIM_INFINITY)
    server.api.upload(run(at))
    server.kill()
    server.start()
    assert [point["runs"] for point in server.api.points("case99")] == [1] * (at + 1)
    with database.read() as db:
        assert db.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
