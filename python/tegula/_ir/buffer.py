"""Buffers, and the elements and slices that indexing them gives."""

from __future__ import annotations

import abc
import dataclasses
import itertools
import math
import numbers
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Literal

from tegula._ir import scalar_ops
from tegula._ir.dtypes import dtype, int32, int64
from tegula._ir.expr import (
    UNBOUNDED,
    Emitted,
    Expr,
    as_expr,
    as_offset,
    as_stored,
    binary,
    common_dtype,
    convert,
    difference,
    dtype_of,
    exact,
    is_always_negative,
    is_long,
    is_scalar,
    lanes_of,
    linear_form,
    make,
    saturated,
    uses_parallel_index,
)
from tegula._ir.intervals import Reach, fits
from tegula._ir.limits import check_elements
from tegula._ir.trace import Scope, current_trace, element_type, kernel_trace, refuse
from tegula._ir.vector_indices import lane_keys
from tegula._mlir import ir
from tegula._mlir.dialects import _tile_ops_gen as tile

Size = int | Expr
Shape = tuple[Size, ...]
Space = Literal["global", "shared", "fragment", "local", "tmem"]

_SCOPES = {"shared": "shared.dyn", "fragment": "local.fragment", "tmem": "shared.tmem"}
#: Leaves room in int32 for the padding that a layout adds.
LONGEST_TILE = 2**30


def as_size(value: Any, what: str) -> Size:
    if isinstance(value, Expr) and value.op == "constant" and value.dtype._is_integer:
        value = value.operands[0]
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if not isinstance(value, Expr) or not dtype_of(value)._is_integer:
        raise TypeError(f"{what} must be an integer, not {value!r}")
    return value.snapshot()


def as_int32(value: Any, what: str) -> Expr:
    """For an operand that the hardware takes in 32 bits."""
    value = as_size(value, what)
    if isinstance(value, int) and not int32._holds(value):
        raise ValueError(f"{what} must fit int32, unlike {value}")
    return saturated(value)


def as_shape(shape: Any) -> tuple[Size, ...]:
    sizes = shape if isinstance(shape, Sequence) and not isinstance(shape, str) else (shape,)
    result = tuple(as_size(size, "a size") for size in sizes)
    if any(isinstance(size, int) and size < 0 for size in result):
        raise ValueError(f"the shape {result} has a negative size")
    check_elements([max((size for size in result if isinstance(size, int)), default=0)])
    return result


def same_size(first: Size, second: Size) -> bool:
    def terms(size: Size) -> dict[Hashable, int]:
        return {term: count for term, count in linear_form(size).items() if count}

    return terms(first) == terms(second)


def dense_strides(shape: Shape) -> Shape:
    """Those of a row-major buffer."""
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def shape_text(shape: Sequence[Size]) -> str:
    return "".join(f"{size}x" if isinstance(size, int) else "?x" for size in shape)


def check_storage(shape: Shape, kind: dtype, space: Space, strides: Shape | None = None) -> None:
    """Refuses a buffer whose rows memory cannot hold, in bytes or in lanes."""
    is_packed = kind._width < 8 and space in ("global", "shared")
    counts = (*shape[-1:], *(strides or ())[:-1])
    if is_packed and (not shape or any(isinstance(n, int) and n % 2 for n in counts)):
        raise ValueError(
            f"{kind} packs two elements into a byte, so the last size of {shape}, and any stride "
            "before the last, must be even"
        )
    if (is_packed or kind.lanes > 1) and strides and not same_size(strides[-1], 1):
        raise ValueError(f"{kind} is packed, so its last stride must be 1, not {strides[-1]}")


