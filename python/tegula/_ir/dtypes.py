"""Element types, and their counterparts in NumPy and torch."""

from __future__ import annotations

import functools
import math
import numbers
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

if TYPE_CHECKING:
    from tegula._ir.expr import Expr

Kind = Literal["bool", "int", "uint", "float"]

_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
#: The types that are only for storage, and those in which arithmetic on them is done.
_COMPUTED = {"int4": "int8", "uint4": "uint8"}
_COMPUTED |= {"float4_e2m1fn": "float16", "float8_e8m0fnu": "float32"}
LANES = (2, 4, 8, 16, 32, 64)
#: The largest values of the types that a conversion never overflows.
_SATURATING = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0}
_SATURATING |= {"float8_e4m3fnuz": 240.0, "float8_e5m2fnuz": 57344.0}
#: Of every float type. Importing ml_dtypes to ask would take longer than compiling a kernel.
_LARGEST = {**_SATURATING, "float4_e2m1fn": _E2M1[-1], "float8_e8m0fnu": 2.0**127}
_LARGEST |= {"float16": 65504.0, "bfloat16": (2 - 2**-7) * 2.0**127}
_LARGEST |= {"float32": (2 - 2**-23) * 2.0**127, "float64": sys.float_info.max}
_PACKED_IN_TORCH = {"int4": "int8", "uint4": "uint8", "float4_e2m1fn": "float4_e2m1fn_x2"}


class Packing(NamedTuple):
    """So many of a tensor's elements lie in so many items of a row of the array that holds it."""

    elements: int
    items: int


