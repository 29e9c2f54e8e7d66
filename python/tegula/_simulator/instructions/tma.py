"""Bulk tensor copies between global and shared memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tegula._launch.plan import TensorMap
from tegula._simulator.clocks import ASYNC_GLOBAL, ASYNC_SHARED
from tegula._simulator.completion import Work
from tegula._simulator.faults import Fault, Site, unsupported
from tegula._simulator.instructions.atomics import FLOATS, add_in_global_memory
from tegula._simulator.instructions.table import Instruction, instruction
from tegula._simulator.lanes import Array, Lanes
from tegula._simulator.machine import Group, Machine, Step
from tegula._simulator.memory import Span
from tegula._simulator.races import Access, Visit

_STORE = "TMA store"
_HINT = r"(?:\.L2::cache_hint)?"
CHUNK = 16
#: How many rows a gather or a scatter takes.
_ROWS = 4


def swizzle(addresses: Array, span: int) -> Array:
    """XORs the number of a 16-byte chunk with that of its 128-byte line, within `span` bytes."""
    return addresses ^ (addresses >> 3 & span - CHUNK) if span else addresses


class _Elements(NamedTuple):
    """The elements of a tensor that a copy names, in their order in shared memory."""

    #: From the start of the tensor, in elements.
    offsets: Array
    is_inside: Array
    #: The length of a row in shared memory.
    row: int


def _tile(tensor: TensorMap, corner: list[int]) -> _Elements:
    """`corner` is slowest first, like the map."""
    offsets, is_inside = np.zeros(1, np.int64), np.ones(1, bool)
    for start, extent, size, stride in zip(
        corner, tensor.box, tensor.sizes, _strides(tensor), strict=True
    ):
        along = np.arange(start, start + extent)
        offsets = np.add.outer(offsets, along * stride).ravel()
        is_inside = np.logical_and.outer(is_inside, (along >= 0) & (along < size)).ravel()
    return _Elements(offsets, is_inside, tensor.box[-1])


def _rows(site: Site, tensor: TensorMap, column: int, rows: list[int]) -> _Elements:
    if tensor.im2col or len(tensor.box) != 2 or tensor.box[0] != 1:
        raise Fault(
            f"invalid tensor map: a gather or scatter of {site.buffer} needs a box of one row of "
            f"a matrix, not {tensor.box}"
        )
    offsets, is_inside, _ = zip(*(_tile(tensor, [row, column]) for row in rows), strict=True)
    return _Elements(np.concatenate(offsets), np.concatenate(is_inside), tensor.box[1])


def _pixels(site: Site, tensor: TensorMap, start: list[int], tap: list[int]) -> _Elements:
    """Walks a bounding box from `start` by rows, then images, and reads at `tap` from each stop."""
    (lower, upper, stride), (count, channels) = tensor.im2col, tensor.box
    image, y, x, channel = start
    last_y, last_x = (size - 1 + upper for size in tensor.sizes[1:3])
    if not (lower <= y <= last_y and lower <= x <= last_x and all(0 <= n < 256 for n in tap)):
        raise Fault(f"out-of-range access: an im2col of {site.buffer} starts outside its bounds")
    stops = []
    for _ in range(count):
        stops.append((image, y + tap[0], x + tap[1], channel))
        x += stride
        if x > last_x:
            x, y = lower, y + stride
        if y > last_y:
            y, image = lower, image + 1
    places = np.array(stops)[:, None] + np.outer(np.arange(channels), (0, 0, 0, 1))
    is_inside = ((places >= 0) & (places < tensor.sizes)).all(axis=-1)
    return _Elements((places @ _strides(tensor)).ravel(), is_inside.ravel(), channels)


def _strides(tensor: TensorMap) -> tuple[int, ...]:
    """The encoded map has no innermost stride."""
    return (*tensor.strides[:-1], 1)


def _check_map(site: Site, tensor: TensorMap) -> None:
    """The rules of `cuTensorMapEncodeTiled` and `cuTensorMapEncodeIm2col`."""
    limits = (1024, 256) if tensor.im2col else (256,) * len(tensor.box)
    *corners, step = tensor.im2col or (1,)
    pitches = [stride * tensor.element_bytes for stride in tensor.strides[:-1]]
    row = tensor.box[-1] * tensor.element_bytes
    rules = {
        "an address that is a multiple of 16": tensor.address % CHUNK == 0,
        "strides that are multiples of 16 bytes": all(n >= 0 and n % CHUNK == 0 for n in pitches),
        "sizes from 1 to 2**31 - 1": all(1 <= size < 2**31 for size in tensor.sizes),
        f"a box of at most {limits}": all(
            1 <= n <= limit for n, limit in zip(tensor.box, limits, strict=True)
        ),
        "corners of 8 bits and a stride up to 8": step <= 8
        and all(-128 <= n < 128 for n in corners),
        "rows of a multiple of 16 bytes": row % CHUNK == 0,
        "rows no longer than the swizzle": row <= (tensor.swizzle or row),
    }
    for rule, holds in rules.items():
        if not holds:
            raise Fault(f"invalid tensor map: the copy for {site.buffer} needs {rule}")


class _Copy:
    """One thread's copy of one box."""

    def __init__(
        self,
        machine: Machine,
        site: Site,
        handle: int,
        coordinates: list[int],
        address: int,
        by_rows: bool,
    ) -> None:
        if handle not in machine.device.tensor_maps:
            raise Fault(f"invalid tensor map: the copy for {site.buffer} is given something else")
        tensor = machine.device.tensor_maps[handle]
        # The offsets of an im2col follow its coordinates.
        rank = len(tensor.sizes)
        if not by_rows and len(coordinates) != rank + (rank - 2 if tensor.im2col else 0):
            raise Fault(f"invalid tensor map: {len(coordinates)} coordinates for {tensor.sizes}")
        _check_map(site, tensor)
        self._machine, self._site, self._size = machine, site, tensor.element_bytes
        self._element = FLOATS[tensor.floats] if tensor.floats else np.dtype(f"u{self._size}")
        if address % 128 or coordinates[0] * self._size % CHUNK:
            raise Fault(
                f"misaligned access: a TMA copy for {site.buffer} must start at a multiple of 128 "
                "bytes in shared memory, and of 16 bytes in global memory"
            )
        start, tap = coordinates[:rank][::-1], coordinates[rank:][::-1]
        if by_rows:
            elements = _rows(site, tensor, coordinates[0], coordinates[1:])
        else:
            elements = _pixels(site, tensor, start, tap) if tensor.im2col else _tile(tensor, start)
        offsets, self._is_inside, row = elements
        if tensor.swizzle not in (0, row * self._size):
            raise unsupported("TMA boxes with rows shorter than their swizzle")
        self.bytes = len(offsets) * self._size
        chunks = swizzle(np.arange(address, address + self.bytes, CHUNK), tensor.swizzle)
        self.near = machine.locate(site, chunks, CHUNK, None)
        self.far: Span | None = None
        if self._is_inside.any():
            addresses = tensor.address + offsets[self._is_inside] * self._size
            self.far = machine.locate(site, addresses, self._size, None)

    def load(self) -> Array:
        """The chunks and their poison. Elements outside the tensor are zero."""
        tiles = np.zeros((2, len(self._is_inside), self._size), np.uint8)
        if self.far:
            for tile, part in zip(tiles, self._machine.fetch(self._site, self.far), strict=True):
                if part is not None:
                    tile[self._is_inside] = part
        return tiles.reshape(2, -1, CHUNK)

    def _outgoing(self) -> tuple[Array, Array | None]:
        """Elements outside the tensor are dropped."""
        data, poison = self._machine.fetch(self._site, self.near)
        if poison is not None:
            poison = poison.reshape(-1, self._size)[self._is_inside]
        return data.reshape(-1, self._size)[self._is_inside], poison

    def peek(self) -> Array:
        """What a store will write, which nothing may change while it is in flight."""
        data, _ = self.near.storage.gather(self.near.offsets, CHUNK)
        return data.reshape(-1, self._size)[self._is_inside]

    def store(self) -> None:
        if self.far:
            self._machine.deposit(self._site, self.far, *self._outgoing())

    def add(self) -> None:
        if self.far:
            terms = self._outgoing()
            add_in_global_memory(self._machine, self._site, self.far, self._element, terms)


