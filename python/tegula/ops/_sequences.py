"""Tensors of [batch, heads, length, width], and the part of them that a block works on.

Packed sequences lie end to end in a batch of one, between offsets.
"""

from typing import Any, NamedTuple

import torch

import tegula.language as T
from tegula.ops._operands import dense


class Tiling(NamedTuple):
    queries: int
    keys: int
    stages: int
    threads: int
    #: Scores this many keys apart lie in one thread, where that is known.
    period: int | None = None

    def __str__(self) -> str:
        return f"{self.queries}x{self.keys}, {self.stages} stages, {self.threads} threads"


class Span(NamedTuple):
    """The rows of one sequence."""

    start: Any
    length: Any
    has_neighbours: bool

    def rows(self, first: Any, count: int) -> slice:
        """A tile that may run on into the next sequence."""
        return slice(self.start + first, self.start + first + count)

    def own_rows(self, first: Any, count: int) -> slice:
        if not self.has_neighbours:
            return self.rows(first, count)
        return slice(self.start + first, self.start + T.min(first + count, self.length))


class Band(NamedTuple):
    """The keys that each query may see. The last query stands at the place of the last key."""

    queries: Any
    keys: Any
    causal: bool
    #: A key is seen only from fewer places away than this.
    window: Any = None

    def _later(self, query: Any) -> Any:
        """How many keys stand after the query's place."""
        return self.queries - 1 - query

    def first_key(self, query: Any) -> Any:
        if self.window is None:
            return 0
        return T.max(T.max(self.keys - self._later(query), 0) - self.window, 0)

    def keys_end(self, query: Any) -> Any:
        if self.causal:
            return self.keys - T.max(self._later(query), 0)
        if self.window is None:
            return self.keys
        return self.keys - T.max(T.max(self._later(query), 0) - self.window + 1, 0)

    def first_query(self, key: Any) -> Any:
        """The first that sees a key."""
        return Band(self.keys, self.queries, False, 1 if self.causal else self.window).first_key(
            key
        )

    def queries_end(self, key: Any) -> Any:
        return Band(self.keys, self.queries, False, self.window).keys_end(key)


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def flat(x: torch.Tensor) -> torch.Tensor:
    """For rows of any length, whose pitch would call for a second variant of a kernel."""
    return dense(x).view(-1)


def columns_of(tile: Any) -> slice:
    """As wide as the tile. A tensor's own `:` would not pair with it if that is one wide."""
    return slice(0, tile.shape[1])


def empty_heads(like: torch.Tensor, width: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Keeps the order in memory of heads and positions, so that transposing back is free."""
    batch, heads, length, _ = like.shape
    if like.stride(1) < like.stride(2):
        return like.new_empty(batch, length, heads, width, dtype=dtype).transpose(1, 2)
    return like.new_empty(batch, heads, length, width, dtype=dtype)


def count_tiles(length: Any, offsets: Any, rows: int, is_packed: bool) -> Any:
    """Allows each packed sequence a partial tile, so that the host need not read the offsets."""
    return length // rows + offsets.shape[0] - 1 if is_packed else T.ceildiv(length, rows)


def first_tile(offsets: Any, sequence: Any, rows: int, is_packed: bool) -> Any:
    return offsets[sequence] // rows + sequence if is_packed else 0


def span_of(offsets: Any, sequence: Any, length: Any, is_packed: bool) -> Span:
    if not is_packed:
        return Span(0, length, has_neighbours=False)
    start = T.clamp(offsets[sequence], 0, length)
    return Span(start, T.clamp(offsets[sequence + 1], start, length) - start, has_neighbours=True)


@T.macro
def locate(offsets: Any, tile: Any, rows: int, is_packed: bool) -> tuple[Any, Any]:
    """The sequence that a tile belongs to, and its first row there. That may be past the end."""
    if not is_packed:
        return 0, T.max(tile * rows, 0)
    sequence, past = T.int32(0), offsets.shape[0] - 1
    while sequence + 1 < past:
        middle = (sequence + past) // 2
        if first_tile(offsets, middle, rows, is_packed) <= tile:
            sequence = middle
        else:
            past = middle
    number = tile - first_tile(offsets, sequence, rows, is_packed)
    # The tiles before the first offset are given a row that no sequence has.
    return T.int32(sequence), T.int32(number * rows if number >= 0 else offsets[sequence + 1])


def split_block(block: Any, batch: Any, heads: Any, tiles: Any, causal: bool) -> tuple[Any, ...]:
    """A block's batch entry, head and tile.

    Causal tiles differ in cost, so a few heads, whose keys share L2, go through theirs together.
    Started from the costly end, that leaves only cheap tiles for the last wave.
    """
    together = 8 if causal else 1
    first, within = block // (together * tiles) * together, block % (together * tiles)
    members = T.min(together, batch * heads - first) if causal else 1
    # Where no index can be negative, TMA needs no second way to store a tile.
    member = first + within % members
    return T.max(member // heads, 0), T.max(member % heads, 0), within // members


@T.macro
def clear_from(tile: Any, row: Any) -> None:
    """Clears rows that are not the sequence's own, since a weight of zero would not stop a NaN."""
    if row < tile.shape[0]:
        for i, j in T.Parallel(*tile.shape):
            if i >= row:
                tile[i, j] = 0
