"""Launches and compiles give their memory back. TEGULA_LEAK_COMPILES sets how many compiles run."""

import ctypes
import gc
import os
import sys
from pathlib import Path

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, needs_gpu, run_script

#: malloc keeps up to about this much for reuse by each thread, and counts it as handed out.
THREAD_CACHE_BYTES = 240_000


class _Heap(ctypes.Structure):
    """glibc's `mallinfo2`."""

    _fields_ = (("counters", ctypes.c_size_t * 10),)


def held_bytes():
    """What malloc has handed out, and about what Python's own allocator has."""
    # The interpreter keeps the names of the last few thousand attributes that it looked up.
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = _Heap
    counters = mallinfo().counters
    return counters[4] + counters[7] + 64 * sys.getallocatedblocks()


def shift(amount):
    @T.prim_func
    def shift(A: T.Tensor(64), extra: T.float32, B: T.Tensor(64)):
        with T.Kernel(2, threads=32) as bx:
            tile = T.alloc_shared(32, "float32")
            T.copy(A[bx * 32], tile)
            for i in T.Parallel(32):
                B[bx * 32 + i] = tile[i] + amount + extra

    return shift


def launch_ten_thousand_times(device):
    kernel, a = tegula.compile(shift(1), -1, target=device), torch.randn(64, device=device)
    for _ in range(2000):
        kernel(a, 2.0)
    before, on_gpu = held_bytes(), torch.cuda.memory_allocated()
    for _ in range(10_000):
        kernel(a, 2.0)
    assert torch.cuda.memory_allocated() <= on_gpu
    grown = held_bytes() - before
    assert grown < THREAD_CACHE_BYTES, f"{grown} bytes"
    assert_equal(kernel(a, 2.0), a + 1 + 2)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_ten_thousand_launches(device, tmp_path):
    # In a process of its own, where no profiler of another test can be keeping records.
    result = run_script(
        tmp_path,
        f"import runpy, sys; sys.path.append({str(Path(__file__).parents[1])!r})\n"
        f"runpy.run_path({__file__!r})['launch_ten_thousand_times']({device!r})",
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("chip", ["cpu", "sm_90a"])
def test_many_compiles(chip):
    count, a = int(os.environ.get("TEGULA_LEAK_COMPILES", 20)), torch.randn(64)

    def compile_each(amounts):
        for amount in amounts:
            kernel = tegula.compile(shift(amount), -1, target=chip)
            if chip == "cpu":
                assert torch.equal(kernel(a, 0.0), a + amount)

    # The cache in memory holds the latest kernels on purpose.
    tegula.disable_cache()
    try:
        compile_each(range(-5, 0))
        before = held_bytes()
        compile_each(range(count))
        grown = held_bytes() - before
    finally:
        tegula.enable_cache()
    print(f"{count} compiles for {chip} kept {grown} bytes")
    assert grown < THREAD_CACHE_BYTES + 50 * count
