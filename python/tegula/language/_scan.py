"""Running sums and maxima.

A fragment is scanned in its registers, by `tile.scan`. A large shared tile is scanned where it
lies. Each of its lines is cut into chunks. One parallel loop finds the chunks' totals, those are
scanned in the same way, and a second loop scans each chunk, from the total of those before it.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tegula._ir.buffer import Buffer, Element, Region, Size, Variable, same_size
from tegula._ir.control import choose, when
from tegula._ir.dtypes import dtype, float32
from tegula._ir.expr import Expr, binary, convert
from tegula._ir.trace import block_trace
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._annotations import with_annotations
from tegula.language._copy_mapping import static_bound
from tegula.language._loops import each_position, serial, unroll
from tegula.language._reduce import combiner_of, identity_of, named_fragment
from tegula.language.copy import copy

_BANKS = 32
#: Up to this length, one serial pass is quicker than two more barriers.
_LONGEST_SERIAL = 32
_SHORTEST_CHUNK = 5
#: The elements of a shared tile that a thread may take into its registers.
_MOST_HELD = 16


def _bounds(region: Region) -> list[int]:
    bounds = [static_bound(region, dim) for dim in range(len(region.extents))]
    if not all(isinstance(bound, int) for bound in bounds):
        raise ValueError(f"a scan needs a static bound on {region!r}; T.copy it to a tile first")
    return list(map(int, bounds))


def _scratch(bounds: Sequence[int], extents: Sequence[Size], dim: int, kind: dtype) -> Region:
    """Rows that are scanned get an odd pitch, so that their starts lie in different banks."""
    pitch = bounds[-1] | (dim == len(bounds) - 1)
    scratch = Buffer._allocate((*bounds[:-1], pitch), kind, "shared")
    scratch._christen("scan")
    return Region(scratch, (0,) * len(bounds), tuple(extents), (1,) * len(bounds))


def _reversed(region: Region, dim: int) -> Region:
    origin = region.indices_at([dim], [region.extents[dim] - 1])
    steps = tuple(-step if each == dim else step for each, step in enumerate(region.steps))
    return dataclasses.replace(region, origin=tuple(origin), steps=steps)


def _chunking(source: Region, dim: int) -> tuple[int, int]:
    """The number of chunks in a line, and their length. The last ones may be short or empty."""
    bounds = _bounds(source)
    length, lines = bounds[dim], math.prod(bounds) // bounds[dim]
    count = math.prod(block_trace("a scan").threads) // lines if length > _LONGEST_SERIAL else 1
    # An odd length puts the chunks of a row in different banks.
    is_along_rows = dim == len(bounds) - 1
    has_even_pitch = source.buffer._static_shape[-1] % 4 == 0
    if is_along_rows and has_even_pitch and lines > 1 and count < _BANKS < 2 * length:
        # The same column of several rows would share banks, so a warp keeps to one row.
        return _BANKS, max(-(-length // _BANKS), 2) | 1
    chunk = min(max(-(-length // max(count, 1)), _SHORTEST_CHUNK) | is_along_rows, length)
    return -(-length // chunk), chunk


def _running_type(result: dtype) -> dtype:
    is_narrow = result.kind == "float" and result.bits < 32
    return float32._times(result.lanes) if is_narrow else result._computed


def _suits_registers(source: Region, dest: Region, dim: int) -> bool:
    extents = (*source.extents, *dest.extents)
    if not all(isinstance(extent, int) for extent in extents) or dest.dtype.lanes > 1:
        return False
    # Along a row, the layout that loads it best also keeps long runs within a warp.
    is_small = math.prod(_bounds(source)) <= _MOST_HELD * math.prod(block_trace("a scan").threads)
    return source.buffer._space == "fragment" or (is_small and dim == len(source.extents) - 1)


def _scan_in_registers(op: str, source: Region, dest: Region, dim: int, reverse: bool) -> None:
    shape, kind = _bounds(source), _running_type(dest.dtype)
    terms = named_fragment(shape, kind, "scan")
    with each_position(shape) as position:
        element = Element(source.buffer, source.indices_at(range(len(shape)), position))
        terms._store(position, convert(element, dest.dtype))
    block_trace("a scan").emit(
        tile.ScanOp, combiner_of(op, kind), terms._handle(), dim, reverse=reverse
    )
    copy(terms, dest)


def _scan(op: str, source: Region, dest: Region, dim: int) -> None:
    """Both are in shared memory, and are the same elements or share none."""
    kind = _running_type(dest.dtype)
    # Of two floats `max` takes the one that is not NaN, so NaN changes nothing.
    start = kind(math.nan) if (op, kind.kind) == ("max", "float") else identity_of(op, kind)
    bounds, dims, extent = _bounds(source), range(len(source.extents)), source.extents[dim]
    count, length = _chunking(source, dim)
    bounds[dim] = count
    chunks = [count if each == dim else source.extents[each] for each in dims]

    def running(chunk: Sequence[Size], total: Variable) -> Iterator[list[Size]]:
        """Yields once, inside a loop over the chunk, the position that `total` has reached."""
        loop = unroll(length) if length <= _LONGEST_SERIAL else serial(length)
        position = list(chunk)
        position[dim] = loop.open() + (chunk[dim] * length if count > 1 else 0)
        with when(same_size(extent, count * length) or position[dim] < extent):
            element = convert(Element(source.buffer, source.indices_at(dims, position)), dest.dtype)
            total.store(binary(op, total, convert(element, kind)))
            yield position
        loop.close()

    def variable(value: Expr) -> Variable:
        total = Variable(Buffer._allocate((), kind, "local"))
        total.store(value)
        return total

    if count > 1:
        totals = _scratch(bounds, chunks, dim, kind)
        with each_position(chunks) as chunk:
            total = variable(start)
            for _ in running(chunk, total):
                pass
            totals.buffer._store(chunk, total)
        _scan(op, totals, totals, dim)
    with each_position(chunks) as chunk:
        before = [index - 1 if each == dim else index for each, index in enumerate(chunk)]
        has_before = count > 1 and chunk[dim] > 0
        total = variable(choose(has_before, lambda: Element(totals.buffer, before), lambda: start))
        for position in running(chunk, total):
            dest.buffer._store(dest.indices_at(dims, position), total)


def _can_scan_directly(source: Region, dest: Region) -> bool:
    if not all(
        side.buffer._space == "shared" and side.buffer._is_direct for side in (source, dest)
    ):
        return False
    if len(source.extents) != len(dest.extents) or source.long_dims() != dest.long_dims():
        return False
    is_same = source.buffer is dest.buffer and source.steps == dest.steps
    return source.buffer._root is not dest.buffer._root or (
        is_same and all(map(same_size, source.origin, dest.origin))
    )


def _cumulative(name: str, op: str, src: Any, dst: Any, dim: Any, reverse: bool) -> None:
    block_trace(f"T.{name}")
    source = Region.of(src, f"the source of T.{name}")
    dest = Region.written(src if dst is None else dst, f"the result of T.{name}")
    rank = len(source.extents)
    if not isinstance(dim, int) or not -rank <= dim < rank:
        raise ValueError(f"{source!r} has no dimension {dim!r}")
    dim %= rank
    ours, theirs = ([side.extents[d] for d in side.long_dims()] for side in (source, dest))
    if len(ours) != len(theirs) or not all(map(same_size, ours, theirs)):
        raise ValueError(f"T.{name} cannot put {source!r} into {dest!r}; make their shapes equal")
    if "local" in (source.buffer._space, dest.buffer._space):
        raise TypeError(
            f"T.{name} cannot scan a buffer that is private to each thread; use a fragment"
        )
    if op == "add" and dest.dtype.kind == "bool":
        raise TypeError(
            f"T.{name} cannot count in '{dest.buffer.name}', which is bool; make it int32"
        )
    if 0 in _bounds(source):
        return
    if _suits_registers(source, dest, dim):
        _scan_in_registers(op, source, dest, dim, bool(reverse))
        return
    sides = source, dest
    if not _can_scan_directly(source, dest):
        sides = (_scratch(_bounds(source), source.extents, dim, dest.dtype._computed),) * 2
        copy(source, sides[0])
    first, second = (_reversed(side, dim) if reverse else side for side in sides)
    _scan(op, first, second, dim)
    if sides[1] is not dest:
        copy(sides[1], dest)


@with_annotations
def cumsum(
    src: Any,
    dst: Any = None,
    dim: int = 0,
    reverse: bool = False,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """Each element's sum with those before it along `dim`, or with `reverse` those after it."""
    _cumulative("cumsum", "add", src, dst, dim, reverse)


@with_annotations
def cummax(
    src: Any,
    dst: Any = None,
    dim: int = 0,
    reverse: bool = False,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """The largest of each element and those before it along `dim`, or with `reverse` after it."""
    _cumulative("cummax", "max", src, dst, dim, reverse)
