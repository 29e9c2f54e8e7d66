"""Blackwell's pairs of blocks, which multiply as one and share the first one's barriers."""

import enum
import numbers
from collections.abc import Hashable
from typing import Any

from tegula._ir.trace import Trace, refuse
from tegula.language._barriers import Barrier, explicit_trace, require_cluster_barrier

_PAIR = (2, 1, 1)


class Default(enum.Enum):
    """Tells a `barrier_rank` that was left out from one that is `None`."""

    RANK = enum.auto()


def blackwell_trace(what: str) -> Trace:
    trace = explicit_trace(what)
    trace.needs_blackwell = True
    return trace


def _require_pair(trace: Trace, what: str) -> None:
    if trace.cluster != _PAIR:
        raise refuse(
            f"{what} needs a cluster of exactly {_PAIR}, and this kernel's is {trace.cluster}; "
            "launch it with T.ClusterKernel(..., cluster_dims=2)"
        )


def _lesson(trace: Trace) -> Hashable:
    return "works in pairs", trace.kernel_count


def is_paired(flag: Any, what: str) -> bool:
    """Checks a flag such as `use_2cta`, which also concerns the loads that came before it."""
    trace = blackwell_trace(what)
    if not flag:
        return False
    _require_pair(trace, what)
    if _lesson(trace) not in trace.lessons:
        raise trace.retrace_with(_lesson(trace), True)
    return True


def credited_rank(rank: Any, barrier: Barrier | None, is_multicast: bool = False) -> int | None:
    """The block whose barrier a load credits, or `None` for its own."""
    trace = explicit_trace("a load")
    if rank is Default.RANK:
        is_shared = barrier is not None and barrier._array._is_cluster and not is_multicast
        rank = 0 if is_shared and _lesson(trace) in trace.lessons else None
    if rank is None:
        return None
    if isinstance(rank, bool) or not isinstance(rank, numbers.Integral):
        raise TypeError(f"barrier_rank is None or the static int 0, not {rank!r}")
    if rank != 0:
        raise ValueError(f"barrier_rank can name only the first block of a pair, 0, not {rank}")
    if barrier is None:
        raise refuse("barrier_rank says whose barrier a load credits, so it needs a `barrier`")
    require_cluster_barrier(barrier, "barrier_rank")
    _require_pair(blackwell_trace("barrier_rank"), "barrier_rank")
    if is_multicast:
        raise refuse(
            "barrier_rank cannot go with multicast, whose members each wait at their own barrier; "
            "drop it or cluster_mask"
        )
    return 0
