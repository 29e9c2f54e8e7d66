"""Leaving a kernel or a loop early, and branches that are written with `with`."""

import pytest
import torch

import tegula
import tegula.language as T
from frontend.harness import Cases, blames
from support import assert_equal, has_remark, integers


def counts(*values):
    return torch.tensor(values, dtype=torch.int32)


def test_a_block_returns_before_a_pipelined_gemm(target):
    @T.prim_func
    def main(
        Count: T.Tensor(1, "int32"),
        A: T.Tensor((192, 128), "float16"),
        B: T.Tensor((128, 64), "float16"),
        C: T.Tensor((192, 64), "float32"),
    ):
        with T.Kernel(3, threads=128) as bx:
            if bx >= Count[0]:
                return
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[bx * 64, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C[bx * 64, 0])

    a, b, c = integers(192, 128).half(), integers(128, 64).half(), torch.full((192, 64), -7.0)
    run = target.compile(main)
    run(counts(2), a, b, c)
    assert_equal(c, torch.cat([a[:128].float() @ b.float(), torch.full((64, 64), -7.0)]))
    target.assert_pipelined(run.kernel, 2, "a")
    assert has_remark(run.kernel, "warp-specialized") == target.has_tma


def walk(row, out):
    """What each thread of the next test does."""
    if row[0] < -2:
        return
    else:
        total = row[0] * 2
    for i in range(1, 6):
        out[i] = total
        for j in range(2):
            if row[i] == 3 - j:
                if total > 0:
                    out[0] = 100 + i
                    return
                break
            total += row[i] + j
        if row[i] == 0:
            continue
        out[6] += 1
    k = 0
    while row[k] != -1:
        k += 1
        if k == 6:
            return
        out[7] = k
    out[0] = total


def test_returns_in_loops_behave_as_in_python(target):
    rows = torch.randint(-3, 4, (48, 6), dtype=torch.int32)
    expected = [[0] * 8 for _ in rows]
    for row, out in zip(rows.tolist(), expected, strict=True):
        walk(row, out)

    @T.prim_func
    def main(Rows: T.Tensor((48, 6), "int32"), Out: T.Tensor((48, 8), "int32")):
        with T.Kernel(2, threads=32) as bx:
            t = bx * 32 + T.get_thread_binding()
            if t >= 48 or Rows[t, 0] < -2:
                return
            else:
                total = Rows[t, 0] * 2
            for i in range(1, 6):
                Out[t, i] = total
                for j in range(2):
                    if Rows[t, i] == 3 - j:
                        if total > 0:
                            Out[t, 0] = 100 + i
                            return
                        break
                    total += Rows[t, i] + j
                if Rows[t, i] == 0:
                    continue
                Out[t, 6] += 1
            k = 0
            while Rows[t, k] != -1:
                k += 1
                if k == 6:
                    return
                Out[t, 7] = k
            Out[t, 0] = total

    out = torch.zeros(48, 8, dtype=torch.int32)
    target.compile(main)(rows, out)
    assert out.tolist() == expected


@pytest.mark.parametrize("is_static", [False, True])
def test_a_macro_ends_the_kernel_and_the_next_one_runs(target, is_static):
    @T.macro
    def stop_at(bx):
        if is_static or bx == 1:
            T.thread_return()

    @tegula.jit
    def main(X: T.Tensor((3, 40))):
        Y = T.zeros(3, 40)
        with T.Kernel(3) as bx:
            stop_at(bx)
            if bx == 2:
                return Y
            T.copy(X[bx, :], Y[bx, :])
        with T.Kernel(3) as bx:
            for i in T.Parallel(40):
                Y[bx, i] += 1
        return Y

    x = integers(3, 40)
    copied = torch.tensor([[not is_static], [False], [False]])
    assert_equal(target.compile(main.get_tir())(x), x * copied + 1)


@pytest.mark.parametrize("live", [0, 5, 64, 77, 128])
def test_threads_that_return_do_not_hold_up_a_barrier(target, live):
    @T.prim_func
    def main(Sizes: T.Tensor(2, "int32"), X: T.Tensor(128), Y: T.Tensor(128)):
        with T.Kernel(1, threads=128):
            s, tx, n = T.alloc_shared(128, "float32"), T.get_thread_binding(), Sizes[0]
            if tx >= n:
                T.thread_return()
            rounds, value = Sizes[1], X[tx]
            s[tx] = value
            T.sync_threads()
            for k in range(rounds):
                value += s[(tx + k) % n]
                T.sync_threads()
                if k != 1:
                    s[tx] = value
                    T.sync_threads()
            Y[tx] = value

    x, y = integers(128), torch.full((128,), -7.0)
    target.compile(main)(counts(live, 4), x, y)
    shared = value = x[:live]
    for k in range(4):
        value = value + shared.roll(-k)
        shared = value if k != 1 else shared
    assert_equal(y, torch.cat([value, torch.full((128 - live,), -7.0)]))


