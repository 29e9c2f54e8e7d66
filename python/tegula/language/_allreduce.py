"""TVM's reduction across the threads of a block, with the author's own combiner."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tegula._ir.buffer import Buffer, Element, Variable
from tegula._ir.control import if_then_else, when
from tegula._ir.expr import Expr, convert, is_scalar
from tegula._ir.loops import Nest
from tegula._ir.trace import block_trace, refuse
from tegula._ir.variables import new_variable
from tegula.language._threads import get_thread_bindings
from tegula.language._warps import shfl_xor

_LANES = 32


class comm_reducer:
    """A commutative way to combine n values with n others, and the n that change nothing."""

    def __init__(self, combiner: Callable[..., Any], identity: Sequence[Any]) -> None:
        if not callable(combiner) or not isinstance(identity, list | tuple) or not identity:
            raise TypeError("T.comm_reducer takes a function, and a list of its identities")
        self._combiner, self.identity = combiner, identity

    def combine(self, first: Sequence[Expr], second: Sequence[Expr]) -> list[Expr]:
        result = self._combiner(*first, *second)
        results = [result] if is_scalar(result) else result
        return [convert(x, old.dtype) for x, old in zip(results, first, strict=True)]


def _through_shared(
    reducer: comm_reducer, values: list[Expr], axes: set[int], lanes: int
) -> list[Expr]:
    """Combines the results of groups of `lanes` neighbours."""
    x, y, z = get_thread_bindings()
    counts = block_trace("T.tvm_thread_allreduce").threads
    place, extents = [x // lanes, y, z], (counts[0] // lanes, *counts[1:])
    partials = [Buffer._allocate(extents, value.dtype, "shared") for value in values]
    totals = [new_variable(value.dtype, is_declared=True) for value in values]
    with when(lanes == 1 or x % lanes == 0):
        for partial, value in zip(partials, values, strict=True):
            partial._christen("partial results")
            partial._store(place, value)
    for total, identity in zip(totals, reducer.identity, strict=True):
        total.store(identity)
    loop = Nest([extent if axis in axes else 1 for axis, extent in enumerate(extents)])
    other = [index if axis in axes else place[axis] for axis, index in enumerate(loop.open())]
    combined = reducer.combine(
        [x.snapshot() for x in totals], [Element(x, other) for x in partials]
    )
    for total, value in zip(totals, combined, strict=True):
        total.store(value)
    loop.close()
    return [total.snapshot() for total in totals]


def tvm_thread_allreduce(size: Any, *arguments: Any, dtype: Any = None) -> None:
    """Takes n, n values, a condition, n elements for the results, and the thread indices.

    It combines the values of the threads that differ only in those indices, and meet the condition.
    """
    trace = block_trace("T.tvm_thread_allreduce")
    if (reducer := trace.thread_reducer) is None:
        raise refuse(
            'T.tvm_thread_allreduce needs `with T.attr(T.comm_reducer(...), "reduce_scope", 0):`'
        )
    count = len(reducer.identity)
    results, indices = arguments[count + 1 : 2 * count + 1], arguments[2 * count + 1 :]
    axes: set[Any] = {getattr(index, "_thread_axis", None) for index in indices}
    is_counted = isinstance(size, int) or getattr(size, "op", None) == "constant"
    if (
        not is_counted
        or getattr(size, "operands", (size,))[0] != count
        or not all(isinstance(result, Element | Variable) for result in results)
        or not axes
        or None in axes
    ):
        raise TypeError(
            f"with this reducer, T.tvm_thread_allreduce takes the number {count}, as many values, "
            "a condition, as many elements such as r[0], and indices from T.get_thread_binding"
        )
    values = [
        convert(if_then_else(arguments[count], value, identity), result.dtype).snapshot()
        for value, identity, result in zip(arguments, reducer.identity, results, strict=False)
    ]
    lanes = math.gcd(trace.threads[0], _LANES) if 0 in axes else 1
    for bit in range(lanes.bit_length() - 1):
        values = reducer.combine(values, [shfl_xor(value, 1 << bit) for value in values])
    if math.prod(trace.threads[axis] for axis in axes) > lanes:
        values = _through_shared(reducer, values, axes, lanes)
    for result, value in zip(results, values, strict=True):
        result.buffer._store(result.indices, value)
