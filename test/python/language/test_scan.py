"""Running sums and maxima, against torch and NumPy."""

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, has_remark, integers

SHARED, FRAGMENT = "shared", "local.fragment"


def scanner(scan, shape, dtype, scope, threads, out_dtype=None, out_scope=None, **options):
    @T.prim_func
    def main(A: T.Tensor(shape, dtype), B: T.Tensor(shape, out_dtype or dtype)):
        with T.Kernel(1, threads=threads):
            tile = T.alloc_buffer(shape, dtype, scope)
            T.copy(A, tile)
            if out_scope:
                result = T.alloc_buffer(shape, out_dtype or dtype, out_scope)
                scan(tile, result, **options)
                T.copy(result, B)
            else:
                scan(tile, **options)
                T.copy(tile, B)

    return main


@pytest.mark.parametrize(
    ("shape", "dim", "reverse", "scope", "out_scope", "threads"),
    [
        ((1,), 0, False, SHARED, None, 32),
        ((229,), 0, False, FRAGMENT, None, 96),
        ((576,), -1, True, SHARED, None, 128),
        ((6, 80), 1, False, SHARED, SHARED, 64),
        ((5, 176), 1, True, FRAGMENT, SHARED, 160),
        ((96, 6), 0, True, SHARED, FRAGMENT, 64),
        ((192, 3), 0, False, FRAGMENT, FRAGMENT, 48),
        ((40, 40), 0, False, SHARED, None, 32),
        ((2, 35, 3), 1, False, SHARED, None, 32),
    ],
)
def test_cumsum(target, shape, dim, reverse, scope, out_scope, threads):
    a = integers(*shape, bound=1000)
    kernel = scanner(
        T.cumsum, shape, "float32", scope, threads, None, out_scope, dim=dim, reverse=reverse
    )
    expected = a.flip(dim).cumsum(dim).flip(dim) if reverse else a.cumsum(dim)
    assert_equal(target.compile(kernel, 1)(a), expected)


@pytest.mark.parametrize(
    ("dtype", "out_dtype"),
    [("bool", "int32"), ("int8", "int8"), ("float16", "float16"), ("int32", "float64")],
)
def test_sums_are_made_in_the_result_type_or_float32(target, dtype, out_dtype):
    a = torch.randint(0, 2 if dtype == "bool" else 120, (2, 80)).to(getattr(torch, dtype))
    kernel = scanner(T.cumsum, a.shape, dtype, SHARED, 32, out_dtype, SHARED, dim=1)
    assert_equal(target.compile(kernel, 1)(a), a.long().cumsum(1))


@pytest.mark.parametrize("dtype", ["float32", "int16", "uint8"])
def test_cummax_skips_nans(target, dtype):
    a = (torch.randn(3, 96) * 9 + torch.arange(-140, -44)).long().to(getattr(torch, dtype))
    if dtype == "float32":
        a[torch.rand(a.shape) < 0.3] = a[1, :12] = torch.nan
    kernel = scanner(T.cummax, a.shape, dtype, FRAGMENT, 64, dim=1)
    assert_equal(target.compile(kernel, 1)(a), torch.from_numpy(np.fmax.accumulate(a.numpy(), 1)))


@pytest.mark.parametrize("scope", [SHARED, FRAGMENT])
def test_slices(target, scope):
    @T.prim_func
    def main(A: T.Tensor((4, 80), "int32"), n: T.int32, B: T.Tensor((4, 80), "int32")):
        with T.Kernel(1, threads=32):
            tile = T.alloc_buffer((4, 80), "int32", scope)
            T.copy(A, tile)
            T.cumsum(tile[0, 3:n], dim=1, reverse=True)
            T.cumsum(tile[1, 0:70], tile[1, 5:75], dim=-1)
            T.cummax(tile[2:4, ::2], reverse=True)
            T.copy(tile, B)

    a = integers(4, 80, dtype=torch.int32, bound=99)
    run = target.compile(main, 2)
    for n in (3, 62):
        expected = a.clone()
        expected[0, 3:n] = a[0, 3:n].flip(0).cumsum(0).flip(0)
        expected[1, 5:75] = a[1, :70].cumsum(0)
        expected[2, ::2] = a[2:, ::2].amax(0)
        assert_equal(run(a, n), expected)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("shape", "dim", "threads"),
    [
        ((16, 64), 1, 128),
        ((3, 70), 1, 96),
        ((1000,), 0, 128),
        ((9001,), 0, 128),
        ((2, 4100), 1, 192),
        ((64, 64), 0, 128),
        ((100, 130), 0, 256),
        ((3, 50, 8), 1, 64),
    ],
)
def test_fragments_of_any_layout(target, shape, dim, threads, reverse):
    a = integers(*shape, bound=1000)
    kernel = scanner(T.cumsum, shape, "float32", FRAGMENT, threads, dim=dim, reverse=reverse)
    expected = a.flip(dim).cumsum(dim).flip(dim) if reverse else a.cumsum(dim)
    assert_equal(target.compile(kernel, 1)(a), expected)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_run_of_nans_stays_nan(target, reverse):
    a = torch.randn(700)
    a[:300] = torch.nan
    kernel = scanner(T.cummax, a.shape, "float32", FRAGMENT, 128, reverse=reverse)
    order = torch.arange(700).flip(0) if reverse else torch.arange(700)
    expected = torch.from_numpy(np.fmax.accumulate(a.numpy()))
    assert_equal(target.compile(kernel, 1)(a[order]), expected[order])


@pytest.mark.parametrize("dim", [0, 1])
def test_an_accumulator_is_scanned_in_its_own_layout(target, dim):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64))):
        with T.Kernel(1):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            T.cumsum(c, dim=dim)
            T.copy(c, C)

    a, run = integers(64, 64, dtype=torch.float16), target.compile(main, 1)
    assert_equal(run(a), (a.float() @ a.float()).cumsum(dim))
    if target.name in ("sm_80", "sm_90a"):
        assert has_remark(run.kernel, "scan-across-warps") == (dim == 0)


@pytest.mark.parametrize("shape, barriers", [((16, 128), 0), ((1, 1024), 1)])
def test_a_scan_stays_in_registers_and_shuffles(shape, barriers):
    kernel = scanner(T.cumsum, shape, "float32", FRAGMENT, 128, dim=1)
    ptx = tegula.compile(kernel, target="sm_90a").asm["ptx"]
    assert (ptx.count("bar.sync"), "ld.shared" in ptx) == (barriers, barriers > 0)
    assert ptx.count("shfl.sync") == 5 * shape[0] * shape[1] // 512


@pytest.mark.parametrize("scope", [SHARED, FRAGMENT])
@pytest.mark.parametrize("first, end", [(0, 16), (48, 80), (128, 256)])
def test_some_of_the_threads_scan(target, scope, first, end):
    @T.prim_func
    def main(A: T.Tensor((4, 100)), B: T.Tensor((4, 100))):
        with T.Kernel(1, threads=256):
            tx, tile = T.get_thread_binding(), T.alloc_buffer((4, 100), "float32", scope)
            T.copy(A, tile)
            if first <= tx < end:
                T.cumsum(tile, dim=1)
            T.copy(tile, B)

    a = integers(4, 100)
    assert_equal(target.compile(main, 1)(a), a.cumsum(1))
