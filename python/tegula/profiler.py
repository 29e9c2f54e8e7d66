"""Times functions, and checks kernels against a reference."""

import functools
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import torch

from tegula._compiler import simulating, targets
from tegula._launch import devices
from tegula._launch.launcher import Launcher
from tegula._profiling import timing
from tegula._profiling.comparison import magnitude_of
from tegula._profiling.observation import Observer, as_list
from tegula._profiling.snapshot import Snapshot
from tegula._profiling.supply import TensorSupplyType, make_up

__all__ = ["Profiler", "do_bench"]

_Backend = Literal["event", "cupti", "cudagraph", "wall"]
_ReturnMode = Literal["mean", "median", "min", "max"]
_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "mean": statistics.fmean,
    "median": statistics.median,
    "min": min,
    "max": max,
}
_ESTIMATING_CALLS = 5
#: About what timing adds to each call, which the budgets pay for too. A GPU flushes its cache.
_OVERHEAD_MS = {"cpu": 0.001, "cuda": 0.2}


def _check_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is one of {', '.join(map(repr, choices))}, not {value!r}")


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: Sequence[float] | None = None,
    backend: _Backend = "event",
    return_mode: _ReturnMode = "mean",
    device: Any = None,
    cache_size: int = timing.FLUSH_MEGABYTES,
    early_stop_baseline: float | None = None,
) -> Any:
    """The milliseconds that a call of `fn` takes, or a list of them for several `quantiles`.

    `warmup` and `rep` are budgets in milliseconds, which the counts `_n_warmup` and `_n_repeat`
    replace. `device` is the one whose clock counts: by default the GPU, if torch is using one.
    `cache_size` megabytes are written before each call on a GPU, to flush its cache. If a few calls
    take longer than `early_stop_baseline` each, their time is the result.
    """
    _check_choice("backend", backend, ("event", "cupti", "cudagraph", "wall"))
    _check_choice("return_mode", return_mode, list(_SUMMARIES))
    clock = _clock_of(device)
    if not all(0 <= quantile <= 1 for quantile in quantiles or ()):
        raise ValueError(f"quantiles lie between 0 and 1, unlike {quantiles}")
    with _current(device):
        # The first call may compile.
        fn()
        clock = clock or ("cuda" if torch.cuda.is_initialized() else "cpu")
        fn, estimator, timer = _timers(fn, clock, backend, cache_size)
        if _n_warmup <= 0 or _n_repeat <= 0 or early_stop_baseline is not None:
            estimate = statistics.median(estimator(fn, _ESTIMATING_CALLS))
            if early_stop_baseline is not None and estimate > early_stop_baseline:
                return _summary([estimate], quantiles, return_mode)
            estimate += _OVERHEAD_MS[clock]
            _n_warmup = _n_warmup if _n_warmup > 0 else int(warmup / estimate)
            _n_repeat = _n_repeat if _n_repeat > 0 else max(1, int(rep / estimate))
        for _ in range(_n_warmup):
            fn()
        return _summary(timer(fn, _n_repeat), quantiles, return_mode)


def _clock_of(device: Any) -> str | None:
    """A bare number is a GPU's."""
    if device is None or isinstance(device, int):
        return None if device is None else "cuda"
    clock = str(device).partition(":")[0]
    _check_choice("device", clock, ("cpu", "cuda", None))
    return clock


def _current(device: Any) -> AbstractContextManager[Any]:
    is_numbered = _clock_of(device) == "cuda" and str(device) != "cuda"
    return torch.cuda.device(device) if is_numbered else nullcontext()


def _timers(fn: Callable[[], object], clock: str, backend: str, megabytes: int) -> tuple[Any, ...]:
    """What to call, and the timers for the estimate and for the result."""
    if clock == "cpu":
        return fn, timing.on_host, timing.on_host
    if backend == "wall":
        return lambda: (fn(), torch.cuda.synchronize()), timing.on_host, timing.on_host
    by_events = functools.partial(timing.by_events, megabytes=megabytes)
    if backend == "cupti":
        return fn, by_events, functools.partial(timing.by_trace, megabytes=megabytes)
    return timing.captured(fn) if backend == "cudagraph" else fn, by_events, by_events


def _summary(times: list[float], quantiles: Sequence[float] | None, return_mode: str) -> Any:
    if not quantiles:
        return _SUMMARIES[return_mode](times)
    points = torch.tensor(quantiles, dtype=torch.float64)
    values = torch.tensor(times, dtype=torch.float64).quantile(points).tolist()
    return values if len(values) > 1 else values[0]


def _copy(value: Any) -> Any:
    return value.clone() if torch.is_tensor(value) else getattr(value, "copy", lambda: value)()


