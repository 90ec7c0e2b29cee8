"""How a suite is computed: one package for each backend, and in it one module for each suite."""

from opwatch_agent.backends.model import (
    ArrayOutput,
    Backend,
    Extra,
    Kernel,
    Slot,
    UnsupportedError,
    host_clock,
)
from opwatch_agent.errors import AgentError
from opwatch_agent.registry import Registry

__all__ = ["ArrayOutput", "Backend", "Extra", "Kernel", "Slot", "UnsupportedError", "host_clock"]

BACKENDS = Registry(
    "backend",
    "opwatch.backends",
    {
        "cpu": "opwatch_agent.backends.cpu:CpuBackend",
        "cuda": "opwatch_agent.backends.cuda:CudaBackend",
        "opencl": "opwatch_agent.backends.opencl:OpenclBackend",
        "ggml": "opwatch_agent.backends.ggml:GgmlBackend",
        "torch": "opwatch_agent.backends.torch:TorchBackend",
    },
)
# These run opwatch's own kernels. A device that several offer is measured by the first.
OWN_BACKENDS = ("cpu", "cuda", "opencl")


def load_backend(name: str) -> type[Backend]:
    """Import a backend. That may load a driver, so the agent only does it in a child process."""
    backend = BACKENDS.load(name)
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        raise AgentError(f"the entry point {name!r} must name a subclass of Backend")
    return backend
