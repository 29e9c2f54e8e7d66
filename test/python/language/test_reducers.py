"""Reducers count each logical iteration once, against torch."""

import functools
import operator
import random as random_module

import pytest
import torch

import tegula.language as T
from layouts import draw_layout, laying_out
from support import assert_equal, has_remark, integers

REFERENCES = {"sum": torch.sum, "max": torch.amax, "min": torch.amin}


@pytest.mark.parametrize(
    ("op", "dtype", "rows", "width", "threads"),
    [
        ("sum", "float32", 5, 229, 128),
        ("sum", "int32", 2, 8, 256),
        ("max", "float16", 6, 80, 96),
        ("min", "uint8", 3, 176, 48),
    ],
)
def test_rows_over_a_pipelined_loop(target, op, dtype, rows, width, threads):
    @T.prim_func
    def main(A: T.Tensor((rows, 3 * width), dtype), B: T.Tensor(rows, dtype)):
        with T.Kernel(1, threads=threads):
            tile, result = T.alloc_shared((rows, width), dtype), T.alloc_fragment(rows, dtype)
            total = T.alloc_reducer(rows, dtype, op=op)
            T.reducer_init(total)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[0, k * width], tile)
                for i, j in T.Parallel(rows, width):
                    T.reducer_update(total[i], tile[i, j])
            T.finalize_reducer(total, result)
            T.copy(result, B)

    a = (
        (integers(rows, 3 * width, bound=50) - torch.arange(rows)[:, None] - 60)
        .long()
        .to(getattr(torch, dtype))
    )
    assert_equal(target.compile(main, 1)(a), REFERENCES[op](a.double(), 1))


def test_the_older_form(target):
    @T.prim_func
    def main(A: T.Tensor((6, 96)), B: T.Tensor(96), C: T.Tensor(6)):
        with T.Kernel(1, threads=160):
            tile = T.alloc_fragment((6, 96), "float32")
            sums = T.alloc_reducer(96, "float32", replication="all")
            peaks = T.alloc_reducer(6, "float32", op="max", replication="all")
            T.copy(A, tile)
            T.fill(sums, 100)
            T.fill(peaks, -T.infinity("float32"))
            for i in T.Parallel(6):
                for j in T.Parallel(96):
                    sums[j] += tile[i, j] * 3
                    sums[j] -= 1
                    if j % 2:
                        peaks[i] = T.max(tile[i, j], peaks[i])
            T.finalize_reducer(sums)
            T.finalize_reducer(peaks)
            for j in T.Parallel(96):
                sums[j] /= 2
            T.copy(sums, B)
            for i in T.Parallel(6):
                C[i] = peaks[i] + sums[5]

    a = integers(6, 96, bound=999)
    b, c = target.compile(main, [1, 2])(a)
    assert_equal(b, (100 + (a * 3 - 1).sum(0)) / 2)
    assert_equal(c, a[:, 1::2].amax(1) + b[5])


def test_several_loops_offsets_and_rounds(target):
    @T.prim_func
    def main(A: T.Tensor((4, 192), "int32"), B: T.Tensor((3, 2, 6), "int32")):
        with T.Kernel(1, threads=96):
            total = T.alloc_reducer((2, 6), "int32")
            T.reducer_init(total, 7)
            for turn in T.serial(3):
                for i, j in T.Parallel(4, 192):
                    T.reducer_update(total[0, i + 1], A[i, j])
                    T.reducer_update(total[1, 0], A[i, j] * A[i, j])
                for j, i in T.Parallel(6, 2):
                    for k in T.serial(turn):
                        T.reducer_update(total[i, j], A[k, j])
                T.finalize_reducer(total, B[turn, :, :])

    a = integers(4, 192, dtype=torch.int32, bound=99)
    actual, expected = target.compile(main, 1)(a), torch.full((2, 6), 7)
    for turn in range(3):
        expected[0, 1:5] += a.sum(1)
        expected[1, 0] += (a * a).sum()
        expected += a[:turn, :6].sum(0)
        assert_equal(actual[turn], expected)


