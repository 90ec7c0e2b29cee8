"""Judging series as arrays gives the rows that judging each by its points does."""

import random

import pytest

from opwatch.analysis.verdicts import judging
from opwatch.analysis.verdicts.blocks import JudgedBlock
from opwatch.services.compare import comparisons, judged_series, plain_series
from opwatch.services.memo import Memo
from opwatch.services.overview import noise, report
from opwatch_agent.wire import doubt
from support.api import make_run, result, sha
from support.marks import slow_except
from support.surfaces import store

SERIES = 24
POLICY = {
    "rule": [
        {"match": {"name": "case_1*"}, "ceiling": "2%"},
        {"match": {"name": "case_2*"}, "smallest": "25%"},
        {"match": {"name": "case_3"}, "limit": "0.5 ms"},
        {"match": {"name": "case_4"}, "mute": True},
    ]
}


def lab_runs(rng, commits):
    """Steps, gaps, faults, reruns, zeros, constants, rates, a control and new drivers."""
    noises = [rng.choice([0, 0.002, 0.01, 0.01, 0.06]) for _ in range(SERIES)]
    levels, driver = [1.0] * SERIES, "580"
    proposal = {"sha": sha("head"), "parents": [sha(commits - rng.choice([1, 3]))]}
    for at in [*range(commits), proposal]:
        together = rng.choice([1] * 8 + [1.025, 1.3])
        levels = [level * together * rng.choice([1] * 30 + [0.7, 1.08, 1.4]) for level in levels]
        driver += "1" * (rng.random() < 0.02)
        fields = {
            "branch": "pull/1" if at is proposal else "main",
            "environment": {"driver": driver},
            "build": {"hash": f"{at}"[-9:] if rng.random() < 0.8 else "same"},
        }
        for rerun in range(rng.choice([1, 1, 1, 2, 3])):
            results = [
                one_result(rng, index, level * rng.gauss(1, noise), noise)
                for index, (level, noise) in enumerate(zip(levels, noises, strict=True))
                if rng.random() > 0.03
            ]
            yield make_run(at, *results, id=f"{sha(at)}-{rerun}", **fields)


def one_result(rng, index, value, noise):
    name, chance = f"case_{index}", rng.random()
    if chance < 0.01:
        return {"suite": "ops", "name": name, "status": rng.choice(["failed", "skipped", "wrong"])}
    if index % 8 == 7:
        return result(name, 1 / value, unit="GB/s")
    if index % 3 == 0:
        return result(name, samples=[value * rng.gauss(1, noise) for _ in range(3)])
    return result(name, 0.0 if chance < 0.013 else value, control=index == 5)


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(approximately, value))
    return pytest.approx(value, rel=1e-6, abs=1e-12) if isinstance(value, float) else value


@pytest.mark.parametrize("seed", slow_except(range(6), 0))
def test_blocks_change_no_row(api, monkeypatch, seed):
    rng = random.Random(seed)
    commits = [18, 4, 9, judging.HISTORY + 12][seed % 4]
    store(api, *lab_runs(rng, commits))
    if seed % 3 == 0:
        api.send("PUT", "policy", POLICY)
    heads = [sha("head"), *map(sha, rng.sample(range(1, commits), min(6, commits - 1)))]

    def answers():
        monkeypatch.setattr(comparisons, "_recent", Memo(0))
        gates = [api.get("gate", head=head) for head in heads]
        pages = [api.get("compare", base=sha(commits // 3), head=head) for head in heads]
        rows = [
            row for answer in gates + pages for row in answer.pop("rows", answer.pop("items", []))
        ]
        return [*rows, *gates, *pages]

    read, in_blocks = plain_series.read, []

    def counting(*arguments):
        in_blocks.extend(blocks := read(*arguments))
        return blocks

    monkeypatch.setattr(plain_series, "read", counting)
    with_blocks = answers()
    monkeypatch.setattr(plain_series, "read", lambda *_: [])
    for actual, expected in zip(with_blocks, answers(), strict=True):
        assert actual == approximately(expected)
    assert sum(len(plain.ids) for plain in in_blocks) > 3 * SERIES


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))]
)
def test_blocks_change_no_figure_of_a_report_or_of_noise(api, monkeypatch, seed):
    commits = [18, 4, 40, judging.HISTORY + 12][seed]
    store(api, *lab_runs(random.Random(seed), commits))
    if seed == 2:
        api.send("PUT", "policy", POLICY)

    def answers():
        caches = (comparisons, "_recent"), (report, "_comparisons")
        for module, name in (*caches, (noise, "_projects"), (noise, "_devices")):
            monkeypatch.setattr(module, name, Memo(0))
        ranked = sorted(api.items("noise"), key=lambda item: item["series"]["id"])
        return [*ranked, *(api.get("report", base=sha(n), head="main") for n in (1, commits - 2))]

    with_blocks = answers()
    monkeypatch.setattr(plain_series, "_of_devices", lambda *_: [])
    for actual, expected in zip(with_blocks, answers(), strict=True):
        assert actual == approximately(expected)