def test_threads_return_in_different_iterations_of_a_loop_with_barriers(target):
    @T.prim_func
    def main(X: T.Tensor(96), Y: T.Tensor(96)):
        with T.Kernel(1, threads=96):
            s, tx = T.alloc_shared(96, "float32"), T.get_thread_binding()
            s[tx] = X[tx]
            for step in range(5):
                half = 48 >> step
                T.sync_threads()
                if tx >= half:
                    Y[tx] = s[tx]
                    return
                s[tx] += s[tx + half]
            Y[tx] = s[tx]

    x = integers(96)
    expected = x.clone()
    for half in (48, 24, 12, 6, 3):
        expected[:half] += expected[half : 2 * half]
    assert_equal(target.compile(main, -1)(x), expected)


def test_a_barrier_follows_returns_of_threads_and_of_the_block(target):
    @T.prim_func
    def main(Sizes: T.Tensor(4, "int32"), X: T.Tensor(64), Y: T.Tensor(64)):
        with T.Kernel(1, threads=64):
            s, tx = T.alloc_shared(64, "float32"), T.get_thread_binding()
            if tx >= Sizes[0]:
                return
            for k in range(1, 4):
                if Sizes[k] < 0:
                    return
            s[tx] = X[tx]
            T.sync_threads()
            Y[tx] = s[Sizes[0] - 1 - tx]

    run, x, y = target.compile(main), integers(64), torch.zeros(64)
    run(counts(40, 0, -1, 0), x, y)
    assert not y.any()
    run(counts(40, 0, 0, 0), x, y)
    assert_equal(y, torch.cat([x[:40].flip(0), torch.zeros(24)]))


def test_the_threads_that_stay_share_tile_operations(target):
    @T.prim_func
    def main(X: T.Tensor((4, 96)), Y: T.Tensor(4)):
        with T.Kernel(1, threads=256):
            if T.get_thread_binding() >= 128:
                return
            x, y = T.alloc_fragment((4, 96), "float32"), T.alloc_fragment(4, "float32")
            T.copy(X, x)
            T.sync_threads()
            T.reduce_sum(x, y, dim=1)
            T.copy(y, Y)

    x = integers(4, 96)
    assert_equal(target.compile(main, -1)(x), x.sum(1))


def test_a_producer_returns_and_its_consumer_goes_on(gpu_target):
    @T.prim_func
    def main(Count: T.Tensor(1, "int32"), X: T.Tensor((2, 64, 8)), Y: T.Tensor((2, 64, 8))):
        with T.Kernel(2, threads=256) as bx:
            if bx >= Count[0]:
                return
            s, is_full = T.alloc_shared((64, 8), "float32"), T.alloc_barrier(128)
            if T.get_thread_binding() < 128:
                T.copy(X[bx, :, :], s)
                T.barrier_arrive(is_full)
                return
            T.barrier_wait(is_full, 0)
            T.copy(s, Y[bx, :, :])

    if not gpu_target.has_tma:
        pytest.skip("needs mbarriers")
    x, y = integers(2, 64, 8), torch.zeros(2, 64, 8)
    gpu_target.compile(main)(counts(1), x, y)
    assert_equal(y, torch.stack([x[0], 0 * x[1]]))


def test_whole_warps_return_before_shuffles(target):
    @T.prim_func
    def main(Count: T.Tensor(1, "int32"), X: T.Tensor((4, 64)), Y: T.Tensor((4, 64))):
        with T.Kernel(1, threads=(64, 4)):
            lane, row = T.get_thread_binding(0), T.get_thread_binding(1)
            if row >= Count[0]:
                Y[row, lane] = -1
                T.thread_return()
            Y[row, lane] = T.warp_reduce_sum(X[row, lane])

    x = integers(4, 64)
    expected = x.view(8, 32).sum(1).repeat_interleave(32).view(4, 64)
    expected[3] = -1
    assert_equal(target.compile(main, -1)(counts(3), x), expected)


