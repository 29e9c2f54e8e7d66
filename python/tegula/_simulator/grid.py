"""Runs the clusters of one launch, each to its end unless it waits for another."""

import collections
import dataclasses
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tegula._errors import SimulationError
from tegula._launch import limits, plan
from tegula._simulator.block_order import BlockOrder, ClusterOrder
from tegula._simulator.block_races import BlockRaces, Ledger
from tegula._simulator.clocks import Index, Timeline
from tegula._simulator.cluster import Cluster
from tegula._simulator.completion import Pending
from tegula._simulator.faults import Fault
from tegula._simulator.lanes import Lanes
from tegula._simulator.machine import Device, Machine
from tegula._simulator.memory import GRID_WORKSPACE, Allocation, Storage, grid_workspace
from tegula._simulator.pointers import HostAddresses
from tegula._simulator.program import Program
from tegula._simulator.races import Shadow
from tegula._simulator.scheduler import ClusterScheduler, Scheduler
from tegula._simulator.spins import Loops
from tegula._simulator.traffic import Traffic

Memory = dict[int, Allocation]
#: The most that a processor of any chip holds.
_BLOCKS, _THREADS = 32, 2048


def indices(extents: Index, steps: Index = (1, 1, 1)) -> Iterator[Index]:
    """With x fastest, which is also the order of ranks in a cluster."""
    xs, ys, zs = (range(0, extent, step) for extent, step in zip(extents, steps, strict=True))
    return ((x, y, z) for z in zs for y in ys for x in xs)


def _tile_step_of(launch: dict[str, Any], grid: Index) -> int | None:
    """See `BlockRaces`. Under stream-K it is the blocks, not the tiles, that hand sums over."""
    contents = {each["contents"] for each in launch.get("workspaces", ())}
    if not launch.get("persistent") or "zeroed" in contents:
        return None
    return 0 if "tickets" in contents else grid[0]


