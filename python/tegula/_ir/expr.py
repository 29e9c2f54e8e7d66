"""Run-time scalars.

An expression is a tree. Inside a kernel it is emitted as soon as it is made. Outside, where sizes
are declared before any kernel exists, it is emitted when a kernel first uses it.
"""

from __future__ import annotations

import copy
import math
import numbers
import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tegula._ir import dtypes, intervals, limits, scalar_ops, widening
from tegula._ir.dtypes import bool_, dtype, float32, float64, int32, int64, promote, uint32, uint64
from tegula._ir.facts import DIVISIONS, MODULAR, classify, is_narrow, reach_of
from tegula._ir.intervals import Reach, fits
from tegula._ir.trace import Scope, active_trace, current_trace, refuse
from tegula._mlir import ir
from tegula._mlir.dialects import _tile_ops_gen as tile

Number = int | float
UNBOUNDED = (-math.inf, math.inf)

#: A bigger tree becomes opaque, since walking one that shares its nodes takes exponential time.
_MAX_NODES = 200
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%"}


def _operator(name: str, *, swapped: bool = False) -> Callable[[Expr, Any], Expr]:
    def apply(self: Expr, other: Any) -> Expr:
        return binary(name, other, self) if swapped else binary(name, self, other)

    return apply


class Expr:
    """A scalar or a vector that is known only when the kernel runs."""

    # Makes NumPy scalars defer to our reflected operators.
    __array_ufunc__ = None

    #: Whether its type is only a default. `widening` explains this and the following.
    _is_weak = False
    #: Whether some int32 step can wrap, and whether large sizes make one wrap before a division.
    _may_wrap = _wraps = False
    #: Its value in the wider type, once that is known.
    _wide: Expr | None = None
    #: What an opaque value came from: a tree that grew too big, or else a variable or a loop.
    _tree: Expr | None = None
    _holder: widening.Holder | None = None
    #: For the thread's index along one dimension of the block, which.
    _thread_axis: int | None = None
    #: For the result of Python's `and`, its two sides.
    _conjuncts: tuple[Any, ...] = ()

    def __init__(self, op: str, operands: tuple[Any, ...], kind: dtype) -> None:
        self.op, self.operands, self.dtype = op, operands, kind
        self._emitted: tuple[ir.Value, Scope] | None = None
        self._nodes: int = 1 + sum(getattr(operand, "_nodes", 0) for operand in operands)
        self._bounds: tuple[Number, Number] = _bounds(op, operands, kind)
        self._reach = reach_of(op, operands, kind)

    def value(self) -> ir.Value:
        # Threads that trace at the same time may share a size.
        emitted = self._emitted
        if emitted is None or not emitted[1].is_open:
            scope = current_trace("a run-time value").scope
            emitted = self._emitted = self._emit(), scope
        return emitted[0]

    def _is_available(self) -> bool:
        """Whether it can be used at this point of the trace."""
        if self._emitted is not None and self._emitted[1].is_open:
            return True
        return self.op == "constant" or all(each._is_available() for each in self.operands)

    def _emit(self) -> ir.Value:
        if self.op == "constant":
            return scalar_ops.constant(self.operands[0], self.dtype)
        values = [operand.value() for operand in self.operands]
        return scalar_ops.emit(self.op, values, self.operands[-1].dtype, self.dtype)

    def snapshot(self) -> Expr:
        """Its value now, where it can change."""
        return self

    def key(self) -> Hashable:
        """Equal for expressions that certainly have the same value."""
        if self.op == "constant":
            return self.operands
        return (self.op, self.dtype, *(operand.key() for operand in self.operands))

    def astype(self, dtype: Any) -> Expr:
        return cast(self, dtypes.dtype(dtype))

    def __repr__(self) -> str:
        if self.op == "constant":
            return repr(self.operands[0])
        if self.op in _SIGNS:
            parts = (f"({x!r})" if x.op in _SIGNS else repr(x) for x in self.operands)
            return f" {_SIGNS[self.op]} ".join(parts)
        name = self.dtype if self.op == "convert" else self.op
        return f"{name}({', '.join(map(repr, self.operands))})"

    def __bool__(self) -> bool:
        raise TypeError(
            "a run-time value has no truth value while the kernel is built; test it in the kernel "
            "itself or in a @T.macro, or use T.if_then_else"
        )

    def __index__(self) -> int:
        raise TypeError(
            f"{self!r} is known only at run time, but a Python int is needed here; the index of a "
            "range loop is a run-time value, so loop over a list to get static ones"
        )

    def __float__(self) -> float:
        raise TypeError(
            f"{self!r} is known only at run time, but a Python number is needed here; use the "
            "functions of tegula.language, such as T.exp and T.cast"
        )

    def __hash__(self) -> int:
        trace = active_trace()
        if trace and trace.kernel:
            raise TypeError("a run-time value cannot be the key of a dict or set; use a buffer")
        return id(self)

    def __neg__(self) -> Expr:
        if self.op == "constant" and self.dtype.kind == "float":
            negated = Expr("constant", (-self.operands[0],), self.dtype._computed)
            negated._is_weak = self._is_weak
            return negated
        return make("neg", [arithmetic_operand(self)])

    def __pos__(self) -> Expr:
        return self.snapshot()

    def __abs__(self) -> Expr:
        value = arithmetic_operand(self)
        if _is_promoted(value):
            return narrowed(abs(convert(value, int32)), value.dtype)
        return make("abs", [value])

    def __round__(self) -> Expr:
        value, whole = arithmetic_operand(self), int32._times(self.dtype.lanes)
        return convert(make("round", [value]), whole) if value.dtype.kind == "float" else value

    def __divmod__(self, other: Any) -> tuple[Expr, Expr]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Expr, Expr]:
        return other // self, other % self

    def __invert__(self) -> Expr:
        if is_narrow(self.dtype):
            return narrowed(~convert(self, int32), self.dtype._computed)
        return binary("sub" if self.dtype.kind == "int" else "xor", constant(-1, self.dtype), self)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", swapped=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __and__, __rand__ = _operator("and"), _operator("and", swapped=True)
    __or__, __ror__ = _operator("or"), _operator("or", swapped=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", swapped=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swapped=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", swapped=True)
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]


