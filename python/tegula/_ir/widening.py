"""Redoes arithmetic in a wider type, where its use shows that the default type was too narrow.

A *weak* expression has a type that nobody asked for:

- int32 arithmetic on indices, sizes, scalar arguments and Python ints, which must not wrap where
  it is an index, a bound or a side of a comparison;
- float32 arithmetic on Python floats and on integers, which is float64 beside a float64;
- arithmetic on 8- and 16-bit integers, which C carries out in int32.

An expression is a tree, so it can be emitted again in the wider type. A value that has passed
through a variable or a loop's index cannot, so the function is traced again with those widened.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any

from tegula._ir import intervals
from tegula._ir.dtypes import dtype, float64, int32, int64, uint32
from tegula._ir.expr import Expr, as_expr, constant, convert, dtype_of, make, narrowed, typed
from tegula._ir.facts import DIVISIONS, keeps_low_bits
from tegula._ir.intervals import Condition, Formula, fits
from tegula._ir.trace import Trace, active_trace, refuse, user_line

_ADVICE = "declare the sizes with T.dynamic(name, 'int64')"


def wider(kind: dtype) -> dtype:
    return float64 if kind.kind == "float" else int32 if kind.bits < 32 else int64


def is_long(value: Any) -> bool:
    """Whether an integer's type has values beyond int32."""
    return dtype_of(value).bits > 32 or dtype_of(value) == uint32


class Holder:
    """A variable or a loop's index: it holds the values of `sources` in the type that it has."""

    def __init__(self, trace: Trace, sources: Iterable[Expr] = ()) -> None:
        self.sources = list(sources)
        self._lesson = "wide", len(trace.holders)
        self.is_wide = self._lesson in trace.lessons
        #: Whether a use wants it wide if it is weak, and whether one does even if it is not.
        self.is_wanted = self.is_needed = False
        trace.holders.append(self)

    def ask(self, is_offset: bool) -> None:
        self.is_wanted = True
        self.is_needed |= is_offset


def _can_gain(value: Expr) -> bool:
    """Whether the wider type could give it another value."""
    return value._may_wrap if value.dtype in (int32, int64) else value._is_weak


def _stays_int32(value: Expr) -> bool:
    """A 64-bit division by a run-time value is slow, so a check at the call is preferred."""
    is_slow = value.op in DIVISIONS and value.operands[1].op != "constant"
    is_likely_right = value.dtype == int32 and value._is_weak and not value._wraps
    return is_slow and is_likely_right and _is_checkable(value._reach.formula)


def _inputs(value: Expr) -> list[Expr]:
    """The operands that are widened with it."""
    if value._wide is not None and value._wide._is_available():
        return []
    if value._tree is not None:
        return [value._tree]
    family = (int32, int64) if value.dtype in (int32, int64) else (value.dtype,)
    return [x for x in value.operands if isinstance(x, Expr) and x.dtype in family]


def _redone(value: Expr, inputs: dict[int, Expr], is_offset: bool) -> Expr:
    kind = wider(value.dtype)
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
        if not _can_gain(node):
            kind = wider(node.dtype)
            done[id(node)] = node if node.dtype == kind else make("convert", [node], kind)
        elif _stays_int32(node):
            for each in _at_risk(node):
                require_int32(each)
            done[id(node)] = make("convert", [typed(node)], int64)
        elif missing := [each for each in _inputs(node) if id(each) not in done]:
            pending += [node, *reversed(missing)]
        else:
            done[id(node)] = _redone(node, {id(x): done[id(x)] for x in _inputs(node)}, is_offset)
    return done[id(value)]


def learn_widths(trace: Trace) -> bool:
    """At the end of a trace, says whether it must be made again with wider variables or loops."""
    count = len(trace.lessons)
    for is_offset in (True, False):
        holders = [x for x in trace.holders if (x.is_needed if is_offset else x.is_wanted)]
        seen: set[int] = set()
        while holders:
            holder = holders.pop()
            if holder._lesson in trace.lessons:
                continue
            if is_offset or all(source._is_weak for source in holder.sources):
                trace.lessons[holder._lesson] = True
                holders += (x._holder for x in _nodes(holder.sources, seen) if x._holder)
    return len(trace.lessons) > count


def is_computed_from(value: Expr, holder: Holder) -> bool:
    """Whether arithmetic on what a variable held gives the value, and not only choices."""
    pending, seen = [(value, False)], set[tuple[int, bool]]()
    while pending:
        node, is_operand = pending.pop()
        if not node._may_wrap or (id(node), is_operand) in seen:
            continue
        seen.add((id(node), is_operand))
        if node._holder is holder:
            if is_operand:
                return True
        elif node._holder is not None:
            pending += ((source, is_operand) for source in node._holder.sources)
        else:
            parts = _operands(node) if node._tree is None else [node._tree]
            pending += ((part, is_operand or node.op in ("add", "sub", "mul")) for part in parts)
    return False


