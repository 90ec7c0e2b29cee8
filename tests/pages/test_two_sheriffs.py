"""Two people sign in at a real provider, and work through CUDA.jl's incidents at the same time."""

from contextlib import ExitStack, closing

import pytest

from opwatch_agent import Client
from support import needs
from support.processes import ServerProcess, run
from support.providers import CLIENT_ID, real_provider

pytestmark = pytest.mark.only_on("sqlite")

PROJECT = "cuda-jl"
PEOPLE = (
    {"sub": "ada", "email": "ada@example.org", "email_verified": True},
    {"sub": "bob", "email": "bob@example.net", "email_verified": True, "groups": ["kernels"]},
    {"sub": "eve", "email": "eve@example.org", "email_verified": False},
)


@pytest.fixture
def site(database_url, tmp_path):
    history = needs.sample_data("formats/github-action-benchmark/cuda-jl.data.js")
    env = {"OPWATCH_DATABASE_URL": database_url}
    run("opwatch", "import", history, "--project", PROJECT, env=env)
    with real_provider(*PEOPLE) as issuer:
        env |= {
            "OPWATCH_OIDC_ISSUER": issuer,
            "OPWATCH_OIDC_CLIENT_ID": CLIENT_ID,
            "OPWATCH_OIDC_CLIENT_SECRET": "secret",
            "OPWATCH_OIDC_DOMAINS": "example.org=write",
            "OPWATCH_OIDC_ROLES": "kernels=write",
        }
        server = ServerProcess(database_url, tmp_path / "server.log", env=env)
        yield server
        server.stop()


@pytest.fixture
def visitor(browser, site):
    """Opens the inbox in a browser of its own, and signs in as one of `PEOPLE`."""
    faults = []
    with ExitStack() as cleanup:

        def visit(name, **options):
            page = cleanup.enter_context(closing(browser.new_context(**options))).new_page()
            page.set_default_timeout(120_000)
            page.on("pageerror", lambda error: faults.append(error))
            # The provider's page asks for a style sheet on the internet.
            page.context.route("https://**", lambda route: route.abort())
            page.goto(f"{site.url}/p/{PROJECT}/incidents?state=attention")
            page.get_by_role("link", name="Sign in to triage").click()
            page.get_by_role("link", name="Sign in with").click()
            authorise(page, name)
            return page

        yield visit
    assert faults == []


def authorise(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    page.wait_for_selector("header.top")
    page.wait_for_load_state()


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def save(page):
    with page.expect_navigation():
        page.get_by_role("button", name="Save").click()


def test_two_people_empty_the_inbox_and_lose_no_note(visitor, site, token):
    assert "has not verified" in visitor("eve").get_by_role("alert").inner_text()
    ada, bob = visitor("ada"), visitor("bob", java_script_enabled=False)
    with Client(site.url, token) as client:
        work = [it.id for it in client.incidents(PROJECT, needs_attention=True, changes=0)]
        first, second = (int(box.get_attribute("name")[5:]) for box in boxes(ada)[:2])
        assert len(work) == len(boxes(bob)) > 10

        # Ada uses keys. Bob has no scripts, and his list is stale from here on.
        for key in "jxjxc":
            ada.keyboard.press(key)
        ada.keyboard.type("Ada: a new Julia.")
        press(ada, "Control+Enter")
        press(ada, "n")
        assert client.incident(PROJECT, first).state == "noise"
        press(ada, "z")
        ada.keyboard.press("j")
        press(ada, "Enter")
        press(ada, "a")
        assert f"/incidents/{second}?state=attention" in ada.url

        bob.get_by_label("that match").check()
        bob.get_by_label("Set the state").select_option("expected")
        bob.get_by_label("Add a note").fill("Bob: before our time.")
        save(bob)
        assert "ada@example.org has changed the state" in bob.get_by_role("alert").inner_text()
        bob.get_by_label("that match").check()
        save(bob)
        assert client.incidents(PROJECT, needs_attention=True) == []

        # Ada's session is revoked while she types. She signs in again in another tab.
        ada.get_by_label("Note").fill("Ada: the second too.")
        run("opwatch", "session", "revoke", "ada@example.org", env=site.env)
        save(ada)
        with ada.expect_popup() as popup:
            ada.get_by_role("link", name="Sign in with").click()
        authorise(popup.value, "ada")
        ada.get_by_role("button", name="go on with what you typed").click()
        save(ada)
        assert "bob@example.net has changed the note" in ada.get_by_role("alert").inner_text()
        save(ada)

        saved = {it.id: it.note for it in client.incidents(PROJECT, "expected", changes=0)}
        for number in work:
            notes = ["Ada: a new Julia."] * (number in (first, second)) + ["Bob: before our time."]
            notes += ["Ada: the second too."] * (number == second)
            assert saved[number] == "\n\n".join(notes)


def boxes(page):
    return page.locator(".incidents [type=checkbox]").all()
