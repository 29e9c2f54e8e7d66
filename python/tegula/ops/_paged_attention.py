"""Attention for a step of decoding: a few queries of each sequence, over a cache of its keys."""

# A kernel's annotations are values, which mypy cannot read as types.
# mypy: disable-error-code="valid-type"

from typing import Any

import torch

import tegula.language as T
from tegula._compiler.chips import CHIPS
from tegula.math import cdiv, next_power_of_2
from tegula.ops import _attention_scores as scored
from tegula.ops import _online_softmax as softmax
from tegula.ops._attention_calls import Call, Options
from tegula.ops._attention_forward import Problem
from tegula.ops._attention_mask import compact, compact_type
from tegula.ops._autocast import lower_precision
from tegula.ops._checks import check_dtype, check_shape, check_tensors
from tegula.ops._index_checks import check_pages
from tegula.ops._launch import chip_of, kernels, processors
from tegula.ops._operands import aligned_matrices, aligned_rows
from tegula.ops._operation import has_data, operation
from tegula.ops._sequences import Band, Tiling, flat, round_up
from tegula.ops._splits import Results, count_splits, parts_type, summarize, summary_type
from tegula.ops._tiles import entry, strided


def paged_attention(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    *,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    return_lse: bool = False,
) -> Any:
    """Causal `attention` of each sequence's last tokens, over caches that are kept in pages.

    `q` is [batch, heads, width], or [batch, queries, heads, width]. The caches are [pages, page
    size, key heads, width]. Sequence `b` has `lengths[b]` tokens, those of its queries included,
    in the pages that `page_table[b]` lists; both are int32.
    """
    out, lse = _paged_attention(q, k_cache, v_cache, page_table, lengths, scale, window, softcap)
    return (out, lse) if return_lse else out


