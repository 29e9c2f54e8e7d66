"""The ways of reading from an object. A guard repeats them, so none may change anything."""

import array
import collections
import contextvars
import marshal
import os
import re
import sys
import types
import weakref
from collections.abc import Mapping, Set
from typing import Any

from tegula._frontend.guards.values import Origin, is_array, origin_of

#: What is read where there is no such attribute, item or variable.
MISSING = object()
#: A bigger array takes longer to compare than a kernel takes to trace.
MOST_ARRAY_BYTES = 2**20
_MOST_TENSOR_ELEMENTS = 2**14
_MOST_ROWS_APART = 64

CONTAINERS: tuple[Any, ...] = (list, tuple, collections.deque, Mapping, Set, type({}.values()))
#: The methods of containers that give nothing of what they held.
WRITERS = {"append", "appendleft", "extend", "insert", "add", "update", "clear", "__setitem__"}
LOOKUPS = {"get", "__getitem__", "__contains__"}
TENSOR_GEOMETRY = {"size", "stride", "dim", "numel", "element_size", "is_contiguous"}
TENSOR_GEOMETRY |= {"is_floating_point", "get_device", "storage_offset", "data_ptr", "__len__"}


def attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except Exception:
        return MISSING


def is_derived(owner: Any, name: str) -> bool:
    """Whether a library makes a new object of the owner's own kind, as `array.T` does."""
    stored = class_attribute(type(owner), name)
    is_computed = isinstance(stored, property | types.GetSetDescriptorType)
    if not is_computed or origin_of(getattr(stored, "fget", stored)) is not Origin.LIBRARY:
        return False
    return type(attribute(owner, name)) is type(owner)


def class_attribute(kind: type, name: str) -> Any:
    """As it is stored, without calling a descriptor."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def item(table: dict[Any, Any], key: Any) -> Any:
    return dict.get(table, key, MISSING)


def element(sequence: Any, index: int) -> Any:
    return sequence[index] if index in range(len(sequence)) else MISSING


def variable(function: types.FunctionType, position: int) -> Any:
    """One of a closure."""
    try:
        return (function.__closure__ or ())[position].cell_contents
    except ValueError:
        return MISSING


def members(container: Any) -> tuple[Any, ...]:
    """Of a mapping, the keys and then the values."""
    if container is os.environ:
        # Decoding every variable would take a hundred times as long.
        container = vars(container)["_data"]
    if isinstance(container, Mapping):
        return *container, *container.values()
    return tuple(container)


def serialized(data: Any) -> bytes:
    # Later versions of the format also record which parts are shared.
    return marshal.dumps(data, 2)


def is_large_table(data: tuple[Any, ...]) -> bool:
    """Whether it is many lists and dicts of plain values, which are quicker to compare as bytes."""
    return len(data) > _MOST_ROWS_APART and result(serialized, (data,)) is not MISSING


def attribute_names(owner: Any) -> tuple[str, ...]:
    return tuple(getattr(owner, "__dict__", ()))


def result(function: Any, arguments: tuple[Any, ...]) -> Any:
    try:
        return function(*arguments)
    except Exception:
        return MISSING


def method_result(owner: Any, name: str, arguments: tuple[Any, ...]) -> Any:
    return result(getattr(owner, name), arguments)


def is_setting(function: Any) -> bool:
    """Whether it only reports a setting of the process, as `torch.get_default_dtype` does."""
    if function is os.getenv:
        return True
    if type(function) not in (types.FunctionType, types.BuiltinFunctionType):
        return False
    # Asking torch.cuda would start CUDA, and a kernel is kept for each chip anyway.
    is_torch = re.match(r"torch(\.(?!cuda)|$)", function.__module__ or "")
    return bool(is_torch and re.match("(get|is|are)_", function.__name__))


def has_contents(value: Any) -> bool:
    kinds = int, float, complex, str, bytes, bytearray, array.array, memoryview
    return isinstance(value, kinds) or is_array(value)


def contents(value: Any) -> Any:
    """Of a buffer, or of a subclass of a plain type. Raises for one that is too big."""
    kind: Any
    for kind in (int, float, complex, str):
        if isinstance(value, kind):
            return kind.__getnewargs__(value)
    view = value if is_array(value) else memoryview(value)
    if view.nbytes > MOST_ARRAY_BYTES or (is_array(value) and value.dtype.hasobject):
        raise ValueError("not comparable")
    return (
        view.shape,
        view.strides,
        str(view.dtype if view is value else view.format),
        view.tobytes(),
    )


def tensor_geometry(tensor: Any) -> tuple[Any, ...]:
    place = str(tensor.device), tensor.storage_offset(), tensor.requires_grad
    return tuple(tensor.shape), tensor.stride(), str(tensor.dtype), *place


def tensor_contents(tensor: Any) -> Any:
    """The bytes of a small tensor. Of a big one, torch's count of the writes to it."""
    torch = sys.modules["torch"]
    is_capturing = tensor.is_cuda and torch.cuda.is_current_stream_capturing()
    if tensor.numel() > _MOST_TENSOR_ELEMENTS or is_capturing:
        return weakref.ref(tensor), tensor.data_ptr(), tensor._version
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
    return flat.copy_(tensor.detach().reshape(-1)).view(torch.uint8).numpy().tobytes()


def referent(reference: Any) -> Any:
    return reference() if isinstance(reference, weakref.ref) else reference.get(MISSING)


def is_reference(value: Any) -> bool:
    return isinstance(value, weakref.ref | contextvars.ContextVar)
