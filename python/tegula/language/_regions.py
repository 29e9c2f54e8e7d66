"""Regions spelled out as descriptors, with the access that they allow."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from tegula._ir.buffer import Buffer, Element, Region, as_shape


def _allowing(tile: Region, access_type: str) -> Region:
    if access_type not in ("r", "w", "rw"):
        raise ValueError(f"access_type is 'r', 'w' or 'rw', not {access_type!r}")
    return dataclasses.replace(tile, is_writable=tile.is_writable and "w" in access_type)


def region(point: Any, access_type: str, *extents: Any) -> Region:
    """The region that starts at `point`, with `extents` on its last dimensions."""
    if not isinstance(point, Element):
        raise TypeError(f"a region starts at a point such as A[i, j], not {point!r}")
    buffer, rank = point.buffer, len(point.buffer.shape)
    if len(extents) > rank:
        raise ValueError(
            f"'{buffer.name}' has {rank} dimensions, too few for the extents {extents}"
        )
    padded = (1,) * (rank - len(extents)) + as_shape(extents)
    return _allowing(Region(buffer, tuple(point.indices), padded, (1,) * rank), access_type)


def buffer_to_tile_region(buffer: Buffer, access_type: str) -> Region:
    """The region that is all of `buffer`."""
    if not isinstance(buffer, Buffer):
        raise TypeError(f"expected a whole buffer, not {buffer!r}")
    return _allowing(Region.of(buffer, "buffer"), access_type)


def buffer_load_to_tile_region(load: Any, access_type: str, extents: Sequence[Any]) -> Region:
    """`region`, with the extents as a list."""
    return region(load, access_type, *extents)


def buffer_region_to_tile_region(buffer_region: Any, access_type: str) -> Region:
    """The region of a slice such as `A[r : r + 64, :]`."""
    if not isinstance(buffer_region, Region):
        raise TypeError(f"expected a slice of a buffer, not {buffer_region!r}")
    return _allowing(buffer_region, access_type)
