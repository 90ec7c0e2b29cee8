"""The formats, in the order in which a file is tried against them.

A new one goes last, so that a log with several tools' output goes on being read as it was.
"""

from opwatch.importers.formats import (
    asv,
    benchdnn,
    bencher,
    catch2,
    classic,
    criterion,
    github_action,
    go,
    google_benchmark,
    hyperfine,
    llama_bench,
    llama_sweep,
    nccl_tests,
    ncu,
    nvbench,
    own_runs,
    plain_csv,
    pytest_benchmark,
    test_backend_ops,
    triton,
    trtexec,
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
    llama_sweep.FORMAT,
    ncu.FORMAT,
    nccl_tests.FORMAT,
    trtexec.FORMAT,
    criterion.FORMAT,
    catch2.FORMAT,
    go.FORMAT,
    triton.FORMAT,
)
