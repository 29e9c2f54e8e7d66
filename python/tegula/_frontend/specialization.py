"""Decides when two calls of a decorated function may share what was made for the first."""

import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from tegula._frontend.guards import values
from tegula._frontend.guards.checks import Guard, guard_for
from tegula._frontend.guards.reads import Reads

#: Of the entries that share a key, the oldest is dropped past this.
MOST_ENTRIES = 512

Value = TypeVar("Value")


@functools.lru_cache(maxsize=256)
def _counts_by_type(kind: Any) -> bool:
    """Whether its objects are left wholly to the guards, as `self` usually is."""
    is_frozen = dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen  # type: ignore[union-attr]
    others = (tuple, list, dict, type, enum.Enum, types.FunctionType)
    return not (is_frozen or values.is_plain_type(kind) or issubclass(kind, others))


def key_of(value: Any, depth: int = 4) -> Hashable:
    """Exact for plain values. Objects with equal keys may differ, which their guards then find."""
    kind: Any = type(value)
    if kind in values.ATOMS:
        return kind, value
    if _counts_by_type(kind):
        return kind
    if values.is_plain(value):
        return values.exact(value)
    if kind is types.FunctionType:
        return id(value.__code__)
    if isinstance(value, type | enum.Enum):
        return id(value)
    if kind is dict:
        value = tuple(value.items())
    elif dataclasses.is_dataclass(kind):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(kind)]
    if depth and type(value) in (list, tuple):
        return kind, *(key_of(part, depth - 1) for part in value)
    return kind


class Entry(NamedTuple, Generic[Value]):
    key: Hashable
    holds: Guard
    value: Value


class GuardedCache(Generic[Value]):
    """Values made from calls of a function. Each serves until what the call reads changes."""

    def __init__(self, function: Any, outer: Mapping[str, Any] | None = None) -> None:
        """`outer` has the variables around the definition that only annotations name."""
        self._function, self._outer = function, outer or {}
        # Threads share it without a lock, so a list is replaced and never changed.
        self._entries: dict[Hashable, list[Entry[Value]]] = {}

    def entry(
        self, arguments: Mapping[str, Any], make: Callable[[], Value], *more: Hashable
    ) -> Entry[Value]:
        """For these static arguments and `more`. `make` gives the value if none still serves."""
        key = *arguments, *map(key_of, arguments.values()), *more
        for entry in self._entries.get(key, ()):
            if entry.holds(arguments):
                return entry
        # The state before the call is what decides its result.
        holds = guard_for(Reads.of_call(self._function, arguments, self._outer))
        entry = Entry(key, holds, make())
        self._entries[key] = [entry, *self._entries.get(key, ())[: MOST_ENTRIES - 1]]
        return entry
