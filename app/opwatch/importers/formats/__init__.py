"""The formats, in the order in which a file is tried against them."""

from opwatch.importers.formats import (
    asv,
    benchdnn,
    bencher,
    classic,
    github_action,
    google_benchmark,
    hyperfine,
    llama_bench,
    nvbench,
    own_runs,
    plain_csv,
    pytest_benchmark,
    test_backend_ops,
)

FORMATS = (
    own_runs.FORMAT,
    github_action.FORMAT,
    asv.FORMAT,
    pytest_benchmark.FORMAT,
    nvbench.FORMAT,
    hyperfine.FORMAT,
    google_benchmark.FORMAT,
    llama_bench.FORMAT,
    test_backend_ops.FORMAT,
    benchdnn.FORMAT,
    classic.FORMAT,
    # These two have no marker of their own.
    plain_csv.FORMAT,
    bencher.FORMAT,
)
