"""Global tensors that are not parameters: those at an address, and scratch."""

from typing import Any

from tegula._ir import dtypes, sizes
from tegula._ir.buffer import Buffer, buffer_type
from tegula._ir.expr import Symbol, as_offset, binary, bounds_of, dtype_of, is_scalar
from tegula._ir.parameters import pointer
from tegula._ir.trace import current_trace, refuse
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._functions import StridedTensor, Tensor
from tegula.language._memory import view_shape

ptr = pointer
"""An address in bytes. Such a parameter takes a tensor, an int, or None for null."""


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
    op = trace.emit(
        tile.FromAddressOp,
        buffer_type(shape, kind, "global", strides),
        as_offset(ptr).value(),
        [size.value() for size in shape if not isinstance(size, int)],
        [as_offset(x).value() for x in strides or () if not isinstance(x, int)],
    )
    return Buffer(op.result, shape, kind, "global", strides=strides)
