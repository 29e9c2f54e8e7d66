"""The iterables of device loops."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tegula._ir import limits
from tegula._ir.buffer import LONGEST_TILE, Size, as_shape, as_size, same_size
from tegula._ir.dtypes import int32, int64
from tegula._ir.expr import (
    Expr,
    Index,
    binary,
    convert,
    difference,
    dtype_of,
    exact,
    is_long,
    narrowed,
)
from tegula._ir.loops import DeviceRange, Nest, Range
from tegula._ir.tile_order import rasterize
from tegula._ir.trace import kernel_trace, refuse, user_line, value_type
from tegula._mlir import ir
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._annotations import checked, with_annotations
from tegula.language._hints import enum_attribute, loop_layout_of, transfer_hints
from tegula.language._layouts import Fragment
from tegula.language._math import ceildiv
from tegula.language._pins import pin_loop


@with_annotations
def serial(
    start: Any, stop: Any = None, step: Any = None, *, annotations: Mapping[str, Any] | None = None
) -> DeviceRange:
    """A device loop with the meaning of `range`. Its index is a run-time value."""
    return Range(start, stop, step)


def _stages(num_stages: Any) -> int:
    if not isinstance(num_stages, int) or num_stages < 0:
        raise ValueError(f"num_stages must be a static int, zero or more, not {num_stages!r}")
    return min(num_stages, limits.STAGES)


@with_annotations
def Pipelined(
    start: Any,
    stop: Any = None,
    num_stages: int = 0,
    order: Sequence[int] | None = None,
    stage: Sequence[int] | None = None,
    sync: Any = None,
    group: Any = None,
    annotations: Mapping[str, Any] | None = None,
) -> DeviceRange:
    """A serial loop whose loads into shared memory run ahead, in up to `num_stages` buffers.

    `stage` and `order` give a manual schedule instead, with an entry for each statement.
    """
    stages = _stages(num_stages)
    if not order and not stage:
        return Range(start, stop, 1, stages=stages)
    if not order or not stage or not all(isinstance(entry, int) for entry in (*order, *stage)):
        raise ValueError("a manual schedule needs both stage and order, as lists of static ints")
    if max(stage) >= limits.STAGES:
        raise ValueError(f"a manual schedule has at most {limits.STAGES} stages, from 0 on")
    loop = Range(start, stop, 1, stages=max(max(stage), 0) + 1)
    loop.schedule = {"tile.stage": stage, "tile.order": order}
    return loop


@with_annotations
def unroll(
    start: Any,
    stop: Any = None,
    step: Any = None,
    *,
    explicit: bool = False,
    unroll_factor: int | None = None,
    annotations: Mapping[str, Any] | None = None,
) -> DeviceRange:
    """A serial loop that is worth unrolling. Its index is still a run-time value."""
    if unroll_factor is not None and (not isinstance(unroll_factor, int) or unroll_factor < 1):
        raise ValueError(f"unroll_factor must be a positive, static int, not {unroll_factor!r}")
    loop = Range(start, stop, step)
    loop.hint, loop.factor = "tile.unroll", unroll_factor and min(unroll_factor, 1 << 30)
    return loop


def vectorized(
    start: Any, stop: Any = None, *, annotations: Mapping[str, Any] | None = None
) -> DeviceRange:
    """A serial loop whose accesses are worth merging."""
    loop = Range(start, stop, 1)
    loop.hint = "tile.vectorize"
    return loop


def grid(*extents: Any) -> DeviceRange:
    """Nested serial loops, the last one innermost. A `break` leaves them all."""
    if not extents:
        raise TypeError("T.grid needs at least one extent")
    return Nest(extents)


class Persistent(DeviceRange):
    """Every `wave_size`-th point of `domain`, from `index` on.

    The points are numbered in groups that are `group_size` wide along the last dimension.
    """

    def __init__(
        self,
        domain: Any,
        wave_size: Any,
        index: Any,
        group_size: Any = 8,
        num_stages: int = 0,
        *,
        annotations: Mapping[str, Any] | None = None,
    ) -> None:
        stages = checked(annotations, ["num_stages"]).get("num_stages", num_stages)
        self._domain = as_shape(domain)
        self._width = as_size(group_size, "group_size")
        if not self._domain or (isinstance(self._width, int) and self._width < 1):
            raise ValueError("T.Persistent needs at least one extent and a positive group_size")
        self._points = Range(index, math.prod(self._domain), wave_size, stages=_stages(stages))

    def open(self) -> Any:
        point = self._points.open()
        *leading, last = self._domain
        if not leading:
            return point
        column, row = rasterize(point, last, math.prod(leading), self._width)
        indices = [column]
        for extent in reversed(leading[1:]):
            row, indices = row // extent, [row % extent, *indices]
        return (row, *indices)

    def close(self) -> None:
        self._points.close()


class Parallel(DeviceRange):
    """Independent iterations, which the compiler spreads over the threads and vectorises."""

    is_parallel = True

    def __init__(
        self,
        *extents: Any,
        coalesced_width: int | None = None,
        loop_layout: Any = None,
        prefer_async: bool | None = None,
        annotations: Mapping[str, Any] | None = None,
    ) -> None:
        if not extents:
            raise TypeError("T.Parallel needs at least one extent")
        self._extents = [as_size(extent, "an extent of T.Parallel") for extent in extents]
        self._hints = transfer_hints(
            annotations, coalesced_width=coalesced_width, loop_layout=loop_layout
        )
        self._layout: Fragment | str | None = loop_layout_of(annotations, loop_layout)

    def open(self) -> Any:
        trace = kernel_trace("T.Parallel")
        self._outermost: Parallel | None = trace.parallel
        extents = list(map(_parallel_extent, self._extents))
        if self._outermost is None:
            #: The extents of the loops nested in it too, and where each chunk of a long one starts.
            self._all_extents = list(extents)
            self._starts: list[Expr] = []
            self._op = self._emit(extents)
            body = self._op.regions[0].blocks.append()
            self.line = user_line()
            #: Those of the loops nested in it too, with their extents.
            self.indices: list[tuple[Index, Size]] = []
            self.final_checks: list[Callable[[], None]] = []
            trace.parallel = self
        elif trace.scope.kind != "parallel" or _written(trace.scope.block):
            raise refuse(
                "T.Parallel can stand in another only directly, with no store before it; merge the "
                "two, or make this one a serial loop"
            )
        else:
            # Directly nested loops count as one.
            self._outermost._all_extents += extents
            if self._layout is not None:
                self._outermost._layout = "it is given to an inner loop, not to the outermost"
            body = trace.scope.block
        self._read_before = _buffers("tile.load", body)
        scope = trace.open("parallel", body)
        scope.is_empty = any(isinstance(n, int) and n <= 0 for n in extents)
        indices = tuple(map(self._index, self._extents, extents))
        return indices[0] if len(indices) == 1 else indices

    def _index(self, given: Size, extent: Size) -> Expr:
        trace = kernel_trace("T.Parallel")
        argument = trace.scope.block.add_argument(value_type(int32), trace.location())
        index = Index(argument, int32, 0, extent)
        index.is_parallel = True
        trace.parallel.indices.append((index, extent))
        if dtype_of(extent) == int32:
            return index
        # The constant stands in until `close` has made the loop over the chunks.
        start = Index(int64(0).value(), int64, 0, extent)
        trace.parallel._starts.append(start)
        whole = start + index
        whole._reach = start._reach
        return whole if is_long(given) else narrowed(whole, int32)

    def _emit(self, extents: Sequence[Size]) -> Any:
        # An empty loop still has its body traced, and becomes one with a run-time extent of zero.
        unknown = ir.ShapedType.get_dynamic_size()
        static = [n if isinstance(n, int) and n > 0 else unknown for n in extents]
        dynamic = [
            convert(n, int32).value() for n, s in zip(extents, static, strict=True) if s == unknown
        ]
        return kernel_trace("T.Parallel").emit(tile.ParallelOp, static, dynamic, **self._hints)

    def close(self) -> None:
        trace = kernel_trace("T.Parallel")
        body = trace.close().block
        if self._outermost is not None:
            trace.scope.is_sealed = True
            if any(each in self._read_before for each in _written(body)):
                raise refuse(
                    "this nested T.Parallel writes a buffer that the outer one has read, and the "
                    "two count as one loop; read it in a loop of its own"
                )
            return
        trace.parallel = None
        for check in self.final_checks:
            check()
        if not all(isinstance(n, int) or n._is_available() for n in self._all_extents):
            raise refuse(
                "the extent of a nested T.Parallel cannot be computed in the outer one; compute "
                "it before, or make the inner loop serial"
            )
        if self._starts or len(self._all_extents) > len(self._extents):
            self._emit_again(body)
        if self._layout is not None:
            pin_loop(self._op, self._layout)

    def _emit_again(self, body: ir.Block) -> None:
        """With the nested loops' extents, and inside a serial loop for each long extent."""
        extents, loops = list(self._all_extents), []
        long_dims = [dim for dim, extent in enumerate(extents) if dtype_of(extent) == int64]
        for dim, stand_in in zip(long_dims, self._starts, strict=True):
            loops.append(Range(0, ceildiv(extents[dim], LONGEST_TILE), 1))
            start = loops[-1].open() * LONGEST_TILE
            assert stand_in._emitted is not None
            stand_in._emitted[0].replace_all_uses_with(start.value())
            extents[dim] = binary("min", extents[dim] - start, LONGEST_TILE)
        first, self._op = self._op, self._emit(extents)
        body.append_to(self._op.regions[0])
        first.erase()
        for loop in loops:
            loop.close()


