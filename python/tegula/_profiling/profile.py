"""What `kernel.profile()` gives: measured cycles by role and line, as a table and as a trace."""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from tegula._errors import SourceLine
from tegula._support import files
from tegula._support.files import UserPath


class Span(NamedTuple):
    """A statement of the scheduled kernel. One line of source may have become several."""

    file: str
    line: int
    #: The first thread of its role, and the one after the last.
    threads: tuple[int, int]
    #: Empty if the statement works.
    waits_for: str
    #: What a warp of the role spends there in one block, on average.
    cycles: float


class Event(NamedTuple):
    """One run of a span in one warp. It starts so many cycles after the block's first event."""

    start: int
    cycles: int
    warp: int
    span: Span


class BlockTrace(NamedTuple):
    #: Its number in the launch, with x counting fastest.
    block: int
    #: Those of its busiest warp.
    cycles: int
    events: list[Event]
    #: Whether a warp filled its room for events. The cycles still count all that it did.
    is_cut_short: bool


@dataclasses.dataclass
class Row:
    """The cycles that a warp of one role spends on one line."""

    threads: tuple[int, int]
    file: str
    line: int
    working: float = 0.0
    #: By what is awaited.
    waiting: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def cycles(self) -> float:
        return self.working + sum(self.waiting.values())


@dataclasses.dataclass(repr=False)
class LaunchProfile:
    name: str
    spans: list[Span]
    blocks: list[BlockTrace]

    @property
    def rows(self) -> list[Row]:
        """By role, and then by line."""
        rows: dict[tuple[tuple[int, int], str, int], Row] = {}
        for file, line, threads, waits_for, cycles in filter(lambda x: x.cycles, self.spans):
            row = rows.setdefault((threads, file, line), Row(threads, file, line))
            if waits_for:
                row.waiting[waits_for] = row.waiting.get(waits_for, 0.0) + cycles
            else:
                row.working += cycles
        return [rows[key] for key in sorted(rows)]

    def _table(self) -> Iterator[str]:
        if not self.blocks:
            yield f"{self.name}: no block ran"
            return
        yield f"{self.name}: the mean of {len(self.blocks)} blocks"
        for (begin, end), members in itertools.groupby(self.rows, lambda row: row.threads):
            rows = list(members)
            total = sum(row.cycles for row in rows)
            yield f"  threads {begin} to {end - 1}: {total:,.0f} cycles"
            yield f"    {'share':>6} {'working':>11} {'waiting':>11}"
            for row in rows:
                place = SourceLine(row.file, row.line)
                cycles = f"{row.working:11,.0f} {sum(row.waiting.values()):11,.0f}"
                yield f"    {row.cycles / total:6.1%} {cycles}  {place}: {place.text}"
                if row.waiting:
                    waits = (f"{name} ({each:,.0f})" for name, each in row.waiting.items())
                    yield f"{'':36}waits for {', '.join(waits)}"

    def _trace_events(self, process: int) -> Iterator[dict[str, Any]]:
        block = max(self.blocks, key=lambda each: each.cycles)
        title = f"{self.name}, block {block.block}" + " (its start)" * block.is_cut_short
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}}
        for warp in sorted({event.warp for event in block.events}):
            track = {"pid": process, "tid": warp, "args": {"name": f"warp {warp}"}}
            yield {"ph": "M", "name": "thread_name", **track}
        for start, cycles, warp, span in block.events:
            place = SourceLine(span.file, span.line)
            yield {
                "ph": "X",
                "name": f"wait for {span.waits_for}"
                if span.waits_for
                else place.text or str(place),
                "cat": "waiting" if span.waits_for else "working",
                # The format counts microseconds, and a cycle is drawn as a nanosecond.
                "ts": start / 1000,
                "dur": cycles / 1000,
                "pid": process,
                "tid": warp,
                "args": {"line": str(place), "cycles": cycles},
            }


@dataclasses.dataclass(repr=False)
class Profile:
    """It prints as a table."""

    title: str
    launches: list[LaunchProfile]
    #: What the call would have returned.
    result: Any

    def __repr__(self) -> str:
        return "\n".join([self.title, *(line for each in self.launches for line in each._table())])

    def save_trace(self, path: UserPath) -> None:
        """Writes the slowest recorded block of each launch, for Perfetto or chrome://tracing."""
        ran = enumerate(launch for launch in self.launches if launch.blocks)
        events = [event for number, launch in ran for event in launch._trace_events(number)]
        files.write(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}))
