"""Torch's current device and stream. Its ROCm builds use the same names as its CUDA ones."""

import functools
import sys
from collections.abc import Callable


def current_device() -> int:
    torch = sys.modules.get("torch")
    return torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0


def is_torch_on_gpu() -> bool:
    """Whether torch is imported, and built for a GPU. If not, launches take the default stream."""
    return "torch" in sys.modules and hasattr(sys.modules["torch"]._C, "_cuda_getCurrentRawStream")


def current_stream(device: int) -> int:
    try:
        return sys.modules["torch"]._C._cuda_getCurrentRawStream(device)
    except (KeyError, AttributeError):
        # There is no torch, or one that is built for no GPU.
        return 0


def reader_of(device: int) -> Callable[[], int]:
    """`current_stream` for one device, which enters no function in Python if torch has a GPU."""
    read = getattr(sys.modules["torch"]._C, "_cuda_getCurrentRawStream", current_stream)
    return functools.partial(read, device)
