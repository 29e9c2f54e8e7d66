"""`T.prim_func` and `T.macro`: the parts of the language that read a function's source."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar, overload

from tegula._frontend import hooks, source
from tegula._frontend.control import PassedVariable
from tegula._frontend.effects import PythonState
from tegula._frontend.guards.reads import Reads
from tegula._frontend.methods import decorate_any, takes_self
from tegula._frontend.program import Function
from tegula._frontend.recompile import layers_of, rewritten
from tegula._ir.buffer import Element, Region, Variable
from tegula._ir.expr import Expr
from tegula._ir.program import PrimFunc
from tegula._ir.trace import active_trace, is_user_file

_Class = TypeVar("_Class", bound=type)


class _MethodFunction:
    """A `T.prim_func` that takes `self`, and so is traced when it is taken from an object."""

    def __init__(self, function: Function, original: Callable[..., None]) -> None:
        self._function, self.__wrapped__ = function, original

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        first, *_ = self._function.signature.parameters
        return self if instance is None else self._function.trace({first: instance}, {})


@overload
def prim_func(func: Callable[..., None]) -> PrimFunc: ...
@overload
def prim_func() -> Callable[[Callable[..., None]], PrimFunc]: ...
def prim_func(func: Any = None) -> Any:
    """Traces a function whose parameters are all tensors or run-time scalars."""
    if func is None:
        return prim_func
    frame = sys._getframe(1)

    def decorate(function: Callable[..., None]) -> Any:
        layers = layers_of(function, frame)
        traced = Function(layers, source.surroundings(frame))
        if takes_self(layers[-1], lambda name: name not in {*traced.annotations, *traced.in_body}):
            return _MethodFunction(traced, function)
        return traced.trace({}, {})

    return decorate_any(func, decorate)


class Ref:
    """Annotates a macro parameter that is passed by reference: a variable or an element."""


def _is_reference(annotation: Any) -> bool:
    return annotation is Ref or getattr(annotation, "_is_reference", False) is True


def _passed(name: str, value: Any, annotation: Any) -> Any:
    """`annotation` is None for a parameter that is passed by value."""
    if annotation is not None:
        is_element = isinstance(value, Element) and not value._is_named
        if isinstance(value, PassedVariable) or is_element:
            return Variable(value.buffer, value.indices)
        if isinstance(value, Variable | Region):
            return value
    # `T.Var` is a class of values as well, so it takes those too.
    if annotation is Ref:
        raise TypeError(
            f"'{name}' is a T.Ref, so it takes a T.alloc_var, or an element such as A[i]"
        )
    return hooks.assign(name, value.snapshot(), {}) if isinstance(value, Expr) else value


def _passing_arguments(
    body: Callable[..., Any], signature: inspect.Signature, references: dict[str, Any]
) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        given = dict(bound.arguments)
        bound.arguments.update({n: _passed(n, x, references.get(n)) for n, x in given.items()})
        result = body(*bound.args, **bound.kwargs)
        for name in sorted(references):
            if isinstance(value := given.get(name), PassedVariable):
                value.refresh()
        return result

    return call


def macro(func: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Makes a function that kernels inline, with run-time control flow and its own names."""
    return macro if func is None else _macro(func, sys._getframe(1))


def meta_class(cls: _Class) -> _Class:
    """Makes a `T.macro` of each method that assigns to an element, apart from the special ones."""
    for name, method in list(vars(cls).items()):
        is_own = inspect.isfunction(method) and is_user_file(method.__code__.co_filename)
        if is_own and not name.startswith("__") and _assigns_to_element(method):
            setattr(cls, name, _macro(method, sys._getframe(1)))
    return cls


def _assigns_to_element(function: Callable[..., Any]) -> bool:
    nodes = ast.walk(source.definition_of(function))
    return any(isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Store) for x in nodes)


def _macro(function: Callable[..., Any], frame: types.FrameType) -> Callable[..., Any]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        layers, outer = layers_of(function, frame), source.surroundings(frame)
        source.definition_of(layers[-1])
        annotations = source.annotations_of(layers[-1], outer)
        references = {name: x for name, x in annotations.items() if _is_reference(x)}
        signature = inspect.signature(layers[-1])
        inlined = rewritten(
            layers, outer, lambda body: _passing_arguments(body, signature, references)
        )

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            trace = active_trace()
            if trace is None or trace.python_state is not None:
                return inlined(*args, **kwargs)
            # The program has no source of its own, so nothing watches Python's objects yet.
            walk = functools.partial(Reads.of_call, layers[0], outer=outer)
            with PythonState(walk, {}, None, source.first_line(layers[-1])).entered() as state:
                state.refuse_changes()
                trace.python_state = state
                try:
                    return inlined(*args, **kwargs)
                finally:
                    trace.python_state = None

        return call

    return decorate_any(function, decorate)
