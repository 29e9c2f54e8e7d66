"""Reductions along one dimension of a tile."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from tegula._ir.buffer import Buffer, Element, Region, Size, Variable, same_size
from tegula._ir.dtypes import dtype, float32
from tegula._ir.expr import Expr, binary, convert, select
from tegula._ir.trace import block_trace, kernel_trace
from tegula._ir.variables import new_variable
from tegula._mlir import ir
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._annotations import with_annotations
from tegula.language._hints import enum_attribute
from tegula.language._loops import each_position, unroll
from tegula.language._math import infinity, max_value, min_value


class Reduction(Protocol):
    def __call__(
        self,
        buffer: Buffer,
        out: Buffer,
        dim: int = -1,
        clear: bool = True,
        batch: int = 1,
        nan_propagate: bool = False,
        annotations: Mapping[str, Any] | None = None,
    ) -> None: ...


def _without_ones(shape: Sequence[Size]) -> list[Size]:
    return [size for size in shape if not same_size(size, 1)]


def _check(name: str, source: Region, out: Region, dim: Any) -> int:
    is_private = source.buffer._space == out.buffer._space == "local"
    for operand in (source, out):
        if operand.buffer._space not in ("shared", "fragment") and not is_private:
            raise TypeError(
                f"T.{name} takes fragments or shared tiles, or else two private buffers, not "
                f"{operand.buffer!r}"
            )
        if operand.dtype.lanes > 1:
            raise TypeError(
                f"T.{name} takes tiles of scalars, unlike the {operand.buffer!r}; take a T.view "
                "that has the lanes as one more dimension"
            )
    rank = len(source.shape)
    if not isinstance(dim, int) or not -rank <= dim < rank:
        raise ValueError(f"{source.buffer!r} has no dimension {dim!r}")
    dim %= rank
    before, after = source.shape[:dim], source.shape[dim + 1 :]
    if not all(isinstance(size, int) and size > 0 for size in (*before, *after, *out.shape)):
        raise ValueError(
            f"T.{name} needs positive, static extents, except in the dimension that it reduces"
        )
    # A slice has a dimension of one element for each plain index.
    if (
        out.shape not in (before + after, (*before, 1, *after))
        if source.is_whole and out.is_whole
        else _without_ones(out.shape) != _without_ones(before + after)
    ):
        raise ValueError(
            f"T.{name} of '{source.buffer.name}' along dimension {dim} gives shape "
            f"{before + after}, but '{out.buffer.name}' has shape {out.shape}"
        )
    return dim


def named_fragment(shape: Any, kind: dtype, name: str) -> Buffer:
    fragment = Buffer._allocate(tuple(shape), kind, "fragment")
    fragment._christen(name)
    return fragment


def accumulator_for(op: str, kind: dtype) -> dtype:
    """In 16 bits, a sum of ones would stop at 256 or 2048."""
    fewest_bits = 32 if op == "add" else 16
    return float32 if kind.kind == "float" and kind.bits < fewest_bits else kind._computed


def identity_of(op: str, kind: dtype) -> Expr:
    """The value that changes nothing when it is combined with another."""
    if op not in ("max", "min") or kind.kind == "bool":
        return kind(-1 if op in ("and", "min") else 0)
    if kind.kind == "float":
        return -infinity(kind) if op == "max" else infinity(kind)
    return min_value(kind) if op == "max" else max_value(kind)


def combiner_of(op: str, kind: dtype) -> ir.Attribute:
    is_unsigned = kind.kind in ("uint", "bool") and op in ("max", "min")
    return enum_attribute("combiner", "u" + op if is_unsigned else op)


def accumulate(op: str, buffer: Buffer, indices: Sequence[Size], value: Any) -> None:
    """Combines `value` into an element, once for each iteration of the parallel loop."""
    trace, term = kernel_trace("a reducer"), convert(value, buffer.dtype).value()
    combiner, coordinates = combiner_of(op, buffer.dtype), buffer._coordinates(indices)
    trace.emit(tile.AccumulateOp, combiner, buffer._handle(), coordinates, term)
    trace.memory_version += 1


def _reduced(op: str, source: Buffer, dim: int, name: str) -> Buffer:
    """A new fragment, which keeps `dim` with one element."""
    total = named_fragment((*source.shape[:dim], 1, *source.shape[dim + 1 :]), source.dtype, name)
    combiner = combiner_of(op, source.dtype)
    block_trace("a reduction").emit(tile.ReduceOp, combiner, source._handle(), total._handle(), dim)
    return total


def _term(source: Region, position: Sequence[Size], kind: dtype, is_magnitude: bool) -> Expr:
    element = Element(source.buffer, source.indices_at(range(len(position)), position))
    value = convert(element, kind if kind.kind != "uint" else source.dtype)
    return abs(value) if is_magnitude else value


def _empty_result(op: str, magnitudes: bool, kind: dtype) -> Expr:
    return kind(0) if magnitudes else identity_of(op.removesuffix("imum"), kind)


def _terms(op: str, magnitudes: bool, source: Region, dim: int, kind: dtype) -> Buffer:
    """A whole fragment of `kind` with what is to be combined."""
    buffer, length = source.buffer, source.shape[dim]
    is_ready = buffer._space == "fragment" and buffer._is_direct and buffer.dtype == kind
    if is_ready and source.is_whole and not magnitudes:
        return buffer
    is_static = isinstance(length, int) and length > 0
    shape = [
        *source.shape[:dim],
        length if is_static else buffer.shape[dim],
        *source.shape[dim + 1 :],
    ]
    terms = named_fragment(shape, kind, buffer.name)
    with each_position(shape) as position:
        at = list(position)
        if not is_static:
            at[dim] = binary("min", at[dim], length - 1)
        value = _term(source, at, kind, magnitudes)
        if not is_static:
            nothing = _empty_result(op, magnitudes, kind)
            value = select(position[dim] < length, convert(value, kind), nothing)
        terms._store(position, value)
    return terms


def _reduce(op: str, magnitudes: bool, source: Region, out: Region, dim: int, clear: bool) -> None:
    terms = _terms(op, magnitudes, source, dim, accumulator_for(op, out.dtype))
    total = _reduced(op, terms, dim, out.buffer.name)
    with each_position(out.shape) as position:
        kept = (position[long] for long in out.long_dims())
        result: Expr = Element(
            total, [0 if size == 1 else next(kept) for size in total._static_shape]
        )
        place = out.indices_at(range(len(out.shape)), position)
        if not clear:
            result = binary(op, Element(out.buffer, place), result)
        out.buffer._store(place, result)


def _reduce_privately(
    op: str, magnitudes: bool, source: Region, out: Region, dim: int, clear: bool
) -> None:
    """Each thread reduces its own array."""
    kind = accumulator_for(op, out.dtype)
    with each_position(out.shape, is_private=True) as position:
        kept = (position[long] for long in out.long_dims())
        at: list[Size] = [
            0 if each == dim or same_size(size, 1) else next(kept)
            for each, size in enumerate(source.shape)
        ]
        total = new_variable(kind, is_declared=True)
        total.store(_empty_result(op, magnitudes, kind))
        # Only static indices keep the array in registers.
        steps = unroll(source.shape[dim])
        at[dim] = steps.open()
        total.store(binary(op, total, convert(_term(source, at, kind, magnitudes), kind)))
        steps.close()
        place = out.indices_at(range(len(out.shape)), position)
        out.buffer._store(place, total if clear else binary(op, Element(out.buffer, place), total))


def _reduction(name: str, op: str, summary: str, magnitudes: bool = False) -> Reduction:
    @with_annotations
    def reduce(
        buffer: Buffer,
        out: Buffer,
        dim: int = -1,
        clear: bool = True,
        batch: int = 1,
        nan_propagate: bool = False,
        annotations: Mapping[str, Any] | None = None,
    ) -> None:
        source = Region.of(buffer, f"the source of T.{name}")
        is_private = source.buffer._space == "local"
        (kernel_trace if is_private else block_trace)(f"T.{name}")
        is_point = isinstance(out, Element | Variable)
        result = Region.at(out) if is_point else Region.written(out, f"the result of T.{name}")
        dim, kind = _check(name, source, result, dim), result.dtype
        if op in ("and", "or", "xor") and kind.kind == "float":
            raise TypeError(f"T.{name} needs integers, but '{result.buffer.name}' is {kind}")
        if op == "add" and kind.kind == "bool":
            raise TypeError(
                f"T.{name} cannot count in '{result.buffer.name}', which is bool; make it int32"
            )
        propagates = nan_propagate and op in ("max", "min") and kind.kind == "float"
        carry_out = _reduce_privately if is_private else _reduce
        carry_out(op + "imum" * propagates, magnitudes, source, result, dim, clear)

    reduce.__name__ = reduce.__qualname__ = name
    reduce.__doc__ = f"{summary} along `dim`, in `out`'s dtype. Without `clear`, `out` counts too."
    return reduce


reduce_sum = _reduction("reduce_sum", "add", "The sum")
"""The sum along `dim`, in `out`'s dtype. Without `clear`, `out` counts too."""
reduce_max = _reduction("reduce_max", "max", "The largest element")
"""The largest element along `dim`, in `out`'s dtype. Without `clear`, `out` counts too."""
reduce_min = _reduction("reduce_min", "min", "The smallest element")
"""The smallest element along `dim`, in `out`'s dtype. Without `clear`, `out` counts too."""
reduce_abssum = _reduction("reduce_abssum", "add", "The sum of magnitudes", magnitudes=True)
"""The sum of magnitudes along `dim`, in `out`'s dtype. Without `clear`, `out` counts too."""
reduce_absmax = _reduction("reduce_absmax", "max", "The largest magnitude", magnitudes=True)
"""The largest magnitude along `dim`, in `out`'s dtype. Without `clear`, `out` counts too."""
reduce_bitand = _reduction("reduce_bitand", "and", "The bitwise and")
"""The bitwise and along `dim`, in `out`'s dtype. Without `clear`, `out` counts too."""
reduce_bitor = _reduction("reduce_bitor", "or", "The bitwise or")
"""The bitwise or along `dim`, in `out`'s dtype. Without `clear`, `out` counts too."""
reduce_bitxor = _reduction("reduce_bitxor", "xor", "The bitwise exclusive or")
"""The bitwise exclusive or along `dim`, in `out`'s dtype. Without `clear`, `out` counts too."""

_BY_NAME = {
    "sum": reduce_sum,
    "abssum": reduce_abssum,
    "max": reduce_max,
    "absmax": reduce_absmax,
    "min": reduce_min,
    "bitand": reduce_bitand,
    "bitor": reduce_bitor,
    "bitxor": reduce_bitxor,
}


def reduce(
    buffer: Buffer,
    out: Buffer,
    reduce_type: str,
    dim: int,
    clear: bool,
    batch: int = 1,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """The reduction that `reduce_type` names, such as `T.reduce_sum` for "sum"."""
    if reduce_type not in _BY_NAME:
        raise ValueError(
            f"reduce_type is one of {', '.join(map(repr, _BY_NAME))}, not {reduce_type!r}"
        )
    _BY_NAME[reduce_type](buffer, out, dim, clear, batch, annotations=annotations)
