"""Python's loops and branches as those of the device, and the names that they carry.

A name whose value depends on the path taken is kept in a scalar local buffer, which the compiler
turns back into a value.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tegula._frontend.effects import Watch, untainted, variables_in_reach
from tegula._ir import control
from tegula._ir.buffer import Buffer, Variable
from tegula._ir.control import If, While, is_same
from tegula._ir.dtypes import dtype, promote
from tegula._ir.expr import (
    Expr,
    Unavailable,
    dtype_of,
    is_scalar,
    truth,
)
from tegula._ir.loops import DeviceRange
from tegula._ir.trace import (
    Retrace,
    Scope,
    active_trace,
    current_trace,
    kernel_trace,
    refuse,
    user_line,
)
from tegula._ir.variables import new_variable
from tegula._mlir import ir

Values = tuple[Any, ...]

#: How often a `while` with a static condition may be unrolled.
_MAX_UNROLLED = 10_000
_END = object()


class PassedVariable(Variable):
    """A variable as an argument: the value that it had then, and its place for a `T.Ref`."""

    def __init__(self, variable: Variable) -> None:
        super().__init__(variable.buffer, variable.indices)
        self.refresh()

    def refresh(self) -> None:
        """After a macro has had it by reference."""
        self._held = super().snapshot()

    def snapshot(self) -> Expr:
        return self._held

    def _is_available(self) -> bool:
        return self._held._is_available()


def checked(name: str, value: Any) -> Any:
    """What `name` holds, unless that belongs to a part of the kernel that has ended."""
    if isinstance(value, Expr) and not value._is_available():
        return Unavailable(
            f"'{name}' was set in a loop, branch or kernel that has ended; give it a number "
            "before that, or keep it in a buffer"
        )
    return value


def values_of(names: Sequence[str], scope: Mapping[str, Any]) -> Values:
    return tuple(
        checked(name, scope[name]) if name in scope else Unavailable(f"'{name}' has no value here")
        for name in names
    )


def _is_value(value: Any) -> bool:
    return is_scalar(value) and type(value) is not Variable


class _Reused(Unavailable):
    """The name of a buffer, after a run-time loop or branch has used it for a number."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"'{name}' was a buffer, and a run-time loop or branch has made it a number; give that "
            "number a name of its own"
        )


def _is_reuse(old: Any, new: Any) -> bool:
    """No code can go on to use the number as the buffer, so nothing needs to be carried."""
    return isinstance(old, Buffer) and (is_scalar(new) or isinstance(new, _Reused))


class Branch:
    """An `if`. A static condition runs one side, and a run-time one traces both.

    `scope` has the variables that the sides can reach, and is None if they hold no user's code.
    """

    def __init__(
        self, condition: Any, names: Sequence[str], scope: Mapping[str, Any] | None
    ) -> None:
        self.names = names
        self.on_device: If | None = None
        if not isinstance(condition, Expr):
            self.takes_then = bool(condition)
            self.takes_else = not self.takes_then
            return
        self.takes_then = self.takes_else = True
        trace = kernel_trace("a run-time `if`")
        self.before = values_of(names, scope or {})
        self.watch = None if scope is None else Watch(trace.python_state, scope)
        self.on_device = If(condition)

    def switch(self, scope: Mapping[str, Any]) -> Values:
        """Ends the first side, and returns the values that the second starts from."""
        self.after_then = values_of(self.names, scope)
        if self.on_device is None:
            return self.after_then
        self._close_side(self.on_device)
        self.on_device.open_side()
        return self.before

    def finish(self, scope: Mapping[str, Any]) -> Values:
        after_else = values_of(self.names, scope)
        if self.on_device is None:
            return after_else
        self._close_side(self.on_device)
        merge = functools.partial(_merged, self.on_device)
        return tuple(map(merge, self.names, self.after_then, after_else))

    def _close_side(self, branch: If) -> None:
        branch.close_side()
        if self.watch is not None:
            self.watch.check_unchanged()


