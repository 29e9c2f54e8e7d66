"""Assumptions. The compiler tests what it takes from one, so a false one costs only time."""

import math
from collections.abc import Iterator
from typing import Any

from tegula._ir.dtypes import int64
from tegula._ir.expr import Expr, Symbol
from tegula._ir.trace import Trace, current_trace, value_type
from tegula._mlir import ir

_ATTRIBUTE = "tile.assumed_multiple"
#: No access is wider, even in its smallest elements.
_LARGEST_USEFUL = 32


def _constant(value: Expr) -> Any:
    return value.operands[0] if value.op == "constant" else None


def _multiples_in(condition: Any) -> Iterator[tuple[Expr, int]]:
    """From `x % n == 0` and `x & (n - 1) == 0`, alone or joined by `and`."""
    if not isinstance(condition, Expr):
        return
    for part in condition.operands if condition.op == "and" else condition._conjuncts:
        yield from _multiples_in(part)
    if condition.op != "eq":
        return
    rest, zero = sorted(condition.operands, key=lambda side: side.op == "constant")
    if _constant(zero) != 0 or rest.op not in ("mod", "and") or not rest.dtype._is_integer:
        return
    value, divisor = rest.operands
    if (number := _constant(divisor)) and value.dtype.lanes == 1:
        yield value, math.gcd(number + (rest.op == "and"), _LARGEST_USEFUL)


def _mark(trace: Trace, value: Expr, multiple: int) -> None:
    while value.op == "convert" and value.operands[0].dtype._is_integer:
        value = value.operands[0]
    emitted = value.value() if isinstance(value, Symbol) else value._emitted and value._emitted[0]
    if emitted is None:
        return
    attribute = ir.IntegerAttr.get(value_type(int64), multiple)
    if isinstance(emitted.owner, ir.Block):
        trace.signature.mark_argument(emitted, _ATTRIBUTE, attribute)
    else:
        emitted.owner.attributes[_ATTRIBUTE] = attribute


def assume(cond: Any) -> None:
    """Says that a condition is expected to hold. `x % 8 == 0` widens the accesses at offset x."""
    trace = current_trace("T.assume")
    if not isinstance(cond, Expr) and not cond:
        raise ValueError("the condition of T.assume is statically false")
    for value, multiple in _multiples_in(cond):
        if multiple > 1:
            _mark(trace, value, multiple)