def skip_or_stop(value):
    with T.If(value == 0), T.Then():
        T.continue_loop()
    with T.If(value < -2), T.Then():
        T.loop_break()


def test_a_plain_function_leaves_the_innermost_loop(target):
    @T.prim_func
    def main(X: T.Tensor((40, 3, 5), "int32"), Y: T.Tensor((40, 2), "int32")):
        with T.Kernel(1, threads=32):
            for row in T.Parallel(40):
                count, k = T.alloc_var("int32"), T.alloc_var("int32")
                for i, j in T.grid(3, 5):
                    skip_or_stop(X[row, i, j])
                    count += 1
                Y[row, 0] = count
                while k < 5:
                    k += 1
                    skip_or_stop(X[row, 0, k - 1])
                    count += 100
                Y[row, 1] = count + 1000 * k

    def scan(values):
        stop = next((n for n, value in enumerate(values) if value < -2), None)
        return sum(map(bool, values[:stop])), 5 if stop is None else stop + 1

    x, expected = torch.randint(-3, 3, (40, 3, 5), dtype=torch.int32), []
    for rows in x.tolist():
        count, (first, k) = sum(scan(row)[0] for row in rows), scan(rows[0])
        expected.append([count, count + 100 * first + 1000 * k])
    assert target.compile(main, -1)(x).tolist() == expected


def test_an_iteration_of_nested_parallel_loops_is_left(target):
    @T.prim_func
    def main(X: T.Tensor((5, 9))):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(5):
                for j in T.Parallel(9):
                    if X[i, j] > 0:
                        T.continue_loop()
                    X[i, j] *= -1

    x = integers(5, 9)
    expected = x.abs()
    target.compile(main)(x)
    assert_equal(x, expected)


def test_branches_with_with(target):
    def plain(value, Y, i):
        with T.If(value > 0):
            with T.Then():
                Y[0, i] = value
            with T.Else():
                Y[0, i] = -2 * value

    @T.prim_func
    def main(X: T.Tensor(50), Y: T.Tensor((2, 50))):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(50):
                plain(X[i], Y, i)
                with T.If(X[i] > 0):
                    with T.Then():
                        chosen = 1
                    with T.Else():
                        chosen = X[i]
                Y[1, i] = chosen

    x = integers(50)
    expected = torch.stack([torch.where(x > 0, x, -2 * x), torch.where(x > 0, 1, x)])
    assert_equal(target.compile(main, -1)(x), expected)


refusals = Cases()


@refusals.raising(tegula.CompileError, "cannot leave T.Parallel")
def return_in_a_parallel_loop(A: T.Tensor(64, "int32")):
    with T.Kernel(1):
        for i in T.Parallel(64):
            if A[i] > 0:
                return  # here


@refusals.raising(tegula.CompileError, "must stand in a run-time loop")
def break_outside_a_loop(A: T.Tensor(64, "int32")):
    with T.Kernel(1):
        T.loop_break()  # here


@refusals.raising(tegula.CompileError, "'last' changes in a loop that T.loop_break")
def name_carried_past_a_break(A: T.Tensor(64, "int32")):
    with T.Kernel(1):
        last = 0
        for i in range(64):
            last = A[i]
            skip_or_stop(last)
        A[0] = last  # here


@refusals.raising(tegula.CompileError, "the same tensors as the last one")
def other_results(A: T.Tensor(64, "int32")):
    B, C = T.empty(1), T.empty(1)
    with T.Kernel(1):
        if A[0] > 0:
            return C, B  # here
    return B, C


@refusals.raising(tegula.CompileError, "directly inside `with T.If")
def side_without_a_test(A: T.Tensor(64, "int32")):
    with T.Kernel(1), T.Else():  # here
        A[0] = 1


@refusals.raising(tegula.CompileError, "may not all reach it.*`return`")
def tile_operation_after_some_threads_return(A: T.Tensor(64, "int32")):
    with T.Kernel(1):
        if T.get_thread_binding() >= A[0]:
            return
        T.clear(A)  # here


@refusals.raising(tegula.CompileError, "cannot tell how often")
def barrier_in_a_loop_of_unknown_length(A: T.Tensor(64, "int32")):
    with T.Kernel(1):
        if T.get_thread_binding() >= A[0]:
            return
        for _ in range(A[T.get_thread_binding()]):
            T.sync_threads()  # here


@pytest.mark.parametrize("function, error, message", refusals.params)
def test_refusals(function, error, message):
    with blames(function, error, message):
        tegula.compile(T.prim_func(function), target="sm_90a")
