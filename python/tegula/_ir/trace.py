"""The state of the trace in progress: where ops go, and which source line they come from."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Literal

from tegula._errors import CompileError, SourceLine
from tegula._ir.core import new_context
from tegula._ir.dtypes import dtype
from tegula._ir.intervals import Condition
from tegula._ir.limits import Budget
from tegula._mlir import ir

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_INTERNAL = (*(os.path.join(_PACKAGE, x) for x in ("_", "language", "autotuner")), "<frozen ")
_STANDARD_LIBRARY = os.path.dirname(contextlib.__file__)


@functools.lru_cache(maxsize=1024)
def is_user_file(file: str) -> bool:
    return not file.startswith(_INTERNAL) and os.path.dirname(file) != _STANDARD_LIBRARY


def user_line() -> SourceLine:
    """The innermost line on the stack that is not Tegula's own, unless a builder names another."""
    if (trace := _this_thread.trace) is not None and trace.line is not None:
        return trace.line
    frame = sys._getframe(1)
    while frame.f_back and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return SourceLine(frame.f_code.co_filename, frame.f_lineno)


def location_of(line: SourceLine) -> ir.Location:
    # A path need not be UTF-8, but the IR's text must.
    return ir.Location.file(os.fsencode(line.file).decode(errors="replace"), line.line, 0)


def refuse(message: str) -> CompileError:
    return CompileError(user_line().annotate(message))


ScopeKind = Literal["host", "kernel", "parallel", "loop", "branch"]


@dataclasses.dataclass(eq=False)
class Scope:
    """A block that is being filled. Its values can be used only while it is open."""

    kind: ScopeKind
    block: ir.Block
    #: A parallel loop that has absorbed a nested one can take no further statement.
    is_sealed: bool = False
    #: Whether it is the body of a loop that statically has no iteration.
    is_empty: bool = False
    #: How often a serial loop's body runs for large sizes, where that is known.
    trips: int = 1
    #: Whether every thread that comes this far has left the kernel.
    has_returned: bool = False
    #: Whether `T.loop_break` or `T.continue_loop` may skip the rest of it.
    is_cut_short: bool = False
    #: The `T.If` whose sides may open here.
    open_if: Any = None

    def __post_init__(self) -> None:
        self.end = ir.InsertionPoint(self.block)

    @property
    def is_open(self) -> bool:
        return _this_thread.trace is not None and self in _this_thread.trace.scopes


class _PerThread(threading.local):
    trace: Trace | None = None
    context: ir.Context | None = None


_this_thread = _PerThread()


#: What earlier attempts at a trace found out too late, such as the type that a variable needs.
Lessons = dict[Hashable, Any]


class Retrace(Exception):
    """The trace has learnt something that an earlier part of it needed, and must start again."""


