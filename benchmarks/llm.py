"""The llm suite's times on ggml's processor backend, against a plain loop in C."""

import argparse
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.contest import on_cpu, report
from opwatch_agent.measure.timing import measure_case
from opwatch_agent.suites import Options, llm, quantised
from opwatch_agent.wire.units import show

THREADS = 2
CASES = [("f16", 1), ("q8_0", 1), ("q4_0", 1), ("q4_K", 8), ("q6_K", 8), ("q4_0", 512)]
AGREEMENT = 0.95


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="an installed ggml, with include/ and lib/")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    backend = on_cpu("ggml", Options(threads=THREADS, reps=8), arguments.prefix)
    if backend is None:
        raise SystemExit(1)
    products = [case for case in llm.cases(Options()) if case.params.get("rows") == llm.ROWS[0]]
    with tempfile.TemporaryDirectory() as folder:
        loop = build_loop(arguments.prefix, Path(folder, "loop"))
        for kind, tokens in CASES:
            case = next(
                c for c in products if (c.params["type"], c.count("tokens")) == (kind, tokens)
            )
            sizes = quantised.TYPES[kind].number, llm.ROWS[0], tokens, case.copies, THREADS
            ours, theirs = [], []
            for _ in range(arguments.rounds):
                ours.append(measure_case(backend, llm.SUITE, case)[0].value)
                theirs.append(float(subprocess.check_output([loop, *map(str, sizes)])))
            times = statistics.median(ours), statistics.median(theirs)
            detail = f"{show(times[0], 's')}, and the loop {show(times[1], 's')}"
            label = f"{kind} × {tokens}, shorter time over longer"
            report(label, min(times) / max(times), AGREEMENT, detail)


def build_loop(prefix: Path, program: Path) -> Path:
    source, lib = Path(__file__).with_name("ggml_loop.c"), prefix.resolve() / "lib"
    linking = [f"-L{lib}", f"-Wl,-rpath,{lib}", "-lggml-cpu", "-lggml-base"]
    subprocess.run(
        ["cc", "-O2", f"-I{prefix}/include", source, *linking, "-o", program], check=True
    )
    return program


if __name__ == "__main__":
    main()
