"""Debian's Firefox, driven over its own Marionette protocol. Playwright needs a patched build."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager

from support import needs

_PATIENCE = 120
# Marionette picks a free port, and Firefox can look up no host.
_PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True}
# The browser's own console also has what was thrown or refused while a page was loading.
_ERRORS = """return Services.console.getMessageArray()
    .filter((entry) => entry instanceof Ci.nsIScriptError && entry.flags === entry.errorFlag)
    .filter((entry) => entry.sourceName.startsWith("http"))
    .map((entry) => entry.errorMessage)"""


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self._send("WebDriver:NewSession", timeouts={"implicit": 1000 * _PATIENCE})

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1).strip(b":"), b""))
        return json.loads(self._stream.read(int(length)))

    def _send(self, command, **parameters):
        message = json.dumps([0, 1, command, parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, answer = self._receive()
        assert error is None, f"{command} {parameters}: {error['message']}"
        return answer.get("value", answer)

    def open(self, address):
        self._send("WebDriver:Navigate", url=address)

    def find(self, selector):
        """Waits for the element, and gives its id."""
        [key] = self._send("WebDriver:FindElement", using="css selector", value=selector).values()
        return key

    def text(self, selector):
        return self._send("WebDriver:GetElementText", id=self.find(selector))

    def width(self, selector):
        return self._send("WebDriver:GetElementRect", id=self.find(selector))["width"]

    def type(self, selector, text):
        self._send("WebDriver:ElementSendKeys", id=self.find(selector), text=text)

    def click(self, selector):
        self._send("WebDriver:ElementClick", id=self.find(selector))

    def run(self, script):
        return self._send("WebDriver:ExecuteScript", script=script, args=[])

    def errors(self):
        """Those of every page so far."""
        self._send("Marionette:SetContext", value="chrome")
        errors = self.run(_ERRORS)
        self._send("Marionette:SetContext", value="content")
        return errors


@contextmanager
def launch(profile):
    program = needs.program("firefox-esr", "apt-get install firefox-esr")
    lines = (f'user_pref("{name}", {json.dumps(value)});' for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    flags = ["--headless", "--marionette", "--remote-allow-system-access", "--profile", profile]
    with subprocess.Popen([program, *flags], env=os.environ | {"HOME": str(profile)}) as process:
        try:
            port, deadline = profile / "MarionetteActivePort", time.monotonic() + _PATIENCE
            while not (port.exists() and port.read_text()):
                assert process.poll() is None, "Firefox has exited"
                assert time.monotonic() < deadline, "Firefox did not start"
                time.sleep(0.1)
            address = "127.0.0.1", int(port.read_text())
            with (
                socket.create_connection(address, 2 * _PATIENCE) as connection,
                connection.makefile("rwb") as stream,
            ):
                yield Firefox(stream)
        finally:
            process.terminate()
