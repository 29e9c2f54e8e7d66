"""Attention on batches and on packed sequences, with its gradient."""

from typing import Any

import torch

from tegula.ops import _attention_backward, _attention_forward
from tegula.ops import _attention_fp8 as fp8
from tegula.ops._attention_backward import STATISTICS
from tegula.ops._attention_forward import LSE, PLANES, Problem
from tegula.ops._checks import HALVES, check_dtype, check_shape, check_tensors
from tegula.ops._index_checks import check_offsets
from tegula.ops._launch import chip_of
from tegula.ops._online_softmax import checked_scale
from tegula.ops._operands import aligned_matrices, unbroadcast
from tegula.ops._operation import has_data, no_second_derivative, operation
from tegula.ops._sequences import count_tiles, empty_heads, flat

_WIDEST = 256


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool = False,
    *,
    scale: float | None = None,
    return_lse: bool = False,
) -> Any:
    """softmax(scale * q @ k.T) @ v, on tensors of [batch, heads, length, width].

    Consecutive heads of `q` may share a head of `k` and `v`. If `causal`, the last query sees every
    key, and each earlier one a key fewer. A query that sees no key gives zeros. `scale` defaults to
    1 / sqrt(width). With `return_lse` the result is a pair, whose second part is the float32
    log-sum-exp of each query's scaled scores. Inputs in e4m3 give bfloat16, and have no gradient.
    """
    out, summary = _attention(q, k, v, causal, scale)
    return (out, summary[LSE]) if return_lse else out


def packed_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    q_offsets: torch.Tensor,
    k_offsets: torch.Tensor,
    causal: bool = False,
    *,
    scale: float | None = None,
    return_lse: bool = False,
) -> Any:
    """`attention` on sequences that lie end to end in tensors of [tokens, heads, width].

    Sequence `s` has the queries from `q_offsets[s]` up to `q_offsets[s + 1]`, and its keys
    likewise. Offsets are int32 and never decrease. Queries outside every sequence give zeros.
    """
    out, summary = _packed_attention(q, k, v, q_offsets, k_offsets, causal, scale)
    return (out, summary[LSE]) if return_lse else out


def _gradients(_: set[str], *results: torch.Tensor, **arguments: Any) -> dict[str, Any]:
    return dict(zip("qkv", _attention_gradients(*results, **arguments), strict=True))


@operation(_gradients)
def _attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool = False,
    scale: float | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    op = "attention"
    check_tensors(op, q=q, k=k, v=v)
    check_shape(op, "q", q, ("batch", "heads", "queries", "width"))
    check_shape(op, "k", k, (q.shape[0], "key heads", "keys", q.shape[3]))
    check_shape(op, "v", v, (*k.shape[:3], "value width"))
    problem = _problem(op, q, k, v, causal, is_packed=False, allows_fp8=True)
    unused = q.new_empty(1, dtype=torch.int32)
    return _forward(q, k, v, unused, unused, checked_scale(op, scale, problem.width), problem)


@operation(_gradients)
def _packed_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    q_offsets: torch.Tensor,
    k_offsets: torch.Tensor,
    causal: bool = False,
    scale: float | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    op = "packed_attention"
    check_tensors(op, q=q, k=k, v=v, q_offsets=q_offsets, k_offsets=k_offsets)
    check_shape(op, "q", q, ("queries", "heads", "width"))
    check_shape(op, "k", k, ("keys", "key heads", q.shape[2]))
    check_shape(op, "v", v, (*k.shape[:2], "value width"))
    _check_offsets(op, "q_offsets", q_offsets, "sequences + 1")
    _check_offsets(op, "k_offsets", k_offsets, q_offsets.shape[0])
    check_offsets(op, q_offsets=(q_offsets, q.shape[0]), k_offsets=(k_offsets, k.shape[0]))
    q, k, v = map(_as_batch, (q, k, v))
    problem = _problem(op, q, k, v, causal, is_packed=True)
    out, summary = _forward(
        q, k, v, q_offsets, k_offsets, checked_scale(op, scale, q.shape[3]), problem
    )
    return _as_packed(out), summary[:, 0].mT


def _as_batch(packed: torch.Tensor) -> torch.Tensor:
    return packed.transpose(0, 1)[None]


def _as_packed(batch: torch.Tensor) -> torch.Tensor:
    return batch[0].transpose(0, 1)


def _check_offsets(op: str, name: str, offsets: torch.Tensor, count: int | str) -> None:
    check_dtype(op, name, offsets.dtype, [torch.int32])
    check_shape(op, name, offsets, [count])
    if offsets.shape[0] == 0:
        raise ValueError(f"{op}: '{name}' is empty; it needs one entry more than the sequences")


