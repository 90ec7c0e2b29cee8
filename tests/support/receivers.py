"""Local stand-ins for a webhook receiver, Slack and GitHub, with their limits and errors."""

import contextlib
import json
import re
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import sqlalchemy as sa

from opwatch.services.notifications import outbox
from opwatch.store.notification_tables import addresses
from support.stand_in import Heard

# Scripted answers: do what was asked but never say so, or send a header that never ends.
LOSE_THE_ANSWER = "lose the answer"
TRICKLE = "trickle"


class Receiver(ThreadingHTTPServer):
    """Accepts anything. Each of `scripted` comes first, as (status, body, headers)."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.scripted = []
        self.heard = []
        self.messages = []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def types(self):
        return [message["type"] for message in self.messages]

    def next_scripted(self, heard):
        return self.scripted.pop(0) if self.scripted else None

    def answer(self, heard):
        self.messages.append(json.loads(heard.body))
        return 200, "ok"


class Slack(Receiver):
    PATH = "/services/T0000/B0000/aSecretOfTheHook"

    def answer(self, heard):
        if heard.path != self.PATH:
            return 404, "no_service"
        message = json.loads(heard.body)
        blocks = message.get("blocks", [])
        if not message.get("text") and not blocks:
            return 400, "no_text"
        if len(blocks) > 50 or any(not 0 < len(block["text"]["text"]) <= 3000 for block in blocks):
            return 400, "invalid_blocks"
        return super().answer(heard)


class GitHub(Receiver):
    """The repository ggml-org/ggml, under the path that GitHub Enterprise has its API."""

    TOKEN = "a-stand-in-token"
    USER = 7

    def __init__(self):
        super().__init__()
        self.api = f"{self.url}/api/v3"
        self.statuses = []
        self.comments = []
        # Whether the token's user may push, and which writes the token itself is refused.
        self.may_push = True
        self.forbidden = ()

    def add_comment(self, pull, user, body):
        comment = {"id": 1000 + len(self.comments), "pull": pull, "user": {"id": user}}
        self.comments.append(comment | {"body": body})
        return self.comments[-1]

    def next_scripted(self, heard):
        return None if heard.method == "GET" else super().next_scripted(heard)

    def answer(self, heard):
        if "User-Agent" not in heard.headers:
            return 403, "Please make sure your request has a User-Agent header"
        if heard.headers.get("Authorization") != f"Bearer {self.TOKEN}":
            return 401, {"message": "Bad credentials"}
        url, sent = urlsplit(heard.path), json.loads(heard.body or "{}")
        if len(sent.get("body", "")) > 65_536:
            return _invalid("body is too long (maximum is 65536 characters)")
        match heard.method, url.path.removeprefix("/api/v3/").split("/"):
            case "GET", ["user"]:
                return 200, {"id": self.USER}
            case method, ["repos", "ggml-org", "ggml", *rest]:
                return self._in_repository(method, rest, parse_qs(url.query), sent)
        return 404, {"message": "Not Found"}

    def _in_repository(self, method, path, query, sent):
        match method, path:
            case "GET", []:
                return 200, {"full_name": "ggml-org/ggml", "permissions": {"push": self.may_push}}
            case "POST", [resource, *_] if resource in self.forbidden:
                return 403, {"message": "Resource not accessible by personal access token"}
            case "POST", ["pulls"]:
                return 422, {"message": 'Invalid request. "base", "head" were not supplied.'}
            case "POST", ["statuses", sha]:
                return self._add_status(sha, sent)
            case "GET", ["issues", pull, "comments"]:
                size = min(100, int(query.get("per_page", [30])[0]))
                start = size * (int(query.get("page", [1])[0]) - 1)
                return 200, [c for c in self.comments if c["pull"] == int(pull)][start:][:size]
            case "POST", ["issues", pull, "comments"]:
                return 201, self.add_comment(int(pull), self.USER, sent["body"])
            case "PATCH", ["issues", "comments", number]:
                for comment in self.comments:
                    if comment["id"] == int(number):
                        comment["body"] = sent["body"]
                        return 200, comment
        return 404, {"message": "Not Found"}

    def _add_status(self, sha, status):
        if not re.fullmatch("[0-9a-f]{40}", sha) or not sha.strip("0"):
            return 422, {"message": f"No commit found for SHA: {sha}"}
        if status["state"] not in ("error", "failure", "pending", "success"):
            return _invalid("state is not included in the list")
        if len(status["description"]) > 140:
            return _invalid("description is too long (maximum is 140 characters)")
        if any(len(character.encode()) > 3 for character in status["description"]):
            return _invalid("description doesn't accept 4-byte Unicode")
        self.statuses.append(status | {"sha": sha})
        return 201, status


def _invalid(message):
    return 422, {"message": "Validation Failed", "errors": [{"message": message}]}


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        heard = Heard(self.command, self.path, dict(self.headers), body)
        self.server.heard.append(heard)
        scripted = self.server.next_scripted(heard)
        if scripted == LOSE_THE_ANSWER:
            self.server.answer(heard)
        elif scripted == TRICKLE:
            self._trickle()
        else:
            self._answer(*scripted or self.server.answer(heard))

    def _trickle(self):
        with contextlib.suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nSlow: ")
            while not self.server.closing.wait(0.05):
                self.wfile.write(b"z")

    def _answer(self, status, body, headers=None):
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = _serve  # noqa: N815

    def log_message(self, *_):
        pass


def deliver(database, public_url="https://bench.example"):
    """Make every attempt that the outbox has left, without the waits between them."""
    while True:
        with database.write() as db:
            db.execute(sa.update(addresses).values(held_until=datetime(2000, 1, 1, tzinfo=UTC)))
        if not outbox.send_next(database, public_url):
            return
