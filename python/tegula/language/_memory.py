"""On-chip buffers and views."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

from tegula._ir import dtypes, widening
from tegula._ir.buffer import (
    Buffer,
    Shape,
    Size,
    Space,
    as_shape,
    as_size,
    buffer_type,
    dense_strides,
    same_size,
)
from tegula._ir.control import device_assert
from tegula._ir.expr import (
    Expr,
    as_expr,
    as_offset,
    convert,
    exact,
    is_long,
    is_number,
)
from tegula._ir.intervals import FAR, apply, is_one_value
from tegula._ir.sizes import are_known_at_call
from tegula._ir.trace import block_trace, current_trace, refuse
from tegula._ir.variables import new_variable
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._annotations import also_called
from tegula.language._strided_views import StridedView

_SPACES: dict[str, Space] = {
    "shared": "shared",
    "shared.dyn": "shared",
    "local.fragment": "fragment",
    "local": "local",
    "local.var": "local",
}


def _folded(size: Size) -> Size:
    """A Python int for integer arithmetic on constants alone, unless some step of it wraps."""
    if isinstance(size, int) or not size.dtype._is_integer or size.op == "select":
        return size
    operands = list(map(_folded, size.operands))
    known = [(each, each) for each in operands if isinstance(each, int)]
    if not known or len(known) < len(operands):
        return size
    result = known[0] if size.op in ("constant", "convert") else apply(size.op, *known)
    is_exact = result is not None and result[0] == result[1] and size.dtype._holds(result[0])
    return result[0] if result and is_exact else size


def on_chip_shape(shape: Any) -> Shape:
    sizes = tuple(map(_folded, as_shape(shape)))
    if not all(isinstance(size, int) and size > 0 for size in sizes):
        raise ValueError(f"an on-chip buffer needs positive, static sizes, not {sizes}")
    return sizes


def alloc_buffer(shape: Any, dtype: Any = "float32", scope: str | None = None) -> Buffer:
    """An uninitialised buffer. By default it is local inside a kernel, and global outside."""
    if scope is None:
        scope = "global" if current_trace("T.alloc_buffer").kernel is None else "local"
    if scope == "global":
        return alloc_global(shape, dtype)
    if scope not in _SPACES:
        raise ValueError(
            f"scope is one of {', '.join(map(repr, (*_SPACES, 'global')))}, not {scope!r}"
        )
    space, sizes = _SPACES[scope], on_chip_shape(shape)
    if space != "local":
        block_trace(f"T.alloc_{space}")
    buffer = Buffer._allocate(sizes, dtypes.dtype(dtype), space)
    buffer._is_tf32 = str(dtype) == dtypes.tfloat32
    return buffer


def alloc_shared(shape: Any, dtype: Any, scope: str = "shared.dyn") -> Buffer:
    """An uninitialised tile in shared memory."""
    return alloc_buffer(shape, dtype, scope)


def alloc_fragment(shape: Any, dtype: Any, scope: str = "local.fragment") -> Buffer:
    """An uninitialised tile, spread over the registers of the block's threads."""
    return alloc_buffer(shape, dtype, scope)


def alloc_local(shape: Any, dtype: Any, scope: str = "local") -> Buffer:
    """An uninitialised array that is private to each thread."""
    return alloc_buffer(shape, dtype, scope)


def alloc_global(shape: Any, dtype: Any = "float32", scope: str = "global") -> Buffer:
    """Uninitialised global memory that each call allocates, for all of the function's kernels."""
    if scope != "global":
        return alloc_buffer(shape, dtype, scope)
    trace, shape = current_trace("T.alloc_global"), as_shape(shape)
    if trace.kernel is not None:
        raise refuse(
            "T.alloc_global is allocated once for the whole call, so it must come before "
            "`with T.Kernel(...)`"
        )
    if not are_known_at_call(shape):
        raise refuse(
            f"the shape {shape} is needed before the launch, so it can use only integer "
            "arithmetic on sizes and scalar arguments"
        )
    return trace.signature.scratch(None, shape, dtypes.dtype(dtype))


