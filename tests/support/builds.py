"""Building the corpus of `tests/explain`, and explaining pairs of its builds."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from opwatch_agent.explain import artifacts, document, tools
from support import needs

CORPUS = needs.ROOT / "tests/explain/corpus"
_PACKAGES = {
    "gcc": "gcc",
    "g++": "g++",
    "clang": "clang lld",
    "clang++": "clang lld",
    "aarch64-linux-gnu-gcc": "gcc-aarch64-linux-gnu",
    "aarch64-linux-gnu-g++": "g++-aarch64-linux-gnu",
}


@dataclass(frozen=True)
class Toolchain:
    """A source of the corpus, and a command that compiles it. `nvrtc ARCH` needs no nvcc."""

    source: str
    command: str

    def __str__(self):
        return self.command

    def build(self, folder, *flags, edit=str):
        """Compile by an absolute path, as CMake does, so that the binary names its folder."""
        folder.mkdir(parents=True, exist_ok=True)
        source, output = folder / self.source, folder / "artifact"
        source.write_text(edit((CORPUS / self.source).read_text()))
        compiler, *options = self.command.split()
        if compiler == "nvrtc":
            output.write_bytes(_cubin(source, options[0], flags))
            return output
        needs.program(compiler, f"apt install {_PACKAGES.get(compiler, compiler)}")
        libraries = [] if "-c" in options or self.source.endswith(".cl") else ["-lm"]
        subprocess.run([compiler, *options, *flags, source, "-o", output, *libraries], check=True)
        return output


def _cubin(source, arch, flags):
    needs.module("cupy", "pip install '.[cuda]'")
    need_tool("nvdisasm")
    from opwatch_agent.backends.cuda.toolkit import compile_for

    defined = "".join(f"#define {flag[2:]}\n" for flag in flags if flag.startswith("-D"))
    return compile_for(arch, f'{defined}#line 1 "{source}"\n{source.read_text()}').cubin


def need_tool(name):
    try:
        return tools.locate(name)
    except tools.ToolError as error:
        needs.missing(name, str(error))


def need_perf():
    """A container may forbid sampling, which no package mends, so that is always a skip."""
    perf = need_tool("perf")
    if subprocess.run([perf, "stat", "-e", "cpu-clock", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to sample: sysctl kernel.perf_event_paranoid=2")


def explain(old: Path, new: Path, **detail):
    return document.explain(*artifacts.files_of(old, new), document.Detail(**detail))


def renaming(**names):
    return lambda text: re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)
