"""Keeps data on the device of the target "webgpu". docs/webgpu.md describes it."""

from tegula._drivers import webgpu_driver
from tegula._launch.device_arrays import DeviceArray, to_device

__all__ = ["DeviceArray", "limits", "synchronize", "to_device"]


def synchronize() -> None:
    """Waits for all launches, and raises if one of them has failed."""
    webgpu_driver.device_for().synchronize()


def limits() -> dict[str, int]:
    """The device's, under WebGPU's names, such as "max-compute-workgroup-storage-size"."""
    return dict(webgpu_driver.device_for().limits)
