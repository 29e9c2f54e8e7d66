"""Sorts values by what it takes to tell that one is the same as before."""

import collections
import enum
import functools
import io
import logging
import operator
import os
import struct
import sys
import threading
import types
from collections.abc import Hashable, Iterator
from typing import Any

from tegula._ir.buffer import Named, Region
from tegula._ir.dtypes import dtype
from tegula._ir.expr import Expr


class Origin(enum.Enum):
    """Whose code something is, which decides how far it is followed."""

    TEGULA = enum.auto()
    #: Python's own modules and the array libraries. Their functions are taken not to change.
    LIBRARY = enum.auto()
    USER = enum.auto()


class Sameness(enum.Enum):
    #: Immutable all the way down, and compared bit for bit.
    PLAIN = enum.auto()
    #: A library's immutable value, such as a path or a device, compared with `==`.
    EQUAL = enum.auto()
    #: Only the very object will do, since it has state or meaning that cannot be read.
    IDENTICAL = enum.auto()
    #: Any object of its type will do, if what is read of it is the same.
    ALIKE = enum.auto()


_LIBRARIES = ("torch", "numpy", "ml_dtypes")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_TEGULA = __file__.rpartition("_frontend")[0]
ATOMS = {type(None), type(...), bool, int, str, bytes, dtype}
#: Written in C, but with no state beyond their members and attributes.
_TRANSPARENT = {
    *(object, int, float, complex, str, bytes, bytearray, tuple, list, dict, set, frozenset, slice),
    *(collections.deque, collections.OrderedDict, collections.defaultdict, types.SimpleNamespace),
    *(types.MethodType, types.MappingProxyType, functools.partial, threading.local),
    *(property, staticmethod, classmethod, type({}.keys()), type({}.values()), type({}.items())),
}


def is_installed(file: str) -> bool:
    return f"-packages{os.sep}" in file


@functools.lru_cache(maxsize=4096)
def _origin_of_module(name: str) -> Origin:
    package = name.partition(".")[0]
    file = str(getattr(sys.modules.get(package), "__file__", None) or _STANDARD_LIBRARY)
    # Under `tegula run`, the packages `tilelang` and `tvm` are Tegula's too.
    if package == "tegula" or file.startswith(_TEGULA):
        return Origin.TEGULA
    if package in _LIBRARIES:
        return Origin.LIBRARY
    # A user's module may have the name of a standard one.
    is_standard = package in sys.stdlib_module_names and file.startswith(_STANDARD_LIBRARY)
    return Origin.LIBRARY if is_standard else Origin.USER


def origin_of(value: Any) -> Origin:
    """Of a module, a function or a class, or else of the value's class."""
    kind = type(value)
    if issubclass(kind, types.ModuleType):
        return _origin_of_module(str(vars(value).get("__name__")))
    if kind is types.FunctionType:
        return _origin_of_module(str(value.__globals__.get("__name__")))
    kind = value if issubclass(kind, type) else kind
    module = str(kind.__module__)
    # A class that is built by a call, as by `make_dataclass`, claims the builder's module.
    if module in ("types", "abc") and kind.__name__ not in vars(sys.modules[module]):
        return Origin.USER
    return _origin_of_module(module)


def _is_instance(value: Any, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def is_tensor(value: Any) -> bool:
    return _is_instance(value, "torch", "Tensor")


def is_array(value: Any) -> bool:
    return _is_instance(value, "numpy", "ndarray")


def is_opaque_iterator(value: Any) -> bool:
    """Whether it is used up by reading, with a position that no attribute shows."""
    kind = type(value)
    is_iterator = issubclass(kind, Iterator) and not issubclass(kind, io.IOBase)
    return is_iterator and origin_of(kind) is Origin.LIBRARY


def is_plain_type(kind: type) -> bool:
    numpy_scalar = getattr(sys.modules.get("numpy"), "generic", Expr)
    return (
        kind in ATOMS or kind in (float, complex, range) or issubclass(kind, (Expr, numpy_scalar))
    )


def is_plain(value: Any) -> bool:
    kind = type(value)
    return kind in ATOMS or (all(map(is_plain, value)) if kind is tuple else is_plain_type(kind))


def exact(value: Any) -> Hashable:
    """For a plain value. It tells apart those that only compare equal, as 1 and 1.0 or ±0 do."""
    kind: Any = type(value)
    if kind in ATOMS:
        return kind, value
    if kind is float:
        return kind, struct.pack("d", value)
    if kind is tuple:
        return kind, *map(exact, value)
    if kind in (complex, range):
        return kind, repr(value)
    if isinstance(value, Expr):
        # One that an earlier trace has left behind can no longer be used, whatever it was.
        return (kind, value.dtype, value.key(), repr(value)) if value._is_available() else None
    return kind, value.dtype, value.tobytes()


def is_same(new: Any, old: Any) -> bool:
    """Whether they are one object, the same plain value, or tuples of such."""
    if new is old:
        return True
    if type(new) is not type(old):
        return False
    if type(old) is not tuple:
        return is_plain(old) and exact(new) == exact(old)
    return len(new) == len(old) and (
        all(map(operator.is_, new, old)) or all(map(is_same, new, old))
    )


def _has_hidden_state(kind: type) -> bool:
    return any(
        base not in _TRANSPARENT and isinstance(vars(base).get("__new__"), types.BuiltinMethodType)
        for base in kind.__mro__
    )


def compares_attributes(value: Any) -> bool:
    return isinstance(value, types.SimpleNamespace) or _is_instance(value, "argparse", "Namespace")


def is_native_method(value: Any) -> bool:
    """Such as `items.append`, of which each mention makes a new one."""
    is_native = type(value) in (types.BuiltinMethodType, types.MethodWrapperType)
    return is_native and not isinstance(value.__self__, types.ModuleType | None)


def belongs_to_a_trace(value: Any) -> bool:
    """Whether it is a tile or the like, which no later trace can use."""
    return isinstance(value, Named | Region)


def is_ignored(value: Any) -> bool:
    """Whether nothing that is read of it can change what is traced."""
    if issubclass(type(value), logging.Logger):
        return True
    return origin_of(value) is Origin.TEGULA and "__wrapped__" not in getattr(value, "__dict__", ())


def is_inert(value: Any) -> bool:
    """Whether it holds nothing that a helper could change."""
    return belongs_to_a_trace(value) or is_plain(value) or is_ignored(value)


def sameness_of(value: Any) -> Sameness:
    if is_plain(value):
        return Sameness.PLAIN
    kind: Any = type(value)
    if issubclass(kind, type | types.ModuleType | types.CodeType | enum.Enum) or is_ignored(value):
        return Sameness.IDENTICAL
    is_library = origin_of(value) is Origin.LIBRARY
    if kind is types.FunctionType:
        return Sameness.IDENTICAL if is_library else Sameness.ALIKE
    if is_tensor(value) or is_array(value) or is_native_method(value):
        return Sameness.ALIKE
    if kind in _TRANSPARENT or issubclass(kind, tuple):
        return Sameness.IDENTICAL if kind is object else Sameness.ALIKE
    if is_library and kind.__hash__ and kind.__eq__ is not object.__eq__ and not callable(value):
        return Sameness.EQUAL
    has_attributes = kind.__dictoffset__ or hasattr(kind, "__slots__")
    return Sameness.ALIKE if has_attributes and not _has_hidden_state(kind) else Sameness.IDENTICAL
