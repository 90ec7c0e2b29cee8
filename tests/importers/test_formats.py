"""What each format's file becomes, and its traps."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from opwatch.errors import Invalid
from opwatch.importers import FORMATS
from support.result_files import (
    FILES,
    NAMES,
    files_of,
    outcomes,
    read,
    read_files,
    read_text,
    results,
    series,
    text,
)

LLAMA = [("pp512", 4000.25), ("tg128 @ d4096", 150.75)]
OPS = [("ADD", 2.5), ("MUL_MAT", 40.25), ("MUL_MAT", "skipped")]
GOOGLE = [
    ("BM_copy/64", 11),
    ("BM_scan", 20.5),
    ("BM_row_mean", 7.25),
    ("BM_gpu", "failed"),
    ("BM_amx", "skipped"),
]
CPU, CUDA = "gemm/CPU/Default", "gemm/CUDA/Default"
NVBENCH = [("copy", 0.002), ("copy", 0.004), ("copy", "skipped")]
TRITON = [("perf_report", speed) for speed in (120.5, 80.25, 240.75, 160.125)]
NCU = [("void scale<float, 4>(float *, int)", 1250.5e-6), ("reduce(float *)", 4.25e-6)]
SWEEP = [("pp512", 1000.25), ("tg128", 50.5), ("pp512", 900.75), ("tg128", 45.25)]
CRITERION = [("copy/64", 0.002), ("a group/with a very long name", 0.25)]
CATCH2 = [
    ("size 100 200", 0.002),
    ("kernels::blocked::matrix_multiply<float, 128>/4096 with a name that wraps", 0.25),
    ("on a card", "failed"),
]
HOLDS = {
    **dict.fromkeys(("triton.csv", "triton.txt"), TRITON),
    **dict.fromkeys(("ncu-details.csv", "ncu-raw.csv"), NCU),
    **dict.fromkeys(("trtexec.txt", "trtexec-2021.txt"), (("toy", 0.002),)),
    **dict.fromkeys(("llama-sweep.md", "llama-sweep.jsonl"), SWEEP),
    **dict.fromkeys(("criterion.txt", "criterion-bencher.txt", "criterion.jsonl"), CRITERION),
    **dict.fromkeys(("catch2.txt", "catch2.xml"), CATCH2),
    **dict.fromkeys(("nvbench.json", "nvbench.csv", "nvbench.md"), NVBENCH),
    "nccl-tests.txt": [("all_reduce", outcome) for outcome in (10.25, 10.5, 12.75, "wrong")],
    "go.txt": [
        *(("BenchmarkCopy/size-64", figure) for figure in (57.25, 64)),
        ("BenchmarkTalk", 1154),
        ("BenchmarkCard", "failed"),
    ],
    "google-benchmark.txt": GOOGLE,
    **{f"llama-bench.{kind}": LLAMA for kind in ("md", "csv", "json", "jsonl", "sql")},
    "test-backend-ops.txt": OPS,
    "test-backend-ops.sql": OPS,
    "google-benchmark.json": GOOGLE,
    "google-benchmark.csv": GOOGLE,
    "nvbench-2021.json": [("copy", 0.002)],
    "benchdnn.txt": [('ic64oc10n"toy:ip1"', 0.25), ("ic32oc10", "wrong"), ("ic16oc10", "skipped")],
    "pytest-benchmark.json": [("a.py::test_sum", 0.25), ("b.py::test_sum", 0.5)],
    "hyperfine.json": [("pack", 1.5), ("pack", "failed")],
    "bencher.json": [("parse", 88.5), ("parse", 1200.5)],
    "custom.json": [("serve", 70.5), ("start", 12.5)],
    "data.js": [
        (CPU, "skipped"),
        (CUDA, 50.5),
        (CPU, 0.5),
        (CUDA, 51.5),
        (CPU, 0.25),
        (CUDA, 49.5),
    ],
    "classic.txt": [("add_bias", 0.425), ("alu", 2.5), ("dot4i", "wrong"), ("gdn", 6.4)],
    "plain.csv": [("café", 1234.5), ("copy, strided", 0.125), ("café", 1250.25)],
    "opwatch.jsonl": [("add_bias", 1.25), ("add_bias", 2.25)],
    "asv": [
        ("bench.mem_list", 344),
        ("bench.time_old", 0.75),
        *(("bench.time_sort", outcome) for outcome in (0.5, "failed", 2.5, "skipped")),
    ],
}


@pytest.mark.parametrize("name", [*NAMES, "asv"])
def test_a_file_is_recognised_and_read_without_a_warning(name):
    reading = read(name)
    assert sorted(outcomes(reading), key=str) == sorted(HOLDS[name], key=str)
    assert reading.warnings == []
    assert read(name, format=reading.format) == reading


def test_every_format_has_a_file_here_and_a_row_in_the_manual():
    manual = (FILES.parents[2] / "docs/guides/importing.md").read_text(encoding="utf-8")
    assert {read(name).format for name in HOLDS} == {format.name for format in FORMATS}
    assert [format.name for format in FORMATS if f"| `{format.name}` |" not in manual] == []


@pytest.mark.parametrize(
    ("name", "other"),
    [
        *(("llama-bench.md", f"llama-bench.{kind}") for kind in ("csv", "json", "jsonl", "sql")),
        ("test-backend-ops.txt", "test-backend-ops.sql"),
        *(("google-benchmark.json", f"google-benchmark.{kind}") for kind in ("csv", "txt")),
        *(("nvbench.json", f"nvbench.{kind}") for kind in ("csv", "md")),
        *(("criterion.txt", f"criterion{kind}") for kind in ("-bencher.txt", ".jsonl")),
        ("triton.csv", "triton.txt"),
        ("ncu-details.csv", "ncu-raw.csv"),
        ("trtexec.txt", "trtexec-2021.txt"),
        ("llama-sweep.md", "llama-sweep.jsonl"),
        ("catch2.txt", "catch2.xml"),
    ],
)
def test_two_formats_of_one_tool_land_on_the_same_series(name, other):
    assert series(read(name)) == series(read(other))


def test_a_llama_case_has_its_model_and_the_settings_that_are_not_defaults():
    (run,) = read("llama-bench.json").runs
    first = run.results[0]
    assert (run.commit.sha, run.device.name, first.backend) == ("abc1234", "Toy GPU", "ggml-cuda")
    assert first.params == {
        "model": "toy 1B Q4_0",
        "size": "1.50 GiB",
        "n_threads": 8,
        "flash_attn": 1,
    }
    assert first.samples == [3987.75, 4000.25, 4012.75]
    assert results(read("llama-bench.md"))[0].deviation == 12.5


def _llama_rows(*edits):
    first = json.loads(text("llama-bench.json"))[0]
    return json.dumps([first | edit for edit in edits])


def test_neither_a_models_folder_nor_a_cards_slot_is_part_of_the_case():
    cards = {"gpu_info": "Toy GPU, Big GPU, Toy GPU"}
    reading = read_text(
        _llama_rows(
            cards | {"devices": "CUDA0", "model_filename": "D:\\models\\toy.gguf"},
            cards | {"devices": "CUDA1"},
            cards | {"devices": "CUDA2"},
        )
    )
    names = [run.device.name for run in reading.runs]
    assert names == ["Toy GPU (GPU0)", "Big GPU", "Toy GPU (GPU2)"]
    assert series(reading) == series(read("llama-bench.json"))[:1] * 3


def test_a_blas_build_runs_on_the_processor_not_on_its_library():
    (run,) = read_text(_llama_rows({"backends": "BLAS", "cpu_info": "MKL, Toy CPU"})).runs
    assert (run.device.name, run.results[0].backend) == ("Toy CPU", "ggml-blas")


def test_a_run_measured_outside_a_checkout_asks_for_its_project_and_commit():
    outside = text("opwatch.jsonl").replace("a" * 40, "unknown").replace('"toy"', '"unknown"')
    with pytest.raises(Invalid, match="Pass --project and --commit"):
        read_text(outside).complete()


def test_two_models_of_one_type_are_told_apart_by_size():
    (run,) = read_text(_llama_rows({}, {"model_size": 2**29})).runs
    assert [result.params["size"] for result in run.results] == ["1.50 GiB", "512.00 MiB"]


def test_each_markdown_table_takes_the_build_that_follows_it():
    table = text("llama-bench.md")
    crashed = table.partition("build:")[0]
    reading = read_text(table + crashed + table.replace("abc1234", "def5678"))
    assert [run.commit and run.commit.sha for run in reading.runs] == ["abc1234", None, "def5678"]


def test_markdown_of_old_builds_and_with_bars_in_a_tensor_override():
    reading = read_text(
        "| model | ot | test | t/s |\n| toy | (up|down)=CPU | pp 512 | 10.5 ┬▒ 0.5 |\n"
    )
    (result,) = results(reading)
    assert (result.name, result.value, result.deviation) == ("pp512", 10.5, 0.5)
    assert result.params["tensor_buft_overrides"] == "(up|down)=CPU"


def test_tables_that_are_not_llama_benchs_are_named_by_line():
    others = (
        "| PP | S_PP t/s |\n| 512 | 9.5 |\n\n| model | t/s | test | t/s |\n| a | 1 | pp1 | 2 |\n"
    )
    reading = read_text(others + text("llama-bench.md"))
    assert outcomes(reading) == LLAMA
    assert [warning.partition(":")[0] for warning in reading.warnings] == ["line 1", "line 4"]


def _database(tmp_path, script):
    with closing(sqlite3.connect(tmp_path / "bench.sqlite")) as database:
        database.executescript(f"PRAGMA journal_mode = WAL; {script}")
    return (tmp_path / "bench.sqlite").read_bytes()


def _llama_script(table):
    columns = text("llama-bench.csv").partition("\n")[0]
    inserts = text("llama-bench.sql").replace("o'neil", "o''neil").replace("llama_bench", table)
    return f"CREATE TABLE {table} ({columns}); {inserts}"


@pytest.mark.parametrize("table", ["llama_bench", "test"])
def test_a_database_reads_as_the_sql_that_filled_it(tmp_path, table):
    assert read_text(_database(tmp_path, _llama_script(table))) == read("llama-bench.sql")


def test_a_databases_view_is_not_run(tmp_path):
    script = _llama_script("kept") + "CREATE VIEW llama_bench AS SELECT * FROM kept;"
    with pytest.raises(Invalid, match="no format"):
        read_text(_database(tmp_path, script))


def test_a_cut_off_database_is_called_that(tmp_path):
    with pytest.raises(Invalid, match="SQLite database is cut off or damaged"):
        read_text(_database(tmp_path, _llama_script("test"))[:5000])


def test_backend_ops_params_are_fields_and_the_slot_gives_only_the_backend():
    (run,) = read("test-backend-ops.txt").runs
    add, product, _ = run.results
    assert (run.device.name, add.backend) == ("Toy GPU", "ggml-cuda")
    assert (add.params, add.bytes) == ({"type": "f32", "ne": "[64,2,1,1]"}, 48 * 1024)
    assert product.operations == results(read("test-backend-ops.sql"))[1].operations == 8_050_000
    assert read("test-backend-ops.sql").runs[0].device is None


def test_backend_ops_sql_after_error_text_and_in_another_mode():
    sql = text("test-backend-ops.sql").replace("'perf'", "'test'", 1)
    reading = read_text(sql.replace("\nINSERT", "\nout of memory INSERT"))
    assert outcomes(reading) == OPS[1:]
    assert reading.warnings[0].startswith("line 1: left out: the mode 'test' times nothing")


def test_the_csv_of_backend_ops_is_refused_for_having_no_timings():
    with pytest.raises(Invalid, match=r"has no timings.*--output sql"):
        read_text('"backend_name","op_name","op_params"\n"CPU","ADD","type=f32"\n')


def test_google_benchmark_keeps_repetitions_as_samples_or_else_the_deviation():
    (run,) = read("google-benchmark.json").runs
    copy, scan, _, gpu, amx = run.results
    assert copy.samples == [10.5, 12.5, 11.0]
    assert (scan.deviation, scan.repetitions) == (2.0, 3)
    assert (gpu.message, amx.message) == ("no card", "no AMX")
    assert run.started_at == datetime(2026, 5, 20, 9, tzinfo=UTC)


def test_google_benchmarks_complexity_fits_are_named_and_left_out():
    fits = '"BM_copy_BigO",,0.17,0.17,N,,,,,,\n"BM_copy_RMS",,0.01,0.01,,,,,,,\n'
    reading = read_text(text("google-benchmark.csv") + fits)
    assert outcomes(reading) == GOOGLE
    assert ["complexity fit" in warning for warning in reading.warnings] == [True, True]


def test_google_benchmark_with_the_nan_of_old_builds():
    row = '{"name": "BM_a", "time_unit": "ns",\n"ratio": inf,\n"real_time": -nan\n}'
    assert outcomes(read_text(f'{{"context": {{}}, "benchmarks": [{row}]}}')) == [
        ("BM_a", "skipped")
    ]


def test_nvbench_names_only_the_cards_that_ran_and_lines_their_cases_up():
    first, second = read("nvbench.json").runs
    assert (first.device.name, second.device.name) == ("Toy GPU (CUDA0)", "Toy GPU (CUDA1)")
    assert first.results[0].params == second.results[0].params == {"Items": 1024}
    assert first.results[0].deviation == pytest.approx(2e-5)
    assert series(read("nvbench-2021.json")) == series(read("nvbench.json"))[:1]


@pytest.mark.parametrize(
    "line",
    [
        "perf,cpu,jit,,--mode=F --engine=cpu --ip --dt=bf16 ic64,0.002,0.9,0.25,8,0.5,4",
        "perf,cpu,jit,,--ip --dt=bf16 ic64,0.002,0.25,8,0.5,4",
        "perf,cpu,,--ip --dt=bf16 ic64,0.002,0,0.25,8,0.5,4",
    ],
)
def test_benchdnn_lines_of_each_default_layout_need_no_template(line):
    (result,) = results(read_text(line))
    assert (result.name, result.params) == ("ic64", {"driver": "ip", "dt": "bf16"})
    assert (result.value, result.details["average_ms"]) == (0.25, 0.5)


def test_pytest_benchmark_names_the_processor_not_the_throw_away_host():
    (run,) = read("pytest-benchmark.json").runs
    assert (run.device.name, run.branch) == ("Toy CPU", "main")
    assert run.commit.committed_at == datetime(2026, 5, 20, 8, tzinfo=UTC)


def test_asv_params_follow_their_product_and_carry_names_units_and_versions():
    old, new = read("asv").runs
    assert [list(result.params.values()) for result in new.results] == [
        [10, "quick"],
        [10, "heap"],
        [20, "quick"],
        [20, "heap"],
    ]
    assert {(*r.params, r.version, r.variant) for r in new.results} == {
        ("size", "kind", "v2", "py3.12")
    }
    assert [result.unit for result in old.results] == ["bytes", "seconds"]
    assert (old.device.name, old.device.model) == ("lab1", "Toy CPU")
    assert old.commit.committed_at == datetime(2026, 5, 20, 9, tzinfo=UTC)


def test_asv_is_found_inside_a_larger_folder_but_not_without_its_listing():
    files = files_of(FILES / "asv")
    assert read_files({f"site/results/{path}": data for path, data in files.items()}) == read("asv")
    with pytest.raises(Invalid, match=r"Import the folder that holds benchmarks\.json"):
        read_text(files["lab1/aaaaaaaa-py3.12.json"])


def test_a_data_js_is_ordered_by_recording_and_a_repeated_commit_is_a_rerun():
    reading = read("data.js")
    assert [run.commit.sha[0] for run in reading.runs] == ["a", "b", "a"]
    assert [run.started_at.day for run in reading.runs] == [20, 21, 22]
    assert {run.commit.committed_at for run in reading.runs} == {None}
    assert {run.device.name for run in reading.runs} == {"Toy"}
    assert reading.is_history


def _history(*entries):
    listed = [
        {"commit": {"id": f"r{at}"}, "date": at, "tool": tool, "benches": benches}
        for at, (tool, benches) in enumerate(entries)
    ]
    return read_text("window.BENCHMARK_DATA = " + json.dumps({"entries": {"Toy": listed}}) + ";")


@pytest.mark.parametrize(
    ("tool", "unit", "spread", "better", "deviation"),
    [
        ("customBiggerIsBetter", "MB", "± 3.5", "higher", 3.5),
        ("customSmallerIsBetter", "points", 2, "lower", 2),
        ("benchmarkjs", "ops/sec", "±0.5%", "higher", 0.5),
        ("pytest", "iter/sec", "stddev: 0.001", "higher", 10),
        ("jmh", "ops/s", "about two", "higher", None),
        ("go", "allocs/op", None, "lower", None),
    ],
)
def test_a_historys_direction_and_range(tool, unit, spread, better, deviation):
    reading = _history((tool, [{"name": "a", "value": 100, "unit": unit, "range": spread}]))
    assert [(r.better, r.deviation) for r in results(reading)] == [(better, deviation)]


def test_google_benchmarks_aggregates_in_a_history_are_not_cases():
    rows = [("a_mean", 5), ("a_median", 4), ("a_stddev", 1), ("row_mean", 7)]
    benches = [{"name": name, "value": value, "unit": "ns/iter"} for name, value in rows]
    assert outcomes(_history(("googlecpp", benches))) == [("a", 4), ("row_mean", 7)]


def test_a_series_keeps_its_first_unit_and_direction():
    stated = [("Smaller", "ns"), ("Smaller", "us"), ("Bigger", "ns"), ("Smaller", "ns/byte")]
    reading = _history(
        *((f"custom{way}IsBetter", [{"name": "a", "value": 1, "unit": u}]) for way, u in stated)
    )
    assert [result.metric for result in results(reading)] == [None, None, None, "time (ns/byte)"]
    assert {result.better for result in results(reading)} == {"lower"}
    assert len(reading.warnings) == 2


def test_a_plain_csv_takes_its_unit_from_a_heading_and_other_columns_as_params():
    (result,) = results(read_text("Name,Value (ms),Batch Size,Notes\ncopy,1.5,8.0,cold\n"))
    assert (result.unit, result.params) == ("ms", {"batch_size": 8})
    assert result.details == {"notes": "cold"}


def test_dot4s_table_counts_only_without_its_result_lines():
    table = [line for line in text("classic.txt").split("\n") if line.startswith("|")]
    assert outcomes(read_text("\n".join(table))) == [("alu", 2.5), ("dot4i", "wrong")]


def test_own_runs_keep_their_ids_unless_an_option_changes_them():
    assert [run.id for run in read("opwatch.jsonl", project="toy").runs] == ["run-1", "run-2"]
    assert [run.id for run in read("opwatch.jsonl", project="other").runs] == [None, None]
