"""The whole agent, on an AArch64 Python under qemu, compiling its kernels for that processor."""

import json
import os
import shlex
import subprocess

import pytest

from support import needs


def emulated_python(folder):
    """A script that is its own `sys.executable`, so that the agent's children are emulated too."""
    prefix = needs.TOOLS / "python-aarch64"
    if not (prefix / "lib/python3.11/site-packages/pydantic").is_dir():
        needs.missing("an AArch64 Python with the agent's dependencies", "see .ci/run")
    qemu = needs.program("qemu-aarch64", "apt install qemu-user")
    python = shlex.quote(str(prefix / "bin/python3.11"))
    script = folder / "python"
    script.write_text(
        f"#!/bin/sh\nexport PYTHONHOME={shlex.quote(str(prefix))}\n"
        f'exec {qemu} -cpu neoverse-n1 -L /usr/aarch64-linux-gnu -0 "$0" {python} "$@"\n'
    )
    script.chmod(0o755)
    return script


@pytest.mark.slow
def test_the_agent_finds_fp16_and_sdot_and_verifies_its_kernels(tmp_path):
    install = "apt install gcc-aarch64-linux-gnu libc6-dev-arm64-cross"
    env = {
        "CC": needs.program("aarch64-linux-gnu-gcc", install),
        "PYTHONPATH": str(needs.ROOT / "agents"),
        "OPWATCH_AGENT_HOME": str(tmp_path / "agent"),
    }
    arguments = "run gdn dot4 --backend cpu --tokens 2 --lanes 100 --steps 16 --reps 1 --output -"
    command = [emulated_python(tmp_path), "-m", "opwatch_agent", *arguments.split()]
    done = subprocess.run(
        command, env=os.environ | env, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    run = json.loads(done.stdout)
    results = {result["name"]: result for result in run["results"]}
    assert run["device"]["arch"] == "aarch64"
    assert [result["verified"] for result in results.values()] == [True] * 4
    assert results["gdn"]["details"]["arithmetic"] == "neon-fp16"
    assert results["dot4i"]["details"]["instruction"] == "sdot"
