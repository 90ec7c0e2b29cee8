"""A process can hold one build of ggml, so every test that loads one does it in a child."""

import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from opwatch_agent.backends.ggml import library
from opwatch_agent.errors import AgentError
from opwatch_agent.measure.measurement import measure
from opwatch_agent.measure.targets import find_targets, offered
from opwatch_agent.suites import Options
from support import needs
from support.ggml_builds import NEW, OLD, ONE_MASK, build, copy_of
from support.processes import run

SMALL = Options(quick=True, batch=2, reps=1, threads=1)


def in_a_child(code, *arguments):
    imports = (
        "import sys, dataclasses; from pathlib import Path\n"
        "from opwatch_agent.backends.ggml import GgmlBackend\n"
        "from opwatch_agent.suites import Options\n"
        "libs = [Path(each) for each in sys.argv[1:]]\n"
    )
    command = [sys.executable, "-c", imports + code, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("number", [OLD, NEW])
@pytest.mark.slow
def test_old_and_new_builds_run_both_suites_and_are_right(number):
    # Both builds also list BLAS, which is no device.
    (target,) = offered("ggml", build(number))
    assert (target.slot.name, target.suites) == ("CPU", ["ops", "elementwise", "llm"])
    measurement = measure(target, ["ops", "elementwise"], SMALL)
    assert re.fullmatch(r"gcc [\d.]+", measurement.environment["toolkit"])
    results = measurement.results
    assert [(r.backend, r.message, r.verified) for r in results] == [("ggml-cpu", None, True)] * 25
    assert {result.details["threads"] for result in results} == {1}
    loaded = {path.name.partition(".")[0] for path in measurement.libraries}
    assert loaded >= {"libggml", "libggml-base", "libggml-cpu"}


@pytest.mark.parametrize(
    "number",
    [
        pytest.param(ONE_MASK, marks=pytest.mark.slow),
        pytest.param(OLD, marks=pytest.mark.slow),
        NEW,
    ],
)
def test_llm_is_right_in_every_type(number):
    (target,) = offered("ggml", build(number))
    results = measure(target, ["llm"], SMALL).results
    assert [(result.message, result.verified) for result in results] == [(None, True)] * 19
    assert {result.details["calls_per_sample"] for result in results} == {1}


@pytest.mark.slow
def test_llm_takes_turns_with_a_gibibyte_of_weights():
    code = """
from opwatch_agent.measure.timing import measure_case
from opwatch_agent.suites import llm
backend = GgmlBackend(GgmlBackend.slots(*libs)[0], Options(reps=1, threads=1), *libs)
case = next(case for case in llm.cases(Options()) if case.params.get("type") == "q4_K")
(result,) = measure_case(backend, llm.SUITE, case)
print(result.verified, result.details["copies"] * 4096 * 2304 > 2**30 * 0.9)
"""
    assert in_a_child(code, build(NEW)).stdout == "True True\n"


@pytest.mark.slow
def test_attention_over_a_batch_runs_on_a_build_that_takes_one_mask_and_no_f32_keys():
    (target,) = offered("ggml", build(ONE_MASK))
    attention = measure(target, ["ops"], SMALL).results[-1]
    assert (attention.params, attention.verified) == ({"batch": 2, "precision": "f16"}, True)


@pytest.mark.slow
def test_llm_runs_only_when_it_is_named():
    arguments = "run", "--quick", "--reps", 1, "--backend", "ggml", "--lib", build(NEW)
    results = json.loads(run("opwatch-agent", *arguments, "--output", "-").stdout)["results"]
    assert {result["suite"] for result in results} == {"ops", "elementwise"}


def test_listing_cards_opens_none_of_them(tmp_path):
    source = Path(__file__).with_name("ggml_stand_in.c")
    compiler = needs.program("cc", "apt install gcc")
    subprocess.run(
        [compiler, "-shared", "-fPIC", "-o", tmp_path / "libggml.so", source], check=True
    )
    assert [(target.slot.name, target.slot.pci) for target in offered("ggml", tmp_path)] == [
        ("CUDA0", "0000:a1:00.0"),
        ("CUDA1", "0000:a2:00.0"),
    ]


@pytest.mark.slow
def test_a_tensor_of_the_published_size_is_filled_and_read_in_parts():
    (target,) = offered("ggml", build(NEW))
    results = measure(
        target, ["elementwise"], Options(layout="unaligned", reps=1, threads=1)
    ).results
    assert [result.verified for result in results] == [True] * 3


def test_a_missing_device_is_an_error_and_nothing_is_measured():
    arguments = "run", "ops", "--quick", "--backend", "ggml", "--lib", build(NEW)
    done = run("opwatch-agent", *arguments, "--device", "CUDA0", "--output", "-", check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert "CUDA0 was asked for" in done.stderr
    assert "(CPU)" in done.stderr


@pytest.mark.slow
def test_a_device_that_was_offered_and_is_gone_is_not_replaced_by_the_processor():
    code = "slot = dataclasses.replace(GgmlBackend.slots(*libs)[0], name='CUDA0', kind='gpu')\n"
    done = in_a_child(code + "GgmlBackend(slot, Options(), *libs)", build(OLD))
    assert "ggml was asked for CUDA0" in done.stderr
    assert "offers only: CPU" in done.stderr


@pytest.mark.slow
def test_the_hash_follows_the_libraries_content_and_not_their_place(tmp_path):
    def measured(lib):
        (target,) = find_targets("ggml", lib=lib)
        return measure(target, ["elementwise"], SMALL.model_copy(update={"layout": "chain"}))

    copy = copy_of(OLD, tmp_path / "my build")
    original, copied = measured(build(OLD) / "lib/libggml.so"), measured(copy)
    assert {path.parent for path in copied.libraries} == {copy}
    assert copied.libraries_hash() == original.libraries_hash()
    with (copy / "libggml-cpu.so").open("ab") as file:
        file.write(b"\0")
    assert copied.libraries_hash() != original.libraries_hash()


@pytest.mark.slow
def test_a_build_folder_may_keep_its_backends_in_bin(tmp_path):
    source = copy_of(OLD, tmp_path / "src")
    copy_of(OLD, tmp_path / "bin", without=["libggml.so", "libggml-base.so"])
    for name in ("libggml-cpu.so", "libggml-blas.so"):
        (source / name).unlink()
    assert [target.slot.name for target in offered("ggml", tmp_path)] == ["CPU"]


@pytest.mark.slow
def test_a_build_that_would_borrow_another_builds_part_is_refused(tmp_path, monkeypatch):
    partial = copy_of(OLD, tmp_path / "partial", without=["libggml-cpu.so"])
    with pytest.raises(AgentError, match=r"cannot be loaded: libggml-cpu\.so"):
        offered("ggml", partial)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build(OLD) / "lib"))
    with pytest.raises(AgentError, match=r"libggml-cpu\.so, which is not part of it"):
        offered("ggml", partial)


