"""The devices that a build of ggml offers, listed without opening any of them."""

import ctypes
import re
from dataclasses import replace

from opwatch_agent.backends.ggml import api
from opwatch_agent.backends.ggml.library import Library
from opwatch_agent.backends.model import Slot
from opwatch_agent.host.processor import host_cpu

_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
# By ggml's name for a backend, the prefix of the runtime that it is linked with.
_RUNTIMES = {"CUDA": "cuda", "ROCm": "hip", "MUSA": "musa"}


def offered(library: Library) -> dict[Slot, int]:
    """Each device's handle. Its index counts within its own backend, as in "Vulkan1"."""
    c, handles = library.c, {}
    for registry in map(c.ggml_backend_reg_get, range(c.ggml_backend_reg_count())):
        for index in range(c.ggml_backend_reg_dev_count(registry)):
            device = c.ggml_backend_reg_dev_get(registry, index)
            if not _only_helps_the_processor(c, device):
                handles[_slot(library, device, index)] = device
    return handles


def backend_name(c: ctypes.CDLL, device: int) -> str:
    return api.text(c.ggml_backend_reg_name(c.ggml_backend_dev_backend_reg(device)))


def runtime_version(library: Library, device: int) -> str | None:
    """Such as "CUDA 13.0", for a device that CUDA or a runtime like it drives."""
    name, version = backend_name(library.c, device), ctypes.c_int()
    ask = library.function(f"{_RUNTIMES[name]}RuntimeGetVersion") if name in _RUNTIMES else None
    if ask is None or ask(ctypes.byref(version)):
        return None
    major, minor = (10**7, 10**5) if name == "ROCm" else (1000, 10)
    return f"{name} {version.value // major}.{version.value % major // minor}"


def properties(c: ctypes.CDLL, device: int) -> api.DeviceProps:
    """These include the free memory, for which CUDA's backend opens a context on the card."""
    props = api.DeviceProps()
    c.ggml_backend_dev_get_props(device, props)
    return props


def _only_helps_the_processor(c: ctypes.CDLL, device: int) -> bool:
    """BLAS and its like only multiply matrices for the processor, in its memory."""
    if c.ggml_backend_dev_type(device) in (api.CPU, api.GPU):
        return False
    return bool(c.ggml_backend_dev_buffer_type(device) == c.ggml_backend_cpu_buffer_type())


def _slot(library: Library, device: int, index: int) -> Slot:
    c = library.c
    name = api.text(c.ggml_backend_dev_name(device))
    kind = api.DEVICE_KINDS.get(c.ggml_backend_dev_type(device), "accelerator")
    if kind == "cpu":
        return replace(host_cpu(), name=name)
    address = _pci_address(library, device, index).lower()
    return Slot(
        name=name,
        index=index,
        kind=kind,
        model=api.text(c.ggml_backend_dev_description(device)) or name,
        pci=address if _PCI_ADDRESS.fullmatch(address) else None,
    )


def _pci_address(library: Library, device: int, index: int) -> str:
    runtime = _RUNTIMES.get(backend_name(library.c, device))
    if runtime is None:
        return api.text(properties(library.c, device).device_id)
    # A context would take memory on a card that is not ours, and abort older builds if it is full.
    address = ctypes.create_string_buffer(32)
    if ask := library.function(f"{runtime}DeviceGetPCIBusId"):
        ask(address, len(address), index)
    return api.text(address.value)
