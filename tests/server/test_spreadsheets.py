"""Lists as CSV."""

import csv
import io
import itertools
import json

import pytest

from support.api import make_run, result, sha

pytestmark = pytest.mark.only_on("sqlite")

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "\uff1d1"]
HIDDEN_FORMULAS = ["a;=1", 'a;"=1', "a\t=1", "a\n=1", "a; +1"]


def download(api, path, **query):
    response = api.request("GET", path, params={"format": "csv"} | query)
    assert response.headers["content-type"] == "text/csv; charset=utf-8", response.text
    return response


def rows(response):
    return list(csv.DictReader(io.StringIO(response.text, newline="")))


def test_points_come_as_numbers_a_page_at_a_time(api):
    api.upload(*(make_run(at, result(value=at - 1.5, unit="J", better="lower")) for at in range(3)))
    path = f"series/{api.series()[0]['id']}/points"
    newest = download(api, path, limit=2)
    oldest = download(api, path, cursor=newest.headers["X-Next-Cursor"])
    assert [(row["commit"], row["value"]) for row in rows(oldest) + rows(newest)] == [
        (sha(0), "-1.5"),
        (sha(1), "-0.5"),
        (sha(2), "0.5"),
    ]
    assert "X-Next-Cursor" not in oldest.headers


def test_a_comparison_has_the_same_columns_whatever_its_rows(api):
    case = {"name": 'µ, "x"', "params": {"n": 8}}
    api.upload(make_run(0, result(**case)), make_run(1, result(value=2, **case), result("new")))
    by_name = {row["series.name"]: row for row in rows(download(api, "compare", head=sha(1)))}
    known, new = by_name[case["name"]], by_name["new"]
    assert (known["ratio"], json.loads(known["series.params"])) == ("2.0", {"n": 8})
    assert (known["baseline.level"], new["baseline.level"], new["verdict"]) == ("0.001", "", "new")
    headers = [download(api, "series", name=name).text.splitlines()[0] for name in ("new", "none")]
    assert headers[0] == headers[1]


def test_uploaded_text_cannot_become_a_formula_however_the_cells_are_split(api):
    results = [
        result(text, suite=text, variant=text, params={text: text})
        for text in FORMULAS + HIDDEN_FORMULAS
    ]
    api.upload(*(make_run({"sha": "=A1"}, *results, device=name) for name in ("=B1", "-C1")))
    answers = [
        download(api, "series"),
        download(api, f"series/{api.series()[0]['id']}/points"),
        download(api, "compare", base="=A1", head="=A1"),
        download(api, "compare-devices", a="=B1", b="-C1"),
    ]
    for answer, delimiter in itertools.product(answers, ",;\t"):
        lines = csv.reader(io.StringIO(answer.text, newline=""), delimiter=delimiter)
        starts = {cell.lstrip()[:1] for line in lines for cell in line}
        assert rows(answer)
        assert starts.isdisjoint("=+-@\uff1d")
    assert rows(answers[0])[0]["name"] == "'=1+1"
