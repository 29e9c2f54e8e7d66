"""`tilelang.utils.tensor`."""

import functools
from collections.abc import Callable
from typing import Any

from tegula._compiler import targets
from tegula._ir import dtypes
from tegula._ir.parameters import Parameter
from tegula._profiling.supply import TensorSupplyType, make_up
from tegula.testing import torch_assert_close

__all__ = [
    "TensorSupplyType",
    "fp8_remove_negative_zeros_",
    "get_tensor_supply",
    "is_float8_dtype",
    "map_torch_type",
    "torch_assert_close",
]


def get_tensor_supply(
    supply_type: TensorSupplyType = TensorSupplyType.Integer,
) -> Callable[[Parameter], Any]:
    """A function that makes up a tensor for one of `kernel.params`, for the default target."""
    import torch

    on_gpu = targets.takes_gpu_tensors(targets.resolve("auto")) and torch.cuda.is_available()
    supply, device = TensorSupplyType(supply_type), "cuda" if on_gpu else "cpu"
    return functools.partial(make_up, supply=supply, device=device)


def map_torch_type(intype: Any) -> Any:
    return dtypes.dtype(intype).as_torch()


def is_float8_dtype(dtype: Any) -> bool:
    """Whether it is one of torch's 8-bit floats that have a sign."""
    return str(dtype).startswith(("torch.float8_e4m3", "torch.float8_e5m2"))


def fp8_remove_negative_zeros_(tensor: Any) -> None:
    import torch

    if not is_float8_dtype(tensor.dtype):
        raise TypeError(f"expected a tensor of 8-bit floats, not of {tensor.dtype}")
    tensor.view(torch.uint8)[tensor.float() == 0] = 0
