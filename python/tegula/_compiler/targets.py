"""Resolves the ways of naming a target to a chip."""

import os
from collections.abc import Mapping

from tegula._compiler.chips import CHIPS, default_of, made_by
from tegula._errors import CompileError
from tegula._support import spelling

Target = str | Mapping[str, str] | None

_CPU = ("cpu", "c", "llvm")
_NVIDIA = tuple(chip.name for chip in made_by("nvidia"))
_AMD = tuple(chip.name for chip in made_by("amd"))
#: The names for whatever GPU is current.
CURRENT = ("auto", "cuda", "hip", "rocm")


def is_nvidia(chip: str) -> bool:
    return chip in _NVIDIA


def is_amd(chip: str) -> bool:
    return chip in _AMD


def span_limit(chip: str) -> int | None:
    """With buffer accesses, `tile.aligned` also promises that an offset reaches every byte."""
    return 2**31 if CHIPS[chip].has("buffer_accesses") else None


def capability_of(chip: str) -> int:
    return CHIPS[chip].version


def runs_on(chip: str, capability: int) -> bool:
    needed = capability_of(chip)
    return capability >= needed if CHIPS[chip].is_portable else capability == needed


def chip_for_capability(capability: int) -> str:
    """An unknown GPU gets the oldest of the chips with the most features that it can run."""
    fitting = [chip for chip in _NVIDIA if runs_on(chip, capability)]
    if not fitting:
        raise CompileError(f"this GPU is sm_{capability}, and Tegula needs {_NVIDIA[0]} or later")
    return max(fitting, key=lambda x: (capability_of(x) == capability, len(CHIPS[x].features)))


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
        return default_of("amd").name
    if capability := cuda_driver.current_capability():
        return chip_for_capability(capability)
    return "cpu" if name == "auto" else default_of("nvidia").name


def default_amd_chip() -> str | None:
    """The default target if it is one of AMD's. Unlike `resolve`, this does not start CUDA."""
    from tegula._drivers import hip_driver

    name = os.environ.get("TEGULA_TARGET") or "auto"
    chip = hip_driver.current_chip() if name in ("auto", "cuda") else resolve(name)
    return chip if chip in _AMD else None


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
