"""The state of one running block."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tegula._launch.plan import TensorMap
from tegula._simulator import memory
from tegula._simulator.block_races import BlockRaces, Kind
from tegula._simulator.clocks import GENERIC, Clocks
from tegula._simulator.cluster import WINDOW_SHIFT, Cluster
from tegula._simulator.completion import CommitGroups, Pending
from tegula._simulator.faults import Fault, Site
from tegula._simulator.lanes import WARP, Array, Lanes, incomplete
from tegula._simulator.mbarrier import MBarrier
from tegula._simulator.memory import SHARED_BASE, Allocation, Span, Storage
from tegula._simulator.ordering import Atomic, Ordering, WaveOrdering
from tegula._simulator.pointers import HostAddresses
from tegula._simulator.races import Access, Visit
from tegula._simulator.rendezvous import Barriers
from tegula._simulator.tensor_memory import TensorMemory
from tegula._simulator.traffic import Traffic
from tegula._simulator.values import FRESH, Origins, Value, blend


class Stall(NamedTuple):
    """Some threads cannot execute an instruction yet, and so it has been executed for none."""

    lanes: Lanes
    reason: Callable[[], str]
    #: Whether they wait only for other threads to come to the same instruction.
    is_for_team: bool = False


@dataclasses.dataclass(eq=False, slots=True)
class Group:
    """Threads of any warps that are at the same instruction, and execute it together."""

    machine: Machine
    lanes: Lanes
    registers: list[Any]
    block: int = 0
    step: int = 0
    stall: Stall | None = None
    #: The cluster's count of `changes` when the group stalled.
    stalled_at: int = -1

    def defined(self, register: int, use: str) -> Array:
        """The running threads' values of a register that must not be undefined."""
        value: Value = self.registers[register]
        return self.machine.origins.defined(value, self.lanes, use)[self.lanes.index]

    def by_value(self, lanes: Lanes, register: int, use: str) -> Iterator[tuple[int, Lanes]]:
        """Each value that some of `lanes` have in a register that must not be undefined."""
        return lanes.partition(self.machine.origins.defined(self.registers[register], lanes, use))

    def converge(self, size: int = WARP, *, needs_all: bool = False) -> Stall | None:
        """Holds back each team of `size` until all are here, or all that have not exited."""
        waiting = incomplete(self.lanes, None if needs_all else self.machine.live, size)
        if not waiting.count:
            return None
        team = "warp" if size == WARP else "warpgroup"
        return Stall(waiting, lambda: f"the rest of the {team} to reach the same instruction", True)

    def absent_lanes(self) -> Lanes:
        """The threads that are not here, though others of their warp are."""
        return self.lanes.whole_warps.where(self.machine.launched.mask & ~self.lanes.mask)

    def blend_in(self, register: int, value: Value) -> None:
        """Gives the running threads the value, and leaves the others theirs."""
        old = self.registers[register]
        is_whole = self.lanes.is_all or old is None
        self.registers[register] = value if is_whole else blend(self.lanes.mask, value, old)


Step = Callable[[Group], Stall | None]


@dataclasses.dataclass
class Device:
    """What the blocks of one launch have in common."""

    grid: tuple[int, ...]
    #: The most of the grid that one launch takes. The hardware numbers blocks within that.
    part: tuple[int, ...]
    shared_bytes: int
    tensor_maps: dict[int, TensorMap]
    #: None if the program makes no pointers of its own.
    addresses: HostAddresses | None
    traffic: Traffic | None
    #: Counts the writes that may have changed global memory.
    writes: int = 0
    #: Whether every block has started, and some wait beside the one that runs.
    is_crowded: bool = False


