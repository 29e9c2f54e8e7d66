"""What the native launcher needs of a driver."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple


class EntryPoints(NamedTuple):
    """The addresses of C functions with the prototypes of CUDA's, and what goes with them."""

    launch: int
    launch_cooperative: int
    #: `cuLaunchKernelEx`. Zero for a driver whose kernels never start early.
    launch_with_attributes: int
    #: Gives a tensor map another address. Zero for a driver that has no tensor maps.
    replace_address: int
    #: Writes the thread's context or device, which must be `current`.
    get_current: int
    current: int
    #: Raises the error for a status.
    fail: Callable[[int], object]


def addresses_in(library: Any, *names: str) -> list[int]:
    return [ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0 for name in names]
