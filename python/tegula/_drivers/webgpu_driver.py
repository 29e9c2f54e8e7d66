"""The WebGPU device of this process, through the `wgpu` package."""

import threading
from collections.abc import Sequence
from typing import Any

from tegula.math import cdiv

#: The widest access of a shader. Every buffer has a whole number of them, and at least one.
UNIT = 16


class Device:
    def __init__(self) -> None:
        try:
            import wgpu
        except ImportError:
            raise RuntimeError(
                "the target 'webgpu' runs through wgpu, so run: pip install 'tegula[webgpu]'"
            ) from None
        try:
            adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
        except RuntimeError as error:
            raise RuntimeError(
                "wgpu finds no device; install your GPU's Vulkan driver and the loader, or for the "
                f"CPU Debian's mesa-vulkan-drivers ({error})"
            ) from None
        self.description = f"{adapter.info['device']} through {adapter.info['backend_type']}"
        self.native = adapter.request_device_sync(required_limits=adapter.limits)
        self.limits: dict[str, int] = dict(self.native.limits)
        self.queue = self.native.queue
        #: Held for each call, since wgpu reports errors for the device as a whole.
        self.lock = threading.RLock()
        #: A kernel that fails leaves a code in this word, which is a position in `_failures`.
        self.status = self.allocate(UNIT, "the status")
        self._failures = [""]

    @property
    def largest_binding(self) -> int:
        """A shader's offsets are words, which must not wrap."""
        limits = self.limits["max-storage-buffer-binding-size"], self.limits["max-buffer-size"]
        return min(*limits, 2**32 - 1) // UNIT * UNIT

    def allocate(self, size: int, subject: str) -> Any:
        """It is zero. `subject` names what it is for."""
        if size > self.largest_binding:
            raise ValueError(
                f"{subject} takes {size} bytes, and the largest binding of {self.description} has "
                f"{self.largest_binding}; call the kernel on smaller parts"
            )
        whole = max(UNIT, cdiv(size, UNIT) * UNIT)
        return self.native.create_buffer(size=whole, usage="STORAGE|COPY_SRC|COPY_DST")

    def register(self, failures: Sequence[str]) -> int:
        """Gives the code of the first message. The others follow it."""
        with self.lock:
            self._failures += failures
            return len(self._failures) - len(failures)

    def synchronize(self) -> None:
        """Waits for all launches, and raises if one of them has failed since the last time."""
        with self.lock:
            if code := int.from_bytes(self.queue.read_buffer(self.status, 0, 4), "little"):
                self.queue.write_buffer(self.status, 0, bytes(4))
                raise RuntimeError(self._failures[code])


_devices: list[Device] = []
_opening = threading.Lock()


def device_for(chip: str = "webgpu") -> Device:
    if chip != "webgpu":
        raise ValueError(
            f"the target {chip!r} only translates a kernel, to kernel.asm['msl']; to run the same "
            "code, compile it with target='webgpu'"
        )
    with _opening:
        if not _devices:
            _devices.append(Device())
        return _devices[0]
