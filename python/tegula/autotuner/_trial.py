"""Checks and times one configuration, in the caller's process or in an executor's."""

import contextlib
import fcntl
import functools
import hashlib
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import torch

from tegula import profiler
from tegula._compiler import cache, simulating, targets
from tegula._drivers import streams, webgpu_driver
from tegula._ir.core import native
from tegula._ir.program import PrimFunc
from tegula._launch import devices
from tegula._profiling.observation import Observation, Observer
from tegula._runtime import jit
from tegula._runtime.kernel import JITKernel
from tegula.autotuner import _consensus
from tegula.autotuner._cases import Case
from tegula.autotuner._settings import Settings

_SECONDS_BETWEEN_POLLS = 0.01
_LASTING_ERRORS = ("AssertionError", "CompileError", "SimulationError", "TypeError", "ValueError")

_timing_lock = threading.Lock()


class Outcome(NamedTuple):
    #: In milliseconds, or None after a failure.
    latency: float | None = None
    error: str | None = None
    #: For the comparison with the other configurations. It is not recorded.
    evidence: _consensus.Evidence | None = None

    @property
    def may_be_transient(self) -> bool:
        """Whether it failed in a way that says little of the kernel, as for lack of memory."""
        return self.error is not None and self.error.partition(":")[0] not in _LASTING_ERRORS


def failure(error: BaseException) -> Outcome:
    return Outcome(error=f"{type(error).__name__}: {error}")


def describe_device(chip: str, device: int | None = None) -> str:
    if chip == "cpu":
        return f"{native.describe_host().split()[0]} ({len(os.sched_getaffinity(0))} cores)"
    if targets.is_spirv(chip):
        return webgpu_driver.device_for(chip).description
    driver = devices.driver_for(chip)
    driver.api()
    return driver.describe(streams.current_device() if device is None else device)


@contextlib.contextmanager
def _alone_on(device: str, patience: float) -> Iterator[None]:
    """Trials that were timed at once would slow each other. One that is stuck is not waited for."""
    deadline = time.monotonic() + patience
    with contextlib.ExitStack() as stack:
        if _timing_lock.acquire(timeout=min(patience, threading.TIMEOUT_MAX)):
            stack.callback(_timing_lock.release)
        if cache.is_enabled():
            with contextlib.suppress(OSError):
                lock = stack.enter_context(open(_lock_path(device), "ab"))
                while not _try_to_lock(lock) and time.monotonic() < deadline:
                    time.sleep(_SECONDS_BETWEEN_POLLS)
        yield


def _lock_path(device: str) -> os.PathLike[str]:
    place = socket.gethostname(), device, device != "cpu" and os.getenv("CUDA_VISIBLE_DEVICES")
    return cache.make_directory() / f"{hashlib.sha256(repr(place).encode()).hexdigest()[:16]}.lock"


def _try_to_lock(file: Any) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def time_calls(
    function: Callable[[], object], device: str, settings: Settings, best: float | None = None
) -> float:
    clock: Literal["cpu", "cuda"] = "cpu" if device == "cpu" else "cuda"
    bench = functools.partial(
        profiler.do_bench, function, backend=settings.backend, return_mode="median", device=clock
    )
    with _alone_on(device, settings.timeout / 2):
        if settings.early_stop and best is not None:
            estimate = bench(_n_warmup=1, _n_repeat=3)
            if estimate > settings.early_stop_factor * best:
                return estimate
        return bench(settings.warmup, settings.rep)


def _finish_work(device: str) -> None:
    if device != "cpu":
        torch.cuda.synchronize(device)


def _compare(
    observer: Observer, seen: Observation, case: Case, settings: Settings, device: str
) -> None:
    assert case.expected is not None
    expected, count = case.expected.restore(device), len(seen.outputs)
    if case.is_in_place and count:
        raise AssertionError(f"the kernel has {count} outputs and the reference none")
    if settings.manual_check_prog:
        actual = seen.arguments if case.is_in_place else [each.value for each in seen.outputs]
        settings.manual_check_prog(actual, expected)
    elif not case.is_in_place and count != len(expected):
        raise AssertionError(f"the kernel has {count} outputs and the reference {len(expected)}")
    else:
        observer.compare(seen, expected, settings.max_mismatched_ratio, case.magnitude)


def _check_and_time(
    kernel: JITKernel, case: Case, settings: Settings, device: str, best: float | None
) -> Outcome:
    arguments, start = case.inputs.restore(device), time.monotonic()
    kernel(*arguments)
    _finish_work(device)
    if (seconds := time.monotonic() - start) > settings.timeout:
        raise TimeoutError(f"one call took {seconds:.3g} s")
    evidence = None
    if not settings.skip_check:
        copy_inputs = functools.partial(case.inputs.restore, device)
        observer = Observer(kernel._launcher, copy_inputs, settings.rtol, settings.atol)
        seen = observer.of_kernel()
        if case.expected is not None:
            _compare(observer, seen, case, settings, device)
        evidence = _consensus.evidence_of(kernel._program.func, seen, case)
    latency = time_calls(kernel._launcher.to_time(kernel, arguments), device, settings, best)
    return Outcome(latency, evidence=evidence)


def measure(
    kernel: JITKernel, case: Case, settings: Settings, device: str, best: float | None
) -> Outcome:
    """Raises only if the kernel has left the GPU unusable."""
    try:
        with simulating.suspended():
            outcome = _check_and_time(kernel, case, settings, device, best)
    except Exception as error:
        outcome = failure(error)
    _finish_work(device)
    kernel._launcher.unload()
    return outcome


class Job:
    """A trial for another process, which needs Tegula but nothing of the kernel's source."""

    def __init__(
        self,
        func: PrimFunc,
        options: Mapping[str, Any],
        case: Case,
        settings: Settings,
        best: float | None,
    ) -> None:
        self._func, self._options, self._case, self._best = func, options, case, best
        self._settings = settings.for_worker()

    def run(self) -> tuple[Outcome, str]:
        """Also gives the device that it ran on."""
        chip = self._options["target"]
        model = describe_device(chip)
        try:
            kernel = jit.compile(self._func, **self._options)
        except Exception as error:
            return failure(error), model
        device = f"cuda:{streams.current_device()}" if targets.takes_gpu_tensors(chip) else "cpu"
        return measure(kernel, self._case, self._settings, device, self._best), model
