"""The cuda backend's kernel text, compiled by g++ with UBSan and run between guard pages.

This checks logic. It says nothing of speed, or of a real card. A fault ends the process.
"""

import ctypes
import mmap
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from opwatch_agent.backends.cuda import CudaBackend
from opwatch_agent.backends.gpu.backend import GpuBackend

_HEADER = Path(__file__).with_suffix(".h")
_FLAGS = ["-std=c++17", "-O1", "-w", "-shared", "-fPIC", "-fno-strict-aliasing", "-march=native"]
_UBSAN = ["-fsanitize=undefined", "-fno-sanitize-recover=all"]
_INLINE_PTX = re.compile(r'\basm(?: volatile)?\("([\w.]+)[^"]*"(.*?)\);')


def _as_a_call(statement):
    operands = re.findall(r'"[=+]?\w"\((\w+)\)', statement[2])
    return f"{statement[1].replace('.', '_')}({', '.join(operands)});"


@cache
def _launcher(text, kernel):
    source = _INLINE_PTX.sub(_as_a_call, text)
    source += f'\nextern "C" void run(void **v, int b, int t) {{ launch({kernel}, v, b, t); }}'
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernel.so")
        command = ["g++", *_FLAGS, *_UBSAN, "-include", _HEADER, "-xc++", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(str(library)).run


def _between_guard_pages(nbytes):
    """Bytes that end at an unreadable page, but for what aligning their start to 16 leaves."""
    page = mmap.PAGESIZE
    size = -(-nbytes // page) * page
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for offset in (0, page + size):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + offset), page, 0)
    return pages[(page + size - nbytes) // 16 * 16 :][:nbytes]


class EmulatedCuda(GpuBackend):
    name = "cuda"
    prelude = CudaBackend.prelude
    inline_ptx = True
    mutation = ("", "")
    """A text to replace in every kernel, and its replacement."""

    def dot_products(self):
        return ["dp4a"]

    def build(self, text):
        return text.replace(*self.mutation)

    def reserve(self, nbytes):
        return _between_guard_pages(nbytes)

    def set_bytes(self, memory, byte, nbytes):
        memory[:nbytes] = byte

    def to_host(self, array, memory, offset):
        array.view(np.uint8)[:] = memory[offset:][: array.nbytes]

    def to_device(self, array, memory, offset):
        memory[offset:][: array.nbytes] = array.view(np.uint8)

    def runner(self, launches, batched=False):
        def run(calls):
            for launch in [*launches] * calls:
                values = [
                    np.array(value.ctypes.data if isinstance(value, np.ndarray) else value)
                    for value in launch.values
                ]
                pointers = (ctypes.c_void_p * len(values))(*(v.ctypes.data for v in values))
                _launcher(launch.program, launch.name)(pointers, launch.groups, launch.group_size)
            return float(calls)

        return run
