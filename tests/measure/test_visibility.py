"""A simulated host with cards of two vendors, which CUDA, HIP and Vulkan number differently."""

import subprocess
import sys
from pathlib import Path

import pytest

from opwatch_agent.host import visibility
from opwatch_agent.host.names import Card
from support import needs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are Linux's")

UUID = "GPU-33333333-3333-3333-3333-333333333333"
NVIDIA = Card(name="n", kind="gpu", model="B200", vendor="nvidia", uuid=UUID, pci="0000:1b:00.0")
# As ggml describes a card: by its chip, without a vendor.
AMD = Card(name="a", kind="gpu", model="MI300X", chip="1002:74a1", pci="0000:c3:00.0")
# An earlier release wrote such UUIDs for AMD's cards.
OTHER_AMD = Card(
    name="b", kind="gpu", model="MI300X", vendor="amd", uuid="GPU-1", pci="0000:05:00.0"
)


@pytest.fixture(autouse=True)
def _mixed_host(monkeypatch, tmp_path):
    source = Path(__file__).with_name("vulkan_stand_in.c")
    compiler = needs.program("cc", "apt install gcc")
    subprocess.run([compiler, "-shared", "-o", tmp_path / "libvulkan.so.1", source], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    for node, (units, bus) in {0: (0, 0), 2: (1216, 0x05), 10: (1216, 0xC3)}.items():
        (tmp_path / f"nodes/{node}").mkdir(parents=True)
        properties = f"simd_count {units}\nlocation_id {bus << 8}\ndomain 0\n"
        (tmp_path / f"nodes/{node}/properties").write_text(properties)
    monkeypatch.setattr(visibility, "_KFD_NODES", tmp_path / "nodes")
    monkeypatch.setattr(visibility, "_vulkan_cards", visibility._vulkan_cards.__wrapped__)


@pytest.mark.parametrize(
    ("cards", "cuda", "hip", "vulkan"),
    [
        ([NVIDIA], UUID, "-1", "2"),
        ([AMD], "", "1", "1"),
        ([OTHER_AMD], "", "0", ""),
        ([NVIDIA, AMD], UUID, "1", "2,1"),
        ([], "", "-1", ""),
    ],
)
def test_each_runtime_is_shown_the_chosen_cards_and_no_other(cards, cuda, hip, vulkan):
    assert visibility.variables(cards) == {
        "CUDA_VISIBLE_DEVICES": cuda,
        "HIP_VISIBLE_DEVICES": hip,
        "GGML_VK_VISIBLE_DEVICES": vulkan,
    }