def _merged(branch: If, name: str, first: Any, second: Any) -> Any:
    if sum(returned := branch.has_returned()) == 1:
        # Only the other side leads on. A value that it has computed still needs a way out.
        kept = second if returned[0] else first
        if not (isinstance(kept, Expr) and _is_value(kept)) or kept._is_available():
            return kept
        first, second = (kept.dtype(0), kept) if returned[0] else (kept, kept.dtype(0))
    if is_same(first, second) or (_is_value(first) and _is_value(second)):
        return branch.merge(name, first, second)
    if _is_reuse(first, second) or _is_reuse(second, first):
        return _Reused(name)
    return Unavailable(
        f"what '{name}' is depends on a run-time `if`; only a number that has a value on both "
        "paths can leave one"
    )


def choose(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`a if c else b`. Both sides of a run-time one are traced, so neither may change an object."""
    trace = active_trace()
    if not isinstance(condition, Expr) or trace is None or trace.kernel is None:
        return control.choose(condition, if_true, if_false)
    watch = Watch(trace.python_state, variables_in_reach())

    def watched(side: Callable[[], Any]) -> Any:
        value = side()
        watch.check_unchanged()
        return value

    sides = (functools.partial(watched, side) for side in (if_true, if_false))
    return control.choose(condition, *sides)


def items_until(is_over: Callable[[], Any], iterable: Any) -> Iterator[Any]:
    """For a consumer that may stop at run time, though the trace must see every item."""
    trace, items = current_trace("a loop"), iter(iterable)
    lesson = "making an item stores", user_line()
    while True:
        condition, version = is_over(), trace.memory_version
        if not isinstance(condition, Expr):
            item = next(items, _END)
        elif lesson in trace.lessons:
            branch = Branch(~truth(condition), ["item"], None)
            item = next(items, _END)
            item = item.snapshot() if isinstance(item, Expr) else item
            branch.switch({"item": item})
            (item,) = branch.finish({"item": item.dtype(0) if isinstance(item, Expr) else item})
        else:
            item = next(items, _END)
            if trace.memory_version != version:
                raise trace.retrace_with(lesson, True)
        if item is _END:
            return
        if isinstance(condition, Expr):
            trace.python_state.taint(iterable)
        yield item


class _Carried:
    """The names that a run-time loop assigns. A parallel loop passes none of them on."""

    def __init__(
        self, names: Sequence[str], scope: Mapping[str, Any], is_parallel: bool, flag: str
    ) -> None:
        self.flag = flag
        self.trace = trace = kernel_trace("a run-time loop")
        self.names, self.is_parallel = names, is_parallel
        self.before, self.watch = values_of(names, scope), Watch(trace.python_state, scope)
        trace.loop_count += 1
        self.number = trace.loop_count
        self.variables: dict[str, Variable] = {}
        self.lost: dict[str, Unavailable] = {}
        for name, value in zip(names, self.before, strict=True):
            key = (self.number, name)
            if key in trace.lessons and trace.lessons[key] is None:
                self._lose(
                    name,
                    "changes in a run-time loop, from which only a number can be passed on; use a "
                    "new name, or loop over a Python list to unroll the loop",
                )
            elif ("cut short", *key) in trace.lessons:
                self._lose(
                    name,
                    "changes in a loop that T.loop_break or T.continue_loop leaves; write `break` "
                    "or `continue`, or keep it in a T.alloc_var",
                )
            elif _is_value(value) and not is_parallel:
                kind = trace.lessons.get(key) or dtype_of(value)
                self.variables[name] = new_variable(kind)
                self.variables[name].store(value)

    def _lose(self, name: str, reason: str) -> None:
        if self.is_parallel:
            reason = (
                "is assigned in a T.Parallel loop, whose iterations cannot pass values on; use a "
                "new name, a buffer or a reduction"
            )
        self.lost[name] = Unavailable(f"'{name}' {reason}")

    def current(self) -> Values:
        return tuple(
            self.variables[name].snapshot()
            if name in self.variables
            else self.lost.get(name, value)
            for name, value in zip(self.names, self.before, strict=True)
        )

    def end_iteration(self, scope: Mapping[str, Any]) -> None:
        # The type that a name needs, or None if it cannot be carried.
        learnt: dict[str, dtype | None] = {}
        after = values_of(self.names, scope)
        # Such an exit would skip the stores below. It never follows a `break`, whose flag is safe.
        skipped = [x for x in self.variables if self.trace.scope.is_cut_short and x != self.flag]
        if skipped:
            self.trace.lessons |= {("cut short", self.number, name): True for name in skipped}
            raise Retrace
        for name, old, new in zip(self.names, self.before, after, strict=True):
            variable = self.variables.get(name)
            if variable is not None and _is_value(new):
                kind = promote(variable.dtype, dtype_of(new, variable.dtype))
                if kind != variable.dtype:
                    learnt[name] = kind
                else:
                    variable.store(new)
            elif isinstance(old, Unavailable):
                self._lose(name, "is set inside a run-time loop; give it a number before the loop")
            elif name not in self.lost and _is_reuse(old, new):
                self.lost[name] = _Reused(name)
            elif name not in self.lost and not is_same(old, new):
                # Only tracing again, without the old value, shows whether the body reads it.
                learnt[name] = None
        if learnt:
            self.trace.lessons |= {(self.number, name): learnt[name] for name in learnt}
            raise Retrace


class Loop:
    """A `for` or a `while`. A static one is unrolled, and a run-time one traced once."""

    def __init__(self, names: Sequence[str], flag: str) -> None:
        """`flag` is the name that a `break` sets, and is empty if there is none."""
        self.names, self.flag = names, flag
        self.has_left: Any = False
        self.carried: _Carried | None = None
        self.close: Callable[[], None] = lambda: None
        self.unrolled = 0

    def iterate(self, iterable: Any, scope: Mapping[str, Any]) -> Any:
        if isinstance(iterable, Expr):
            # A named T.thread_binding is both a number and a loop.
            iterable = vars(iterable).get("_loop", iterable)
        if not isinstance(iterable, DeviceRange):
            iterable = untainted(iterable)
            return items_until(lambda: self.has_left, iterable) if self.flag else iterable
        if iterable.is_parallel and self.flag:
            raise refuse(
                "`break` cannot leave T.Parallel, whose iterations have no order; use `continue` "
                "or a serial loop"
            )
        self.carried = _Carried(self.names, scope, iterable.is_parallel, self.flag)
        self.close = iterable.close
        return [iterable.open()]

    def repeats(self, test: Callable[[], Any], scope: Mapping[str, Any]) -> bool:
        """Whether a `while` has another iteration to trace."""
        if self.carried is not None:
            return False
        trace = active_trace()
        assert trace is not None
        # Only trying the condition shows whether it is static, and so belongs before the loop.
        trial = ir.Module.create()
        trace.scopes.append(Scope(trace.scope.kind, trial.body))
        is_static = False
        try:
            condition = test()
            is_static = not isinstance(condition, Expr)
        finally:
            for op in () if is_static else reversed(list(trial.body.operations)):
                op.erase()
        trace.close()
        if is_static:
            for op in list(trial.body.operations):
                trace.scope.block.append(op)
            self.unrolled += 1
            if self.unrolled > _MAX_UNROLLED:
                raise refuse(
                    f"this `while` is still statically true after {_MAX_UNROLLED} iterations; "
                    "give it a run-time condition or a `break`"
                )
            return bool(condition)
        self.carried = _Carried(self.names, scope, is_parallel=False, flag=self.flag)
        self.on_device = While()
        self.close = self.on_device.close
        return True

    def test(self, test: Callable[[], Any]) -> None:
        """Ends the part of a run-time `while` that computes its condition."""
        if self.carried is not None:
            self.on_device.open_body(test())

    def current(self, scope: Mapping[str, Any]) -> Values:
        return values_of(self.names, scope) if self.carried is None else self.carried.current()

    def end_iteration(self, scope: Mapping[str, Any]) -> None:
        if self.carried is None:
            current_trace("a loop").budget.count_step()
            self.has_left = scope.get(self.flag, False)
        else:
            self.carried.end_iteration(scope)
            self.close()
            self.carried.watch.check_unchanged()
