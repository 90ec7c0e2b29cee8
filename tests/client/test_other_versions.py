"""The client against servers that are newer or older than itself."""

from xml.etree import ElementTree

import pytest
from pydantic import ValidationError

from opwatch_agent import Client
from opwatch_agent.client import ServerError, ServerTooOldError, deliver, flush
from opwatch_agent.wire import Run
from opwatch_agent.wire.answers import Gate
from opwatch_agent.wire.headers import retry_after_seconds
from support.api import make_run, result

SERIES = {"id": 1, "case": 1, "device": "b200", "name": "gemm", "params": {}, "control": False}
SERIES |= {"metric": "time", "unit": "s", "better": "nearer"}
SERIES |= dict.fromkeys(["backend", "variant", "suite", "version"], "")
ROW = {"series": SERIES, "verdict": "erratic", "basis": "prior", "later_field": 1}
NEWER_GATE = {"verdict": "waived", "reason": "", "head": "r1", "merge_base": None, "devices": []}
NEWER_GATE |= {"rows": [ROW | {"verdict": "unchanged"}, ROW]}

GATE = "/projects/p/gate"
DESCRIPTION = {
    "paths": {"/api/v1/projects/{project}/gate": {"get": {"parameters": [{"name": "head"}]}}}
}
NOT_FOUND = 404, {"title": "Not Found", "status": 404, "detail": "Not Found"}, {}


def test_unknown_values_in_an_answer_are_kept_as_text(stand_in):
    stand_in.answers = [(200, NEWER_GATE, {})]
    gate = Client().gate("p", "r1")
    assert isinstance(gate, Gate)
    assert (gate.verdict, gate.rows[1].verdict, gate.rows[1].basis) == (
        "waived",
        "erratic",
        "prior",
    )
    assert (gate.rows[1].series.title, gate.rows[1].series.better) == ("gemm", "nearer")


def test_a_run_with_an_unknown_status_can_be_read(stand_in):
    stand_in.answers = [(200, make_run(0, result(status="timed_out"), later_field=1), {})]
    assert Client().run("r").results[0].status == "timed_out"


def test_the_server_still_cannot_make_an_answer_with_an_unknown_value(stand_in):
    stand_in.answers = [(200, NEWER_GATE, {})]
    Client().gate("p", "r1")
    with pytest.raises(ValidationError, match="verdict"):
        Gate.model_validate(NEWER_GATE | {"rows": []})


def test_an_answer_of_another_shape_is_still_refused(stand_in):
    stand_in.answers = [(200, NEWER_GATE | {"verdict": 7}, {})]
    with pytest.raises(ServerError, match="did not answer as an opwatch server does"):
        Client().gate("p", "r1")


@pytest.mark.parametrize("form", ["table", "markdown", "json", "junit"])
def test_an_unknown_verdict_is_shown_and_is_not_a_pass(stand_in, agent, form):
    stand_in.answers = [(200, NEWER_GATE, {})]
    done = agent("gate", "r1", "--project=p", "--format", form)
    assert done.code == 3
    assert "waived" in done.out.lower()
    assert "erratic" in done.out
    if form == "junit":
        counts = ElementTree.fromstring(done.out).attrib
        assert (counts["errors"], counts["skipped"]) == ("1", "1")


def test_a_parameter_that_the_server_would_ignore_is_never_sent(stand_in):
    stand_in.answers = [(200, DESCRIPTION, {})]
    with pytest.raises(ServerTooOldError, match=r"too old .* the parameter `later` in GET /api"):
        Client().send("GET", GATE, params={"head": "r1", "later": 0})
    assert [request.path for request in stand_in.heard] == ["/openapi.json"]


def test_a_parameter_that_is_not_used_needs_nothing_of_the_server(stand_in):
    stand_in.answers = [(200, {}, {})]
    Client().send("GET", GATE, params={"head": "r1", "later": None, "several": []})
    assert [request.path for request in stand_in.heard] == [f"/api/v1{GATE}?head=r1"]


def test_a_hidden_description_gives_a_warning(stand_in, capsys):
    stand_in.answers = [(403, "<html>", {}), (200, {}, {})]
    assert Client().send("GET", GATE, params={"later": 1}).is_success
    assert "no telling whether the server has the parameter `later`" in capsys.readouterr().err


def test_a_missing_route_is_told_from_a_wrong_address(stand_in):
    stand_in.answers = [NOT_FOUND, (200, DESCRIPTION, {})]
    with pytest.raises(ServerTooOldError, match="the route POST /api/v1/projects/p/later"):
        Client().send("POST", "/projects/p/later")
    stand_in.answers = [NOT_FOUND, NOT_FOUND]
    with pytest.raises(ServerError, match="Check that OPWATCH_URL is the address"):
        Client().send("GET", GATE)


def test_a_run_with_a_field_that_the_server_lacks_waits_for_its_upgrade(stand_in, spool, capsys):
    error = {"field": "later", "message": "Extra inputs are not permitted"}
    stand_in.answers = [(422, {"title": "No", "status": 422, "detail": "", "errors": [error]}, {})]
    delivery = deliver([Run(**make_run(id="new")), Run(**make_run(id="plain"))])
    assert (delivery.sent, delivery.queued, delivery.refused) == (1, 1, 0)
    assert "too old for this: it does not have the field `later`" in capsys.readouterr().err
    flush(Client())
    assert (stand_in.stored, spool.names()) == (["plain", "new"], [])


# The dates are the three forms in RFC 9110, section 5.6.7, of the second 784111777.
@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("120", 120),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 77),
        ("Sunday, 06-Nov-94 08:49:37 GMT", 77),
        ("Sun Nov  6 08:49:37 1994", 77),
        ("Sat, 05 Nov 1994 08:49:37 GMT", 0),
        ("Sun, 06 Nov 99999999999 08:49:37 GMT", 0),
        ("-5", 0),
        ("", 0),
    ],
)
def test_retry_after_holds_seconds_or_a_date(monkeypatch, header, seconds):
    monkeypatch.setattr("time.time", lambda: 784111700)
    assert retry_after_seconds(header) == seconds