class parallel(Parallel):
    """`T.Parallel` over one range."""

    def __init__(
        self, start: Any, stop: Any = None, *, annotations: Mapping[str, Any] | None = None
    ) -> None:
        self._first = 0 if stop is None else as_size(start, "a loop bound")
        extent = start if stop is None else difference(as_size(stop, "a loop bound"), self._first)
        super().__init__(extent, annotations=annotations)

    def open(self) -> Any:
        index = super().open()
        return index if same_size(self._first, 0) else index + self._first


def _parallel_extent(extent: Size) -> Size:
    """As int32, or as int64 if the loop may be too long for that and must run in chunks."""
    if isinstance(extent, int):
        limits.check_elements([extent])
        return max(extent, 0) if extent <= LONGEST_TILE else int64(extent)
    extent = exact(extent)
    if not is_long(extent):
        return convert(extent, int32)
    extent = convert(extent, int64)
    is_short = int32._holds(max(extent._reach.certain[1], 0))
    return convert(binary("max", extent, 0), int32) if is_short else extent


def _written(block: ir.Block) -> list[ir.Value]:
    writes = ("tile.store", "tile.atomic", "tile.accumulate")
    return [buffer for access in writes for buffer in _buffers(access, block)]


def _buffers(access: str, block: ir.Block) -> list[ir.Value]:
    """The buffers under one kind of access in a block, apart from those private to a thread."""
    found = []
    for op in block.operations:
        if op.operation.name == access:
            buffer = op.operands[1 if access == "tile.store" else 0]
            if "#tile.local" not in str(buffer.type):
                found.append(buffer)
        for region in op.regions:
            for inner in region:
                found += _buffers(access, inner)
    return found


@contextlib.contextmanager
def each_position(
    shape: Sequence[Size], *, is_private: bool = False, reads_first: bool = False
) -> Iterator[tuple[Expr, ...]]:
    """A loop for the language's own use: parallel, or else run in full by each thread.

    With `reads_first` it is a copy within a tensor, whose loads all precede its stores.
    """
    parallel = Parallel(*shape or (1,))
    if reads_first:
        parallel._hints["engine"] = enum_attribute("engine", "threads")
    loop: DeviceRange = parallel
    if is_private:
        loop = nest = Nest(shape or (1,))
        for inner in nest.loops:
            inner.hint = "tile.vectorize" if inner is nest.loops[-1] else "tile.unroll"
    indices = loop.open()
    yield (indices if isinstance(indices, tuple) else (indices,))[: len(shape)]
    loop.close()
