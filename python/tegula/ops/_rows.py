"""Tiles for the operations that reduce each row of a matrix."""

from typing import NamedTuple

import torch

from tegula._ir.core import native


class RowTile(NamedTuple):
    rows: int
    columns: int
    threads: int


def choose_row_tile(width: int, dtype: torch.dtype) -> RowTile:
    """Whole rows if a block's registers can hold them, so that memory is read only once."""
    return RowTile(*native.row_tile(width, dtype.itemsize))
