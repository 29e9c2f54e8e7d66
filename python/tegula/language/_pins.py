"""Writes an author's layouts into the IR.

On the chip a layout becomes a `#tile.pin` of digits. One that has no digits says why, and the
compiler then decides whether a result could depend on it.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tegula._ir.buffer import Buffer, same_size
from tegula._ir.core import operations_in
from tegula._ir.digits import Digit, Table, address_digits, thread_layout
from tegula._ir.dtypes import int32, int64
from tegula._ir.expr import Index, is_long
from tegula._ir.index_maps import tabulate
from tegula._ir.trace import current_trace, kernel_trace, refuse, value_type
from tegula._mlir import ir
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._layouts import Fragment, IndexFunction, Layout, row_major, same_shape

_NOT_STATIC = "it depends on a run-time value"
_NOT_DIGITS = "its threads are no sum of digits of the indices"
#: The widest access, in bytes.
_VECTOR = 16


def _problem(reason: str) -> str:
    return f'problem = "{reason}"'


def _thread_digits(threads: Table, registers: Table | None) -> str | None:
    def text(digits: Sequence[Digit]) -> str:
        return ", ".join(
            f"copies({each.radix})"
            if each.dim == threads.ndim - 1
            else f"d{each.dim}({each.radix}, {each.weight})"
            for each in digits
        )

    layout = thread_layout(threads, registers)
    if layout is None:
        return None
    digits = f"registers = [{text(layout.registers)}], threads = [{text(layout.threads)}]"
    return f"layout = #tile.layout<{digits}>"


def _holders(layout: Fragment) -> tuple[Table | None, Table | None]:
    """The thread, and the register if that is given, of each copy of each element."""
    coordinates = [*layout._coordinates, layout._copy]
    threads = tabulate(layout.thread, coordinates)
    if threads is None or not layout._index:
        return threads, None
    return threads, tabulate(layout.get_linearized_forward_index(), coordinates)


def _loop_pin(layout: Fragment, extents: Sequence[int | None]) -> str:
    threads, registers = _holders(layout)
    if threads is None:
        return _problem(f"{_NOT_STATIC}, or has over a million iterations")
    shape = list(threads.shape[:-1])
    if len(shape) != len(extents):
        # A copy has no loop for a dimension of one element.
        sizes = [size for size in shape if size != 1]
        if len(sizes) == sum(extent != 1 for extent in extents):
            shape = [1 if extent == 1 else sizes.pop(0) for extent in extents]
    if len(shape) != len(extents) or any(
        (n or 1) > size for n, size in zip(extents, shape, strict=True)
    ):
        return _problem(f"it is for the shape {tuple(shape)}")
    part = tuple(slice(extent) for extent in extents)
    tables = [
        each if each is None else each.reshape(*shape, -1)[part] for each in (threads, registers)
    ]
    digits = _thread_digits(*tables)
    if digits is None and None not in extents:
        tables = [each if each is None else each.reshape(-1, each.shape[-1]) for each in tables]
        digits = _thread_digits(*tables)
    if digits is None or tables[0] is None:
        return _problem(_NOT_DIGITS)
    return f"{digits}, shape = {list(tables[0].shape[:-1])}"


def pin_loop(op: Any, layout: Fragment | str) -> None:
    """For a `tile.parallel` or a `tile.copy`. A string says why it has no layout to give."""
    if op.operation.name == "tile.copy":
        sizes = ir.ShapedType(op.operands[0].type).shape
    else:
        sizes = list(ir.DenseI64ArrayAttr(op.attributes["extents"]))
    extents = [size if size > 0 else None for size in sizes]
    fields = _problem(layout) if isinstance(layout, str) else _loop_pin(layout, extents)
    op.attributes["pin"] = ir.Attribute.parse(f"#tile.pin<{fields}>")
    kernel_trace("loop_layout").pins_threads = True


@contextlib.contextmanager
def pinned_loops(layout: Fragment | None) -> Iterator[None]:
    """Gives `layout` to the copies and the parallel loops that are emitted inside."""
    if layout is None:
        yield
        return
    statements = kernel_trace("loop_layout").scope.block.operations
    before = len(statements)
    yield
    for statement in list(statements)[before:]:
        for op in (*operations_in(statement), statement):
            if op.operation.name in ("tile.copy", "tile.parallel"):
                pin_loop(op, layout)


def _check_distinct(buffer: Buffer, *places: Table) -> None:
    """Elements that shared a place would overwrite each other."""
    import numpy as np

    keys = row_major(
        [each - each.min() for each in places], [np.ptp(each) + 1 for each in places]
    ).ravel()
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    repeated = np.flatnonzero(firsts[groups] != np.arange(keys.size))
    if repeated.size:
        first, second = (
            tuple(map(int, np.unravel_index(position, places[0].shape)))
            for position in (firsts[groups[repeated[0]]], repeated[0])
        )
        place = tuple(int(each[first]) for each in places)
        raise ValueError(
            f"the layout of '{buffer.name}' puts both {first} and {second} at {place}; give each "
            "element a place of its own"
        )


def _fragment_pin(buffer: Buffer, layout: Fragment) -> str:
    threads, registers = _holders(layout)
    if threads is None:
        return _problem(_NOT_STATIC)
    if registers is not None:
        _check_distinct(buffer, threads[..., 0], registers[..., 0])
    # The layout of a view becomes that of the fragment which it views.
    stored = ir.ShapedType(buffer._root._value.type).shape
    count, copies = math.prod(stored), threads.shape[-1]

    def as_stored(table: Table) -> Table:
        rows = table.reshape(-1, copies)
        return rows.repeat(-(-count // len(rows)), 0).reshape(*stored, -1, copies)

    held = as_stored(threads)
    if (held != held[..., :1, :]).any():
        return _problem("it gives the parts of one element to different threads")
    order = (
        None
        if registers is None or registers.size != count * copies
        else as_stored(registers)[..., 0, :]
    )
    return _thread_digits(held[..., 0, :], order) or _problem(_NOT_DIGITS)


def _run_of(offsets: Table, most: int) -> int:
    """The most neighbours, of a power of two, that stay together and aligned everywhere."""
    import numpy as np

    def holds(run: int) -> bool:
        starts = offsets[::run]
        following = (starts[:, None] + np.arange(run)).ravel()[: offsets.size]
        return not (starts % run).any() and (offsets == following).all()

    return next(run for run in (most >> shift for shift in range(most.bit_length())) if holds(run))


def _shared_pin(buffer: Buffer, layout: Layout) -> str:
    offsets = tabulate(layout.get_linearized_forward_index(), layout._coordinates)
    if offsets is None:
        return _problem(_NOT_STATIC)
    _check_distinct(buffer, offsets)
    offsets, bits = offsets.ravel(), buffer.dtype._width
    run = _run_of(offsets, max(_VECTOR * 8 // bits, 1)) * bits // 8
    if run == 0:
        return _problem("it parts the elements of a byte")
    per_byte, size = max(8 // bits, 1), max(bits // 8, 1)
    digits = address_digits(offsets[::per_byte] // per_byte)
    if digits is None:
        return f"{_problem('its offsets are no sum of digits of the indices')}, run = {run}"
    radices = [size, *(each.radix for each in digits)]
    strides = [1, *(each.stride * size for each in digits)]
    xors = [0, *(each.xor * size for each in digits)]
    return f"layout = #tile.shared<radices = {radices}, strides = {strides}, xors = {xors}>"


def _pin_on_chip(buffer: Buffer, layout: Layout) -> None:
    trace = kernel_trace("the layout of an on-chip buffer")
    if buffer._space == "fragment" and isinstance(layout, Fragment):
        fields = _fragment_pin(buffer, layout)
    elif isinstance(layout, Fragment):
        fields = _problem(f"a T.Fragment is for a fragment, and this is a {buffer._space} buffer")
    elif buffer._space == "shared":
        fields = _shared_pin(buffer, layout)
    elif buffer._space == "fragment":
        fields = _problem("a T.Layout names no threads, unlike a T.Fragment")
    else:
        fields = _problem(f"the compiler places the elements of a {buffer._space} buffer")
    allocation = buffer._root._value.owner
    allocation.attributes["pin"] = ir.Attribute.parse(
        f"#tile.pin<{fields}, at = {trace.location()}>"
    )
    trace.pins_threads |= buffer._space == "fragment"


def _is_row_major(layout: Layout) -> bool:
    return layout.is_equal(Layout(layout.shape, lambda *at: at)) or layout.is_equal(
        Layout(layout.shape, lambda *at: row_major(at, layout.shape))
    )


def _lay_out_tensor(tensor: Buffer, layout: Layout) -> None:
    from tegula.language._memory import view

    trace = current_trace("T.annotate_layout")
    if isinstance(layout, Fragment):
        raise TypeError(
            f"'{tensor.name}' is in global memory, so it takes a T.Layout, not a T.Fragment"
        )
    if _is_row_major(layout):
        if tensor._strides is not None:
            return
        layout = Layout(tensor.shape, lambda *indices: indices)
    if tensor._strides is not None:
        raise refuse(
            f"'{tensor.name}' has strides of its own, so it can have no layout; make it a T.Tensor"
        )
    shape = layout.get_output_shape()
    is_static = all(isinstance(size, int) for size in (*shape, *tensor.shape))
    if is_static and math.prod(shape) != math.prod(tensor.shape):
        raise ValueError(
            f"the layout of '{tensor.name}' spans {math.prod(shape)} places, but the tensor has "
            f"{math.prod(tensor.shape)} elements; pad its shape {tensor.shape} to whole tiles of "
            "the layout"
        )
    storage = view(tensor, shape)
    op = trace.emit(tile.TensorLayoutOp, tensor._handle(), storage._handle())
    kinds = [int64 if is_long(size) else int32 for size in tensor.shape]
    block = op.regions[0].blocks.append(*map(value_type, kinds))
    trace.open("branch", block)
    indices = [
        Index(x, kind, 0, size)
        for x, kind, size in zip(block.arguments, kinds, tensor.shape, strict=True)
    ]
    trace.emit(tile.PlaceOp, storage._coordinates(layout.map_forward_index(indices)))
    trace.close()


def _fitted(buffer: Buffer, layout: Layout) -> Layout:
    """A layout may be for the buffer's last dimensions, or for another shape of its size."""
    leading = len(buffer.shape) - len(layout.shape)
    if leading >= 0 and same_shape(buffer.shape[leading:], layout.shape):
        if leading == 0 or not isinstance(layout, Fragment):
            return layout.expand(buffer.shape[:leading])
        return layout.reshape((1,) * leading + layout.shape).repeat(
            buffer._static_shape[:leading] + (1,) * len(layout.shape)
        )
    if not same_size(math.prod(layout.shape), math.prod(buffer.shape)):
        raise ValueError(f"{layout!r} does not fit the {buffer!r}")
    return layout.reshape(buffer.shape)


def annotate_layout(layout_map: Mapping[Buffer, Layout | IndexFunction]) -> None:
    """Says where each buffer's elements lie, or which threads hold them, for all of its life."""
    current_trace("T.annotate_layout")
    if not isinstance(layout_map, Mapping) or not all(
        isinstance(buffer, Buffer) and callable(layout) for buffer, layout in layout_map.items()
    ):
        raise TypeError("T.annotate_layout takes a dict from whole buffers to layouts")
    for buffer, given in layout_map.items():
        if buffer._space != "global" and buffer._strides is not None:
            raise refuse(f"a strided view has no layout of its own; annotate '{buffer._root.name}'")
        layout = _fitted(
            buffer, given if isinstance(given, Layout) else Layout(buffer.shape, given)
        )
        (_lay_out_tensor if buffer._space == "global" else _pin_on_chip)(buffer, layout)
