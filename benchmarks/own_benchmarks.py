"""What `opwatch-agent run` reports for a user's benchmark, beside other timers' figures.

    python benchmarks/own_benchmarks.py [--device cuda] [--rounds N]

Each pair is measured in turns in one process, and the figure is the median of the rounds' ratios.
"""

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from opwatch_agent.bench import Work
from opwatch_agent.bench.cases import Case
from opwatch_agent.bench.measuring import measure_case
from opwatch_agent.bench.metrics import Meters
from opwatch_agent.bench.request import Request

SMALL_CASE = """
from opwatch_agent.bench import Work, benchmark

@benchmark
def small():
    return Work(call=lambda: sum(range(100)), expect=4950, operations=100)
"""


def ours(call, device="cpu", **work):
    case = Case("bench", "case", "python", {}, lambda: Work(call, **work), {})
    request = Request(file=__file__, root=".", device=device)
    return measure_case(case, request, Meters([], []), lambda: None)[0]["value"]


def compare(label, rounds, own, other):
    pairs = [(own(), other()) for _ in range(rounds)]
    ratio = statistics.median(a / b for a, b in pairs)
    first, second = (statistics.median(times) * 1e6 for times in zip(*pairs, strict=True))
    print(f"{label:<58} {first:10.3f} µs {second:10.3f} µs   ratio {ratio:.3f}")


def by_timeit(call):
    return statistics.median(timeit.repeat(call, number=10_000, repeat=50)) / 10_000


def by_torch(call):
    import torch
    from torch.utils.benchmark import Timer

    # Its blocks are long, and on a shared host they would count the turns of other processes.
    clock = {} if torch.cuda.is_initialized() else {"timer": time.thread_time}
    timer = Timer("call()", globals={"call": call}, num_threads=torch.get_num_threads(), **clock)
    return timer.blocked_autorange(min_run_time=0.1).median


def kernel_of(seconds, device):
    """An elementwise kernel of PyTorch's, sized to take about this long."""
    import torch

    size = 2**16 if device == "cpu" else 2**24
    for _ in range(4):
        x = torch.rand(size, device=device)
        out = torch.empty_like(x)

        def call(x=x, out=out):
            return torch.sin(x, out=out)

        size = max(1, int(size * seconds / by_torch(call)))
    return call


def on_a_card(rounds):
    """Launches hide a short kernel from the host's clock, so a CUDA graph stands for the truth."""
    import torch

    x = torch.rand(2**16, device="cuda")
    graph = torch.cuda.CUDAGraph()
    x.sin_()
    with torch.cuda.graph(graph):
        for _ in range(1000):
            x.sin_()
    label = "a short kernel, against a CUDA graph of 1,000"
    compare(label, rounds, lambda: ours(x.sin_, "cuda"), lambda: by_torch(graph.replay) / 1000)
    cached = torch.rand(2**21, device="cuda")
    compare(
        "8 MiB with flush_cache, against without",
        rounds,
        lambda: ours(cached.neg_, "cuda", flush_cache=True),
        lambda: ours(cached.neg_, "cuda"),
    )
    if importlib.util.find_spec("triton"):
        from triton.testing import do_bench

        compare(
            "8 MiB with flush_cache, against Triton's do_bench",
            rounds,
            lambda: ours(cached.neg_, "cuda", flush_cache=True),
            lambda: do_bench(cached.neg_, return_mode="median") / 1e3,
        )


def command_to_table(rounds):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "bench_small.py")
        file.write_text(SMALL_CASE)
        env = os.environ | {"OPWATCH_AGENT_HOME": folder, "OPWATCH_URL": ""}
        command = [sys.executable, "-m", "opwatch_agent", "run", file, "--device", "CPU"]
        walls, processors = [], []
        for _ in range(1 + rounds):
            started = time.perf_counter()
            with subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=folder, env=env
            ) as agent:
                next(line for line in agent.stdout if line.startswith(b"small/"))
                walls.append(time.perf_counter() - started)
                processors.append(processor_seconds(agent.pid))
                agent.communicate()
    for label, seconds in [("elapsed", walls), ("of processor time", processors)]:
        print(
            f"one small case, command to table: {statistics.median(seconds[1:]):.2f} s {label}, "
            f"and {seconds[0]:.2f} s when the device's peak is not yet known"
        )


def processor_seconds(pid):
    """What a process and its finished children have used so far."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=15)
    given = parser.parse_args()

    def empty():
        pass

    compare(
        "an empty call, against timeit", given.rounds, lambda: ours(empty), lambda: by_timeit(empty)
    )
    command_to_table(min(given.rounds, 5))

    import torch

    torch.set_num_threads(1)
    call = kernel_of(100e-6, given.device)
    label = f"a 100 µs kernel on {given.device}, against torch.utils.benchmark"
    compare(label, given.rounds, lambda: ours(call, given.device), lambda: by_torch(call))
    if given.device == "cuda":
        on_a_card(given.rounds)


if __name__ == "__main__":
    main()
