"""`opwatch project`, `device`, `series`, `run` and `token`."""

import json
from functools import partial

import pytest

from support import commands
from support.api import START, make_run, result
from support.lived_in import exported

one_kind = pytest.mark.only_on("sqlite")
IN_GGML = ("--project", "ggml")


@pytest.fixture
def opwatch(api, database_url):
    old = {"started_at": START.isoformat()}
    api.upload(
        make_run(0, result("gelu", samples=[1.0, 1.1]), id="first", **old),
        make_run(1, result("gelu_erf", params={"nr": 1}), **old),
        make_run(1, device="[red]b200\x1b", **old),
    )
    return partial(commands.opwatch, database_url)


@pytest.fixture
def refusal(database_url):
    return partial(commands.refusal, database_url)


@one_kind
@pytest.mark.parametrize(
    ("command", "plan"),
    [
        (["project", "delete", "ggml"], "Delete ggml with its 3 runs, 3 results"),
        (["project", "set", "ggml", 'ignored_params=["nr"]'], "Drop params from 1 series"),
        (["device", "merge", "h100", "[red]b200\x1b", *IN_GGML], "Move 2 results from 'h100'"),
        (["series", "join", 1, 2, *IN_GGML], "Move 1 result of ops/gelu on h100"),
        (["db", "prune", "--samples-days", 1], "Delete the samples of 3 runs of ggml"),
    ],
)
def test_what_cannot_be_undone_shows_its_plan_and_needs_a_yes(api, opwatch, refusal, command, plan):
    before = exported(api)
    for answer in (b"", b"\n", b"no\n"):
        message = refusal(*command, stdin=answer)
        assert message.startswith(plan)
        assert "nothing was changed" in message
    assert exported(api) == before
    assert "\x1b" not in opwatch(*command, stdin=b"Y\n").stderr
    assert api.request("GET", "export").content != before


def test_devices_series_and_runs_are_listed_and_put_right(api, opwatch):
    def listed(noun, *arguments):
        return [line.split() for line in opwatch(noun, "list", *arguments).stdout.splitlines()[1:]]

    opwatch("device", "rename", "h100", "lab3", *IN_GGML)
    opwatch("device", "retire", "h100", *IN_GGML)
    opwatch("run", "hide", "first", *IN_GGML)
    renamed, odd = listed("device", *IN_GGML)
    assert (renamed, odd[0]) == (["lab3", "retired", "h100"], r"[red]b200\x1b")
    assert listed("run", "--device", "h100", *IN_GGML)[-1][::5] == ["first", "hidden"]
    assert api.points("gelu") == []

    opwatch("device", "retire", "lab3", "--undo", *IN_GGML)
    opwatch("run", "hide", "first", "--undo", *IN_GGML)
    gelu, gelu_erf = listed("series", "gelu", *IN_GGML)
    opwatch("series", "join", gelu[0], gelu_erf[0], "--yes", *IN_GGML)
    assert len(api.points("gelu_erf")) == 2
    assert not api.items("devices")[0]["retired"]
    assert listed("project") == [["ggml", "main"]]


@one_kind
def test_settings_are_set_shown_and_reset(opwatch, refusal):
    opwatch("project", "set", "ggml", "smallest_change=0.02", 'muted=["a"]', "default_branch=v1")
    opwatch("project", "set", "ggml", "default_branch=")
    shown = json.loads(opwatch("project", "settings", "ggml").stdout)
    assert [shown[key] for key in ("smallest_change", "muted", "default_branch")] == [
        0.02,
        ["a"],
        None,
    ]
    assert "no project 'new'" in refusal("project", "set", "new", "simulated=true")
    assert json.loads(opwatch("project", "set", "new", "simulated=true", "--create").stdout)[
        "simulated"
    ]


@one_kind
@pytest.mark.usefixtures("opwatch")
def test_a_mistake_gets_its_cause(refusal):
    mistakes = {
        ("project", "set", "ggml", "mute=a"): "one of these keys: default_branch",
        ("project", "set", "ggml", "muted=a"): "muted: must be JSON",
        ("project", "set", "ggml", "smallest_change=2%"): "smallest_change: ",
        ("project", "delete", "\udcff"): "must be valid Unicode",
        ("device", "rename", "h100", " ", *IN_GGML): "must not be blank",
        ("run", "hide", "second", *IN_GGML): "no run 'second'",
        ("series", "join", 1, 99, *IN_GGML): "no series 99",
        ("db", "prune"): "say what to prune",
        ("db", "prune", "--samples-days", 1, "--project", ""): "must not be blank",
        ("export", "--project", "gml"): "no project 'gml'",
        ("token", "create", " "): "name: must not be blank",
        ("token", "create", "\udcff"): "name: text must be valid Unicode",
        ("token", "create", "x" * 1001): "the limit is 1,000",
        ("token", "create", "lab", "--project", ""): "--project: must not be blank",
        ("token", "create", "lab", "--project", "a/b"): "cannot hold a slash",
    }
    for command, cause in mistakes.items():
        assert cause in refusal(*command)