class Emitted(Expr):
    """A value that cannot be computed again, such as a loop index or a load."""

    def __init__(self, value: ir.Value, kind: dtype, op: str = "value") -> None:
        super().__init__(op, (), kind)
        self._emitted = value, current_trace("a run-time value").scope

    def _is_available(self) -> bool:
        return self._emitted is not None and self._emitted[1].is_open

    def _emit(self) -> ir.Value:
        raise refuse(
            "this uses a value from inside a loop, branch or kernel that has ended; keep it in a "
            "buffer or a T.alloc_var that is declared outside"
        )

    def key(self) -> Hashable:
        return id(self)

    def __repr__(self) -> str:
        return f"<run-time {self.dtype}>"


class Index(Emitted):
    """The index of a loop or a block, which stays within `start` and `stop`."""

    is_parallel = False

    def __init__(self, value: ir.Value, kind: dtype, start: Any, stop: Any) -> None:
        super().__init__(value, kind, "index")
        self._bounds = bounds_of(start)[0], bounds_of(stop)[1] - 1
        self.start, self.stop, self._is_weak = start, stop, True
        ends = [x._reach if isinstance(x, Expr) else Reach.of_number(x) for x in (start, stop)]
        values = kind._values
        self._reach = Reach.of_operation("range", ends, kind).within(values[0], values[-2])
        if kind == int32 and isinstance(stop, Expr) and self._reach.likely[1] == values[-2]:
            self._reach = self._reach._replace(likely=self._reach.as_blocks().likely)


