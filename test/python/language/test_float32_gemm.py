"""A float32 gemm keeps float32's precision unless TF32 is asked for, against float64."""

import math

import pytest
import torch

import tegula
import tegula.language as T
from support import Target, assert_equal, has_remark, integers

#: TF32 is a thousand times worse.
FLOAT32_ERROR = 4e-7


def product(shape, tile, transposes=(False, False), threads=128, dtype="float32", **options):
    (m, n, k), (bm, bn, bk), (ta, tb) = shape, tile, transposes

    def turned(pair, is_transposed):
        return pair[::-1] if is_transposed else pair

    @T.prim_func
    def main(A: T.Tensor(turned((m, k), ta)), B: T.Tensor(turned((k, n), tb)), C: T.Tensor((m, n))):
        with T.Kernel(T.ceildiv(m, bm), T.ceildiv(n, bn), threads=threads) as (y, x):
            a = T.alloc_shared(turned((bm, bk), ta), dtype)
            b = T.alloc_shared(turned((bk, bn), tb), dtype)
            c = T.alloc_fragment((bm, bn), "float32")
            for step in T.Pipelined(T.ceildiv(k, bk), num_stages=2):
                T.copy(A[turned((y * bm, step * bk), ta)], a)
                T.copy(B[turned((step * bk, x * bn), tb)], b)
                T.gemm(a, b, c, ta, tb, clear_accum=step == 0, **options)
            T.copy(c, C[y * bm, x * bn])

    return main


def error_of(actual, a, b):
    exact = a.double() @ b.double()
    return ((actual - exact).abs() / (a.double().abs() @ b.double().abs())).max()


def multiply(target, a, b, tile, transposes=(False, False), pass_configs=None, **options):
    func = product((len(a), b.shape[1], len(b)), tile, transposes, **options)
    run = target.compile(func, 2, pass_configs=pass_configs)
    stored = [x.T.contiguous() if turn else x for x, turn in zip((a, b), transposes, strict=True)]
    return run(*stored), run.kernel


@pytest.mark.parametrize(
    ("tile", "transposes", "threads", "is_wgmma"),
    [
        ((128, 128, 32), (False, True), 256, True),
        ((128, 64, 64), (False, False), 128, True),
        ((64, 48, 40), (False, False), 128, True),
        ((64, 64, 64), (True, False), 256, True),
        ((48, 24, 20), (True, True), 96, False),
    ],
)
@pytest.mark.parametrize("target", ["cpu", "sm_80", "sm_90a", "sm_100a", "gfx942"], indirect=True)
def test_the_default_is_as_precise_as_float32(target, tile, transposes, threads, is_wgmma):
    if target.is_amd:
        tile = tuple(min(extent, 64) for extent in tile)
    a, b = torch.randn(tile[0] - 4, 120), torch.randn(120, tile[1] - 4)
    c, kernel = multiply(target, a, b, tile, transposes, threads=threads)
    assert error_of(c, a, b) < FLOAT32_ERROR
    is_split = has_remark(kernel, "gemm", instruction="wgmma", precision="3xTF32")
    assert is_split == (is_wgmma and target.name == "sm_90a")


#: wgmma reads B in place in the first, A in the second, and neither in the third.
every_order = pytest.mark.parametrize("transposes", [(False, True), (False, False), (True, False)])


@every_order
@pytest.mark.parametrize("target", ["sm_80", "sm_90a"], indirect=True)
def test_whole_numbers_stay_exact(target, transposes):
    large, small = integers(64, 32, bound=2**17), integers(32, 64, bound=3)
    for a, b in ((large, small), (small.T.contiguous(), large.T.contiguous())):
        assert_equal(multiply(target, a, b, (64, 64, 32), transposes)[0], a.double() @ b.double())


@every_order
@pytest.mark.parametrize("target", ["cpu", "sm_80", "sm_90a"], indirect=True)
def test_infinities_nans_and_huge_values_survive(target, transposes):
    largest = torch.finfo(torch.float32).max
    faint_nan = torch.tensor(0x7F800001, dtype=torch.int32).view(torch.float32)
    hard = torch.tensor([math.inf, -math.inf, math.nan, 0, largest, -largest, 1e30, -1e-15])
    hard = torch.cat([hard, faint_nan[None], torch.tensor([0, 1, -0.75, 1e-3, 5000.3, 1.1e20])])
    # Each result is one product of two of them, among zeros.
    a, b = torch.zeros(64, 32), torch.zeros(32, 64)
    a[: len(hard), 9], b[9, : len(hard)] = hard, hard
    actual, _ = multiply(target, a, b, (64, 64, 32), transposes)
    torch.testing.assert_close(actual, a[:, 9:10] * b[9:10], rtol=2e-6, atol=0, equal_nan=True)


@every_order
@pytest.mark.parametrize("target", ["sm_80", "sm_90a"], indirect=True)
def test_the_least_normal_float_times_infinity_is_infinite(target, transposes):
    a, b = torch.zeros(64, 32), torch.zeros(32, 64)
    a[:2, 9] = b[9, :2] = torch.tensor([math.inf, -torch.finfo(torch.float32).tiny])
    actual, _ = multiply(target, a, b, (64, 64, 32), transposes)
    assert actual[:2, :2].tolist() == [[math.inf, -math.inf], [-math.inf, 0]]