class Grid:
    def __init__(
        self,
        program: Program,
        loops: Loops,
        launch: dict[str, Any],
        grid: Index,
        arguments: Sequence[Any],
        allocations: Memory,
        addresses: HostAddresses | None,
        traffic: Traffic | None,
        compares_blocks: bool,
    ) -> None:
        if launch.get("cooperative"):
            allocations = allocations | {GRID_WORKSPACE: grid_workspace()}
        self._program, self._loops, self._allocations = program, loops, allocations
        shared_bytes = launch["shared_bytes"]
        part = limits.largest_part(launch, grid, program.chip.is_amd)
        self._origins = list(map(plan.origin_dimension, launch["parameters"]))
        self._device = Device(grid, part, shared_bytes, {}, addresses, traffic)
        self._places = list(indices(plan.cluster_of(launch)))
        self._registers = program.initial.copy()
        for register, value in enumerate(plan.parameters_of(launch, arguments)):
            self._registers[register] = self._parameter(register, value)
        chip = program.chip
        fitting = min(_BLOCKS, _THREADS // program.width, chip.shared_bytes // max(shared_bytes, 1))
        #: The driver refuses a cooperative launch unless all its blocks fit.
        self._capacity = (
            math.inf if launch.get("cooperative") else chip.processors * max(fitting, 1)
        )
        #: The shadows that finished clusters have left for reuse, and the time that they reached.
        self._vacant: list[tuple[list[Memory], int]] = []
        self._tile_step = _tile_step_of(launch, grid)
        has_rivals = math.prod(grid) > 1 or self._tile_step is not None
        self._ledger = Ledger(self._written(launch)) if compares_blocks and has_rivals else None

    def _written(self, launch: dict[str, Any]) -> set[Storage]:
        """The tensors that the launch may write. The plan does not follow computed pointers."""
        entries = [each for each in launch["parameters"] if each.get("written", False)]
        tags = {plan.written_position(entry) + 1 for entry in entries}
        return {
            allocation.storage
            for tag, allocation in self._allocations.items()
            if tag in tags or self._program.makes_pointers
        }

    def _parameter(self, register: int, value: bytes | plan.TensorMap) -> Any:
        program, device = self._program, self._device
        if isinstance(value, plan.TensorMap):
            device.tensor_maps[register] = value
            return program.uniform(program.types[register], register)
        return np.frombuffer(value, program.types[register].element, 1).repeat(program.width)

    def _registers_for(self, block: Index) -> list[Any]:
        """A block of a split grid is told where its launch starts."""
        registers = self._registers.copy()
        for register, dim in enumerate(self._origins):
            if dim is not None:
                origin = block[dim] - block[dim] % self._device.part[dim]
                registers[register] = self._parameter(register, origin.to_bytes(8, "little"))
        return registers

    def run(self, corners: Iterable[Index], make_queue: Callable[[], Pending]) -> Iterator[None]:
        """Takes the first block of each cluster, and yields once for each block that finishes."""
        unstarted, started = iter(corners), 0
        waiting: dict[ClusterScheduler, list[Memory]] = {}
        turns: collections.deque[ClusterScheduler] = collections.deque()
        has_finished = False
        while True:
            # Going back to the others only after a finish keeps a barrier of the grid linear.
            if not turns and has_finished:
                turns.extend(filter(ClusterScheduler.can_go_on, waiting))
            if turns:
                cluster = turns.popleft()
            elif self._has_room(len(waiting)) and (corner := next(unstarted, None)):
                if not self._vacant:
                    self._vacant.append(([self._shadowed() for _ in self._places], 0))
                memories, time = self._vacant.pop()
                cluster = self._start(corner, memories, time, make_queue)
                waiting[cluster], started = memories, started + len(memories)
            elif not waiting:
                return
            else:
                turns.extend(filter(ClusterScheduler.can_go_on, waiting))
                if not turns:
                    raise self._deadlock(list(waiting), started)
                continue
            self._device.is_crowded = len(waiting) > 1 and started == math.prod(self._device.grid)
            if has_finished := cluster.run():
                self._vacant.append((waiting.pop(cluster), cluster.blocks[0].machine.clocks.now))
                yield from [None] * len(cluster.blocks)
            else:
                waiting[cluster] = waiting.pop(cluster)

    def _has_room(self, clusters: int) -> bool:
        return (clusters + 1) * len(self._places) <= self._capacity

    def _shadowed(self) -> Memory:
        """A shadow judges races within a block, so blocks that run together need one each."""
        copies = {
            storage: dataclasses.replace(
                storage, shadow=Shadow(len(storage.data), "global", storage.name)
            )
            for storage, *_ in self._allocations.values()
        }
        return {
            tag: allocation._replace(storage=copies[allocation.storage])
            for tag, allocation in self._allocations.items()
        }

    def _start(
        self, corner: Index, memories: list[Memory], time: int, make_queue: Callable[[], Pending]
    ) -> ClusterScheduler:
        program, origins = self._program, self._program.origins
        threads = Lanes.of(np.arange(program.width) < program.threads, program.chip.warp_size)
        blocks = [tuple(map(operator.add, corner, place)) for place in self._places]
        try:
            timeline = Timeline(time, blocks, program.threads, program.needs, program.chip)
        except Fault as fault:
            raise SimulationError(fault.describe(None)) from None
        cluster = Cluster(len(blocks), program.width)
        cluster.machines = [
            Machine(self._device, cluster, threads, clocks, make_queue(), origins, memory, races)
            for clocks, memory, races in zip(
                timeline.clocks, memories, self._block_races(timeline), strict=True
            )
        ]
        return ClusterScheduler(
            [
                Scheduler(program, self._loops, machine, self._registers_for(machine.index))
                for machine in cluster.machines
            ]
        )

    def _block_races(self, timeline: Timeline) -> Sequence[BlockRaces | None]:
        if self._ledger is None:
            return [None] * len(timeline.clocks)
        order = ClusterOrder(self._ledger.chains, timeline.clocks[0])
        return [
            BlockRaces(self._ledger, BlockOrder(order, clocks), self._tile_step)
            for clocks in timeline.clocks
        ]

    def _deadlock(self, waiting: list[ClusterScheduler], started: int) -> SimulationError:
        total, remark = math.prod(self._device.grid), ""
        if total > 1:
            remark = f"; {len(waiting) * len(self._places)} of the {total} blocks wait"
        if started < total and self._has_room(len(waiting)):
            remark += f", and {total - started} are left out of the simulation"
        elif started < total:
            remark += ", and no GPU has room to start another"
        return waiting[0].deadlock(remark)
