"""How many warps a CUDA kernel's registers and shared memory let a multiprocessor hold."""

from collections.abc import Mapping
from typing import NamedTuple

# The launch is not in the binary. This stands in for it where a kernel declares no bounds.
ASSUMED_BLOCK_THREADS = 256
# For each block, from sm_80 on.
RESERVED_SHARED_BYTES = 1024

_WARP_THREADS = 32
_PARTITIONS, _PARTITION_REGISTERS, _REGISTER_UNIT = 4, 16384, 256


class Limits(NamedTuple):
    warps: int
    blocks: int
    shared_kib: int


_LIMITS = {
    50: Limits(64, 32, 64),
    52: Limits(64, 32, 96),
    60: Limits(64, 32, 64),
    61: Limits(64, 32, 96),
    70: Limits(64, 32, 96),
    72: Limits(64, 32, 96),
    75: Limits(32, 16, 64),
    80: Limits(64, 32, 164),
    86: Limits(48, 16, 100),
    87: Limits(48, 16, 164),
    89: Limits(48, 24, 100),
    90: Limits(64, 32, 228),
    100: Limits(64, 32, 228),
    103: Limits(64, 32, 228),
    110: Limits(48, 24, 228),
    120: Limits(48, 24, 100),
    121: Limits(48, 24, 100),
}


def occupancy(generation: int, resources: Mapping[str, int]) -> dict[str, int]:
    """The figure `occupancy`, in percent. There is none for an architecture that is not known."""
    limits = _LIMITS.get(generation)
    if not limits or not resources["registers"]:
        return {}
    warps = -(-(resources.get("block_threads") or ASSUMED_BLOCK_THREADS) // _WARP_THREADS)
    warp_registers = _round_up(resources["registers"] * _WARP_THREADS, _REGISTER_UNIT)
    by_registers = _PARTITIONS * (_PARTITION_REGISTERS // warp_registers) // warps
    reserved, unit = (RESERVED_SHARED_BYTES, 128) if generation >= 80 else (0, 256)
    by_shared = limits.shared_kib * 1024 // max(_round_up(resources["shared"] + reserved, unit), 1)
    blocks = min(limits.blocks, limits.warps // warps, by_registers, by_shared)
    return {"occupancy": round(100 * blocks * warps / limits.warps)}


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
