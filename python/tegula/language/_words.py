"""Loads and stores of so many bits, whatever a buffer's elements are."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tegula._ir.buffer import Buffer, Element, Region, Size, Space, same_size
from tegula._ir.control import when
from tegula._ir.dtypes import uint32
from tegula._ir.expr import Expr, as_expr, convert, dtype_of, lanes_of
from tegula._ir.trace import kernel_trace
from tegula.language._loops import each_position
from tegula.language._math import reinterpret
from tegula.language._memory import view
from tegula.language._private_words import offset_of, pointed_at


class _Run:
    """The elements that fill `bits` from a point on, and a private array for as many."""

    def __init__(self, what: str, start: Any, space: Space, bits: int) -> None:
        kernel_trace(what)
        start = pointed_at(start, f"the place of {what}")
        buffer = start.buffer
        origin: Sequence[Size] = start.origin
        if buffer._space != space or not origin:
            raise TypeError(f"{what} needs a place in an array in {space} memory, not {buffer!r}")
        kind = buffer.dtype
        is_dense = buffer._strides is None or same_size(buffer._strides[-1], 1)
        if kind.kind == "bool" or bits % (kind.bits * kind.lanes) or not is_dense:
            raise TypeError(
                f"{what} needs adjacent numbers of at most {bits} bits, unlike the {buffer!r}; "
                "take a T.view of it"
            )
        self.count, row = bits // (kind.bits * kind.lanes), buffer.shape[-1]
        # An aligned run can go on into the next row, unless the rows are whole runs.
        stays_in_row = self.count == 1 or (isinstance(row, int) and row % self.count == 0)
        if len(origin) > 1 and buffer._strides is None and not stays_in_row:
            offset = offset_of(start)
            buffer, origin = view(buffer, [math.prod(buffer.shape)]), [offset]
        self.buffer, self._origin = buffer, origin
        self.private = Buffer._allocate((self.count,), kind, "local")
        self.private._christen(buffer.name)

    @contextlib.contextmanager
    def each(self, pred: Any) -> Iterator[tuple[Expr, list[Size]]]:
        """A loop whose accesses are merged. It gives a position in the run, and its indices."""
        with when(pred is None or pred), each_position([self.count], is_private=True) as (n,):
            yield n, [*self._origin[:-1], self._origin[-1] + n]


def _load(name: str, space: Space, bits: int) -> Callable[..., Expr]:
    def load(src: Any, pred: Any = None) -> Expr:
        run = _Run(f"T.{name}", src, space, bits)
        with run.each(pred) as (position, indices):
            run.private[position] = Element(run.buffer, indices)
        lanes = [lane for n in range(run.count) for lane in lanes_of(run.private[n])]
        return reinterpret(lanes[0].dtype._times(len(lanes))(*lanes), uint32._times(bits // 32))

    load.__name__ = load.__qualname__ = name
    load.__doc__ = f"{bits} bits of {space} memory as uint32 lanes, or zeros unless `pred`."
    return load


def _store(name: str, space: Space, bits: int) -> Callable[..., None]:
    def store(dst: Any, value: Any, pred: Any = None) -> None:
        if isinstance(dst, Region):
            Region.written(dst, f"the destination of T.{name}")
        run = _Run(f"T.{name}", dst, space, bits)
        kind = run.buffer.dtype
        # One word is passed as a C function's argument is, so a number is converted.
        is_number = bits == 32 and dtype_of(value).lanes == 1
        words = convert(value, uint32) if is_number else as_expr(value)
        lanes = lanes_of(reinterpret(words, kind._lane._times(bits // kind.bits)))
        for n in range(run.count):
            run.private[n] = kind(*lanes[n * kind.lanes : (n + 1) * kind.lanes])
        with run.each(pred) as (position, indices):
            run.buffer._store(indices, run.private[position])

    store.__name__ = store.__qualname__ = name
    store.__doc__ = f"Writes {bits} bits to {space} memory, if `pred`."
    return store


ldg32 = _load("ldg32", "global", 32)
"""Reads 32 bits of global memory."""
ldg64 = _load("ldg64", "global", 64)
"""Reads 64 bits of global memory."""
ldg128 = _load("ldg128", "global", 128)
"""Reads 128 bits of global memory."""
ldg256 = _load("ldg256", "global", 256)
"""Reads 256 bits of global memory."""
stg32 = _store("stg32", "global", 32)
"""Writes 32 bits of global memory."""
stg64 = _store("stg64", "global", 64)
"""Writes 64 bits of global memory."""
stg128 = _store("stg128", "global", 128)
"""Writes 128 bits of global memory."""
stg256 = _store("stg256", "global", 256)
"""Writes 256 bits of global memory."""
lds32 = _load("lds32", "shared", 32)
"""Reads 32 bits of shared memory."""
lds64 = _load("lds64", "shared", 64)
"""Reads 64 bits of shared memory."""
lds128 = _load("lds128", "shared", 128)
"""Reads 128 bits of shared memory."""
sts32 = _store("sts32", "shared", 32)
"""Writes 32 bits of shared memory."""
sts64 = _store("sts64", "shared", 64)
"""Writes 64 bits of shared memory."""
sts128 = _store("sts128", "shared", 128)
"""Writes 128 bits of shared memory."""


def __ldg(load_or_buf: Any, index: Any = None) -> Expr:
    """An element of a tensor. The compiler finds for itself which tensors are only read."""
    element = (
        load_or_buf
        if index is None
        else load_or_buf[tuple(index) if isinstance(index, list) else index]
    )
    if isinstance(element, Buffer | Region):
        raise TypeError("T.__ldg takes an element such as A[i], or a buffer and an index")
    return as_expr(element)
