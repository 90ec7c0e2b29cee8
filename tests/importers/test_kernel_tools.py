"""The traps in the output of Triton, Nsight Compute, nccl-tests, trtexec, nvbench and the like."""

import json

import pytest

from opwatch import importers
from opwatch.errors import Invalid
from support.result_files import outcomes, read, read_text, results, series, text


def params(reading):
    return [result.params for result in results(reading)]


def test_a_triton_csv_asks_for_its_unit_and_takes_its_name_from_the_file():
    content = b"M,N,cuBLAS,Ours\n256.0,128.0,4.0,3.5\n512.0,128.0,8.0,9.25\n"
    with pytest.raises(Invalid, match=r"params 'M, N' and the providers 'cuBLAS, Ours'.*--unit"):
        importers.read(content)
    reading = importers.read(content, importers.Options(unit="TFLOPS"), name="out/matmul.csv")
    assert series(reading)[1] == ("triton", "matmul", "Ours", "", {"M": 256, "N": 128}, "TFLOPS")


def test_a_providers_own_brackets_are_no_unit():
    reading = read_text("N,Triton (FP16),Triton (FP8)\n1,2.5,\n", unit="ms")
    assert [(result.backend, result.status) for result in results(reading)] == [
        ("Triton (FP16)", "ok"),
        ("Triton (FP8)", "skipped"),
    ]


def test_a_printed_rows_number_is_no_part_of_its_first_argument():
    rows = "".join(f"{row:<3}  {row + 1000.0}  {row + 0.5:11}\n" for row in range(120))
    reading = read_text(f"copy:\n          N  Triton (ms)\n{rows}")
    assert params(reading) == [{"N": row + 1000} for row in range(120)]


def test_a_table_that_pandas_wrapped_is_not_dropped_in_silence():
    wrapped = (
        "wide:\n     N  Triton (ms)  \\\n0  1.0          2.5\n\n   Torch (ms)\n0         3.5\n"
    )
    (warning,) = read_text(text("triton.txt") + wrapped).warnings
    assert "pandas wrapped" in warning


def test_ncus_details_need_no_process_id():
    header = "ID,Kernel Name,Metric Name,Metric Unit,Metric Value"
    reading = read_text(f"{header}\n0,k,Duration,ms,1.5\n")
    assert (reading.format, outcomes(reading)) == ("ncu", [("k", pytest.approx(1.5e-3))])


@pytest.mark.parametrize(
    ("error", "footer", "statuses"),
    [
        ("4e+00", "1 FAILED", ["wrong", "ok"]),
        ("4e-07", "1 FAILED", ["wrong", "wrong"]),
        ("4e-05", "0 OK", ["ok", "ok"]),
    ],
)
def test_an_old_nccl_logs_failure_goes_to_the_rows_that_explain_it(error, footer, statuses):
    reading = read_text(
        "# size count type redop time algbw busbw error time algbw busbw error\n"
        f"1024 256 float sum 40.5 0.1 0.1 {error} 49.5 0.1 0.1 5e-07\n"
        f"# Out of bounds values : {footer}\n"
    )
    assert [result.status for result in results(reading)] == statuses


def test_trtexec_summaries_without_models_are_not_folded_in_silence():
    summary = "=== Performance summary ===\nGPU Compute Time: min = 1 ms, median = 2 ms\n"
    assert read_text(summary).warnings == []
    (warning,) = read_text(summary * 2).warnings
    assert "name no model" in warning


def test_ncus_repeated_launches_are_samples_and_other_grids_are_other_cases():
    header, unit_row, scale, _ = text("ncu-raw.csv").splitlines()
    rows = [header, unit_row, scale, scale.replace("1,250.5", "1,260.5")]
    (result,) = results(read_text("\n".join(rows)))
    assert (result.samples, result.params) == (pytest.approx([1250.5e-6, 1260.5e-6]), {})
    larger = read_text("\n".join([*rows, scale.replace("(64, 2, 1)", "(64, 4, 1)")]))
    assert params(larger) == [{"grid": 128, "block": 256}, {"grid": 256, "block": 256}]


@pytest.mark.parametrize("name", ["ncu-details.csv", "ncu-raw.csv"])
def test_ncus_figures_are_details(name):
    assert results(read(name))[0].details == {
        "registers": 32,
        "occupancy_percent": 75.25,
        "memory_throughput_percent": 40.5,
        "grid": 128,
        "block": 256,
    }


@pytest.mark.parametrize(
    ("unit", "cell"), [("nsecond", "22,592"), ("ns", "22.592"), ("usecond", "22,5920")]
)
def test_ncu_groups_digits_as_its_locale_does(unit, cell):
    header = '"ID","Process ID","Kernel Name","Metric Name","Metric Unit","Metric Value"'
    content = f'{header}\n"0","7","k","gpu__time_duration.sum","{unit}","{cell}"'
    assert outcomes(read_text(content)) == [("k", pytest.approx(22.592e-6))]
    with pytest.raises(Invalid, match="no duration"):
        read_text(content.replace("gpu__time_duration", "dram__bytes"))


@pytest.mark.parametrize(
    ("case", "in_place_check", "collective"),
    [
        ("1024 256 float sum -1", "0", "all_reduce"),
        ("1024 128 float sum -1", "0", "reduce_scatter"),
        ("1024 128 float none -1", "0", "all_gather"),
        ("1024 128 float none -1", "N/A", "alltoall"),
        ("1024 256 float sum -1", "N/A", "sendrecv"),
        ("1024 256 float none 0", "0", "broadcast"),
        ("1024 256 float sum 0", "0", "reduce"),
    ],
)
def test_a_collective_that_the_log_does_not_name_is_told_by_its_row(
    case, in_place_check, collective
):
    header = "\n".join(text("nccl-tests.txt").splitlines()[1:10])
    reading = read_text(f"{header}\n{case} 1.5 0.1 0.1 0 2.5 0.1 0.1 {in_place_check}")
    assert outcomes(reading) == [(collective, 1.5), (collective, 2.5)]


