"""Linear recurrences that can skip ahead, for the generators that are made of them.

`n` steps are the same as the polynomial `x**n` of one step, and so as its remainder by the
recurrence's characteristic polynomial. That has only as many terms as the state has. So skipping
needs no table of matrices: it squares a remainder once for each bit of the distance.
"""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tegula._ir.buffer import Variable
from tegula._ir.control import While, when
from tegula._ir.dtypes import dtype, uint32, uint64
from tegula._ir.expr import Expr, select
from tegula._ir.loops import Range
from tegula._ir.variables import new_variable

#: A state, or the coefficients of a polynomial from the lowest on.
Words = Sequence[Any]


def variables(values: Words, kind: dtype = uint32) -> list[Variable]:
    made = [new_variable(kind, is_declared=True) for _ in values]
    for variable in made:
        variable.buffer._christen("random state")
    store(made, values)
    return made


def read(places: Sequence[Variable]) -> list[Expr]:
    return [place.snapshot() for place in places]


def store(places: Sequence[Variable], values: Words) -> None:
    for place, value in zip(places, values, strict=True):
        place.store(value)


class Recurrence(abc.ABC):
    @abc.abstractmethod
    def step(self, state: Words) -> Words: ...

    @abc.abstractmethod
    def _times_x(self, polynomial: Words) -> Words: ...

    @abc.abstractmethod
    def _applied(self, polynomial: Words, start: Words, step: Callable[[Words], Words]) -> Words:
        """The sum of each coefficient times `start` after so many steps."""

    @abc.abstractmethod
    def _power(self, doublings: int) -> Words:
        """The static remainder of `x ** 2**doublings`."""

    def skip(self, state: Sequence[Variable], count: Expr, doublings: int = 0) -> None:
        """Takes `count * 2**doublings` steps."""
        power, (left,) = variables(self._power(doublings)), variables([count], uint64)
        loop = While()
        loop.open_body(left != 0)
        factor = read(power)
        with when((left & 1) != 0):
            store(state, self._applied(factor, read(state), self.step))
        left.store(left >> 1)
        with when(left != 0):
            store(power, self._applied(factor, factor, self._times_x))
        loop.close()


class Xorshift(Recurrence):
    """The one of five words in Marsaglia, "Xorshift RNGs", 2003. Its coefficients are bits."""

    _WORDS, _BITS = 5, 160

    def step(self, state: Words) -> Words:
        mixed, last = state[0] ^ (state[0] >> 2), state[-1]
        return [*state[1:], last ^ (last << 4) ^ mixed ^ (mixed << 1)]

    def _split(self, bits: int) -> list[int]:
        return [(bits >> 32 * n) % 2**32 for n in range(self._WORDS)]

    @functools.cached_property
    def _characteristic(self) -> int:
        """The first sum of successive states that is zero, found by elimination."""
        state, pivots, term = self._split(1), dict[int, tuple[int, int]](), 1
        while True:
            bits, terms = sum(word << 32 * n for n, word in enumerate(state)), term
            while bits.bit_length() in pivots:
                other, its_terms = pivots[bits.bit_length()]
                bits, terms = bits ^ other, terms ^ its_terms
            if bits == 0:
                return terms
            pivots[bits.bit_length()] = bits, terms
            state, term = [word % 2**32 for word in self.step(state)], term << 1

    def _power(self, doublings: int) -> Words:
        power = 0b10
        for _ in range(doublings):
            # Squaring puts a zero between each two bits.
            power = int("0".join(f"{power:b}"), 2)
            while power.bit_length() > self._BITS:
                power ^= self._characteristic << (power.bit_length() - 1 - self._BITS)
        return self._split(power)

    def _times_x(self, polynomial: Words) -> Words:
        carries, overflows = [0, *(word >> 31 for word in polynomial[:-1])], polynomial[-1] >> 31
        parts = zip(polynomial, carries, self._split(self._characteristic), strict=True)
        return [(word << 1 | carry) ^ overflows * uint32(rest) for word, carry, rest in parts]

    def _applied(self, polynomial: Words, start: Words, step: Callable[[Words], Words]) -> Words:
        total, term = variables([0] * self._WORDS), variables(start)
        for word in polynomial:
            bits = Range(32)
            counts, now = ((word >> uint32(bits.open())) & 1) != 0, read(term)
            store(total, [select(counts, x ^ y, x) for x, y in zip(total, now, strict=True)])
            store(term, step(now))
            bits.close()
        return read(total)


class Modular(Recurrence):
    """Each number is a sum of multiples of those before it, by a modulus below 2**32."""

    def __init__(self, factors: Sequence[int], modulus: int) -> None:
        """The first factor is that of the oldest number."""
        self.modulus, self._factors = modulus, [factor % modulus for factor in factors]

    def sum_of_products(self, first: Words, second: Words) -> Any:
        pairs = zip(first, second, strict=True)
        pairs_left = [(x, y) for x, y in pairs if not (isinstance(x, int) and x == 0)]
        if all(isinstance(each, int) for pair in pairs_left for each in pair):
            return sum(x * y for x, y in pairs_left) % self.modulus
        modulus = uint64(self.modulus)
        return uint32(sum(uint64(x) * uint64(y) % modulus for x, y in pairs_left) % modulus)

    def step(self, state: Words) -> Words:
        return [*state[1:], self.sum_of_products(self._factors, state)]

    def _times_x(self, polynomial: Words) -> Words:
        parts = zip([0, *polynomial[:-1]], self._factors, strict=True)
        return [self.sum_of_products((low, factor), (1, polynomial[-1])) for low, factor in parts]

    def _applied(self, polynomial: Words, start: Words, step: Callable[[Words], Words]) -> Words:
        terms = [start]
        for _ in polynomial[1:]:
            terms.append(step(terms[-1]))
        return [self.sum_of_products(polynomial, each) for each in zip(*terms, strict=True)]

    def _power(self, doublings: int) -> Words:
        power: Words = [int(n == 1) for n in range(len(self._factors))]
        for _ in range(doublings):
            power = self._applied(power, power, self._times_x)
        return power
