"""What the matrix products share: their tiles, their types and the order of their blocks."""

import math
from typing import Any, NamedTuple

import torch

import tegula.language as T
from tegula._compiler.chips import CHIPS
from tegula._compiler.targets import is_amd
from tegula._ir.tile_order import rasterize
from tegula.math import cdiv

_FORMATS = {
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
    torch.float8_e4m3fnuz: "e4m3fnuz",
    torch.float8_e5m2fnuz: "e5m2fnuz",
}
FP8 = tuple(_FORMATS)
_RASTER_GROUP = 16


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    stages: int
    threads: int


def accumulator_type(dtype: torch.dtype) -> torch.dtype:
    if not dtype.is_floating_point:
        return torch.int32
    return torch.float64 if dtype == torch.float64 else torch.float32


def operand_type(chip: str, dtype: torch.dtype) -> torch.dtype:
    """Ampere multiplies no fp8, and other GPUs only one family. float16 holds all their values."""
    if dtype not in FP8 or chip == "cpu":
        return dtype
    return dtype if CHIPS[chip].multiplies(_FORMATS[dtype]) else torch.float16


def is_exact(op: str, precision: str) -> bool:
    if precision not in ("highest", "high"):
        raise ValueError(f"{op}: 'precision' must be 'highest' or 'high', not {precision!r}")
    return precision == "highest"


def gemm_precision(exact: bool) -> str:
    """It is named in full, since fast math would change the default."""
    return "tf32x3" if exact else "tf32"


def _hopper_tile(k: int, rows: int, columns: int, workers: float) -> Tile:
    """The one whose rounds of blocks end first, going by each tile's rough share of the peak."""
    speeds = {
        Tile(128, 256, k, 4, 256): 1.0,
        Tile(256, 128, k, 4, 512): 0.97,
        Tile(192, 128, k, 4, 384): 0.94,
        Tile(128, 128, k, 6, 256): 0.9,
        Tile(256, 64, k, 4, 256): 0.7,
        Tile(128, 64, 2 * k, 4, 128): 0.6,
        Tile(64, 64, k, 6, 128): 0.45,
    }

    def duration(tile: Tile) -> float:
        rounds = math.ceil(cdiv(rows, tile.m) * cdiv(columns, tile.n) / workers)
        return rounds * tile.m * tile.n / speeds[tile]

    return min(speeds, key=duration)


def choose_tile(
    chip: str, dtype: torch.dtype, exact: bool, rows: int, columns: int, workers: float
) -> Tile:
    """The largest tile of a rows by columns result that leaves few of the `workers` idle."""
    if chip == "cpu":
        return Tile(64, 64, 64, 1, 128)
    threads = 4 * CHIPS[chip].warp_size
    is_scalar = dtype == torch.float64 and not CHIPS[chip].multiplies("f64")
    if is_scalar or (dtype == torch.float32 and exact and is_amd(chip)):
        return Tile(64, 64, 16, 2, threads)
    k = 128 // dtype.itemsize
    # Each tile comes with the fewest blocks for each worker that make it worth choosing.
    if is_amd(chip):
        choices = {Tile(128, 128, k, 2, threads): 0.75}
    elif dtype == torch.float64:
        choices = {Tile(128, 128, 2 * k, 3, 256): 0.75}
    elif exact and dtype == torch.float32 and CHIPS[chip].has("wgmma"):
        # The second half of a step is split while the first is multiplied.
        choices = {Tile(128, 128, 2 * k, 2, 256): 0.75}
    elif exact and dtype in (*FP8, torch.float32):
        # A second accumulator takes half of the registers.
        choices = {Tile(128, 128, k, 4, 256): 0.75}
    elif not CHIPS[chip].has("wgmma"):
        choices = {Tile(128, 128, k // 2, 4, 128): 0.75}
    else:
        return _hopper_tile(k, rows, columns, workers)
    for tile, share in choices.items():
        is_filled = rows > tile.m // 2 and columns > tile.n // 2
        if is_filled and cdiv(rows, tile.m) * cdiv(columns, tile.n) >= share * workers:
            return tile
    return Tile(64, 64, k, 6 if CHIPS[chip].has("wgmma") else 2 if is_amd(chip) else 3, threads)


def locate_block(block: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
    """A block's row and column among that many tiles.

    Blocks go through groups of rows, to share L2. A grid of three dimensions would do with
    `T.use_swizzle`, but two of those end at 65535.
    """
    return rasterize(block, rows, columns, _RASTER_GROUP)


def locate_in_batch(block: Any, rows: Any, columns: Any) -> tuple[Any, Any, Any]:
    """The same among several matrices, with the block's matrix first."""
    # The bound lets the compiler see that no part is negative.
    matrix, within = divmod(block, T.max(rows * columns, 1))
    return matrix, *locate_block(within, rows, columns)


def strided(name: str, shape: tuple[Any, ...], dtype: torch.dtype) -> Any:
    """The type of a tensor with contiguous rows and any other strides."""
    pitches = [T.dynamic(f"{name}_stride{dim}", "int64") for dim in range(len(shape) - 1)]
    return T.StridedTensor(shape, (*pitches, 1), dtype)


def broadcast(name: str, rank: int, matrix: tuple[Any, Any], dtype: torch.dtype) -> Any:
    """`strided` for a batch of `rank` dimensions, each of which may have one entry for all."""
    return strided(name, (*(T.dynamic(f"{name}_size{dim}") for dim in range(rank)), *matrix), dtype)


def entry(tensor: Any, *indices: Any) -> tuple[Any, ...]:
    """Where a `broadcast` tensor keeps the matrix with these indices."""
    return tuple(T.min(i, T.max(n - 1, 0)) for i, n in zip(indices, tensor.shape, strict=False))


def oriented(pair: tuple[Any, Any], is_transposed: bool) -> tuple[Any, Any]:
    return pair[::-1] if is_transposed else pair
