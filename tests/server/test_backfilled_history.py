"""A data.js is put in its commits' order, however it was recorded."""

import json
from datetime import timedelta

import pytest

from support import needs
from support.api import START, sha

pytestmark = pytest.mark.only_on("sqlite")
REPOSITORY = "https://forge.example/dev/kernels"


def entry(number, recorded, dated=None, page="commit"):
    made = START + timedelta(days=number if dated is None else dated)
    return {
        "commit": {"id": sha(number), "timestamp": made.isoformat(), "url": f"/{page}/1"},
        "date": (START + timedelta(days=recorded)).timestamp() * 1000,
        "tool": "customSmallerIsBetter",
        "benches": [{"name": "add_bias", "unit": "ms", "value": 1}],
    }


def post(api, entries, repository=REPOSITORY):
    content = json.dumps({"repoUrl": repository, "entries": {"Kernels": entries}})
    response = api.request("POST", "imports", content=content)
    assert response.is_success, response.text
    return response.json()


@pytest.mark.parametrize(
    "entries",
    [
        pytest.param([entry(n, 20 + at) for at, n in enumerate([3, 4, 5, 0, 1, 2])], id="appended"),
        pytest.param([entry(n, 30 - n) for n in reversed(range(6))], id="newest first"),
        pytest.param([entry(n, 20 if n < 3 else n + 1) for n in range(6)], id="put in front"),
        pytest.param([entry(n, n + 1, -40 if n == 3 else n) for n in range(6)], id="merged late"),
        pytest.param([entry(n, n + 1, 0) for n in range(6)], id="one push"),
        pytest.param([entry(n, n + 1, -n, "pull") for n in range(6)], id="pull requests"),
    ],
)
def test_commits_are_in_their_own_order(api, entries):
    post(api, entries)
    assert [point["commit"] for point in api.points()] == list(map(sha, range(6)))


def test_the_runs_keep_the_ids_that_the_first_release_gave_them(api):
    assert post(api, [entry(0, 1)])["runs"][0]["id"] == "51b9ff4f-7893-2b76-6ea8-7b874c9807f7"


def test_the_repository_is_taken_from_the_file_unless_one_is_set(api):
    post(api, [entry(0, 1)], "javascript:alert(1)")
    assert api.get("")["settings"]["repository_url"] is None
    post(api, [entry(0, 1)])
    post(api, [entry(0, 1)], "https://forge.example/a/fork")
    assert api.get("")["settings"]["repository_url"] == REPOSITORY


@pytest.mark.slow
def test_the_back_filled_history_of_vmecpp_shows_its_three_steps(api):
    file = needs.sample_data("reported/vmecpp.data.js")
    assert api.request("POST", "imports", content=file.read_bytes()).is_success
    steps = {
        (incident["first_bad"][:7], incident["kind"])
        for incident in api.incidents()
        for change in incident["changes"]
        if "ToroidalForcesToFourier/4x4" in change["series"]["name"]
    }
    assert steps >= {("a304c1d", "regression"), ("159fcbc", "regression")}
    [series] = api.series(q="ToroidalForcesToFourier/4x4")
    points = api.get(f"series/{series['id']}/points", limit=1000)["items"]
    at = [point["commit"][:7] for point in points].index("271f3bf")
    assert [round(point["value"] * 1e6) for point in points[at - 1 : at + 1]] == [354, 139]
