"""The bytes of global, shared and local memory, and which addresses are valid."""

import ctypes
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tegula._launch import arrays
from tegula._simulator.faults import Fault, Site
from tegula._simulator.lanes import Array
from tegula._simulator.races import Shadow
from tegula._simulator.values import FRESH

#: A pointer keeps the number of its allocation above this bit, so that an access that strays into
#: a neighbouring tensor is still out of range. Shared memory is allocation zero.
TAG_SHIFT = 52
#: The arguments of a call come next, and then these.
FIRST_LOCAL, FIRST_MAPPING, STRINGS, NOWHERE = 768, 1280, 2046, 2047
#: The driver's, for a cooperative launch. It counts as the last argument.
GRID_WORKSPACE = FIRST_LOCAL - 1
#: The hardware keeps the first kilobyte for itself.
SHARED_BASE = 1024
_LINE = 128
_ROWS = {1 << power: np.dtype(f"V{1 << power}") for power in range(8)}
_NO_POISON = np.zeros(_LINE, np.uint8)


@dataclasses.dataclass(eq=False, repr=False)
class Storage:
    space: str
    data: Array
    #: None if every byte is defined.
    poison: Array | None
    #: None if no two threads can meet here.
    shadow: Shadow | None = None
    #: The quoted names of the tensors here. On the chip, only an instruction knows its buffer.
    name: str = ""
    is_writable: bool = True

    @staticmethod
    def fresh(space: str, size: int) -> "Storage":
        size += -size % _LINE
        shadow = Shadow(size, space) if space == "shared" else None
        # All ones is a NaN in every float format.
        return Storage(space, np.full(size, 255, np.uint8), np.full(size, FRESH, np.uint8), shadow)

    def gather(self, offsets: Array, size: int) -> tuple[Array, Array | None]:
        """A row of bytes for each offset, and their poison if they have any."""
        rows = offsets // size
        data = self.data.reshape(-1, size).take(rows, axis=0)
        if self.poison is None:
            return data, None
        poison = self.poison.reshape(-1, size).take(rows, axis=0)
        return data, poison if np.count_nonzero(poison) else None

    def scatter(self, offsets: Array, data: Array, poison: Array | None) -> None:
        # NumPy moves one wide element much faster than a row of bytes.
        row, rows = _ROWS[data.shape[1]], offsets // data.shape[1]
        self.data.view(row)[rows] = np.ascontiguousarray(data).view(row)[:, 0]
        if self.poison is not None:
            poison = _NO_POISON[None, : row.itemsize] if poison is None else poison
            self.poison.view(row)[rows] = np.ascontiguousarray(poison).view(row)[:, 0]


class Allocation(NamedTuple):
    storage: Storage
    #: The address of the storage's first byte.
    base: int
    #: The offsets in the storage that belong to this allocation.
    begin: int
    end: int
    #: How far apart the threads' own copies lie, in local memory.
    pitch: int = 0


class Span(NamedTuple):
    """Accesses of one size that are known to be valid."""

    storage: Storage
    offsets: Array
    size: int
    low: int
    high: int


def locate(
    allocations: dict[int, Allocation],
    site: Site,
    addresses: Array,
    size: int,
    threads: Array | None,
) -> Span:
    allocation = allocations.get(int(addresses[0]) >> TAG_SHIFT)
    if allocation is None:
        raise Fault(
            f"out-of-range access: the address for {site.buffer} is in no buffer; check the "
            "indices, and that a pointer is the address of a CPU tensor that is still alive"
        )
    storage, base, begin, end, pitch = allocation
    offsets = addresses - np.int64(base)
    low, high = int(offsets[offsets.argmin()]), int(offsets[offsets.argmax()]) + size

    def describe(is_wrong: Array) -> str:
        row = np.argmax(is_wrong)
        who = site.instruction if threads is None else f"thread {threads[row]}"
        whole = "shared memory" if storage.space == "shared" else "the buffer"
        if storage.space == "global" and not storage.name:
            whole = "the host's mapping around its pointer"
        subject, position = storage.name or site.subject, offsets[row] - begin
        return f"{who} touches {size} bytes of {subject} at byte {position} of {whole}"

    if low < begin or high > end:
        where = describe((offsets < begin) | (offsets + size > end))
        raise Fault(f"out-of-range access: {where}, which has {end - begin}; check the indices")
    if np.count_nonzero(offsets & size - 1):
        where = describe(offsets & size - 1 != 0)
        raise Fault(f"misaligned access: {where}, and that address is no multiple of {size}")
    if pitch and threads is not None:
        offsets += threads * pitch
    return Span(storage, offsets, size, low, high)


def host_bytes(address: int, size: int) -> Array:
    return np.asarray(memoryview((ctypes.c_uint8 * size).from_address(address)))


def _extent(array: arrays.Array) -> tuple[int, int]:
    element_bytes = array.dtype.itemsize
    if 0 in array.shape:
        return array.address, array.address
    reaches = [(n - 1) * s * element_bytes for n, s in zip(array.shape, array.strides, strict=True)]
    return (
        array.address + sum(reach for reach in reaches if reach < 0),
        array.address + sum(reach for reach in reaches if reach > 0) + element_bytes,
    )


def grid_workspace() -> Allocation:
    """Its size, and the counter of the grid's barrier."""
    storage = Storage("global", np.zeros(_LINE, np.uint8), None, name="the grid's barrier")
    return Allocation(storage, GRID_WORKSPACE << TAG_SHIFT, 0, 8)


def map_tensors(
    tensors: dict[int, arrays.Array], names: dict[int, str], undefined: Sequence[int]
) -> dict[int, Allocation]:
    """Allocations over the caller's own memory, from each tag's array.

    Tensors that overlap share a storage, so that races between them are seen.
    """
    extents = {tag: _extent(tensor) for tag, tensor in tensors.items()}
    clusters: list[list[int]] = []
    for tag in sorted(extents, key=extents.__getitem__):
        if not clusters or extents[tag][0] >= max(extents[other][1] for other in clusters[-1]):
            clusters.append([])
        clusters[-1].append(tag)

    allocations = {}
    for tags in clusters:
        first = extents[tags[0]][0] // _LINE * _LINE
        size = (max(extents[tag][1] for tag in tags) - first) // _LINE * _LINE + _LINE
        # The margins may not be ours, but `locate` lets nothing touch them.
        data = host_bytes(first or _LINE, size)
        poison = np.full(size, FRESH, np.uint8) if tags[0] in undefined else None
        name = " or ".join(f"'{names[tag]}'" for tag in tags)
        is_writable = any(tensors[tag].is_writable for tag in tags)
        storage = Storage("global", data, poison, name=name, is_writable=is_writable)
        for tag in tags:
            begin, end = (address - first for address in extents[tag])
            allocations[tag] = Allocation(storage, (tag << TAG_SHIFT) + first, begin, end)
    return allocations