def buffer_type(shape: Shape, kind: dtype, space: Space, strides: Shape | None = None) -> ir.Type:
    check_storage(shape, kind, space, strides)
    check_elements(shape)
    body = f"{shape_text(shape)}{kind._mlir}"
    if space == "fragment":
        return ir.Type.parse(f"!tile.fragment<{body}>")
    if strides is not None:
        body += f", strided<[{shape_text(strides)[:-1].replace('x', ', ')}]>"
    return ir.Type.parse(
        f"memref<{body}>" if space == "global" else f"memref<{body}, #tile.{space}>"
    )


def _distance(start: Expr, stop: Expr, most: int | None = None) -> Expr:
    """`stop - start` without wrapping. It is at most `most` wherever it could exceed int32."""
    kind = common_dtype(start, stop)
    start, stop = convert(start, kind), convert(stop, kind)
    is_safe = not (start._may_wrap or stop._may_wrap) and fits(
        Reach.of_operation("sub", [stop._reach, start._reach], kind).certain, int32
    )
    if is_safe or (kind == int32 and same_size(start, 0)):
        return make("sub", [stop, start])
    # The difference is not negative, so it fits the unsigned type.
    bits = dtype(f"u{kind}")
    length = convert(make("sub", [make("max", [stop, start]), start]), bits)
    return convert(make("min", [length, bits(most or kind._values[-1])]), kind)


class _Length(Expr):
    """That of a slice. It compares as `stop - start` does, but saturates where that would wrap."""

    def __init__(self, plain: Expr, start: Expr, stop: Expr) -> None:
        super().__init__(plain.op, plain.operands, common_dtype(start, stop))
        self.ends, self._bounds, self._reach = (start, stop), UNBOUNDED, Reach.of_data(self.dtype)

    def _emit(self) -> ir.Value:
        return _distance(*self.ends).value()


def _limit(length: Size, extent: int) -> ir.Value:
    """Where a tile of `extent` elements meets the end of a slice of `length`."""
    if isinstance(length, int):
        return int32(min(length, extent)).value()
    ends = length.ends if isinstance(length, _Length) else (int32(0), exact(length))
    if ends[1].dtype not in (int32, int64):
        return saturated(length).value()
    return convert(_distance(*ends, extent), int32).value()


def _lanes_to_assign(value: Any) -> list[Expr]:
    """Those of a vector, or the elements of a slice that is as short as one."""
    if isinstance(value, Expr):
        return lanes_of(value.snapshot())
    lanes = next((n for n in range(2, 65) if isinstance(value, Region) and value.fits_lanes(n)), 0)
    if not lanes:
        return []
    trace, dims = current_trace("an assignment"), value.long_dims()
    # TileLang reads the elements where the slice is taken, and they may have changed since.
    if value.moment != (trace.scope, trace.memory_version):
        raise refuse(
            f"{value!r} was taken before a store or outside this loop or branch, so it cannot be "
            "assigned; take it here, or T.copy it to a private array first"
        )
    return [value.buffer._element(value.indices_at(dims, [n])) for n in range(lanes)]


class Named(abc.ABC):
    """What takes the name of the first variable that it is assigned to."""

    @abc.abstractmethod
    def _christen(self, name: str) -> None: ...


class _Tile:
    """What holds many elements, and so has no arithmetic of its own."""

    def _refuse_arithmetic(self, *_: Any) -> Any:
        raise TypeError(
            f"{self!r} has no arithmetic as a whole; compute with its elements in a loop, as in "
            "`for i, j in T.Parallel(m, n): x[i, j] *= 2`"
        )

    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = _refuse_arithmetic
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = _refuse_arithmetic
    __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __pow__ = _refuse_arithmetic
    __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __rpow__ = _refuse_arithmetic
    __neg__ = __abs__ = __invert__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_arithmetic

    def __matmul__(self, other: Any) -> Any:
        raise TypeError(f"{self!r} has no `@`; add a product to a fragment with T.gemm(A, B, C)")


