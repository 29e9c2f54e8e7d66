"""Fragments that are larger than the registers."""

import pytest
import torch

import tegula.language as T
from support import assert_equal, has_remark, integers

AS_ASKED = {"tegula.disable_extra_threads": True}


@pytest.mark.parametrize("width, spills", [(1000, False), (17000, True)])
def test_a_long_row_spills_with_a_remark(target, width, spills):
    @T.prim_func
    def main(X: T.Tensor((2, width)), Y: T.Tensor((2, width))):
        with T.Kernel(1, threads=64):
            x, top = T.alloc_fragment((2, width), "float32"), T.alloc_fragment(2, "float32")
            T.copy(X, x)
            T.reduce_max(x, top, dim=1)
            for i, j in T.Parallel(2, width):
                Y[i, j] = x[i, j] - top[i]

    run, x = target.compile(main, -1, pass_configs=AS_ASKED), torch.randn(2, width)
    assert_equal(run(x), x - x.amax(1, keepdim=True))
    is_spilt = has_remark(run.kernel, "fragment-spills", buffer="x")
    assert is_spilt == (spills and target.name != "cpu")


@pytest.mark.parametrize("m, threads", [(128, 128), (256, 512)])
def test_an_accumulator_spills(target, m, threads):
    @T.prim_func
    def main(
        A: T.Tensor((m, 64), "float16"), B: T.Tensor((64, 256), "float16"), C: T.Tensor((m, 256))
    ):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_shared((m, 32), "float16"), T.alloc_shared((32, 256), "float16")
            c = T.alloc_fragment((m, 256), "float32")
            T.clear(c)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[0, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C)

    run, a, b = (
        target.compile(main, -1, pass_configs=AS_ASKED),
        integers(m, 64).half(),
        integers(64, 256).half(),
    )
    assert_equal(run(a, b), a.float() @ b.float())
    assert not target.is_nvidia or has_remark(run.kernel, "fragment-spills", buffer="c")
