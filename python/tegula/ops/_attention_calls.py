"""Checks the arguments of attention, and launches the kernels of its two passes."""

from typing import NamedTuple

import torch

from tegula.ops import _attention_backward, _attention_forward
from tegula.ops import _attention_fp8 as fp8
from tegula.ops._attention_backward import STATISTICS
from tegula.ops._attention_forward import PLANES, Problem
from tegula.ops._attention_mask import compact, surveyed
from tegula.ops._attention_scores import Features
from tegula.ops._checks import HALVES, INT32_MAX, check_count, check_dtype, check_fraction
from tegula.ops._launch import chip_of
from tegula.ops._online_softmax import checked_scale
from tegula.ops._operands import aligned_matrices, unbroadcast
from tegula.ops._operation import has_data
from tegula.ops._sequences import Tiling, count_tiles, empty_heads, flat

WIDEST = 256


class Call(NamedTuple):
    problem: Problem
    #: The last parameters of the kernels: the window, the scale, the soft cap and the dropout.
    scalars: tuple[int, float, float, float]
    offsets: tuple[torch.Tensor, torch.Tensor] | None
    mask: torch.Tensor | None
    seed: torch.Tensor | None

    def is_empty(self, q: torch.Tensor, k: torch.Tensor) -> bool:
        return 0 in (q.numel(), k.numel()) or bool(self.offsets and len(self.offsets[0]) == 1)

    def tables(
        self, q: torch.Tensor, k: torch.Tensor, tile: Tiling, records: torch.Tensor | None
    ) -> list[torch.Tensor]:
        """The kernels' parameters for both offsets, the mask, its survey and the seed."""
        mask, keys = self.mask, k.shape[2]
        if mask is not None and records is None:
            records = surveyed(unbroadcast(mask, mask.dim() - 2), q.shape[2], keys, tile)
        added = compact(mask, keys) if mask is not None and mask.dtype != torch.bool else None
        offsets = map(flat, self.offsets) if self.offsets else (None, None)
        unused = q.new_empty(1, dtype=torch.int32)
        seeds = None if self.seed is None else flat(self.seed)
        return [unused if x is None else x for x in (*offsets, added, records, seeds)]


class Options(NamedTuple):
    causal: bool = False
    scale: float | None = None
    window: int | None = None
    softcap: float | None = None
    dropout: float = 0.0
    seed: torch.Tensor | None = None
    mask: torch.Tensor | None = None

    def call(
        self,
        op: str,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        offsets: tuple[torch.Tensor, torch.Tensor] | None = None,
        allows_fp8: bool = False,
    ) -> Call:
        """Checks all but the shapes of `q`, `k` and `v`: [batch, heads, length, width]."""
        causal, scale, window, softcap, dropout, seed, mask = self
        check_dtype(op, "q", q.dtype, (*HALVES, torch.float32, *[fp8.E4M3] * allows_fp8))
        check_dtype(op, "k", k.dtype, [q.dtype])
        check_dtype(op, "v", v.dtype, [q.dtype])
        if not isinstance(causal, bool):
            raise TypeError(f"{op}: 'causal' must be a bool, not {type(causal).__name__}")
        for name, x in (("q", q), ("v", v)):
            if not 1 <= x.shape[3] <= WIDEST:
                raise ValueError(f"{op}: '{name}' must be 1 to {WIDEST} wide, not {x.shape[3]}")
        heads, k_heads = q.shape[1], k.shape[1]
        group = heads // max(k_heads, 1)
        if group * k_heads != heads:
            raise ValueError(
                f"{op}: the {heads} heads of 'q' are no multiple of the {k_heads} of 'k'"
            )
        if window is not None:
            check_count(op, "window", window, 1)
        if mask is not None:
            _check_mask(op, mask, (*q.shape[:3], k.shape[2]))
        check_fraction(op, "dropout", dropout)
        scalars = (
            0 if window is None else torch.sym_min(window, INT32_MAX),
            checked_scale(op, scale, q.shape[3]),
            checked_scale(op, softcap, 1, "softcap"),
            dropout,
        )
        mask_dtype = None if mask is None else mask.dtype
        features = Features(window is not None, softcap is not None, mask_dtype, seed is not None)
        widths = q.shape[3], v.shape[3]
        problem = Problem(q.dtype, *widths, group, causal, offsets is not None, features)
        return Call(problem, scalars, offsets, mask, seed)


