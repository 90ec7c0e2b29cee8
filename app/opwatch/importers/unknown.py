"""What to say about a file in no format that opwatch reads: what it seems to be, and what to do."""

from opwatch.importers.source import Source

PLAIN_CSV = (
    "write a plain CSV with the columns name, value and unit, such as `gemm,1.5,ms`. "
    "Any further column is a param."
)
_ACTION = "Import the data.js that github-action-benchmark makes of it"
_JMH = f"{_ACTION} (`-rf json`), or take each Benchmark, Score and Unit, and {PLAIN_CSV}"
_DOTNET = f"{_ACTION} (`--exporters json`), or take each Method and its Mean, and {PLAIN_CSV}"
_SERVING = f"Take the throughputs and latencies that you track, and {PLAIN_CSV}"
_BY_HAND = f"Take each benchmark's time, and {PLAIN_CSV}"
_NCU = "Run `ncu --csv`, or for a saved report `ncu --import REPORT --csv --page raw`."

_BY_START = {
    b"NVR\0": ("a report of Nsight Compute", _NCU),
    b"%PDF": ("a PDF", _BY_HAND),
    b"\x89PNG": ("a picture", "Import the file that the tool wrote beside it."),
    b"\xd0\xcf\x11\xe0": ("a spreadsheet", "Save it as CSV."),
    b"\xfd7zXZ": ("an xz archive", "Unpack it, or use gzip or zip."),
    b"\x28\xb5\x2f\xfd": ("a zstd archive", "Unpack it, or use gzip or zip."),
    b"BZh9": ("a bzip2 archive", "Unpack it, or use gzip or zip."),
}
# What it is, what to do, and its marks. A mark is words in lower case, joined by "&".
_BY_WORDS = (
    (
        "JMH's output",
        _JMH,
        "primarymetric",
        "# jmh version",
        "score error (99",
        "benchmark& mode &cnt&score&units",
    ),
    (
        "BenchmarkDotNet's output",
        _DOTNET,
        "benchmarkdotnet",
        "method&analyzelaunchvariance",
        "method&mean&error&stddev",
    ),
    (
        "a log of MLPerf",
        f"Take its samples a second, latency or time to train, and {PLAIN_CSV}",
        ":::mllog",
        "mlperf results summary",
    ),
    (
        "a serving result of vLLM or SGLang",
        _SERVING,
        "_ttft_ms",
        "serving benchmark result",
        "request_throughput",
    ),
    ("a result of vLLM", _SERVING, "avg_latency&percentiles", "requests_per_second&elapsed_time"),
    ("Nsight Compute's text", _NCU, "==prof==", "section: gpu speed of light"),
    (
        "a summary of Nsight Systems or nvprof",
        f"Profile with `ncu --csv`, or take each kernel's average, and {PLAIN_CSV}",
        "total time (ns)&instances",
        "gpu activities",
    ),
    ("rocprof's output", _BY_HAND, "totaldurationns", "kernelname&beginns"),
    ("the CUTLASS profiler's output", _BY_HAND, "operationkind&disposition"),
    ("a table of PyTorch's profiler", _BY_HAND, "self cpu %"),
    (
        "hyperfine's summary",
        "Run it with `--export-json FILE`.",
        "time (mean ±",
        "command&mean&stddev&median&user",
        "command&mean [&relative",
    ),
    (
        "pytest-benchmark's table",
        "Run pytest with `--benchmark-json=FILE`.",
        "name (time in",
        "name,min,max,mean",
    ),
    ("pyperf's output", _BY_HAND, "mean +- std dev", '"warmups"&"metadata"'),
    (
        "one of Criterion's own files",
        "Import what `cargo bench` prints.",
        "point_estimate",
        "sample_measured_value",
        '"sampling_mode"',
    ),
    (
        "Catch2's output without a benchmark's table",
        "Run it with `--reporter console` or `--reporter xml`, and without `--skip-benchmarks`.",
        "<catch",
        "catch2-version",
        "catch&host application",
    ),
    ("a JUnit report", "Import the tool's console output or JSON.", "<testsuite"),
    ("benchstat's summary", "Import what `go test -bench .` prints.", "sec/op", "time/op"),
    ("Go's output without a benchmark", "Run `go test -bench .`.", "goos:", "--- pass:"),
    (
        "a report of nccl-tests or rccl-tests without the header of its table",
        "Import all that the test prints, with the lines that start with #.",
        "busbw",
        "bus_bw",
        "avg bus bandwidth",
    ),
    (
        "trtexec's exported times or profile",
        "Import what trtexec prints.",
        '"computems"',
        '"averagems"',
    ),
    ("nvbench's log without its tables", "Run it with `--json FILE`.", "pass: cold:"),
    (
        "llama.cpp's timing of one prompt",
        "Measure with `llama-bench -o json`.",
        "prompt eval time",
    ),
)


def describe(source: Source) -> str | None:
    """For the output of a tool that is known, a sentence that follows "the file"."""
    for start, (kind, advice) in _BY_START.items():
        if source.data.startswith(start):
            return f"seems to be {kind}. {advice}"
    if source.data[257:262] == b"ustar":
        return "seems to be a tar archive. Unpack it, or use zip."
    for kind, advice, *marks in _BY_WORDS:
        if any(source.mentions(*mark.split("&")) for mark in marks):
            return f"seems to be {kind}, which opwatch does not read. {advice}"
    return None


def shape(source: Source) -> str:
    """What any other file looks like."""
    if source.is_database:
        return "a SQLite database"
    if "\0" in source.text:
        return "binary data"
    if source.json.records:
        return f"JSON with the keys {', '.join(list(source.json.records[0])[:5])!r:.100}"
    first = next((line for _, line in source.lines()), "")
    if max(map(first.count, ",;\t|")):
        return f"a table with the header {first!r:.100}"
    return "XML or HTML" if first.startswith("<") else "text"
