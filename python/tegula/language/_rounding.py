"""Arithmetic that is rounded once, in the mode that its author names.

No op has a rounding mode. So a directed one starts from the result in float64, rounds that to
nearest, and steps to the next float if that was the wrong way. For float64 itself, the way comes
from a remainder.
"""

from typing import Any

from tegula._ir.dtypes import float64
from tegula._ir.expr import Expr, convert, select, typed
from tegula._ir.trace import kernel_trace, refuse
from tegula.language import _math as m
from tegula.language import _rounding_errors as errors
from tegula.language._composite_math import nextafter, rounded_product

_MODES = ("rn", "rz", "ru", "rd")


def _operands(mode: str, *values: Any) -> list[Expr]:
    if mode not in _MODES:
        raise ValueError(f"rounding_mode is one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    return list(map(typed, m.as_reals(*values)))


def _forbid_fast_math() -> None:
    """It makes quotients and roots approximate, and a kernel has it or lacks it as a whole."""
    kernel_trace("arithmetic with a rounding mode").forbids_fast_math = True


def _wide(x: Expr) -> Expr:
    return convert(x, float64._times(x.dtype.lanes))


def _directed(mode: str, like: Expr, result: Expr, error: Any = 0.0) -> Expr:
    """Rounds `result + error` to the type of `like`. An error that is NaN counts as none."""
    nearest = typed(convert(result, like.dtype))
    gap = result - _wide(nearest)
    return _corrected(mode, nearest, select(gap == 0, error, gap))


def _corrected(mode: str, nearest: Expr, gap: Expr) -> Expr:
    """`gap` has the sign of the exact result minus `nearest`."""
    _forbid_fast_math()
    kind = nearest.dtype
    if mode == "rz":
        target, is_wrong = m.copysign(kind(0), nearest), select(nearest < 0, gap > 0, gap < 0)
    else:
        target = m.infinity(kind) if mode == "ru" else -m.infinity(kind)
        is_wrong = gap > 0 if mode == "ru" else gap < 0
    return select(is_wrong, nextafter(nearest, target), nearest)


def _directed_sum(mode: str, like: Expr, a: Expr, b: Expr) -> Expr:
    # Terms that cancel give minus zero when rounding down.
    total = (
        m.copysign(a + b, select(a + b == 0, _either_sign(a, b), a + b)) if mode == "rd" else a + b
    )
    return _directed(mode, like, total, errors.two_sum(a, b)[1])


def _directed_float64_fma(mode: str, x: Expr, y: Expr, z: Expr) -> Expr:
    nearest = m.fma(x, y, z)
    gap = errors.of_fma(x, y, z, nearest)
    if mode == "rd":
        zero = m.copysign(nearest, _either_sign(m.copysign(1.0, x) * y, z))
        nearest = select((nearest == 0) & (gap == 0), zero, nearest)
    return _corrected(mode, nearest, gap)


def _either_sign(a: Expr, b: Expr) -> Expr:
    """Negative if either is, even as a zero."""
    return m.min(m.copysign(1.0, a), m.copysign(1.0, b))


def ieee_fmaf(x: Any, y: Any, z: Any, rounding_mode: str = "rn") -> Expr:
    """x * y + z, rounded once."""
    x, y, z = _operands(rounding_mode, x, y, z)
    if rounding_mode == "rn":
        return m.fma(x, y, z)
    if x.dtype.bits > 32:
        return _directed_float64_fma(rounding_mode, x, y, z)
    return _directed_sum(rounding_mode, x, _wide(x) * _wide(y), _wide(z))


def ieee_add(x: Any, y: Any, rounding_mode: str = "rn") -> Expr:
    """x + y. No product is fused into it."""
    x, y = _operands(rounding_mode, x, y)
    return (
        x + y if x.dtype.bits < 32 and rounding_mode == "rn" else ieee_fmaf(x, 1, y, rounding_mode)
    )


def ieee_sub(x: Any, y: Any, rounding_mode: str = "rn") -> Expr:
    """x - y. No product is fused into it."""
    x, y = _operands(rounding_mode, x, y)
    return ieee_add(x, -y, rounding_mode)


def ieee_mul(x: Any, y: Any, rounding_mode: str = "rn") -> Expr:
    """x * y, which is not fused into a sum."""
    x, y = _operands(rounding_mode, x, y)
    if rounding_mode != "rn" and x.dtype.bits > 32:
        # This is the zero that leaves the sign of a product of zero as it is.
        return ieee_fmaf(x, y, x.dtype(0.0 if rounding_mode == "rd" else -0.0), rounding_mode)
    if rounding_mode != "rn":
        return _directed(rounding_mode, x, _wide(x) * _wide(y))
    return x * y if x.dtype.bits < 32 else rounded_product(x, y)


def fmul(x: Any, y: Any) -> Expr:
    """x * y, which is not fused into a sum."""
    return ieee_mul(x, y)


def ieee_fdiv(x: Any, y: Any, rounding_mode: str = "rn") -> Expr:
    """x / y, which is never approximate."""
    x, y = _operands(rounding_mode, x, y)
    _forbid_fast_math()
    if rounding_mode != "rn" and x.dtype.bits > 32:
        return _corrected(rounding_mode, nearest := x / y, errors.of_quotient(x, y, nearest))
    # A quotient or a root that float32 cannot hold is too far from one for float64 to land on it.
    return x / y if rounding_mode == "rn" else _directed(rounding_mode, x, _wide(x) / _wide(y))


def ieee_frcp(x: Any, rounding_mode: str = "rn") -> Expr:
    """1 / x, which is never approximate."""
    return ieee_fdiv(1, x, rounding_mode)


def ieee_fsqrt(x: Any, rounding_mode: str = "rn") -> Expr:
    """The square root, which is never approximate."""
    (x,) = _operands(rounding_mode, x)
    _forbid_fast_math()
    if rounding_mode != "rn" and x.dtype.bits > 32:
        return _corrected(rounding_mode, nearest := m.sqrt(x), errors.of_root(x, nearest))
    return m.sqrt(x) if rounding_mode == "rn" else _directed(rounding_mode, x, m.sqrt(_wide(x)))


def ieee_frsqrt(x: Any) -> Expr:
    """One over the square root, rounded to nearest."""
    (x,) = _operands("rn", x)
    if x.dtype.bits > 32:
        raise refuse("T.ieee_frsqrt cannot round a float64 exactly; use T.rsqrt")
    _forbid_fast_math()
    return typed(convert(1 / m.sqrt(_wide(x)), x.dtype))
