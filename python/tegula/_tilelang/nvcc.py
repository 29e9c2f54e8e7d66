"""`tilelang.contrib.nvcc`: what a compute capability has, and where the toolkit is."""

import os
import re
import subprocess
from typing import Any

from tegula._drivers import hip_driver
from tegula._tilelang import environment
from tegula._tilelang.targets import Target, capability_of
from tegula._tilelang.targets import target_is_hopper as is_hopper

__all__ = [
    "find_cuda_path",
    "get_cuda_version",
    "get_nvcc_compiler",
    "get_nvcc_version",
    "get_target_arch",
    "get_target_compute_version",
    "have_bf16",
    "have_cudagraph",
    "have_fp8",
    "have_fp16",
    "have_int8",
    "have_mbarrier",
    "have_pdl",
    "have_tensorcore",
    "have_tma",
    "is_hopper",
    "parse_compute_version",
]


def get_target_compute_version(target: Any = None) -> str:
    """Such as "9.0". Without an NVIDIA target, it is that of the chip which "cuda" compiles for."""
    if not (capability := capability_of(target or Target.current() or "cpu")):
        if not hip_driver.why_absent():
            raise ValueError("this machine's GPU is AMD's, so it has no compute capability")
        capability = capability_of("cuda")
    return f"{capability // 10}.{capability % 10}"


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    if not (found := re.match(r"(\d+)\.(\d+)", compute_version)):
        raise RuntimeError(f"a compute version is written as '9.0', unlike {compute_version!r}")
    return int(found[1]), int(found[2])


def get_target_arch(compute_version: str | tuple[int, int]) -> str:
    """Such as "80" or "90a"."""
    if isinstance(compute_version, str):
        compute_version = parse_compute_version(compute_version)
    major, minor = compute_version
    return f"{major}{minor}" + "a" * (major >= 9)


def have_fp16(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (5, 3)


def have_int8(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (6, 0)


def have_tensorcore(compute_version: str | None = None, target: Any = None) -> bool:
    return parse_compute_version(compute_version or get_target_compute_version(target)) >= (7, 0)


def have_bf16(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (8, 0)


def have_fp8(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (8, 9)


def have_tma(target: Any) -> bool:
    return capability_of(target) >= 90


have_mbarrier = have_pdl = have_tma


def find_cuda_path() -> str:
    if not environment.CUDA_HOME:
        raise RuntimeError("no CUDA toolkit was found; set CUDA_HOME")
    return environment.CUDA_HOME


def get_nvcc_compiler() -> str:
    return os.path.join(find_cuda_path(), "bin", "nvcc")


def get_cuda_version(cuda_path: str | None = None) -> tuple[int, ...]:
    """That of the toolkit, such as (13, 0, 88)."""
    nvcc = os.path.join(cuda_path or find_cuda_path(), "bin", "nvcc")
    try:
        banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False)
    except OSError as error:
        raise RuntimeError(f"{nvcc} cannot be run: {error.strerror}") from None
    if not (found := re.search(r"\bV(\d+(?:\.\d+)+)", banner.stdout)):
        raise RuntimeError(f"{nvcc} did not give its version")
    return tuple(map(int, found[1].split(".")))


def get_nvcc_version() -> tuple[int, ...]:
    return get_cuda_version()


def have_cudagraph() -> bool:
    """Every driver that Tegula runs on has graphs."""
    return True
