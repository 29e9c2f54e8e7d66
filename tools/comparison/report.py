"""Says how the outcomes of one program differ."""

import difflib
import enum
import json
from collections.abc import Iterator

from comparison.assembly import Opcodes, without_numbering
from comparison.builds import Outcome
from comparison.measures import Assembler, AssemblerError, Kernel, Measures, measure

#: A rise in one of these makes a kernel worse.
_COSTS = ("registers", "spilled bytes", "notes of ptxas", "shared bytes", "main loops")


class Verdict(enum.StrEnum):
    IDENTICAL = "identical"
    DIFFERENT = "different"
    WORSE = "worse"
    NEITHER = "compiled by neither"


def _texts(kernels: list[Kernel]) -> dict[str, str]:
    return {
        "code": "".join(kernel.code for kernel in kernels),
        "launch plan": json.dumps([each.launches for each in kernels], indent=1, sort_keys=True),
        # Each build has its own copy of the program.
        "flags of ptxas": "\n".join(flag for kernel in kernels for flag in kernel.ptxas[1:]),
    }


def _diff(part: str, old: str, new: str) -> Iterator[str]:
    if without_numbering(old) != without_numbering(new):
        old, new = without_numbering(old), without_numbering(new)
    titles = f"old {part}", f"new {part}"
    return difflib.unified_diff(old.splitlines(), new.splitlines(), *titles, lineterm="")


def _changes(old: Opcodes, new: Opcodes) -> str:
    changed = (opcode for opcode in sorted(old | new) if old[opcode] != new[opcode])
    return ", ".join(f"{new[opcode] - old[opcode]:+} {opcode}" for opcode in changed)


def _describe(old: Measures, new: Measures) -> Iterator[str]:
    figures = (
        f"{what} {before}" + f" -> {new.figures[what]}" * (new.figures[what] != before)
        for what, before in old.figures.items()
        if before or new.figures[what]
    )
    yield f"{new.name}: {', '.join(figures)}"
    if changes := _changes(old.counts.main_loops, new.counts.main_loops):
        yield f"  in main loops: {changes}"
    if changes := _changes(old.counts.load_loops, new.counts.load_loops):
        yield f"  in load loops: {changes}"


def _first_line(error: object) -> str:
    return str(error).partition("\n")[0]


def compare(
    old: Outcome, new: Outcome, assembler: Assembler | None, shows_diff: bool = False
) -> tuple[Verdict, list[str]]:
    if old.error and new.error:
        return Verdict.NEITHER, [_first_line(new.error)]
    if new.error:
        return Verdict.WORSE, [f"only the old build compiles it: {_first_line(new.error)}"]
    if old.error:
        return Verdict.DIFFERENT, [f"only the new build compiles it: {_first_line(old.error)}"]
    before, after = _texts(old.kernels), _texts(new.kernels)
    parts = [part for part in before if before[part] != after[part]]
    if not parts:
        return Verdict.IDENTICAL, []
    lines = [f"changed: {', '.join(parts)}"]
    try:
        was, now = (
            [launch for kernel in outcome.kernels for launch in measure(kernel, assembler)]
            for outcome in (old, new)
        )
    except AssemblerError as error:
        return Verdict.WORSE, [*lines, _first_line(error)]
    is_worse = len(now) > len(was)
    if len(now) != len(was):
        lines.append(f"launches {len(was)} -> {len(now)}")
    for first, second in zip(was, now, strict=False):
        lines += _describe(first, second)
        is_worse |= any(second.figures.get(x, 0) > first.figures.get(x, 0) for x in _COSTS)
    if shows_diff:
        lines += [line for part in parts for line in _diff(part, before[part], after[part])]
    return Verdict.WORSE if is_worse else Verdict.DIFFERENT, lines
