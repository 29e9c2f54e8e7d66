"""The meaning of each op and instruction. Importing a family enters it in the table."""

from tegula._simulator.instructions import (
    accesses,
    arithmetic,
    atomics,
    barriers,
    buffers,
    calls,
    clusters,
    mfma,
    mma,
    movement,
    packed,
    tcgen05,
    tensor_accesses,
    tma,
    warps,
    waves,
    wgmma,
)
from tegula._simulator.instructions.table import decode_instruction, decode_op

__all__ = [
    "accesses",
    "arithmetic",
    "atomics",
    "barriers",
    "buffers",
    "calls",
    "clusters",
    "decode_instruction",
    "decode_op",
    "mfma",
    "mma",
    "movement",
    "packed",
    "tcgen05",
    "tensor_accesses",
    "tma",
    "warps",
    "waves",
    "wgmma",
]
