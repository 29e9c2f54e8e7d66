"""Draws the roles and the stages of a kernel against time."""

import itertools
from collections.abc import Sequence

from tegula._errors import SourceLine
from tegula._pictures.schedule import Event, Schedule
from tegula._pictures.svg import FAINT, MARGIN, Canvas, cite, pastel, width_of

_UNIT, _LANE, _GAP = 17, 22, 4
_KINDS = {
    "issue": (pastel(0.1, 0.66), "starts a load or gemm"),
    "load": (pastel(0.1, 0.86), "loading"),
    "full": (pastel(0.36, 0.88), "landed"),
    "use": (pastel(0.36, 0.7), "in use"),
    "gemm": (pastel(0.58, 0.74), "gemm"),
    "work": (pastel(0.76, 0.84), "other work"),
    "barrier": ("#55606e", "barrier"),
    "turn": ("#8e6bb8", "takes its turn"),
    "wait": ("#dfe3e8", "waits"),
}
_ENGINES = {"tma": "TMA", "cp_async": "cp.async", "threads": "plain loads"}

Lane = tuple[str, Sequence[Event]]


def _groups(schedule: Schedule) -> list[tuple[str, list[Lane]]]:
    groups = []
    for role in sorted((x for x in schedule.roles if x.events), key=lambda x: -x.first):
        kinds = {event.kind for event in role.events}
        is_producer = kinds <= {"issue", "wait", "barrier"} and not role.gemms
        lanes: list[Lane] = [("producer" if is_producer else "threads", role.events)]
        if role.gemms:
            lanes.append(("tensor cores", role.gemms))
        groups.append((f"Threads {role.first} to {role.stop - 1}", lanes))
    for channel in filter(lambda channel: channel.loads, schedule.channels.values()):
        what = ", ".join(f"'{name}'" for name in channel.buffers)
        what = what or f"The load of line {getattr(channel.loads[0].line, 'line', '?')}"
        slots = enumerate(schedule.slots_of(channel))
        heading = f"{what}, by {_ENGINES.get(channel.engine, channel.engine)}"
        heading = "The tile queue" if channel.is_tile_queue else heading
        groups.append((heading, [(f"stage {n}", events) for n, events in slots]))
    return groups


def _letter(number: int) -> str:
    return (_letter(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)


def _draw_key(canvas: Canvas, kinds: set[str]) -> None:
    x: float = MARGIN
    for colour, meaning in (entry for kind, entry in _KINDS.items() if kind in kinds):
        canvas.box(x, canvas.y, 12, 12, colour)
        canvas.text(x + 16, canvas.y + 6, meaning, 11)
        x += 30 + width_of(meaning, 11)
    canvas.y += 22


def draw(canvas: Canvas, schedule: Schedule) -> None:
    groups, end = _groups(schedule), schedule.end
    ending = "The kernel goes on past the right edge. " if schedule.horizon else ""
    canvas.line(f"{ending}Numbers count a buffer's loads. Lengths are not measured.", 11, FAINT)
    events = itertools.chain.from_iterable(lane for _, lanes in groups for _, lane in lanes)
    shown = [event for event in events if event.start < min(event.end, end)]
    _draw_key(canvas, {event.kind for event in shown})
    statements = {x.line for x in shown if x.line and x.kind in ("issue", "gemm", "work")}
    letters: dict[SourceLine | None, str] = {
        line: _letter(n) for n, line in enumerate(sorted(statements))
    }
    left = MARGIN + width_of("tensor cores", 11) + 16
    for heading, lanes in groups:
        canvas.y += 6
        canvas.line(heading)
        for name, lane in lanes:
            canvas.text(left - 8, canvas.y + _LANE / 2, name, 11, FAINT, "end")
            canvas.box(left, canvas.y, end * _UNIT, _LANE, "#f7f8fa")
            for event in lane:
                if (width := (min(event.end, end) - event.start) * _UNIT - 1) > 0:
                    _draw_event(canvas, event, left + event.start * _UNIT, width, letters)
            canvas.y += _LANE + _GAP
    canvas.y += 10
    for line, letter in letters.items():
        canvas.line(f"{letter}: {cite(line)}", 11)


def _draw_event(
    canvas: Canvas, event: Event, x: float, width: float, letters: dict[SourceLine | None, str]
) -> None:
    colour, meaning = _KINDS[event.kind]
    canvas.box(x, canvas.y, width, _LANE, colour, f"{meaning}: {cite(event.line)}")
    letter = letters.get(event.line, "") if event.kind in ("issue", "gemm", "work") else ""
    text = letter + ("" if event.number is None else str(event.number))
    canvas.label(x, canvas.y, width, _LANE, text if width_of(text, 10) <= width else letter, 10)
