"""`tilelang.utils.language`: questions about a buffer, a slice of one or an element."""

import math
from collections.abc import Sequence
from typing import Any

from tegula._ir import dtypes
from tegula._ir.buffer import Buffer, Element, Region, Size, Variable, same_size
from tegula._ir.program import PrimFunc

__all__ = [
    "array_reduce",
    "bits_product",
    "get_buffer_elems",
    "get_prim_func_name",
    "is_fragment",
    "is_full_region",
    "is_global",
    "is_local",
    "is_local_var",
    "is_shared",
    "is_shared_dynamic",
    "is_tensor_memory",
    "prim_expr_equal",
    "retrieve_dtype",
    "retrieve_offset",
    "retrieve_shape",
    "retrieve_stride",
    "to_buffer_region",
]


def to_buffer_region(obj: Any) -> Region:
    """An element counts as a slice of one."""
    if isinstance(obj, Element | Variable):
        return Region.at(obj)
    return Region.of(obj, "the argument")


def _buffer(obj: Any) -> Buffer:
    return to_buffer_region(obj).buffer


def is_global(buffer: Any) -> bool:
    return _buffer(buffer)._space == "global"


def is_shared(buffer: Any) -> bool:
    return _buffer(buffer)._space == "shared"


#: All of Tegula's shared memory is dynamic.
is_shared_dynamic = is_shared


def is_tensor_memory(buffer: Any) -> bool:
    return _buffer(buffer)._space == "tmem"


def is_fragment(buffer: Any) -> bool:
    return _buffer(buffer)._space == "fragment"


def is_local_var(buffer: Any) -> bool:
    return isinstance(buffer, Variable) and buffer.buffer._space == "local"


def is_local(buffer: Any) -> bool:
    return _buffer(buffer)._space == "local" and not is_local_var(buffer)


def is_full_region(buffer_region: Any) -> bool:
    return to_buffer_region(buffer_region).is_whole


def retrieve_shape(obj: Any) -> list[Size]:
    return list(to_buffer_region(obj).extents)


def retrieve_offset(obj: Any) -> list[Size]:
    return list(to_buffer_region(obj).origin)


def retrieve_dtype(obj: Any) -> dtypes.dtype:
    return _buffer(obj).dtype


def retrieve_stride(obj: Any) -> list[Any]:
    """Of the whole buffer, in elements."""
    return list(_buffer(obj).strides)


def array_reduce(array: Sequence[Any]) -> Any:
    """The product."""
    return math.prod(array)


def get_buffer_elems(buffer: Buffer) -> Any:
    return array_reduce(buffer.shape)


def bits_product(shape: Sequence[Any], dtype: Any) -> Any:
    return array_reduce(shape) * dtypes.dtype(dtype).bits


def prim_expr_equal(lhs: Size, rhs: Size) -> bool:
    return same_size(lhs, rhs)


def get_prim_func_name(func: PrimFunc | None, default: str | None = None) -> str | None:
    return default if func is None else func.name
