"""The `opencl` backend: opwatch's own GPU kernels, through pyopencl."""

from opwatch_agent.backends.opencl.backend import OpenclBackend

__all__ = ["OpenclBackend"]
