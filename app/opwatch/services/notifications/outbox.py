"""Sending what the outbox holds: outside any transaction, under a lease, with bounded retries."""

import asyncio
import logging
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import unquote, urlsplit

from opwatch.errors import Invalid
from opwatch.services.notifications import github, webhooks
from opwatch.services.notifications.calls import Undelivered, new_client
from opwatch.services.notifications.messages import Message, VerdictUpdate
from opwatch.store import notifications, posted_verdicts, projects
from opwatch.store.database import Database
from opwatch.store.notifications import Delivery, StoredDestination
from opwatch_agent.wire.text import printable

# For a whole attempt, however slowly its answers trickle in. The lease outlasts it.
ATTEMPT_SECONDS = 30.0
LEASE = timedelta(minutes=2)
RETRY_SECONDS = (5, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600)
MOST_ATTEMPTS = len(RETRY_SECONDS) + 1
# An older delivery gets one attempt, so that a dead receiver's queue does not grow without end.
_STALE = timedelta(days=1)
_REMEMBERED = timedelta(days=30)
# Slack and GitHub each ask for at most one message a second.
_PAUSE_SECONDS = {"webhook": 0, "slack": 1, "github": 1}
_SHORTEST_SECRET = 8
_LONGEST_CAUSE = 300

log = logging.getLogger(__name__)


def send_next(database: Database, public_url: str) -> bool:
    """Make one attempt at one delivery. False if none is due."""
    holder = secrets.token_hex(8)
    if not (taken := _take(database, holder)):
        return False
    destination, delivery = taken
    failure, has_called = None, True
    try:
        has_called = send(database, destination, delivery.public_id, delivery.message, public_url)
    except Undelivered as error:
        failure = error
    _record_attempt(database, destination, delivery, holder, failure, has_called=has_called)
    return True


def send(
    database: Database,
    destination: StoredDestination,
    delivery_id: str,
    message: Mapping[str, Any],
    public_url: str,
) -> bool:
    """False if there was nothing new to send. Raises Undelivered, whose cause is safe to show."""
    try:
        content = _content(database, destination, message, public_url)
        if content is None:
            return False
        # An attempt that fails half way leaves it unknown what GitHub shows.
        _record_posted(database, destination, content, is_sent=False)
        asyncio.run(_transmit(destination, delivery_id, content, public_url))
        _record_posted(database, destination, content, is_sent=True)
    except TimeoutError:
        raise Undelivered(f"no whole answer within {ATTEMPT_SECONDS:g} s", 0) from None
    except Invalid as error:
        raise Undelivered(str(error), None) from None
    except Undelivered as error:
        raise Undelivered(_without_secrets(str(error), destination), error.retry_after) from None
    return True


def _take(database: Database, holder: str) -> tuple[StoredDestination, Delivery] | None:
    with database.read() as db:
        due = notifications.due(db, datetime.now(UTC))
    for destination in due:
        with database.write() as db:
            now = datetime.now(UTC)
            if not notifications.lease(db, destination.id, holder, now, now + LEASE):
                continue
            for delivery in notifications.waiting(db, destination.id, limit=1):
                if delivery.attempts < MOST_ATTEMPTS:
                    # Counted first, so that one which kills its sender is given up too.
                    notifications.update_delivery(db, delivery.id, attempts=delivery.attempts + 1)
                    return destination, delivery
                cause = "the worker stopped or failed while sending it"
                notifications.update_delivery(db, delivery.id, state="failed", error=cause)
            notifications.release(db, destination.id, holder, now)
    return None


def _content(
    database: Database, destination: StoredDestination, message: Mapping[str, Any], public_url: str
) -> Message | github.Verdict | None:
    if "commit" not in message:
        return Message.model_validate(message)
    with database.read() as db:
        if not (project := projects.by_id(db, destination.project_id)):
            raise Undelivered("the project was deleted", None)
        update = VerdictUpdate.model_validate(message)
        verdict = github.verdict(db, project, update, public_url)
        sent = posted_verdicts.sent_digest(db, destination.id, verdict.sha)
    return None if update.only_if_changed and verdict.digest == sent else verdict


def _record_posted(
    database: Database,
    destination: StoredDestination,
    content: Message | github.Verdict,
    *,
    is_sent: bool,
) -> None:
    if isinstance(content, github.Verdict):
        with database.write() as db:
            digest = content.digest if is_sent else None
            posted_verdicts.set_sent_digest(db, destination.id, content.sha, digest)


async def _transmit(
    destination: StoredDestination,
    delivery_id: str,
    content: Message | github.Verdict,
    public_url: str,
) -> None:
    async with new_client() as client, asyncio.timeout(ATTEMPT_SECONDS):
        if isinstance(content, github.Verdict):
            await github.Repository(client, destination).publish(content)
        elif destination.kind == "github":
            await github.Repository(client, destination).check()
        elif destination.kind == "slack":
            await webhooks.send_to_slack(client, destination, content, public_url)
        else:
            await webhooks.send_signed(client, destination, delivery_id, content, public_url)


def _record_attempt(
    database: Database,
    destination: StoredDestination,
    delivery: Delivery,
    holder: str,
    failure: Undelivered | None,
    *,
    has_called: bool,
) -> None:
    now, attempts = datetime.now(UTC), delivery.attempts + 1
    state = "failed" if failure else "sent"
    pause = float(_PAUSE_SECONDS[destination.kind] if has_called else 0)
    if failure and failure.retry_after is not None:
        pause = max(pause, min(failure.retry_after, RETRY_SECONDS[-1]))
        if attempts < MOST_ATTEMPTS and now - delivery.created_at < _STALE:
            state, pause = "waiting", max(pause, RETRY_SECONDS[attempts - 1])
    if failure:
        outcome = f"another attempt in {pause:.0f} s" if state == "waiting" else "given up"
        log.warning(
            "A notification to address %d failed (%s): %s", destination.id, outcome, failure
        )
    with database.write() as db:
        if notifications.release(db, destination.id, holder, now + timedelta(seconds=pause)):
            error = str(failure) if failure else None
            notifications.update_delivery(db, delivery.id, state=state, error=error)
            notifications.forget_ended(db, destination.id, now - _REMEMBERED)


def _without_secrets(cause: str, destination: StoredDestination) -> str:
    """Error pages often quote the request, whole or in parts, and decoded or not."""
    url = urlsplit(destination.url)
    hidden = [destination.secret, url.password or "", url.query]
    hidden += [pair.split("=", 1)[-1] for pair in url.query.split("&")]
    if destination.kind != "github":
        hidden += [url.path, *url.path.split("/")]
    for secret in sorted({*hidden, *map(unquote, hidden)}, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            cause = cause.replace(secret, "…")
    return printable(cause[:_LONGEST_CAUSE])
