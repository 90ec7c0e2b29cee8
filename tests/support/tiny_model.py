"""A GGUF file of a one-layer llama whose weights are all zero: enough for llama-bench to run."""

import math
import struct

_WIDTH = 64
_ALIGNMENT = 32
# GGUF's numbers for the types of metadata, and ggml's for f32 tensors.
_U32, _F32, _TEXT, _TENSOR_F32 = 4, 6, 8, 0

_METADATA = {
    "general.architecture": "llama",
    "tokenizer.ggml.model": "no_vocab",
    "llama.vocab_size": _WIDTH,
    "llama.context_length": 1024,
    "llama.embedding_length": _WIDTH,
    "llama.feed_forward_length": _WIDTH,
    "llama.block_count": 1,
    "llama.attention.head_count": 1,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
}
_VECTORS = ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]
_MATRICES = [
    "token_embd",
    *(f"blk.0.attn_{part}" for part in ("q", "k", "v", "output")),
    *(f"blk.0.ffn_{part}" for part in ("gate", "up", "down")),
]


def tiny_model():
    shapes = dict.fromkeys(_VECTORS, (_WIDTH,)) | dict.fromkeys(_MATRICES, (_WIDTH, _WIDTH))
    head = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(_METADATA))
    for key, value in _METADATA.items():
        head += _text(key) + _value(value)
    size = 0
    for name, shape in shapes.items():
        head += _text(f"{name}.weight")
        head += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, _TENSOR_F32, size)
        size += 4 * math.prod(shape)
    return head + bytes(-len(head) % _ALIGNMENT + size)


def _text(text):
    return struct.pack("<Q", len(text)) + text.encode()


def _value(value):
    if isinstance(value, str):
        return struct.pack("<I", _TEXT) + _text(value)
    return (
        struct.pack("<II", _U32, value)
        if isinstance(value, int)
        else struct.pack("<If", _F32, value)
    )
