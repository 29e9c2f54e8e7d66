"""`tilelang.carver.arch.driver`: facts about a GPU."""

import os
from typing import Any

from tegula._compiler import targets
from tegula._drivers import cuda_driver
from tegula._launch import devices

__all__ = [
    "cudaDeviceAttrNames",
    "get_cuda_device_properties",
    "get_device_attribute",
    "get_device_name",
    "get_max_dynamic_shared_size_bytes",
    "get_num_sms",
    "get_persisting_l2_cache_max_size",
    "get_registers_per_block",
    "get_shared_memory_per_block",
]

_UNITS = {"bytes": 1, "kb": 2**10, "mb": 2**20}


class cudaDeviceAttrNames:
    """CUDA's runtime and its driver number these alike."""

    cudaDevAttrMaxThreadsPerBlock = 1
    cudaDevAttrMaxRegistersPerBlock = 12
    cudaDevAttrMaxSharedMemoryPerMultiprocessor = 81
    cudaDevAttrMaxPersistingL2CacheSize = 108


def get_num_sms(device_id: int = 0) -> int:
    """How many processors a GPU has, or how many cores if the default target has no GPU."""
    chip = targets.resolve("auto")
    if not targets.takes_gpu_tensors(chip) or devices.driver_for(chip).why_absent():
        return len(os.sched_getaffinity(0))
    return devices.driver_for(chip).processors_of(device_id)


def get_cuda_device_properties(device_id: int = 0) -> Any:
    """torch's, or None if it has no GPU."""
    import torch

    return torch.cuda.get_device_properties(device_id) if torch.cuda.is_available() else None


def get_device_name(device_id: int = 0) -> str | None:
    return getattr(get_cuda_device_properties(device_id), "name", None)


def get_device_attribute(attr: int, device_id: int = 0) -> int:
    if reason := cuda_driver.why_absent():
        raise RuntimeError(f"this asks about an NVIDIA GPU, and {reason}")
    name = cuda_driver.api().CUdevice_attribute(attr).name
    return cuda_driver.attribute(name.removeprefix("CU_DEVICE_ATTRIBUTE_"), device_id)


def _in_unit(count: int, unit: str) -> int:
    if unit not in _UNITS:
        raise ValueError(f"format is 'bytes', 'kb' or 'mb', not {unit!r}")
    return count // _UNITS[unit]


def get_shared_memory_per_block(device_id: int = 0, format: str = "bytes") -> int:
    """What a block gets without asking for more."""
    if (found := get_cuda_device_properties(device_id)) is None:
        raise RuntimeError("this asks about a GPU, and torch sees none")
    return _in_unit(found.shared_memory_per_block, format)


def get_max_dynamic_shared_size_bytes(device_id: int = 0, format: str = "bytes") -> int:
    """All that a processor has."""
    number = cudaDeviceAttrNames.cudaDevAttrMaxSharedMemoryPerMultiprocessor
    return _in_unit(get_device_attribute(number, device_id), format)


def get_persisting_l2_cache_max_size(device_id: int = 0) -> int:
    return get_device_attribute(cudaDeviceAttrNames.cudaDevAttrMaxPersistingL2CacheSize, device_id)


def get_registers_per_block(device_id: int = 0) -> int:
    return get_device_attribute(cudaDeviceAttrNames.cudaDevAttrMaxRegistersPerBlock, device_id)
