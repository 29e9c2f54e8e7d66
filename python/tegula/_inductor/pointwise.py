"""ATen's pointwise operators that a formula may hold, as expressions of the language.

Floats are computed in float32, whatever their dtype in the graph, as Inductor does.
"""

import operator
from collections.abc import Callable
from typing import Any

import tegula.language as T


def _short_tanh(x: Any) -> Any:
    """It keeps 15 bits under fast math, where `T.tanh` keeps 11."""
    return T.Select(abs(x) < 2**-7, x, 1 - 2 / (1 + T.exp(2 * x)))


def _maximum(a: Any, b: Any) -> Any:
    return T.Select(T.Or(a > b, T.isnan(a)), a, b)


def _minimum(a: Any, b: Any) -> Any:
    return T.Select(T.Or(a < b, T.isnan(a)), a, b)


#: A small error in an operand could change these wholly, so the operands are rounded as in torch.
COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
LOGIC: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("logical_and", "bitwise_and"), T.And),
    **dict.fromkeys(("logical_or", "bitwise_or"), T.Or),
    **dict.fromkeys(("logical_not", "bitwise_not"), T.Not),
}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    **{name: getattr(T, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt")},
    **{name: getattr(T, name) for name in ("erf", "sigmoid", "tanh")},
    **dict.fromkeys(("maximum", "clamp_min"), _maximum),
    **dict.fromkeys(("minimum", "clamp_max"), _minimum),
    "div": operator.truediv,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: T.Select(x < 0, 0, x),
    "where": T.Select,
}
FUNCTIONS = COMPARISONS | LOGIC | ARITHMETIC


def converted(value: Any, dtype: str) -> Any:
    """Rounded to that type, and then ready for arithmetic."""
    return value != 0 if dtype == "bool" else T.float32(T.cast(value, dtype))


def apply(name: str, dtype: str, operands: list[Any], is_fast: bool) -> Any:
    if name == "convert":
        return converted(operands[0], dtype)
    if name == "tanh" and dtype == "float32" and is_fast:
        return _short_tanh(*operands)
    return FUNCTIONS[name](*operands)
