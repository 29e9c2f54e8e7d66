"""Buffers that the IR does not have: each access becomes one to the buffer underneath.

They are the views of fragments, and the buffers that pack two 4-bit elements into a byte.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Hashable, Sequence
from typing import Any

from tegula._ir.buffer import Buffer, Element, Region, Size, Space, buffer_type, same_size
from tegula._ir.dtypes import bool_, dtype, uint8, uint32, uint64
from tegula._ir.expr import Expr, as_expr, convert, make, reinterpreted, select
from tegula._ir.indices import divide, is_multiple, reshaped
from tegula._ir.trace import kernel_trace, refuse
from tegula._mlir import ir

Shape = tuple[Size, ...]


def width_of(kind: dtype) -> int:
    """The bits that an element takes in memory."""
    return 8 if kind == bool_ else kind.bits


def _unsigned(kind: dtype) -> dtype:
    return dtype(f"uint{width_of(kind)}")


def _bits(value: Expr, word: dtype) -> Expr:
    return convert(
        value if value.dtype == bool_ else reinterpreted(value, _unsigned(value.dtype)), word
    )


def _from_bits(bits: Expr, kind: dtype) -> Expr:
    low = convert(bits, _unsigned(kind))
    return convert(low, kind) if kind == bool_ else reinterpreted(low, kind)


def _shift(op: str, bits: Expr, count: Size) -> Expr:
    return bits if same_size(count, 0) else make(op, [bits, convert(count, bits.dtype)])


def _word_for(kind: dtype) -> dtype:
    return uint64 if kind.bits > 32 else uint32


def _join(pieces: Sequence[Expr], kind: dtype) -> Expr:
    """The first piece has the lowest bits."""
    word, width = _word_for(kind), width_of(pieces[0].dtype)
    shifted = (_shift("shl", _bits(piece, word), n * width) for n, piece in enumerate(pieces))
    return _from_bits(functools.reduce(operator.or_, shifted), kind)


def _piece(whole: Expr, position: Size, kind: dtype) -> Expr:
    bits = _bits(whole, _word_for(whole.dtype))
    return _from_bits(_shift("shr", bits, position * width_of(kind)), kind)


def _atomic(kind: str, buffer: Buffer, indices: Sequence[Size], value: Any = None) -> Expr:
    """An atomic access that stands for a plain one, and so honours the safe value."""
    from tegula.language._atomics import emit_atomic

    old = emit_atomic(kind, buffer, indices, value)
    if not buffer._safe_value:
        return old
    tests = ((at >= 0) & (at < size) for at, size in zip(indices, buffer.shape, strict=True))
    return select(functools.reduce(operator.and_, tests), old, buffer.dtype(buffer._safe_value))


class Alias(Buffer):
    _is_direct = False

    def __init__(self, base: Buffer, shape: Shape, kind: dtype) -> None:
        super().__init__(base._value, shape, kind, base._space)
        self._base, self._root = base, base._root

    @property
    def name(self) -> str:
        return self._name or self._base.name

    def _christen(self, name: str) -> None:
        self._name = self._name or name
        self._base._christen(name)

    def _handle(self) -> ir.Value:
        raise refuse(f"this cannot take the {self!r}; T.copy it to a tile of a wider type first")

    def _guarded(self, indices: Sequence[Size], place: list[Size]) -> list[Size]:
        """`place` in the base, moved out of bounds wherever `indices` are out of this buffer's."""
        tests = []
        for dim, (index, size) in enumerate(zip(indices, self._static_shape, strict=True)):
            low, high = as_expr(index)._reach.certain
            if low < 0 or high >= size:
                position = self._position(index, dim)
                tests += [position >= 0, position < size]
        if not tests or not place:
            return place
        first = self._base._position(place[0], 0)
        return [select(functools.reduce(operator.and_, tests), first, -1), *place[1:]]


