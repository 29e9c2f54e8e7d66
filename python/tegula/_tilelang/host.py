"""The names that exist only so that files written for TileLang run once their imports are changed.

TileLang spreads them over several packages. Those are made at the end of this file, and can be
imported like any other.
"""

import functools
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from tegula._compiler import targets
from tegula._ir.parameters import Parameter
from tegula._ir.program import PrimFunc
from tegula._launch import devices
from tegula._profiling.supply import TensorSupplyType, make_up
from tegula._runtime.kernel import JITKernel
from tegula.testing import torch_assert_close


class _Artifact(NamedTuple):
    kernel_source: str
    params: list[Parameter]


def lower(func: PrimFunc, target: targets.Target = "auto", target_host: Any = None) -> _Artifact:
    """The `kernel_source` and `params` of a `T.prim_func`. `target_host` has no effect."""
    kernel = JITKernel(func, target=target)
    return _Artifact(kernel.get_kernel_source(), kernel.params)


def get_num_sms(device_id: int = 0) -> int:
    """How many processors a GPU has, or how many cores if the default target has no GPU."""
    chip = targets.resolve("auto")
    if chip == "cpu" or devices.driver_for(chip).why_absent():
        return len(os.sched_getaffinity(0))
    return devices.driver_for(chip).processors_of(device_id)


def get_tensor_supply(
    supply_type: TensorSupplyType = TensorSupplyType.Integer,
) -> Callable[[Parameter], Any]:
    """A function that makes up a tensor for one of `kernel.params`, for the default target."""
    import torch

    on_gpu = targets.resolve("auto") != "cpu" and torch.cuda.is_available()
    supply, device = TensorSupplyType(supply_type), "cuda" if on_gpu else "cpu"
    return functools.partial(make_up, supply=supply, device=device)


def _package(name: str, *members: Any, **named: Any) -> Any:
    spec = importlib.machinery.ModuleSpec(f"tegula.{name}", None, is_package=True)
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    named |= {member.__name__.rpartition(".")[2]: member for member in members}
    package.__doc__ = f"{', '.join(sorted(named))}, under TileLang's names."
    vars(package).update(named, __all__=sorted(named))
    return package


utils = _package(
    "utils", _package("utils.tensor", TensorSupplyType, get_tensor_supply, torch_assert_close)
)
"""Made-up tensors and their comparison, under TileLang's names."""
carver = _package("carver", _package("carver.arch", _package("carver.arch.driver", get_num_sms)))
"""Facts about the device, under TileLang's names."""
