"""Copies, fills, and the region descriptors that they and the other tile operations accept."""

from collections.abc import Mapping
from typing import Any

from tegula._ir.buffer import Buffer, Element, Region, Space, Variable
from tegula._ir.expr import convert
from tegula._ir.trace import block_trace, kernel_trace, refuse
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._annotations import also_called
from tegula.language._copy_mapping import CopyMapping, static_bound
from tegula.language._hints import enum_attribute, loop_layout_of, transfer_hints
from tegula.language._im2col import im2col
from tegula.language._loops import each_position
from tegula.language._pins import pinned_loops
from tegula.language._regions import (
    buffer_load_to_tile_region,
    buffer_region_to_tile_region,
    buffer_to_tile_region,
    region,
)

__all__ = [
    "buffer_load_to_tile_region",
    "buffer_region_to_tile_region",
    "buffer_to_tile_region",
    "c2d_im2col",
    "clear",
    "copy",
    "fill",
    "im2col",
    "region",
]

c2d_im2col = im2col
"""TileLang's older name for `T.im2col`."""


def copy(
    src: Any,
    dst: Any,
    coalesced_width: int | None = None,
    *,
    disable_tma: bool = False,
    eviction_policy: str | None = None,
    prefer_instruction: str | None = None,
    loop_layout: Any = None,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """Copies a buffer, slice or point to another, converting the elements if their types differ.

    A point such as `A[r, c]` takes its extents from the other side. Elements outside a tensor, or
    past the end of a slice, read as zero and are not written.
    """
    if isinstance(src, Element | Variable) and isinstance(dst, Element | Variable):
        return dst.buffer._store(dst.indices, src)
    hints = transfer_hints(
        annotations,
        coalesced_width=coalesced_width,
        disable_tma=disable_tma,
        eviction_policy=eviction_policy,
        prefer_instruction=prefer_instruction,
        loop_layout=loop_layout,
    )
    with pinned_loops(loop_layout_of(annotations, loop_layout)):
        return _copy(CopyMapping(src, dst, "T.copy"), hints)


def _copy(mapping: CopyMapping, hints: dict[str, Any]) -> None:
    source, dest = mapping.source, mapping.dest
    static = [extent for extent in mapping.shape if isinstance(extent, int)]
    if 0 in static:
        return
    is_static = len(static) == len(mapping.shape)
    if source.dtype.lanes != dest.dtype.lanes:
        raise TypeError(
            f"T.copy converts lane by lane, so it cannot copy {source.dtype} to {dest.dtype}; "
            "take a T.view of one side"
        )
    sides = (source, mapping.from_dims), (dest, mapping.to_dims)
    are_tiles = all(side.is_tile(dims, mapping.shape) for side, dims in sides)
    if are_tiles and not mapping.is_private:
        handles = source.handle(mapping.from_dims, static), dest.handle(mapping.to_dims, static)
        kernel_trace("T.copy").emit(
            tile.CopyOp, None, *handles, fill=source.buffer._fill(), **hints
        )
        return
    if hints["engine"] is not None and hints["engine"] != enum_attribute("engine", "threads"):
        raise refuse(
            f"the threads themselves must copy {source!r} to {dest!r}; drop prefer_instruction"
        )
    if source.buffer._root is dest.buffer._root and is_static:
        # Every element must be read before any is overwritten.
        space: Space = "local" if mapping.is_private else "fragment"
        saved = Buffer._allocate(tuple(static), source.dtype, space)
        saved._christen(source.buffer.name)
        copy(source, saved)
        copy(Region.of(saved, ""), dest)
        return
    for element, indices in mapping.elements():
        dest.buffer._store(indices, element)


@also_called(buffer="dst")
def fill(dst: Any, value: Any, annotations: Mapping[str, Any] | None = None) -> None:
    """Sets every element of a buffer or slice, or one element, or a variable."""
    if isinstance(dst, Element | Variable):
        return dst.buffer._store(dst.indices, value)
    dest = Region.written(dst, "the destination of T.fill")
    is_private = dest.buffer._space == "local"
    trace = (kernel_trace if is_private else block_trace)("T.fill")
    value = convert(value, dest.dtype)
    if dest.is_whole and (substitute := dest.buffer._restart()) is not dest.buffer:
        return fill(substitute, value)
    if dest.buffer._space == "tmem":
        raise refuse(
            f"'{dest.buffer.name}' is in tensor memory; T.copy a filled fragment to it, or use a "
            "gemm's clear_accum"
        )
    dims = list(range(len(dest.extents))) if isinstance(dst, Buffer) else dest.long_dims()
    shape = [static_bound(dest, dim) for dim in dims]
    static = [extent for extent in shape if isinstance(extent, int)]
    if is_private or not dest.is_tile(dims, shape):
        with each_position([dest.extents[dim] for dim in dims], is_private=is_private) as position:
            dest.buffer._store(dest.indices_at(dims, position), value)
    elif 0 not in static:
        trace.emit(tile.FillOp, dest.handle(dims, static), value.value())
    return None


@also_called(buffer="dst")
def clear(dst: Any, annotations: Mapping[str, Any] | None = None) -> None:
    """Sets every element of a buffer or slice to zero."""
    fill(dst, 0)


# As an attribute of `tegula.language` the function hides this module, so it carries these too.
vars(copy).update({name: globals()[name] for name in __all__})
