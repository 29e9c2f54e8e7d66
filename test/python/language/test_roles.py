"""Tile operations on a subset of the threads."""

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, has_remark, integers


@pytest.mark.parametrize(("threads", "split"), [(96, 32), (128, 1), (100, 48)])
def test_each_side_of_a_test_on_the_thread_has_its_own_tiles(target, threads, split):
    @T.prim_func
    def main(
        A: T.Tensor((4, 4)),
        R: T.Tensor((4, 320), "bfloat16"),
        Sums: T.Tensor((2, 4)),
        Mixed: T.Tensor(320),
        Sides: T.Tensor((2, threads), "int32"),
    ):
        with T.Kernel(1, threads=threads):
            tx, side = T.get_thread_binding(), 0
            common = T.alloc_shared((4, 4), "float32")
            T.copy(A, common)
            if tx < split:
                square, sums = T.alloc_fragment((4, 4), "float32"), T.alloc_fragment(4, "float32")
                T.copy(common, square)
                for dim in (0, 1):
                    T.reduce_sum(square, sums, dim=dim)
                    T.copy(sums, Sums[dim, :])
                side = 1
                Sides[0, tx] = 5
            else:
                rows = T.alloc_shared((4, 64), "bfloat16")
                for k in T.Pipelined(5, num_stages=2):
                    T.copy(R[0, k * 64], rows)
                    for j in T.Parallel(64):
                        Mixed[k * 64 + j] = sum(common[0, s] * rows[s, j] for s in (0, 1, 2, 3))
                side = 2
                Sides[0, tx] = 6
            T.clear(common)
            Sides[1, tx] = side

    a, r = integers(4, 4), integers(4, 320, dtype=torch.bfloat16)
    sums, mixed, sides = target.compile(main, [2, 3, 4])(a, r)
    assert_equal(sums, torch.stack([a.sum(0), a.sum(1)]))
    assert_equal(mixed, a[0] @ r.float())
    assert_equal(sides, (torch.arange(threads) >= split) + torch.tensor([[5], [1]]))


def test_warpgroups_each_multiply_with_one_fragment_declared_outside(target):
    @T.prim_func
    def main(
        A: T.Tensor((128, 64), "float16"), B: T.Tensor((64, 64), "float16"), C: T.Tensor((128, 64))
    ):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            for i, j in T.Parallel(64, 64):
                b[i, j] = -B[i, j]
            for group in (0, 1):
                with T.ws(group):
                    T.gemm(a[64 * group : 64 * group + 64, :], b, acc, clear_accum=True)
                    T.copy(acc, C[64 * group, 0])

    a, b = integers(128, 64, dtype=torch.float16), integers(64, 64, dtype=torch.float16)
    run = target.compile(main, -1)
    assert_equal(run(a, b), -a.float() @ b.float())
    assert not has_remark(run.kernel, "fragment-in-shared-memory")


@pytest.mark.parametrize("last_group", [1, 0])
def test_a_fragment_passes_between_the_block_and_its_roles(target, last_group):
    @T.prim_func
    def main(A: T.Tensor((64, 32), "float16"), C: T.Tensor((64, 64)), Sums: T.Tensor(64)):
        with T.Kernel(1, threads=256):
            a = T.alloc_shared((64, 32), "float16")
            acc, sums = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment(64, "float32")
            T.copy(A, a)
            T.fill(acc, 1)
            with T.ws(1):
                T.gemm(a, a, acc, transpose_B=True)
            with T.ws(last_group):
                T.reduce_sum(acc, sums)
            T.copy(acc, C)
            T.copy(sums, Sums)

    a = integers(64, 32, dtype=torch.float16)
    run = target.compile(main, [1, 2])
    c, sums = run(a)
    assert_equal(c, a.float() @ a.float().T + 1)
    assert_equal(sums, c.sum(1))
    assert has_remark(run.kernel, "fragment-in-shared-memory") == (last_group == 0)


def test_roles_meet_at_named_barriers(target):
    @T.prim_func
    def main(A: T.Tensor((3, 64, 32), "float16"), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=256):
            a = T.alloc_shared((64, 32), "float16")
            with T.ws(0):
                acc = T.alloc_fragment((64, 64), "float32")
                T.clear(acc)
                for _ in range(3):
                    T.sync_threads(0, 256)
                    T.gemm(a, a, acc, transpose_B=True)
                    T.sync_threads(1, 256)
                T.copy(acc, C)
            with T.ws(1):
                for k in range(3):
                    for i, j in T.Parallel(64, 32):
                        a[i, j] = A[k, i, j] + 1
                    T.sync_threads(0, 256)
                    T.sync_threads(1, 256)

    a = integers(3, 64, 32, dtype=torch.float16)
    assert_equal(target.compile(main, -1)(a), ((a + 1).float() @ (a + 1).float().mT).sum(0))


def test_nested_and_partly_run_time_tests(target):
    @T.prim_func
    def main(A: T.Tensor((3, 64)), B: T.Tensor((4, 3, 64))):
        with T.Kernel(3, threads=128) as bx:
            tx, s = T.get_thread_binding(), T.alloc_shared(64, "float32")
            if tx >= 64:
                s[tx - 64] = A[bx, tx - 64]
                B[0, bx, tx - 64] = s[127 - tx]
                if tx < 96:
                    T.copy(s, B[1, bx, :])
                elif tx < 10:
                    T.fill(B[1, bx, :], 9)
            if 32 <= tx < 64 and bx == 1:
                T.copy(s, B[2, bx, :])
            T.copy(s, B[3, bx, :])

    a, b = integers(3, 64, bound=50), torch.zeros(4, 3, 64)
    target.compile(main)(a, b)
    assert_equal(b, torch.stack([a.flip(1), a, a * torch.tensor([[0], [1], [0]]), a]))


@pytest.mark.parametrize(
    ("test", "row", "message"),
    [
        (lambda tx, n: tx % 2 == 0, lambda tx: 0, "may not all reach it"),
        (lambda tx, n: tx < n, lambda tx: 0, "may not all reach it"),
        (lambda tx, n: n > 0, lambda tx: tx, "may differ between them"),
    ],
)
def test_a_tile_operation_needs_threads_that_agree(test, row, message):
    @T.prim_func
    def main(A: T.Tensor((128, 64)), n: T.int32):
        with T.Kernel(1):
            tx = T.get_thread_binding()
            if test(tx, n):
                T.clear(A[row(tx), :])

    with pytest.raises(tegula.CompileError, match=rf"(?s){message}.*T\.clear"):
        tegula.compile(main, target="sm_80")
