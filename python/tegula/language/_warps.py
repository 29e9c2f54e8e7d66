"""What the lanes of a warp do together: shuffles, votes and reductions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from tegula._ir.buffer import Buffer, Element, as_int32, as_size
from tegula._ir.control import when
from tegula._ir.convergence import is_convergent, may_have_lost_threads
from tegula._ir.dtypes import dtype, int32, uint32, uint64
from tegula._ir.expr import (
    Emitted,
    Expr,
    as_expr,
    binary,
    dtype_of,
    lanes_of,
    reinterpreted,
    select,
    truth,
    typed,
)
from tegula._ir.trace import Trace, block_trace, kernel_trace, refuse
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._annotations import also_called
from tegula.language._hints import enum_attribute
from tegula.language._math import popcount
from tegula.language._threads import WARP, get_lane_idx, get_warp_idx, thread_trace
from tegula.language.copy import clear

_FULL_MASKS = (-1, 2**32 - 1, 2**64 - 1)


def _is_full(mask: Any) -> bool:
    return mask is None or (isinstance(bits := as_size(mask, "mask"), int) and bits in _FULL_MASKS)


def _warp_trace(what: str, mask: Any = None) -> Trace:
    if kernel_trace(what).is_inside("parallel"):
        raise refuse(
            f"{what} needs every lane of a warp, so it cannot stand inside T.Parallel; move it out"
        )
    if not _is_full(mask):
        _require_convergence(f"{what} with a mask of only some lanes")
    return thread_trace(what)


def _require_convergence(what: str) -> None:
    if not is_convergent(kernel_trace(what)):
        raise refuse(
            f"{what} cannot stand where data may have parted a warp's lanes; move it out of the "
            "branch or loop, or before the threads leave, and let the whole warp make the call"
        )


def sync_warp(mask: Any = None) -> None:
    """A barrier over the lanes of a warp."""
    _warp_trace("T.sync_warp", mask).emit(tile.WarpBarrierOp)


def _shuffle(name: str, mode: str, summary: str) -> Callable[..., Expr]:
    def shuffle(value: Any, lane: Any, width: int | None = WARP, mask: Any = None) -> Expr:
        trace = _warp_trace(f"T.{name}", mask)
        lanes = WARP if width is None else as_size(width, "width")
        if not isinstance(lanes, int) or lanes not in (1, 2, 4, 8, 16, 32, 64):
            raise ValueError(f"width is a static power of two up to the warp's size, not {width!r}")
        value, attribute = as_expr(value), enum_attribute("shuffle", mode)
        source, kind = as_int32(lane, "a lane").value(), value.dtype

        def moved(scalar: Expr) -> Expr:
            op = trace.emit(tile.ShuffleOp, attribute, scalar.value(), source, width=lanes)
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
    return also_called(delta="lane", srcLane="lane")(shuffle)


shfl_xor = _shuffle("shfl_xor", "xor", "the lane whose number differs in the bits of `lane`")
"""`value` as the lane whose number differs in the bits of `lane` has it."""
shfl_down = _shuffle("shfl_down", "down", "the lane that is `lane` higher")
"""`value` as the lane that is `lane` higher has it."""
shfl_up = _shuffle("shfl_up", "up", "the lane that is `lane` lower")
"""`value` as the lane that is `lane` lower has it."""
shfl_sync = _shuffle("shfl_sync", "index", "lane number `lane`")
"""`value` as lane number `lane` has it."""


def tvm_warp_shuffle(mask: Any, value: Any, warp_id: Any, width: int, warp_size: int) -> Expr:
    """`T.shfl_sync`, with TVM's arguments."""
    return shfl_sync(value, warp_id, width, mask)


def tvm_warp_shuffle_up(mask: Any, value: Any, offset: Any, width: int, warp_size: int) -> Expr:
    """`T.shfl_up`, with TVM's arguments."""
    return shfl_up(value, offset, width, mask)


def tvm_warp_shuffle_down(mask: Any, value: Any, offset: Any, width: int, warp_size: int) -> Expr:
    """`T.shfl_down`, with TVM's arguments."""
    return shfl_down(value, offset, width, mask)