class Symbol(Expr):
    """A size or a scalar argument that each call supplies. Equal names mean the same one."""

    def __init__(self, name: str, kind: dtype, *, is_size: bool = True) -> None:
        super().__init__("symbol", (), kind)
        self.name = name
        if kind._is_integer:
            self._is_weak = kind in (int32, int64)
            self._reach = Reach.of_symbol(name, kind, is_size)

    def value(self) -> ir.Value:
        return current_trace(f"the size {self.name}").signature.value_of(self)

    def key(self) -> Hashable:
        return self.name

    def __repr__(self) -> str:
        return self.name


class Unavailable:
    """What a name holds when it has no single value. Any use of it says why."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def _fail(self, *_: Any, **__: Any) -> Any:
        raise refuse(self._reason)

    __getattr__ = __getitem__ = __setitem__ = __call__ = __iter__ = __bool__ = __index__ = _fail
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __neg__ = _fail
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _fail
    __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __invert__ = __abs__ = _fail
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _fail


def uses_parallel_index(value: Any) -> bool:
    if isinstance(value, Index):
        return value.is_parallel
    return isinstance(value, Expr) and any(map(uses_parallel_index, value.operands))


def bounds_of(value: Any) -> tuple[Number, Number]:
    """The least and the greatest that an integer can be."""
    return value._bounds if isinstance(value, Expr) else (value, value)


def _bounds(op: str, operands: tuple[Any, ...], kind: dtype) -> tuple[Number, Number]:
    if kind.kind != "int" or op not in ("constant", "convert", "neg", "add", "sub", "mul"):
        return UNBOUNDED
    low, high = _combined(op, list(map(bounds_of, operands)))
    wraps = any(math.isfinite(end) and not kind._holds(int(end)) for end in (low, high))
    return UNBOUNDED if wraps else (low, high)


def _combined(op: str, bounds: list[tuple[Number, Number]]) -> tuple[Number, Number]:
    low, high = bounds[0]
    if len(bounds) == 1:
        return (-high, -low) if op == "neg" else (low, high)
    pairs = [(a, b) for a in bounds[0] for b in bounds[1]]
    ends = [0 if op == "mul" and 0 in pair else getattr(operator, op)(*pair) for pair in pairs]
    # Infinities cancel only in corners that lie between the other two.
    ends = [end for end in ends if not math.isnan(end)]
    return min(ends), max(ends)


def _bounds_for_any_size(value: Any) -> tuple[Number, Number]:
    if isinstance(value, Index):
        stop = _bounds_for_any_size(value.stop)[1]
        start = _bounds_for_any_size(value.start)[0]
        return start, stop - 1 if start < stop <= 0 else math.inf
    if bounds_of(value) == UNBOUNDED or not getattr(value, "operands", ()):
        return bounds_of(value)
    bounds = list(map(_bounds_for_any_size, value.operands))
    if value.op == "sub" and bounds[0][0] >= 0:
        # In `n - i`, the constant is a size too.
        bounds[0] = bounds[0][0], math.inf
    return _combined(value.op, bounds)


def is_always_negative(value: Any) -> bool:
    """Whether that is certain, however far the loops and the grid in it extend."""
    return bounds_of(value)[1] < 0 and _bounds_for_any_size(value)[1] < 0


def _is_promoted(value: Any) -> bool:
    """Whether it is a narrow integer whose value in int32 may lie outside its own type."""
    return isinstance(value, Expr) and value._is_weak and is_narrow(value.dtype)


def _is_bool(value: Any) -> bool:
    return isinstance(value, bool | getattr(sys.modules.get("numpy"), "bool_", bool))


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) or _is_bool(value)


def is_scalar(value: Any) -> bool:
    return isinstance(value, Expr) or is_number(value)


def dtype_of(value: Any, beside: dtype | None = None) -> dtype:
    """A Python int that is too big for int32 takes the type `beside` it, if that holds it."""
    if isinstance(value, Expr):
        return value.dtype
    if isinstance(value, Unavailable):
        value._fail()
    if _is_bool(value):
        return bool_
    if isinstance(value, numbers.Integral):
        for kind in (int32, beside, int64, uint64):
            if kind and kind._is_integer and kind._holds(int(value)):
                return kind
        raise ValueError(f"{value} does not fit in 64 bits")
    if is_number(value):
        return float32
    hint = (
        "; index it to get an element, as in a T.Parallel loop" if hasattr(value, "shape") else ""
    )
    raise TypeError(f"a number is needed here, not {value!r}{hint}")


def common_dtype(first: Any, second: Any) -> dtype:
    return promote(dtype_of(first, dtype_of(second)), dtype_of(second, dtype_of(first)))


def constant(value: Number, kind: dtype) -> Expr:
    return Expr("constant", (kind._nearest(value),), kind)


def make(op: str, operands: list[Expr], kind: dtype | None = None) -> Expr:
    expr = Expr(op, tuple(operands), kind or operands[-1].dtype)
    classify(expr)
    trace = active_trace()
    if trace and trace.kernel:
        value = expr.value()
        if expr._nodes > _MAX_NODES:
            opaque = Emitted(value, expr.dtype)
            opaque._tree, opaque._reach, opaque._is_weak = expr, expr._reach, expr._is_weak
            opaque._may_wrap, opaque._wraps = expr._may_wrap, expr._wraps
            return opaque
    elif expr._nodes > limits.SIZE_TERMS:
        raise refuse(
            f"an expression outside T.Kernel has over {limits.SIZE_TERMS:,} terms; compute it in "
            "Python and pass it as a scalar"
        )
    return expr


def narrowed(wide: Expr, kind: dtype) -> Expr:
    """An integer that has the narrower type, but keeps all its bits for a use that wants them."""
    value = make("convert", [wide], kind)
    value._wide, value._reach = wide, wide._reach
    value._is_weak = wide._is_weak or is_narrow(kind)
    value._may_wrap = kind == int32 and not fits(wide._reach.certain, int32)
    return value


def typed(value: Expr) -> Expr:
    """The value in its own type, which no use will widen."""
    if not (value._may_wrap if value.dtype in (int32, int64) else value._is_weak):
        return value
    value = copy.copy(value)
    value._is_weak = value._wraps = False
    if value._may_wrap and value.op not in ("add", "sub", "mul"):
        # An offset still has sums and products widened, but nothing that lies behind this.
        value._may_wrap, value._reach = False, Reach.of_data(value.dtype)
    return value


def reads_memory(value: Any) -> bool:
    """Whether it does so itself, and not only through a name."""
    is_read = not getattr(value, "_is_named", True)
    return is_read or any(map(reads_memory, getattr(value, "operands", ())))


def as_named(value: Any) -> Any:
    """What a name holds of a narrow integer's int32 value: its own bits, as a C variable does.

    TileLang declares no variable for a signed expression that reads no memory itself.
    """
    is_cut = _is_promoted(value) and (value.dtype.kind == "uint" or reads_memory(value))
    return typed(value) if is_cut else value


def convert(value: Any, kind: dtype) -> Expr:
    """The conversion that an operator or a store implies."""
    source = dtype_of(value)
    if not isinstance(value, Expr):
        literal = constant(value, kind)
        literal._is_weak = kind in (int32, int64, float32)
        return literal
    value = value.snapshot()
    if source == kind:
        return value
    if source.lanes == 1 < kind.lanes:
        return make("broadcast", [convert(value, kind._lane)], kind)
    if source.lanes != kind.lanes:
        raise TypeError(
            f"{source} cannot be converted to {kind}, as it has {source.lanes} lanes; use "
            "T.extract_lane or T.reinterpret"
        )
    widens = (source, kind) in ((int32, int64), (float32, float64)) or is_narrow(source)
    if widens and value._is_weak:
        return convert(widen(value), kind)
    if source == int32 and kind.kind == "float" and value._may_wrap:
        value = as_stored(value, kind)
    return make("convert", [value], kind)


def cast(value: Any, kind: dtype) -> Expr:
    """A conversion that the author wrote, which rounds or wraps even to the value's own type."""
    return typed(convert(value, kind))


