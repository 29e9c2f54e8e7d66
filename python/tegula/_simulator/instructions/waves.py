"""What the 64 lanes of an AMD wave execute together, barriers included.

A wave has one program counter. These instructions never wait for lanes: they see those that run.
"""

import numpy as np

from tegula._simulator.faults import unsupported
from tegula._simulator.instructions.barriers import named_barrier, never_reached
from tegula._simulator.instructions.table import Op, op
from tegula._simulator.lanes import WAVE, Array
from tegula._simulator.machine import Group, Stall, Step
from tegula._simulator.values import Value, blend, mark, split, spread


def _from_threads(value: Value, threads: Array) -> Value:
    data, poison = split(value)
    return mark(data[threads], None if poison is None else poison[threads])


@op("rocdl.readfirstlane")
def _read_first_lane(operation: Op) -> Step:
    source, result = operation.inputs[0], operation.outputs[0]

    def run(group: Group) -> None:
        group.registers[result] = _from_threads(group.registers[source], group.lanes.leaders)

    return run


@op("rocdl.ds_bpermute")
def _permute(operation: Op) -> Step:
    """Each lane names another by four times its number. One that does not run gives zero."""
    (address, source), result = operation.inputs, operation.outputs[0]
    program = operation.program
    first, zero = np.arange(program.width) & -WAVE, program.uniform(operation.result_type, 0)

    def run(group: Group) -> None:
        registers, lanes = group.registers, group.lanes
        chosen = group.machine.origins.defined(registers[address], lanes, "chooses a lane")
        others = first + (chosen >> 2) % WAVE
        value = _from_threads(registers[source], others)
        registers[result] = value if lanes.is_all else blend(lanes.mask[others], value, zero)

    return run


@op("rocdl.ballot")
def _ballot(operation: Op) -> Step:
    source, result = operation.inputs[0], operation.outputs[0]
    if operation.result_type.bytes * 8 != WAVE:
        raise unsupported(f"a ballot that is not of {WAVE} bits")

    def run(group: Group) -> None:
        (votes, poison), runs = split(group.registers[source]), group.lanes.mask
        ayes = np.packbits(votes & runs, bitorder="little").view("<i8").repeat(WAVE)
        if poison is not None:
            poison = spread((poison * runs).reshape(-1, WAVE).max(axis=1).repeat(WAVE), ayes)
        group.registers[result] = mark(ayes, poison)

    return run


@op("rocdl.s.sleep")
def _sleep(_: Op) -> None:
    """Only time passes."""


@op("rocdl.s.barrier")
def _block_barrier(operation: Op) -> Step:
    meet = named_barrier(operation.site, operation.program.constant(0), None)

    def run(group: Group) -> Stall | None:
        if (absent := group.absent_lanes()).count:
            raise never_reached(absent)
        return meet(group)

    return run


@op("llvm.amdgcn.wave.barrier")
def _wave_barrier(operation: Op) -> Step:
    if not operation.program.chip.is_amd:
        raise unsupported("a wave's barrier on a chip that is not AMD's")
    return lambda group: group.machine.waves.meet_in_waves(group.lanes)
