"""Finds a function's syntax tree and annotations."""

import __future__

import ast
import dataclasses
import functools
import inspect
import itertools
import linecache
import os
import sys
import time
import types
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tegula._errors import CompileError, SourceLine
from tegula._frontend import syntax
from tegula._ir.dtypes import dtype

#: The text of the file that each code object came from, by the object's id.
_sources: dict[int, str] = {}
_POSTPONED = __future__.annotations.compiler_flag
#: A file that has not changed since then is as Python compiled it.
_STARTED = time.time() - 0.02


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from nested_code(inner)


def remember(code: types.CodeType, text: str) -> None:
    """Says that this code, and the functions in it, came from this text."""
    for each in nested_code(code):
        _sources[id(each)] = sys.intern(text)
        weakref.finalize(each, _sources.pop, id(each), None)


def _may_have_changed(file: str) -> bool:
    try:
        return os.stat(file).st_ctime >= _STARTED
    except (OSError, ValueError):
        return False


@functools.lru_cache(maxsize=16)
def _code_in(text: str, flags: int) -> list[types.CodeType]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(nested_code(compile(text, "<source>", "exec", flags, dont_inherit=True)))
    except (SyntaxError, ValueError):
        return []


def _read_source(function: Callable[..., Any]) -> str:
    """It is empty if the file no longer holds the function that Python compiled from it."""
    code = function.__code__
    earlier = "".join(linecache.getlines(code.co_filename, function.__globals__))
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if not _may_have_changed(code.co_filename):
        return text
    flags = code.co_flags & _POSTPONED
    return next((each for each in (text, earlier) if code in _code_in(each, flags)), "")


def _source_of(function: Callable[..., Any]) -> str:
    """Read once for each definition, so that it is right after a reload and after an edit."""
    if id(function.__code__) not in _sources:
        remember(function.__code__, _read_source(function))
    return _sources[id(function.__code__)]


def _enclosing_class(code: types.CodeType) -> str:
    pairs = itertools.pairwise(code.co_qualname.split("."))
    return ["", *(a for a, b in pairs if "<locals>" not in (a, b) and a.isidentifier())][-1]


def is_method(function: Callable[..., Any]) -> bool:
    """Whether it was defined in the body of a class."""
    return ["<locals>", *function.__code__.co_qualname.split(".")][-2] != "<locals>"


#: The arguments of `syntax.parse_function`.
Place = tuple[str, str, int, int, str]


def place_of(function: Callable[..., Any]) -> Place:
    code = function.__code__
    last = max(line or code.co_firstlineno for _, _, line in code.co_lines())
    return _source_of(function), code.co_name, code.co_firstlineno, last, _enclosing_class(code)


_shared_definition = functools.lru_cache(maxsize=1024)(syntax.parse_function)


def first_line(function: Callable[..., Any]) -> SourceLine:
    return SourceLine(function.__code__.co_filename, function.__code__.co_firstlineno)


def find_definition(function: Callable[..., Any]) -> ast.FunctionDef | None:
    """The tree is shared, and must not be changed."""
    if not isinstance(function, types.FunctionType):
        raise TypeError(f"a kernel is a function defined with `def`, not {function!r}")
    if function.__code__.co_name == "<lambda>":
        return None
    return _shared_definition(*place_of(function))


def definition_of(function: Callable[..., Any]) -> ast.FunctionDef:
    definition = find_definition(function)
    if definition is None:
        raise CompileError(
            f"{first_line(function)}: the source of '{function.__name__}' cannot be read; define "
            "it with `def` in a file or a notebook cell (not under %%time), and import it again if "
            "that has changed"
        )
    return definition


def parameters_of(definition: ast.FunctionDef) -> list[ast.arg]:
    return [node for node in ast.iter_child_nodes(definition.args) if isinstance(node, ast.arg)]


def annotated_in_body(definition: ast.FunctionDef) -> set[str]:
    """The parameters that a bare annotation such as `A: T.Tensor(...)` gives a type."""
    return {node.arg for node in parameters_of(definition)} & {
        node.target.id
        for node in syntax.statements_within(definition)
        if isinstance(node, ast.AnnAssign)
        and node.value is None
        and isinstance(node.target, ast.Name)
        and getattr(node.annotation, "id", "") not in ("int", "float", "bool", "str")
    }


def typed_by_argument(definition: ast.FunctionDef) -> list[str]:
    """The parameters whose `dtype` is read before the end of their annotation in the body."""
    names = annotated_in_body(definition)
    ends = {
        node.target.id: node.end_lineno or node.lineno
        for node in syntax.statements_within(definition)
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)
        if node.target.id in names and node.value is None
    }
    head = [node for node in definition.body if node.lineno <= max(ends.values(), default=0)]
    reads = (x for node in head for x in ast.walk(node) if isinstance(x, ast.Attribute))
    return sorted(
        {
            read.value.id
            for read in reads
            if read.attr == "dtype" and isinstance(read.value, ast.Name)
            if read.lineno <= ends.get(read.value.id, 0)
        }
    )


def surroundings(frame: types.FrameType) -> dict[str, Any]:
    """The local variables where a function is defined, if its annotations are only strings."""
    is_postponed = frame.f_code.co_flags & _POSTPONED
    return dict(frame.f_locals) if is_postponed and frame.f_locals is not frame.f_globals else {}


@dataclasses.dataclass(frozen=True)
class Unresolved:
    """A postponed annotation that uses a name which is no longer in reach."""

    reason: str


def annotations_of(function: Callable[..., Any], outer: Mapping[str, Any]) -> dict[str, Any]:
    def evaluate(annotation: Any) -> Any:
        if type(annotation) is not str:
            return annotation
        try:
            return eval(annotation, function.__globals__ | dict(outer))
        except NameError as error:
            # A dtype's name may be given as a string.
            return annotation if annotation in dtype._known else Unresolved(str(error))

    return {name: evaluate(value) for name, value in inspect.get_annotations(function).items()}