def from_lanes(values: Sequence[Any], kind: dtype) -> Expr:
    if len(values) != kind.lanes:
        raise TypeError(f"{kind!r} takes one value, or one for each lane, not {len(values)}")
    return make("from_elements", [convert(value, kind._lane) for value in values], kind)


dtype._cast, dtype._from_lanes = staticmethod(cast), staticmethod(from_lanes)


def lanes_of(value: Expr) -> list[Expr]:
    """A scalar is its own only lane."""
    return [lane_at(value, position) for position in range(value.dtype.lanes)]


def lane_at(value: Expr, position: int) -> Expr:
    lane = value.dtype._lane
    if value.dtype.lanes == 1:
        return value
    return Emitted(scalar_ops.extract_lane(value.value(), position, lane), lane)


def reinterpreted(value: Expr, kind: dtype) -> Expr:
    return typed(value) if value.dtype == kind else make("reinterpret", [value], kind)


def as_expr(value: Any) -> Expr:
    return convert(value, dtype_of(value))


def arithmetic_operand(value: Any) -> Expr:
    """Booleans count as integers, as in Python."""
    kind = dtype_of(value)
    return convert(value, int32._times(kind.lanes) if kind.kind == "bool" else kind._computed)


def truth(value: Any) -> Expr:
    return convert(value, bool_)


