"""Files as people save, pack and damage them."""

import csv
import gzip
import io
import re

import pytest

from opwatch import importers
from opwatch.errors import Invalid, TooLarge
from support.result_files import (
    FILES,
    NAMES,
    files_of,
    outcomes,
    read,
    read_files,
    read_text,
    text,
    zipped,
)

SAVED = {
    "bom": lambda t: t.encode("utf-8-sig"),
    "powershell": lambda t: t.replace("\n", "\r\n").encode("utf-16"),
    "crlf": lambda t: t.replace("\n", "\r\n"),
    "blank rows": lambda t: t.replace("\n", "\n\n"),
    "title": lambda t: "Results of 20 May\n\n" + t,
    "colours": lambda t: "\x1b[1;34m" + t.replace("\n", "\x1b[0m\n"),
    "no last newline": str.rstrip,
    "stray byte in a log": lambda t: b"token \xe9\xff\n" + t.encode(),
    "gzip": lambda t: gzip.compress(t.encode()),
    "zip": lambda t: zipped({"results": t.encode(), "__MACOSX/._results": b"\0"}),
}


@pytest.mark.parametrize("name", NAMES)
def test_a_file_reads_the_same_however_it_was_saved(name):
    clean = read(name)
    assert [way for way, save in SAVED.items() if read_text(save(text(name))) != clean] == []


@pytest.mark.parametrize("name", ["llama-bench.md", "llama-bench.sql", "test-backend-ops.txt"])
def test_a_paste_from_a_web_page_reads_the_same(name):
    assert read_text(text(name).replace(" ", "\xa0")) == read(name)


@pytest.mark.parametrize("name", ["plain.csv", "llama-bench.csv", "google-benchmark.csv"])
@pytest.mark.parametrize(("separator", "mark"), [(";", ","), (";", "."), ("\t", ","), (",", ".")])
def test_a_csv_reads_the_same_after_a_spreadsheet(name, separator, mark):
    rows = [row for row in csv.reader(io.StringIO(text(name))) if len(row) > 1]
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator)
    writer.writerows([["My results", "", ""], [cell.upper() for cell in rows[0]], ["", "", ""]])
    for row in rows[1:]:
        writer.writerow([*(re.sub(r"^(\d+)\.(\d+)$", rf"\1{mark}\2", cell) for cell in row), ""])
    assert read_text(buffer.getvalue()) == read(name)


@pytest.mark.parametrize("cell", ['"1,234.5"', '"1.234,5"', '"1\xa0234,5"', "1.2345E+03"])
def test_a_number_that_can_mean_one_thing_is_read(cell):
    assert outcomes(read_text(f"name,value,unit\na,{cell},ms")) == [("a", 1234.5)]


@pytest.mark.parametrize(("typed", "clean"), [("NS", "ns"), ("Milliseconds", "milliseconds")])
def test_a_time_unit_reads_the_same_in_any_letter_case(typed, clean):
    assert read_text(f"name,value,unit\na,1,{typed}") == read_text(f"name,value,unit\na,1,{clean}")


def test_a_line_break_inside_quotes_stays():
    assert outcomes(read_text('name,value,unit\n"a\nb",1,ms')) == [("a\nb", 1)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b'b,"1,234",ms,,', "decimal mark or a thousands separator"),
        (b"b,1,5,ms,,x", "more cells than the header's 5"),
        (b"b,1", "only 2 of the header's 5 cells"),
        (b"b,fast,ms,,", "value is 'fast'"),
        (b"b,1,ms,01/02/2026,", "the date '01/02/2026'"),
        (b"b,1,ms,,1.23E+08", "a spreadsheet has turned the commit"),
        (b"caf\xe9,1,ms,,", "Save the file as UTF-8"),
        (b'"b,1,ms,,', "cut off, or a quote is astray"),
    ],
)
def test_a_doubtful_row_is_left_out_with_its_line_and_cause(row, cause):
    reading = read_text(b"name,value,unit,date,commit\na,2.5,ms,,\n" + row)
    (warning,) = reading.warnings
    assert outcomes(reading) == [("a", 2.5)]
    assert warning.startswith("line 3: left out: ")
    assert cause in warning


