"""Functions of floats and bits that have no op of their own, and are built from those that do."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from tegula._ir.dtypes import dtype, float32, int32, uint32
from tegula._ir.expr import Expr, binary, convert, dtype_of, make, reinterpreted, select
from tegula.language import _math as m

#: Above this, x * x + 1 rounds to x * x in every type.
_LARGE = 2.0**28
#: The bias of the exponent, and the bits of the fraction, by a float's width.
_FORMATS = {32: (127, 23), 64: (1023, 52)}


def _widened(*values: Any) -> tuple[list[Expr], dtype]:
    """As floats of at least 32 bits, and the type that a result is rounded to."""
    reals = m.as_reals(*values)
    kind = reals[0].dtype
    return [
        convert(x, kind if kind.bits >= 32 else float32._times(kind.lanes)) for x in reals
    ], kind


def _integer_like(kind: dtype, prefix: str = "int") -> dtype:
    return dtype(f"{prefix}{kind.bits}")._times(kind.lanes)


def rounded_product(x: Expr, y: Expr) -> Expr:
    """x * y, which no sum absorbs, and which keeps subnormal numbers on every device."""
    # Adding minus zero changes no product, and LLVM drops it once the fusing is decided.
    return m.fma(x, y, x.dtype(-0.0))


def fabs(x: Any) -> Expr:
    """The magnitude, as a float."""
    return abs(m.as_reals(x)[0])


def asinh(x: Any) -> Expr:
    """The inverse hyperbolic sine."""
    (x,), kind = _widened(x)
    a = abs(x)
    small = m.log1p(a + a * (a / (1 + m.sqrt(1 + a * a))))
    size = select(a > _LARGE, m.log(a) + math.log(2), select(a < 1 / _LARGE, a, small))
    return convert(m.copysign(size, x), kind)


def acosh(x: Any) -> Expr:
    """The inverse hyperbolic cosine."""
    (x,), kind = _widened(x)
    small = m.log1p(x - 1 + m.sqrt(x - 1) * m.sqrt(x + 1))
    return convert(select(x > _LARGE, m.log(x) + math.log(2), small), kind)


def atanh(x: Any) -> Expr:
    """The inverse hyperbolic tangent."""
    (x,), kind = _widened(x)
    a = abs(x)
    return convert(m.copysign(select(a < 1 / _LARGE, a, m.log1p(2 * a / (1 - a)) / 2), x), kind)


def hypot(x1: Any, x2: Any) -> Expr:
    """The length of the vector (x1, x2), with no overflow on the way."""
    (x, y), kind = _widened(x1, x2)
    longer, shorter = binary("maximum", abs(x), abs(y)), binary("minimum", abs(x), abs(y))
    ratio = select(longer == 0, 0, shorter / longer)
    length = rounded_product(longer, m.sqrt(1 + ratio * ratio))
    return convert(select(m.isinf(x) | m.isinf(y), math.inf, length), kind)


def ldexp(x1: Any, x2: Any) -> Expr:
    """x1 times 2 to the power of x2."""
    if dtype_of(x2).kind == "float":
        (x, power), kind = _widened(x1, x2)
        return convert(x * m.exp2(power), kind)
    (x,), kind = _widened(x1)
    bias, fraction = _FORMATS[x.dtype.bits]
    whole, factors = _integer_like(x.dtype), []
    rest = m.min(x2, 3 * bias) if dtype_of(x2).kind == "uint" else m.clamp(x2, -3 * bias, 3 * bias)
    rest = convert(rest, whole)
    # Three powers of two span every result. The farthest from 1 goes last, so only it can round.
    for _ in range(3):
        step = m.clamp(rest, 1 - bias, bias)
        factors.append(reinterpreted(whole(step + bias) << fraction, x.dtype))
        rest = rest - step
    return convert(functools.reduce(rounded_product, reversed(factors), x), kind)


def nextafter(x1: Any, x2: Any) -> Expr:
    """The float that is next to x1 in the direction of x2."""
    x, target = m.as_reals(x1, x2)
    whole = _integer_like(x.dtype)
    start = select(x == 0, m.copysign(x, target), x)
    step = select((x == 0) | ((x < target) == (x > 0)), 1, -1)
    moved = reinterpreted(whole(reinterpreted(start, whole) + step), x.dtype)
    return select(m.isnan(x) | m.isnan(target), x + target, select(x == target, target, moved))


def clamp_symmetric(x: Any, limit: Any) -> Expr:
    """x, brought into the range from `-limit` to `limit`. A NaN in either gives NaN."""
    (x,) = m.as_reals(x)
    return m.copysign(binary("minimum", abs(x), abs(convert(limit, x.dtype))), x)


def _power_of(base: float, exact: Any, x: Any) -> Expr:
    (x,), kind = _widened(x)
    return convert(exact(x) if kind.bits > 32 else m.exp2(x * math.log2(base)), kind)


def __exp(x: Any) -> Expr:
    """`T.exp` by one `T.exp2`, whose error grows with x."""
    return _power_of(math.e, m.exp, x)


def __exp10(x: Any) -> Expr:
    """`T.exp10` by one `T.exp2`, whose error grows with x."""
    return _power_of(10, m.exp10, x)


def fast_rcp(x: Any) -> Expr:
    """1 / x, which is approximate under fast math."""
    (x,) = m.as_reals(x)
    return x.dtype(1) / x


def _unsigned(x: Any, what: str) -> Expr:
    if dtype_of(x).kind not in ("int", "uint"):
        raise TypeError(f"T.{what} needs an integer, not {dtype_of(x)}; use T.reinterpret")
    return _integer_like(dtype_of(x)._computed, "uint")(x)


def clz(x: Any) -> Expr:
    """How many zeros precede the highest bit that is set."""
    bits = _unsigned(x, "clz")
    return int32._times(bits.dtype.lanes)(make("clz", [bits]))


def __ffs(value: Any) -> Expr:
    """The position of the lowest bit that is set, counting from 1, or 0 if none is."""
    bits = _unsigned(value, "__ffs")
    return bits.dtype.bits - clz(bits & -bits)


def __fns(mask: Any, base: Any, offset: Any) -> Expr:
    """The position of the `offset`-th set bit from bit `base`, downwards if it is negative.

    Bit `base` counts too, and an offset of 0 asks for that bit alone. Without one it is 2**32 - 1.
    """
    mask, base, offset = uint32(mask), int32(base), int32(offset)

    def set_below(position: Expr) -> Expr:
        return int32(m.popcount(mask & ((uint32(1) << position) - 1)))

    # How many set bits lie below the one that is sought.
    rank = select(offset > 0, set_below(base) + offset - 1, set_below(base + 1) + m.min(offset, -1))
    position = functools.reduce(
        lambda at, step: select(set_below(at + step) <= rank, at + step, at),
        (16, 8, 4, 2, 1),
        int32(0),
    )
    exists = (rank >= 0) & (rank < int32(m.popcount(mask))) & ((offset != 0) | (position == base))
    return uint32(select(exists, position, -1))


def align_up(x: Any, y: Any) -> Any:
    """x, rounded up to a multiple of y."""
    return m.ceildiv(x, y) * y


def index_to_coordinates(index: Any, shape: Sequence[Any]) -> list[Any]:
    """The indices of the element with that number, in row-major order."""
    coordinates: list[Any] = []
    for size in reversed(shape):
        index, coordinate = divmod(index, size)
        coordinates.insert(0, coordinate)
    return coordinates
