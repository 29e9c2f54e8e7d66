"""Blackwell's tensor memory, and the scale factors that are kept there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tegula._ir import dtypes
from tegula._ir.buffer import Buffer, Element, Region, Size, as_size
from tegula._ir.dtypes import uint32
from tegula._ir.expr import Expr
from tegula._ir.trace import refuse
from tegula._mlir import ir
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._annotations import also_called
from tegula.language._cta_pairs import blackwell_trace, is_paired
from tegula.language._loops import each_position
from tegula.language._memory import on_chip_shape

_LANES, _WARP = 128, 32


class _Corner(Element):
    """A point of tensor memory, which can only say where a tile starts."""

    def _read(self, buffer: Buffer, indices: Sequence[Size]) -> ir.Value:
        return buffer._handle()

    def value(self) -> ir.Value:
        return self.buffer._load(self.indices)


class TensorMemory(Buffer):
    _is_released = False

    def _handle(self) -> ir.Value:
        if self._is_released:
            raise refuse(f"'{self.name}' has been deallocated; move T.deallocate_tmem after this")
        return super()._handle()

    def __getitem__(self, key: Any) -> Any:
        place = self._locate(key)
        return place if isinstance(place, Region) else _Corner(self, place)

    def _load(self, indices: Sequence[Size]) -> ir.Value:
        raise refuse(
            f"'{self.name}' is in tensor memory, whose elements cannot be reached one by one; "
            "T.copy a tile of static shape to or from a fragment"
        )

    def _store(self, indices: Sequence[Size], value: Any) -> None:
        self._load(indices)


def alloc_tmem(shape: Any, dtype: Any) -> Buffer:
    """An uninitialised matrix in tensor memory. Leading dimensions are stages."""
    blackwell_trace("T.alloc_tmem")
    sizes, kind = on_chip_shape(shape), dtypes.dtype(dtype)
    if len(sizes) < 2 or (sizes[-2] != _LANES // 2 and sizes[-2] % _LANES):
        raise ValueError(
            f"tensor memory holds matrices of 64 or a multiple of {_LANES} rows, not {sizes}"
        )
    if kind.bits not in (8, 16, 32) or kind._is_storage_only or kind.lanes > 1:
        raise TypeError(f"tensor memory holds numbers of 8, 16 or 32 bits, not {kind}")
    return TensorMemory._allocate(sizes, kind, "tmem")


@also_called(tmem="buf")
def deallocate_tmem(buf: Any) -> None:
    """Ends the use of a buffer. Its columns are given back when the kernel ends."""
    blackwell_trace("T.deallocate_tmem")
    if not isinstance(buf, TensorMemory):
        raise TypeError(f"T.deallocate_tmem takes a whole buffer from T.alloc_tmem, not {buf!r}")
    buf._handle()
    buf._is_released = True


def tcgen05_before_thread_sync() -> None:
    """Has no effect, since the compiler places these fences itself."""
    blackwell_trace("T.tcgen05_before_thread_sync")


def tcgen05_after_thread_sync() -> None:
    """Has no effect, since the compiler places these fences itself."""
    blackwell_trace("T.tcgen05_after_thread_sync")


def scale_factors(tile_in_tmem: Any, what: str) -> tuple[ir.Value, int]:
    """The tile, and the number of rows whose factors it holds."""
    region = Region.of(tile_in_tmem, what)
    dims = region.long_dims()
    shape = [extent for dim in dims if isinstance(extent := region.extents[dim], int)]
    is_matrix = len(shape) == len(dims) == 2 and shape[0] == _LANES and shape[1] % 4 == 0
    if region.buffer._space != "tmem" or region.dtype != uint32 or not is_matrix:
        raise TypeError(
            f"{what} must be uint32 in tensor memory, of {_LANES} rows by 4 columns for each "
            f"{_LANES} rows that it scales, not {region!r} of {region.dtype}"
        )
    return region.handle(dims, shape), shape[1] * _WARP


def _scale_words(words: Any, what: str) -> tuple[Region, int]:
    region = Region.of(words, f"the shared tile of {what}")
    count, *others = [region.extents[dim] for dim in region.long_dims()] or [1]
    is_vector = isinstance(count, int) and count > 0 and count % _LANES == 0 and not others
    if region.buffer._space != "shared" or region.dtype != uint32 or not is_vector:
        raise TypeError(
            f"{what} needs a shared vector of uint32 whose length is a multiple of {_LANES}, not "
            f"{region!r} of {region.dtype}"
        )
    return region, int(count)


@also_called(smem_src="s")
def tcgen05_sf_warp_transpose(s: Any) -> None:
    """Reorders words of scale factors, one for each row, as `tcgen05_cp_warpx4` needs them."""
    what = "T.tcgen05_sf_warp_transpose"
    blackwell_trace(what)
    words, count = _scale_words(Region.written(s, f"the tile of {what}"), what)
    shape = (count // _LANES, _WARP, _LANES // _WARP)
    saved = Buffer._allocate(shape, uint32, "fragment")
    saved._christen(words.buffer.name)

    def word(position: Expr) -> list[Size]:
        return words.indices_at(words.long_dims(), [position])

    with each_position(shape) as (chunk, lane, warp):
        old = Element(words.buffer, word(chunk * _LANES + warp * _WARP + lane))
        saved[chunk, lane, warp] = old
    with each_position(shape) as (chunk, lane, warp):
        words.buffer._store(word(chunk * _LANES + lane * 4 + warp), saved[chunk, lane, warp])


@also_called(smem_src="s", tmem_dst="t")
def tcgen05_cp_warpx4(s: Any, t: Any, tmem_col_offset: Any = None, use_2cta: bool = False) -> None:
    """Starts a copy of reordered scale factors to tensor memory, which later gemms wait for."""
    what = "T.tcgen05_cp_warpx4"
    if isinstance(tmem_col_offset, bool):
        # Release 0.1 had the flag in third place.
        tmem_col_offset, use_2cta = None, tmem_col_offset
    trace, pair = blackwell_trace(what), is_paired(use_2cta, "use_2cta")
    words, count = _scale_words(s, what)
    if tmem_col_offset is not None:
        whole = Region.of(t, f"the destination of {what}")
        first = whole.origin[-1] + as_size(tmem_col_offset, "tmem_col_offset")
        origin, extents = (*whole.origin[:-1], first), (*whole.extents[:-1], count // _WARP)
        t = Region(whole.buffer, origin, extents, whole.steps)
    factors, rows = scale_factors(t, f"the destination of {what}")
    if rows != count:
        raise ValueError(
            f"the {count} words of '{words.buffer.name}' fill {count // _WARP} columns of tensor "
            f"memory, not {rows // _WARP}"
        )
    trace.emit(tile.ScaleCopyOp, words.handle(words.long_dims(), [count]), factors, pair=pair)
