"""Finds the values of a call's symbols from the sizes and strides of its tensors.

A size such as `batch + 1` or `m * n` is an equation. It is solved once all its symbols but one are
known, if it is linear in that one.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tegula._ir.buffer import Size
from tegula._ir.expr import Symbol
from tegula._ir.parameters import Parameter
from tegula._ir.sizes import Geometry, evaluate, is_computable, symbols_in


class _Equation(NamedTuple):
    size: Size
    actual: Any
    parameter: str


def names_in(sizes: Sequence[Size]) -> set[str]:
    return {symbol.name for symbol in symbols_in(sizes)}


def sizes_of(parameter: Parameter) -> tuple[Size, ...]:
    return (parameter.shape or ()) + (parameter.strides or ())


def _line(size: Any, name: str, value_of: Callable[[Size], int]) -> tuple[int, int] | None:
    """The slope and the offset of a size that is linear in the symbol."""
    if name not in names_in([size]):
        return (0, value_of(size)) if is_computable(size) else None
    if isinstance(size, Symbol):
        return 1, 0
    has_name = [name in names_in([operand]) for operand in size.operands]
    match size.op, *(_line(operand, name, value_of) for operand in size.operands):
        case "convert", line if size.dtype._is_integer:
            return line
        case "neg", (slope, offset):
            return -slope, -offset
        case "add", (a, b), (c, d):
            return a + c, b + d
        case "sub", (a, b), (c, d):
            return a - c, b - d
        case "mul", (a, b), (c, d) if not all(has_name):
            return a * d + b * c, b * d
        case "shl", (a, b), (_, d) if not has_name[1]:
            return a << d, b << d
    return None


def _unknown_in(size: Size, known: Iterable[str]) -> Symbol | None:
    """The symbol for which this size can be solved."""
    unknown = {symbol.name: symbol for symbol in symbols_in([size]) if symbol.name not in known}
    if len(unknown) != 1:
        return None
    ((name, symbol),) = unknown.items()
    return symbol if _line(size, name, lambda _: 1) else None


def solvable(parameters: Sequence[Parameter]) -> set[str]:
    """The symbols that a call finds, if it passes all these parameters."""
    known = {each.name for each in parameters if each.shape is None}
    sizes = [size for each in parameters for size in sizes_of(each)]
    while found := {x.name for size in sizes if (x := _unknown_in(size, known)) is not None}:
        known |= found
    return known


def _root(equation: _Equation, symbol: Symbol, symbols: dict[str, Any]) -> Any:
    """None where any value would do, as for `n` in `0 * n`."""
    size, actual, parameter = equation
    if isinstance(size, Symbol):
        return actual
    line = _line(size, symbol.name, lambda part: evaluate(part, symbols, parameter))
    assert line is not None
    slope, offset = line
    if slope == 0:
        return None
    if (actual - offset) % slope != 0 or (actual - offset) // slope < 0:
        raise ValueError(
            f"parameter '{parameter}' has {actual} where it is declared with {size}, which no "
            f"whole '{symbol.name}' of zero or more gives"
        )
    return (actual - offset) // slope


def _equations(parameter: Parameter, geometry: Geometry) -> Iterator[_Equation]:
    shape, strides = geometry
    for size, actual in zip(parameter.shape or (), shape, strict=False):
        yield _Equation(size, actual, parameter.name)
    for size, actual, extent in zip(parameter.strides or (), strides, shape, strict=False):
        # The stride of a dimension with one element is arbitrary, and need not fit a formula.
        if isinstance(size, Symbol) or (not isinstance(size, int) and extent > 1):
            yield _Equation(size, actual, parameter.name)


def solve(
    tensors: Sequence[tuple[Parameter, Geometry | None]], symbols: dict[str, Any]
) -> dict[str, str]:
    """Adds to `symbols`, which has the scalars, and gives the tensor that fixed each new one.

    A tensor that was passed as None has no geometry. A symbol that only such tensors have is zero.
    """
    equations = [x for each, geometry in tensors if geometry for x in _equations(each, geometry)]
    # A symbol that stands on its own is the plainest witness, so those come first.
    equations.sort(key=lambda each: not isinstance(each.size, Symbol))
    origins: dict[str, str] = {}
    count = -1
    while count != len(symbols):
        count = len(symbols)
        for each in equations:
            symbol = _unknown_in(each.size, symbols)
            if symbol is not None and (value := _root(each, symbol, symbols)) is not None:
                symbols[symbol.name], origins[symbol.name] = value, each.parameter
    # What is left of a passed tensor's symbols cannot matter, or else cannot be solved for.
    unsolved = {
        name
        for size, _, _ in equations
        for name in names_in([size])
        if _unknown_in(size, symbols) is None
    }
    for parameter, _ in tensors:
        for name in names_in(sizes_of(parameter)) - unsolved:
            symbols.setdefault(name, 0)
    return origins
