"""Score the step detector on labelled series, and time it against Apache Otava on the same ones.

OPWATCH_SAMPLE_DATA names the folder of public sample files. OTAVA_PYTHON names a Python that has
Otava, which is kept in an environment of its own because it pins its own NumPy and SciPy.
"""

import json
import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

from opwatch.analysis.detector.steps import find_steps_in

F1_TARGETS = {"synthetic": 0.87, "latency": 0.72}
CLEAN_ALERTED_TARGET = 0.02
ROUNDS = 3
# Otava is timed on one series in this many, and so is opwatch.
TIMED_ONE_IN = 10
GET_OTAVA = """\
Speed was not compared, because OTAVA_PYTHON does not name a Python with Apache Otava.
  python -m venv /tmp/otava && /tmp/otava/bin/pip install apache-otava==0.8.0
  export OTAVA_PYTHON=/tmp/otava/bin/python"""


def main() -> None:
    if "OPWATCH_SAMPLE_DATA" not in os.environ:
        sys.exit("Set OPWATCH_SAMPLE_DATA to the folder of public sample files.")
    folder = Path(os.environ["OPWATCH_SAMPLE_DATA"], "steps")
    scoring = runpy.run_path(str(folder / "score.py"))
    timed = []
    for name, target in F1_TARGETS.items():
        series = scoring["read_lines"](folder / f"{name}.jsonl")
        detected = [
            {"id": row["id"], "changes": [step.index for step in steps]}
            for row, steps in zip(
                series, find_steps_in([row["values"] for row in series]), strict=True
            )
        ]
        print_scores(name, scoring["score"](series, detected), target)
        timed += [row["values"] for row in series[::TIMED_ONE_IN]]
    compare_speed(timed)


def print_scores(name: str, scores: dict[str, float], target: float) -> None:
    limit = f" (target: at most {CLEAN_ALERTED_TARGET:.0%})" if name == "synthetic" else ""
    print(f"{name}: F1 {scores['f1']:.3f} (target: at least {target})")
    print("  precision {precision:.3f}, recall {recall:.3f}, exact {exact:.3f}".format(**scores))
    print(f"  clean series alerted {scores['clean_alerted']:.1%}{limit}")


def compare_speed(series: list[list[float]]) -> None:
    rounds = [(time_opwatch(series), time_otava(series)) for _ in range(ROUNDS)]
    ours, theirs = (min(seconds) / len(series) for seconds in zip(*rounds, strict=True))
    print(f"speed: {theirs / ours:.1f}× Otava's with its defaults (target: above 1×)")
    print(f"  {ours * 1e3:.1f} ms a series against {theirs * 1e3:.1f} ms, on {len(series)} series")


def time_opwatch(series: list[list[float]]) -> float:
    started = time.process_time()
    find_steps_in(series)
    return time.process_time() - started


def time_otava(series: list[list[float]]) -> float:
    command = [os.environ.get("OTAVA_PYTHON", sys.executable), "-m", "benchmarks.time_otava"]
    try:
        seconds = subprocess.check_output(
            command, input=json.dumps(series), text=True, stderr=subprocess.PIPE
        )
    except (OSError, subprocess.CalledProcessError):
        sys.exit(GET_OTAVA)
    return float(seconds)


if __name__ == "__main__":
    main()
