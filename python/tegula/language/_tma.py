"""Copies that an author gives to the tensor memory accelerator, and waits for."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tegula._ir import dtypes
from tegula._ir.buffer import Buffer, Element, Size, as_size
from tegula._ir.control import when
from tegula._ir.expr import saturated
from tegula._ir.trace import kernel_trace, refuse
from tegula._mlir import ir
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._annotations import also_called, with_annotations
from tegula.language._async_copy import ByteCopy, check_moves_bytes, commit, wait_for_groups
from tegula.language._barriers import barrier_of, explicit_trace
from tegula.language._cta_pairs import Default, blackwell_trace, credited_rank
from tegula.language._hints import transfer_hints
from tegula.language._threads import shuffle_elect

_GATHERED_ROWS = 4


def _eviction(policy: str | None) -> ir.Attribute | None:
    return transfer_hints(None, eviction_policy=policy)["eviction"]


def multicast_ranks(mask: Any) -> int | None:
    """The mask, unless it has too few members to share anything."""
    if mask is None:
        return None
    mask, size = as_size(mask, "cluster_mask"), math.prod(kernel_trace("multicast").cluster)
    if not isinstance(mask, int) or not 0 <= mask < 1 << size:
        raise ValueError(
            f"cluster_mask is a static set of bits, one for each of the cluster's {size} blocks, "
            f"not {mask!r}"
        )
    return mask if mask.bit_count() > 1 else None


def _is_leader(scope: Any) -> Any:
    if scope is None:
        return True
    if not isinstance(scope, int) or scope <= 0 or scope % 32:
        raise ValueError(f"leader_scope_threads is a static multiple of 32, not {scope!r}")
    return shuffle_elect(scope)


@with_annotations
def tma_copy(
    src: Any,
    dst: Any,
    *,
    barrier: Any = None,
    cluster_mask: int | None = None,
    leader_scope_threads: int | None = None,
    eviction_policy: str | None = None,
    barrier_rank: int | Default | None = Default.RANK,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """Starts a load that announces its bytes to `barrier`, or starts and commits a store."""
    trace = explicit_trace("T.tma_copy")
    barrier = None if barrier is None else barrier_of(barrier, "T.tma_copy")
    rank = credited_rank(barrier_rank, barrier, is_multicast=cluster_mask not in (None, 0))
    multicast, eviction = multicast_ranks(cluster_mask), _eviction(eviction_policy)
    copy = ByteCopy(src, dst, "T.tma_copy", ("global", "shared"), ("shared", "global"))
    if copy.source.buffer._space == "shared":
        if barrier is not None or multicast:
            raise refuse(
                "a TMA store takes neither a barrier nor a cluster_mask; wait for it with "
                "T.tma_store_wait"
            )
        with when(_is_leader(leader_scope_threads)):
            trace.emit(tile.TmaStoreOp, *copy.handles(), eviction=eviction, is_async=True)
        return commit("tma", "T.tma_copy")
    if barrier is None:
        raise refuse(
            f"the load of '{copy.dest.buffer.name}' needs a `barrier` to complete on; pass one, "
            "or use T.copy"
        )
    with when(_is_leader(leader_scope_threads)):
        barriers, index = barrier._operands()
        trace.emit(
            tile.TmaLoadOp,
            *copy.handles(),
            barriers=barriers,
            index=index,
            eviction=eviction,
            multicast=multicast,
            barrier_rank=rank,
        )
    return None


def tma_store_arrive() -> None:
    """Closes a group of the thread's TMA stores."""
    commit("tma", "T.tma_store_arrive")


def tma_store_wait(count: int = 0, read: bool = True) -> None:
    """Waits until at most `count` groups of stores have yet to read, or else to finish."""
    wait_for_groups("tma", count, "T.tma_store_wait", only_read=bool(read))


def fence_proxy_async() -> None:
    """Orders the thread's accesses of shared memory before those of TMA and the tensor cores."""
    explicit_trace("T.fence_proxy_async").emit(tile.FenceOp)


def _four_rows(
    matrix: Any, four: Any, col: Any, rows: Any, what: str
) -> tuple[ir.Value, ir.Value, list[ir.Value], ir.Value]:
    """The operands that a gather and a scatter share."""
    if not isinstance(matrix, Buffer) or matrix._space != "global" or len(matrix.shape) != 2:
        raise TypeError(f"{what} needs a whole global tensor of two dimensions, not {matrix!r}")
    is_tile = isinstance(four, Buffer) and four._space == "shared"
    if not is_tile or four.shape[:-1] != (_GATHERED_ROWS,):
        raise TypeError(f"{what} needs a whole shared tile of shape (4, w), not {four!r}")
    check_moves_bytes(matrix, four, what)
    if not isinstance(rows, Sequence) or len(rows) != _GATHERED_ROWS:
        raise ValueError(f"{what} takes a list of four row numbers, not {rows!r}")
    column: Size = as_size(col, "col")
    numbers = [saturated(as_size(row, "a row number")).value() for row in rows]
    kernel_trace(what).memory_version += 1
    return matrix._handle(), four._handle(), numbers, saturated(column).value()


@with_annotations
def tma_gather4(
    src: Buffer,
    dst: Buffer,
    col: Any,
    rows: Sequence[Element | Size],
    *,
    barrier: Any = None,
    swizzle: Any = None,
    eviction_policy: str | None = None,
    barrier_rank: int | Default | None = Default.RANK,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """Starts `dst[r, j] = src[rows[r], col + j]`. The caller announces its bytes to `barrier`."""
    trace = blackwell_trace("T.tma_gather4")
    barrier = None if barrier is None else barrier_of(barrier, "T.tma_gather4")
    rank = credited_rank(barrier_rank, barrier)
    if barrier is None:
        raise refuse("T.tma_gather4 needs a `barrier` to complete on; pass one")
    trace.emit(
        tile.TmaGatherOp,
        *_four_rows(src, dst, col, rows, "T.tma_gather4"),
        *barrier._operands(),
        eviction=_eviction(eviction_policy),
        barrier_rank=rank,
    )


@with_annotations
def tma_scatter4(
    src: Buffer,
    dst: Buffer,
    col: Any,
    rows: Sequence[Element | Size],
    *,
    swizzle: Any = None,
    eviction_policy: str | None = None,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """Starts `dst[rows[r], col + j] = src[r, j]`. The caller commits it and waits."""
    trace = blackwell_trace("T.tma_scatter4")
    matrix, four, *place = _four_rows(dst, src, col, rows, "T.tma_scatter4")
    trace.emit(tile.TmaScatterOp, four, matrix, *place, eviction=_eviction(eviction_policy))


@also_called(K_box="w")
def tma_gather4_bytes(w: int, dtype: Any) -> int:
    """The bytes that a gather of four rows of `w` elements brings."""
    return _GATHERED_ROWS * w * dtypes.dtype(dtype)._width // 8
