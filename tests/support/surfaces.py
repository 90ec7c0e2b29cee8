"""What each surface says of a project's health, and what waits in its outbox."""

from xml.etree import ElementTree

import sqlalchemy as sa

from opwatch.services.ingest import storing, validation
from opwatch.settings import Settings
from opwatch.store.notification_tables import deliveries
from opwatch_agent.wire import Run
from support.pages import HOME, data, read


def store(api, *runs):
    """Store runs in one transaction, which is several times quicker than uploading them."""
    limits = Settings()
    with api.http.app.state.database.write() as db:
        for run in runs:
            storing.store(db, validation.prepare(Run.model_validate(run), limits))


def badge(api):
    label = ElementTree.fromstring(api.http.get(f"{HOME}/badge.svg").text).get("aria-label")
    return label.partition(": ")[2]


def page_text(api, address=HOME):
    return read(api.http.get(address)).text


def report(api, incident):
    return api.http.get(f"{HOME}/incidents/{incident['id']}/report.md").text


def set_state(api, incident, state):
    return api.send("PATCH", f"incidents/{incident['id']}", {"state": state})


def listen(api):
    """Add a webhook. Nothing sends in these tests, so its messages stay in the outbox."""
    api.send("POST", "notifications", {"kind": "webhook", "url": "http://127.0.0.1:9/unused"})


def outbox(api):
    """The type and the incident's id of each message, oldest first."""
    with api.http.app.state.database.read() as db:
        messages = db.scalars(sa.select(deliveries.c.message).order_by(deliveries.c.id)).all()
    return [
        (message["type"].removeprefix("incident."), message["incident"]["id"])
        for message in messages
        if message.get("incident")
    ]


def needing_attention(api):
    """The incidents that need attention, once every surface is seen to agree on them."""
    incidents = [incident for incident in api.incidents() if incident["needs_attention"]]
    ids = {incident["id"] for incident in incidents}
    assert {incident["id"] for incident in api.items("incidents", needs_attention=True)} == ids
    for listed in (data(api.http, HOME)["incidents"], data(api.http, f"{HOME}/incidents")):
        assert listed["needing_attention"] == len(ids)
        assert {item["incident"]["id"] for item in listed["items"][: len(ids)]} == ids
        assert {item["incident"]["kind"] for item in listed["items"][len(ids) :]} <= {"improvement"}
    (project,) = data(api.http, "/")["items"]
    assert sum(project["unresolved"].values()) == len(ids)
    assert (badge(api) in ("no regressions", "no runs", "not measured")) == (not ids)
    is_well = project["measured"] and not ids
    assert (badge(api) == "no regressions") == is_well
    assert ("Nothing needs attention" in page_text(api)) == is_well
    return incidents
