"""Conversions to and from the types that the IR knows only as bytes.

A value of such a type is its code, in the low bits of a byte whose other bits are zero.
"""

import functools

from tegula._ir.dtypes import (
    dtype,
    float4_e2m1fn,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    int4,
    int8,
    int32,
    int64,
    uint8,
    uint16,
)
from tegula._ir.expr import Expr, binary, convert, make, reinterpreted, select

#: For each float: the integer of its width, the bits of its mantissa and its exponent's bias.
_FORMATS = {float32: (int32, 23, 127), float64: (int64, 52, 1023)}


def decode(value: Expr) -> Expr:
    """The same number in the type that arithmetic on it uses."""
    code = reinterpreted(value, uint8)
    if value.dtype == float4_e2m1fn:
        # It is the top of a float16 whose exponent lacks its three high bits.
        half = convert((code & 7) << 9 | (code & 8) << 12, uint16)
        return reinterpreted(half, float16) * float16(2**14)
    if value.dtype == float8_e8m0fnu:
        # The smallest is a subnormal float32, and the last code is NaN.
        is_special = (code == 0) | (code == 255)
        return reinterpreted(code << 23 | select(is_special, 1 << 22, 0), float32)
    if value.dtype == int4:
        high = make("shl", [reinterpreted(value, int8), int8(4)])
        return make("shr", [high, int8(4)])
    return code


def _e2m1(value: Expr) -> Expr:
    """The steps are 1/2 below 2, then 1, then 2, so the code is the least of three lines."""
    integer, mantissa, _ = _FORMATS[value.dtype]
    real, magnitude = value.dtype, abs(value)
    # Adding a number whose last place is 1 lets the adder do the rounding.
    magic = 2**mantissa
    lines = [magnitude * real(2 / 2**n) + real(magic + 2 * n) for n in range(3)]
    least = functools.reduce(functools.partial(binary, "min"), lines, real(magic + 7))
    return reinterpreted(least, integer) & 7 | select(reinterpreted(value, integer) < 0, 8, 0)


def _e8m0(value: Expr) -> Expr:
    integer, mantissa, bias = _FORMATS[value.dtype]
    bits = reinterpreted(abs(value), integer)
    exponent = ((bits - 1) >> mantissa) + (1 + 127 - bias)
    smallest = reinterpreted(value.dtype(2.0**-127), integer)
    return select(value != value, 255, select(bits <= smallest, 0, binary("min", exponent, 254)))


def encode(value: Expr, kind: dtype) -> Expr:
    if kind._is_integer:
        if value.dtype.kind == "float":
            low, high = kind._limits
            value = binary("min", binary("max", convert(value, int32), low), high)
        byte = convert(convert(value, kind._computed), uint8)
        return reinterpreted(byte & uint8(15), kind)
    is_exact_in_float32 = value.dtype.bits <= (32 if value.dtype.kind == "float" else 16)
    value = convert(value, float32 if is_exact_in_float32 else float64)
    code = _e2m1(value) if kind == float4_e2m1fn else _e8m0(value)
    return reinterpreted(convert(code, uint8), kind)
