"""No request that schemathesis makes up gets a 500, from any route or page that the app has.

No sender runs here, so the addresses that it makes up are never called.
"""

import json
import os
from urllib.parse import urlencode

import hypothesis
import pytest
import schemathesis
from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from hypothesis import strategies as st

from opwatch.pages import session
from support import pages, surfaces
from support.api import PROJECT, make_run
from support.routes import routes_of
from support.simulated_agent import Agent, ask

# More of them make a longer hunt: OPWATCH_TEST_EXAMPLES=200 pytest -k schemathesis
EXAMPLES = int(os.environ.get("OPWATCH_TEST_EXAMPLES", 0))

pytestmark = [
    pytest.mark.slow,
    pytest.mark.only_on(*(["sqlite", "postgresql"] if EXAMPLES else ["postgresql"])),
]


@pytest.fixture
def known(api):
    """By name, the path parameters that exist. For any other, 1 does."""
    pages.tell_story(api, devices=("b200",), commits=36)
    api.upload(make_run(device="b200", id="1"))
    surfaces.listen(api)
    Agent(api, name="1", device="b200").announce(explains=True)
    ask(api, 32)
    api.send("POST", "incidents/1/explanation", None)
    api.send("POST", "leases", {"agent": "1"})
    api.send("PATCH", "incidents", {"ids": [1], "note": "Seen."})
    case = api.series()[0]["case"]
    return {"project": PROJECT, "revision": pages.FIRST_BAD, "device": "b200", "case": case}


def operations_of(app):
    """Those of the OpenAPI document, and of one that is made for the pages, which it leaves out."""
    document, unlisted = app.openapi(), FastAPI()
    for route in iter_route_contexts(app.routes):
        if route.path_format not in (*document["paths"], app.openapi_url):
            unlisted.add_api_route(route.path, route.endpoint, methods=route.methods)
    schemas = map(schemathesis.openapi.from_dict, (document, unlisted.openapi()))
    return [parsed.ok() for schema in schemas for parsed in schema.get_all_operations()]


def forms_of(api):
    """The fields of the pages' forms as they are shown, but with junk in a few."""
    shown = {}
    for address in (f"{pages.HOME}/incidents", f"{pages.HOME}/incidents/1"):
        for tag, attributes in pages.read(api.http.get(address)).elements:
            if tag in ("input", "select", "textarea", "button") and "name" in attributes:
                shown[attributes["name"]] = attributes.get("value") or ""
    shown |= {"commit": pages.FIRST_BAD, "device": "", "token": "", "back": "", "draft": ""}
    junk = st.text() | st.integers().map(str) | st.floats().map(str)
    return st.dictionaries(st.sampled_from(sorted(shown)), junk, max_size=3).map(shown.__or__)


def test_schemathesis_finds_no_server_error(api, known, token):
    operations, forms = operations_of(api.http.app), forms_of(api)
    fuzzed = {f"{operation.method.upper()} {operation.path}" for operation in operations}
    assert set(routes_of(api.http.app)) - fuzzed == {"GET /openapi.json"}

    # What deletes goes last, and of that the project.
    for operation in sorted(operations, key=lambda it: it.method == "delete" and 1 / len(it.path)):
        fuzz(api, operation, known, forms, token)
    api.analyse()


def fuzz(api, operation, known, forms, token):
    cases = st.one_of(
        operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode
    )
    is_form = operation.method == "post" and not operation.path.startswith("/api/")

    @hypothesis.settings(
        max_examples=EXAMPLES or 4,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases, forms if is_form else st.none(), st.integers(0, 3))
    def attempt(case, form, unknown):
        # Most names that it makes up would end at a 404.
        for name in case.path_parameters if unknown < 3 else ():
            case.path_parameters[name] = known.get(name, 1)
        body = case.body if isinstance(case.body, bytes) else json.dumps(case.body, default=repr)
        if form:
            body = urlencode(form | {"csrf": session.csrf_token(token)})
        query = urlencode(case.query, doseq=True, errors="surrogatepass")
        answer = api.http.request(
            case.method,
            f"{case.formatted_path}?{query}",
            content=body,
            headers={"Cookie": f"{session.TOKEN_COOKIE}={token}"},
            follow_redirects=False,
        )
        assert answer.status_code < 500, answer.text
        assert answer.status_code != 403, "it was refused before it reached the route"

    attempt()
