"""Arrays that stay on the WebGPU device between calls."""

import itertools
import math
import operator
import sys
import weakref
from collections.abc import Sequence
from typing import Any

from tegula._drivers import webgpu_driver
from tegula._ir import dtypes
from tegula._ir.buffer import dense_strides

#: A buffer has no address. Each gets one that no memory of the host has, by which a call tells
#: which of its arguments overlap.
_addresses = itertools.count(1 << 62, 1 << 32)
_arrays = weakref.WeakValueDictionary[int, "DeviceArray"]()


class DeviceArray:
    """A contiguous array on the WebGPU device. A new one is zero."""

    def __init__(self, shape: int | Sequence[int], dtype: Any) -> None:
        sizes = shape if isinstance(shape, Sequence) else [shape]
        self.shape = tuple(map(operator.index, sizes))
        if any(size < 0 for size in self.shape):
            raise ValueError(f"an array cannot have the shape {self.shape}")
        import numpy as np

        #: NumPy's.
        self.dtype = np.dtype(dtypes.dtype(dtype).as_numpy())
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        self._strides: tuple[Any, ...] = dense_strides(self.shape)
        self._buffer = webgpu_driver.device_for().allocate(self.nbytes, repr(self))
        self._address = next(_addresses)
        _arrays[self._address] = self

    def numpy(self) -> Any:
        """A copy on the host, once all launches have ended."""
        import numpy as np

        device = webgpu_driver.device_for()
        with device.lock:
            device.synchronize()
            content = device.queue.read_buffer(self._buffer)
        return np.frombuffer(content, self.dtype, math.prod(self.shape)).reshape(self.shape).copy()

    def torch(self) -> Any:
        """The same as a tensor on the CPU."""
        import torch

        bits = torch.from_numpy(self.numpy().view(f"i{self.dtype.itemsize}"))
        return bits.view(getattr(torch, self.dtype.name))

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (self.numpy(),)

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on the WebGPU device>"


def to_device(source: Any) -> DeviceArray:
    """A copy of a NumPy array, or of a torch tensor without its gradient."""
    kind = str(source.dtype).removeprefix("torch.")
    array, device = DeviceArray(source.shape, kind), webgpu_driver.device_for()
    if kind != str(source.dtype):
        bits = getattr(sys.modules["torch"], f"int{8 * source.itemsize}")
        source = source.detach().cpu().resolve_neg().view(bits).numpy()
    with device.lock:
        content = source.tobytes()
        device.queue.write_buffer(array._buffer, 0, content.ljust(array._buffer.size, b"\0"))
    return array


def buffer_at(address: int) -> Any:
    """None for an address on the host."""
    return array._buffer if (array := _arrays.get(address)) else None
