"""Attention in plain torch. In float64 these are the references, and in bfloat16 the peers."""

import torch
from torch import Tensor

_QUERIES_AT_ONCE = 4096


def exact_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    d_out: Tensor | None = None,
    window: int | None = None,
    cap: float | None = None,
) -> list[Tensor]:
    """The output, or the three gradients if `d_out` is given. Takes part of a head at a time."""
    exact = [x.detach().double().flatten(0, -3) for x in (q, k, v)]
    out, gradients = torch.empty_like(exact[2]), [torch.zeros_like(x) for x in exact]
    position = torch.arange(q.shape[-2], device=q.device)
    for head in range(len(out)):
        inputs = [x[head].requires_grad_(d_out is not None) for x in exact]
        for first in range(0, len(position), _QUERIES_AT_ONCE):
            rows = slice(first, first + _QUERIES_AT_ONCE)
            scores = inputs[0][rows] * q.shape[-1] ** -0.5 @ inputs[1].T
            if cap:
                scores = cap * (scores / cap).tanh()
            if window:
                scores = scores.masked_fill(position[rows, None] - window >= position, -torch.inf)
            if causal:
                scores = scores.masked_fill(position[rows, None] < position, -torch.inf)
            part = scores.softmax(-1) @ inputs[2]
            out[head, rows] = part.detach()
            if d_out is not None:
                part.backward(d_out.flatten(0, -3)[head, rows].double())
        if d_out is not None:
            for gradient, x in zip(gradients, inputs, strict=True):
                gradient[head] = x.grad
    return [x.view(q.shape) for x in ([out] if d_out is None else gradients)]


def latent_attention(q: Tensor, cache: Tensor, table: Tensor) -> Tensor:
    """Every query attends to all of the pages, or single keys, that its row of `table` lists."""
    keys = cache[table].flatten(1, -2).to(q.dtype)
    return (q * q.shape[-1] ** -0.5 @ keys.mT).softmax(-1) @ keys[..., :512]


def linear_attention(q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, chunk: int) -> Tensor:
    """The chunked form, for one group."""
    q, k, v, log_decay = (x.unflatten(2, (-1, chunk)) for x in (q, k, v, log_decay))
    decay = log_decay.cumsum(-1)[..., None]
    whole = decay[..., -1:, :]
    additions = k.mT @ (v * (whole - decay).exp().to(v.dtype))
    states = torch.zeros_like(additions, dtype=decay.dtype)
    for n in range(1, states.shape[2]):
        states[:, :, n] = states[:, :, n - 1] * whole[:, :, n - 1].exp() + additions[:, :, n - 1]
    weights = (decay - decay.mT).exp_().to(v.dtype).tril_().mul_(q @ k.mT)
    return (weights @ v + q @ states.to(v.dtype) * decay.exp().to(v.dtype)).flatten(2, 3)