def _problem(
    op: str,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool,
    is_packed: bool,
    allows_fp8: bool = False,
) -> Problem:
    check_dtype(op, "q", q.dtype, (*HALVES, torch.float32, *[fp8.E4M3] * allows_fp8))
    check_dtype(op, "k", k.dtype, [q.dtype])
    check_dtype(op, "v", v.dtype, [q.dtype])
    if not isinstance(causal, bool):
        raise TypeError(f"{op}: 'causal' must be a bool, not {type(causal).__name__}")
    for name, x in (("q", q), ("v", v)):
        if not 1 <= x.shape[3] <= _WIDEST:
            raise ValueError(f"{op}: '{name}' must be 1 to {_WIDEST} wide, not {x.shape[3]}")
    heads, k_heads = q.shape[1], k.shape[1]
    group = heads // max(k_heads, 1)
    if group * k_heads != heads:
        raise ValueError(f"{op}: the {heads} heads of 'q' are no multiple of the {k_heads} of 'k'")
    return Problem(q.dtype, q.shape[3], v.shape[3], group, causal, is_packed)


def _forward(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    q_offsets: torch.Tensor,
    k_offsets: torch.Tensor,
    scale: float,
    problem: Problem,
) -> tuple[torch.Tensor, torch.Tensor]:
    out = empty_heads(q, problem.value_width, fp8.result_type(q.dtype))
    summary = q.new_empty(len(PLANES), *q.shape[:3], dtype=torch.float32)
    if not has_data(q):
        return out, summary
    if _is_empty(q, k, q_offsets, problem):
        return out.zero_(), summary.fill_(-torch.inf)
    chip, offsets = chip_of(q), (flat(q_offsets), flat(k_offsets))
    if problem.is_packed:
        clear = _attention_forward.clear_outside(chip, problem.dtype, problem.value_width)
        clear(offsets[0], out, summary[:, 0])
    if problem.dtype == fp8.E4M3 and fp8.suits(chip, problem.value_width):
        v = fp8.arranged(chip, v)
    elif problem.dtype == fp8.E4M3:
        q, k, v = (unbroadcast(x, 2).to(out.dtype) for x in (q, k, v))
        problem = problem._replace(dtype=out.dtype)
    kernel = _attention_forward.forward(chip, problem, _attention_forward.tiling(chip, problem))
    kernel(*map(aligned_matrices, (q, k, v)), *offsets, out, summary.view(-1), scale)
    return out, summary


def _is_empty(q: torch.Tensor, k: torch.Tensor, offsets: torch.Tensor, problem: Problem) -> bool:
    return q.numel() == 0 or k.numel() == 0 or (problem.is_packed and len(offsets) == 1)


@operation(no_second_derivative)
def _attention_gradients(
    d_out: torch.Tensor,
    d_summary: torch.Tensor,
    out: torch.Tensor,
    summary: torch.Tensor,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    q_offsets: torch.Tensor | None = None,
    k_offsets: torch.Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    is_packed = q_offsets is not None
    if q_offsets is None or k_offsets is None:
        q_offsets = k_offsets = q.new_empty(1, dtype=torch.int32)
    else:
        d_out, out, q, k, v = map(_as_batch, (d_out, out, q, k, v))
        d_summary, summary = d_summary.mT, summary.mT
    dq, dk, dv = (empty_heads(x, x.shape[3]) for x in (q, k, v))
    if has_data(q):
        problem, chip = _problem("attention", q, k, v, causal, is_packed), chip_of(q)
        scale = checked_scale("attention", scale, problem.width)
        dq_sums = torch.zeros_like(dq, dtype=torch.float32)
        is_empty = _is_empty(q, k, q_offsets, problem)
        if is_empty or is_packed:
            dk.zero_()
            dv.zero_()
        if not is_empty:
            q, k, v, d_out = map(aligned_matrices, (q, k, v, d_out))
            offsets = flat(q_offsets), flat(k_offsets)
            tile = _attention_backward.tiling(chip, problem)
            tiles = count_tiles(q.shape[2], q_offsets, tile.queries, is_packed)
            statistics = dq_sums.new_empty(*dq.shape[:2], tiles, len(STATISTICS), tile.queries)
            bounds = dq_sums.new_empty(2 * dk.shape[0] * dk.shape[1] * len(q_offsets))
            if problem.dtype == torch.float16:
                bounds.zero_()
            of_rows = out, d_out, flat(summary), flat(d_summary[LSE])
            _attention_backward.statistics(chip, problem, tile.queries)(
                *of_rows, *offsets, statistics, bounds, k.shape[2], scale
            )
            for wanted in ("kv", "q") if torch.are_deterministic_algorithms_enabled() else ("qkv",):
                _attention_backward.backward(chip, problem, tile, wanted)(
                    q, k, v, d_out, statistics, bounds, *offsets, dq_sums, dk, dv, scale
                )
        if dq.numel():
            # The two have the same order in memory.
            sums, scaled = (x.as_strided([x.numel()], [1]) for x in (dq_sums, dq))
            _attention_backward.scale_sums(chip, dq.dtype)(sums, scaled, scale)
    return (_as_packed(dq), _as_packed(dk), _as_packed(dv)) if is_packed else (dq, dk, dv)
