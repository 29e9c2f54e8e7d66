"""Instructions that the lanes of a warp execute together."""

from collections.abc import Callable

import numpy as np

from tegula._simulator.faults import Fault, unsupported
from tegula._simulator.instructions.table import Instruction, Op, instruction, op
from tegula._simulator.lanes import WARP, WARPGROUP, Array
from tegula._simulator.machine import Group, Stall, Step
from tegula._simulator.values import bits, blend, mark, origin_of, split, spread

_SOURCE_LANES = {
    "up": lambda lane, b, _: lane - b,
    "down": lambda lane, b, _: lane + b,
    "bfly": lambda lane, b, _: lane ^ b,
    "idx": lambda lane, b, segment: lane & segment | b & ~segment,
}


_MEMBERS = "names the lanes that take part"


def _lane_bits(mask: Array) -> Array:
    """For each thread, a word with the entries of its warp."""
    return np.packbits(mask, bitorder="little").view("<i4").repeat(WARP)


def _members(group: Group, register: int) -> Array:
    members = group.machine.origins.defined(group.registers[register], group.lanes, _MEMBERS)
    strangers = group.lanes.where(members >> np.arange(len(members)) % WARP & 1 == 0)
    if strangers.count:
        raise Fault(f"invalid mask: the lanes named for a warp instruction leave out {strangers}")
    return members


def _team_of(operation: Op) -> Callable[[Group], tuple[Stall | None, Array]]:
    """Holds threads back until each member that has not exited is here. Also gives the masks."""
    program = operation.program
    register = operation.inputs[0] if operation.inputs else program.constant(-1)
    masks = program.initial[register]
    if isinstance(masks, np.ndarray) and (masks == -1).all():
        return lambda group: (group.converge(), masks)

    def gather(group: Group) -> tuple[Stall | None, Array]:
        members, lanes = _members(group, register), group.lanes
        waiting = lanes.where(members & _lane_bits(group.machine.live.mask & ~lanes.mask) != 0)
        stall = Stall(waiting, lambda: "the lanes of its mask to reach the same instruction", True)
        return stall if waiting.count else None, members

    return gather


@op("nvvm.shfl.sync")
def _shuffle(operation: Op) -> Step:
    gather = _team_of(operation)
    (_, source, operand, limits), result = operation.inputs, operation.outputs[0]
    mode = str(operation.attributes["kind"]).removesuffix(">").split()[-1]
    if mode not in _SOURCE_LANES or len(operation.outputs) > 1:
        raise unsupported(f"this form of shfl.sync.{mode}")
    threads = np.arange(operation.program.width)
    lane = threads % WARP
    nothing = operation.program.undefined(operation.result_type, operation.site)

    def run(group: Group) -> Stall | None:
        stall, members = gather(group)
        if stall:
            return stall
        registers, lanes, origins = group.registers, group.lanes, group.machine.origins
        b, c = (origins.defined(registers[x], lanes, "chooses a lane") for x in (operand, limits))
        b, segment = b & 31, c >> 8 & 31
        bound = lane & segment | c & 31 & ~segment
        other = _SOURCE_LANES[mode](lane, b, segment)
        other = np.where(other >= bound if mode == "up" else other <= bound, other, lane)
        is_member = members >> other & 1 != 0
        other += threads - lane
        data, poison = split(registers[source])
        value = mark(data[other], None if poison is None else poison[other])
        is_given = lanes.mask[other] & is_member | ~lanes.mask
        registers[result] = value if is_given.all() else blend(is_given, value, nothing)
        return None

    return run


_VOTES: dict[str, Callable[[Array, Array], Array]] = {
    "ballot": lambda ayes, _: ayes,
    "any": lambda ayes, _: ayes != 0,
    "all": lambda ayes, voters: ayes == voters,
    "uni": lambda ayes, voters: (ayes == 0) | (ayes == voters),
}


@op("nvvm.vote.sync")
def _vote(operation: Op) -> Step:
    gather, source, result = _team_of(operation), operation.inputs[1], operation.outputs[0]
    count = _VOTES[str(operation.attributes["kind"]).removesuffix(">").split()[-1]]

    def run(group: Group) -> Stall | None:
        stall, members = gather(group)
        if stall:
            return stall
        data, poison = split(group.registers[source])
        voters = members & _lane_bits(group.lanes.mask)
        outcome = count(voters & _lane_bits(data), voters)
        if poison is not None:
            is_spoilt = voters & _lane_bits(poison != 0) != 0
            poison = spread(is_spoilt * poison[group.lanes.index].max(), outcome)
        group.registers[result] = mark(outcome, poison)
        return None

    return run


_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@instruction(r"redux\.sync\.(?:(add|min|max)\.([su])|(and|or|xor)\.b)32")
def _reduce(parsed: Instruction, name: str | None, sign: str | None, logic: str) -> Step:
    result, source = parsed.registers(parsed.operands[:2])
    if parsed.number(parsed.operands[2]) != -1:
        raise unsupported("a redux.sync of some of a warp's lanes")
    combine = _REDUCTIONS[name or logic]

    def run(group: Group) -> Stall | None:
        if stall := group.converge(needs_all=True):
            return stall
        data, poison = split(group.registers[source])
        rows = (bits(data) if sign == "u" else data).reshape(-1, WARP)
        total = combine.reduce(rows, axis=1, dtype=rows.dtype).view(np.int32).repeat(WARP)
        if poison is not None:
            poison = spread(origin_of(poison).reshape(-1, WARP).max(axis=1).repeat(WARP), total)
        group.registers[result] = mark(total, poison)
        return None

    return run


@op("nvvm.elect.sync")
def _elect(operation: Op) -> Step:
    """PTX promises only the same lane each time. The last is the least likely to be assumed."""
    gather, result = _team_of(operation), operation.outputs[0]
    lane = np.arange(operation.program.width, dtype=np.uint32) % WARP

    def run(group: Group) -> Stall | None:
        stall, members = gather(group)
        if not stall:
            group.registers[result] = bits(members & _lane_bits(group.lanes.mask)) >> lane == 1
        return stall

    return run


@op("nvvm.bar.warp.sync")
def _synchronize_warp(operation: Op) -> Step:
    """The members may meet from different instructions."""

    def run(group: Group) -> Stall | None:
        machine, barriers = group.machine, group.machine.barriers
        for members, lanes in group.lanes.partition(_members(group, operation.inputs[0])):
            machine.cluster.changes += barriers.arrive_in_warp(members, lanes, machine.live)
        if (waiting := group.lanes.where(~barriers.released)).count:
            return Stall(waiting, lambda: "the rest of the warp to reach a warp barrier")
        barriers.released[group.lanes.index] = False
        return None

    return run


@instruction(r"setmaxnreg\.(?:inc|dec)\.sync\.aligned\.u32")
def _set_register_limit(parsed: Instruction) -> Step:
    count = parsed.number(parsed.operands[0])
    if count % 8 or not 24 <= count <= 256:
        raise Fault(f"setmaxnreg takes a multiple of 8 from 24 to 256, not {count}")
    return lambda group: group.converge(WARPGROUP, needs_all=True)
