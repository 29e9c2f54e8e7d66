"""wgmma, dense and sparse."""

import numpy as np

from tegula._simulator.clocks import ASYNC_SHARED, GENERIC
from tegula._simulator.faults import Fault, unsupported
from tegula._simulator.instructions.operands import (
    ALIGNED_BITS,
    ALIGNED_BITS_OF_FP8,
    DEPTH_BYTES,
    Layout,
    Matrix,
    accumulate,
    chunks_of,
    from_chunks,
)
from tegula._simulator.instructions.table import Instruction, instruction
from tegula._simulator.instructions.tma import CHUNK
from tegula._simulator.instructions.warp_tiles import (
    check_types,
    metadata_of,
    operand_of,
    sparsity_in,
    warp_products,
)
from tegula._simulator.lanes import WARP, WARPGROUP, Lanes
from tegula._simulator.machine import Group, Machine, Stall, Step
from tegula._simulator.races import Access
from tegula._simulator.values import (
    Flight,
    Marked,
    Value,
    landed,
    stack,
)

_WGMMA = "wgmma"
_FORMAT = "(f16|bf16|tf32|e4m3|e5m2|s8|u8)"


def _shared_operand(
    machine: Machine,
    access: Access,
    name: str,
    value: Value,
    lines: int,
    size: int,
    is_k_major: bool,
    depth_bytes: int = DEPTH_BYTES,
) -> Matrix:
    site, lanes = machine.clocks.site_at(access.time), access.lanes
    descriptors = machine.origins.defined(value, lanes, "is used as a descriptor")[lanes.index]
    if np.count_nonzero(descriptors != descriptors[0]):
        raise Fault(f"the threads of {lanes} give one wgmma different descriptors")
    descriptor = int(descriptors[0])
    if descriptor >> 49 & 7:
        raise unsupported("matrix descriptors with a base offset")
    layout = Layout.of(descriptor, (0, 128, 64, 32)[descriptor >> 62 & 3])
    if is_k_major and 0 < layout.span < depth_bytes:
        raise unsupported("a swizzle that is narrower than the instruction is deep")
    addresses = chunks_of(layout, lines, size, is_k_major, depth_bytes)
    span = machine.locate(site, addresses, CHUNK, None)
    machine.note_read(access, span)
    chunks = machine.fetch(site, span, f"operand {name} of the gemm into {site.buffer}")
    return from_chunks(chunks, lines, size, is_k_major)


