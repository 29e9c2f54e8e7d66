"""Triggers of faults that tile compilers are known for. docs/testing.md says where the rest are."""

import mmap

import pytest
import torch

import tegula.language as T
from support import Target, assert_equal, can_launch, has_remark, integers, remarks


@pytest.mark.parametrize("threads", [100, 128])
def test_a_copy_by_the_threads_ahead_of_the_pipelined_loads(target, threads):
    @T.prim_func
    def main(Bias: T.Tensor(63), A: T.Tensor((5, 16, 64)), Out: T.Tensor((16, 64))):
        with T.Kernel(1, threads=threads):
            bias, tile = T.alloc_shared(64, "float32"), T.alloc_shared((16, 64), "float32")
            total = T.alloc_fragment((16, 64), "float32")
            T.clear(total)
            T.copy(Bias[0], bias)
            for k in T.Pipelined(5, num_stages=2):
                T.copy(A[k, :, :], tile)
                for i, j in T.Parallel(16, 64):
                    total[i, j] += tile[i, j] * bias[63 - j]
            T.copy(total, Out)

    bias, a = integers(63), integers(5, 16, 64)
    expected = a.sum(0) * torch.cat([torch.zeros(1), bias.flip(0)])
    assert_equal(target.compile(main, -1)(bias, a), expected)


@pytest.mark.parametrize("partner", [1, 32])
def test_an_atomic_between_plain_accesses_of_another_thread(target, partner):
    @T.prim_func
    def main(Out: T.Tensor(64, "int32")):
        with T.Kernel(1, threads=64):
            t, slots = T.get_thread_binding(), T.alloc_shared(64, "int32")
            slots[t ^ partner] = 0
            T.atomic_add(slots[t], 1)
            Out[t] = slots[t ^ partner]

    assert_equal(target.compile(main, -1)(), torch.ones(64))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8", "float8_e4m3fn"])
@pytest.mark.parametrize("allocate_a", [T.alloc_shared, T.alloc_fragment])
def test_threads_write_the_operands_of_each_matrix_instruction(target, dtype, allocate_a):
    dtype, wide = target.multipliable(dtype), "int32" if dtype == "int8" else "float32"

    @T.prim_func
    def main(A: T.Tensor((2, 64, 32)), B: T.Tensor((2, 16, 32)), C: T.Tensor((64, 16), wide)):
        with T.Kernel(1):
            a, b = allocate_a((64, 32), dtype), T.alloc_shared((16, 32), dtype)
            c = T.alloc_fragment((64, 16), wide)
            T.clear(c)
            for k in range(2):
                for i, j in T.Parallel(64, 32):
                    a[i, j] = A[k, i, j] + 1
                for i, j in T.Parallel(16, 32):
                    b[i, j] = -B[k, i, j]
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C)

    a, b, run = integers(2, 64, 32), integers(2, 16, 32), target.compile(main, -1)
    assert_equal(run(a, b), ((a + 1) @ -b.mT).sum(0))
    if target.name == "sm_90a":
        assert "wgmma.mma_async" in run.kernel.get_kernel_source()


def test_a_store_by_tma_is_not_dead_code(target):
    @T.prim_func
    def main(Out: T.Tensor((128, 32))):
        with T.Kernel(1):
            tile = T.alloc_shared((128, 32), "float32")
            for i, j in T.Parallel(128, 32):
                tile[i, j] = i * 32 + j
            T.copy(tile, Out)

    run = target.compile(main, -1)
    assert_equal(run(), torch.arange(4096).view(128, 32))
    if target.has_tma:
        assert has_remark(run.kernel, "transfer", source="tile", dest="Out", engine="TMA")


def test_a_strided_copy_is_inline_code(target):
    @T.prim_func
    def main(A: T.StridedTensor((8, 16), (80, 3), "float32"), B: T.Tensor((4, 8))):
        with T.Kernel(1):
            T.copy(A[1::2, ::2], B)

    a, run = torch.randn(8, 80)[:, :48:3], target.compile(main, -1)
    assert_equal(run(a), a[1::2, ::2])
    assert target.is_shader or "memrefCopy" not in run.kernel.asm["llvm"]


def test_a_single_element_converts_as_a_tile_does(target):
    @T.prim_func
    def main(A: T.Tensor(4, "int64"), B: T.Tensor((2, 4), "int32")):
        with T.Kernel(1):
            T.copy(A, B[0, :])
            for k in range(4):
                T.copy(A[k], B[1, k])

    a = torch.tensor([-7, 2**32 + 5, 2**31, -(2**40) - 1])
    assert_equal(target.compile(main, -1)(a), torch.tensor([[-7, 5, -(2**31), -1]] * 2))


