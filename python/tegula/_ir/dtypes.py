"""Element types, and their counterparts in NumPy and torch."""

from __future__ import annotations

import functools
import math
import numbers
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal

if TYPE_CHECKING:
    from tegula._ir.expr import Expr

Kind = Literal["bool", "int", "uint", "float"]

_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
#: The types that the IR knows only as bytes, and those in which arithmetic on them is done.
_CODED = {"int4": "int8", "uint4": "uint8", "float4_e2m1fn": "float16", "float8_e8m0fnu": "float32"}
#: The largest values of the types that a conversion never overflows.
_SATURATING = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0}
_SATURATING |= {"float8_e4m3fnuz": 240.0, "float8_e5m2fnuz": 57344.0}
#: Of every float type. Importing ml_dtypes to ask would take longer than compiling a kernel.
_LARGEST = {**_SATURATING, "float4_e2m1fn": _E2M1[-1], "float8_e8m0fnu": 2.0**127}
_LARGEST |= {"float16": 65504.0, "bfloat16": (2 - 2**-7) * 2.0**127}
_LARGEST |= {"float32": (2 - 2**-23) * 2.0**127, "float64": sys.float_info.max}
_PACKED_IN_TORCH = {"int4": "int8", "uint4": "uint8", "float4_e2m1fn": "float4_e2m1fn_x2"}


class dtype(str):
    """An element type. It equals its name, and calling it converts a value.

    `dtype(x)` takes a name, a torch or NumPy type, or Python's `int`, `float` or `bool`.
    """

    kind: Kind
    bits: int
    _mlir: str
    _known: ClassVar[dict[str, dtype]] = {}
    #: What calling one does. `expr`, which is built on this module, supplies it.
    _cast: ClassVar[Callable[[Any, dtype], Expr]]
    #: What calling one without a value does, which `placeholders` supplies.
    _declare: ClassVar[Callable[[dtype], Expr]]

    def __new__(cls, value: Any) -> dtype:
        if isinstance(value, dtype) and value is not tfloat32:
            return value
        name = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
        if name not in cls._known:
            names = ", ".join(dict.fromkeys(cls._known.values()))
            raise TypeError(f"{value!r} is not a dtype; the dtypes are {names}")
        return cls._known[name]

    def __call__(self, value: Any = ...) -> Expr:
        if value is ...:
            return dtype._declare(dtype(self))
        return dtype._cast(value, dtype(self))

    def __repr__(self) -> str:
        return f"T.{self}"

    def as_torch(self) -> Any:
        """For a 4-bit type, that of a tensor which packs two elements into each of its own."""
        import torch

        return getattr(torch, _PACKED_IN_TORCH.get(self, dtype(self)))

    def as_numpy(self) -> Any:
        import numpy as np

        if (name := str(dtype(self))) in np.sctypeDict:
            return np.dtype(name)
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, self))

    @property
    def bytes(self) -> int:
        return (self.bits + 7) // 8

    @property
    def _is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def _is_coded(self) -> bool:
        return self in _CODED

    @property
    def _computed(self) -> dtype:
        return dtype(_CODED.get(self, self))

    def _code(self, value: float) -> int:
        """The bits that stand for a static number in a coded type."""
        if self._is_integer:
            return int(value) & 15
        magnitude = abs(value)
        if self == "float4_e2m1fn":
            magnitude = magnitude if magnitude < 6 else 6
            code = min(range(8), key=lambda each: (abs(_E2M1[each] - magnitude), each % 2))
            return code | 8 * (math.copysign(1, value) < 0)
        if math.isnan(value):
            return 255
        fraction, exponent = math.frexp(min(max(magnitude, 2.0**-127), 2.0**127))
        return exponent + 127 - (fraction == 0.5)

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
        return 2.0**-127 if self == "float8_e8m0fnu" else -_LARGEST[self], _LARGEST[self]

    def _holds(self, value: int) -> bool:
        """Whether this integer type can represent `value`."""
        values = self._values
        return values.start <= value < values.stop

    def _nearest(self, value: Any) -> int | float:
        """A static number, converted as the device would. Floats are rounded when emitted."""
        if self.kind == "bool":
            return bool(value)
        if self == "float4_e2m1fn":
            return math.copysign(_E2M1[self._code(value) & 7], value)
        if self == "float8_e8m0fnu":
            return math.nan if math.isnan(value) else 2.0 ** (self._code(value) - 127)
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
    defined.kind, defined.bits, defined._mlir = kind, bits, mlir
    dtype._known.update(dict.fromkeys((name, *aliases), defined))
    return defined


bool_ = _define("bool", "bool", 1, "i1", "bool_")
"""True or false."""
int4 = _define("int4", "int", 4, "ui8")
"""A signed 4-bit integer, packed two to a byte in memory."""
int8 = _define("int8", "int", 8, "i8")
"""A signed 8-bit integer."""
int16 = _define("int16", "int", 16, "i16")
"""A signed 16-bit integer."""
int32 = _define("int32", "int", 32, "i32", "int")
"""A signed 32-bit integer."""
int64 = _define("int64", "int", 64, "i64")
"""A signed 64-bit integer."""
uint4 = _define("uint4", "uint", 4, "ui8")
"""An unsigned 4-bit integer, packed two to a byte in memory."""
uint8 = _define("uint8", "uint", 8, "ui8")
"""An unsigned 8-bit integer."""
uint16 = _define("uint16", "uint", 16, "ui16")
"""An unsigned 16-bit integer."""
uint32 = _define("uint32", "uint", 32, "ui32", "uint")
"""An unsigned 32-bit integer."""
uint64 = _define("uint64", "uint", 64, "ui64")
"""An unsigned 64-bit integer."""
float4_e2m1fn = _define("float4_e2m1fn", "float", 4, "ui8", "float4_e2m1fn_x2")
"""A 4-bit float that reaches 6, packed two to a byte in memory."""
float8_e8m0fnu = _define("float8_e8m0fnu", "float", 8, "ui8")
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
vars(tfloat32).update(vars(float32))


def promote(first: dtype, second: dtype) -> dtype:
    """The type in which an operation on two values is carried out."""
    if first._is_coded or second._is_coded:
        if {first, second} == {float4_e2m1fn, bfloat16}:
            return bfloat16
        first, second = first._computed, second._computed
    floats = [each for each in (first, second) if each.kind == "float"]
    if floats:
        widest = max(floats, key=lambda each: each.bits)
        is_ambiguous = any(each.bits == widest.bits and each != widest for each in floats)
        return float32 if is_ambiguous else widest
    return max(first, second, key=lambda each: (each.bits, each.kind == "uint"))
