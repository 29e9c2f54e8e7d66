"""Keeps a trace's effects on Python's objects to what plain Python would have had.

Two things could spoil that. A function may be traced several times, so what an abandoned attempt
did is undone, and the items that it took from iterators are given again. And the body of a
run-time loop or branch is traced once however often it runs, so it may change nothing that counts.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from tegula._errors import CompileError, SourceLine
from tegula._frontend.guards import values
from tegula._frontend.guards.reads import Reads
from tegula._frontend.snapshots import Place, Snapshot, changed, parts_of, places_of, snapshot
from tegula._ir.trace import active_trace, refuse

#: The name by which a rewritten function knows the module `hooks`.
HOOKS = "_tegula_"
#: Held by a trace that may have to undo changes, since it cannot tell another's from its own.
_UNDOING = threading.RLock()


def refuse_change(what: str) -> CompileError:
    return refuse(
        f"{what} is changed once, while the kernel is built, so it cannot be changed in a "
        "run-time loop or branch; use a buffer"
    )


def untainted(value: Any) -> Any:
    """Refuses an iterator of which a run-time condition has decided how much is left."""
    trace = active_trace()
    if trace is not None and id(value) in trace.python_state.tainted:
        raise refuse(
            "a run-time condition has decided how many items this iterator has left; make it a "
            "list, and keep an index"
        )
    return value


def variables_in_reach() -> Mapping[str, Any]:
    """Those of the innermost rewritten function."""
    frame: Any = sys._getframe(1)
    while frame and HOOKS not in frame.f_code.co_freevars:
        frame = frame.f_back
    return frame.f_locals if frame else {}


class Replay:
    """Stands for an iterator while a function is traced, and can go back to its start."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self.iterator, self.position = iterator, 0
        self._items: list[Any] = []

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        trace = active_trace()
        if trace is not None and trace.scope.kind not in ("host", "kernel"):
            raise refuse_change(f"a Python {type(self.iterator).__name__}")
        if self.position == len(self._items):
            self._items.append(next(self.iterator))
        self.position += 1
        return self._items[self.position - 1]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.iterator, name)


#: By the id of the iterator. All the traces for one call share them.
Replays = dict[int, Replay]


def _replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    if type(value) is not tuple:
        return replace(value)
    parts = tuple(_replaced(part, replace) for part in value)
    return value if values.is_same(parts, value) else parts


def _without_replay(value: Any) -> Any:
    return value.iterator if type(value) is Replay else value


class PythonState:
    """The objects that a function can reach and that exist before it is traced."""

    def __init__(
        self,
        walk: Callable[[Mapping[str, Any]], Reads],
        statics: Mapping[str, Any],
        replays: Replays | None,
        line: SourceLine,
    ) -> None:
        """`walk` gives the reads for some static arguments. `line` is the function's first."""
        self._walk, self._line = walk, line
        self._replays: Replays = {} if replays is None else replays
        #: The static arguments to trace with.
        self.statics = {name: _replaced(x, self._replay) for name, x in statics.items()}
        #: The changes under run-time control, while it is open whether they matter.
        self._doubts: dict[Place, CompileError] = {}
        self._on_change: Callable[[Place, Any], None] = self._undo_for_now

    def _replay(self, value: Any) -> Any:
        if not values.is_opaque_iterator(value):
            return value
        return self._replays.setdefault(id(value), Replay(value))

    def _survey(self) -> None:
        self.reads = self._walk(self.statics)
        self._latest = snapshot(places_of(self.reads))

    @staticmethod
    def _replace_in(places: Snapshot, replace: Callable[[Any], Any]) -> bool:
        found = False
        for place in places:
            if place.set and (new := _replaced(old := place.get(), replace)) is not old:
                place.set(new)
                found = True
        return found

    @contextlib.contextmanager
    def entered(self) -> Iterator[Self]:
        self._survey()
        with _UNDOING if self._latest else contextlib.nullcontext():
            holders = dict(self._latest)
            if self._replace_in(holders, self._replay):
                self._survey()
            self._start = snapshot(self._latest)
            self.rewind()
            try:
                yield self
            finally:
                if self._replays:
                    self._replace_in(holders, _without_replay)

    def rewind(self) -> None:
        """Undoes what tracing has done so far."""
        self.tainted: dict[int, Any] = {}
        for replay in self._replays.values():
            replay.position = 0
        for place in changed(self._start):
            if place.set is None:
                message = (
                    f"this function must be traced again, but {place.describe()} cannot give its "
                    "items twice; make it a list"
                )
                raise CompileError(self._line.annotate(message))
            place.set(self._start[place])

    def taint(self, iterator: Any) -> None:
        """Notes that a trace has taken items from it which a run might not."""
        if isinstance(iterator, Iterator) and id(iterator) not in self.tainted:
            self.tainted[id(iterator)] = iterator
            for part in () if type(iterator) is Replay else parts_of(iterator):
                self.taint(part)

    def now(self) -> Snapshot:
        """What a function has put into an object since the last time may lead to further ones."""
        if changed(self._latest):
            self._survey()
        return self._latest

    def notice_changes(self, before: Snapshot) -> None:
        """At the end of a run-time loop or branch."""
        for place in changed(before):
            self._on_change(place, before[place])

    def _undo_for_now(self, place: Place, before: Any) -> None:
        self._doubts.setdefault(place, refuse_change(place.describe()))
        if place.set is None:
            raise self._doubts[place]
        place.set(before)

    @staticmethod
    def _refuse(place: Place, before: Any) -> None:
        raise refuse_change(place.describe())

    def refuse_changes(self) -> None:
        """For a trace that cannot be repeated to find out whether a change is harmless."""
        self._on_change = self._refuse

    def checked(self, trace: Callable[[], Any]) -> Any:
        """The result of `trace`, unless it depends on a change under run-time control.

        Such a change is harmless if it fills a cache. Then the program is the same whether it is
        never made or has been made already, and in the second case it is not made again.
        """
        try:
            never_made = trace()
        except Exception:
            if not self._doubts:
                raise
            never_made = None
        if not self._doubts:
            return never_made
        doubt = next(iter(self._doubts.values()))
        made: list[Place] = []
        self.rewind()
        self._on_change = lambda place, before: made.append(place)
        with contextlib.suppress(Exception):
            trace()
            filled, original = snapshot(made), self._start
            self.rewind()
            for place, value in filled.items():
                assert place.set is not None
                place.set(value)
            self._start, self._on_change = snapshot(original), self._refuse
            try:
                if str(already_made := trace()) == str(never_made):
                    return already_made
            finally:
                self._start = original
        self.rewind()
        raise doubt


class Watch:
    """Notices what a run-time loop or branch changes, by whatever route."""

    def __init__(self, state: PythonState, variables: Mapping[str, Any]) -> None:
        self._state, self._outer = state, state.now()
        self._inner = snapshot(places_of(state.reads.extended(variables)))

    def check_unchanged(self) -> None:
        for place in changed(self._inner):
            raise refuse_change(place.describe())
        self._state.notice_changes(self._outer)
