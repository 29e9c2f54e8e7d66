"""Code that each thread runs for itself."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from tegula._ir.buffer import Element, Variable, as_int32
from tegula._ir.control import If, ThreadGroup
from tegula._ir.dtypes import int8, int32, uint8, uint32, uint64
from tegula._ir.expr import (
    Emitted,
    Expr,
    Index,
    as_expr,
    binary,
    convert,
    lanes_of,
    reinterpreted,
    truth,
    typed,
)
from tegula._ir.loops import DeviceRange
from tegula._ir.trace import Trace, block_trace, current_trace, kernel_trace, refuse
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._hints import enum_attribute
from tegula.language._loops import serial

_WARP, _WIDEST_WARP, _WARPGROUP, _BARRIERS = 32, 64, 128, 16
_AXES = ("x", "y", "z")


def _thread_trace(what: str) -> Trace:
    trace = kernel_trace(what)
    trace.uses_threads = True
    return trace


def _warp_trace(what: str) -> Trace:
    if kernel_trace(what).is_inside("parallel"):
        raise refuse(
            f"{what} needs every lane of a warp, so it cannot stand inside T.Parallel; move it out"
        )
    return _thread_trace(what)


def _thread_number(what: str) -> Expr:
    trace = _thread_trace(what)
    return Index(trace.emit(tile.ThreadIdOp).result, int32, 0, math.prod(trace.threads))


def _warp_size(what: str) -> Expr:
    return Index(kernel_trace(what).emit(tile.WarpSizeOp).result, int32, _WARP, _WIDEST_WARP + 1)


def _axis(dim: Any) -> int:
    if not isinstance(dim, int) or not 0 <= dim < len(_AXES):
        raise ValueError(f"dim is 0, 1 or 2, not {dim!r}")
    return dim


def get_thread_binding(dim: int = 0) -> Expr:
    """The thread's index along one dimension of the block's `threads`."""
    number, counts = _thread_number("T.get_thread_binding"), kernel_trace("a thread").threads
    before = math.prod(counts[: _axis(dim)])
    index = number // before if before > 1 else number
    index = index if before * counts[dim] == math.prod(counts) else index % counts[dim]
    index._thread_axis = dim
    return index


def get_block_binding(dim: int = 0) -> Expr:
    """The block's index along one dimension of the grid."""
    return kernel_trace("T.get_block_binding").block_indices[_axis(dim)]


def get_thread_bindings() -> list[Expr]:
    """The thread's index along all three dimensions."""
    return [get_thread_binding(dim) for dim in range(len(_AXES))]


def get_block_bindings() -> list[Expr]:
    """The block's index along all three dimensions."""
    return [get_block_binding(dim) for dim in range(len(_AXES))]


def get_lane_idx() -> Expr:
    """The thread's number within its warp."""
    return _thread_number("T.get_lane_idx") % _warp_size("T.get_lane_idx")


def get_warp_idx() -> Expr:
    """The number of the thread's warp within the block."""
    return _thread_number("T.get_warp_idx") // _warp_size("T.get_warp_idx")


class thread_binding(DeviceRange):
    """A loop whose iterations are the threads along one dimension of the block."""

    def __init__(self, start: int, stop: int | None = None, thread: str = "threadIdx.x") -> None:
        self._start, self._stop = (0, start) if stop is None else (start, stop)
        if not isinstance(self._start, int) or not isinstance(self._stop, int):
            raise ValueError("T.thread_binding needs static bounds")
        names = [f"threadIdx.{axis}" for axis in _AXES]
        if thread not in names:
            raise ValueError(f"thread is one of {', '.join(map(repr, names))}, not {thread!r}")
        self._dim, self._once = names.index(thread), serial(1)

    def open(self) -> Expr:
        trace = block_trace("T.thread_binding")
        count, available = self._stop - self._start, trace.threads[self._dim]
        if count > available:
            raise refuse(
                f"this loop needs {count} threads, and the kernel has {available} along that "
                "dimension; raise `threads`"
            )
        self._once.open()
        index = self._index()
        self._branch = If(count == available or index < self._stop)
        return index

    def _index(self) -> Expr:
        thread = get_thread_binding(self._dim)
        return thread + self._start if self._start else thread

    def named(self) -> Any:
        """The thread's own index, where every thread has one."""
        trace = current_trace("T.thread_binding")
        if trace.kernel is None or self._stop - self._start != trace.threads[self._dim]:
            return self
        index = self._index()
        vars(index)["_loop"] = self
        return index

    def __repr__(self) -> str:
        return "a T.thread_binding loop, which is a number too only if it spans all the threads"

    def close(self) -> None:
        self._branch.close_side()
        self._once.close()


