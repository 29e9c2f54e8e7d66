"""What `draw_layout` and `draw_timeline` of a kernel do."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tegula._compiler import pipeline
from tegula._compiler.chips import CHIPS
from tegula._compiler.program import CompiledProgram
from tegula._errors import SimulationError
from tegula._ir.core import operations_in
from tegula._ir.parameters import Parameter, pointer
from tegula._ir.sizes import stored_geometry
from tegula._launch import arrays
from tegula._launch.launcher import Launcher
from tegula._mlir import ir
from tegula._pictures import layouts, timeline
from tegula._pictures.buffers import allocations_in
from tegula._pictures.schedule import Schedule
from tegula._pictures.svg import FAINT, Canvas, Picture
from tegula._simulator.launch import Options, simulate
from tegula._simulator.traffic import Cost, Traffic

Blocks = Iterable[int | Sequence[int]] | None


def _module_of(program: CompiledProgram) -> ir.Module:
    program.require_ir("draw it")
    if program.request.chip == "cpu":
        raise ValueError("the CPU has no layouts or pipelines; compile with target='sm_90a'")
    return pipeline.lower(program.request, keeps_tiles=True)[0]


def _zeros_for(parameter: Parameter) -> Any:
    """None unless the parameter is a contiguous tensor of numbers, with static sizes."""
    shape = parameter.shape
    if shape is None or parameter.strides or parameter.dtype is pointer:
        return None
    if not all(isinstance(size, int) for size in shape):
        return None
    return np.zeros(stored_geometry(parameter, {})[0], arrays.numpy_storage(parameter.dtype))


def _measure(launcher: Launcher, args: Sequence[Any], blocks: Blocks) -> list[Cost] | str:
    """The accesses to shared memory, or why they are unknown."""
    traffic, advice = Traffic(), "To see bank conflicts, pass the kernel's arguments after the name"
    options = Options(blocks=blocks, traffic=traffic)
    if args:
        simulate(launcher, args, options)
    else:
        zeros = list(map(_zeros_for, launcher.inputs))
        if any(value is None for value in zeros):
            return advice
        try:
            simulate(launcher, zeros, options)
        except (SimulationError, ValueError):
            return f"{advice}; it does not run on zeros"
    return [cost for cost in traffic.costs() if cost.space == "shared"]


def draw_layout(launcher: Launcher, name: str, args: Sequence[Any], blocks: Blocks) -> Picture:
    program = launcher.program
    buffers = allocations_in(_module_of(program))
    if not (chosen := [buffer for buffer in buffers if buffer.name == name]):
        known = ", ".join(dict.fromkeys(repr(buffer.name) for buffer in buffers)) or "none"
        raise ValueError(f"there is no fragment or shared buffer {name!r}; the kernel has {known}")
    costs, canvas = _measure(launcher, args, blocks), Canvas()
    for buffer in chosen:
        kind = "fragment" if buffer.is_fragment else "shared buffer"
        size = "x".join(map(str, (*buffer.shape, buffer.element)))
        canvas.line(f"'{name}', a {kind} of {size}, in {program.title}", 14)
        own = [] if isinstance(costs, str) else costs
        if buffer.is_fragment:
            own = [cost for cost in own if cost.line in buffer.lines]
            layouts.draw_fragment(canvas, buffer, CHIPS[program.target].warp_size)
        else:
            own = [cost for cost in own if cost.buffer == f"'{name}'"]
            layouts.draw_shared(canvas, buffer, own)
        if isinstance(costs, str):
            canvas.line(costs, 11, FAINT)
        else:
            layouts.draw_costs(canvas, own)
        canvas.y += 10
    return canvas.picture(f"'{name}' in {program.title}")


def schedules_of(program: CompiledProgram, iterations: int) -> list[Schedule]:
    """One for each launch."""
    # The ops do not keep their module alive.
    module = _module_of(program)
    launches = [x for x in operations_in(module) if x.operation.name == "tile.kernel"]
    return [Schedule(launch, iterations) for launch in launches]


def draw_timeline(program: CompiledProgram, iterations: int) -> Picture:
    if not isinstance(iterations, int) or iterations < 1:
        raise ValueError(f"iterations is a positive int, not {iterations!r}")
    schedules, canvas = schedules_of(program, iterations), Canvas()
    for number, schedule in enumerate(schedules, 1):
        which = f", launch {number}" if len(schedules) > 1 else ""
        canvas.line(f"A block of {program.title}{which}", 14)
        timeline.draw(canvas, schedule)
    return canvas.picture(f"the timeline of {program.title}")
