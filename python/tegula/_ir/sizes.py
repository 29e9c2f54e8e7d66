"""Works out the sizes and strides of tensors from the values that a call gives to their symbols."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tegula._ir.buffer import Size
from tegula._ir.expr import Symbol
from tegula._ir.parameters import Parameter, pointer
from tegula._ir.scalar_ops import COMPARISONS

#: A shape and its strides.
Geometry = tuple[tuple[int, ...], tuple[int, ...]]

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


def are_known_at_call(sizes: Sequence[Size]) -> bool:
    has_address = any(symbol.dtype is pointer for symbol in symbols_in(sizes))
    return all(map(is_computable, sizes)) and not has_address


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


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for dim in reversed(range(len(shape) - 1)):
        strides[dim] = strides[dim + 1] * shape[dim + 1]
    return tuple(strides)


def span(parameter: Parameter, symbols: Mapping[str, Any]) -> int:
    """The bytes from a tensor's lowest to its highest."""
    steps = zip(*stored_geometry(parameter, symbols), strict=True)
    items = 1 + sum((size - 1) * abs(stride) for size, stride in steps)
    return items * parameter.dtype._lane.bytes


def stored_geometry(parameter: Parameter, symbols: Mapping[str, Any]) -> Geometry:
    """That of the array which holds a tensor parameter. Its items are bytes, lanes or elements."""
    name, (elements, items) = parameter.name, parameter._packing

    def packed(size: int) -> int:
        if size * items % elements:
            raise ValueError(
                f"'{name}' has two elements in each byte, so its last size and its other strides "
                f"must be even, unlike {size}"
            )
        return size * items // elements

    sizes = [evaluate(size, symbols, name) for size in parameter.shape or ()]
    shape = (*sizes[:-1], *map(packed, sizes[-1:]))
    if parameter.strides is None:
        return shape, row_major(shape)
    strides = [evaluate(stride, symbols, name) for stride in parameter.strides]
    return shape, (*map(packed, strides[:-1]), *strides[-1:])
