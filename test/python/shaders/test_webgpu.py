"""The targets "webgpu" and "metal" as users meet them. The language's tests run there too."""

import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from kernels import matmul
from support import assert_equal, integers
from tegula import webgpu
from tegula._drivers import webgpu_driver
from tegula._tools import cli

N = T.dynamic("N")


@T.prim_func
def add(A: T.Tensor(N), B: T.Tensor(N), C: T.Tensor(N)):
    with T.Kernel(T.ceildiv(N, 256), threads=64) as block:
        for i in T.Parallel(256):
            C[block * 256 + i] = A[block * 256 + i] + B[block * 256 + i]


@T.prim_func
def two_kernels(A: T.Tensor(N, "float16"), B: T.Tensor(N, "float16"), total: T.Tensor(1)):
    with T.Kernel(N, threads=32) as block:
        B[block] = A[block] * 2
    with T.Kernel(N, threads=32) as block:
        for i in T.Parallel(1):
            T.atomic_add(total[0], A[block + i])


def compiled(func, out_idx=None):
    return tegula.compile(func, out_idx, target="webgpu")


def test_it_takes_arrays_and_tensors_at_any_offset():
    kernel, (a, b) = compiled(add, -1), torch.randn(2, 1001)
    assert_equal(kernel(a, b), a + b)
    np.testing.assert_array_equal(kernel(a.numpy()[1:], b.numpy()[:-1]), a[1:] + b[:-1])
    assert kernel(a[:0], b[:0]).shape == (0,)


def test_only_a_tensors_own_elements_are_written_back():
    strided = T.StridedTensor((N,), (2,), "int8")

    @T.prim_func
    def main(A: strided, B: strided):
        with T.Kernel(N, threads=32) as block:
            A[block], B[block] = A[block] + 1, B[block] - 1

    x = integers(50, 2, dtype=torch.int8)
    expected = x + torch.tensor([1, -1])
    compiled(main)(x[:, 0], x[:, 1])
    assert_equal(x, expected)


@pytest.mark.parametrize("is_resident", [False, True])
def test_a_later_kernel_sees_a_write_under_another_name(is_resident):
    x, total = integers(70).half(), torch.zeros(1)
    expected, given = 2 * x, webgpu.to_device(x) if is_resident else x
    compiled(two_kernels)(given, given, total)
    assert_equal(given.torch() if is_resident else given, expected)
    assert total == expected.sum()


def test_data_stays_on_the_device(monkeypatch):
    kernel, (a, b) = compiled(add, -1), integers(2, 500)
    total, step = webgpu.to_device(a), webgpu.to_device(b.numpy())
    with monkeypatch.context() as patch:
        patch.delattr(type(webgpu_driver.device_for().queue), "read_buffer")
        for _ in range(3):
            total = kernel(total, step)
    assert isinstance(total, webgpu.DeviceArray)
    assert_equal(pickle.loads(pickle.dumps(total)).torch(), a + 3 * b)
    assert_equal(kernel(total, b).torch(), a + 4 * b)
    with pytest.raises(ValueError, match="'A' is on the WebGPU device"):
        tegula.compile(add, -1, target="cpu")(total, step)


def test_a_grid_is_longer_than_a_dispatch():
    @T.prim_func
    def main(A: T.Tensor((2, N), "int32")):
        with T.Kernel(N, 2, threads=1) as (x, y):
            A[y, x] = 2 * x + y

    a = torch.zeros(2, 70000, dtype=torch.int32)
    compiled(main)(a)
    assert_equal(a, torch.arange(140000).view(-1, 2).T)


def test_a_failed_assertion_raises_at_the_next_wait():
    @T.prim_func
    def main(A: T.Tensor(1)):
        with T.Kernel(1, threads=32):
            T.device_assert(A[0] >= 0, "negative")
            T.device_assert(A[0] < 1, "too large")

    kernel = compiled(main)
    with pytest.raises(RuntimeError, match=r"test_webgpu.py.*too large"):
        kernel(torch.ones(1))
    kernel(torch.zeros(1))
    kernel(webgpu.to_device(-torch.ones(1)))
    with pytest.raises(RuntimeError, match="negative"):
        webgpu.synchronize()


def test_a_long_loop_is_right_or_an_error():
    @T.prim_func
    def main(A: T.Tensor(N, "int32"), total: T.Tensor(1, "int32")):
        with T.Kernel(1, threads=1):
            count = T.alloc_var("int32")
            for i in range(N):
                count += A[i]
            total[0] = count

    kernel, a = compiled(main, -1), integers(100_000, dtype=torch.int32)
    assert kernel(a[:60000]) == a[:60000].sum()
    try:
        assert kernel(a) == a.sum()
    except RuntimeError as error:
        assert "llvmpipe" in webgpu_driver.device_for().description and "65,535" in str(error)


