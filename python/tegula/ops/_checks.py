"""Checks of an operation's arguments. Each message names the operation and the argument."""

from collections.abc import Collection, Sequence

import torch

from tegula._launch.arrays import holds_its_elements
from tegula.ops._operation import has_data

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32, torch.float64)
INT32_MAX = 2**31 - 1


def check_tensors(op: str, *optional: str, **tensors: torch.Tensor | None) -> None:
    """All are dense and on one device. The `optional` ones may be None."""
    first = device = None
    for name, tensor in tensors.items():
        if tensor is None and name in optional:
            continue
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{op}: '{name}' must be a torch tensor, not {type(tensor).__name__}")
        if tensor.layout is not torch.strided:
            raise TypeError(f"{op}: '{name}' is {tensor.layout}; pass its .to_dense()")
        if has_data(tensor) and not holds_its_elements(tensor):
            raise ValueError(
                f"{op}: the storage of '{name}' has been freed, or is too small for it"
            )
        if first is None:
            first, device = name, tensor.device
            if not (tensor.is_cuda or tensor.is_cpu or tensor.is_meta):
                raise ValueError(f"{op}: '{name}' is on {device}; move it to CUDA or the CPU")
        elif tensor.device != device:
            raise ValueError(f"{op}: '{name}' is on {tensor.device}, and '{first}' on {device}")


def check_dtype(op: str, name: str, dtype: torch.dtype, allowed: Collection[torch.dtype]) -> None:
    if dtype not in allowed:
        choices = " or ".join(str(each).removeprefix("torch.") for each in dict.fromkeys(allowed))
        raise TypeError(f"{op}: '{name}' must be {choices}, not {dtype}")


def check_shape(op: str, name: str, tensor: torch.Tensor, shape: Sequence[int | str]) -> None:
    """A string in `shape` names a size that may be anything."""
    actual = tensor.shape
    if actual != shape and (
        len(actual) != len(shape)
        or any(size != n and not isinstance(n, str) for size, n in zip(actual, shape, strict=True))
    ):
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"{op}: '{name}' must have the shape [{wanted}], not {list(actual)}")


def check_int(op: str, name: str, value: int) -> None:
    if not isinstance(value, int | torch.SymInt) or isinstance(value, bool):
        raise TypeError(f"{op}: '{name}' must be an int, not {value!r}")


def check_count(op: str, name: str, value: int, least: int) -> None:
    check_int(op, name, value)
    if value < least:
        raise ValueError(f"{op}: '{name}' must be at least {least}, not {value}")


def check_fraction(op: str, name: str, value: float) -> None:
    if isinstance(value, torch.SymInt | torch.SymFloat):
        # The call itself will check it.
        return
    if not isinstance(value, int | float):
        raise TypeError(f"{op}: '{name}' must be a number, not {type(value).__name__}")
    if not 0 <= value <= 1:
        raise ValueError(f"{op}: '{name}' must be from 0 to 1, not {value}")


def check_dim(op: str, tensor: torch.Tensor, dim: int) -> bool:
    """Returns whether `dim` is the last dimension. As in torch, a scalar counts as a vector."""
    rank = max(tensor.dim(), 1)
    check_int(op, "dim", dim)
    if not -rank <= dim < rank:
        raise IndexError(f"{op}: 'dim' must be from {-rank} to {rank - 1}, not {dim}")
    return dim in (-1, rank - 1)
