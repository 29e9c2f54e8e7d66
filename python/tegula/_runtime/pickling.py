"""Pickles functions that have no importable name, such as one that a constructor defines.

Unlike with cloudpickle, they keep the live globals of their module, which guards and annotations
read, and their closures go through the caller's pickler, so they may hold the object being saved.
"""

import importlib
import marshal
import operator
import pkgutil
import sys
import types
from typing import Any

from tegula._frontend.guards import probes

_ATTRIBUTES = ("__defaults__", "__kwdefaults__", "__annotations__", "__dict__")
_NAMES = ("__module__", "__name__", "__qualname__", "__doc__")


def named(value: Any) -> Any:
    """What importing the value's own name gives, if anything."""
    found = sys.modules.get(getattr(value, "__module__", None) or "")
    for name in getattr(value, "__qualname__", "<locals>").split("."):
        found = getattr(found, name, None)
    return found


def by_name(value: Any, *attributes: str) -> tuple[Any, ...]:
    """A `__reduce__` for what those attributes of `named(value)` give."""
    path = ".".join((value.__qualname__, *attributes))
    return pkgutil.resolve_name, (f"{value.__module__}:{path}",)


class _Reduced:
    def __init__(self, *reduction: Any) -> None:
        self.reduction = reduction

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduction


def _new_function(code: bytes, module: str, cells: tuple[types.CellType, ...]) -> Any:
    variables = vars(importlib.import_module(module))
    return types.FunctionType(marshal.loads(code), variables, None, None, cells)


def _new_cell() -> types.CellType:
    return types.CellType()


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def picklable(value: Any, made: dict[int, _Reduced] | None = None) -> Any:
    """An object that unpickles as `value`."""
    made = {} if made is None else made
    if type(value) in (tuple, list, dict):
        old = list(value.values() if type(value) is dict else value)
        new = [picklable(part, made) for part in old]
        # Left as it is, it stays the same object as elsewhere in the pickle.
        if all(map(operator.is_, old, new)):
            return value
        return dict(zip(value, new, strict=True)) if type(value) is dict else type(value)(new)
    if isinstance(value, types.ModuleType):
        return _Reduced(importlib.import_module, (value.__name__,))
    is_local = isinstance(value, types.FunctionType) and named(value) is not value
    if not is_local and not isinstance(value, types.CellType):
        return value
    if id(value) in made:
        return made[id(value)]
    # It is made empty and then filled, since a closure may lead back to it.
    reduced = made[id(value)] = _Reduced()
    if isinstance(value, types.CellType):
        contents = probes.attribute(value, "cell_contents")
        state = {} if contents is probes.MISSING else {"cell_contents": contents}
        empty: tuple[Any, ...] = _new_cell, ()
    else:
        state = {name: getattr(value, name) for name in (*_ATTRIBUTES, *_NAMES)}
        cells = picklable(value.__closure__ or (), made)
        empty = _new_function, (marshal.dumps(value.__code__), value.__globals__["__name__"], cells)
    reduced.reduction = *empty, picklable(state, made), None, None, _set_attributes
    return reduced
