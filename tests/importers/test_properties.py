"""Any input gives runs that the server takes, or a clear error."""

import gzip
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from opwatch.errors import OpwatchError
from opwatch.importers import Draft
from opwatch.services.ingest.identity import Identity
from opwatch.services.ingest.validation import prepare
from opwatch.settings import Settings
from opwatch.store.projects import ProjectSettings
from opwatch_agent.wire import Commit, Device
from support.marks import slow_except
from support.result_files import FILES, NAMES, files_of, outcomes, read, read_files, read_text, text

LIMITS = Settings()
HOST = Draft(commit=Commit(sha="r1"), device=Device(name="lab1"))
ASV = files_of(FILES / "asv")
JSON_FILES = [name for name in NAMES if ".js" in name]
# A case of Google Benchmark's spans rows, so what is whole of it can be fewer repetitions.
WHOLE_BY_ROW = [name for name in NAMES if not name.startswith("google")]
TOKEN = re.compile(r'"[^"\n]*"|[\w.+-]+|\s+|.')
ODD = st.sampled_from(
    [
        *("", "null", "true", "[]", "{}", "[[1]]", '[{"a": 1}]', '""', '" "', '"\\u0000"'),
        *('"\\ud800"', "NaN", "-Infinity", "-1", "0", "1e999", "1e300", "9" * 400, "9" * 5000),
        *("\0", "\n", "|", "'", '"', ",", ";", "(", ")", "²", "[" * 2000, '"' + "x" * 2500 + '"'),
    ]
) | st.text(max_size=8)
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)
quick = settings(max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))


def check(reader, content):
    try:
        reading = reader(content, project="toy", host=HOST)
        uploads = [prepare(run, LIMITS) for run in reading.complete()]
    except OpwatchError as error:
        messages = str(error).split("\n")
    else:
        messages = reading.warnings
        for upload in uploads:
            stored = upload.document["results"]
            assert len({Identity.of(result, ProjectSettings()).key for result in stored}) == len(
                stored
            )
    assert all(message.isprintable() for message in messages)


@st.composite
def damaged(draw, content):
    """The text with a few of its words, numbers or marks replaced."""
    tokens = TOKEN.findall(content)
    for _ in range(draw(st.integers(1, 3))):
        tokens[draw(st.integers(0, len(tokens) - 1))] = draw(ODD | st.sampled_from(tokens))
    return "".join(tokens)


@st.composite
def reshaped(draw, document):
    """The JSON document with one of its values, at any depth, replaced."""
    if not document or not isinstance(document, dict | list) or not draw(st.integers(0, 7)):
        return draw(JSON)
    copy = document.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    copy[key] = draw(reshaped(copy[key]))
    return copy


@pytest.mark.parametrize("name", slow_except(NAMES, "data.js"))
@quick
@given(data=st.data())
def test_a_damaged_file_gives_runs_or_a_clear_error(name, data):
    check(read_text, data.draw(damaged(text(name))))


@pytest.mark.parametrize("name", slow_except(JSON_FILES, "data.js"))
@quick
@given(data=st.data())
def test_json_of_another_shape_gives_runs_or_a_clear_error(name, data):
    content = text(name).removeprefix("window.BENCHMARK_DATA = ")
    document, _ = json.JSONDecoder().raw_decode(content)
    check(read_text, json.dumps(data.draw(reshaped(document))))


@pytest.mark.parametrize("path", [path for path in sorted(ASV) if "machine" not in path])
@quick
@given(data=st.data())
@pytest.mark.slow
def test_a_damaged_asv_folder_gives_runs_or_a_clear_error(path, data):
    content = ASV[path].decode()
    changed = data.draw(damaged(content) | reshaped(json.loads(content)).map(json.dumps))
    check(read_files, ASV | {path: changed.encode()})


@quick
@given(
    st.sampled_from([b"", b"\x1f\x8b", b"PK\x03\x04", b"SQLite format 3\0", b"\xff\xfe", b'{"']),
    st.binary() | st.text().map(str.encode),
)
def test_any_bytes_give_runs_or_a_clear_error(start, rest):
    check(read_text, start + rest)
    check(read_text, gzip.compress(start + rest))


@pytest.mark.parametrize("name", slow_except(WHOLE_BY_ROW, "data.js"))
@quick
@given(data=st.data())
def test_cutting_a_file_never_changes_a_value(name, data):
    content = text(name)
    try:
        reading = read_text(content[: data.draw(st.integers(0, len(content)))])
    except OpwatchError:
        return
    assert set(outcomes(reading)) <= set(outcomes(read(name)))
