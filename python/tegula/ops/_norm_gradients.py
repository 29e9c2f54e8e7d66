"""The backward pass of RMS and layer normalisation."""

# mypy: disable-error-code="valid-type"

import math
from collections.abc import Sequence
from typing import Any

import torch

import tegula.language as T
from tegula.math import cdiv
from tegula.ops import _moments
from tegula.ops._launch import chip_of, kernels, processors
from tegula.ops._operands import dense, optional_vector
from tegula.ops._operation import has_data, no_second_derivative, operation, sizes_of
from tegula.ops._rows import RowTile, choose_row_tile
from tegula.ops._tiles import accumulator_type

_COLUMN_SUMS = RowTile(16, 128, 128)


def _choose_tile(width: int) -> RowTile:
    """Three values for each element need the registers of one of float64."""
    return choose_row_tile(width, torch.float64) if width <= 8192 else RowTile(1, 8192, 512)


@kernels()
def _along_rows(
    dtype: torch.dtype, weight_dtype: torch.dtype | None, width: int, centered: bool, tile: RowTile
) -> Any:
    """The gradient of the input, and each row's center, rest and spread."""
    rows = T.dynamic("rows")
    wide = accumulator_type(dtype)
    shape, steps = (tile.rows, tile.columns), cdiv(width, tile.columns)

    @T.macro
    def load(X: Any, DY: Any, Weight: Any, x: Any, g: Any, row: Any, column: Any) -> None:
        T.copy(X[row, column], x)
        T.copy(DY[row, column], g)
        if weight_dtype:
            for i, j in T.Parallel(*shape):
                g[i, j] *= Weight[column + j]

    @T.prim_func
    def norm_input_gradient(
        X: T.Tensor((rows, width), dtype),
        DY: T.Tensor((rows, width), dtype),
        Weight: T.Tensor(width if weight_dtype else 1, weight_dtype or dtype),
        DX: T.Tensor((rows, width), dtype),
        Moments: T.Tensor((rows, 3), wide),
        eps: T.dtype(wide),
    ) -> None:
        with T.Kernel(T.ceildiv(rows, tile.rows), threads=tile.threads) as block:
            x = T.alloc_fragment(shape, wide)
            g = T.alloc_fragment(shape, wide)
            terms = T.alloc_fragment(shape, wide)
            drift = T.alloc_fragment(tile.rows, wide)
            slope = T.alloc_fragment(tile.rows, wide)
            row = block * tile.rows
            T.clear(drift)
            T.clear(slope)
            if steps == 1:
                load(X, DY, Weight, x, g, row, 0)
            moments = _moments.start(X, x, row, centered)
            center, rest, spread, *_ = moments
            for step in range(steps):
                if steps > 1:
                    load(X, DY, Weight, x, g, row, step * tile.columns)
                _moments.add(moments, x, step * tile.columns)
                if centered:
                    T.reduce_sum(g, drift, clear=False)
                for i, j in T.Parallel(*shape):
                    terms[i, j] = (x[i, j] - center[i]) * g[i, j]
                T.reduce_sum(terms, slope, clear=False)
            _moments.finish(moments, eps)
            for i in T.Parallel(tile.rows):
                slope[i] = (slope[i] - rest[i] * drift[i]) * spread[i] * spread[i] / width
                drift[i] /= width
                for n, moment in enumerate((center, rest, spread)):
                    Moments[row + i, n] = moment[i]
            for step in range(steps):
                if steps > 1:
                    load(X, DY, Weight, x, g, row, step * tile.columns)
                for i, j in T.Parallel(*shape):
                    remainder = g[i, j] - drift[i] - moments.deviation(x[i, j], i) * slope[i]
                    DX[row + i, step * tile.columns + j] = remainder * spread[i]

    return norm_input_gradient


