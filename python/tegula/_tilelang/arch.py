"""`tilelang.carver.arch`: a device, as an object."""

from typing import Any

from tegula._tilelang import driver
from tegula._tilelang.targets import Target, capability_of, determine_target, target_get_warp_size

__all__ = [
    "CDNA",
    "CPU",
    "CUDA",
    "TileDevice",
    "auto_infer_current_arch",
    "get_arch",
    "has_mma_support",
    "is_ada_arch",
    "is_ampere_arch",
    "is_cdna_arch",
    "is_cpu_arch",
    "is_cuda_arch",
    "is_hopper_arch",
    "is_volta_arch",
]


class TileDevice:
    """What the target does not say is asked of the first GPU, when it is read."""

    platform = "unknown"

    def __init__(self, target: Any) -> None:
        self.target: Target = determine_target(target, return_object=True)
        self.sm_version = capability_of(self.target)
        self.compute_capability = str(self.sm_version)
        self.warp_size = target_get_warp_size(self.target)

    @property
    def name(self) -> str | None:
        return driver.get_device_name()

    @property
    def compute_max_core(self) -> int:
        return driver.get_num_sms()

    @property
    def smem_cap(self) -> int:
        return driver.get_shared_memory_per_block()

    @property
    def reg_cap(self) -> int:
        return driver.get_registers_per_block()

    @property
    def l2_cache_size_bytes(self) -> int:
        return getattr(driver.get_cuda_device_properties(), "L2_cache_size", 0)

    def __repr__(self) -> str:
        return f"{self.platform}({self.target})"


class CUDA(TileDevice):
    platform = "CUDA"


class CDNA(TileDevice):
    platform = "CDNA"


class CPU(TileDevice):
    platform = "CPU"


def get_arch(target: Any = "cuda") -> TileDevice:
    found = determine_target(target, return_object=True)
    return {"cuda": CUDA, "hip": CDNA}.get(found.kind.name, CPU)(found)


def auto_infer_current_arch() -> TileDevice:
    return get_arch("auto")


def is_cuda_arch(arch: TileDevice) -> bool:
    return isinstance(arch, CUDA)


def is_cdna_arch(arch: TileDevice) -> bool:
    return isinstance(arch, CDNA)


def is_cpu_arch(arch: TileDevice) -> bool:
    return isinstance(arch, CPU)


def is_volta_arch(arch: TileDevice) -> bool:
    return 70 <= arch.sm_version < 80


def is_ampere_arch(arch: TileDevice) -> bool:
    return 80 <= arch.sm_version < 89


def is_ada_arch(arch: TileDevice) -> bool:
    return arch.sm_version == 89


def is_hopper_arch(arch: TileDevice) -> bool:
    return arch.sm_version == 90


def has_mma_support(arch: TileDevice) -> bool:
    return arch.sm_version >= 80
