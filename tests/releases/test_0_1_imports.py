"""Files that release 0.1 imported and read otherwise, imported again today and then grown."""

import subprocess

import httpx
import pytest

from support import misread_files, needs
from support.api import Api
from support.processes import ServerProcess, run

RELEASE = "ce6bbcf"
# With the series that today's reading adds once the file has grown.
FILES = {
    "min_time": 0,
    "typed_csv": 0,
    "no_card": 0,
    "compound_unit": 1,
    "one_name_twice": 1,
    "failed_check": 1,
}
# A history always goes by its content.
BY_ID = ("min_time", "typed_csv", "failed_check")

pytestmark = pytest.mark.slow


def post(api, kind, way, commits, **query):
    place = {"commit": "r1"} if kind == "failed_check" else {}
    place |= {"device": "lab1"} if kind == "no_card" else {}
    place |= {"id": kind} if way == "by_id" else {}
    content = getattr(misread_files, kind)(commits)
    response = api.request(
        "POST", "imports", f"{kind}-{way}", content=content, params=place | query
    )
    assert response.is_success, response.text
    return response.json()["created"]


def points(api, project):
    """By series id, its points' values."""
    return {
        series["id"]: [
            point["value"] for point in api.get(f"series/{series['id']}/points", project)["items"]
        ]
        for series in api.get("series", project)["items"]
    }


def test_no_run_is_stored_twice_and_every_series_continues(tmp_path):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=needs.ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {RELEASE}: use a clone that has the whole history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    url, old_code = f"sqlite:///{tmp_path}/opwatch.db", f"{tmp_path}/app:{tmp_path}/agents"
    imports = [(kind, "by_content") for kind in FILES] + [(kind, "by_id") for kind in BY_ID]

    server = ServerProcess(url, tmp_path / "old.log", env={"PYTHONPATH": old_code})
    token = run("opwatch", "token", "create", "lab", env=server.env).stdout.strip()
    headers = {"Authorization": f"Bearer {token}"}
    try:
        with httpx.Client(base_url=server.url, headers=headers) as http:
            api = Api(http, None)
            assert all(post(api, kind, way, 2) for kind, way in imports)
            stored = {(kind, way): points(api, f"{kind}-{way}") for kind, way in imports}
    finally:
        server.stop()

    server = ServerProcess(url, tmp_path / "new.log")
    try:
        with httpx.Client(base_url=server.url, headers=headers) as http:
            for kind, way in imports:
                check(Api(http, None), kind, way, stored[kind, way])
    finally:
        server.stop()


def check(api, kind, way, before):
    project = f"{kind}-{way}"
    assert post(api, kind, way, 2) == 0, project
    assert points(api, project) == before, project
    if way == "by_content":
        grown = {"commit": "r2"} if kind == "failed_check" else {}
        size = 1 if grown else 3
        assert [post(api, kind, way, size, **grown) for _ in range(2)] == [1, 0], project
        after = points(api, project)
        assert len(after) == len(before) + FILES[kind], project
        assert all(after[key][:-1] == values for key, values in before.items()), project
        if kind == "compound_unit":
            assert after[min(before)] == [1500, 1501, 1502]