@kernels()
def _along_columns(dtype: torch.dtype, width: int, tile: RowTile) -> Any:
    """Parts of the gradients of weight and bias. Unlike atomics, they always add up the same."""
    rows, parts = T.dynamic("rows, parts")
    wide, shape = accumulator_type(dtype), (tile.rows, tile.columns)

    @T.prim_func
    def norm_weight_gradient(
        X: T.Tensor((rows, width), dtype),
        DY: T.Tensor((rows, width), dtype),
        Moments: T.Tensor((rows, 3), wide),
        Parts: T.Tensor((parts, 2, width), wide),
    ) -> None:
        with T.Kernel(cdiv(width, tile.columns), parts, threads=tile.threads) as (across, part):
            d_weight = T.alloc_fragment(shape, wide)
            d_bias = T.alloc_fragment(shape, wide)
            total = T.alloc_fragment(tile.columns, wide)
            column = across * tile.columns
            T.clear(d_weight)
            T.clear(d_bias)
            for step in range(T.ceildiv(rows, parts * tile.rows)):
                first = (step * parts + part) * tile.rows
                for i, j in T.Parallel(*shape):
                    row = first + i
                    dy = DY[row, column + j].astype(wide)
                    deviation = X[row, column + j] - Moments[row, 0] - Moments[row, 1]
                    d_weight[i, j] += dy * (deviation * Moments[row, 2])
                    d_bias[i, j] += dy
            for which, terms in enumerate((d_weight, d_bias)):
                T.reduce_sum(terms, total, dim=0)
                T.copy(total, Parts[part, which, column])

    return norm_weight_gradient


@kernels()
def _add_up(wide: torch.dtype, width: int) -> Any:
    parts, shape = T.dynamic("parts"), (128, 32)

    @T.prim_func
    def add_parts(Parts: T.Tensor((parts, width), wide), Sums: T.Tensor(width, wide)) -> None:
        with T.Kernel(cdiv(width, shape[1]), threads=256) as block:
            terms, sums = T.alloc_fragment(shape, wide), T.alloc_fragment(shape[1], wide)
            T.clear(terms)
            for first in range(0, parts, shape[0]):
                for i, j in T.Parallel(*shape):
                    terms[i, j] += Parts[first + i, block * shape[1] + j]
            T.reduce_sum(terms, sums, dim=0)
            T.copy(sums, Sums[block * shape[1]])

    return add_parts


@operation(no_second_derivative)
def _norm_gradients(
    dy: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor | None,
    rank: int,
    eps: float,
    centered: bool,
    with_parameters: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    """For a norm of `rank` dimensions. The second result has those of weight and bias, if asked."""
    rows, width = math.prod(x.shape[:-rank]), math.prod(x.shape[-rank:])
    wide, tile = accumulator_type(x.dtype), _COLUMN_SUMS
    dx, sums = x.new_empty(x.shape), x.new_empty(2 * with_parameters, width, dtype=wide)
    if not (has_data(x) and x.numel()):
        return dx, sums.zero_()
    x, dy = dense(x).view(rows, width), dense(dy).view(rows, width)
    chip, moments = chip_of(x), x.new_empty(rows, 3, dtype=wide)
    weight_dtype = None if weight is None else weight.dtype
    _along_rows(chip, x.dtype, weight_dtype, width, centered, _choose_tile(width))(
        x, dy, optional_vector(weight, x), dx.view(rows, width), moments, eps
    )
    if with_parameters:
        # Enough parts to fill the GPU, of at least two steps each.
        most = 8 * processors(x.device) * tile.columns // width + 1
        parts = sums.new_empty(min(most, cdiv(rows, 2 * tile.rows)), 2, width)
        _along_columns(chip, x.dtype, width, tile)(x, dy, moments, parts)
        _add_up(chip, wide, 2 * width)(parts.flatten(1), sums.view(-1))
    return dx, sums


def gradients(
    centered: bool,
    wanted: set[str],
    dy: torch.Tensor,
    input: torch.Tensor,
    normalized_shape: int | Sequence[int],
    eps: float | None,
    **parameters: Any,
) -> dict[str, torch.Tensor | None]:
    rank = len(sizes_of(normalized_shape))
    eps = torch.finfo(accumulator_type(input.dtype)).eps if eps is None else eps
    with_parameters = wanted != {"input"}
    dx, sums = _norm_gradients(
        dy, input, parameters["weight"], rank, eps, centered, with_parameters
    )
    found = {"input": dx}
    for row, name in enumerate(("weight", "bias")):
        if name in wanted:
            found[name] = sums[row].view(normalized_shape).to(parameters[name].dtype)
    return found
