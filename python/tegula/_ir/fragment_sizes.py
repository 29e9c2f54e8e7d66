"""Sizes a fragment by the loop that fills it, as TileLang's layout inference does."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tegula._ir.buffer import Buffer, buffer_type
from tegula._mlir import ir


def _extents_of_fills(users: list[Any]) -> Iterator[list[int]]:
    """Those of the parallel loops that store to the fragment at their own indices."""
    for user in users:
        if user.name == "tile.store" and (loop := user.parent).name == "tile.parallel":
            indices = list(loop.regions[0].blocks[0].arguments)
            if not loop.operands and list(user.operands)[2:] == indices:
                yield list(ir.DenseI64ArrayAttr(loop.attributes["extents"]))


def grow_to_fit(fragment: Buffer) -> None:
    """The declared shape means nothing to a fragment that is only used element by element."""
    value = fragment._value
    users = [use.owner.operation for use in value.uses]
    if "pin" in value.owner.attributes or any(
        user.name not in ("tile.load", "tile.store") for user in users
    ):
        return
    shape = tuple(map(max, zip(fragment._static_shape, *_extents_of_fills(users), strict=True)))
    if shape != fragment.shape:
        value.set_type(buffer_type(shape, fragment.dtype, "fragment"))
