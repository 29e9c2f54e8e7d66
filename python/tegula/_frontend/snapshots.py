"""Remembers the Python state that a walk has read, to notice changes to it and to undo them."""

import contextlib
import dataclasses
import functools
import gc
import itertools
import operator
import os
import sys
import types
from collections.abc import (
    Callable,
    Hashable,
    Iterable,
    Iterator,
    MutableMapping,
    MutableSequence,
    MutableSet,
)
from typing import Any

from tegula._frontend.guards import probes, values
from tegula._frontend.guards.probes import MISSING
from tegula._frontend.guards.reads import Reads


@dataclasses.dataclass(frozen=True, eq=False)
class Place:
    """Something that can change."""

    get: Callable[[], Any]
    #: Takes what `get` gave. None if there is no way back.
    set: Callable[[Any], None] | None
    describe: Callable[[], str]


def _set_item(table: dict[Any, Any], key: Any, value: Any) -> None:
    if value is MISSING:
        table.pop(key, None)
    else:
        table[key] = value


def _set_attribute(owner: Any, name: str, was_own: bool, value: Any) -> None:
    if value is MISSING or not was_own:
        with contextlib.suppress(AttributeError, KeyError):
            delattr(owner, name)
    if not values.is_same(probes.attribute(owner, name), value):
        setattr(owner, name, value)


def _keep_attributes(owner: Any, names: tuple[str, ...]) -> None:
    for name in vars(owner).keys() - set(names):
        delattr(owner, name)


def _set_variable(cell: types.CellType, value: Any) -> None:
    if value is MISSING:
        del cell.cell_contents
    else:
        cell.cell_contents = value


def _set_members(container: Any, members: tuple[Any, ...]) -> None:
    container.clear()
    if isinstance(container, MutableMapping):
        half = len(members) // 2
        for key, value in zip(members[:half], members[half:], strict=True):
            container[key] = value
    elif isinstance(container, MutableSet):
        container |= set(members)
    else:
        container.extend(members)


def _set_contents(buffer: Any, contents: tuple[Any, ...]) -> None:
    shape, _, _, data = contents
    if values.is_array(buffer):
        buffer[...] = sys.modules["numpy"].frombuffer(data, buffer.dtype).reshape(shape)
    else:
        memoryview(buffer).cast("B")[:] = data


def parts_of(iterator: Any) -> Iterator[Any]:
    """What it holds, such as the iterators that it draws from."""
    for part in gc.get_referents(iterator):
        if not isinstance(part, types.FrameType):
            yield from part if type(part) is tuple else (part,)


def _position(iterator: Any, depth: int = 4) -> tuple[Any, ...]:
    """It differs once an item has been taken."""
    frame = getattr(iterator, "gi_frame", None)
    count = repr(iterator) if type(iterator) in (itertools.count, itertools.repeat) else None
    parts = [
        _position(part, depth - 1) if depth and values.is_opaque_iterator(part) else part
        for part in parts_of(iterator)
    ]
    return operator.length_hint(iterator), frame and frame.f_lasti, count, *parts


def _holds_iterator(value: Any) -> bool:
    if type(value) is tuple:
        return any(map(_holds_iterator, value))
    return values.is_opaque_iterator(value)


def _is_stored(owner: Any, name: str) -> bool:
    """False for the parts of functions and methods, and for objects that cannot be changed."""
    is_frozen = getattr(getattr(type(owner), "__dataclass_params__", None), "frozen", False)
    return not (name.endswith("__") or is_frozen or isinstance(owner, tuple | functools.partial))


def _accessors(reads: Reads, position: int) -> tuple[Callable[[], Any], Any] | None:
    """The `get` and `set` for a read, if the functions that were reached can change its result."""
    value, _, probe, at, arguments = reads.all[position]
    if probe is None or not isinstance(at, int):
        return None
    owner, partial = reads.all[at].value, functools.partial
    get = partial(probe, owner, *arguments)

    def may_change(name: str) -> bool:
        # The tracer itself replaces an iterator, by one that can be replayed.
        return reads.may_assign(name) or _holds_iterator(value)

    if probe is probes.item:
        is_fixed = owner is sys.modules or (reads.is_globals(at) and not may_change(*arguments))
        return None if is_fixed else (get, partial(_set_item, owner, *arguments))
    if probe is probes.variable and may_change(owner.__code__.co_freevars[arguments[0]]):
        return get, partial(_set_variable, owner.__closure__[arguments[0]])
    if probe is probes.attribute and _is_stored(owner, *arguments) and may_change(*arguments):
        was_own = arguments[0] in getattr(owner, "__dict__", arguments)
        # A method or a property may make a new object each time.
        is_stable = values.is_same(get(), value)
        return (get, partial(_set_attribute, owner, arguments[0], was_own)) if is_stable else None
    if probe is probes.attribute_names:
        return get, partial(_keep_attributes, owner)
    if probe is probes.contents and not isinstance(owner, Hashable):
        return get, partial(_set_contents, owner)
    is_mutable = isinstance(owner, MutableSequence | MutableMapping | MutableSet)
    if probe in (probes.members, probes.element) and is_mutable and owner is not os.environ:
        return partial(probes.members, owner), partial(_set_members, owner)
    return None


def _describe(reads: Reads, position: int, holder: Any) -> str:
    name = reads.name_of(position)
    is_variable = reads.all[position].probe is probes.variable or holder is None
    return (
        f"the Python variable '{name}'"
        if is_variable
        else f"the Python {type(holder).__name__} in '{name}'"
    )


def places_of(reads: Reads) -> Iterator[Place]:
    for position, read in enumerate(reads.all):
        if accessors := _accessors(reads, position):
            assert isinstance(read.owner, int)
            holder = None if reads.is_globals(read.owner) else reads.all[read.owner].value
            yield Place(*accessors, functools.partial(_describe, reads, position, holder))
        if read.sameness is not values.Sameness.PLAIN and values.is_opaque_iterator(read.value):
            describe = functools.partial(_describe, reads, position, read.value)
            yield Place(functools.partial(_position, read.value), None, describe)


#: What each place held.
Snapshot = dict[Place, Any]


def snapshot(places: Iterable[Place]) -> Snapshot:
    return {place: place.get() for place in places}


def changed(before: Snapshot) -> list[Place]:
    return [place for place, value in before.items() if not values.is_same(place.get(), value)]
