"""The rest of `tilelang.testing` and of `tvm.testing`, beyond `tegula.testing`."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tegula._compiler import cache
from tegula._drivers import cuda_driver, hip_driver
from tegula.testing import _Requirement

__all__ = [
    "ascend_backend_compiled",
    "assert_allclose",
    "default_target_is_cutedsl",
    "process_func",
    "regression",
    "requires_ascend",
    "requires_cdna",
    "requires_cuda_or_cdna",
    "requires_cutedsl",
    "requires_gfx950",
    "requires_gpu",
    "requires_llvm",
    "requires_metal",
    "requires_package",
    "requires_rocm",
    "without_kernel_cache",
]


def _has_gpu() -> bool:
    return not (cuda_driver.why_absent() and hip_driver.why_absent())


def _is_absent() -> bool:
    """For the back ends of TileLang that Tegula lacks."""
    return False


ascend_backend_compiled = default_target_is_cutedsl = _is_absent
requires_ascend = _Requirement("a back end for Ascend", _is_absent)
requires_cutedsl = _Requirement("a back end for CuTeDSL", _is_absent)
requires_metal = _Requirement("a back end for Metal", _is_absent)
requires_llvm = _Requirement("the CPU", lambda: True)
requires_rocm = requires_cdna = _Requirement("an AMD GPU", hip_driver.current_chip)
requires_gfx950 = _Requirement("a gfx950", lambda: hip_driver.current_chip() == "gfx950")
requires_gpu = requires_cuda_or_cdna = _Requirement("a GPU", _has_gpu)


def _is_installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ImportError:
        return False


def requires_package(*packages: str) -> _Requirement:
    return _Requirement(" and ".join(packages), lambda: all(map(_is_installed, packages)))


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    """NumPy's, but shapes must be equal."""
    import numpy as np

    np.testing.assert_equal(np.shape(actual), np.shape(desired))
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol)


@contextlib.contextmanager
def without_kernel_cache() -> Iterator[None]:
    was_enabled = cache.is_enabled()
    cache.disable_files()
    try:
        yield
    finally:
        if was_enabled:
            cache.enable_cache()


def process_func(func: Callable[..., float], name: str | None = None, /, **kwargs: Any) -> None:
    """Runs a benchmark that gives a latency, and prints that after its name."""
    print(f"{(name or func.__module__).removeprefix('regression_')}: {float(func(**kwargs))}")


def regression(prefixes: Sequence[str] = ("regression_",), verbose: bool = True) -> None:
    """Calls the functions of the calling file whose names start so."""
    for name, value in sorted(sys._getframe(1).f_globals.items()):
        if name.startswith(tuple(prefixes)) and callable(value):
            if verbose:
                print(f"running {name}", file=sys.stderr)
            value()
