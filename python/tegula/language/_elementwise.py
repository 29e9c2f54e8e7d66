"""Tile operations that are loops over elements."""

from collections.abc import Mapping
from typing import Any

from tegula._ir.buffer import Buffer, Element, Region, Variable, same_size
from tegula._ir.dtypes import bool_
from tegula._ir.expr import Expr, binary, truth
from tegula._ir.trace import block_trace
from tegula.language._loops import each_position, grid


def _swapped(items: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*items[:-2], items[-1], items[-2])


def transpose(src: Any, dst: Any, annotations: Mapping[str, Any] | None = None) -> None:
    """Copies a buffer or slice, swapping its last two dimensions."""
    block_trace("T.transpose")
    source = Region.of(src, "the source of T.transpose")
    dest = Region.written(dst, "the destination of T.transpose")
    rank = len(source.shape)
    if not 2 <= rank == len(dest.shape) or not all(
        map(same_size, _swapped(source.shape), dest.shape)
    ):
        raise ValueError(
            f"T.transpose cannot turn {source!r} into {dest!r}; they need the same shape but for "
            "the order of the last two dimensions"
        )
    dims = range(rank)
    if source.buffer._root is dest.buffer._root:
        if not all(isinstance(extent, int) and extent > 0 for extent in source.shape):
            raise ValueError(f"T.transpose within '{dest.buffer.name}' needs a static shape")
        # Every element must be read before any is overwritten.
        saved = Buffer._allocate(source.shape, source.dtype, "fragment")
        saved._christen(source.buffer.name)
        with each_position(source.shape) as position:
            saved._store(position, Element(source.buffer, source.indices_at(dims, position)))
        source = Region.of(saved, "")
    with each_position(dest.shape) as position:
        value = Element(source.buffer, source.indices_at(dims, _swapped(position)))
        dest.buffer._store(dest.indices_at(dims, position), value)


def _fold(tile: Any, op: str, what: str) -> Expr:
    region = Region.of(tile, f"the operand of {what}")
    result = Variable(Buffer._allocate((), bool_, "local"))
    result.store(op == "and")
    dims = region.long_dims()
    loop = grid(1, *(region.extents[dim] for dim in dims), 1)
    element = Element(region.buffer, region.indices_at(dims, loop.open()[1:-1]))
    result.store(binary(op, result, truth(element)))
    loop.close()
    return result.snapshot()


def any_of(buffer: Any) -> Expr:
    """Whether some element of a buffer or slice is not zero. Each thread reads them all."""
    return _fold(buffer, "or", "T.any_of")


def all_of(buffer: Any) -> Expr:
    """Whether no element of a buffer or slice is zero. Each thread reads them all."""
    return _fold(buffer, "and", "T.all_of")
