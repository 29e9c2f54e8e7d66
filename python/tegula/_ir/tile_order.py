"""The one order in which tiles are visited, which `tile.rasterize` defines."""

from collections.abc import Hashable
from typing import Any

from tegula._ir.dtypes import int32, int64
from tegula._ir.expr import Emitted, Expr, Index, bounds_of, convert, exact, is_long, narrowed
from tegula._ir.trace import kernel_trace
from tegula._mlir.dialects import _tile_ops_gen as tile


class _Place(Emitted):
    """A row or a column. Those of one number are equal, so a slice between two has a length."""

    identity: Hashable

    def key(self) -> Hashable:
        return self.identity


class _PlaceInGrid(_Place, Index):
    """That of a tile that exists."""


def rasterize(
    number: Any, rows: Any, columns: Any, group: Any, *, exists: bool = True
) -> tuple[Expr, Expr]:
    """The row and the column of a tile, where tiles are numbered down groups of rows.

    `exists` promises that the number is below `rows * columns`.
    """
    given = number, rows, columns, group
    operands = list(map(exact, given))
    kind = int64 if any(map(is_long, operands)) else int32
    op = kernel_trace("an order of tiles").emit(
        tile.RasterizeOp,
        *(convert(operand, kind).value() for operand in operands),
        in_bounds=exists and bounds_of(operands[0])[0] >= 0,
    )
    places: list[Expr] = []
    for position, (result, extent) in enumerate(zip(op.results, operands[1:3], strict=True)):
        place = _PlaceInGrid(result, kind, 0, extent) if exists else _Place(result, kind)
        place.identity = "rasterize", position, *(operand.key() for operand in operands)
        # It keeps the type that the operands were written in.
        is_widened = kind == int64 and not any(map(is_long, given))
        places.append(narrowed(place, int32) if is_widened else place)
    return places[0], places[1]
