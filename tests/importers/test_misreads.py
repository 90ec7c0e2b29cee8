"""Files that invite a history to split in two, or two benchmarks to fold into one."""

import json
from datetime import UTC, datetime

import pytest

from support import misread_files
from support.misread_files import data_js, google
from support.result_files import FILES, files_of, outcomes, read_files, read_text, results


def test_two_benchmarks_of_one_name_are_two_series_even_once_they_take_as_long():
    entries = [[("Encode", first, "ns/op"), ("Encode", 900, "ns/op")] for first in (120, 890)]
    reading = read_text(data_js(entries))
    assert [result.params for result in results(reading)] == [{}, {"occurrence": 2}] * 2
    assert "several benchmarks are named 'Encode'" in reading.warnings[0]


@pytest.mark.parametrize(
    "content",
    [
        data_js([[("a", 120, "ns/op"), ("a", 121, "ns/op")]]),
        "name,value,unit\na,1,ms\na,90,ms",
        google("a", "a").replace("41.5", "9", 1),
    ],
)
def test_a_name_that_may_be_two_benchmarks_gets_a_warning(content):
    assert "'a' stands more than once" in read_text(content).warnings[0]


def test_gos_figures_in_a_unit_become_metrics():
    reading = read_text(misread_files.compound_unit(1))
    assert [(r.value, r.unit) for r in results(reading)] == [(1500, "ns/op"), (1024, "B/op")]


def test_how_long_a_case_is_timed_is_no_part_of_it_unless_only_that_differs():
    timed = "a/8/min_time:2.000/repeats:3/manual_time"
    both = ["b/iterations:10", "b/iterations:20"]
    assert [name for name, _ in outcomes(read_text(google(timed, *both)))] == [
        "a/8/manual_time",
        *both,
    ]


def test_an_address_is_no_part_of_an_asv_param():
    axis = ["<function <lambda> at 0x7f01>", "<function <lambda> at 0x7f02>"]
    document = {
        "commit_hash": "r1",
        "params": {"machine": "lab1"},
        "results": {"time_apply": {"result": [1.5, 2.5], "params": [axis]}},
    }
    files = {
        "benchmarks.json": files_of(FILES / "asv")["benchmarks.json"],
        "lab1/r1-env.json": json.dumps(document).encode(),
    }
    assert [result.params["param1"] for result in results(read_files(files))] == [
        "<function <lambda>>",
        "<function <lambda>> #2",
    ]


@pytest.mark.parametrize(
    "line",
    ["MUL(type=f32): [MUL] NMSE = 0.4 > 0.1 FAIL", "[MUL] ERR = 0.4 > 0.1 MUL(type=f32): FAIL"],
)
def test_a_failed_check_is_wrong(line):
    (result,) = results(read_text(f"Backend 1/1: CUDA0\n  {line}\n  Backend CUDA0: FAIL\n"))
    assert (result.name, result.status, result.message) == ("MUL", "wrong", line)


def with_column(column, *cells):
    rows = (f'a{number},1.5,ms,"{cell}"' for number, cell in enumerate(cells))
    return read_text("\n".join([f"name,value,unit,{column}", *rows]))


def test_a_params_thousands_separators_go_but_a_shape_keeps_its_comma():
    def rows(*cells):
        return [result.params["rows"] for result in results(with_column("rows", *cells))]

    assert rows("4096", "4,096", "4 096", "4'096", "4.096E+03") == [4096] * 5
    assert rows("64,128", "64,64") == ["64,128", "64,64"]
    assert rows("128,256") == ["128,256"]
    assert "If it is 4096, write it so" in with_column("rows", "4096", "4.096").warnings[0]


@pytest.mark.parametrize(
    "cell", ["21 May 2026", "21.05.2026", "5/21/2026", "May 21, 2026", "46163", "1779321600"]
)
def test_a_date_that_can_mean_one_day_is_read(cell):
    assert with_column("date", cell).runs[0].started_at == datetime(2026, 5, 21, tzinfo=UTC)


def test_only_a_column_that_is_written_alike_settles_the_order_of_day_and_month():
    assert with_column("date", "03/04/2026", "23/04/2026").runs[0].started_at.month == 4
    mixed = with_column("date", "03/04/2026", "23/04/2026", "21 May 2026")
    assert "'03/04/2026' may have its day or its month first" in mixed.warnings[0]


@pytest.mark.parametrize("cell", ["May 2026", "21/05/26", "21 May 2026 09:14 CST", "soon"])
def test_a_date_that_is_not_whole_gets_a_message(cell):
    assert f"the date {cell!r}" in with_column("date", "2026-05-01", cell).warnings[0]


def test_verified_is_no_param():
    reading = with_column("verified", "TRUE", "no")
    assert [(r.verified, r.params) for r in results(reading)] == [(True, {}), (False, {})]


def test_a_measured_column_that_would_split_each_series_gets_a_warning():
    header = "name,value,unit,max_len,dropout,Std Dev"
    (warning,) = read_text(f"{header}\ngemm,1.5,ms,64.0,0.1,0.02\n").warnings
    assert "'std_dev' counts as a param" in warning
