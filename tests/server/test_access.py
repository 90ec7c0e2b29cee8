"""Who may use each route and page. They are discovered from the app, so a new one is covered."""

import re

import pytest

from opwatch.pages import session
from opwatch.services.access import tokens
from support.api import PROJECT, make_run
from support.marks import slow_except
from support.routes import routes_of

ROLES = ("read", "write", "ci", "admin")
RUN = make_run(id="1")
P = "/api/v1/projects/{project}"

# The first pattern that matches "METHOD path" says what a route needs.
NEEDS = {
    r"GET /(healthz|openapi\.json|static/.*)|\w+ /sign-(in|out)(/.*)?": None,
    r"GET /api/v1/(backup|sessions)|POST /p/{project}/splits": "admin",
    rf"DELETE {P}/mutes/.*": "write",
    rf"\w+ {P}/(notifications.*|prune|reanalyse|export|devices/merge|series/.*/join)": "admin",
    rf"PATCH {P}/(settings|devices|runs/.*)|PUT {P}/policy|DELETE .*": "admin",
    rf"POST {P}/acceptances": "write",
    r"GET .*": "read",
    r".*": "write",
}
# These answer any token, with what it may see.
LISTS_OF_PROJECTS = ("GET /", "GET /api/v1/projects")

pytestmark = pytest.mark.only_on("sqlite")


def needed_for(route):
    return next(role for pattern, role in NEEDS.items() if re.fullmatch(pattern, route))


def ask(api, route, secret):
    """As a program asks the API, and as a browser asks a page: with a cookie and a valid form."""
    method, template = route.split()
    path = re.sub("{.*?}", "1", template.replace("{project}", PROJECT))
    if path.startswith(("/api/", "/metrics")):
        body = {"json": RUN}
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
    else:
        signing_in = api.http.headers["Authorization"].removeprefix("Bearer ")
        body = {"data": {"csrf": session.csrf_token(secret or "nonce"), "token": signing_in}}
        cookie = f"{session.TOKEN_COOKIE}={secret}" if secret else f"{session.NONCE_COOKIE}=nonce"
        headers = {"Cookie": cookie}
    request = api.http.build_request(method, path, **(body if method != "GET" else {}))
    del request.headers["Authorization"]
    request.headers.update(headers)
    return api.http.send(request, follow_redirects=False)


def is_refused(answer):
    assert answer.status_code < 500, answer.text
    return answer.status_code in (401, 403) or "/sign-in" in answer.headers.get("Location", "")


@pytest.mark.parametrize("private", slow_except([True, False], True), ids=["private", "open"])
def test_every_route_admits_exactly_those_who_may_use_it(open_api, database, database_url, private):
    api = open_api(database_url, private=private)
    api.upload(RUN)
    with database.write() as db:
        callers = {role: tokens.create(db, role, role) for role in ROLES}
        callers["outsider"] = tokens.create(db, "outsider", "admin", "another-project")
    callers["nobody"] = None

    wrong = []
    for route in routes_of(api.http.app):
        needed = needed_for(route)
        allowed = set(ROLES[ROLES.index(needed) :] if needed else callers)
        if needed == "read" and not private:
            allowed = set(callers)
        if route in LISTS_OF_PROJECTS:
            allowed.add("outsider")
        for caller, secret in callers.items():
            answer = ask(api, route, secret)
            if is_refused(answer) == (caller in allowed):
                wrong.append(f"{route} for {caller}: {answer.status_code}")
            if private and caller == "outsider" and route in LISTS_OF_PROJECTS:
                assert PROJECT not in answer.text
    assert wrong == []


def test_failed_authentications_are_limited_and_valid_tokens_never_are(open_api, database_url):
    api = open_api(database_url, max_auth_failures=3)
    answers = [ask(api, "POST /api/v1/runs", f"guess-{number}") for number in range(5)]
    assert [answer.status_code for answer in answers] == [401, 401, 401, 429, 429]
    assert 0 < int(answers[-1].headers["Retry-After"]) <= 60
    assert "OPWATCH_MAX_AUTH_FAILURES" in answers[-1].json()["detail"]
    api.upload(*map(make_run, range(5)))
