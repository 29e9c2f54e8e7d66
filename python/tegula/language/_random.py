"""Random numbers: each thread draws a stream of one of cuRAND's generators."""

from typing import Any

from tegula._ir.dtypes import float32, float64, uint64
from tegula._ir.expr import Expr, dtype_of
from tegula._ir.trace import kernel_trace, refuse
from tegula.language._extents import get_thread_extent
from tegula.language._generators import Generator, Mrg32k3a, Philox, Xorwow
from tegula.language._threads import get_block_binding, get_thread_binding, thread_trace

_PHILOX = "curandStatePhilox4_32_10_t"
_GENERATORS: dict[str, type[Generator]] = {
    _PHILOX: Philox,
    "curandStateXORWOW_t": Xorwow,
    "curandStateMRG32k3a_t": Mrg32k3a,
}


def rng_init(seed: Any, seq: Any = None, off: Any = 0, generator: str = _PHILOX) -> None:
    """Starts each thread at word `off` of the sequence `seq`, by default its number along x."""
    trace = thread_trace("T.rng_init")
    if generator not in _GENERATORS:
        raise refuse(f"generator is one of {', '.join(map(repr, _GENERATORS))}, not {generator!r}")
    if seq is None:
        seq = get_block_binding() * get_thread_extent() + get_thread_binding()
    if not all(dtype_of(each)._is_integer for each in (seed, seq, off)):
        raise TypeError("the seed, sequence and offset of T.rng_init are integers")
    if not isinstance(trace.generator, _GENERATORS[generator]):
        with trace.at_kernel_start():
            trace.generator = _GENERATORS[generator]()
    trace.generator.start(uint64(seed), uint64(seq), uint64(off))


def _generator(what: str) -> Generator:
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
