"""Which element of one tile goes to which of another, by the rules of `T.copy`."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from tegula._ir.buffer import Buffer, Element, Region, Size, Variable, same_size
from tegula._ir.control import choose, when
from tegula._ir.expr import Expr, binary, convert
from tegula._ir.trace import block_trace
from tegula.language._loops import each_position

_NEARNESS = {"global": 0, "shared": 1, "tmem": 1, "fragment": 2, "local": 2}


def _spread(point: Element | Variable, other: Region) -> Region:
    """A point takes the other side's extents on its last dimensions."""
    buffer, extents = point.buffer, other.extents
    while len(extents) > len(buffer.shape) and same_size(extents[0], 1):
        extents = extents[1:]
    if len(extents) > len(buffer.shape):
        raise TypeError(
            f"a point in '{buffer.name}' has {len(buffer.shape)} indices, too few to take the "
            f"extents of {other!r}; write a slice"
        )
    extents = (1,) * (len(buffer.shape) - len(extents)) + extents
    return Region(buffer, tuple(point.indices), extents, (1,) * len(extents))


def _regions(src: Any, dst: Any, what: str) -> tuple[Region, Region]:
    if isinstance(src, Element | Variable):
        dest = Region.written(dst, f"the destination of {what}")
        return _spread(src, dest), dest
    source = Region.of(src, f"the source of {what}")
    if isinstance(dst, Element | Variable):
        return source, _spread(dst, source)
    are_whole = isinstance(src, Buffer) and isinstance(dst, Buffer)
    if are_whole and (
        len(src.shape) != len(dst.shape) or not all(map(same_size, src.shape, dst.shape))
    ):
        raise ValueError(
            f"{what} of whole buffers needs equal shapes, but '{src.name}' is {src.shape} and "
            f"'{dst.name}' is {dst.shape}; slice one of them"
        )
    return source, Region.written(dst, f"the destination of {what}")


def _partners(longer: Region, other: Region) -> list[int] | None:
    """A dimension of `other` for each long one. An extent of 1 can meet a run-time extent."""
    extents, needed = [longer.extents[dim] for dim in longer.long_dims()], set(other.long_dims())
    for dims in itertools.combinations(range(len(other.extents)), len(extents)):
        pairs = zip(dims, extents, strict=True)
        if needed <= set(dims) and all(dim in needed or isinstance(n, Expr) for dim, n in pairs):
            return list(dims)
    return None


def _paired_dims(source: Region, dest: Region, what: str) -> tuple[list[int], list[int]]:
    if len(source.long_dims()) == len(dest.long_dims()):
        return source.long_dims(), dest.long_dims()
    if dims := _partners(source, dest):
        return source.long_dims(), dims
    if dims := _partners(dest, source):
        return dims, dest.long_dims()
    raise ValueError(
        f"{what} cannot pair {source!r} with {dest!r}: apart from those of extent 1, they must "
        "have the same number of dimensions"
    )


def static_bound(side: Region, dim: int) -> Size:
    """An on-chip slice with a run-time end is no longer than its buffer."""
    extent = side.extents[dim]
    is_known = isinstance(extent, int) or side.buffer._space == "global"
    return extent if is_known else side.buffer.shape[dim]


def _iteration_extent(
    source: Region, source_dim: int, dest: Region, dest_dim: int, what: str
) -> Size:
    """The side nearer to the registers decides, and the source on a tie."""
    from_extent, to_extent = static_bound(source, source_dim), static_bound(dest, dest_dim)
    if _NEARNESS[dest.buffer._space] <= _NEARNESS[source.buffer._space]:
        return from_extent
    wanted = source.extents[source_dim]
    if isinstance(wanted, int) and isinstance(to_extent, int) and to_extent < wanted:
        raise ValueError(f"{what} cannot fit {source!r} into {dest!r}; make their extents equal")
    return to_extent


class CopyMapping:
    """Two buffers, slices or points, of which at most one is a point."""

    def __init__(self, src: Any, dst: Any, what: str) -> None:
        self.source, self.dest = _regions(src, dst, what)
        self.from_dims, self.to_dims = _paired_dims(self.source, self.dest, what)
        self.shape = [
            _iteration_extent(self.source, i, self.dest, j, what)
            for i, j in zip(self.from_dims, self.to_dims, strict=True)
        ]
        #: Whether a side is a local buffer, so that each thread does all of it for itself.
        self.is_private = "local" in (self.source.buffer._space, self.dest.buffer._space)
        if not self.is_private:
            block_trace(f"{what} of a tile")

    def _has(self, side: Region, dims: Sequence[int], position: Sequence[Expr]) -> Any:
        ends = zip((side.extents[dim] for dim in dims), self.shape, position, strict=True)
        tests = (index < end for end, extent, index in ends if not same_size(end, extent))
        return functools.reduce(operator.and_, tests, True)

    def elements(self, *, skips_missing: bool = False) -> Iterator[tuple[Expr, list[Size]]]:
        """Yields once, inside a loop over the tile: a source element, and where it goes.

        Past the end of the source's slice an element is the out-of-bounds value, or is skipped.
        """
        source, dest = self.source, self.dest
        # Only two slices of global tensors can both lack a static bound.
        shape = [
            extent if isinstance(extent, int) else binary("min", extent, dest.extents[dim])
            for extent, dim in zip(self.shape, self.to_dims, strict=True)
        ]

        def element(position: Sequence[Expr]) -> Expr:
            value = choose(
                skips_missing or self._has(source, self.from_dims, position),
                lambda: Element(source.buffer, source.indices_at(self.from_dims, position)),
                lambda: source.dtype(source.buffer._safe_value),
            )
            return convert(value, source.dtype)

        overlaps = source.buffer._root is dest.buffer._root and dest.buffer._space == "global"
        with each_position(shape, is_private=self.is_private, reads_first=overlaps) as position:
            is_wanted = self._has(dest, self.to_dims, position)
            if skips_missing:
                is_wanted &= self._has(source, self.from_dims, position)
            with when(is_wanted):
                yield element(position), dest.indices_at(self.to_dims, position)
