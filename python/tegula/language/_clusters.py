"""Clusters: blocks that run at the same time, and reach each other's shared memory."""

import math
from collections.abc import Mapping
from typing import Any

from tegula._ir.buffer import Buffer, Variable, as_shape
from tegula._ir.dtypes import int32
from tegula._ir.expr import Expr, Index
from tegula._ir.trace import refuse
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._annotations import with_annotations
from tegula.language._async_copy import ByteCopy
from tegula.language._barriers import (
    Barriers,
    arrive,
    barrier_of,
    explicit_trace,
    mbarrier_wait_parity,
    peer_rank,
    require_cluster_barrier,
)
from tegula.language._functions import Kernel, cluster_trace
from tegula.language._hints import loop_layout_of, transfer_hints
from tegula.language._pins import pinned_loops
from tegula.language._tma import multicast_ranks, tma_copy
from tegula.language.copy import copy


class ClusterKernel(Kernel):
    """`T.Kernel`, whose blocks form clusters of `cluster_dims`. The grid still counts blocks."""

    def __init__(
        self,
        *grid: Any,
        cluster_dims: Any,
        threads: Any = 128,
        name: str | None = None,
        prelude: str | None = None,
    ) -> None:
        super().__init__(
            *grid, threads=threads, cluster_dims=as_shape(cluster_dims), name=name, prelude=prelude
        )

    def __enter__(self) -> Any:
        indices = super().__enter__()
        cluster_trace("T.ClusterKernel")
        return indices


def block_rank_in_cluster() -> Expr:
    """The block's number within its cluster, counting along x first."""
    trace = cluster_trace("T.block_rank_in_cluster")
    return Index(trace.emit(tile.ClusterRankOp).result, int32, 0, math.prod(trace.cluster))


def cluster_arrive() -> None:
    """The first half of `cluster_sync`, which does not wait."""
    explicit_trace("a cluster's barrier")
    cluster_trace("T.cluster_arrive").emit(tile.ClusterArriveOp)


def cluster_wait() -> None:
    """The second half of `cluster_sync`."""
    explicit_trace("a cluster's barrier")
    cluster_trace("T.cluster_wait").emit(tile.ClusterWaitOp)


def cluster_sync() -> None:
    """A barrier over all the threads of the cluster."""
    cluster_arrive()
    cluster_wait()


def _multicast_and_wait(src: Any, dst: Any, mask: int, eviction_policy: str | None) -> None:
    trace = explicit_trace("T.copy_cluster")
    with trace.at_kernel_start():
        landed, parity = Barriers([1], False), Variable(Buffer._allocate((), int32, "local"))
        landed._christen("T.copy_cluster")
        parity.store(0)
    # No member may still be using the tile, or waiting for the previous phase.
    cluster_sync()
    tma_copy(src, dst, barrier=landed, cluster_mask=mask, eviction_policy=eviction_policy)
    arrive("once", landed[0])
    mbarrier_wait_parity(landed, parity)
    parity.store(parity ^ 1)


def _push(src: Any, dst: Any, dst_block: Any, remote_barrier: Any) -> None:
    trace, rank = cluster_trace("T.copy_cluster"), peer_rank(dst_block, "dst_block")
    mapping = ByteCopy(src, dst, "T.copy_cluster with dst_block", ("shared", "shared")).mapping
    dest = mapping.dest.buffer
    for element, indices in mapping.elements():
        place = dest._handle(), dest._coordinates(indices)
        trace.emit(tile.PeerStoreOp, element.value(), *place, rank)
    trace.memory_version += 1
    if remote_barrier is not None:
        barrier = barrier_of(remote_barrier, "remote_barrier")
        require_cluster_barrier(barrier, "remote_barrier")
        trace.emit(tile.BarrierOp)
        arrive("once", barrier, rank=rank)


@with_annotations
def copy_cluster(
    src: Any,
    dst: Any,
    *,
    dst_block: Any = None,
    cluster_mask: int | None = None,
    remote_barrier: Any = None,
    eviction_policy: str | None = None,
    coalesced_width: int | None = None,
    loop_layout: Any = None,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """Pushes a shared tile to the block of rank `dst_block`, or loads one for `cluster_mask`."""
    explicit_trace("T.copy_cluster")
    if dst_block is not None and cluster_mask is not None:
        raise ValueError("T.copy_cluster takes dst_block or cluster_mask, not both")
    hints: dict[str, Any] = {"eviction_policy": eviction_policy, "coalesced_width": coalesced_width}
    transfer_hints(None, **hints)
    layout = loop_layout_of(annotations, loop_layout)
    if dst_block is not None:
        with pinned_loops(layout):
            return _push(src, dst, dst_block, remote_barrier)
    if remote_barrier is not None:
        raise refuse("remote_barrier tells a block that a push has landed, so it needs dst_block")
    if not (mask := multicast_ranks(cluster_mask)):
        return copy(src, dst, loop_layout=layout, **hints)
    if layout is not None:
        raise refuse("a multicast is made by TMA and not by the threads; drop loop_layout")
    return _multicast_and_wait(src, dst, mask, eviction_policy)
