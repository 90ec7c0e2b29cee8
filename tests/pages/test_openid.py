"""Signing in as a person, and each answer of a provider that must be refused."""

import time
from contextlib import closing

import httpx
import pytest
import sqlalchemy as sa
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc.jwk import ECKey

from opwatch.cli.context import load_settings
from opwatch.errors import Invalid
from opwatch.store.tables import sessions
from support.api import make_run
from support.pages import HOME, read, sign_in
from support.providers import CLIENT_ID, ScriptedProvider

pytestmark = pytest.mark.only_on("sqlite")

ADA = {"email": "Ada@Example.org", "email_verified": True}
COOKIE = "opwatch_token"


@pytest.fixture
def provider():
    with closing(ScriptedProvider()) as scripted:
        yield scripted


@pytest.fixture
def open_replica(open_api, api, database_url, token, provider):
    api.upload(make_run())

    def make(**settings):
        usual = {"oidc_issuer": provider.issuer, "oidc_client_id": CLIENT_ID, "private": True}
        roles = {"oidc_domains": "example.org=write", "oidc_roles": "perf=admin, guests=read"}
        http = open_api(database_url, token, **usual | roles | settings).http
        del http.headers["Authorization"]
        return http

    return make


@pytest.fixture
def http(open_replica):
    return open_replica()


def begin(http, back=HOME):
    sent = http.get("/sign-in/provider", params={"back": back}, follow_redirects=False)
    return httpx.URL(sent.headers["location"]).params


def finish(http, provider, asked, claims):
    provider.claims = {"nonce": asked["nonce"]} | claims
    answer = {"state": asked["state"], "code": "code"}
    return http.get("/sign-in/callback", params=answer, follow_redirects=False)


def test_one_replica_finishes_what_another_began_and_both_know_the_person(open_replica, provider):
    first, second = open_replica(), open_replica()
    asked = begin(first)
    second.cookies = first.cookies
    assert finish(second, provider, asked, ADA).headers["location"] == HOME
    verifier = provider.token_request["code_verifier"]
    assert create_s256_code_challenge(verifier) == asked["code_challenge"]
    first.cookies = second.cookies
    assert "ada@example.org" in read(first.get(HOME)).text
    as_bearer = {"Authorization": f"Bearer {first.cookies[COOKIE]}"}
    assert first.get("/api/v1/projects", headers=as_bearer).status_code == 401


@pytest.mark.parametrize(
    ("claims", "status", "reason"),
    [
        ({"iss": "http://127.0.0.1/another"}, 401, "iss"),
        ({"aud": "another"}, 401, "aud"),
        ({"exp": int(time.time()) - 60}, 401, "expired"),
        ({"nonce": "another"}, 401, "nonce"),
        ({"email_verified": False, "groups": ["perf"]}, 403, "has not verified"),
        ({"email_verified": "false"}, 403, "has not verified"),
        ({"email_verified": None}, 403, "has no role"),
        ({"email": "ada@not-example.org"}, 403, "has no role"),
        ({"email": "ada@example.org.test", "groups": ["admin"]}, 403, "has no role"),
    ],
)
def test_a_wrong_claim_is_refused(http, provider, claims, status, reason):
    assert reason in read(finish(http, provider, begin(http), ADA | claims), status).text
    assert COOKIE not in http.cookies


def test_a_token_that_the_provider_did_not_sign_is_refused(http, provider):
    provider.signing_key = ECKey.generate_key("P-256")
    assert "signature" in read(finish(http, provider, begin(http), ADA), 401).text


def test_an_answer_to_another_attempt_is_refused(http, provider):
    earlier = begin(http)
    begin(http)
    assert "another browser" in read(finish(http, provider, earlier, ADA), 401).text
    assert provider.token_request is None


def test_a_provider_under_another_name_or_out_of_reach_is_named(open_replica, provider):
    provider.advertised_issuer += "/another"
    assert "/another" in read(open_replica().get("/sign-in/provider"), 401).text
    provider.close()
    assert "no usable answer" in read(open_replica().get("/sign-in/provider"), 503).text


@pytest.mark.parametrize("back", ["https://example.org/p/x", "//example.org/p/x", "/\\example.org"])
def test_nobody_is_sent_on_to_another_site(http, provider, back):
    assert finish(http, provider, begin(http, back), ADA).headers["location"] == "/"


def test_a_nested_claim_gives_the_highest_role(open_replica, api, provider):
    http = open_replica(oidc_role_claim="realm.roles")
    claims = {"preferred_username": "ada", "realm": {"roles": ["guests", "perf"]}}
    finish(http, provider, begin(http), claims)
    (session,) = api.http.get("/api/v1/sessions").json()["items"]
    assert (session["name"], session["role"]) == ("ada (7)", "admin")


@pytest.mark.parametrize("how", ["revoked", "signed out", "expired", "turned off"])
def test_a_session_ends_for_every_replica(open_replica, http, api, database, provider, how):
    finish(http, provider, begin(http), ADA)
    other = open_replica(**{"oidc_issuer": "", "oidc_client_id": ""} if how == "turned off" else {})
    other.cookies = http.cookies
    if how == "revoked":
        api.http.delete("/api/v1/sessions", params={"name": "ada@example.org"})
    elif how == "signed out":
        http.post("/sign-out", data=read(http.get(HOME)).fields)
    elif how == "expired":
        with database.write() as db:
            db.execute(sa.update(sessions).values(expires_at=sessions.c.created_at))
    read(other.get(HOME), 401)


def test_it_is_off_unless_configured_and_tokens_work_beside_it(api, http, token):
    assert "Sign in with" not in read(api.http.get("/sign-in")).text
    read(api.http.get("/sign-in/provider"), 404)
    sign_in(http, token)
    assert "tester" in read(http.get(HOME)).text


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("OPWATCH_OIDC_ISSUER", "https://id.example.org", "OPWATCH_OIDC_CLIENT_ID"),
        ("OPWATCH_OIDC_DOMAINS", "example.org", "NAME=ROLE"),
        ("OPWATCH_OIDC_ROLES", "perf=root", "'admin'"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(Invalid, match=message):
        load_settings()
