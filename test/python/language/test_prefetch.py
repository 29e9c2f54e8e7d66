"""Cache prefetches and programmatic dependent launch."""

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, can_launch, has_remark, integers


def test_prefetches_change_no_result_even_past_the_end(target):
    @T.prim_func
    def main(A: T.Tensor((3, 200)), B: T.Tensor((3, 200))):
        with T.Kernel(3) as row:
            T.prefetch_l1(A[row, 0])
            for i in T.Parallel(200):
                T.prefetch_l2(A[row + 1, i], eviction_policy="evict_last")
                B[row, i] = 2 * A[row, i]

    run, a = target.compile(main, -1), integers(3, 200)
    assert_equal(run(a), 2 * a)
    if target.is_nvidia:
        policy = "::evict_last" * target.has("cache_policies")
        for instruction in ("prefetch.global.L1", f"prefetch.global.L2{policy} "):
            assert instruction in run.kernel.asm["ptx"]


def chained_products(size):
    """The second kernel may start while the first runs, and multiplies what that one writes."""

    @T.macro
    def multiply(A, B, C):
        with T.Kernel(size // 64, size // 64) as (x, y):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.pdl_trigger()
            T.clear(c)
            T.pdl_sync()
            for k in T.Pipelined(size // 64, num_stages=2):
                T.copy(A[64 * y, 64 * k], a)
                T.copy(B[64 * k, 64 * x], b)
                T.gemm(a, b, c)
            T.copy(c, C[64 * y, 64 * x])

    @T.prim_func
    def main(A: T.Tensor((size, size), "float16"), B: T.Tensor((size, size), "float16")):
        between, C = T.alloc_global((size, size), "float16"), T.empty((size, size), "float32")
        multiply(A, B, between)
        multiply(between, B, C)
        return C

    return main


def test_a_kernel_that_starts_early_sees_what_the_last_one_wrote(target):
    run = target.compile(chained_products(128))
    a, b = (integers(128, 128, dtype=torch.float16, bound=1) for _ in range(2))
    assert_equal(run(a, b), a.double() @ b.double() @ b.double())
    if target.is_nvidia:
        assert ("griddepcontrol" in run.kernel.asm["ptx"]) == target.has_tma


def test_the_producer_warps_wait_too():
    kernel = tegula.compile(chained_products(128), target="sm_90a")
    assert has_remark(kernel, "warp-specialized")
    first = kernel.asm["ptx"].split(".entry")[1]
    assert first.count("griddepcontrol.wait") == 2


def test_no_load_is_taken_for_constant_or_moved_ahead_of_the_wait():
    @T.prim_func
    def main(A: T.Tensor((4, 128)), B: T.Tensor((5, 128))):
        with T.Kernel(1):
            tile = T.alloc_shared(128, "float32")
            for k in T.Pipelined(4, num_stages=2):
                T.pdl_sync()
                T.copy(A[k, :], tile)
                T.copy(tile, B[k, :])
            T.copy(A[0, :], B[4, :])

    kernel = tegula.compile(main, target="sm_90a")
    assert ".nc" not in kernel.asm["ptx"]
    assert not has_remark(kernel, "pipelined")


@pytest.mark.skipif(not can_launch("sm_90a"), reason="needs an H100")
def test_long_chains_are_right_when_repeated_and_in_a_graph():
    kernel, graph = tegula.compile(chained_products(512)), torch.cuda.CUDAGraph()
    a, b = (integers(512, 512, dtype=torch.float16, bound=1).cuda() for _ in range(2))
    kernel(a, b)
    with torch.cuda.graph(graph):
        replayed = kernel(a, b)
    for _ in range(20):
        a.copy_(integers(512, 512, bound=1))
        direct = kernel(a, b)
        graph.replay()
        for actual in (direct, replayed):
            assert_equal(actual, a.double() @ b.double() @ b.double())
