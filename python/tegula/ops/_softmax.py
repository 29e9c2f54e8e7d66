"""Softmax."""

# mypy: disable-error-code="valid-type"

import functools
from typing import Any

import torch

import tegula.language as T
from tegula._compiler.chips import CHIPS
from tegula.math import cdiv, next_power_of_2
from tegula.ops._autocast import widens
from tegula.ops._checks import FLOATS, check_dim, check_dtype, check_tensors
from tegula.ops._launch import chip_of, kernels
from tegula.ops._operands import dense
from tegula.ops._operation import has_data, operation
from tegula.ops._rows import RowTile, choose_row_tile
from tegula.ops._softmax_gradient import computed_from, gradients
from tegula.ops._tiles import accumulator_type

_LARGEST_CLUSTER = 8
#: A block of a cluster works through its part of a row in steps. More of them leave room for fewer
#: blocks, and fewer do not repay the exchange.
_STEP_BYTES, _BEST_STEPS, _MOST_STEPS = 4096, 8, 16


@kernels(fast_math=True)
def _short_rows(dtype: torch.dtype, out_dtype: torch.dtype, tile: RowTile) -> Any:
    rows, width = T.dynamic("rows, width")
    wide = accumulator_type(out_dtype)

    @T.prim_func
    def softmax(X: T.Tensor((rows, width), dtype), Y: T.Tensor((rows, width), out_dtype)) -> None:
        with T.Kernel(T.ceildiv(rows, tile.rows), threads=tile.threads) as block:
            x = T.alloc_fragment((tile.rows, tile.columns), wide)
            peak = T.alloc_fragment(tile.rows, wide)
            total = T.alloc_fragment(tile.rows, wide)
            T.annotate_safe_value({X: -T.infinity(dtype)})
            T.copy(X[block * tile.rows, 0], x)
            T.reduce_max(x, peak)
            for i, j in T.Parallel(tile.rows, tile.columns):
                x[i, j] = T.exp(x[i, j] - peak[i])
            T.reduce_sum(x, total)
            for i, j in T.Parallel(tile.rows, tile.columns):
                Y[block * tile.rows + i, j] = x[i, j] * (1 / total[i])

    return softmax


@kernels(fast_math=True)
def _spread_rows(dtype: torch.dtype, out_dtype: torch.dtype, steps: int, parts: int) -> Any:
    """The blocks of a cluster each hold a part of the row, so that memory is read only once."""
    rows, width = T.dynamic("rows, width")
    wide, columns = accumulator_type(out_dtype), _STEP_BYTES // dtype.itemsize

    @T.prim_func
    def softmax(X: T.Tensor((rows, width), dtype), Y: T.Tensor((rows, width), out_dtype)) -> None:
        with T.ClusterKernel(rows * parts, cluster_dims=parts, threads=256) as block:
            # Widened in registers, a part would leave room for too few blocks to keep memory busy.
            x = T.alloc_shared(steps * columns, dtype)
            running = T.alloc_fragment(columns, wide)
            peak = T.alloc_fragment(1, wide)
            total = T.alloc_fragment(1, wide)
            # The peak and the total of each part.
            own, known = T.alloc_shared(2, wide), T.alloc_shared((parts, 2), wide)
            row, part = block // parts, block % parts
            start = part * steps * columns

            def element(step: Any, j: Any) -> Any:
                at = step * columns + j
                return T.if_then_else(start + at < width, T.cast(x[at], wide), -T.infinity(wide))

            T.copy(X[row, start], x)
            # A finite start keeps a part that is all minus infinity from making a NaN.
            T.fill(running, T.min_value(wide))
            for step in range(steps):
                for j in T.Parallel(columns):
                    running[j] = T.max(running[j], element(step, j))
            T.reduce_max(running, peak)
            T.clear(running)
            for step in range(steps):
                for j in T.Parallel(columns):
                    running[j] += T.exp(element(step, j) - peak[0])
            T.reduce_sum(running, total)
            own[0], own[1] = peak[0], total[0]
            for peer in list(range(parts)):
                T.copy_cluster(own, known[part, :], dst_block=peer)
            T.cluster_sync()
            top = functools.reduce(T.max, [known[n, 0] for n in list(range(parts))])
            whole = sum(known[n, 1] * T.exp(known[n, 0] - top) for n in list(range(parts)))
            scale = 1 / whole
            for step in range(steps):
                for j in T.Parallel(columns):
                    at = step * columns + j
                    Y[row, start + at] = T.exp(T.cast(x[at], wide) - top) * scale

    return softmax


