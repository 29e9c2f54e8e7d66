"""Scalar functions. Those of static integers stay Python ints, so that they can be sizes."""

import builtins
import functools
import math
import numbers
from typing import Any

from tegula._ir import dtypes
from tegula._ir.control import if_then_else
from tegula._ir.expr import (
    Expr,
    arithmetic_operand,
    as_expr,
    binary,
    common_dtype,
    constant,
    convert,
    dtype_of,
    is_number,
    make,
    reinterpreted,
    select,
    truth,
)
from tegula.language._annotations import also_called


def _real(x: Any) -> Expr:
    if dtype_of(x).kind == "float":
        return arithmetic_operand(x)
    return convert(x, dtypes.float32._times(dtype_of(x).lanes))


def _rounded(name: str, x: Any) -> Expr:
    return make(name, [_real(x)]) if dtype_of(x).kind == "float" else as_expr(x)


def exp(x: Any) -> Expr:
    """e to the power of x."""
    return make("exp", [_real(x)])


def exp2(x: Any) -> Expr:
    """2 to the power of x."""
    return make("exp2", [_real(x)])


def expm1(x: Any) -> Expr:
    """e to the power of x, minus 1."""
    return make("expm1", [_real(x)])


def log(x: Any) -> Expr:
    """The natural logarithm."""
    return make("log", [_real(x)])


def log2(x: Any) -> Expr:
    """The logarithm to base 2."""
    return make("log2", [_real(x)])


def log10(x: Any) -> Expr:
    """The logarithm to base 10."""
    return make("log10", [_real(x)])


def log1p(x: Any) -> Expr:
    """The natural logarithm of 1 + x."""
    return make("log1p", [_real(x)])


def sqrt(x: Any) -> Expr:
    """The square root."""
    return make("sqrt", [_real(x)])


def rsqrt(x: Any) -> Expr:
    """One over the square root."""
    return make("rsqrt", [_real(x)])


def sin(x: Any) -> Expr:
    """The sine."""
    return make("sin", [_real(x)])


def cos(x: Any) -> Expr:
    """The cosine."""
    return make("cos", [_real(x)])


def tan(x: Any) -> Expr:
    """The tangent."""
    return make("tan", [_real(x)])


def asin(x: Any) -> Expr:
    """The inverse sine."""
    return make("asin", [_real(x)])


def acos(x: Any) -> Expr:
    """The inverse cosine."""
    return make("acos", [_real(x)])


def atan(x: Any) -> Expr:
    """The inverse tangent."""
    return make("atan", [_real(x)])


def sinh(x: Any) -> Expr:
    """The hyperbolic sine."""
    return make("sinh", [_real(x)])


def cosh(x: Any) -> Expr:
    """The hyperbolic cosine."""
    return make("cosh", [_real(x)])


def tanh(x: Any) -> Expr:
    """The hyperbolic tangent."""
    return make("tanh", [_real(x)])


def erf(x: Any) -> Expr:
    """The error function."""
    return make("erf", [_real(x)])


def floor(x: Any) -> Expr:
    """Rounds down."""
    return _rounded("floor", x)


def ceil(x: Any) -> Expr:
    """Rounds up."""
    return _rounded("ceil", x)


def trunc(x: Any) -> Expr:
    """Rounds towards zero."""
    return _rounded("trunc", x)


def round(x: Any, rounding_mode: str | None = "ties-to-even") -> Expr:
    """Rounds to nearest. A tie goes to even, or with "ties-away-from-zero" as in C."""
    if rounding_mode not in (None, "ties-to-even", "ties-away-from-zero"):
        raise ValueError(
            f"rounding_mode is 'ties-to-even' or 'ties-away-from-zero', not {rounding_mode!r}"
        )
    if rounding_mode != "ties-away-from-zero" or dtype_of(x).kind != "float":
        return _rounded("round", x)
    # Adding a half first would itself round, and so move the float just below a half.
    x = _real(x)
    whole = trunc(x)
    return select(abs(x - whole) >= 0.5, whole + copysign(x.dtype(1), x), whole)


def sigmoid(x: Any) -> Expr:
    """1 / (1 + exp(-x)), computed in at least float32."""
    x = _real(x)
    return convert(1.0 / (1.0 + exp(-(x * 1.0))), x.dtype)


def pow(x: Any, y: Any) -> Expr:
    """x to the power of y."""
    return binary("pow", x, y)


