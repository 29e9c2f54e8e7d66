"""Functions that make vectors, take them apart, or insist on them."""

import operator
from collections.abc import Sequence
from typing import Any

from tegula._ir import dtypes
from tegula._ir.buffer import as_size
from tegula._ir.expr import (
    Expr,
    as_expr,
    binary,
    common_dtype,
    convert,
    dtype_of,
    lane_at,
    lanes_of,
)
from tegula.language._math import fma

_PAIRS = (dtypes.float16x2, dtypes.bfloat16x2, dtypes.float32x2)


def _vector_type(lane: dtypes.dtype, lanes: Any) -> dtypes.dtype:
    if lanes not in (1, *dtypes.LANES):
        raise ValueError(f"a vector has a static power of two of lanes, up to 64, not {lanes!r}")
    return lane._times(int(lanes))


def _position(lane: Any, count: int) -> int:
    position = as_size(lane, "a lane")
    if not isinstance(position, int):
        raise TypeError(f"a lane is chosen by a compile-time integer, not {lane!r}")
    if not 0 <= position < count:
        raise IndexError(f"lane {position} is out of bounds, as there are {count}")
    return position


def Broadcast(value: Any, lanes: int) -> Expr:
    """A vector that has a scalar in each of its lanes."""
    if dtype_of(value).lanes > 1:
        raise TypeError(f"T.Broadcast needs a scalar, not a {dtype_of(value)}")
    return convert(value, _vector_type(dtype_of(value), lanes))


def extract_lane(vector: Any, lane: int) -> Expr:
    """One lane of a vector."""
    if dtype_of(vector).lanes == 1:
        raise TypeError(f"T.extract_lane needs a vector, not a {dtype_of(vector)}")
    return lane_at(as_expr(vector), _position(lane, vector.dtype.lanes))


def Shuffle(vectors: Sequence[Any], indices: Sequence[int]) -> Expr:
    """The lanes at `indices`, of the vectors and scalars laid end to end."""
    lanes = [lane for vector in vectors for lane in lanes_of(as_expr(vector))]
    if len(kinds := {lane.dtype for lane in lanes}) != 1:
        raise TypeError(f"T.Shuffle needs lanes of one type, not {sorted(kinds)}")
    kind = _vector_type(kinds.pop(), len(indices))
    return kind(*(lanes[_position(index, len(lanes))] for index in indices))


def _pairs(name: str, *values: Any) -> list[Expr]:
    kinds = [dtype_of(value) for value in values]
    if len(set(kinds)) > 1 or kinds[0] not in _PAIRS:
        raise TypeError(
            f"T.{name} needs operands that are all one of {', '.join(_PAIRS)}, not "
            f"{', '.join(kinds)}"
        )
    return list(map(as_expr, values))


def add2(x: Any, y: Any) -> Expr:
    """x + y, for pairs of floats."""
    return binary("add", *_pairs("add2", x, y))


def sub2(x: Any, y: Any) -> Expr:
    """x - y, for pairs of floats."""
    return binary("sub", *_pairs("sub2", x, y))


def mul2(x: Any, y: Any) -> Expr:
    """x * y, for pairs of floats."""
    return binary("mul", *_pairs("mul2", x, y))


def fma2(x: Any, y: Any, z: Any) -> Expr:
    """x * y + z, rounded once, for pairs of floats."""
    return fma(*_pairs("fma2", x, y, z))


def max2(x: Any, y: Any) -> Expr:
    """The larger in each lane, for pairs of floats."""
    return binary("max", *_pairs("max2", x, y))


def min2(x: Any, y: Any) -> Expr:
    """The smaller in each lane, for pairs of floats."""
    return binary("min", *_pairs("min2", x, y))


def abs2(x: Any) -> Expr:
    """The magnitude of each lane, for a pair of floats."""
    return operator.abs(*_pairs("abs2", x))


def Ramp(base: Any, stride: Any, lanes: int) -> Expr:
    """The vector `base`, `base + stride` and so on. As an index, it picks an element for each."""
    base, stride = as_size(base, "a ramp's base"), as_size(stride, "a ramp's stride")
    kind = _vector_type(common_dtype(base, stride), lanes)
    return kind(*(base + stride * n if n else base for n in range(kind.lanes)))


def vectorlow(dtype: Any, vec: Any) -> Expr:
    """The first half of a vector's lanes."""
    return convert(Shuffle([vec], range(dtype_of(vec).lanes // 2)), dtypes.dtype(dtype))


def vectorhigh(dtype: Any, vec: Any) -> Expr:
    """The second half of a vector's lanes."""
    lanes = dtype_of(vec).lanes
    return convert(Shuffle([vec], range(lanes // 2, lanes)), dtypes.dtype(dtype))


def vectorcombine(dtype: Any, vec1: Any, vec2: Any) -> Expr:
    """The lanes of two vectors, end to end."""
    lanes = dtype_of(vec1).lanes + dtype_of(vec2).lanes
    return convert(Shuffle([vec1, vec2], range(lanes)), dtypes.dtype(dtype))
