"""AMD's HIP runtime, in the copy that a ROCm build of torch has loaded.

Torch describes the devices, since HIP's struct and enumerators for that change between releases.
"""

import contextlib
import ctypes
import functools
import os
import re
import sys
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

from tegula._drivers.entry_points import EntryPoints, addresses_in
from tegula._drivers.streams import current_device

_LAUNCH = (c_void_p, *[c_uint] * 7, c_void_p, c_void_p)
#: The result and the parameters of each function.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "hipGetErrorName": (c_char_p, c_int),
    "hipGetLastError": (c_int,),
    "hipGetDevice": (c_int, POINTER(c_int)),
    "hipSetDevice": (c_int, c_int),
    "hipModuleLoadData": (c_int, POINTER(c_void_p), c_void_p),
    "hipModuleUnload": (c_int, c_void_p),
    "hipModuleGetFunction": (c_int, POINTER(c_void_p), c_void_p, c_char_p),
    "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor": (
        c_int,
        *(POINTER(c_int), c_void_p, c_int, c_size_t),
    ),
    "hipModuleLaunchKernel": (c_int, *_LAUNCH, c_void_p),
    "hipModuleLaunchCooperativeKernel": (c_int, *_LAUNCH),
}
#: A hash may stand before the suffix or after the version, as in libamdhip64.so.6.3.42134-a9a80e7.
_LIBRARY = re.compile(r"/.*/libamdhip64[^/\s]*\.so[^/\s]*$", re.MULTILINE)
_MAPPED_FILES = Path("/proc/self/maps")


@functools.cache
def _has_kernel_driver() -> bool:
    return os.path.exists("/dev/kfd")


def _torch() -> Any:
    """A ROCm build, if there is one. The import is slow, so other machines are spared it."""
    if "torch" not in sys.modules and _has_kernel_driver():
        with contextlib.suppress(ImportError):
            __import__("torch")
    torch = sys.modules.get("torch")
    return torch if torch and torch.version.hip else None


def why_absent() -> str | None:
    """Why no AMD GPU can be used, if none can."""
    if (torch := _torch()) is None:
        return "there is no ROCm build of torch"
    return None if torch.cuda.is_available() else "torch sees no GPU"


@functools.cache
def _load() -> Any:
    if reason := why_absent():
        raise RuntimeError(
            f"this kernel is compiled for an AMD GPU, and none was found: {reason}; use "
            "kernel.simulate or target='cpu' to run it here"
        )
    # A second copy of the runtime would know nothing of torch's memory and streams.
    found = _LIBRARY.search(os.fsdecode(_MAPPED_FILES.read_bytes()))
    if found is None:
        raise RuntimeError("this ROCm build of torch has not loaded libamdhip64.so")
    library = ctypes.CDLL(found[0])
    for name, (result, *parameters) in PROTOTYPES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library


def api() -> Any:
    library = _load()
    # In a forked child, this says to spawn.
    sys.modules["torch"].cuda.init()
    return library


def check(result: int) -> None:
    if result != 0:
        # Torch would otherwise report it again, for its own next kernel.
        _load().hipGetLastError()
        raise RuntimeError(f"the HIP runtime reported {_load().hipGetErrorName(result).decode()}")


def fetch(name: str, *arguments: Any) -> Any:
    """Calls a function whose first parameter is its result."""
    result = PROTOTYPES[name][1]._type_()
    check(getattr(_load(), name)(result, *arguments))
    return result.value


@functools.cache
def _properties(device: int) -> Any:
    return _torch().cuda.get_device_properties(device)


def chip_of(device: int) -> str:
    """Less its features, as in "gfx942:sramecc+:xnack-"; the code allows any."""
    return _properties(device).gcnArchName.partition(":")[0]


def current_chip() -> str | None:
    return None if why_absent() else chip_of(current_device())


def processors_of(device: int) -> int:
    return _properties(device).multi_processor_count


def describe(device: int) -> str:
    return f"{_properties(device).name} ({chip_of(device)}, {processors_of(device)} processors)"


def is_current(device: int) -> bool:
    return fetch("hipGetDevice") == device


@contextlib.contextmanager
def on_device(device: int) -> Iterator[None]:
    previous = fetch("hipGetDevice")
    check(api().hipSetDevice(device))
    try:
        yield
    finally:
        _load().hipSetDevice(previous)


def entry_points(device: int) -> EntryPoints | None:
    names = "hipModuleLaunchKernel", "hipModuleLaunchCooperativeKernel", "hipGetDevice"
    launch, cooperative, get_current = addresses_in(_load(), *names)
    return EntryPoints(launch, cooperative, 0, 0, get_current, device, check)
