"""Pointers into buffers, and the global tensors that lie at an address."""

import dataclasses
import math
from typing import Any

from tegula._ir import dtypes, sizes
from tegula._ir.buffer import Buffer, Element, Region, Shape, Size, buffer_type, same_size
from tegula._ir.expr import Expr, Symbol, as_offset, binary, bounds_of, dtype_of, is_scalar
from tegula._ir.parameters import pointer
from tegula._ir.trace import current_trace, refuse
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._composite_math import index_to_coordinates
from tegula.language._functions import StridedTensor, Tensor
from tegula.language._memory import view_shape
from tegula.language._regions import buffer_region_to_tile_region, region

ptr = pointer
"""An address in bytes. Such a parameter takes a tensor, an int, or None for null."""

_ACCESSES: dict[Any, str] = {1: "r", 2: "w", 3: "rw"}
_VECTOR_BYTES = 16


class TensorAtAddress(Buffer):
    """A tensor whose address only the running kernel knows."""

    def __init__(
        self, address: Expr, shape: Shape, kind: dtypes.dtype, strides: Shape | None
    ) -> None:
        op = current_trace("T.make_tensor").emit(
            tile.FromAddressOp,
            buffer_type(shape, kind, "global", strides),
            address.value(),
            [size.value() for size in shape if not isinstance(size, int)],
            [as_offset(x).value() for x in strides or () if not isinstance(x, int)],
        )
        super().__init__(op.result, shape, kind, "global", strides=strides)
        self._address = address

    def _if_aligned(self) -> tuple[Expr, Buffer]:
        """Whether every row starts at a multiple of 16 bytes, and the same tensor where they do.

        The second has its low bits masked off, which changes nothing but shows the compiler.
        """
        elements = max(1, 8 * _VECTOR_BYTES // self.dtype._width)
        is_aligned = self._address & _VECTOR_BYTES - 1 == 0

        def masked(pitch: Size) -> Size:
            nonlocal is_aligned
            if isinstance(pitch, int):
                return pitch
            is_aligned &= pitch & elements - 1 == 0
            return pitch & -elements

        shape, strides = self.shape, self._strides
        if strides is not None:
            strides = (*map(masked, strides[:-1]), *strides[-1:])
        elif len(shape) > 1:
            shape = (*shape[:-1], masked(shape[-1]))
        twin = TensorAtAddress(self._address & -_VECTOR_BYTES, shape, self.dtype, strides)
        twin._name = self.name
        return is_aligned, twin


def make_tensor(ptr: Any, shape: Any, dtype: Any = "float32", strides: Any = None) -> Buffer:
    """The global tensor that starts at an address. Its strides are in elements."""
    trace = current_trace("T.make_tensor")
    if not is_scalar(ptr) or dtype_of(ptr) not in (dtypes.int64, dtypes.uint64):
        given = f"a value of type {dtype_of(ptr)}" if is_scalar(ptr) else repr(ptr)
        raise TypeError(f"T.make_tensor needs a T.ptr, or an int64 or uint64 address, not {given}")
    tensor = Tensor(shape, dtype) if strides is None else StridedTensor(shape, strides, dtype)
    shape, kind, strides = tensor.shape, tensor.dtype, tensor.strides
    is_parameter = isinstance(ptr, Symbol) and ptr.dtype is pointer
    if is_parameter and sizes.are_known_at_call(shape + (strides or ())):
        return trace.signature.pointee(ptr, tensor)
    if trace.kernel is None:
        raise refuse(
            "outside T.Kernel, T.make_tensor needs a T.ptr parameter itself, and sizes that are "
            "integer arithmetic on the arguments; move it into the kernel"
        )
    shape = view_shape(shape)
    # The guards would take a negative size for a huge one.
    shape = tuple(
        n if isinstance(n, int) or bounds_of(n)[0] >= 0 else binary("max", n, 0) for n in shape
    )
    # A variable may change before the tensor is used.
    strides = strides and tuple(x if isinstance(x, int) else x.snapshot() for x in strides)
    return TensorAtAddress(as_offset(ptr).snapshot(), shape, kind, strides)


Tensor.from_ptr = StridedTensor.from_ptr = make_tensor


def _check_is_global(scope: str) -> None:
    if scope != "global":
        raise ValueError(f"an address is one of global memory, not {scope!r}; use T.view on a tile")


def make_tensor_from_addr(
    addr: Any,
    shape: Any,
    dtype: Any = "float32",
    strides: Any = None,
    storage_scope: str = "global",
) -> Buffer:
    """`T.make_tensor`, under the name that TileLang has for an address that is an integer."""
    _check_is_global(storage_scope)
    return make_tensor(addr, shape, dtype, strides)


def match_buffer(
    param: Any,
    shape: Any,
    dtype: Any = "float32",
    *,
    strides: Any = None,
    scope: str = "global",
    align: int = -1,
) -> Buffer:
    """The tensor at a `T.handle` parameter. Each call finds its true alignment."""
    _check_is_global(scope)
    return make_tensor(param, shape, dtype, strides or None)


def isnullptr(x: Any) -> Expr:
    """Whether an address is null."""
    return binary("eq", x, 0)


def handle_add_byte_offset(handle: Any, offset: Any) -> Expr:
    """The address that is so many bytes further on."""
    return binary("add", handle, as_offset(offset))


def access_ptr(
    base: Any,
    access_type: str | int = "r",
    *extents: Any,
    offset: Any = 0,
    extent: Any = None,
    ignore_last_ndim: int = 0,
) -> Region:
    """A pointer to a point, or to the start of a buffer or slice."""
    access = _ACCESSES.get(access_type, str(access_type))
    if len(extents) == 1 and isinstance(extents[0], list | tuple):
        extents = tuple(extents[0])
    if isinstance(base, Element):
        place = region(base, access, *(extents if extent is None else [extent]))
    else:
        place = buffer_region_to_tile_region(Region.of(base, "what T.access_ptr takes"), access)
    kept = max(len(place.origin) - ignore_last_ndim, 0)
    origin = (*place.origin[:kept], *[0] * (len(place.origin) - kept))
    if not same_size(offset, 0):
        if len(origin) != 1:
            raise ValueError("offset is for a buffer of one dimension; pass the element instead")
        origin = (origin[0] + offset,)
    return dataclasses.replace(place, origin=origin)


def address_of(obj: Any) -> Region:
    """`T.access_ptr`, for reading and writing."""
    return access_ptr(obj, "rw")


def type_annotation(dtype: Any) -> dtypes.dtype:
    """The dtype, for `T.tvm_access_ptr`."""
    return dtypes.dtype(dtype)


def tvm_access_ptr(
    ptype: Any, data: Buffer, offset: Any, extent: Any, rw_mask: str | int
) -> Region:
    """A pointer to the element of `X.data` with that number, in row-major order."""
    if (
        not isinstance(data, Buffer)
        or data._strides is not None
        or data.dtype != dtypes.dtype(ptype)
    ):
        raise TypeError(
            f"T.tvm_access_ptr needs the `data` of a contiguous buffer of {ptype}, not {data!r}; "
            "take a T.view of it"
        )
    # The first index is not wrapped, so that what lies past the end stays out of bounds.
    inner = data.shape[1:]
    point = (offset // math.prod(inner), *index_to_coordinates(offset, inner))
    return access_ptr(data[point], rw_mask, extent)


def _pointer_into(
    buffer: Buffer,
    access_mask: str | int,
    ptr_type: str = "handle",
    content_lanes: int = 1,
    offset: Any = 0,
    extent: Any = None,
) -> Region:
    """`X.access_ptr("r", offset=n)`, where `n` counts groups of `content_lanes` elements."""
    start = offset * content_lanes
    extent = math.prod(buffer.shape) - start if extent is None else extent * content_lanes
    return tvm_access_ptr(buffer.dtype, buffer, start, extent, access_mask)


Buffer.access_ptr = _pointer_into
