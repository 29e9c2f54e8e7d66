"""Ranks, the cluster's barrier, and distributed shared memory."""

import numpy as np

from tegula._simulator.clocks import GENERIC
from tegula._simulator.cluster import OFFSET_MASK, WINDOW_SHIFT
from tegula._simulator.faults import unsupported
from tegula._simulator.instructions.accesses import ADDRESS, from_words
from tegula._simulator.instructions.table import Instruction, Op, instruction, op
from tegula._simulator.machine import Group, Stall, Step
from tegula._simulator.races import Access
from tegula._simulator.values import UNSIGNED


@op("nvvm.read.ptx.sreg.cluster.ctarank")
def _rank(operation: Op) -> Step:
    result = operation.outputs[0]

    def run(group: Group) -> None:
        group.registers[result] = np.full(group.machine.width, group.machine.clocks.rank, np.int32)

    return run


@instruction(r"barrier\.cluster\.arrive", takes_guard=True)
def _arrive(parsed: Instruction) -> Step:
    return lambda group: group.machine.cluster.arrive(group.machine, parsed.site, group.lanes)


@instruction(r"barrier\.cluster\.arrive\.relaxed", takes_guard=True)
def _arrive_relaxed(parsed: Instruction) -> Step:
    """It passes on only the set-up of mbarriers that a fence has released."""

    def run(group: Group) -> None:
        machine = group.machine
        if machine.clocks.last_access[group.lanes.index].max() > machine.clocks.start:
            raise unsupported("a relaxed arrival at the cluster's barrier after an access")
        for barrier in machine.mbarriers.values():
            barrier.check_released_by(group.lanes)
        machine.cluster.arrive(machine, parsed.site, group.lanes)

    return run


@instruction(r"barrier\.cluster\.wait", takes_guard=True)
def _wait(_: Instruction) -> Step:
    def run(group: Group) -> Stall | None:
        cluster = group.machine.cluster
        waiting = cluster.wait(group.machine, group.lanes)
        return Stall(waiting, cluster.state) if waiting.count else None

    return run


@instruction(r"mapa\.shared::cluster\.u32", takes_guard=True)
def _map_address(parsed: Instruction) -> Step:
    """A rank that the cluster lacks is no error until something uses the address."""
    result, pointer, rank = parsed.registers(parsed.operands)
    parsed.start_undefined([result])

    def run(group: Group) -> None:
        addresses, ranks = (
            group.machine.origins.defined(group.registers[register], group.lanes, ADDRESS)
            for register in (pointer, rank)
        )
        # The last window stands for all the ranks that none could hold.
        windows = np.where((ranks >= 0) & (ranks < 126), ranks + 1, 127)
        group.blend_in(result, (windows << WINDOW_SHIFT | addresses & OFFSET_MASK).astype(np.int32))

    return run


@instruction(r"st\.shared::cluster(?:\.v[24])?\.b(8|16|32|64)", takes_guard=True)
def _push(parsed: Instruction, width: str) -> Step:
    """A store to another block has an actor of its own, since it needs the cluster's scope."""
    site, word = parsed.site, UNSIGNED[int(width) // 8]
    site.instruction, parsed.program.needs.pushers = "store", True
    pointer, sources = parsed.address(parsed.operands[0]), parsed.registers(parsed.operands[1])

    def run(group: Group) -> None:
        machine, clocks, everyone = group.machine, group.machine.clocks, group.lanes
        addresses = machine.origins.defined(group.registers[pointer], everyone, ADDRESS)
        all_data, all_poison = from_words(group, sources, word)
        for window, lanes in everyone.partition(addresses >> WINDOW_SHIFT):
            owner, _ = machine.cluster.resolve(machine, window << WINDOW_SHIFT, site)
            rows, offsets = lanes.mask[everyone.index], addresses[lanes.index] & OFFSET_MASK
            data, poison = all_data[rows], None if all_poison is None else all_poison[rows]
            if owner is machine:
                machine.store(site, lanes, offsets, data, poison)
                continue
            actors, time = lanes.threads + clocks.first_pusher, clocks.tick(site)
            access = owner.admit(machine, Access(lanes, lanes.threads, actors, GENERIC, time))
            span = owner.locate(site, offsets, data.shape[1], lanes.threads)
            owner.note_write(access, span)
            owner.deposit(site, span, data, poison)
            clocks.observe(lanes.threads, actors, time)

    return run
