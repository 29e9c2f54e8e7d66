"""Traces a whole function, in either style."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import traceback
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tegula._errors import CompileError, SourceLine
from tegula._frontend import recompile, source
from tegula._frontend.effects import PythonState, Replays
from tegula._frontend.guards.reads import Reads
from tegula._ir import limits
from tegula._ir.builder import Builder, build, plain_name
from tegula._ir.dtypes import Packing, dtype
from tegula._ir.expr import Unavailable
from tegula._ir.parameters import pointer
from tegula._ir.placeholders import annotated_type
from tegula._ir.program import PrimFunc
from tegula._ir.signature import Signature, TensorType
from tegula._ir.trace import Trace, is_user_file, location_of
from tegula._support import tilelang_names

#: Those of the arguments whose `dtype` a function reads before their annotations.
Dtypes = Mapping[str, dtype | None]


class ProbeDone(Exception):
    """Every parameter's annotation has been seen."""


class Const(int):
    """Stands for a `T.const` size while a probe looks for the tensor that it comes from."""

    name: str


class ConstPlace(NamedTuple):
    """Where a call reads a `T.const`."""

    parameter: str
    #: "shape" or "strides".
    field: str
    dim: int
    packing: Packing
    rank: int


class _Undeclared(Unavailable):
    """A tensor parameter before its annotation, which may take the argument's own `dtype`."""

    def __init__(self, name: str, dtypes: Dtypes) -> None:
        super().__init__(f"'{name}' is used before its annotation")
        self._name, self._dtypes = name, dtypes

    @property
    def dtype(self) -> dtype:
        if self._name not in self._dtypes:
            self._fail()
        if (kind := self._dtypes[self._name]) is None:
            raise TypeError(f"{self._name}.dtype is that of the tensor passed, and there is none")
        return kind


class EagerSignature(Signature):
    """A signature whose parameters may be annotated in the body, with sizes from `T.const`."""

    def __init__(
        self, consts: Mapping[str, int] | None, awaited: Iterable[str], *arguments: Any
    ) -> None:
        """`consts` has the values of the `T.const` names, or is None while they are looked for."""
        super().__init__(*arguments)
        self.consts, self.awaited, self.is_probing = consts, set(awaited), consts is None
        self.types: dict[str, Any] = {}
        self.probed_names: list[str] = []

    def start_kernel(self) -> None:
        if self.is_probing:
            raise ProbeDone

    def const(self, name: str) -> int:
        if self.consts is not None:
            return self.consts[name] if name in self.consts else super().const(name)
        self.probed_names.append(name)
        placeholder = Const(1024)
        placeholder.name = name
        return placeholder

    def annotate(self, name: str, annotation: Any) -> Any:
        self.types[name] = annotation
        self.awaited.discard(name)
        if self.is_probing and not self.awaited:
            raise ProbeDone
        return self.declare(name, annotation)


def is_runtime_annotation(annotation: Any) -> bool:
    return isinstance(annotation, TensorType | dtype)


def _listed(result: Any) -> Sequence[Any]:
    return [] if result is None else result if isinstance(result, tuple | list) else [result]


