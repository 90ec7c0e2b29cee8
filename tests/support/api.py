"""The REST API as tests speak it, and the runs that they send."""

import hashlib
from datetime import UTC, datetime, timedelta

PROJECT = "ggml"
START = datetime(2026, 1, 1, tzinfo=UTC)


def sha(label):
    """A whole hash for a commit that a test knows by a number or a name."""
    return hashlib.sha1(str(label).encode()).hexdigest()


def commit(number):
    """Commit `number` of a straight history that starts at 0, an hour after the one before."""
    return {
        "sha": sha(number),
        "parents": [sha(number - 1)] if number else [],
        "committed_at": (START + timedelta(hours=number)).isoformat(),
        "subject": f"Change {number}",
    }


def result(name="add_bias", value=None, **fields):
    measured = (
        {} if value is None and "samples" in fields else {"value": 1.0 if value is None else value}
    )
    return {"suite": "ops", "name": name, "unit": "ms"} | measured | fields


def make_run(at=0, *results, device="h100", **fields):
    """A run at a commit's number or document, with the given results or one plain one."""
    return {
        "project": PROJECT,
        "commit": commit(at) if isinstance(at, int) else at,
        "branch": "main",
        "device": {"name": device},
        "results": list(results) or [result()],
    } | fields


class Api:
    """Wraps an httpx client that carries an admin's token. `analyse` waits for the worker."""

    def __init__(self, http, analyse):
        self.http = http
        self.analyse = analyse

    def post_run(self, run):
        return self.http.post("/api/v1/runs", json=run)

    def upload(self, *runs):
        for run in runs:
            response = self.post_run(run)
            assert response.status_code == 201, response.text

    def request(self, method, path, project=PROJECT, **options):
        return self.http.request(
            method, f"/api/v1/projects/{project}/{path}".rstrip("/"), **options
        )

    def send(self, method, path, body, project=PROJECT):
        response = self.request(method, path, project, json=body)
        assert response.is_success, response.text
        return response.json()

    def get(self, path, project=PROJECT, **query):
        response = self.request("GET", path, project, params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def items(self, path, **query):
        page = self.get(path, **query)
        items = page["items"]
        while page["next"]:
            page = self.get(path, **query | {"cursor": page["next"]})
            items += page["items"]
        return items

    def push(self, commits=(), **branches):
        return self.send("POST", "commits", {"commits": list(commits), "branches": branches})

    def configure(self, **settings):
        return self.send("PATCH", "settings", settings)

    def series(self, **filters):
        return self.items("series", **filters)

    def points(self, name="add_bias", branch=None, **filters):
        (series,) = self.series(name=name, **filters)
        query = {"branch": branch} if branch else {}
        return self.get(f"series/{series['id']}/points", **query)["items"]

    def incidents(self, **filters):
        """Oldest first, once everything has been analysed."""
        self.analyse()
        return self.items("incidents", **filters)[::-1]