class Buffer(_Tile, Named):
    """A tensor in global memory, or a tile in shared memory or registers."""

    #: Whether the IR has this very buffer, so that its tile operations can take it.
    _is_direct = True
    _is_viewable = True
    #: Whether it was allocated as `T.tfloat32`, which lets a gemm round its elements.
    _is_tf32 = False
    #: Indices count from the buffer's own first element, even in a view.
    elem_offset = 0
    #: TVM's method, which `language._pointers` supplies.
    access_ptr: ClassVar[Callable[..., Region]]

    def __init__(
        self,
        value: ir.Value,
        shape: tuple[Size, ...],
        kind: dtype,
        space: Space,
        name: str | None = None,
        strides: tuple[Size, ...] | None = None,
    ) -> None:
        self.shape, self.dtype = shape, kind
        self._value, self._space, self._name, self._strides = value, space, name, strides
        self._scope = current_trace("a buffer").scope
        self._safe_value: float = 0
        #: The buffer whose storage this one is a view of, or itself.
        self._root = self

    @classmethod
    def _allocate(cls, shape: tuple[Size, ...], kind: dtype, space: Space) -> Buffer:
        trace = kernel_trace(f"a {space} buffer")
        op = trace.emit(tile.AllocOp, buffer_type(shape, kind, space), space)
        buffer = cls(op.result, shape, kind, space)
        if space == "fragment":
            trace.fragments.append(buffer)
        return buffer

    @property
    def name(self) -> str:
        return self._name or self._root._name or f"<{self._space}>"

    @property
    def data(self) -> Buffer:
        """The storage, for `T.Tensor(shape, dtype, X.data)`."""
        return self

    @property
    def strides(self) -> Shape:
        """In elements."""
        return self._strides or dense_strides(self.shape)

    def scope(self) -> str:
        """TileLang's name for its memory. All shared memory is dynamic."""
        return _SCOPES.get(self._space, self._space)

    @property
    def _static_shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.shape))

    def _christen(self, name: str) -> None:
        if self._name is None:
            self._name = name
            if self._space != "global" and self._root is self:
                self._value.owner.attributes["name"] = ir.StringAttr.get(name)
            self._root._christen(name)

    def _handle(self) -> ir.Value:
        if not self._scope.is_open:
            raise refuse(
                f"'{self.name}' was allocated in a loop, branch or kernel that has ended; "
                "allocate it outside"
            )
        return self._value

    def _set_safe_value(self, value: float) -> None:
        self._safe_value = self.dtype._nearest(value)

    def _fill(self) -> ir.Attribute | None:
        return scalar_ops.attribute(self._safe_value, self.dtype) if self._safe_value else None

    def _position(self, index: Size, dim: int) -> Expr:
        """An index as int32 or int64, with no bit lost on the way that could matter."""
        size, index = self.shape[dim], as_expr(index)
        if is_long(size):
            return as_offset(index)
        if index.dtype.bits < 32:
            return convert(index, int32)
        # Wrapping could bring an index back into a tensor that its author has run far past.
        is_guarded = self._space == "global" and isinstance(size, int)
        is_far = is_guarded and not fits(index._reach.likely, int32)
        index = exact(index, may_wrap_last=not is_far)
        return index if index.dtype == int32 else convert(index, int64)

    def _coordinates(self, indices: Sequence[Size]) -> list[ir.Value]:
        dims = range(len(self.shape))
        return [
            self._position(index, dim).value() for index, dim in zip(indices, dims, strict=True)
        ]

    def _from_start(self, index: Any, dim: int) -> Size:
        index = as_size(index, f"an index of '{self.name}'")
        return self.shape[dim] + index if is_always_negative(index) else index

    def _slice(self, key: Any, dim: int) -> tuple[Size, Size, int]:
        if not isinstance(key, slice):
            return self._from_start(key, dim), 1, 1
        step = as_size(1 if key.step is None else key.step, "a slice's step")
        if not isinstance(step, int) or step == 0:
            raise ValueError(f"a slice of '{self.name}' needs a static step other than zero")
        first, end = (0, self.shape[dim]) if step > 0 else (self.shape[dim] - 1, -1)
        start = first if key.start is None else self._from_start(key.start, dim)
        stop = end if key.stop is None else self._from_start(key.stop, dim)
        low, high = (start, stop) if step > 0 else (stop, start)
        length = difference(high, low)
        if isinstance(length, int):
            check_elements([length])
            return start, max(-(-length // abs(step)), 0), step
        # In `r : r + n`, the length is known even where the end would wrap.
        if getattr(high, "op", None) == "add" and same_size(as_expr(high).operands[0], low):
            low, high = 0, as_expr(high).operands[1]
        length = _Length(length, self._position(low, dim), self._position(high, dim))
        return start, length if abs(step) == 1 else binary("ceildiv", length, abs(step)), step

    def _locate(self, key: Any) -> Region | list[Size]:
        keys = key if isinstance(key, tuple) else (key,)
        is_slice = any(isinstance(each, slice) for each in keys)
        if len(keys) > len(self.shape) or (len(keys) < len(self.shape) and not is_slice):
            raise ValueError(
                f"'{self.name}' has shape {self.shape}, so it takes {len(self.shape)} indices, "
                f"not {len(keys)}"
            )
        if not is_slice:
            return [self._from_start(index, dim) for dim, index in enumerate(keys)]
        keys += (slice(None),) * (len(self.shape) - len(keys))
        origin, extents, steps = zip(*map(self._slice, keys, range(len(keys))), strict=True)
        trace = current_trace("a slice")
        return Region(self, origin, extents, steps, moment=(trace.scope, trace.memory_version))

    def __getitem__(self, key: Any) -> Any:
        if keys := lane_keys(key, self.shape, self.dtype):
            return self.dtype._times(len(keys))(*map(self.__getitem__, keys))
        place = self._locate(key)
        return place if isinstance(place, Region) else self._element(place)

    def __setitem__(self, key: Any, value: Any) -> None:
        if keys := lane_keys(key, self.shape, self.dtype):
            lanes = lanes_of(convert(value, self.dtype._times(len(keys))))
            for each, lane in zip(keys, lanes, strict=True):
                self[each] = lane
        elif not isinstance(place := self._locate(key), Region):
            self._store(place, value)
        elif (lanes := _lanes_to_assign(value)) and place.fits_lanes(len(lanes)):
            for n, lane in enumerate(lanes):
                self._store(place.indices_at(place.long_dims(), [n]), lane)
        else:
            raise TypeError(f"cannot assign to a slice of '{self.name}'; use T.copy or T.fill")

    def _element(self, indices: Sequence[Size]) -> Element:
        return Element(self, indices)

    def _load(self, indices: Sequence[Size]) -> ir.Value:
        trace, coordinates = kernel_trace(f"a read of '{self.name}'"), self._coordinates(indices)
        return trace.emit(tile.LoadOp, self._handle(), coordinates, fill=self._fill()).result

    def _restart(self) -> Buffer:
        """Called before all of it is filled. Gives the buffer to fill in its place, or itself."""
        return self

    def _stored(self, value: Any) -> Expr:
        if isinstance(value, Expr) and self.dtype._is_integer:
            value = as_stored(value.snapshot(), self.dtype)
        return convert(value, self.dtype)

    def _store(self, indices: Sequence[Size], value: Any) -> None:
        trace = kernel_trace(f"a store to '{self.name}'")
        if self._space == "local" and trace.parallel and self._outlives_iteration(trace.scopes):
            trace.carries_variables = True
            if any(map(uses_parallel_index, indices)):
                raise refuse(
                    f"each thread has its own '{self.name}', so T.Parallel would fill only part "
                    "of it; make it a fragment, or use a serial loop"
                )
        stored = self._stored(value).value()
        trace.emit(tile.StoreOp, stored, self._handle(), self._coordinates(indices))
        trace.memory_version += 1

    def _outlives_iteration(self, scopes: list[Scope]) -> bool:
        outside = itertools.takewhile(lambda scope: scope.kind != "parallel", scopes)
        return self._root._scope in outside

    def __iter__(self) -> Any:
        raise TypeError(f"cannot iterate over '{self.name}'; loop over its indices")

    def __bool__(self) -> bool:
        raise TypeError(f"'{self.name}' is a buffer and has no truth value; test an element")

    def __eq__(self, other: object) -> bool:
        if is_scalar(other):
            raise TypeError(f"'{self.name}' is a buffer, not a number; compare an element")
        return self is other

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"{self._space} buffer '{self.name}' of shape {self.shape} and type {self.dtype}"


class Element(Emitted):
    """What `buffer[i, j]` held when it was read. Tile operations take it as a point."""

    def __init__(self, buffer: Buffer, indices: Sequence[Size]) -> None:
        trace = kernel_trace(f"a read of '{buffer.name}'")
        super().__init__(self._read(buffer, indices), buffer.dtype)
        self.buffer, self.indices, self._version = buffer, tuple(indices), trace.memory_version
        #: Once a name holds it, it is a copy, through which the buffer cannot be changed.
        self._is_named = False

    def _read(self, buffer: Buffer, indices: Sequence[Size]) -> ir.Value:
        return buffer._load(indices)

    def key(self) -> Hashable:
        indices = (frozenset(linear_form(index).items()) for index in self.indices)
        return (id(self.buffer), self._version, id(self._emitted and self._emitted[1]), *indices)


class Variable(Expr):
    """A place that its bare name reads and assignment writes: `T.alloc_var`, or a `T.Ref`."""

    def __init__(self, buffer: Buffer, indices: Sequence[Size] = ()) -> None:
        super().__init__("variable", (), buffer.dtype)
        self.buffer, self.indices = buffer, indices

    def snapshot(self) -> Expr:
        return self.buffer._element(self.indices)

    def value(self) -> ir.Value:
        return self.snapshot().value()

    def _is_available(self) -> bool:
        return self.buffer._scope.is_open

    def store(self, value: Any) -> None:
        self.buffer._store(self.indices, value)

    def __repr__(self) -> str:
        return f"the variable '{self.buffer.name}'"


@dataclasses.dataclass(frozen=True, eq=False)
class Region(_Tile):
    """A slice of a buffer, with an origin, an extent and a step for each of its dimensions."""

    buffer: Buffer
    origin: tuple[Size, ...]
    extents: tuple[Size, ...]
    steps: tuple[int, ...]
    is_writable: bool = True
    #: The scope in which it was taken, and the version of memory at that time.
    moment: tuple[Scope, int] | None = None

    @classmethod
    def written(cls, tile: Any, what: str) -> Region:
        region = cls.of(tile, what)
        if not region.is_writable:
            raise ValueError(
                f"{what} is a read-only region of '{region.buffer.name}'; describe it with the "
                "access type 'w' or 'rw'"
            )
        return region

    @classmethod
    def of(cls, tile: Any, what: str) -> Region:
        if isinstance(tile, Region):
            return tile
        if isinstance(tile, Buffer):
            rank = len(tile.shape)
            return cls(tile, (0,) * rank, tile.shape, (1,) * rank)
        if hasattr(tile, "_fail"):
            tile._fail()
        raise TypeError(f"{what} must be a buffer or a slice of one, not {tile!r}")

    @classmethod
    def at(cls, point: Any) -> Region:
        """The one element of an `Element` or a `Variable`."""
        ones = (1,) * len(point.indices)
        return cls(point.buffer, tuple(point.indices), ones, ones)

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.extents

    @property
    def dtype(self) -> dtype:
        return self.buffer.dtype

    def __getitem__(self, *_: Any) -> Any:
        raise TypeError(f"{self!r} cannot be indexed; index '{self.buffer.name}' itself")

    __setitem__ = __getitem__

    def __bool__(self) -> bool:
        raise TypeError(f"{self!r} has no truth value; use T.any_of or T.all_of")

    def __eq__(self, other: object) -> bool:
        raise TypeError(f"{self!r} cannot be compared; compare its elements")

    @property
    def is_whole(self) -> bool:
        sizes = (0,) * len(self.origin) + self.buffer.shape
        return set(self.steps) <= {1} and all(map(same_size, self.origin + self.extents, sizes))

    def long_dims(self) -> list[int]:
        return [dim for dim, extent in enumerate(self.extents) if not same_size(extent, 1)]

    def fits_lanes(self, lanes: int) -> bool:
        """Whether it is a row or a column with an element for each lane of a vector."""
        dims = self.long_dims()
        return len(dims) == 1 and same_size(self.extents[dims[0]], lanes)

    def indices_at(self, dims: Sequence[int], position: Sequence[Size]) -> list[Size]:
        indices = list(self.origin)
        for dim, offset in zip(dims, position, strict=True):
            distance = offset if self.steps[dim] == 1 else offset * self.steps[dim]
            indices[dim] = distance if same_size(indices[dim], 0) else indices[dim] + distance
        return indices

    def is_tile(self, dims: Sequence[int], shape: Sequence[Size]) -> bool:
        """Whether the IR's tile operations can take it. They count its positions in int32."""
        for dim, extent in zip(dims, shape, strict=True):
            if not isinstance(extent, int) or extent > LONGEST_TILE:
                return False
            start, span = self.origin[dim], (extent - 1) * self.steps[dim]
            crosses = isinstance(start, int) and int32._holds(start) != int32._holds(start + span)
            if crosses or not int32._holds(span):
                return False
        return self.buffer._is_direct

    def handle(self, dims: Sequence[int], shape: Sequence[int]) -> ir.Value:
        """A tile of `shape` along `dims`, bounded by this region's ends where those come first."""
        buffer = self.buffer
        current_trace("a slice").memory_version += 1
        steps = [self.steps[dim] for dim in dims]
        limits = [self.extents[dim] for dim in dims]
        is_bounded = any(
            not isinstance(limit, int) or limit < extent
            for limit, extent in zip(limits, shape, strict=True)
        )
        is_whole = len(dims) == len(buffer.shape) and all(
            same_size(start, 0) and same_size(extent, size) and step == 1
            for start, extent, size, step in zip(
                self.origin, shape, buffer.shape, steps, strict=True
            )
        )
        if is_whole and not is_bounded:
            return buffer._handle()
        check_elements(shape)
        return (
            kernel_trace("a slice")
            .emit(
                tile.SliceOp,
                ir.Type.parse(f"!tile.region<{shape_text(shape)}{element_type(buffer.dtype)}>"),
                buffer._handle(),
                buffer._coordinates(self.origin),
                list(dims),
                list(map(_limit, limits, shape)) if is_bounded else [],
                steps=steps if any(step != 1 for step in steps) else None,
            )
            .result
        )

    def pointer(self, length: int = 1) -> ir.Value:
        """A slice of `length` neighbours in a row from its start, whatever its own extents are."""
        buffer, dims = self.buffer, range(len(self.origin))[-1:]
        kind = ir.Type.parse(f"!tile.region<{f'{length}x' * len(dims)}{element_type(self.dtype)}>")
        operands = buffer._handle(), buffer._coordinates(self.origin), list(dims)
        return kernel_trace("a pointer").emit(tile.SliceOp, kind, *operands, []).result

    def __repr__(self) -> str:
        return f"a slice of '{self.buffer.name}' of shape {self.extents}"


def first_element(place: Any) -> Any:
    """Where a point is wanted, a buffer or a slice stands for its start."""
    if not isinstance(place, Buffer | Region):
        return place
    region = Region.of(place, "")
    return Element(region.buffer, region.origin)
