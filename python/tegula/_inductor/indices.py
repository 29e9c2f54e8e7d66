"""Indices that are sums of the digits of a few coordinates, which is all that views can make.

Seen as [batch, length, heads, 64], element (row, column) of a matrix has the index
`(row // length, row % length, column // 64, column % 64)`. Each of those four is a `Digit`.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sympy

#: An int, or a sympy expression of the graph's symbolic sizes.
Size = Any


def plain(size: Size) -> Size:
    if isinstance(size, int):
        return size
    size = sympy.expand(size)
    return int(size) if size.is_Integer else size


def is_at_most(low: Size, high: Size) -> bool:
    """False where that is not known."""
    gap = plain(high - low)
    if isinstance(gap, int):
        return gap >= 0
    # Each symbol is at least one.
    above = {x: 1 + sympy.Dummy(integer=True, nonnegative=True) for x in gap.free_symbols}
    return bool(sympy.expand(gap.subs(above)).is_nonnegative)


def exact_quotient(whole: Size, part: Size) -> Size | None:
    if isinstance(whole, int) and isinstance(part, int):
        return whole // part if whole % part == 0 else None
    quotient = plain(sympy.cancel(sympy.sympify(whole) / part))
    return quotient if isinstance(quotient, int) or quotient.is_integer else None


class Digit(NamedTuple):
    """`coordinate // divisor % size`, for the coordinate along `axis`."""

    axis: int
    divisor: Size
    size: Size


class Index(NamedTuple):
    """`offset`, plus each digit times its factor. Equal indices have equal terms."""

    terms: frozenset[tuple[Digit, Size]] = frozenset()
    offset: Size = 0

    @staticmethod
    def of(terms: Iterable[tuple[Digit, Size]], offset: Size = 0) -> "Index":
        found = {(digit, plain(factor)) for digit, factor in terms if digit.size != 1}
        for (low, factor), (high, larger) in itertools.permutations(found, 2):
            above = low.axis, plain(low.divisor * low.size), plain(factor * low.size)
            if above == (high.axis, high.divisor, larger):
                joined = low._replace(size=plain(low.size * high.size)), factor
                return Index.of(found - {(low, factor), (high, larger)} | {joined}, offset)
        return Index(frozenset(found), plain(offset))

    @staticmethod
    def along(axis: int, size: Size) -> "Index":
        return Index.of([(Digit(axis, 1, size), 1)])

    def scaled(self, factor: Size, offset: Size = 0) -> "Index":
        terms = [(digit, each * factor) for digit, each in self.terms]
        return Index.of(terms, self.offset * factor + offset)

    @property
    def highest(self) -> Size:
        return plain(self.offset + sum(factor * (digit.size - 1) for digit, factor in self.terms))

    def is_within(self, start: Size, end: Size) -> bool:
        return is_at_most(start, self.offset) and is_at_most(self.highest + 1, end)

    def divided(self, size: Size) -> tuple["Index", "Index"] | None:
        """The quotient and the remainder, if the one never carries into the other."""
        high, low = [], []
        for digit, factor in self.terms:
            if (times := exact_quotient(factor, size)) is not None:
                high.append((digit, times))
                continue
            below = exact_quotient(size, factor)
            if below is not None and (above := exact_quotient(digit.size, below)) is not None:
                high.append((Digit(digit.axis, plain(digit.divisor * below), above), 1))
                digit = digit._replace(size=below)
            low.append((digit, factor))
        if isinstance(self.offset, int) and isinstance(size, int):
            whole, rest = divmod(self.offset, size)
        elif (quotient := exact_quotient(self.offset, size)) is not None:
            whole, rest = quotient, 0
        else:
            whole, rest = 0, self.offset
        remainder = Index.of(low, rest)
        return (Index.of(high, whole), remainder) if remainder.is_within(0, size) else None


Element = tuple[Index, ...]


def reshaped(element: Element, shape: Sequence[Size], other: Sequence[Size]) -> Element | None:
    """The element that has the same place in row-major order, in a tensor of the `other` shape."""
    flat = Index()
    for index, size in zip(element, shape, strict=True):
        flat = flat.scaled(size)
        flat = Index.of([*flat.terms, *index.terms], flat.offset + index.offset)
    found: list[Index] = []
    for size in reversed(other[1:]):
        if (parts := flat.divided(size)) is None:
            return None
        flat = parts[0]
        found.append(parts[1])
    return (flat, *reversed(found))[: len(other)]


def broadcast(element: Element, shape: Sequence[Size]) -> Element:
    """The element of an operand of that shape, which is repeated to make the whole."""
    last = element[len(element) - len(shape) :]
    return tuple(Index() if size == 1 else index for index, size in zip(last, shape, strict=True))
