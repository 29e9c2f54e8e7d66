"""Resolves the ways of naming a target to a chip."""

import os
from collections.abc import Mapping

from tegula._errors import CompileError
from tegula._support import spelling

Target = str | Mapping[str, str] | None

_CPU = ("cpu", "c", "llvm")
_NVIDIA = ("sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a")
_AMD = ("gfx942", "gfx950")
#: The names for whatever GPU is current.
CURRENT = ("auto", "cuda", "hip", "rocm")


def is_nvidia(chip: str) -> bool:
    return chip in _NVIDIA


def is_amd(chip: str) -> bool:
    return chip in _AMD


def span_limit(chip: str) -> int | None:
    """On AMD, `tile.aligned` also promises that a buffer load's offset reaches every byte."""
    return 2**31 if is_amd(chip) else None


def capability_of(chip: str) -> int:
    return int(chip.strip("sm_a"))


def runs_on(chip: str, capability: int) -> bool:
    """A chip with the suffix "a" has instructions that later ones lack."""
    needed = capability_of(chip)
    return capability == needed if chip.endswith("a") else capability >= needed


def chip_for_capability(capability: int) -> str:
    """Unknown chips get the newest PTX that runs on all later ones."""
    for chip in _NVIDIA:
        if chip.removesuffix("a") == f"sm_{capability}":
            return chip
    if capability < 80:
        raise CompileError(f"this GPU is sm_{capability}, and Tegula needs sm_80 or later")
    return "sm_80" if capability < 89 else "sm_89"


def supported_amd_chip(chip: str) -> str:
    if not is_amd(chip):
        raise CompileError(f"Tegula has no back end for {chip}; AMD's are {' and '.join(_AMD)}")
    return chip


def _current(name: str) -> str:
    """A ROCm build of torch calls its device "cuda" too."""
    from tegula._drivers import cuda_driver, hip_driver

    if chip := hip_driver.current_chip():
        return supported_amd_chip(chip)
    if name in ("hip", "rocm"):
        return "gfx942"
    if capability := cuda_driver.current_capability():
        return chip_for_capability(capability)
    return "cpu" if name == "auto" else "sm_90a"


def defaults_to(amd_chip: str) -> bool:
    """Unlike `resolve`, this does not start CUDA."""
    from tegula._drivers import hip_driver

    name = os.environ.get("TEGULA_TARGET") or "auto"
    return amd_chip == (hip_driver.current_chip() if name in ("auto", "cuda") else resolve(name))


def resolve(target: Target) -> str:
    if isinstance(target, Mapping):
        spelling.refuse_near_misses("the target", target, ("kind", "arch", "mcpu"))
        kind = target.get("kind", "")
        target = kind if kind in _CPU else target.get("arch") or target.get("mcpu") or kind
    if target is None or target == "auto":
        target = os.environ.get("TEGULA_TARGET") or "auto"
    if not isinstance(target, str):
        raise TypeError(f"a target is a string or a dict, not {target!r}")
    name = target.removeprefix("cuda -arch=").removeprefix("hip -mcpu=")
    if name in CURRENT:
        return _current(name)
    if name in _CPU:
        return "cpu"
    for chip in _NVIDIA:
        if name in (chip, chip.removesuffix("a")):
            return chip
    if name.startswith("gfx"):
        return supported_amd_chip(name.partition(":")[0])
    known = ", ".join(("auto", "cpu", "cuda", *_NVIDIA, "hip", *_AMD))
    raise ValueError(f"unknown target {target!r}; the targets are {known}")
