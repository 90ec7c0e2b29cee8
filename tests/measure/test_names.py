"""Device names, on simulated cards."""

import codecs
from dataclasses import replace

import pytest

from opwatch_agent.errors import AgentError
from opwatch_agent.host import names, nvml, visibility
from opwatch_agent.host.devices import find_device
from opwatch_agent.host.processor import Slot, host_cpu

FIRST = Slot(name="CUDA0", kind="gpu", model="NVIDIA B200", uuid="GPU-aa-01", pci="0000:E1:1F.7")
SECOND = replace(FIRST, name="CUDA1", index=1, uuid="GPU-bb-02", pci="0000:e2:1f.7")


@pytest.fixture(autouse=True)
def _lab3(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "lab3.example.org")
    monkeypatch.setattr(nvml, "cards", lambda: [FIRST, SECOND])
    monkeypatch.setattr(visibility, "_vulkan_cards", list)
    monkeypatch.setattr(visibility, "_hip_cards", list)


def named(*slots):
    return [card.name for card in names.name_slots(slots)]


def edit(old, new):
    path = names.names_file()
    path.write_text(path.read_text().replace(old, new))


def test_cards_keep_their_names_in_any_order():
    assert named(FIRST, SECOND) == ["lab3-b200-0", "lab3-b200-1"]
    assert named(SECOND, FIRST) == ["lab3-b200-1", "lab3-b200-0"]
    assert named(replace(SECOND, name="CUDA0", index=0)) == ["lab3-b200-1"]


@pytest.mark.parametrize(
    "seen",
    [
        replace(SECOND, uuid="BB02", pci=None, model="Another spelling"),
        replace(SECOND, uuid=None, pci="00000000:E2:1F.7"),
        replace(SECOND, uuid=None, pci="e2:1f.7", model="B200 (driver 1.2)"),
    ],
)
def test_one_card_has_one_name_however_a_backend_describes_it(seen):
    named(FIRST, SECOND)
    assert named(seen) == ["lab3-b200-1"]


def test_cards_without_any_identity_pair_up_in_order():
    blank = [replace(slot, uuid=None, pci=None) for slot in (FIRST, SECOND)]
    assert named(*blank) == named(FIRST, SECOND) == named(*blank) == ["lab3-b200-0", "lab3-b200-1"]


def test_a_replacement_of_the_same_model_keeps_the_name_and_another_model_does_not():
    named(FIRST)
    [card] = names.name_slots([replace(FIRST, uuid="GPU-cc")])
    assert (card.name, card.uuid) == ("lab3-b200-0", "GPU-cc")
    assert named(replace(FIRST, uuid="GPU-dd", model="NVIDIA H100")) == ["lab3-h100-0"]


def test_the_slices_of_a_card_do_not_take_its_name_or_each_others():
    named(FIRST)
    first = replace(FIRST, model="NVIDIA B200 MIG 1g.23gb", uuid="MIG-01")
    second = replace(first, uuid="MIG-02")
    assert named(first) + named(second) + named(first) + named(FIRST) == [
        "lab3-b200-mig-1g-23gb-0",
        "lab3-b200-mig-1g-23gb-1",
        "lab3-b200-mig-1g-23gb-0",
        "lab3-b200-0",
    ]
    assert find_device("lab3-b200-mig-1g-23gb-1").visibility()["CUDA_VISIBLE_DEVICES"] == "MIG-02"


def test_every_backends_processor_is_the_hosts():
    other = Slot(name="OpenCL0", kind="cpu", model="pthread-znver4")
    assert len({*named(host_cpu()), *named(other, replace(other, name="OpenCL1"))}) == 1


def test_a_new_host_name_keeps_the_device_and_another_machine_gets_its_own(monkeypatch):
    before = named(host_cpu())
    monkeypatch.setattr("socket.gethostname", lambda: "lab4")
    assert named(host_cpu()) == before
    monkeypatch.setattr(names, "_machine", lambda: "another")
    assert named(host_cpu()) == [before[0].replace("lab3", "lab4")]


def test_edits_survive_new_cards_also_as_windows_saves_them():
    named(FIRST)
    edit('name = "lab3-b200-0"', 'name = "größte"  # by the window')
    path = names.names_file()
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert named(FIRST, SECOND) == named(FIRST, SECOND) == ["größte", "lab3-b200-0"]
    assert "# by the window" in path.read_text()


@pytest.mark.parametrize("word", ["lab3-b200-1", "CUDA1", "cuda1", "1"])
def test_a_slot_or_an_index_is_shorthand_for_a_name(word):
    assert find_device(word).visibility() == {
        "OPWATCH_DEVICE": "lab3-b200-1",
        "CUDA_VISIBLE_DEVICES": "GPU-bb-02",
        "GGML_VK_VISIBLE_DEVICES": "1",
    }


def test_the_default_device_is_the_processor_and_sees_no_card():
    assert find_device().document().kind == "cpu"
    assert find_device("cpu").visibility()["CUDA_VISIBLE_DEVICES"] == ""
    with pytest.raises(AgentError, match=r"no device 'CUDA2'.*lab3-b200-1"):
        find_device("CUDA2")


def test_a_set_of_cards_is_one_device():
    named(FIRST, SECOND)
    edit("\n[sets]\n", '\n[sets]\nboth = ["lab3-b200-0", "lab3-b200-1"]\n')
    both = find_device("both")
    assert (both.document().name, both.document().model) == ("both", "2× NVIDIA B200")
    assert both.visibility()["CUDA_VISIBLE_DEVICES"] == "GPU-aa-01,GPU-bb-02"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('name = "lab3-b200-1"', 'name = "lab3-b200-0"', "two devices are named 'lab3-b200-0'"),
        ("\n[sets]\n", '\n[sets]\nboth = ["nope"]\n', "the set 'both' holds 'nope'"),
        ('name = "lab3-b200-1"', "name = lab", "line"),
        ('name = "lab3-b200-1"', 'name = " "', "device.GPU-bb-02.name: must not be blank"),
        ("version = 1", "version = 2", "version"),
    ],
)
def test_a_mistake_in_the_file_is_named_and_the_file_left_alone(old, new, cause):
    named(FIRST, SECOND)
    edit(old, new)
    before = names.names_file().read_text()
    with pytest.raises(AgentError, match=f"devices.toml: .*{cause}"):
        named(host_cpu())
    assert names.names_file().read_text() == before