def _nodes(roots: Iterable[Expr], seen: set[int]) -> Iterator[Expr]:
    """The parts of some expressions that the wider type could change, each once."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        if id(node) not in seen and _can_gain(node):
            seen.add(id(node))
            yield node
            pending += [node._tree] if node._tree is not None else _operands(node)


def _operands(value: Expr) -> list[Expr]:
    return [operand for operand in value.operands if isinstance(operand, Expr)]


def require(formula: Formula, low: int, high: int, problem: str) -> None:
    """Makes each call check a formula. `problem` has `{place}` for the user's line."""
    trace, key = active_trace(), (formula, low, high)
    if trace is None or isinstance(formula, int | None) or key in trace.conditions:
        return
    line = user_line()
    message = problem.replace("{place}", f"{os.path.basename(line.file)}:{line.line}")
    condition = Condition(*key, message)
    if condition.names:
        trace.conditions[key] = condition
    elif not trace.signature.is_probing and not condition.holds([]):
        raise refuse(message)


def _is_checkable(formula: Formula) -> bool:
    """A scalar argument is left out, or a launch could not be repeated with another value of it."""
    if formula is None or (trace := active_trace()) is None:
        return False
    scalars = {each.name for each in trace.signature.parameters if each.shape is None}
    return not any(
        isinstance(part, str) and part in scalars for part in intervals.parts_of(formula)
    )


def require_int32(value: Expr, *, even_of_scalars: bool = False) -> None:
    formula = value._reach.formula
    is_static = value._reach.certain == value._reach.likely
    if not (fits(value._reach.certain, int32) or is_static) and (
        even_of_scalars or _is_checkable(formula)
    ):
        problem = f"index arithmetic at {{place}} is too much for int32; {_ADVICE}"
        require(formula, int32._values[0], int32._values[-1], problem)


def _at_risk(value: Expr) -> Iterator[Expr]:
    """The weak operands of divisions and the like, which some sizes would make wrap."""
    pending = [value]
    while pending:
        node = pending.pop()
        operands = [each for each in _operands(node) if each._may_wrap]
        pending += operands
        if not keeps_low_bits(node):
            yield from (x for x in operands if x._is_weak and not fits(x._reach.certain, int32))


def _in_int32_if_it_fits(wide: Expr, original: Expr) -> Expr:
    if original._is_weak and fits(original._reach.likely, int32):
        require_int32(original)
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
    at_risk = list(_at_risk(value))
    # A quotient of sizes is computed once, so the wider type costs nothing.
    formula = value._reach.formula
    is_cheap = at_risk and intervals.is_one_value(formula) and intervals.has_division(formula)
    if value._wraps or is_cheap or (is_whole and not fits(value._reach.likely, int32)):
        wide = widen(value, is_offset=not value._is_weak)
        if may_wrap_last and value._is_weak and fits(value._reach.likely, int32):
            return narrowed(wide, int32)
        return _in_int32_if_it_fits(wide, value)
    for each in at_risk + [value] * is_whole:
        require_int32(each)
    return value


def result(value: Expr, kind: dtype) -> Expr:
    """What is stored or converted to a float. It wraps only at the end, unless it is a hash."""
    if value.dtype != int32 or not (value._is_weak and value._may_wrap):
        return value
    for node in _nodes([value], set()):
        is_remainder = node.op == "mod" and node.operands[1].op == "constant"
        if is_remainder and not fits(node.operands[0]._reach.likely, int32):
            return value
    return exact(value, may_wrap_last=kind.kind != "float")


def offset(value: Any) -> Expr:
    """An index or a bound along a dimension that may have 2**31 elements or more, as int64."""
    value = as_expr(value)
    return widen(value, is_offset=True) if value.dtype in (int32, int64) else convert(value, int64)


def grid_extent(value: Any) -> Expr:
    """As int32, which each call checks that it fits."""
    value = as_expr(value)
    if not fits(value._reach.certain, int32):
        problem = "the grid at {place} has 2**31 blocks or more in one dimension; use larger tiles"
        require(value._reach.formula, int64._values[0], int32._values[-1], problem)
    is_at_risk = value.dtype == int32 and any(True for _ in _at_risk(value))
    return convert(widen(value) if is_at_risk else value, int32)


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
