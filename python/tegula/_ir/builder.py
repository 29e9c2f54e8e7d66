"""Builds a program by plain calls and `with` blocks, with no Python source to rewrite.

`build` runs a function that fills in a program. That function declares parameters and opens loops
and branches through a `Builder`. Kernels, buffers, copies, gemms, reductions and arithmetic are
calls of `tegula.language`, which add to the program that the thread is building.

    def double(b: Builder) -> None:
        n = T.dynamic("n")
        x, y = b.input("x", T.Tensor(n)), b.output("y", T.Tensor(n))
        with T.Kernel(T.ceildiv(n, 256)) as block, b.for_(T.Parallel(256)) as i:
            y[block * 256 + i] = 2 * x[block * 256 + i]

    kernel = tegula.compile(build("double", double))

The front end is one more client, which makes these calls from a function's statements.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tegula._errors import SourceLine
from tegula._ir.buffer import Buffer, Named, Variable
from tegula._ir.control import If, ThreadGroup, While, choose
from tegula._ir.loops import DeviceRange
from tegula._ir.program import PrimFunc
from tegula._ir.signature import Signature, TensorType
from tegula._ir.trace import Lessons, Retrace, Trace, active_trace, location_of, refuse, user_line
from tegula._ir.widening import learn_widths

_Storage = TypeVar("_Storage", bound=Named | Variable)


class Builder:
    """One attempt at a program. The Python inside each `with` runs once, while it is built."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._names: set[str] = set()
        #: The branch that was closed last, while it has only one side.
        self._branch: If | None = None

    def _check_is_current(self) -> None:
        if active_trace() is not self._trace:
            raise TypeError("a builder can be used only in the call that `build` gave it to")

    @property
    def trace(self) -> Trace:
        self._check_is_current()
        return self._trace

    def _new_name(self, name: str) -> str:
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"a parameter's name is an identifier, unlike {name!r}")
        if name in self._names:
            raise ValueError(f"there is already a parameter '{name}'; choose another name")
        self._names.add(name)
        return name

    def input(self, name: str, kind: Any) -> Any:
        """The next argument of a call. `kind` is what would annotate it: a tensor or a dtype."""
        return self.trace.signature.declare(self._new_name(name), kind)

    def output(self, name: str, kind: TensorType) -> Buffer:
        """The next result of a call, which allocates it."""
        if not isinstance(kind, TensorType) or kind.strides is not None:
            raise TypeError(f"the output '{name}' must be a T.Tensor(shape, dtype), not {kind!r}")
        return self.trace.signature.output(self._new_name(name), kind)

    def named(self, name: str, storage: _Storage) -> _Storage:
        """Gives a new buffer or variable the name that errors, remarks and pictures show."""
        named = storage.buffer if isinstance(storage, Variable) else storage
        if not isinstance(named, Named):
            raise TypeError(f"only a buffer or a variable takes a name, not {storage!r}")
        named._christen(name)
        return storage

    @contextlib.contextmanager
    def at(self, file: str, line: int) -> Iterator[None]:
        """What is built inside belongs to that line, such as that of a graph's node."""
        trace = self.trace
        outer, trace.line = trace.line, SourceLine(file, line)
        try:
            yield
        finally:
            trace.line = outer

    @contextlib.contextmanager
    def for_(self, loop: DeviceRange) -> Iterator[Any]:
        """Gives the index or indices of `T.serial`, `T.Pipelined`, `T.Parallel` or the like."""
        if not isinstance(loop, DeviceRange):
            raise TypeError(f"for_ takes a device loop such as T.serial(n), not {loop!r}")
        self._check_is_current()
        yield loop.open()
        loop.close()

    @contextlib.contextmanager
    def while_(self, condition: Callable[[], Any]) -> Iterator[None]:
        """`condition` builds the test that precedes each iteration."""
        if not callable(condition):
            raise TypeError(f"while_ takes a function that builds the test, not {condition!r}")
        self._check_is_current()
        loop = While()
        loop.open_body(condition())
        yield
        loop.close()

    @contextlib.contextmanager
    def if_(self, condition: Any) -> Iterator[None]:
        """Python cannot skip the body of a `with`, so even a static condition makes a branch.

        The condition may be the warpgroups that `T.ws` gives.
        """
        self._check_is_current()
        branch = If(condition.is_member if isinstance(condition, ThreadGroup) else condition)
        yield
        branch.close_side()
        self._branch = branch

    @contextlib.contextmanager
    def else_(self) -> Iterator[None]:
        """The other side of the `if_` that has just ended."""
        self._check_is_current()
        if (branch := self._branch) is None or not branch.is_last():
            raise refuse("`else_` must directly follow an `if_`")
        branch.open_side()
        yield
        branch.close_side()
        self._branch = None

    def choose(
        self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]
    ) -> Any:
        """The scalar that one of two functions builds. Only the chosen one's code runs."""
        self._check_is_current()
        return choose(condition, if_true, if_false)


def plain_name(name: str) -> str:
    """It names symbols and files, and a program can set `__name__` to any text."""
    return re.sub(r"\W", "_", name).encode()[:200].decode(errors="ignore") or "kernel"


def build(
    name: str,
    body: Callable[[Builder], object],
    *,
    line: SourceLine | None = None,
    signature: Callable[..., Signature] = Signature,
) -> PrimFunc:
    """The program that `body` makes, for `tegula.compile`. `line` is where it is defined.

    A later statement can show that an earlier one was built wrongly, as when a variable turns out
    to need 64 bits. `body` is then called again, and must make the same calls.
    """
    lessons: Lessons = {}
    operations, line = 0, line or user_line()
    while True:
        trace = Trace(lessons, operations)
        with trace.activate(), contextlib.suppress(Retrace):
            trace.signature = signature(trace, plain_name(name), location_of(line))
            body(Builder(trace))
            if trace.scope.kind != "host":
                raise refuse(f"'{name}' has left a kernel, loop or branch open")
            if not learn_widths(trace):
                return trace.signature.finish()
        operations = trace.budget.all_operations
