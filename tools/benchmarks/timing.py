"""The method that every GPU suite shares."""

import functools
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

import tegula

Work = Callable[[], Any]
ROUNDS = 5
ROUND_SECONDS = 0.03
REST_SECONDS = 0.1


def describe_machine() -> str:
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    versions = f"tegula {tegula.__version__}, torch {torch.__version__}"
    return f"{gpu}, {len(os.sched_getaffinity(0))} CPU cores; {versions}"


@functools.cache
def _larger_than_l2() -> Any:
    return torch.empty(256 << 20, dtype=torch.uint8, device="cuda")


def _time_launches(work: Work, count: int) -> float:
    """The median seconds of a launch, each after the L2 cache has been flushed."""
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
    for start, end in events:
        _larger_than_l2().zero_()
        start.record()
        work()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in events) / 1e3


def compare(contenders: Mapping[str, Work]) -> dict[str, float]:
    """Takes turns, with a rest before each, so that all meet the same clocks and temperature."""
    counts = {
        name: min(100, max(5, int(ROUND_SECONDS / _time_launches(work, 3))))
        for name, work in contenders.items()
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, work in contenders.items():
            time.sleep(REST_SECONDS)
            times[name].append(_time_launches(work, counts[name]))
    return {name: statistics.median(samples) for name, samples in times.items()}


def best_checked(candidates: Mapping[Any, Work], output: Any, exact: Any) -> Any:
    """Checks each, and gives the key of the fastest."""
    for key, work in candidates.items():
        output.fill_(torch.nan)
        work()
        check(str(key), output, exact)
    return _winner(candidates)


def _winner(candidates: Mapping[Any, Work]) -> Any:
    """A trial of its own, so that the reported run is no maximum."""
    times = {}
    for key, work in candidates.items():
        time.sleep(REST_SECONDS)
        times[key] = _time_launches(work, 15)
    return min(times, key=times.__getitem__)


def fastest(candidates: Mapping[Any, Work]) -> Work:
    return candidates[_winner(candidates)]


def check_peer(work: Work, output: Any, exact: Any) -> None:
    """A vendor's algorithm may round partial sums, so it need only compute the same function."""
    output.fill_(torch.nan)
    work()
    error = (output.to(exact.dtype) - exact).norm() / exact.norm()
    if not error <= torch.finfo(output.dtype).eps:
        raise AssertionError(f"the peer's relative error is {error:.3g}")


def check(name: str, actual: Any, exact: Any) -> None:
    """Allows each element one rounding to its type, and float32's error in the sum."""
    slack = 1e-4 * exact.abs().max().item()
    torch.testing.assert_close(
        actual.to(exact.dtype),
        exact,
        rtol=torch.finfo(actual.dtype).eps,
        atol=slack,
        msg=lambda m: f"{name}: {m}",
    )


def print_row(cells: Iterable[Any]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    print_row(titles)
    print("|---" * len(titles) + "|")
