"""Roles, project scopes and private servers."""

import pytest

from opwatch.services.access import tokens
from support import processes
from support.api import make_run


@pytest.fixture
def bearer(database):
    def make(role, project=None):
        with database.write() as db:
            secret = tokens.create(db, f"{role} {project}", role, project)
        return {"Authorization": f"Bearer {secret}"}

    return make


def test_writes_need_a_token_with_the_role_and_the_project(api, bearer):
    def status(headers):
        return api.http.post("/api/v1/runs", json=make_run(), headers=headers).status_code

    del api.http.headers["Authorization"]
    assert status({}) == status({"Authorization": "Bearer opw_guess"}) == 401
    assert status(bearer("read")) == status(bearer("admin", "other")) == 403
    assert [status(bearer("write", "ggml")), status(bearer("ci"))] == [201, 200]
    assert len(api.series()) == 1


def test_a_private_server_shows_a_project_only_to_its_tokens(open_api, database_url, bearer):
    api = open_api(database_url, private=True)
    api.upload(make_run(id="run"), make_run(project="other"))
    del api.http.headers["Authorization"]
    ours, theirs = bearer("read", "ggml"), bearer("admin", "other")
    for path in ("/api/v1/projects/ggml/series", "/api/v1/runs/run"):
        statuses = [
            api.http.get(path, headers=headers).status_code for headers in ({}, theirs, ours)
        ]
        assert statuses == [401, 403, 200]
    listed = api.http.get("/api/v1/projects", headers=theirs).json()["items"]
    assert [project["name"] for project in listed] == ["other"]


@pytest.mark.only_on("sqlite")
@pytest.mark.slow
def test_a_token_is_shown_once_kept_hashed_and_revocable(api, database_url, database):
    def token(*arguments):
        return processes.run(
            "opwatch", "token", *arguments, env={"OPWATCH_DATABASE_URL": database_url}
        )

    secret = token("create", "[bold]lab", "--project", "ggml").stdout.removesuffix("\n")
    api.http.headers["Authorization"] = f"Bearer {secret}"
    api.upload(make_run(0))
    with database.read() as db:
        assert secret not in str(db.exec_driver_sql("SELECT * FROM tokens").all())
    listed = token("list").stdout
    assert "[bold]lab" in listed
    assert secret not in listed
    token("revoke", "[bold]lab")
    assert api.post_run(make_run(1)).status_code == 401
