"""How an operation finds the kernel for its tensors' device."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch

from tegula._compiler.chips import CHIPS, default_of
from tegula._compiler.options import PassConfigKey
from tegula._compiler.simulating import simulated_chip
from tegula._compiler.targets import chip_of_amd_gpu, chip_of_nvidia_gpu
from tegula._runtime import jit
from tegula._runtime.kernel import JITKernel

_interceptor = contextvars.ContextVar[Callable[..., Any] | None]("interceptor", default=None)


@contextlib.contextmanager
def intercepted(run: Callable[..., Any]) -> Iterator[None]:
    """Operations call `run(kernel, *args)` in place of each launch."""
    token = _interceptor.set(run)
    try:
        yield
    finally:
        _interceptor.reset(token)


def launches_directly() -> bool:
    return _interceptor.get() is None and simulated_chip() is None


@functools.cache
def _chip_of_gpu(index: int) -> str:
    if torch.version.hip:
        return chip_of_amd_gpu(index)
    major, minor = torch.cuda.get_device_capability(index)
    return chip_of_nvidia_gpu(10 * major + minor, index)


def chip_of(tensor: torch.Tensor) -> str:
    """The target to compile for, such as "cpu" or "sm_90a"."""
    return _chip_of_gpu(tensor.get_device()) if tensor.is_cuda else simulated_chip() or "cpu"


def native_e4m3(tensor: torch.Tensor) -> torch.dtype:
    """The one that the tensor's chip multiplies. A fake tensor may name a GPU that is absent."""
    may_be_amd = torch.version.hip or not tensor.is_cuda
    is_fnuz = may_be_amd and CHIPS[chip_of(tensor)].multiplies("e4m3fnuz")
    return torch.float8_e4m3fnuz if is_fnuz else torch.float8_e4m3fn


@functools.cache
def _processors_of_gpu(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count


def processors(device: torch.device) -> int:
    """Those of the GPU, or of the chip that is simulated. The CPU splits work as a GPU would."""
    if device.type == "cuda":
        return _processors_of_gpu(device)
    return CHIPS[simulated_chip() or default_of("nvidia").name].processors


def launcher(kernel: JITKernel) -> Callable[..., Any]:
    run = _interceptor.get()
    return functools.partial(run, kernel) if run else kernel


class Kernels:
    """The kernels of a function that takes static values and returns a `T.prim_func`.

    `kernels(chip, *statics)(*tensors_and_scalars)` compiles at most once, and launches.
    """

    def __init__(self, program: Callable[..., Any], fast_math: bool = False) -> None:
        self.program = program
        self.pass_configs: dict[str, Any] = {PassConfigKey.TL_ENABLE_FAST_MATH: fast_math}
        self._compiled: dict[tuple[Hashable, ...], JITKernel] = {}

    def __call__(self, chip: str, *statics: Hashable) -> Callable[..., Any]:
        kernel = self._compiled.get((chip, statics))
        if kernel is None:
            kernel = self._compiled[chip, statics] = jit.compile(
                self.program(*statics), target=chip, pass_configs=self.pass_configs
            )
        return launcher(kernel)


def kernels(*, fast_math: bool = False) -> Callable[[Callable[..., Any]], Kernels]:
    """Makes `Kernels` of the function that it decorates."""
    return functools.partial(Kernels, fast_math=fast_math)
