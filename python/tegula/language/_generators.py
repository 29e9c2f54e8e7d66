"""The generators of random numbers. Each gives the stream of cuRAND's device functions."""

import abc
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from tegula._ir.buffer import Buffer
from tegula._ir.control import choose, when
from tegula._ir.dtypes import bool_, dtype, float32, float64, uint32, uint64
from tegula._ir.expr import Expr, select
from tegula._ir.trace import kernel_trace
from tegula.language import _math as m
from tegula.language._atomics import emit_atomic
from tegula.language._recurrences import Modular, Xorshift, read, store, variables

#: From Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011.
_ROUNDS, _MULTIPLIERS, _KEY_STEPS = 10, (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
_WORDS = 4
#: The float32 that is nearest to 2 pi.
_TURN = 6.2831854820251465


def _halves(value: Any) -> list[Expr]:
    return [uint32(value), uint32(value >> 32)]


def _philox(counter: Sequence[Expr], key: Sequence[Expr]) -> Sequence[Expr]:
    for _ in range(_ROUNDS):
        low0, high0 = _halves(uint64(counter[0]) * uint64(_MULTIPLIERS[0]))
        low1, high1 = _halves(uint64(counter[2]) * uint64(_MULTIPLIERS[1]))
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [word + uint32(step) for word, step in zip(key, _KEY_STEPS, strict=True)]
    return counter


class Generator(abc.ABC):
    """A thread's state."""

    def __init__(self) -> None:
        #: Normal numbers come in pairs. For each type: whether one is left, and its value.
        self._spares = {
            kind: (*variables([False], bool_), *variables([0], kind)) for kind in (float32, float64)
        }
        #: The `T.Parallel` in whose iterations it was last started, if any.
        self._started_in: Any = None

    @abc.abstractmethod
    def _place(self, seed: Expr, sequence: Expr, offset: Expr) -> None: ...

    @abc.abstractmethod
    def word(self) -> Expr: ...

    def start(self, seed: Expr, sequence: Expr, offset: Expr) -> None:
        self._started_in = kernel_trace("T.rng_init").parallel
        self._place(seed, sequence, offset)
        for has_spare, _ in self._spares.values():
            has_spare.store(False)

    def _keep_iterations_single(self, never_all_zero: Sequence[Expr]) -> None:
        """Threads that share an iteration of `T.Parallel` would each draw another number for it.

        The compiler gives an iteration to one thread only if it updates memory. So it gets an
        update that never runs, under a test that the compiler cannot decide.
        """
        trace = kernel_trace("a random number")
        if trace.parallel in (None, self._started_in):
            return
        with trace.at_kernel_start():
            wraps = Buffer._allocate((1,), uint32, "shared")
            wraps._christen("random state")
        with when(functools.reduce(operator.or_, never_all_zero) == 0):
            emit_atomic("or", wraps, [0], 1)

    def _fraction(self, kind: dtype, scale: float = 1) -> Expr:
        """Above 0 and at most `scale`, of one word for a float32 and of two for a float64."""
        if kind == float32:
            return m.fma(kind(self.word()), kind(scale / 2**32), kind(scale / 2**33))
        bits = uint64(self.word()) ^ (uint64(self.word()) << 21)
        return m.fma(kind(bits), kind(scale / 2**53), kind(scale / 2**54))

    def uniform(self, kind: dtype) -> Expr:
        return self._fraction(kind)

    def normal(self, kind: dtype) -> Expr:
        has_spare, spare = self._spares[kind]

        def first_of_pair() -> Expr:
            """By the Box-Muller transform."""
            radius = m.sqrt(-2 * m.log(self._fraction(kind)))
            angle = self._fraction(kind, _TURN if kind == float32 else math.tau)
            spare.store(radius * m.cos(angle))
            return radius * m.sin(angle)

        value = choose(has_spare, spare.snapshot, first_of_pair)
        has_spare.store(~has_spare)
        return kind(value)


class Philox(Generator):
    """It gives four words at a time, of which `used` have been drawn."""

    def __init__(self) -> None:
        super().__init__()
        self._seed, self._sequence, self._block = variables([0] * 3, uint64)
        self._used, *self._words = variables([0] * (1 + _WORDS))

    def _place(self, seed: Expr, sequence: Expr, offset: Expr) -> None:
        store([self._seed, self._sequence], [seed, sequence])
        self._fill(offset >> 2, offset & 3)

    def _fill(self, block: Expr, used: Any) -> None:
        store([self._block, self._used], [block, used])
        store(
            self._words, _philox([*_halves(block), *_halves(self._sequence)], _halves(self._seed))
        )

    def word(self) -> Expr:
        with when(self._used == _WORDS):
            self._fill(self._block + 1, 0)
            self._keep_iterations_single([self._block])
        used, word = self._used.snapshot(), self._words[0].snapshot()
        for position in range(1, _WORDS):
            word = select(used == position, self._words[position], word)
        self._used.store(used + 1)
        return word

    def uniform(self, kind: dtype) -> Expr:
        return self._fraction(kind) if kind == float32 else (kind(self.word()) + 1) * 2.0**-32


class Xorwow(Generator):
    """Marsaglia's xorshift plus a counter. Sequences are 2**67 apart, which leaves the counter."""

    _RECURRENCE, _STRIDE = Xorshift(), 362437

    def __init__(self) -> None:
        super().__init__()
        self._counter, *self._state = variables([0] * 6)

    def _place(self, seed: Expr, sequence: Expr, offset: Expr) -> None:
        # cuRAND scrambles the seed so, and mixes it into the paper's first state.
        low, high = _halves(seed)
        a, b = (low ^ 0xAAD26B49) * 1099087573, (high ^ 0xF7DCEFDD) * 2591861531
        store(self._state, [a + 123456789, a ^ 362436069, b + 521288629, b ^ 88675123, a + 5783321])
        self._counter.store(a + b + 6615241 + uint32(offset) * self._STRIDE)
        self._RECURRENCE.skip(self._state, sequence, 67)
        self._RECURRENCE.skip(self._state, offset)

    def word(self) -> Expr:
        store(self._state, self._RECURRENCE.step(read(self._state)))
        self._counter.store(self._counter + self._STRIDE)
        self._keep_iterations_single(self._state)
        return self._state[-1] + self._counter


class Mrg32k3a(Generator):
    """From L'Ecuyer, "Good parameters and implementations for combined multiple recursive random
    number generators", 1999. Sequences are 2**76 apart.
    """

    _PARTS = (
        Modular((-810728, 1403580, 0), 2**32 - 209),
        Modular((-1370589, 0, 527612), 2**32 - 22853),
    )

    def __init__(self) -> None:
        super().__init__()
        self._states = [variables([0] * 3) for _ in self._PARTS]

    def _place(self, seed: Expr, sequence: Expr, offset: Expr) -> None:
        low, high = _halves(seed)
        a, b = (select(seed == 0, 1, x) for x in (low ^ 0x55555555, high ^ 0xAAAAAAAA))
        for part, state, mix in zip(self._PARTS, self._states, ((a, b, a), (b, a, b)), strict=True):
            store(state, [part.sum_of_products([12345], [each]) for each in mix])
            part.skip(state, sequence, 76)
            part.skip(state, offset)

    def _number(self) -> Expr:
        """From 1 to the first modulus."""
        for part, state in zip(self._PARTS, self._states, strict=True):
            store(state, part.step(read(state)))
        self._keep_iterations_single(self._states[0])
        first, second = (state[-1] for state in self._states)
        return float64(select(first > second, first, first + self._PARTS[0].modulus) - second)

    def word(self) -> Expr:
        # cuRAND stretches the numbers over all the words by this rounded factor.
        return uint32(self._number() * 1.000000048662)

    def _fraction(self, kind: dtype, scale: float = 1) -> Expr:
        return kind(self._number() * (1 / self._PARTS[0].modulus)) * kind(scale)
