"""The outcome of a tuning, kept in the cache."""

from typing import Any, NamedTuple

from tegula._compiler import cache
from tegula._version import __version__
from tegula.autotuner._identity import digest
from tegula.autotuner._trial import Outcome

_VERSION = 1


class Record(NamedTuple):
    #: One for each configuration, in their order.
    outcomes: list[Outcome]
    ref_latency: float | None
    #: The digest of the fastest one's traced program.
    winner: str = ""

    @property
    def best(self) -> int | None:
        timed = [(x.latency, n) for n, x in enumerate(self.outcomes) if x.latency is not None]
        return min(timed)[1] if timed else None


def key_of(*parts: Any) -> str:
    return digest(("tuning", __version__, parts))


def load(key: str) -> Record | None:
    entry = cache.load(key) if cache.is_enabled() else None
    if entry is None or entry[0]["version"] != _VERSION:
        return None
    stored = entry[0]
    outcomes = [Outcome(**outcome) for outcome in stored["outcomes"]]
    return Record(outcomes, stored["ref_latency"], stored["winner"])


def store(key: str, title: str, record: Record) -> None:
    if cache.is_enabled():
        outcomes = [{"latency": x.latency, "error": x.error} for x in record.outcomes]
        fields = record._asdict() | {"outcomes": outcomes}
        cache.store(key, {"title": title, "version": _VERSION, **fields})
