"""Tensors that a call makes by itself: those at an address, and scratch."""

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from frontend.harness import Cases, blames
from support import Target, assert_equal, has_remark, integers


def doubling(width=64):
    @T.prim_func
    def main(source: T.ptr, destination: T.ptr, rows: T.int32):
        A = T.make_tensor(source, (rows, width), "float32")
        with T.Kernel(T.ceildiv(rows, 8), threads=32) as bx:
            B = T.make_tensor(destination, (rows, width), "float32")
            tile = T.alloc_shared((8, width), "float32")
            T.copy(A[bx * 8, 0], tile)
            for i, j in T.Parallel(8, width):
                B[bx * 8 + i, j] = 2 * tile[i, j]

    return main


@pytest.mark.parametrize("offset", [0, 1])
def test_a_pointer_takes_a_tensor_of_any_shape(target, offset):
    a, b = integers(11 * 64 + offset)[offset:], torch.zeros(12, 64)
    target.compile(doubling())(a, b, 11)
    assert_equal(b, torch.cat([2 * a.view(11, 64), torch.zeros(1, 64)]))


def test_a_pointer_takes_an_address(target):
    a, b = integers(11, 64).to(target.device), torch.zeros(11, 64, device=target.device)
    target.run_in_place(target.compile(doubling()).kernel, a.data_ptr(), b.data_ptr(), 11)
    assert_equal(b, 2 * a)


def test_a_tensor_at_a_pointer_is_loaded_by_tma():
    @T.prim_func
    def main(source: T.ptr, rows: T.int32, B: T.Tensor((64, 64), "float16")):
        with T.Kernel(1):
            A = T.make_tensor(source, (rows, 64), "float16")
            tile = T.alloc_shared((64, 64), "float16")
            T.copy(A[0, 0], tile, prefer_instruction="tma")
            T.copy(tile, B)

    a = integers(50, 64, dtype=torch.float16)
    actual = tegula.compile(main, -1, target="sm_90a").simulate(a, 50)
    assert_equal(actual, torch.cat([a, torch.zeros(14, 64)]))


def test_an_eager_kernel_with_strides_and_a_null_pointer(target):
    @tegula.jit
    def gather(source: T.ptr, bias, pitch: T.int32):
        bias: T.ptr
        Out = T.empty((5, 3), "int32")
        with T.Kernel(1, threads=32):
            A = T.make_tensor(source, (5, 3), "int32", strides=(pitch, 2))
            Bias = T.make_tensor(bias, 3, "int32")
            for i, j in T.Parallel(5, 3):
                Out[i, j] = A[i, j] + (Bias[j] if bias != 0 else 0)
                if bias is not None:
                    Out[i, j] += Bias[j]
        return Out

    run = target.compile(gather.get_tir())
    a, bias = integers(5, 7, dtype=torch.int32), integers(3, dtype=torch.int32)
    assert_equal(run(a, bias, 7), a[:, :5:2] + 2 * bias)
    assert_equal(run(a, None, 7), a[:, :5:2])


def test_two_tensors_at_one_pointer_are_ordered(target):
    @T.prim_func
    def main(address: T.ptr, Out: T.Tensor(128)):
        with T.Kernel(1, threads=128):
            Flat, Rows = T.make_tensor(address, 128), T.make_tensor(address, (2, 64))
            for i in T.Parallel(128):
                Flat[i] = Flat[i] + 1
            for i in T.Parallel(128):
                Out[i] = Rows[1 - i // 64, i % 64]

    a = integers(128)
    expected = (a + 1).roll(64)
    assert_equal(target.compile(main, -1)(a), expected)


@pytest.mark.parametrize("table_type", [T.ptr, T.int64, T.uint64], ids=repr)
def test_addresses_and_sizes_from_a_table(target, table_type):
    @T.prim_func
    def main(Table: T.Tensor(3, table_type), Rows: T.Tensor(3, "int32"), Out: T.Tensor((3, 6, 4))):
        with T.Kernel(3, threads=32) as bx:
            A = T.make_tensor(Table[bx], (Rows[bx], 4), "float32", strides=(Rows[bx] + 4, 1))
            T.copy(A[0:6, :], Out[bx, :, :])

    device, rows = target.device, [6, 1, 4]
    parts = [integers(n, n + 4).to(device) for n in rows]
    table = torch.tensor([part.data_ptr() for part in parts], device=device)
    arguments = table.view(table_type.as_torch()), torch.tensor(rows, device=device).int()
    actual = target.run_in_place(target.compile(main, -1).kernel, *arguments)
    padded = [torch.nn.functional.pad(part[:, :4], (0, 0, 0, 6 - len(part))) for part in parts]
    assert_equal(actual, torch.stack(padded))


def test_pointer_arithmetic_is_in_bytes(target):
    @T.prim_func
    def main(address: T.ptr):
        with T.Kernel(3, threads=32) as bx:
            Row = T.make_tensor(address + bx * 40, 9)
            for i in T.Parallel(32):
                Row[i] = Row[i] + bx

    a = integers(3, 10)
    expected = a + torch.arange(3)[:, None] * (torch.arange(10) < 9)
    target.compile(main)(a)
    assert_equal(a, expected)


def read_only(*shape):
    array = np.zeros(shape, np.float32)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("destination", "rows", "error", "message"),
    [
        (torch.zeros(7, 64), 8, ValueError, "'B'.*0 to 2048 from 'destination'.*0 to 1792"),
        (np.zeros((8, 64), np.float32)[::-1], 8, ValueError, "only bytes -1792 to 256"),
        (torch.zeros(2049, dtype=torch.uint8)[1:], 8, ValueError, "'B'.*multiple of 4"),
        (torch.zeros(8, 64), -1, ValueError, r"'A' would have the shape \(-1, 64\)"),
        (torch.zeros(8, 64, device="meta"), 8, ValueError, "'destination' is on meta"),
        (read_only(8, 64), 8, ValueError, "writes to 'B', but that array is read-only"),
        (1.5, 8, TypeError, "'destination' is a T.ptr, so it takes a tensor, an int"),
        (-8, 8, ValueError, "-8 is no address"),
    ],
)
def test_wrong_pointer_arguments(destination, rows, error, message):
    with pytest.raises(error, match=message):
        tegula.compile(doubling(), target="cpu")(torch.zeros(8, 64), destination, rows)


