"""The backward pass of linear attention, which consists of three more scans.

The gradient of the state obeys the same recurrence, from the last step to the first:
`d_state[t] = exp(log_decay[t + 1]) * d_state[t + 1] + outer(q[t], d_out[t])`.
"""

from collections.abc import Callable
from typing import Any

import torch

Scan = Callable[..., tuple[torch.Tensor, torch.Tensor]]


def gradients(
    scan: Scan,
    widest: int,
    wanted: set[str],
    d_out: torch.Tensor,
    d_state: torch.Tensor,
    *_: torch.Tensor,
    **arguments: Any,
) -> dict[str, torch.Tensor | None]:
    q, k, v, log_decay, initial = map(arguments.get, ("q", "k", "v", "log_decay", "initial_state"))
    assert q is not None and k is not None and v is not None and log_decay is not None
    groups, heads = q.shape[1], v.shape[1]
    onward = torch.nn.functional.pad(log_decay, (0, 1))[..., 1:].flip(2)
    found = {}
    if wanted & {"v", "initial_state"}:
        dv, d_first = scan(k.flip(2), q.flip(2), d_out.flip(2), onward, d_state)
        found["v"] = dv.flip(2)
        found["initial_state"] = log_decay[..., :1].sum(-1).exp()[..., None, None] * d_first
    if not wanted & {"q", "k", "log_decay"}:
        return found

    # The decay's gradient is a long sum of terms that nearly cancel, which 16 bits would spoil.
    dtype = torch.float32 if "log_decay" in wanted else q.dtype
    q, k = (x.to(dtype).repeat_interleave(heads // max(groups, 1), 1) for x in (q, k))
    dq = dk = torch.zeros_like(q, dtype=torch.float32)
    through_last_state = log_decay.new_zeros(log_decay.shape[:2])
    # Here the values stand in the place of the keys, whose width is limited.
    for first in range(0, v.shape[3], widest):
        part = slice(first, first + widest)
        values, d_values = v[..., part].to(dtype), d_out[..., part].to(dtype)
        start = None if initial is None else initial[..., part].transpose(2, 3)
        end = d_state[..., part].transpose(2, 3)
        share, state = scan(d_values, values, k, log_decay, start)
        dq, through_last_state = dq + share, through_last_state + (end * state).sum((2, 3))
        dk = dk + scan(values.flip(2), d_values.flip(2), q.flip(2), onward, end)[0].flip(2)
    for name, gradient in (("q", dq), ("k", dk)):
        by_group = gradient.unflatten(1, (groups, heads // max(groups, 1)))
        found[name] = by_group.sum(2).to(arguments[name].dtype)
    if "log_decay" in wanted:
        later = (q * dq - k * dk).sum(-1).flip(2).cumsum(2).flip(2)
        d_log_decay = later + through_last_state[..., None]
        found["log_decay"] = d_log_decay.where(log_decay.exp() != 0, 0)
    return found