@pytest.mark.parametrize(
    ("dtype", "statement", "message"),
    [
        ("float64", lambda A: A[1], "float64.*no 64-bit types; use float32"),
        ("int64", lambda A: A[1], "no 64-bit types; use int32"),
        ("int32", lambda A: T.shfl_xor(A[1], 1), "warps that run together"),
        ("int32", lambda A: T.sync_grid() or 0, "order of accesses among blocks"),
        ("int32", lambda A: T.print(A[0]) or 0, "printing"),
        ("int32", lambda A: T.cluster_sync() or 0, "clusters"),
        ("int32", lambda A: T.tma_copy(A, T.alloc_shared(64, "int32")) or 0, "TMA|barrier"),
    ],
)
def test_what_it_lacks_is_refused_at_its_line(dtype, statement, message):
    with pytest.raises(tegula.CompileError, match=f"test_webgpu.py.*({message})"):

        @T.prim_func
        def main(A: T.Tensor(64, dtype)):
            with T.Kernel(1, threads=32):
                A[0] = statement(A)

        compiled(main)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("max-compute-workgroup-storage-size", "bytes of shared memory.*use smaller tiles"),
        ("max-compute-invocations-per-workgroup", "threads in a block.*use fewer threads"),
        ("max-storage-buffers-per-shader-stage", "buffers.*use fewer tensors"),
        ("max-storage-buffer-binding-size", "largest binding.*smaller parts"),
    ],
)
def test_the_limits_are_the_devices(monkeypatch, limit, message):
    monkeypatch.setitem(webgpu_driver.device_for().limits, limit, 2)
    with pytest.raises(ValueError, match=message):
        compiled(matmul(64, 64, 64), -1)(*torch.zeros(2, 64, 64).half())


def test_a_saved_kernel_runs_on_any_arguments(tmp_path):
    compiled(add).save(tmp_path / "add.tegula", ["webgpu", "metal"])
    kernel, x = tegula.load(tmp_path / "add.tegula"), integers(3, 301)
    expected = 2 * x[0] + x[1]
    kernel(x[0], x[1], x[2])
    kernel(x[0], x[2], x[2])
    assert_equal(x[2], expected)
    assert "kernel void tegula_add" in tegula.load(tmp_path / "add.tegula", "metal").asm["msl"]


def test_a_file_of_version_1_still_runs():
    kernel = tegula.load(Path(__file__).parents[1] / "samples" / "shader-1.zip")
    x, y, total = integers(70).half(), torch.zeros(70).half(), torch.zeros(1)
    kernel(x, y, total)
    assert_equal(y, 2 * x)
    assert total == x.sum()


def test_it_is_tuned_and_explained():
    @tegula.autotune([{"block": 64}, {"block": 256}], rep=1, warmup=1, progress=False)
    @tegula.jit(target="webgpu")
    def doubled(A, block=64):
        n = T.const("n")
        A: T.Tensor(n)
        B = T.empty(n)
        with T.Kernel(T.ceildiv(n, block), threads=64) as b:
            for i in T.Parallel(block):
                B[b * block + i] = 2 * A[b * block + i]
        return B

    x = torch.randn(1000)
    assert_equal(doubled(x), 2 * x)
    kernel = doubled.compile(x)
    assert kernel.latency > 0 and "64 threads and 0 shared bytes" in kernel.explain()
    kernel.get_profiler().assert_allclose(lambda a: 2 * a)


def test_the_doctor_names_the_device(capsys):
    cli.main(["doctor"])
    assert webgpu_driver.device_for().description in capsys.readouterr().out


@pytest.mark.parametrize("func", [matmul(100, 70, 50), two_kernels], ids=["gemm", "two"])
def test_the_spirv_is_valid_and_becomes_msl(tmp_path, func):
    kernel = tegula.compile(func, target="metal")
    kernel.export_library(tmp_path / "kernel.spv")
    subprocess.run(["spirv-val", "--target-env", "vulkan1.1", tmp_path / "kernel.spv"], check=True)
    assert kernel.asm["spirv"] == compiled(func).asm["spirv"]
    assert kernel.asm["msl"].count("kernel void ") == len(kernel._program.compiled.launches)
    assert "[[buffer(2)]]" in kernel.get_kernel_source()


def test_metal_is_only_translated():
    with pytest.raises(ValueError, match="only translates"):
        tegula.compile(add, -1, target="metal")(*torch.zeros(2, 8))
