"""Interval arithmetic: the values that an integer expression would take if nothing wrapped."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tegula._ir.dtypes import dtype

#: Both ends are included.
Interval = tuple[int, int]
#: An int, the name of a size, or a sequence of an operation and its operands.
Formula = Any

#: Stands for "no bound", and keeps a long chain of products from growing huge numbers.
FAR = 2**80
_MAX_TERMS = 200
#: What a dynamic size is taken to be when the width of arithmetic on it is chosen. The product of
#: two int32 sizes then needs 64 bits, while their sum does not.
_LARGE_SIZE, _LARGE_INT64_SIZE = 2**20, 2**48
_MONOTONE: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}
_DIVISIONS = {"floordiv": operator.floordiv, "ceildiv": lambda a, b: -(-a // b)}
_SHIFTS = {"shl": operator.lshift, "shr": operator.rshift}


def _hull(values: Sequence[int]) -> Interval:
    low, high = min(values), max(values)
    if low >= -FAR and high <= FAR:
        return low, high
    return min(max(low, -FAR), FAR), max(min(high, FAR), -FAR)


def apply(op: str, a: Interval, b: Interval = (0, 0)) -> Interval | None:
    """Exact for single values. None for an operation whose result is not worth bounding."""
    if op in _MONOTONE:
        return _hull([_MONOTONE[op](x, y) for x in a for y in b])
    if op in _DIVISIONS:
        divisors = [y or 1 for y in (*b, -1, 1) if b[0] <= y <= b[1]]
        return _hull([_DIVISIONS[op](x, y) for x in a for y in divisors])
    if op in _SHIFTS and b[0] >= 0 and b[1] < 64:
        return _hull([_SHIFTS[op](x, y) for x in a for y in b])
    match op:
        case "mod" if a[0] == a[1] and b[0] == b[1]:
            return _hull([a[0] % (b[0] or 1)])
        case "mod":
            high = max(b[1] - 1, 0)
            return min(b[0] + 1, 0), min(high, a[1]) if a[0] >= 0 else high
        case "neg":
            return -a[1], -a[0]
        case "abs":
            return max(a[0], -a[1], 0), max(-a[0], a[1])
        case "and" if b[0] >= 0:
            return _hull([a[0] & b[0]]) if a[0] == a[1] and b[0] == b[1] else (0, b[1])
        case "select":
            return _hull([*a, *b])
        case "range":
            return a[0], max(a[0], b[1] - 1)
    return None


def fits(interval: Interval, kind: dtype) -> bool:
    values = kind._values
    return values.start <= interval[0] and interval[1] < values.stop


def _all_of(kind: dtype) -> Interval:
    return kind._values[0], kind._values[-1]


class Reach(NamedTuple):
    """What is known of an integer's values."""

    #: For any arguments and data.
    certain: Interval
    #: For large sizes, and data of that magnitude.
    likely: Interval
    #: Gives the interval for the sizes of one call, if nothing else decides it.
    formula: Formula = None
    terms: int = 1

    @classmethod
    def of_number(cls, value: int) -> Reach:
        return cls((value, value), (value, value), value)

    @classmethod
    @functools.cache
    def of_data(cls, kind: dtype) -> Reach:
        low, high = _all_of(kind)
        return cls((low, high), (0, min(high, _LARGE_SIZE)))

    @classmethod
    def of_symbol(cls, name: str, kind: dtype, is_size: bool) -> Reach:
        low, high = _all_of(kind)
        likely = _LARGE_INT64_SIZE if kind.bits > 32 else min(high, _LARGE_SIZE)
        return cls((0 if is_size else low, high), (likely, likely), name)

    @classmethod
    def of_operation(cls, op: str, operands: Sequence[Reach], kind: dtype) -> Reach:
        certain = apply(op, *(each.certain for each in operands))
        is_static = all(each.certain == each.likely for each in operands)
        likely = certain if is_static else apply(op, *(each.likely for each in operands))
        if certain is None or likely is None:
            return cls.of_data(kind)
        formulas, terms = [x.formula for x in operands], 1 + sum(x.terms for x in operands)
        if None in formulas or terms > _MAX_TERMS:
            return cls(certain, likely)
        return cls(certain, likely, (op, *formulas), terms)

    def as_blocks(self) -> Reach:
        """For a count of blocks. The likely one leaves room to add to it."""
        return self.within(0, 2**31 - 1)._replace(likely=self.within(0, 2**29).likely)

    def within(self, low: int, high: int) -> Reach:
        certain, likely = (
            (min(max(x, low), high), min(max(y, low), high)) for x, y in (self.certain, self.likely)
        )
        return self._replace(certain=certain, likely=likely)


