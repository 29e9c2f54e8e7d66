"""Draws a fragment by its threads, a shared buffer by its banks, and the conflicts of either."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tegula._pictures.buffers import Allocation, Ints
from tegula._pictures.svg import ALARM, FAINT, INK, MARGIN, Canvas, cite, pastel
from tegula._simulator.traffic import BANKS, WORD, Cost

_MOST_ROWS, _MOST_COLUMNS = 16, 16
_MOST_SHARED_ROWS, _MOST_SHARED_COLUMNS = 32, 40
_LEFT = MARGIN + 30
_GOLDEN_RATIO = 0.381966
_WARM = "#f3b3b3"


def _as_matrix(values: Ints, wrap: int) -> Ints:
    """A vector is wrapped, and padded with -1. Leading dimensions count as further rows."""
    if values.ndim >= 2 and values.shape[-1] > 1:
        return values.reshape(-1, values.shape[-1])
    wrap = min(wrap, values.size)
    return np.pad(values.ravel(), (0, -values.size % wrap), constant_values=-1).reshape(-1, wrap)


def _row_step(buffer: Allocation, matrix: Ints) -> int:
    """The rows of a wrapped vector are named by their first element."""
    return 1 if len(buffer.shape) >= 2 and buffer.shape[-1] > 1 else matrix.shape[1]


def _axes(
    canvas: Canvas, rows: Sequence[int], columns: Sequence[int], width: float, height: float
) -> None:
    for n, column in enumerate(columns):
        canvas.text(_LEFT + (n + 0.5) * width, canvas.y + 5, str(column), 9, FAINT, "middle")
    canvas.y += 14
    for n, row in enumerate(rows):
        canvas.text(_LEFT - 5, canvas.y + (n + 0.5) * height, str(row), 9, FAINT, "end")


def _extent(shown: Sequence[int], whole: Sequence[int]) -> str:
    return "All of it" if tuple(shown) == tuple(whole) else "The first rows and columns"


def owners_of(buffer: Allocation) -> tuple[Ints, Ints, int]:
    """For each element, the first thread that holds it and its register; and how many hold one."""
    registers, threads = buffer.contributions("registers"), buffer.contributions("threads")
    places = (threads[:, None] + registers).reshape(len(threads) * len(registers), -1)
    held = np.flatnonzero((places < buffer.shape).all(axis=1))
    strides = [math.prod(buffer.shape[dim + 1 :]) for dim in range(len(buffer.shape))]
    _, first, counts = np.unique(places[held] @ strides, return_index=True, return_counts=True)
    thread, register = np.divmod(held[first].reshape(buffer.shape), len(registers))
    return thread, register, int(counts.max())


def _warp_colour(warp: int, lightness: float = 0.82) -> str:
    return pastel(0.58 + warp * _GOLDEN_RATIO, lightness)


def _runs(values: Ints) -> list[tuple[int, int]]:
    """The start and length of each stretch of equal entries, or rows."""
    changes = (values[1:] != values[:-1]).reshape(len(values) - 1, values[0].size).any(axis=1)
    edges = [0, *(np.flatnonzero(changes) + 1).tolist(), len(values)]
    return [(start, stop - start) for start, stop in itertools.pairwise(edges)]


def _draw_warps(canvas: Canvas, warps: Ints) -> None:
    canvas.line("The whole tile, by warp; the frame is the part above", 11, FAINT)
    rows, columns = warps.shape
    width, height = min(704 / columns, 16), min(256 / rows, 16)
    for row, tall in _runs(warps):
        for column, wide in _runs(warps[row]):
            if (warp := int(warps[row, column])) >= 0:
                place = _LEFT + column * width, canvas.y + row * height, wide * width, tall * height
                canvas.box(*place, _warp_colour(warp), f"warp {warp}")
                canvas.label(*place, f"warp {warp}", 10)
    frame = min(columns, _MOST_COLUMNS) * width, min(rows, _MOST_ROWS) * height
    canvas.box(_LEFT, canvas.y, *frame, "none", stroke=INK)
    canvas.y += rows * height + 16


def draw_fragment(canvas: Canvas, buffer: Allocation, warp_size: int) -> None:
    thread, register, copies = owners_of(buffer)
    threads, registers = (len(buffer.contributions(part)) for part in ("threads", "registers"))
    shared = f"; {copies} threads hold each, and the first is shown" if copies > 1 else ""
    canvas.line(f"{threads} threads with {registers} elements each{shared}")
    thread, register = _as_matrix(thread, _MOST_COLUMNS), _as_matrix(register, _MOST_COLUMNS)
    corner = thread[:_MOST_ROWS, :_MOST_COLUMNS]
    canvas.line(f"{_extent(corner.shape, thread.shape)}, as thread:register", 11, FAINT)
    width, height, step = 44, 20, _row_step(buffer, thread)
    _axes(canvas, range(0, len(corner) * step, step), range(corner.shape[1]), width, height)
    for (row, column), owner in np.ndenumerate(corner):
        if owner >= 0:
            place = _LEFT + column * width, canvas.y + row * height, width, height
            shade = 0.68 if owner % warp_size == 0 else 0.82 + 0.08 * (owner % 2)
            canvas.box(*place, _warp_colour(int(owner) // warp_size, shade), stroke="white")
            canvas.label(*place, f"{owner}:{register[row, column]}", 10)
    canvas.y += len(corner) * height + 16
    if corner.shape != thread.shape:
        _draw_warps(canvas, thread // warp_size)


def _bank_colour(bank: int) -> str:
    """The four banks of a 16-byte chunk look alike."""
    return pastel(bank // 4 / 8, 0.78 + 0.035 * (bank % 4))


def draw_shared(canvas: Canvas, buffer: Allocation, costs: Sequence[Cost]) -> None:
    order = f"swizzled in atoms of {buffer.swizzle} bytes" if buffer.swizzle else "row-major"
    slots = f", the first of {buffer.slots} slots" if buffer.slots > 1 else ""
    canvas.line(f"{order.capitalize()}, at byte {buffer.offset}{slots}")
    per_cell = max(1, WORD // buffer.element_bytes)
    elements = _as_matrix(buffer.byte_offsets(), BANKS * per_cell)
    cells = elements[:, ::per_cell]
    is_narrow = cells.shape[1] <= _MOST_SHARED_COLUMNS
    corner = cells[:_MOST_SHARED_ROWS, : _MOST_SHARED_COLUMNS if is_narrow else BANKS]
    each = f"{per_cell} elements" if per_cell > 1 else "element"
    canvas.line(f"{_extent(corner.shape, cells.shape)}, with the bank of each {each}", 11, FAINT)
    worst = max(costs, key=lambda cost: cost.depth, default=None)
    framed = set(worst.words.tolist()) if worst and worst.depth > 1 else set()
    words = np.where(corner >= 0, (buffer.offset + corner) // WORD, -1)
    if framed.intersection(words.ravel().tolist()):
        canvas.line("Framed: what the worst request below asks for at once", 11, ALARM)
    width, height, step = 22, 15, _row_step(buffer, elements)
    columns = range(0, corner.shape[1] * per_cell, per_cell)
    _axes(canvas, range(0, len(corner) * step, step), columns, width, height)
    for (row, column), word in np.ndenumerate(words):
        if word >= 0:
            x, y, bank = _LEFT + column * width, canvas.y + row * height, int(word) % BANKS
            frame = {"stroke": ALARM, "stroke_width": "1.5"} if word in framed else {}
            canvas.box(x + 0.5, y + 0.5, width - 1, height - 1, _bank_colour(bank), **frame)
            canvas.label(x, y, width, height, str(bank), 9)
    canvas.y += len(corner) * height + 16


def draw_costs(canvas: Canvas, costs: Sequence[Cost]) -> None:
    if not costs:
        canvas.line("No bank conflicts: no thread loads or stores shared memory for it", 11, FAINT)
        return
    canvas.line("Accesses, with the words that the worst request needs from each bank", 11, FAINT)
    width, height = 22, 15
    for cost in costs:
        canvas.line(cite(cost.line), 11)
        canvas.line(cost.describe(), 11, ALARM if cost.total > cost.least else INK)
        for bank, depth in enumerate(np.bincount(cost.words % BANKS, minlength=BANKS)):
            place = _LEFT + bank * width, canvas.y, width - 1, height
            fill = _WARM if depth > 1 else "#cfe8d2" if depth else "#eef0f3"
            canvas.box(*place, fill, f"bank {bank}")
            canvas.label(*place, str(depth or ""), 9)
        canvas.y += height + 12
