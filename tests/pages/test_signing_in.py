"""Signing in, what it allows, and what a private server keeps from those who have not."""

import pytest

from opwatch.services.access import tokens
from support.api import PROJECT, make_run
from support.pages import HOME, addresses, read, sign_in, tell_story

pytestmark = pytest.mark.only_on("sqlite")

INCIDENT = f"{HOME}/incidents/1"


@pytest.fixture
def new_token(database):
    def make(role, project=None):
        with database.write() as db:
            return tokens.create(db, role, role, project)

    return make


def submit(api, address, page=INCIDENT, **fields):
    return api.http.post(address, data=read(api.http.get(page)).fields | fields)


def test_the_cookie_is_hidden_from_scripts_and_ends_with_its_token(api, database, new_token):
    cookie = sign_in(api.http, f" {new_token('write')}\n").headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert "Sign out" in read(api.http.get("/")).text
    with database.write() as db:
        tokens.revoke(db, "write")
    assert "Sign out" not in read(api.http.get("/")).text
    assert "opwatch_token" not in api.http.cookies


def test_signing_out_removes_the_cookie(api, token):
    sign_in(api.http, token)
    assert "Sign in" in read(submit(api, "/sign-out", "/")).text
    assert "opwatch_token" not in api.http.cookies


def test_a_mistyped_token_gets_the_form_again(api):
    assert "unknown or revoked" in read(sign_in(api.http, "opw_typo"), 401).text


@pytest.mark.parametrize(
    ("back", "expected"),
    [(f"{HOME}/trends?q=a", f"{HOME}/trends?q=a"), ("//other.example", "/"), ("/\\other", "/")],
)
def test_signing_in_leads_back_only_to_this_server(api, token, back, expected):
    assert sign_in(api.http, token, back).headers["location"] == expected


def test_triage_records_only_what_was_edited(api, new_token):
    tell_story(api)
    sign_in(api.http, new_token("write"))
    shown = api.incidents()[0]["cause"]
    fields = {"state": "acknowledged", "cause": shown, "note": "Mine.\r\nSoon."}
    assert "Mine. Soon." in read(submit(api, f"{INCIDENT}/triage", **fields)).text
    [event] = api.incidents()[0]["history"]
    assert (event["actor"], event["state"]) == ("write", "acknowledged")
    assert (event["cause"], event["note"]) == (None, "Mine.\nSoon.")
    refused = submit(api, f"{INCIDENT}/triage", link="javascript:void(0)")
    assert "starts with http://" in read(refused, 422).text


def test_every_form_needs_its_page_and_the_write_role(api, token, new_token):
    tell_story(api)
    writes = [f"{INCIDENT}/triage", f"{INCIDENT}/bisection", f"{HOME}/jobs/1/cancel"]
    sign_in(api.http, token)
    form = read(api.http.get(INCIDENT)).fields | {"state": "noise", "token": token}
    for address in (*writes, "/sign-in", "/sign-out"):
        assert api.http.post(address, data=form | {"csrf": "stale"}).status_code == 403
        foreign = {"Sec-Fetch-Site": "cross-site"}
        assert api.http.post(address, data=form, headers=foreign).status_code == 403
    assert api.request("PATCH", "incidents/1", json={"state": "noise"}).status_code == 401
    for weak in (new_token("read"), new_token("write", "another")):
        sign_in(api.http, weak)
        assert [submit(api, address, state="noise").status_code for address in writes] == [403] * 3
    assert api.incidents()[0]["state"] == "open"


@pytest.mark.slow
def test_a_writer_starts_a_bisection_sees_it_queued_and_cancels_it(api, token):
    tell_story(api)
    offer = {"device": "b200", "bench": "ops"}
    api.send("PUT", "agents/lab3", {"host": "lab3", "branch": "main", "offers": [offer]})
    sign_in(api.http, token)
    for job in api.items("queue"):
        submit(api, f"{HOME}/jobs/{job['id']}/cancel")
    assert "No job is waiting or running" in read(api.http.get(f"{HOME}/lab")).text

    assert "commits are still suspects" in read(submit(api, f"{INCIDENT}/bisection")).text
    lab = read(api.http.get(f"{HOME}/lab"))
    assert "lab3 Present" in lab.text
    assert "Bisect #1 job 2 Waiting" in lab.text
    [cancel] = [action for action in lab.values("action") if action.endswith("/cancel")]
    assert "Cancelled by tester" in read(submit(api, cancel, back="incident")).text
    assert api.items("queue") == []


def test_a_private_server_guards_every_page_and_its_data(open_api, database_url, token, new_token):
    api = open_api(database_url, token, private=True)
    tell_story(api)
    api.upload(make_run(project="secret"))
    guarded = [
        *("/", *addresses(api), f"{HOME}?format=json", f"{HOME}?format=csv"),
        *(f"{HOME}/badge.svg", f"{HOME}/cases/1/figure", f"{INCIDENT}/report.md"),
    ]
    del api.http.headers["Authorization"]
    for address in (*guarded, "/p/unknown"):
        response = api.http.get(address)
        assert (response.status_code, "add_bias" in response.text) == (401, False)
    assert read(api.http.get(INCIDENT), 401).fields["back"] == INCIDENT

    sign_in(api.http, new_token("read", PROJECT))
    assert {api.http.get(address).status_code for address in guarded} == {200}
    assert "secret" not in read(api.http.get("/")).text
    assert api.http.get("/p/secret").status_code == 403


@pytest.mark.parametrize("forwarded", ["/perf", ""], ids=["prefix kept", "prefix stripped"])
def test_addresses_carry_the_path_prefix(open_api, database_url, token, forwarded):
    api = open_api(database_url, token, root_path="/perf")
    api.upload(make_run())
    page = read(api.http.get(forwarded + HOME))
    links = [
        address
        for name in ("href", "src", "action", "data-source")
        for address in page.values(name)
    ]
    moved = api.http.get(f"{forwarded}{HOME}/", follow_redirects=False)
    assert moved.headers["location"] == f"http://testserver/perf{HOME}"
    for link in set(links) - {"#main", "/perf/sign-out"}:
        assert link.startswith("/perf/")
        assert api.http.get(forwarded + link.removeprefix("/perf")).status_code == 200, link
