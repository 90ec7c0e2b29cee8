"""The cpu backend for each instruction set that its kernels are written for.

    @pytest.mark.parametrize("target", cpu_targets.ALL)
    def test_...(target):
        backend = cpu_targets.backend(target, Options(quick=True))

The AArch64 ones are cross-compiled, and each `run` copies the arrays to qemu and back. An array
must therefore hold no pointers, and the times mean nothing.
"""

import platform
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from opwatch_agent.backends.cpu import CpuBackend
from opwatch_agent.backends.cpu.toolchain import HEADERS, Toolchain, arm_target, host_toolchain
from opwatch_agent.home import agent_home
from opwatch_agent.host.processor import host_cpu
from opwatch_agent.suites import Options
from support import needs

_X86 = {"avx2": "-march=haswell", "sse2": "-march=x86-64"}
# qemu's name for the processor, and its AT_HWCAP: `max` has FP16 and sdot, and the A53 neither.
_ARM = {"arm-max": ("max", 1 << 10 | 1 << 20), "arm-a53": ("cortex-a53", 0)}
ARM = tuple(_ARM)
OTHERS = (*_X86, *ARM)
ALL = ("host", *OTHERS)
_DOTS = {"__AVX512VNNI__": "vpdpbusd", "__AVXVNNI__": "vpdpbusd", "__ARM_FEATURE_DOTPROD": "sdot"}

_CROSS_COMPILER = "aarch64-linux-gnu-gcc"
_SYSROOT = "/usr/aarch64-linux-gnu"
_PAGE = 4096


def backend(target, options=None):
    options = options or Options()
    if target in _ARM:
        needs.program(_CROSS_COMPILER, "apt install gcc-aarch64-linux-gnu libc6-dev-arm64-cross")
        needs.program("qemu-aarch64", "apt install qemu-user")
        return EmulatedBackend(options, *_ARM[target])
    if target == "host":
        return CpuBackend(host_cpu(), options)
    host = host_toolchain()
    if platform.machine() != "x86_64" or "__AVX2__" not in host.macros:
        pytest.skip("needs an x86-64 host with AVX2")
    return CpuBackend(host_cpu(), options, toolchain=_toolchain(host.command, _X86[target]))


def host_dot_instruction():
    """What `dot4i` must use on this machine, or None where it must be skipped."""
    offered = (name for macro, name in _DOTS.items() if macro in host_toolchain().macros)
    return next(offered, None)


def check_verified(results):
    """Every result is verified, but for a `dot4i` that this machine must skip."""
    others = [(row["name"], row["status"]) for row in results if not row.get("verified")]
    assert others == ([] if host_dot_instruction() else [("dot4i", "skipped")])


@cache
def _toolchain(command, *target):
    return Toolchain.probe(command, target)


class EmulatedBackend(CpuBackend):
    def __init__(self, options, processor, hwcap):
        toolchain = _toolchain((_CROSS_COMPILER,), *arm_target(hwcap))
        super().__init__(host_cpu(), options, toolchain=toolchain)
        self.processor = processor

    def runner(self, steps, cores, details):
        def run(calls):
            with tempfile.NamedTemporaryFile() as file:
                image = _Image(file.name, steps)
                command = ["qemu-aarch64", "-cpu", self.processor, "-L", _SYSROOT, _driver()]
                command += [file.name, calls, len(cores)]
                for step in steps:
                    command += [step.library, step.task, len(step.arguments), *image.words(step)]
                done = subprocess.run([*map(str, command)], capture_output=True, text=True)
                assert done.returncode == 0, f"qemu ended with {done.returncode}: {done.stderr}"
                image.copy_back()
            return float(done.stdout)

        return run


def _driver():
    driver = agent_home() / "aarch64-driver"
    if not driver.exists():
        sources = [Path(__file__).with_name("emulated_team.c"), HEADERS / "team.c"]
        subprocess.run([_CROSS_COMPILER, "-pthread", *sources, "-o", driver], check=True)
    return driver


def _owner(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class _Image:
    """A file that holds the memory behind every array argument, each at its own alignment."""

    def __init__(self, path, steps):
        arrays = [a for step in steps for a in step.arguments if isinstance(a, np.ndarray)]
        self.places, end = {}, 0
        for owner in {id(_owner(array)): _owner(array) for array in arrays}.values():
            start = end + (owner.ctypes.data - end) % _PAGE
            self.places[id(owner)] = owner.ravel("K").view(np.uint8), start
            end = start + owner.nbytes
        self.memory = np.memmap(path, np.uint8, "w+", shape=end + _PAGE)
        for content, start in self.places.values():
            self.memory[start : start + content.size] = content

    def words(self, step):
        """The step's arguments: "@" and an offset for an array, else the field's bits."""
        for argument, bits in zip(
            step.arguments, np.frombuffer(step.packed(), np.int64), strict=True
        ):
            if isinstance(argument, np.ndarray):
                content, start = self.places[id(_owner(argument))]
                yield f"@{start + argument.ctypes.data - content.ctypes.data}"
            else:
                yield bits

    def copy_back(self):
        for content, start in self.places.values():
            if content.flags.writeable:
                content[:] = self.memory[start : start + content.size]
