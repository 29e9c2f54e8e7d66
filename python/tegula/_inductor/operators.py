"""The operators that the passes put into graphs. They are internal, and have no derivatives."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tegula._inductor import launches, recipes
from tegula.ops import _attention_calls
from tegula.ops._attention_calls import Options
from tegula.ops._attention_mask import surveyed
from tegula.ops._operation import has_data
from tegula.ops._paged_attention import decode
from tegula.ops._replay import Replayer
from tegula.ops._sequences import Tiling

_library = torch.library.Library("tegula", "FRAGMENT")
#: For a head of keys. More queries fill a tile of the usual kernel.
FEW_QUERIES = 64


def _operator(schema: str, implementation: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Its results' strides follow from no operand's, so Inductor may lay those out as it likes."""
    name = schema.partition("(")[0]
    _library.define(schema, tags=(torch.Tag.flexible_layout,))
    _library.impl(name, implementation, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tegula::{name}", fake, lib=_library)
    return getattr(torch.ops.tegula, name).default


def _replayed(schema: str) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        replayer = Replayer(function)
        return _operator(schema, lambda *args: replayer(args, {}), function)

    return decorate


@functools.cache
def _runner(text: str, count: int) -> Callable[..., tuple[torch.Tensor, ...]]:
    recipe = recipes.parse(text)
    return lambda *args: tuple(launches.run(recipe, args[:count], args[count:]))


@functools.cache
def _replayer(text: str, count: int) -> Replayer:
    return Replayer(_runner(text, count))


def _products(tensors: Sequence[torch.Tensor], sizes: Sequence[int], recipe: str) -> Any:
    results = _replayer(recipe, len(tensors))((*tensors, *sizes), {})
    return [results] if isinstance(results, torch.Tensor) else results


products = _operator(
    "products(Tensor[] tensors, SymInt[] sizes, str recipe) -> Tensor[]",
    _products,
    lambda tensors, sizes, recipe: _runner(recipe, len(tensors))(*tensors, *sizes),
)


@_replayed("survey_mask(Tensor mask, SymInt queries, SymInt keys, int rows, int columns) -> Tensor")
def survey_mask(mask: torch.Tensor, queries: int, keys: int, rows: int, columns: int) -> Any:
    return surveyed(mask, queries, keys, Tiling(rows, columns, 1, 1))


def _strides(shape: Sequence[int], order: str) -> list[int]:
    """`order` has the numbers of the dimensions, from the outermost in memory to the innermost."""
    inner = (order.partition(str(dim))[2] for dim in range(len(shape)))
    return [math.prod(shape[int(dim)] for dim in dims) for dims in inner]


def _empty(like: torch.Tensor, width: int, order: str) -> torch.Tensor:
    shape = (*like.shape[:3], width)
    return like.new_empty(math.prod(shape)).as_strided(shape, _strides(shape, order))


_OPERANDS = "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? records, bool causal, float? scale"


@_replayed(f"sdpa({_OPERANDS}, str order) -> (Tensor, Tensor)")
def sdpa(*args: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """The result, and the summary that its gradient needs."""
    q, k, v, mask, records, causal, scale, order = args
    call = Options(causal, scale, mask=mask).call("attention", q, k, v)
    return _attention_calls.forward(call, q, k, v, records, _empty(q, v.shape[3], order))


@_replayed(f"sdpa_inference({_OPERANDS}, str order) -> Tensor")
def sdpa_inference(*args: Any) -> torch.Tensor:
    q, k, v, mask, records, causal, scale, order = args
    call = Options(causal, scale, mask=mask).call("attention", q, k, v)
    if not has_data(q) or q.shape[2] * call.problem.group > FEW_QUERIES:
        return _attention_calls.forward(call, q, k, v, records, _empty(q, v.shape[3], order))[0]
    out = decode(call, q, k, v)[0].transpose(1, 2)
    strides = _strides(out.shape, order)
    if all(n == 1 or a == b for n, a, b in zip(out.shape, out.stride(), strides, strict=True)):
        return out.as_strided(out.shape, strides)
    return _empty(q, v.shape[3], order).copy_(out)


@_replayed(
    f"sdpa_gradients({_OPERANDS}, Tensor d_out, Tensor out, Tensor summary, str orders) "
    "-> (Tensor, Tensor, Tensor)"
)
def sdpa_gradients(*args: Any) -> tuple[torch.Tensor, ...]:
    q, k, v, mask, records, causal, scale, d_out, out, summary, orders = args
    call = Options(causal, scale, mask=mask).call("attention", q, k, v)
    pairs = zip((q, k, v), orders.split(), strict=True)
    results = tuple(_empty(x, x.shape[3], order) for x, order in pairs)
    d_lse = summary.new_zeros(summary.shape[1:])
    return _attention_calls.backward(call, d_out, d_lse, out, summary, q, k, v, records, results)
