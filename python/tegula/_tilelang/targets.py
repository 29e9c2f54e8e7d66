"""TVM's `Target`, and TileLang's questions about one."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

from tegula._compiler import targets
from tegula._compiler.simulating import simulated_chip
from tegula._drivers import cuda_driver, hip_driver

__all__ = [
    "Target",
    "auto_detect_target",
    "check_cuda_availability",
    "check_hip_availability",
    "check_metal_availability",
    "determine_target",
    "target_get_mcpu",
    "target_get_warp_size",
    "target_has_async_copy",
    "target_has_bulk_copy",
    "target_has_ldmatrix",
    "target_has_stmatrix",
    "target_is_ampere",
    "target_is_cdna",
    "target_is_cuda",
    "target_is_gfx950",
    "target_is_hip",
    "target_is_hopper",
    "target_is_rdna",
    "target_is_sm120",
    "target_is_turing",
    "target_is_volta",
]

_KEYS = {"cuda": ("cuda", "gpu"), "hip": ("hip", "gpu"), "llvm": ("cpu",), "c": ("cpu",)}
_SYNONYMS = {"rocm": "hip", "cpu": "llvm"}
#: The attribute that names the chip.
_CHIP = {"cuda": "arch", "hip": "mcpu"}


class TargetKind(NamedTuple):
    name: str

    def __str__(self) -> str:
        return self.name


def _parse(given: Any) -> dict[str, Any]:
    if isinstance(given, Target):
        return given.export()
    if isinstance(given, Mapping):
        return dict(given)
    if not isinstance(given, str) or not given.strip():
        raise TypeError(f"a target is a string or a dict, not {given!r}")
    if given.lstrip().startswith("{"):
        return json.loads(given)
    kind, *options = shlex.split(given)
    if kind.startswith(("sm_", "gfx")):
        return {"kind": "cuda", "arch": kind} if kind[0] == "s" else {"kind": "hip", "mcpu": kind}
    pairs = (option.lstrip("-").partition("=") for option in options)
    return {"kind": kind, **{k: int(v) if v.isdigit() else v for k, _, v in pairs}}


def _default_chip(kind: str) -> str:
    """The chip that "auto" means if it is of this kind, and otherwise what the kind means."""
    chosen = simulated_chip() or targets.resolve("auto")
    is_of_kind = targets.is_nvidia(chosen) if kind == "cuda" else targets.is_amd(chosen)
    return chosen if is_of_kind else targets.resolve(kind)


def _arch_in_use(chip: str) -> str:
    """A GPU that is newer than Tegula gets an older chip's code, but still has its own name."""
    is_chosen = simulated_chip() or os.environ.get("TEGULA_TARGET") not in (None, *targets.CURRENT)
    if is_chosen or not (capability := cuda_driver.current_capability()):
        return chip
    return f"sm_{capability}" + "a" * (capability >= 90)


class Target(str):
    """As text, it is what `target=` takes. Inside `with` one, "auto" means it, in all threads."""

    kind: TargetKind
    keys: tuple[str, ...]
    attrs: dict[str, Any]
    #: Each with the value that `TEGULA_TARGET` had before it.
    _entered: ClassVar[list[tuple[Target, str | None]]] = []

    def __new__(cls, target: Any, host: Any = None) -> Self:
        attrs = _parse(target)
        kind = attrs.pop("kind", "")
        kind = _SYNONYMS.get(kind, kind)
        text, field = kind, _CHIP.get(kind)
        if field:
            chip = attrs.get(field) or _default_chip(kind)
            attrs.setdefault(field, _arch_in_use(chip) if kind == "cuda" else chip)
            attrs.setdefault("thread_warp_size", 32 if kind == "cuda" else 64)
            attrs.setdefault("max_num_threads", 1024)
            text = f"{kind} -{field}={chip}"
        self = super().__new__(cls, text)
        self.kind, self.keys, self.attrs = TargetKind(kind), _KEYS.get(kind, (kind,)), attrs
        return self

    @property
    def arch(self) -> str:
        return self.attrs.get("arch", "")

    @property
    def mcpu(self) -> str:
        return self.attrs.get("mcpu", "")

    def export(self) -> dict[str, Any]:
        return {"kind": self.kind.name, **self.attrs}

    @classmethod
    def current(cls, allow_none: bool = True) -> Target | None:
        if not cls._entered and not allow_none:
            raise ValueError("no target is current; write `with Target(...):` around this")
        return cls._entered[-1][0] if cls._entered else None

    def __enter__(self) -> Self:
        self._entered.append((self, os.environ.get("TEGULA_TARGET")))
        os.environ["TEGULA_TARGET"] = self
        return self

    def __exit__(self, *_: Any) -> None:
        if (earlier := self._entered.pop()[1]) is None:
            del os.environ["TEGULA_TARGET"]
        else:
            os.environ["TEGULA_TARGET"] = earlier


def auto_detect_target() -> Target:
    chip = simulated_chip() or targets.resolve("auto")
    return Target("cuda" if targets.is_nvidia(chip) else chip)


def determine_target(target: Any = "auto", return_object: bool = False) -> Any:
    """The `Target` that "auto" means. Any other is checked, and made one with `return_object`."""
    if target is None or target == "auto":
        return Target.current() or auto_detect_target()
    found = Target(target)
    if found.kind.name not in _KEYS:
        targets.resolve(found)
    return found if return_object else target


def capability_of(target: Any) -> int:
    """As 90 for Hopper. It is 0 for a target that is not NVIDIA's."""
    found = Target(target)
    digits = re.search(r"\d+", found.arch) if found.kind.name == "cuda" else None
    return int(digits[0]) if digits else 0


def check_cuda_availability() -> bool:
    return not cuda_driver.why_absent()


def check_hip_availability() -> bool:
    return not hip_driver.why_absent()


def check_metal_availability() -> bool:
    """Tegula runs only on Linux."""
    return False


def get_rocm_arch() -> str:
    return Target("hip").mcpu


def target_get_mcpu(target: Any) -> str | None:
    return Target(target).mcpu.partition(":")[0] or None


def target_get_warp_size(target: Any) -> int:
    return Target(target).attrs.get("thread_warp_size", 1)


def target_is_cuda(target: Any) -> bool:
    return Target(target).kind.name == "cuda"


def target_is_hip(target: Any) -> bool:
    return Target(target).kind.name == "hip"


def target_is_cdna(target: Any) -> bool:
    return Target(target).mcpu.startswith("gfx9")


def target_is_rdna(target: Any) -> bool:
    return Target(target).mcpu.startswith(("gfx11", "gfx12"))


def target_is_gfx950(target: Any) -> bool:
    return target_get_mcpu(target) == "gfx950"


def target_is_volta(target: Any) -> bool:
    return 70 <= capability_of(target) < 75


def target_is_turing(target: Any) -> bool:
    return 75 <= capability_of(target) < 80


def target_is_ampere(target: Any) -> bool:
    return 80 <= capability_of(target) < 90


def target_is_hopper(target: Any) -> bool:
    return 90 <= capability_of(target) < 100


def target_is_sm120(target: Any) -> bool:
    return 120 <= capability_of(target) < 130


def target_has_ldmatrix(target: Any) -> bool:
    return capability_of(target) >= 75


def target_has_async_copy(target: Any) -> bool:
    return capability_of(target) >= 80


def target_has_stmatrix(target: Any, is_m16n8: bool = False) -> bool:
    return capability_of(target) >= (100 if is_m16n8 else 90)


def target_has_bulk_copy(target: Any) -> bool:
    return capability_of(target) >= 90
