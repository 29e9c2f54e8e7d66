"""The gradient of softmax. It starts from the input, since the result has been rounded."""

# A kernel's annotations are values, which mypy cannot read as types.
# mypy: disable-error-code="valid-type"

from typing import Any

import torch

import tegula.language as T
from tegula.math import next_power_of_2
from tegula.ops._launch import chip_of, kernels
from tegula.ops._operands import dense
from tegula.ops._operation import has_data, no_second_derivative, operation
from tegula.ops._rows import RowTile, choose_row_tile
from tegula.ops._tiles import accumulator_type


@kernels(fast_math=True)
def _along_rows(dtype: torch.dtype, out_dtype: torch.dtype, tile: RowTile, fits: bool) -> Any:
    rows, width = T.dynamic("rows, width")
    wide, shape = accumulator_type(out_dtype), (tile.rows, tile.columns)

    @T.prim_func
    def softmax_gradient(
        X: T.Tensor((rows, width), dtype),
        DY: T.Tensor((rows, width), out_dtype),
        DX: T.Tensor((rows, width), dtype),
    ) -> None:
        with T.Kernel(T.ceildiv(rows, tile.rows), threads=tile.threads) as block:
            x, terms = T.alloc_fragment(shape, wide), T.alloc_fragment(shape, wide)
            dy = T.alloc_fragment(shape, out_dtype)
            peak, decay, total, mean = (T.alloc_fragment(tile.rows, wide) for _ in range(4))
            row, steps = block * tile.rows, 1 if fits else T.ceildiv(width, tile.columns)
            T.annotate_safe_value({X: -T.infinity(dtype)})
            # A finite start keeps a leading run of minus infinity from making a NaN.
            T.fill(peak, T.min_value(wide))
            T.clear(total)
            T.clear(mean)
            for step in range(steps):
                T.copy(X[row, step * tile.columns], x)
                T.copy(DY[row, step * tile.columns], dy)
                T.copy(peak, decay)
                T.reduce_max(x, peak, clear=False)
                for i in T.Parallel(tile.rows):
                    total[i] *= T.exp(decay[i] - peak[i])
                    mean[i] *= T.exp(decay[i] - peak[i])
                for i, j in T.Parallel(*shape):
                    x[i, j] = T.exp(x[i, j] - peak[i])
                    terms[i, j] = x[i, j] * dy[i, j]
                T.reduce_sum(x, total, clear=False)
                T.reduce_sum(terms, mean, clear=False)
            for step in range(steps - 1, -1, -1):
                if not fits:
                    T.copy(X[row, step * tile.columns], x)
                    T.copy(DY[row, step * tile.columns], dy)
                for i, j in T.Parallel(*shape):
                    y = (x[i, j] if fits else T.exp(x[i, j] - peak[i])) * (1 / total[i])
                    DX[row + i, step * tile.columns + j] = y * (dy[i, j] - mean[i] / total[i])

    return softmax_gradient


@operation(no_second_derivative)
def _softmax_gradient(dy: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Along the last dimension."""
    dx = x.new_empty(x.shape)
    if has_data(x) and x.numel():
        width = x.shape[-1] if x.dim() else 1
        # Two rows take as many registers as one of float64.
        tile = choose_row_tile(max(32, next_power_of_2(width)), torch.float64)
        _along_rows(chip_of(x), x.dtype, dy.dtype, tile, width <= tile.columns)(
            *(dense(each).view(-1, width) for each in (x, dy, dx))
        )
    return dx


def computed_from(input: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Widening is exact, so a kernel can do it. Torch narrows before it computes."""
    is_exact = dtype == input.dtype or dtype.itemsize > input.dtype.itemsize
    return input if is_exact else input.to(dtype)


def gradients(
    _: set[str], dy: torch.Tensor, input: torch.Tensor, dim: int, **__: Any
) -> dict[str, torch.Tensor | None]:
    x = computed_from(input, dy.dtype)
    dx = _softmax_gradient(dy.transpose(dim, -1), x.transpose(dim, -1))
    return {"input": dx.transpose(dim, -1).to(input.dtype)}