FAST = {tegula.PassConfigKey.TL_ENABLE_FAST_MATH: True}


@pytest.mark.parametrize(
    ("options", "is_tf32"),
    [
        ({"precision": "tf32"}, True),
        ({"dtype": T.tfloat32}, True),
        ({"pass_configs": FAST}, True),
        ({"pass_configs": FAST, "precision": "tf32x3"}, False),
        ({"dtype": T.tfloat32, "precision": "ieee"}, False),
    ],
)
def test_tf32_is_for_those_who_ask(options, is_tf32):
    a, b = torch.randn(2, 64, 64)
    c, kernel = multiply(Target("sm_90a"), a, b, (64, 64, 32), (False, True), **options)
    assert has_remark(kernel, "gemm", instruction="wgmma", precision="TF32") == is_tf32
    assert 1e-5 < error_of(c, a, b) < 2e-3 if is_tf32 else error_of(c, a, b) < FLOAT32_ERROR


def test_operands_in_fragments_and_a_result_in_shared_memory(target):
    @T.prim_func
    def main(A: T.Tensor((64, 64)), B: T.Tensor((64, 32)), C: T.Tensor((64, 32))):
        with T.Kernel(1):
            a, b = T.alloc_fragment((64, 64), "float32"), T.alloc_shared((64, 32), "float32")
            c = T.alloc_shared((64, 32), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True)
            T.gemm(a[:, 8:24], b[8:24, :], c)
            T.copy(c, C)

    a, b = torch.randn(64, 64), torch.randn(64, 32)
    actual = target.compile(main, 2)(a, b)
    assert error_of(actual, torch.cat([a, a[:, 8:24]], 1), torch.cat([b, b[8:24]])) < FLOAT32_ERROR


def explicit(issue, allocate):
    @T.prim_func
    def main(A: T.Tensor((128, 32)), B: T.Tensor((128, 32)), C: T.Tensor((128, 128))):
        with T.Kernel(1, threads=256):
            a, b = (T.alloc_shared((128, 32), "float32") for _ in range(2))
            c = allocate((128, 128), "float32")
            T.copy(A, a)
            T.copy(B, b)
            issue(a, b, c)
            T.copy(c, C)

    return main


def by_wgmma(a, b, c):
    T.wgmma_gemm(a, b, c, transpose_B=True, clear_accum=True)
    T.wait_wgmma(0)


def by_gemm(a, b, c):
    T.gemm(a, b, c, transpose_B=True, clear_accum=True)


@pytest.mark.parametrize(
    ("chip", "issue", "allocate"),
    [("sm_90a", by_wgmma, T.alloc_fragment), ("sm_100a", by_gemm, T.alloc_tmem)],
)
def test_an_authors_own_instruction_is_precise_too(chip, issue, allocate):
    a, b = torch.randn(2, 128, 32)
    actual = Target(chip).compile(explicit(issue, allocate), 2)(a, b)
    assert error_of(actual, a, b.T) < FLOAT32_ERROR


@every_order
@pytest.mark.parametrize("target", ["sm_80", "sm_90a"], indirect=True)
def test_terms_of_one_sign_lose_little_to_truncation(target, transposes):
    """Their errors add up, since tensor cores cut each product and each sum towards zero."""
    a, b = torch.randn(64, 32).abs(), torch.randn(32, 64).abs()
    errors = multiply(target, a, b, (64, 64, 32), transposes)[0] / (a.double() @ b.double()) - 1
    assert errors.mean().abs() < 2 * torch.finfo(torch.float32).eps
    # What a float32 sum of this many terms promises.
    assert errors.abs().max() < 32 * 2**-24


def test_tcgen05_by_hand_must_be_allowed_tf32():
    def by_tcgen05(a, b, c):
        T.tcgen05_gemm(a, b, c, transpose_B=True, clear_accum=True, mbar=None)

    with pytest.raises(tegula.CompileError, match=r'10 bits of the float32 in .a.; allow .*"tf32"'):
        tegula.compile(explicit(by_tcgen05, T.alloc_tmem), target="sm_100a")


def test_a_part_of_a_tfloat32_tile_is_tfloat32_too():
    @T.prim_func
    def main(A: T.Tensor((64, 32)), C: T.Tensor((32, 32))):
        with T.Kernel(1):
            tile, c = T.alloc_shared((64, 32), T.tfloat32), T.alloc_fragment((32, 32), "float32")
            T.copy(A, tile)
            part = T.Tensor((32, 32), "float32", tile.data)
            T.gemm(part, part, c, clear_accum=True)
            T.copy(c, C)

    whole = integers(64, 32)
    # TF32 drops the bit that this adds.
    actual = Target("sm_80").compile(main, -1)(whole * (1 + 2**-14))
    assert_equal(actual, whole[:32] @ whole[:32])