def test_a_gemm_accumulator_is_reduced_where_it_lies(target):
    @T.prim_func
    def main(A: T.Tensor((64, 16), "float16"), B: T.Tensor(64)):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared(A.shape, "float16"), T.alloc_fragment((64, 64), "float32")
            total = T.alloc_reducer(64, "float32")
            T.reducer_init(total)
            T.copy(A, a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(64, 64):
                T.reducer_update(total[i], c[i, j])
            T.finalize_reducer(total, B)

    a = integers(64, 16).half()
    run = target.compile(main, 1)
    assert_equal(run(a), (a.double() @ a.double().T).sum(1))
    assert not has_remark(run.kernel, "through-shared-memory")
    if target.name == "sm_90a":
        assert has_remark(run.kernel, "partial-per-thread", values=2)


@pytest.mark.parametrize("seed", range(6))
def test_each_element_counts_once_in_any_layout(gpu_target, seed):
    random = random_module.Random(f"{gpu_target.name}{seed}")
    rows, columns = shape = random.choice([3, 8, 10]), random.choice([12, 24, 32])
    threads = gpu_target.lanes * random.choice([1, 2, 3])
    layout = draw_layout(random, shape, threads)
    while layout.native.num_registers > 32:
        layout = draw_layout(random, shape, threads)

    @T.prim_func
    def main(A: T.Tensor((3, *shape)), Rows: T.Tensor(rows), Peaks: T.Tensor(4), Odd: T.Tensor(1)):
        with T.Kernel(1, threads=threads):
            tile = T.alloc_fragment(shape, "float32")
            squares, odd = T.alloc_reducer(rows, "float32"), T.alloc_reducer(1, "float32")
            peaks = T.alloc_reducer(4, "float32", "max")
            for reducer in (squares, odd, peaks):
                T.reducer_init(reducer)
            for k in range(3):
                T.copy(A[k, :, :], tile)
                for i, j in T.Parallel(rows, columns):
                    T.reducer_update(squares[i], tile[i, j] * tile[i, j])
                    T.reducer_update(peaks[j % 4], tile[i, j])
                    if tile[i, j] > 0 and (i + j) % 2 == 1:
                        T.reducer_update(odd[0], tile[i, j])
            for reducer, result in ((squares, Rows), (peaks, Peaks), (odd, Odd)):
                T.finalize_reducer(reducer, result)

    a = integers(3, *shape, bound=99) - 50
    run = gpu_target.compile(main, [1, 2, 3], passes=laying_out(tile=layout))
    squares, peaks, odd = run(a)
    is_odd = (torch.arange(rows)[:, None] + torch.arange(columns)) % 2
    assert_equal(squares, (a * a).sum((0, 2)))
    assert_equal(peaks, a.view(-1, 4).amax(0))
    assert_equal(odd, (a.relu() * is_odd).sum().view(1))
    if layout.native.num_copies == 1:
        assert has_remark(run.kernel, "partial-per-thread", buffer="squares (partial)")


@pytest.mark.parametrize("dtype", ["int32", "uint8", "bool"])
@pytest.mark.parametrize("op", ["and", "or", "xor"])
def test_bitwise_reducers(target, op, dtype):
    combine = getattr(operator, f"__{op}__")

    @T.prim_func
    def main(A: T.Tensor((2, 40, 3), dtype), B: T.Tensor(40, dtype)):
        with T.Kernel(1, threads=64):
            total = T.alloc_reducer(40, dtype, "bit" + op)
            T.reducer_init(total)
            for i, j in T.Parallel(40, 3):
                T.reducer_update(total[i], A[0, i, j])
                total[i] = combine(total[i], A[1, i, j])
            T.finalize_reducer(total, B)

    a = torch.randint(-(2**31), 2**31, (2, 40, 3))
    a = (a > 0 if op == "xor" else (a % 8 == 0) ^ (op == "and")) if dtype == "bool" else a
    a = a.to(getattr(torch, dtype))
    expected = functools.reduce(combine, a.transpose(1, 2).flatten(0, 1))
    assert_equal(target.compile(main, 1)(a), expected)


@pytest.mark.parametrize(("op", "name"), [("sum", "sum"), ("max", "amax")])
def test_computed_indices_and_run_time_extents(target, op, name):
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor(n), Bins: T.Tensor(n, "int32"), B: T.Tensor(10)):
        with T.Kernel(1, threads=64):
            total = T.alloc_reducer(10, "float32", op)
            T.reducer_init(total, -3)
            for i in T.Parallel(n):
                T.reducer_update(total[Bins[i]], A[i])
            for i, j in T.Parallel(2, 9):
                T.reducer_update(total[i + j], A[j])
            T.finalize_reducer(total, B)

    a, bins = integers(229, bound=999), torch.randint(0, 10, (229,))
    expected = torch.full((10,), -3.0).scatter_reduce(
        0,
        torch.cat([bins, torch.arange(9), torch.arange(1, 10)]),
        torch.cat([a, a[:9], a[:9]]),
        name,
    )
    assert_equal(target.compile(main, 2)(a, bins.int()), expected)
