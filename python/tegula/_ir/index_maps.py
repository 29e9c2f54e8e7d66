"""Functions of an element's indices, as expressions.

A function is called once, on placeholders, so later changes to what it reads change nothing. The
expressions can then be evaluated on ints, on NumPy arrays and on run-time values.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NoReturn

from tegula._ir.buffer import Size
from tegula._ir.digits import Table, digits_of
from tegula._ir.dtypes import bool_, int32
from tegula._ir.expr import Expr, as_expr, binary, select
from tegula._ir.intervals import Reach
from tegula._ir.trace import no_trace, refuse

#: The most points at which a function is evaluated. No on-chip buffer has as many elements.
MOST_POINTS = 2**20

_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "xor")},
    **{
        name: getattr(operator, name) for name in ("neg", "abs", "lt", "le", "gt", "ge", "eq", "ne")
    },
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "ceildiv": lambda x, y: -(-x // y),
    "min": lambda x, y: _choose(x < y, x, y),
    "max": lambda x, y: _choose(x < y, y, x),
    "select": lambda *operands: _choose(*operands),
}
_BOUNDED = [
    "coordinate",
    "convert",
    "add",
    "mul",
    "floordiv",
    "mod",
    "shl",
    "shr",
    "and",
    "or",
    "xor",
]


class Coordinate(Expr):
    """The placeholder for an index that is below `extent`."""

    def __init__(self, name: str, extent: Size) -> None:
        super().__init__("coordinate", (), int32)
        self.name, self.extent = name, extent
        last = max(extent - 1, 0) if isinstance(extent, int) else int32._values[-1]
        self._bounds, self._reach = (0, last), Reach((0, last), (0, last))

    def _emit(self) -> NoReturn:
        raise refuse(f"{self.name} stands for any index of a layout; use its map_forward_index")

    def key(self) -> Hashable:
        return "coordinate", id(self)

    def __repr__(self) -> str:
        return self.name


class _Lookup(Expr):
    """An entry of a table."""

    def __init__(self, table: Table, indices: Sequence[Any]) -> None:
        super().__init__("lookup", tuple(map(as_expr, indices)), int32)
        self.table = table

    def _emit(self) -> NoReturn:
        raise refuse(
            "this layout is a table, which a kernel cannot index at run time; write its function "
            "as arithmetic on the indices"
        )

    def key(self) -> Hashable:
        return id(self.table), super().key()


def _choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    if any(isinstance(each, Expr) for each in (condition, if_true, if_false)):
        return select(condition, if_true, if_false)
    return if_false + (if_true - if_false) * condition


def _nodes(tree: Size) -> Iterator[Expr]:
    if isinstance(tree, Expr):
        yield tree
        for operand in tree.operands:
            yield from _nodes(operand)


def coordinates_in(tree: Size) -> list[Coordinate]:
    return list({id(node): node for node in _nodes(tree) if isinstance(node, Coordinate)}.values())


def evaluate(tree: Size, coordinates: Sequence[Coordinate], values: Sequence[Any]) -> Any:
    known = {id(each): value for each, value in zip(coordinates, values, strict=True)}

    def compute(node: Expr) -> Any:
        if node.op == "constant":
            return node.operands[0]
        operands = list(map(visit, node.operands))
        is_run_time = any(isinstance(operand, Expr) for operand in operands)
        if not operands or (is_run_time and not coordinates_in(node)):
            return node
        if isinstance(node, _Lookup):
            return _Lookup(node.table, operands) if is_run_time else node.table[tuple(operands)]
        if node.op == "convert":
            is_bool = node.operands[0].dtype == bool_
            return (
                operands[0] != 0
                if node.dtype == bool_
                else operands[0] * 1
                if is_bool
                else operands[0]
            )
        return _OPERATORS[node.op](*operands)

    def visit(node: Expr) -> Any:
        if id(node) not in known:
            known[id(node)] = compute(node)
        return known[id(node)]

    return visit(tree) if isinstance(tree, Expr) else tree


def tabulate(tree: Size, coordinates: Sequence[Coordinate]) -> Table | None:
    """Its value at every point, unless there are too many or it depends on a run-time value."""
    import numpy as np

    shape = [each.extent for each in coordinates if isinstance(each.extent, int)]
    leaves = (node for node in _nodes(tree) if not node.operands)
    is_static = len(shape) == len(coordinates) and all(isinstance(x, Coordinate) for x in leaves)
    if not is_static or math.prod(shape) > MOST_POINTS:
        return None
    values = evaluate(tree, coordinates, np.indices(shape, sparse=True))
    return np.broadcast_to(values, shape).astype(np.int64)


def from_table(table: Table, indices: Sequence[Any]) -> Size:
    """Arithmetic that gives the entry at `indices`, where there is such."""
    first = int(table.flat[0])
    digits = digits_of(table - first)
    if digits is None:
        return _Lookup(table, indices)
    return sum((each.of(indices[each.dim]) * each.stride for each in digits if each.stride), first)


def _flattened(result: Any) -> list[Size]:
    if isinstance(result, list | tuple):
        return [part for each in result for part in _flattened(each)]
    if not isinstance(result, Expr):
        return [operator.index(result)]
    known = (*_OPERATORS, "constant", "convert", "lookup", "coordinate")
    for node in _nodes(result):
        if coordinates_in(node) and (node.op not in known or node.dtype.kind == "float"):
            raise TypeError(f"a layout computes with integers, unlike {node!r}")
    return [evaluate(result, (), ()) if not coordinates_in(result) else result]


def capture(function: Callable[..., Any], coordinates: Sequence[Coordinate]) -> list[Size]:
    """What the function returns, flattened."""
    with no_trace():
        try:
            return _flattened(function(*coordinates))
        except (TypeError, LookupError):
            # It branches on an index, or looks one up, so it needs them as Python ints.
            shape = [each.extent for each in coordinates if isinstance(each.extent, int)]
            if len(shape) < len(coordinates) or not 0 < math.prod(shape) <= MOST_POINTS:
                raise
    import numpy as np

    rows = [_flattened(function(*point)) for point in np.ndindex(*shape)]
    tables = np.array(rows, np.int64).T.reshape(-1, *shape)
    with no_trace():
        return [from_table(table, coordinates) for table in tables]


def _is_never_negative(tree: Size) -> bool:
    """Whether that holds for each of its terms too, so that their own bounds give one for it."""

    def holds(node: Expr) -> bool:
        if node.op == "constant":
            return node.operands[0] >= 0
        return node.op in _BOUNDED or not coordinates_in(node)

    return all(map(holds, _nodes(tree)))


def extent_of(tree: Size) -> Size:
    """One more than its greatest value, which is bounded term by term, as in TileLang."""
    with no_trace():
        return _extent_of(tree)


def _extent_of(tree: Size) -> Size:
    coordinates = coordinates_in(tree)
    if isinstance(tree, Coordinate):
        return tree.extent
    if isinstance(tree, int) or not coordinates:
        return evaluate(tree, (), ()) + 1
    if not _is_never_negative(tree) and (table := tabulate(tree, coordinates)) is not None:
        return int(table.max()) + 1
    op, first, last = tree.op, tree.operands[0], tree.operands[-1]
    if op in ("convert", "sub"):
        return _extent_of(first)
    if op in ("floordiv", "mod", "shr") and not coordinates_in(last):
        divisor = 1 << evaluate(last, (), ()) if op == "shr" else evaluate(last, (), ())
        extent = _extent_of(first)
        is_static = isinstance(extent, int) and isinstance(divisor, int)
        if op == "mod":
            return min(extent, divisor) if is_static and _is_never_negative(first) else divisor
        return -(-extent // divisor) if is_static else binary("ceildiv", extent, divisor)
    if op in ("add", "mul", "shl"):
        return _OPERATORS[op](_extent_of(first) - 1, _extent_of(last) - 1) + 1
    if op in ("and", "or", "xor"):
        static = [n for n in map(_extent_of, (first, last)) if isinstance(n, int)]
        if op == "and" and static:
            return min(static)
        if len(static) == 2:
            return 1 << (max(static) - 1).bit_length()
    raise ValueError(
        f"cannot tell how large {tree!r} may be; write it with +, *, // and %, or take it modulo "
        "its extent"
    )
