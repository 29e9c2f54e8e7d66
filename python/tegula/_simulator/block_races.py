"""Finds conflicting accesses to global memory by blocks that nothing orders.

Each cell keeps the last write that changed it, and the last two blocks for every other kind of
access. That finds a race whenever the blocks never synchronize. Among three or more that do, an
early reader can be forgotten; no race is ever invented.
"""

from __future__ import annotations

import array
import enum
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tegula._simulator.block_order import BlockOrder, Chains, Release
from tegula._simulator.cells import Cells, Column
from tegula._simulator.faults import Fault, Site
from tegula._simulator.lanes import Array, Lanes
from tegula._simulator.memory import Span, Storage
from tegula._simulator.races import Access

#: A mark is the number of an access above this bit, and its actor below. Later ones are larger.
_ACTOR_BITS = 16


class Kind(enum.Enum):
    """As a verb and a noun."""

    READ = ("reads", "a read")
    WRITE = ("writes", "a write")
    #: A write of the value that is there. Blocks may agree on a value without any order.
    REWRITE = ("rewrites", "a write")
    ATOMIC_READ = ("atomically reads", "an atomic read")
    ATOMIC_WRITE = ("atomically updates", "an atomic update")


_RIVALS = {
    Kind.READ: (Kind.WRITE, Kind.ATOMIC_WRITE),
    Kind.WRITE: (Kind.WRITE, Kind.REWRITE, Kind.ATOMIC_WRITE, Kind.READ, Kind.ATOMIC_READ),
    Kind.REWRITE: (Kind.ATOMIC_WRITE, Kind.READ, Kind.ATOMIC_READ),
    Kind.ATOMIC_READ: (Kind.WRITE,),
    Kind.ATOMIC_WRITE: (Kind.WRITE, Kind.REWRITE, Kind.READ),
}
_READS = (Kind.READ, Kind.ATOMIC_READ)


class _Block(NamedTuple):
    """A block as its author wrote it, which in a persistent kernel is a tile."""

    name: str
    #: Those of its cluster, or None for a tile, which nothing orders with another.
    releases: list[Release] | None


class _History:
    """The marks on one storage."""

    def __init__(self, size: int) -> None:
        self.cells = Cells(size)
        #: The last access of each kind, and then the last of another block than that one's.
        self.marks: dict[Kind, list[Column]] = {kind: [] for kind in Kind}

    def column(self, kind: Kind, number: int) -> Array:
        if number == len(self.marks[kind]):
            self.marks[kind].append(self.cells.column(np.int64))
        return self.marks[kind][number].values

    def last(self, kind: Kind, cells: Array) -> Array:
        return self.marks[kind][0].values[cells] if self.marks[kind] else np.zeros_like(cells)


class Ledger:
    """The accesses of one launch to the tensors that it writes."""

    def __init__(self, written: Iterable[Storage]) -> None:
        self.chains = Chains()
        #: By the identity of the bytes, which the blocks' copies of a storage share.
        self.histories = {id(storage.data): _History(len(storage.data)) for storage in written}
        self.blocks: list[_Block] = []
        #: The block, time and place of each access. Number zero stands for none.
        self._owners, self._times = array.array("i", [-1]), array.array("i", [0])
        self._sites: list[Site] = []

    def enter(self, block: int, time: int, site: Site) -> int:
        """Returns the mark of the access, without its actor."""
        self._owners.append(block)
        self._times.append(time)
        self._sites.append(site)
        return len(self._sites) << _ACTOR_BITS

    def owners_of(self, marks: Array) -> Array:
        return np.frombuffer(self._owners, np.intc)[marks >> _ACTOR_BITS]

    def times_of(self, marks: Array) -> Array:
        return np.frombuffer(self._times, np.intc)[marks >> _ACTOR_BITS]

    def site_of(self, mark: int) -> Site:
        return self._sites[(mark >> _ACTOR_BITS) - 1]


