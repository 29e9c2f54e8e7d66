"""What a GPU allows. The driver checks this too, but only says that a value is invalid."""

import itertools
from collections.abc import Iterator
from typing import Any

from tegula._launch import plan
from tegula._launch.plan import TensorMap

Extents = tuple[int, ...]

_MAP_ALIGNMENT = 16
#: The driver takes up to 2**32, but on Hopper a load through such a map is an illegal instruction.
LARGEST_MAPPED_SIZE = 2**31 - 1


def largest_part(launch: dict[str, Any], grid: Extents, is_amd: bool) -> Extents:
    """The most of a grid that one launch takes, so that blocks still start in their order."""
    # An AMD dispatch counts its first dimension in threads.
    limits = (2**32 - 1) // launch["threads"] if is_amd else 2**31 - 1, 65535, 65535
    for dim, limit in enumerate(limits):
        if grid[dim] > limit:
            cluster = plan.cluster_of(launch)
            return *grid[:dim], limit - limit % cluster[dim], *cluster[dim + 1 :]
    return grid


def can_split(launch: dict[str, Any], grid: Extents, part: Extents) -> bool:
    """Whether the kernel can be told where each such part starts."""
    movable = set(map(plan.origin_dimension, launch["parameters"]))
    return all(part[dim] == extent or dim in movable for dim, extent in enumerate(grid))


def parts_of(grid: Extents, part: Extents) -> Iterator[tuple[Extents, Extents]]:
    """The origin and the extents of each launch."""
    starts = [range(0, extent, step) for extent, step in zip(grid, part, strict=True)]
    for z, y, x in itertools.product(*reversed(starts)):
        left = grid[0] - x, grid[1] - y, grid[2] - z
        yield (x, y, z), tuple(map(min, part, left))


def pitches_of(tensor: TensorMap) -> list[int]:
    """The strides in bytes, but for the innermost, which is implied.

    The stride of a dimension with one element may be anything in torch, but not in a tensor map.
    """
    pitches = []
    for size, stride in zip(tensor.sizes, tensor.strides[:-1], strict=False):
        pitch = stride * tensor.element_bytes
        pitches.append(pitch if size > 1 or _is_pitch(pitch) else _MAP_ALIGNMENT)
    return pitches


def _is_pitch(pitch: int) -> bool:
    return 0 <= pitch < 2**40 and pitch % _MAP_ALIGNMENT == 0


def check_tensor_map(tensor: TensorMap) -> None:
    """The rank and the box are static, so the compiler has checked those."""
    if tensor.address % _MAP_ALIGNMENT:
        needed = f"an address that is a multiple of {_MAP_ALIGNMENT}, unlike {tensor.address:#x}"
    elif not all(0 < size <= LARGEST_MAPPED_SIZE for size in tensor.sizes):
        needed = f"sizes from 1 to 2**31 - 1, unlike {tensor.sizes}"
    elif not all(map(_is_pitch, pitches := pitches_of(tensor))):
        needed = f"strides that are multiples of {_MAP_ALIGNMENT} bytes below 2**40, not {pitches}"
    else:
        return
    raise ValueError(
        f"TMA needs a tensor with {needed}; pass disable_tma=True to the copies of that tensor"
    )
