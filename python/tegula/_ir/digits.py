"""Finds the mixed-radix digits behind a table of integers.

An author gives a layout as any function. The compiler's layouts are digits, so the function is
tabulated, digits are read off the table, and the whole table then checks them.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

#: A NumPy array of int64. NumPy is imported only once a program has a layout.
Table = Any


@dataclasses.dataclass
class Digit:
    """`x // weight % radix` of coordinate `dim`, which adds `stride` times itself to the result."""

    dim: int
    radix: int
    weight: int
    stride: int
    #: The sum is then XORed with this many times the digit.
    xor: int = 0

    def of(self, coordinate: Any) -> Any:
        return coordinate // self.weight % self.radix


class ThreadLayout(NamedTuple):
    """The digits of a register's and a thread's number, least significant first."""

    registers: list[Digit]
    threads: list[Digit]


def _runs(line: Table, dim: int) -> Iterator[Digit]:
    """A digit counts for as long as the entries, at its weight, go up in equal steps."""
    import numpy as np

    weight = 1
    while weight < len(line):
        steps = line[::weight] - line[0]
        breaks = np.flatnonzero(steps != steps[1] * np.arange(len(steps)))
        radix = int(breaks[0]) if breaks.size else len(steps)
        yield Digit(dim, radix, weight, int(steps[1]))
        weight *= radix


def _reproduces(digits: list[Digit], table: Table) -> bool:
    import numpy as np

    coordinates, total, mask = np.indices(table.shape, sparse=True), 0, 0
    for digit in digits:
        value = digit.of(coordinates[digit.dim])
        total, mask = total + value * digit.stride, mask ^ value * digit.xor
    return bool((table == total ^ mask).all())


def digits_of(table: Table) -> list[Digit] | None:
    """By dimension, and then least significant first. None if no sum of digits gives the table."""
    digits = [
        digit
        for dim in range(table.ndim)
        for digit in _runs(table[(0,) * dim + (slice(None),) + (0,) * (table.ndim - dim - 1)], dim)
    ]
    return digits if _reproduces(digits, table) else None


def _bits(digit: Digit) -> Iterator[Digit]:
    while digit.radix % 2 == 0 and digit.radix > 2:
        yield dataclasses.replace(digit, radix=2)
        digit = Digit(digit.dim, digit.radix // 2, digit.weight * 2, digit.stride * 2)
    yield digit


def address_digits(offsets: Table) -> list[Digit] | None:
    """The digits of a flat table of offsets, in which a swizzle may flip bits."""
    digits = digits_of(offsets)
    if digits is None:
        digits = [bit for digit in _runs(offsets, 0) for bit in _bits(digit)]
        for digit in digits:
            # It flips another digit's leading bit if that bit cancels, where a sum would carry.
            for other in digits:
                both, bit = digit.weight + other.weight, 1 << other.stride.bit_length() >> 1
                is_shared = other.stride < digit.stride and digit.stride & bit
                if (
                    is_shared
                    and both < len(offsets)
                    and offsets[both] == digit.stride ^ other.stride
                ):
                    digit.xor |= bit
        for digit in digits:
            digit.stride ^= digit.xor
    is_valid = all(digit.stride >= 0 for digit in digits) and _reproduces(digits, offsets)
    return digits if is_valid else None


def thread_layout(threads: Table, registers: Table | None) -> ThreadLayout | None:
    """The last dimension of both tables counts the copies. Threads that hold nothing get padding.

    Nothing can tell which register holds what, so an order that is not one of digits is replaced.
    """
    register = 1 << 32
    copies = threads.ndim - 1
    digits = None if registers is None else digits_of(threads + registers * register)
    if digits is None or any(
        d.stride < 0 or (d.stride > register and d.stride % register) for d in digits
    ):
        digits = digits_of(threads)
    if digits is None or any(digit.stride < 0 for digit in digits):
        return None
    # Copies that name the same thread are one copy.
    digits = [digit for digit in digits if digit.stride or digit.dim != copies]
    held = [digit for digit in digits if digit.stride % register == 0]
    held.sort(key=lambda digit: (digit.stride, -digit.dim, digit.weight))
    spread = sorted((d for d in digits if d.stride % register), key=lambda digit: digit.stride)

    def reach(dim: int) -> int:
        return math.prod(digit.radix for digit in digits if digit.dim == dim)

    # The top digit of a dimension may count past its extent, up to the next digit of the thread.
    for digit, following in itertools.pairwise(spread):
        if digit.dim != copies and digit.weight * digit.radix == reach(digit.dim):
            digit.radix = max(digit.radix, following.stride // digit.stride)
    padded = next((dim for dim in range(copies) if threads.shape[dim] > 1), 0)
    count, numbered = 1, []
    for digit in spread:
        if digit.stride % count or (digit.stride > count and copies == 0):
            return None
        if digit.stride > count:
            numbered.append(Digit(padded, digit.stride // count, reach(padded), count))
            digits.append(numbered[-1])
        numbered.append(digit)
        count = digit.stride * digit.radix
    return ThreadLayout(held, numbered)
