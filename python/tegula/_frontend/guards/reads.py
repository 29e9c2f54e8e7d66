"""Lists every read of Python's state that a call of a function can make.

A value is read as far as the source names its parts: `config.sizes["m"]` reads one attribute and
one item. Where it escapes, all its members count, and each attribute that any function reached
names. The list may hold more than a trace reads, which costs a needless trace and nothing else.
"""

import builtins
import collections
import contextlib
import functools
import importlib.util
import operator
import os
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tegula._frontend.guards import probes, values
from tegula._frontend.guards.probes import MISSING
from tegula._frontend.guards.uses import ESCAPED, Use, Uses, uses_of
from tegula._frontend.guards.values import Origin, Sameness, origin_of

#: Past this, checking would take longer than tracing again.
_MOST_READS, _MOST_FUNCTIONS = 10_000, 500
#: The special methods that a use of an existing object does not call.
_LIFECYCLE = {
    *("__new__", "__init__", "__post_init__", "__init_subclass__", "__del__", "__dir__"),
    *("__setattr__", "__delattr__", "__getstate__", "__setstate__", "__reduce__", "__deepcopy__"),
}
#: What objects of Python's own types hold, under names that the source need not mention.
_PARTS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
    collections.defaultdict: ("default_factory",),
}
_REACHED = Use(is_read=True)


class Read(NamedTuple):
    """`probe(owner, *arguments)` gave `value`. Without a probe, the walk started from it."""

    value: Any
    sameness: Sameness
    probe: Callable[..., Any] | None = None
    #: The position of the read that gave the owner, or the name of an argument.
    owner: int | str | None = None
    arguments: tuple[Any, ...] = ()


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_counter(value: Any) -> bool:
    """Whether adding to it runs nothing of the user's."""
    return value is MISSING or values.is_plain(value) or origin_of(value) is Origin.LIBRARY


