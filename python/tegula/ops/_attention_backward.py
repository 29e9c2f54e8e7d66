"""The kernels of attention's backward pass, which recompute the weights."""

# A kernel's annotations are values, which mypy cannot read as types.
# mypy: disable-error-code="valid-type"

import functools
from typing import Any, Literal, NamedTuple

import torch

import tegula.language as T
from tegula._compiler.chips import CHIPS
from tegula.math import next_power_of_2
from tegula.ops import _attention_scores as scored
from tegula.ops._attention_forward import HIGHEST, LOG_TOTAL, Problem
from tegula.ops._attention_mask import Survey, reach
from tegula.ops._float16 import TOP_EXPONENT, largest_finite, longest_row, multiply, unit_for
from tegula.ops._launch import kernels
from tegula.ops._online_softmax import LOG2_E
from tegula.ops._sequences import (
    Band,
    Span,
    Tiling,
    clear_from,
    columns_of,
    count_tiles,
    first_tile,
    locate,
    round_up,
    span_of,
    split_block,
)
from tegula.ops._tiles import broadcast, entry, strided

#: The rows of a tile's statistics. A weight is `exp2((score - shift) * factor - offset)`, and the
#: mean is that of the weights' gradients. A tile that needs no shifts has infinity for them.
OFFSET, MEAN, SHIFT = STATISTICS = range(3)
#: Up to this offset, its rounding costs less than that of a 16-bit weight, so it absorbs the shift.
_LARGEST_OFFSET = 1024

_gemm = functools.partial(T.gemm, precision="tf32x3")


