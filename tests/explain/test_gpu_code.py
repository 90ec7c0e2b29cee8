"""CUDA and AMD code: the figures against the vendors' own tools, and code inside libraries."""

import re
import struct

import pytest

from opwatch_agent.explain import readers, tools
from opwatch_agent.explain.readers.occupancy import occupancy
from support.builds import Toolchain, explain, need_tool


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90a", "sm_120"])
def test_resources_are_those_that_cuobjdump_gives(arch, tmp_path):
    cubin = Toolchain("kernels.cu", f"nvrtc {arch}").build(tmp_path, "-DGEMM_TILE")
    need_tool("cuobjdump")
    usage = tools.run("cuobjdump", "--dump-resource-usage", cubin)
    kernels = {kernel.name.partition("(")[0]: kernel for kernel in readers.read(cubin).functions}
    registers, stack = re.search(r"gemm_tile.*\s+REG:(\d+) STACK:(\d+)", usage).groups()
    spilling = kernels["gemm_tile"]
    assert spilling.arch == arch
    assert spilling.resources["registers"] == int(registers) <= 64
    assert spilling.resources["stack"] == int(stack) > 0
    assert spilling.resources["block_threads"] == 1024
    # From sm_90 on, cuobjdump adds the KiB that the driver reserves.
    assert kernels["reverse_block"].resources["shared"] == 1024 * 4


@pytest.mark.parametrize(
    ("generation", "registers", "shared", "percent"),
    [(90, 32, 0, 100), (90, 146, 0, 12), (80, 32, 49152, 38), (75, 64, 0, 100), (86, 65, 0, 50)],
)
def test_occupancy_in_blocks_of_256_threads(generation, registers, shared, percent):
    assert occupancy(generation, {"registers": registers, "shared": shared})["occupancy"] == percent


@pytest.mark.slow
def test_without_nvdisasm_the_resources_are_still_compared(tmp_path, monkeypatch):
    toolchain = Toolchain("kernels.cu", "nvrtc sm_90")
    old, new = toolchain.build(tmp_path / "old"), toolchain.build(tmp_path / "new", "-DGEMM_TILE")
    spills = (
        r"gemm_tile on sm_90 now spills \d+ bytes a thread, and its registers fell from \d+ to 64\."
    )
    assert re.fullmatch(spills, explain(old, new).leading())
    assert explain(old, new).summary.endswith("No other kernel changed.")
    which = tools.shutil.which
    monkeypatch.setattr(
        tools.shutil, "which", lambda name, path: None if name == "nvdisasm" else which(name)
    )
    explanation = explain(old, new)
    assert explanation.clues[0].kind == "spills"
    assert "nvdisasm is not installed (pip install 'opwatch[explain]')" in explanation.warnings[0]


@pytest.mark.slow
def test_each_architecture_of_a_library_is_compared_apart(compile_c, tmp_path):
    def library(name, *defines, arches=(75, 90)):
        """Laid out as nvcc does, which need not be installed."""
        entries = b""
        for arch in arches:
            folder = tmp_path / f"{name}{arch}"
            cubin = Toolchain("kernels.cu", f"nvrtc sm_{arch}").build(
                folder, *defines[: arch == 75]
            )
            entries += fatbin_entry(arch, cubin.read_bytes())
        fatbin = tmp_path / f"{name}.fatbin"
        fatbin.write_bytes(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries)
        source = f'.section .nv_fatbin, "a"\n.balign 8\n.incbin "{fatbin}"\n'
        return fatbin, compile_c(f"{name}.so", source, "gcc -shared -z noexecstack", "assembler")

    need_tool("cuobjdump")
    old = library("old")
    for before, after in zip(old, library("new", "-DGATHER_ROWS"), strict=True):
        [clue] = explain(before, after).clues
        assert (clue.kind, clue.arch) == ("load_kind", "sm_75")
    [clue] = explain(old[1], library("fewer", arches=[75])[1]).clues
    assert clue.text == "fewer.so no longer has code for sm_90."


def fatbin_entry(arch, cubin):
    padded = cubin + bytes(-len(cubin) % 8)
    return struct.pack("<HHIQ8xHHI8xQ16x", 2, 0x101, 64, len(padded), 8, 1, arch, 0x11) + padded


@pytest.mark.slow
def test_amd_code_in_a_hip_bundle(tmp_path):
    toolchain = Toolchain(
        "kernels.cl", "clang -O2 -target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib"
    )
    target = b"hipv4-amdgcn-amd-amdhsa--gfx90a"
    for name, flags in (("old", []), ("new", ["-DREVERSE_BLOCK"])):
        code = toolchain.build(tmp_path / name, *flags).read_bytes()
        header = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<4Q", 1, 4096, len(code), len(target))
        (tmp_path / f"{name}.hipfb").write_bytes((header + target).ljust(4096, b"\0") + code)
    assert explain(tmp_path / "old.hipfb", tmp_path / "new.hipfb").leading() == (
        "reverse_block on gfx90a uses 32,768 bytes of shared memory where it used 1,024."
    )
