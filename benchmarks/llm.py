"""The llm suite's times on ggml's processor backend, against a plain loop in C.

A shared host's speed moves by half within seconds, so the two take short turns.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.contest import on_cpu, report
from opwatch_agent.backends import Backend
from opwatch_agent.suites import Options, llm, quantised
from opwatch_agent.wire.units import show

CASES = [("f16", 1), ("q8_0", 1), ("q4_0", 1), ("q4_K", 8), ("q6_K", 8), ("q4_0", 512)]
AGREEMENT = 0.95
SECONDS_A_CASE, LEAST_TURNS = 20, 7
# LLVM's OpenMP threads spin for 0.2 s after their last work.
REST_SECONDS = 0.25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="an installed ggml, with include/ and lib/")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    backend = on_cpu("ggml", Options(threads=arguments.threads), arguments.prefix)
    if backend is None:
        raise SystemExit(1)
    products = {
        (case.params["type"], case.count("tokens")): llm.described(case)
        for case in llm.cases(Options())
        if case.params.get("rows") == llm.ROWS[0]
    }
    with tempfile.TemporaryDirectory() as folder:
        program = build_loop(arguments.prefix, Path(folder, "loop"))
        for kind, tokens in CASES:
            turns = take_turns(backend, products[kind, tokens], program)
            ratio = statistics.median(suite / loop for suite, loop in turns)
            suite, loop = (show(statistics.median(side), "s") for side in zip(*turns, strict=True))
            label = f"{kind} × {tokens}, shorter time over longer"
            report(label, min(ratio, 1 / ratio), AGREEMENT, f"{suite}, and the loop {loop}")


def take_turns(backend: Backend, case: llm.Layer, program: Path) -> list[tuple[float, float]]:
    """For each turn, the seconds of one product in the suite and in the loop."""
    kernel = backend.prepare(llm.SUITE, case)
    kind = quantised.TYPES[str(case.params["type"])].number
    sizes = kind, case.count("rows"), case.count("tokens"), case.copies, backend.options.threads
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([program, *map(str, sizes)], text=True, **pipes) as process:

        def suite() -> float:
            time.sleep(REST_SECONDS)
            return kernel.run(1)

        def loop() -> float:
            time.sleep(REST_SECONDS)
            print(calls, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        # The loop makes as many calls in a turn as the suite's graph has ops.
        started = time.perf_counter()
        one_product = kernel.run(1)
        calls = round((time.perf_counter() - started) / one_product)
        turns, end = [], time.perf_counter() + SECONDS_A_CASE
        while len(turns) < LEAST_TURNS or time.perf_counter() < end:
            turns.append((suite(), loop()))
    return turns


def build_loop(prefix: Path, program: Path) -> Path:
    source, lib = Path(__file__).with_name("ggml_loop.c"), prefix.resolve() / "lib"
    linking = [f"-L{lib}", f"-Wl,-rpath,{lib}", "-lggml-cpu", "-lggml-base"]
    subprocess.run(
        ["cc", "-O2", f"-I{prefix}/include", source, *linking, "-o", program], check=True
    )
    return program


if __name__ == "__main__":
    main()
