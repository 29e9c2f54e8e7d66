"""How the operations act on DTensors. Placements that no rule lists are redistributed by torch."""

from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.experimental import register_sharding

from tegula.ops._operation import OPERATORS, named_arguments, sizes_of

#: The placements of the results, and those of the arguments that are not replicated.
Strategy = tuple[list[Any], dict[str, Any]]
#: Takes the arguments by name. A tensor has its whole `shape`, its `ndim` and its `mesh`.
Rule = Callable[[Any], Iterable[Strategy]]


def _along(dims: Iterable[int], results: int, *names: str) -> Iterator[Strategy]:
    for dim in dims:
        yield [Shard(dim)] * results, dict.fromkeys(names, Shard(dim))


def _all_but(tensor: Any, dim: int) -> list[int]:
    return [each for each in range(tensor.ndim) if each != dim % tensor.ndim]


def _divides(size: int, tensor: Any) -> bool:
    """Uneven shards would part a head of queries from its keys."""
    return bool(size % tensor.mesh.size() == 0)


def _followers(dim: int, like: Any, **others: Any) -> dict[str, Any]:
    """Those that broadcast to `like` are sharded with it, unless they only repeat along `dim`."""
    own = {name: dim - like.ndim + x.ndim for name, x in others.items() if x is not None}
    return {name: Shard(n) for name, n in own.items() if n >= 0 and others[name].shape[n] > 1}


def _matmul(x: Any) -> Iterator[Strategy]:
    a, b = x.a, x.b
    if a.ndim < 2 or b.ndim < 2:
        return
    rank = max(a.ndim, b.ndim)
    result = SimpleNamespace(ndim=rank)
    for dim in range(rank - 2):
        if operands := _followers(dim, result, a=a, b=b):
            yield [Shard(dim)], operands | _followers(dim, result, scale_a=x.scale_a)
    rows = _followers(rank - 2, result, scale_a=x.scale_a)
    yield [Shard(rank - 2)], {"a": Shard(a.ndim - 2)} | rows
    columns = _followers(rank - 1, result, scale_b=x.scale_b)
    yield [Shard(rank - 1)], {"b": Shard(b.ndim - 1), "bias": Shard(0)} | columns
    if x.activation is None:
        yield [Partial()], {"a": Shard(a.ndim - 1), "b": Shard(b.ndim - 2), "bias": Partial()}


def _norm(x: Any) -> Iterator[Strategy]:
    return _along(range(x.input.ndim - len(sizes_of(x.normalized_shape))), 1, "input")


def _norm_gradients(x: Any) -> Iterator[Strategy]:
    for dim in range(x.x.ndim - x.rank):
        yield [Shard(dim), Partial()], {"dy": Shard(dim), "x": Shard(dim)}


def _attention(x: Any) -> Iterator[Strategy]:
    """Also for the gradient, and for packed sequences, whose tensors are [tokens, heads, width]."""
    is_packed = x.q.ndim == 3
    for dim in (1,) if is_packed else (0, 1):
        if _divides(x.k.shape[dim], x.k):
            given = dict.fromkeys(("q", "k", "v", "seed", "out", "d_out"), Shard(dim))
            given |= dict.fromkeys(("summary", "d_summary"), Shard(dim + 1))
            given |= _followers(dim, x.q, mask=getattr(x, "mask", None))
            yield [Shard(dim)] * 3 if hasattr(x, "d_out") else [Shard(dim), Shard(dim + 1)], given


def _paged_attention(x: Any) -> Iterator[Strategy]:
    yield from _along([0], 2, "q", "page_table", "lengths")
    if _divides(x.k_cache.shape[2], x.q):
        heads = Shard(x.q.ndim - 2)
        yield [heads, heads], {"q": heads, "k_cache": Shard(2), "v_cache": Shard(2)}


def _linear_attention(x: Any) -> Iterator[Strategy]:
    names = "v", "log_decay", "initial_state"
    yield from _along([0, 1][: 1 + _divides(x.q.shape[1], x.q)], 2, "q", "k", *names)
    if x.q.shape[1] == 1:
        yield from _along([1], 2, *names)