class Reshaped(Alias):
    """The same elements, in row-major order, under another static shape."""

    def _in_base(self, indices: Sequence[Size]) -> list[Size]:
        # The compiler cannot see this fault, since the element may well lie inside the base.
        if not kernel_trace(f"an access to '{self.name}'").is_inside("branch"):
            for dim, (index, size) in enumerate(zip(indices, self._static_shape, strict=True)):
                if isinstance(index, int) and not 0 <= index < size:
                    raise refuse(
                        f"index {index} is outside dimension {dim} of '{self.name}', which has "
                        f"{size} elements; enlarge the buffer or guard the access"
                    )
        place = reshaped(indices, self._static_shape, self._base._static_shape)
        return self._guarded(indices, place)

    def _load(self, indices: Sequence[Size]) -> ir.Value:
        return self._base._load(self._in_base(indices))

    def _store(self, indices: Sequence[Size], value: Any) -> None:
        self._base._store(self._in_base(indices), value)

    def _restart(self) -> Buffer:
        return self._base


class Joined(Alias):
    """Each element has the bits of one or more neighbours in a row of the base."""

    def __init__(self, base: Buffer, kind: dtype) -> None:
        self._count = width_of(kind) // width_of(base.dtype)
        super().__init__(base, (*base.shape[:-1], base.shape[-1] // self._count), kind)

    def _places(self, indices: Sequence[Size]) -> list[list[Size]]:
        *outer, last = indices
        first = last if self._count == 1 else last * self._count
        places = ([*outer, first + n if n else first] for n in range(self._count))
        return [self._guarded(indices, place) for place in places]

    def _load(self, indices: Sequence[Size]) -> ir.Value:
        pieces = [Element(self._base, place) for place in self._places(indices)]
        return _join(pieces, self.dtype).value()

    def _store(self, indices: Sequence[Size], value: Any) -> None:
        whole = convert(value, self.dtype)
        for position, place in enumerate(self._places(indices)):
            self._base._store(place, _piece(whole, position, self._base.dtype))


class Split(Alias):
    """Neighbours in a row share an element of the base, and the first has its lowest bits."""

    def __init__(self, base: Buffer, shape: Shape, kind: dtype) -> None:
        super().__init__(base, shape, kind)
        self._run = width_of(base.dtype) // width_of(kind)

    def _locate_piece(self, indices: Sequence[Size]) -> tuple[list[Size], Size]:
        whole, position = divide(indices[-1], self._run)
        return [*indices[:-1], whole], position

    def _set_safe_value(self, value: float) -> None:
        super()._set_safe_value(value)
        if self._space in ("global", "shared"):
            self._base._set_safe_value(self.dtype._code(self._safe_value) * 0x11)

    def _sharing_lesson(self) -> Hashable:
        """Says that the open parallel loop writes single halves of this buffer's bytes."""
        loop = kernel_trace(f"an access to '{self.name}'").parallel
        return loop and ("shared bytes", loop.line, self._root.name)

    def _load(self, indices: Sequence[Size]) -> ir.Value:
        place, position = self._locate_piece(indices)
        if self._sharing_lesson() in kernel_trace(f"a read of '{self.name}'").lessons:
            whole = _atomic("load", self._base, place)
        else:
            whole = Element(self._base, place)
        return _piece(whole, position, self.dtype).value()

    def _store(self, indices: Sequence[Size], value: Any) -> None:
        """Another iteration or thread may be writing the rest of the same element of the base."""
        trace, base = kernel_trace(f"a store to '{self.name}'"), self._base
        if self._space == "fragment":
            # The fragment must keep these pieces in registers of their own.
            raise trace.retrace_with(self._root._pieces_lesson, _unsigned(self.dtype))
        place, position = self._locate_piece(indices)
        word, width = _word_for(base.dtype), width_of(self.dtype)
        new = _shift("shl", _bits(convert(value, self.dtype), word), position * width)
        kept = ~_shift("shl", word((1 << width) - 1), position * width)
        if self._space == "local":
            old = _bits(Element(base, place), word)
            return base._store(place, _from_bits(old & kept | new, base.dtype))
        if trace.parallel and self._sharing_lesson() not in trace.lessons:
            raise trace.retrace_with(self._sharing_lesson(), True)
        _atomic("and", base, place, kept)
        _atomic("or", base, place, new)
        return None

    def _store_run(self, indices: Sequence[Size], values: Sequence[Expr]) -> None:
        if len(values) != self._run or not is_multiple(indices[-1], self._run):
            return super()._store_run(indices, values)
        whole = _join([convert(value, self.dtype) for value in values], self._base.dtype)
        return self._base._store(self._locate_piece(indices)[0], whole)

    def _repeated(self, value: Expr) -> Expr:
        """An element of the base that has `value` in every piece."""
        return _join([value] * self._run, self._base.dtype)


def underlying(region: Region) -> Region | None:
    """The same bits as a region of the base, if it is certainly made of whole elements of that."""
    buffer = region.buffer
    if not isinstance(buffer, Split) or region.steps[-1] != 1:
        return None
    start, extent, run = region.origin[-1], region.extents[-1], buffer._run
    reaches_the_end = same_size(start + extent, buffer.shape[-1])
    if not is_multiple(start, run) or not (reaches_the_end or is_multiple(extent, run)):
        return None
    return dataclasses.replace(
        region,
        buffer=buffer._base,
        origin=(*region.origin[:-1], divide(start, run)[0]),
        extents=(*region.extents[:-1], divide(extent, run)[0]),
    )


def alias_of(base: Buffer, shape: Shape, kind: dtype) -> Buffer:
    """The bits of a buffer of static shape, in row-major order."""
    result, (ours, theirs) = base, (width_of(kind), width_of(base.dtype))
    if kind != base.dtype:
        if not base.shape or base._static_shape[-1] * theirs % ours:
            result = Reshaped(base, (math.prod(base.shape),), base.dtype)
        *outer, last = result._static_shape
        if ours < theirs:
            result = Split(result, (*outer, last * theirs // ours), kind)
        else:
            result = Joined(result, kind)
    return result if result.shape == shape and result is not base else Reshaped(result, shape, kind)


def storage_of(
    shape: Shape, kind: dtype, strides: Shape | None = None
) -> tuple[Shape, dtype, Shape | None]:
    """The shape, type and strides that memory has for such a buffer: bytes, for a 4-bit type."""
    if kind.bits != 4:
        return shape, kind, strides
    halved = (*shape[-1:], *(strides or ())[:-1])
    if not shape or any(isinstance(size, int) and size % 2 for size in halved):
        raise ValueError(
            f"{kind} packs two elements into a byte, so the last size of {shape}, and any stride "
            "before the last, must be even"
        )
    if strides is not None:
        if not same_size(strides[-1], 1):
            raise ValueError(f"{kind} is packed, so its last stride must be 1, not {strides[-1]}")
        strides = (*(divide(stride, 2)[0] for stride in strides[:-1]), 1)
    return (*shape[:-1], divide(shape[-1], 2)[0]), uint8, strides


def memory_type(shape: Shape, kind: dtype, space: Space, strides: Shape | None = None) -> ir.Type:
    """The IR's type for a buffer in global or shared memory."""
    shape, kind, strides = storage_of(shape, kind, strides)
    return buffer_type(shape, kind, space, strides)


def presented(storage: Buffer, shape: Shape, kind: dtype) -> Buffer:
    """The buffer that a kernel sees, given one that follows `storage_of`."""
    return Split(storage, shape, kind) if kind.bits == 4 else storage


def buffer_over(
    value: ir.Value,
    shape: Shape,
    kind: dtype,
    space: Space,
    name: str | None = None,
    strides: Shape | None = None,
) -> Buffer:
    """The buffer that a kernel sees, given a value of its `memory_type`."""
    sizes, element, pitches = storage_of(shape, kind, strides)
    buffer = presented(Buffer(value, sizes, element, space, name, pitches), shape, kind)
    buffer._name, buffer._strides = name, strides
    return buffer
