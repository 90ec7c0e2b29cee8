"""Time explaining two releases of ggml's CPU library, and programs of two sizes."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

TOOLS = Path(os.environ.get("OPWATCH_TEST_TOOLS", "/opt/opwatch-test"))
TARGET_SECONDS = 5
SIZES = (2_000, 20_000)


def main() -> None:
    ggml = [TOOLS / f"ggml-{build}/lib/libggml-cpu.so" for build in (6191, 9222)]
    print(f"ggml: {seconds(*ggml):.1f} s of processor time (target: under {TARGET_SECONDS} s)")
    with tempfile.TemporaryDirectory() as folder:
        small, large = (
            seconds(*(assemble(Path(folder), size, operation) for operation in ("mul", "div")))
            for size in SIZES
        )
    print(f"Ten times the functions, a tenth of them changed: {large / small:.1f}× the time")


def assemble(folder: Path, functions: int, operation: str) -> Path:
    lines = []
    for number in range(functions):
        step = f"{operation if number % 10 == 0 else 'add'}ss {4 * number}(%rdi), %xmm0\n"
        lines.append(f".globl f{number}\nf{number}:\n1: {step * 40} dec %esi\njnz 1b\nret\n")
    output = folder / f"{operation}{functions}.o"
    subprocess.run(["as", "-o", output], input="".join(lines), text=True, check=True)
    return output


def seconds(old: Path, new: Path) -> float:
    """Of the whole command, its start included."""
    before = getrusage(RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "opwatch_agent", "explain", old, new]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    after = getrusage(RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    main()
