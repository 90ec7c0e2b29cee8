"""Bad input gets a refusal, never a 500 and never all of the server's memory."""

import gzip
import json
import socket
import sys
from pathlib import Path

import pytest

from opwatch.services.ingest.size_guard import MOST_KEYS
from support.api import PROJECT, make_run, result
from support.result_files import zipped

MIB = 2**20
LIMIT, MOST_VALUES = 64 * MIB, 2_000_000
MEMORY_CAP = 768 * MIB
RUNS, IMPORTS = "/api/v1/runs", f"/api/v1/projects/{PROJECT}/imports?commit=a&device=b"
REQUESTS = f"/api/v1/projects/{PROJECT}/requests"


def tiny(value, size=LIMIT - 100):
    return b'{"results":[' + (value + b",") * (size // (len(value) + 1)) + value + b"]}"


def keys(value, count):
    return b",".join(b'"%x":%s' % (number, value) for number in range(count))


def bad_requests():
    """Each with its name, path, body, headers and status."""
    packed, bomb = {"Content-Encoding": "gzip"}, gzip.compress(bytes(16 * MIB)) * 256
    yield "too long, in chunks", RUNS, (bytes(MIB) for _ in range(65)), {}, 413
    yield "a gzip bomb", RUNS, bomb, packed, 413
    yield "a gzip bomb as a file", IMPORTS, bomb, {}, 413
    yield "a zip of gzip bombs", IMPORTS, zipped({"a.gz": bomb}), {}, 413
    for path in (RUNS, IMPORTS):
        yield "deep lists", path, b'{"a":' + b"[" * 400_000, {}, 422
        yield "deep objects", path, b'{"a":' * 400_000, {}, 422
        yield "tiny numbers", path, tiny(b"0"), {}, 413
    yield "tiny objects, packed", IMPORTS, gzip.compress(tiny(b"{}"), 1), {}, 413
    yield "tiny lines", IMPORTS, b"a\n" * (LIMIT // 2), {}, 413
    yield "the most tiny lists", RUNS, tiny(b"[0]", MOST_VALUES - 100), {}, 422
    yield "a long list of mistakes", REQUESTS, b'{"devices":[%s0]}' % (b"0," * MIB), {}, 413
    yield "the most unknown keys", RUNS, b"{%s}" % keys(b"0", MOST_VALUES - 10), {}, 413
    facts = b'{"environment":{%s}}' % keys(b"[]", MOST_KEYS)
    yield "the most bad facts", RUNS, facts, {}, 422
    run = json.dumps(make_run()).encode()[:-1] + b",%s}" % keys(b"0", MOST_VALUES - 100)
    yield "the most unknown keys, as a file", IMPORTS, run, {}, 413


def peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
@pytest.mark.only_on("sqlite")
@pytest.mark.slow
@pytest.mark.usefixtures("no_forks")
def test_huge_packed_and_deep_bodies_are_refused_within_a_memory_cap(server):
    for name, path, body, headers, status in bad_requests():
        answer = server.api.http.post(path, content=body, headers=headers)
        assert answer.status_code == status, (name, answer.text)
        assert peak_memory(server.process) < MEMORY_CAP, name

    # A declared length is refused before any of the body is sent.
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        token = server.agent_env["OPWATCH_TOKEN"]
        head = f"POST {RUNS} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n"
        connection.sendall(f"{head}Content-Length: {2**40}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    server.api.upload(make_run())
    assert "Traceback" not in server.log.read_text()


@pytest.mark.only_on("sqlite")
def test_the_limit_on_values_names_its_setting(open_api, database_url):
    api = open_api(database_url, max_values=100)
    api.upload(make_run(0, result(samples=[1.0] * 50)))
    refused = api.post_run(make_run(1, result(samples=[1.0] * 100)))
    assert refused.status_code == 413
    assert "OPWATCH_MAX_VALUES" in refused.json()["detail"]
