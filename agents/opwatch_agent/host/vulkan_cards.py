"""A program that prints Vulkan's devices in order: "card", its UUID and any PCI address."""

import ctypes
import struct
import sys
from ctypes import byref, c_uint32, c_void_p

# Structure types, from Vulkan's specification.
_APPLICATION_INFO, _INSTANCE_INFO = 0, 1
_PROPERTIES, _ID_PROPERTIES, _PCI_PROPERTIES = 1000059001, 1000071004, 1000212000
_VERSION_1_1 = 1 << 22 | 1 << 12
_MOST_DEVICES = 256
# Every structure starts with its type and a link to the next.
_HEADER = struct.Struct("IP")


def _structure(kind: int, link: int = 0, fields: bytes = b"") -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(_HEADER.pack(kind, link) + fields, 4096)


def main() -> None:
    vulkan = ctypes.CDLL("libvulkan.1.dylib" if sys.platform == "darwin" else "libvulkan.so.1")
    application = _structure(_APPLICATION_INFO, 0, struct.pack("PIPII", 0, 0, 0, 0, _VERSION_1_1))
    request = _structure(_INSTANCE_INFO, 0, struct.pack("IP", 0, ctypes.addressof(application)))
    instance, count, devices = c_void_p(), c_uint32(_MOST_DEVICES), (c_void_p * _MOST_DEVICES)()
    if vulkan.vkCreateInstance(request, None, byref(instance)):
        return
    if vulkan.vkEnumeratePhysicalDevices(instance, byref(count), devices):
        return
    for device in devices[: count.value]:
        pci = _structure(_PCI_PROPERTIES)
        identity = _structure(_ID_PROPERTIES, ctypes.addressof(pci))
        properties = _structure(_PROPERTIES, ctypes.addressof(identity))
        vulkan.vkGetPhysicalDeviceProperties2(c_void_p(device), properties)
        # A driver that does not know a structure leaves it as it is.
        place = struct.unpack_from("4I", pci, _HEADER.size)
        address = "{:04x}:{:02x}:{:02x}.{:x}".format(*place) if any(place) else ""
        print("card", identity.raw[_HEADER.size :][:16].hex(), address)


if __name__ == "__main__":
    main()