@dataclasses.dataclass
class Machine:
    device: Device
    cluster: Cluster
    launched: Lanes
    clocks: Clocks
    pending: Pending
    origins: Origins
    allocations: dict[int, Allocation]
    #: None if races between blocks are not sought.
    block_races: BlockRaces | None

    def __post_init__(self) -> None:
        self.index, self.live = self.clocks.block, self.launched
        width = self.width = len(self.live.mask)
        end = SHARED_BASE + self.device.shared_bytes
        self.shared = Storage.fresh("shared", end)
        #: As on the hardware, a block in a cluster finds its own memory at an address with a rank.
        self.window = self.clocks.has_peers * (self.clocks.rank + 1) << WINDOW_SHIFT
        self.allocations = {**self.allocations, 0: Allocation(self.shared, 0, SHARED_BASE, end)}
        for allocation in self.allocations.values():
            if allocation.storage.shadow:
                allocation.storage.shadow.begin_block(self.clocks)
        self.ordering = self.waves if self.clocks.chip.is_amd else Ordering(self.clocks)
        #: These show whether a loop is waiting, and whether another block could end the wait.
        self.polls = self.global_reads = self._own_writes = 0
        #: Whether the block should let the others run, at its next branch.
        self.gives_way = False
        #: Whether a write that changes nothing is left uncounted, which costs a comparison.
        self.compares_writes = False
        self.mbarriers: dict[int, MBarrier] = {}
        self.barriers = Barriers(self.clocks, self.ordering.meet)
        self.groups: dict[str, CommitGroups] = collections.defaultdict(
            functools.partial(CommitGroups, width)
        )
        #: The threads that have executed a wgmma.fence since their last commit.
        self.has_wgmma_fence = np.zeros(width, bool)
        #: The format and values so far of AMD's unfinished prints. All start from the first.
        self.drafts: list[list[bytes]] = [[]]
        self.ticks = 0
        #: The threads that have issued a TMA store.
        self.has_stored = np.zeros(width, bool)
        #: The time of the last work of each asynchronous or foreign actor that must precede exit.
        self.must_finish = np.zeros(self.clocks.table.shape[2], np.int32)

    @functools.cached_property
    def waves(self) -> WaveOrdering:
        return WaveOrdering(self.clocks, self.launched)

    @functools.cached_property
    def tensor_memory(self) -> TensorMemory:
        return TensorMemory(self.clocks, self.origins)

    @property
    def version(self) -> int:
        """Grows whenever memory that this block can read may have changed."""
        return self._own_writes + self.device.writes

    def locate(self, site: Site, addresses: Array, size: int, threads: Array | None) -> Span:
        if self.window and addresses[0] >> WINDOW_SHIFT == self.window >> WINDOW_SHIFT:
            addresses = addresses - self.window
        span = memory.locate(self.allocations, site, addresses, size, threads)
        if self.device.traffic and threads is not None:
            self.device.traffic.record(site, span, threads)
        return span

    def access_by(self, site: Site, lanes: Lanes) -> Access:
        time = self.clocks.tick(site)
        if self.clocks.has_peers:
            self.clocks.last_access[lanes.index] = time
        return Access(lanes, lanes.threads, lanes.threads, GENERIC, time)

    def admit(self, issuer: Machine, access: Access) -> Access:
        """An access of `issuer` to this block's memory, which must still be there when it ends."""
        self.outlast(issuer, access.actors, access.time)
        if issuer is not self:
            its_threads = issuer.clocks.actors_from(self.clocks, self.launched.threads)
            seen = issuer.clocks.table[access.lanes.index, GENERIC][:, its_threads]
            if seen.max(axis=1).min() <= self.clocks.start:
                raise Fault(
                    f"race: {self.clocks.site_at(access.time).subject} is sought in block "
                    f"{self.index}, which may not have started; synchronize the cluster first"
                )
            actors = self.clocks.actors_from(issuer.clocks, access.actors)
            access = access._replace(actors=actors, issuer=issuer.clocks)
        return access

    def outlast(self, issuer: Machine, actors: Array, time: int) -> None:
        """This block must not exit until it knows that these actors of `issuer` are done."""
        self.must_finish[self.clocks.actors_from(issuer.clocks, actors)] = time

    def note_read(self, access: Access, span: Span) -> None:
        self.note_visit(Visit.READ, access, span)

    def note_visit(self, kind: Visit, access: Access, span: Span, *, reads: bool = False) -> None:
        """An atomic update `reads` if its old value is used."""
        if self.block_races and span.storage.space == "global":
            self.block_races.visit(Kind[kind.name], access, span, reads=reads)
        if span.storage.shadow:
            span.storage.shadow.visit(kind, access, span.offsets, span.size, span.low, span.high)

    def note_write(self, access: Access, span: Span) -> None:
        if span.storage.shadow:
            span.storage.shadow.write(access, span.offsets, span.size)
        self.ordering.overwrite(span)

    def note_store(self, access: Access, span: Span, data: Array) -> None:
        """A write that may go to global memory, where its value matters to other blocks."""
        if self.block_races and span.storage.space == "global":
            self.block_races.write(access, span, data)
        self.note_write(access, span)

    def fetch(self, site: Site, span: Span, subject: str = "") -> tuple[Array, Array | None]:
        """`subject` says what is read, if the site alone cannot."""
        data, poison = span.storage.gather(span.offsets, span.size)
        self.global_reads += span.storage.space == "global"
        if poison is not None:
            note = (
                f"{subject or span.storage.name or site.subject} is read here before it is written"
            )
            poison[poison == FRESH] = self.origins.number(site, note)
        return data, poison

    def deposit(self, site: Site, span: Span, data: Array, poison: Array | None) -> None:
        storage, is_global = span.storage, span.storage.space == "global"
        if not storage.is_writable:
            raise Fault(f"invalid write: the memory of {site.buffer} is read-only", site=site)
        if is_global and poison is not None and poison.any():
            fault = self.origins.fault(f"reaches the output {storage.name or site.buffer}", poison)
            fault.site = site
            raise fault
        if not self.compares_writes or (storage.gather(span.offsets, span.size)[0] != data).any():
            self.device.writes += is_global
            self._own_writes += not is_global
        storage.scatter(span.offsets, data, poison)

    def load(
        self, site: Site, lanes: Lanes, addresses: Array, size: int
    ) -> tuple[Array, Array | None]:
        """A row of bytes for each of `lanes`, and their poison."""
        span = self.locate(site, addresses, size, lanes.threads)
        self.note_read(self.access_by(site, lanes), span)
        return self.fetch(site, span)

    def store(
        self, site: Site, lanes: Lanes, addresses: Array, data: Array, poison: Array | None
    ) -> None:
        span = self.locate(site, addresses, data.shape[1], lanes.threads)
        self.note_store(self.access_by(site, lanes), span, data)
        self.deposit(site, span, data, poison)

    def begin_atomic(
        self, site: Site, lanes: Lanes, addresses: Array, size: int, atomic: Atomic
    ) -> Span:
        span = self.locate(site, addresses, size, lanes.threads)
        if span.storage.space == "local":
            raise Fault(f"invalid atomic: {site.buffer} is neither in global nor in shared memory")
        kind = Visit.ATOMIC_READ if atomic is Atomic.LOAD else Visit.ATOMIC_WRITE
        self.note_visit(kind, self.access_by(site, lanes), span, reads=atomic is Atomic.EXCHANGE)
        self.ordering.exchange(span, lanes, atomic)
        if self.block_races and span.storage.space == "global":
            self.block_races.order.exchange(span, lanes, atomic)
        return span

    def load_atomically(
        self, site: Site, lanes: Lanes, addresses: Array, size: int
    ) -> tuple[Array, Array | None]:
        self.polls += 1
        span = self.begin_atomic(site, lanes, addresses, size, Atomic.LOAD)
        return self.fetch(site, span)

    def store_atomically(
        self, site: Site, lanes: Lanes, addresses: Array, data: Array, poison: Array | None
    ) -> None:
        span = self.begin_atomic(site, lanes, addresses, data.shape[1], Atomic.STORE)
        self.deposit(site, span, data, poison)

    def commit(self, kind: str, lanes: Lanes) -> None:
        self.groups[kind].commit(lanes, self.clocks.now)

    def mbarrier_at(
        self, site: Site, address: int, user: Machine, lanes: Lanes, view: int = GENERIC
    ) -> MBarrier:
        if address not in self.mbarriers:
            where = "" if user is self else f" in block {self.index}"
            raise Fault(f"the mbarrier of {site.buffer}{where} is used before it is initialised")
        self.mbarriers[address].check_initialized(user.clocks, lanes, view)
        return self.mbarriers[address]

    def finish(self) -> None:
        """Checks that the block leaves nothing behind."""
        for actor in np.flatnonzero(self.must_finish).tolist():
            time = int(self.must_finish[actor])
            if not self.clocks.is_known_to_any(actor, time):
                site, who = self.clocks.site_at(time), self.clocks.name_of(actor)
                message = f"work outstanding at exit: nothing waits for {who} on {site.buffer}"
                if actor >= self.clocks.own_actors:
                    message = (
                        f"early exit: the block can end while {who} still reaches its "
                        f"{site.buffer}; wait for that, or synchronize the cluster at the end"
                    )
                raise Fault(message, site=site)
        if self.clocks.needs.tensor_memory:
            self.tensor_memory.check_freed()
        for barrier in self.mbarriers.values():
            if not barrier.is_at_rest():
                raise Fault(
                    f"wrong arrival or byte count: the block exits while {barrier.state()} on "
                    f"{barrier.name}",
                    site=barrier.site,
                )
