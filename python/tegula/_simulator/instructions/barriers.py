"""Named barriers, mbarriers and proxy fences."""

import functools
from collections.abc import Iterator

import numpy as np

from tegula._simulator.clocks import ASYNC_GLOBAL, ASYNC_SHARED, GENERIC
from tegula._simulator.completion import Work
from tegula._simulator.faults import Fault, Site, unsupported
from tegula._simulator.instructions.accesses import ADDRESS, ASYNC_COPY
from tegula._simulator.instructions.table import Instruction, Op, instruction, op
from tegula._simulator.lanes import WARP, Lanes
from tegula._simulator.machine import Group, Machine, Stall, Step
from tegula._simulator.mbarrier import MBarrier
from tegula._simulator.races import MBARRIER_STORAGE, Access

_NAMED_BARRIERS = 16
_CTA = r"\.shared(?:::cta)?\.b64"


def never_reached(absent: Lanes) -> Fault:
    return Fault(
        f"deadlock: this barrier is for the whole block, but is never reached by {absent}; "
        "move it out of the branch or loop that they leave"
    )


def named_barrier(site: Site, number: int, count: int | None, waits: bool = True) -> Step:
    """Registers give its number, and its count of threads unless it is for the whole block."""

    def arrive(machine: Machine, lanes: Lanes, number: int, expected: int) -> None:
        if not 0 <= number < _NAMED_BARRIERS or expected <= 0 or expected % WARP:
            raise Fault(
                f"a barrier takes a number below {_NAMED_BARRIERS} and whole warps, not number "
                f"{number} and {expected} threads"
            )
        machine.cluster.changes += machine.barriers.arrive(site, number, expected, lanes, waits)

    def run(group: Group) -> Stall | None:
        if stall := group.converge():
            return stall
        machine, use = group.machine, "describes a barrier"
        barriers, exited = machine.barriers, machine.launched.without(machine.live)
        if count is None and exited.count and group.lanes.where(~barriers.released).count:
            raise never_reached(exited)
        uses = list(group.by_value(group.lanes, number, use))
        for name, lanes in uses:
            counts = (
                [(machine.width, lanes)] if count is None else group.by_value(lanes, count, use)
            )
            for expected, some in counts:
                arrive(machine, some, name, expected)
        for name, lanes in uses if waits else ():
            if (waiting := lanes.where(~barriers.released)).count:
                return Stall(waiting, functools.partial(barriers.state, name))
        barriers.released[group.lanes.index] = False
        return None

    return run


@op("nvvm.barrier0")
def _block_barrier(operation: Op) -> Step:
    return named_barrier(operation.site, operation.program.constant(0), None)


@instruction(r"bar\.sync", takes_guard=True)
def _bar_sync(parsed: Instruction) -> Step:
    number, *count = parsed.registers(parsed.operands)
    return named_barrier(parsed.site, number, count[0] if count else None)


@instruction(r"bar\.arrive", takes_guard=True)
def _bar_arrive(parsed: Instruction) -> Step:
    number, count = parsed.registers(parsed.operands)
    return named_barrier(parsed.site, number, count, waits=False)


@instruction(r"griddepcontrol\.(?:wait|launch_dependents)")
def _dependent_launch(_: Instruction) -> None:
    """The simulator runs each kernel to its end before it starts the next."""


@instruction(r"fence\.proxy\.async(\.shared::cta|\.shared::cluster|\.global)?", takes_guard=True)
def _proxy_fence(parsed: Instruction, space: str | None) -> Step:
    parsed.program.needs.async_proxy = True
    views = {None: (ASYNC_SHARED, ASYNC_GLOBAL), ".global": (ASYNC_GLOBAL,)}

    def run(group: Group) -> None:
        for view in views.get(space, (ASYNC_SHARED,)):
            group.machine.clocks.fence(group.lanes, view, covers_peers=space != ".shared::cta")

    return run


def _own_addresses(group: Group, site: Site, pointer: int) -> Iterator[tuple[int, Lanes]]:
    machine = group.machine
    for address, lanes in group.by_value(group.lanes, pointer, ADDRESS):
        owner, offset = machine.cluster.resolve(machine, address, site)
        if owner is not machine:
            raise Fault(
                "out-of-range access: this instruction reaches only the block's own mbarriers, "
                f"and is given that of {site.buffer} in block {owner.index}"
            )
        yield offset, lanes


def _mbarriers(group: Group, site: Site, pointer: int) -> Iterator[tuple[MBarrier, Lanes]]:
    for address, lanes in _own_addresses(group, site, pointer):
        yield group.machine.mbarrier_at(site, address, group.machine, lanes), lanes


@instruction(rf"mbarrier\.init{_CTA}", takes_guard=True)
def _initialize(parsed: Instruction) -> Step:
    site, parsed.program.needs.mbarriers = parsed.site, True
    pointer, counts = parsed.address(parsed.operands[0]), parsed.register(parsed.operands[1])

    def run(group: Group) -> None:
        machine, clocks = group.machine, group.machine.clocks
        for address, lanes in _own_addresses(group, site, pointer):
            if address in machine.mbarriers or lanes.count > 1:
                raise Fault(f"race: the mbarrier of {site.buffer} is initialised twice")
            owner, count = np.array([clocks.actor(MBARRIER_STORAGE)]), _sum(group, lanes, counts)
            span = machine.locate(site, np.array([address]), 8, None)
            machine.note_write(Access(lanes, None, owner, GENERIC, clocks.tick(site)), span)
            machine.mbarriers[address] = MBarrier(clocks, site, address, count, lanes.threads[0])

    return run


