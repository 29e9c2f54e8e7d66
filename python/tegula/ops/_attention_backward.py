"""The kernels of attention's backward pass, which recompute the weights from the log-sum-exp."""

# A kernel's annotations are values, which mypy cannot read as types.
# mypy: disable-error-code="valid-type"

import functools
from typing import Any

import torch

import tegula.language as T
from tegula._compiler.targets import is_amd
from tegula.math import next_power_of_2
from tegula.ops._attention_forward import Problem
from tegula.ops._launch import kernels
from tegula.ops._online_softmax import LOG2_E
from tegula.ops._sequences import (
    Tiling,
    clear_from,
    count_tiles,
    first_tile,
    locate,
    round_up,
    span_of,
    split_block,
)
from tegula.ops._tiles import strided


def _amd_tiling(chip: str, row_bytes: int) -> Tiling:
    """The keys and values take at most half of the LDS, and a wave has 16 of them."""
    most = 16384 if chip == "gfx942" else 32768
    keys = min(64, most // next_power_of_2(row_bytes))
    queries = 32 if 128 * row_bytes <= most else 16 if keys > 16 else 8
    return Tiling(queries, keys, 2, 4 * keys)


def tiling(chip: str, problem: Problem) -> Tiling:
    widest = max(problem.width, problem.value_width)
    if chip == "cpu":
        return Tiling(64, 64, 1, 128)
    if is_amd(chip):
        return _amd_tiling(chip, widest * problem.dtype.itemsize)
    if problem.dtype == torch.float32:
        return Tiling(16, 32 if widest <= 128 else 16, 2, 128)
    if chip == "sm_90a":
        return Tiling(64, 128 if widest <= 128 else 64, 2, 256)
    if widest <= 128:
        return Tiling(64 if widest <= 64 else 32, 64, 2, 128)
    return Tiling(32, 32, 2, 256)


@kernels()
def statistics(problem: Problem, rows: int) -> Any:
    """For each tile of queries: the log-sum-exp in base 2, and the mean gradient of the weights."""
    dtype, _, value_width, _, _, is_packed = problem
    batch, heads, q_rows, tiles = T.dynamic("batch, heads, q_rows, tiles")
    all_rows = T.dynamic("all_rows", T.int64)

    @T.prim_func
    def attention_statistics(
        Out: strided("out", (batch, heads, q_rows, value_width), dtype),
        dOut: strided("d_out", (batch, heads, q_rows, value_width), dtype),
        Lse: T.Tensor(all_rows, T.float32),
        dLse: T.Tensor(all_rows, T.float32),
        Offsets: T.Tensor(T.dynamic("offsets"), T.int32),
        Statistics: T.Tensor((batch, heads, tiles, 2, rows), T.float32),
    ) -> None:
        with T.Kernel(batch * heads * tiles, threads=256) as block:
            products = T.alloc_fragment((rows, round_up(value_width, 16)), T.float32)
            means = T.alloc_fragment(rows, T.float32)
            b, h, tile = split_block(block, batch, heads, tiles, causal=False)
            sequence, first = locate(Offsets, tile, rows, is_packed)
            queries = span_of(Offsets, sequence, q_rows, is_packed)
            row = queries.start + first
            for i, j in T.Parallel(*products.shape):
                products[i, j] = T.float32(Out[b, h, row + i, j]) * dOut[b, h, row + i, j]
            T.reduce_sum(products, means, dim=1)
            for i in T.Parallel(rows):
                at = T.int64(b * heads + h) * q_rows + row + i
                is_used = first + i < queries.length and Lse[at] != -T.infinity(T.float32)
                Statistics[b, h, tile, 0, i] = Lse[at] * LOG2_E if is_used else 0
                Statistics[b, h, tile, 1, i] = means[i] - dLse[at] if is_used else 0

    return attention_statistics


@kernels(fast_math=True)
def backward(problem: Problem, tile: Tiling) -> Any:
    """A block owns a tile of keys. Its scores are transposed, so that they are left operands."""
    dtype, width, value_width, group, causal, is_packed = problem
    batch, heads, k_heads, q_rows, k_rows = T.dynamic("batch, heads, k_heads, q_rows, k_rows")
    offsets = T.Tensor(T.dynamic("offsets"), T.int32)
    gemm = functools.partial(T.gemm, precision="ieee")

    @T.prim_func
    def attention_backward(
        Q: strided("q", (batch, heads, q_rows, width), dtype),
        K: strided("k", (batch, k_heads, k_rows, width), dtype),
        V: strided("v", (batch, k_heads, k_rows, value_width), dtype),
        dOut: strided("d_out", (batch, heads, q_rows, value_width), dtype),
        Statistics: T.Tensor((batch, heads, T.dynamic("q_tiles"), 2, tile.queries), T.float32),
        QOffsets: offsets,
        KOffsets: offsets,
        dQ: strided("dq", (batch, heads, q_rows, width), torch.float32),
        dK: strided("dk", (batch, k_heads, k_rows, width), dtype),
        dV: strided("dv", (batch, k_heads, k_rows, value_width), dtype),
        scale: T.float32,
    ) -> None:
        tiles = count_tiles(k_rows, KOffsets, tile.keys, is_packed)
        with T.Kernel(batch * k_heads * tiles, threads=tile.threads) as block:
            q = T.alloc_shared((tile.queries, round_up(width, 32)), dtype)
            k = T.alloc_shared((tile.keys, round_up(width, 32)), dtype)
            v = T.alloc_shared((tile.keys, round_up(value_width, 32)), dtype)
            d_out = T.alloc_shared((tile.queries, v.shape[1]), dtype)
            statistics = T.alloc_shared((2, tile.queries), T.float32)
            scores = T.alloc_fragment((tile.keys, tile.queries), T.float32)
            d_weights = T.alloc_fragment(scores.shape, T.float32)
            weights = T.alloc_fragment(scores.shape, dtype)
            d_scores = T.alloc_fragment(scores.shape, dtype)
            shared_d_scores = T.alloc_shared(scores.shape, dtype)
            dq, dk, dv = (T.alloc_fragment(x.shape, T.float32) for x in (q, k, v))

            b, k_head, number = split_block(block, batch, k_heads, tiles, causal)
            sequence, key = locate(KOffsets, number, tile.keys, is_packed)
            queries = span_of(QOffsets, sequence, q_rows, is_packed)
            keys = span_of(KOffsets, sequence, k_rows, is_packed)
            q_tile = first_tile(QOffsets, sequence, tile.queries, is_packed)

            def first_to_see(j: Any) -> Any:
                """The first query that sees a key of the tile."""
                first = queries.length - keys.length + key + j if causal else 0
                return T.if_then_else(key + j < keys.length, first, queries.length + tile.queries)

            T.copy(K[b, k_head, keys.own_rows(key, tile.keys), :], k)
            T.copy(V[b, k_head, keys.own_rows(key, tile.keys), :], v)
            T.clear(dk)
            T.clear(dv)
            begin = T.max(first_to_see(0), 0) // tile.queries
            end = T.ceildiv(queries.length, tile.queries)
            for member in range(group):
                h = k_head * group + member
                for step in T.Pipelined(begin, end, num_stages=tile.stages):
                    first = step * tile.queries
                    T.copy(Q[b, h, queries.rows(first, tile.queries), :], q)
                    T.copy(dOut[b, h, queries.rows(first, tile.queries), :], d_out)
                    T.copy(Statistics[b, h, q_tile + step, :, :], statistics)
                    if is_packed:
                        clear_from(q, queries.length - first)
                        clear_from(d_out, queries.length - first)

                    gemm(k, q, scores, transpose_B=True, clear_accum=True)
                    gemm(v, d_out, d_weights, transpose_B=True, clear_accum=True)
                    if first < first_to_see(tile.keys - 1):
                        for j, i in T.Parallel(*scores.shape):
                            if i < first_to_see(j) - first:
                                scores[j, i] = -T.infinity(T.float32)
                    for j, i in T.Parallel(*scores.shape):
                        scores[j, i] = T.exp2(scores[j, i] * (scale * LOG2_E) - statistics[0, i])
                    T.copy(scores, weights)
                    gemm(weights, d_out, dv)
                    for j, i in T.Parallel(*scores.shape):
                        d_scores[j, i] = scores[j, i] * (d_weights[j, i] - statistics[1, i])

                    # dQ sums over the keys, which lie with different warps.
                    T.copy(d_scores, shared_d_scores)
                    gemm(d_scores, q, dk)
                    gemm(shared_d_scores, k, dq, transpose_A=True, clear_accum=True)
                    T.atomic_add(dQ[b, h, queries.own_rows(first, tile.queries), :], dq)

            for j, i in T.Parallel(*dk.shape):
                dk[j, i] *= scale
            T.copy(dk, dK[b, k_head, keys.own_rows(key, tile.keys), :])
            T.copy(dv, dV[b, k_head, keys.own_rows(key, tile.keys), :])

    return attention_backward


@kernels()
def scale_sums(dtype: torch.dtype) -> Any:
    """Turns the float32 sums into the gradient of the queries."""
    count, step = T.dynamic("count", T.int64), 2048

    @T.prim_func
    def attention_scale_sums(
        Sums: T.Tensor(count, T.float32), Scaled: T.Tensor(count, dtype), scale: T.float32
    ) -> None:
        with T.Kernel(T.ceildiv(count, step), threads=256) as block:
            for i in T.Parallel(step):
                at = T.int64(block) * step + i
                Scaled[at] = Sums[at] * scale

    return attention_scale_sums
