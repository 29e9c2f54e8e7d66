"""Finds the arithmetic whose use shows that its default type was too narrow.

A *weak* expression has a type that nobody asked for:

- int32 arithmetic on indices, sizes, scalar arguments and Python ints, which must not wrap where
  it is an index, a bound or a side of a comparison;
- float32 arithmetic on Python floats and on integers, which is float64 beside a float64;
- arithmetic on 8- and 16-bit integers, which C carries out in int32.

An expression is a tree, so `expr.widen` can emit it again in the wider type. A value that has
passed through a variable or a loop's index cannot be, so the program is built again with those
widened.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from tegula._ir import intervals
from tegula._ir.dtypes import dtype, float64, int32, int64
from tegula._ir.facts import DIVISIONS, keeps_low_bits
from tegula._ir.intervals import Condition, Formula, fits
from tegula._ir.trace import Trace, active_trace, refuse, user_line

if TYPE_CHECKING:
    from tegula._ir.expr import Expr

_ADVICE = "declare the sizes with T.dynamic(name, 'int64')"


def wider(kind: dtype) -> dtype:
    return float64 if kind.kind == "float" else int32 if kind.bits < 32 else int64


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


def can_gain(value: Expr) -> bool:
    """Whether the wider type could give it another value."""
    return value._may_wrap if value.dtype in (int32, int64) else value._is_weak


def stays_int32(value: Expr) -> bool:
    """A 64-bit division by a run-time value is slow, so a check at the call is preferred."""
    is_slow = value.op in DIVISIONS and value.operands[1].op != "constant"
    is_likely_right = value.dtype == int32 and value._is_weak and not value._wraps
    return is_slow and is_likely_right and _is_checkable(value._reach.formula)


def widened_operands(value: Expr) -> list[Expr]:
    """The operands that are widened with it."""
    if value._wide is not None and value._wide._is_available():
        return []
    if value._tree is not None:
        return [value._tree]
    family = (int32, int64) if value.dtype in (int32, int64) else (value.dtype,)
    return [x for x in _operands(value) if x.dtype in family]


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
                holders += (x._holder for x in nodes_that_gain(holder.sources, seen) if x._holder)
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


def nodes_that_gain(roots: Iterable[Expr], seen: set[int]) -> Iterator[Expr]:
    """The parts of some expressions that the wider type could change, each once."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        if id(node) not in seen and can_gain(node):
            seen.add(id(node))
            yield node
            pending += [node._tree] if node._tree is not None else _operands(node)


def _operands(value: Expr) -> list[Expr]:
    return [] if value.op == "constant" else list(value.operands)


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


def at_risk(value: Expr) -> Iterator[Expr]:
    """The weak operands of divisions and the like, which some sizes would make wrap."""
    pending = [value]
    while pending:
        node = pending.pop()
        operands = [each for each in _operands(node) if each._may_wrap]
        pending += operands
        if not keeps_low_bits(node):
            yield from (x for x in operands if x._is_weak and not fits(x._reach.certain, int32))
