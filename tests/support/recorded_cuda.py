"""A stand-in for the CUDA driver beneath CuPy and cuda.core. It executes no kernel.

NVRTC is the real one. Memory is the host's, and each launch is held against its kernel's PTX, and
then recorded. Every launch takes one simulated millisecond.
"""

import ctypes
import functools
import re
import sys
import weakref
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from opwatch_agent.backends.cuda import CudaBackend, toolkit
from opwatch_agent.errors import AgentError
from opwatch_agent.extras import install_command
from opwatch_agent.suites import Options
from support import needs
from support.marks import slow_except

_compile_for = functools.cache(toolkit.compile_for)
# Compiling everything takes seconds for each.
CAPABILITIES = slow_except(["90", "75", "80", "100", "120"])
_UUID = bytes(range(1, 17))


@dataclass(frozen=True)
class Recorded:
    name: str
    how: str
    """One of "stream", "graph" and "pdl"."""
    arguments: list
    ptx: str = field(repr=False)
    items: int = 0


class Memory:
    def __init__(self, size):
        # Untouched pages cost nothing, so the full default sizes fit.
        self.bytes = np.empty(size, np.uint8)
        self.ptr = self.bytes.ctypes.data


@dataclass
class MemoryPointer:
    mem: Memory
    offset: int

    @property
    def ptr(self):
        return self.mem.ptr + self.offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.offset + offset)

    def memset(self, value, size):
        ctypes.memset(self._checked(size), value, size)

    def copy_to_host(self, mem, size):
        ctypes.memmove(mem, self._checked(size), size)

    def copy_from_host(self, mem, size):
        ctypes.memmove(self._checked(size), mem, size)

    def _checked(self, size):
        assert 0 <= self.offset <= self.offset + size <= self.mem.bytes.size
        return self.ptr


def real_cupy():
    try:
        return toolkit.cupy_cuda()
    except AgentError:
        return needs.missing("CuPy", install_command("cuda"))


class Driver:
    def __init__(self, monkeypatch, capability="90", **properties):
        real = real_cupy()
        self.launches, self._captured, self._ptx = [], None, {}
        self.live = weakref.WeakValueDictionary()
        self._stream = SimpleNamespace(
            ptr=7, begin_capture=self._begin_capture, end_capture=self._end_capture
        )
        properties = {
            "name": b"NVIDIA Simulated",
            "major": int(capability[:-1]),
            "minor": int(capability[-1]),
            "uuid": _UUID + b"overrun",
            "pciDomainID": 0,
            "pciBusID": 0x1B,
            "pciDeviceID": 0,
            "integrated": 0,
        } | properties
        device = SimpleNamespace(
            use=lambda: None, compute_capability=capability, mem_info=(8 << 30, 16 << 30)
        )
        for owner, name, stand_in in [
            (real.runtime, "getDeviceCount", lambda: 1),
            (real.runtime, "getDeviceProperties", lambda index: properties),
            (real.runtime, "driverGetVersion", lambda: 13020),
            (real, "Device", lambda index: device),
            (real, "Stream", lambda non_blocking: self._stream),
            (real, "Event", self._event),
            (real, "get_elapsed_time", lambda start, end: end.at - start.at),
            (real, "Memory", self._memory),
            (real, "MemoryPointer", MemoryPointer),
            (real, "Module", self._module),
            (toolkit, "compile_for", self._compile),
        ]:
            monkeypatch.setattr(owner, name, stand_in)
        monkeypatch.setattr(sys.modules["cuda"], "core", self._core(), raising=False)

    def open(self):
        return CudaBackend(CudaBackend.slots()[0], Options())

    def _compile(self, arch, text):
        compiled = _compile_for(arch, text)
        self._ptx[compiled.cubin] = compiled.ptx
        return compiled

    def _memory(self, size):
        memory = Memory(size)
        self.live[memory.ptr] = memory
        return memory

    def _module(self):
        def function(name, grid, block, args, *, stream):
            assert stream is self._stream
            values = [arg.ptr if isinstance(arg, MemoryPointer) else arg for arg in args]
            self._launch(module.cubin, name, *grid, *block, values, "stream")

        module = SimpleNamespace(
            load=lambda cubin: setattr(module, "cubin", cubin),
            get_function=lambda name: functools.partial(function, name),
        )
        return module

    def _core(self):
        def launch(stream, config, kernel, *values):
            assert stream == self._stream.ptr
            how = "pdl" if config.programmatic_stream_serialization else "stream"
            self._launch(*kernel, config.grid, config.block, list(values), how)

        def from_cubin(cubin):
            return SimpleNamespace(get_kernel=lambda name: (cubin, name))

        return SimpleNamespace(
            Device=lambda index: SimpleNamespace(set_current=lambda: None),
            Stream=SimpleNamespace(from_handle=lambda handle: handle),
            ObjectCode=SimpleNamespace(from_cubin=from_cubin),
            LaunchConfig=SimpleNamespace,
            launch=launch,
        )

    def _launch(self, cubin, name, grid, block, values, how):
        ptx = entry(self._ptx[cubin], name)
        kinds = re.findall(r"\.param \.([a-z])(\d+)", ptx.partition(")")[0])
        given = [np.dtype(np.uint64 if type(value) is int else type(value)) for value in values]
        assert [(kind == "f", int(bits)) for kind, bits in kinds] == [
            (dtype.kind == "f", 8 * dtype.itemsize) for dtype in given
        ]
        assert 0 < grid < 2**31
        assert block == int(re.search(r"\.maxntid (\d+)", ptx)[1])
        if self._captured is None:
            self._record(Recorded(name, how, values, ptx, grid * block))
        else:
            self._captured.append(Recorded(name, "graph", values, ptx, grid * block))

    def _record(self, *launches):
        for launch in launches:
            assert all(arg in self.live for arg in launch.arguments if type(arg) is int)
            self.launches.append(launch)

    def _begin_capture(self):
        self._captured = []

    def _end_capture(self):
        captured, self._captured = self._captured, None
        return SimpleNamespace(launch=lambda stream: self._record(*captured))

    def _event(self):
        event = SimpleNamespace(
            record=lambda stream: setattr(event, "at", len(self.launches)),
            synchronize=lambda: None,
        )
        return event


def entry(ptx, name):
    """One kernel's part of a module's PTX."""
    return next(part for part in ptx.split(".entry ") if part.startswith(f"{name}("))
