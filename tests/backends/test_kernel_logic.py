"""The GPU kernels under checkers that need no card. They check logic, and not speed."""

import os
import subprocess
import sys

import pytest

from opwatch_agent.extras import install_command
from support import needs

pytestmark = pytest.mark.slow

LOADED_BARRIER = "first_key, 1);\n    group_barrier();"


def run_kernels(*arguments, under=()):
    command = [*under, sys.executable, "-m", "support.kernel_logic", *arguments]
    env = os.environ | {"PYOPENCL_NO_CACHE": "1"}
    return subprocess.run(
        command, cwd=needs.ROOT / "tests", env=env, capture_output=True, text=True
    )


def emulated(*arguments):
    needs.program("g++", "apt install g++")
    return run_kernels("cuda", *arguments)


def under_oclgrind(*arguments):
    needs.module("pyopencl", install_command("opencl"))
    oclgrind = needs.program("oclgrind", "apt install oclgrind")
    checks = ["--data-races", "--max-errors", "3"]
    return run_kernels("opencl", *arguments, under=[oclgrind, *checks])


@pytest.mark.parametrize(
    ("suite", "cases"), [("ops", 5), ("dot4", 3), ("gdn", 1), ("peak", 2), ("elementwise", 8)]
)
def test_cuda_kernels_are_right_within_their_memory_and_defined(suite, cases):
    done = emulated(suite, "")
    assert (done.returncode, done.stdout.count("verified")) == (0, cases), done.stderr


def test_a_fused_cuda_chain_is_right():
    done = emulated("postops", "")
    assert (done.returncode, "verified" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize(
    ("fault", "sign"),
    [
        (("gdn", "", "x.x, distance)", "x.x, distance / 2)"), "WrongOutputError"),
        (("ops", "flash_attn", LOADED_BARRIER, "first_key, 1);"), "WrongOutputError"),
        (
            ("ops", "add_res", "out[i] = a[n]", "out[i] = (1 << (i + 40)) + a[n].x ? a[n] : a[n]"),
            "shift",
        ),
    ],
    ids=["shuffle", "barrier", "undefined"],
)
def test_the_emulation_catches_a_planted_fault(fault, sign):
    assert sign in emulated(*fault).stderr


def test_the_emulation_catches_a_store_past_the_end():
    assert emulated("ops", "add_res", "< (count))", "<= (count))").returncode == -11


@pytest.mark.parametrize("case", [("ops", "flash_attn"), ("ops", "concat"), ("gdn", "")])
def test_oclgrind_finds_no_race_and_no_stray_access(case):
    done = under_oclgrind(*case)
    assert (done.stderr, "verified" in done.stdout) == ("", True)


def test_oclgrind_catches_a_removed_barrier():
    done = under_oclgrind("ops", "flash_attn", LOADED_BARRIER, "first_key, 1);")
    assert "data race" in done.stderr
