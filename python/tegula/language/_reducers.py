"""Buffers into which the iterations of parallel loops accumulate.

An update is a `tile.accumulate`, as the compiler also makes of `y[i] += x` on any other buffer.
A reducer adds the checks that it is started and finalized, and sums narrow floats in float32.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from tegula._errors import CompileError, SourceLine
from tegula._ir import dtypes
from tegula._ir.buffer import Buffer, Element, Region, Size, same_size
from tegula._ir.expr import binary, convert, linear_form
from tegula._ir.trace import block_trace, kernel_trace, refuse, user_line
from tegula._mlir import ir
from tegula.language._loops import each_position
from tegula.language._memory import on_chip_shape
from tegula.language._reduce import accumulate, accumulator_for, identity_of
from tegula.language.copy import copy, fill

_BITWISE = {"bitand": "and", "bitor": "or", "bitxor": "xor"}
_OPS = {"sum": "add", "max": "max", "min": "min", **_BITWISE}
_ASSIGNMENTS = {"add": "+=", "and": "&=", "or": "|=", "xor": "^="}


def _combined_terms(value: Any, op: str) -> Iterator[Any]:
    """The operands that an expression combines by `op`, through conversions."""
    name = getattr(value, "op", None)
    if name in (op, "convert"):
        for operand in value.operands:
            yield from _combined_terms(operand, op)
    elif (name, op) == ("sub", "add"):
        yield from _combined_terms(value.operands[0], op)
    else:
        yield value


class Reducer(Buffer):
    _is_direct = _is_viewable = False

    def __init__(self, shape: tuple[Size, ...], kind: dtypes.dtype, op: str) -> None:
        base = Buffer._allocate(shape, kind, "fragment")
        super().__init__(base._value, shape, kind, "fragment")
        self._base = self._root = base
        self._op = op
        self._state: Literal["new", "open", "final"] = "new"
        wide = accumulator_for(op, kind)
        self._identity = identity_of(op, wide)
        #: Takes the updates.
        self._total = self._base if wide == kind else Buffer._allocate(shape, wide, "fragment")
        #: Reads of an open reducer that no update has yet accounted for.
        self._loose_reads: dict[int, tuple[Element, SourceLine]] = {}

    def _christen(self, name: str) -> None:
        self._base._christen(name)
        self._total._christen(name)

    def _handle(self) -> ir.Value:
        raise refuse(f"this cannot take the reducer '{self.name}'; T.copy it to a fragment first")

    def _misuse(self, line: SourceLine) -> CompileError:
        name, op = self.name, self._op
        form = f"{name}[i] = T.{op}({name}[i], v)"
        if op in _ASSIGNMENTS:
            form = f"{name}[i] {_ASSIGNMENTS[op]} v"
        advice = {
            "new": "has no value yet; start it with T.reducer_init, T.clear or T.fill",
            "open": f"can only be updated, inside T.Parallel, by T.reducer_update or `{form}`, "
            "until T.finalize_reducer",
            "final": "has been finalized; start it again with T.reducer_init, T.clear or T.fill",
        }
        return CompileError(line.annotate(f"the reducer '{name}' {advice[self._state]}"))

    def _clear_total(self) -> None:
        if self._total is not self._base:
            fill(self._total, self._identity)

    def _restart(self) -> Buffer:
        self._clear_total()
        self._state = "open"
        return self._base

    def _check_reads(self) -> None:
        for _, line in self._loose_reads.values():
            raise self._misuse(line)

    def __getitem__(self, key: Any) -> Any:
        loop = kernel_trace(f"a read of '{self.name}'").parallel
        if self._state != "open" or loop is None:
            return super().__getitem__(key)
        place = self._locate(key)
        if isinstance(place, Region):
            raise self._misuse(user_line())
        read = _Placeholder(self, place)
        self._loose_reads[id(read)] = read, user_line()
        loop.final_checks.append(self._check_reads)
        return read

    def _load(self, indices: Sequence[Size]) -> ir.Value:
        if self._state != "final":
            raise self._misuse(user_line())
        return self._base._load(indices)

    def _store(self, indices: Sequence[Size], value: Any) -> None:
        if self._state == "final":
            return self._overwrite(indices, value)
        reads = [x for x in _combined_terms(value, self._op) if id(x) in self._loose_reads]
        if (
            len(reads) != 1
            or reads[0]._is_named
            or not all(map(same_size, reads[0].indices, indices))
        ):
            raise self._misuse(user_line())
        return self._update(reads[0], value)

    def _overwrite(self, indices: Sequence[Size], value: Any) -> None:
        loop = kernel_trace(f"a store to '{self.name}'").parallel
        used = {term for index in indices for term in linear_form(index)}
        if loop and any(x.key() not in used and not same_size(n, 1) for x, n in loop.indices):
            raise self._misuse(user_line())
        self._base._store(indices, value)

    def _update(self, place: Element, value: Any) -> None:
        if self._loose_reads.pop(id(place), None) is None:
            raise self._misuse(user_line())
        accumulate(self._op, self._total, place.indices, value)

    def _finalize(self) -> None:
        if self._state != "open":
            raise self._misuse(user_line())
        if self._total is not self._base:
            with each_position(self.shape) as at:
                self._base._store(at, binary(self._op, self._base[at], self._total[at]))
        # A surrounding loop may come back to the updates without starting again.
        self._clear_total()
        self._state = "final"


class _Placeholder(Element):
    """Reads as the identity, so that the right side of `r[i] = r[i] + v` is just the update."""

    def _read(self, buffer: Buffer, indices: Sequence[Size]) -> ir.Value:
        assert isinstance(buffer, Reducer)
        # Adding plus zero would change minus zero, so only adding minus zero folds away.
        is_sum = buffer._op == "add" and buffer.dtype.kind == "float"
        return convert(-0.0 if is_sum else buffer._identity, buffer.dtype).value()


def _reducer(buffer: Any, what: str) -> Reducer:
    if not isinstance(buffer, Reducer):
        raise TypeError(f"{what} takes what T.alloc_reducer gives, not {buffer!r}")
    return buffer


def alloc_reducer(
    shape: Any, dtype: Any, op: str = "sum", replication: str | None = None
) -> Buffer:
    """A tile that the iterations of parallel loops combine their values into, by `op`."""
    block_trace("T.alloc_reducer")
    sizes, kind = on_chip_shape(shape), dtypes.dtype(dtype)
    if op not in _OPS:
        raise ValueError(f"op is one of {', '.join(map(repr, _OPS))}, not {op!r}")
    if replication not in (None, "all", "none"):
        raise ValueError(f"replication is 'all' or 'none', not {replication!r}")
    if op in _BITWISE and kind.kind == "float":
        raise TypeError(f"a reducer by {op!r} needs integers or bools, not {kind}")
    is_narrow = kind.bits < (16 if kind.kind == "float" else 8)
    if kind.lanes > 1 or (is_narrow and not (kind.kind == "bool" and op in _BITWISE)):
        advice = "float32" if kind.kind == "float" else "int32"
        raise TypeError(f"a reducer cannot accumulate in {kind}; make it {advice}")
    return Reducer(sizes, kind, _OPS[op])


def reducer_init(reducer: Buffer, init: Any = None) -> None:
    """Starts a reducer from `init`, which counts once, or else from its operation's identity."""
    block_trace("T.reducer_init")
    reducer = _reducer(reducer, "T.reducer_init")
    fill(reducer, reducer._identity if init is None else init)


def reducer_update(target: Any, value: Any) -> None:
    """Combines `value` into the element `target` of a reducer, once for each iteration."""
    _reducer(getattr(target, "buffer", None), "T.reducer_update")._update(target, value)


def finalize_reducer(
    reducer: Buffer, dst: Any = None, batch: int = 1, annotations: Mapping[str, Any] | None = None
) -> None:
    """Ends the updates, so that the reducer can be read, and copies it to `dst`, if given."""
    block_trace("T.finalize_reducer")
    reducer = _reducer(reducer, "T.finalize_reducer")
    reducer._finalize()
    if dst is not None:
        copy(reducer._base, dst)
