"""Loads, stores and copies in the generic proxy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tegula._simulator.clocks import GENERIC
from tegula._simulator.completion import Work
from tegula._simulator.faults import Fault, Site, unsupported
from tegula._simulator.instructions.table import Instruction, Op, instruction, op, size_of
from tegula._simulator.lanes import WARP, Array, Lanes
from tegula._simulator.machine import Group, Machine, Stall, Step
from tegula._simulator.memory import (
    FIRST_LOCAL,
    FIRST_MAPPING,
    TAG_SHIFT,
    Allocation,
    Span,
    Storage,
)
from tegula._simulator.program import Type
from tegula._simulator.races import Access
from tegula._simulator.values import (
    FRESH,
    UNSIGNED,
    Value,
    as_bytes,
    bits,
    mark,
    split,
    stack,
    unstack,
)

ASYNC_COPY = "cp.async"
ADDRESS = "is used as an address"
_NOT_ATOMIC, _MONOTONIC = 0, 2
_NVIDIA_SCOPES, _AMD_SCOPES = ("device", "cluster", "block"), ("agent", "workgroup", "wavefront")
_HINT = r"(?:\.L2::cache_hint)?"
_WORDS = r"(?:\.v[24])?\.b(8|16|32|64)"


def _widen(rows: Array, lanes: Lanes) -> Array:
    """Gives the idle threads rows as well."""
    if lanes.is_all:
        return rows
    everyone = np.zeros((len(lanes.mask), *rows.shape[1:]), rows.dtype)
    everyone[lanes.index] = rows
    return everyone


def by_allocation(step: Step, pointer: int, results: Sequence[int] = ()) -> Step:
    """An access goes to one allocation, so threads with pointers into several take turns."""

    def run(group: Group) -> Stall | None:
        if not group.machine.device.addresses:
            return step(group)
        lanes, registers = group.lanes, group.registers
        for _, group.lanes in lanes.partition(split(registers[pointer])[0] >> TAG_SHIFT):
            before = [registers[result] for result in results]
            step(group)
            for result, old in zip(results, before, strict=True):
                new, registers[result] = registers[result], old
                group.blend_in(result, new)
        group.lanes = lanes
        return None

    return run


def to_register(data: Array, poison: Array | None, lanes: Lanes, kind: Type) -> Value:
    """From a row of bytes for each of `lanes`."""
    element, shape = kind
    if poison is not None:
        poison = _widen(poison, lanes).view(UNSIGNED[element.itemsize]).reshape(-1, *shape)
    return mark(_widen(data, lanes).view(element).reshape(-1, *shape), poison)


def from_register(value: Value, lanes: Lanes) -> tuple[Array, Array | None]:
    data, poison = split(value)
    return as_bytes(data[lanes.index]), None if poison is None else as_bytes(poison[lanes.index])


def from_words(group: Group, sources: list[int], word: np.dtype[Any]) -> tuple[Array, Array | None]:
    """The bytes of a PTX vector operand, in a row for each running thread."""

    def rows(words: Array) -> Array:
        return as_bytes(bits(words).T[group.lanes.index].astype(word))

    data, poison = stack([group.registers[source] for source in sources])
    return rows(data), None if poison is None else rows(poison)


def is_atomic(operation: Op, attribute: str = "ordering") -> bool:
    """Only relaxed atomics have a model; fences give the stronger orders."""
    attributes = operation.attributes
    ordering = attributes[attribute].value if attribute in attributes else _NOT_ATOMIC
    if ordering not in (_NOT_ATOMIC, _MONOTONIC):
        raise unsupported(f"an atomic {operation.site.instruction} that is not monotonic")
    if ordering == _MONOTONIC:
        scope_of(operation)
    return bool(ordering == _MONOTONIC)


def scope_of(operation: Op) -> str:
    attributes = operation.attributes
    scope = attributes["syncscope"].value if "syncscope" in attributes else ""
    if scope and scope not in (_AMD_SCOPES if operation.program.chip.is_amd else _NVIDIA_SCOPES):
        raise unsupported(f"the scope '{scope}'")
    return scope


@op("llvm.alloca")
def _allocate(operation: Op) -> Step:
    program, element = operation.program, size_of(operation.attributes["elem_type"].value)
    count, result = operation.inputs[0], operation.outputs[0]
    tag, program.local_arrays = FIRST_LOCAL + program.local_arrays, program.local_arrays + 1
    if tag == FIRST_MAPPING:
        raise unsupported(f"kernels with more than {tag - FIRST_LOCAL} local arrays")
    if not isinstance(program.initial[count], np.ndarray):
        raise unsupported("local arrays of a size that is not constant")
    size = element * int(program.initial[count].max())
    pitch, address = size + -size % 16, np.full(program.width, tag << TAG_SHIFT, np.int64)

    def run(group: Group) -> None:
        allocations = group.machine.allocations
        if tag not in allocations:
            storage = Storage.fresh("local", pitch * program.width)
            allocations[tag] = Allocation(storage, tag << TAG_SHIFT, 0, size, pitch)
        elif pitch and (poison := allocations[tag].storage.poison) is not None:
            poison[: pitch * program.width].reshape(-1, pitch)[group.lanes.index] = FRESH
        group.registers[result] = address

    return run


def load_step(operation: Op, pointer: int) -> Step:
    site, result = operation.site, operation.outputs[0]
    kind, size = operation.result_type, operation.result_type.bytes
    load = Machine.load_atomically if is_atomic(operation) else Machine.load

    def run(group: Group) -> None:
        lanes = group.lanes
        data, poison = load(group.machine, site, lanes, group.defined(pointer, ADDRESS), size)
        group.registers[result] = to_register(data, poison, lanes, kind)

    return by_allocation(run, pointer, [result])


def store_step(operation: Op, pointer: int) -> Step:
    site, value = operation.site, operation.inputs[0]
    store = Machine.store_atomically if is_atomic(operation) else Machine.store

    def run(group: Group) -> None:
        data, poison = from_register(group.registers[value], group.lanes)
        store(group.machine, site, group.lanes, group.defined(pointer, ADDRESS), data, poison)

    return by_allocation(run, pointer)


@op("llvm.load")
def _load(operation: Op) -> Step:
    return load_step(operation, operation.inputs[0])


@op("llvm.store")
def _store(operation: Op) -> Step:
    return store_step(operation, operation.inputs[1])


@instruction(rf"ld\.(?:shared|global|global\.nc){_HINT}{_WORDS}", takes_guard=True)
def _ld(parsed: Instruction, width: str) -> Step:
    site, word = parsed.site, UNSIGNED[int(width) // 8]
    site.instruction = "load"
    results, pointer = parsed.registers(parsed.operands[0]), parsed.address(parsed.operands[1])
    kind = parsed.program.types[results[0]].element
    parsed.start_undefined(results)

    def run(group: Group) -> None:
        lanes = group.lanes

        def words(rows: Array) -> Array:
            return _widen(rows, lanes).view(word).T.astype(UNSIGNED[kind.itemsize], order="C")

        addresses = group.defined(pointer, ADDRESS)
        data, poison = group.machine.load(site, lanes, addresses, word.itemsize * len(results))
        values = unstack(words(data).view(kind), None if poison is None else words(poison))
        for result, value in zip(results, values, strict=True):
            group.blend_in(result, value)

    return by_allocation(run, pointer)


@instruction(rf"st\.(?:shared|global){_HINT}{_WORDS}", takes_guard=True)
def _st(parsed: Instruction, width: str) -> Step:
    site, word = parsed.site, UNSIGNED[int(width) // 8]
    site.instruction = "store"
    pointer, sources = parsed.address(parsed.operands[0]), parsed.registers(parsed.operands[1])

    def run(group: Group) -> None:
        data, poison = from_words(group, sources, word)
        group.machine.store(site, group.lanes, group.defined(pointer, ADDRESS), data, poison)

    return by_allocation(run, pointer)


@instruction(r"createpolicy\.fractional\.L2::evict_(?:first|last|normal|unchanged)\.b64")
def _create_policy(parsed: Instruction) -> None:
    """A policy is opaque, and changes no result."""
    program, result = parsed.program, parsed.register(parsed.operands[0])
    program.initial[result] = program.uniform(program.types[result], 0)


@instruction(r"(ld|st)matrix\.sync\.aligned\.m8n8\.x([124])(\.trans)?\.shared\.b16")
def _matrix_access(parsed: Instruction, direction: str, matrices: str, trans: str | None) -> Step:
    """Lane 8i + r addresses row r of matrix i. Register i of lane l is pair l of that matrix."""
    site, count = parsed.site, int(matrices)
    site.instruction = f"{direction}matrix"
    vector, address = parsed.operands if direction == "ld" else parsed.operands[::-1]
    words, pointer = parsed.registers(vector), parsed.address(address)
    gives_address = np.arange(parsed.program.width) % WARP < 8 * count

    def to_registers(rows: Array, lanes: Lanes) -> Array:
        tiles = rows.view(np.uint16).reshape(-1, count, 8, 8)
        pairs = np.ascontiguousarray(tiles.swapaxes(2, 3) if trans else tiles).view(np.uint32)
        per_lane = pairs.reshape(-1, count, WARP).swapaxes(1, 2).reshape(-1, count)
        return np.ascontiguousarray(_widen(per_lane, lanes).T)

    def to_rows(registers: Array, lanes: Lanes) -> Array:
        pairs = registers[:, lanes.index].reshape(count, -1, WARP).swapaxes(0, 1)
        tiles = np.ascontiguousarray(pairs).view(np.uint16).reshape(-1, 8, 8)
        return as_bytes((tiles.swapaxes(1, 2) if trans else tiles).reshape(-1, 8))

    def run(group: Group) -> Stall | None:
        if stall := group.converge(needs_all=True):
            return stall
        machine, lanes, registers = group.machine, group.lanes, group.registers
        givers = lanes.where(gives_address)
        addresses = machine.origins.defined(registers[pointer], givers, ADDRESS)[givers.index]
        if direction == "ld":
            data, poison = machine.load(site, givers, addresses, 16)
            poison = None if poison is None else to_registers(poison, lanes)
            values = unstack(to_registers(data, lanes).view(np.int32), poison)
            for word, value in zip(words, values, strict=True):
                registers[word] = value
        else:
            data, poison = stack([registers[word] for word in words])
            poison = None if poison is None else to_rows(poison, lanes)
            machine.store(site, givers, addresses, to_rows(data, lanes), poison)
        return None

    return run


def _copy_sources(
    machine: Machine, site: Site, access: Access, addresses: Array, valid: Array, size: int
) -> list[tuple[Span, Array]]:
    """What a cp.async reads, each part with its places among the pieces of the destination."""
    parts = []
    threads, is_whole = access.lanes.threads, valid == size
    if is_whole.any():
        span = machine.locate(site, addresses[is_whole], size, threads[is_whole])
        parts.append((span, np.flatnonzero(is_whole), np.flatnonzero(is_whole)))
    is_cut = ~is_whole & (valid > 0)
    if is_cut.any():
        if np.count_nonzero(addresses[is_cut] % size):
            raise Fault(f"misaligned access: a source for {site.buffer} is no multiple of {size}")
        rows, columns = np.nonzero(is_cut[:, None] & (np.arange(size) < valid[:, None]))
        span = machine.locate(site, addresses[rows] + columns, 1, threads[rows])
        parts.append((span, rows, rows * size + columns))
    for span, rows, _ in parts:
        machine.note_read(access._replace(threads=threads[rows], actors=access.actors[rows]), span)
    return [(span, places) for span, _, places in parts]


@instruction(r"cp\.async\.(ca|cg)\.shared\.global(\.L2::cache_hint)?", takes_guard=True)
def _async_copy(parsed: Instruction, level: str, hint: str | None) -> Step:
    site, operands = parsed.site, parsed.operands[: -1 if hint else None]
    site.instruction, parsed.program.needs.copiers = ASYNC_COPY, True
    target, source = parsed.address(operands[0]), parsed.address(operands[1])
    size, source_size = parsed.number(operands[2]), parsed.register(operands[-1])
    if size not in ((16,) if level == "cg" else (4, 8, 16)):
        raise unsupported(f"a cp.async.{level} of {size} bytes")

    def run(group: Group) -> None:
        machine, lanes = group.machine, group.lanes
        valid = group.defined(source_size, "is used as the size of a copy")
        if bits(valid).max() > size:
            raise Fault(f"out-of-range access: a {size}-byte copy to {site.buffer} reads more")
        # A thread that reads nothing may give any address.
        addresses, poison = split(group.registers[source])
        if poison is not None and poison[lanes.index][valid > 0].any():
            raise machine.origins.fault(ADDRESS, poison[lanes.index][valid > 0])
        actors, time = lanes.threads + machine.clocks.first_copier, machine.clocks.tick(site)
        access = Access(lanes, lanes.threads, actors, GENERIC, time)
        parts = _copy_sources(machine, site, access, addresses[lanes.index], valid, size)
        destination = machine.locate(site, group.defined(target, ADDRESS), size, lanes.threads)
        machine.note_write(access, destination)
        machine.must_finish[actors] = time

        def complete() -> None:
            data, poison = np.zeros((2, lanes.count, size), np.uint8)
            for span, places in parts:
                for whole, part in zip((data, poison), machine.fetch(site, span), strict=True):
                    if part is not None:
                        whole.reshape(-1, span.size)[places] = part
            machine.deposit(site, destination, data, poison)

        machine.pending.issue(Work(ASYNC_COPY, lanes, time, complete))

    return by_allocation(run, source)


@op("nvvm.cp.async.commit.group")
def _commit_copies(_: Op) -> Step:
    return lambda group: group.machine.commit(ASYNC_COPY, group.lanes)


@op("nvvm.cp.async.wait.group")
def _wait_for_copies(operation: Op) -> Step:
    allowed, operation.program.needs.copiers = operation.attributes["n"].value, True

    def run(group: Group) -> None:
        machine, threads = group.machine, group.lanes.threads
        times = machine.groups[ASYNC_COPY].covered(group.lanes, allowed)
        machine.pending.complete_until(ASYNC_COPY, times)
        machine.clocks.observe(threads, threads + machine.clocks.first_copier, times[threads])

    return run


@instruction(r"prefetch\.global\.(?:L1|L2(?:::evict_(?:normal|last))?)", takes_guard=True)
def _prefetch(_: Instruction) -> None:
    """It moves no data that a program can see."""
