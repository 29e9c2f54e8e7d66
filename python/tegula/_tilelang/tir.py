"""The names of `tvm.tirx` that differ from the language's, or that it lacks."""

import functools
from typing import Any

from tegula._ir import dtypes
from tegula._ir.buffer import Buffer
from tegula._ir.buffer import Region as BufferRegion
from tegula._ir.expr import Expr, as_expr, dtype_of, is_number
from tegula.language import And, Or, cast
from tegula.language import Div as div
from tegula.language import floordiv as indexdiv
from tegula.language import floormod as indexmod
from tegula.language import pow as power

__all__ = [
    "Buffer",
    "BufferRegion",
    "all",
    "any",
    "const",
    "convert",
    "div",
    "indexdiv",
    "indexmod",
    "power",
]


def const(value: Any, dtype: Any = None) -> Expr:
    """A number of that type, or of the type that it has by default."""
    if not is_number(value):
        raise TypeError(f"const takes a Python number, not {value!r}; use T.cast")
    return cast(value, dtypes.dtype(dtype or dtype_of(value)))


def convert(expr: Any) -> Any:
    return list(map(convert, expr)) if isinstance(expr, list | tuple) else as_expr(expr)


def all(first: Any, *more: Any) -> Any:
    """Whether all the conditions hold. Each is evaluated."""
    return functools.reduce(And, more, first)


def any(first: Any, *more: Any) -> Any:
    """Whether some condition holds. Each is evaluated."""
    return functools.reduce(Or, more, first)