@pytest.mark.slow
def test_a_second_build_in_one_process_is_refused():
    done = in_a_child("for lib in libs: print(len(GgmlBackend.slots(lib)))", build(OLD), build(NEW))
    assert done.stdout == "1\n"
    assert "one build a process" in done.stderr


def test_a_folder_without_a_shared_build_says_how_to_make_one(tmp_path):
    (tmp_path / "libggml.a").touch()
    for lib in (None, tmp_path):
        with pytest.raises(AgentError, match="-DBUILD_SHARED_LIBS=ON"):
            library.load(lib)
    (tmp_path / "libggml.so").write_text("a download that went wrong")
    with pytest.raises(AgentError, match="cannot be loaded"):
        library.load(tmp_path)


@pytest.mark.only_on("sqlite")
def test_two_builds_measured_as_two_commits_show_the_change_in_flash_attn(server, tmp_path):
    # With one thread, timed by that thread's own clock, other work on the machine hardly counts.
    (tmp_path / "sitecustomize.py").write_text("import time; time.perf_counter = time.thread_time")
    env, runs = server.agent_env | {"PYTHONPATH": str(tmp_path)}, []
    for number in (OLD, NEW):
        arguments = ["--project", "llama.cpp", "--commit", f"b{number}", "--output", "-"]
        arguments += ["--backend", "ggml", "--lib", build(number)]
        arguments += ["--batch", 1, "--reps", 5, "--threads", 1]
        done = run("opwatch-agent", "run", "ops", *arguments, env=env, cwd=tmp_path)
        runs.append(json.loads(done.stdout))
    assert len({document["build"]["hash"] for document in runs}) == 2

    arguments = f"b{OLD}", f"b{NEW}", "--project", "llama.cpp", "--format", "json"
    done = run("opwatch-agent", "compare", *arguments, env=server.agent_env, cwd=tmp_path)
    rows = {row["series"]["name"]: row for row in json.loads(done.stdout)["items"]}
    row = rows["flash_attn"]
    base, head = (statistics.median(document["results"][-1]["samples"]) for document in runs)
    assert (len(rows), row["series"]["backend"]) == (5, "ggml-cpu")
    assert [row["base"], row["head"], row["ratio"]] == pytest.approx([base, head, head / base])
    assert row["ratio"] < 0.8
    # Samples that a shared core has scattered are rightly not enough to be sure.
    scattered = row["noise"] > 0.05 * base
    assert row["verdict"] == "improvement" or (scattered and row["verdict"] == "inconclusive")