def is_long(value: Any) -> bool:
    """Whether an integer's type has values beyond int32."""
    return dtype_of(value).bits > 32 or dtype_of(value) == uint32


def _redone(value: Expr, inputs: dict[int, Expr], is_offset: bool) -> Expr:
    kind = widening.wider(value.dtype)
    if value._wide is not None and value._wide._is_available():
        return value._wide
    if value._tree is not None:
        return inputs[id(value._tree)]
    if value._holder is not None:
        value._holder.ask(is_offset)
        return make("convert", [value], kind)
    if value.op == "constant":
        return constant(value.operands[0], kind)
    operands = [inputs.get(id(operand), operand) for operand in value.operands]
    value._wide = convert(operands[0], kind) if value.op == "convert" else make(value.op, operands)
    return value._wide


def widen(value: Expr, *, is_offset: bool = False) -> Expr:
    """The value in the wider type. Only an offset has its arithmetic on data widened too."""
    # A loop, since an unrolled chain may be deeper than Python's stack.
    done: dict[int, Expr] = {}
    pending = [value]
    while pending:
        node = pending.pop()
        if id(node) in done:
            continue
        if not widening.can_gain(node):
            kind = widening.wider(node.dtype)
            done[id(node)] = node if node.dtype == kind else make("convert", [node], kind)
        elif widening.stays_int32(node):
            for each in widening.at_risk(node):
                widening.require_int32(each)
            done[id(node)] = make("convert", [typed(node)], int64)
        elif missing := [each for each in widening.widened_operands(node) if id(each) not in done]:
            pending += [node, *reversed(missing)]
        else:
            operands = {id(x): done[id(x)] for x in widening.widened_operands(node)}
            done[id(node)] = _redone(node, operands, is_offset)
    return done[id(value)]


def _in_int32_if_it_fits(wide: Expr, original: Expr) -> Expr:
    if original._is_weak and fits(original._reach.likely, int32):
        widening.require_int32(original)
    elif not fits(original._reach.certain, int32):
        return wide
    return narrowed(wide, int32)


