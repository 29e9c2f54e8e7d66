"""Works out the sizes and strides of tensors from the values that a call gives to their symbols."""

from collections.abc import Mapping
from typing import Any

from tegula._ir.parameters import Parameter
from tegula._ir.sizes import evaluate
from tegula._launch.arrays import Array, row_major

#: A shape and its strides.
Geometry = tuple[tuple[int, ...], tuple[int, ...]]


def unpacked(array: Array, packing: int) -> Geometry:
    """In elements, of which each of the array's own holds `packing`."""
    shape = (*array.shape[:-1], *(size * packing for size in array.shape[-1:]))
    return shape, (*(stride * packing for stride in array.strides[:-1]), *array.strides[-1:])


def span(parameter: Parameter, symbols: Mapping[str, Any]) -> int:
    """The bytes from a tensor's lowest to its highest."""
    steps = zip(*stored_geometry(parameter, symbols), strict=True)
    return (1 + sum((size - 1) * abs(stride) for size, stride in steps)) * parameter.dtype.bytes


def stored_geometry(parameter: Parameter, symbols: Mapping[str, Any]) -> Geometry:
    """That of the array which holds a tensor parameter. Packed elements count as bytes."""
    name = parameter.name

    def packed(size: int) -> int:
        if size % parameter._packing:
            raise ValueError(
                f"'{name}' has two elements in each byte, so its last size and its other strides "
                f"must be even, unlike {size}"
            )
        return size // parameter._packing

    sizes = [evaluate(size, symbols, name) for size in parameter.shape or ()]
    shape = (*sizes[:-1], *map(packed, sizes[-1:]))
    if parameter.strides is None:
        return shape, row_major(shape)
    strides = [evaluate(stride, symbols, name) for stride in parameter.strides]
    return shape, (*map(packed, strides[:-1]), *strides[-1:])
