"""On which side of a rounded float64 the exact result lies, where no wider type can say.

Each function gives a number with the sign of the exact result minus `nearest`, or zero or NaN if
nothing was lost. The operands are first scaled to about 1, so that no remainder underflows.
"""

from typing import Any

from tegula._ir.dtypes import int32, int64
from tegula._ir.expr import Expr, reinterpreted, select
from tegula.language import _math as m
from tegula.language._composite_math import ldexp

#: A term that is so many binary places below another counts only by its sign.
_FAR_BELOW = 200


def two_sum(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Knuth's: the rounded sum, and what it has lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _exponent(x: Expr) -> Expr:
    lanes, is_subnormal = x.dtype.lanes, abs(x) < 2.0**-1022
    bits = reinterpreted(select(is_subnormal, x * 2.0**64, x), int64._times(lanes))
    return int32._times(lanes)((bits >> 52) & 0x7FF) - select(is_subnormal, 1023 + 64, 1023)


def _sign_of_sum(low: Expr, high: Expr, *more: Expr) -> Expr:
    """By Shewchuk's expansions: parts that do not overlap, of which the largest decides."""
    parts = [low, high]
    for carry in more:
        for position, part in enumerate(parts):
            carry, parts[position] = two_sum(carry, part)
        parts.append(carry)
    sign = parts[0]
    for part in parts[1:]:
        sign = select(part == 0, sign, part)
    return sign


def _unless_exact(error: Expr, nearest: Expr, is_exact: Any, *operands: Expr) -> Expr:
    for operand in operands:
        is_exact = is_exact | ~m.isfinite(operand)
    return select(is_exact, 0.0, select(m.isinf(nearest), -nearest, error))


def of_fma(x: Expr, y: Expr, z: Expr, nearest: Expr) -> Expr:
    ex, ey, ez = map(_exponent, (x, y, z))
    distance = select(z == 0, 0, ez - ex - ey)
    a, b = ldexp(x, -ex), ldexp(y, -ey)
    c = ldexp(z, m.clamp(distance, -_FAR_BELOW, _FAR_BELOW) - ez)
    rounded = ldexp(nearest, -(ex + ey + m.max(distance - _FAR_BELOW, 0)))
    # As a plain product, it would be fused into the sums.
    high = m.fma(a, b, a.dtype(-0.0))
    error = _sign_of_sum(m.fma(a, b, -high), high, c, -rounded)
    return _unless_exact(error, nearest, (x == 0) | (y == 0), x, y, z)


def of_quotient(x: Expr, y: Expr, nearest: Expr) -> Expr:
    ex, ey = _exponent(x), _exponent(y)
    rest = m.fma(-ldexp(nearest, ey - ex), ldexp(y, -ey), ldexp(x, -ex))
    return _unless_exact(select(y < 0, -rest, rest), nearest, y == 0, x, y)


def of_root(x: Expr, nearest: Expr) -> Expr:
    half = _exponent(x) >> 1
    root = ldexp(nearest, -half)
    return m.fma(-root, root, ldexp(x, -2 * half))
