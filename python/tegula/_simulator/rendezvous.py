"""The barriers at which threads meet, from one instruction or from several."""

import collections
from collections.abc import Callable

import numpy as np

from tegula._simulator.clocks import GENERIC, Clocks
from tegula._simulator.faults import Fault, Site
from tegula._simulator.lanes import WARP, Array, Lanes


class Barriers:
    def __init__(self, clocks: Clocks, order: Callable[[Lanes], None]) -> None:
        self._clocks, self._order, width = clocks, order, clocks.width
        #: The threads that wait at each named barrier, and for each member mask of a warp barrier.
        self._arrived: dict[int, Array] = collections.defaultdict(lambda: np.zeros(width, bool))
        self._in_warp: dict[int, Array] = collections.defaultdict(lambda: np.zeros(width, bool))
        #: Those that have been counted at each named barrier and gone on, and what they knew then.
        self._signals: dict[int, list[tuple[Lanes, Array]]] = collections.defaultdict(list)
        #: For how many threads each named barrier waits, and the place that said so.
        self._expected: dict[int, tuple[int, Site]] = {}
        #: Who last met at each named barrier, and when.
        self._previous: dict[int, tuple[Lanes, int]] = {}
        #: The threads that may leave their barrier.
        self.released = np.zeros(width, bool)
        #: How many barriers each thread has passed.
        self.passed = np.zeros(width, np.int64)

    def _counted(self, number: int) -> Lanes:
        masks = [self._arrived[number], *(lanes.mask for lanes, _ in self._signals[number])]
        return Lanes.of(np.any(masks, axis=0))

    def _count(self, number: int) -> int:
        """A named barrier counts whole warps."""
        return WARP * len(self._counted(number).warps)

    def state(self, number: int) -> str:
        return (
            f"barrier {number}, with {self._count(number)} of {self._expected[number][0]} threads"
        )

    def arrive(self, site: Site, number: int, expected: int, lanes: Lanes, waits: bool) -> bool:
        """Returns whether the barrier opens. Threads that are already waiting change nothing."""
        arrived = self._arrived[number]
        new = lanes.where(~self.released & ~arrived)
        if not new.count:
            return False
        promised, other = self._expected.setdefault(number, (expected, site))
        if promised != expected:
            raise Fault(
                f"wrong arrival count: barrier {number} is for {expected} threads here, while "
                f"{self._counted(number)} wait at it for {promised}",
                (other, "they wait here"),
            )
        self._check_reuse(number, expected, new)
        if (again := new.where(self._counted(number).mask)).count:
            raise Fault(
                f"wrong arrival count: {again} reach barrier {number} twice before it opens"
            )
        if waits:
            arrived |= new.mask
        else:
            self._clocks.tick(site)
            self._signals[number].append((new, self._clocks.release(new)))
        present = self._counted(number)
        count = self._count(number)
        if count > expected:
            raise Fault(
                f"wrong arrival count: barrier {number} is for {expected} threads, and is reached "
                f"by {present}"
            )
        if count < expected:
            return False
        self._previous[number] = present, self._clocks.tick(site)
        del self._expected[number]
        waiting, signals = Lanes.of(arrived.copy()), self._signals.pop(number, [])
        arrived[:] = False
        if waiting.count:
            for _, knowledge in signals:
                self._clocks.acquire(waiting, knowledge)
            self._open(waiting)
        return True

    def _check_reuse(self, number: int, expected: int, lanes: Lanes) -> None:
        """The hardware pairs whichever warps come first."""
        members, time = self._previous.get(number, (lanes, 0))
        strangers = lanes.without(members)
        if not strangers.count or expected == members.count == WARP:
            return
        # A warp arrives as one, so any of its lanes can vouch for it.
        knows = strangers.where(self._clocks.table[:, GENERIC, members.threads[0]] >= time)
        if len(knows.warps) < len(strangers.warps):
            raise Fault(
                f"race: nothing keeps {strangers} from reaching barrier {number} while {members} "
                "use it; give the two uses different numbers",
                (self._clocks.site_at(time), "the other use is here"),
            )

    def arrive_in_warp(self, members: int, lanes: Lanes, live: Lanes) -> bool:
        """Returns whether any warp's barrier opens. Threads that have exited are not awaited."""
        arrived = self._in_warp[members]
        arrived |= lanes.mask & ~self.released
        is_member = members >> np.arange(WARP) & 1 != 0
        is_absent = (live.mask & ~arrived).reshape(-1, WARP) & is_member
        complete = Lanes.of(arrived & ~is_absent.any(axis=1).repeat(WARP))
        arrived[complete.index] = False
        for warp in complete.by_warp():
            self._open(warp)
        return complete.count > 0

    def _open(self, lanes: Lanes) -> None:
        self._order(lanes)
        self.released |= lanes.mask
        self.passed += lanes.mask
