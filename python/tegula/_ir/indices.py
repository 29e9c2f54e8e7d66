"""Index arithmetic in the simplest form, since the compiler's analyses follow only that."""

import math
from collections.abc import Iterable, Iterator, Sequence

from tegula._ir.buffer import Size
from tegula._ir.expr import Expr, bounds_of

#: A multiple of a run-time value, or with `None` a constant.
_Term = tuple[Expr | None, int]


def _terms(index: Size, factor: int = 1) -> Iterator[_Term]:
    if isinstance(index, int):
        yield None, index * factor
    elif index.op == "constant":
        yield None, index.operands[0] * factor
    elif index.dtype.kind != "int" or index.dtype.bits < 32:
        yield index, factor
    elif index.op in ("add", "sub"):
        yield from _terms(index.operands[0], factor)
        yield from _terms(index.operands[1], factor if index.op == "add" else -factor)
    elif index.op == "mul" and any(each.op == "constant" for each in index.operands):
        other, scale = sorted(index.operands, key=lambda each: each.op == "constant")
        yield from _terms(other, factor * scale.operands[0])
    else:
        yield index, factor


def _total(terms: Iterable[_Term]) -> Size:
    terms = list(terms)
    parts: list[Size] = [x if n == 1 else x * n for x, n in terms if x is not None and n]
    constant = sum(n for x, n in terms if x is None)
    if constant or not parts:
        parts.append(constant)
    return sum(parts[1:], parts[0])


def weighted_sum(indices: Sequence[Size], weights: Sequence[int]) -> Size:
    return _total(term for pair in zip(indices, weights, strict=True) for term in _terms(*pair))


def is_multiple(index: Size, divisor: int) -> bool:
    """Whether that is certain."""
    terms = list(_terms(index))
    constant = sum(n for x, n in terms if x is None)
    return constant % divisor == 0 and all(n % divisor == 0 for x, n in terms if x is not None)


def divide(index: Size, divisor: int) -> tuple[Size, Size]:
    """`divmod`, which gives `(i, j)` for `i * 4 + j` and 4 where `j` is known to be below 4."""
    terms = list(_terms(index))
    carry, constant = divmod(sum(n for x, n in terms if x is None), divisor)
    terms = [(x, n) for x, n in terms if x is not None]
    whole = [(None, carry), *((x, n // divisor) for x, n in terms if n % divisor == 0)]
    rest = _total([(None, constant), *((x, n) for x, n in terms if n % divisor)])
    low, high = bounds_of(rest)
    if isinstance(rest, int) or (low >= 0 and high < divisor):
        return _total(whole), rest
    return _total([*whole, (rest // divisor, 1)]), rest % divisor


def reshaped(indices: Sequence[Size], shape: Sequence[int], into: Sequence[int]) -> list[Size]:
    """Where an element of one shape lies in another, mixing only the dimensions that must be."""
    result: list[Size] = [0] * len(into)
    given = [dim for dim, size in enumerate(shape) if size > 1]
    wanted = [dim for dim, size in enumerate(into) if size > 1]
    while given:
        # The fewest leading dimensions of each side that hold the same elements.
        ours, theirs = [given.pop(0)], [wanted.pop(0)]
        while excess := math.prod(shape[d] for d in ours) - math.prod(into[d] for d in theirs):
            (theirs if excess > 0 else ours).append((wanted if excess > 0 else given).pop(0))
        weights = [math.prod(shape[dim + 1 : ours[-1] + 1]) for dim in ours]
        position = weighted_sum([indices[dim] for dim in ours], weights)
        for dim in reversed(theirs[1:]):
            position, result[dim] = divide(position, into[dim])
        result[theirs[0]] = position
    return result
