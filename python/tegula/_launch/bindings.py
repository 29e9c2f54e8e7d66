"""Brings the tensors of a call into buffers on the WebGPU device, and back."""

import ctypes
import dataclasses
from collections.abc import Mapping
from typing import Any

from tegula._drivers.webgpu_driver import UNIT, Device
from tegula._launch import arrays, device_arrays
from tegula._launch.arrays import Array
from tegula.math import cdiv


@dataclasses.dataclass
class _Span:
    """The bytes of some overlapping tensors, and where they lie in the buffer."""

    start: int
    end: int
    positions: list[int]
    offset: int = 0


def _spans_of(tensors: Mapping[int, Array]) -> list[_Span]:
    spans: list[_Span] = []
    bounds = {n: [x.address + each for each in arrays.reach(x)] for n, x in tensors.items()}
    for position, (start, end) in sorted(bounds.items(), key=lambda item: item[1]):
        if not spans or start >= spans[-1].end:
            spans.append(_Span(start, end, []))
        spans[-1].end = max(spans[-1].end, end)
        spans[-1].positions.append(position)
    return spans


def _elements(array: Array, memory: Any, offset: int) -> Any:
    import numpy as np

    size = array.dtype.itemsize
    return np.ndarray(array.shape, f"u{size}", memory, offset, [n * size for n in array.strides])


class Binding:
    """One buffer for the tensors at some positions. Each keeps its alignment."""

    def __init__(self, device: Device, tensors: Mapping[int, Array], names: str) -> None:
        self._device = device
        self._tensors = {n: x for n, x in tensors.items() if x.address and all(x.shape)}
        self._spans, size = _spans_of(self._tensors), 0
        #: In bytes.
        self.offsets = dict.fromkeys(tensors, 0)
        for span in self._spans:
            span.offset = size + span.start % UNIT
            size = cdiv(span.offset + span.end - span.start, UNIT) * UNIT
            for position in span.positions:
                self.offsets[position] = span.offset + tensors[position].address - span.start
        self.buffer = len(self._spans) == 1 and device_arrays.buffer_at(self._spans[0].start)
        if self.buffer:
            self._spans.clear()
            return
        self.buffer = device.allocate(size, f"the memory of {names}")
        for span in self._spans:
            if resident := device_arrays.buffer_at(span.start):
                self._copy(resident, 0, self.buffer, span.offset, resident.size)
                continue
            lead, length = span.offset % UNIT, span.end - span.start
            content = ctypes.create_string_buffer(cdiv(lead + length, UNIT) * UNIT)
            ctypes.memmove(ctypes.byref(content, lead), span.start, length)
            device.queue.write_buffer(
                self.buffer, span.offset - lead, memoryview(content).cast("B")
            )

    def _copy(self, *operands: Any) -> None:
        encoder = self._device.native.create_command_encoder()
        encoder.copy_buffer_to_buffer(*operands)
        self._device.queue.submit([encoder.finish()])

    @property
    def is_from_host(self) -> bool:
        return any(not device_arrays.buffer_at(span.start) for span in self._spans)

    def write_back(self, written: set[int]) -> None:
        """Only a tensor's own elements change, since another may lie in its gaps."""
        content = None
        for span in self._spans:
            positions = written.intersection(span.positions)
            if positions and (resident := device_arrays.buffer_at(span.start)):
                self._copy(self.buffer, span.offset, resident, 0, resident.size)
                continue
            for position in positions:
                content = content or self._device.queue.read_buffer(self.buffer)
                array = self._tensors[position]
                memory = (ctypes.c_char * (span.end - span.start)).from_address(span.start)
                source = _elements(array, content, self.offsets[position])
                _elements(array, memory, array.address - span.start)[...] = source
