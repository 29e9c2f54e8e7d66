"""Attention on batches and on packed sequences, with its gradient."""

from typing import Any

import torch

from tegula.ops._attention_calls import Options, backward, forward
from tegula.ops._attention_forward import LSE
from tegula.ops._autocast import lower_precision
from tegula.ops._checks import check_dtype, check_shape, check_tensors
from tegula.ops._index_checks import check_offsets
from tegula.ops._operation import no_second_derivative, operation


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool = False,
    *,
    scale: float | None = None,
    mask: torch.Tensor | None = None,
    window: int | None = None,
    softcap: float | None = None,
    dropout: float = 0.0,
    return_lse: bool = False,
) -> Any:
    """softmax(scale * q @ k.T) @ v, on tensors of [batch, heads, length, width].

    Consecutive heads of `q` may share a head of `k` and `v`. The last query stands at the place of
    the last key. If `causal`, it sees no later key, and with a `window`, none that is so many
    places away or more. `softcap` turns a scaled score into `softcap * tanh(score / softcap)`.
    `mask` is then applied, and `dropout` to the weights, both as in torch. A query that sees no key
    gives zeros. `scale` defaults to 1 / sqrt(width). With `return_lse` the result is a pair, whose
    second part is the float32 log-sum-exp of each query's scores. Inputs in e4m3 give bfloat16, and
    have no gradient.
    """
    seed = _seeds(q, dropout)
    out, summary = _attention(q, k, v, causal, scale, window, softcap, dropout, seed, mask)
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
    window: int | None = None,
    softcap: float | None = None,
    dropout: float = 0.0,
    return_lse: bool = False,
) -> Any:
    """`attention` on sequences that lie end to end in tensors of [tokens, heads, width].

    Sequence `s` has the queries from `q_offsets[s]` up to `q_offsets[s + 1]`, and its keys
    likewise. Offsets are int32 and never decrease. Queries outside every sequence give zeros.
    """
    options = causal, scale, window, softcap, dropout, _seeds(q, dropout)
    out, summary = _packed_attention(q, k, v, q_offsets, k_offsets, *options)
    return (out, summary[LSE]) if return_lse else out


def _seeds(q: torch.Tensor, dropout: float) -> torch.Tensor | None:
    """One for each head of the batch, so that the shards of a DTensor differ.

    They are from torch's generator, so checkpointing draws the same again, and a CUDA graph others.
    """
    if not (isinstance(q, torch.Tensor) and dropout):
        return None
    heads = q.shape[:2] if q.dim() == 4 else (1, *q.shape[1:2])
    return torch.randint_like(q.new_empty(heads, dtype=torch.int64), 2**62)


def _gradients(wanted: set[str], *results: torch.Tensor, **arguments: Any) -> dict[str, Any]:
    if "mask" in wanted:
        raise NotImplementedError("attention has no gradient for 'mask'; detach it")
    return dict(zip("qkv", _attention_gradients(*results, **arguments), strict=True))


@operation(_gradients, lower_precision("q", "k", "v"))
def _attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    dropout: float = 0.0,
    seed: torch.Tensor | None = None,
    mask: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    op = "attention"
    check_tensors(op, "mask", q=q, k=k, v=v, mask=mask)
    check_shape(op, "q", q, ("batch", "heads", "queries", "width"))
    check_shape(op, "k", k, (q.shape[0], "key heads", "keys", q.shape[3]))
    check_shape(op, "v", v, (*k.shape[:3], "value width"))
    options = Options(causal, scale, window, softcap, dropout, seed, mask)
    return forward(options.call(op, q, k, v, allows_fp8=True), q, k, v)


@operation(_gradients, lower_precision("q", "k", "v"))
def _packed_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    q_offsets: torch.Tensor,
    k_offsets: torch.Tensor,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    dropout: float = 0.0,
    seed: torch.Tensor | None = None,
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
    options = Options(causal, scale, window, softcap, dropout, seed)
    out, summary = forward(options.call(op, q, k, v, (q_offsets, k_offsets)), q, k, v)
    return _as_packed(out), summary[:, 0].mT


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
    window: int | None = None,
    softcap: float | None = None,
    dropout: float = 0.0,
    seed: torch.Tensor | None = None,
    mask: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    offsets = None if q_offsets is None or k_offsets is None else (q_offsets, k_offsets)
    if offsets:
        d_out, out, q, k, v = map(_as_batch, (d_out, out, q, k, v))
        d_summary, summary = d_summary.mT, summary.mT
    options = Options(causal, scale, window, softcap, dropout, seed, mask)
    call = options.call("attention", q, k, v, offsets)
    dq, dk, dv = backward(call, d_out, d_summary[LSE], out, summary, q, k, v)
    return (_as_packed(dq), _as_packed(dk), _as_packed(dv)) if offsets else (dq, dk, dv)


def _as_batch(packed: torch.Tensor) -> torch.Tensor:
    return packed.transpose(0, 1)[None]


def _as_packed(batch: torch.Tensor) -> torch.Tensor:
    return batch[0].transpose(0, 1)


def _check_offsets(op: str, name: str, offsets: torch.Tensor, count: int | str) -> None:
    check_dtype(op, name, offsets.dtype, [torch.int32])
    check_shape(op, name, offsets, [count])
    if offsets.shape[0] == 0:
        raise ValueError(f"{op}: '{name}' is empty; it needs one entry more than the sequences")
