"""The product in which each group of rows has a matrix of its own."""

# mypy: disable-error-code="valid-type"

from typing import Any

import torch

import tegula.language as T
from tegula.math import cdiv
from tegula.ops._checks import FLOATS, check_dtype, check_shape, check_tensors
from tegula.ops._index_checks import check_offsets
from tegula.ops._launch import chip_of, kernels, processors
from tegula.ops._operands import as_stored, dense
from tegula.ops._operation import has_data, operation
from tegula.ops._tiles import (
    Tile,
    accumulator_type,
    broadcast,
    choose_tile,
    entry,
    gemm_precision,
    is_exact,
    locate_block,
    oriented,
)


@kernels()
def _grouped_matmul(
    dtype: torch.dtype, N: int, K: int, transpose_b: bool, exact: bool, tile: Tile
) -> Any:
    M, groups = T.dynamic("M, groups")
    # Each boundary between groups can cost one more tile of rows.
    rows, columns = T.ceildiv(M, tile.m) + groups, cdiv(N, tile.n)

    @T.prim_func
    def grouped_matmul(
        A: T.Tensor((M, K), dtype),
        B: broadcast("b", 1, oriented((K, N), transpose_b), dtype),
        Offsets: T.Tensor(groups, T.int32),
        C: T.Tensor((M, N), dtype),
    ) -> None:
        with T.Kernel(rows * columns, threads=tile.threads) as block:
            a = T.alloc_shared((tile.m, tile.k), dtype)
            b = T.alloc_shared(oriented((tile.k, tile.n), transpose_b), dtype)
            acc = T.alloc_fragment((tile.m, tile.n), accumulator_type(dtype))
            y, x = locate_block(block, rows, columns)
            column = x * tile.n

            # The rows after the last group count as one more, which has no steps.
            group, row, limit = groups, 0, 0
            start = 0
            for candidate in range(groups + 1):
                end = T.clamp(Offsets[candidate], start, M) if candidate < groups else M
                if y >= 0:
                    group, row, limit = candidate, start + y * tile.m, end
                y -= T.ceildiv(end - start, tile.m)
                start = end

            T.clear(acc)
            steps = cdiv(K, tile.k) if group < groups else 0
            for step in T.Pipelined(steps, num_stages=tile.stages):
                T.copy(A[row, step * tile.k], a)
                T.copy(B[*entry(B, group), *oriented((step * tile.k, column), transpose_b)], b)
                T.gemm(a, b, acc, transpose_B=transpose_b, precision=gemm_precision(exact))
            T.copy(acc, C[row:limit, column : column + tile.n])

    return grouped_matmul


@operation()
def grouped_matmul(
    a: torch.Tensor, b: torch.Tensor, offsets: torch.Tensor, *, precision: str = "highest"
) -> torch.Tensor:
    """Multiplies the rows of `a` from `offsets[g - 1]` up to `offsets[g]` by `b[g]`."""
    op = "grouped_matmul"
    check_tensors(op, a=a, b=b, offsets=offsets)
    check_dtype(op, "a", a.dtype, FLOATS)
    check_dtype(op, "b", b.dtype, (a.dtype,))
    check_dtype(op, "offsets", offsets.dtype, (torch.int32,))
    check_shape(op, "a", a, ("M", "K"))
    rows, depth = a.shape
    check_shape(op, "b", b, ("groups", depth, "N"))
    groups, _, columns = b.shape
    check_shape(op, "offsets", offsets, (groups,))
    exact = is_exact(op, precision)
    check_offsets(op, offsets=(offsets, rows))
    c = a.new_empty(rows, columns)
    if not (has_data(a) and rows and b.numel()):
        return c.zero_()
    chip = chip_of(a)
    b, transpose_b = as_stored(b)
    workers = processors(a.device) / groups
    tile = choose_tile(chip, a.dtype, exact, cdiv(rows, groups), columns, workers)
    _grouped_matmul(chip, a.dtype, columns, depth, transpose_b, exact, tile)(
        dense(a), b, dense(offsets), c
    )
    return c
