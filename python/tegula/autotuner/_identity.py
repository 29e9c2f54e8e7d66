"""A digest of functions and values that is the same in the next process unless they have changed.

A function counts by its code and by all that it names, but not by its place in its file.
"""

import dataclasses
import dis
import functools
import hashlib
import importlib.util
import io
import itertools
import math
import re
import sys
import sysconfig
import types
from collections import ChainMap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tegula._frontend.guards import probes
from tegula._frontend.source import nested_code
from tegula._ir.core import new_context
from tegula._ir.program import PrimFunc
from tegula._launch import arrays
from tegula._mlir import ir
from tegula._runtime.kernel import JITKernel

_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib")), f"{Path(__file__).parents[1]}/")
#: A larger tensor is data, like the inputs, and counts by its shape and type.
_MOST_ELEMENTS = 1024
#: A function that only calls these on an object keeps a log there, and does not depend on it.
_LOGGING_METHODS = {"append", "add", "extend", "write"}
_LOGS = (list, set, io.IOBase)
_UNSET = "unset"


def _is_library(file: str | None) -> bool:
    return not file or file.startswith(_LIBRARIES) or "-packages/" in file


def _is_users(value: types.ModuleType | type) -> bool:
    module = sys.modules.get(value.__module__) if isinstance(value, type) else value
    # A notebook has no file, and a script that runpy ran is no longer a module.
    is_script = module is None or module.__name__ == "__main__"
    return is_script or not _is_library(getattr(module, "__file__", None))


def _contents(cell: types.CellType) -> Any:
    contents = probes.attribute(cell, "cell_contents")
    return _UNSET if contents is probes.MISSING else contents


def _imported(name: str) -> bytes:
    """The text of a user's module that a function imports, and may not have imported yet."""
    # Finding a submodule imports its package, which for a library may take long.
    for part in (name.partition(".")[0], name):
        try:
            spec = importlib.util.find_spec(part)
        except (ImportError, ValueError):
            return b""
        if spec is None or (spec.origin and (not spec.has_location or _is_library(spec.origin))):
            return b""
    return Path(spec.origin).read_bytes() if spec and spec.origin else b""


def _named_by(function: types.FunctionType) -> Iterator[Any]:
    codes = list(nested_code(function.__code__))
    steps = [step for code in codes for step in dis.get_instructions(code)]
    cells = map(_contents, function.__closure__ or ())
    closure = dict(zip(function.__code__.co_freevars, cells, strict=True))
    # What the function itself rebinds, such as a counter, is not one of its inputs.
    stored = {x.argval for x in steps if x.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    read = [
        step.argval
        for step, following in itertools.pairwise(steps)
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and step.argval not in stored
        if following.opname not in ("LOAD_METHOD", "LOAD_ATTR")
        or following.argval not in _LOGGING_METHODS
        or not isinstance(closure.get(step.argval, function.__globals__.get(step.argval)), _LOGS)
    ]
    is_library = _is_library(function.__code__.co_filename)
    scope = ChainMap(closure, {} if is_library else function.__globals__)
    values = [scope.get(name, _UNSET) for name in dict.fromkeys(read)]
    attributes = dict.fromkeys(name for code in codes for name in code.co_names)
    opened = set()
    # This also visits what it appends, as for `package.module.helper`.
    for value in values:
        if isinstance(value, types.ModuleType) and value not in opened and _is_users(value):
            opened.add(value)
            values += [vars(value)[name] for name in attributes if name in vars(value)]
    yield from values
    if not is_library:
        imports = [step.argval for step in steps if step.opname == "IMPORT_NAME" and step.argval]
        yield from map(_imported, imports)


def _parts_of(value: Any) -> tuple[Any, list[Any]]:
    """What can be printed of a value, and the values that it holds."""
    match value:
        case str() | bytes() | int() | float() | None:
            return value, []
        case PrimFunc():
            return str(ir.Module.parse(value._ir, new_context())), [*value._pass_configs.items()]
        case JITKernel():
            program = value._program
            return program.compiled.binary if not program.func._ir else "", [program.func]
        case list() | tuple():
            return len(value), list(value)
        case set() | frozenset():
            return sorted(map(digest, value)), []
        case Mapping():
            return len(value), [part for item in value.items() for part in item]
        case types.CodeType():
            names = value.co_names, value.co_varnames, value.co_freevars
            return (value.co_code, names), list(value.co_consts)
        case types.ModuleType():
            return value.__name__, []
        case type():
            name, members = (value.__module__, value.__qualname__), dict(vars(value))
            if not _is_users(value):
                return name, []
            members.pop("__firstlineno__", None)
            members.pop("__slotnames__", None)
            return name[1], [members, value.__bases__]
        case types.MethodType():
            return "", [value.__func__, value.__self__]
        case functools.partial():
            return "", [value.func, value.args, value.keywords]
        case property():
            return "", [value.fget]
        case staticmethod() | classmethod():
            return "", [value.__func__]
        case Iterator():
            return "", []
    if arrays.is_torch(value) or arrays.is_numpy(value):
        is_small = math.prod(value.shape) <= _MOST_ELEMENTS and not getattr(value, "is_meta", False)
        return (tuple(value.shape), value.dtype, is_small and value.tolist()), []
    state = dict(getattr(value, "__dict__", {}))
    if isinstance(value, types.FunctionType):
        if "__wrapped__" in state and _is_library(value.__code__.co_filename):
            return value.__code__.co_name, [state["__wrapped__"]]
        return "", [value.__code__, value.__defaults__, value.__kwdefaults__, *_named_by(value)]
    kind = type(value)
    if "__wrapped__" in state and not _is_users(kind):
        return "", [state["__wrapped__"]]
    is_record = dataclasses.is_dataclass(value) or isinstance(value, types.SimpleNamespace)
    if _is_users(kind) or is_record or (callable(value) and hasattr(value, "forward")):
        slots = [name for each in kind.__mro__ for name in vars(each).get("__slots__", ())]
        return "", [kind, state, [getattr(value, x, _UNSET) for x in slots if "__" not in x]]
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value)), []


def digest(value: Any) -> str:
    hasher, pending = hashlib.sha256(), [value]
    # It holds each value, whose id could otherwise be used again.
    numbers: dict[int, tuple[int, Any]] = {}
    while pending:
        value = pending.pop()
        # Equal constants may or may not be one object, so only what can be in a cycle is numbered.
        is_constant = isinstance(value, str | bytes | int | float | tuple | frozenset | None)
        parts: list[Any]
        if id(value) in numbers:
            text, parts = numbers[id(value)][0], []
        else:
            if not is_constant:
                numbers[id(value)] = len(numbers), value
            text, parts = _parts_of(value)
        hasher.update(repr((type(value).__name__, text)).encode(errors="backslashreplace"))
        pending += parts
    return hasher.hexdigest()
