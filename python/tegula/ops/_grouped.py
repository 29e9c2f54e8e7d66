"""The product in which each group of rows has a matrix of its own."""

# mypy: disable-error-code="valid-type"

from typing import Any

import torch

import tegula.language as T
from tegula.math import cdiv
from tegula.ops._autocast import lower_precision
from tegula.ops._checks import FLOATS, check_dtype, check_shape, check_tensors
from tegula.ops._index_checks import check_offsets
from tegula.ops._launch import chip_of, kernels, processors
from tegula.ops._operands import as_stored, dense
from tegula.ops._operation import has_data, no_second_derivative, operation
from tegula.ops._sequences import clear_from
from tegula.ops._tiles import (
    Tile,
    accumulator_type,
    broadcast,
    choose_tile,
    entry,
    gemm_precision,
    is_exact,
    locate_block,
    locate_in_batch,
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


@kernels()
def _outer_products(dtype: torch.dtype, P: int, Q: int, exact: bool, tile: Tile) -> Any:
    M, groups = T.dynamic("M, groups")
    rows, columns = cdiv(P, tile.m), cdiv(Q, tile.n)

    @T.prim_func
    def grouped_outer_products(
        Left: T.Tensor((M, P), dtype),
        Right: T.Tensor((M, Q), dtype),
        Offsets: T.Tensor(groups, T.int32),
        Sums: T.Tensor((groups, P, Q), dtype),
    ) -> None:
        with T.Kernel(groups * rows * columns, threads=tile.threads) as block:
            left = T.alloc_shared((tile.k, tile.m), dtype)
            right = T.alloc_shared((tile.k, tile.n), dtype)
            acc = T.alloc_fragment((tile.m, tile.n), accumulator_type(dtype))
            group, y, x = locate_in_batch(block, rows, columns)
            start = T.clamp(Offsets[group - 1], 0, M) if group > 0 else 0
            count = T.clamp(Offsets[group], start, M) - start
            T.clear(acc)
            for step in T.Pipelined(T.ceildiv(count, tile.k), num_stages=tile.stages):
                T.copy(Left[start + step * tile.k, y * tile.m], left)
                T.copy(Right[start + step * tile.k, x * tile.n], right)
                clear_from(left, count - step * tile.k)
                clear_from(right, count - step * tile.k)
                T.gemm(left, right, acc, transpose_A=True, precision=gemm_precision(exact))
            T.copy(acc, Sums[group, y * tile.m, x * tile.n])

    return grouped_outer_products


@operation(no_second_derivative)
def _grouped_outer_products(
    left: torch.Tensor, right: torch.Tensor, offsets: torch.Tensor, precision: str
) -> torch.Tensor:
    """`left.T @ right` over each group's rows."""
    sums = left.new_empty(offsets.shape[0], left.shape[1], right.shape[1])
    if not (has_data(left) and len(left) and sums.numel()):
        return sums.zero_()
    chip, exact = chip_of(left), is_exact("grouped_matmul", precision)
    groups, rows, columns = sums.shape
    tile = choose_tile(chip, left.dtype, exact, rows, columns, processors(left.device) / groups)
    _outer_products(chip, left.dtype, *sums.shape[1:], exact, tile)(
        dense(left), dense(right), dense(offsets), sums
    )
    return sums


def _gradients(
    wanted: set[str],
    dy: torch.Tensor,
    a: torch.Tensor,
    b: torch.Tensor,
    offsets: torch.Tensor,
    precision: str,
) -> dict[str, torch.Tensor | None]:
    found = {}
    if "a" in wanted:
        found["a"] = grouped_matmul(dy, b.transpose(1, 2), offsets, precision=precision)
    # The gradient of a transposed operand is wanted in the operand's own layout.
    if "b" in wanted and b.stride(1) == 1:
        found["b"] = _grouped_outer_products(dy, a, offsets, precision).transpose(1, 2)
    elif "b" in wanted:
        found["b"] = _grouped_outer_products(a, dy, offsets, precision)
    return found


@operation(_gradients, lower_precision("a", "b"))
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
