"""On-chip buffers start at zero, and only those that need it are cleared."""

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, has_remark, integers, remarks, run_explicit

ALLOCATORS = {"shared": T.alloc_shared, "fragment": T.alloc_fragment, "local": T.alloc_local}


@pytest.mark.parametrize("clears_first", [False, True])
def test_an_accumulator_starts_at_zero(target, clears_first):
    @T.prim_func
    def main(A: T.Tensor((64, 96), "float16"), steps: T.int32, C: T.Tensor((3, 64, 64))):
        with T.Kernel(3) as bx:
            a, acc = T.alloc_shared((64, 32), "float16"), T.alloc_fragment((64, 64), "float32")
            for k in T.Pipelined(steps, num_stages=2):
                T.copy(A[0, k * 32], a)
                T.gemm(a, a, acc, transpose_B=True, clear_accum=clears_first and k == 0)
            T.copy(acc, C[bx, :, :])

    run, a = target.compile(main, -1), integers(64, 96, dtype=torch.float16)
    target.assert_pipelined(run.kernel, 2, "a")
    for steps in (3, 0):
        used = a[:, : 32 * steps].float()
        assert_equal(run(a, steps), (used @ used.T).expand(3, -1, -1))


@pytest.mark.parametrize("space", ALLOCATORS)
@pytest.mark.parametrize("size", [24, 300])
def test_the_unwritten_part_of_a_buffer_is_zero_each_time_it_is_allocated(target, space, size):
    @T.prim_func
    def main(A: T.Tensor(size), Counts: T.Tensor(3, "int32"), Out: T.Tensor((3, size))):
        with T.Kernel(1):
            for row in range(3):
                buffer = ALLOCATORS[space](size, "float32")
                for i in range(Counts[row]):
                    buffer[i] = A[i]
                T.copy(buffer, Out[row, :])

    a, counts = integers(size) + 9, torch.tensor([20, 5, 0]).int()
    assert_equal(target.compile(main, -1)(a, counts), a * (torch.arange(size) < counts[:, None]))


def test_what_only_some_threads_write_is_zero_for_the_others(target):
    @T.prim_func
    def main(A: T.Tensor(128), Out: T.Tensor((2, 128))):
        with T.Kernel(1):
            tile, own = T.alloc_shared(128, "float32"), T.alloc_local(2, "float32")
            tx = T.get_thread_binding()
            if A[tx] > 0:
                tile[tx] = A[tx]
                own[tx % 2] = A[tx]
            Out[0, tx] = tile[127 - tx]
            Out[1, tx] = own[0] + own[1]

    a = integers(128)
    assert_equal(target.compile(main, -1)(a), torch.stack([a.relu().flip(0), a.relu()]))


def test_a_tile_that_tma_fills_in_part():
    @T.prim_func
    def main(A: T.Tensor((8, 64)), Out: T.Tensor((16, 64))):
        with T.Kernel(1, threads=256):
            tile, full = T.alloc_shared((16, 64), "float32"), T.alloc_barrier(128)
            with T.ws(0):
                T.barrier_wait(full, 0)
                T.copy(tile, Out)
            with T.ws(1):
                T.tma_copy(A, tile[8:16, :], barrier=full)
                T.barrier_arrive(full)

    a = integers(8, 64)
    assert_equal(run_explicit("sm_90a", main, a), torch.cat([torch.zeros(8, 64), a]))


@pytest.mark.parametrize("threads", [128, 192])
def test_tensor_memory_that_is_only_added_to(threads):
    @T.prim_func
    def main(A: T.Tensor((128, 64), "float16"), C: T.Tensor((128, 16))):
        with T.Kernel(1, threads=threads):
            a, sums = T.alloc_shared((128, 64), "float16"), T.alloc_tmem((2, 128, 16), "float32")
            T.copy(A, a)
            with T.ws(0):
                T.gemm(a, a[0:16, :], sums[1, :, :], transpose_B=True)
                T.copy(sums[1, :, :], C)

    a = integers(128, 64, dtype=torch.float16)
    assert_equal(run_explicit("sm_100a", main, a), a.float() @ a[:16].float().T)


@T.macro
def in_halves(A, tile, flag, missing):
    T.copy(A[0:4, :], tile[0:4, :])
    T.copy(A[4 : 8 - missing, :], tile[4 : 8 - missing, :])


@T.macro
def row_by_row(A, tile, flag, missing):
    for row in range(8 - missing):
        T.copy(A[row, :], tile[row, :])


@T.macro
def by_a_flat_index(A, tile, flag, missing):
    for i in T.Parallel(128 - 16 * missing):
        tile[i // 16, i % 16 ^ 3] = A[i // 16, i % 16 ^ 3]


@T.macro
def on_both_sides(A, tile, flag, missing):
    for i, j in T.Parallel(8, 16):
        if flag > j:
            tile[i, j] = -A[i, j]
        elif i < 8 - missing:
            tile[i, j] = A[i, j]


@T.macro
def through_a_view(A, tile, flag, missing):
    T.copy(
        T.view(A, 256, "int16")[: 256 - 32 * missing],
        T.view(tile, 256, "int16")[: 256 - 32 * missing],
    )


@T.macro
def by_threads(A, tile, flag, missing):
    tx = T.get_thread_binding()
    if tx < 32:
        for i in range(tx, 128 - 16 * missing, 32):
            tile[i // 16, i % 16] = A[i // 16, i % 16]


@pytest.mark.parametrize("missing", [0, 1])
@pytest.mark.parametrize(
    "write",
    [in_halves, row_by_row, by_a_flat_index, on_both_sides, through_a_view, by_threads],
    ids=lambda write: write.__name__,
)
def test_a_tile_is_cleared_only_if_its_writes_leave_a_gap(write, missing):
    @T.prim_func
    def main(A: T.Tensor((8, 16)), flag: T.int32, Out: T.Tensor((8, 16))):
        with T.Kernel(1):
            tile = T.alloc_shared((8, 16), "float32")
            write(A, tile, flag, missing)
            T.copy(tile, Out)

    kernel, a = tegula.compile(main, -1, target="cpu"), integers(8, 16) + 9
    assert has_remark(kernel, "cleared-first") == missing
    assert_equal(kernel(a, 0), a * (torch.arange(8) < 8 - missing)[:, None])


@pytest.mark.parametrize("lag", [0, 1])
def test_a_write_serves_reads_at_the_same_index_and_under_the_same_test(lag):
    @T.prim_func
    def main(A: T.Tensor((4, 16)), n: T.int32, Out: T.Tensor((5, 16))):
        with T.Kernel(1):
            slots, row = T.alloc_shared((2, 16), "float32"), T.alloc_shared(16, "float32")
            for k in range(n):
                T.copy(A[k, :], slots[k % 2, :])
                T.copy(slots[(k + lag) % 2 if lag else k % 2, :], Out[k, :])
            if n > 3 + lag:
                T.copy(A[0, :], row)
            if n > 3:
                T.copy(row, Out[4, :])

    kernel, a = tegula.compile(main, -1, target="cpu"), integers(4, 16) + 9
    assert len(remarks(kernel, "cleared-first")) == 2 * lag
    zero = torch.zeros(1, 16)
    assert_equal(kernel(a, 4), torch.cat([zero, a[:3], zero] if lag else [a, a[:1]]))