def _staged_tiling(chip: str, row_bytes: int) -> Tiling:
    """The keys and values take at most half of shared memory, and a warp has 16 of them."""
    most = min(32768, CHIPS[chip].shared_bytes // 4)
    keys = min(64, most // next_power_of_2(row_bytes))
    queries = 32 if 128 * row_bytes <= most else 16 if keys > 16 else 8
    return Tiling(queries, keys, 2, keys // 16 * CHIPS[chip].warp_size)


def tiling(chip: str, problem: Problem) -> Tiling:
    widest = max(problem.width, problem.value_width)
    if chip == "cpu":
        return Tiling(64, 64, 1, 128)
    if CHIPS[chip].has("register_staging"):
        return _staged_tiling(chip, widest * problem.dtype.itemsize)
    if problem.dtype == torch.float32:
        return Tiling(16, 32 if widest <= 128 else 16, 2, 128)
    if CHIPS[chip].has("wgmma"):
        # A soft cap's slopes take as many registers as the scores.
        return Tiling(
            64, 128 if widest <= (64 if problem.features.softcap else 128) else 64, 2, 256
        )
    if widest <= 128:
        return Tiling(64 if widest <= 64 else 32, 64, 2, 128)
    return Tiling(32, 32, 2, 256)


def _gain(dtype: torch.dtype) -> int:
    """The weights are multiplied by 2 to this power, so that fewer of them underflow."""
    return TOP_EXPONENT if dtype == torch.float16 else 0


class _Sequence(NamedTuple):
    """The queries that a causal mask lets see any key, and the keys. No other query is read."""

    queries: Span
    keys: Span
    band: Band

    def first_to_see(self, key: Any) -> Any:
        """The first query that sees a key, or the end of the queries if there is no such key."""
        first = self.queries.length - self.keys.length + key
        first = first if self.band.causal else self.band.first_query(key)
        return T.if_then_else(key < self.keys.length, first, self.queries.length)


def _sequence(
    problem: Problem, number: Any, offsets: Any, rows: Any, window: Any = None
) -> _Sequence:
    queries, keys = (span_of(offsets[n], number, rows[n], problem.is_packed) for n in (0, 1))
    # A mask's tiles count from the first query.
    if problem.causal and not problem.features.mask:
        blind = T.max(queries.length - keys.length, 0)
        queries = Span(queries.start + blind, queries.length - blind, queries.has_neighbours)
    return _Sequence(queries, keys, Band(queries.length, keys.length, problem.causal, window))


def _bounds_at(k_head: Any, sequence: Any, offsets: Any) -> Any:
    """Where a key head, counted through the batch, has its longest `d_out` and largest mean."""
    return 2 * (T.int64(k_head) * offsets.shape[0] + sequence)


@kernels()
def statistics(problem: Problem, rows: int) -> Any:
    """Those of each tile of queries. For float16, also the bounds."""
    dtype, _, value_width, group, _, is_packed, _ = problem
    batch, heads, q_rows, tiles = T.dynamic("batch, heads, q_rows, tiles")
    offsets = T.Tensor(T.dynamic("offsets"), T.int32)

    @T.prim_func
    def attention_statistics(
        Out: strided("out", (batch, heads, q_rows, value_width), dtype),
        dOut: broadcast("d_out", 2, (q_rows, value_width), dtype),
        Summary: T.Tensor(T.dynamic("summary", T.int64), T.float32),
        dLse: T.Tensor(T.dynamic("plane", T.int64), T.float32),
        QOffsets: offsets,
        KOffsets: offsets,
        Statistics: T.Tensor((batch, heads, tiles, len(STATISTICS), rows), T.float32),
        Bounds: T.Tensor(T.dynamic("bounds", T.int64), T.float32),
        k_rows: T.int32,
        scale: T.float32,
    ) -> None:
        with T.Kernel(batch * heads * tiles, threads=256) as block:
            d_out = T.alloc_fragment((rows, round_up(value_width, 16)), T.float32)
            products = T.alloc_fragment(d_out.shape, T.float32)
            means, highest, log_total = (T.alloc_fragment(rows, T.float32) for _ in range(3))
            farthest = T.alloc_fragment(1, T.float32)
            b, h, tile = split_block(block, batch, heads, tiles, causal=False)
            number, first = locate(QOffsets, tile, rows, is_packed)
            queries = _sequence(problem, number, (QOffsets, KOffsets), (q_rows, k_rows)).queries
            row, plane = queries.start + first, dLse.shape[0]
            for i, j in T.Parallel(*products.shape):
                given = dOut[*entry(dOut, b, h), row + i, j]
                d_out[i, j] = T.Select(first + i < queries.length, T.float32(given), 0)
                products[i, j] = Out[b, h, row + i, j] * d_out[i, j]
            T.reduce_sum(products, means, dim=1)
            for i in T.Parallel(rows):
                at = T.int64(b * heads + h) * q_rows + row + i
                log_total[i] = Summary[LOG_TOTAL * plane + at]
                is_used = first + i < queries.length and log_total[i] != -T.infinity(T.float32)
                highest[i] = Summary[HIGHEST * plane + at] if is_used else 0
                log_total[i] = log_total[i] - _gain(dtype) if is_used else 0
                means[i] = means[i] - dLse[at] if is_used else 0
            T.reduce_absmax(highest, farthest)
            factor = scale * LOG2_E
            shifts = dtype == torch.float32 or farthest[0] * factor > _LARGEST_OFFSET
            for i in T.Parallel(rows):
                absorbed = highest[i] * factor + log_total[i]
                shift = T.min(highest[i], T.max_value(T.float32))
                Statistics[b, h, tile, OFFSET, i] = log_total[i] if shifts else absorbed
                Statistics[b, h, tile, MEAN, i] = means[i]
                Statistics[b, h, tile, SHIFT, i] = shift if shifts else T.infinity(T.float32)
            if dtype == torch.float16:
                bounds = _bounds_at((b * heads + h) // group, number, QOffsets)
                longest, largest = longest_row(d_out), largest_finite(means)
                for n in T.Parallel(2):
                    T.atomic_max(Bounds[bounds + n], longest if n == 0 else largest)

    return attention_statistics


class _Tiles(NamedTuple):
    q: Any
    k: Any
    v: Any
    d_out: Any
    statistics: Any


class _Step(NamedTuple):
    """A tile of the scores."""

    scoring: scored.Scoring
    sequence: _Sequence
    place: scored.Place
    #: Counted through the batch.
    head: Any


@T.macro
def _recompute(tiles: _Tiles, step: _Step) -> Any:
    """The weights, their gradients and the soft cap's slopes.

    They are transposed, so that they are left operands.
    """
    (q, k, v, d_out, statistics), (scoring, sequence, place, _) = tiles, step
    first, key, band = place.row * q.shape[0], place.column * k.shape[0], sequence.band
    scores = T.alloc_fragment((k.shape[0], q.shape[0]), T.float32)
    d_weights = T.alloc_fragment(scores.shape, T.float32)
    slopes = T.alloc_fragment(scores.shape, T.float32) if scoring.features.softcap else None
    if q.dtype == T.float32:
        # The shifts must cancel, and three TF32 products round otherwise with swapped operands.
        as_forward = T.alloc_fragment(scores.shape[::-1], T.float32)
        _gemm(q, k, as_forward, transpose_B=True, clear_accum=True)
        T.transpose(as_forward, scores)
    else:
        _gemm(k, q, scores, transpose_B=True, clear_accum=True)
    _gemm(v, d_out, d_weights, transpose_B=True, clear_accum=True)
    scored.transform(scoring, scores, place, slopes)
    if statistics[SHIFT, 0] != T.infinity(T.float32):
        for j, i in T.Parallel(*scores.shape):
            scores[j, i] = T.min(scores[j, i] - statistics[SHIFT, i], 0)
    scored.hide(scoring, scores, place)
    count = band.queries_end(key) - first
    if first < sequence.first_to_see(key + k.shape[0] - 1) or count < q.shape[0]:
        for j, i in T.Parallel(*scores.shape):
            if i < sequence.first_to_see(key + j) - first or i >= band.queries_end(key + j) - first:
                scores[j, i] = -T.infinity(T.float32)
    factor = scoring.softmax_scale * LOG2_E
    for j, i in T.Parallel(*scores.shape):
        scores[j, i] = T.exp2(scores[j, i] * factor - statistics[OFFSET, i])
    return scores, d_weights, slopes


@T.macro
def _drop(step: _Step, scores: Any, weights: Any, d_weights: Any) -> None:
    """Rounds the scores to the weights that met the values, but for dropout's gain."""
    (scoring, sequence, place, head), (keys, queries) = step, scores.shape
    if not scoring.features.dropout:
        T.copy(scores, weights)
        return
    gain = scored.dropout_gain(scoring.dropout)
    for j, i in T.Parallel(keys, queries):
        query = sequence.queries.start + place.row * queries + i
        is_kept = scoring.keeps(head, query, place.column * keys + j)
        weights[j, i] = T.Select(is_kept, scores[j, i], 0)
        d_weights[j, i] = T.Select(is_kept, d_weights[j, i] * gain, 0)


@T.macro
def _score_unit(v: Any, Bounds: Any, at: Any, gain: Any) -> Any:
    """The unit in which the gradients of the scores suit their dtype. No weight exceeds one."""
    if v.dtype != T.float16:
        return 1
    return unit_for(longest_row(v) * Bounds[at] * gain + Bounds[at + 1])


@T.macro
def _score_gradients(tiles: _Tiles, weights: Any, d_weights: Any, slopes: Any, unit: Any) -> Any:
    d_scores = T.alloc_fragment(weights.shape, tiles.q.dtype)
    for j, i in T.Parallel(*weights.shape):
        d_weight, mean = d_weights[j, i], tiles.statistics[MEAN, i]
        if d_scores.dtype == T.float16:
            gain = 2.0**-TOP_EXPONENT / unit
            d_weight, mean = d_weight * gain, mean * gain
        d_score = weights[j, i] * (d_weight - mean)
        d_scores[j, i] = d_score if slopes is None else d_score * slopes[j, i]
    return d_scores


@kernels(fast_math=True)
def backward(problem: Problem, tile: Tiling, wanted: Literal["qkv", "kv", "q"] = "qkv") -> Any:
    """A block owns a tile of keys, and adds to `dQ` atomically, in no fixed order.

    For "q" alone it owns a tile of queries instead, so "kv" and "q" together are deterministic.
    """
    dtype, width, value_width, group, causal, is_packed, features = problem
    batch, heads, k_heads, q_rows, k_rows = T.dynamic("batch, heads, k_heads, q_rows, k_rows")
    offsets, q_tiles = T.Tensor(T.dynamic("offsets"), T.int32), T.dynamic("q_tiles")

    @T.prim_func
    def attention_backward(
        Q: broadcast("q", 2, (q_rows, width), dtype),
        K: broadcast("k", 2, (k_rows, width), dtype),
        V: broadcast("v", 2, (k_rows, value_width), dtype),
        dOut: broadcast("d_out", 2, (q_rows, value_width), dtype),
        Statistics: T.Tensor((batch, heads, q_tiles, len(STATISTICS), tile.queries), T.float32),
        Bounds: T.Tensor(T.dynamic("bounds", T.int64), T.float32),
        QOffsets: offsets,
        KOffsets: offsets,
        Mask: features.mask_type(),
        Records: features.records_type(),
        Seed: features.seed_type(),
        dQ: strided("dq", (batch, heads, q_rows, width), torch.float32),
        dK: strided("dk", (batch, k_heads, k_rows, width), dtype),
        dV: strided("dv", (batch, k_heads, k_rows, value_width), dtype),
        window: T.int32,
        scale: T.float32,
        softcap: T.float32,
        dropout: T.float32,
    ) -> None:
        k_tiles = count_tiles(k_rows, KOffsets, tile.keys, is_packed)
        owners, count = (heads, q_tiles) if wanted == "q" else (k_heads, k_tiles)
        with T.Kernel(batch * owners * count, threads=tile.threads) as block:
            q = T.alloc_shared((tile.queries, round_up(width, 32)), dtype)
            k = T.alloc_shared((tile.keys, round_up(width, 32)), dtype)
            v = T.alloc_shared((tile.keys, round_up(value_width, 32)), dtype)
            d_out = T.alloc_shared((tile.queries, v.shape[1]), dtype)
            statistics = T.alloc_shared((len(STATISTICS), tile.queries), T.float32)
            shared_d_scores = T.alloc_shared((tile.keys, tile.queries), dtype)
            weights = T.alloc_fragment(shared_d_scores.shape, dtype)
            dq = T.alloc_fragment(q.shape, T.float32)
            tiles = _Tiles(q, k, v, d_out, statistics)

            b, owner, rank = split_block(block, batch, owners, count, causal)
            if wanted == "q":
                k_head = owner // group
                number, own = locate(QOffsets, count - 1 - rank, tile.queries, is_packed)
            else:
                k_head = owner
                number, own = locate(KOffsets, rank, tile.keys, is_packed)
            spans = (QOffsets, KOffsets), (q_rows, k_rows)
            sequence = _sequence(problem, number, *spans, window if features.window else None)
            queries, keys, band = sequence
            survey = features.mask and Survey(tile, q_rows, k_rows, features.mask)
            parameters = Mask, Records, Seed, scale, softcap, dropout
            scoring = scored.Scoring(features, dtype, survey, *parameters)
            gain = scored.dropout_gain(dropout) if features.dropout else 1
            q_tile = first_tile(QOffsets, number, tile.queries, is_packed)
            bounds = _bounds_at(b * k_heads + k_head, number, QOffsets)

            def load_keys(key: Any) -> None:
                for X, x in ((K, k), (V, v)):
                    T.copy(X[*entry(X, b, k_head), keys.own_rows(key, tile.keys), columns_of(x)], x)

            def load_queries(h: Any, step: Any) -> None:
                first = step * tile.queries
                T.copy(Q[*entry(Q, b, h), queries.start + first, 0], q)
                T.copy(dOut[*entry(dOut, b, h), queries.start + first, 0], d_out)
                T.copy(Statistics[b, h, q_tile + step, :, :], statistics)
                if is_packed:
                    clear_from(q, queries.length - first)
                    clear_from(d_out, queries.length - first)

            def step_at(h: Any, row: Any, column: Any) -> _Step:
                place = scored.Place(b, h, row, column, is_transposed=True)
                return _Step(scoring, sequence, place, b * heads + h)

            if wanted == "q":
                sums = T.alloc_fragment(q.shape, T.float32)
                row = own // tile.queries
                load_queries(owner, row)
                T.clear(sums)
                seen = band.keys_end(own + tile.queries - 1) if own < queries.length else 0
                begin, end = band.first_key(own) // tile.keys, T.ceildiv(seen, tile.keys)
                if survey:
                    matrix = entry(Records, b, owner)
                    shown = reach(Records, matrix, survey.row_at(row), survey.columns)
                    begin, end = T.max(begin, shown[0]), T.min(end, shown[1])
                for column in range(begin, end):
                    load_keys(column * tile.keys)
                    unit, step = _score_unit(v, Bounds, bounds, gain), step_at(owner, row, column)
                    scores, d_weights, slopes = _recompute(tiles, step)
                    _drop(step, scores, weights, d_weights)
                    T.copy(
                        _score_gradients(tiles, scores, d_weights, slopes, unit), shared_d_scores
                    )
                    _gemm(shared_d_scores, k, dq, transpose_A=True, clear_accum=True)
                    for i, j in T.Parallel(*dq.shape):
                        sums[i, j] += dq[i, j] * unit
                T.copy(sums, dQ[b, owner, queries.own_rows(own, tile.queries), columns_of(dq)])
            else:
                dk, dv = (T.alloc_fragment(x.shape, T.float32) for x in (k, v))
                column = own // tile.keys
                load_keys(own)
                unit = _score_unit(v, Bounds, bounds, gain)
                T.clear(dk)
                T.clear(dv)
                for member in range(group):
                    h = k_head * group + member
                    end = T.ceildiv(band.queries_end(own + tile.keys - 1), tile.queries)
                    begin = T.max(sequence.first_to_see(own), 0) // tile.queries
                    begin = begin if own < keys.length else end
                    if survey:
                        matrix = entry(Records, b, h)
                        shown = reach(Records, matrix, survey.column_at(column), survey.rows)
                        begin, end = T.max(begin, shown[0]), T.min(end, shown[1])
                    for row in T.Pipelined(begin, end, num_stages=tile.stages):
                        step = step_at(h, row, column)
                        load_queries(h, row)
                        scores, d_weights, slopes = _recompute(tiles, step)
                        _drop(step, scores, weights, d_weights)
                        _gemm(weights, d_out, dv)
                        d_scores = _score_gradients(tiles, scores, d_weights, slopes, unit)
                        if wanted == "qkv":
                            # dQ sums over the keys, which lie with different warps.
                            T.copy(d_scores, shared_d_scores)
                            _gemm(shared_d_scores, k, dq, transpose_A=True, clear_accum=True)
                        # This one runs while dQ is on its way out.
                        _gemm(d_scores, q, dk)
                        if wanted == "qkv":
                            multiply(dq, unit)
                            rows = queries.own_rows(row * tile.queries, tile.queries)
                            T.atomic_add(dQ[b, h, rows, columns_of(dq)], dq)
                multiply(dk, scale * unit)
                multiply(dv, 2.0 ** -_gain(dtype) * gain)
                T.copy(dk, dK[b, k_head, keys.own_rows(own, tile.keys), columns_of(dk)])
                T.copy(dv, dV[b, k_head, keys.own_rows(own, tile.keys), columns_of(dv)])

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
