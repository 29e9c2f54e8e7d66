"""The arguments of `T.ptr` parameters, and the tensors that `T.make_tensor` makes of them."""

import numbers
from collections.abc import Mapping
from typing import Any

from tegula._ir.parameters import Parameter, Pointee
from tegula._ir.sizes import stored_geometry
from tegula._launch import arrays
from tegula._launch.arrays import HOST, Array


def address_of(parameter: Parameter, value: Any) -> int:
    """For an argument that is not a tensor."""
    if value is None:
        return 0
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(
            f"parameter '{parameter.name}' is a T.ptr, so it takes a tensor, an int address or "
            f"None, not {type(value).__name__}"
        )
    if not 0 <= int(value) < 1 << 63:
        raise ValueError(f"parameter '{parameter.name}' is a T.ptr, and {value} is no address")
    return int(value)


def outline(
    tensor: Pointee, symbols: Mapping[str, Any], pointer: Parameter, passed: Array | None
) -> Array:
    """The tensor with no address yet. It must lie within the one that was passed, if one was."""
    array = Array(0, *stored_geometry(tensor, symbols), arrays.numpy_storage(tensor.dtype), HOST)
    if passed is None:
        return array
    (low, high), (lowest, highest) = arrays.reach(array), arrays.reach(passed)
    if low < lowest or high > highest:
        raise ValueError(
            f"T.make_tensor gives '{tensor.name}' the shape {array.shape} and bytes {low} to "
            f"{high} from '{pointer.name}', but the tensor passed for that has only bytes {lowest} "
            f"to {highest}"
        )
    return array._replace(is_writable=passed.is_writable)


def place(tensor: Pointee, array: Array, address: int, device: int) -> Array:
    """At null it has no elements, so that the simulator reports an access."""
    if address % tensor.dtype._lane.bytes:
        raise ValueError(
            f"'{tensor.name}' holds {tensor.dtype}, so its address must be a multiple of "
            f"{tensor.dtype._lane.bytes}, unlike {address:#x}"
        )
    shape = array.shape if address else (0,) * len(array.shape)
    return array._replace(address=address, shape=shape, device=device)
