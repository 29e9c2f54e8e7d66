"""Counts bank conflicts and uncoalesced accesses for each source line."""

import dataclasses

import numpy as np

from tegula._errors import SourceLine
from tegula._simulator.chips import NVIDIA, Chip
from tegula._simulator.faults import Site
from tegula._simulator.lanes import Array
from tegula._simulator.memory import SHARED_BASE, Span

BANKS, WORD, _SECTOR = 32, 4, 32
#: AMD serves a 16-byte read by fours of lanes. For each number of banks, this has the team of each
#: four in half a wave.
_TEAMS_OF_WIDE_READS = {32: (0, 1, 2, 3, 1, 0, 3, 2), 64: (0, 1, 1, 0, 1, 0, 0, 1)}


def _distinct(teams: Array, items: Array) -> tuple[Array, Array]:
    return np.divmod(np.unique(teams << 40 | items), 1 << 40)


def _teams(threads: Array, size: int, banks: int, chip: Chip, is_read: bool) -> Array:
    if is_read and size == 4 * WORD and chip.is_amd:
        return threads // 32 * 4 + np.take(
            _TEAMS_OF_WIDE_READS[chip.shared_banks], threads % 32 // 4
        )
    return threads // (banks * WORD // max(size, WORD))


def _passes(span: Span, teams: Array, banks: int) -> tuple[int, int, Array]:
    """The banks serve one team of a warp's lanes at a time, with one word each.

    The last result is the words of the team that takes longest, counted from the block's first.
    """
    # The words of a wide access are in consecutive banks, so its first stands for them all.
    teams, words = _distinct(teams, span.offsets // WORD)
    load = np.bincount(teams * banks + words % banks, minlength=(teams[-1] + 1) * banks)
    depths = load.reshape(-1, banks).max(axis=1)
    worst = words[teams == depths.argmax(), None] + np.arange(-(-span.size // WORD))
    return int(depths.sum()), int(np.count_nonzero(depths)), worst.ravel() - SHARED_BASE // WORD


def _sectors(span: Span, threads: Array, chip: Chip) -> tuple[int, int]:
    warps, offsets = _distinct(threads // chip.warp_size, span.offsets)
    needed = -(-np.bincount(warps) * span.size // _SECTOR)
    return len(_distinct(warps, offsets // _SECTOR)[0]), int(needed.sum())


@dataclasses.dataclass
class Cost:
    """What the accesses of one kind on one line cost, and the least that they could have."""

    line: SourceLine
    buffer: str
    space: str
    instruction: str
    chip: Chip = NVIDIA
    total: int = 0
    least: int = 0
    #: The words of the first of the worst requests to shared memory, and its most in one bank.
    words: Array = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    depth: int = 0

    @property
    def banks(self) -> int:
        """A chip that has more than the usual number uses them only for reads."""
        return self.chip.shared_banks if self.instruction == "load" else BANKS

    def describe(self) -> str:
        is_wasteful = self.total > self.least
        if self.space == "shared":
            verdict = "bank conflicts" if is_wasteful else "no bank conflicts"
            # To AMD, a wavefront is a wave.
            unit = "passes" if self.chip.is_amd else "wavefronts"
        else:
            verdict, unit = "uncoalesced" if is_wasteful else "coalesced", "sectors"
        excess = f" where {self.least} would do" if is_wasteful else ""
        return f"{self.buffer}, {self.instruction}: {verdict}, {self.total} {unit}{excess}"


class Traffic:
    def __init__(self) -> None:
        self._costs: dict[tuple[SourceLine, str, str, str], Cost] = {}
        #: The simulation says which it runs.
        self.chip = NVIDIA

    def record(self, site: Site, span: Span, threads: Array) -> None:
        space = span.storage.space
        if space == "local" or not site.line:
            return
        key = site.line, span.storage.name or site.buffer, space, site.instruction
        cost = self._costs.setdefault(key, Cost(*key, self.chip))
        if space == "shared":
            teams = _teams(threads, span.size, cost.banks, self.chip, site.instruction == "load")
            total, least, words = _passes(span, teams, cost.banks)
            if (depth := int(np.bincount(words % cost.banks).max())) > cost.depth:
                cost.words, cost.depth = words, depth
        else:
            total, least = _sectors(span, threads, self.chip)
        cost.total += total
        cost.least += least

    def costs(self) -> list[Cost]:
        return [self._costs[key] for key in sorted(self._costs)]

    def describe(self) -> list[str]:
        text, previous = [], None
        for cost in self.costs():
            if cost.line != previous:
                text.append(f"{cost.line}: {cost.line.text}")
            previous = cost.line
            text.append(f"    {cost.describe()}")
        return text