@pytest.fixture
def all_changed(api):
    """Times and rates that get worse and better, several of them by exactly as much."""
    rng = random.Random(0)

    def results(is_head):
        for index in range(SERIES):
            value = 1 if index % 2 else rng.gauss(1, 0.004)
            value *= [1.2, 1.5, 0.7, 3, 1.5][index % 5] if is_head else 1
            unit = "GB/s" if index % 8 == 7 else "ms"
            yield result(f"case_{index // 2}", value, unit=unit, params={"size": 100 - 4 * index})

    for device in ("h100", "a100"):
        store(api, *(make_run(at, *results(at == 10), device=device) for at in range(11)))
    return api


@pytest.mark.parametrize("policy", [{}, POLICY])
def test_putting_off_the_rows_of_plain_changes_alters_no_answer(all_changed, monkeypatch, policy):
    monkeypatch.setattr(doubt, "MOST_NOTABLE_ROWS", 5)
    if policy:
        all_changed.send("PUT", "policy", policy)
        all_changed.send("POST", "acceptances", {"commit": sha(10), "series": "case_9@a100"})

    def answers():
        monkeypatch.setattr(comparisons, "_recent", Memo(0))
        gates = [all_changed.get("gate", head=sha(10), rows=rows) for rows in ("notable", "all")]
        whole = [*gates, all_changed.get("compare", head=sha(10), cursor=3, limit=9)]
        means = [device.pop("slowdown") for answer in whole for device in answer["devices"]]
        return whole, means

    put_off, means = answers()
    monkeypatch.setattr(JudgedBlock, "changed_by", lambda block, _: block.is_changed & False)
    made_at_once, expected_means = answers()
    assert put_off == made_at_once
    assert means == pytest.approx(expected_means, rel=1e-12)
    assert put_off[0]["counts"].keys() >= {"regression", "improvement"}


def test_a_notable_gate_makes_only_the_rows_that_it_gives(all_changed, monkeypatch):
    monkeypatch.setattr(doubt, "MOST_NOTABLE_ROWS", 5)
    row, made = judged_series.row, []
    monkeypatch.setattr(judged_series, "row", lambda *given: made.append(1) or row(*given))
    gate = all_changed.get("gate", head=sha(10), rows="notable")
    assert sum(gate["counts"].values()) == 2 * SERIES
    assert len(gate["rows"]) == len(made) == 5


@pytest.fixture
def wide(api):
    names = [f"case_{number}" for number in range(30)]
    store(api, *(make_run(at, *(result(name, 1.0) for name in names)) for at in range(9)))
    store(api, make_run(9, *(result(name, 2.0 if name == "case_7" else 1.0) for name in names)))
    return api


def test_paging_through_a_comparison_judges_it_once(wide, monkeypatch):
    read, reads = plain_series.read, []
    monkeypatch.setattr(plain_series, "read", lambda *given: reads.append(1) or read(*given))
    pages = [wide.get("compare", head=sha(9), limit=7, cursor=start) for start in range(0, 30, 7)]
    names = [row["series"]["name"] for page in pages for row in page["items"]]
    assert names == ["case_7", *(f"case_{number}" for number in range(30) if number != 7)]
    assert [page["next"] for page in pages] == ["7", "14", "21", "28", None]
    assert len(reads) == 1


def test_a_kept_comparison_is_never_stale(wide):
    def worst():
        return wide.get("gate", head=sha(9))["rows"][0]

    assert (worst()["fails_gate"], worst()["incident"]) == (True, None)
    (incident,) = wide.incidents()
    assert worst()["incident"] == incident["id"]
    wide.upload(make_run(9, result("case_7", 4.0)))
    assert worst()["head"] == pytest.approx(3e-3)
    wide.send("POST", "acceptances", {"commit": sha(9)})
    assert worst()["accepted"]
    wide.send("PUT", "policy", {"rule": [{"match": {"name": "case_7"}, "mute": True}]})
    assert worst()["muted"]
    wide.send("PATCH", "devices", {"device": "h100", "name": "hopper"})
    assert worst()["series"]["device"] == "hopper"
