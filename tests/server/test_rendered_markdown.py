"""Release notes, a pull request's comment and a bug report, as GitHub's own parser renders them."""

import re
from xml.etree import ElementTree

import cmarkgfm
import pytest

from opwatch.services.notifications import events
from support.api import commit, result, sha
from support.histories import history, steps
from support.pages import HOME
from support.proposals import BASE, propose
from support.receivers import GitHub, deliver
from support.surfaces import store

pytestmark = pytest.mark.only_on("sqlite")

NAMES = [
    ("add_bias", "h100"),
    ("a|b\\|c `d` ``e", "| x | y \\"),
    ("<img src=x></details><!-- &amp;", "*a* _b_ ~~c~~ ![d](e) [^1]"),
    ("@octocat #12 www.a.org a@b.org", "1. https://a.org :tada:"),
    ("one\n\n# two\r\n---", "- [x] ```"),
]
STRUCTURE = {
    "body",
    "h2",
    "h3",
    "p",
    "ul",
    "li",
    "code",
    "table",
    "thead",
    "tbody",
    "tr",
    "th",
    "td",
}


def render(markdown):
    """With raw HTML let through, so that any which a name smuggles in shows as an element."""
    html = cmarkgfm.github_flavored_markdown_to_html(markdown, cmarkgfm.Options.CMARK_OPT_UNSAFE)
    return ElementTree.fromstring(f"<body>{html}</body>")


def seen(element):
    """What a reader sees: the word joiners that keep GitHub from linking have no width."""
    return "".join(element.itertext()).replace("\u2060", "")


def spelled(name):
    return name.replace("\n", r"\n").replace("\r", r"\r")


def tables(page):
    """Each table's rows, as the text under each heading."""
    return [
        [
            dict(zip(map(seen, table.iter("th")), map(seen, row), strict=True))
            for row in table.findall("tbody/tr")
        ]
        for table in page.iter("table")
    ]


def extras(page):
    return [element.tag for element in page.iter() if element.tag not in STRUCTURE]


def assert_nobody_is_mentioned(page):
    """GitHub finds mentions after parsing, in any text that is not code."""
    for element in page.iter():
        outside_code = [element.tail, element.tag != "code" and element.text]
        assert not any(re.search(r"(?<!\w)@\w", text) for text in outside_code if text)


@pytest.mark.parametrize(("name", "device"), NAMES)
def test_release_notes_and_a_bug_report_keep_names_as_text(api, name, device):
    api.push(map(commit, range(20)), main=sha(19))
    levels = {name: steps((1.0, 12), (2.0, 8)), f"{name}2": steps((1.0, 12), (None, 8))}
    store(api, *history(levels, device=device))
    [incident] = api.incidents()
    span = {"base": sha(8), "head": sha(19), "format": "markdown"}
    notes = render(api.request("GET", "report", params=span).text)

    name, device = spelled(name), spelled(device)
    [mean], [loss] = tables(notes)
    assert (mean["Device"], mean["Cases"]) == (device, "1")
    assert (loss["Case"], loss["Device"]) == (f"ops/{name}", device)
    assert (loss["Change"][-6:], loss["Seen at"]) == ("slower", sha(12)[:7])
    headings = ["Largest losses", "Removed, or not measured at the head", "Incidents"]
    assert list(map(seen, notes.iter("h3"))) == headings
    summary = spelled(incident["summary"])
    assert list(map(seen, notes.iter("li"))) == [f"ops/{name}2 on {device}", summary]
    assert extras(notes) == []
    assert_nobody_is_mentioned(notes)

    bug = render(api.http.get(f"{HOME}/incidents/{incident['id']}/report.md").text)
    assert list(map(seen, bug.iter("h3"))) == [summary]
    [[change]] = tables(bug)
    assert (change["Case"], change["Device"]) == (f"ops/{name}", device)
    # A bug report leaves addresses as links, so that a tracker's search finds them.
    assert set(extras(bug)) == {"strong", "a"}
    assert_nobody_is_mentioned(bug)


@pytest.mark.parametrize(("name", "device"), NAMES)
def test_a_pull_requests_comment_keeps_names_as_text(api, database, name, device):
    steady = f"{name}2"
    store(api, *history(dict.fromkeys((name, steady), steps((1.0, BASE + 1))), device=device))
    with GitHub() as github:
        address = {"url": github.api, "repository": "ggml-org/ggml", "token": GitHub.TOKEN}
        api.send("POST", "notifications", address | {"kind": "github"})
        propose(api, result(name, 2.0), result(steady), device=device)
        api.analyse()
        events.sweep(database)
        deliver(database)
    [comment] = github.comments
    page = render(comment["body"])

    name, device = spelled(name), spelled(device)
    assert list(map(seen, page.iter("h3"))) == [f"Fail: {sha('head')[:7]} against {sha(BASE)[:7]}"]
    assert seen(page.find("p")) == f"{name} got worse on {device}."
    [note] = page.iter("li")
    assert seen(note).startswith(f"{device}: fail; base ")
    [[worse], _], [[folded]] = tables(page), tables(page.find("details"))
    assert (worse["Case"], worse["Device"]) == (f"ops/{name}", device)
    assert (worse["Verdict"], folded["Verdict"]) == ("regression", "unchanged")
    assert folded["Case"] == f"ops/{name}2"
    assert extras(page) == ["details", "summary", "a"]
    assert page.find("p/a").get("href").startswith(f"https://bench.example{HOME}/compare?")
    assert_nobody_is_mentioned(page)