def _rope(x: Any) -> Iterator[Strategy]:
    for dim in range(x.input.ndim - 1):
        yield [Shard(dim)], {"input": Shard(dim)} | _followers(dim, x.input, cos=x.cos, sin=x.sin)


def _conv2d_gradient(x: Any) -> Iterator[Strategy]:
    if x.input.ndim == 4:
        yield [Partial() if x.of == "weight" else Shard(0)], {"dy": Shard(0), "input": Shard(0)}


def _linear_cross_entropy(x: Any) -> Iterator[Strategy]:
    for dim in range(x.target.ndim):
        rows = Shard(dim)
        results = [Partial() if x.is_summed else rows, rows if x.with_input else Replicate()]
        yield [*results, Partial(), Partial()], dict.fromkeys(("input", "target", "scales"), rows)


def _rows(name: str, results: int, *others: str) -> Rule:
    """For one that takes the last dimension of `name` whole, and treats the others alike."""
    return lambda x: _along(range(getattr(x, name).ndim - 1), results, name, *others)


def _flip(x: Any) -> Iterator[Strategy]:
    flipped = {dim % x.self.ndim for dim in x.dims}
    return _along([dim for dim in range(x.self.ndim) if dim not in flipped], 1, "self")


def _losses(x: Any) -> Iterator[Strategy]:
    return _along([0][: x.input.ndim > 1], 1, "input", "target", "d_losses")


_RULES: dict[str, Rule] = {
    "matmul": _matmul,
    "grouped_matmul": lambda _: [
        ([Shard(1)], {"b": Shard(2)}),
        ([Partial()], {"a": Shard(1), "b": Shard(1)}),
    ],
    "grouped_outer_products": lambda _: [
        ([Shard(1)], {"left": Shard(1)}),
        ([Shard(2)], {"right": Shard(1)}),
    ],
    "conv2d": lambda x: _along([0][: x.input.ndim == 4], 1, "input"),
    "conv2d_gradient": _conv2d_gradient,
    "int4_linear": _rows("input", 1),
    "blockwise_matmul": _rows("a", 1, "scale_a"),
    **dict.fromkeys(("layer_norm", "rms_norm"), _norm),
    "norm_gradients": _norm_gradients,
    "softmax": lambda x: _along(_all_but(x.input, x.dim), 1, "input"),
    "softmax_gradient": _rows("x", 1, "dy"),
    "topk": lambda x: _along(_all_but(x.input, x.dim), 2, "input"),
    "rope": _rope,
    **dict.fromkeys(("cross_entropy", "cross_entropy_gradient"), _losses),
    "linear_cross_entropy": _linear_cross_entropy,
    **dict.fromkeys(("attention", "packed_attention", "attention_gradients"), _attention),
    "paged_attention": _paged_attention,
    "mla_decode": lambda _: [*_along([0], 2, "q", "page_table", "lengths"), *_along([1], 2, "q")],
    "gathered_attention": lambda _: [*_along([0], 2, "q", "indices"), *_along([1], 2, "q")],
    "linear_attention": _linear_attention,
    "mhc_pre": lambda x: _along(range(x.residual.ndim - 2), 3, "residual"),
    "mhc_post": _rows("input", 1, "residual", "post", "comb"),
}


def _register(operator: Any, rule: Rule) -> None:
    replicated: Strategy = [Replicate()] * len(operator._schema.returns), {}

    @register_sharding(operator)
    def strategies(*args: Any) -> list[Any]:
        named = named_arguments(operator, args)
        tensors = [name if isinstance(x, DTensorSpec) else None for name, x in named.items()]
        return [
            (results, [name and given.get(name, Replicate()) for name in tensors[: len(args)]])
            for results, given in (replicated, *rule(SimpleNamespace(**named)))
        ]

    # Torch's cache of placements would ignore the options that come before the first int.
    DTensor._op_dispatcher.sharding_propagator.op_to_schema_info[operator].static_argnum = 0


def register() -> None:
    for name, operator in OPERATORS.items():
        _register(operator, _RULES.get(name, lambda _: ()))
    # The gradient of linear attention reverses time, for which older torches have no rule.
    if torch.__version__ < "2.13":
        _register(torch.ops.aten.flip.default, _flip)