def _own_word(votes: Expr) -> Expr:
    """The bits of the 32 lanes that the thread is among, where a warp has 64."""
    return uint32(votes >> (get_lane_idx() // WARP * WARP))


def ballot_sync(predicate: Any, mask: Any = None) -> Expr:
    """A uint64 with a bit set for each lane of `mask` in which `predicate` holds."""
    trace = _warp_trace("a vote", mask)
    votes = Emitted(trace.emit(tile.BallotOp, truth(predicate).value()).result, uint64)
    if _is_full(mask):
        return votes
    if dtype_of(mask, uint32).bits > WARP:
        return votes & uint64(mask)
    return uint64(_own_word(votes) & uint32(mask))


def ballot(predicate: Any) -> Expr:
    """A uint64 with a bit set for each lane of the warp in which `predicate` holds."""
    return ballot_sync(predicate)


def any_sync(predicate: Any, mask: Any = None) -> Expr:
    """Whether `predicate` holds in some lane of `mask`."""
    return ballot_sync(predicate, mask) != 0


def all_sync(predicate: Any, mask: Any = None) -> Expr:
    """Whether `predicate` holds in every lane of `mask`."""
    return ballot_sync(~truth(predicate), mask) == 0


def activemask() -> Expr:
    """A uint64 with a bit set for each lane of the warp that comes here."""
    _require_convergence("T.activemask")
    return ballot(True)


def tvm_warp_activemask() -> Expr:
    """`T.activemask`, as a uint32."""
    return _own_word(activemask())


def _members(mask: Any) -> Expr:
    lanes = ballot_sync(True, mask)
    is_whole_warp = _is_full(mask) or dtype_of(mask, uint32).bits > WARP
    return _own_word(lanes) if is_whole_warp else uint32(lanes)


def match_any_sync(value: Any, mask: Any = None) -> Expr:
    """A uint32 with a bit set for each lane of `mask` whose `value` has the same bits."""
    members, value = _members(mask), typed(as_expr(value))
    if value.dtype.lanes > 1:
        raise TypeError(f"lanes are matched by a scalar, not a {value.dtype}; use T.reinterpret")
    if value.dtype.kind == "float":
        value = reinterpreted(value, dtype(f"uint{value.dtype.bits}"))
    peers = (uint32(shfl_sync(value, lane) == value) << lane for lane in range(WARP))
    return functools.reduce(operator.or_, peers) & members


def match_all_sync(value: Any, mask: Any = None) -> Expr:
    """The lanes of `mask` as a uint32 if `value` has the same bits in them all, and else zero."""
    members = _members(mask)
    return select(match_any_sync(value, mask) == members, members, uint32(0))


def _warp_reduction(name: str, op: str) -> Callable[[Any], Expr]:
    def reduce(value: Any) -> Expr:
        threads = math.prod(_warp_trace(f"T.{name}").threads)
        if threads % WARP:
            raise refuse(
                f"T.{name} needs whole warps, and the kernel has {threads} threads; use a "
                f"multiple of {WARP}"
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
warp_reduce_bitand = _warp_reduction("warp_reduce_bitand", "and")
"""The bitwise and of the values of each 32 lanes, in all of them."""
warp_reduce_bitor = _warp_reduction("warp_reduce_bitor", "or")
"""The bitwise or of the values of each 32 lanes, in all of them."""


def syncthreads_count(predicate: Any) -> Expr:
    """A barrier that gives each thread the number of threads in which `predicate` holds."""
    trace, holds = block_trace("a barrier that votes"), truth(predicate)
    if may_have_lost_threads(trace):
        raise refuse(
            "a barrier that votes cannot follow a `return` that data may make only some threads "
            "take; keep those threads, and put the test into the vote"
        )
    groups = -(-math.prod(trace.threads) // WARP)
    counts = Buffer._allocate((groups,), int32, "shared")
    counts._christen("votes")
    trace.emit(tile.BarrierOp)
    clear(counts)
    trace.emit(tile.BarrierOp)
    votes, lane = _own_word(ballot(holds)), get_lane_idx(WARP)
    # The first voter of each group writes its count. That of a group without one stays zero.
    with when((votes & -votes) == uint32(1) << lane):
        counts._store([get_warp_idx(WARP)], popcount(votes))
    trace.emit(tile.BarrierOp)
    return sum((Element(counts, [group]) for group in range(groups)), start=int32(0))


def syncthreads_or(predicate: Any) -> Expr:
    """A barrier that gives 1 if `predicate` holds in some thread, and else 0."""
    return int32(syncthreads_count(predicate) != 0)


def syncthreads_and(predicate: Any) -> Expr:
    """A barrier that gives 1 if `predicate` holds in every thread, and else 0."""
    return int32(syncthreads_count(~truth(predicate)) == 0)
