"""Attention in which all heads share one latent vector for each token, as both key and value."""

# A kernel's annotations are values, which mypy cannot read as types.
# mypy: disable-error-code="valid-type"

from typing import Any, NamedTuple

import torch

import tegula.language as T
from tegula._compiler.chips import CHIPS
from tegula._compiler.targets import is_amd
from tegula.ops import _online_softmax as softmax
from tegula.ops._autocast import lower_precision
from tegula.ops._checks import HALVES, check_dtype, check_int, check_shape, check_tensors
from tegula.ops._index_checks import check_pages
from tegula.ops._launch import chip_of, kernels, processors
from tegula.ops._operands import aligned_rows
from tegula.ops._operation import has_data, operation
from tegula.ops._sequences import Tiling, clear_from, columns_of, flat, round_up
from tegula.ops._splits import Results, count_splits, parts_type, summarize, summary_type
from tegula.ops._tiles import strided

_WIDEST_VALUE, _WIDEST_REST = 512, 64
#: A block with fewer keys would spend more on its query and its partial result than on them.
_FEWEST_KEYS = 256


class Problem(NamedTuple):
    """All that the kernels are compiled for."""

    dtype: torch.dtype
    width: int
    value_width: int
    page_size: int
    #: Whether the table lists single keys, some of them invalid, and no lengths are given.
    is_gathered: bool


def mla_decode(
    q: torch.Tensor,
    cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    *,
    value_width: int = 512,
    scale: float | None = None,
    return_lse: bool = False,
) -> Any:
    """One step of multi-head latent attention: `q` of [batch, heads, width] over a paged cache.

    `cache` is [pages, page size, width]. Sequence `b` has `lengths[b]` tokens, in the pages that
    `page_table[b]` lists; both are int32. A token is a key, and its first `value_width` elements
    are its value. `scale` and `return_lse` are as in `attention`.
    """
    out, lse = _mla_decode(q, cache, page_table, lengths, value_width, scale)
    return (out, lse) if return_lse else out


