"""AMD's accesses through buffer descriptors, and the counter of their loads to LDS."""

import numpy as np

from tegula._simulator.clocks import GENERIC
from tegula._simulator.completion import Work
from tegula._simulator.faults import Fault, Site, unsupported
from tegula._simulator.instructions.accesses import ADDRESS, load_step, store_step
from tegula._simulator.instructions.table import Instruction, Op, instruction, op
from tegula._simulator.lanes import WAVE, Array, Lanes
from tegula._simulator.machine import Group, Step
from tegula._simulator.memory import TAG_SHIFT
from tegula._simulator.program import Type
from tegula._simulator.races import Access
from tegula._simulator.values import bits

_TO_LDS = "load to LDS"
#: A data format of 32 bits, with no swizzle and no lane's number added to the index.
_PLAIN_FLAGS = 0x27000
#: The bits of the auxiliary operand that only steer the caches: sc0, nt and sc1.
_CACHE_POLICY = 0b10011
#: The hardware would skip these offsets like any that are too large, but they are no mask.
_NEGATIVE = 3 << 30
_ANY_COUNT = 63


@op("rocdl.make.buffer.rsrc")
def _describe(operation: Op) -> Step:
    """The register holds the base address, and how many bytes are in range."""
    (base, _, size, _), result = operation.inputs, operation.outputs[0]
    if operation.constant(1) or operation.constant(3) != _PLAIN_FLAGS:
        raise unsupported("buffer descriptors with a stride or with other flags")

    def run(group: Group) -> None:
        registers, origins = group.registers, group.machine.origins
        address, count = (origins.defined(registers[x], group.lanes, ADDRESS) for x in (base, size))
        registers[result] = np.stack([address, count & 0xFFFFFFFF], axis=1)

    return run


def _resolve(
    group: Group, site: Site, descriptor: int, offset: int, size: int
) -> tuple[Lanes, Array]:
    """The running lanes that are in their descriptor's range, and every thread's address."""
    lanes, registers, origins = group.lanes, group.registers, group.machine.origins
    bases, ends = origins.defined(registers[descriptor], lanes, ADDRESS).T
    offsets = bits(origins.defined(registers[offset], lanes, ADDRESS)).astype(np.int64)
    inside = lanes.where(offsets + size <= ends)
    if inside.count < lanes.count:
        outside = lanes.without(inside)
        if outside.where(offsets < ends).count:
            raise unsupported("an access that the end of its buffer descriptor cuts in two")
        if (early := outside.where(offsets >= _NEGATIVE)).count:
            thread = early.threads[0]
            raise Fault(
                f"out-of-range access: thread {thread} touches {size} bytes of {site.buffer} at "
                f"byte {offsets[thread] - 2**32} of the buffer; check the indices"
            )
    return inside, bases + offsets


def _through_descriptor(operation: Op, access: Step, pointer: int, size: int) -> Step:
    """Runs the access in the lanes that are in range, with their addresses in `pointer`."""
    site, (descriptor, offset) = operation.site, operation.inputs[-4:-2]
    if operation.constant(-2) or operation.constant(-1) & ~_CACHE_POLICY:
        raise unsupported("buffer accesses with a scalar offset or a swizzle")

    def run(group: Group) -> None:
        lanes = group.lanes
        group.lanes, group.registers[pointer] = _resolve(group, site, descriptor, offset, size)
        if group.lanes.count:
            access(group)
        group.lanes = lanes

    return run


@op("rocdl.raw.ptr.buffer.load")
def _load(operation: Op) -> Step:
    program, kind, result = operation.program, operation.result_type, operation.outputs[0]
    pointer, zero = program.register(Type(np.dtype(np.int64))), program.uniform(kind, 0)
    operation.site.instruction = "load"
    load = _through_descriptor(operation, load_step(operation, pointer), pointer, kind.bytes)

    def run(group: Group) -> None:
        group.registers[result] = zero
        load(group)

    return run


@op("rocdl.raw.ptr.buffer.store")
def _store(operation: Op) -> Step:
    pointer = operation.program.register(Type(np.dtype(np.int64)))
    operation.site.instruction, size = "store", operation.input_type(0).bytes
    return _through_descriptor(operation, store_step(operation, pointer), pointer, size)


def _scalar(group: Group, site: Site, register: int, what: str) -> Array:
    """Every thread's value of an operand of which the hardware has one for each wave."""
    lanes = group.lanes
    values = group.machine.origins.defined(group.registers[register], lanes, ADDRESS)
    differs = (values != values[lanes.leaders]).reshape(len(values), -1).any(axis=1)
    if (others := lanes.where(differs)).count:
        raise Fault(
            f"invalid instruction: a wave has one {what} for its load of {site.buffer}, and that "
            f"of {others} is not its first lane's"
        )
    return values


@instruction(
    r"s_mov_b32 m0, (\$\d+)\ns_nop \d+\nbuffer_load_dword(x4)? (\$\d+), (\$\d+), 0 offen lds"
)
def _load_to_lds(parsed: Instruction, m0: str, wide: str | None, *source: str) -> Step:
    """Lane n fills the nth piece after M0, with zeros if it is out of its descriptor's range."""
    site, chip, size = parsed.site, parsed.program.chip, 16 if wide else 4
    site.instruction = _TO_LDS
    if wide and "async_copy" not in chip.features:
        raise unsupported(f"16-byte loads to LDS on {chip.name}")
    start, offset, descriptor = parsed.registers([m0, *source])
    steps = np.arange(parsed.program.width) % WAVE * size

    def run(group: Group) -> None:
        machine, lanes, clocks = group.machine, group.lanes, group.machine.clocks
        targets = _scalar(group, site, start, "LDS address") + steps
        bases = _scalar(group, site, descriptor, "descriptor")[:, 0]
        inside, addresses = _resolve(group, site, descriptor, offset, size)
        time = clocks.tick(site)

        def access_by(some: Lanes) -> Access:
            actors = some.threads // WAVE + clocks.first_multiplier
            return Access(some, some.threads, actors, GENERIC, time)

        sources = []
        for _, some in inside.partition(bases >> TAG_SHIFT):
            span = machine.locate(site, addresses[some.index], size, some.threads)
            machine.note_read(access_by(some), span)
            sources.append((span, some.mask[lanes.index]))
        destination = machine.locate(site, targets[lanes.index], size, lanes.threads)
        machine.note_write(access_by(lanes), destination)
        machine.must_finish[lanes.warps + clocks.first_multiplier] = time

        def complete() -> None:
            data, poison = np.zeros((2, lanes.count, size), np.uint8)
            for span, rows in sources:
                data[rows], found = machine.fetch(site, span)
                poison[rows] = 0 if found is None else found
            machine.deposit(site, destination, data, poison)

        machine.commit(_TO_LDS, lanes.whole_warps)
        machine.pending.issue(Work(_TO_LDS, lanes, time, complete))

    return run


@op("rocdl.s.waitcnt")
def _wait(operation: Op) -> Step | None:
    """LLVM waits for all other accesses, which can only make this wait reach further."""
    field = operation.attributes["bitfield"].value
    allowed = field & 0xF | (field >> 14 & 3) << 4

    def run(group: Group) -> None:
        machine, threads = group.machine, group.lanes.threads
        times = machine.groups[_TO_LDS].covered(group.lanes.whole_warps, allowed)
        machine.pending.complete_until(_TO_LDS, times)
        actors = threads // WAVE + machine.clocks.first_multiplier
        machine.clocks.observe(threads, actors, times[threads])

    return None if allowed == _ANY_COUNT else run
