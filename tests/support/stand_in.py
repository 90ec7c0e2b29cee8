"""A scripted stand-in for the server, for the faults that a real one cannot be told to have."""

import contextlib
import gzip
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Answers that close the connection once the run is stored: at once, or after the client has left.
HANG_UP = "hang up"
STALL = "stall"


def problem(status, detail, **headers):
    return status, {"title": "No", "status": status, "detail": detail}, headers


@dataclass
class Heard:
    method: str
    path: str
    headers: dict
    body: bytes


class StandIn(ThreadingHTTPServer):
    """Gives each of `answers` in turn, as (status, body, headers). Then it stores runs."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers = []
        self.heard = []
        self.stored = []


@contextlib.contextmanager
def serving():
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.heard.append(Heard(self.command, self.path, dict(self.headers), body))
        answer = self.server.answers.pop(0) if self.server.answers else None
        if answer in (None, HANG_UP, STALL):
            run = json.loads(gzip.decompress(body))
            self.server.stored.append(run["id"])
            if answer == STALL:
                self.rfile.read()
            if answer:
                return
            answer = 201, {"id": run["id"], "url": f"/runs/{run['id']}", "results": 1}, {}
        self._answer(*answer)

    def _answer(self, status, body, headers):
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = _serve  # noqa: N815

    def log_message(self, *_):
        pass
