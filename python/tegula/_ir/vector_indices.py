"""Indexing by a vector such as `T.Ramp`, which picks an element for each of its lanes."""

from collections.abc import Sequence
from typing import Any

from tegula._ir.dtypes import dtype
from tegula._ir.expr import Expr, bounds_of, lanes_of, select


def parts_of(vector: Expr) -> Sequence[Expr]:
    """Its lanes. Those that it was made of keep what is known of them."""
    return vector.operands if vector.op == "from_elements" else lanes_of(vector)


def _from_either_end(index: Expr, size: Any) -> Expr:
    """As in TileLang, a lane that is negative counts from the end, whatever the others are."""
    return index if bounds_of(index)[0] >= 0 else select(index < 0, index + size, index)


def lane_keys(key: Any, shape: Sequence[Any], element: dtype) -> list[tuple[Any, ...]]:
    """The indices of each lane's element, or none if the last index is no vector."""
    *outer, last = key if isinstance(key, tuple) and key else (key,)
    if not isinstance(last, Expr) or last.dtype.lanes == 1 or not shape:
        return []
    if element.lanes > 1 or any(isinstance(index, slice) for index in outer):
        raise TypeError(
            "a vector can index only a buffer of scalars, after plain indices; index each lane by "
            "itself"
        )
    return [(*outer, _from_either_end(index, shape[-1])) for index in parts_of(last.snapshot())]