@kernels(fast_math=True)
def _long_rows(dtype: torch.dtype, out_dtype: torch.dtype, tile: RowTile) -> Any:
    rows, width = T.dynamic("rows, width")
    wide = accumulator_type(out_dtype)

    @T.prim_func
    def softmax(X: T.Tensor((rows, width), dtype), Y: T.Tensor((rows, width), out_dtype)) -> None:
        with T.Kernel(rows, threads=tile.threads) as row:
            x = T.alloc_fragment(tile.columns, wide)
            peak = T.alloc_fragment(1, wide)
            total = T.alloc_fragment(1, wide)
            steps = T.ceildiv(width, tile.columns)
            T.annotate_safe_value({X: -T.infinity(dtype)})
            # A finite start keeps a leading run of minus infinity from making a NaN.
            T.fill(peak, T.min_value(wide))
            T.clear(total)
            for step in range(steps):
                T.copy(X[row, step * tile.columns], x)
                earlier = peak[0]
                T.reduce_max(x, peak, clear=False)
                for j in T.Parallel(tile.columns):
                    x[j] = T.exp(x[j] - peak[0])
                total[0] *= T.exp(earlier - peak[0])
                T.reduce_sum(x, total, clear=False)
            # Backwards, since the end of the row is the likeliest to be in L2.
            for step in range(steps - 1, -1, -1):
                T.copy(X[row, step * tile.columns], x)
                for j in T.Parallel(tile.columns):
                    Y[row, step * tile.columns + j] = T.exp(x[j] - peak[0]) * (1 / total[0])

    return softmax


def _kernel_for(chip: str, width: int, dtype: torch.dtype, out_dtype: torch.dtype) -> Any:
    tile = choose_row_tile(max(32, next_power_of_2(width)), out_dtype)
    if width <= tile.columns:
        return _short_rows(chip, dtype, out_dtype, tile)
    steps = cdiv(width * dtype.itemsize, _STEP_BYTES)
    parts = min(cdiv(steps, _BEST_STEPS), _LARGEST_CLUSTER)
    if CHIPS[chip].has("clusters") and steps <= parts * _MOST_STEPS:
        return _spread_rows(chip, dtype, out_dtype, cdiv(steps, parts), parts)
    return _long_rows(chip, dtype, out_dtype, tile)


def _autocast(device: str, named: dict[str, Any]) -> dict[str, Any]:
    is_widened = named.get("dtype") is None and widens("softmax.int", device, named["input"])
    return {"dtype": torch.float32} if is_widened else {}


@operation(gradients, _autocast)
def softmax(
    input: torch.Tensor, dim: int = -1, *, dtype: torch.dtype | None = None
) -> torch.Tensor:
    """`exp(input)` over its sum along `dim`, as `torch.softmax`. `dtype` is the result's."""
    check_tensors("softmax", input=input)
    check_dtype("softmax", "input", input.dtype, FLOATS)
    dtype = input.dtype if dtype is None else dtype
    check_dtype("softmax", "dtype", dtype, FLOATS)
    is_last = check_dim("softmax", input, dim)
    x = computed_from(input, dtype)
    x = x if is_last else x.transpose(dim, -1)
    y = x.new_empty(x.shape, dtype=dtype)
    if has_data(x) and x.numel():
        width = x.shape[-1] if x.dim() else 1
        _kernel_for(chip_of(x), width, x.dtype, dtype)(dense(x).view(-1, width), y.view(-1, width))
    return y if is_last else y.transpose(dim, -1).contiguous()
