"""The CUDA context that a benchmark uses, reached through the driver's own library.

PyTorch, CuPy, Triton and compiled extensions all work in the context that is current on their
thread, and by default on its null stream. So this one class serves them all.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint64, c_void_p
from functools import cached_property
from pathlib import Path

_DELAY = Path(__file__).with_name("delay.ptx")
_L2_CACHE_SIZE = 38  # CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE
_NULL_STREAM = None


class CudaError(RuntimeError):
    """The driver reports a fault, which is usually that of an earlier kernel."""


class Context:
    def __init__(self, driver: ctypes.CDLL) -> None:
        self._driver = driver
        self._start, self._end = c_void_p(), c_void_p()
        for event in (self._start, self._end):
            self._call("cuEventCreate", byref(event), 0)
        self._flush_buffer = c_uint64()

    @classmethod
    def current(cls) -> Context | None:
        """The context of this thread or else of this process, or None if neither has used CUDA."""
        try:
            driver = ctypes.CDLL("libcuda.so.1")
        except OSError:
            return None
        handle, flags, is_active = c_void_p(), c_int(), c_int()
        if driver.cuCtxGetCurrent(byref(handle)):
            return None
        if not handle:
            # JAX works in the device's primary context, but on threads of its own.
            driver.cuDevicePrimaryCtxGetState(0, byref(flags), byref(is_active))
            if not is_active or driver.cuDevicePrimaryCtxRetain(byref(handle), 0):
                return None
            driver.cuCtxSetCurrent(handle)
        return cls(driver)

    def synchronize(self) -> None:
        """Wait for every stream."""
        self._call("cuCtxSynchronize")

    def time(self, submit: Callable[[], object], head_start: float) -> float:
        """The seconds that the null stream takes over what `submit` puts on it.

        The stream is first kept busy for `head_start` seconds, in which the host can run ahead.
        """
        if head_start:
            nanoseconds = c_uint64(round(head_start * 1e9))
            arguments = (c_void_p * 1)(ctypes.addressof(nanoseconds))
            one_thread = (1, 1, 1, 1, 1, 1)
            self._call("cuLaunchKernel", self._delay, *one_thread, 0, _NULL_STREAM, arguments, None)
        self._call("cuEventRecord", self._start, _NULL_STREAM)
        submit()
        self._call("cuEventRecord", self._end, _NULL_STREAM)
        self.synchronize()
        milliseconds = c_float()
        self._call("cuEventElapsedTime", byref(milliseconds), self._start, self._end)
        return milliseconds.value / 1e3

    def flush_cache(self) -> None:
        """Overwrite a buffer that is several times the size of the L2 cache."""
        device, cache = c_int(), c_int()
        self._call("cuCtxGetDevice", byref(device))
        self._call("cuDeviceGetAttribute", byref(cache), _L2_CACHE_SIZE, device)
        size = c_size_t(4 * cache.value)
        if not self._flush_buffer:
            self._call("cuMemAlloc_v2", byref(self._flush_buffer), size)
        self._call("cuMemsetD8_v2", self._flush_buffer, 0, size)

    def release_flush_buffer(self) -> None:
        if self._flush_buffer:
            self._call("cuMemFree_v2", self._flush_buffer)
            self._flush_buffer = c_uint64()

    @cached_property
    def _delay(self) -> c_void_p:
        module, function = c_void_p(), c_void_p()
        self._call("cuModuleLoadData", byref(module), _DELAY.read_bytes())
        self._call("cuModuleGetFunction", byref(function), module, b"delay")
        return function

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._driver, function)(*arguments):
            text = c_char_p()
            self._driver.cuGetErrorString(status, byref(text))
            raise CudaError(f"{(text.value or b'').decode()} (error {status} in {function})")
