"""Turns two compilers' records into tables."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping

from peer.records import Record

Records = Mapping[tuple[str, str], Record]


def _table(heading: str, rows: Iterable[Iterable[object]]) -> str:
    lines = [f"| {heading} |", "|---" * (heading.count("|") + 1) + "|"]
    return "\n".join(lines + ["| " + " | ".join(map(str, row)) + " |" for row in rows])


def short_name(case: str) -> str:
    name = re.sub(r"^(regression_|test_)(example_)?|_benchmark|\w+=", "", case.split("::")[-1])
    return name if len(name) <= 60 else name[:56] + "...]"


def tables(ours: Records, theirs: Records) -> str:
    """A benchmark counts if TileLang runs it. One that Tegula then fails is listed as a miss."""
    pairs, misses = defaultdict(list), []
    compiling: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for key, peer in sorted(theirs.items()):
        own = ours.get(key)
        if peer.microseconds and own and own.microseconds:
            speed = peer.microseconds / own.microseconds
            pairs[peer.library].append((speed, own.microseconds, peer.microseconds, peer.case))
            compiling[peer.library].append((own.compile_seconds, peer.compile_seconds))
        elif peer.microseconds:
            cause = own.cause.splitlines()[0] if own else "not run"
            misses.append((peer.library, f"`{short_name(peer.case)}`", cause.replace("|", r"\|")))
    summary, cases = [], []
    for library, rows in pairs.items():
        speeds = sorted(row[0] for row in rows)
        figures = statistics.geometric_mean(speeds), speeds[0], speeds[-1]
        seconds = (f"{sum(column):.0f}" for column in zip(*compiling[library], strict=True))
        summary.append((library, len(rows), *(f"{x:.2f}" for x in figures), *seconds))
        cases += [
            (library, f"`{short_name(case)}`", f"{mine:.1f}", f"{other:.1f}", f"{speed:.2f}")
            for speed, mine, other, case in sorted(rows)
        ]
    parts = [
        _table(
            "Library | Benchmarks | Speed, geometric mean | Least | Most"
            " | Tegula compiles, s | TileLang compiles, s",
            summary,
        ),
        _table("Library | Benchmark | Tegula, µs | TileLang, µs | Speed", cases),
    ]
    return "\n\n".join(parts + [_table("Library | Missed | Cause", misses)] * bool(misses))
