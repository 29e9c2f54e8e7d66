"""Code that each thread runs for itself."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

from tegula._ir.buffer import Element, Variable, as_size, first_element
from tegula._ir.control import If, ThreadGroup, if_then_else, when
from tegula._ir.dtypes import int8, int32, uint8
from tegula._ir.expr import (
    Expr,
    Index,
    convert,
)
from tegula._ir.loops import DeviceRange
from tegula._ir.trace import Trace, block_trace, current_trace, kernel_trace, refuse
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._annotations import also_called
from tegula.language._loops import serial

WARP, _WIDEST_WARP, _WARPGROUP, _BARRIERS = 32, 64, 128, 16
_AXES = ("x", "y", "z")


def thread_trace(what: str) -> Trace:
    trace = kernel_trace(what)
    trace.uses_threads = True
    return trace


def _thread_number(what: str) -> Expr:
    trace = thread_trace(what)
    return Index(trace.emit(tile.ThreadIdOp).result, int32, 0, math.prod(trace.threads))


def _warp_size(what: str) -> Expr:
    return Index(kernel_trace(what).emit(tile.WarpSizeOp).result, int32, WARP, _WIDEST_WARP + 1)


def checked_axis(dim: Any) -> int:
    if not isinstance(dim, int) or not 0 <= dim < len(_AXES):
        raise ValueError(f"dim is 0, 1 or 2, not {dim!r}")
    return dim


def get_thread_binding(dim: int = 0) -> Expr:
    """The thread's index along one dimension of the block's `threads`."""
    number, counts = _thread_number("T.get_thread_binding"), kernel_trace("a thread").threads
    before = math.prod(counts[: checked_axis(dim)])
    index = number // before if before > 1 else number
    index = index if before * counts[dim] == math.prod(counts) else index % counts[dim]
    index._thread_axis = dim
    return index


def get_block_binding(dim: int = 0) -> Expr:
    """The block's index along one dimension of the grid."""
    return kernel_trace("T.get_block_binding").block_indices[checked_axis(dim)]


def get_thread_bindings() -> list[Expr]:
    """The thread's index along all three dimensions."""
    return [get_thread_binding(dim) for dim in range(len(_AXES))]


def get_block_bindings() -> list[Expr]:
    """The block's index along all three dimensions."""
    return [get_block_binding(dim) for dim in range(len(_AXES))]


def _given_or(default: Any, given: Any, what: str) -> Any:
    """As in TileLang, a count that is not positive stands for the default."""
    count = 0 if given is None else as_size(given, what)
    return if_then_else(count > 0, count, default)


def get_lane_idx(warp_size: Any = None) -> Expr:
    """The thread's number within its warp, or within its group of `warp_size` threads."""
    what = "T.get_lane_idx"
    return _thread_number(what) % _given_or(_warp_size(what), warp_size, "warp_size")


def get_warp_idx(warp_size: Any = None) -> Expr:
    """The number of the thread's warp, or of its group of `warp_size` threads, in the block."""
    what = "T.get_warp_idx"
    return _thread_number(what) // _given_or(_warp_size(what), warp_size, "warp_size")


def get_warp_group_idx(warp_size: Any = None, warps_per_group: Any = None) -> Expr:
    """The number of the thread's group of four warps, or of `warps_per_group`, in the block."""
    return get_warp_idx(warp_size) // _given_or(4, warps_per_group, "warps_per_group")


class thread_binding(DeviceRange):
    """A loop whose iterations are the threads along one dimension of the block."""

    def __init__(
        self,
        start: int,
        stop: int | None = None,
        thread: str = "threadIdx.x",
        *,
        annotations: Mapping[str, Any] | None = None,
    ) -> None:
        self._start, self._stop = (0, start) if stop is None else (start, stop)
        if not isinstance(self._start, int) or not isinstance(self._stop, int):
            raise ValueError("T.thread_binding needs static bounds")
        names = [f"threadIdx.{axis}" for axis in _AXES]
        if thread not in names:
            raise ValueError(f"thread is one of {', '.join(map(repr, names))}, not {thread!r}")
        self._dim, self._once = names.index(thread), serial(1, annotations=annotations)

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


def sync_threads(barrier_id: Any = None, arrive_count: int | None = None) -> None:
    """A barrier over the threads that reach it, or a named one over `arrive_count` threads."""
    trace = block_trace("T.sync_threads")
    if barrier_id is None and arrive_count is None:
        trace.emit(tile.BarrierOp)
        return
    _named_barrier("T.sync_threads", barrier_id, arrive_count, only_arrives=False)


def named_barrier_arrive(barrier_id: Any, thread_count: int) -> None:
    """Counts the threads at a named barrier, like `T.sync_threads`, but lets them go on."""
    _named_barrier("T.named_barrier_arrive", barrier_id, thread_count, only_arrives=True)


def _named_barrier(what: str, barrier_id: Any, arrive_count: Any, *, only_arrives: bool) -> None:
    trace = block_trace(what)
    threads = -(-math.prod(trace.threads) // WARP) * WARP
    count = threads if arrive_count in (None, math.prod(trace.threads)) else arrive_count
    number = as_size(barrier_id, "barrier_id")
    least, most = (number, number) if isinstance(number, int) else number._reach.certain
    if not 0 <= least <= most < _BARRIERS:
        raise ValueError(
            f"barrier_id is an int below {_BARRIERS}, or is computed so that it must be one, "
            f"unlike {barrier_id!r}"
        )
    if not isinstance(count, int) or count % WARP or not 0 < count <= threads:
        raise ValueError(
            f"arrive_count is a static multiple of {WARP} up to {threads}, not {arrive_count!r}"
        )
    # The compiler renumbers the barriers, so it must see each one that can be meant.
    for each in range(least, most + 1):
        with when(number == each):
            thread_trace(what).emit(tile.NamedBarrierOp, each, count, only_arrives=only_arrives)


def tvm_storage_sync(storage_scope: str, *named: Any) -> None:
    """`T.sync_threads`, with TVM's arguments."""
    if storage_scope not in ("shared", "shared.dyn"):
        raise ValueError(
            f"storage_scope is 'shared' or 'shared.dyn', not {storage_scope!r}; use T.sync_warp "
            "or T.sync_grid for the others"
        )
    sync_threads(*named)


def sync_grid() -> None:
    """A barrier over all the blocks, which must fit on the device together."""
    trace = block_trace("T.sync_grid")
    if trace.grid_counter is None:
        trace.grid_counter = trace.signature.scratch("sync_grid", (1,), int32, is_zeroed=True)
    trace.emit(tile.GridBarrierOp, trace.grid_counter._value)


@also_called(A="a", B="b", C="c")
def dp4a(a: Any, b: Any, c: Any) -> None:
    """Adds to the int32 at `c` the products of the four bytes that start at `a` and at `b`."""
    a, b, c = map(first_element, (a, b, c))
    if not all(isinstance(x, Element) and x.indices and x.dtype in (int8, uint8) for x in (a, b)):
        raise TypeError("T.dp4a multiplies from two points of int8 or uint8 buffers, such as A[i]")
    if not isinstance(c, Element | Variable) or c.dtype != int32:
        raise TypeError("T.dp4a adds to an int32 element or T.alloc_var")

    def byte(point: Element, offset: int) -> Expr:
        *outer, last = point.indices
        return convert(Element(point.buffer, (*outer, last + offset)), int32)

    total = Element(c.buffer, c.indices) + sum(byte(a, n) * byte(b, n) for n in range(4))
    c.buffer._store(c.indices, total)
