"""fp8 with a scale for each block of 128: the quantiser and the product."""

# mypy: disable-error-code="valid-type"

from typing import Any

import torch

import tegula.language as T
from tegula._compiler.chips import CHIPS
from tegula.math import cdiv
from tegula.ops._checks import HALVES, check_dtype, check_shape, check_tensors
from tegula.ops._launch import chip_of, kernels, native_e4m3, processors
from tegula.ops._operands import dense
from tegula.ops._operation import has_data, operation
from tegula.ops._rows import RowTile
from tegula.ops._tiles import Tile, choose_tile, locate_block, operand_type

_BLOCK = 128
_E4M3 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz)
_WIDE = (*HALVES, torch.float32)


@kernels()
def _quantize(
    dtype: torch.dtype, fp8: torch.dtype, width: int, is_square: bool, tile: RowTile
) -> Any:
    rows, scale_rows = T.dynamic("rows, scale_rows")
    height, groups = tile.rows, cdiv(width, _BLOCK)
    largest, smallest_scale = torch.finfo(fp8).max, torch.finfo(torch.float32).smallest_normal

    @T.prim_func
    def quantize(
        X: T.Tensor((rows, width), dtype),
        Q: T.Tensor((rows, width), fp8),
        Scales: T.Tensor((scale_rows, groups), T.float32),
    ) -> None:
        with T.Kernel(T.ceildiv(rows, height) * groups, threads=tile.threads) as block:
            x = T.alloc_fragment((height, _BLOCK), T.float32)
            scale = T.alloc_fragment(height, T.float32)
            y, group = divmod(block, groups)
            T.copy(X[y * height, group * _BLOCK], x)
            T.reduce_absmax(x, scale)
            for i in T.Parallel(height):
                scale[i] = T.max(scale[i] / largest, smallest_scale)
            if is_square:
                common = T.alloc_fragment(1, T.float32)
                T.reduce_max(scale, common)
                T.fill(scale, common[0])
                Scales[y, group] = common[0]
            else:
                T.copy(scale, Scales[y * height : (y + 1) * height, group])
            for i, j in T.Parallel(height, _BLOCK):
                Q[y * height + i, group * _BLOCK + j] = x[i, j] / scale[i]

    return quantize


