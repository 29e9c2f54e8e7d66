"""A kernel whose fragments do not fit gets more threads, in its block and then in a cluster."""

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, has_remark, integers


def is_spread(target, run):
    return has_remark(run.kernel, "spread-over-cluster") == target.has_tma


def product(threads, hint=lambda: None):
    @T.prim_func
    def main(
        A: T.Tensor((128, 64), "float16"),
        B: T.Tensor((64, 256), "float16"),
        C: T.Tensor((128, 256)),
    ):
        with T.Kernel(1, threads=threads):
            hint()
            a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((32, 256), "float16")
            c = T.alloc_fragment((128, 256), "float32")
            T.clear(c)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[0, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C)

    return main


@pytest.mark.parametrize("threads", [64, 128])
def test_a_large_accumulator_gets_more_threads(target, threads):
    run = target.compile(product(threads), -1)
    a, b = integers(128, 64).half(), integers(64, 256).half()
    assert_equal(run(a, b), a.float() @ b.float())
    if target.name in ("sm_80", "sm_90a"):
        assert has_remark(run.kernel, "extra-threads", threads=256, asked=threads)
        assert not has_remark(run.kernel, "fragment-spills")


def test_a_kernel_that_is_tuned_for_its_threads_keeps_them():
    tuned = product(128, lambda: T.annotate_min_blocks_per_sm(1))
    assert not has_remark(tegula.compile(tuned, target="sm_90a"), "extra-threads")


def test_a_kernel_that_can_tell_its_threads_keeps_them(target):
    @T.prim_func
    def main(X: T.Tensor((40000,)), Y: T.Tensor((40000,)), Seen: T.Tensor((256,), "int32")):
        with T.Kernel(1, threads=64):
            x = T.alloc_fragment(40000, "float32")
            T.copy(X, x)
            Seen[T.get_thread_binding()] = 1
            T.copy(x, Y)

    x, y, seen = torch.randn(40000), torch.zeros(40000), torch.zeros(256, dtype=torch.int32)
    target.compile(main)(x, y, seen)
    assert_equal(y, x)
    assert_equal(seen, torch.arange(256) < 64)


@pytest.mark.parametrize("width", [65536, 66001])
def test_a_long_row_is_shared_by_a_cluster(target, width):
    rows = T.dynamic("rows")

    @T.prim_func
    def main(X: T.Tensor((rows, width)), Y: T.Tensor((rows, width)), Sums: T.Tensor((rows,))):
        with T.Kernel(rows, threads=256) as r:
            x = T.alloc_fragment(width, "float32")
            top, total = T.alloc_fragment(1, "float32"), T.alloc_fragment(1, "float32")
            T.copy(X[r, :], x)
            T.reduce_max(x, top)
            for j in T.Parallel(width):
                x[j] = x[j] - top[0] + j % 3
            T.reduce_sum(x, total)
            # Each block that made this addition would count.
            for i in T.Parallel(1):
                T.atomic_add(Sums[r + i], total[0])
            T.copy(x, Y[r, :])

    # No element is zero or more, so padding that counted as zero would show.
    x = integers(2, width) - 9
    x[0, -1] = x[1, 20000] = -2
    run, y, sums = target.compile(main), torch.empty(2, width), torch.zeros(2)
    run(x, y, sums)
    expected = x + 2 + torch.arange(width) % 3
    assert_equal(y, expected)
    assert_equal(sums, expected.sum(1))
    assert is_spread(target, run)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_goes_on_from_block_to_block(target, reverse):
    width = 33001

    @T.prim_func
    def main(X: T.Tensor((2, width), "int32"), Y: T.Tensor((2, width), "int32")):
        with T.Kernel(1, threads=256):
            x = T.alloc_fragment((2, width), "int32")
            T.copy(X, x)
            T.cumsum(x, dim=1, reverse=reverse)
            T.copy(x, Y)

    run, x = target.compile(main, -1), integers(2, width, dtype=torch.int32)
    assert_equal(run(x), x.flip(1).cumsum(1).flip(1) if reverse else x.cumsum(1))
    assert is_spread(target, run)


def test_the_blocks_see_each_others_writes(target):
    width = 65536

    @T.prim_func
    def main(X: T.Tensor((width,))):
        with T.Kernel(1, threads=256):
            x, top = T.alloc_fragment(width, "float32"), T.alloc_fragment(1, "float32")
            for _ in range(2):
                T.copy(X, x)
                T.reduce_max(x, top)
                for j in T.Parallel(width):
                    X[(j + 30001) % width] = x[j] + top[0]

    run, x = target.compile(main), integers(width)
    once = x.roll(30001) + x.max()
    run(x)
    assert_equal(x, once.roll(30001) + once.max())
    assert is_spread(target, run)


def test_a_row_that_is_indexed_freely_stays_in_one_block():
    width = 65536

    @T.prim_func
    def main(X: T.Tensor((width,), "int8"), Y: T.Tensor((width,), "int8")):
        with T.Kernel(1, threads=256):
            x, wide = T.alloc_fragment(width, "int8"), T.alloc_fragment(width, "float32")
            T.copy(X, x)
            T.copy(X, wide)
            for j in T.Parallel(width):
                Y[j] = x[width - 1 - j] + wide[j]

    kernel, x = tegula.compile(main, -1, target="sm_90a"), integers(width, dtype=torch.int8)
    assert not has_remark(kernel, "spread-over-cluster")
    assert_equal(kernel.simulate(x), x + x.flip(0))