def test_a_bad_json_record_is_left_out_with_its_line():
    reading = read_text(text("hyperfine.json").replace('"mean": 0.1', '"mean": "?"'))
    assert outcomes(reading) == [("pack", 1.5)]
    assert reading.warnings[0].startswith("line 4: left out: `mean`")


@pytest.mark.parametrize(
    ("name", "cut", "kept"),
    [
        ("llama-bench.json", '"avg_ts": 150.7', 1),
        ("llama-bench.jsonl", '"avg_ts": 150.7', 1),
        ("llama-bench.csv", '"150.7', 1),
        ("llama-bench.sql", "'150.7", 1),
        ("llama-bench.md", " 150.7", 1),
        ("test-backend-ops.txt", " 40.2", 1),
        ("google-benchmark.json", '"BM_scan_me', 1),
        ("google-benchmark.csv", '"BM_copy/64_median",3,1', 1),
        ("nvbench.json", "0.004", 1),
        ("benchdnn.txt", "0.9,0.12", 1),
        ("pytest-benchmark.json", '"median": 0.5', 1),
        ("data.js", '"value": 49.', 4),
        ("classic.txt", "mean_ms=6.", 3),
        ("opwatch.jsonl", "2.25", 1),
    ],
)
def test_a_cut_off_file_gives_what_is_whole_and_a_warning(name, cut, kept):
    beginning = "".join(text(name).partition(cut)[:2])
    reading = read_text(beginning)
    assert len(outcomes(reading)) == kept
    assert all(outcome in outcomes(read(name)) for outcome in outcomes(reading))
    assert reading.warnings[0].startswith("line ")


def test_a_log_line_inside_a_json_array_loses_nothing():
    noisy = text("llama-bench.json").replace("},\n", "},\nllama_new_context: n_ctx = 512\n")
    assert read_text(noisy).runs == read("llama-bench.json").runs


def test_cut_off_gzip_gives_its_whole_lines():
    packed = gzip.compress(b"name,unit,value\na,ms,1.5\nb,ms,2.75\n", compresslevel=0)
    reading = read_text(packed[:-10])
    assert outcomes(reading) == [("a", 1.5)]
    assert "gzip data is cut off" in reading.warnings[0]


@pytest.mark.parametrize(
    "packed",
    [gzip.compress(b" " * 1001), zipped({"a": b" " * 600, "b.gz": gzip.compress(b" " * 600)})],
    ids=["gzip", "zip"],
)
def test_the_limit_holds_for_what_is_unpacked(packed):
    with pytest.raises(TooLarge, match="1,000 bytes"):
        importers.read(packed, limit=1000)


def test_a_zip_archive_reads_as_its_folder():
    assert read_text(zipped(files_of(FILES / "asv"))) == read("asv")


def test_a_folder_names_the_files_that_it_cannot_read():
    files = {
        "a/custom.json": text("custom.json").encode(),
        "notes\x1b.txt": b"hello",
        ".git/x": b"",
    }
    reading = read_files(files)
    (warning,) = reading.warnings
    assert reading.runs == read("custom.json").runs
    assert warning.startswith("notes\\x1b.txt: left out: the file is in no format")


def test_a_second_tools_output_in_one_file_is_not_dropped_silently():
    both = text("llama-bench.md") + text("benchdnn.txt")
    assert "looks like benchdnn" in read_text(both).warnings[0]
    assert read_text(both, format="benchdnn").runs == read("benchdnn.txt").runs


def test_an_unknown_file_gets_the_list_of_formats():
    with pytest.raises(Invalid) as refusal:
        read_text("window.alert('hello')")
    assert all(format.name in str(refusal.value) for format in importers.FORMATS)


def test_warnings_past_a_thousand_are_counted():
    reading = read_text("name,value,unit\na,1,ms\n" + "b,?,ms\n" * 1200)
    assert reading.warnings[1000:] == ["and 200 more warnings"]
