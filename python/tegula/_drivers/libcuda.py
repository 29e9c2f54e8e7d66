"""The functions of the CUDA driver that load and launch a kernel, spelt as cuda-bindings does.

Importing that package takes several times as long as loading a cached kernel. So it is imported
only for a name that is not here, or to name an error.
"""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from typing import Any

_TENSOR_MAP_BYTES = 128


class TensorMap:
    """Memory for a `CUtensorMap`, which must be aligned to its size."""

    def __init__(self) -> None:
        self._memory = ctypes.create_string_buffer(2 * _TENSOR_MAP_BYTES)
        start = ctypes.addressof(self._memory)
        self._as_parameter_ = c_void_p(start + -start % _TENSOR_MAP_BYTES)

    def getPtr(self) -> int:
        return self._as_parameter_.value or 0


class LaunchAttribute(ctypes.Structure):
    """The value is a union of 64 bytes, of which flags take the first four."""

    _fields_ = (("id", c_int), ("value", c_uint64 * 8))


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        *[(f"{part}Dim{axis}", c_uint) for part in ("grid", "block") for axis in "XYZ"],
        ("sharedMemBytes", c_uint),
        ("hStream", c_void_p),
        ("attrs", c_void_p),
        ("numAttrs", c_uint),
    )


_LAUNCH = (c_void_p, *[c_uint] * 7, c_void_p, c_void_p)
_GEOMETRY = (c_int, c_uint, c_void_p, POINTER(c_uint64), POINTER(c_uint64))
_ENCODING = (POINTER(c_uint), c_int, c_int, c_int, c_int)
#: By symbol, what the first parameter points to if it is a result, and the other parameters.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "cuInit": (None, c_uint),
    "cuDriverGetVersion": (c_int,),
    "cuDeviceGetCount": (c_int,),
    "cuDeviceGet": (c_int, c_int),
    "cuDeviceGetAttribute": (c_int, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (c_void_p, c_int),
    "cuCtxGetCurrent": (c_void_p,),
    "cuCtxPushCurrent_v2": (None, c_void_p),
    "cuCtxPopCurrent_v2": (c_void_p,),
    "cuMemAllocAsync": (c_uint64, c_size_t, c_void_p),
    "cuMemsetD8Async": (None, c_uint64, c_ubyte, c_size_t, c_void_p),
    "cuMemFreeAsync": (None, c_uint64, c_void_p),
    "cuModuleLoadData": (c_void_p, c_void_p),
    "cuModuleUnload": (None, c_void_p),
    "cuModuleGetFunction": (c_void_p, c_void_p, c_char_p),
    "cuFuncSetAttribute": (None, c_void_p, c_int, c_int),
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": (c_int, c_void_p, c_int, c_size_t),
    "cuOccupancyMaxActiveClusters": (c_int, c_void_p, POINTER(LaunchConfig)),
    "cuLaunchKernel": (None, *_LAUNCH, c_void_p),
    "cuLaunchCooperativeKernel": (None, *_LAUNCH),
    "cuLaunchKernelEx": (None, POINTER(LaunchConfig), c_void_p, c_void_p, c_void_p),
    "cuTensorMapEncodeTiled": (TensorMap, *_GEOMETRY, POINTER(c_uint), *_ENCODING),
    "cuTensorMapEncodeIm2col": (
        *(TensorMap, *_GEOMETRY),
        *(POINTER(c_int), POINTER(c_int), c_uint, c_uint, *_ENCODING),
    ),
}
#: By enumeration, the prefix of its members, and some of those.
CONSTANTS: dict[str, tuple[str, dict[str, int]]] = {
    "CUdevice_attribute": (
        "CU_DEVICE_ATTRIBUTE_",
        {
            "MAX_THREADS_PER_BLOCK": 1,
            "MULTIPROCESSOR_COUNT": 16,
            "COMPUTE_CAPABILITY_MAJOR": 75,
            "COMPUTE_CAPABILITY_MINOR": 76,
            "COOPERATIVE_LAUNCH": 95,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 97,
        },
    ),
    "CUfunction_attribute": (
        "CU_FUNC_ATTRIBUTE_",
        {"MAX_DYNAMIC_SHARED_SIZE_BYTES": 8, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED": 14},
    ),
    "CUlaunchAttributeID": ("CU_LAUNCH_ATTRIBUTE_", {"PROGRAMMATIC_STREAM_SERIALIZATION": 6}),
    "CUtensorMapDataType": (
        "CU_TENSOR_MAP_DATA_TYPE_",
        {
            "UINT8": 0,
            "UINT16": 1,
            "UINT32": 2,
            "UINT64": 4,
            "FLOAT16": 6,
            "FLOAT32": 7,
            "BFLOAT16": 9,
        },
    ),
    "CUtensorMapInterleave": ("CU_TENSOR_MAP_INTERLEAVE_", {"NONE": 0}),
    "CUtensorMapSwizzle": ("CU_TENSOR_MAP_SWIZZLE_", {"NONE": 0, "32B": 1, "64B": 2, "128B": 3}),
    "CUtensorMapL2promotion": ("CU_TENSOR_MAP_L2_PROMOTION_", {"L2_128B": 2, "L2_256B": 3}),
    "CUtensorMapFloatOOBfill": ("CU_TENSOR_MAP_FLOAT_OOB_FILL_", {"NONE": 0}),
}


def _from_bindings(name: str) -> Any:
    from cuda.bindings import driver

    return getattr(driver, name)


class _Enumeration:
    def __init__(self, name: str, prefix: str, members: dict[str, int]) -> None:
        self._name = name
        vars(self).update({prefix + member: value for member, value in members.items()})

    def __getattr__(self, member: str) -> Any:
        return getattr(_from_bindings(self._name), member)


def _bind(function: Any, result: Any, *parameters: Any) -> Callable[..., tuple[Any, ...]]:
    """Gives the status and then the result, if there is one. A list is passed as an array."""
    leading = [] if result is None else [c_void_p if result is TensorMap else POINTER(result)]
    function.argtypes = [*leading, *parameters]

    def call(*arguments: Any) -> tuple[Any, ...]:
        results = [result()] if result else []
        converted = [
            (kind._type_ * len(each))(*each) if isinstance(each, list) else each
            for kind, each in zip(parameters, arguments, strict=True)
        ]
        status = function(*results, *converted)
        values = [each if result is TensorMap else each.value or 0 for each in results]
        return status and _from_bindings("CUresult")(status), *values

    return call


class Bindings:
    cuuint32_t = cuuint64_t = int
    CUlaunchConfig = LaunchConfig

    def __init__(self, library: ctypes.CDLL) -> None:
        for symbol, prototype in PROTOTYPES.items():
            if hasattr(library, symbol):
                setattr(self, symbol.removesuffix("_v2"), _bind(library[symbol], *prototype))
        for name, (prefix, members) in CONSTANTS.items():
            setattr(self, name, _Enumeration(name, prefix, members))

    def __getattr__(self, name: str) -> Any:
        return _from_bindings(name)
