"""The 4-bit types and float8_e8m0fnu, against ml_dtypes."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from frontend.harness import apply
from support import Target, assert_equal, integers

KINDS = ["int4", "uint4", "float4_e2m1fn"]
FP4, E8M0 = "float4_e2m1fn", "float8_e8m0fnu"


def random_bytes(*shape):
    """For a 4-bit tensor of this shape."""
    return torch.randint(0, 256, (*shape[:-1], shape[-1] // 2), dtype=torch.uint8)


def unpacked(packed, dtype):
    packed = packed.view(torch.uint8).numpy()
    codes = np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1)
    return torch.from_numpy(codes.view(getattr(ml_dtypes, dtype)).astype(np.float32))


def rounded(x, dtype):
    if dtype == FP4:
        return torch.from_numpy(x.numpy().astype(ml_dtypes.float4_e2m1fn).astype(np.float32))
    lowest = -8 if dtype == "int4" else 0
    return (x.long() - lowest) % 16 + lowest


def around(points):
    below, above = (points.nextafter(torch.full_like(points, end)) for end in (0, math.inf))
    return torch.cat([points, below, above])


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32", "float64"])
def test_float4_rounds_to_nearest_even_and_saturates(target, source):
    x = around((torch.arange(32) / 4).to(getattr(torch, source)))
    x = torch.cat([x, -x, torch.tensor([1e4, math.inf, -math.inf], dtype=x.dtype)])
    # ml_dtypes would round a float64 twice. Of two equally near values the first wins.
    values = torch.tensor([0, 1, 2, 4, 0.5, 1.5, 3, 6], dtype=torch.float64)
    nearest = values[(x.double().abs().clamp(max=7)[:, None] - values).abs().argmin(1)]
    (actual,) = apply(target, lambda x: [T.cast(x, FP4)], [x], ["float64"])
    assert actual.view(torch.int64).tolist() == nearest.copysign(x).view(torch.int64).tolist()
    assert [T.float4_e2m1fn(each).operands[0] for each in x.tolist()] == actual.tolist()


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_e8m0_rounds_up_and_saturates(target, source):
    powers = 2.0 ** torch.tensor([-140, -128, -127, -126, -9, 0, 1, 126, 127], dtype=torch.float64)
    x = torch.cat([around(powers.to(getattr(torch, source))), torch.randn(30) * 9])
    x = torch.cat([x, torch.tensor([0, math.inf, math.nan])])
    candidates = [2.0 ** (code - 127) for code in range(254)]
    expected = [255 if math.isnan(v) else sum(c < abs(v) for c in candidates) for v in x.tolist()]
    (actual,) = apply(target, lambda x: [x], [x], [E8M0])
    assert actual.view(torch.uint8).tolist() == expected
    constants = apply(target, lambda _: x.tolist(), [x[:1]], [E8M0] * len(x))
    assert [each.view(torch.uint8).item() for each in constants] == expected


def test_every_e8m0_is_read_exactly(target):
    @T.prim_func
    def main(A: T.Tensor(256, E8M0), B: T.Tensor(256), C: T.Tensor(256, "uint8")):
        with T.Kernel(1, threads=96):
            tile = T.alloc_shared(256, E8M0)
            T.copy(A, tile)
            T.copy(tile, B)
            for i in T.Parallel(256):
                C[i] = T.reinterpret(tile[i], "uint8")

    codes = torch.arange(256, dtype=torch.uint8)
    values, bits = target.compile(main, [1, 2])(codes.view(torch.float8_e8m0fnu))
    assert_equal(values, codes.view(torch.float8_e8m0fnu).float())
    assert_equal(bits, codes)


def test_arithmetic_widens_and_casts_wrap(target):
    def body(x):
        nibble = T.int4(x)
        real = T.reinterpret(nibble, FP4)
        return nibble, T.uint4(x), nibble * nibble, -nibble, ~nibble, real * real, real < nibble

    x = torch.arange(-20, 20, dtype=torch.int32)
    nibble, real = rounded(x, "int4"), unpacked((x & 15).byte(), FP4)[::2]
    expected = [nibble, x & 15, nibble**2, -nibble, ~nibble, real**2, real < nibble]
    for actual, reference in zip(apply(target, body, [x], ["float32"] * 7), expected, strict=True):
        assert_equal(actual, reference)


@pytest.mark.parametrize(
    ("dtype", "scope", "width", "threads"),
    [
        ("int4", "shared", 176, 96),
        ("uint4", "local.fragment", 80, 64),
        (FP4, "shared", 96, 48),
        (FP4, "local.fragment", 576, 128),
        ("int4", "local", 6, 32),
    ],
)
def test_copies_in_every_direction(target, dtype, scope, width, threads):
    shape = (3, width)

    @T.prim_func
    def main(
        A: T.Tensor(shape, dtype),
        X: T.Tensor(shape),
        Same: T.Tensor(shape, dtype),
        Wide: T.Tensor(shape),
        Narrow: T.Tensor(shape, dtype),
    ):
        with T.Kernel(1, threads=threads):
            tile = T.alloc_buffer(shape, dtype, scope)
            T.copy(A, tile)
            T.copy(tile, Same)
            T.copy(tile, Wide)
            T.copy(X, tile)
            T.copy(tile, Narrow)

    a, x = (
        random_bytes(*shape),
        torch.rand(shape) * 7.9 * (1 if dtype == "uint4" else integers(*shape).sign()),
    )
    same, wide, narrow = target.compile(main, [2, 3, 4])(a, x)
    assert (same.dtype, same.shape) == (T.dtype(dtype).as_torch(), a.shape)
    assert_equal(same.view(torch.uint8), a)
    assert_equal(wide, unpacked(a, dtype))
    assert_equal(unpacked(narrow, dtype), rounded(x, dtype))


def test_a_ragged_copy_of_dynamic_width_uses_tma(target):
    m, n = T.dynamic("m n")

    @T.prim_func
    def main(A: T.Tensor((m, n), FP4), B: T.Tensor((8, 128), "bfloat16")):
        with T.Kernel(1, threads=32):
            T.annotate_safe_value({A: -1.5})
            tile = T.alloc_shared((8, 64), FP4)
            for k in T.serial(2):
                T.copy(A[0, k * 64], tile)
                T.copy(tile, B[0, k * 64])

    @T.prim_func
    def pipelined(A: T.Tensor((m, n), FP4), B: T.Tensor((8, 128), "bfloat16")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((8, 64), FP4)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[0, k * 64], tile)
                T.copy(tile, B[0, k * 64])

    a = random_bytes(5, 96)
    for kernel, outside in ((main, -1.5), (pipelined, 0)):
        run = target.compile(kernel, 1)
        assert_equal(
            run(a), torch.nn.functional.pad(unpacked(a, FP4), (0, 32, 0, 3), value=outside)
        )
    if target == Target("sm_90a"):
        assert "cp.async.bulk.tensor" in run.kernel.get_kernel_source()


@pytest.mark.parametrize("scope", ["shared", "local.fragment"])
def test_iterations_may_share_a_byte(target, scope):
    @T.prim_func
    def main(A: T.Tensor((2, 80), "int4"), B: T.Tensor((2, 80), "int4")):
        with T.Kernel(1, threads=96):
            tile = T.alloc_buffer((2, 80), "int4", scope)
            T.copy(A, tile)
            for i, j in T.Parallel(2, 80):
                tile[i, j] += j
            for i, j in T.Parallel(2, 77):
                B[i, j + 2] = tile[i, j]

    a, b = random_bytes(2, 80), random_bytes(2, 80)
    expected = unpacked(b, "int4")
    expected[:, 2:79] = rounded(unpacked(a, "int4") + torch.arange(80), "int4")[:, :77]
    target.compile(main)(a, b)
    assert_equal(unpacked(b, "int4"), expected)


def test_slices_that_start_or_end_inside_a_byte(target):
    @T.prim_func
    def main(A: T.Tensor((5, 40), FP4), n: T.int32):
        with T.Kernel(1, threads=32):
            T.fill(A[0, 4:20], -3)
            T.fill(A[1, 3:n], 0.6)
            T.copy(A[2, 0:21], A[2, 5:26])
            T.copy(A[3, 2:30], A[4, 7:35])

    a = random_bytes(5, 40)
    before = unpacked(a, FP4)
    expected = before.clone()
    expected[0, 4:20], expected[1, 3:11] = -3, 0.5
    expected[2, 5:26], expected[4, 7:35] = before[2, :21], before[3, 2:30]
    target.compile(main)(a, 11)
    assert_equal(unpacked(a, FP4), expected)


@pytest.mark.parametrize("scope", ["shared", "local.fragment", "local"])
def test_views_to_and_from_bytes(target, scope):
    @T.prim_func
    def main(
        A: T.Tensor((2, 8), "uint8"),
        B: T.Tensor((4, 8)),
        C: T.Tensor(4, "int32"),
        D: T.Tensor((2, 8), "uint8"),
    ):
        with T.Kernel(1, threads=32):
            raw, nibbles = T.alloc_buffer((2, 8), "uint8", scope), T.alloc_buffer(32, FP4, scope)
            T.copy(A, raw)
            T.copy(T.view(raw, (4, 8), FP4), B)
            T.copy(T.view(A, 32, FP4), nibbles)
            T.copy(T.view(nibbles, 4, "int32"), C)
            T.clear(T.view(raw, (2, 16), "int4")[1, 3:4])
            T.copy(raw, D)

    a = random_bytes(2, 16) | 16
    b, c, d = target.compile(main, [1, 2, 3])(a)
    assert_equal(b, unpacked(a, FP4).view(4, 8))
    assert_equal(c, a.view(torch.int32).flatten())
    a[1, 1] &= 15
    assert_equal(d, a)


@pytest.mark.parametrize(
    ("dtype", "result"), [("int4", "int32"), ("uint4", "int32"), (FP4, "float32")]
)
def test_gemm(target, dtype, result):
    @tegula.jit
    def product(A, B):
        M, N, K = T.const("M N K")
        A: T.Tensor((M, K), dtype)
        B: T.Tensor((N, K), dtype)
        C = T.empty((M, N), result)
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((M, 64), dtype), T.alloc_shared((N, 64), dtype)
            c = T.alloc_fragment((M, N), result)
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, 64), num_stages=2):
                T.copy(A[0, k * 64], a)
                T.copy(B[0, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C)
        return C

    a, b = random_bytes(64, 160), random_bytes(24, 160)
    expected = unpacked(a, dtype).double() @ unpacked(b, dtype).double().T
    assert_equal(target.compile(product.get_tir(a, b))(a, b), expected)


def test_names_and_limits():
    assert [T.fp8.determine_fp8_type(x) for x in ("e4m3", "e5m2")] == [
        "float8_e4m3fn",
        "float8_e5m2",
    ]
    limits = [f(kind).operands[0] for kind in (*KINDS, E8M0) for f in (T.min_value, T.max_value)]
    assert limits == [-8, 7, 0, 15, -6, 6, 2.0**-127, 2.0**127]


def test_strided_rows_of_run_time_length(target):
    n, pitch = T.dynamic("n pitch")

    @tegula.jit
    def convert(A: T.StridedTensor((3, n), (pitch, 1), "int4")):
        Real, Wide = T.empty((3, n), FP4), T.empty((3, n), "int16")
        with T.Kernel(3, threads=32) as bx:
            T.copy(A[bx, :], Real[bx, :])
            T.copy(A[bx, :], Wide[bx, :])
        return Real, Wide

    a = random_bytes(3, 200)[:, 1:89]
    real, wide = target.compile(convert.get_tir())(a)
    assert_equal(wide, unpacked(a, "int4"))
    assert_equal(unpacked(real, FP4), rounded(unpacked(a, "int4"), FP4))


@pytest.mark.parametrize("scope", ["shared", "local.fragment"])
def test_reductions_and_scans(target, scope):
    @T.prim_func
    def main(
        A: T.Tensor((4, 80), "int4"), Sums: T.Tensor(4, "int32"), Peaks: T.Tensor((4, 80), "int4")
    ):
        with T.Kernel(1, threads=64):
            tile, sums = T.alloc_buffer(A.shape, "int4", scope), T.alloc_fragment(4, "int32")
            T.copy(A, tile)
            T.reduce_abssum(tile, sums)
            T.copy(sums, Sums)
            T.cummax(tile)
            T.copy(tile, Peaks)

    a = random_bytes(4, 80)
    sums, peaks = target.compile(main, [1, 2])(a)
    assert_equal(sums, unpacked(a, "int4").abs().sum(1))
    assert_equal(unpacked(peaks, "int4"), unpacked(a, "int4").cummax(0).values)


def test_single_elements_of_a_tensor_are_updated_in_place(target):
    @T.prim_func
    def main(A: T.Tensor(10, "int4")):
        with T.Kernel(1, threads=64):
            T.annotate_safe_value({A: -2})
            for i in T.Parallel(5):
                A[2 * i] = A[2 * i + 3]
            A[1] += 1

    a = random_bytes(10)
    expected = unpacked(a, "int4")
    expected[::2] = torch.cat([expected[3::2], torch.tensor([-2])])
    expected[1] += 1
    target.compile(main)(a)
    assert_equal(unpacked(a, "int4"), rounded(expected, "int4"))


@pytest.mark.parametrize("scope", ["global", "shared"])
def test_a_loop_that_writes_both_halves_stores_bytes(target, scope):
    @T.prim_func
    def main(X: T.Tensor((6, 80), "int32"), Q: T.Tensor((6, 80), "int4")):
        with T.Kernel(2, threads=64) as bx:
            tile = Q if scope == "global" else T.alloc_shared((6, 80), "int4")
            for i, j in T.Parallel(6, 40):
                tile[i, bx * 40 + j] = X[i, bx * 40 + j] + j
            if scope == "shared":
                T.copy(tile[:, bx * 40 : bx * 40 + 40], Q[0, bx * 40])

    x, run = integers(6, 80, dtype=torch.int32, bound=99), target.compile(main, 1)
    assert_equal(unpacked(run(x), "int4"), rounded(x + torch.arange(80) % 40, "int4"))
    assert target.is_shader or "atomicrmw and" not in run.kernel.asm["llvm"]


def test_a_test_on_data_may_part_the_halves_of_a_byte(target):
    @T.prim_func
    def main(X: T.Tensor((3, 80), "int32"), Q: T.Tensor((3, 80), "uint4"), n: T.int32):
        with T.Kernel(1, threads=64):
            for i, j in T.Parallel(3, n):
                if X[i, j] > 0:
                    Q[i, j] += X[i, j]

    x, q = integers(3, 80, dtype=torch.int32), random_bytes(3, 80)
    expected = unpacked(q, "uint4") + x.clamp(min=0) * (torch.arange(80) < 75)
    target.compile(main)(x, q, 75)
    assert_equal(unpacked(q, "uint4"), rounded(expected, "uint4"))


def test_iterations_that_meet_in_a_packed_element_all_count(target):
    @T.prim_func
    def main(X: T.Tensor((9, 20), "int32"), Sums: T.Tensor(20, "int4"), Bins: T.Tensor(8, "uint4")):
        with T.Kernel(1, threads=64):
            for i, j in T.Parallel(9, 20):
                Sums[j] += X[i, j]
            for j in T.Parallel(20):
                Bins[X[0, j] & 7] += 1

    x, sums, bins = integers(9, 20, dtype=torch.int32), random_bytes(20), random_bytes(8)
    counts = torch.bincount(x[0] & 7, minlength=8)
    expected = unpacked(sums, "int4") + x.sum(0), unpacked(bins, "uint4") + counts
    target.compile(main)(x, sums, bins)
    assert_equal(unpacked(sums, "int4"), rounded(expected[0], "int4"))
    assert_equal(unpacked(bins, "uint4"), rounded(expected[1], "uint4"))


@pytest.mark.parametrize(("start", "scope"), [("global", "local.fragment"), ("shared", "shared")])
def test_a_copy_that_unpacks_makes_wide_accesses(start, scope):
    @T.prim_func
    def main(Q: T.Tensor((32, 128), "uint4"), X: T.Tensor((32, 128), "float16")):
        with T.Kernel(1, threads=128):
            levels = Q if start == "global" else T.alloc_shared((32, 128), "uint4")
            tile = T.alloc_buffer((32, 128), "float16", scope)
            if start == "shared":
                T.copy(Q, levels)
            T.copy(levels, tile)
            T.copy(tile, X)

    q, run = random_bytes(32, 128), Target("sm_90a").compile(main, 1)
    assert_equal(run(q), unpacked(q, "uint4"))
    assert not re.search(r"\b(ld|st)\.(global|shared)(\.nc)?\.[bu](8|16)\b", run.kernel.asm["ptx"])


def test_blocks_may_share_a_byte(target):
    @T.prim_func
    def main(X: T.Tensor(14, "int32"), Q: T.Tensor(14, "int4")):
        with T.Kernel(14, threads=32) as bx:
            Q[bx] = X[bx]

    x, q = integers(14, dtype=torch.int32, bound=7), random_bytes(14)
    run = target.compile(main)
    run(x, q)
    assert target.is_shader or "atomicrmw and" in run.kernel.asm["llvm"]
    assert_equal(unpacked(q, "int4"), x)


def test_a_kernel_that_packs_is_traced_once(capsys):
    @T.prim_func
    def main(A: T.Tensor(64, "int32"), Q: T.Tensor(64, "int4")):
        print("traced")
        with T.Kernel(1):
            words = T.alloc_fragment(16, "int32")
            for i in T.Parallel(63):
                T.view(words, 64, "int8")[i] = A[i]
                Q[i + 1] = A[i]

    assert capsys.readouterr().out == "traced\n"
    assert "memref<64xi4>" in str(main) and "!tile.fragment<64xi8>" in str(main)


@pytest.mark.parametrize("dtype", ["int4", "uint4"])
@pytest.mark.parametrize("scan", [T.cummax, T.cumsum], ids=["max", "sum"])
def test_scans_of_nibbles_in_an_odd_number_of_chunks(target, scan, dtype):
    @T.prim_func
    def main(A: T.Tensor((2, 104), dtype), B: T.Tensor((2, 104), "int32")):
        with T.Kernel(1):
            tile = T.alloc_shared((2, 104), dtype)
            T.copy(A, tile)
            scan(tile, dim=1)
            T.copy(tile, B)

    packed, lowest = random_bytes(2, 104), -8 if dtype == "int4" else 0
    values = unpacked(packed, dtype).long()
    expected = values.cummax(1).values if scan is T.cummax else values.cumsum(1)
    assert_equal(target.compile(main, -1)(packed), (expected - lowest) % 16 + lowest)
