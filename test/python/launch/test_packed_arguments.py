"""Calls with tensors that hold two elements in each byte."""

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal


def random_bytes(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def halves(packed):
    return torch.stack([packed & 15, packed >> 4], -1).flatten(-2)


def unpacking():
    rows, width, pitch = T.dynamic("rows, width, pitch")

    @T.prim_func
    def main(A: T.StridedTensor((rows, width), (pitch, 1), T.uint4), B: T.Tensor((rows, width))):
        with T.Kernel(rows, threads=32) as bx:
            for j in T.Parallel(width):
                B[bx, j] = A[bx, j]

    return main


@pytest.mark.parametrize("pitch", [8, 16])
def test_dynamic_sizes_and_strides_count_elements(target, pitch):
    a = random_bytes(3, pitch)[:, :7]
    assert_equal(target.compile(unpacking(), -1)(a), halves(a))


def test_any_type_of_bytes_is_accepted():
    kernel, a = tegula.compile(unpacking(), -1, target="cpu"), random_bytes(2, 5)
    for given in (a.view(torch.int8), a.view(torch.float4_e2m1fn_x2), a.numpy()):
        assert_equal(torch.as_tensor(kernel(given)), halves(a))
    with pytest.raises(TypeError, match="'A' takes uint8 or int8 or float4_e2m1fn_x2"):
        kernel(a.int())


def test_a_const_counts_elements_and_an_output_is_packed():
    @tegula.jit(target="cpu")
    def duplicate(A):
        N = T.const("N")
        A: T.Tensor(N, T.float4_e2m1fn)
        B = T.empty(N, T.float4_e2m1fn)
        with T.Kernel(1):
            T.copy(A, B)
        return B

    a = random_bytes(6)
    assert duplicate.compile(a).params[0].shape == (12,)
    assert duplicate(a).dtype == torch.float4_e2m1fn_x2
    assert_equal(duplicate(a).view(torch.uint8), a)
    assert_equal(torch.from_numpy(duplicate(a.numpy())), a)


def test_a_size_from_elsewhere_must_be_even():
    n = T.dynamic("n")

    @T.prim_func
    def main(B: T.Tensor(n), address: T.ptr):
        with T.Kernel(1):
            A = T.make_tensor(address, n, T.uint4)
            for j in T.Parallel(n):
                B[j] = A[j]

    kernel, a, b = tegula.compile(main, target="cpu"), random_bytes(3), torch.zeros(6)
    kernel(b, a)
    assert_equal(b, halves(a))
    with pytest.raises(ValueError, match=r"'A' has two elements in each byte.*unlike 5"):
        kernel(b[:5], a)


def test_a_scalar_cannot_be_packed():
    def main(x: T.int4):
        pass

    with pytest.raises(TypeError, match="'x' cannot be a scalar of int4; use int8"):
        T.prim_func(main)
