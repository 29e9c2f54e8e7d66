"""One view of torch tensors and NumPy arrays. Neither library is imported before it is needed."""

import sys
from typing import Any, NamedTuple

from tegula._ir.dtypes import Packing, dtype, uint8
from tegula._ir.sizes import Geometry
from tegula._launch.device_arrays import DeviceArray

#: The device of memory that is not on a GPU.
HOST = -1


class Array(NamedTuple):
    address: int
    shape: tuple[int, ...]
    #: In elements.
    strides: tuple[int, ...]
    dtype: Any
    device: int | str
    is_writable: bool = True


def is_numpy(value: Any) -> bool:
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].ndarray)


def is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_on_gpu(value: Any) -> bool:
    return is_torch(value) and value.is_cuda


def holds_its_elements(tensor: Any) -> bool:
    """Whether all of a torch tensor's elements lie at its address, as its strides say."""
    torch = sys.modules["torch"]
    try:
        storage = tensor.untyped_storage()
        # A fake tensor has a meta storage, and warns if it is asked for its address.
        is_fake = type(tensor) is not torch.Tensor and storage.device != tensor.device
        if is_fake or tensor.is_neg() or tensor.is_nested:
            return False
        start, size = storage.data_ptr(), tensor.nbytes
    except RuntimeError:
        return False
    if size and not tensor.is_contiguous():
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        size = (1 + sum((n - 1) * stride for n, stride in steps)) * tensor.itemsize
    return not size or (start != 0 and tensor.data_ptr() + size <= start + storage.nbytes())


def _refusal(tensor: Any, name: str) -> Exception:
    """For a tensor that does not hold its elements."""
    torch, subject = sys.modules["torch"], f"the tensor for '{name}'"
    if tensor.layout is not torch.strided or tensor.is_neg() or tensor.is_nested:
        return TypeError(
            f"{subject} does not hold its elements plainly; pass its .to_dense() or .resolve_neg()"
        )
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return TypeError(
            f"{subject} belongs to a transform such as grad, jvp or vmap, which needs a derivative "
            "or a batching rule; give the kernel one with tegula.custom_op or an autograd.Function"
        )
    if type(tensor) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(tensor):
        return ValueError(
            f"{subject} has the shape {tuple(tensor.shape)}, and its storage has been freed or is "
            "too small for that; allocate it again before the call"
        )
    return TypeError(
        f"{subject} is a {type(tensor).__name__} with no memory of its own; pass a plain tensor, "
        "such as a DTensor's .to_local(), or to trace the call use tegula.custom_op"
    )


def with_memory(value: Any, name: str, is_written: bool) -> Any:
    """The argument itself, or for a torch tensor with no memory an equal one that has it."""
    if not is_torch(value) or holds_its_elements(value) or not (value.is_cuda or value.is_cpu):
        return value
    collectives = sys.modules.get("torch.distributed._functional_collectives")
    if collectives and isinstance(value, collectives.AsyncCollectiveTensor):
        return with_memory(value.wait(), name, is_written)
    if not value._is_zerotensor():
        raise _refusal(value, name)
    if is_written:
        raise ValueError(
            f"the kernel writes to '{name}', which is one of autograd's immutable zero tensors; "
            "pass its .clone()"
        )
    geometry, torch = (value.shape, value.stride()), sys.modules["torch"]
    length = reach(describe(value, name))[1] // value.itemsize
    return torch.zeros(length, dtype=value.dtype, device=value.device).as_strided(*geometry)


def describe(value: Any, name: str) -> Array:
    """Only for what has passed `with_memory` is the address of any use."""
    if is_torch(value):
        device = (
            HOST if value.is_cpu else value.get_device() if value.is_cuda else str(value.device)
        )
        try:
            return Array(value.data_ptr(), value.shape, value.stride(), value.dtype, device)
        except RuntimeError:
            raise _refusal(value, name) from None
    if isinstance(value, DeviceArray):
        return Array(value._address, value.shape, value._strides, value.dtype, "the WebGPU device")
    if not is_numpy(value):
        raise TypeError(
            f"parameter '{name}' takes a torch tensor or a NumPy array, not {type(value).__name__}"
        )
    if not value.flags.aligned or any(stride % (value.itemsize or 1) for stride in value.strides):
        raise ValueError(f"the elements of the array for '{name}' are not aligned; pass a copy")
    strides = tuple(stride // (value.itemsize or 1) for stride in value.strides)
    return Array(value.ctypes.data, value.shape, strides, value.dtype, HOST, value.flags.writeable)


def one_byte() -> Array:
    return Array(0, (), (), numpy_storage(uint8), HOST)


def unpacked(array: Array, packing: Packing) -> Geometry:
    """In the elements of the tensor that the array holds."""

    def count(items: int) -> int:
        return items * packing.elements // packing.items

    shape = (*array.shape[:-1], *map(count, array.shape[-1:]))
    return shape, (*map(count, array.strides[:-1]), *array.strides[-1:])


def reach(array: Array) -> tuple[int, int]:
    """The offsets from its address of its lowest byte, and of the one after its highest."""
    if 0 in array.shape:
        return 0, 0
    size = array.dtype.itemsize
    steps = [(n - 1) * stride * size for n, stride in zip(array.shape, array.strides, strict=True)]
    return sum(min(step, 0) for step in steps), sum(max(step, 0) for step in steps) + size


def numpy_storage(kind: dtype) -> Any:
    """NumPy has no packed types, so their bytes stand in."""
    return (uint8 if kind.bits == 4 else kind).as_numpy()


def allocate(
    shape: tuple[int, ...], kind: dtype, device: int, as_numpy: bool, is_zeroed: bool = False
) -> Any:
    """On a GPU, torch orders this on the current stream, and keeps it for a graph in capture."""
    if as_numpy:
        import numpy as np

        return (np.zeros if is_zeroed else np.empty)(shape, numpy_storage(kind))
    import torch

    make = torch.zeros if is_zeroed else torch.empty
    tensor = make(shape, dtype=kind.as_torch(), device="cpu" if device == HOST else device)
    if type(tensor) is not torch.Tensor and not holds_its_elements(tensor):
        # A mode, such as that of fake tensors, has made it.
        raise _refusal(tensor, "the result")
    return tensor
