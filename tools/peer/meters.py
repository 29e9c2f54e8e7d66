"""The two measurements, which are the same under both compilers."""

import fcntl
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

ROUNDS = 12


class GpuTimer:
    """Stands for `do_bench`. It takes the kernels' own times, with the L2 cache flushed."""

    def __init__(self, lock: Path) -> None:
        self._lock = lock
        self.kernels: list[tuple[str, float]] = []

    def __call__(self, work: Callable[[], Any], *_args: Any, **_options: Any) -> float:
        work()
        larger_than_l2 = torch.empty(64 << 20, dtype=torch.int32, device="cuda")
        torch.cuda.synchronize()
        activities = [torch.profiler.ProfilerActivity.CUDA]
        with torch.profiler.profile(activities=activities) as profile, self._lock.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for _ in range(ROUNDS):
                larger_than_l2.bitwise_not_()
                work()
            torch.cuda.synchronize()
        rounds: list[list[tuple[str, float]]] = []
        for event in sorted(profile.events(), key=lambda event: event.time_range.start):
            if event.device_type.name != "CUDA":
                continue
            if "bitwise_not" in event.name:
                rounds.append([])
            elif rounds:
                rounds[-1].append((event.name[:60], event.time_range.elapsed_us()))
        # Other processes make their inputs meanwhile. That only adds to a round, so take a low one.
        self.kernels = sorted(rounds, key=lambda x: sum(t for _, t in x))[len(rounds) // 4]
        return sum(t for _, t in self.kernels) / 1e3


class CompileTimer:
    """Counts the processor's seconds inside some functions, and in the programs that they run."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._is_running = False

    def watch(self, owner: Any, name: str) -> None:
        function = getattr(owner, name)

        @functools.wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            if self._is_running:
                return function(*args, **kwargs)
            self._is_running, start = True, sum(os.times()[:4])
            try:
                return function(*args, **kwargs)
            finally:
                self._is_running = False
                self.seconds += sum(os.times()[:4]) - start

        setattr(owner, name, timed)