@operation(autocast=lower_precision("q"))
def _paged_attention(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    op = "paged_attention"
    tensors = {"k_cache": k_cache, "v_cache": v_cache, "page_table": page_table, "lengths": lengths}
    check_tensors(op, q=q, **tensors)
    check_shape(op, "q", q, ("batch", *["queries"] * (q.dim() > 3), "heads", "width"))
    check_shape(op, "k_cache", k_cache, ("pages", "page size", "key heads", q.shape[-1]))
    check_shape(op, "v_cache", v_cache, (*k_cache.shape[:3], "value width"))
    check_shape(op, "page_table", page_table, (q.shape[0], "pages of a sequence"))
    check_shape(op, "lengths", lengths, [q.shape[0]])
    for name, tensor in tensors.items():
        check_dtype(op, name, tensor.dtype, [q.dtype if "cache" in name else torch.int32])
    rows, k, v = (x.transpose(1, 2) for x in (q if q.dim() > 3 else q[:, None], k_cache, v_cache))
    call = Options(True, scale, window, softcap).call(op, rows, k, v)
    check_pages(op, page_table, lengths, *k_cache.shape[:2])
    out, lse = decode(call, rows, k, v, pages=(page_table, lengths))
    return out.view(*q.shape[:-1], out.shape[-1]), lse.view(q.shape[:-1])


def decode(
    call: Call,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    pages: tuple[torch.Tensor, torch.Tensor] | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Tensors are [batch or pages, heads, length, width], and results [batch, queries, ...].

    Without a table and lengths as `pages`, each sequence has one whole page.
    """
    problem, (batch, heads, queries, _), (_, scale, softcap, _) = (
        call.problem,
        q.shape,
        call.scalars,
    )
    out = q.new_empty(batch, queries, heads, problem.value_width)
    lse = q.new_empty(batch, queries, heads, dtype=torch.float32)
    listed = pages[0].shape[1] if pages else 1
    if not has_data(q) or 0 in (q.numel(), k.numel(), listed):
        return out.zero_(), lse.fill_(-torch.inf)
    chip, unused = chip_of(q), q.new_empty(1, dtype=torch.int32)
    tile = _tiling(chip, problem)
    blocks = batch * k.shape[1] * cdiv(queries * problem.group, tile.queries)
    splits = count_splits(blocks, listed * k.shape[2], 2 * processors(q.device), tile.keys)
    results = Results.of(out.flatten(1, 2), lse, splits)
    caches = map(aligned_rows if pages else aligned_matrices, (k, v))
    tables = map(flat, pages) if pages else (unused, unused)
    mask = unused if call.mask is None else compact(call.mask, k.shape[2])
    _decode(chip, problem, k.shape[2] if pages else None, tile)(
        aligned_rows(q), *caches, *tables, mask, *results, listed, *call.scalars[:3]
    )
    results.combine(lse, problem.features.softmax_scale(scale, softcap))
    return out, lse


def _tiling(chip: str, problem: Problem) -> Tiling:
    """The rows of a tile are the queries of those heads that share a head of keys."""
    row_bytes = next_power_of_2(max(problem.width, problem.value_width)) * problem.dtype.itemsize
    room = 16384 if chip == "cpu" else min(16384, CHIPS[chip].shared_bytes // 8)
    return Tiling(16, min(128, max(16, room // row_bytes)), 2 if room >= 16 * row_bytes else 1, 128)


@kernels(fast_math=True)
def _decode(problem: Problem, page_size: int | None, tile: Tiling) -> Any:
    dtype, width, value_width, group, causal, _, features = problem
    batch, heads, queries, splits, rows = T.dynamic("batch, heads, queries, splits, rows")
    slots = page_size or T.dynamic("keys")

    def cache_type(name: str, columns: int) -> Any:
        return strided(name, (*T.dynamic(f"{name}_pages, {name}_heads"), slots, columns), dtype)

    @T.prim_func
    def decode_attention(
        Q: strided("q", (batch, heads, queries, width), dtype),
        K: cache_type("k", width),
        V: cache_type("v", value_width),
        Table: T.Tensor(T.dynamic("entries", T.int64), T.int32),
        Lengths: T.Tensor(T.dynamic("lengths"), T.int32),
        Mask: compact_type(features.mask) if features.mask else scored.unused_type("mask"),
        Out: T.Tensor((batch, rows, value_width), dtype),
        Parts: parts_type(splits, value_width),
        Summary: summary_type(),
        listed: T.int32,
        window: T.int32,
        scale: T.float32,
        softcap: T.float32,
    ) -> None:
        row_tiles, k_heads = T.ceildiv(queries * group, tile.queries), heads // group
        with T.Kernel(batch * splits * k_heads * row_tiles, threads=tile.threads) as block:
            q = T.alloc_shared((tile.queries, round_up(width, 32)), dtype)
            k = T.alloc_shared((tile.keys, q.shape[1]), dtype)
            v = T.alloc_shared((tile.keys, round_up(value_width, 32)), dtype)
            scores = T.alloc_fragment((tile.queries, tile.keys), T.float32)
            weights = T.alloc_fragment(scores.shape, dtype)

            rest, row_tile = divmod(block, row_tiles)
            part, k_head = divmod(rest, k_heads)
            b, split = divmod(part, splits)

            def head_and_query(i: Any) -> tuple[Any, Any]:
                query, member = divmod(row_tile * tile.queries + i, group)
                return k_head * group + member, query

            T.pdl_trigger()
            T.pdl_sync()
            length = T.max(Lengths[b], 0) if page_size else slots
            band = Band(queries, length, causal, window if features.window else None)
            scoring = scored.Scoring(features, dtype, None, Mask, None, None, scale, softcap, None)
            begin, end = band.first_key(0) // tile.keys, T.ceildiv(length, tile.keys)
            share = T.ceildiv(end - begin, splits)

            for i, j in T.Parallel(*q.shape):
                q[i, j] = Q[b, *head_and_query(i), j]
            running = softmax.start(tile.queries, v.shape[1], scoring.softmax_scale)
            first = begin + split * share
            for step in T.Pipelined(first, T.min(first + share, end), num_stages=tile.stages):
                key = step * tile.keys
                for Cache, cached in ((K, k), (V, v)):
                    if page_size:
                        # A page outside the window may have been given to another sequence.
                        for i, j in T.Parallel(*cached.shape):
                            page = Table[T.int64(b) * listed + T.int32((key + i) // page_size)]
                            is_used = band.first_key(0) <= key + i < length
                            slot = (key + i) % page_size
                            cached[i, j] = Cache[page, k_head, slot, j] if is_used else 0
                    else:
                        T.copy(Cache[*entry(Cache, b, k_head), key, 0], cached)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True, precision="tf32x3")
                for i, j in T.Parallel(*scores.shape):
                    head, query = head_and_query(i)
                    score = scoring.capped(scores[i, j]) if features.softcap else scores[i, j]
                    is_seen = T.And(
                        band.first_key(query) <= key + j, key + j < band.keys_end(query)
                    )
                    if features.mask:
                        entry_of_mask = Mask[*entry(Mask, b, head, query), key + j]
                        if features.adds_mask:
                            score = scored.add_mask(scoring.scaled(score), entry_of_mask)
                        else:
                            is_seen = T.And(is_seen, entry_of_mask)
                    scores[i, j] = T.Select(is_seen, score, -T.infinity(T.float32))
                softmax.weigh(running, scores, weights)
                T.gemm(weights, v, running.sums, precision="tf32x3")

            out = softmax.finish(running)
            for i, j in T.Parallel(*out.shape):
                head, query = head_and_query(i)
                if splits == 1:
                    Out[b, query * heads + head, j] = out[i, j]
                else:
                    Parts[b, split, query * heads + head, j] = out[i, j]
            for i in T.Parallel(tile.queries):
                head, query = head_and_query(i)
                if query < queries:
                    at = T.int64(part) * rows + query * heads + head
                    summarize(Summary, at, running, i, splits)

    return decode_attention
