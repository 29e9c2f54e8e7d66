"""Printing and assertions on the device."""

from typing import Any

from tegula._ir.buffer import Buffer, Element, Region
from tegula._ir.control import message_text
from tegula._ir.dtypes import float64, int64, uint64
from tegula._ir.expr import Expr, as_expr, convert, lanes_of, typed
from tegula._ir.trace import kernel_trace
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._loops import grid


def _spelled_out(piece: str | Expr) -> list[str | Expr]:
    """A vector prints as a tuple of its lanes."""
    if isinstance(piece, str) or piece.dtype.lanes == 1:
        return [piece]
    listed: list[str | Expr] = [part for lane in lanes_of(piece) for part in (", ", lane)]
    return ["(", *listed[1:], ")"]


def _print_line(*pieces: str | Expr) -> None:
    pattern, values = "", []
    for piece in (part for each in pieces for part in _spelled_out(each)):
        if isinstance(piece, str):
            pattern += piece.replace("%", "%%")
            continue
        if piece.dtype.kind == "float":
            # Enough digits to tell any two values of the type apart.
            field, kind = "%.17g" if piece.dtype == float64 else "%.9g", float64
        else:
            field, kind = ("%llu", uint64) if piece.dtype == uint64 else ("%lld", int64)
        pattern += field
        values.append(convert(piece if piece.dtype.bits < 32 else typed(piece), kind).value())
    kernel_trace("T.print").emit(tile.PrintOp, pattern + "\n", values)


def print(obj: Any = None, msg: str = "", warp_group_id: int = 0, warp_id: int = 0) -> None:
    """Prints a scalar, or each element of a buffer or slice, after `msg`.

    TileLang needs to be told of a warp that comes here. The compiler finds one by itself.
    """
    prefix = f"{message_text(msg)}: " if msg else ""
    if obj is None or isinstance(obj, str):
        return _print_line(message_text(msg) if obj is None else prefix + message_text(obj))
    if not isinstance(obj, Buffer | Region):
        return _print_line(prefix, as_expr(obj))
    region = Region.of(obj, "the operand of T.print")
    loop = grid(1, *region.extents, 1)
    indices = region.indices_at(range(len(region.extents)), loop.open()[1:-1])
    listed = [piece for index in indices for piece in (", ", as_expr(index))][1:]
    _print_line(f"{prefix}{region.buffer.name}[", *listed, "] = ", Element(region.buffer, indices))
    return loop.close()
