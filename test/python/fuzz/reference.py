"""The language's `T.*` names in plain NumPy, written from the manual. Nothing here is Tegula's."""

import dataclasses
import enum
import functools
import math

import numpy as np

from fuzz.memory import Buffer, Memory, Place, row_major
from fuzz.values import (
    EXACT,
    NARROW,
    Narrow,
    Real,
    choose,
    converted,
    growth,
    monotonic,
    require_within,
    storage_type,
    summed,
)

_NEARNESS = {"global": 0, "shared": 1, "fragment": 2}
_COMBINE = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def _place(operand):
    if isinstance(operand, Buffer):
        return Place(operand, (slice(None),) * len(operand.shape))
    return operand


def _value(operand):
    return operand.value() if isinstance(operand, Place) else operand


def _is_tile(operand):
    return isinstance(operand, Buffer | Place) and bool(_place(operand).shape)


def _pair(src, dst):
    src, dst = _place(src), _place(dst)
    for point, other in ((src, dst), (dst, src)):
        if not point.shape:
            point.spread(other.shape)
    nearer = dst if _NEARNESS[dst.buffer.scope] > _NEARNESS[src.buffer.scope] else src
    return src, dst, nearer.shape


def _combined(op, combine, terms, count):
    """`combine` reduces or scans with `op`, over at most `count` terms."""
    return summed(combine, terms, count) if op == "sum" else monotonic(combine, terms)


def _real_product(a, b, old, dtype):
    """Tensor cores truncate their sums, and Hopper keeps 13 bits of those of 8-bit floats."""
    unit, additions = 2**-13 if "float8" in dtype else 2**-23, len(b.value) + 1
    products = a.magnitude @ b.magnitude
    error = a.error @ b.magnitude + np.abs(a.value) @ b.error + old.error
    if dtype == "float32":
        # Each product is three of TF32, which leave out the product of the low halves.
        additions, error = 3 * additions, error + 3 * 2**-20 * products
    error += growth(additions, unit) * (products + old.magnitude)
    return Real(a.value @ b.value + old.value, error)


class Parallel(tuple):
    """The extents of a parallel loop."""