@pytest.mark.parametrize("width", [192, 229, 257])
def test_a_float32_fragment_of_an_odd_width(target, width):
    @T.prim_func
    def main(A: T.Tensor((3, width)), B: T.Tensor((3, width))):
        with T.Kernel(1, threads=128):
            tile = T.alloc_fragment((3, width), "float32")
            T.copy(A, tile)
            for i, j in T.Parallel(3, width):
                tile[i, j] = tile[i, j] * 2 + j
            T.copy(tile, B)

    a = integers(3, width)
    assert_equal(target.compile(main, -1)(a), a * 2 + torch.arange(width))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("group", [2, 3, 4])
def test_neighbouring_iterations_add_to_one_cell(target, dtype, group):
    @T.prim_func
    def main(A: T.Tensor(384, dtype), B: T.Tensor(200, dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(384):
                T.atomic_add(B[i // group], A[i])

    a, b = (integers(n, dtype=getattr(torch, dtype)) for n in (384, 200))
    expected = b.double().index_add(0, torch.arange(384) // group, a.double())
    target.compile(main)(a, b)
    assert_equal(b, expected)


def test_the_last_of_over_three_billion_elements(target):
    if target.name != "cpu" and can_launch(target.name):
        pytest.skip("launch/test_cuda.py fills the whole tensor")
    count = 3_300_000_000

    @T.prim_func
    def main(Out: T.Tensor(count, "float16"), first: T.int32):
        with T.Kernel(2) as block:
            for lane in T.Parallel(1024):
                Out[(first + block) * 1024 + lane] = 1

    # Pages that nothing touches take no memory. The flag is Linux's MAP_NORESERVE.
    pages = mmap.mmap(-1, 2 * count, mmap.MAP_PRIVATE | 0x4000)
    out, first = torch.frombuffer(pages, dtype=torch.float16), count // 1024 - 1
    target.compile(main)(out, first)
    assert out[first * 1024 :].eq(1).all()
    assert out[first * 1024 - 1] == 0


def test_a_count_down_from_a_run_time_value(target):
    @T.prim_func
    def main(Visited: T.Tensor(12, "int32"), start: T.int32):
        with T.Kernel(1):
            turn = 0
            for value in range(start, 0, -1):
                Visited[turn] = value
                turn += 1  # noqa: SIM113

    visited = torch.zeros(12, dtype=torch.int32)
    target.compile(main)(visited, 10)
    assert visited.tolist() == [*range(10, 0, -1), 0, 0]


def test_single_elements_and_tiles_of_one_tensor_in_nested_loops(target):
    @T.prim_func
    def main(A: T.Tensor((512, 64)), Sums: T.Tensor((2, 2, 512))):
        with T.Kernel(1, threads=256):
            tile, sums = T.alloc_fragment((512, 32), "float32"), T.alloc_fragment(512, "float32")
            for turn in range(2):
                corner = 0.0
                for i, j in T.grid(2, 64):
                    corner += A[511 * i, j]
                for half in range(2):
                    T.copy(A[0, half * 32], tile)
                    T.reduce_sum(tile, sums)
                    for i, j in T.Parallel(512, 32):
                        tile[i, j] += sums[i] - corner
                    T.copy(tile, A[0, half * 32])
                    T.copy(sums, Sums[turn, half, :])

    a = integers(512, 64)
    expected, sums = a.double().view(512, 2, 32), []
    for _ in range(2):
        sums.append(expected.sum(2).T)
        expected = expected + expected.sum(2, keepdim=True) - expected[[0, 511]].sum()
    assert_equal(target.compile(main, -1)(a), torch.stack(sums))
    assert_equal(a, expected.view(512, 64))


def test_a_carried_value_is_each_iterations_own(target):
    @T.prim_func
    def main(A: T.Tensor((16, 24)), B: T.Tensor((16, 24))):
        with T.Kernel(1, threads=64):
            for i, j in T.Parallel(16, 24):
                total = 0.0
                for _ in range(4):
                    if j % 3 != 1:
                        total += i
                B[i, j] = A[i, j] + total

    a = integers(16, 24)
    expected = a + 4 * torch.arange(16)[:, None] * (torch.arange(24) % 3 != 1)
    assert_equal(target.compile(main, -1)(a), expected)


def test_a_carried_index_is_not_aligned_as_the_loops_own_is(target):
    @T.prim_func
    def main(A: T.Tensor(1024), B: T.Tensor(2048)):
        with T.Kernel(1):
            start = 1
            for k in range(0, 2048, 512):
                for j in T.Parallel(512):
                    B[k + j] = A[start + j]
                start += 3

    a, b = integers(1024, bound=100), torch.zeros(2048)
    target.compile(main)(a, b)
    assert_equal(b, torch.cat([a[start : start + 512] for start in (1, 4, 7, 10)]))


def test_a_carried_index_does_not_sweep_the_loops_range(target):
    @T.prim_func
    def main(A: T.Tensor(8), B: T.Tensor(16)):
        with T.Kernel(1):
            tile, place = T.alloc_shared(8, "float32"), 0
            T.copy(A, tile)
            for k in range(16):
                B[k] = tile[place]
                place = (place + 3) % 8

    a = integers(8, bound=100)
    assert_equal(target.compile(main, -1)(a), a[3 * torch.arange(16) % 8])


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize(("value", "depth"), [(0, 32), (2, 32), (1, 16)])
@pytest.mark.parametrize("chip", ["sm_89", "sm_90a"])
def test_a_constant_fp8_operand(chip, dtype, value, depth):
    @T.prim_func
    def main(B: T.Tensor((depth, 16), dtype), C: T.Tensor((16, 16))):
        with T.Kernel(1, threads=32):
            a, b = T.alloc_fragment((16, depth), dtype), T.alloc_shared((depth, 16), dtype)
            c = T.alloc_fragment((16, 16), "float32")
            T.fill(a, value)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, C)

    b = integers(depth, 16)
    run = Target(chip).compile(main, -1)
    assert_equal(run(b.to(getattr(torch, dtype))), value * b.sum(0).expand(16, 16))


def test_a_range_of_threads_stores_what_it_agrees_on_once(target):
    @T.prim_func
    def main(A: T.Tensor(2)):
        with T.Kernel(1, threads=256):
            for _ in range(3):
                if T.get_thread_binding() < 100:
                    A[1] += 1

    target.compile(main)(a := torch.zeros(2))
    assert a.tolist() == [0, 3]


def test_many_reads_of_a_fragment_share_a_copy_until_it_is_written(target):
    @T.prim_func
    def main(A: T.Tensor((64, 128)), n: T.int32, B: T.Tensor((2, 6, 128))):
        with T.Kernel(1, threads=256):
            a = T.alloc_fragment((64, 128), "float32")
            T.copy(A, a)
            for turn in (0, 1):
                for read in (0, 1, 2, 3, 4, 5):
                    for j in T.Parallel(128):
                        B[turn, read, j] = a[n + read, 127 - j]
                for i, j in T.Parallel(64, 128):
                    a[i, j] += 1

    a, run = integers(64, 128, bound=100), target.compile(main, -1)
    assert_equal(run(a, 9), a[9:15].flip(1) + torch.arange(2).view(2, 1, 1))
    if target.name != "cpu":
        assert len(remarks(run.kernel, "transfer", source="a", dest="a (scratch)")) in (1, 2)


@pytest.mark.parametrize("is_range", [True, False], ids=["range", "even threads"])
def test_some_threads_pass_data_through_a_fragment(target, is_range):
    @T.prim_func
    def main(A: T.Tensor(128), B: T.Tensor(128)):
        with T.Kernel(1, threads=256):
            a, tx = T.alloc_fragment(128, "float32"), T.get_thread_binding()
            place = tx if is_range else tx // 2
            if tx < 128 if is_range else tx % 2 == 0:
                a[place] = A[place]
                B[place] = a[127 - place]

    a = integers(128, bound=100)
    assert_equal(target.compile(main, -1)(a), a.flip(0))


def test_a_role_uses_what_the_whole_block_summed_in_tensor_memory():
    @T.prim_func
    def main(A: T.Tensor((128, 32), "float16"), C: T.Tensor((128, 128))):
        with T.Kernel(1, threads=256):
            a, acc = T.alloc_shared((128, 32), "float16"), T.alloc_fragment((128, 128), "float32")
            T.copy(A, a)
            T.clear(acc)
            for _ in range(2):
                T.gemm(a, a, acc, transpose_B=True)
            if T.get_thread_binding() >= 128:
                T.copy(acc, C)

    a, run = integers(128, 32), Target("sm_100a").compile(main, -1)
    assert_equal(run(a.half()), 2 * a @ a.T)
    assert "tcgen05.mma" in run.kernel.asm["ptx"]


def test_a_loop_of_run_time_length_reads_a_fragment_that_every_thread_holds(target):
    @T.prim_func
    def main(X: T.Tensor(128), Y: T.Tensor(200), n: T.int32):
        with T.Kernel(1):
            x, total = T.alloc_fragment(128, "float32"), T.alloc_fragment(1, "float32")
            T.copy(X, x)
            T.reduce_sum(x, total, dim=0)
            for i in T.Parallel(n):
                Y[i] = total[0] + i

    x, y = integers(128), torch.zeros(200)
    target.compile(main)(x, y, 150)
    assert_equal(y, (x.sum() + torch.arange(200)) * (torch.arange(200) < 150))