class dtype(str):
    """An element type. It equals its name, and calling it converts a value.

    `dtype(x)` takes a name, a torch or NumPy type, or Python's `int`, `float` or `bool`.
    A vector type such as `float16x2` has several `lanes`, and the `kind` and `bits` of one.
    """

    kind: Kind
    bits: int
    lanes: int = 1
    #: The type of each lane, which for a scalar is the type itself.
    _lane: dtype
    _mlir: str
    #: As a plain string.
    _name: str
    _known: ClassVar[dict[str, dtype]] = {}
    #: What calling one does. `expr`, which is built on this module, supplies these.
    _cast: ClassVar[Callable[[Any, dtype], Expr]]
    _from_lanes: ClassVar[Callable[[tuple[Any, ...], dtype], Expr]]
    #: What calling one without a value does, which `placeholders` supplies.
    _declare: ClassVar[Callable[[dtype], Expr]]

    def __new__(cls, value: Any) -> dtype:
        if isinstance(value, dtype) and value is not tfloat32:
            return value
        name = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
        if name in cls._known:
            return cls._known[name]
        if is_vector_name(name):
            lane, _, lanes = name.rpartition("x")
            return cls._known[lane]._times(int(lanes))
        names = ", ".join(dict.fromkeys(cls._known.values()))
        raise TypeError(
            f"{value!r} is not a dtype; the dtypes are {names}, and vectors such as float16x2"
        )

    def __call__(self, value: Any = ..., *more: Any) -> Expr:
        """A vector type also takes a value for each lane."""
        if value is ...:
            return dtype._declare(dtype(self))
        return dtype._from_lanes((value, *more), self) if more else dtype._cast(value, dtype(self))

    def __repr__(self) -> str:
        return f"T.{self}"

    def as_torch(self) -> Any:
        """That of a tensor which holds it: a vector's lanes, or two 4-bit elements in each item."""
        import torch

        return getattr(torch, _PACKED_IN_TORCH.get(self._lane, self._lane))

    def as_numpy(self) -> Any:
        import numpy as np

        if (name := str(self._lane)) in np.sctypeDict:
            return np.dtype(name)
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))

    @property
    def bytes(self) -> int:
        return (self._width + 7) // 8

    @property
    def itemsize(self) -> int:
        return self.bytes

    @property
    def _width(self) -> int:
        """The bits that an element takes in memory."""
        return (8 if self.kind == "bool" else self.bits) * self.lanes

    @property
    def _packing(self) -> Packing:
        return Packing(2 if self.bits == 4 else 1, self.lanes)

    def _times(self, lanes: int) -> dtype:
        """The type with so many lanes like its own."""
        return self._lane if lanes == 1 else _vector(self._lane, lanes)

    @property
    def _is_integer(self) -> bool:
        """Whether it is a scalar integer."""
        return self.kind in ("int", "uint") and self.lanes == 1

    @property
    def _is_storage_only(self) -> bool:
        return self._lane in _COMPUTED

    @property
    def _computed(self) -> dtype:
        name = _COMPUTED.get(self._lane)
        return dtype(name)._times(self.lanes) if name else dtype(self)

    @functools.cached_property
    def _values(self) -> range:
        """Of an integer type."""
        lowest = -(1 << self.bits - 1) if self.kind == "int" else 0
        return range(lowest, lowest + (1 << self.bits))

    @property
    def _limits(self) -> tuple[int | float, int | float]:
        """The least and the greatest finite value."""
        if self.kind != "float":
            return self._values[0], self._values[-1]
        largest = _LARGEST[self._lane]
        return 2.0**-127 if self._lane == "float8_e8m0fnu" else -largest, largest

    def _holds(self, value: int) -> bool:
        """Whether this integer type can represent `value`."""
        values = self._values
        return values.start <= value < values.stop

    def _nearest(self, value: Any) -> int | float:
        """A static number, converted as the device would. Floats are rounded when emitted."""
        if self.lanes > 1:
            return self._lane._nearest(value)
        if self.kind == "bool":
            return bool(value)
        if self == "float4_e2m1fn":
            magnitude = abs(value) if abs(value) < 6 else 6
            code = min(range(8), key=lambda each: (abs(_E2M1[each] - magnitude), each % 2))
            return math.copysign(_E2M1[code], value)
        if self == "float8_e8m0fnu":
            fraction, exponent = math.frexp(min(max(abs(value), 2.0**-127), 2.0**127))
            return math.nan if math.isnan(value) else 2.0 ** (exponent - (fraction == 0.5))
        if self.kind == "float":
            largest = _SATURATING.get(self, math.inf)
            return math.copysign(largest, value) if abs(value) > largest else float(value)
        if not math.isfinite(value):
            raise ValueError(f"{self} cannot hold {value}; use T.max_value or T.min_value")
        lowest = self._values.start
        if not isinstance(value, numbers.Integral):
            return min(max(int(value), lowest), self._values[-1])
        return (int(value) - lowest) % (1 << self.bits) + lowest


def _define(name: str, kind: Kind, bits: int, mlir: str, *aliases: str) -> dtype:
    defined = str.__new__(dtype, name)
    defined.kind, defined.bits, defined._mlir, defined._lane = kind, bits, mlir, defined
    defined._name = name
    dtype._known.update(dict.fromkeys((name, *aliases), defined))
    return defined


def is_vector_name(name: str) -> bool:
    lane, _, lanes = name.rpartition("x")
    return lane in dtype._known and lanes in map(str, LANES)


@functools.cache
def _vector(lane: dtype, lanes: int) -> dtype:
    vector = str.__new__(dtype, f"{lane}x{lanes}")
    vector.kind, vector.bits, vector.lanes, vector._lane = lane.kind, lane.bits, lanes, lane
    vector._mlir, vector._name = f"vector<{lanes}x{lane._mlir}>", f"{lane}x{lanes}"
    return vector


