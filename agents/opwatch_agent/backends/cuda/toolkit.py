"""CuPy and NVRTC, neither of which needs a driver to compile."""

import os
from dataclasses import dataclass
from functools import cache
from typing import Any

from opwatch_agent.backends.gpu.backend import CompileError
from opwatch_agent.errors import AgentError
from opwatch_agent.extras import install_command
from opwatch_agent.home import agent_home

_FIRST_WITH_CACHE = (12, 9)


@dataclass(frozen=True)
class Compiled:
    ptx: str
    cubin: bytes
    """Machine code, which unlike PTX also loads on a driver that is older than NVRTC."""


def install_hint() -> str:
    return f"Install it: {install_command('cuda')}, or for CUDA 12: {install_command('cuda12')}"


@cache
def cupy_cuda() -> Any:
    # Importing CuPy creates its cache, and a service may not write to the user's home folder.
    os.environ.setdefault("CUPY_CACHE_DIR", str(agent_home() / "cupy"))
    try:
        import cupy
    except ImportError as error:
        reason = " ".join(str(error).split())[:300]
        raise AgentError(f"CuPy cannot be imported: {reason}", install_hint()) from None
    return cupy.cuda


def nvrtc_version() -> str:
    return "{}.{}".format(*_nvrtc_release())


def architectures() -> list[str]:
    """Those that this NVRTC compiles for, oldest first."""
    _nvrtc_release()
    return [f"sm_{number}" for number in sorted(cupy_cuda().nvrtc.getSupportedArchs())]


def _nvrtc_release() -> tuple[int, int]:
    nvrtc = cupy_cuda().nvrtc
    try:
        major, minor = nvrtc.getVersion()
        return major, minor
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise AgentError(f"NVRTC cannot be loaded: {reason}", install_hint()) from None


def compile_for(arch: str, text: str) -> Compiled:
    """CuPy's own kernel classes are not used, because they always flush subnormals to zero."""
    nvrtc = cupy_cuda().nvrtc
    flags = [f"--gpu-architecture={arch}", "--std=c++17"]
    if _nvrtc_release() >= _FIRST_WITH_CACHE:
        # With its cache, NVRTC would make a measured compile time meaningless.
        flags.append("--no-cache")
    program = nvrtc.createProgram(text, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, tuple(flags))
        # CuPy takes the cubin's last byte for the end of a string, and drops it.
        return Compiled(nvrtc.getPTX(program).decode(), nvrtc.getCUBIN(program) + b"\0")
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program).strip()[:2000] or error
        raise CompileError(f"NVRTC failed for {arch}: {log}") from None
    finally:
        nvrtc.destroyProgram(program)
