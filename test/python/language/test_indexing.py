"""Fragments under indices other than a loop's own. The data should stay in its registers."""

import pytest
import torch

import tegula.language as T
from support import assert_equal, has_remark, integers


def stays_in_registers(run):
    return run.kernel.target == "webgpu" or not has_remark(run.kernel, "through-shared-memory")


def test_unpacking_into_a_gemm_operand(target):
    @T.prim_func
    def main(
        W: T.Tensor((64, 32), "uint8"),
        X: T.Tensor((16, 64), "float16"),
        Scales: T.Tensor((64, 2), "float16"),
        C: T.Tensor((64, 16)),
    ):
        with T.Kernel(1):
            packed, scales = (
                T.alloc_fragment((64, 32), "uint8"),
                T.alloc_fragment((64, 2), "float16"),
            )
            w, x = T.alloc_fragment((64, 64), "float16"), T.alloc_shared((16, 64), "float16")
            acc = T.alloc_fragment((64, 16), "float32")
            T.copy(W, packed)
            T.copy(Scales, scales)
            T.copy(X, x)
            for i, j in T.Parallel(64, 64):
                w[i, j] = (packed[i, j // 2] >> j % 2 * 4 & 15) * scales[i, j // 32]
            T.gemm(w, x, acc, transpose_B=True, clear_accum=True)
            T.copy(acc, C)

    packed = torch.randint(256, (64, 32), dtype=torch.uint8)
    x, scales = integers(16, 64, dtype=torch.float16), integers(64, 2, dtype=torch.float16)
    w = torch.stack([packed & 15, packed >> 4], -1).view(64, 64) * scales.repeat_interleave(32, 1)
    run = target.compile(main, -1)
    assert_equal(run(packed, x, scales), w.float() @ x.float().T)
    assert stays_in_registers(run)


def test_a_serial_index_inside_a_parallel_loop(target):
    @T.prim_func
    def main(
        X: T.Tensor((32, 64)), W: T.Tensor((32, 64)), C: T.Tensor((32, 32)), Squares: T.Tensor(32)
    ):
        with T.Kernel(1):
            x, w = T.alloc_fragment((32, 64), "float32"), T.alloc_shared((32, 64), "float32")
            acc = T.alloc_fragment((32, 32), "float32")
            parts, squares = T.alloc_fragment((32, 4), "float32"), T.alloc_fragment(32, "float32")
            T.copy(X, x)
            T.copy(W, w)
            T.clear(parts)
            for i, j in T.Parallel(32, 4):
                for k in range(16):
                    parts[i, j] += x[i, 4 * k + j] * x[i, 4 * k + j]
            T.gemm(x, w, acc, transpose_B=True, clear_accum=True)
            T.reduce_sum(parts, squares)
            T.copy(acc, C)
            T.copy(squares, Squares)

    x, w = integers(2, 32, 64)
    run = target.compile(main, [2, 3])
    c, squares = run(x, w)
    assert_equal(c, x @ w.T)
    assert_equal(squares, x.square().sum(1))
    # An MFMA's operand gives each lane four neighbours, which this loop spreads over four.
    # Without TF32, the gemm reads its operand from shared memory.
    assert stays_in_registers(run) or not (target.has("mma_sync_deep") or target.name == "cpu")


def test_gated_halves_of_an_accumulator(target):
    @T.prim_func
    def main(
        A: T.Tensor((64, 16), "float16"), Pairs: T.Tensor((64, 32)), Halves: T.Tensor((64, 32))
    ):
        with T.Kernel(1):
            a, acc = T.alloc_shared((64, 16), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, acc, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(64, 32):
                Pairs[i, j] = acc[i, 2 * j] * acc[i, 2 * j + 1]
            for i, j in T.Parallel(64, 32):
                Halves[i, j] = acc[i, j] * acc[i, j + 32]

    a = integers(64, 16, dtype=torch.float16)
    c = a.float() @ a.float().T
    run = target.compile(main, [1, 2])
    pairs, halves = run(a)
    assert_equal(pairs, c[:, ::2] * c[:, 1::2])
    assert_equal(halves, c[:, :32] * c[:, 32:])
    assert stays_in_registers(run)


@pytest.mark.parametrize(
    ("width", "group", "threads"),
    [(512, 128, 128), (192, 32, 96), (176, 11, 128), (576, 96, 160), (229, 229, 64), (80, 16, 33)],
)
def test_groups_of_a_row(target, width, group, threads):
    @T.prim_func
    def main(A: T.Tensor((6, width)), B: T.Tensor((6, width))):
        with T.Kernel(1, threads=threads):
            a = T.alloc_fragment((6, width), "float32")
            groups = T.alloc_fragment((6, width // group, group), "float32")
            peaks = T.alloc_fragment((6, width // group), "float32")
            T.copy(A, a)
            for i, g, j in T.Parallel(6, width // group, group):
                groups[i, g, j] = a[i, g * group + j]
            T.reduce_max(groups, peaks)
            for i, j in T.Parallel(6, width):
                B[i, j] = a[i, j] - peaks[i, j // group]

    a = integers(6, width, bound=1000)
    run = target.compile(main, -1)
    assert_equal(run(a), a - a.view(6, -1, group).amax(2).repeat_interleave(group, 1))
    assert stays_in_registers(run) or width != 512


def test_one_column_of_a_wide_fragment(target):
    # All of `a` would not fit the shared memory of gfx942.
    width = 576

    @T.prim_func
    def main(A: T.Tensor((32, width)), B: T.Tensor(32)):
        with T.Kernel(1):
            a, b = T.alloc_fragment((32, width), "float32"), T.alloc_fragment(32, "float32")
            T.copy(A[:, 0], b)
            T.copy(A, a)
            for i in T.Parallel(32):
                B[i] = a[i, 229] + b[i]

    a = integers(32, width, bound=100)
    assert_equal(target.compile(main, -1)(a), a[:, 229] + a[:, 0])


@pytest.mark.parametrize(("start", "end"), [(0, 200), (-8, 200), (16, 50), (64, 60)])
def test_an_accumulator_leaves_for_a_slice_with_run_time_ends(target, start, end):
    @T.prim_func
    def main(
        A: T.Tensor((64, 16), "float16"),
        C: T.Tensor((100, 2, 64), "float16"),
        start: T.int32,
        end: T.int32,
    ):
        with T.Kernel(1):
            a, acc = T.alloc_shared((64, 16), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, acc, transpose_B=True, clear_accum=True)
            if end > 0:
                T.copy(acc, C[start:end, 1, 0:64])

    a, c = integers(64, 16, dtype=torch.float16), torch.zeros(100, 2, 64, dtype=torch.float16)
    expected = c.clone()
    for i, row in enumerate(a.float() @ a.float().T):
        if 0 <= start + i < min(end, 100):
            expected[start + i, 1] = row
    run = target.compile(main)
    run(a, c, start, end)
    assert_equal(c, expected)
    is_staged = has_remark(run.kernel, "transfer", source="C (staged)", engine="TMA")
    assert is_staged == target.has_tma


@pytest.mark.parametrize("period", [2, 4])
def test_a_remainder_wraps_beside_a_run_time_offset(target, period):
    @T.prim_func
    def main(A: T.Tensor(40), Floor: T.Tensor(period), n: T.int32, B: T.Tensor((2, 16))):
        with T.Kernel(2) as bx:
            floor, tile = T.alloc_shared(period, "float32"), T.alloc_fragment(16, "float32")
            T.copy(Floor, floor)
            for i in T.Parallel(16):
                tile[i] = T.max(A[bx * 16 + n * 8 + i], floor[i % period])
            T.copy(tile, B[bx, :])

    a, floor = torch.randn(40), torch.rand(period) + 1
    expected = torch.maximum(a[8:].view(-1, period), floor).view(2, 16)
    assert_equal(target.compile(main, 3)(a, floor, 1), expected)
