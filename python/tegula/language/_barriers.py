"""Mbarriers that an author arrives at and waits on."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

from tegula._ir.buffer import Named, Size, as_size
from tegula._ir.dtypes import int32
from tegula._ir.expr import convert
from tegula._ir.trace import Trace, block_trace, kernel_trace, refuse
from tegula._mlir import ir
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._hints import enum_attribute

#: An mbarrier counts arrivals and bytes in 20 bits each.
_COUNT_LIMIT = 1 << 20


def explicit_trace(what: str) -> Trace:
    """For a statement with which the author orders the threads, so that the CPU simulates it."""
    trace = block_trace(what)
    trace.uses_threads = True
    return trace


class Barriers(Named):
    """An array of mbarriers."""

    def __init__(self, counts: Sequence[int], is_cluster: bool) -> None:
        trace = explicit_trace("a barrier")
        self._op = trace.emit(tile.BarriersOp, "barriers", list(counts), cluster=is_cluster)
        self._count, self._is_cluster, self._kernel = len(counts), is_cluster, trace.kernel
        self._name: str | None = None

    @property
    def name(self) -> str:
        return self._name or "<barriers>"

    def _christen(self, name: str) -> None:
        if self._name is None:
            self._name = name
            self._op.attributes["name"] = ir.StringAttr.get(name)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Barrier]:
        return (self[index] for index in range(self._count))

    def __getitem__(self, key: Any) -> Barrier:
        index = as_size(key, f"an index of '{self.name}'")
        if not isinstance(index, int):
            return Barrier(self, index)
        if not -self._count <= index < self._count:
            raise refuse(f"'{self.name}' has {self._count} barriers, so none has the index {index}")
        return Barrier(self, index % self._count)

    def __repr__(self) -> str:
        return f"the barriers '{self.name}'"


@dataclasses.dataclass(frozen=True, eq=False)
class Barrier:
    """One mbarrier of an array."""

    _array: Barriers
    _index: Size

    def _operands(self) -> tuple[ir.Value, ir.Value]:
        if kernel_trace("a barrier").kernel is not self._array._kernel:
            raise refuse(f"'{self._array.name}' belongs to a kernel that has ended; allocate anew")
        return self._array._op.result, convert(self._index, int32).value()

    def __repr__(self) -> str:
        return f"a barrier of '{self._array.name}'"


def barrier_of(value: Any, what: str) -> Barrier:
    if isinstance(value, Barriers):
        if len(value) > 1:
            raise ValueError(
                f"{what} takes one barrier, and '{value.name}' has {len(value)}; index it"
            )
        return value[0]
    if not isinstance(value, Barrier):
        raise TypeError(f"{what} needs a barrier from T.alloc_barrier, not {value!r}")
    return value


def require_cluster_barrier(barrier: Barrier, what: str) -> None:
    if not barrier._array._is_cluster:
        raise refuse(
            f"{what} reaches another block's '{barrier._array.name}', which is not a cluster "
            "barrier; allocate it with T.alloc_cluster_barrier"
        )


def peer_rank(rank: Any, what: str) -> ir.Value:
    """The number of a block in the cluster."""
    rank, size = as_size(rank, what), math.prod(kernel_trace(what).cluster)
    if isinstance(rank, int) and not 0 <= rank < size:
        raise ValueError(f"{what} is a rank in a cluster of {size} blocks, so it cannot be {rank}")
    return convert(rank, int32).value()


def arrive(who: str, barrier: Barrier, **operands: ir.Value | None) -> None:
    trace = explicit_trace("an arrival at a barrier")
    trace.emit(tile.ArriveOp, enum_attribute("arrival", who), *barrier._operands(), **operands)


def _allocate(arrive_count: Any, what: str, is_cluster: bool) -> Barriers:
    if explicit_trace(what).scope.kind != "kernel":
        raise refuse(
            f"barriers are initialised once, when the kernel starts, so {what} cannot stand in a "
            "loop or branch; move it out"
        )
    given = arrive_count if isinstance(arrive_count, list | tuple) else [arrive_count]
    counts = [as_size(count, "arrive_count") for count in given]
    if not counts or not all(isinstance(n, int) and 0 < n < _COUNT_LIMIT for n in counts):
        raise ValueError(
            f"arrive_count is a static int from 1 to {_COUNT_LIMIT - 1}, or a list of them, not "
            f"{arrive_count!r}"
        )
    return Barriers(list(map(int, counts)), is_cluster)


def alloc_barrier(arrive_count: int | Sequence[int]) -> Barriers:
    """An initialised mbarrier for each count of arrivals."""
    return _allocate(arrive_count, "T.alloc_barrier", is_cluster=False)


def alloc_cluster_barrier(arrive_count: int | Sequence[int]) -> Barriers:
    """Mbarriers that the other blocks of the cluster can reach too."""
    return _allocate(arrive_count, "T.alloc_cluster_barrier", is_cluster=True)


def mbarrier_arrive(mbarrier: Any, cta_id: Any = None) -> None:
    """One arrival for each thread that runs it, in this block or in the one of rank `cta_id`."""
    barrier = barrier_of(mbarrier, "T.mbarrier_arrive")
    if cta_id is not None:
        require_cluster_barrier(barrier, "cta_id")
    arrive("each", barrier, rank=None if cta_id is None else peer_rank(cta_id, "cta_id"))


def mbarrier_wait_parity(mbarrier: Any, parity: Any) -> None:
    """Waits for the end of the phase with that parity, of which only the lowest bit counts."""
    barrier = barrier_of(mbarrier, "T.mbarrier_wait_parity")
    bit = convert(as_size(parity + 0, "a parity") & 1, int32)
    explicit_trace("T.mbarrier_wait_parity").emit(tile.AwaitOp, *barrier._operands(), bit.value())


def _bytes(tx: Any) -> ir.Value:
    count = as_size(tx, "a count of bytes")
    if isinstance(count, int) and not 0 <= count < _COUNT_LIMIT:
        raise ValueError(f"a barrier can expect 0 to {_COUNT_LIMIT - 1} bytes, not {count}")
    return convert(count, int32).value()


def mbarrier_expect_tx(mbarrier: Any, tx: Any) -> None:
    """Each thread that runs it announces `tx` bytes, which the phase then waits for."""
    arrive("nobody", barrier_of(mbarrier, "T.mbarrier_expect_tx"), bytes=_bytes(tx))


def mbarrier_arrive_expect_tx(mbarrier: Any, tx: Any) -> None:
    """Each thread that runs it announces `tx` bytes, and arrives."""
    arrive("each", barrier_of(mbarrier, "T.mbarrier_arrive_expect_tx"), bytes=_bytes(tx))
