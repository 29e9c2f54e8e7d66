"""Surveys attention's mask, so that hidden tiles are skipped and clear ones cost nothing."""

# A kernel's annotations are values, which mypy cannot read as types.
# mypy: disable-error-code="valid-type"

from typing import Any

import torch

import tegula.language as T
from tegula.math import cdiv
from tegula.ops._launch import chip_of, kernels
from tegula.ops._operands import aligned_rows, unbroadcast
from tegula.ops._operation import has_data
from tegula.ops._sequences import Tiling
from tegula.ops._tiles import entry, strided

WORD = 32


def compact(mask: torch.Tensor, keys: int) -> torch.Tensor:
    """With four dimensions and whole rows, but one entry where the others only repeat it."""
    mask = mask[(None,) * (4 - mask.dim())].expand(-1, -1, -1, keys)
    return aligned_rows(unbroadcast(mask, 3))


def compact_type(dtype: torch.dtype) -> Any:
    return strided("mask", T.dynamic("mask_batch, mask_heads, mask_rows, mask_keys"), dtype)


class Survey:
    """A survey is one int32 record for each matrix of the mask, and this reads and writes one.

    | Words | For each | Meaning |
    |---|---|---|
    | 2 | row of tiles, then column of tiles | Those that show anything: see `reach` |
    | 1 | tile | Whether the mask changes any score there |
    | queries by keys / 32 | tile, if the mask is of bools | A bit for each score that is seen |
    """

    def __init__(self, tile: Tiling, queries: Any, keys: Any, dtype: torch.dtype) -> None:
        self.rows = (queries + tile.queries - 1) // tile.queries
        self.columns = (keys + tile.keys - 1) // tile.keys
        self.words = cdiv(tile.keys, WORD) if dtype == torch.bool else 0
        self._bits_of_tile = tile.queries * self.words

    @staticmethod
    def type() -> Any:
        matrices = T.dynamic("surveyed_batch, surveyed_heads")
        return T.Tensor((*matrices, T.dynamic("record", T.int64)), T.int32)

    def size(self) -> Any:
        tiles = self.rows * self.columns
        return self._bits_start(tiles) + tiles * self._bits_of_tile

    def _bits_start(self, tiles: Any) -> Any:
        """A multiple of four, so that a row of bits is one access."""
        return (2 * (self.rows + self.columns) + tiles + 3) // 4 * 4

    def row_at(self, row: Any) -> Any:
        return 2 * row

    def column_at(self, column: Any) -> Any:
        return 2 * (self.rows + column)

    def flag_at(self, row: Any, column: Any) -> Any:
        return 2 * (self.rows + self.columns) + T.int64(row) * self.columns + column

    def bits_at(self, row: Any, column: Any, query: Any, word: Any) -> Any:
        tile = T.int64(row) * self.columns + column
        start = self._bits_start(T.int64(self.rows) * self.columns)
        return start + tile * self._bits_of_tile + query * self.words + word


def reach(Records: Any, matrix: Any, at: Any, count: Any) -> tuple[Any, Any]:
    """The first of `count` tiles that shows anything, and the one after the last.

    The first is stored as its distance from the end, so that both grow from zero.
    """
    return count - Records[*matrix, at], Records[*matrix, at + 1]


@kernels()
def _survey(dtype: torch.dtype, tile: Tiling) -> Any:
    words = cdiv(tile.keys, WORD)

    @T.prim_func
    def survey_mask(
        Mask: compact_type(dtype), Records: Survey.type(), queries: T.int32, keys: T.int32
    ) -> None:
        survey, (batch, heads, _) = Survey(tile, queries, keys, dtype), Records.shape
        with T.Kernel(batch * heads * survey.rows * survey.columns, threads=128) as block:
            # Whether any score is seen, and whether any is changed.
            found = T.alloc_fragment((tile.queries, words), T.int32)
            of_row, of_tile = T.alloc_fragment(tile.queries, T.int32), T.alloc_fragment(1, T.int32)
            line, column = divmod(block, survey.columns)
            number, row = divmod(line, survey.rows)
            matrix = divmod(number, heads)
            for i, word in T.Parallel(tile.queries, words):
                query, first = row * tile.queries + i, column * tile.keys + word * WORD
                seen, changed = T.uint32(0), T.uint32(0)
                for bit in tuple(range(WORD)):
                    value = Mask[*entry(Mask, *matrix, query), first + bit]
                    seen |= T.uint32(value != hidden(dtype)) << bit
                    changed |= T.uint32(value != (dtype == torch.bool)) << bit
                inside = T.min(tile.keys - word * WORD, keys - first) if query < queries else 0
                inside = ~(T.uint32(2**WORD - 1) << T.uint32(T.max(inside, 0)))
                found[i, word] = T.int32(seen & inside != 0) + 2 * T.int32(changed & inside != 0)
                if survey.words:
                    Records[*matrix, survey.bits_at(row, column, i, word)] = T.int32(seen)
            T.reduce_bitor(found, of_row)
            T.reduce_bitor(of_row, of_tile)
            for _ in T.Parallel(1):
                Records[*matrix, survey.flag_at(row, column)] = of_tile[0] >> 1
                if of_tile[0] & 1 != 0:
                    across = survey.row_at(row), column, survey.columns
                    for at, own, count in (across, (survey.column_at(column), row, survey.rows)):
                        T.atomic_max(Records[*matrix, at], count - own)
                        T.atomic_max(Records[*matrix, at + 1], own + 1)

    return survey_mask


def hidden(dtype: Any) -> Any:
    """What a mask of that type holds for a score that it hides."""
    return False if T.dtype(dtype) == T.bool else -T.infinity(dtype)


def surveyed(mask: torch.Tensor, queries: int, keys: int, tile: Tiling) -> torch.Tensor:
    """The records of a mask that is broadcast to [batch, heads, `queries`, `keys`]."""
    mask = mask[(None,) * (4 - mask.dim())]
    size = Survey(tile, queries, keys, mask.dtype).size()
    records = mask.new_zeros(*mask.shape[:2], size, dtype=torch.int32)
    if has_data(mask) and records.numel():
        _survey(chip_of(mask), mask.dtype, tile)(compact(mask, keys), records, queries, keys)
    return records
