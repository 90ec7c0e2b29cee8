import json

import pytest
import typer
from typer.testing import CliRunner

from opwatch.cli.detect import detect
from opwatch.errors import Invalid

STEPPED = json.dumps({"id": "gelu[µ]", "values": [1] * 20 + [1.5] * 20}, ensure_ascii=False)
FLAT = json.dumps({"id": 7, "values": [2.0] * 40, "labels": {}})
ANSWER = [{"id": "gelu[µ]", "changes": [20]}, {"id": 7, "changes": []}]


def run(file, stdin=None):
    app = typer.Typer()
    app.command()(detect)
    return CliRunner().invoke(app, [str(file)], input=stdin)


def answer(result):
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    "text", [f"{STEPPED}\n{FLAT}\n", f"\ufeff{STEPPED}\r\n\r\n  {FLAT}"], ids=["clean", "notepad"]
)
def test_each_series_gets_a_line_of_changes(tmp_path, text):
    file = tmp_path / "series.jsonl"
    file.write_bytes(text.encode())
    assert answer(run(file)) == ANSWER


def test_a_dash_reads_standard_input():
    assert answer(run("-", f"{STEPPED}\n{FLAT}\n")) == ANSWER


def test_a_series_with_no_values_has_no_changes():
    assert answer(run("-", '{"id": "new", "values": []}')) == [{"id": "new", "changes": []}]


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('{"id": "a", "values": [1, 2', "Invalid JSON: EOF while parsing a list at column 27"),
        ("[1, 2, 3]", "this is not a JSON object"),
        ('{"values": [1]}', '"id" is missing'),
        ('{"id": "a"}', '"values" is missing'),
        ('{"id": null, "values": [1]}', '"id" must be text or a whole number'),
        ('{"id": "a", "values": 1}', '"values" must be a list of numbers'),
        *[
            (f'{{"id": "a", "values": [1, {value}]}}', "values[1] is not a finite number")
            for value in ["NaN", "Infinity", "1e999", "9" * 400, "null", "true", '"2"', "[2]"]
        ],
    ],
)
def test_a_bad_line_is_named_and_nothing_is_written(line, fault):
    result = run("-", f"{FLAT}\n\n{line}\n")
    assert isinstance(result.exception, Invalid)
    assert result.exception.message.splitlines()[0] == f"line 3: {fault}"
    assert result.stdout == ""


def test_a_file_in_utf_16_is_told_to_be_utf_8():
    result = run("-", FLAT.encode("utf-16"))
    assert isinstance(result.exception, Invalid)
    assert "in UTF-8" in result.exception.message


def test_a_missing_file_is_a_usage_error(tmp_path):
    result = run(tmp_path / "absent.jsonl")
    assert result.exit_code == 2
    assert "Invalid value" in result.stderr
