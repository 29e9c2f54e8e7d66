"""Lends the arrays of other frameworks to kernels, as torch tensors on the same memory."""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tegula._launch import arrays

_OWN = (("torch", "Tensor"), ("numpy", "ndarray"))


@functools.cache
def is_foreign(kind: type) -> bool:
    """Whether it is a type of array other than torch's and NumPy's, which kernels read directly."""
    own = [getattr(sys.modules[name], array) for name, array in _OWN if name in sys.modules]
    return hasattr(kind, "__dlpack__") and not issubclass(kind, tuple(own))


def has_foreign(values: Iterable[Any]) -> bool:
    return any(map(is_foreign, map(type, values)))


def is_array(value: Any) -> bool:
    """Whether it is an array of any framework but torch."""
    return arrays.is_numpy(value) or is_foreign(value.__class__)


def borrow(value: Any, name: str) -> Any:
    """Torch's current stream waits for the work that makes the array."""
    import torch

    # Some releases of torch end the process on these.
    if any(stride < 0 for stride in getattr(value, "strides", None) or ()):
        raise ValueError(f"the array for '{name}' has a negative stride; pass a copy")
    if arrays.is_numpy(value) and value.dtype.type.__module__ == "ml_dtypes":
        # NumPy lends only its own types.
        kind = getattr(torch, value.dtype.name, None)
        if kind is None or not kind.is_floating_point:
            raise TypeError(f"the array for '{name}' holds {value.dtype}, which torch lacks")
        return torch.from_dlpack(value.view(f"int{8 * value.itemsize}")).view(kind)
    return torch.from_dlpack(value)


def _to_numpy(tensor: Any) -> Any:
    import ml_dtypes
    import torch

    if narrow := getattr(ml_dtypes, str(tensor.dtype).removeprefix("torch."), None):
        return tensor.view(getattr(torch, f"int{8 * tensor.itemsize}")).numpy().view(narrow)
    return tensor.numpy()


def _is_read_only(value: Any) -> bool:
    if arrays.is_numpy(value):
        return not value.flags.writeable
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def _importer_of(array: Any) -> Callable[[Any], Any]:
    """The `from_dlpack` of the array's framework. Without one, results stay torch's."""
    if arrays.is_numpy(array):
        return _to_numpy
    if hasattr(array, "__array_namespace__"):
        namespace = array.__array_namespace__()
    else:
        namespace = sys.modules.get(type(array).__module__.partition(".")[0])
    return getattr(namespace, "from_dlpack", lambda tensor: tensor)


def call_with_borrowed(function: Callable[..., Any], named: Mapping[str, Any]) -> Any:
    """`function(**named)`, with results of the kind of the first array.

    It waits for the GPU, since an array's owner knows nothing of torch's stream, and may read or
    reuse the memory at once.
    """
    import torch

    borrowed = {name: borrow(value, name) for name, value in named.items() if is_array(value)}
    result = function(**{**named, **borrowed})
    convert = _importer_of(named[next(iter(borrowed))])
    if isinstance(result, tuple | list):
        result = type(result)(convert(each.detach()) for each in result)
    elif result is not None:
        result = convert(result.detach())
    for device in {tensor.device for tensor in borrowed.values() if tensor.is_cuda}:
        torch.cuda.current_stream(device).synchronize()
    return result


def call_kernel(
    kernel: Callable[..., Any], names: Sequence[str], written: Iterable[str], args: Sequence[Any]
) -> Any:
    """`kernel(*args)`, where some are foreign. `names` are those of its parameters."""
    if len(names) != len(args):
        # The kernel says what it takes.
        return kernel(*[None] * len(args))
    named = dict(zip(names, args, strict=True))
    for name in written:
        if _is_read_only(named[name]):
            raise ValueError(f"the kernel writes to '{name}', but that array is read-only")
    return call_with_borrowed(lambda **given: kernel(*given.values()), named)
