"""Simulates the launches of one call."""

import functools
import math
import operator
import random
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tegula._compiler import lowered_ir, pipeline, targets
from tegula._launch import arrays, limits, plan, workspaces
from tegula._launch.arguments import Call
from tegula._launch.launcher import Launcher
from tegula._mlir import ir
from tegula._simulator import memory
from tegula._simulator.clocks import Index
from tegula._simulator.completion import ORDERS, Pending
from tegula._simulator.decode import decode
from tegula._simulator.grid import Grid, indices
from tegula._simulator.memory import TAG_SHIFT, Allocation
from tegula._simulator.pointers import HostAddresses
from tegula._simulator.spins import Loops
from tegula._simulator.traffic import Traffic

_SECONDS_BETWEEN_REPORTS = 5.0
#: A block of a persistent kernel then has a first tile, a last one, and one between.
_TILES_FOR_EACH_BLOCK = 3


class Options(NamedTuple):
    order: str = "latest"
    seed: int = 0
    blocks: Iterable[int | Sequence[int]] | None = None
    progress: bool | Callable[[int, int], object] = True
    traffic: Traffic | None = None
    #: Whether to look for races between blocks. A run that counts `traffic` never does.
    compares_blocks: bool = True


class Executable:
    """A lowered module, ready to run."""

    def __init__(self, module: ir.Module) -> None:
        self._launches = pipeline.launches_of(module)
        self._programs = [decode(module, each["name"], each["threads"]) for each in self._launches]
        self._loops = list(map(Loops, self._programs))

    def takes_grids_of(self, call: Call) -> bool:
        """False if one is too long for a launch, and this variant cannot be launched in parts."""
        for launch, program in zip(self._launches, self._programs, strict=True):
            grid = _grid_of(launch, call.arguments)
            part = limits.largest_part(launch, grid, program.chip.is_amd)
            if 0 not in grid and not limits.can_split(launch, grid, part):
                return False
        return True

    def run(self, call: Call, names: Sequence[str], options: Options) -> None:
        if options.order not in ORDERS:
            raise ValueError(
                f"order is one of {', '.join(map(repr, ORDERS))}, not {options.order!r}"
            )
        # A profile's records follow the workspaces, so such a call has them already.
        call = call if call.workspaces else workspaces.provide(call, self._launches)
        names = [*names, *(each.name for each in workspaces.parameters_of(self._launches))]
        grids = [_grid_of(launch, call.arguments) for launch in self._launches]
        clusters = list(map(plan.cluster_of, self._launches))
        selections = _select(grids, clusters, options.blocks)
        total = sum(map(math.prod, grids))
        if selections is not None:
            total = sum(map(operator.mul, map(len, selections), map(math.prod, clusters)))
        report = options.progress if callable(options.progress) else _reporter(options.progress)
        # Blocks that are left out may be the ones that write what the others read.
        arguments, allocations = _map_arguments(call, names, selections is None)
        needs_addresses = any(program.makes_pointers for program in self._programs)
        addresses = HostAddresses() if needs_addresses else None
        make_queue = functools.partial(Pending, options.order, random.Random(options.seed))
        done = 0
        with np.errstate(all="ignore"):
            for number, launch in enumerate(self._launches):
                program, loops, extents = self._programs[number], self._loops[number], grids[number]
                if options.traffic:
                    options.traffic.chip = program.chip
                grid = Grid(
                    program,
                    loops,
                    launch,
                    extents,
                    arguments,
                    allocations,
                    addresses,
                    options.traffic,
                    options.compares_blocks and not options.traffic,
                )
                corners = indices(extents, clusters[number])
                for _ in grid.run(selections[number] if selections else corners, make_queue):
                    done += 1
                    report(done, total)