class Trace:
    def __init__(self, lessons: Lessons, earlier_operations: int = 0) -> None:
        self.budget = Budget(refuse, earlier_operations)
        self.scopes: list[Scope] = []
        self.kernel: Any = None
        #: The open kernel's threads and its block's indices, along three dimensions.
        self.threads: tuple[int, ...] = ()
        self.block_indices: list[Any] = []
        #: The extents of its grid, and of its clusters.
        self.grid: list[Any] = []
        self.cluster: tuple[int, ...] = ()
        #: The tensor in which the open kernel's blocks count their arrivals at `T.sync_grid`.
        self.grid_counter: Any = None
        #: Whether the result can depend on the threads, which the CPU target must then simulate.
        self.uses_threads = False
        #: It also can if an author's layout assigns the threads, and a T.Parallel stores to a local
        #: buffer from outside it.
        self.pins_threads = self.carries_variables = False
        self.needs_blackwell = False
        #: Whether it has arithmetic with a rounding mode, which fast math would make approximate.
        self.forbids_fast_math = False
        #: The C++ that it imports, each text with the form in which it is compiled.
        self.cpp_sources: dict[str, str] = {}
        self.calls_cpp = False
        #: The fragments that the open kernel has allocated.
        self.fragments: list[Any] = []
        #: The open kernel's random generator, once `T.rng_init` has made it.
        self.generator: Any = None
        #: The attributes that hints outside any kernel have asked of the next one.
        self.wishes: dict[str, ir.Attribute] = {}
        #: The run-time `assert`s before the first kernel, which that kernel checks.
        self.preconditions: list[tuple[Any, str, ir.Location]] = []
        self.signature: Any = None
        #: The Python objects from before the trace, as the front end's `PythonState`.
        self.python_state: Any = None
        self.lessons = lessons
        #: These number the author's kernels and loops, so that lessons can name them.
        self.kernel_count = self.loop_count = 0
        #: Grows at each op that may write memory, so that equal reads can be recognised.
        self.memory_version = 0
        #: The variables and loops that a later use may want in a wider type.
        self.holders: list[Any] = []
        #: What each call must check of its sizes.
        self.conditions: dict[Hashable, Condition] = {}
        #: The open kernel's early exits, as `exits.Exits`, by their kind and what they leave.
        self.exits: dict[tuple[str, Scope], Any] = {}
        #: What each `return` in a run-time loop or branch gives, and its line.
        self.early_results: list[tuple[Any, SourceLine]] = []
        #: The `T.comm_reducer` that a "reduce_scope" has named.
        self.thread_reducer: Any = None
        #: Undoes the annotations of the innermost kernel or `T.sblock`, when that ends.
        self.annotations = contextlib.ExitStack()
        #: The outermost T.Parallel that is open.
        self.parallel: Any = None
        #: The scope in which each Python object was first named.
        self.containers: dict[int, tuple[object, Scope]] = {}
        #: The line to which ops and errors belong, if it is not the one that is running.
        self.line: SourceLine | None = None
        self._locations: dict[SourceLine, ir.Location] = {}

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        if _this_thread.context is None:
            _this_thread.context = new_context()
        outer, _this_thread.trace = _this_thread.trace, self
        try:
            with _this_thread.context, ir.Location.unknown():
                yield
        finally:
            _this_thread.trace = outer

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    def location(self) -> ir.Location:
        line = user_line()
        if line not in self._locations:
            self._locations[line] = location_of(line)
        return self._locations[line]

    def emit(self, op: Callable[..., Any], *arguments: Any, **attributes: Any) -> Any:
        if self.scope.is_sealed:
            raise refuse("nothing may follow a nested T.Parallel; put this in a loop of its own")
        self.budget.count_operation()
        return op(*arguments, **attributes, loc=self.location(), ip=self.scope.end)

    def open(self, kind: ScopeKind, block: ir.Block) -> Scope:
        self.scopes.append(Scope(kind, block))
        self.budget.check_nesting([scope.kind for scope in self.scopes])
        return self.scope

    def close(self) -> Scope:
        return self.scopes.pop()

    def at_kernel_start(self) -> contextlib.AbstractContextManager[None]:
        """Emits what must happen once, though only a later statement shows the need."""
        depth = [scope.kind for scope in self.scopes].index("kernel")
        return self.emitting_at(depth, ir.InsertionPoint.at_block_begin(self.scopes[depth].block))

    @contextlib.contextmanager
    def emitting_at(self, depth: int, place: ir.InsertionPoint) -> Iterator[None]:
        """At an earlier place in the open scope of that depth."""
        scopes = self.scopes
        self.scopes = scopes[: depth + 1]
        end, self.scope.end = self.scope.end, place
        try:
            yield
        finally:
            self.scope.end, self.scopes = end, scopes

    @contextlib.contextmanager
    def annotation_scope(self) -> Iterator[None]:
        outer = self.annotations
        with contextlib.ExitStack() as self.annotations:
            yield
        self.annotations = outer

    def retrace_with(self, key: Hashable, lesson: Any) -> Retrace:
        self.lessons[key] = lesson
        return Retrace()

    def is_inside(self, kind: ScopeKind) -> bool:
        return any(scope.kind == kind for scope in self.scopes)


def active_trace() -> Trace | None:
    return _this_thread.trace


@contextlib.contextmanager
def no_trace() -> Iterator[None]:
    """Expressions that are made inside stay trees, and emit nothing."""
    outer, _this_thread.trace = _this_thread.trace, None
    try:
        yield
    finally:
        _this_thread.trace = outer


def current_trace(what: str) -> Trace:
    if _this_thread.trace is None:
        raise TypeError(f"{what} can be used only in a function under @T.prim_func or @tegula.jit")
    return _this_thread.trace


def kernel_trace(what: str) -> Trace:
    trace = current_trace(what)
    if trace.kernel is None:
        raise refuse(f"{what} runs on the device, so it must stand inside `with T.Kernel(...)`")
    return trace


def block_trace(what: str) -> Trace:
    """For an operation that all the threads of a block carry out together."""
    trace = kernel_trace(what)
    if trace.is_inside("parallel"):
        raise refuse(
            f"{what} needs all the threads, so it cannot stand inside T.Parallel; move it out"
        )
    return trace


def element_type(kind: dtype) -> ir.Type:
    return ir.Type.parse(kind._mlir)


def value_type(kind: dtype) -> ir.Type:
    """Scalars are signless; their ops say how they are meant."""
    return ir.Type.parse(kind._mlir.replace("ui", "i"))