def exp10(x: Any) -> Expr:
    """10 to the power of x."""
    x = _real(x)
    return convert(binary("pow", 10.0, x), x.dtype)


def as_reals(*values: Any) -> list[Expr]:
    """In the float type that they share, or as float32 if they are all integers."""
    kind = functools.reduce(dtypes.promote, (common_dtype(values[0], x) for x in values))
    kind = kind if kind.kind == "float" else dtypes.float32._times(kind.lanes)
    return [convert(value, kind) for value in values]


def _of_reals(name: str, *values: Any) -> Expr:
    return make(name, as_reals(*values))


def fma(x: Any, y: Any, z: Any) -> Expr:
    """x * y + z, rounded once."""
    return _of_reals("fma", x, y, z)


def atan2(y: Any, x: Any) -> Expr:
    """The angle of the point (x, y)."""
    return _of_reals("atan2", y, x)


def copysign(x: Any, y: Any) -> Expr:
    """The magnitude of x with the sign of y."""
    return _of_reals("copysign", x, y)


def fmod(x: Any, y: Any) -> Expr:
    """The remainder of x / y as a float, with the sign of x."""
    return _of_reals("fmod", x, y)


def abs(x: Any) -> Any:
    """The magnitude."""
    return builtins.abs(x if is_number(x) else arithmetic_operand(x))


def _extreme(name: str, values: tuple[Any, ...]) -> Any:
    if all(isinstance(value, numbers.Integral) for value in values):
        return getattr(builtins, name)(values)
    return functools.reduce(functools.partial(binary, name), values)


def min(a: Any, b: Any, *more: Any) -> Any:
    """The smallest. A NaN counts only if all are NaN."""
    return _extreme("min", (a, b, *more))


def max(a: Any, b: Any, *more: Any) -> Any:
    """The largest. A NaN counts only if all are NaN."""
    return _extreme("max", (a, b, *more))


@also_called(dst="x")
def clamp(x: Any, min_val: Any, max_val: Any) -> Any:
    """x, brought into the range from `min_val` to `max_val`. A NaN stays a NaN."""
    if all(dtype_of(each).kind != "float" for each in (x, min_val, max_val)):
        return min(max(x, min_val), max_val)
    return binary("minimum", binary("maximum", x, min_val), max_val)


