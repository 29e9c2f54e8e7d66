"""Updates of global and shared memory that other threads cannot come between."""

from collections.abc import Mapping, Sequence
from typing import Any

from tegula._ir.buffer import Buffer, Element, Region, Size, Variable, first_element
from tegula._ir.convergence import come_from_thread_index
from tegula._ir.expr import Emitted, Expr, convert
from tegula._ir.trace import kernel_trace, value_type
from tegula._ir.vector_indices import parts_of
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._annotations import also_called, with_annotations
from tegula.language._copy_mapping import CopyMapping
from tegula.language._hints import enum_attribute

_ORDERS = {name: name for name in ("relaxed", "acquire", "release", "acq_rel", "seq_cst")} | {
    "consume": "acquire"
}
_SENSELESS_ORDERS = {"load": ("release", "acq_rel"), "store": ("consume", "acquire", "acq_rel")}


def emit_atomic(
    kind: str, buffer: Buffer, indices: Sequence[Size], value: Any, order: str | None = None
) -> Expr:
    """One atomic access, which gives what the element held before."""
    what = f"T.atomic_{kind}"
    trace = kernel_trace(what)
    if buffer._space not in ("global", "shared"):
        raise TypeError(f"{what} needs global or shared memory, not the {buffer!r}")
    is_float = buffer.dtype.kind == "float"
    if buffer.dtype.bits < (16 if is_float else 8) or (is_float and kind in ("and", "or")):
        raise TypeError(f"{what} cannot update '{buffer.name}', which is {buffer.dtype}")
    allowed = [name for name in _ORDERS if name not in _SENSELESS_ORDERS.get(kind, ())]
    if order is not None and order not in allowed:
        raise ValueError(f"memory_order is one of {', '.join(map(repr, allowed))}, not {order!r}")
    # Outside a parallel loop each thread makes the access, so their number shows.
    trace.uses_threads |= not trace.is_inside("parallel")
    op = trace.emit(
        tile.AtomicOp,
        enum_attribute("atomic", kind),
        buffer._handle(),
        buffer._coordinates(indices),
        value=None if kind == "load" else convert(value, buffer.dtype).value(),
        order=enum_attribute("order", _ORDERS[order or "relaxed"]),
        results=[value_type(buffer.dtype)],
    )
    trace.memory_version += 1
    return Emitted(op.result, buffer.dtype)


def _point(place: Any, what: str) -> Element | Variable:
    if not isinstance(place, Element | Variable):
        raise TypeError(f"{what} needs a point such as A[i, j], not {place!r}")
    return place


def _is_for_the_block(dest: Region) -> bool:
    """Whether the threads all name one tile, so that a private array counts once, as others do."""
    trace = kernel_trace("an atomic")
    place = [x.value() for x in (*dest.origin, *dest.extents) if isinstance(x, Expr)]
    return not (trace.is_inside("parallel") or come_from_thread_index(place))


def _update(kind: str, dst: Any, value: Any, order: str | None, return_prev: bool) -> Expr | None:
    what = f"T.atomic_{kind}"
    if not any(isinstance(side, Buffer | Region) for side in (dst, value)):
        previous = emit_atomic(kind, _point(dst, what).buffer, dst.indices, value, order)
        return previous if return_prev else None
    if return_prev:
        raise ValueError(f"{what} of a tile has no single old value; drop return_prev")
    is_uniform = not isinstance(value, Buffer | Region | Element)
    mapping = CopyMapping(dst if is_uniform else value, dst, what)
    mapping.is_private = mapping.is_private and not _is_for_the_block(mapping.dest)
    for element, indices in mapping.elements(skips_missing=True):
        emit_atomic(kind, mapping.dest.buffer, indices, value if is_uniform else element, order)
    return None


@with_annotations
def atomic_add(
    dst: Any,
    value: Any,
    memory_order: str | None = None,
    return_prev: bool = False,
    use_tma: bool = False,
    annotations: Mapping[str, Any] | None = None,
) -> Any:
    """Adds a scalar to an element, or a tile to a tile."""
    return _update("add", dst, value, memory_order, return_prev)


@with_annotations
def atomic_max(
    dst: Any,
    value: Any,
    memory_order: str | None = None,
    return_prev: bool = False,
    annotations: Mapping[str, Any] | None = None,
) -> Any:
    """Raises an element or a tile to at least `value`."""
    return _update("max", dst, value, memory_order, return_prev)


@with_annotations
def atomic_min(
    dst: Any,
    value: Any,
    memory_order: str | None = None,
    return_prev: bool = False,
    annotations: Mapping[str, Any] | None = None,
) -> Any:
    """Lowers an element or a tile to at most `value`."""
    return _update("min", dst, value, memory_order, return_prev)


def atomic_or(
    dst: Any, value: Any, memory_order: str | None = None, return_prev: bool = False
) -> Any:
    """Sets the bits of `value` in an element or a tile."""
    return _update("or", dst, value, memory_order, return_prev)


def _run_from(place: Any, count: int) -> Sequence[Expr]:
    """The elements from a point or the start of a slice on, or the lanes of a vector."""
    if isinstance(place, Expr) and place.dtype.lanes == count and not isinstance(place, Element):
        return parts_of(place.snapshot())
    if isinstance(place, Buffer | Region):
        region = Region.of(place, "")
        buffer, start = region.buffer, region.origin
    else:
        buffer, start = _point(place, f"T.atomic_addx{count}").buffer, tuple(place.indices)
    if not start:
        raise TypeError(f"T.atomic_addx{count} needs two points of arrays, such as A[i]")
    return [Element(buffer, (*start[:-1], start[-1] + offset)) for offset in range(count)]


def _add_run(dst: Any, value: Any, count: int, return_prev: bool) -> Expr | None:
    terms = _run_from(value, count)
    points = [_point(each, f"T.atomic_addx{count}") for each in _run_from(dst, count)]
    old = [emit_atomic("add", x.buffer, x.indices, y) for x, y in zip(points, terms, strict=True)]
    return old[0].dtype._times(count)(*old) if return_prev else None


def atomic_addx2(dst: Any, value: Any, return_prev: bool = False) -> Expr | None:
    """Adds the two elements that start at the point `value` to those that start at `dst`."""
    return _add_run(dst, value, 2, return_prev)


def atomic_addx4(dst: Any, value: Any, return_prev: bool = False) -> Expr | None:
    """Adds the four elements that start at the point `value` to those that start at `dst`."""
    return _add_run(dst, value, 4, return_prev)


def atomic_load(src: Any, memory_order: str = "seq_cst") -> Expr:
    """Reads an element that other threads may be writing."""
    point = _point(first_element(src), "T.atomic_load")
    return emit_atomic("load", point.buffer, point.indices, None, memory_order)


@also_called(src="value")
def atomic_store(dst: Any, value: Any, memory_order: str = "seq_cst") -> None:
    """Writes an element that other threads may be reading."""
    point = _point(first_element(dst), "T.atomic_store")
    emit_atomic("store", point.buffer, point.indices, value, memory_order)
