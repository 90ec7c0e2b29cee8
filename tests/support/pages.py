"""The dashboard as tests read it, and a small project with something on every page."""

import json
from dataclasses import dataclass, field
from html.parser import HTMLParser

from support.api import PROJECT, commit, sha
from support.histories import history, steps

HOME = f"/p/{PROJECT}"
# The slowdown begins at commit 30, and only every second commit is measured.
LAST_GOOD, FIRST_BAD = sha(28), sha(30)


@dataclass
class Html:
    """A page's text, and each element's name and attributes."""

    text: str = ""
    elements: list = field(default_factory=list)

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.elements if attribute in attributes]

    @property
    def figures(self):
        return [json.loads(figure) for figure in self.values("data-figure")]

    @property
    def fields(self):
        return {
            attributes["name"]: attributes.get("value")
            for tag, attributes in self.elements
            if tag == "input"
        }


def read(response, status=200):
    assert response.status_code == status, response.text
    assert response.headers["content-type"].startswith("text/html")
    page, words, parser = Html(), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: page.elements.append((tag, dict(attributes)))
    parser.handle_data = words.append
    parser.feed(response.text)
    page.text = " ".join("".join(words).split())
    return page


def data(http, address, **query):
    response = http.get(address, params=query | {"format": "json"})
    assert response.status_code == 200, response.text
    return response.json()


def sign_in(http, token, back=""):
    """Swap the client's bearer token for the cookie."""
    http.headers.pop("Authorization", None)
    csrf = read(http.get("/sign-in")).fields["csrf"]
    form = {"csrf": csrf, "token": token, "back": back}
    return http.post("/sign-in", data=form, follow_redirects=False)


def tell_story(api, devices=("b200", "h100"), cases=("add_bias", "concat"), commits=44):
    """The first case becomes 30% slower on the first device."""

    def extra(number):
        return {
            "id": f"run-{devices.index(device)}-{number}",
            "bench": "ops",
            "command": "./bench --all",
            "conditions": {"sm_clock_mhz": 1900 + number},
            "build": {"hash": f"build-{number}", "command": "cd out && make"},
        }

    api.push([commit(number) for number in range(commits)], main=sha(commits - 1))
    for device in devices:
        levels = {name: steps((0.412, commits)) for name in cases}
        if device == devices[0]:
            levels[cases[0]] = steps((0.412, 30), (0.5356, commits - 30))
        runs = history(levels, device=device, every=2, extra=extra, bytes=10**9, operations=10**8)
        for run in runs:
            for result in run["results"]:
                result["samples"] = [result["value"] * share for share in (0.99, 1, 1.01)]
        api.upload(*runs)
    api.analyse()


def addresses(api):
    """One of each kind of page of the story's project."""
    case = api.series()[0]["case"]
    paths = [
        *("", "/incidents", "/incidents/1", "/trends", "/lab", "/compare-devices"),
        *(f"/cases/{case}", f"/cases/{case}?last=0", f"/cases/{case}?head={FIRST_BAD}"),
        *(f"/compare?base={LAST_GOOD}&head={FIRST_BAD}", f"/commits/{FIRST_BAD}"),
        *("/report", "/scores", "/noise", "/curves", "/matrix", "/matrix?show=device:h100"),
        *("/runs/run-0-30", "/devices/b200", "/splits"),
    ]
    return [HOME + path for path in paths]