def test_nccls_log_inside_a_row_and_mpiruns_prefix_change_nothing():
    log = "lab1:77:77 [0] NCCL INFO Connected all rings\n"
    noisy = text("nccl-tests.txt").replace("-1    10.25", f"-1{log}    10.25")
    tagged = "".join(f"[1,0]<stdout>:{line}\n" for line in noisy.splitlines())
    assert read_text(tagged) == read("nccl-tests.txt")


def test_a_failed_trtexec_run_follows_a_good_one_on_the_same_series():
    banner = text("trtexec.txt").splitlines()[0]
    failed = f"{banner}\n[E] out of memory\n{banner.replace('RUNNING', 'FAILED')}\n"
    good, bad = results(read_text(text("trtexec.txt") + failed))
    assert (bad.name, bad.status, bad.message) == ("toy", "failed", "out of memory")
    assert good.params == bad.params == {"fp16": True, "shapes": "x:8x3"}


def test_a_later_nvbench_benchmarks_axes_are_told_from_its_summaries():
    content = """Benchmark,Device,Device Name,T,Skipped,Samples,GPU Time (sec),Noise,Block Size,Work
copy,0,Toy GPU,F32,No,10,0.5,0.01,,
scan,0,Toy GPU,F32,No,10,0.25,0.01,64,128
scan,0,Toy GPU,F32,No,10,0.75,0.01,128,256
"""
    assert params(read_text(content))[1:] == [{"T": "F32", "Block Size": n} for n in (64, 128)]


def test_batched_tables_of_two_models_stay_apart():
    table = "| PP | TG | B | N_KV | S_PP t/s | S_TG t/s |\n| 512 | 32 | 2 | 1088 | 90.5 | 9.5 |\n"
    reading = read_text(f"$ bench -m x/a-Q4_0.gguf\n{table}$ bench -m x/b.gguf\n{table}")
    assert [case["model"] for case in params(reading)] == ["a-Q4_0", "a-Q4_0", "b", "b"]
    assert params(reading)[0] == {"pp": 512, "tg": 32, "parallel": 2, "model": "a-Q4_0"}


def test_pasted_sweeps_go_by_their_titles_or_else_get_a_warning():
    table = (
        "PP | TG | N_KV | S_PP t/s | S_TG t/s\n-- | -- | -- | -- | --\n512 | 32 | 0 | 90.5 | 9.5\n"
    )
    titled = read_text(f"IQ2:\n{table}**IQ3:**\n{table}")
    assert [case["model"] for case in params(titled)] == ["IQ2", "IQ2", "IQ3", "IQ3"]
    assert "'pp512' stands more than once" in read_text(table * 2).warnings[0]


def test_gos_repeats_are_samples_and_its_packages_stay_apart():
    lines = "BenchmarkA-8 10 1.5 ns/op\nBenchmarkA-8 10 2.5 ns/op\n"
    reading = read_text(f"pkg: a\n{lines}pkg: b\n{lines}")
    assert [(r.name, r.params, r.samples) for r in results(reading)] == [
        ("BenchmarkA", {"pkg": package}, [1.5, 2.5]) for package in "ab"
    ]
    varied = read_text("BenchmarkA 10 4.5 ns/op\nBenchmarkA-2 10 2.5 ns/op\n")
    assert outcomes(varied) == [("BenchmarkA", 4.5), ("BenchmarkA-2", 2.5)]


def test_gos_json_events_read_as_its_text():
    pieces = text("go.txt").replace("\t", "\t\0").replace("\n", "\n\0").split("\0")
    events = "\n".join(json.dumps({"Action": "output", "Output": piece}) for piece in pieces)
    assert read_text(events) == read("go.txt")


def test_a_failed_assertion_makes_its_catch2_benchmarks_wrong():
    content = text("catch2.txt").replace("on a card  ", "toy.cpp:9: FAILED:\n\non a card  ")
    assert [outcome for _, outcome in outcomes(read_text(content))[:2]] == ["wrong", "wrong"]


def test_one_name_in_two_of_criterions_programs_is_two_series():
    both = text("criterion.txt") + text("criterion.txt").replace("deps/toy", "deps/other")
    assert params(read_text(both)) == [{}, {}, {"occurrence": 2}, {"occurrence": 2}]


@pytest.mark.parametrize(
    ("content", "kind", "advice"),
    [
        ('[{"benchmark": "a", "primaryMetric": {"score": 1}}]', "JMH", "-rf json"),
        ('"Benchmark","Score","Score Error (99.9%)"\n"a",1,2', "JMH", "name, value and unit"),
        ("| Method | Mean | Error | StdDev |", "BenchmarkDotNet", "--exporters json"),
        (':::MLLOG {"key": "run_start"}', "MLPerf", "name, value and unit"),
        ('{"request_throughput": 1.5, "mean_ttft_ms": 3}', "vLLM", "name, value and unit"),
        ("command,mean,stddev,median,user\nls,1,2,3,4", "hyperfine", "--export-json"),
        ("==PROF== Connected to process 7", "Nsight Compute", "ncu --csv"),
        ("kernel,time\ngemm,1.5", "a table with the header 'kernel,time'", "name, value and unit"),
    ],
)
def test_a_file_that_is_not_read_is_named_with_what_to_do(content, kind, advice):
    with pytest.raises(Invalid, match=f"seems to be .*{kind}.*{advice}"):
        read_text(content)
