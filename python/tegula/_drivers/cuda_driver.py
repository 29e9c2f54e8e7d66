"""The CUDA driver, loaded only on a machine that has one."""

import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Iterator
from typing import Any

from tegula._drivers import libcuda
from tegula._drivers.entry_points import EntryPoints, addresses_in
from tegula._drivers.streams import current_device

#: Releases of CUDA, as the driver counts them: the first that reads our PTX, and the first that
#: loads the assembler's code.
NEEDED_VERSION, ASSEMBLER_VERSION = 12040, 13000

#: After one of these, every call in the process fails in the same way.
_FATAL = (
    "ASSERT",
    "ECC_UNCORRECTABLE",
    "HARDWARE_STACK_ERROR",
    "ILLEGAL_ADDRESS",
    "ILLEGAL_INSTRUCTION",
    "INVALID_ADDRESS_SPACE",
    "INVALID_PC",
    "LAUNCH_FAILED",
    "LAUNCH_TIMEOUT",
    "MISALIGNED_ADDRESS",
)
_UNLOADABLE = ("INVALID_IMAGE", "INVALID_PTX", "NO_BINARY_FOR_GPU", "UNSUPPORTED_PTX_VERSION")

_absence = "there is no NVIDIA driver (libcuda.so.1)"
_has_started = _is_forked = False


def _advice(error: str) -> str:
    if error in _FATAL:
        return (
            "; an earlier kernel faulted, and this process cannot use the GPU again. "
            "kernel.simulate finds most such faults on the CPU"
        )
    if error in _UNLOADABLE and version() < NEEDED_VERSION:
        return f"; it supports CUDA {release(version())}, and {release(NEEDED_VERSION)} is needed"
    return "; torch.cuda.empty_cache() may make room" * (error == "OUT_OF_MEMORY")


def check(result: tuple[Any, ...]) -> Any:
    """Takes what a function of the driver returned, and gives its value."""
    if result[0] != 0:
        name = result[0].name
        advice = _advice(name.removeprefix("CUDA_ERROR_"))
        raise RuntimeError(f"the CUDA driver reported {name}{advice}")
    return result[1] if len(result) > 1 else None


def _library() -> Any:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def _bindings() -> Any:
    library = _library()
    return library and libcuda.Bindings(library)


@functools.cache
def _load() -> Any:
    global _absence, _has_started
    if (cuda := _bindings()) is None:
        return None
    _has_started = True
    (status,) = cuda.cuInit(0)
    if status == 0 and check(cuda.cuDeviceGetCount()) > 0:
        return cuda
    _absence = f"the driver reported {status.name}" if status else "the driver sees no GPU"
    return None


def why_absent() -> str | None:
    """Why no GPU can be used, if none can."""
    return None if _load() else _absence


def _after_fork() -> None:
    global _is_forked
    _is_forked = _has_started


os.register_at_fork(after_in_child=_after_fork)


def api() -> Any:
    if (cuda := _load()) is None:
        raise RuntimeError(
            f"this kernel is compiled for a GPU, and none was found: {_absence}; use target='cpu' "
            "to run it here"
        )
    if _is_forked:
        raise RuntimeError(
            "this process was forked from one that had started CUDA, so it cannot use the GPU; "
            "start it with multiprocessing's 'spawn' or 'forkserver' method"
        )
    return cuda


def version() -> int:
    """The latest release of CUDA that the driver supports."""
    return check(api().cuDriverGetVersion())


def release(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


@functools.cache
def attribute(name: str, device: int) -> int:
    cuda = api()
    member = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return check(cuda.cuDeviceGetAttribute(member, check(cuda.cuDeviceGet(device))))


def capability_of(device: int) -> int:
    major, minor = (attribute(f"COMPUTE_CAPABILITY_{part}", device) for part in ("MAJOR", "MINOR"))
    return 10 * major + minor


def processors_of(device: int) -> int:
    return attribute("MULTIPROCESSOR_COUNT", device)


@functools.cache
def describe(device: int) -> str:
    """The model. Its processors tell a whole GPU from a partition."""
    name = check(api().cuDeviceGetName(256, check(api().cuDeviceGet(device))))
    model = name.partition(b"\0")[0].decode(errors="replace")
    return f"{model} (sm_{capability_of(device)}, {processors_of(device)} processors)"


def current_capability() -> int | None:
    return capability_of(current_device()) if _load() else None


@functools.cache
def _primary_context(device: int) -> Any:
    return check(api().cuDevicePrimaryCtxRetain(check(api().cuDeviceGet(device))))


@contextlib.contextmanager
def on_device(device: int) -> Iterator[None]:
    """Makes current the context that torch uses for the device."""
    check(api().cuCtxPushCurrent(_primary_context(device)))
    try:
        yield
    finally:
        api().cuCtxPopCurrent()


class Memory:
    """Bytes on the default stream. They are freed with this object, behind the launches so far."""

    def __init__(self, size: int, device: int, is_zeroed: bool) -> None:
        with on_device(device):
            self.address: int = check(api().cuMemAllocAsync(size, 0))
            weakref.finalize(self, _free, self.address, device)
            if is_zeroed:
                check(api().cuMemsetD8Async(self.address, 0, size, 0))


def _free(address: int, device: int) -> None:
    with on_device(device):
        check(api().cuMemFreeAsync(address, 0))


def is_current(device: int) -> bool:
    return int(check(api().cuCtxGetCurrent())) == int(_primary_context(device))


@functools.cache
def entry_points(device: int) -> EntryPoints | None:
    """None if the library lacks one, as it does before CUDA 12."""
    launches = "cuLaunchKernel", "cuLaunchCooperativeKernel", "cuLaunchKernelEx"
    try:
        found = addresses_in(_library(), *launches, "cuTensorMapReplaceAddress", "cuCtxGetCurrent")
    except AttributeError:
        return None
    launch, cooperative, extended, replace, get_current = found
    context = int(_primary_context(device))
    return EntryPoints(launch, cooperative, extended, replace, get_current, context, _fail)


def _fail(status: int) -> None:
    check((api().CUresult(status),))
