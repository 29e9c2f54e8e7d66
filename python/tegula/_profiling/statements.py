"""Runs the variant of a kernel that times its own statements, and reads what that records."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tegula._compiler import targets
from tegula._compiler.chips import CHIPS
from tegula._compiler.pipeline import Request
from tegula._launch import arrays, workspaces
from tegula._launch.arguments import Call
from tegula._launch.launcher import Launcher
from tegula._profiling.profile import BlockTrace, Event, LaunchProfile, Profile, Span
from tegula.math import cdiv


def _read(launch: dict[str, Any], records: torch.Tensor, lanes: int) -> LaunchProfile:
    """docs/architecture.md describes the records."""
    form = launch["profile"]
    count, bits = len(form["spans"]), form["span_bits"]
    sampled = records[records[:, 0, 0, 0] > 0].cpu()
    totals = sampled[..., 1 : 1 + count].sum(2).double()
    spans = []
    for number, each in enumerate(form["spans"]):
        begin, end = each["threads"]
        by_warp = totals[:, begin // lanes : cdiv(end, lanes), number]
        cycles = by_warp.mean().item() if len(sampled) else 0.0
        spans.append(Span(each["file"], each["line"], (begin, end), each["waits_for"], cycles))

    def trace(block: torch.Tensor) -> BlockTrace:
        starts, packed = block[..., 1 + count :].unflatten(-1, (-1, 2)).unbind(-1)
        used = packed != 0
        origin = starts[used].min() if used.any() else 0
        columns = used.nonzero()[:, 0], starts[used] - origin, packed[used]
        events = [
            Event(start, word >> bits, warp, spans[word % (1 << bits) - 1])
            for warp, start, word in zip(*(column.tolist() for column in columns), strict=True)
        ]
        events.sort(key=lambda event: event.start)
        cycles = int(block[..., 1 : 1 + count].sum((1, 2)).max())
        return BlockTrace(int(block[0, 0, 0]) - 1, cycles, events, bool(used[..., -1].any()))

    return LaunchProfile(launch["name"], spans, list(map(trace, sampled)))


def measure(launcher: Launcher, call: Call, run: Callable[[Request, Call], object]) -> Profile:
    """`run` launches a variant on the call's arguments, which workspaces and records follow."""
    program = launcher.program
    request = program.request_for(call.aligned, call.aliased).with_switch("profile")
    launches = program.variant(request).launches
    call = workspaces.provide(call, launches)
    device = "cpu" if call.device == arrays.HOST else call.device
    records = [
        torch.zeros(launch["profile"]["shape"], dtype=torch.int64, device=device)
        for launch in launches
    ]
    described = (arrays.describe(each, "records") for each in records)
    run(request, call._replace(arguments=(*call.arguments, *described)))
    lanes = CHIPS[request.chip].warp_size
    measured = [_read(*pair, lanes) for pair in zip(launches, records, strict=True)]
    return Profile(program.title, measured, launcher.results(call))


def profile(launcher: Launcher, args: Sequence[Any]) -> Profile:
    program = launcher.program
    program.require_ir("profile it")
    if targets.is_spirv(program.target):
        raise ValueError(f"a profile needs a clock, which {program.target} does not have")
    if program.target == "cpu" or launcher.to_simulate(args):
        raise ValueError(
            f"a profile is measured on a GPU, and this call of '{program.name}' would run on the "
            "CPU; kernel.explain() and kernel.explain_accesses() need no GPU"
        )
    found: list[Profile] = []

    def make_call(*given: Any) -> Any:
        call = launcher.check_call(given, on_gpu=True)

        def run(request: Request, call: Call) -> None:
            launcher.variant_on(request, call.device).launch(call.arguments)

        found.append(measure(launcher, call, run))
        return found[0].result

    # Autograd must hear of what the kernel writes, as for any call.
    if (result := launcher.intercepted(args, make_call)) is NotImplemented:
        result = make_call(*args)
    return dataclasses.replace(found[0], result=result)
