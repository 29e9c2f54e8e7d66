"""With automatic barriers off, those that our own operations and choices need are still there."""

import pytest
import torch

import tegula
import tegula.language as T
from support import ORDERS, assert_equal, integers

NO_BARRIERS = {"tl.disable_thread_storage_sync": True}


def test_reductions_scans_and_transpositions(gpu_target):
    @T.prim_func
    def main(X: T.Tensor((4, 512)), Y: T.Tensor((512, 4))):
        with T.Kernel(1, threads=256):
            x, total = T.alloc_fragment((4, 512), "float32"), T.alloc_fragment(4, "float32")
            T.copy(X, x)
            T.reduce_sum(x, total, dim=1)
            T.cumsum(x, dim=1)
            for j, i in T.Parallel(512, 4):
                Y[j, i] = x[3 - i, 511 - j] + total[i]

    x = integers(4, 512)
    run = gpu_target.compile(main, -1, pass_configs=NO_BARRIERS)
    assert_equal(run(x), x.cumsum(1).flip(0, 1).T + x.sum(1))


def test_multi_buffers_and_a_result_that_takes_over_their_memory(gpu_target):
    @T.prim_func
    def main(A: T.Tensor((64, 128), "float16"), C: T.Tensor((64, 64), "float16")):
        with T.Kernel(1):
            a, acc = T.alloc_shared((64, 32), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(acc)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[0, k * 32], a)
                T.gemm(a, a, acc, transpose_B=True)
            T.copy(acc, C)

    a = integers(64, 128, dtype=torch.float16, bound=2)
    run = gpu_target.compile(main, -1, pass_configs=NO_BARRIERS)
    assert_equal(run(a), a.float() @ a.float().T)


@pytest.mark.parametrize("order", ORDERS)
def test_no_barrier_parts_a_wait_from_its_signal(order):
    @T.prim_func
    def main(X: T.Tensor(128), Flag: T.Tensor(1, "int32"), Y: T.Tensor(32), Z: T.Tensor(128)):
        with T.Kernel(1, threads=64):
            tile, passed = T.alloc_shared(128, "float32"), T.alloc_shared(32, "float32")
            thread = T.get_thread_binding()
            T.copy(X, tile, disable_tma=True)
            if thread < 32:
                while T.atomic_load(Flag[0], "acquire") < 32:
                    pass
                Y[thread] = passed[31 - thread]
            if thread >= 32:
                passed[thread - 32] = tile[thread - 32]
                T.atomic_add(Flag[0], 1, memory_order="release")
            for i in T.Parallel(128):
                tile[i] = passed[i % 32]
            Z[thread] = tile[127 - thread]
            Z[thread + 64] = tile[63 - thread]

    x, flag = torch.randn(128), torch.zeros(1, dtype=torch.int32)
    kernel = tegula.compile(main, [2, 3], target="sm_90a", pass_configs=NO_BARRIERS)
    y, z = kernel.simulate(x, flag, order=order)
    assert_equal(y, x[:32].flip(0))
    assert_equal(z, y.repeat(4))
