"""`opwatch-agent policy`, and doubt in the reports, against the real app in this process."""

import json
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import needs
from support.api import commit, make_run, result, sha
from support.histories import history
from support.proposals import BASE, FLAT, erratic, propose

pytestmark = pytest.mark.only_on("sqlite")
GUIDE = (needs.ROOT / "docs/guides/ci.md").read_text()


@pytest.fixture
def command(api, agent, monkeypatch):
    monkeypatch.setenv("OPWATCH_URL", "http://testserver")
    monkeypatch.setattr("opwatch_agent.client.http.httpx.Client", lambda **_: api.http)
    monkeypatch.setattr(api.http, "close", lambda: None)
    return lambda *arguments: agent(*arguments, "--project=ggml")


def test_the_guides_policy_is_set_and_prints_as_a_file_that_sets_it_again(api, command):
    api.upload(make_run(0, result("flash_attn"), device="lab3-b200"))
    text = GUIDE.partition("```toml\n")[2].partition("```")[0]
    Path("policy.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    done = command("policy", "policy.toml")
    assert done.code == 0
    assert "warning: rule 2 matches no series: suite = 'experimental'" in done.err
    assert tomllib.loads(command("policy").out) == tomllib.loads(text)
    Path("policy.toml").write_text("")
    command("policy", "policy.toml")
    assert tomllib.loads(command("policy").out) == {"gate": {"doubt": "pass", "lost": "pass"}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[[rule]]\n[[rule]]\nceling = "5%"',
            "rule 2: celing: unknown key; did you mean `ceiling`?",
        ),
        ("[[rule]]\nceiling = 25", "rule 1: ceiling: must be a percentage"),
        ('[[rule]]\nmatch = "gemm"', "rule 1: match: must be a table with the keys suite, name"),
        ('[[rule]]\nmatch = {host = "a"}', "rule 1: match.host: unknown key; the keys here are"),
        ("[rule]\nmute = true", "rule: write each rule as [[rule]]"),
        ('[gate]\nlost = "hold"', "gate.lost: Input should be 'pass' or 'fail'"),
        ("[[rule]]\nceiling = 25%", "is not valid TOML"),
    ],
)
def test_a_mistake_in_the_file_names_its_key(agent, text, message):
    Path("policy.toml").write_text(text)
    done = agent("policy", "policy.toml", "--project=ggml")
    assert done.code == 2
    assert message in done.err


def test_every_format_has_the_first_sentence_the_mean_and_the_base_that_was_used(api, command):
    api.upload(*erratic("gemm", "conv"))
    api.push([commit(BASE + 1)], main=sha(BASE + 1))
    head = {"sha": sha("head"), "parents": [sha(BASE + 1)]}
    api.upload(make_run(head, result("gemm", 1.5), branch="pull/1"))
    first = "1 series is doubtful (gemm on h100, 50% slower) and 1 series is lost (conv on h100)"
    for words in (["gate", sha("head")], ["compare", "main", sha("head")]):
        for format in ("table", "markdown", "junit"):
            done = command(*words, f"--format={format}")
            assert done.code == 0
            assert first in done.out.replace("\\", "")
            assert "50% slower as a geometric mean of 1 case" in done.out
            assert "Base at" in done.out
        verdict = ElementTree.fromstring(done.out).find(".//testcase[@name='verdict']/skipped")
        assert first in verdict.get("message")


def test_a_long_table_has_the_worst_rows_and_says_how_to_see_all(api, command):
    names = [f"op{number:03}" for number in range(130)]
    api.upload(*history(dict.fromkeys(names, FLAT)))
    propose(api, *(result(name, 3 if name < "op060" else 1) for name in names))
    short = command("gate", sha("head")).out
    assert short.count("\n ops/op") + short.count("\nops/op") < 55
    assert "These are the worst 50 among 130 series. --all lists them all." in short
    assert "130 series: 60 regressions" in short
    whole = command("gate", sha("head"), "--all", "--wait=5").out
    assert all(name in whole for name in names)
    assert len(json.loads(command("gate", sha("head"), "--format=json").out)["rows"]) == 130


def test_a_row_shows_the_change_that_was_judged_where_its_ratio_would_mislead(api, command):
    api.upload(*history({"gemm": [*FLAT[:-1], 3.0]}))
    propose(api, result("gemm", 2.0))
    [row] = api.items("compare", head=sha("head"))
    assert row["ratio"] < 1 < row["judged_ratio"]
    for format in ("table", "markdown", "junit"):
        text = command("gate", sha("head"), f"--format={format}").out
        assert "2.0× slower than its baseline" in text
        assert "Judged" in text
        assert f"{row['judged_ratio']:.3f}" in text
    page = api.http.get("/p/ggml/compare", params={"head": sha("head")}).text
    assert "judged 2.0× slower" in page


def test_a_change_on_the_default_branch_names_its_incident(api, command):
    api.upload(*history({"gemm": [*FLAT, *[2.0] * 6]}))
    api.analyse()
    [incident] = api.items("incidents")
    assert (
        f"Incident: {incident['id']}," in command("compare", sha(5), "main", "--format=junit").out
    )
    page = api.http.get("/p/ggml/compare", params={"base": sha(5), "head": "main"}).text
    assert f'/incidents/{incident["id"]}">Incident #' in page
