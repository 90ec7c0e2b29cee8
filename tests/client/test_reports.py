import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from opwatch_agent.reports import junit, table
from opwatch_agent.wire import markdown
from opwatch_agent.wire.answers import Difference, Gate, GateDevice, Series
from opwatch_agent.wire.report import Report
from support.stand_in import problem

ODD_NAMES = [
    "[bold]a|b[/bold] :smile:",
    "`` `<img src=x> **b** [c](d)",
    "a\\|b\\",
    "two\nlines\x1b[2J\x07\uffff",
]


def row(name, verdict="unchanged", ratio=1.0, **more):
    blank = dict.fromkeys(["backend", "variant", "suite", "version"], "")
    kind = {"metric": "time", "unit": "s", "better": "lower", "control": False}
    series = Series(id=1, case=1, device="b200", name=name, params={}, **kind, **blank)
    more.setdefault("fails_gate", verdict == "regression")
    return Difference(
        series=series, base=4e-4, head=4e-4 * ratio, ratio=ratio, verdict=verdict, **more
    )


def gate(verdict, *rows, device_verdict=None):
    device = GateDevice(
        device="b200", verdict=device_verdict or verdict, required=True, base="c" * 40, distance=2
    )
    commits = {"head": "a" * 40, "merge_base": "b" * 40}
    return Gate(verdict=verdict, reason="Because.", devices=[device], rows=rows, **commits)


def answer(*arguments, **options):
    return 200, gate(*arguments, **options).model_dump(mode="json"), {}


FAILED = gate(
    "fail",
    row("steady"),
    row("meant", "regression", 2, accepted=True, fails_gate=False),
    row("add_bias", "regression", 1.31),
    row("noisy", "inconclusive", 1.1),
)


def test_the_table_starts_with_what_fails_and_ends_with_the_verdict(capsys):
    table.show(Report.of_gate(FAILED))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[2:4] == [
        "add_bias b200 400 µs 524 µs 1.310 regression",
        "meant b200 400 µs 800 µs 2.000 regression, accepted",
    ]
    assert lines[-4:] == [
        "b200 (required): fail; base ccccccc, 2 commits before the merge base",
        "4 series: 2 regressions, 1 inconclusive, 1 unchanged.",
        "Fail: aaaaaaa against bbbbbbb",
        "Because.",
    ]


def test_the_table_gives_the_end_of_a_broken_builds_log(capsys):
    log = "".join(f"\nline {number}" for number in range(100))
    broken = row("build", "failed", message=f"the build exited with 2{log}\x1b[2J")
    table.show(Report.of_gate(gate("fail", broken)))
    shown = capsys.readouterr().out
    assert "build on b200 said: the build exited with 2\nline 85\n" in shown
    assert "line 99\\x1b[2J\n" in shown


def test_junit_fails_only_what_fails_the_gate():
    root = ElementTree.fromstring(junit.render(Report.of_gate(FAILED)))
    assert [root.get(name) for name in ("tests", "failures", "skipped")] == ["4", "1", "1"]
    assert root.find(".//testcase[failure]").get("name") == "add_bias"


def test_junit_without_a_verdict_is_not_green():
    assert (
        ElementTree.fromstring(junit.render(Report.of_gate(gate("pending")))).get("errors") == "1"
    )


@pytest.mark.parametrize("name", ODD_NAMES)
def test_users_text_stays_text(name, capsys):
    shown = name.translate({10: r"\n", 27: r"\x1b", 7: r"\x07", 0xFFFF: r"\uffff"})
    report = Report(name, [row(name, "regression", 2, reason=name)], "fail", name, [name])
    table.show(report)
    assert capsys.readouterr().out.count(shown) == 6
    assert ElementTree.fromstring(junit.render(report)).find(".//testcase").get("name") == shown
    blocks = MarkdownIt().enable("table").parse(markdown.render(report))
    spans = [span for block in blocks for span in block.children or []]
    assert {span.type for span in spans} == {"text", "code_inline"}
    assert sum(shown in span.content.replace("\u2060", "") for span in spans) == 5


def test_markdown_never_folds_a_failing_row_away():
    text = markdown.render(Report.of_gate(gate("fail", row("large", fails_gate=True), row("fine"))))
    assert "unchanged, past its limit" in text.partition("<details>")[0]


def test_markdown_mentions_nobody():
    text = markdown.render(Report("t", [], "fail", "@team #12 GH-26 https://example.invalid"))
    assert not any(part in text for part in ("@team", "#12", "GH-26", "https://"))


def test_markdown_fits_in_a_comment_and_says_what_it_leaves_out():
    rows = [row("x" * 900, verdict) for verdict in ("regression", "unchanged") * 1000]
    text = markdown.render(Report("t", rows, "fail", notes=["n" * 900] * 500))
    assert len(text) < 65_536
    assert text.count(" more.") == 3


@pytest.mark.parametrize(
    ("verdict", "code"), [("pass", 0), ("fail", 1), ("pending", 3), ("no_baseline", 3)]
)
def test_the_gate_exits_with_its_verdict(stand_in, agent, verdict, code):
    stand_in.answers = [answer(verdict)]
    ended = agent("gate", "r1", "--project=p q", "--require=a&b", "--require=c", "--format=json")
    assert (ended.code, json.loads(ended.out)["verdict"]) == (code, verdict)
    assert stand_in.heard[0].path == "/api/v1/projects/p%20q/gate?head=r1&require=a%26b&require=c"


def test_waiting_outlasts_a_restart_and_ends_when_the_required_have_reported(
    stand_in, agent, monkeypatch
):
    monkeypatch.setattr("time.sleep", lambda _: None)
    stand_in.answers = [
        answer("pending"),
        problem(503, "restarting", Retry_After=60),
        answer("fail", device_verdict="pending"),
        answer("fail"),
    ]
    assert agent("gate", "r1", "--project=p", "--wait=600").code == 1
    assert stand_in.answers == []


@pytest.mark.parametrize(("ending", "code"), [("done", 0), ("failed", 3)])
def test_a_requested_commit_is_judged_once_its_request_has_ended(
    stand_in, agent, monkeypatch, ending, code
):
    def status(state):
        known = {"id": 4, "commit": "a" * 40, "branch": None, "devices": [], "approved": True}
        times = {"created_at": "2026-01-01T00:00:00Z", "finished_at": None}
        return 200, {**known, **times, "state": state, "message": state, "jobs": []}, {}

    monkeypatch.setattr("time.sleep", lambda _: None)
    early, late = [status("running"), answer("fail")], [status(ending), answer("pass")]
    project_exists = 200, {"items": [], "next": None}, {}
    stand_in.answers = [project_exists, status("waiting"), *early, *late]
    assert agent("gate", "a" * 40, "--project=p", "--request", "--wait=600").code == code
    assert stand_in.answers == []
