"""Whole models under `torch.compile`, with Tegula's back end and with Inductor alone.

Each contender has a new process and empty caches. All compile side by side, and are then timed in
turn.
"""

import contextlib
import io
import multiprocessing
import os
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

import torch

from benchmarks.model_works import WORKS, Step
from benchmarks.timing import REST_SECONDS, ROUNDS, print_header, print_row

_BACKENDS = ("inductor", "tegula")
_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TEGULA_CACHE_DIR")
_STEPS = 5


def _seconds(step: Step, count: int) -> tuple[float, torch.Tensor]:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        result = step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count, result


def _serve(name: str, backend: str, pipe: Connection) -> None:
    """Sends the time and the result of the first call, and then a time and a peak when asked."""
    step = WORKS[name].prepare(torch.bfloat16, backend)
    seconds, result = _seconds(step, 1)
    torch.save(result.cpu(), saved := io.BytesIO())
    del result
    _seconds(step, 4)
    torch.cuda.empty_cache()
    pipe.send((seconds, saved.getvalue()))
    while pipe.recv():
        step()
        torch.cuda.reset_peak_memory_stats()
        pipe.send((_seconds(step, _STEPS)[0], torch.cuda.max_memory_allocated()))


def _start(name: str, backend: str, stack: contextlib.ExitStack) -> Connection:
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(name, backend, theirs))
    with mock.patch.dict(os.environ, {each: os.path.join(folder, each) for each in _CACHES}):
        process.start()
    theirs.close()
    stack.callback(process.join)
    stack.callback(process.terminate)
    return ours


def _ask(pipe: Connection) -> Any:
    time.sleep(REST_SECONDS)
    pipe.send(True)
    return pipe.recv()


def _compare(name: str, pipes: list[Connection], firsts: list[tuple[float, bytes]]) -> None:
    exact = WORKS[name].prepare(torch.float32, None)().cpu()
    torch.cuda.empty_cache()
    errors = [(torch.load(io.BytesIO(saved)) - exact).norm() / exact.norm() for _, saved in firsts]
    rounds = [list(map(_ask, pipes)) for _ in range(ROUNDS)]
    for pipe in pipes:
        pipe.send(False)
    times = [statistics.median(each[n][0] for each in rounds) for n in range(len(pipes))]
    pairs = (
        [f"{1e3 * seconds:.2f}" for seconds in times],
        [f"{error:.2e}" for error in errors],
        [f"{peak / 2**30:.2f}" for _, peak in rounds[-1]],
        [f"{seconds:.0f}" for seconds, _ in firsts],
    )
    print_row([WORKS[name].title, f"{times[0] / times[1]:.2f}", *map(", ".join, pairs)])


def run() -> None:
    titles = "ms", "Error against float32", "Peak GiB", "First call, s"
    print_header("bf16; each pair is Inductor's, then Tegula's", "Speed-up", *titles)
    with contextlib.ExitStack() as stack:
        pipes = {name: [_start(name, backend, stack) for backend in _BACKENDS] for name in WORKS}
        firsts = {name: [pipe.recv() for pipe in pair] for name, pair in pipes.items()}
        # The one that needs the most memory comes last, when the other processes have ended.
        for name in sorted(WORKS, key=lambda each: each == "train"):
            _compare(name, pipes[name], firsts[name])