def reversed_twice():
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor(n), B: T.Tensor(n)):
        Between = T.alloc_global((2, n + 1), "float32")
        with T.Kernel(T.ceildiv(n, 32), threads=32) as bx:
            for i in T.Parallel(32):
                Between[1, bx * 32 + i] = A[bx * 32 + i] + 1
        with T.Kernel(T.ceildiv(n, 32), threads=32) as bx:
            for i in T.Parallel(32):
                B[bx * 32 + i] = Between[1, n - 1 - bx * 32 - i]

    return main


def test_scratch_is_shared_by_the_kernels_of_a_call(target):
    run = target.compile(reversed_twice(), -1)
    assert [parameter.name for parameter in run.kernel.params] == ["A", "B"]
    for n in (70, 3, 0):
        a = integers(n)
        assert_equal(run(a), a.flip(0) + 1)


def test_scratch_beside_numpy_arrays():
    a = integers(40).numpy()
    actual = tegula.compile(reversed_twice(), -1, target="cpu")(a)
    np.testing.assert_array_equal(actual, a[::-1] + 1)


def test_the_simulator_reports_null_and_unwritten_scratch():
    @T.prim_func
    def main(address: T.ptr, Out: T.Tensor(32)):
        Unwritten = T.alloc_global(32, "float32")
        with T.Kernel(1, threads=32):
            A = T.make_tensor(address, 32)
            for i in T.Parallel(32):
                Out[i] = A[i] + Unwritten[i]

    kernel = tegula.compile(main, -1, target="sm_80")
    with pytest.raises(tegula.SimulationError, match=r"out-of-range.*of 'A'"):
        kernel.simulate(None)
    with pytest.raises(tegula.SimulationError, match="'Unwritten' is read here before"):
        kernel.simulate(integers(32))


refused = Cases()


@refused.raising(tegula.CompileError, "must come before `with T.Kernel")
def scratch_in_a_kernel(address: T.ptr):
    with T.Kernel(1):
        T.alloc_global(4, "float32")  # here


@refused.raising(tegula.CompileError, "no call can give 'n' a value")
def a_size_that_only_a_pointer_has(address: T.ptr):
    T.make_tensor(address, T.dynamic("n"))  # here


@refused.raising(tegula.CompileError, "only integer arithmetic")
def scratch_of_a_float_size(scale: T.float32):
    T.alloc_global(T.int32(scale * 2), "float32")  # here


@refused.raising(tegula.CompileError, "move it into the kernel")
def a_computed_address_outside_a_kernel(address: T.ptr):
    T.make_tensor(address + 16, 4)  # here


@refused.raising(TypeError, "int64 or uint64 address, not a value of type int32")
def a_narrow_address(address: T.int32):
    T.make_tensor(address, 4)  # here


@pytest.mark.parametrize(("function", "error", "message"), refused.params)
def test_refusals(function, error, message):
    with blames(function, error, message):
        T.prim_func(function)


@pytest.mark.parametrize("chip", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("is_strided", [False, True])
def test_asynchronous_copies_from_addresses_of_any_alignment(chip, is_strided):
    @T.prim_func
    def main(Table: T.Tensor(4, T.ptr), Pitches: T.Tensor(4, "int32"), Out: T.Tensor((4, 8, 64))):
        with T.Kernel(1):
            tiles = T.alloc_shared((2, 8, 64), "float16")
            for k in range(5):
                if k < 4:
                    pitch = Pitches[k]
                    sizes = ((7, 60), (pitch, 1)) if is_strided else ((7, pitch), None)
                    A = T.make_tensor(Table[k], sizes[0], "float16", sizes[1])
                    T.async_copy(A[0, 0], tiles[k % 2, :, :])
                    T.ptx_wait_group(1)
                else:
                    T.ptx_wait_group(0)
                if k > 0:
                    for i, j in T.Parallel(8, 64):
                        Out[k - 1, i, j] = tiles[(k - 1) % 2, i, 63 - j]

    target, places = Target(chip), [(0, 64), (1, 64), (8, 72), (0, 67)]
    device = target.device
    parts = [integers(600, dtype=torch.float16).to(device)[at:][: 7 * n] for at, n in places]
    table = torch.tensor([part.data_ptr() for part in parts], device=device)
    pitches = torch.tensor([n for _, n in places], device=device).int()
    kernel = target.compile(main, -1).kernel
    expected, width = torch.zeros(4, 8, 64), 60 if is_strided else 64
    expected[:, :7, :width] = torch.stack([part.view(7, -1)[:, :width] for part in parts])
    assert_equal(target.run_in_place(kernel, table, pitches).cpu(), expected.flip(2))
    assert has_remark(kernel, "transfer", engine="cp.async", bytes=16)