class Profiler:
    """What `kernel.get_profiler()` gives."""

    def __init__(
        self, launcher: Launcher, kernel: Callable[..., Any], supply: TensorSupplyType
    ) -> None:
        """`kernel` makes the call that is timed, as a user would."""
        self._launcher, self._kernel, self._supply = launcher, kernel, TensorSupplyType(supply)
        self._target = launcher.program.target
        self._device: Literal["cpu", "cuda"] = (
            "cuda" if targets.takes_gpu_tensors(self._target) else "cpu"
        )

    def _arguments(
        self, given: Sequence[Any] | None, sizes: Mapping[str, int] | None = None
    ) -> Sequence[Any]:
        device = "cpu" if simulating.simulated_chip() else self._device
        if device == "cuda":
            devices.driver_for(self._target).api()
        if given is not None:
            return given
        return [make_up(each, self._supply, device, sizes) for each in self._launcher.inputs]

    def _get_inputs(self, with_output: bool = False) -> list[Any]:
        """TileLang's examples call this, though it is private there too."""
        if not with_output:
            return list(self._arguments(None))
        device = "cpu" if simulating.simulated_chip() else self._device
        return [make_up(each, self._supply, device) for each in self._launcher.params]

    @property
    def func(self) -> Callable[..., Any]:
        return self._kernel

    @property
    def params(self) -> list[Any]:
        return self._launcher.params

    def __call__(self, *args: Any) -> Any:
        return self._kernel(*args)

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        """What the kernel gives for made-up inputs, or what `func` gives."""
        return (func or self._kernel)(*self._arguments(None))

    def manual_assert_close(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        manual_check_prog: Callable[[list[Any], list[Any]], object] | None = None,
    ) -> None:
        """Calls `manual_check_prog` with the kernel's outputs and the reference's, as two lists."""
        if manual_check_prog is None:
            raise TypeError("manual_assert_close needs manual_check_prog; or use assert_allclose")
        arguments = self._arguments(input_tensors)
        expected = as_list(reference_program(*map(_copy, arguments)))
        manual_check_prog(as_list(self._kernel(*map(_copy, arguments))), expected)

    def assert_consistent(self, repeat: int = 10) -> None:
        """Checks that more calls on copies of the same inputs give what the first gave."""
        arguments = self._arguments(None)

        def results() -> list[Any]:
            copies = list(map(_copy, arguments))
            return [each.double() for each in as_list(self._kernel(*copies)) or copies]

        first = results()
        for _ in range(repeat):
            torch.testing.assert_close(results(), first, rtol=1e-5, atol=1e-8, equal_nan=True)

    def assert_allclose(
        self,
        ref: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        """Compares the outputs with `ref(*inputs)`, and lets that share of their elements differ.

        No tolerance excuses a NaN, an unwritten element, a wrong integer or a result that is wrong
        as a whole. If the kernel returns nothing, what it leaves in its arguments is compared with
        what `ref` leaves in them. Each runs on copies.
        """
        arguments = self._arguments(input_tensors)
        observer = Observer(self._launcher, Snapshot(arguments).restore, rtol, atol)
        copies = list(map(_copy, arguments))
        expected, seen = as_list(ref(*copies)), observer.of_kernel()
        if len(seen.outputs) != len(expected):
            raise AssertionError(
                f"the kernel has {len(seen.outputs)} outputs and the reference {len(expected)}; "
                "name the kernel's with out_idx"
            )
        observer.compare(seen, expected or copies, max_mismatched_ratio, magnitude_of(arguments))
        if not expected:
            observer.check_overwritten(seen, ref)

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 0,
        n_repeat: int = 0,
        input_tensors: Sequence[Any] | None = None,
        backend: _Backend = "event",
        quantiles: Sequence[float] | None = None,
        return_mode: _ReturnMode = "mean",
        dynamic_symbolic_constraints: Mapping[str, int] | None = None,
        device: Any = None,
        early_stop_baseline: float | None = None,
    ) -> Any:
        """The milliseconds that the kernel takes, or that `func` takes on the same inputs.

        `dynamic_symbolic_constraints` gives the dynamic sizes of inputs that are made up.
        """
        timed = self._kernel if func is None else func
        settings = warmup, rep, n_warmup, n_repeat, quantiles, backend, return_mode
        device = self._device if device is None else device
        with simulating.suspended(), _current(device):
            arguments = self._arguments(input_tensors, dynamic_symbolic_constraints)
            call: Callable[[], object] = functools.partial(timed, *arguments)
            if func is None:
                call = self._launcher.to_time(timed, arguments)
            return do_bench(call, *settings, device=device, early_stop_baseline=early_stop_baseline)
