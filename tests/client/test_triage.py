"""The client's methods for an inbox, against a real server."""

from datetime import UTC, datetime, timedelta

import pytest

from opwatch_agent import Client
from support.api import PROJECT
from support.inboxes import runs

pytestmark = pytest.mark.only_on("sqlite")


def test_the_client_triages_in_bulk_undoes_and_mutes(server, token):
    server.api.upload(*runs())
    server.api.analyse()
    until = datetime.now(UTC) + timedelta(days=1)
    with Client(server.url, token) as client:
        work = [it.id for it in client.incidents(PROJECT, needs_attention=True, q="h100")]
        assert len(work) == 2
        receipt = client.triage_many(PROJECT, work, assignee="me")
        assert [it.id for it in client.incidents(PROJECT, assignee="me")] == work
        assert client.undo_triage(PROJECT, receipt.undo).restored == work
        assert client.incidents(PROJECT, assignee="me") == []
        case = receipt.items[0].changes[0].series.case
        (mute,) = client.mute(PROJECT, work[0], "Noisy.", cases=[case], until=until)
        assert mute.until == until
        assert client.mutes(PROJECT) == [mute] == [client.unmute(PROJECT, mute.id)]
        assert client.mutes(PROJECT) == []
