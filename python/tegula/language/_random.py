"""Random numbers: each thread draws the stream of cuRAND's Philox4x32-10 generator."""

import math
from collections.abc import Sequence
from typing import Any

from tegula._ir.buffer import Buffer, Variable
from tegula._ir.control import choose, when
from tegula._ir.dtypes import bool_, dtype, float32, float64, uint32, uint64
from tegula._ir.expr import Expr, dtype_of, select
from tegula._ir.trace import kernel_trace, refuse
from tegula._ir.variables import new_variable
from tegula.language import _math as m
from tegula.language._atomics import emit_atomic
from tegula.language._extents import get_thread_extent
from tegula.language._threads import get_block_binding, get_thread_binding, thread_trace

_PHILOX = "curandStatePhilox4_32_10_t"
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


def _variable(kind: dtype) -> Variable:
    variable = new_variable(kind, is_declared=True)
    variable.buffer._christen("random state")
    return variable


class _Generator:
    """A thread's state. Philox gives four words at a time, of which `used` have been drawn."""

    def __init__(self) -> None:
        self._seed, self._sequence, self._block = (_variable(uint64) for _ in range(3))
        self._used, *self._words = (_variable(uint32) for _ in range(1 + _WORDS))
        #: Normal numbers come in pairs. For each type: whether one is left, and its value.
        self._spares = {kind: (_variable(bool_), _variable(kind)) for kind in (float32, float64)}
        #: The `T.Parallel` in whose iterations it was last started, if any.
        self._started_in: Any = None

    def start(self, seed: Expr, sequence: Expr, offset: Expr) -> None:
        self._started_in = kernel_trace("T.rng_init").parallel
        self._seed.store(seed)
        self._sequence.store(sequence)
        self._fill(offset >> 2, offset & 3)
        for has_spare, _ in self._spares.values():
            has_spare.store(False)

    def _fill(self, block: Expr, used: Any) -> None:
        self._block.store(block)
        self._used.store(used)
        words = _philox([*_halves(block), *_halves(self._sequence)], _halves(self._seed))
        for variable, word in zip(self._words, words, strict=True):
            variable.store(word)

    def _keep_iterations_single(self) -> None:
        """Threads that share an iteration of `T.Parallel` would each draw another number for it.

        The compiler gives an iteration to one thread only if it updates memory. So it gets an
        update that never runs, since the count of blocks cannot wrap round to zero.
        """
        trace = kernel_trace("a random number")
        if trace.parallel in (None, self._started_in):
            return
        with trace.at_kernel_start():
            wraps = Buffer._allocate((1,), uint32, "shared")
            wraps._christen("random state")
        with when(self._block == 0):
            emit_atomic("or", wraps, [0], 1)

    def word(self) -> Expr:
        with when(self._used == _WORDS):
            self._fill(self._block + 1, 0)
            self._keep_iterations_single()
        used, word = self._used.snapshot(), self._words[0].snapshot()
        for position in range(1, _WORDS):
            word = select(used == position, self._words[position], word)
        self._used.store(used + 1)
        return word

    def _fraction(self, kind: dtype, scale: float = 1) -> Expr:
        """Above 0 and at most `scale`, of one word for a float32 and of two for a float64."""
        if kind == float32:
            return m.fma(kind(self.word()), kind(scale / 2**32), kind(scale / 2**33))
        bits = uint64(self.word()) ^ (uint64(self.word()) << 21)
        return m.fma(kind(bits), kind(scale / 2**53), kind(scale / 2**54))

    def uniform(self, kind: dtype) -> Expr:
        return self._fraction(kind) if kind == float32 else (kind(self.word()) + 1) * 2.0**-32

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


def rng_init(seed: Any, seq: Any = None, off: Any = 0, generator: str = _PHILOX) -> None:
    """Starts each thread at word `off` of the sequence `seq`, by default its number along x."""
    trace = thread_trace("T.rng_init")
    if generator != _PHILOX:
        raise refuse(f"the only generator is {_PHILOX!r}, not {generator!r}; leave `generator` out")
    if seq is None:
        seq = get_block_binding() * get_thread_extent() + get_thread_binding()
    if not all(dtype_of(each)._is_integer for each in (seed, seq, off)):
        raise TypeError("the seed, sequence and offset of T.rng_init are integers")
    if trace.generator is None:
        with trace.at_kernel_start():
            trace.generator = _Generator()
    trace.generator.start(uint64(seed), uint64(seq), uint64(off))


def _generator(what: str) -> _Generator:
    if (generator := kernel_trace(what).generator) is None:
        raise refuse(f"{what} needs a T.rng_init(seed) before it, in the same kernel")
    return generator


def rng_rand() -> Expr:
    """The thread's next random uint32."""
    return _generator("T.rng_rand").word()


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> Expr:
    """The thread's next random float: uniform above 0 and up to 1, or standard normal."""
    if bit not in (32, 64) or dist not in ("uniform", "normal"):
        raise ValueError(
            f"bit is 32 or 64, and dist is 'uniform' or 'normal', not {bit!r} and {dist!r}"
        )
    generator, kind = _generator("T.rng_rand_float"), float32 if bit == 32 else float64
    return generator.uniform(kind) if dist == "uniform" else generator.normal(kind)
