"""Control flow as calls and `with` blocks, which also works in a plain Python function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tegula._ir import control, exits
from tegula._ir.buffer import Buffer, Variable
from tegula._ir.dtypes import dtype
from tegula._ir.expr import Expr, as_expr, as_named, cast, convert, reads_memory, truth
from tegula._ir.placeholders import Placeholder, annotated_type
from tegula._ir.trace import current_trace, kernel_trace, refuse
from tegula.language._allreduce import comm_reducer


def thread_return() -> None:
    """Ends the kernel for the threads that come here, even from inside a macro."""
    exits.leave("kernel", "T.thread_return")


def loop_break() -> None:
    """Leaves the innermost run-time loop, even from inside a macro."""
    exits.leave("loop", "T.loop_break")


break_loop = loop_break
"""Another name for `T.loop_break`."""


def continue_loop() -> None:
    """Goes on to the next iteration of the innermost run-time loop, even from inside a macro."""
    exits.leave("iteration", "T.continue_loop")


class If:
    """`with T.If(condition):` holds a `with T.Then():`, and then perhaps a `with T.Else():`."""

    def __init__(self, condition: Any) -> None:
        self.condition = condition.snapshot() if isinstance(condition, Expr) else condition
        self._branch: control.If | None = None
        self._has_else = False

    def __enter__(self) -> None:
        scope = kernel_trace("T.If").scope
        self._outer, scope.open_if = scope.open_if, self

    def __exit__(self, kind: type | None, *_: Any) -> None:
        if kind is None:
            kernel_trace("T.If").scope.open_if = self._outer


class _Side:
    def _if(self) -> If:
        name = f"T.{type(self).__name__}"
        if (test := kernel_trace(name).scope.open_if) is None:
            raise refuse(f"{name} must stand directly inside `with T.If(...)`")
        return test

    def __exit__(self, kind: type | None, *_: Any) -> None:
        if kind is None:
            control.end_body(kernel_trace("T.If"))


class Then(_Side):
    """The statements that run where the condition of the `T.If` holds."""

    def __enter__(self) -> None:
        test = self._if()
        if test._branch is not None:
            raise refuse("a T.If holds only one T.Then")
        test._branch = control.If(test.condition)


class Else(_Side):
    """The statements that run where it does not."""

    def __enter__(self) -> None:
        test = self._if()
        if test._branch is None or test._has_else or not test._branch.is_last():
            raise refuse("T.Else must directly follow the T.Then of its T.If")
        test._has_else = True
        test._branch.open_side()


class While:
    """`with T.While(condition):` is traced as a `while`."""

    def __init__(self, condition: Any) -> None:
        self.condition = condition

    def __enter__(self) -> None:
        # Without the source, the condition could not be computed again for each iteration.
        raise refuse("write this as `with T.While(...):`, on its own, in a kernel or a @T.macro")

    def __exit__(self, *_: Any) -> None: ...


class Assert:
    """An `assert`, as a statement or a `with`. Even a static condition counts only if reached."""

    def __init__(self, condition: Any, message: str | Sequence[str]) -> None:
        trace = current_trace("T.Assert")
        text = message if isinstance(message, str) else "".join(message)
        if not isinstance(condition, Expr) and condition:
            return
        if trace.kernel is None and not trace.block_indices:
            check = truth(condition), control.message_text(text), trace.location()
            trace.preconditions.append(check)
        else:
            control.device_assert(condition, text)

    def __enter__(self) -> None: ...

    def __exit__(self, *_: Any) -> None: ...


#: They steer passes of TileLang's, and this compiler decides the same things for itself. A copy in
#: an "async_scope" is complete before its data is read, which is all that an author's wait ensures.
_ADVICE = (
    "async_scope",
    "async_commit_queue_scope",
    "async_wait_queue_scope",
    "async_wait_inflight_count",
    "lexical_alloc_scope",
    "pragma_auto_unroll_max_step",
    "pragma_unroll_explicit",
    "pragma_unroll_factor",
    "threadblock_swizzle_pattern",
    "warp_specialize",
    "kWarpSpecializationScope",
)


class attr:
    """A statement or a `with` that names a `T.comm_reducer`, or advises TileLang's passes."""

    def __init__(self, node: Any, attr_key: str, value: Any) -> None:
        self._trace = current_trace("T.attr")
        self._outer = self._trace.thread_reducer
        if attr_key == "reduce_scope":
            if not isinstance(node, comm_reducer):
                raise TypeError(f'a "reduce_scope" is that of a T.comm_reducer, not of {node!r}')
            self._trace.thread_reducer = node
        elif attr_key not in _ADVICE:
            raise refuse(
                f"T.attr with the key {attr_key!r} could change the result, and has no counterpart "
                f"here; its keys are {', '.join(map(repr, ('reduce_scope', *_ADVICE)))}"
            )

    def __enter__(self) -> None: ...

    def __exit__(self, *_: Any) -> None:
        self._trace.thread_reducer = self._outer


def let(v: Any, value: Any) -> Expr:
    """Gives a variable that was declared as in `v = T.int32()` its value, from here on."""
    if not isinstance(v, Placeholder):
        raise TypeError("T.let takes a variable that T.int32() has declared, once; use `=` instead")
    current_trace("T.let")
    v.bound = convert(value, v.dtype).snapshot()
    return v.bound


def bind(value: Any, type_annotation: Any = None, *, var: Any = None) -> Expr:
    """The value as it is now, converted to a dtype if one is given. With `var` it is `T.let`."""
    kind = annotated_type(type_annotation)
    value = as_expr(value) if kind is None else cast(value, dtype(kind))
    return as_named(value) if var is None else let(var, value)


def buffer_store(buffer: Buffer, value: Any, indices: Any) -> None:
    """`buffer[indices] = value`."""
    buffer[tuple(indices) if isinstance(indices, list) else indices] = value


def meta_var(value: Any) -> Any:
    """The value itself. TileLang would read memory again at each use, so none may be read."""
    if reads_memory(value) or isinstance(value, Variable):
        raise refuse("T.meta_var takes no value that reads memory; assign it with a plain `=`")
    return value
