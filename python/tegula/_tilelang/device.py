"""`tilelang.utils.device`."""

import os
from typing import Any

import torch

__all__ = [
    "IS_CUDA",
    "IS_MPS",
    "IS_NPU",
    "Event",
    "device_synchronize",
    "get_available_cpu_count",
    "get_current_device",
    "get_max_dynamic_shared_memory",
]

IS_CUDA = torch.cuda.is_available()
IS_MPS = IS_NPU = False
Event = torch.cuda.Event if IS_CUDA else None
#: What any GPU gives a block without being asked for more.
_DEFAULT_SHARED_BYTES = 48 * 1024


def get_current_device() -> int | None:
    """None, which torch takes for the CPU, if there is no GPU."""
    return torch.cuda.current_device() if IS_CUDA else None


def get_max_dynamic_shared_memory(device: Any = None) -> int:
    if not IS_CUDA:
        return _DEFAULT_SHARED_BYTES
    found = torch.cuda.get_device_properties(device)
    return getattr(found, "shared_memory_per_block_optin", None) or found.shared_memory_per_block


def device_synchronize(device: Any = None) -> None:
    """A kernel on the CPU has ended when its call returns."""
    if IS_CUDA and (device is None or torch.device(device).type == "cuda"):
        torch.cuda.synchronize(device)


def get_available_cpu_count() -> int:
    return len(os.sched_getaffinity(0))