def _blame_user_line(error: Exception, fallback: SourceLine) -> None:
    frames = [
        SourceLine(frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_user_file(frame.f_code.co_filename)
    ]
    error.args = ((frames[-1] if frames else fallback).annotate(str(error)),)


class Function:
    """A Python function that can be traced."""

    def __init__(self, layers: list[Any], outer: Mapping[str, Any]) -> None:
        """`layers` are the function's wrappers, from the outside in, and then its `def`."""
        function = layers[-1]
        self._walk = functools.partial(Reads.of_call, layers[0], outer=outer)
        self.in_body = source.annotated_in_body(source.definition_of(function))
        self.typed_by_argument = source.typed_by_argument(source.definition_of(function))
        self.name = plain_name(function.__name__)
        self.line = source.first_line(function)
        self.run = recompile.rewritten(layers, outer)
        annotations = source.annotations_of(function, outer)
        self.annotations = {name: annotated_type(each) for name, each in annotations.items()}
        self.signature = inspect.signature(function)
        for name, annotation in self.annotations.items():
            if (
                isinstance(annotation, source.Unresolved)
                and "Tensor" in function.__annotations__[name]
            ):
                message = (
                    f"in the annotation of '{name}', {annotation.reason}; a postponed annotation "
                    "sees only the globals and the variables of the function directly around it"
                )
                raise CompileError(self.line.annotate(message))

    def _call(self, builder: Builder, state: PythonState, dtypes: Dtypes) -> Any:
        statics, builder.trace.python_state = state.statics, state
        arguments = {}
        try:
            for name in self.signature.parameters:
                if name in statics:
                    arguments[name] = statics[name]
                elif name in self.in_body:
                    arguments[name] = _Undeclared(name, dtypes)
                else:
                    arguments[name] = builder.input(name, self.annotations.get(name))
            bound = inspect.BoundArguments(self.signature, arguments)
            return self.run(*bound.args, **bound.kwargs)
        except AttributeError as error:
            if getattr(error.obj, "__name__", None) != "tegula.language":
                raise
            missing = CompileError(str(error))
            _blame_user_line(missing.with_traceback(error.__traceback__), self.line)
            raise missing from None
        except RecursionError as error:
            too_deep = CompileError(limits.TOO_DEEP_FOR_PYTHON)
            _blame_user_line(too_deep.with_traceback(error.__traceback__), self.line)
            raise too_deep.with_traceback(None) from None
        except (TypeError, ValueError) as error:
            if type(error) in (TypeError, ValueError):
                error.args = (tilelang_names.with_keyword_advice(str(error)),)
                _blame_user_line(error, self.line)
            raise

    def find_consts(
        self, statics: Mapping[str, Any], dtypes: Dtypes, replays: Replays | None = None
    ) -> dict[str, list[ConstPlace]]:
        """The same `replays` lets `trace` have the items that this takes from iterators."""
        trace = Trace({})
        with PythonState(self._walk, statics, replays, self.line).entered() as state:
            with trace.activate(), contextlib.suppress(ProbeDone):
                place = trace, self.name, location_of(self.line)
                trace.signature = EagerSignature(None, self.in_body, *place)
                self._call(Builder(trace), state, dtypes)
            state.rewind()
        places: dict[str, list[ConstPlace]] = {}
        for parameter, annotation in trace.signature.types.items():
            for field in ("shape", "strides"):
                for dim, size in enumerate(getattr(annotation, field, None) or ()):
                    if isinstance(size, Const):
                        packing = annotation.dtype._packing
                        found = ConstPlace(parameter, field, dim, packing, len(annotation.shape))
                        places.setdefault(size.name, []).append(found)
        for name in trace.signature.probed_names:
            if name not in places:
                raise CompileError(
                    self.line.annotate(
                        f"no call can give the T.const '{name}' a value; use it on its own as a "
                        "size or stride of a tensor parameter"
                    )
                )
        return places

    def trace(
        self,
        statics: Mapping[str, Any],
        consts: Mapping[str, int],
        dtypes: Dtypes | None = None,
        replays: Replays | None = None,
    ) -> PrimFunc:
        with PythonState(self._walk, statics, replays, self.line).entered() as state:
            return state.checked(functools.partial(self._trace, state, consts, dtypes or {}))

    def _trace(self, state: PythonState, consts: Mapping[str, int], dtypes: Dtypes) -> PrimFunc:
        attempts = itertools.count()

        def attempt(builder: Builder) -> None:
            if next(attempts):
                state.rewind()
            result = self._call(builder, state, dtypes)
            self._order_outputs(builder.trace.signature, result)
            for value, line in builder.trace.early_results:
                if list(map(id, _listed(value))) != list(map(id, _listed(result))):
                    message = "an early `return` gives nothing, or the same tensors as the last one"
                    raise CompileError(line.annotate(message))
            self._order_inputs(builder.trace.signature, state.statics)

        signature = functools.partial(EagerSignature, consts, self.in_body)
        return build(self.name, attempt, line=self.line, signature=signature)

    def _order_outputs(self, signature: Signature, result: Any) -> None:
        """As the function returns them."""
        results = _listed(result)
        positions = {id(buffer): position for position, buffer in signature.outputs.items()}
        if sorted(map(id, results)) != sorted(positions):
            message = f"'{self.name}' must return each tensor made by T.empty, and nothing else"
            raise CompileError(self.line.annotate(message))
        signature.outputs = {positions[id(buffer)]: buffer for buffer in results}

    def _order_inputs(self, signature: Signature, statics: Mapping[str, Any]) -> None:
        """As the `def` lists them, whatever the order of their annotations in the body."""
        names = [name for name in self.signature.parameters if name not in statics]
        reached = {signature.parameters[n].name for n in signature.declared}
        for name in names:
            # A static `if` has skipped its annotation, so it takes None or any tensor.
            if name not in reached:
                signature.declare(name, pointer)
        positions = {signature.parameters[n].name: n for n in signature.declared}
        signature.declared = [positions[name] for name in names]
