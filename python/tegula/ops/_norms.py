"""RMS and layer normalisation."""

# mypy: disable-error-code="valid-type"

import functools
import math
from typing import Any

import torch

import tegula.language as T
from tegula.ops import _moments
from tegula.ops._autocast import as_torch
from tegula.ops._checks import FLOATS, check_dtype, check_shape, check_tensors
from tegula.ops._launch import chip_of, kernels
from tegula.ops._norm_gradients import gradients
from tegula.ops._operands import dense, optional_vector
from tegula.ops._operation import Sizes, has_data, operation, sizes_of
from tegula.ops._rows import RowTile, choose_row_tile
from tegula.ops._tiles import accumulator_type


@kernels()
def _normalize(
    dtype: torch.dtype,
    weight_dtype: torch.dtype | None,
    bias_dtype: torch.dtype | None,
    width: int,
    is_centered: bool,
    tile: RowTile,
) -> Any:
    rows = T.dynamic("rows")
    wide = accumulator_type(dtype)
    shape = (tile.rows, tile.columns)
    # A row of one step stays in registers. A longer one is read again for each pass.
    steps = T.ceildiv(width, tile.columns)

    @T.prim_func
    def normalize(
        X: T.Tensor((rows, width), dtype),
        Weight: T.Tensor(width if weight_dtype else 1, weight_dtype or dtype),
        Bias: T.Tensor(width if bias_dtype else 1, bias_dtype or dtype),
        Y: T.Tensor((rows, width), dtype),
        eps: T.dtype(wide),
    ) -> None:
        with T.Kernel(T.ceildiv(rows, tile.rows), threads=tile.threads) as block:
            x = T.alloc_fragment(shape, wide)
            row = block * tile.rows
            if steps == 1:
                T.copy(X[row, 0], x)
            moments = _moments.start(X, x, row, is_centered)
            for step in range(steps):
                if steps > 1:
                    T.copy(X[row, step * tile.columns], x)
                _moments.add(moments, x, step * tile.columns)
            _moments.finish(moments, eps)
            for step in range(steps):
                if steps > 1:
                    T.copy(X[row, step * tile.columns], x)
                for i, j in T.Parallel(*shape):
                    column = step * tile.columns + j
                    y = moments.deviation(x[i, j], i) * moments.spread[i]
                    if weight_dtype:
                        y *= Weight[column]
                    if bias_dtype:
                        y += Bias[column]
                    Y[row + i, column] = y

    return normalize


def _run(
    op: str,
    input: torch.Tensor,
    normalized_shape: Sizes,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    eps: float | None,
) -> torch.Tensor:
    check_tensors(op, "weight", "bias", input=input, weight=weight, bias=bias)
    dtype = input.dtype
    check_dtype(op, "input", dtype, FLOATS)
    shape = sizes_of(normalized_shape)
    if not isinstance(shape, tuple | list):
        raise TypeError(f"{op}: 'normalized_shape' must be sizes, not {type(shape).__name__}")
    if not shape or input.shape[-len(shape) :] != tuple(shape):
        raise ValueError(
            f"{op}: 'normalized_shape' must be the last sizes of 'input', which is "
            f"{list(input.shape)}, not {list(shape)}"
        )
    wide = accumulator_type(dtype)
    for name, tensor in (("weight", weight), ("bias", bias)):
        if tensor is not None:
            check_dtype(op, name, tensor.dtype, (dtype, wide))
            check_shape(op, name, tensor, tuple(shape))
    y = input.new_empty(input.shape)
    if has_data(y) and y.numel():
        x, width = dense(input), math.prod(shape)
        dtypes = (None if tensor is None else tensor.dtype for tensor in (weight, bias))
        tile = choose_row_tile(width, dtype)
        _normalize(chip_of(x), dtype, *dtypes, width, op == "layer_norm", tile)(
            x.view(-1, width),
            optional_vector(weight, x),
            optional_vector(bias, x),
            y.view(-1, width),
            torch.finfo(wide).eps if eps is None else eps,
        )
    return y


@operation(functools.partial(gradients, False), as_torch("rms_norm", "input", "weight"))
def rms_norm(
    input: torch.Tensor,
    normalized_shape: Sizes,
    weight: torch.Tensor | None = None,
    eps: float | None = None,
) -> torch.Tensor:
    """`input / sqrt(mean(input²) + eps) * weight` over the last dimensions, as torch's."""
    return _run("rms_norm", input, normalized_shape, weight, None, eps)


@operation(functools.partial(gradients, True), as_torch("layer_norm", "input", "weight", "bias"))
def layer_norm(
    input: torch.Tensor,
    normalized_shape: Sizes,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    eps: float = 1e-5,
) -> torch.Tensor:
    """`(input - mean) / sqrt(variance + eps) * weight + bias` over the last dimensions."""
    return _run("layer_norm", input, normalized_shape, weight, bias, eps)