def exact(value: Any, *, may_wrap_last: bool = False) -> Expr:
    """An integer whose weak arithmetic does not wrap: int64 where it must be, and else as it was.

    It stays int32 unless large sizes would overflow that. Each call checks that its own do not.
    With `may_wrap_last`, a result that is itself outside int32 is of no interest.
    """
    value = as_expr(value)
    if value.dtype != int32 or not value._may_wrap:
        return value
    is_whole = value._is_weak and not may_wrap_last
    at_risk = list(widening.at_risk(value))
    # A quotient of sizes is computed once, so the wider type costs nothing.
    formula = value._reach.formula
    is_cheap = at_risk and intervals.is_one_value(formula) and intervals.has_division(formula)
    if value._wraps or is_cheap or (is_whole and not fits(value._reach.likely, int32)):
        wide = widen(value, is_offset=not value._is_weak)
        if may_wrap_last and value._is_weak and fits(value._reach.likely, int32):
            return narrowed(wide, int32)
        return _in_int32_if_it_fits(wide, value)
    for each in at_risk + [value] * is_whole:
        widening.require_int32(each)
    return value


def as_stored(value: Expr, kind: dtype) -> Expr:
    """What is stored or converted to a float. It wraps only at the end, unless it is a hash."""
    if value.dtype != int32 or not (value._is_weak and value._may_wrap):
        return value
    for node in widening.nodes_that_gain([value], set()):
        is_remainder = node.op == "mod" and node.operands[1].op == "constant"
        if is_remainder and not fits(node.operands[0]._reach.likely, int32):
            return value
    return exact(value, may_wrap_last=kind.kind != "float")


def as_offset(value: Any) -> Expr:
    """An index or a bound along a dimension that may have 2**31 elements or more, as int64."""
    value = as_expr(value)
    return widen(value, is_offset=True) if value.dtype in (int32, int64) else convert(value, int64)


def saturated(value: Any) -> Expr:
    """As int32, and the nearest one if it does not fit: a place that is out of range stays so."""
    value = exact(value, may_wrap_last=True)
    if not is_long(value):
        return convert(value, int32)
    low, high = int32._limits
    if value.op == "constant":
        return constant(min(max(value.operands[0], low), high), int32)
    if value.dtype.kind == "int":
        value = make("max", [value, constant(low, value.dtype)])
    return convert(make("min", [value, constant(high, value.dtype)]), int32)


def _power(base: Any, exponent: int) -> Expr:
    base = arithmetic_operand(base)
    if exponent <= 1:
        return base if exponent else constant(1, base.dtype)
    root = _power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _shift(op: str, first: Any, count: Any, kind: dtype) -> Expr:
    """A count that is too big shifts every bit out, where the hardware's result is undefined."""
    if dtype_of(first).bits == kind.bits and isinstance(first, Expr):
        kind = first.dtype._times(kind.lanes)
    value = convert(first, kind)
    low, high = bounds_of(count)
    if high < 0:
        raise ValueError("a shift's count cannot be negative")
    if is_narrow(kind):
        return narrowed(_shift(op, convert(value, int32), convert(count, int32), int32), kind)
    count = convert(count, kind)
    if low >= 0 and high < kind.bits:
        return make(op, [value, count])
    is_within = (typed(count) >= 0) & (typed(count) < kind.bits)
    shifted = make(op, [value, convert(select(is_within, count, kind.bits - 1), kind)])
    return shifted if op == "shr" and kind.kind == "int" else select(is_within, shifted, kind(0))


def _compare(op: str, first: Any, second: Any, kind: dtype) -> Expr:
    if kind in (int32, int64):
        sides = [exact(first), exact(second)]
        # What is compared with a huge size is an offset, though it may have come from data.
        if any(x._is_weak and not fits(x._reach.likely, int32) for x in sides):
            return make(op, list(map(as_offset, sides)), bool_)
        kind = promote(kind, common_dtype(*sides))
        return make(op, [convert(side, kind) for side in sides], bool_)
    sides = [convert(first, kind), convert(second, kind)]
    sides = [convert(x, int32) for x in sides] if _any_promoted(sides) else sides
    return make(op, sides, bool_._times(kind.lanes))