class Language:
    """Stands for `T`. `mask` says which threads or iterations run the current statement."""

    max = staticmethod(np.maximum)
    min = staticmethod(np.minimum)
    abs = staticmethod(np.abs)
    if_then_else = staticmethod(choose)
    GemmWarpPolicy = enum.Enum("GemmWarpPolicy", "Square FullRow FullCol")

    def __init__(self, is_real):
        self.mask, self.threads, self.is_real = np.True_, 0, is_real
        self.alloc_shared = functools.partial(self._alloc, "shared")
        self.alloc_fragment = functools.partial(self._alloc, "fragment")
        self.cumsum = functools.partial(self._scan, "sum")
        self.cummax = functools.partial(self._scan, "max")
        for op, ufunc in _COMBINE.items():
            setattr(self, f"reduce_{op}", functools.partial(self._reduce, op, np.positive))
            setattr(self, f"reduce_abs{op}", functools.partial(self._reduce, op, np.abs))
            setattr(
                self, f"atomic_{op}".replace("sum", "add"), functools.partial(self._atomic, ufunc)
            )

    def _alloc(self, scope, shape, dtype):
        data = np.zeros(math.prod(shape), storage_type(dtype))
        memory = Memory(data, self.is_real and "float" in dtype)
        return Buffer(memory, dtype, shape, row_major(shape), scope, self)

    def alloc_reducer(self, shape, dtype, op):
        return dataclasses.replace(self._alloc("fragment", shape, dtype), op=_COMBINE[op])

    def alloc_local(self, size, dtype):
        return self._alloc("local", (self.threads, size), dtype)

    def reshape(self, buffer, shape):
        return dataclasses.replace(buffer, shape=shape, strides=row_major(shape))

    def annotate_safe_value(self, values):
        for buffer, value in values.items():
            buffer.safe_value = value

    def get_thread_binding(self):
        return np.arange(self.threads)

    def Parallel(self, *extents):
        return Parallel(max(int(extent), 0) for extent in extents)

    def serial(self, *bounds, num_stages=0):
        return slice(*bounds)

    unroll = vectorized = Pipelined = serial

    def cast(self, value, dtype):
        values = converted(value, dtype)
        return Narrow(values, dtype) if dtype in NARROW else values

    def shfl_xor(self, value, lane):
        partners = np.arange(self.threads) ^ lane
        return monotonic(lambda values: np.broadcast_to(values, self.threads)[partners], value)

    def warp_reduce_sum(self, value):
        def add_up(values):
            warps = np.pad(np.broadcast_to(values, self.threads), (0, -self.threads % 32))
            return warps.reshape(-1, 32).sum(1).repeat(32)[: self.threads]

        return summed(add_up, value, 32)

    def sync_threads(self):
        """Statements already run one after another."""

    def use_swizzle(self, panel_size, order):
        """The order of the blocks does not matter."""

    def fill(self, dst, value):
        _place(dst).write(_value(value))

    def clear(self, dst):
        self.fill(dst, 0)

    def copy(self, src, dst, **hints):
        if not (_is_tile(src) or _is_tile(dst)):
            return dst.buffer.write(dst.starts, self.mask, src.value())
        src, dst, shape = _pair(src, dst)
        return dst.buffer.write(*dst.cover(shape), src.buffer.read(*src.cover(shape)))

    def transpose(self, src, dst):
        _place(dst).write(monotonic(np.transpose, _place(src).read()))

    def gemm(self, a, b, c, transpose_A=False, transpose_B=False, clear_accum=False, **hints):
        dtype, a, b, c = _place(a).buffer.dtype, _place(a).read(), _place(b).read(), _place(c)
        a = monotonic(np.transpose, a) if transpose_A else a
        b = monotonic(np.transpose, b) if transpose_B else b
        old = 0 if clear_accum else c.read()
        if isinstance(a, Real):
            return c.write(_real_product(a, b, Real.of(old), dtype))
        a, b = a.astype(np.float64), b.astype(np.float64)
        for operand in (a, b):
            require_within(operand, EXACT["float16"])  # As many bits as TF32 keeps.
        # Hopper keeps fewer bits in a sum of 8-bit floats.
        bound = EXACT["float16" if "float8" in dtype else c.buffer.dtype]
        require_within(np.abs(a) @ np.abs(b) + np.abs(old), bound)
        return c.write(a @ b + old)

    def _reduce(self, op, before, src, dst, dim, clear=True):
        def stacked(values, old=None):
            terms = np.moveaxis(values, dim, 0).reshape(-1, *dst.shape)
            return terms if clear else np.concatenate([terms, old[None]])

        terms = converted(before(_place(src).read()), dst.dtype)
        terms = monotonic(stacked, terms, *([] if clear else [_place(dst).read()]))
        _place(dst).write(_combined(op, _COMBINE[op].reduce, terms, src.shape[dim]))

    def _scan(self, op, src, dst=None, dim=0, reverse=False):
        src, dst = _place(src), _place(dst or src)
        flip = functools.partial(np.flip, axis=dim if reverse else ())

        def scanned(terms):
            return flip(_COMBINE[op].accumulate(flip(terms), dim))

        dst.write(_combined(op, scanned, converted(src.read(), dst.buffer.dtype), src.shape[dim]))

    def _atomic(self, op, dst, value):
        if not (_is_tile(dst) or _is_tile(value)):
            # Outside a parallel loop it counts once for each thread, even if they all agree.
            mask = self.mask if np.ndim(self.mask) else np.full(self.threads, self.mask)
            return dst.buffer.update(op, dst.starts, mask, _value(value))
        src, dst, shape = _pair(value, dst)
        (sources, is_read), (targets, is_written) = src.cover(shape), dst.cover(shape)
        values = src.buffer.read(sources, is_read)
        return dst.buffer.update(op, targets, is_read & is_written, values)

    def reducer_init(self, reducer, init):
        self.fill(reducer, init)

    def reducer_update(self, point, value):
        self._atomic(point.buffer.op, point, value)

    def finalize_reducer(self, reducer):
        """The updates were made in place."""
