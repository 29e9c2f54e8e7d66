"""What tuning shows: a progress bar, and a table of the trials."""

import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

_BAR_CELLS = 24
#: A log gets whole lines, and few of them.
_SECONDS_BETWEEN_LINES = 5.0


class Trial(NamedTuple):
    """How one configuration did."""

    config: dict[str, Any]
    #: In milliseconds, or None if it failed.
    latency: float | None
    error: str | None


class Progress:
    """One stage of a tuning."""

    def __init__(
        self, label: str, total: int, setting: bool | Callable[[int, int], object]
    ) -> None:
        self._label, self._total, self._setting, self._done = label, total, setting, 0
        self._is_live = "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())
        self._last_line = time.monotonic()
        self._draw()

    def advance(self) -> None:
        self._done += 1
        if callable(self._setting):
            self._setting(self._done, self._total)
        self._draw()

    def _draw(self) -> None:
        if not self._setting or callable(self._setting):
            return
        filled = _BAR_CELLS * self._done // self._total
        text = f"{self._label} [{'#' * filled:<{_BAR_CELLS}}] {self._done}/{self._total}"
        if self._is_live:
            print(f"\r{text}", end="\n" * (self._done == self._total), file=sys.stderr, flush=True)
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            print(text, file=sys.stderr)


def spell(config: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in config.items())


def table(title: str, trials: Sequence[Trial], ref_latency: float | None = None) -> str:
    """The fastest first, and the failures last."""
    names = list(dict.fromkeys(name for trial in trials for name in trial.config))
    rows, notes = [[*names, "ms"]], [""]
    for trial in sorted(trials, key=lambda x: math.inf if x.latency is None else x.latency):
        cells = [str(trial.config.get(name, "")) for name in names]
        rows.append([*cells, "failed" if trial.latency is None else f"{trial.latency:.4f}"])
        notes.append((trial.error or "").partition("\n")[0])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([*map(str.rjust, row, widths), note]).rstrip()
        for row, note in zip(rows, notes, strict=True)
    ]
    footer = [] if ref_latency is None else [f"the reference takes {ref_latency:.4f} ms"]
    return "\n".join([title, *lines, *footer])