def _any_promoted(values: list[Expr]) -> bool:
    return any(map(_is_promoted, values))


def _is_zero(value: Any) -> bool:
    if isinstance(value, Expr):
        return value.op in ("constant", "convert") and _is_zero(value.operands[0])
    return value == 0


def _refuse_zero_divisor() -> None:
    """Code that may never run is valid, as when a static size of zero empties its loop."""
    problem = "an integer is divided by zero"
    trace = active_trace()
    if trace is None:
        raise ZeroDivisionError(problem)
    has_empty_tensor = any(
        isinstance(size, int) and size == 0
        for parameter in trace.signature.parameters
        for size in parameter.shape or ()
    )
    is_empty = any(isinstance(n, int) and n <= 0 for n in trace.grid) or has_empty_tensor
    if is_empty or trace.signature.is_probing or any(scope.is_empty for scope in trace.scopes):
        return
    if not trace.is_inside("branch"):
        raise refuse(f"{problem}; give it another divisor, or skip it under a static `if`")
    trace.emit(tile.AssertOp, truth(False).value(), problem)


def binary(op: str, first: Any, second: Any) -> Expr:
    kind = common_dtype(first, second)
    if op in ("and", "or", "xor", "shl", "shr") and kind.kind == "float":
        raise TypeError(f"bit operations need integers, not {kind}; convert with T.cast")
    if op == "pow" and isinstance(second, numbers.Integral):
        if 0 <= int(second) <= (8 if kind.kind == "float" else math.inf):
            return _power(first, int(second))
    elif op == "pow" and kind.kind != "float":
        raise TypeError(
            "a power of an integer needs a static exponent; write 1 << n, or convert to a float"
        )
    if op in ("div", "pow") and kind.kind != "float":
        kind = float32._times(kind.lanes)
    elif kind.kind == "bool" and op not in ("and", "or", "xor", "eq", "ne"):
        kind = int32._times(kind.lanes)
    if op in ("shl", "shr"):
        return _shift(op, first, second, kind)
    if op in scalar_ops.COMPARISONS:
        return _compare(op, first, second, kind)
    operands = [convert(first, kind), convert(second, kind)]
    if op in DIVISIONS and kind._is_integer and _is_zero(second):
        _refuse_zero_divisor()
    if op not in MODULAR and _any_promoted(operands):
        return narrowed(make(op, [convert(operand, int32) for operand in operands]), kind)
    return make(op, operands)


def select(condition: Any, if_true: Any, if_false: Any) -> Expr:
    """A condition that is a vector chooses for each lane."""
    kind, tested = common_dtype(if_true, if_false), dtype_of(condition)
    kind = kind._times(dtypes.common_lanes(kind, tested))
    condition = convert(condition, bool_._times(tested.lanes))
    return make("select", [condition, convert(if_true, kind), convert(if_false, kind)])


def linear_form(value: Any) -> dict[Hashable, int]:
    """An integer as the coefficients of its terms. The constant term is under `None`."""
    if not isinstance(value, Expr):
        return {None: int(value)}
    if value.op == "constant":
        return linear_form(value.operands[0])
    if value.op == "convert" and value.operands[0].dtype == int32 and value.dtype == int64:
        return linear_form(value.operands[0])
    if value.op in ("add", "sub", "mul"):
        first, second = map(linear_form, value.operands)
        if value.op != "mul":
            sign = 1 if value.op == "add" else -1
            return {
                term: first.get(term, 0) + sign * second.get(term, 0) for term in first | second
            }
        for factor, form in ((first, second), (second, first)):
            if list(factor) == [None]:
                return {term: count * factor[None] for term, count in form.items()}
    return {value.key(): 1}


def difference(first: Any, second: Any) -> int | Expr:
    """`first - second`, as a Python int if the run-time terms cancel."""
    result = first - second
    form = linear_form(result)
    is_static = all(count == 0 for term, count in form.items() if term is not None)
    return form.get(None, 0) if is_static else result