def _check_mask(op: str, mask: torch.Tensor, shape: tuple[int, ...]) -> None:
    check_dtype(op, "mask", mask.dtype, (torch.bool, *HALVES, torch.float32))
    pairs = zip(reversed(mask.shape), reversed(shape), strict=False)
    if mask.dim() > len(shape) or any(size != whole and size != 1 for size, whole in pairs):
        raise ValueError(
            f"{op}: 'mask' must broadcast to [batch, heads, queries, keys], which is "
            f"{list(shape)}, but is {list(mask.shape)}"
        )


def forward(
    call: Call,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    records: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The result and its summary. A caller may have surveyed the mask, or allocated the result."""
    problem = call.problem
    if out is None:
        out = empty_heads(q, problem.value_width, fp8.result_type(q.dtype))
    summary = q.new_empty(len(PLANES), *q.shape[:3], dtype=torch.float32)
    if not has_data(q):
        return out, summary
    if call.is_empty(q, k):
        return out.zero_(), summary.fill_(-torch.inf)
    chip = chip_of(q)
    if call.offsets:
        clear = _attention_forward.clear_outside(chip, problem.dtype, problem.value_width)
        clear(flat(call.offsets[0]), out, summary[:, 0])
    if problem.dtype == fp8.E4M3:
        if fp8.suits(chip, problem.value_width) and not problem.features.dropout:
            v = fp8.arranged(chip, v)
        else:
            q, k, v = (unbroadcast(x, 2).to(out.dtype) for x in (q, k, v))
            problem = problem._replace(dtype=out.dtype)
    tile = _attention_forward.tiling(chip, problem)
    inputs = *map(aligned_matrices, (q, k, v)), *call.tables(q, k, tile, records)
    _attention_forward.forward(chip, problem, tile)(*inputs, out, summary.view(-1), *call.scalars)
    return out, summary


def backward(
    call: Call,
    d_out: torch.Tensor,
    d_lse: torch.Tensor,
    out: torch.Tensor,
    summary: torch.Tensor,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    records: torch.Tensor | None = None,
    results: tuple[torch.Tensor, ...] | None = None,
) -> tuple[torch.Tensor, ...]:
    """The gradients of `q`, `k` and `v`. The last two arguments are as in `forward`."""
    dq, dk, dv = results or (empty_heads(x, x.shape[3]) for x in (q, k, v))
    if not has_data(q):
        return dq, dk, dv
    problem, chip, (_, scale, softcap, _) = call.problem, chip_of(q), call.scalars
    dq_sums = torch.zeros_like(dq, dtype=torch.float32)
    is_empty = call.is_empty(q, k)
    if is_empty or call.offsets:
        dk.zero_()
        dv.zero_()
    if not is_empty:
        tile = _attention_backward.tiling(chip, problem)
        tables = call.tables(q, k, tile, records)
        tiles = count_tiles(q.shape[2], tables[0], tile.queries, problem.is_packed)
        statistics = dq_sums.new_empty(*dq.shape[:2], tiles, len(STATISTICS), tile.queries)
        bounds = dq_sums.new_empty(2 * dk.shape[0] * dk.shape[1] * len(tables[0]))
        if problem.dtype == torch.float16:
            bounds.zero_()
        q, k, v, d_out = map(aligned_matrices, (q, k, v, d_out))
        of_rows = out, d_out, flat(summary), flat(d_lse), *tables[:2]
        _attention_backward.statistics(chip, problem, tile.queries)(
            *of_rows, statistics, bounds, k.shape[2], problem.features.softmax_scale(scale, softcap)
        )
        for wanted in ("kv", "q") if torch.are_deterministic_algorithms_enabled() else ("qkv",):
            _attention_backward.backward(chip, problem, tile, wanted)(
                q, k, v, d_out, statistics, bounds, *tables, dq_sums, dk, dv, *call.scalars
            )
    if dq.numel():
        # The two have the same order in memory.
        sums, scaled = (x.as_strided([x.numel()], [1]) for x in (dq_sums, dq))
        _attention_backward.scale_sums(chip, dq.dtype)(sums, scaled, scale)
    return dq, dk, dv