class _Touch(NamedTuple):
    """The cells that one block reaches in one access, with the thread and the actor of each."""

    block: int
    cells: Array
    threads: Array
    actors: Array

    def where(self, mask: Array) -> _Touch:
        if mask.all():
            return self
        return _Touch(self.block, self.cells[mask], self.threads[mask], self.actors[mask])


class BlockRaces:
    """Checks one running block against the ledger, and enters its accesses."""

    def __init__(self, ledger: Ledger, order: BlockOrder, tile_step: int | None) -> None:
        self._ledger, self.order = ledger, order
        #: How far apart a persistent block's tiles lie, or zero if it draws them from a queue.
        self._tile_step, self.has_tiles = tile_step, tile_step is not None
        #: How many tiles each thread has finished.
        self._rounds = np.zeros(order.clocks.width, np.int32)
        self._numbers: dict[int, int] = {}

    def begin_tile(self, lanes: Lanes, *, is_first: bool) -> None:
        self._rounds[lanes.index] = 0 if is_first else self._rounds[lanes.index] + 1

    def visit(self, kind: Kind, access: Access, span: Span, *, reads: bool = False) -> None:
        """An update that `reads` its old value is ordered after those that made that value."""
        if history := self._history_of(span, kind):
            for touch, _ in self._touches(history, access, span):
                self._enter(history, kind, touch, access, span, supersedes=reads)

    def write(self, access: Access, span: Span, data: Array) -> None:
        if not (history := self._history_of(span, Kind.WRITE)):
            return
        old, poison = span.storage.gather(span.offsets, span.size)
        is_new = old != data if poison is None else (old != data) | (poison != 0)
        for touch, rows in self._touches(history, access, span):
            changes = is_new[rows].reshape(len(touch.cells), -1).any(axis=1)
            for kind, mask in ((Kind.WRITE, changes), (Kind.REWRITE, ~changes)):
                if mask.any():
                    part = touch.where(mask)
                    self._enter(history, kind, part, access, span, supersedes=kind is Kind.WRITE)

    def _history_of(self, span: Span, kind: Kind) -> _History | None:
        """Nothing is kept for a tensor that is only read, nor for memory that is no argument's."""
        histories, storage = self._ledger.histories, span.storage
        if id(storage.data) not in histories and kind not in _READS and storage.name:
            histories[id(storage.data)] = _History(len(storage.data))
        return histories.get(id(storage.data))

    def _touches(
        self, history: _History, access: Access, span: Span
    ) -> Iterator[tuple[_Touch, Array | slice]]:
        """One for each tile that the threads are at, with its rows of the span."""
        cells, order = history.cells.at(span.offsets, span.size), self.order
        threads = access.lanes.threads[:1] if access.threads is None else access.threads
        actors = order.cluster.first.actors_from(order.clocks, access.actors)
        threads, actors = (np.broadcast_to(x[:, None], cells.shape) for x in (threads, actors))
        for finished, lanes in access.lanes.partition(self._rounds):
            rows = slice(None) if lanes.count == access.lanes.count else lanes.mask[threads[:, 0]]
            parts = (each[rows].ravel() for each in (cells, threads, actors))
            if len((touch := _Touch(self._number_of(finished), *parts)).cells):
                yield touch, rows

    def _number_of(self, finished: int) -> int:
        if finished not in self._numbers:
            index = self.order.clocks.block
            block = _Block(f"block {index}", self.order.cluster.releases)
            if self._tile_step is not None:
                number = index[0] + finished * self._tile_step
                tile = f"tile {number}" if self._tile_step else f"round {finished}"
                block = _Block(f"{tile} of {block.name}", None)
            self._numbers[finished] = len(self._ledger.blocks)
            self._ledger.blocks.append(block)
        return self._numbers[finished]

    def _enter(
        self,
        history: _History,
        kind: Kind,
        touch: _Touch,
        access: Access,
        span: Span,
        *,
        supersedes: bool,
    ) -> None:
        ledger, cells = self._ledger, touch.cells
        site = self.order.clocks.site_at(access.time)
        for rival in _RIVALS[kind]:
            for column in history.marks[rival]:
                if len(marks := self._races(history, kind, touch, rival, column.values[cells])):
                    raise self._report(kind, touch.block, rival, int(marks[0]), span.storage)
        if supersedes:
            for column in history.marks[Kind.ATOMIC_WRITE]:
                column.values[cells] = 0
        latest = history.column(kind, 0)
        if kind is not Kind.WRITE and (before := latest[cells]).any():
            is_foreign = (before != 0) & (ledger.owners_of(before) != touch.block)
            if is_foreign.any():
                history.column(kind, 1)[cells[is_foreign]] = before[is_foreign]
        latest[cells] = ledger.enter(touch.block, access.time, site) | touch.actors.astype(np.int64)

    def _races(
        self, history: _History, kind: Kind, touch: _Touch, rival: Kind, marks: Array
    ) -> Array:
        """Those of the rival's marks on the touched cells that the access races with."""
        if not marks.any():
            return marks[:0]
        if kind is Kind.REWRITE and rival in _READS:
            # A read of the present value would have seen the same after this write.
            marks = np.where(marks < history.last(Kind.WRITE, touch.cells), marks, 0)
        if not (is_open := ~self._follows(touch, marks)).any():
            return marks[:0]
        touch, marks = touch.where(is_open), marks[is_open]
        # It is enough to follow a later access that found the rival's value in place.
        witnesses = []
        if rival is Kind.ATOMIC_WRITE:
            witnesses = history.marks[Kind.ATOMIC_READ]
        elif rival is Kind.WRITE and kind in _READS:
            witnesses = history.marks[Kind.REWRITE]
        is_excused = np.zeros(len(marks), bool)
        for number, column in enumerate(witnesses):
            later = column.values[touch.cells]
            # Where two blocks are witnesses, the one that counts may have been forgotten.
            is_excused |= (later > marks) & (number > 0 or self._follows(touch, later))
        return marks[~is_excused]

    def _follows(self, touch: _Touch, marks: Array) -> Array:
        """Whether each mark is none, the block's own, or ordered before the touch of its cell."""
        ledger = self._ledger
        owners = ledger.owners_of(marks)
        is_ordered = (marks == 0) | (owners == touch.block)
        if is_ordered.all():
            return is_ordered
        rows = np.flatnonzero(~is_ordered)
        rows = rows[np.argsort(owners[rows], kind="stable")]
        for some in np.split(rows, np.flatnonzero(np.diff(owners[rows])) + 1):
            if (releases := ledger.blocks[owners[some[0]]].releases) is not None:
                actors, times = marks[some] & (1 << _ACTOR_BITS) - 1, ledger.times_of(marks[some])
                is_ordered[some] = self.order.follows(releases, touch.threads[some], actors, times)
        return is_ordered

    def _report(self, kind: Kind, block: int, rival: Kind, mark: int, storage: Storage) -> Fault:
        ledger = self._ledger
        ours, theirs = ledger.blocks[block], ledger.blocks[ledger.owners_of(np.array(mark))]
        verb, noun = (Kind.WRITE if kind is Kind.REWRITE else kind).value[0], rival.value[1]
        remedy = "give each block elements of its own, or add with T.atomic_add"
        if Kind.READ in (kind, rival) or "atomic" in verb + noun:
            remedy = (
                "separate the two with T.sync_grid(), with atomics that release and acquire, or "
                "with the end of a kernel"
            )
        return Fault(
            f"race between blocks: {ours.name} {verb} {storage.name} in global memory, and nothing "
            f"orders that with {noun} by {theirs.name}; {remedy}",
            (ledger.site_of(mark), f"the other access is this one, by {theirs.name}"),
        )
