"""The kernels and the host code that the `cuda` and `opencl` backends share.

A kernel's text is OpenCL C with the few names that differ from CUDA C++ taken from a prelude:
`cuda/prelude.cuh` or `opencl/prelude.h`, and then `common.h`.
"""

from opwatch_agent.backends.gpu.backend import Buffer, GpuBackend, Launch, Program, Run

__all__ = ["Buffer", "GpuBackend", "Launch", "Program", "Run"]
