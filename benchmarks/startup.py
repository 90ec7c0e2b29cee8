"""Time `opwatch-agent --help` against importing Typer, each in a new process, in turn."""

import subprocess
import sys
import time
from pathlib import Path

TARGET = 2.0
ROUNDS = 30


def main() -> None:
    library = [sys.executable, "-c", "import typer"]
    agent = [str(Path(sys.executable).with_name("opwatch-agent")), "--help"]
    rounds = [(seconds(library), seconds(agent)) for _ in range(ROUNDS)]
    importing, helping = (min(times) for times in zip(*rounds, strict=True))
    print(f"--help: {helping / importing:.2f}× `import typer` (target: at most {TARGET:g}×)")
    print(f"  {helping * 1e3:.0f} ms against {importing * 1e3:.0f} ms, each the best of {ROUNDS}")


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