def alloc_var(dtype: Any, init: Any = None, scope: str = "local.var") -> Any:
    """A mutable scalar that is private to each thread, and zero by default."""
    variable = new_variable(dtypes.dtype(dtype), is_declared=True)
    # TileLang also takes the scope in second place.
    variable.store(0 if init is None or (isinstance(init, str) and init in _SPACES) else init)
    return variable


def _check_viewable(src: Any) -> None:
    if not isinstance(src, Buffer):
        raise TypeError(f"a view needs a whole buffer, not {src!r}")
    if src._strides is not None:
        raise refuse(
            f"'{src.name}' is not contiguous memory; copy it to a shared tile and view that"
        )
    if not src._is_viewable:
        raise refuse(
            f"the reducer '{src.name}' has no view; finalize it into a fragment and view that"
        )
    if src._space == "tmem":
        raise refuse(f"'{src.name}' is in tensor memory, which has no views; slice it")


def view_part(src: Buffer, shape: Shape, dtype: Any, strides: Any, offset: Any = 0) -> Buffer:
    """A view that may leave elements out. Its strides and its offset count its own elements."""
    _check_viewable(src)
    kind, offset = dtypes.dtype(dtype), as_size(offset, "elem_offset")
    strides = dense_strides(shape) if strides is None else as_shape(strides)
    bits, wanted = math.prod(src.shape) * src.dtype._width, math.prod(shape) * kind._width
    is_dense = len(strides) == len(shape) and all(map(same_size, strides, dense_strides(shape)))
    is_smaller = isinstance(bits, int) and isinstance(wanted, int) and wanted < bits
    if is_dense and same_size(offset, 0) and not is_smaller:
        return view(src, shape, kind)
    count = math.prod(src.shape)
    if kind._width != src.dtype._width:
        count = bits // kind._width
    return StridedView(view(src, count, kind), shape, strides, offset)


def view(src: Buffer, shape: Any = None, dtype: Any = None, strides: Any = None) -> Buffer:
    """The same memory under another shape or element type, by default in row-major order."""
    _check_viewable(src)
    kind = src.dtype if dtype is None else dtypes.dtype(dtype)
    sizes = src.shape if shape is None else as_shape(shape)
    if strides is not None:
        return view_part(src, sizes, kind, strides)
    is_static = all(isinstance(size, int) for size in sizes + src.shape)
    bits = math.prod(sizes) * kind._width if is_static else None
    if is_static and bits != math.prod(src.shape) * src.dtype._width:
        raise ValueError(f"{src!r} cannot be viewed as {sizes} of {kind}: the sizes differ")
    if not is_static:
        if src._space != "global":
            raise ValueError(f"a view of '{src.name}' needs static sizes, not {sizes}")
        sizes = view_shape(sizes)
        _check_within(src, sizes, kind)
    alias = _emit_view(src, sizes, kind)
    if kind == src.dtype and src._safe_value:
        alias._set_safe_value(src._safe_value)
    return alias


def view_shape(sizes: Shape) -> Shape:
    """As int32 or int64. A flat view may hold more elements than its tensor's int32 sizes count."""
    if len(sizes) == 1 and as_expr(sizes[0])._may_wrap:
        return (as_offset(sizes[0]),)
    return tuple(_view_size(size, dim == len(sizes) - 1) for dim, size in enumerate(sizes))


def _view_size(size: Size, is_last: bool) -> Size:
    """A count of rows stays int32, as TMA needs, and each call checks that it fits."""
    if isinstance(size, int) or size.dtype == dtypes.int64:
        return size
    if size.dtype != dtypes.int32:
        return convert(size, dtypes.int64 if is_long(size) else dtypes.int32)
    if is_last or not is_one_value(size._reach.formula):
        return exact(size)
    widening.require_int32(size, even_of_scalars=True)
    return convert(exact(size, may_wrap_last=True), dtypes.int32)


