"""Asking for memory, and for the next kernel, ahead of time."""

from typing import Any

from tegula._ir.buffer import Element
from tegula._ir.control import when
from tegula._ir.trace import block_trace, kernel_trace
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._hints import enum_attribute


def _prefetch(what: str, point: Any, level: int, policy: str | None = None) -> None:
    trace = kernel_trace(what)
    if not isinstance(point, Element) or point.buffer._space not in ("global", "local"):
        raise TypeError(f"{what} takes an element of a tensor, such as A[i, j], not {point!r}")
    if policy not in (None, "evict_normal", "evict_last"):
        raise ValueError(f"eviction_policy is 'evict_normal' or 'evict_last', not {policy!r}")
    buffer = point.buffer
    # A private array is in registers, and packed elements have no addresses of their own.
    if buffer._space == "local" or buffer.dtype.lanes > 1 or buffer.dtype._width < 8:
        return
    is_inside: Any = True
    for index, size in zip(point.indices, buffer.shape, strict=True):
        is_inside = is_inside & (index >= 0) & (index < size)
    with when(is_inside):
        address = trace.emit(tile.AddressOp, buffer._handle(), buffer._coordinates(point.indices))
        eviction = enum_attribute("eviction", policy) if policy else None
        trace.emit(tile.PrefetchOp, address.result, level, eviction=eviction)


def prefetch_l1(addr: Any) -> None:
    """Asks for the cache line of an element, in the processor's own cache."""
    _prefetch("T.prefetch_l1", addr, 1)


prefetchu_l1 = prefetch_l1
"""`T.prefetch_l1`. No chip that Tegula compiles for has a separate uniform cache to fill."""


def prefetch_l2(addr: Any, eviction_policy: str | None = None) -> None:
    """Asks for the cache line of an element, in the L2 cache."""
    _prefetch("T.prefetch_l2", addr, 2, eviction_policy)


def pdl_sync() -> None:
    """Waits for the stream's earlier kernels. The statements before it may run while those do."""
    block_trace("T.pdl_sync").emit(tile.AwaitPredecessorOp)
    kernel_trace("T.pdl_sync").memory_version += 1


def pdl_trigger() -> None:
    """Lets the stream's next kernel start, and run as far as its `T.pdl_sync`."""
    block_trace("T.pdl_trigger").emit(tile.LaunchSuccessorOp)
