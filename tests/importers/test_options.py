"""Options win over the file, and the uploading host fills in the rest."""

import pytest

from opwatch.errors import Invalid
from opwatch.importers import Draft, names
from support.result_files import read, read_text, results, text

HOST = Draft(
    commit={"sha": "abc1234" + "f" * 33, "subject": "Tile the loop", "dirty": True},
    branch="tiles",
    device={"name": "lab3-gpu0", "host": "lab3"},
    environment={"driver": "580", "card": "GPU-1"},
    bench="decode",
)


def test_options_win_and_the_files_device_becomes_the_model():
    stated = {"commit": "r7", "branch": "dev", "device": "lab3", "variant": "clang", "suite": "s"}
    (run,) = read("llama-bench.json", project="toy", backend="b", **stated).complete()
    assert (run.project, run.commit.sha, run.branch) == ("toy", "r7", "dev")
    assert (run.device.name, run.device.model) == ("lab3", "Toy GPU")
    assert {(r.suite, r.backend, r.variant) for r in run.results} == {("s", "b", "clang")}


@pytest.mark.parametrize(
    ("name", "option"),
    [("nvbench.json", "device"), ("data.js", "commit"), ("classic.txt", "suite")],
)
def test_one_value_for_a_file_with_several_is_refused(name, option):
    with pytest.raises(Invalid, match=f"--{option} names one {option}, but the input has"):
        read(name, **{option: "one"})


def test_cards_known_only_by_their_slots_are_several_devices():
    sql = text("test-backend-ops.sql")
    both = sql + sql.replace("CUDA1", "CUDA0")
    assert [run.device.name for run in read_text(both).runs] == ["CUDA1", "CUDA0"]
    with pytest.raises(Invalid, match="CUDA0, CUDA1"):
        read_text(both, device="lab3")


def test_what_is_missing_is_asked_for_by_name():
    with pytest.raises(Invalid, match=r"Pass --commit and --device\.$"):
        read("hyperfine.json", project="toy").complete()


def test_a_blank_option_is_refused():
    with pytest.raises(Invalid, match="must not be blank"):
        read("hyperfine.json", device=" ")


def test_a_unit_without_a_direction_is_lower_with_a_warning_unless_the_user_says():
    csv = "name,value,unit\nscore,-5,points\ntime,-1,ms\n"
    assumed, told = read_text(csv), read_text(csv, better="higher")
    assert [(r.status, r.better) for r in results(told)] == [("ok", "higher"), ("skipped", None)]
    assert (results(assumed)[0].better, told.warnings) == ("lower", [])
    assert "--better higher" in assumed.warnings[0]


def test_the_host_names_a_files_one_device_and_completes_its_commit():
    (run,) = read("llama-bench.json", host=HOST).runs
    assert (run.device.name, run.device.model) == ("lab3-gpu0", "Toy GPU")
    assert (run.commit, run.branch, run.bench) == (HOST.commit, "tiles", "decode")
    assert run.environment == HOST.environment


def test_the_host_does_not_lend_its_card_to_a_file_with_several():
    runs = read("nvbench.json", host=HOST).runs
    assert [run.device.name for run in runs] == ["Toy GPU (CUDA0)", "Toy GPU (CUDA1)"]
    assert [(run.environment, run.commit) for run in runs] == [({"driver": "580"}, HOST.commit)] * 2


def test_a_cards_results_are_not_given_to_the_hosts_processor():
    (run,) = read("llama-bench.json", host=Draft(device={"name": "ci-cpu", "kind": "cpu"})).runs
    assert run.device.name == "Toy GPU"


def test_an_option_outranks_the_host():
    (run,) = read("hyperfine.json", host=HOST, commit="r7", device="other").runs
    assert (run.commit.sha, run.commit.dirty, run.device.name) == ("r7", False, "other")


@pytest.mark.parametrize("name", ["data.js", "asv", "opwatch.jsonl"])
def test_the_host_adds_nothing_to_what_was_measured_elsewhere(name):
    assert read(name, host=HOST) == read(name)


@pytest.mark.parametrize(
    ("pattern", "name", "parts"),
    [
        ("/(?P<device>CPU)/", "mm/CPU/fast", {"name": "mm/fast", "device": "CPU"}),
        (r"(?P<device>\w+)/(?P<n>\d+)$", "mm/CPU/8", {"name": "mm", "device": "CPU", "n": "8"}),
        (r"^(?P<backend>\w+):", "cuda: mm", {"name": "mm", "backend": "cuda"}),
        (r"\[n=(?P<n>\d+)\]", "mm [n=8]/fast", {"name": "mm/fast", "n": "8"}),
        (r"(?P<name>\w+)_x(?P<n>\d+)", "BM::mm_x8!", {"name": "mm", "n": "8"}),
        ("(?P<device>TPU)", "mm", None),
    ],
)
def test_a_patterns_groups_leave_the_name(pattern, name, parts):
    assert names.split(pattern, [name]) == [parts]


def test_a_pattern_makes_devices_variants_and_params():
    reading = read("data.js", name_pattern=r"(?P<op>ge)mm/(?P<device>CUDA)/(?P<variant>\w+)")
    moved = [run.results[0] for run in reading.runs if run.device.name == "CUDA"]
    assert [(r.name, r.variant, r.params) for r in moved] == [("mm", "Default", {"op": "ge"})] * 3
    assert "misses 1 of 2 names, such as 'gemm/CPU/Default'" in reading.warnings[0]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("(", "not a regular expression"), ("CPU", "no named group"), ("(?P<a>z)", "misses 2 of 2")],
)
def test_a_pattern_that_can_do_nothing_is_refused(pattern, cause):
    with pytest.raises(Invalid, match=cause):
        read("data.js", name_pattern=pattern)


@pytest.mark.parametrize("name", ["data.js", "opwatch.jsonl"])
def test_no_address_of_an_author_is_kept(name):
    runs = read(name).runs
    assert {run.commit.author for run in runs} == {"A. Dev"}
    assert not any("@" in run.model_dump_json() for run in runs)
