"""Views with strides or an offset, against torch's `as_strided`."""

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, integers


@pytest.mark.parametrize("scope", ["global", "shared", "local.fragment"])
@pytest.mark.parametrize(("strides", "offset"), [((1, 8), 0), ((14, 2), 3), ((6, 1), 0)])
def test_a_view_reads_and_writes_its_own_elements(target, scope, strides, offset):
    @T.prim_func
    def main(X: T.Tensor((8, 12)), Seen: T.Tensor((7, 8))):
        with T.Kernel(1, threads=32):
            storage = X if scope == "global" else T.alloc_buffer((8, 12), "float32", scope)
            if scope != "global":
                T.copy(X, storage)
            part = T.decl_buffer((5, 6), "float32", storage.data, strides, offset)
            for i, j in T.Parallel(7, 8):
                Seen[i, j] = part[i - 1, j]
            for i, j in T.Parallel(7, 8):
                part[i, j] = 10 * i + j
            if scope != "global":
                T.copy(storage, X)

    x = integers(8, 12)
    after = x.clone()
    part = after.as_strided((5, 6), strides, offset)
    seen = torch.nn.functional.pad(part, (0, 2, 1, 1))
    part.copy_(10 * torch.arange(5)[:, None] + torch.arange(6))
    assert_equal(target.compile(main, -1)(x), seen)
    assert_equal(x, after)


def test_tile_operations_take_a_view_of_a_dynamic_tensor(target):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n, 16), "int32"), Y: T.Tensor((32, n), "int16")):
        transposed = T.view(X, (32, n), "int16", strides=(1, 32))
        with T.Kernel(T.ceildiv(n, 16), threads=32) as bx:
            tile = T.alloc_shared((32, 16), "int16")
            T.copy(transposed[0, bx * 16], tile)
            T.copy(tile, Y[0, bx * 16])

    x = integers(21, 16, dtype=torch.int32, bound=2**30)
    assert_equal(target.compile(main, -1)(x), x.view(torch.int16).T)


def test_a_gemm_and_a_reduction_take_views(target):
    @T.prim_func
    def main(X: T.Tensor((32, 32), "float16"), Y: T.Tensor((32, 32)), Most: T.Tensor(8)):
        with T.Kernel(1, threads=64):
            padded = T.sblock_alloc_buffer((32, 32), "float16", strides=(40, 1), scope="shared")
            x, sums = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            most = T.alloc_fragment(8, "float32")
            T.copy(X, padded)
            T.copy(X, x)
            transposed = T.StridedTensor((32, 32), (1, 32), "float16", data=x.data)
            T.gemm(padded, transposed, sums, clear_accum=True)
            T.reduce_max(T.Tensor((8, 4), "float16", x.data, "shared.dyn"), most)
            T.copy(sums, Y)
            T.copy(most, Most)

    x = integers(32, 32, dtype=torch.float16)
    y, most = target.compile(main, [1, 2])(x)
    assert_equal(y, x.float() @ x.float().T)
    assert_equal(most, x[0].view(8, 4).amax(1))


@pytest.mark.parametrize(
    ("statement", "error", "text"),
    [
        (lambda X: T.view(X, (4, 4), strides=(5, 1)), ValueError, "reaches outside 'X'"),
        (lambda X: T.view(X, (4, 4), strides=(1,)), ValueError, "needs 2 strides"),
        (lambda X: T.Tensor(16, data=X.data, scope="shared"), ValueError, "is in global memory"),
        (
            lambda X: T.atomic_add(T.view(X, 8, strides=2)[0], 1),
            tegula.CompileError,
            "strided view",
        ),
        (lambda X: T.reshape(T.view(X, 8, strides=2), 8), tegula.CompileError, "not contiguous"),
    ],
)
def test_refusals(statement, error, text):
    with pytest.raises(error, match=text):

        @T.prim_func
        def main(X: T.Tensor(16)):
            with T.Kernel(1):
                statement(X)
