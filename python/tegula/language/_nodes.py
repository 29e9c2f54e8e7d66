"""TVM's classes of expression nodes. Calling one gives an ordinary run-time value."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tegula._ir import dtypes
from tegula._ir.buffer import Buffer, Element
from tegula._ir.expr import Expr, Index, Symbol, common_dtype, constant, is_number
from tegula.language import _math
from tegula.language._functions import dynamic


class _Node(type):
    """A class that has no instances of its own, but builds expressions and recognises them."""

    _build: Callable[..., Any]
    _matches: Callable[[Expr], bool]

    def __call__(cls, *args: Any, span: Any = None, **kwargs: Any) -> Any:
        return cls._build(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Expr) and cls._matches(value)


def _node(name: str, build: Callable[..., Any], matches: Callable[[Expr], bool]) -> Any:
    members = {
        "_build": build,
        "_matches": matches,
        "__doc__": f"TVM's node {name}.",
        "__module__": __name__,
    }
    return _Node(name, (), members)


def _binary(name: str, op: str, build: Callable[[Any, Any], Any] | None = None) -> Any:
    return _node(name, build or getattr(operator, op), lambda each: each.op == op)


def _literal(name: str, kinds: tuple[str, ...]) -> Any:
    def build(dtype: Any, value: Any) -> Expr:
        kind = dtypes.dtype(dtype)
        if kind.kind not in kinds or not is_number(value):
            raise TypeError(f"{name} cannot be {value!r} as {kind}; use T.cast")
        if kind._is_integer and not kind._holds(value):
            raise ValueError(f"{kind} cannot hold {value}; use T.cast to wrap it")
        return constant(value, kind)

    return _node(name, build, lambda x: x.op == "constant" and x.dtype.kind in kinds)


def _symbol(name: str, dtype: Any = "int32") -> Expr:
    kind = dtypes.dtype(dtype)
    return dynamic(name, kind) if kind._is_integer else Symbol(name, kind, is_size=False)


def _load(buffer: Buffer, indices: Sequence[Any]) -> Expr:
    return buffer[tuple(indices)]


def _divide(a: Any, b: Any) -> Any:
    return a / b if common_dtype(a, b).kind == "float" else _math.truncdiv(a, b)


def _remainder(a: Any, b: Any) -> Any:
    return _math.fmod(a, b) if common_dtype(a, b).kind == "float" else _math.truncmod(a, b)


PrimExpr = Expr
"""The class of every run-time value."""
Var = _node("Var", _symbol, lambda x: isinstance(x, Symbol | Index))
"""A size, as from `T.dynamic`. On a macro's parameter it is the older spelling of `T.Ref`."""
Var._is_reference = True
SizeVar = _node("SizeVar", dynamic, lambda x: isinstance(x, Symbol))
"""A size, as from `T.dynamic`."""
IntImm = _literal("IntImm", ("int", "uint", "bool"))
"""An integer of the given dtype."""
FloatImm = _literal("FloatImm", ("float",))
"""A float of the given dtype."""
BufferLoad = _node("BufferLoad", _load, lambda x: isinstance(x, Element))
"""An element."""
Add = _binary("Add", "add")
"""a + b."""
Sub = _binary("Sub", "sub")
"""a - b."""
Mul = _binary("Mul", "mul")
"""a * b."""
Div = _binary("Div", "div", _divide)
"""a / b, which for integers rounds towards zero."""
Mod = _binary("Mod", "fmod", _remainder)
"""The remainder of `T.Div`, which has the sign of a."""
FloorDiv = _binary("FloorDiv", "floordiv")
"""a // b."""
FloorMod = _binary("FloorMod", "mod")
"""a % b."""
Min = _binary("Min", "min", _math.min)
"""The smaller."""
Max = _binary("Max", "max", _math.max)
"""The larger."""
EQ = _binary("EQ", "eq")
"""a == b."""
NE = _binary("NE", "ne")
"""a != b."""
LT = _binary("LT", "lt")
"""a < b."""
LE = _binary("LE", "le")
"""a <= b."""
GT = _binary("GT", "gt")
"""a > b."""
GE = _binary("GE", "ge")
"""a >= b."""