def ws(*warpgroups: int) -> ThreadGroup:
    """`with T.ws(0, 1)`: only those groups of 128 threads run the body."""
    count = -(-math.prod(block_trace("T.ws").threads) // _WARPGROUP)
    if not warpgroups or not all(isinstance(n, int) and 0 <= n < count for n in warpgroups):
        raise ValueError(
            f"T.ws takes static numbers of the kernel's {count} warpgroups, not {warpgroups}"
        )
    group = _thread_number("T.ws") // _WARPGROUP
    return ThreadGroup(functools.reduce(operator.or_, (group == n for n in warpgroups)))


def shuffle_elect(thread_extent: int) -> Expr:
    """True in the first of every `thread_extent` threads, or with 0 in the block's first."""
    if not isinstance(thread_extent, int) or thread_extent < 0:
        raise ValueError(f"T.shuffle_elect takes a static int, zero or more, not {thread_extent!r}")
    thread = _thread_number("T.shuffle_elect")
    return (thread % thread_extent if thread_extent else thread) == 0


def set_max_nreg(reg_count: int, is_inc: Any) -> None:
    """Gives each thread of the warpgroups that run it so many registers."""
    trace = block_trace("a register budget")
    if not isinstance(reg_count, int) or reg_count not in range(24, 257, 8):
        raise ValueError(
            f"a register budget is a static multiple of 8 from 24 to 256, not {reg_count!r}"
        )
    trace.uses_threads = True
    trace.emit(tile.RegistersOp, reg_count)


def inc_max_nreg(reg_count: int) -> None:
    """`set_max_nreg`, for warpgroups that take registers."""
    set_max_nreg(reg_count, True)


def dec_max_nreg(reg_count: int) -> None:
    """`set_max_nreg`, for warpgroups that give registers away."""
    set_max_nreg(reg_count, False)


def sync_threads(barrier_id: int | None = None, arrive_count: int | None = None) -> None:
    """A barrier over the threads that reach it, or a named one over `arrive_count` threads."""
    trace = block_trace("T.sync_threads")
    if barrier_id is None and arrive_count is None:
        trace.emit(tile.BarrierOp)
        return
    threads = -(-math.prod(trace.threads) // _WARP) * _WARP
    count = threads if arrive_count in (None, math.prod(trace.threads)) else arrive_count
    if not isinstance(barrier_id, int) or not 0 <= barrier_id < _BARRIERS:
        raise ValueError(f"barrier_id is a static int below {_BARRIERS}, not {barrier_id!r}")
    if not isinstance(count, int) or count % _WARP or not 0 < count <= threads:
        raise ValueError(
            f"arrive_count is a static multiple of {_WARP} up to {threads}, not {arrive_count!r}"
        )
    _thread_trace("T.sync_threads").emit(tile.NamedBarrierOp, barrier_id, count)


def sync_warp() -> None:
    """A barrier over the lanes of a warp."""
    _warp_trace("T.sync_warp").emit(tile.WarpBarrierOp)


def sync_grid() -> None:
    """A barrier over all the blocks, which must fit on the device together."""
    trace = block_trace("T.sync_grid")
    if trace.grid_counter is None:
        trace.grid_counter = trace.signature.scratch("sync_grid", (1,), int32, is_zeroed=True)
    trace.emit(tile.GridBarrierOp, trace.grid_counter._value)


def _shuffle(name: str, mode: str, summary: str) -> Callable[..., Expr]:
    def shuffle(value: Any, lane: Any, width: int | None = _WARP) -> Expr:
        trace = _warp_trace(f"T.{name}")
        width = _WARP if width is None else width
        if width not in (1, 2, 4, 8, 16, 32, 64):
            raise ValueError(f"width is a static power of two up to the warp's size, not {width!r}")
        value, attribute = as_expr(value), enum_attribute("shuffle", mode)
        source, kind = as_int32(lane, "a lane").value(), value.dtype

        def moved(scalar: Expr) -> Expr:
            op = trace.emit(tile.ShuffleOp, attribute, scalar.value(), source, width=width)
            return Emitted(op.result, scalar.dtype)

        if kind.lanes == 1:
            return moved(value)
        # A shuffle moves a word, however many of a vector's lanes that is.
        bits = kind.bits * kind.lanes
        words = kind if kind.kind == "bool" or bits < 32 else uint32._times(bits // 32)
        parts = list(map(moved, lanes_of(reinterpreted(value, words))))
        return reinterpreted(words(*parts), kind)

    shuffle.__name__ = shuffle.__qualname__ = name
    shuffle.__doc__ = f"`value` as {summary} has it, within each group of `width` lanes."
    return shuffle


shfl_xor = _shuffle("shfl_xor", "xor", "the lane whose number differs in the bits of `lane`")
"""`value` as the lane whose number differs in the bits of `lane` has it."""
shfl_down = _shuffle("shfl_down", "down", "the lane that is `lane` higher")
"""`value` as the lane that is `lane` higher has it."""
shfl_up = _shuffle("shfl_up", "up", "the lane that is `lane` lower")
"""`value` as the lane that is `lane` lower has it."""
shfl_sync = _shuffle("shfl_sync", "index", "lane number `lane`")
"""`value` as lane number `lane` has it."""


def ballot(predicate: Any) -> Expr:
    """A uint64 with a bit set for each lane of the warp in which `predicate` holds."""
    trace = _warp_trace("a vote")
    return Emitted(trace.emit(tile.BallotOp, truth(predicate).value()).result, uint64)


def any_sync(predicate: Any) -> Expr:
    """Whether `predicate` holds in some lane of the warp."""
    return ballot(predicate) != 0


def all_sync(predicate: Any) -> Expr:
    """Whether `predicate` holds in every lane of the warp."""
    return ballot(~truth(predicate)) == 0


def _warp_reduction(name: str, op: str) -> Callable[[Any], Expr]:
    def reduce(value: Any) -> Expr:
        threads = math.prod(_warp_trace(f"T.{name}").threads)
        if threads % _WARP:
            raise refuse(
                f"T.{name} needs whole warps, and the kernel has {threads} threads; use a "
                f"multiple of {_WARP}"
            )
        total = typed(as_expr(value))
        for distance in (16, 8, 4, 2, 1):
            total = binary(op, total, shfl_xor(total, distance))
        return total

    reduce.__name__ = reduce.__qualname__ = name
    reduce.__doc__ = "Combines the values of each 32 lanes, and gives them all the result."
    return reduce


warp_reduce_sum = _warp_reduction("warp_reduce_sum", "add")
"""The sum of the values of each 32 lanes, in all of them."""
warp_reduce_max = _warp_reduction("warp_reduce_max", "max")
"""The largest of the values of each 32 lanes, in all of them."""
warp_reduce_min = _warp_reduction("warp_reduce_min", "min")
"""The smallest of the values of each 32 lanes, in all of them."""


def dp4a(a: Any, b: Any, c: Any) -> None:
    """Adds to the int32 at `c` the products of the four bytes that start at `a` and at `b`."""
    if not all(isinstance(x, Element) and x.indices and x.dtype in (int8, uint8) for x in (a, b)):
        raise TypeError("T.dp4a multiplies from two points of int8 or uint8 buffers, such as A[i]")
    if not isinstance(c, Element | Variable) or c.dtype != int32:
        raise TypeError("T.dp4a adds to an int32 element or T.alloc_var")

    def byte(point: Element, offset: int) -> Expr:
        *outer, last = point.indices
        return convert(Element(point.buffer, (*outer, last + offset)), int32)

    total = Element(c.buffer, c.indices) + sum(byte(a, n) * byte(b, n) for n in range(4))
    c.buffer._store(c.indices, total)