@instruction(r"fence\.mbarrier_init\.release\.cluster", takes_guard=True)
def _fence_set_up(parsed: Instruction) -> Step:
    """Makes the thread's own mbarriers ready for TMA, and orders nothing else."""
    site = parsed.site

    def run(group: Group) -> None:
        time = group.machine.clocks.tick(site)
        for barrier in group.machine.mbarriers.values():
            barrier.fence_set_up(group.lanes, time)

    return run


def _sum(group: Group, lanes: Lanes, register: int) -> int:
    counts = group.machine.origins.defined(group.registers[register], lanes, "is used as a count")
    return int(counts[lanes.index].sum())


@instruction(rf"mbarrier\.expect_tx{_CTA}", takes_guard=True)
def _expect(parsed: Instruction) -> Step:
    site = parsed.site
    pointer, count = parsed.address(parsed.operands[0]), parsed.register(parsed.operands[1])

    def run(group: Group) -> None:
        for barrier, lanes in _mbarriers(group, site, pointer):
            barrier.announce(site, lanes, _sum(group, lanes, count))

    return run


@instruction(
    rf"mbarrier\.arrive(\.expect_tx)?(\.release\.cluster)?(?:{_CTA}|(\.shared::cluster\.b64))",
    takes_guard=True,
)
def _arrive(parsed: Instruction, expects: str | None, wide: str | None, far: str | None) -> Step:
    site, (state, address, *rest) = parsed.site, parsed.operands
    if state != "_" or len(rest) != bool(expects):
        raise unsupported("an mbarrier.arrive with a result or a count")
    pointer, count = parsed.address(address), parsed.register(rest[0] if expects else "0")

    def anywhere(group: Group) -> Iterator[tuple[MBarrier, Lanes]]:
        machine, clocks = group.machine, group.machine.clocks
        for address, lanes in group.by_value(group.lanes, pointer, ADDRESS):
            owner, address = machine.cluster.resolve(machine, address, site)
            barrier = owner.mbarrier_at(site, address, machine, lanes)
            if owner is not machine:
                owner.outlast(machine, lanes.threads, clocks.tick(site))
            if owner is not machine and clocks.needs.pushers:
                released = clocks.release(lanes) if wide else machine.ordering.released_afar(lanes)
                if released is not None:
                    barrier.carry(clocks, released)
            yield barrier, lanes

    def run(group: Group) -> None:
        clocks = group.machine.clocks
        for barrier, lanes in anywhere(group) if far else _mbarriers(group, site, pointer):
            barrier.expect(_sum(group, lanes, count))
            known = barrier.known_to_arrival(clocks, lanes)
            # The lanes of a warp that signal several blocks in one instruction do so as one.
            together = group.lanes.where(lanes.whole_warps.mask) if far else lanes
            barrier.arrive(site, clocks, lanes, clocks.release(together), known)
        group.machine.cluster.changes += 1

    return run


def _arrive_after_copies(machine: Machine, site: Site, barrier: MBarrier, lanes: Lanes) -> None:
    clocks, time = machine.clocks, machine.clocks.tick(site)
    knowledge, known = clocks.release(lanes), barrier.known_to(clocks, lanes)
    knowledge[GENERIC, lanes.threads + clocks.first_copier] = time

    def complete() -> None:
        machine.pending.complete_until(ASYNC_COPY, np.where(lanes.mask, time, 0))
        barrier.arrive(site, clocks, lanes, knowledge, known)
        machine.cluster.changes += 1

    machine.pending.issue(Work("arrival", lanes, time, complete))


@instruction(rf"cp\.async\.mbarrier\.arrive\.noinc{_CTA}", takes_guard=True)
def _arrive_later(parsed: Instruction) -> Step:
    parsed.program.needs.copiers = True
    site, pointer = parsed.site, parsed.address(parsed.operands[0])

    def run(group: Group) -> None:
        for barrier, lanes in _mbarriers(group, site, pointer):
            _arrive_after_copies(group.machine, site, barrier, lanes)

    return run


@instruction(rf"mbarrier\.wait\.parity(\.acquire\.cluster)?{_CTA}")
def _wait(parsed: Instruction, wide: str | None) -> Step:
    """The parser's name for a loop around `mbarrier.try_wait.parity`."""
    site = parsed.site
    pointer, parity = parsed.address(parsed.operands[0]), parsed.register(parsed.operands[1])

    def stall(barrier: MBarrier, lanes: Lanes, wanted: int) -> Stall:
        return Stall(lanes, lambda: f"parity {wanted} of {barrier.name}, whose {barrier.state()}")

    def run(group: Group) -> Stall | None:
        machine, waits = group.machine, list(_mbarriers(group, site, pointer))
        for barrier, lanes in waits:
            for wanted, some in group.by_value(lanes, parity, "is used as a parity"):
                if wanted not in (0, 1):
                    raise Fault(f"the parity for {barrier.name} is {wanted}, not 0 or 1")
                if not barrier.has_completed(wanted):
                    return stall(barrier, some, wanted)
        for barrier, lanes in waits:
            barrier.pass_wait(site, lanes)
            if barrier.published_afar is not None:
                learn = machine.clocks.acquire if wide else machine.ordering.observe_afar
                learn(lanes, barrier.published_afar)
        return None

    return run
