"""How many blocks of a kernel a multiprocessor holds at once."""

from typing import NamedTuple

from tegula._compiler.backends.cuda.toolkit import Usage


class _Processor(NamedTuple):
    warps: int
    blocks: int
    shared_kib: int
    #: None where each block has all 16 of its own.
    barriers: int | None = None


_PROCESSORS = {
    "sm_80": _Processor(64, 32, 164),
    "sm_86": _Processor(48, 16, 100),
    "sm_89": _Processor(48, 24, 100),
    "sm_90a": _Processor(64, 32, 228, 64),
    "sm_100a": _Processor(64, 32, 228, 64),
}
_WARP, _SCHEDULERS, _REGISTERS_PER_SCHEDULER = 32, 4, 16384
_REGISTER_GRAIN, _SHARED_GRAIN, _RESERVED_BYTES = 256, 128, 1024
TENSOR_MEMORY_COLUMNS = 512


def _rounded_up(value: int, grain: int) -> int:
    return value + -value % grain


def limits(
    chip: str, threads: int, usage: Usage, shared_bytes: int, tensor_columns: int = 0
) -> dict[str, int]:
    """The blocks that each resource has room for."""
    processor, warps = _PROCESSORS[chip], -(-threads // _WARP)
    per_warp = _rounded_up(max(usage.registers, 1) * _WARP, _REGISTER_GRAIN)
    shared = _rounded_up(shared_bytes + _RESERVED_BYTES, _SHARED_GRAIN)
    room = {
        "registers": _REGISTERS_PER_SCHEDULER // per_warp * _SCHEDULERS // warps,
        "shared memory": processor.shared_kib * 1024 // shared,
        "warps": processor.warps // warps,
        "the count of blocks": processor.blocks,
    }
    if processor.barriers and usage.barriers:
        room["barriers"] = processor.barriers // usage.barriers
    if tensor_columns:
        room["tensor memory"] = TENSOR_MEMORY_COLUMNS // tensor_columns
    return room


def describe(
    chip: str, threads: int, usage: Usage, shared_bytes: int, tensor_columns: int = 0
) -> str:
    """Empty for a chip whose limits are not known."""
    if chip not in _PROCESSORS:
        return ""
    room = limits(chip, threads, usage, shared_bytes, tensor_columns)
    blocks, most = min(room.values()), _PROCESSORS[chip].warps
    warps = blocks * -(-threads // _WARP)
    tightest = " and ".join(name for name, count in room.items() if count == blocks)
    return (
        f"{warps} of {most} warps ({warps / most:.0%}) in {blocks} block{'s' * (blocks != 1)}, "
        f"limited by {tightest}"
    )
