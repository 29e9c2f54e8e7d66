"""Branches, `while` loops and assertions on the device."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from tegula._ir.expr import Expr, common_dtype, dtype_of, is_number, select, truth
from tegula._ir.trace import Scope, Trace, active_trace, kernel_trace, refuse
from tegula._ir.variables import new_variable
from tegula._mlir import ir
from tegula._mlir.dialects import _scf_ops_gen as scf
from tegula._mlir.dialects import _tile_ops_gen as tile


def end_body(trace: Trace) -> None:
    """Closes the innermost loop or side of a branch. What is added later precedes its end."""
    trace.scope.end = ir.InsertionPoint(trace.emit(scf.YieldOp, []))
    trace.close()


def is_same(first: Any, second: Any) -> bool:
    """Whether nothing could tell two static values apart. Unlike `==`, it tells 0.0 from -0.0."""
    if (is_number(first) or isinstance(first, str)) and type(first) is type(second):
        return repr(first) == repr(second)
    return first is second


class If:
    """A run-time branch. It starts with its first side open."""

    def __init__(self, condition: Any) -> None:
        self._trace = kernel_trace("a run-time `if`")
        self.op = self._trace.emit(scf.IfOp, [], truth(condition).value())
        self._sides: list[Scope] = []
        self.open_side()

    def open_side(self) -> None:
        block = self.op.regions[len(self._sides)].blocks.append()
        self._sides.append(self._trace.open("branch", block))

    def close_side(self) -> None:
        end_body(self._trace)
        self._trace.scope.has_returned |= self.has_returned() == [True, True]

    def is_last(self) -> bool:
        """Whether nothing has followed the branch, so that it can still get its second side."""
        operations = self._trace.scope.block.operations
        return len(operations) > 0 and operations[len(operations) - 1] == self.op

    def has_returned(self) -> list[bool]:
        """For each side, whether it certainly leaves the kernel."""
        return [side.has_returned for side in self._sides]

    def merge(self, name: str, first: Any, second: Any) -> Any:
        """Once both sides are closed, the scalar from the one that ran.

        It passes through a local buffer of that name, which the compiler turns back into a value.
        """
        if is_same(first, second):
            return second
        variable = new_variable(common_dtype(first, second))
        variable.buffer._christen(name)
        variable.buffer._value.owner.move_before(self.op)
        for side, value in zip(self._sides, (first, second), strict=True):
            self._trace.scopes.append(side)
            variable.store(value)
            self._trace.close()
        return variable.snapshot()


class While:
    """A run-time `while`. It starts with the part open that computes its condition."""

    def __init__(self) -> None:
        self._trace = kernel_trace("a `while`")
        self._op = self._trace.emit(scf.WhileOp, [], [])
        self._trace.open("loop", self._op.regions[0].blocks.append())

    def open_body(self, condition: Any) -> None:
        self._trace.emit(scf.ConditionOp, truth(condition).value(), [])
        self._trace.close()
        self._trace.open("loop", self._op.regions[1].blocks.append())

    def close(self) -> None:
        end_body(self._trace)


@contextlib.contextmanager
def when(condition: Any) -> Iterator[None]:
    """An `if` with one side. A condition that is statically true needs no branch."""
    if not isinstance(condition, Expr) and condition:
        yield
        return
    branch = If(condition)
    yield
    branch.close_side()


def choose(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`a if c else b`, evaluating only the side that is taken."""
    if not isinstance(condition, Expr):
        return if_true() if condition else if_false()
    trace = active_trace()
    if trace is None or trace.kernel is None:
        return select(condition, if_true(), if_false())

    def evaluate(side: Callable[[], Any]) -> Any:
        value = side()
        dtype_of(value)
        value = value.snapshot() if isinstance(value, Expr) else value
        branch.close_side()
        return value

    branch = If(condition)
    first = evaluate(if_true)
    branch.open_side()
    return branch.merge("choice", first, evaluate(if_false))


def if_then_else(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Evaluates only the chosen side, so it can guard a load."""
    if not isinstance(condition, Expr):
        return if_true if condition else if_false
    return select(condition, if_true, if_false)


class ThreadGroup:
    """What `T.ws` gives. The `with` statement that it stands in is traced as an `if`."""

    def __init__(self, is_member: Expr) -> None:
        self.is_member = is_member

    def __enter__(self) -> None:
        raise refuse("write this as `with T.ws(...):`, on its own, in a kernel or a @T.macro")

    def __exit__(self, *_: Any) -> None: ...


def message_text(message: Any) -> str:
    if not isinstance(message, str):
        raise TypeError(f"a message is a static string, not {message!r}")
    return message.replace("\0", "\\0")


def device_assert(condition: Any, msg: str = "", no_stack_info: bool = False) -> None:
    """Stops the kernel, with the message and the line, where `condition` is false."""
    trace = kernel_trace("T.device_assert")
    trace.emit(tile.AssertOp, truth(condition).value(), message_text(msg) or "an assertion failed")
