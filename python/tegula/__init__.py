"""Tegula, a GPU tile compiler on MLIR."""

import importlib
from typing import TYPE_CHECKING, Any

from tegula import language, math, testing
from tegula._compiler.cache import disable_cache, enable_cache
from tegula._compiler.options import PassConfigKey
from tegula._compiler.remarks import Remark
from tegula._compiler.simulating import simulating
from tegula._errors import CompileError, SimulationError
from tegula._profiling.supply import TensorSupplyType
from tegula._runtime.jit import compile, jit, par_compile
from tegula._runtime.kernel import JITKernel, load
from tegula._support.imports import when_imported as _when_imported
from tegula._tilelang import modules as _tilelang_modules
from tegula._tilelang.engine import lower
from tegula._torch.custom_op import custom_op
from tegula._version import __version__
from tegula.math import cdiv, next_power_of_2

if TYPE_CHECKING:
    from tegula import autotuner as autotuner
    from tegula import layout as layout
    from tegula import ops as ops
    from tegula import passes as passes
    from tegula import profiler as profiler
    from tegula import sparse as sparse
    from tegula import webgpu as webgpu
    from tegula.autotuner import autotune

    carver: Any
    """Facts about the device, under TileLang's names."""
    utils: Any
    """Made-up tensors, their comparison and other helpers, under TileLang's names."""

__all__ = [
    "CompileError",
    "JITKernel",
    "PassConfigKey",
    "Remark",
    "SimulationError",
    "TensorSupplyType",
    "__version__",
    "autotune",
    "carver",
    "cdiv",
    "compile",
    "custom_op",
    "disable_cache",
    "enable_cache",
    "jit",
    "language",
    "load",
    "lower",
    "math",
    "next_power_of_2",
    "par_compile",
    "simulating",
    "testing",
    "utils",
]

#: Imported at their first use, so that `import tegula` does not wait for torch.
_LAZY_MODULES = ("autotuner", "layout", "ops", "passes", "profiler", "sparse", "webgpu")


def _import_lazily(name: str) -> Any:
    if name == "autotune":
        return _import_lazily("autotuner").autotune
    if name not in _LAZY_MODULES:
        return _tilelang_modules.member(__name__, name)
    return importlib.import_module(f"{__name__}.{name}")


# A type checker that saw this would accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _import_lazily


def _meet_dynamo() -> None:
    from tegula._torch import plain_calls

    plain_calls.install()


_tilelang_modules.install_finder()
_when_imported("torch._dynamo", _meet_dynamo)


def __dir__() -> list[str]:
    return sorted({*__all__, *_LAZY_MODULES})
