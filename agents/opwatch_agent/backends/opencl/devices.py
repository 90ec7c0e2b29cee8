"""Finds OpenCL's devices, and the addresses that give them their stable names."""

import ctypes
import struct
import uuid
from dataclasses import replace
from typing import Any

from opwatch_agent.backends.model import Slot
from opwatch_agent.errors import AgentError
from opwatch_agent.extras import install_command
from opwatch_agent.host.processor import host_cpu, nvidia_uuid

_VENDORS = {0x1002: "amd", 0x10DE: "nvidia", 0x13B5: "arm", 0x5143: "qualcomm", 0x8086: "intel"}
_DEVICE_UUID_KHR = 0x106A
_DEVICE_PCI_BUS_INFO_KHR = 0x410F


def pyopencl() -> Any:
    try:
        import pyopencl
    except ImportError as error:
        raise AgentError(
            f"pyopencl cannot be imported: {error}",
            f"Install it: {install_command('opencl')}",
        ) from None
    return pyopencl


def devices() -> list[Any]:
    cl = pyopencl()
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        # The loader reports an error, not an empty list, where no driver is installed.
        platforms = []
    offered = [device for platform in platforms for device in platform.get_devices()]
    if not offered:
        raise AgentError(
            "no OpenCL driver offers a device",
            "Install the device's own, or for the CPU PoCL (apt install pocl-opencl-icd).",
        )
    return offered


def describe(device: Any, index: int) -> Slot:
    kinds, name = pyopencl().device_type, f"OpenCL{index}"
    if device.type & kinds.CPU:
        return replace(host_cpu(), name=name, index=index)
    extensions = device.extensions.split()
    vendor = _VENDORS.get(device.vendor_id, device.vendor.strip().lower())
    model, arch = device.name.strip(), None
    if "cl_nv_device_attribute_query" in extensions:
        arch = f"sm_{device.compute_capability_major_nv}{device.compute_capability_minor_nv}"
    elif "cl_amd_device_attribute_query" in extensions:
        # AMD names a device by its instruction set, as in "gfx90a:xnack-".
        model, arch = device.board_name_amd.strip() or model, model.partition(":")[0]
    return Slot(
        name=name,
        index=index,
        kind="gpu" if device.type & kinds.GPU else "accelerator",
        model=model,
        vendor=vendor,
        arch=arch,
        uuid=_uuid(device, vendor) if "cl_khr_device_uuid" in extensions else None,
        pci=_pci_address(device, extensions),
    )


def tick_seconds(device: Any) -> float:
    """The unit of event times. On Apple silicon it is the Mach tick, against the specification."""
    apple_silicon = device.platform.name == "Apple" and device.name.startswith("Apple")
    return 125 / 3 * 1e-9 if apple_silicon else 1e-9


def _uuid(device: Any, vendor: str) -> str:
    text = str(uuid.UUID(bytes=raw_info(device, _DEVICE_UUID_KHR, 16)))
    return nvidia_uuid(device.name, text) if vendor == "nvidia" else text


def _pci_address(device: Any, extensions: list[str]) -> str | None:
    if "cl_khr_pci_bus_info" in extensions:
        parts = struct.unpack("4I", raw_info(device, _DEVICE_PCI_BUS_INFO_KHR, 16))
    elif "cl_amd_device_attribute_query" in extensions:
        place = device.topology_amd
        parts = (0, place.bus & 0xFF, place.device, place.function)
    else:
        return None
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*parts)


def raw_info(device: Any, query: int, size: int) -> bytes:
    """A query that pyopencl does not know, put to the loader that it is linked with."""
    ask = ctypes.CDLL(pyopencl()._cl.__file__).clGetDeviceInfo
    answer = ctypes.create_string_buffer(size)
    if status := ask(ctypes.c_void_p(device.int_ptr), query, ctypes.c_size_t(size), answer, None):
        raise AgentError(f"the OpenCL driver refused query {query:#x} with error {status}")
    return answer.raw
