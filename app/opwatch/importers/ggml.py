"""ggml's names for backends and devices, which two of llama.cpp's tools share."""

import string
from collections.abc import Iterable

CPU_BACKENDS = ("ggml-cpu", "ggml-blas", "ggml-zendnn")
# A detail of a result that the processor computed, which names the backend that found no card.
NO_CARD_FOR = "no_card_for"
_SPELLINGS = {"mtl": "metal", "gpu blas": "gpu_blas"}
# A build lists these beside the backend that does the work.
_HELPERS = ("blas", "gpu_blas", "rpc", "cpu")
_NEED_A_CARD = ("cuda", "rocm", "hip", "musa", "vulkan", "sycl", "metal", "mtl", "opencl", "cann")


def needs_a_card(name: str) -> bool:
    return name.strip().lower() in _NEED_A_CARD


def backend(names: Iterable[str]) -> str:
    """As opwatch's own ggml backend reports it: "ggml-cuda" for CUDA0, or for CUDA and RPC."""
    folded = (name.strip().rstrip(string.digits).lower() for name in names)
    known = {_SPELLINGS.get(name, name) for name in folded if name}
    main = sorted(known.difference(_HELPERS))
    helper = next((name for name in ("gpu_blas", "blas", "rpc") if name in known), "cpu")
    return "ggml-" + ("+".join(main) or helper)


def slot_index(slot: str) -> int:
    """1 for CUDA1."""
    return int(slot[len(slot.rstrip(string.digits)) :] or 0)