def _check_within(src: Buffer, sizes: Shape, kind: dtypes.dtype) -> None:
    """At the call if its arguments decide the matter, and otherwise on the device."""
    if len(sizes) == len(src.shape) and kind == src.dtype and all(map(same_size, sizes, src.shape)):
        return
    trace = current_trace("a view")
    problem = f"the view of '{src.name}' as {sizes} of {kind}"
    outside = "reaches outside it; give the view fewer elements, or pad the tensor"

    def bits(shape: Shape, element: dtypes.dtype) -> Any:
        factors = [as_expr(size)._reach.formula for size in shape]
        if not all(map(is_one_value, factors)):
            return None
        return functools.reduce(lambda x, y: ("mul", x, y), [*factors, element._width])

    ours, theirs = bits(sizes, kind), bits(src.shape, src.dtype)
    if ours is not None and theirs is not None and not trace.is_inside("branch"):
        widening.require(("sub", theirs, ours), 0, FAR, f"{problem} at {{place}} {outside}")
        for size in sizes:
            message = f"{problem} at {{place}} has a negative size; pass a larger tensor"
            widening.require(as_expr(size)._reach.formula, 0, FAR, message)
        return
    needed, held = (
        math.prod(map(as_offset, shape), start=element._width)
        for shape, element in ((sizes, kind), (src.shape, src.dtype))
    )
    signs = (size >= 0 for size in sizes if not isinstance(size, int))
    is_within = functools.reduce(operator.and_, signs, needed <= held)
    if trace.kernel is None:
        trace.preconditions.append((is_within, f"{problem} {outside}", trace.location()))
    else:
        device_assert(is_within, f"{problem} {outside}")


def _emit_view(source: Buffer, sizes: Shape, kind: dtypes.dtype) -> Buffer:
    value, result = source._handle(), buffer_type(sizes, kind, source._space)
    dynamic = [size.value() for size in sizes if not isinstance(size, int)]
    # A tile with a view in the IR cannot be swizzled, so a needless one is left out.
    if dynamic or result != value.type:
        value = current_trace("a view").emit(tile.ViewOp, result, value, dynamic).result
    alias = Buffer(value, sizes, kind, source._space)
    alias._root = source._root
    return alias


def check_scope(scope: str | None, data: Any) -> None:
    """That of a tensor, or of a view of `data`. TVM's default is "global" even for a view."""
    space = getattr(data, "_space", "global")
    if scope not in (None, "global") and _SPACES.get(scope) != space:
        raise ValueError(f"this buffer is in {space} memory, not {scope!r}; leave `scope` out")


def decl_buffer(
    shape: Any,
    dtype: Any = "float32",
    data: Buffer | None = None,
    strides: Any = None,
    elem_offset: Any = None,
    scope: str = "global",
) -> Buffer:
    """A view of `X.data` from its element `elem_offset` on, or without `data` a new buffer."""
    sizes, offset = as_shape(shape), 0 if elem_offset is None else elem_offset
    strides = as_shape(strides) if strides else None
    if data is None and strides is None and same_size(offset, 0):
        return alloc_buffer(sizes, dtype, scope)
    if data is None:
        steps = zip(sizes, strides or dense_strides(sizes), strict=False)
        data = alloc_buffer(offset + 1 + sum((n - 1) * x for n, x in steps), dtype, scope)
    check_scope(scope, data)
    return view_part(data, sizes, dtype, strides, offset)


def reshape(src: Buffer, shape: Any) -> Buffer:
    """The same memory, in row-major order, under another shape."""
    return view(src, shape)


def annotate_restrict_buffers(*buffers: Buffer) -> None:
    """Says, despite its name, that these tensors may overlap in memory."""
    signature = current_trace("T.annotate_restrict_buffers").signature
    for buffer in buffers:
        if not isinstance(buffer, Buffer) or buffer._space != "global":
            raise TypeError(f"T.annotate_restrict_buffers takes whole tensors, not {buffer!r}")
        signature.mark_aliased(buffer)


@also_called(safe_value_map="values")
def annotate_safe_value(values: Mapping[Buffer, Any]) -> None:
    """Makes reads outside each tensor give its value, until the kernel or `T.sblock` ends."""
    if not isinstance(values, Mapping):
        raise TypeError(f"T.annotate_safe_value takes a dict such as {{A: 0}}, not {values!r}")
    for buffer, value in values.items():
        if isinstance(value, Expr) and value.op == "constant":
            value = value.operands[0]
        if not isinstance(buffer, Buffer) or not is_number(value):
            raise TypeError("T.annotate_safe_value takes a dict from tensors to static numbers")
        undo = current_trace("T.annotate_safe_value").annotations
        undo.callback(setattr, buffer, "_safe_value", buffer._safe_value)
        buffer._set_safe_value(value)
