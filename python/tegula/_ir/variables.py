"""Scalar variables: those of `T.alloc_var`, and those that carry a name out of a branch or loop."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from tegula._ir import scalar_ops
from tegula._ir.buffer import Buffer, Element, Size, Variable
from tegula._ir.dtypes import dtype, float32, int32, int64
from tegula._ir.expr import Emitted, Expr, convert, widen
from tegula._ir.intervals import Reach, fits
from tegula._ir.trace import Scope, kernel_trace
from tegula._ir.widening import Holder, is_computed_from, wider
from tegula._mlir import ir


class _Slot(Buffer):
    """Holds an int32 or a float32, in the wider type if a use of its value asks for that."""

    def __init__(self, kind: dtype, is_declared: bool) -> None:
        self._holder = holder = Holder(kernel_trace("a variable"))
        storage = Buffer._allocate((), wider(kind) if holder.is_wide else kind, "local")
        super().__init__(storage._value, (), kind, "local")
        self._is_declared = is_declared
        # These sum up the values that have been stored so far.
        self._is_weak, self._may_wrap, self._wraps = not is_declared, False, False
        self._reach: Reach | None = None
        self._is_stored_in_a_loop = False

    def _loops(self) -> list[Scope]:
        """Those that are open, and that the variable outlives."""
        scopes = reversed(kernel_trace("a variable").scopes)
        inner = itertools.takewhile(lambda scope: scope is not self._scope, scopes)
        return [scope for scope in inner if scope.kind in ("loop", "parallel")]

    def _may_outgrow_int32(self, before: Reach, after: Reach) -> bool:
        """If every iteration moves it as far as the first does."""
        trips = math.prod(scope.trips for scope in self._loops())
        low, high = (x + (y - x) * trips for x, y in zip(before.likely, after.likely, strict=True))
        return trips > 1 and not fits((low, high), int32)

    def _stored(self, value: Any) -> Expr:
        value = super()._stored(value) if self._is_declared else convert(value, self.dtype)
        self._holder.sources.append(value)
        self._is_weak &= value._is_weak
        self._may_wrap |= value._may_wrap
        self._wraps |= value._wraps
        self._is_stored_in_a_loop |= bool(self._loops())
        if self.dtype == int32:
            reaches = [self._reach or value._reach, value._reach]
            self._reach = Reach.of_operation("select", reaches, int32)
            grows = self._is_weak and self._may_outgrow_int32(reaches[0], self._reach)
            if grows and is_computed_from(value, self._holder):
                self._holder.ask(is_offset=False)
        return widen(value, is_offset=True) if self._holder.is_wide else value

    def _load(self, indices: Sequence[Size]) -> ir.Value:
        value = super()._load(indices)
        if not self._holder.is_wide:
            return value
        return scalar_ops.emit("convert", [value], wider(self.dtype), self.dtype)

    def _element(self, indices: Sequence[Size]) -> Element:
        element = Element(self, indices)
        element._is_weak, element._holder = self._is_weak, self._holder
        if self._holder.is_wide:
            element._wide = Emitted(element.value().owner.operands[0], wider(self.dtype))
        if self._reach is None:
            return element
        element._reach, element._may_wrap = self._reach, self._may_wrap
        element._wraps = self._wraps and self._is_weak
        if self._is_stored_in_a_loop or self._loops():
            # A loop may add to it any number of times.
            anything = Reach.of_data(int64).certain
            likely = anything if self._holder.is_wide else self._reach.likely
            element._reach, element._may_wrap = Reach(anything, likely), True
        return element


def new_variable(kind: dtype, *, is_declared: bool = False) -> Variable:
    """A variable whose type its author declared rounds and wraps what it holds to that type."""
    if kind == int32 or (kind == float32 and not is_declared):
        return Variable(_Slot(kind, is_declared))
    return Variable(Buffer._allocate((), kind, "local"))
