"""The `torch` backend: the user's PyTorch, on the CPU, CUDA and MPS."""

from opwatch_agent.backends.torch.backend import TorchBackend

__all__ = ["TorchBackend"]
