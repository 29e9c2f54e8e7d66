"""Private copies of a call's arguments, which can be sent to another process."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tegula._launch import arrays, dlpack

#: What torch's allocators guarantee. A copy lies as far past a multiple of it as its original.
_ALIGNMENT = 64


class _View(NamedTuple):
    block: int
    offset_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    #: torch's or NumPy's, which says what the copy is to be.
    dtype: Any

    def of(self, block: torch.Tensor) -> Any:
        size = self.dtype.itemsize
        if isinstance(self.dtype, np.dtype):
            strides = [stride * size for stride in self.strides]
            memory = block.cpu().numpy()
            return np.ndarray(self.shape, self.dtype, memory, self.offset_bytes, strides)
        empty = torch.empty(0, dtype=self.dtype, device=block.device)
        offset = self.offset_bytes // size
        return empty.set_(block.untyped_storage(), offset, self.shape, self.strides)


class _Span(NamedTuple):
    """The bytes that one argument reaches."""

    device: str
    start: int
    stop: int
    position: int


def _bytes_of(value: Any, span: _Span) -> torch.Tensor:
    if arrays.is_numpy(value):
        memory = (ctypes.c_uint8 * (span.stop - span.start)).from_address(span.start)
        return torch.from_numpy(np.ctypeslib.as_array(memory))
    storage = value.untyped_storage()
    whole = torch.empty(0, dtype=torch.uint8, device=value.device).set_(storage)
    return whole[span.start - storage.data_ptr() : span.stop - storage.data_ptr()]


def _overlapping(spans: list[_Span]) -> list[list[_Span]]:
    groups: list[list[_Span]] = []
    for span in sorted(spans):
        last = groups[-1] if groups else []
        if any(each.device == span.device and span.start < each.stop for each in last):
            last.append(span)
        else:
            groups.append([span])
    return groups


class Snapshot:
    """It keeps strides, alignment and overlaps, since a kernel's variant and result follow them."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = [
            dlpack.borrow(x, f"argument {n}") if dlpack.is_foreign(x.__class__) else x
            for n, x in enumerate(values)
        ]
        described, spans = {}, []
        for position, value in enumerate(self._values):
            if arrays.is_torch(value) or arrays.is_numpy(value):
                array = described[position] = arrays.describe(value, f"argument {position}")
                start, stop = (array.address + offset for offset in arrays.reach(array))
                spans.append(_Span(str(getattr(value, "device", "cpu")), start, stop, position))
        self._blocks: list[torch.Tensor] = []
        for group in _overlapping(spans):
            base = group[0].start - group[0].start % _ALIGNMENT
            size = max(span.stop for span in group) - base
            block = torch.zeros(size, dtype=torch.uint8, device=group[0].device)
            for span in group:
                array, value = described[span.position], self._values[span.position]
                if span.stop > span.start:
                    block[span.start - base : span.stop - base] = _bytes_of(value, span)
                geometry = array.address - base, tuple(array.shape), array.strides
                self._values[span.position] = _View(len(self._blocks), *geometry, array.dtype)
            self._blocks.append(block)

    def restore(self, device: str | None = None) -> list[Any]:
        """New copies, which the caller may change. By default they lie where the originals do."""
        blocks = [block.to(device or block.device, copy=True) for block in self._blocks]
        return [x.of(blocks[x.block]) if isinstance(x, _View) else x for x in self._values]

    def __getstate__(self) -> tuple[list[Any], list[np.ndarray]]:
        # torch would send a handle to its memory, which another machine cannot open.
        return self._values, [block.cpu().numpy() for block in self._blocks]

    def __setstate__(self, state: tuple[list[Any], list[np.ndarray]]) -> None:
        self._values, self._blocks = state[0], [torch.tensor(block) for block in state[1]]
