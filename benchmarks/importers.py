"""Check that reading takes time and memory in proportion to a file, and time a real import.

The largest sample, a history of 4 MB, is read as it is and at ten times its length. The other
formats' samples are small, so they are first repeated until they take long enough to time.
OPWATCH_SAMPLE_DATA names the folder of public sample files.
"""

import gzip
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from opwatch import importers
from opwatch.cli.context import tune_interpreter

GROWTH = 10
# Linear growth is 10. The garbage collector and the caches add a little.
GROWTH_TARGET = 15
ROUNDS = 2
LEAST_BYTES = 400_000
HISTORY = "github-action-benchmark/cuda-jl.data.js"
OWN_FILES = Path(__file__).parents[1] / "tests" / "importers" / "files"
REPEATED = (
    "llama-bench/gb10-report-mixed-tables.md",
    "llama-bench/rocm-b6865.jsonl",
    "llama-bench/vulkan-b9010.csv",
    "llama-bench/cuda-b1275.sql",
    "test-backend-ops/sycl-not-supported.txt",
    "google-benchmark/gpu-2018-no-run-type.json",
    "google-benchmark/local-nan-skip-error-bigo.csv",
    "nvbench/two-gpus-tagged.json.gz",
    "benchdnn/alexnet-gfreq-template.txt",
    "pytest-benchmark/py311-2023.json",
    "hyperfine/local-params-failures.json",
    "bencher/latency.json",
    *(OWN_FILES / name for name in ("classic.txt", "plain.csv", "opwatch.jsonl")),
    *(OWN_FILES / name for name in ("triton.csv", "triton.txt", "ncu-details.csv", "ncu-raw.csv")),
    *(OWN_FILES / name for name in ("nccl-tests.txt", "trtexec.txt", "llama-sweep.md", "go.txt")),
    *(OWN_FILES / name for name in ("criterion.txt", "catch2.txt", "catch2.xml")),
    *(OWN_FILES / name for name in ("nvbench.csv", "nvbench.md", "google-benchmark.txt")),
)

Read = Callable[[], importers.Reading]


def main() -> None:
    if "OPWATCH_SAMPLE_DATA" not in os.environ:
        sys.exit("Set OPWATCH_SAMPLE_DATA to the folder of public sample files.")
    tune_interpreter()
    folder = Path(os.environ["OPWATCH_SAMPLE_DATA"], "formats")
    print(f"At {GROWTH} times the size (target: at most {GROWTH_TARGET} times the time and memory)")
    for name, grown in inputs(folder):
        compare(name, grown(1), grown(GROWTH))
    time_import(folder / HISTORY)


def inputs(folder: Path) -> Iterator[tuple[str, Callable[[int], Read]]]:
    history = (folder / HISTORY).read_bytes()
    yield HISTORY, partial(longer_history, history)
    yield "asv/openblas", partial(more_machines, folder / "asv" / "openblas")
    for name in REPEATED:
        data = (folder / name).read_bytes()
        data = gzip.decompress(data) if str(name).endswith(".gz") else data
        shown = name if isinstance(name, str) else name.name
        yield shown, partial(repeated, data + b"\n")


def repeated(data: bytes, times: int) -> Read:
    return partial(importers.read, data * (math.ceil(LEAST_BYTES / len(data)) * times))


def longer_history(data: bytes, times: int) -> Read:
    document = json.loads(data.partition(b"=")[2])
    for entries in document["entries"].values():
        for number, entry in enumerate(entries * (times - 1)):
            entries.append(entry | {"commit": {"id": f"r{number}"}})
    text = "window.BENCHMARK_DATA = " + json.dumps(document, indent=2)
    return partial(importers.read, text.encode())


def more_machines(folder: Path, times: int) -> Read:
    results = {path.relative_to(folder): path.read_bytes() for path in folder.glob("*/*.json")}
    copies = math.ceil(LEAST_BYTES / sum(map(len, results.values()))) * times
    files = {f"{n}-{path}": data for n in range(copies) for path, data in results.items()}
    files["benchmarks.json"] = (folder / "benchmarks.json").read_bytes()
    return partial(importers.read_folder, files, files.__getitem__)


def compare(name: str, small: Read, large: Read) -> None:
    rounds = [(cpu_seconds(small), cpu_seconds(large)) for _ in range(ROUNDS)]
    short, long = (min(times) for times in zip(*rounds, strict=True))
    little, much = peak_bytes(small), peak_bytes(large)
    print(
        f"{name:48} time {long / short:4.1f}x ({long:5.1f} s)"
        f"  memory {much / little:4.1f}x ({much / 1e6:5,.0f} MB)",
        flush=True,
    )


def cpu_seconds(read: Read) -> float:
    start = time.process_time()
    read()
    return time.process_time() - start


def peak_bytes(read: Read) -> int:
    tracemalloc.start()
    read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def time_import(path: Path) -> None:
    command = [Path(sys.executable).with_name("opwatch"), "import", path, "--project", "cuda-jl"]
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"OPWATCH_DATABASE_URL": f"sqlite:///{folder}/opwatch.db"}
        for label in ("into an empty SQLite database", "again"):
            start = time.perf_counter()
            subprocess.run(command, env=environment, check=True, capture_output=True)
            print(f"opwatch import {path.name}, {label}: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
