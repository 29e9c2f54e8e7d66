"""Arithmetic that is rounded once, in the mode that its author names.

No op has a rounding mode. So a directed one starts from the result in float64, rounds that to
nearest, and steps to the next float if that was the wrong way.
"""

from typing import Any

from tegula._ir.dtypes import float64
from tegula._ir.expr import Expr, convert, select, typed
from tegula._ir.trace import kernel_trace, refuse
from tegula.language import _math as m
from tegula.language._composite_math import nextafter

_MODES = ("rn", "rz", "ru", "rd")


def _operands(mode: str, *values: Any) -> list[Expr]:
    if mode not in _MODES:
        raise ValueError(f"rounding_mode is one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    reals = list(map(typed, m.as_reals(*values)))
    if mode != "rn" and reals[0].dtype.bits > 32:
        raise refuse(f"float64 is only rounded to nearest; use 'rn' for {mode!r}, or use float32")
    return reals


def _forbid_fast_math() -> None:
    """It makes quotients and roots approximate, and a kernel has it or lacks it as a whole."""
    kernel_trace("arithmetic with a rounding mode").forbids_fast_math = True


def _wide(x: Expr) -> Expr:
    return convert(x, float64._times(x.dtype.lanes))


def _directed(mode: str, like: Expr, result: Expr, error: Any = 0.0) -> Expr:
    """Rounds `result + error` to the type of `like`. An error that is NaN counts as none."""
    _forbid_fast_math()
    kind = like.dtype
    nearest = typed(convert(result, kind))
    gap = result - _wide(nearest)
    gap = select(gap == 0, error, gap)
    if mode == "rz":
        target, is_wrong = m.copysign(kind(0), nearest), select(result < 0, gap > 0, gap < 0)
    else:
        target = m.infinity(kind) if mode == "ru" else -m.infinity(kind)
        is_wrong = gap > 0 if mode == "ru" else gap < 0
    return select(is_wrong, nextafter(nearest, target), nearest)


def _directed_sum(mode: str, like: Expr, a: Expr, b: Expr) -> Expr:
    # Terms that cancel give minus zero when rounding down.
    total = (
        m.copysign(a + b, select(a + b == 0, _either_sign(a, b), a + b)) if mode == "rd" else a + b
    )
    # Knuth's two-sum finds what float64 has lost.
    part = total - a
    return _directed(mode, like, total, (a - (total - part)) + (b - part))


def _either_sign(a: Expr, b: Expr) -> Expr:
    """Negative if either is, even as a zero."""
    return m.min(m.copysign(1.0, a), m.copysign(1.0, b))


def ieee_fmaf(x: Any, y: Any, z: Any, rounding_mode: str = "rn") -> Expr:
    """x * y + z, rounded once."""
    x, y, z = _operands(rounding_mode, x, y, z)
    if rounding_mode == "rn":
        return m.fma(x, y, z)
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
    if rounding_mode != "rn":
        return _directed(rounding_mode, x, _wide(x) * _wide(y))
    # Adding minus zero changes no product, and LLVM drops it once the fusing is decided.
    return x * y if x.dtype.bits < 32 else m.fma(x, y, x.dtype(-0.0))


def fmul(x: Any, y: Any) -> Expr:
    """x * y, which is not fused into a sum."""
    return ieee_mul(x, y)


def ieee_fdiv(x: Any, y: Any, rounding_mode: str = "rn") -> Expr:
    """x / y, which is never approximate."""
    x, y = _operands(rounding_mode, x, y)
    _forbid_fast_math()
    # A quotient or a root that float32 cannot hold is too far from one for float64 to land on it.
    return x / y if rounding_mode == "rn" else _directed(rounding_mode, x, _wide(x) / _wide(y))


def ieee_frcp(x: Any, rounding_mode: str = "rn") -> Expr:
    """1 / x, which is never approximate."""
    return ieee_fdiv(1, x, rounding_mode)


def ieee_fsqrt(x: Any, rounding_mode: str = "rn") -> Expr:
    """The square root, which is never approximate."""
    (x,) = _operands(rounding_mode, x)
    _forbid_fast_math()
    return m.sqrt(x) if rounding_mode == "rn" else _directed(rounding_mode, x, m.sqrt(_wide(x)))


def ieee_frsqrt(x: Any) -> Expr:
    """One over the square root, rounded to nearest."""
    (x,) = _operands("rn", x)
    if x.dtype.bits > 32:
        raise refuse("T.ieee_frsqrt cannot round a float64 exactly; use T.rsqrt")
    _forbid_fast_math()
    return typed(convert(1 / m.sqrt(_wide(x)), x.dtype))
