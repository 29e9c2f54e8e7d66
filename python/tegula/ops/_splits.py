"""Where the queries are too few to fill a GPU, several blocks share each one's keys."""

# A kernel's annotations are values, which mypy cannot read as types.
# mypy: disable-error-code="valid-type"

from typing import Any, NamedTuple

import torch

import tegula.language as T
from tegula.ops import _online_softmax as softmax
from tegula.ops._launch import chip_of, kernels
from tegula.ops._sequences import round_up

#: The parts that are loaded together. One at a time, each would wait for memory.
_AT_ONCE = 16


def count_splits(blocks: int, keys: int, at_once: int, fewest_keys: int) -> int:
    """Among how many blocks to share a query's keys, so that the last wave is not left idle.

    A block spends as much on its query and its partial result as on `fewest_keys`.
    """

    def time(splits: int) -> float:
        return T.ceildiv(blocks * splits, at_once) * (keys / splits + fewest_keys)

    most = min(T.ceildiv(keys, fewest_keys), T.ceildiv(2 * at_once, blocks) + 1)
    return min(range(1, most + 1), key=time)


class Results(NamedTuple):
    """A kernel writes `out`, and the log-sum-exps to `summary`, if each query has one block.

    Otherwise each block's share goes to `parts`, and its highest score and log total to `summary`.
    """

    #: [batch, rows, width]
    out: torch.Tensor
    #: [batch, splits, rows, width]
    parts: torch.Tensor
    summary: torch.Tensor

    @staticmethod
    def of(out: torch.Tensor, lse: torch.Tensor, splits: int) -> "Results":
        batch, rows, width = out.shape
        if splits == 1:
            return Results(out, lse.new_empty(1, 1, 1, width), lse.view(-1))
        parts = lse.new_empty(batch, splits, rows, width)
        return Results(out, parts, lse.new_empty(2 * batch * splits * rows))

    def combine(self, lse: torch.Tensor, scale: float) -> None:
        out, parts, summary = self
        if parts.shape[1] > 1:
            _combine(chip_of(out), out.dtype, out.shape[2])(
                parts, summary, out, lse.view(-1), scale
            )


def parts_type(splits: Any, width: int) -> Any:
    return T.Tensor((T.dynamic("parts_batch"), splits, T.dynamic("parts_rows"), width), T.float32)


def summary_type() -> Any:
    return T.Tensor(T.dynamic("summary", T.int64), T.float32)


@T.macro
def summarize(Summary: Any, at: Any, running: softmax.Running, row: Any, splits: Any) -> None:
    highest, log_total = running.highest[row], running.log_total(row)
    if splits == 1:
        Summary[at] = softmax.log_sum_exp(highest, log_total, running.scale)
    else:
        Summary[2 * at], Summary[2 * at + 1] = highest, log_total


@kernels(fast_math=True)
def _combine(dtype: torch.dtype, width: int) -> Any:
    """Averages the parts of each row, weighted by their totals."""
    batch, rows, splits = T.dynamic("batch, rows, splits")

    @T.prim_func
    def combine_splits(
        Parts: T.Tensor((batch, splits, rows, width), T.float32),
        Summary: summary_type(),
        Out: T.Tensor((batch, rows, width), dtype),
        Lse: T.Tensor(T.dynamic("lse"), T.float32),
        scale: T.float32,
    ) -> None:
        with T.Kernel(batch * rows, threads=128) as block:
            terms = T.alloc_fragment((_AT_ONCE, round_up(width, 32)), T.float32)
            sums = T.alloc_fragment(terms.shape[1], T.float32)
            b, row = block // rows, block % rows
            factor = scale * softmax.LOG2_E
            T.pdl_trigger()
            T.pdl_sync()
            T.clear(sums)
            peak, total = T.min_value(T.float32), T.float32(0)
            for first in range(0, splits, _AT_ONCE):
                T.copy(Parts[b, first : first + _AT_ONCE, row, 0 : terms.shape[1]], terms)

                def summary_of(n: Any, first: Any = first) -> tuple[Any, Any]:
                    at = T.int64(b * splits + T.min(first + n, splits - 1)) * rows + row
                    is_part = first + n < splits
                    log_total = T.Select(is_part, Summary[2 * at + 1], -T.infinity(T.float32))
                    return Summary[2 * at], log_total

                # Each thread reads them all, which spares the block two reductions.
                summaries, earlier = [summary_of(n) for n in tuple(range(_AT_ONCE))], peak
                for highest, _ in summaries:
                    peak = T.max(peak, highest)
                decay = T.exp2((earlier - peak) * factor)
                total *= decay
                for highest, log_total in summaries:
                    total += T.exp2((highest - peak) * factor + log_total)
                for n, j in T.Parallel(*terms.shape):
                    highest, log_total = summary_of(n)
                    terms[n, j] *= T.exp2((highest - peak) * factor + log_total)
                for j in T.Parallel(*sums.shape):
                    sums[j] *= decay
                T.reduce_sum(terms, sums, dim=0, clear=False)
            for j in T.Parallel(*sums.shape):
                Out[b, row, j] = 0 if total == 0 else sums[j] / total
            for i in T.Parallel(1):
                Lse[block + i] = softmax.log_sum_exp(peak, T.log2(total), scale)

    return combine_splits
