"""X·Wᵀ by each algorithm that cuBLASLt proposes, where torch would take only the first."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from cuda.pathfinder import load_nvidia_dynamic_lib

_MOST_ALGORITHMS = 8
_WORKSPACE_BYTES = 32 << 20
# The values of the enumerations in cublasLt.h and library_types.h.
_TYPES = {torch.float32: 0, torch.bfloat16: 14, torch.float8_e4m3fn: 28}
_COMPUTE_32F, _TRANSPOSED = 68, 1
_TRANSPOSE_A, _FAST_ACCUMULATION, _MOST_WORKSPACE = 3, 25, 1


class _Proposal(ctypes.Structure):
    _fields_ = (
        ("algorithm", ctypes.c_uint64 * 8),
        ("workspace_bytes", ctypes.c_size_t),
        ("status", ctypes.c_int),
        ("waves", ctypes.c_float),
        ("reserved", ctypes.c_int * 4),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cublasLt{name}")(*arguments):
        raise RuntimeError(f"cublasLt{name} failed with status {status}")


def _create(kind: str, *arguments: Any) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    _call(f"{kind}Create", ctypes.byref(handle), *arguments)
    return handle


def _set(kind: str, handle: ctypes.c_void_p, attribute: int, value: Any) -> None:
    size = ctypes.c_size_t(ctypes.sizeof(value))
    _call(f"{kind}SetAttribute", handle, attribute, ctypes.byref(value), size)


def _layout(matrix: torch.Tensor) -> ctypes.c_void_p:
    """cuBLAS counts by columns, so it sees the transpose."""
    sizes = matrix.shape[1], matrix.shape[0], matrix.stride(0)
    return _create("MatrixLayout", _TYPES[matrix.dtype], *map(ctypes.c_int64, sizes))


def linear(x: torch.Tensor, w: torch.Tensor, y: torch.Tensor) -> dict[str, Callable[[], Any]]:
    """fp8 products use fast accumulation."""
    handle, product = _create(""), _create("MatmulDesc", _COMPUTE_32F, _TYPES[torch.float32])
    _set("MatmulDesc", product, _TRANSPOSE_A, ctypes.c_int32(_TRANSPOSED))
    if x.dtype.itemsize == 1:
        _set("MatmulDesc", product, _FAST_ACCUMULATION, ctypes.c_int8(1))
    preference, room = _create("MatmulPreference"), ctypes.c_size_t(_WORKSPACE_BYTES)
    _set("MatmulPreference", preference, _MOST_WORKSPACE, room)
    left, right, out = ((ctypes.c_void_p(each.data_ptr()), _layout(each)) for each in (w, x, y))
    proposals, count = (_Proposal * _MOST_ALGORITHMS)(), ctypes.c_int()
    problem = handle, product, left[1], right[1], out[1], out[1], preference
    _call("MatmulAlgoGetHeuristic", *problem, len(proposals), proposals, ctypes.byref(count))
    workspace = torch.empty(_WORKSPACE_BYTES, dtype=torch.uint8, device=x.device)
    one, zero = (ctypes.byref(ctypes.c_float(factor)) for factor in (1, 0))

    def multiply(proposal: _Proposal) -> None:
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        means = proposal.algorithm, ctypes.c_void_p(workspace.data_ptr()), room, stream
        _call("Matmul", handle, product, one, *left, *right, zero, *out, *out, *means)

    return {
        f"cuBLASLt's algorithm {n}": functools.partial(multiply, proposals[n])
        for n in range(count.value)
    }
