"""OpenID Connect providers on the loopback address: a real one, and a scripted one."""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

import httpx
from joserfc import jwt
from joserfc.jwk import ECKey

from support.processes import free_port, wait_until

CLIENT_ID = "opwatch"


@contextmanager
def real_provider(*people):
    """`oidc-provider-mock` as a process, which knows the people with these claims."""
    port = free_port()
    known = [word for claims in people for word in ("--user-claims", json.dumps(claims))]
    command = [sys.executable, "-m", "oidc_provider_mock", f"--port={port}", "--require-nonce=1"]
    # By another name than the server's, so that browsers treat it as another site.
    issuer = f"http://localhost:{port}"

    def is_up():
        try:
            return httpx.get(f"{issuer}/.well-known/openid-configuration").is_success
        except httpx.TransportError:
            return False

    with subprocess.Popen([*command, *known], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_up, "the provider to start")
            yield issuer
        finally:
            process.terminate()


class ScriptedProvider(HTTPServer):
    """Answers any code with an ID token that has `claims`, and is signed with `signing_key`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.issuer = self.advertised_issuer = f"http://127.0.0.1:{self.server_port}"
        self.key = self.signing_key = ECKey.generate_key("P-256", {"kid": "one"})
        self.claims, self.token_request = {}, None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider = self.server
        if self.path == "/keys":
            return self._answer({"keys": [provider.key.as_dict(private=False)]})
        return self._answer(
            {
                "issuer": provider.advertised_issuer,
                "authorization_endpoint": f"{provider.issuer}/authorize",
                "token_endpoint": f"{provider.issuer}/token",
                "jwks_uri": f"{provider.issuer}/keys",
                "id_token_signing_alg_values_supported": ["ES256"],
            }
        )

    def do_POST(self):
        provider, now = self.server, int(time.time())
        body = self.rfile.read(int(self.headers["Content-Length"]))
        provider.token_request = dict(parse_qsl(body.decode()))
        usual = {"iss": provider.issuer, "aud": CLIENT_ID, "sub": "7", "iat": now, "exp": now + 300}
        header = {"alg": "ES256", "kid": "one"}
        id_token = jwt.encode(header, usual | provider.claims, provider.signing_key)
        self._answer({"access_token": "unused", "token_type": "Bearer", "id_token": id_token})

    def _answer(self, document):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass
