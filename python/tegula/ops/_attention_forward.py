"""The kernel of attention's forward pass."""

# A kernel's annotations are values, which mypy cannot read as types.
# mypy: disable-error-code="valid-type"

from typing import Any, NamedTuple

import torch

import tegula.language as T
from tegula._compiler.chips import CHIPS
from tegula.math import next_power_of_2
from tegula.ops import _attention_fp8 as fp8
from tegula.ops import _attention_scores as scored
from tegula.ops import _online_softmax as softmax
from tegula.ops._attention_mask import Survey, reach
from tegula.ops._float16 import multiply
from tegula.ops._launch import kernels
from tegula.ops._sequences import (
    Band,
    Tiling,
    clear_from,
    columns_of,
    count_tiles,
    locate,
    round_up,
    span_of,
    split_block,
)
from tegula.ops._tiles import broadcast, entry, oriented, strided

#: The planes of what the forward pass gives for each query. The log-sum-exp alone is too coarse to
#: recompute the weights from if the scores are large.
LSE, HIGHEST, LOG_TOTAL = PLANES = range(3)


class Problem(NamedTuple):
    """All that attention's kernels are compiled for."""

    dtype: torch.dtype
    width: int
    value_width: int
    #: The query heads for each key head.
    group: int
    causal: bool
    is_packed: bool
    features: scored.Features = scored.Features()


def _staged_tiling(chip: str, row_bytes: int) -> Tiling:
    """The queries and two stages of keys and values fit on the chip, and a warp has whole rows."""
    most = min(32768, CHIPS[chip].shared_bytes // 4)
    queries = min(128, most // next_power_of_2(row_bytes))
    return Tiling(queries, max(16, queries // 2), 2, min(4, queries // 16) * CHIPS[chip].warp_size)


def tiling(chip: str, problem: Problem) -> Tiling:
    widest = max(problem.width, problem.value_width)
    if chip == "cpu":
        return Tiling(64, 64, 1, 128)
    if CHIPS[chip].has("register_staging"):
        return _staged_tiling(chip, widest * problem.dtype.itemsize)
    if problem.dtype == torch.float32:
        return Tiling(32, 32 if widest <= 128 else 16, 2, 128)
    if problem.dtype == fp8.E4M3:
        return Tiling(128, 128, 3, 256, period=8)
    if CHIPS[chip].has("wgmma"):
        if widest <= 64:
            return Tiling(192, 128, 2, 384, period=8)
        # A packed loop clears the end of V, and so is not overlapped. There a third warpgroup keeps
        # the tensor cores busy while two compute their softmax.
        if widest <= 128 and problem.is_packed:
            return Tiling(192, 96 if problem.causal else 112, 2, 384, period=8)
        if widest <= 128:
            return Tiling(128, 128, 2, 256, period=8)
        return Tiling(128, 128 if problem.value_width <= 128 and widest <= 192 else 80, 2, 256)
    if widest <= 128:
        return Tiling(128, 64, 2, 128 if widest <= 64 else 256)
    return Tiling(64, 32, 2, 128)


@kernels(fast_math=True)
def forward(problem: Problem, tile: Tiling) -> Any:
    dtype, width, value_width, group, causal, is_packed, features = problem
    batch, heads, q_rows, k_rows = T.dynamic("batch, heads, q_rows, k_rows")
    offsets = T.Tensor(T.dynamic("offsets"), T.int32)
    is_fp8, unit = dtype == fp8.E4M3, 32 if dtype == fp8.E4M3 else 16
    values = (value_width, T.dynamic("padded_keys")) if is_fp8 else (k_rows, value_width)

    @T.prim_func
    def attention(
        Q: broadcast("q", 2, (q_rows, width), dtype),
        K: broadcast("k", 2, (k_rows, width), dtype),
        V: broadcast("v", 2, values, dtype),
        QOffsets: offsets,
        KOffsets: offsets,
        Mask: features.mask_type(),
        Records: features.records_type(),
        Seed: features.seed_type(),
        Out: strided("out", (batch, heads, q_rows, value_width), fp8.result_type(dtype)),
        Summary: T.Tensor(T.dynamic("summary", T.int64), T.float32),
        window: T.int32,
        scale: T.float32,
        softcap: T.float32,
        dropout: T.float32,
    ) -> None:
        tiles = count_tiles(q_rows, QOffsets, tile.queries, is_packed)
        with T.Kernel(batch * heads * tiles, threads=tile.threads) as block:
            q = T.alloc_shared((tile.queries, round_up(width, unit)), dtype)
            k = T.alloc_shared((tile.keys, round_up(width, unit)), dtype)
            v = T.alloc_shared(oriented((tile.keys, round_up(value_width, 16)), is_fp8), dtype)
            scores = T.alloc_fragment((tile.queries, tile.keys), T.float32)
            weights = T.alloc_fragment((tile.queries, tile.keys), dtype)

            b, h, rank = split_block(block, batch, heads, tiles, causal)
            sequence, first = locate(QOffsets, tiles - 1 - rank, tile.queries, is_packed)
            queries = span_of(QOffsets, sequence, q_rows, is_packed)
            keys = span_of(KOffsets, sequence, k_rows, is_packed)

            survey = features.mask and Survey(tile, q_rows, k_rows, features.mask)
            parameters = Mask, Records, Seed, scale, softcap, dropout
            scoring = scored.Scoring(features, dtype, survey, *parameters)
            band = Band(queries.length, keys.length, causal, window if features.window else None)

            T.copy(Q[*entry(Q, b, h), queries.start + first, 0], q)
            running = softmax.start(
                tile.queries, round_up(value_width, 16), scoring.softmax_scale, tile.period, is_fp8
            )
            pending = fp8.start(running) if is_fp8 else None
            last = first + tile.queries - 1
            seen = band.keys_end(last) if not is_packed or first < queries.length else 0
            begin, end = band.first_key(first) // tile.keys, T.ceildiv(seen, tile.keys)
            row = first // tile.queries
            if survey:
                shown = reach(Records, entry(Records, b, h), survey.row_at(row), survey.columns)
                begin, end = T.max(begin, shown[0]), T.min(end, shown[1])
            for step in T.Pipelined(begin, end, num_stages=tile.stages):
                key, place = step * tile.keys, scored.Place(b, h, row, step, is_transposed=False)
                T.copy(K[*entry(K, b, h // group), keys.start + key, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True, precision="tf32x3")
                scored.transform(scoring, scores, place)
                scored.hide(scoring, scores, place)
                if key + tile.keys > band.keys_end(first):
                    for i, j in T.Parallel(*scores.shape):
                        if j >= band.keys_end(first + i) - key:
                            scores[i, j] = -T.infinity(T.float32)
                if features.window and key < band.first_key(last):
                    for i, j in T.Parallel(*scores.shape):
                        if j < band.first_key(first + i) - key:
                            scores[i, j] = -T.infinity(T.float32)
                T.copy(V[*entry(V, b, h // group), *oriented((keys.start + key, 0), is_fp8)], v)
                if is_fp8:
                    fp8.add_values(running, pending, scores, weights, v)
                else:
                    decay = softmax.exponentiate(running, scores, weights.dtype)
                    if features.dropout:
                        for i, j in T.Parallel(*scores.shape):
                            is_kept = scoring.keeps(
                                b * heads + h, queries.start + first + i, key + j
                            )
                            scores[i, j] = T.Select(is_kept, scores[i, j], 0)
                    T.copy(scores, weights)
                    softmax.shrink(running, decay)
                    if is_packed:
                        clear_from(v, keys.length - key)
                    T.gemm(weights, v, running.sums, precision="tf32x3")

            if is_fp8:
                fp8.settle(running, pending)
            out = softmax.finish(running)
            multiply(out, scored.dropout_gain(dropout) if features.dropout else 1)
            T.copy(out, Out[b, h, queries.own_rows(first, tile.queries), columns_of(out)])
            plane = T.int64(batch * heads) * q_rows
            for i in T.Parallel(tile.queries):
                highest, log_total = running.highest[i], running.log_total(i)
                if first + i < queries.length:
                    at = T.int64(b * heads + h) * q_rows + queries.start + first + i
                    Summary[LSE * plane + at] = softmax.log_sum_exp(
                        scoring.natural(highest), log_total, running.scale
                    )
                    Summary[HIGHEST * plane + at] = highest
                    Summary[LOG_TOTAL * plane + at] = log_total

    return attention


@kernels()
def clear_outside(dtype: torch.dtype, width: int) -> Any:
    """Gives their result to the queries of no packed sequence, and to a few beside them."""
    heads, rows, count = T.dynamic("heads, rows, count")
    tile = 32

    @T.prim_func
    def clear(
        Offsets: T.Tensor(count, T.int32),
        Out: strided("out", (1, heads, rows, width), dtype),
        Summary: T.Tensor((len(PLANES), heads, rows), T.float32),
    ) -> None:
        with T.Kernel(T.ceildiv(rows, tile)) as block:
            first = block * tile
            if first < Offsets[0] or Offsets[count - 1] - first < tile:
                for h in range(heads):
                    T.clear(Out[0, h, first : first + tile, :])
                    T.fill(Summary[:, h, first : first + tile], -T.infinity(T.float32))

    return clear
