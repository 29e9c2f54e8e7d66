"""The operations' counts for `FlopCounterMode`. As in torch, only products count, masked or not."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from tegula.ops._operation import has_data, named_arguments


def _scores(a: Any) -> int:
    """How many there are, in all heads."""
    if getattr(a, "q_offsets", None) is None:
        return math.prod(a.q.shape[:3]) * a.k.shape[2]
    if not has_data(a.q_offsets):
        return math.prod(a.q.shape[:2]) * a.k.shape[0]
    return a.q.shape[1] * int((a.q_offsets.diff().long() * a.k_offsets.diff()).sum())


def _cached_scores(a: Any, cache: torch.Tensor) -> int:
    room = a.page_table.numel() * cache.shape[1]
    return math.prod(a.q.shape[1:-1]) * (int(a.lengths.sum()) if has_data(a.lengths) else room)


def _convolution(a: Any, out: torch.Tensor) -> int:
    return out.numel() * math.prod(a.weight.shape[1:])


#: The multiply-adds, from the arguments by name and the result.
_PRODUCTS: dict[str, Callable[[Any, Any], int]] = {
    **dict.fromkeys(
        ("matmul", "grouped_matmul", "blockwise_matmul"), lambda a, out: out.numel() * a.a.shape[-1]
    ),
    "grouped_outer_products": lambda a, _: a.left.numel() * a.right.shape[1],
    "int4_linear": lambda a, out: out.numel() * a.input.shape[-1],
    "conv2d": _convolution,
    "conv2d_gradient": lambda a, _: _convolution(a, a.dy),
    **dict.fromkeys(
        ("attention", "packed_attention"), lambda a, _: _scores(a) * (a.q.shape[-1] + a.v.shape[-1])
    ),
    "attention_gradients": lambda a, _: _scores(a) * (3 * a.q.shape[-1] + 2 * a.v.shape[-1]),
    "paged_attention": lambda a, _: (
        _cached_scores(a, a.k_cache) * (a.q.shape[-1] + a.v_cache.shape[-1])
    ),
    "mla_decode": lambda a, _: _cached_scores(a, a.cache) * (a.q.shape[-1] + a.value_width),
    "gathered_attention": lambda a, _: (
        a.indices.numel() * a.q.shape[1] * (a.q.shape[-1] + a.value_width)
    ),
    "linear_attention": lambda a, _: 2 * a.v.numel() * a.q.shape[-1],
    "linear_cross_entropy": lambda a, _: (
        a.input.numel() * a.weight.shape[0] * (1 + a.with_input + a.with_weight)
    ),
    "mhc_pre": lambda a, _: a.residual.numel() * (a.weight.shape[0] + 1),
    "mhc_post": lambda a, _: a.residual.numel() * a.residual.shape[-2],
}


def _register(name: str, count: Callable[[Any, Any], int]) -> None:
    packet = getattr(torch.ops.tegula, name)

    @register_flop_formula(packet, get_raw=True)
    def formula(*args: Any, out_val: Any = None, **kwargs: Any) -> int:
        named = named_arguments(packet.default, args) | kwargs
        return 2 * count(SimpleNamespace(**named), out_val)


def register() -> None:
    for name, count in _PRODUCTS.items():
        _register(name, count)