@kernels()
def _multiply(
    fp8: torch.dtype, operand_dtype: torch.dtype, out_dtype: torch.dtype, N: int, K: int, tile: Tile
) -> Any:
    M = T.dynamic("M")
    rows, columns, steps = T.ceildiv(M, tile.m), cdiv(N, tile.n), cdiv(K, _BLOCK)
    # The parts of a wider tile take turns at one accumulator for their unscaled products.
    width = min(tile.n, _BLOCK)
    starts = list(range(0, tile.n, width))

    @T.prim_func
    def blockwise_matmul(
        A: T.Tensor((M, K), fp8),
        B: T.Tensor((N, K), fp8),
        ScaleA: T.Tensor((M, steps), T.float32),
        ScaleB: T.Tensor((cdiv(N, _BLOCK), steps), T.float32),
        C: T.Tensor((M, N), out_dtype),
    ) -> None:
        with T.Kernel(rows * columns, threads=tile.threads) as block:
            a = T.alloc_shared((tile.m, _BLOCK), operand_dtype)
            bs = [T.alloc_shared((width, _BLOCK), operand_dtype) for _ in starts]
            part = T.alloc_fragment((tile.m, width), T.float32)
            accs = [T.alloc_fragment(part.shape, T.float32) for _ in starts]
            scale_a = T.alloc_fragment(tile.m, T.float32)
            y, x = locate_block(block, rows, columns)
            row, own_columns = y * tile.m, [x * tile.n + start for start in starts]
            for acc in accs:
                T.clear(acc)
            for step in T.Pipelined(steps, num_stages=tile.stages):
                T.copy(A[row, step * _BLOCK], a)
                for b, column in zip(bs, own_columns, strict=True):
                    T.copy(B[column, step * _BLOCK], b)
                T.copy(ScaleA[row : row + tile.m, step], scale_a)
                scales_b = [ScaleB[column // _BLOCK, step] for column in own_columns]
                for b, acc, scale_b in zip(bs, accs, scales_b, strict=True):
                    T.gemm(a, b, part, transpose_B=True, clear_accum=True)
                    for i, j in T.Parallel(tile.m, width):
                        acc[i, j] += part[i, j] * (scale_a[i] * scale_b)
            for acc, column in zip(accs, own_columns, strict=True):
                T.copy(acc, C[row, column])

    return blockwise_matmul


def _choose_tile(chip: str, dtype: torch.dtype, rows: int, columns: int, workers: int) -> Tile:
    """The wide tile loads less for each product, so it wins unless its rounds are emptier."""
    usual = choose_tile(chip, dtype, True, rows, columns, workers)
    wide = Tile(128, 256, _BLOCK, 3, 256)

    def duration(tile: Tile) -> int:
        return cdiv(cdiv(rows, tile.m) * cdiv(columns, tile.n), workers) * tile.m * tile.n

    return wide if CHIPS[chip].has("wgmma") and duration(wide) <= duration(usual) else usual


@operation()
def blockwise_quantize(
    input: torch.Tensor, block_size: tuple[int, int] = (1, 128)
) -> tuple[torch.Tensor, torch.Tensor]:
    """`input` in its chip's e4m3, and a float32 scale for each block of 1x128 or 128x128."""
    op = "blockwise_quantize"
    check_tensors(op, input=input)
    check_dtype(op, "input", input.dtype, _WIDE)
    sizes = ((1, _BLOCK), (_BLOCK, _BLOCK))
    if not isinstance(block_size, tuple | list) or tuple(block_size) not in sizes:
        raise ValueError(f"{op}: 'block_size' must be (1, 128) or (128, 128), not {block_size!r}")
    is_square = block_size[0] == _BLOCK
    if is_square or input.dim() == 0:
        check_shape(op, "input", input, ("rows", "columns"))
    *batch, width = input.shape
    groups = cdiv(width, _BLOCK)
    scale_rows = [cdiv(batch[0], _BLOCK)] if is_square else batch
    quantized = input.new_empty(input.shape, dtype=native_e4m3(input))
    scales = input.new_empty((*scale_rows, groups), dtype=torch.float32)
    if has_data(input) and input.numel():
        tile = RowTile(_BLOCK, _BLOCK, 512) if is_square else RowTile(16, _BLOCK, 128)
        _quantize(chip_of(input), input.dtype, quantized.dtype, width, is_square, tile)(
            dense(input).view(-1, width), quantized.view(-1, width), scales.view(-1, groups)
        )
    return quantized, scales


@operation()
def blockwise_matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    *,
    out_dtype: torch.dtype = torch.bfloat16,
) -> torch.Tensor:
    """`a @ b` in e4m3, with a scale for each 1x128 of `a` and each 128x128 of `b`."""
    op = "blockwise_matmul"
    check_tensors(op, a=a, b=b, scale_a=scale_a, scale_b=scale_b)
    check_shape(op, "b", b, ("K", "N"))
    (depth, columns), batch = b.shape, a.shape[:-1]
    steps = cdiv(depth, _BLOCK)
    check_dtype(op, "a", a.dtype, _E4M3)
    for name, tensor, dtype, shape in (
        ("a", a, a.dtype, (*batch, depth)),
        ("b", b, a.dtype, b.shape),
        ("scale_a", scale_a, torch.float32, (*batch, steps)),
        ("scale_b", scale_b, torch.float32, (steps, cdiv(columns, _BLOCK))),
    ):
        check_dtype(op, name, tensor.dtype, (dtype,))
        check_shape(op, name, tensor, shape)
    check_dtype(op, "out_dtype", out_dtype, _WIDE)
    c = a.new_empty((*batch, columns), dtype=out_dtype)
    if not (has_data(a) and c.numel() and depth):
        return c.zero_()
    chip, rows = chip_of(a), batch.numel()
    tile = _choose_tile(chip, a.dtype, rows, columns, processors(a.device))
    _multiply(chip, a.dtype, operand_type(chip, a.dtype), out_dtype, columns, depth, tile)(
        dense(a).view(rows, depth),
        dense(b.T),
        dense(scale_a).view(rows, steps),
        dense(scale_b.T),
        c.view(rows, columns),
    )
    return c
