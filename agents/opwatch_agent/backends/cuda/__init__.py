"""The `cuda` backend: opwatch's own GPU kernels, compiled by NVRTC and run through CuPy."""

from opwatch_agent.backends.cuda.backend import CudaBackend

__all__ = ["CudaBackend"]