@operation(autocast=lower_precision("q"))
def _mla_decode(
    q: torch.Tensor,
    cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    value_width: int = 512,
    scale: float | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    op = "mla_decode"
    check_tensors(op, q=q, cache=cache, page_table=page_table, lengths=lengths)
    _check_queries(op, q, value_width)
    check_shape(op, "cache", cache, ("pages", "page size", q.shape[2]))
    check_shape(op, "page_table", page_table, (q.shape[0], "pages of a sequence"))
    check_shape(op, "lengths", lengths, [q.shape[0]])
    check_dtype(op, "cache", cache.dtype, [q.dtype])
    check_dtype(op, "page_table", page_table.dtype, [torch.int32])
    check_dtype(op, "lengths", lengths.dtype, [torch.int32])
    check_pages(op, page_table, lengths, *cache.shape[:2])
    problem = Problem(q.dtype, q.shape[2], value_width, cache.shape[1], is_gathered=False)
    scale = softmax.checked_scale(op, scale, problem.width)
    return _attend(q, cache, page_table, lengths, scale, problem)


def gathered_attention(
    q: torch.Tensor,
    latents: torch.Tensor,
    indices: torch.Tensor,
    *,
    value_width: int = 512,
    scale: float | None = None,
    return_lse: bool = False,
) -> Any:
    """Each query of [queries, heads, width] attends to its own choice of `latents`, [keys, width].

    `indices` is int32 [queries, count]. An index outside `latents`, such as -1, is skipped, and
    one that is repeated counts each time. The other arguments are as in `mla_decode`.
    """
    out, lse = _gathered_attention(q, latents, indices, value_width, scale)
    return (out, lse) if return_lse else out


@operation(autocast=lower_precision("q"))
def _gathered_attention(
    q: torch.Tensor,
    latents: torch.Tensor,
    indices: torch.Tensor,
    value_width: int = 512,
    scale: float | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    op = "gathered_attention"
    check_tensors(op, q=q, latents=latents, indices=indices)
    _check_queries(op, q, value_width)
    check_shape(op, "latents", latents, ("keys", q.shape[2]))
    check_shape(op, "indices", indices, (q.shape[0], "count"))
    check_dtype(op, "latents", latents.dtype, [q.dtype])
    check_dtype(op, "indices", indices.dtype, [torch.int32])
    problem = Problem(q.dtype, q.shape[2], value_width, page_size=1, is_gathered=True)
    scale = softmax.checked_scale(op, scale, problem.width)
    return _attend(q, latents[:, None], indices, indices.new_empty(q.shape[0]), scale, problem)


def _check_queries(op: str, q: torch.Tensor, value_width: int) -> None:
    check_shape(op, "q", q, ("queries", "heads", "width"))
    check_dtype(op, "q", q.dtype, HALVES)
    check_int(op, "value_width", value_width)
    if not 1 <= value_width <= _WIDEST_VALUE:
        raise ValueError(f"{op}: 'value_width' must be 1 to {_WIDEST_VALUE}, not {value_width}")
    if not 0 <= q.shape[2] - value_width <= _WIDEST_REST:
        raise ValueError(
            f"{op}: with a 'value_width' of {value_width}, 'q' must be {value_width} to "
            f"{value_width + _WIDEST_REST} wide, not {q.shape[2]}"
        )


def _attend(
    q: torch.Tensor,
    cache: torch.Tensor,
    table: torch.Tensor,
    lengths: torch.Tensor,
    scale: float,
    problem: Problem,
) -> tuple[torch.Tensor, torch.Tensor]:
    batch, heads, _ = q.shape
    out = q.new_empty(batch, heads, problem.value_width)
    lse = q.new_empty(batch, heads, dtype=torch.float32)
    if not has_data(q) or 0 in (q.numel(), cache.numel(), table.numel()):
        return out.zero_(), lse.fill_(-torch.inf)
    chip = chip_of(q)
    tile = tiling(chip, heads)
    blocks = batch * T.ceildiv(heads, tile.queries)
    keys = table.shape[1] * problem.page_size
    results = Results.of(out, lse, count_splits(blocks, keys, processors(q.device), _FEWEST_KEYS))
    inputs = aligned_rows(q), aligned_rows(cache), flat(table), flat(lengths)
    attend(chip, problem, tile)(*inputs, *results, table.shape[1], scale)
    results.combine(lse, scale)
    return out, lse


def tiling(chip: str, heads: int) -> Tiling:
    """The rows of a tile are the heads of one query."""
    if chip == "cpu":
        return Tiling(16, 64, 1, 128)
    is_roomy = CHIPS[chip].shared_bytes >= 160 * 1024
    if is_amd(chip):
        return Tiling(16, 32 if is_roomy else 16, 2, 256)
    if CHIPS[chip].has("wgmma"):
        return Tiling(64, 64, 2, 256, period=8)
    return Tiling(16 if heads <= 16 else 32, 32 if is_roomy or heads <= 16 else 16, 2, 128)


@kernels(fast_math=True)
def attend(problem: Problem, tile: Tiling) -> Any:
    dtype, width, value_width, page_size, is_gathered = problem
    batch, heads, pages, splits = T.dynamic("batch, heads, pages, splits")
    # The columns that are only key, such as the rotary ones, have a tile of their own.
    split_at = round_up(value_width, 32)
    widths = [round_up(n, 32) for n in (split_at, width - split_at) if n > 0]

    @T.prim_func
    def latent_attention(
        Q: strided("q", (batch, heads, width), dtype),
        Cache: strided("cache", (pages, page_size, width), dtype),
        Table: T.Tensor(T.dynamic("entries", T.int64), T.int32),
        Lengths: T.Tensor(batch, T.int32),
        Out: T.Tensor((batch, heads, value_width), dtype),
        Parts: parts_type(splits, value_width),
        Summary: summary_type(),
        listed: T.int32,
        scale: T.float32,
    ) -> None:
        head_tiles = T.ceildiv(heads, tile.queries)
        with T.Kernel(batch * splits * head_tiles, threads=tile.threads) as block:
            qs = [T.alloc_shared((tile.queries, n), dtype) for n in widths]
            ks = [T.alloc_shared((tile.keys, n), dtype) for n in widths]
            scores = T.alloc_fragment((tile.queries, tile.keys), T.float32)
            weights = T.alloc_fragment(scores.shape, dtype)

            part, head = block // head_tiles, block % head_tiles * tile.queries
            b, split = part // splits, part % splits
            own_heads = slice(head, head + tile.queries)
            length = listed if is_gathered else T.max(Lengths[b], 0)
            steps = T.ceildiv(length, tile.keys)
            share = T.ceildiv(steps, splits)

            def page_of(key: Any) -> Any:
                return Table[T.int64(b) * listed + T.int32(key // page_size)]

            for q, column in zip(qs, (0, split_at), strict=False):
                T.copy(Q[b, head, column], q)
            running = softmax.start(tile.queries, split_at, scale, tile.period)
            end = T.min((split + 1) * share, steps)
            for step in T.Pipelined(split * share, end, num_stages=tile.stages):
                key = step * tile.keys
                for k, column in zip(ks, (0, split_at), strict=False):
                    if page_size % tile.keys == 0:
                        T.copy(Cache[page_of(key), key % page_size, column], k)
                    else:
                        for i, j in T.Parallel(*k.shape):
                            slot, is_used = (key + i) % page_size, key + i < length
                            k[i, j] = Cache[page_of(key + i), slot, column + j] if is_used else 0
                if page_size % tile.keys == 0:
                    clear_from(ks[0], length - key)

                for q, k in zip(qs, ks, strict=True):
                    T.gemm(q, k, scores, transpose_B=True, clear_accum=q is qs[0])
                if is_gathered or key + tile.keys > length:
                    for i, j in T.Parallel(*scores.shape):
                        is_valid = 0 <= page_of(key + j) < pages if is_gathered else True
                        if key + j >= length or not is_valid:
                            scores[i, j] = -T.infinity(T.float32)
                softmax.weigh(running, scores, weights)
                T.gemm(weights, ks[0], running.sums)

            out = softmax.finish(running)
            if splits == 1:
                T.copy(out, Out[b, own_heads, columns_of(out)])
            else:
                T.copy(out, Parts[b, split, own_heads, columns_of(out)])
            for i in T.Parallel(tile.queries):
                if head + i < heads:
                    summarize(Summary, T.int64(part) * heads + head + i, running, i, splits)

    return latent_attention
