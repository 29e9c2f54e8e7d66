"""Views of fragments, against torch's views."""

import numpy as np
import pytest
import torch

import tegula.language as T
from support import Target, assert_equal, integers

SHAPES = [(24,), (2, 12), (6, 4), (4, 6), (1, 2, 3, 1, 4), (3, 2, 4), (24, 1)]


@pytest.mark.parametrize("shape", SHAPES)
def test_indices_follow_row_major_order(shape):
    @T.prim_func
    def main(A: T.Tensor(shape), B: T.Tensor((len(SHAPES), 24))):
        with T.Kernel(1):
            tile = T.alloc_fragment(shape, "float32")
            T.copy(A, tile)
            for row, other in enumerate(SHAPES):
                T.copy(T.reshape(tile, other), T.view(B, (len(SHAPES), *other))[row, :])

    a = torch.randn(shape)
    assert_equal(Target("cpu").compile(main, 1)(a), a.flatten().expand(len(SHAPES), 24))


@pytest.mark.parametrize(
    ("shape", "other", "threads"),
    [
        ((4, 80), (16, 20), 96),
        ((229,), (1, 229), 64),
        ((6, 96), (9, 64), 128),
        ((2, 176), (352,), 48),
    ],
)
def test_elements_and_copies(target, shape, other, threads):
    @T.prim_func
    def main(A: T.Tensor(other), B: T.Tensor(shape), C: T.Tensor(other)):
        with T.Kernel(1, threads=threads):
            tile = T.alloc_fragment(shape, "float32")
            alias = T.reshape(tile, other)
            flat = T.reshape(alias, np.prod(shape))
            T.copy(A, alias)
            for i in T.Parallel(flat.shape[0]):
                flat[i] += i
            T.copy(tile, B)
            T.fill(alias, 5)
            T.clear(flat[3:50])
            T.copy(alias, C)

    a = integers(*other, bound=999)
    b, c = target.compile(main, [1, 2])(a)
    position = torch.arange(a.numel())
    assert_equal(b, (a.flatten() + position).view(shape))
    assert_equal(c.flatten(), torch.where((position >= 3) & (position < 50), 0, 5))


def test_a_reduction_of_groups(target):
    @T.prim_func
    def main(A: T.Tensor((4, 192)), B: T.Tensor(24)):
        with T.Kernel(1, threads=64):
            tile, peaks = T.alloc_fragment((4, 192), "float32"), T.alloc_fragment(24, "float32")
            T.copy(A, tile)
            T.reduce_absmax(T.reshape(tile, (4, 6, 32)), T.reshape(peaks, (4, 6)), dim=2)
            T.copy(peaks, B)

    a = torch.randn(4, 192)
    assert_equal(target.compile(main, 1)(a), a.view(24, 32).abs().amax(1))


