"""The pages across devices and releases, on histories that the simulated lab does not have."""

import csv

import pytest

from support.api import commit, make_run, result, sha
from support.pages import HOME, data, read
from support.surfaces import page_text, store

pytestmark = pytest.mark.only_on("sqlite")

PAGES = ("report", "scores", "noise", "curves", "matrix", "matrix?show=peak")


def sized(number, value=1.0, **fields):
    cases = [result("gemm", value * n, params={"n": n}, bytes=10**9, **fields) for n in (0, 2, 8)]
    return make_run(number, *cases)


HISTORIES = {
    "no runs": [],
    "one run": [sized(0)],
    "only a pull request": [sized(0) | {"branch": "pull/1"}],
    "only failures": [
        make_run(
            number, *({"name": "gemm", "params": {"n": n}, "status": "failed"} for n in (1, 2))
        )
        for number in range(2)
    ],
    "zeros and negative values": [
        sized(number, value, unit="points", better="higher") for number, value in enumerate((0, -1))
    ],
    "huge steps": [sized(number, value) for number, value in enumerate((1e-90, 1e90, 1e-90))],
}


@pytest.mark.parametrize("runs", HISTORIES.values(), ids=HISTORIES)
def test_every_page_and_its_data_answer_on_an_odd_history(api, runs):
    api.push([commit(0)], main=sha(0))
    store(api, *runs)
    for page in PAGES:
        address = f"{HOME}/{page}{'&' if '?' in page else '?'}"
        assert "?" in read(api.http.get(address)).text
        assert "NaN" not in api.http.get(address + "format=json").raise_for_status().text
        table = api.http.get(address + "format=csv").raise_for_status().text
        assert len(next(csv.reader(table.splitlines()))) > 3


@pytest.mark.parametrize("page", ["report?base=", "matrix?commit=", "curves?commit="])
def test_a_mistyped_commit_keeps_the_form(api, page):
    store(api, sized(0))
    shown = read(api.http.get(f"{HOME}/{page}v9.9"), 404)
    assert "no commit, branch or tag 'v9.9'" in shown.text
    assert "v9.9" in shown.values("value")


def test_the_report_starts_at_the_last_tag_by_history_and_not_by_name(api):
    store(api, *map(sized, range(4)))
    api.send("POST", "commits", {"tags": {"zebra": sha(1), "aardvark": sha(2)}})
    assert "main against aardvark" in page_text(api, f"{HOME}/report")
    assert "aardvark against zebra" in page_text(api, f"{HOME}/report?head=aardvark")


def test_the_case_and_run_pages_give_the_rate_and_the_share_of_the_peak(api):
    peak = result("copy", 1000, suite="peak", unit="GB/s", control=True)
    api.upload(make_run(0, peak), sized(1) | {"id": "newest"})
    (series,) = [item for item in api.series() if item["params"] == {"n": 2}]
    assert "500 GB/s 50% of peak bandwidth" in page_text(api, f"{HOME}/cases/{series['case']}")
    assert "500 GB/s, 50% of peak" in page_text(api, f"{HOME}/runs/newest")


def test_the_matrix_is_cut_into_pages_but_its_means_and_its_data_are_not(api):
    cases = [f"k{number}" for number in range(60)]
    slow = [result(name, 4 if name == "k59" else 1) for name in cases]
    store(api, make_run(0, *map(result, cases)), make_run(0, *slow, device="board"))
    address = f"{HOME}/matrix?show=device:board"
    text = page_text(api, address)
    assert ("k49" in text, "k50" in text) == (True, False)
    assert f"{4 ** (1 / 60):.2f}× as a geometric mean of 60 cases" in text
    assert len(data(api.http, f"{HOME}/matrix")["rows"]) == 60


def test_curves_give_no_speed_up_across_a_change_of_driver(api):
    drivers = ("580", "590", "590")
    store(api, *(sized(n, 2**n) | {"environment": {"driver": d}} for n, d in enumerate(drivers)))

    def speedups(earlier):
        view = data(api.http, f"{HOME}/curves", commit=["", sha(earlier)])
        return list(view["lines"][0]["speedups"].values())

    assert (speedups(1), speedups(0)) == ([0.5, 0.5], [])
