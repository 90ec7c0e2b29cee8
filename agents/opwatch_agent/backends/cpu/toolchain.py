"""Compiles C for this processor with the host's compiler, and caches the libraries."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from opwatch_agent.errors import AgentError
from opwatch_agent.home import agent_home

HEADERS = Path(__file__).parent
_COMMON_FLAGS = ("-O3", "-std=gnu11", "-ffp-contract=fast", "-fno-math-errno")
_LIBRARY_FLAGS = ("-fPIC", "-shared", "-pthread")
_INSTALL = "Install one (Debian and Ubuntu: apt install gcc libc6-dev), or name one in CC."
_AT_HWCAP = 16
_ARM_FEATURE_BITS = {"+fp16": 10, "+dotprod": 20}


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]
    flags: tuple[str, ...]
    version: str
    macros: str
    """What the compiler predefines. Hosts that share a home folder differ in this."""

    @classmethod
    def probe(cls, command: Sequence[str], target: Sequence[str]) -> "Toolchain":
        flags = (*_COMMON_FLAGS, *target)
        version = _invoke([*command, "--version"]).partition("\n")[0]
        macros = _invoke([*command, *flags, "-dM", "-E", "-x", "c", "-"])
        return cls(tuple(command), flags, version, "\n".join(sorted(macros.splitlines())))

    def build(self, source: str, flags: Sequence[str] = ()) -> Path:
        headers = [header.read_text() for header in sorted(HEADERS.glob("*.h"))]
        digest = hashlib.sha256(repr((self, source, tuple(flags), headers)).encode()).hexdigest()
        library = agent_home() / "kernels" / f"{digest[:32]}.so"
        if not library.exists():
            library.parent.mkdir(exist_ok=True)
            # Built aside and renamed, so that another agent never loads half a library.
            with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
                self.compile(source, Path(scratch, "kernel.so"), flags).replace(library)
        return library

    def compile(self, source: str, library: Path, flags: Sequence[str] = ()) -> Path:
        """Build a library, without the cache."""
        options = [*self.flags, *_LIBRARY_FLAGS, *flags, f"-I{HEADERS}", "-o", str(library)]
        _invoke([*self.command, *options, "-x", "c", "-", "-lm"], source)
        return library


def host_toolchain() -> Toolchain:
    return _probed(os.environ.get("CC", "").strip() or "cc")


@cache
def _probed(compiler: str) -> Toolchain:
    return Toolchain.probe(shlex.split(compiler), _host_target())


def arm_target(hwcap: int) -> list[str]:
    features = "".join(name for name, bit in _ARM_FEATURE_BITS.items() if hwcap >> bit & 1)
    return [f"-march=armv8.2-a{features}" if features else "-march=armv8-a"]


def _host_target() -> list[str]:
    if platform.machine() in ("x86_64", "AMD64"):
        return ["-march=native"]
    if platform.machine() == "aarch64" and sys.platform == "linux":
        # "native" loses features on chips that the compiler does not know, so ask the kernel.
        getauxval = ctypes.CDLL(None).getauxval
        getauxval.restype, getauxval.argtypes = ctypes.c_ulong, [ctypes.c_ulong]
        return arm_target(getauxval(_AT_HWCAP))
    # Apple's compiler already assumes FP16 and sdot.
    return []


def _invoke(command: list[str], source: str = "") -> str:
    try:
        done = subprocess.run(
            command, input=source, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as error:
        message = f"the C compiler {command[0]!r} cannot be run: {error.strerror}"
        raise AgentError(message, _INSTALL) from None
    if done.returncode:
        raise AgentError(f"the C compiler {command[0]!r} failed: {done.stderr.strip()[:2000]}")
    return done.stdout
