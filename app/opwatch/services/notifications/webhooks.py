"""A message as a signed webhook, after the Standard Webhooks specification, or for Slack."""

import base64
import hmac
import html
import json
import secrets
import time

import httpx

from opwatch.services.notifications.calls import call
from opwatch.services.notifications.messages import Message
from opwatch.store.notifications import StoredDestination
from opwatch_agent.wire.text import clipped, printable

_KEY_PREFIX = "whsec_"
# Slack's limit for the text of a section.
_LONGEST_SECTION = 3000


def new_key() -> str:
    return _KEY_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


async def send_signed(
    client: httpx.AsyncClient,
    destination: StoredDestination,
    delivery_id: str,
    message: Message,
    public_url: str,
) -> None:
    body = json.dumps(message.model_dump(mode="json") | {"url": message.link(public_url)})
    timestamp = str(int(time.time()))
    key = base64.b64decode(destination.secret.removeprefix(_KEY_PREFIX))
    signature = hmac.digest(key, f"{delivery_id}.{timestamp}.{body}".encode(), "sha256")
    headers = {
        "Content-Type": "application/json",
        "Webhook-Id": delivery_id,
        "Webhook-Timestamp": timestamp,
        "Webhook-Signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    await call(client, "POST", destination.url, content=body, headers=headers)


async def send_to_slack(
    client: httpx.AsyncClient, destination: StoredDestination, message: Message, public_url: str
) -> None:
    project = f"{message.project} (simulated data)" if message.simulated else message.project
    lines = [f"{project}: {message.text}", *(message.incident.evidence if message.incident else ())]
    # Slack's markup has no escape for * _ ~ and `, so users' text goes where there is no markup.
    plain = {"type": "plain_text", "emoji": False, "text": _escaped(lines)}
    sections = [plain]
    if link := message.link(public_url):
        markup = f"<{html.escape(link, quote=False)}|Open in opwatch>"
        sections.append({"type": "mrkdwn", "verbatim": True, "text": markup})
    body = {
        "text": _escaped(lines[:1]),
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [{"type": "section", "text": section} for section in sections],
    }
    await call(client, "POST", destination.url, json=body)


def _escaped(lines: list[str]) -> str:
    return clipped(html.escape("\n".join(map(printable, lines)), quote=False), _LONGEST_SECTION)