def issuers(group: Group, registers: list[int], what: str) -> Iterator[tuple[Lanes, list[int]]]:
    """Each running thread alone, with its operands."""
    columns = [group.defined(register, f"is an operand of {what}") for register in registers]
    for thread, *operands in zip(group.lanes.threads, *columns, strict=True):
        yield Lanes.of(np.arange(group.machine.width) == thread), list(map(int, operands))


def _tensor_operand(parsed: Instruction, operand: list[str], rank: str, by_rows: bool) -> list[int]:
    registers = [parsed.register(operand[0]), *parsed.registers(operand[1])]
    if len(registers) != 1 + (1 + _ROWS if by_rows else int(rank)) or (by_rows and rank != "2"):
        raise unsupported(f"a {rank}d copy with {len(registers) - 1} coordinates")
    parsed.program.needs.async_proxy = True
    return registers


class _Delivery(NamedTuple):
    """A block that a load writes to, and the one whose mbarrier counts those bytes."""

    receiver: Machine
    counter: Machine


def _deliveries(
    site: Site, named: _Delivery, mask: int | None, is_for_pair: bool
) -> list[_Delivery]:
    """`named` has the blocks of the two addresses. A multicast keeps only their offsets."""
    cluster, side = named.receiver.cluster, named.counter.clocks.rank % 2
    if mask is not None:
        return [
            _Delivery(each, cluster.pair_of(each, site)[side] if is_for_pair else each)
            for each in cluster.members(mask, site)
        ]
    allowed = cluster.pair_of(named.receiver, site) if is_for_pair else [named.receiver]
    if not any(named.counter is each for each in allowed):
        raise Fault(
            f"out-of-range access: a TMA load of {site.buffer} into block {named.receiver.index} "
            f"cannot signal an mbarrier in block {named.counter.index}"
        )
    return [named]


