"""Bad input gets a refusal, never a 500 and never all of the server's memory."""

import gzip
import json
import os
import socket
import sys
from pathlib import Path
from urllib.parse import urlencode

import hypothesis
import pytest
import schemathesis

from opwatch.services.ingest.size_guard import MOST_KEYS
from support.api import PROJECT, make_run, result
from support.histories import history, steps
from support.result_files import zipped

MIB = 2**20
LIMIT, MOST_VALUES = 64 * MIB, 2_000_000
MEMORY_CAP = 768 * MIB
RUNS, IMPORTS = "/api/v1/runs", f"/api/v1/projects/{PROJECT}/imports?commit=a&device=b"
REQUESTS = f"/api/v1/projects/{PROJECT}/requests"
# More of them make a longer hunt: OPWATCH_TEST_EXAMPLES=200 pytest -k schemathesis
EXAMPLES = int(os.environ.get("OPWATCH_TEST_EXAMPLES", 0))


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


@pytest.mark.only_on(*(["sqlite", "postgresql"] if EXAMPLES else ["postgresql"]))
def test_schemathesis_finds_no_server_error(api):
    """No sender runs here, so the addresses that it makes up are never called."""
    api.upload(*history({"add_bias": steps((1.0, 12), (1.3, 4))}))
    api.analyse()
    schema = schemathesis.openapi.from_dict(api.http.get("/openapi.json").json())
    operations = [parsed.ok() for parsed in schema.get_all_operations()]
    assert len(operations) > 40
    for operation in sorted(operations, key=lambda parsed: parsed.method == "delete"):
        fuzz(api, operation)
    api.analyse()


def fuzz(api, operation):
    cases = hypothesis.strategies.one_of(
        operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode
    )

    @hypothesis.settings(
        max_examples=EXAMPLES or 4,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases, hypothesis.strategies.integers(0, 3))
    def attempt(case, unknown):
        # Most names that it makes up would end at a 404.
        for name in case.path_parameters if unknown < 3 else ():
            case.path_parameters[name] = PROJECT if name == "project" else 1
        body = case.body if isinstance(case.body, bytes) else json.dumps(case.body, default=repr)
        query = urlencode(case.query, doseq=True, errors="surrogatepass")
        answer = api.http.request(case.method, f"{case.formatted_path}?{query}", content=body)
        assert answer.status_code < 500, answer.text

    attempt()
