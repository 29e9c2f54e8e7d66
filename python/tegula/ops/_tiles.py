"""What the matrix products share: their tiles, their types and the order of their blocks."""

from typing import Any, NamedTuple

import torch

import tegula.language as T
from tegula._compiler.chips import CHIPS
from tegula._ir.core import native
from tegula._ir.tile_order import rasterize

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


def choose_tile(
    chip: str, dtype: torch.dtype, exact: bool, rows: int, columns: int, workers: float
) -> Tile:
    """The largest tile of a rows by columns result that leaves few of the `workers` idle."""
    kind = dtype.itemsize, dtype.is_floating_point
    return Tile(*native.gemm_tile(chip, *kind, exact, rows, columns, workers))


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
