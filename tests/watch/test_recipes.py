"""The watch files of docs/examples, on the processor.

Their build commands run as they are written, in a CMake project that puts prebuilt binaries where
the real one would. That package has no test-backend-ops, so a script stands in for it.
"""

import re

import pytest

from support import needs
from support.api import PROJECT
from support.tiny_model import tiny_model

pytestmark = pytest.mark.only_on("sqlite")

CMAKE = "cmake_minimum_required(VERSION 3.14)\nproject(stand_in NONE)\n"
STAND_IN = """#!/bin/sh
test "$*" = "perf -b CUDA0 -o MUL_MAT -p type_a=(q4_0|q4_K|q8_0)" || exit 1
echo "Backend 1/2: CUDA0"
for type in q4_0 q4_K q8_0; do
    echo "  MUL_MAT(type_a=$type,type_b=f32,m=4096,n=1,k=14336,bs=[1,1],nr=[1,1]):" \\
        "1000 runs - 50.00 us/run - 117.44 MFLOP/run - 2.35 TFLOPS"
done
"""


@pytest.fixture
def prebuilt():
    needs.program("cmake", "apt-get install cmake")
    return needs.conda_tool("ggml-9222", "'llama.cpp=9222=cpu*'")


def follow(lab, example, replacements):
    text = (needs.ROOT / "docs/examples" / example).read_text()
    local = {"project": PROJECT, "repo": lab.repo.folder, "branch": "main"}
    text = re.sub(r"(?m)^(project|repo|branch) = .*", lambda m: f'{m[1]} = "{local[m[1]]}"', text)
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    lab.file.write_text(text)
    lab.watch()
    runs = lab.runs()
    results = [result for run in runs for result in run["results"]]
    assert [result for result in results if result.get("status", "ok") != "ok"] == []
    assert {result["variant"] for result in results} == {"cuda"}
    assert all(run["build"]["hash"] and run["commit"]["sha"] == lab.repo.shas[0] for run in runs)
    return runs


@pytest.mark.slow
def test_ggml_is_measured_and_verified_by_the_ops_suite(lab, prebuilt):
    link = f'mkdir -p "$1"; ln -sf {prebuilt}/lib/libggml* "$1"'
    build = (
        "add_custom_target(ggml ALL sh ${CMAKE_SOURCE_DIR}/link ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})"
    )
    lab.repo.commit({"CMakeLists.txt": CMAKE + build, "link": link})
    lab.repo.commit({"README.md": "This commit touches none of the paths."})
    [run] = follow(lab, "ggml-ops.toml", {"{batch = 200}": "{batch = 1, reps = 3}"})
    assert {(r["name"], r["backend"], r["verified"]) for r in run["results"]} == {
        (name, "ggml-cpu", True)
        for name in ("add_bias", "add_res", "gelu_erf", "concat", "flash_attn")
    }
    assert run["command"].startswith("opwatch-agent run ops --backend ggml --lib build/bin")
    assert run["command"].endswith("--batch 1 --reps 3")


@pytest.mark.slow
def test_llama_cpp_is_measured_by_its_own_two_tools(lab, prebuilt, tmp_path):
    (tmp_path / "tiny.gguf").write_bytes(tiny_model())
    tools = {
        "llama-bench": f'#!/bin/sh\nexec {prebuilt}/bin/llama-bench "$@" -t 1 -r 2\n',
        "test-backend-ops": STAND_IN,
    }
    targets = "".join(
        f"add_custom_target({name} mkdir -p bin COMMAND install ../src/{name} bin)\n"
        for name in tools
    )
    sources = {f"src/{name}": text for name, text in tools.items()}
    lab.repo.commit({"CMakeLists.txt": CMAKE + targets} | sources)
    local = {"/models/small.gguf": str(tmp_path / "tiny.gguf"), "lab3-b200-0": "CPU"}
    local["-dev CUDA0"] = "-dev none"
    whole, kernels = follow(lab, "llama-cpp.toml", local)
    assert {result["name"] for result in whole["results"]} == {"pp512", "tg128"}
    assert {result["params"]["type_a"] for result in kernels["results"]} == {"q4_0", "q4_K", "q8_0"}
