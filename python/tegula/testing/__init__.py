"""Helpers for tests, under TileLang's names."""

import functools
import operator
import random
import sys
from collections.abc import Callable
from typing import Any

from tegula._drivers import cuda_driver
from tegula._profiling.comparison import assert_mostly_close

__all__ = [
    "main",
    "requires_cuda",
    "requires_cuda_compute_version",
    "requires_cuda_compute_version_eq",
    "requires_cuda_compute_version_ge",
    "requires_cuda_compute_version_gt",
    "requires_cuda_compute_version_le",
    "requires_cuda_compute_version_lt",
    "set_random_seed",
    "torch_assert_close",
]

_RELATIONS = {"ge": ">=", "gt": ">", "eq": "==", "le": "<=", "lt": "<"}


def set_random_seed(seed: int = 42) -> None:
    """Seeds Python, NumPy and torch."""
    import numpy as np
    import torch

    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def torch_assert_close(
    tensor_a: Any,
    tensor_b: Any,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 0.001,
    verbose: bool = False,
    equal_nan: bool = True,
    check_device: bool = False,
    check_dtype: bool = False,
    check_layout: bool = False,
    check_stride: bool = False,
    base_name: str = "LHS",
    ref_name: str = "RHS",
) -> bool:
    """Like `torch.allclose` as an assertion, but a share of the elements may differ."""
    checks = {"device": check_device, "dtype": check_dtype, "layout": check_layout}
    for name in (name for name, is_checked in checks.items() if is_checked):
        if (a := getattr(tensor_a, name)) != (b := getattr(tensor_b, name)):
            raise AssertionError(f"{base_name} has the {name} {a} and {ref_name} {b}")
    if check_stride and (a := tensor_a.stride()) != (b := tensor_b.stride()):
        raise AssertionError(f"{base_name} has the strides {a} and {ref_name} {b}")
    names = base_name, ref_name
    assert_mostly_close(tensor_a, tensor_b, rtol, atol, max_mismatched_ratio, equal_nan, names)
    return True


def main() -> None:
    """Runs pytest on the calling file, with the command line's arguments, and exits."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))


class _Requirement:
    """Decorates a test, with or without parentheses, so that it is skipped unless this is met."""

    def __init__(self, what: str, is_met: Callable[[], object]) -> None:
        self._what, self._is_met = what, is_met

    def marks(self, support_required: str = "compile-and-run") -> list[Any]:
        """For a module's `pytestmark`, or for a `pytest.param`."""
        import pytest

        if support_required == "compile-only":
            # Every chip compiles without a GPU.
            return []
        return [pytest.mark.skipif(not self._is_met(), reason=f"needs {self._what}")]

    def __call__(self, test: Any = None) -> Any:
        (mark,) = self.marks()
        return mark if test is None else mark(test)


requires_cuda = _Requirement("an NVIDIA GPU", lambda: cuda_driver.current_capability())
"""Skips a test where there is no NVIDIA GPU."""


def requires_cuda_compute_version(
    major_version: int, minor_version: int = 0, mode: str = "ge"
) -> Any:
    """Skips a test unless the GPU's compute capability compares so with the given one."""
    if mode not in _RELATIONS:
        raise ValueError(f"mode is one of {', '.join(map(repr, _RELATIONS))}, not {mode!r}")
    actual, wanted = cuda_driver.current_capability(), (major_version, minor_version)
    return _Requirement(
        f"an NVIDIA GPU of compute capability {_RELATIONS[mode]} {wanted[0]}.{wanted[1]}",
        lambda: actual is not None and getattr(operator, mode)(divmod(actual, 10), wanted),
    )()


requires_cuda_compute_version_eq = functools.partial(requires_cuda_compute_version, mode="eq")
requires_cuda_compute_version_ge = functools.partial(requires_cuda_compute_version, mode="ge")
requires_cuda_compute_version_gt = functools.partial(requires_cuda_compute_version, mode="gt")
requires_cuda_compute_version_le = functools.partial(requires_cuda_compute_version, mode="le")
requires_cuda_compute_version_lt = functools.partial(requires_cuda_compute_version, mode="lt")
