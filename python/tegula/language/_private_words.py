"""A thread's private arrays as the 32-bit registers that instructions and C++ take."""

import math
from typing import Any

from tegula._ir.buffer import Buffer, Element, Region, Size
from tegula._ir.expr import Expr
from tegula.language._layouts import row_major

WORD = 32


def pointed_at(pointer: Any, what: str) -> Region:
    """The region that starts at a pointer, a point, a slice or a buffer."""
    return Region.at(pointer) if isinstance(pointer, Element) else Region.of(pointer, what)


def offset_of(start: Region) -> Size:
    """In elements, from the start of its buffer."""
    return row_major(start.origin, start.buffer.shape)


def total_bits(array: Buffer) -> int:
    return math.prod(array._static_shape) * array.dtype._width


def known_multiple(value: Size) -> int:
    """A number that divides the value, whatever its variables are. It is zero only for zero."""
    if not isinstance(value, Expr):
        return abs(value)
    if value.op == "constant":
        return abs(value.operands[0])
    if value.op in ("add", "sub", "mul"):
        first, second = map(known_multiple, value.operands)
        return first * second if value.op == "mul" else math.gcd(first, second)
    if value.op == "floordiv" and value.operands[1].op == "constant":
        dividend, divisor = map(known_multiple, value.operands)
        if divisor and dividend % divisor == 0:
            return dividend // divisor
    return 1


def word_number(array: Buffer, offset: Size) -> Size:
    """That of the word which holds the element at `offset`."""
    width = array.dtype._width
    return offset * (width // WORD) if width >= WORD else offset // (WORD // width)
