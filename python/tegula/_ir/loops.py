"""Counted loops on the device."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from typing import Any

from tegula._ir import widening
from tegula._ir.buffer import Size, as_size
from tegula._ir.control import end_body
from tegula._ir.dtypes import int32, int64
from tegula._ir.expr import (
    Expr,
    Index,
    as_expr,
    as_offset,
    binary,
    bounds_of,
    convert,
    exact,
    is_long,
    narrowed,
    select,
)
from tegula._ir.intervals import fits
from tegula._ir.trace import block_trace, kernel_trace, value_type
from tegula._mlir import ir
from tegula._mlir.dialects import _scf_ops_gen as scf


class DeviceRange(abc.ABC):
    """A loop that runs on the device: what a `for` or `Builder.for_` iterates over."""

    #: Whether the iterations are independent, so that none may pass a value on.
    is_parallel = False

    @abc.abstractmethod
    def open(self) -> Any:
        """Starts the loop's body, and returns its index or indices."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def named(self) -> Any:
        """What a name holds after this is assigned to it."""
        return self

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(
            "a device loop must be the iterable of a `for` statement in a kernel or a @T.macro"
        )


class Range(DeviceRange):
    """A serial loop with the meaning of `range`, whose loads may run `stages` ahead."""

    def __init__(self, start: Any, stop: Any = None, step: Any = None, *, stages: int = 0) -> None:
        if stop is None:
            start, stop = 0, start
        self.bounds = [
            as_size(x, "a loop bound") for x in (start, stop, 1 if step is None else step)
        ]
        if isinstance(self.bounds[2], int) and self.bounds[2] == 0:
            raise ValueError("a loop's step cannot be zero")
        self.stages = stages
        self.schedule: dict[str, Sequence[int]] = {}
        self.hint: str | None = None
        #: By how much to unroll it, if not in full.
        self.factor: int | None = None

    def open(self) -> Expr:
        trace = block_trace("T.Pipelined") if self.stages else kernel_trace("a loop")
        holder = widening.Holder(trace, map(as_expr, self.bounds))
        given = [
            as_offset(x) if holder.is_wide and x._may_wrap else exact(x) for x in holder.sources
        ]
        is_safe = all(x.dtype == int32 or fits(x._reach.certain, int32) for x in given)
        has_long_bound = any(map(is_long, self.bounds))
        kind = int64 if has_long_bound or not is_safe else int32
        start, stop, step = (convert(bound, kind) for bound in given)
        # scf.for counts only upwards, and its index must not wrap round on the last step. Other
        # loops count their iterations instead.
        stride = self.bounds[2] if isinstance(self.bounds[2], int) else 0
        counts_up = stride == 1 or (stride > 1 and bounds_of(stop)[1] + stride < 1 << kind.bits - 1)
        bounds = (start, stop, step) if counts_up else (0, self._count(start, stop, step), 1)
        loop = trace.emit(scf.ForOp, [], *(convert(x, kind).value() for x in bounds), [])
        if self.stages:
            loop.attributes["tile.num_stages"] = ir.IntegerAttr.get(value_type(int64), self.stages)
        for name, entries in self.schedule.items():
            loop.attributes[name] = ir.DenseI64ArrayAttr.get(list(entries))
        if self.hint:
            factor = self.factor and ir.IntegerAttr.get(value_type(int64), self.factor)
            loop.attributes[self.hint] = factor if self.factor else ir.UnitAttr.get()
        scope = trace.open("loop", loop.regions[0].blocks.append(value_type(kind)))
        is_static = all(isinstance(bound, int) for bound in self.bounds)
        scope.is_empty = is_static and not range(*map(int, self.bounds))
        ends = given[:2] if counts_up else bounds[:2]
        counter = Index(scope.block.arguments[0], kind, *ends)
        first, last = counter._reach.likely
        scope.trips = (last - first) // (stride if counts_up else 1) + 1
        if kind == int32 and not holder.is_wide and any(x._may_wrap for x in holder.sources):
            counter._may_wrap, counter._holder = True, holder
        index = counter if counts_up else start + counter * step
        # The index keeps the type that the bounds were written in.
        return index if kind == int32 or has_long_bound else narrowed(index, int32)

    def _count(self, start: Expr, stop: Expr, step: Expr) -> Size:
        if all(isinstance(bound, int) for bound in self.bounds):
            return len(range(*map(int, self.bounds)))
        is_downwards = bounds_of(step)[1] < 0
        if bounds_of(start)[0] < -is_downwards or bounds_of(stop)[0] < -1:
            # The distance may not fit their own type.
            distance = convert(stop, int64) - convert(start, int64)
            count = binary("max", binary("ceildiv", distance, step), 0)
        else:
            count = binary("ceildiv", stop - start, step)
        return count if isinstance(self.bounds[2], int) else select(step == 0, 0, count)

    def close(self) -> None:
        end_body(kernel_trace("a loop"))


class Nest(DeviceRange):
    """Serial loops from zero, the last one innermost."""

    def __init__(self, extents: Sequence[Any]) -> None:
        self.loops = [Range(0, extent, 1) for extent in extents]

    def open(self) -> Any:
        indices = tuple(loop.open() for loop in self.loops)
        return indices[0] if len(indices) == 1 else indices

    def close(self) -> None:
        for loop in reversed(self.loops):
            loop.close()
