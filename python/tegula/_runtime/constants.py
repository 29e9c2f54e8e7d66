"""Reads from the tensors of an eager call what is compiled in: `T.const` sizes, and dtypes."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tegula._frontend.program import ConstPlace
from tegula._ir.buffer import dense_strides
from tegula._ir.dtypes import dtype
from tegula._ir.signature import TensorType
from tegula._launch import arrays, dlpack
from tegula._launch.arrays import HOST, Array


def _outline(value: Any, parameter: str) -> Array:
    """It needs no memory, so a torch tensor may be fake."""
    if dlpack.is_foreign(value.__class__):
        value = dlpack.borrow(value, parameter)
    if (
        arrays.is_torch(value)
        and value.layout is sys.modules["torch"].strided
        and not value.is_nested
    ):
        return Array(0, value.shape, value.stride(), value.dtype, HOST)
    return arrays.describe(value, parameter)


def _dtype_of(tensor: Any, parameter: str) -> dtype:
    return dtype((tensor if isinstance(tensor, TensorType) else _outline(tensor, parameter)).dtype)


def _geometry(tensor: Any, place: ConstPlace) -> tuple[Sequence[Any], Sequence[Any]]:
    """In elements. For compiling, a `T.Tensor(shape, dtype)` can stand for the tensor."""
    if not isinstance(tensor, TensorType):
        return arrays.unpacked(_outline(tensor, place.parameter), place.packing)
    return tensor.shape, tensor.strides or dense_strides(tensor.shape)


def read_dtypes(names: Iterable[str], given: Mapping[str, Any]) -> dict[str, dtype | None]:
    """None for a tensor that the call leaves out."""
    return {
        name: None if given.get(name) is None else _dtype_of(given[name], name) for name in names
    }


def _read_place(tensor: Any, place: ConstPlace) -> int:
    parameter, field, dim, _, rank = place
    shape, strides = _geometry(tensor, place)
    if len(shape) != rank:
        raise ValueError(
            f"parameter '{parameter}' has {rank} dimension{'s' * (rank != 1)}, but got shape "
            f"{tuple(tensor.shape)}"
        )
    # This makes torch.compile treat the size as static, as the kernel does.
    return int((shape if field == "shape" else strides)[dim])


def read_size(name: str, places: Sequence[ConstPlace], given: Mapping[str, Any]) -> int:
    """From the first tensor that has it. The others must agree."""
    present = [place for place in places if given.get(place.parameter) is not None]
    if not present:
        raise TypeError(
            f"the T.const '{name}' needs either the tensor '{places[0].parameter}' or {name}=...; "
            "declare it with T.dynamic if that tensor may be None"
        )
    first, *others = present
    size = _read_place(given[first.parameter], first)
    for place in others:
        tensor = given[place.parameter]
        if place.field == "shape" and _read_place(tensor, place) != size:
            raise ValueError(
                f"parameter '{place.parameter}' has shape {tuple(tensor.shape)}, but its dimension "
                f"{place.dim} is '{name}', and '{first.parameter}' makes {name} = {size}"
            )
    return size