bool_ = _define("bool", "bool", 1, "i1", "bool_")
"""True or false."""
int4 = _define("int4", "int", 4, "i4")
"""A signed 4-bit integer, packed two to a byte in memory."""
int8 = _define("int8", "int", 8, "i8")
"""A signed 8-bit integer."""
int16 = _define("int16", "int", 16, "i16")
"""A signed 16-bit integer."""
int32 = _define("int32", "int", 32, "i32", "int")
"""A signed 32-bit integer."""
int64 = _define("int64", "int", 64, "i64")
"""A signed 64-bit integer."""
uint4 = _define("uint4", "uint", 4, "ui4")
"""An unsigned 4-bit integer, packed two to a byte in memory."""
uint8 = _define("uint8", "uint", 8, "ui8")
"""An unsigned 8-bit integer."""
uint16 = _define("uint16", "uint", 16, "ui16")
"""An unsigned 16-bit integer."""
uint32 = _define("uint32", "uint", 32, "ui32", "uint")
"""An unsigned 32-bit integer."""
uint64 = _define("uint64", "uint", 64, "ui64")
"""An unsigned 64-bit integer."""
float4_e2m1fn = _define("float4_e2m1fn", "float", 4, "f4E2M1FN", "float4_e2m1fn_x2")
"""A 4-bit float that reaches 6, packed two to a byte in memory."""
float8_e8m0fnu = _define("float8_e8m0fnu", "float", 8, "f8E8M0FNU")
"""A power of two in 8 bits, for scales. A conversion to it rounds up."""
float8_e4m3fn = _define("float8_e4m3fn", "float", 8, "f8E4M3FN", "float8_e4m3")
"""An 8-bit float that reaches 448, with no infinity."""
float8_e5m2 = _define("float8_e5m2", "float", 8, "f8E5M2")
"""An 8-bit float that reaches 57344."""
float8_e4m3fnuz = _define("float8_e4m3fnuz", "float", 8, "f8E4M3FNUZ")
"""AMD's 8-bit float that reaches 240, with no infinity or negative zero."""
float8_e5m2fnuz = _define("float8_e5m2fnuz", "float", 8, "f8E5M2FNUZ")
"""AMD's 8-bit float that reaches 57344, with no infinity or negative zero."""
float16 = _define("float16", "float", 16, "f16")
"""IEEE half precision."""
bfloat16 = _define("bfloat16", "float", 16, "bf16")
"""A 16-bit float with the range of float32."""
float32 = _define("float32", "float", 32, "f32", "float", "tfloat32")
"""IEEE single precision."""
float64 = _define("float64", "float", 64, "f64")
"""IEEE double precision."""
tfloat32 = str.__new__(dtype, "tfloat32")
"""`T.float32`, but `T.gemm` multiplies a tile that is allocated with it as TF32."""
vars(tfloat32).update(vars(float32), _name="tfloat32")
float16x2 = float16._times(2)
"""Two float16 lanes."""
bfloat16x2 = bfloat16._times(2)
"""Two bfloat16 lanes."""
float32x2 = float32._times(2)
"""Two float32 lanes."""
float32x4 = float32._times(4)
"""Four float32 lanes."""
int8x4 = int8._times(4)
"""Four int8 lanes."""


def common_lanes(first: dtype, second: dtype) -> int:
    """A scalar counts for every lane of a vector."""
    if first.lanes != second.lanes and min(first.lanes, second.lanes) > 1:
        raise TypeError(f"{first} and {second} have different numbers of lanes")
    return max(first.lanes, second.lanes)


def promote(first: dtype, second: dtype) -> dtype:
    """The type in which an operation on two values is carried out."""
    if (lanes := common_lanes(first, second)) > 1:
        return promote(first._lane, second._lane)._times(lanes)
    if first._is_storage_only or second._is_storage_only:
        if {first, second} == {float4_e2m1fn, bfloat16}:
            return bfloat16
        first, second = first._computed, second._computed
    floats = [each for each in (first, second) if each.kind == "float"]
    if floats:
        widest = max(floats, key=lambda each: each.bits)
        is_ambiguous = any(each.bits == widest.bits and each != widest for each in floats)
        return float32 if is_ambiguous else widest
    return max(first, second, key=lambda each: (each.bits, each.kind == "uint"))
