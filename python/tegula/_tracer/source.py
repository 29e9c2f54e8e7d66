"""Finds a function's syntax tree, and makes the rewritten function."""

import ast
import dataclasses
import functools
import inspect
import linecache
import sys
import types
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tegula._dtypes import dtype
from tegula._errors import CompileError, SourceLine
from tegula._tracer import hooks, limits, syntax
from tegula._tracer.rewrite import HOOKS, Rewriter
from tegula._tracer.syntax import statements

#: The text of the file that each code object came from, by the object's id.
_sources: dict[int, str] = {}


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from nested_code(inner)


def _source_of(function: Callable[..., Any]) -> str:
    """Read once for each definition, so that it is right after a reload and after an edit."""
    code = function.__code__
    if id(code) not in _sources:
        linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        for each in nested_code(code):
            _sources[id(each)] = sys.intern(text)
            weakref.finalize(each, _sources.pop, id(each), None)
    return _sources[id(code)]


#: The arguments of `syntax.parse_function`.
_Place = tuple[str, str, int, int]


def _place_of(function: Callable[..., Any]) -> _Place:
    code = function.__code__
    last = max(line or code.co_firstlineno for _, _, line in code.co_lines())
    return _source_of(function), code.co_name, code.co_firstlineno, last


_shared_definition = functools.lru_cache(maxsize=256)(syntax.parse_function)


def first_line(function: Callable[..., Any]) -> SourceLine:
    return SourceLine(function.__code__.co_filename, function.__code__.co_firstlineno)


def find_definition(function: Callable[..., Any]) -> ast.FunctionDef | None:
    """The tree is shared, and must not be changed."""
    if not isinstance(function, types.FunctionType):
        raise TypeError(f"a kernel is a function defined with `def`, not {function!r}")
    return _shared_definition(*_place_of(function))


def definition_of(function: Callable[..., Any]) -> ast.FunctionDef:
    definition = find_definition(function)
    if definition is None:
        raise CompileError(
            f"{first_line(function)}: the source of '{function.__name__}' cannot be read; define "
            "it with `def` in a file or a notebook cell (not under %%time), and import it again if "
            "that has changed"
        )
    return definition


def _parameters_of(definition: ast.FunctionDef) -> list[ast.arg]:
    return [node for node in ast.iter_child_nodes(definition.args) if isinstance(node, ast.arg)]


def annotated_in_body(definition: ast.FunctionDef) -> set[str]:
    """The parameters that a bare annotation such as `A: T.Tensor(...)` gives a type."""
    return {node.arg for node in _parameters_of(definition)} & {
        node.target.id
        for node in syntax.statements_within(definition)
        if isinstance(node, ast.AnnAssign)
        and node.value is None
        and isinstance(node.target, ast.Name)
        and getattr(node.annotation, "id", "") not in ("int", "float", "bool", "str")
    }


@functools.lru_cache(maxsize=256)
def _compile(place: _Place, file: str, free: tuple[str, ...]) -> types.CodeType:
    # Parsing it again is quicker than copying the shared tree.
    definition = syntax.parse_function(*place)
    assert definition is not None
    definition.body = Rewriter(file, annotated_in_body(definition)).function(definition)
    definition.decorator_list, definition.returns = [], None
    for node in _parameters_of(definition):
        node.annotation = None
    # The outer function only makes the free names free again.
    (outer,) = statements(f"def outer({', '.join((HOOKS, *free))}): pass", definition)
    assert isinstance(outer, ast.FunctionDef)
    outer.body = statements(f"global {definition.name}", definition) * (definition.name not in free)
    outer.body.append(definition)
    code = compile(ast.Module([outer], []), file, "exec", dont_inherit=True)
    for name in ("outer", definition.name):
        code = next(c for c in code.co_consts if inspect.iscode(c) and c.co_name == name)
    return code


def rewritten(function: Callable[..., Any], outer: Mapping[str, Any]) -> Callable[..., Any]:
    """`outer` has the variables around the definition, for the annotations that need them."""
    original = function.__code__
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    for name, value in outer.items():
        if name.isidentifier():
            cells.setdefault(name, types.CellType(value))
    try:
        definition_of(function)
        code = _compile(_place_of(function), original.co_filename, tuple(cells))
    except RecursionError:
        raise CompileError(first_line(function).annotate(limits.TOO_DEEP_FOR_PYTHON)) from None
    cells[HOOKS] = types.CellType(hooks)
    closure = tuple(cells[name] for name in code.co_freevars)
    result = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def surroundings(frame: types.FrameType) -> dict[str, Any]:
    """The local variables where a function is defined, if its annotations are only strings."""
    import __future__

    is_postponed = frame.f_code.co_flags & __future__.annotations.compiler_flag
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
