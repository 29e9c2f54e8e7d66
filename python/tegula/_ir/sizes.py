"""Evaluates the expressions in a parameter's shape, from the values of their symbols."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tegula._ir.buffer import Size
from tegula._ir.expr import Symbol
from tegula._ir.scalar_ops import COMPARISONS

_OPERATIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // (b or 1),
    "ceildiv": lambda a, b: -(-a // (b or 1)),
    "mod": lambda a, b: a % (b or 1),
    "min": min,
    "max": max,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "and": operator.and_,
    "or": operator.or_,
    "select": lambda condition, a, b: a if condition else b,
    "convert": int,
    **{op: getattr(operator, op) for op in ("neg", "abs", "xor", *COMPARISONS)},
}


def is_computable(size: Size) -> bool:
    """Whether `evaluate` can work it out before the launch."""
    if isinstance(size, int):
        return True
    if size.dtype.kind == "float":
        return False
    if isinstance(size, Symbol) or size.op == "constant":
        return True
    return size.op in _OPERATIONS and all(map(is_computable, size.operands))


def symbols_in(sizes: Sequence[Any]) -> Iterator[Symbol]:
    for size in sizes:
        if isinstance(size, Symbol):
            yield size
        yield from symbols_in(getattr(size, "operands", ()))


def evaluate(size: Size, symbols: Mapping[str, Any], parameter: str) -> int:
    if isinstance(size, int):
        return size
    if size.dtype.kind == "float":
        raise ValueError(f"the shape of '{parameter}' must be computed in integers, unlike {size}")
    if isinstance(size, Symbol):
        if size.name not in symbols:
            raise ValueError(f"'{parameter}' needs the size '{size.name}', which no input gives")
        return symbols[size.name]
    if size.op == "constant":
        return size.operands[0]
    if size.op not in _OPERATIONS:
        raise ValueError(
            f"the shape of '{parameter}' uses '{size.op}', which a call cannot compute"
        )
    result = _OPERATIONS[size.op](*(evaluate(x, symbols, parameter) for x in size.operands))
    if not size.dtype._holds(result):
        raise ValueError(
            f"for '{parameter}', {size} is {result}, too much for {size.dtype}; declare its sizes "
            "with T.dynamic(name, 'int64')"
        )
    return result
