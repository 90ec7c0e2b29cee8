"""The part of ggml's public C API that the backend calls, as ctypes declarations."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any

# By NumPy's name, ggml's number for a type of element.
TYPES = {"float32": 0, "float16": 1, "int32": 26}
CPU, GPU = 0, 1
# Type 2 is an integrated GPU. Older builds gave that number to BLAS, which is never offered.
DEVICE_KINDS = {CPU: "cpu", GPU: "gpu", 2: "gpu"}

SetThreads = ctypes.CFUNCTYPE(None, c_void_p, c_int)


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class DeviceProps(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("description", c_char_p),
        ("memory_free", c_size_t),
        ("memory_total", c_size_t),
        ("type", c_int),
        # The struct of older builds ends before this field, so there it stays NULL.
        ("device_id", c_char_p),
        ("room_to_grow", ctypes.c_byte * 1024),
    )


_P = c_void_p
_NE = (c_int64,) * 4
# By function, what it returns and then what it takes.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ggml_backend_load_all_from_path": (None, c_char_p),
    "ggml_backend_reg_count": (c_size_t,),
    "ggml_backend_reg_get": (_P, c_size_t),
    "ggml_backend_reg_name": (c_char_p, _P),
    "ggml_backend_reg_get_proc_address": (_P, _P, c_char_p),
    "ggml_backend_reg_dev_count": (c_size_t, _P),
    "ggml_backend_reg_dev_get": (_P, _P, c_size_t),
    "ggml_backend_dev_name": (c_char_p, _P),
    "ggml_backend_dev_description": (c_char_p, _P),
    "ggml_backend_dev_type": (c_int, _P),
    "ggml_backend_dev_get_props": (None, _P, POINTER(DeviceProps)),
    "ggml_backend_dev_backend_reg": (_P, _P),
    "ggml_backend_dev_buffer_type": (_P, _P),
    "ggml_backend_dev_supports_op": (c_bool, _P, _P),
    "ggml_backend_dev_init": (_P, _P, c_char_p),
    "ggml_backend_cpu_buffer_type": (_P,),
    "ggml_backend_alloc_ctx_tensors": (_P, _P, _P),
    "ggml_backend_buft_get_alloc_size": (c_size_t, _P, _P),
    "ggml_backend_buft_alloc_buffer": (_P, _P, c_size_t),
    "ggml_backend_buffer_get_base": (_P, _P),
    "ggml_backend_tensor_alloc": (c_int, _P, _P, _P),
    "ggml_backend_buffer_free": (None, _P),
    "ggml_backend_tensor_set": (None, _P, _P, c_size_t, c_size_t),
    "ggml_backend_tensor_get": (None, _P, _P, c_size_t, c_size_t),
    "ggml_backend_graph_compute": (c_int, _P, _P),
    "ggml_backend_synchronize": (None, _P),
    "ggml_status_to_string": (c_char_p, c_int),
    "ggml_init": (_P, InitParams),
    "ggml_free": (None, _P),
    "ggml_new_graph": (_P, _P),
    "ggml_build_forward_expand": (None, _P, _P),
    "ggml_nelements": (c_int64, _P),
    "ggml_op_desc": (c_char_p, _P),
    "ggml_new_tensor_4d": (_P, _P, c_int, *_NE),
    "ggml_view_4d": (_P, _P, _P, *_NE, c_size_t, c_size_t, c_size_t, c_size_t),
    "ggml_view_tensor": (_P, _P, _P),
    "ggml_add": (_P, _P, _P, _P),
    "ggml_sub": (_P, _P, _P, _P),
    "ggml_mul": (_P, _P, _P, _P),
    "ggml_add_inplace": (_P, _P, _P, _P),
    "ggml_sub_inplace": (_P, _P, _P, _P),
    "ggml_mul_inplace": (_P, _P, _P, _P),
    "ggml_gelu_erf": (_P, _P, _P),
    "ggml_silu": (_P, _P, _P),
    "ggml_swiglu_split": (_P, _P, _P, _P),
    "ggml_soft_max": (_P, _P, _P),
    "ggml_rms_norm": (_P, _P, _P, c_float),
    "ggml_rope_ext": (_P, _P, _P, _P, _P, c_int, c_int, c_int, *(c_float,) * 6),
    "ggml_mul_mat": (_P, _P, _P, _P),
    "ggml_permute": (_P, _P, _P, *(c_int,) * 4),
    "ggml_concat": (_P, _P, _P, _P, c_int),
    "ggml_flash_attn_ext": (_P, _P, _P, _P, _P, _P, c_float, c_float, c_float),
}


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace").strip()


def declare(library: ctypes.CDLL) -> None:
    """Give each function its signature. An older build lacks some, such as `ggml_gelu_erf`."""
    for name, (returns, *takes) in SIGNATURES.items():
        if function := getattr(library, name, None):
            function.restype, function.argtypes = returns, takes
