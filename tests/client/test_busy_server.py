import time

import pytest

from opwatch_agent import Client
from opwatch_agent.client import UnavailableError
from support.stand_in import problem, serving

GATE = {"verdict": "pass", "reason": "", "head": "a", "merge_base": None, "devices": [], "rows": []}
BUSY = problem(503, "the server cannot keep up with its requests", Retry_After=2)


@pytest.fixture
def pauses(monkeypatch):
    """The client's pauses. After each one, the server's queue seems to take 20 seconds."""
    taken, clock = [], time.monotonic
    monkeypatch.setattr(time, "sleep", taken.append)
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(taken) + 20 * len(taken))
    return taken


def test_a_refused_gate_is_asked_again_however_long_it_queued(pauses):
    with serving() as server, Client(server.url, "") as client:
        server.answers = [BUSY, BUSY, BUSY, (200, GATE, {})]
        assert client.gate("ggml", "a").verdict == "pass"
    assert len(pauses) == 3
    assert min(pauses) >= 2


def test_a_server_that_stays_busy_is_given_up_on(pauses):
    with serving() as server, Client(server.url, "") as client:
        server.answers = [BUSY] * 20
        with pytest.raises(UnavailableError, match="cannot keep up"):
            client.gate("ggml", "a")
    assert sum(pauses) <= client.patience
