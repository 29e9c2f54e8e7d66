"""Makes the function that a trace runs: the rewritten one, under the decorators that it had."""

import ast
import copy
import functools
import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any

from tegula._errors import CompileError
from tegula._frontend import hooks, source, syntax
from tegula._frontend.effects import HOOKS
from tegula._frontend.guards import probes
from tegula._frontend.guards.values import Origin, origin_of
from tegula._frontend.rewrite import Rewriter
from tegula._frontend.syntax import statements
from tegula._ir import limits


def _renamed(code: types.CodeType, old: str, new: str) -> types.CodeType:
    """A function inside it finds its class, for private names, in its qualified name."""
    inner = tuple(_renamed(c, old, new) if inspect.iscode(c) else c for c in code.co_consts)
    return code.replace(co_qualname=new + code.co_qualname.removeprefix(old), co_consts=inner)


@functools.lru_cache(maxsize=256)
def _compile(
    place: source.Place, file: str, qualname: str, free: tuple[str, ...]
) -> types.CodeType:
    # Parsing it again is quicker than copying the shared tree.
    definition = syntax.parse_function(*place)
    assert definition is not None
    definition.body = Rewriter(file, source.annotated_in_body(definition)).function(definition)
    definition.decorator_list, definition.returns = [], None
    for node in source.parameters_of(definition):
        node.annotation = None
    # The outer function only makes the free names free again.
    (outer,) = statements(f"def outer({', '.join((HOOKS, *free))}): pass", definition)
    assert isinstance(outer, ast.FunctionDef)
    outer.body = statements(f"global {definition.name}", definition) * (definition.name not in free)
    outer.body.append(definition)
    code = compile(ast.Module([outer], []), file, "exec", dont_inherit=True)
    for name in ("outer", definition.name):
        code = next(c for c in code.co_consts if inspect.iscode(c) and c.co_name == name)
    code = _renamed(code, code.co_qualname, qualname)
    source.remember(code, place[0])
    return code


def _with_code(function: Any, code: types.CodeType, cells: Mapping[str, types.CellType]) -> Any:
    closure = tuple(cells[name] for name in code.co_freevars)
    result = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def _cells_of(function: Callable[..., Any]) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _rewritten(function: Callable[..., Any], outer: Mapping[str, Any]) -> Callable[..., Any]:
    original, cells = function.__code__, _cells_of(function)
    cells.pop(HOOKS, None)
    for name, value in outer.items():
        if name.isidentifier():
            cells.setdefault(name, types.CellType(value))
    try:
        source.definition_of(function)
        place = source.place_of(function)
        code = _compile(place, original.co_filename, original.co_qualname, tuple(cells))
    except RecursionError:
        line = source.first_line(function)
        raise CompileError(line.annotate(limits.TOO_DEEP_FOR_PYTHON)) from None
    return _with_code(function, code, cells | {HOOKS: types.CellType(hooks)})


def _held_by(wrapper: Any) -> dict[str, Any]:
    if not isinstance(wrapper, types.FunctionType):
        return dict(getattr(wrapper, "__dict__", ()))
    names = wrapper.__code__.co_freevars
    return {name: probes.variable(wrapper, index) for index, name in enumerate(names)}


def _is_decorated_at(function: Any, frame: types.FrameType) -> bool:
    if not isinstance(function, types.FunctionType) or function.__globals__ is not frame.f_globals:
        return False
    code, definition = function.__code__, source.find_definition(function)
    is_within = definition and code.co_firstlineno <= frame.f_lineno < definition.lineno
    return bool(is_within) and code.co_filename == frame.f_code.co_filename


def layers_of(function: Any, frame: types.FrameType, depth: int = 8) -> list[Any]:
    """The wrappers that decorators have put round a `def`, from the outside in, and then that.

    `frame` is applying our decorator. Its line finds the `def` if a wrapper has no `__wrapped__`.
    """
    if origin_of(function) is Origin.TEGULA or not depth or _is_decorated_at(function, frame):
        return [function]
    for inner in filter(callable, _held_by(function).values()):
        if inner is function or isinstance(inner, type) or origin_of(inner) is Origin.TEGULA:
            continue
        is_named = inner is getattr(function, "__wrapped__", None)
        # Only one of several functions in a closure is the next layer, so the search is shallow.
        layers = layers_of(inner, frame, depth - 1 if is_named else min(depth - 1, 2))
        if is_named or _is_decorated_at(layers[-1], frame):
            return [function, *layers]
    return [function]


def _around(wrapper: Any, old: Any, new: Any) -> Any:
    """A copy of `wrapper` that calls `new` in place of `old`."""
    names = [name for name, value in _held_by(wrapper).items() if value is old]
    if not isinstance(wrapper, types.FunctionType):
        if origin_of(wrapper) is not Origin.USER:
            raise TypeError(
                f"a {type(wrapper).__name__} cannot wrap a kernel or a macro; remove that decorator"
            )
        result = copy.copy(wrapper)
        vars(result).update(dict.fromkeys(names, new))
        return result
    cells = _cells_of(wrapper) | dict.fromkeys(names, types.CellType(new))
    result = _with_code(wrapper, wrapper.__code__, cells)
    try:
        return _rewritten(result, {}) if origin_of(wrapper) is Origin.USER else result
    except CompileError:
        # It has no source, or has a `try` or the like, and so stays plain Python.
        return result


def rewritten(
    layers: list[Any],
    outer: Mapping[str, Any],
    adapt: Callable[[Callable[..., Any]], Callable[..., Any]] = lambda body: body,
) -> Callable[..., Any]:
    """`outer` has the variables around the definition, for the annotations that need them.

    The wrappers call `adapt(body)` where they called the `def`.
    """
    result = adapt(_rewritten(layers[-1], outer))
    if len(layers) > 1:
        functools.update_wrapper(result, layers[-1])
    for position in reversed(range(len(layers) - 1)):
        result = _around(layers[position], layers[position + 1], result)
    return result