def test_gemm(target):
    @T.prim_func
    def main(
        A: T.Tensor((2, 8, 32), "float16"),
        B: T.Tensor((32, 16), "float16"),
        C: T.Tensor((16, 2, 8)),
    ):
        with T.Kernel(1, threads=32):
            a, b = T.alloc_fragment(A.shape, "float16"), T.alloc_shared(B.shape, "float16")
            c = T.alloc_fragment(C.shape, "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.fill(c, 1)
            T.gemm(T.reshape(a, (16, 32)), b, T.reshape(c, (16, 16)))
            T.copy(c, C)

    a, b = integers(2, 8, 32).half(), integers(32, 16).half()
    expected = a.view(16, 32).double() @ b.double() + 1
    assert_equal(target.compile(main, 2)(a, b).view(16, 16), expected)


@pytest.mark.parametrize(
    ("shape", "dtype", "other", "other_dtype"),
    [
        ((2, 80), "float32", (2, 80), "int32"),
        ((2, 80), "float32", (2, 160), "bfloat16"),
        ((2, 96), "int8", (2, 12), "int64"),
        ((8, 5), "float16", (5, 4), "int32"),
        ((3, 7), "float64", (168,), "uint8"),
    ],
)
def test_another_dtype(target, shape, dtype, other, other_dtype):
    @T.prim_func
    def main(A: T.Tensor(shape, dtype), B: T.Tensor(other, other_dtype)):
        with T.Kernel(1, threads=64):
            tile = T.alloc_fragment(shape, dtype)
            alias = T.view(tile, other, other_dtype)
            held = T.alloc_shared(other, other_dtype)
            T.copy(B, held)
            T.copy(A, tile)
            T.copy(alias, B)
            T.copy(held, alias)
            T.copy(tile, A)

    def random(shape, dtype):
        # No byte has its top two bits set, so no float is a NaN.
        count = int(np.prod(shape)) * T.dtype(dtype).bytes
        return (
            torch.randint(0, 64, (count,), dtype=torch.uint8)
            .view(getattr(torch, dtype))
            .view(shape)
        )

    a, b = random(shape, dtype), random(other, other_dtype)
    before = [x.flatten().view(torch.uint8).tolist() for x in (a, b)]
    target.compile(main)(a, b)
    assert [x.flatten().view(torch.uint8).tolist() for x in (b, a)] == before


def test_iterations_may_store_to_parts_of_one_element(target):
    @T.prim_func
    def main(A: T.Tensor((3, 20), "int32"), B: T.Tensor((3, 20), "int32")):
        with T.Kernel(1, threads=96):
            words = T.alloc_fragment((3, 20), "int32")
            T.copy(A, words)
            pieces = T.view(words, (3, 80), "int8")
            for i, j in T.Parallel(3, 80):
                pieces[i, j] += j
            T.copy(words, B)

    a = integers(3, 20, dtype=torch.int32, bound=2**30)
    expected = a.view(torch.int8) + torch.arange(80, dtype=torch.int8)
    assert_equal(target.compile(main, 1)(a), expected.view(torch.int32))


def test_a_copy_between_views_of_one_fragment_reads_first(target):
    @T.prim_func
    def main(A: T.Tensor((4, 24)), B: T.Tensor((4, 24))):
        with T.Kernel(1, threads=32):
            tile = T.alloc_fragment((4, 24), "float32")
            T.copy(A, tile)
            flat = T.reshape(tile, 96)
            T.copy(flat[0:80], flat[7:87])
            T.copy(tile, B)

    a = torch.randn(96)
    expected = torch.cat([a[:7], a[:80], a[87:]])
    assert_equal(target.compile(main, 1)(a.view(4, 24)).flatten(), expected)


def test_quantising_groups_moves_nothing_between_threads(gpu_target):
    @T.prim_func
    def main(A: T.Tensor((8, 256), "bfloat16"), B: T.Tensor((8, 256), "uint4")):
        with T.Kernel(1, threads=128):
            x, y = T.alloc_fragment(A.shape, "float32"), T.alloc_fragment(A.shape, "uint4")
            lows = T.alloc_fragment((8, 8), "float32")
            T.copy(A, x)
            T.reduce_min(T.reshape(x, (8, 8, 32)), lows)
            for i, j in T.Parallel(8, 256):
                y[i, j] = x[i, j] - lows[i, j // 32]
            T.copy(y, B)

    groups = integers(64, 32, bound=7) + integers(64, 1, bound=50)
    codes = (groups - groups.amin(1, keepdim=True)).view(8, 256)
    run = gpu_target.compile(main, 1)
    assert_equal(run(groups.view(8, 256).bfloat16()), codes[:, ::2] + 16 * codes[:, 1::2])
    assert ".shared" not in run.kernel.get_kernel_source()


@pytest.mark.parametrize(
    ("shape", "dtype"), [((16, 8), "int16"), ((128, 1), "int16"), ((8, 8), "int32")]
)
def test_an_index_from_data_stays_in_its_row_of_a_fragments_view(target, shape, dtype):
    rows, columns = shape

    @T.prim_func
    def main(
        X: T.Tensor((8, 16), "int16"), At: T.Tensor(6, "int32"), Y: T.Tensor((rows, 6), dtype)
    ):
        with T.Kernel(1):
            x = T.alloc_fragment((8, 16), "int16")
            view = T.view(x, shape, dtype)
            T.copy(X, x)
            for i, j in T.Parallel(rows, 6):
                Y[i, j] = view[i, At[j]]
            for i, j in T.Parallel(rows, 6):
                view[i, At[j]] = j
            T.copy(x, X)

    x = torch.randint(1, 999, (8, 16), dtype=torch.int16)
    at = torch.tensor([-1, columns, 2**30, 0, -(2**31), columns + 1], dtype=torch.int32)
    after = x.clone().view(getattr(torch, dtype)).view(shape)
    read = after.new_zeros(rows, 6)
    read[:, 3], after[:, 0] = after[:, 0], 3
    assert_equal(target.compile(main, 2)(x, at), read)
    assert_equal(x, after.view(torch.int16).view(8, 16))