def _grid_of(launch: dict[str, Any], arguments: Sequence[Any]) -> Index:
    grid = plan.grid_of(launch, arguments)
    if not launch.get("persistent") or 0 in grid:
        return grid
    cluster = plan.cluster_of(launch)[0]
    clusters = -(-grid[0] // (cluster * _TILES_FOR_EACH_BLOCK))
    return plan.persistent_grid(launch, grid[0], clusters * cluster)


@functools.lru_cache(maxsize=16)
def load(request: pipeline.Request) -> Executable:
    pipeline.refuse_cpp(request, "the simulator")
    return Executable(pipeline.lower(request)[0])


def prepare(
    launcher: Launcher, args: Sequence[Any], options: Options
) -> tuple[Callable[[], None], Call]:
    """All of a simulated call but the run, and a function that makes that."""
    if targets.is_spirv(launcher.program.target):
        raise ValueError(
            "the simulator runs no SPIR-V; to look for races, compile with target='sm_75', whose "
            "program is the most like it"
        )
    program, call = launcher.program, launcher.check_call(args, on_gpu=False)
    program.require_ir("simulate it")
    request = program.request_for(call.aligned, call.aliased)
    if options.blocks is not None:
        # The indices are those of the program as it was written.
        request = request.with_switch("disable_persistence")
        # IR that has its order already is itself the program as written.
        if not lowered_ir.obstacle_to(in_order := request.with_switch("disable_block_reordering")):
            request = in_order
    executable = load(request)
    if not executable.takes_grids_of(call):
        executable = load(request.with_switch("split_grid"))
    names = [parameter.name for parameter in program.func._parameters]
    return functools.partial(executable.run, call, names, options), call


def simulate(launcher: Launcher, args: Sequence[Any], options: Options) -> Any:
    """The results of a call with CPU tensors."""
    launcher.program.require_ir("simulate it")
    if launcher.program.request.chip == "cpu":
        raise ValueError("only a GPU kernel can be simulated; compile with target='sm_90a'")
    result = launcher.intercepted(args, lambda *given: simulate(launcher, given, options))
    if result is not NotImplemented:
        return result
    run, call = prepare(launcher, args, options)
    run()
    return launcher.results(call)


def _map_arguments(
    call: Call, names: Sequence[str], poisons_outputs: bool
) -> tuple[list[Any], dict[int, Allocation]]:
    """The arguments with their addresses as the kernel sees them, and the memory behind those."""
    arguments, tensors = list(call.arguments), {}
    for position, pointee in call.pointees.items():
        tensors[position + 1] = pointee
    for position, argument in enumerate(call.arguments):
        if isinstance(argument, arrays.Array):
            tag = position + 1
            # One that was passed as None has sizes, but no elements.
            tensors[tag] = (
                argument if argument.address else argument._replace(shape=(0,), strides=(1,))
            )
            arguments[position] = argument._replace(address=(tag << TAG_SHIFT) + argument.address)
    undefined = [position + 1 for position in call.undefined if poisons_outputs]
    return arguments, memory.map_tensors(tensors, dict(enumerate(names, 1)), undefined)


def _select(
    grids: list[Index], clusters: list[Index], blocks: Iterable[int | Sequence[int]] | None
) -> list[list[Index]] | None:
    """For each grid, the first block of every cluster that has a chosen one."""
    if blocks is None:
        return None
    selections: list[list[Index]] = [[] for _ in grids]
    try:
        given = [tuple(map(operator.index, np.atleast_1d(block))) for block in blocks]
    except TypeError:
        raise TypeError(f"blocks is a list of indices or of tuples, not {blocks!r}") from None
    for index in dict.fromkeys(index + (0,) * (3 - len(index)) for index in given):
        containing = [
            (selection, cluster)
            for selection, grid, cluster in zip(selections, grids, clusters, strict=True)
            if len(index) == len(grid) and all(0 <= i < n for i, n in zip(index, grid, strict=True))
        ]
        if not containing:
            raise ValueError(f"block {index} is outside the grid {' and '.join(map(str, grids))}")
        for selection, cluster in containing:
            selection.append(tuple(i - i % n for i, n in zip(index, cluster, strict=True)))
    return [list(dict.fromkeys(selection)) for selection in selections]


def _reporter(is_enabled: bool) -> Callable[[int, int], None]:
    """Says nothing about a short run."""
    start = last = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last
        if is_enabled and (now := time.monotonic()) - last >= _SECONDS_BETWEEN_REPORTS:
            last, left = now, (now - start) * (total - done) / done
            print(f"simulated {done} of {total} blocks, about {left:.0f} s left", file=sys.stderr)

    return report
