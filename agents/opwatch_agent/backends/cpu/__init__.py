"""The `cpu` backend: opwatch's own C kernels, compiled on first use and run on pinned threads."""

from opwatch_agent.backends.cpu.backend import CpuBackend
from opwatch_agent.backends.cpu.memory import allocate, filled
from opwatch_agent.backends.cpu.team import Step

__all__ = ["CpuBackend", "Step", "allocate", "filled"]
