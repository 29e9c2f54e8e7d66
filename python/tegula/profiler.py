"""Times functions, and checks kernels against a reference."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch

from tegula._compiler import simulating
from tegula._launch import devices
from tegula._launch.launcher import Launcher
from tegula._profiling import timing
from tegula._profiling.comparison import magnitude_of
from tegula._profiling.observation import Observer, as_list
from tegula._profiling.snapshot import Snapshot
from tegula._profiling.supply import TensorSupplyType, make_up

__all__ = ["Profiler", "do_bench"]

_Backend = Literal["event", "cupti", "cudagraph"]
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
    *,
    device: Literal["cpu", "cuda"] | None = None,
) -> Any:
    """The milliseconds that a call of `fn` takes, or a list of them for several `quantiles`.

    `warmup` and `rep` are budgets in milliseconds, which the counts `_n_warmup` and `_n_repeat`
    replace. `device` is the one whose clock counts: by default the GPU, if torch is using one.
    """
    _check_choice("backend", backend, ("event", "cupti", "cudagraph"))
    _check_choice("return_mode", return_mode, list(_SUMMARIES))
    _check_choice("device", device, ("cpu", "cuda", None))
    if not all(0 <= quantile <= 1 for quantile in quantiles or ()):
        raise ValueError(f"quantiles lie between 0 and 1, unlike {quantiles}")
    # The first call may compile.
    fn()
    device = device or ("cuda" if torch.cuda.is_initialized() else "cpu")
    timer = timing.on_host if device == "cpu" else timing.by_events
    if device == "cuda" and backend == "cudagraph":
        fn = timing.captured(fn)
    if _n_warmup <= 0 or _n_repeat <= 0:
        estimate = statistics.median(timer(fn, _ESTIMATING_CALLS)) + _OVERHEAD_MS[device]
        _n_warmup = _n_warmup if _n_warmup > 0 else int(warmup / estimate)
        _n_repeat = _n_repeat if _n_repeat > 0 else max(1, int(rep / estimate))
    for _ in range(_n_warmup):
        fn()
    times = (timing.by_trace if (device, backend) == ("cuda", "cupti") else timer)(fn, _n_repeat)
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
        self._device: Literal["cpu", "cuda"] = "cpu" if self._target == "cpu" else "cuda"

    def _arguments(self, given: Sequence[Any] | None) -> Sequence[Any]:
        device = "cpu" if simulating.simulated_chip() else self._device
        if device == "cuda":
            devices.driver_for(self._target).api()
        if given is not None:
            return given
        return [make_up(each, self._supply, device) for each in self._launcher.inputs]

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
    ) -> Any:
        """The milliseconds that the kernel takes, or that `func` takes on the same inputs."""
        timed = self._kernel if func is None else func
        settings = warmup, rep, n_warmup, n_repeat, quantiles, backend, return_mode
        with simulating.suspended():
            arguments = self._arguments(input_tensors)
            return do_bench(lambda: timed(*arguments), *settings, device=self._device)