def _warpgroups(lanes: Lanes) -> list[Lanes]:
    number = np.arange(len(lanes.mask)) // WARPGROUP
    return [lanes.where(number == warp // 4) for warp in lanes.warps[::4]]


def _is_in_flight(value: Value) -> bool:
    return isinstance(value, Marked) and value.flight is not None


@instruction(
    rf"wgmma\.mma_async(\.sp)?\.sync\.aligned\.m64n(\d+)k(\d+)\.(f32|s32)\.{_FORMAT}\.{_FORMAT}"
)
def _wgmma(
    parsed: Instruction, sparse: str, n: str, depth: str, sums: str, lhs: str, rhs: str
) -> Step:
    """Computes at once. The result stays in flight, and the operands in use, until a wait."""
    site, program, columns = parsed.site, parsed.program, int(n)
    depth_bytes = DEPTH_BYTES * (2 if sparse else 1)
    size = check_types(site, depth, sums, lhs, rhs, (depth_bytes,))
    sparsity = sparsity_in(parsed, 3) if sparse else None
    operands = parsed.operands[:3] + parsed.operands[5 if sparse else 3 :]
    d, a, (b,), (adds,) = map(parsed.registers, operands[:4])
    is_a_shared, options = len(a) == 1, list(map(parsed.number, operands[4:]))
    signs, transposes = options[:2], options[2:]
    is_valid_n = (
        8 <= columns <= 256 and columns % (16 if sums == "s32" and columns > 24 else 8) == 0
    )
    if (
        not is_valid_n
        or len(d) != columns // 2
        or len(signs) != (2 if sums == "f32" else 0)
        or len(transposes) != (1 + is_a_shared if size == 2 else 0)
    ):
        raise unsupported(f"'{site.instruction}' with these operands")
    sign, transposes = int(np.prod(signs)), [0, 0, *transposes]
    program.needs.async_proxy, site.instruction = True, _WGMMA
    aligned_bits = ALIGNED_BITS_OF_FP8 if size == 1 else ALIGNED_BITS
    parsed.start_undefined(d)

    def multiply(group: Group, lanes: Lanes, time: int) -> Matrix:
        machine, registers = group.machine, group.registers
        actors = lanes.warps + machine.clocks.first_multiplier
        machine.must_finish[actors] = time
        access = Access(lanes, None, actors, ASYNC_SHARED, time)
        if is_a_shared:
            data, poison = _shared_operand(
                machine, access, "A", registers[a[0]], 64, size, not transposes[-2]
            )
            left = data.reshape(4, 16, -1), None if poison is None else poison.reshape(4, 16, -1)
        else:
            left = operand_of([registers[x] for x in a], 2, size, lanes.index)
        right = _shared_operand(
            machine, access, "B", registers[b], columns, size, not transposes[-1], depth_bytes
        )
        metadata = (
            metadata_of(registers[sparsity[0]], size, sparsity[1], lanes.index)
            if sparsity
            else None
        )
        product, origins = warp_products(left, right, lhs, rhs, metadata)
        return sign * product, origins

    def run(group: Group) -> Stall | None:
        if stall := group.converge(WARPGROUP, needs_all=True):
            return stall
        machine, registers = group.machine, group.registers
        values = [registers[x] for x in d]
        if not machine.has_wgmma_fence[group.lanes.index].all() and not (
            is_a_shared and all(map(_is_in_flight, values))
        ):
            raise Fault(f"missing fence: no wgmma.fence orders the registers of {site.buffer}")
        data, poison = stack(list(map(landed, values)))
        poison = np.zeros(data.shape, np.uint32) if poison is None else poison
        time = machine.clocks.tick(site)
        for lanes in _warpgroups(group.lanes):
            keeps = machine.origins.defined(registers[adds], lanes, "decides whether to clear")
            part = (slice(None), lanes.index)
            if not keeps[lanes.threads[0]]:
                data[part] = poison[part] = 0
            before = data[part], poison[part] if poison[part].any() else None
            data[part], after = accumulate(multiply(group, lanes, time), before, aligned_bits)
            if after is not None:
                poison[part] = after
        poison[:, ~group.lanes.mask] = 0
        flight = Flight(site, np.where(group.lanes.mask, time, 0))
        is_marked = np.count_nonzero(poison, axis=1).tolist()
        for row, register in enumerate(d):
            registers[register] = Marked(data[row], poison[row] if is_marked[row] else None, flight)
        return None

    return run


@instruction(r"wgmma\.(fence|commit_group)\.sync\.aligned")
def _fence_or_commit(_: Instruction, which: str) -> Step:
    def run(group: Group) -> Stall | None:
        if stall := group.converge(needs_all=True):
            return stall
        group.machine.has_wgmma_fence[group.lanes.index] = which == "fence"
        if which == "commit_group":
            group.machine.commit(_WGMMA, group.lanes)
        return None

    return run


@instruction(r"wgmma\.wait_group\.sync\.aligned")
def _wait(parsed: Instruction) -> Step:
    """Only registers that pass through the wait are usable: LLVM may move other uses above it."""
    allowed, tied = parsed.number(parsed.operands[0]), parsed.tied

    def run(group: Group) -> Stall | None:
        if stall := group.converge(needs_all=True):
            return stall
        clocks, lanes, registers = group.machine.clocks, group.lanes, group.registers
        times = group.machine.groups[_WGMMA].covered(lanes, allowed)
        actors = lanes.threads // WARP + clocks.first_multiplier
        clocks.observe(lanes.threads, actors, times[lanes.index])
        retired = clocks.table[lanes.threads, GENERIC, actors]
        for register in tied:
            value = registers[register]
            if _is_in_flight(value) and (value.flight.times[lanes.index] <= retired).all():
                registers[register] = landed(value)
        return None

    return run
