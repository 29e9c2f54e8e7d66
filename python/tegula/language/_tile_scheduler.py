"""The order in which the blocks of a persistent kernel take their tiles."""

import math
from typing import Any

from tegula._ir.buffer import Size, as_size
from tegula._ir.dtypes import int32
from tegula._ir.expr import Expr, Unavailable, as_expr
from tegula._ir.tile_order import rasterize
from tegula._ir.trace import block_trace
from tegula.language._math import ceildiv
from tegula.language._memory import alloc_var


def _positive(value: Any, name: str) -> Size:
    size = as_size(value, name)
    if isinstance(size, int) and size < 1:
        raise ValueError(f"{name} must be positive, not {size}")
    return size


class PersistentTileScheduler:
    """Gives a worker every `num_workers`-th tile. Each thread keeps its own place.

    The tiles are numbered down groups of `swizzle_size` columns, or without `column_major` along
    groups of that many rows. A worker is a cluster that covers `cluster_size` rows of tiles, and
    `m_idx` counts in those. By default there are as many workers as the grid holds.
    """

    def __init__(
        self,
        num_m_tiles: Any,
        num_n_tiles: Any,
        num_workers: Any = None,
        swizzle_size: Any = 1,
        column_major: bool = True,
        cluster_size: int = 1,
        stateful: bool = True,
        name: str | None = None,
    ) -> None:
        trace = block_trace("T.PersistentTileScheduler")
        blocks = _positive(cluster_size, "cluster_size")
        rows = ceildiv(as_size(num_m_tiles, "num_m_tiles"), blocks)
        columns = as_size(num_n_tiles, "num_n_tiles")
        if num_workers is None:
            num_workers = ceildiv(math.prod(trace.grid), blocks)
        self._workers = _positive(num_workers, "num_workers")
        self._width = _positive(swizzle_size, "swizzle_size")
        self._is_column_major = bool(column_major)
        self._along = rows if column_major else columns
        self._across = columns if column_major else rows
        if stateful:
            self._tile, self._turn = alloc_var(int32), alloc_var(int32)
            if name:
                self._tile.buffer._christen(f"{name}_linear_idx")
                self._turn.buffer._christen(f"{name}_current_iter")
        else:
            self._tile = self._turn = Unavailable(
                "a scheduler with stateful=False keeps no place; use its `coord`"
            )

    def init(self, worker: Any) -> None:
        """Starts at the worker's first tile."""
        self._tile.store(as_size(worker, "worker"))
        self._turn.store(0)

    def valid(self) -> Expr:
        """Whether the worker has a tile."""
        return self._tile < self._along * self._across

    def next_tile(self) -> None:
        """Moves on to the worker's next tile."""
        self._tile.store(self._tile + self._workers)
        self._turn.store(self._turn + 1)

    def coord(self, tile_id: Any) -> tuple[Expr, Expr]:
        """The row and the column of the tile with that number."""
        number = as_expr(as_size(tile_id, "tile_id"))
        across, along = rasterize(number, self._across, self._along, self._width, exists=False)
        return (along, across) if self._is_column_major else (across, along)

    @property
    def linear_idx(self) -> Expr:
        """The tile's number."""
        return self._tile.snapshot()

    @property
    def m_idx(self) -> Expr:
        """The tile's row."""
        return self.coord(self.linear_idx)[0]

    @property
    def n_idx(self) -> Expr:
        """The tile's column."""
        return self.coord(self.linear_idx)[1]

    @property
    def current_iter(self) -> Expr:
        """How many tiles the worker has finished."""
        return self._turn.snapshot()