def _deliver(
    machine: Machine, site: Site, lanes: Lanes, copy: _Copy, delivery: _Delivery, signal: int
) -> Access:
    clocks, (receiver, counter) = machine.clocks, delivery
    barrier = counter.mbarrier_at(site, signal, machine, lanes, ASYNC_SHARED)
    actors = np.array([clocks.actors_from(counter.clocks, barrier.actor)])
    access = Access(lanes, None, actors, ASYNC_SHARED, clocks.tick(site))
    near = copy.near._replace(storage=receiver.shared)
    receiver.note_write(receiver.admit(machine, access), near)
    counter.outlast(machine, actors, access.time)
    knowledge = clocks.release(lanes)
    barrier.begin_copy(clocks, lanes)

    def complete() -> None:
        receiver.deposit(site, near, *copy.load())
        barrier.end_copy(site, clocks, copy.bytes, knowledge)
        machine.cluster.changes += 1

    machine.pending.issue(Work(site.instruction, lanes, access.time, complete))
    return access


@instruction(
    r"cp\.async\.bulk\.tensor\.([1-5])d\.shared::(cluster|cta)\.global"
    r"(\.tile|\.tile::gather4|\.im2col)?\.mbarrier::complete_tx::bytes"
    rf"(\.multicast::cluster)?(?:\.cta_group::([12]))?{_HINT}",
    takes_guard=True,
)
def _load(
    parsed: Instruction,
    rank: str,
    space: str,
    mode: str | None,
    multicast: str | None,
    blocks: str | None,
) -> Step:
    site, (target, tensor, signal, *options) = parsed.site, parsed.operands
    if multicast and space == "cta":
        raise unsupported(f"the instruction '{site.instruction}'")
    site.instruction, by_rows = "TMA load", mode == ".tile::gather4"
    place = _tensor_operand(parsed, tensor, rank, by_rows)
    if mode == ".im2col":
        place += parsed.registers(options.pop(0))
    registers = [parsed.address(target), parsed.address(signal)]
    registers += [parsed.register(options[0] if multicast else "0"), *place]

    def run(group: Group) -> None:
        machine = group.machine
        for lanes, operands in issuers(group, registers, "a TMA copy"):
            address, barrier, mask, handle, *coordinates = operands
            receiver, address = machine.cluster.resolve(machine, address, site)
            counter, barrier = machine.cluster.resolve(machine, barrier, site)
            if space == "cta" and receiver is not machine:
                raise Fault(f"out-of-range access: this load cannot reach a peer's {site.buffer}")
            copy = _Copy(machine, site, handle, coordinates, address, by_rows)
            named = _Delivery(receiver, counter)
            deliveries = _deliveries(site, named, mask if multicast else None, blocks == "2")
            # The tensor is read once. The issuer's own barrier, if any, tells when that is over.
            first, *others = sorted(deliveries, key=lambda each: each.receiver is not machine)
            access = _deliver(machine, site, lanes, copy, first, barrier)
            if copy.far:
                machine.note_read(access._replace(view=ASYNC_GLOBAL), copy.far)
            for delivery in others:
                _deliver(machine, site, lanes, copy, delivery, barrier)

    return run