def ceildiv(a: Any, b: Any) -> Any:
    """a / b, rounded up."""
    return -(-a // b) if is_number(a) and is_number(b) else binary("ceildiv", a, b)


def floordiv(a: Any, b: Any) -> Any:
    """a // b, which rounds down as in Python."""
    return a // b


def floormod(a: Any, b: Any) -> Any:
    """a % b, which has the sign of b as in Python."""
    return a % b


def _truncated(a: Any, b: Any) -> tuple[Any, Any]:
    if common_dtype(a, b).kind == "float":
        raise TypeError("T.truncdiv and T.truncmod need integers; use T.trunc(a / b) or T.fmod")
    quotient, rest = divmod(a, b)
    if dtype_of(rest).kind == "uint" and dtype_of(rest).bits >= 32:
        return quotient, rest
    is_too_low = (rest != 0) & ((a < 0) != (rest < 0))
    if not isinstance(rest, Expr):
        return quotient + is_too_low, rest - b * is_too_low
    kind = rest.dtype
    return quotient + kind(is_too_low), select(is_too_low, rest - convert(b, kind), rest)


def truncdiv(a: Any, b: Any) -> Any:
    """a / b, rounded towards zero as in C."""
    return _truncated(a, b)[0]


def truncmod(a: Any, b: Any) -> Any:
    """The remainder of `T.truncdiv`, which has the sign of a."""
    return _truncated(a, b)[1]


def bitwise_and(x: Any, y: Any) -> Any:
    """x & y."""
    return x & y


def bitwise_or(x: Any, y: Any) -> Any:
    """x | y."""
    return x | y


def bitwise_xor(x: Any, y: Any) -> Any:
    """x ^ y."""
    return x ^ y


def bitwise_not(x: Any) -> Any:
    """~x."""
    return not x if isinstance(x, bool) else ~x


def popcount(x: Any) -> Expr:
    """How many of an integer's bits are set."""
    if dtype_of(x).kind not in ("int", "uint"):
        raise TypeError(f"T.popcount needs an integer, not {dtype_of(x)}; use T.reinterpret")
    bits = reinterpret(x, "u" + dtype_of(x).removeprefix("u"))
    return convert(make("popcount", [arithmetic_operand(bits)]), dtype_of(x)._computed)


def _condition(x: Any) -> Any:
    return truth(x) if isinstance(x, Expr) else bool(x)


def And(a: Any, b: Any) -> Any:
    """Whether both hold. Both are evaluated."""
    return _condition(a) & _condition(b)


def Or(a: Any, b: Any) -> Any:
    """Whether either holds. Both are evaluated."""
    return _condition(a) | _condition(b)


def Not(a: Any) -> Any:
    """Whether it does not hold."""
    return bitwise_not(_condition(a))


def shift_left(x: Any, y: Any) -> Any:
    """x << y."""
    return x << y


def shift_right(x: Any, y: Any) -> Any:
    """x >> y, which keeps the sign of a signed x."""
    return x >> y


def isnan(x: Any) -> Expr:
    """Whether x is NaN."""
    x = as_expr(x)
    return binary("ne", x, x)


def isinf(x: Any) -> Expr:
    """Whether x is an infinity."""
    return binary("eq", abs(_real(x)), math.inf)


def isfinite(x: Any) -> Expr:
    """Whether x is neither an infinity nor NaN."""
    return binary("lt", abs(_real(x)), math.inf)


def infinity(dtype: Any) -> Expr:
    """Plus infinity. Negate it for minus infinity."""
    kind = dtypes.dtype(dtype)
    if kind.kind != "float" or kind._is_storage_only or kind._lane.endswith(("fn", "fnuz")):
        raise TypeError(f"{kind} has no infinity; use T.max_value")
    # `constant` would saturate an 8-bit float.
    return Expr("constant", (math.inf,), kind)


def _limit(dtype: Any, end: int) -> Expr:
    kind = dtypes.dtype(dtype)
    if kind.kind == "bool":
        raise ValueError("bool has no least or greatest value; write False or True")
    return constant(kind._limits[end], kind)


def min_value(dtype: Any) -> Expr:
    """The most negative finite value."""
    return _limit(dtype, 0)


def max_value(dtype: Any) -> Expr:
    """The largest finite value."""
    return _limit(dtype, 1)


def Select(condition: Any, true_value: Any, false_value: Any) -> Any:
    """One of two values. Both are evaluated."""
    return if_then_else(condition, true_value, false_value)


def _nearest_tf32(value: Expr, is_saturated: bool) -> Expr:
    """Rounds off the 13 lowest bits, ties to even."""
    largest = (2 - 2.0**-10) * 2.0**127
    value = clamp(value, -largest, largest) if is_saturated else value
    bits = reinterpreted(value, dtypes.uint32._times(value.dtype.lanes))
    rounded = (bits + 0xFFF + ((bits >> 13) & 1)) >> 13 << 13
    return select(isnan(value), value, reinterpreted(rounded, value.dtype))


def cast(value: Any, dtype: Any, round: str = "", sat: bool = True) -> Expr:
    """Converts a value. Only with `round="rn"` does `T.tfloat32` drop bits, and heed `sat`."""
    kind = dtypes.dtype(dtype)
    if round not in ("", "rn") or (round and kind.kind != "float"):
        raise ValueError(
            f"a cast to {kind} cannot round by {round!r}; floats round to nearest and integers "
            "towards zero, so leave `round` out, or apply T.round, T.floor or T.ceil first"
        )
    if not sat and kind.kind == "float" and kind.bits <= 8:
        raise ValueError(f"a cast to {kind} always saturates; leave `sat` out")
    is_tf32 = round and str(dtype).startswith(dtypes.tfloat32)
    return _nearest_tf32(kind(value), sat) if is_tf32 else kind(value)


def Cast(dtype: Any, value: Any) -> Expr:
    """`T.cast`, with its arguments the other way round."""
    return cast(value, dtype)


def reinterpret(value: Any, dtype: Any) -> Expr:
    """The same bits as another type of the same width."""
    if isinstance(value, str):
        value, dtype = dtype, value
    value, kind = as_expr(value), dtypes.dtype(dtype)
    if value.dtype.bits * value.dtype.lanes != kind.bits * kind.lanes:
        raise TypeError(f"cannot reinterpret {value.dtype} as {kind}: their widths differ")
    if (value.dtype.kind == "bool") != (kind.kind == "bool"):
        raise TypeError(f"cannot reinterpret {value.dtype} as {kind}; convert it with T.cast")
    return reinterpreted(value, kind)
