"""CuPy and NVRTC, neither of which needs a driver to compile."""

import os
from dataclasses import dataclass
from functools import cache
from typing import Any

from opwatch_agent.backends.gpu.backend import CompileError
from opwatch_agent.errors import AgentError
from opwatch_agent.extras import install_command
from opwatch_agent.home import agent_home


@dataclass(frozen=True)
class Compiled:
    ptx: str
    cubin: bytes
    """Machine code, which unlike PTX also loads on a driver that is older than NVRTC."""


@cache
def cupy_cuda() -> Any:
    # Importing CuPy creates its cache, and a service may not write to the user's home folder.
    os.environ.setdefault("CUPY_CACHE_DIR", str(agent_home() / "cupy"))
    try:
        import cupy
    except ImportError as error:
        reason = " ".join(str(error).split())[:300]
        hint = f"Install it: {install_command('cuda')}"
        raise AgentError(f"CuPy cannot be imported: {reason}", hint) from None
    return cupy.cuda


def nvrtc_version() -> str:
    nvrtc = cupy_cuda().nvrtc
    try:
        return "{}.{}".format(*nvrtc.getVersion())
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        hint = f"Install it: {install_command('cuda')}"
        raise AgentError(f"NVRTC cannot be loaded: {reason}", hint) from None


def compile_for(arch: str, text: str) -> Compiled:
    """CuPy's own kernel classes are not used, because they always flush subnormals to zero."""
    nvrtc = cupy_cuda().nvrtc
    program = nvrtc.createProgram(text, "kernel.cu", (), ())
    try:
        # With its cache, NVRTC would make a measured compile time meaningless.
        nvrtc.compileProgram(program, (f"--gpu-architecture={arch}", "--std=c++17", "--no-cache"))
        # CuPy takes the cubin's last byte for the end of a string, and drops it.
        return Compiled(nvrtc.getPTX(program).decode(), nvrtc.getCUBIN(program) + b"\0")
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program).strip()[:2000] or error
        raise CompileError(f"NVRTC failed for {arch}: {log}") from None
    finally:
        nvrtc.destroyProgram(program)
