"""`opwatch-agent explain`, on sound and unsound files."""

import json
import random
import shutil
import subprocess

import pytest
from typer.testing import CliRunner

from opwatch_agent.cli import app
from opwatch_agent.errors import AgentError
from opwatch_agent.explain import artifacts, tools
from support import needs
from support.builds import explain

FAST = "void scale(float *x, float s) { for (int i = 0; i < 99; i++) x[i * 3] *= s; }\n"
SLOW = FAST.replace("*=", "/=")
HELPER = """__attribute__((noinline)) static int helper(int x) { return x * x; }
int uses_helper(int x) { return helper(x) + helper(x + 1); }
"""
CLUE = "scale has 1 division where it had none."


def run(*arguments):
    result = CliRunner().invoke(app, ["explain", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def folders(compile_c, tmp_path):
    compile_c("old/lib/libk.so", FAST + HELPER)
    compile_c("new/lib/libk.so", SLOW + HELPER)
    return tmp_path / "old", tmp_path / "new"


def test_json_names_the_function_its_file_and_its_figures(folders):
    answer = json.loads(run(*folders, "--format", "json"))
    where = {"file": "lib/libk.so", "arch": "x86-64"}
    assert answer["clues"] == [{"kind": "division", "function": "scale", "text": CLUE, **where}]
    [function] = answer["functions"]
    assert function.items() >= {"name": "scale", "change": "changed", **where}.items()
    assert (function["before"]["divisions"], function["after"]["divisions"]) == (0, 1)
    assert answer["unchanged"] >= 2
    assert answer["warnings"] == []


def test_the_instructions_are_one_step_further(folders):
    assert "divss" not in run(*folders)
    assert run(*folders).endswith(f"1. {CLUE}\n")
    for format in ("table", "markdown"):
        lines = run(*folders, "--function", "scal", "--format", format).splitlines()
        assert any(line.startswith("-  mulss") for line in lines)
        assert any(line.startswith("+  divss") for line in lines)
    assert "with 'uses' in the name did not change" in run(*folders, "--function", "uses")
    assert "No function has 'absent' in its name" in run(*folders, "--function", "absent")


def test_there_are_five_clues_unless_more_are_asked_for(compile_c):
    old, new = (
        compile_c(
            name, "".join(text.replace("scale", f"f{n}").replace("99", f"9{n}") for n in range(7))
        )
        for name, text in (("old.so", FAST), ("new.so", SLOW))
    )
    assert len(json.loads(run(old, new, "--format", "json"))["clues"]) == 5
    assert len(json.loads(run(old, new, "--format", "json", "--clues", "9"))["clues"]) == 7


def test_what_cannot_be_read_gets_a_warning_and_the_rest_is_compared(folders):
    library = (folders[0] / "lib/libk.so").read_bytes()
    for size, folder in enumerate(folders, 200):
        (folder / "shader.spv").write_bytes(b"\x03\x02\x23\x07" * size)
        (folder / "cut.so").write_bytes(library[:size])
        with (folder / "huge.so").open("wb") as huge:
            huge.truncate(artifacts.MOST_FILE_BYTES + 1)
    explanation = explain(*folders)
    assert explanation.leading() == CLUE
    cut, huge, unknown = explanation.warnings
    assert cut == "cut.so is damaged or cut short, so it was not compared."
    assert "huge.so is larger than the limit of 512 MiB" in huge
    assert "shader.spv is in an unknown format, and not the same" in unknown


def test_nothing_compared_is_not_called_nothing_changed(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).write_text(name)
    assert "No function could be compared." in run(tmp_path / "old", tmp_path / "new")


def test_an_overwritten_file_never_raises(folders):
    old, new = (folder / "lib/libk.so" for folder in folders)
    sound, chance = new.read_bytes(), random.Random(1)
    for _ in range(25):
        damaged = bytearray(sound)
        # The symbols and the sections' headers are at the end.
        for _ in range(12):
            damaged[-chance.randrange(1, 3000)] = chance.randrange(256)
        new.write_bytes(damaged)
        assert explain(old, new, with_code=None).summary


@pytest.mark.parametrize("stripped", [[0], [1], [0, 1]])
def test_a_stripped_library_keeps_the_names_that_it_exports(folders, stripped):
    for side in stripped:
        subprocess.run(["strip", folders[side] / "lib/libk.so"], check=True)
    explanation = explain(*folders)
    assert [clue.text for clue in explanation.clues] == [CLUE]
    assert [function.name for function in explanation.functions] == ["scale"]
    assert explanation.warnings == [
        "lib/libk.so is stripped, so its local functions have no names, and were paired by their "
        "code and order."
    ]
    assert "that could be compared" in explanation.summary


@pytest.mark.parametrize("compiler", ["gcc", "aarch64-linux-gnu-gcc"])
def test_a_local_function_of_a_stripped_library_is_compared(compile_c, compiler):
    def build(name, text, options="-s"):
        return compile_c(name, text, f"{compiler} -O2 -fno-ipa-ra -shared -fPIC {options}")

    old, slow = build("old.so", HELPER), HELPER.replace("x * x", "999 / x")
    [clue] = explain(old, build("new.so", slow)).clues
    assert clue.text == f"{clue.function} has 1 division where it had none."
    address = clue.function.removeprefix("<unnamed at 0x").removesuffix(">")
    symbols = subprocess.check_output(["nm", build("whole.so", slow, "")], text=True)
    assert f"{address} t helper" in symbols

    other = "__attribute__((noinline)) static int third(int x) { return x / 3; }\n"
    moved = explain(old, build("moved.so", other + "int f(int x) { return -third(x); }" + HELPER))
    assert moved.clues == []
    assert [function.change for function in moved.functions] == ["added", "added"]


@pytest.mark.parametrize("content", [b"\x7fELF", b".version 8.0"])
def test_nothing_changed_is_said_only_of_what_was_compared(folders, content):
    shutil.copy(folders[0] / "lib/libk.so", folders[1] / "lib")
    assert "could be compared" not in explain(*folders).summary
    for size, folder in enumerate(folders):
        (folder / "kernels").write_bytes(content + b" " * size)
    assert "that could be compared changed" in explain(*folders).summary


def test_a_library_counts_once_whatever_its_version_and_links(folders):
    for folder, version in zip(folders, ("1.2", "1.3"), strict=True):
        library = (folder / "lib/libk.so").rename(folder / f"lib/libk.so.{version}")
        (folder / "lib/libk.so").symlink_to(library.name)
        shutil.copy(library, folder / "lib/libk.so.1")
    assert [function.file for function in explain(*folders).functions] == ["lib/libk.so"]


def test_names_stay_mangled_without_the_demangler(compile_c, monkeypatch):
    old, new = (compile_c(name, text, language="c++") for name, text in (("a", FAST), ("b", SLOW)))
    assert explain(old, new).clues[0].function == "scale(float*, float)"
    monkeypatch.setattr(tools.shutil, "which", lambda *_, **__: None)
    explanation = explain(old, new)
    assert explanation.clues[0].function == "_Z5scalePff"
    assert "c++filt is not installed (apt install binutils)" in explanation.warnings[0]


def test_a_mistaken_path_is_an_error(folders):
    with pytest.raises(AgentError, match="absent is not a file or a folder"):
        explain(folders[0], folders[1] / "absent")
    with pytest.raises(AgentError, match="is a file and the other a folder"):
        explain(folders[0], folders[1] / "lib/libk.so")


@pytest.mark.slow
def test_two_releases_of_ggml():
    old, new = (
        needs.conda_tool(f"ggml-{build}", f"llama.cpp={build}=cpu*") / "lib/libggml-cpu.so"
        for build in (6191, 9222)
    )
    explanation = explain(old, new)
    changes = {function.name: function.change for function in explanation.functions}
    assert changes["ggml_compute_forward_flash_attn_ext"] == "changed"
    assert changes["ggml_vec_cvar_f32"] == "added"
    # Its assertions have moved by many lines.
    assert "ggml_compute_forward_argmax" not in changes
    assert explanation.unchanged > 250
    assert len(explanation.clues) == 5
