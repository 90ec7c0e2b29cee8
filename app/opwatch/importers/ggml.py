"""ggml's names for backends and devices, and the settings that llama.cpp's tools share."""

import string
from collections.abc import Iterable

CPU_BACKENDS = ("ggml-cpu", "ggml-blas", "ggml-zendnn")
_SPELLINGS = {"mtl": "metal", "gpu blas": "gpu_blas"}
# A build lists these beside the backend that does the work.
_HELPERS = ("blas", "gpu_blas", "rpc", "cpu")
_NEED_A_CARD = ("cuda", "rocm", "hip", "musa", "vulkan", "sycl", "metal", "mtl", "opencl", "cann")
# llama-bench's Markdown leaves out a setting that has its default, so every case does too.
# Where the default has changed, each value that means "as the build likes" is listed.
_DEFAULTS = {
    "n_batch": ("2048",),
    "n_ubatch": ("512",),
    "cpu_mask": ("0x0",),
    "poll": ("50",),
    "type_k": ("f16",),
    "type_v": ("f16",),
    "n_gpu_layers": ("99", "-1"),
    "split_mode": ("layer",),
    "tensor_split": ("0",),
    "tensor_buft_overrides": ("none",),
    "defrag_thold": ("-1",),
    "load_mode": ("auto", "mmap"),
    "fit_min_ctx": ("0", "4096"),
    **dict.fromkeys(("use_mmap", "f16_kv", "mul_mat_q"), ("1",)),
}


def is_default(setting: str, text: str) -> bool:
    return text in _DEFAULTS.get(setting, ("0",))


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
