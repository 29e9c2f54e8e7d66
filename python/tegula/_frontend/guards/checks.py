"""Writes the guard for a list of reads: a function that repeats them, and compares the results.

For `config.sizes["m"]`, with the objects c0, c1, ... that the walk saw, it is:

    v0 = arguments["config"]
    if type(v0) is not c0: return False
    v1 = v0.sizes
    if type(v1) is not c1: return False
    v2 = item(v1, c2)
    if v2 is not c3 and not is_same(v2, c3): return False

It holds no argument, so any object that reads the same will do, and none is kept alive.
"""

import collections
import functools
import itertools
import keyword
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tegula._frontend.guards import probes, values
from tegula._frontend.guards.reads import Read, Reads
from tegula._frontend.guards.values import Sameness

#: Takes the static arguments of a call, by name.
Guard = Callable[[Mapping[str, Any]], bool]
#: Up to this many objects, comparing each pair is quicker than making a set.
_MOST_PAIRED = 5


def _is_equal(new: Any, old: Any) -> bool:
    return type(new) is type(old) and new == old and repr(new) == repr(old)


class _Writer:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self.constants: dict[str, Any] = {"is_same": values.is_same, "is_equal": _is_equal}
        #: How the guard names the value of each read.
        self._names: list[str] = []

    def _constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def _expression(self, read: Read) -> str:
        if read.probe is None:
            return f"arguments[{self._constant(read.owner)}]"
        assert isinstance(read.owner, int)
        owner, key = self._names[read.owner], next(iter(read.arguments), None)
        is_dict = type(self._reads.all[read.owner].value) is dict
        # The quick forms raise for what has gone, which fails the guard as it should.
        if read.value is not probes.MISSING:
            if read.probe is probes.attribute and _is_identifier(key):
                return f"{owner}.{key}"
            if read.probe is probes.variable:
                return f"{owner}.__closure__[{key}].cell_contents"
            if read.probe is probes.element or (read.probe is probes.item and is_dict):
                return f"{owner}[{self._constant(key)}]"
        elif read.probe is probes.item and is_dict:
            return f"{owner}.get({self._constant(key)}, {self._constant(probes.MISSING)})"
        arguments = ", ".join((owner, *map(self._constant, read.arguments)))
        return f"{self._constant(read.probe)}({arguments})"

    def _difference(self, position: int, read: Read) -> str:
        name, first = self._names[position], self._reads.positions.get(id(read.value), position)
        if read.sameness is Sameness.ALIKE and read.probe is not probes.tensor_contents:
            if first != position:
                return f"{name} is not {self._names[first]}"
            return f"type({name}) is not {self._constant(type(read.value))}"
        if values.belongs_to_a_trace(read.value):
            return f"type({name}) is not {self._constant(type(read.value))}"
        old = self._constant(read.value)
        if read.sameness is Sameness.IDENTICAL:
            return f"{name} is not {old}"
        test = "is_equal" if read.sameness is Sameness.EQUAL else "is_same"
        return f"{name} is not {old} and not {test}({name}, {old})"

    def _coincidences(self) -> Iterator[str]:
        """Objects that were distinct must stay so, for `is` and for the keys of a dict."""
        groups = collections.defaultdict(list)
        for position in self._reads.positions.values():
            value, sameness, *_ = self._reads.all[position]
            is_scaffold = type(value) in (tuple, types.MethodType) or self._reads.is_globals(
                position
            )
            if sameness is Sameness.ALIKE and not is_scaffold:
                is_function = isinstance(value, types.FunctionType)
                groups[id(value.__code__ if is_function else type(value))].append(position)
        for positions in groups.values():
            names = [self._names[position] for position in positions]
            if len(names) > _MOST_PAIRED:
                yield f"len(set(map(id, ({', '.join(names)})))) != {len(names)}"
            else:
                yield from map(" is ".join, itertools.combinations(names, 2))

    def lines(self) -> Iterator[str]:
        for position, read in enumerate(self._reads.all):
            if read.owner is None:
                self._names.append(self._constant(read.value))
                continue
            self._names.append(f"v{position}")
            yield f"v{position} = {self._expression(read)}"
            yield f"if {self._difference(position, read)}: return False"
        for coincidence in self._coincidences():
            yield f"if {coincidence}: return False"
        yield "return True"


def _is_identifier(name: Any) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


@functools.lru_cache(maxsize=256)
def _compile(body: str) -> types.CodeType:
    text = f"def guard(arguments):\n try:\n  {body}\n except Exception:\n  return False"
    return compile(text, "<tegula guard>", "exec")


def guard_for(reads: Reads) -> Guard:
    """It never holds if the reads are incomplete."""
    if not reads.is_complete:
        return lambda arguments: False
    writer = _Writer(reads)
    exec(_compile("\n  ".join(writer.lines())), writer.constants)
    # Its code is shared, but Python specialises a code object for one set of globals.
    guard = writer.constants.pop("guard")
    guard.__code__ = guard.__code__.replace()
    return guard