def _store_actors(machine: Machine, thread: int) -> Array:
    """A store is done with its source before its writes are visible, so each has an actor."""
    machine.has_stored[thread] = True
    return np.array([[machine.clocks.actor(f"{end} of {thread}")] for end in ("reads", "writes")])


@instruction(
    r"cp(\.reduce)?\.async\.bulk\.tensor\.([1-5])d\.global\.shared::cta(?(1)\.add)"
    rf"(?:\.tile(::scatter4)?)?\.bulk_group{_HINT}",
    takes_guard=True,
)
def _store(parsed: Instruction, adds: str | None, rank: str, scatter: str | None) -> Step:
    site, (tensor, source, *_) = parsed.site, parsed.operands
    site.instruction, by_rows = _STORE, bool(scatter)
    parsed.program.needs.scatterers |= by_rows
    registers = [parsed.address(source), *_tensor_operand(parsed, tensor, rank, by_rows)]

    def run(group: Group) -> None:
        machine = group.machine
        for lanes, (address, handle, *coordinates) in issuers(group, registers, "a TMA copy"):
            if min(coordinates) < 0:
                raise Fault(f"out-of-range access: a TMA store of {site.buffer} starts below zero")
            copy = _Copy(machine, site, handle, coordinates, address, by_rows)
            time = machine.clocks.tick(site)
            reader, writer = _store_actors(machine, lanes.threads[0])
            machine.note_read(Access(lanes, None, reader, ASYNC_SHARED, time), copy.near)
            access = Access(lanes, None, writer, ASYNC_GLOBAL, time)
            if copy.far and adds:
                machine.note_visit(Visit.ATOMIC_WRITE, access, copy.far)
            elif copy.far:
                machine.note_store(access, copy.far, copy.peek())
            # Shared memory ends with the block, but the writes may outlive it.
            machine.must_finish[reader] = time
            machine.pending.issue(Work(_STORE, lanes, time, copy.add if adds else copy.store))

    return run


@instruction(r"cp\.async\.bulk\.commit_group", takes_guard=True)
def _commit(_: Instruction) -> Step:
    return lambda group: group.machine.commit(_STORE, group.lanes)


@instruction(r"cp\.async\.bulk\.wait_group(\.read)?", takes_guard=True)
def _wait(parsed: Instruction, only_reads: str | None) -> Step:
    allowed, parsed.program.needs.async_proxy = parsed.number(parsed.operands[0]), True

    def run(group: Group) -> None:
        machine = group.machine
        times = machine.groups[_STORE].covered(group.lanes, allowed)
        machine.pending.complete_until(_STORE, times)
        for thread in np.flatnonzero(times * machine.has_stored).tolist():
            for actor in _store_actors(machine, thread)[: 1 if only_reads else 2]:
                machine.clocks.observe(np.array([thread]), actor, times[thread])

    return run


@instruction(r"prefetch\.tensormap|pmevent\.mask", takes_guard=True)
def _prefetch(_: Instruction) -> None:
    """Only warms a cache, or counts for a profiler."""
