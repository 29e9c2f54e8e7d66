"""Times single calls of a function. Each timer gives milliseconds for each of `count` calls."""

import time
from collections.abc import Callable

import torch

#: More than any GPU's L2 cache holds.
FLUSH_MEGABYTES = 256


def on_host(function: Callable[[], object], count: int) -> list[float]:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        function()
        times.append(1e3 * (time.perf_counter() - start))
    return times


def _flusher(megabytes: int) -> Callable[[], object]:
    """Its kernel has a name that a trace can tell from a fill of the function's own."""
    return torch.empty(max(megabytes << 20, 4) // 4, dtype=torch.int32, device="cuda").bitwise_not_


def by_events(
    function: Callable[[], object], count: int, megabytes: int = FLUSH_MEGABYTES
) -> list[float]:
    flush = _flusher(megabytes)
    pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
    for start, end in pairs:
        flush()
        start.record()
        function()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in pairs]


def by_trace(
    function: Callable[[], object], count: int, megabytes: int = FLUSH_MEGABYTES
) -> list[float]:
    """Counts only the time in which the GPU works, as CUPTI records it."""
    flush = _flusher(megabytes)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        for _ in range(count):
            flush()
            function()
        torch.cuda.synchronize()
    work = [each for each in trace.events() if each.device_type == torch.autograd.DeviceType.CUDA]
    times: list[float] = []
    for each in sorted(work, key=lambda each: each.time_range.start):
        if "bitwise_not" in each.name:
            times.append(0.0)
        elif times:
            times[-1] += each.time_range.elapsed_us() / 1e3
    if not 0 < len(times) <= count:
        raise RuntimeError(
            f"CUPTI's trace shows {len(times)} calls where there were {count}; use backend='event'"
        )
    return times


def captured(function: Callable[[], object]) -> Callable[[], object]:
    """Replays the function's work on the GPU, with none of its Python."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph.replay
