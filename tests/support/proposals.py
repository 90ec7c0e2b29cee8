"""A pull request on top of a made-up history, and the gate's answer on it."""

from support.api import make_run, result, sha
from support.histories import steps

BASE = 11
HEAD = {"sha": sha("head"), "parents": [sha(BASE)]}
FLAT = steps((1.0, BASE + 1))
_ERRATIC = (0.6, 1.5, 1.0, 0.7, 1.4, 0.8, 1.7, 1.0, 0.65, 1.25, 1.0, 1.0)


def erratic(*names, **fields):
    """Runs up to the base that lie around 1, in noise that could explain a change of 60%."""
    return [
        make_run(number, *(result(name, value, **fields) for name in names))
        for number, value in enumerate(_ERRATIC)
    ]


def propose(api, *results, **fields):
    api.upload(make_run(HEAD, *results, branch="pull/1", **fields))


def ask_gate(api, **query):
    return api.get("gate", head=sha("head"), **query)


def by_name(answer, field):
    return {row["series"]["name"]: row[field] for row in answer["rows"]}