def parts_of(formula: Formula) -> Iterator[Formula]:
    pending = [formula]
    while pending:
        yield (part := pending.pop())
        if not isinstance(part, int | str):
            pending += part[:0:-1]


def _factors(formula: Formula) -> Counter[Formula]:
    if isinstance(formula, tuple) and formula[0] == "mul":
        return _factors(formula[1]) + _factors(formula[2])
    return Counter([formula])


def divides(part: Formula, whole: Formula) -> bool:
    """Whether a product has some of another's factors, and no other."""
    return part is not None and _factors(part) <= _factors(whole)


def _operations(formula: Formula) -> set[str]:
    return {part[0] for part in parts_of(formula) if not isinstance(part, int | str)}


def has_division(formula: Formula) -> bool:
    return not _operations(formula).isdisjoint(_DIVISIONS)


def is_one_value(formula: Formula) -> bool:
    """Whether the arguments of a call decide the value itself, and not only an interval."""
    return formula is not None and _operations(formula).isdisjoint({"range", "select"})


def evaluate(formula: Formula, sizes: Mapping[str, Interval]) -> Interval:
    if isinstance(formula, int | str):
        return sizes[formula] if isinstance(formula, str) else (formula, formula)
    op, *operands = formula
    values = [evaluate(operand, sizes) for operand in operands]
    # Only formulas from MLIR keep a comparison, and a choice with its condition.
    if op in ("lt", "le", "gt", "ge", "eq", "ne"):
        (a, same), (b, other) = values
        return _hull([int(getattr(operator, op)(a, b))]) if (a, b) == (same, other) else (0, 1)
    if len(values) == 3:
        return {(1, 1): values[1], (0, 0): values[2]}.get(values[0], _hull(values[1] + values[2]))
    return apply(op, *values) or (-FAR, FAR)


class Condition:
    """A range within which each call's sizes must keep a formula."""

    def __init__(self, formula: Formula, low: int, high: int, message: str) -> None:
        """`message` says what went wrong and the way forward, after the values of the sizes."""
        self.formula, self.low, self.high, self.message = formula, low, high, message
        self.names = sorted({part for part in parts_of(formula) if isinstance(part, str)})
        #: Whether it holds for all sizes of given bit lengths, which spares most new shapes.
        self._holds_throughout: dict[tuple[int, ...], bool] = {}

    def holds(self, sizes: Iterable[Interval]) -> bool:
        low, high = evaluate(self.formula, dict(zip(self.names, sizes, strict=True)))
        return self.low <= low and high <= self.high

    def check(self, sizes: Mapping[str, int]) -> None:
        values = [sizes[name] for name in self.names]
        lengths = tuple(map(int.bit_length, values))
        if lengths not in self._holds_throughout:
            self._holds_throughout[lengths] = self.holds((2**n // 2, 2**n - 1) for n in lengths)
        if self._holds_throughout[lengths] and min(values) >= 0:
            return
        if not self.holds(zip(values, values, strict=True)):
            listing = ", ".join(f"{name} = {sizes[name]}" for name in self.names)
            raise ValueError(f"with {listing}, {self.message}")
