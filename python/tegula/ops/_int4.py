"""The product with 4-bit weights."""

# mypy: disable-error-code="valid-type"

import math
from typing import Any

import torch

import tegula.language as T
from tegula._compiler.chips import CHIPS
from tegula._compiler.targets import is_amd
from tegula.math import cdiv
from tegula.ops._autocast import lower_precision
from tegula.ops._checks import HALVES, check_count, check_dtype, check_shape, check_tensors
from tegula.ops._launch import chip_of, kernels
from tegula.ops._operands import dense
from tegula.ops._operation import has_data, operation
from tegula.ops._tiles import Tile, locate_block


def _choose_tile(chip: str, rows: int) -> Tile:
    if is_amd(chip):
        return Tile(16 if rows <= 16 else 64, 64, 128, 2, 256)
    if rows <= 16:
        return Tile(16, 64, 128, 4, 128)
    if rows <= 256 or not CHIPS[chip].has("wgmma"):
        return Tile(64, 64, 128, 3, 128)
    return Tile(256, 128, 128, 3, 256)


@kernels()
def _int4_linear(
    dtype: torch.dtype, N: int, K: int, group_size: int, has_zeros: bool, tile: Tile
) -> Any:
    """Computes the transpose, as only a gemm's left operand can come straight from registers."""
    M = T.dynamic("M")
    rows, columns, groups = T.ceildiv(M, tile.m), cdiv(N, tile.n), cdiv(K, group_size)
    # The columns of a step that are sure to share a scale.
    span = math.gcd(tile.k, group_size)

    @T.prim_func
    def int4_linear(
        X: T.Tensor((M, K), dtype),
        W: T.Tensor((N, K + K % 2), T.uint4),
        Scales: T.Tensor((N, groups), dtype),
        Zeros: T.Tensor((N, groups), dtype),
        Y: T.Tensor((M, N), dtype),
    ) -> None:
        with T.Kernel(rows * columns, threads=tile.threads) as block:
            x = T.alloc_shared((tile.m, tile.k), dtype)
            levels = T.alloc_shared((tile.n, tile.k), T.uint4)
            y = T.alloc_shared((tile.m, tile.n), dtype)
            w = T.alloc_fragment((tile.n, tile.k), dtype)
            # Without zeros the difference is exact, so 16-bit arithmetic rounds only once too.
            scale = T.alloc_fragment((tile.n, tile.k // span), T.float32 if has_zeros else dtype)
            zero = T.alloc_fragment(scale.shape, T.float32)
            acc = T.alloc_fragment((tile.n, tile.m), T.float32)
            down, across = locate_block(block, rows, columns)
            row, column = down * tile.m, across * tile.n
            T.clear(acc)
            for step in T.Pipelined(cdiv(K, tile.k), num_stages=tile.stages):
                T.copy(X[row, step * tile.k], x)
                T.copy(W[column, step * tile.k], levels)
                for i, j in T.Parallel(*scale.shape):
                    group = (step * tile.k + j * span) // group_size
                    scale[i, j] = Scales[column + i, group]
                    if has_zeros:
                        zero[i, j] = Zeros[column + i, group]
                for i, j in T.Parallel(tile.n, tile.k):
                    level, part = levels[i, j].astype(scale.dtype), j // span
                    w[i, j] = (level - (zero[i, part] if has_zeros else 8)) * scale[i, part]
                if K % tile.k and step == K // tile.k:
                    # The padding could be infinite, and zero times that is NaN.
                    for i, j in T.Parallel(tile.n, tile.k):
                        if j >= K % tile.k:
                            w[i, j] = 0
                T.gemm(w, x, acc, transpose_B=True)
            for i, j in T.Parallel(tile.n, tile.m):
                y[j, i] = acc[i, j]
            T.copy(y, Y[row, column])

    return int4_linear


@operation(autocast=lower_precision("input", "scales", "zeros"))
def int4_linear(
    input: torch.Tensor,
    weight: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor | None = None,
    *,
    group_size: int = 128,
) -> torch.Tensor:
    """`input @ ((levels - zeros) * scales).T`, where `weight` packs two levels in each byte."""
    op = "int4_linear"
    check_tensors(op, "zeros", input=input, weight=weight, scales=scales, zeros=zeros)
    check_dtype(op, "input", input.dtype, HALVES)
    check_dtype(op, "weight", weight.dtype, (torch.uint8,))
    check_count(op, "group_size", group_size, 1)
    batch = input.shape[:-1]
    check_shape(op, "input", input, (*batch, "K"))
    depth = input.shape[-1]
    check_shape(op, "weight", weight, ("N", cdiv(depth, 2)))
    columns = weight.shape[0]
    for name, tensor in (("scales", scales), ("zeros", zeros)):
        if tensor is not None:
            check_dtype(op, name, tensor.dtype, (input.dtype,))
            check_shape(op, name, tensor, (columns, cdiv(depth, group_size)))
    out = input.new_empty((*batch, columns))
    if not (has_data(input) and out.numel() and depth):
        return out.zero_()
    chip, rows, scales = chip_of(input), batch.numel(), dense(scales)
    tile = _choose_tile(chip, rows)
    # Any larger size makes one group too, and need not fit 32 bits.
    group_size = min(group_size, cdiv(depth, tile.k) * tile.k)
    _int4_linear(chip, input.dtype, columns, depth, group_size, zeros is not None, tile)(
        dense(input).view(rows, depth),
        dense(weight),
        scales,
        scales if zeros is None else dense(zeros),
        out.view(rows, columns),
    )
    return out
