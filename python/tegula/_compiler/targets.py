"""Resolves the ways of naming a target to a chip."""

import os
from collections.abc import Mapping, Sequence

from tegula._compiler.chips import CHIPS, default_of, made_by
from tegula._drivers import cuda_driver, hip_driver
from tegula._errors import CompileError
from tegula._support import spelling

Target = str | Mapping[str, str] | None

_CPU = ("cpu", "c", "llvm")
_NVIDIA = tuple(chip.name for chip in made_by("nvidia"))
_AMD = tuple(chip.name for chip in made_by("amd"))
_SPIRV = tuple(chip.name for chip in made_by("spirv"))
#: The names for whatever GPU is current.
CURRENT = ("auto", "cuda", "hip", "rocm")


def is_nvidia(chip: str) -> bool:
    return chip in _NVIDIA


def is_amd(chip: str) -> bool:
    return chip in _AMD


def is_spirv(chip: str) -> bool:
    return CHIPS[chip].vendor == "spirv"


def takes_gpu_tensors(chip: str) -> bool:
    """The others take arrays in the host's memory."""
    return is_nvidia(chip) or is_amd(chip)


def span_limit(chip: str) -> int | None:
    """With buffer accesses, `tile.aligned` also promises that an offset reaches every byte."""
    return 2**31 if CHIPS[chip].has("buffer_accesses") else None


def capability_of(chip: str) -> int:
    return CHIPS[chip].version


def runs_on(chip: str, capability: int) -> bool:
    needed = capability_of(chip)
    return capability >= needed if CHIPS[chip].is_portable else capability == needed


def _unsupported(card: str, chips: Sequence[str]) -> CompileError:
    return CompileError(f"Tegula has no back end for {card}; it has {', '.join(chips)}")


def chip_of_nvidia_gpu(capability: int, device: int) -> str:
    """An unknown GPU gets the oldest of the chips with the most features that it can run."""
    fitting = [chip for chip in _NVIDIA if runs_on(chip, capability)]
    if not fitting:
        raise _unsupported(f"cuda:{device}, {cuda_driver.describe(device)}", _NVIDIA)
    return max(fitting, key=lambda x: (capability_of(x) == capability, len(CHIPS[x].features)))


def chip_of_amd_gpu(device: int) -> str:
    if not is_amd(chip := hip_driver.chip_of(device)):
        raise _unsupported(f"cuda:{device}, {hip_driver.describe(device)}", _AMD)
    return chip


def why_unsupported(device: int) -> str | None:
    """If that is a GPU which no chip of the table suits."""
    try:
        if not hip_driver.why_absent():
            chip_of_amd_gpu(device)
        elif not cuda_driver.why_absent():
            chip_of_nvidia_gpu(cuda_driver.capability_of(device), device)
    except CompileError as error:
        return str(error)
    return None


def _current_gpu(name: str) -> str | None:
    """A ROCm build of torch calls its device "cuda" too."""
    if hip_driver.current_chip():
        return chip_of_amd_gpu(hip_driver.current_device())
    if name in ("auto", "cuda") and (capability := cuda_driver.current_capability()):
        return chip_of_nvidia_gpu(capability, cuda_driver.current_device())
    return None


def _current(name: str) -> str:
    if name != "auto":
        return _current_gpu(name) or default_of("nvidia" if name == "cuda" else "amd").name
    try:
        return _current_gpu(name) or "cpu"
    except CompileError:
        # A call with tensors on that GPU then says what is wrong with it.
        return "cpu"


def default_amd_chip() -> str | None:
    """The default target if it is one of AMD's. Unlike `resolve`, this does not start CUDA."""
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
    if name in _SPIRV:
        return name
    for chip in _NVIDIA:
        if name.removesuffix("a") == chip.removesuffix("a"):
            return chip
    if name.startswith("gfx"):
        if not is_amd(chip := name.partition(":")[0]):
            raise _unsupported(chip, _AMD)
        return chip
    known = ", ".join(("auto", "cpu", "cuda", *_NVIDIA, "hip", *_AMD, *_SPIRV))
    raise ValueError(f"unknown target {target!r}; the targets are {known}")