class Reads:
    """A walk from some values, through all that their uses can reach."""

    def __init__(self, earlier: "Reads | None" = None) -> None:
        """It stops at the objects that the `earlier` walk has reached."""
        self.all: list[Read] = []
        #: False if something was reached that no guard can check.
        self.is_complete = True
        #: By its id, the position of the first read of each object.
        self.positions: dict[int, int] = {}
        self._earlier = earlier
        self._made: dict[tuple[Any, ...], int] = {}
        self._done: set[tuple[Any, ...]] = set()
        self._pending: list[tuple[int, Use]] = []
        self._analysed: set[Uses] = set()
        self._escaped: list[int] = []
        self._home: str | None = None
        #: For each attribute that a function names, what is done with it.
        self._attributes: dict[str, list[Use]] = collections.defaultdict(list)
        self._optional: set[str] = set()
        self._assigned: set[str] = set(earlier._assigned) if earlier else set()
        self._reads_any_attribute: bool = earlier is not None and earlier._reads_any_attribute

    @classmethod
    def of_call(
        cls, function: Any, arguments: Mapping[str, Any], outer: Mapping[str, Any]
    ) -> "Reads":
        """`outer` has the variables around the definition that only annotations name."""
        reads = cls()
        root = reads._constant(function)
        reads._visit(root, ESCAPED)
        body = getattr(function, "__func__", function)
        uses = None
        if isinstance(body, types.FunctionType) and not hasattr(body, "__wrapped__"):
            uses, reads._home = uses_of(body), body.__globals__.get("__name__")
            reads._register(uses)
        for name, value in arguments.items():
            use = ESCAPED if uses is None else uses.of(name)
            if use and not values.is_plain(value):
                reads._visit(reads._add(value, owner=name), use)
        for name, value in outer.items():
            use = ESCAPED if uses is None else uses.of(name) if name in uses.globals else None
            if use:
                reads._visit(reads._constant(value), use)
        reads._finish()
        return reads

    def extended(self, variables: Mapping[str, Any]) -> "Reads":
        """A walk of all that these variables hold, beyond what this one has reached."""
        reads = Reads(self)
        for name, value in variables.items():
            if not values.is_inert(value):
                reads._visit(reads._add(value, owner=name), ESCAPED)
        reads._finish()
        return reads

    def may_assign(self, name: str) -> bool:
        """Whether a function that was reached may assign an attribute or variable of this name."""
        return self._reads_any_attribute or name in self._assigned

    def name_of(self, position: int) -> str:
        """The variable through which the source comes by a value."""
        _, _, probe, owner, arguments = self.all[position]
        if not isinstance(owner, int):
            return owner or getattr(self.all[position].value, "__name__", "")
        if probe is probes.variable:
            return self.all[owner].value.__code__.co_freevars[arguments[0]]
        return arguments[0] if self.is_globals(owner) else self.name_of(owner)

    def is_globals(self, position: int) -> bool:
        return self.all[position].arguments == ("__globals__",)

    def _add(self, value: Any, *how: Any, **named: Any) -> int:
        sameness = values.sameness_of(value)
        self.all.append(Read(value, sameness, *how, **named))
        if sameness is Sameness.PLAIN:
            return len(self.all) - 1
        return self.positions.setdefault(id(value), len(self.all) - 1)

    def _constant(self, value: Any) -> int:
        known = self.positions.get(id(value))
        return self._add(value) if known is None else known

    def _read(self, use: Use, probe: Callable[..., Any], owner: int, *arguments: Any) -> int | None:
        """Gives the position of the value, unless nothing depends on it."""
        key = probe, owner, arguments
        if key not in self._made:
            try:
                value = probe(self.all[owner].value, *arguments)
            except Exception:
                self.is_complete = False
                return None
            if not use.is_read and _is_counter(value):
                return None
            self._made[key] = self._add(value, probe, owner, arguments)
        if use.is_read or not _is_counter(self.all[self._made[key]].value):
            self._visit(self._made[key], use if use.is_read else ESCAPED)
        return self._made[key]

    def _visit(self, position: int, use: Use) -> None:
        value, sameness, *_ = self.all[position]
        if sameness in (Sameness.PLAIN, Sameness.EQUAL):
            return
        is_known = self._earlier is not None and id(value) in self._earlier.positions
        if (position, use) not in self._done and value is not MISSING and not is_known:
            self._done.add((position, use))
            self._pending.append((position, use))

    def _finish(self) -> None:
        """A function that is reached late may name attributes of objects that escaped early."""
        analysed = -1
        while self._pending or analysed != len(self._analysed):
            while self._pending:
                if len(self.all) > _MOST_READS or len(self._analysed) > _MOST_FUNCTIONS:
                    self.is_complete = False
                    return
                self._follow(*self._pending.pop())
            analysed = len(self._analysed)
            for position in self._escaped:
                self._read_named_attributes(position)

    def _follow(self, position: int, use: Use) -> None:
        value = self.all[position].value
        if values.is_ignored(value):
            return
        for alias in use.aliases:
            self._visit(position, alias)
        if origin_of(value) is Origin.TEGULA:
            self._read(ESCAPED, probes.attribute, position, "__wrapped__")
            for name, inner in use.attributes.items():
                if name in getattr(value, "__dict__", ()) and not name.startswith("_"):
                    self._read(inner, probes.attribute, position, name)
            return
        for name, inner in use.attributes.items():
            self._read_attribute(position, name, inner)
        if value is importlib.import_module:
            for (name, *_), result in filter(lambda call: call[0], use.calls.items()):
                self._read(result, probes.item, self._constant(sys.modules), name)
        elif probes.is_setting(value) and not (use.is_called or use.escapes):
            for arguments, result in use.calls.items():
                self._read(result, probes.result, position, arguments)
        elif use is ESCAPED:
            self._read_whole(position)
        elif use.escapes or use.is_called or use.calls:
            self._visit(position, ESCAPED)

    def _read_attribute(self, position: int, name: str, use: Use) -> None:
        if (position, name, use) in self._done:
            return
        self._done.add((position, name, use))
        value = self.all[position].value
        stored = probes.class_attribute(type(value), name)
        is_method = callable(stored) and hasattr(type(stored), "__get__")
        is_shadowed = name in getattr(value, "__dict__", ())
        if is_method and not is_shadowed and self._is_library_method(value, stored):
            self._read_by_method(position, name, use)
            return
        if isinstance(value, type) and stored is MISSING:
            is_shadowed, stored = False, probes.class_attribute(value, name)
        if self._runs_code(stored) and not (is_shadowed and not hasattr(stored, "__set__")):
            self._read_descriptor(position, name, stored)
        else:
            self._read(use, probes.attribute, position, name)
            # It may work only in a trace, as a `__getattr__` that allocates a tile does.
            if stored is MISSING and not is_shadowed and self._is_computed(value, name):
                self._visit(position, ESCAPED)

    @staticmethod
    def _is_computed(value: Any, name: str) -> bool:
        hook = probes.class_attribute(type(value), "__getattr__")
        may_fail = origin_of(hook) is Origin.USER and probes.attribute(value, name) is MISSING
        return may_fail or _is_special(name)

    @staticmethod
    def _is_library_method(value: Any, method: Any) -> bool:
        """Whether it belongs to a container or an array, or is written in C."""
        if not isinstance(method, types.FunctionType):
            return origin_of(method) is Origin.LIBRARY and not hasattr(method, "__wrapped__")
        holds_data = isinstance(value, probes.CONTAINERS) or values.is_tensor(value)
        return holds_data and origin_of(method) is Origin.LIBRARY

    def _read_by_method(self, position: int, name: str, use: Use) -> None:
        value = self.all[position].value
        is_constant = not (use.is_called or use.escapes or use.aliases or use.attributes)
        if name in probes.WRITERS and isinstance(value, probes.CONTAINERS):
            return
        if values.is_tensor(value) and name in probes.TENSOR_GEOMETRY and not is_constant:
            self._read(_REACHED, probes.tensor_geometry, position)
        elif not is_constant or not use.calls:
            self._visit(position, ESCAPED)
        for arguments, result in use.calls.items():
            if name in probes.LOOKUPS and isinstance(value, dict) and arguments:
                self._read(result, probes.item, position, arguments[0])
                if hasattr(value, "__missing__") and result.is_read and arguments[0] not in value:
                    self._visit(position, ESCAPED)
            elif name == "__getitem__" and type(value) in (list, tuple):
                self._read(result, probes.element, position, *arguments)
            elif (name in probes.LOOKUPS and value is os.environ) or (
                name in probes.TENSOR_GEOMETRY and values.is_tensor(value)
            ):
                self._read(result, probes.method_result, position, name, arguments)
            else:
                self._visit(position, ESCAPED)

    @staticmethod
    def _runs_code(descriptor: Any) -> bool:
        """Whether reading such an attribute may do what only a trace can, or has effects."""
        if isinstance(descriptor, property):
            return origin_of(descriptor.fget) is not Origin.LIBRARY
        if isinstance(descriptor, functools.cached_property | functools.partialmethod):
            return True
        is_descriptor = hasattr(type(descriptor), "__get__")
        return is_descriptor and origin_of(type(descriptor)) is not Origin.LIBRARY

    def _read_descriptor(self, position: int, name: str, descriptor: Any) -> None:
        """Follows its code in place of running it."""
        value = self.all[position].value
        kind = position if isinstance(value, type) else self._constant(type(value))
        self._read(ESCAPED, probes.class_attribute, kind, name)
        if isinstance(descriptor, property):
            self._visit(position, self._use_of_self(descriptor.fget))
            return
        self._visit(position, ESCAPED)
        if isinstance(getattr(value, "__dict__", None), dict):
            table = self._read(_REACHED, probes.attribute, position, "__dict__")
            assert table is not None
            self._read(ESCAPED, probes.item, table, name)

    def _use_of_self(self, method: Any) -> Use:
        while origin_of(method) is Origin.TEGULA and hasattr(method, "__wrapped__"):
            method = method.__wrapped__
        if not isinstance(method, types.FunctionType) or not method.__code__.co_argcount:
            return ESCAPED
        uses = uses_of(method)
        self._register(uses)
        use = uses.of(method.__code__.co_varnames[0])
        return use if use and use.is_read else _REACHED if use is None else ESCAPED

    def _register(self, uses: Uses) -> None:
        if uses not in self._analysed:
            self._analysed.add(uses)
            for use, name in uses.attributes.items():
                self._attributes[name].append(use)
            self._optional |= uses.optional
            self._assigned |= uses.assigned
            self._reads_any_attribute |= uses.reads_any_attribute

    def _read_whole(self, position: int) -> None:
        value = self.all[position].value
        if value is getattr or isinstance(value, operator.attrgetter | operator.methodcaller):
            self._reads_any_attribute = True
        if isinstance(value, types.MethodType):
            self._read(ESCAPED, probes.attribute, position, "__func__")
            self._read(self._use_of_self(value.__func__), probes.attribute, position, "__self__")
            return
        if values.is_native_method(value):
            self._read(_REACHED, probes.attribute, position, "__name__")
            use = _REACHED if value.__name__ in probes.WRITERS else ESCAPED
            self._read(use, probes.attribute, position, "__self__")
            return
        if "__wrapped__" in getattr(value, "__dict__", ()):
            self._read(ESCAPED, probes.attribute, position, "__wrapped__")
        if isinstance(value, types.FunctionType):
            self._read_function(position)
        elif values.is_tensor(value):
            self._read(_REACHED, probes.tensor_geometry, position)
            self._read(_REACHED, probes.tensor_contents, position)
        elif probes.has_contents(value):
            self._read(_REACHED, probes.contents, position)
        elif type(value) is tuple and probes.is_large_table(value):
            self._read(_REACHED, probes.serialized, position)
        elif type(value) is tuple:
            self._read(_REACHED, len, position)
            for index, part in enumerate(value[:_MOST_READS]):
                # No guard is made of a later walk, which only looks for what can change.
                if self._earlier is None or not values.is_inert(part):
                    self._read(ESCAPED, probes.element, position, index)
        elif isinstance(value, probes.CONTAINERS):
            self._read(ESCAPED, probes.members, position)
        elif probes.is_reference(value):
            self._read(ESCAPED, probes.referent, position)
        elif values.is_opaque_iterator(value):
            self.is_complete = False
        for name in _PARTS.get(type(value), ()):
            self._read(ESCAPED, probes.attribute, position, name)
        is_library = origin_of(value) is Origin.LIBRARY
        has_state = self.all[position].sameness is Sameness.ALIKE and hasattr(value, "__dict__")
        if is_library and has_state and callable(value) and type(value) not in _PARTS:
            self._read(ESCAPED, probes.attribute, position, "__call__")
        if not is_library or isinstance(value, types.ModuleType) or has_state:
            self._escaped.append(position)

    def _read_named_attributes(self, position: int) -> None:
        """Those of an object that has escaped, which any function may now hold."""
        value = self.all[position].value
        is_class = isinstance(value, type)
        bases = [
            base
            for base in (value if is_class else type(value)).__mro__
            if origin_of(base) is Origin.USER
        ]
        own = list(getattr(value, "__dict__", ()))
        inherited = [name for base in bases for name in vars(base)]
        if values.is_tensor(value):
            # The rest follows from its geometry and contents.
            present = {*own, *inherited, "data_ptr"}
        elif isinstance(value, types.ModuleType) or not self._attributes:
            present = set(own)
        else:
            present = set(probes.result(dir, (value,)) if hasattr(value, "__dict__") else inherited)
        for name in sorted((present & self._attributes.keys()) | self._optional):
            uses = self._attributes[name]
            for use in () if probes.is_derived(value, name) else list(uses):
                self._read_attribute(position, name, use)
        is_module = isinstance(value, types.ModuleType)
        reads_all = self._reads_any_attribute or (self._earlier is not None and not is_module)
        # The `==` and `repr` of a library's namespace read attributes that no source names.
        reads_all |= values.compares_attributes(value)
        if reads_all and not (is_module and origin_of(value) is Origin.LIBRARY):
            self._read(_REACHED, probes.attribute_names, position)
            for name in (*own, *inherited):
                if not _is_special(name):
                    self._read_attribute(position, name, ESCAPED)
        for base in bases:
            for name, member in vars(base).items():
                is_implicit = _is_special(name) and (is_class or name not in _LIFECYCLE)
                is_hidden = probes.class_attribute(bases[0], name) is not member or name in own
                # `super()` and `type(self)` reach what is overridden.
                if (is_implicit and callable(member) and _has_source(member)) or (
                    is_hidden and name in self._attributes and base is not value
                ):
                    self._read(ESCAPED, probes.class_attribute, self._constant(base), name)
                elif is_implicit and isinstance(member, types.FunctionType):
                    self._register(uses_of(getattr(member, "__wrapped__", member)))

    def _read_function(self, position: int) -> None:
        function = self.all[position].value
        if origin_of(function) is Origin.LIBRARY:
            if function is os.getenv:
                self._visit(self._constant(os.environ), ESCAPED)
            elif "registry" in vars(function):
                # The implementations of a `functools.singledispatch`.
                self._read(ESCAPED, probes.attribute, position, "registry")
            return
        code, uses = function.__code__, uses_of(function)
        self._register(uses)
        self._read(_REACHED, probes.attribute, position, "__code__")
        for index, name in enumerate(code.co_freevars):
            use = uses.of(name) or (ESCAPED if name == "__class__" else None)
            if self._earlier is None and use:
                self._read(use, probes.variable, position, index)
            elif self._earlier is not None and name in uses.assigned:
                # The others are a kernel's own variables, which its loops may carry.
                self._read(ESCAPED, probes.variable, position, index)
        if function.__defaults__:
            self._read(ESCAPED, probes.attribute, position, "__defaults__")
        if function.__kwdefaults__:
            self._read(ESCAPED, probes.attribute, position, "__kwdefaults__")
        self._read_globals(position, uses)
        for name, use in uses.imports:
            with contextlib.suppress(ImportError):
                module = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
                self._read(use, probes.item, self._constant(sys.modules), module)

    def _read_globals(self, position: int, uses: Uses) -> None:
        function = self.all[position].value
        names = dict.fromkeys(uses.globals)
        if uses.reads_any_variable:
            names |= {name: None for name in function.__globals__ if not _is_special(name)}
        table = self._read(_REACHED, probes.attribute, position, "__globals__") if names else None
        is_foreign = self._is_foreign(function)
        for name in names:
            value = function.__globals__.get(name)
            is_code = callable(value) or isinstance(value, types.ModuleType)
            is_beside = getattr(value, "__globals__", None) is function.__globals__
            is_far = (is_foreign and not is_beside) or name not in uses.names
            stops = is_far and is_code and value not in (os, os.getenv)
            assert table is not None
            self._read(_REACHED if stops else uses.of(name) or ESCAPED, probes.item, table, name)
            if name not in function.__globals__ and not callable(vars(builtins).get(name, len)):
                self._read(ESCAPED, probes.attribute, self._constant(builtins), name)

    def _is_foreign(self, function: types.FunctionType) -> bool:
        """Whether it is from an installed package that has no kernels, and may be very large.

        The variables of its module count, but not the code of the modules that it goes on to.
        """
        package = str(function.__globals__.get("__name__")).partition(".")[0]
        if not values.is_installed(function.__code__.co_filename):
            return False
        return package != str(self._home).partition(".")[0] and not any(
            isinstance(value, types.ModuleType) and origin_of(value) is Origin.TEGULA
            for value in list(function.__globals__.values())
        )


def _has_source(method: Any) -> bool:
    """False for what a dataclass generates, which reads only its fields."""
    code = getattr(getattr(method, "__wrapped__", method), "__code__", None)
    return code is None or code.co_filename != "<string>"
