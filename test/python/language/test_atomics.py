"""Atomic accesses, of elements and of tiles."""

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, integers


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("through_shared", [False, True])
def test_scattered_updates(target, dtype, through_shared):
    @T.macro
    def update(X, Bins, into, bx):
        for i in T.Parallel(50):
            T.atomic_add(into[0, Bins[bx, i]], X[bx, i])
            T.atomic_max(into[1, Bins[bx, i]], X[bx, i])
            T.atomic_min(into[2, Bins[bx, i]], X[bx, i])

    @T.prim_func
    def main(
        X: T.Tensor((3, 50), dtype), Bins: T.Tensor((3, 50), "int32"), Out: T.Tensor((3, 24), dtype)
    ):
        with T.Kernel(3, threads=64) as bx:
            if through_shared:
                mine = T.alloc_shared((3, 24), dtype)
                T.clear(mine)
                update(X, Bins, mine, bx)
                T.atomic_add(Out[0, :], mine[0, :])
                T.atomic_max(Out[1, 0], mine[1, :])
                T.atomic_min(Out[2, :], mine[2, 0])
            else:
                update(X, Bins, Out, bx)

    x, bins = integers(3, 50, dtype=getattr(torch, dtype)), torch.randint(24, (3, 50))
    out = torch.zeros(3, 24, dtype=x.dtype)
    target.compile(main)(x, bins.int(), out)
    for row, how in zip(out, ("sum", "amax", "amin"), strict=True):
        zeros = torch.zeros(24, dtype=torch.float64)
        assert_equal(row, zeros.scatter_reduce(0, bins.flatten(), x.flatten().double(), how))


def test_unsigned_extremes_and_or(target):
    @T.prim_func
    def main(X: T.Tensor(40, "uint8"), Out: T.Tensor(3, "uint8")):
        with T.Kernel(1):
            for i in T.Parallel(40):
                T.atomic_max(Out[0], X[i])
                T.atomic_min(Out[1], X[i])
                T.atomic_or(Out[2], X[i] & 0x99)
                T.atomic_or(Out[3 + i], 1)

    x = torch.randperm(256)[:40].to(torch.uint8)
    memory = torch.tensor([0, 255, 2, 0], dtype=torch.uint8)
    target.compile(main)(x, memory[:3])
    assert memory.tolist() == [x.max(), x.min(), 0x9B, 0]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("n", [64, 45])
def test_split_k(target, dtype, n):
    @T.prim_func
    def main(
        A: T.Tensor((70, 48), "float16"),
        B: T.Tensor((48, n), "float16"),
        C: T.Tensor((70, n), dtype),
    ):
        with T.Kernel(2, 3) as (bx, part):
            a, b = T.alloc_shared((64, 16), "float16"), T.alloc_shared((16, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            T.copy(A[bx * 64, part * 16], a)
            T.copy(B[part * 16, 0], b)
            T.gemm(a, b, acc, clear_accum=True)
            T.atomic_add(C[bx * 64, 0], acc, use_tma=True)

    a, b = (integers(*shape, dtype=torch.float16, bound=2) for shape in ((70, 48), (48, n)))
    c = torch.ones(70, n, dtype=getattr(torch, dtype))
    run = target.compile(main)
    run(a, b, c)
    assert_equal(c, a.float() @ b.float() + 1)
    if (target.name, n) == ("sm_90a", 64):
        assert "cp.reduce.async.bulk.tensor" in run.kernel.get_kernel_source()
        run = target.compile(main, pass_configs={"tegula.disable_async_stores": True})
        run(a, b, c)
        assert_equal(c, 2 * a.float() @ b.float() + 1)
        assert {"float32": "add.v2.f32"}.get(dtype, "16x2") in run.kernel.get_kernel_source()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_tiles_stop_at_the_ends_of_slices(target, dtype):
    @T.prim_func
    def main(A: T.Tensor((16, 64), dtype), C: T.Tensor((2, 16, 64), dtype), end: T.int32):
        with T.Kernel(2):
            tile = T.alloc_shared((16, 64), dtype)
            T.copy(A, tile)
            T.atomic_add(C[0, 0:end, :], tile)
            T.atomic_min(C[1, :, :], tile[0:end, :])
            T.atomic_add(C[0, 15, :], 0.5)

    a = integers(16, 64, dtype=getattr(torch, dtype))
    c = torch.ones(2, 16, 64, dtype=a.dtype)
    expected = c.clone()
    expected[0, :9] += 2 * a[:9]
    expected[1, :9] = a[:9].clamp(max=1)
    expected[0, 15] += 1
    target.compile(main)(a, c, 9)
    assert_equal(c, expected)


def test_a_small_fragment_counts_once_however_many_threads_hold_it(target):
    @T.prim_func
    def main(A: T.Tensor((4, 64)), Sums: T.Tensor(4, "float32"), Old: T.Tensor(4)):
        with T.Kernel(1):
            tile = T.alloc_fragment((4, 64), "float32")
            sums, old = T.alloc_fragment(4, "float32"), T.alloc_fragment(4, "float32")
            T.copy(A, tile)
            T.reduce_sum(tile, sums)
            T.atomic_add(Sums, sums)
            for i in T.Parallel(4):
                old[i] = T.atomic_add(Sums[i], sums[i], return_prev=True)
            for i, j in T.Parallel(4, 64):
                A[i, j] = tile[i, j] + old[i]
            T.copy(old, Old)

    a, sums = integers(4, 64), torch.ones(4)
    before = a.clone()
    assert_equal(target.compile(main, -1)(a, sums), before.sum(1) + 1)
    assert_equal(sums, 2 * before.sum(1) + 1)
    assert_equal(a, before + before.sum(1, keepdim=True) + 1)


@pytest.mark.parametrize("order", [None, "consume", "release", "acq_rel", "seq_cst"])
def test_every_thread_draws_a_ticket(target, order):
    @T.prim_func
    def main(Counter: T.Tensor(1, "int32"), Tickets: T.Tensor((2, 50), "int32")):
        with T.Kernel(2, threads=50) as bx:
            ticket = T.atomic_add(Counter[0], 1, memory_order=order, return_prev=True)
            Tickets[bx, T.get_thread_binding()] = ticket

    counter = torch.zeros(1, dtype=torch.int32)
    assert sorted(target.compile(main, -1)(counter).flatten().tolist()) == list(range(100))
    assert counter == 100


def test_runs_of_two_and_four(target):
    @T.prim_func
    def main(A: T.Tensor((3, 64)), C: T.Tensor((2, 64))):
        with T.Kernel(3) as bx:
            for i in T.Parallel(32):
                T.atomic_addx2(C[0, 2 * i], A[bx, 2 * i])
            for i in T.Parallel(16):
                T.atomic_addx4(C[1, 4 * i], A[bx, 4 * i])

    a, c = integers(3, 64), torch.zeros(2, 64)
    target.compile(main)(a, c)
    assert_equal(c, a.sum(0).expand(2, 64))


def test_blocks_hand_a_tile_on_through_a_flag(target):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), Turn: T.Tensor(1, "int32")):
        with T.Kernel(4) as bx:
            tile = T.alloc_shared((64, 64), "float16")
            if T.get_thread_binding() == 0:
                while T.atomic_load(Turn[0], "acquire") != bx:
                    pass
            T.copy(A, tile)
            for i, j in T.Parallel(64, 64):
                tile[i, j] = 2 * tile[i, j] + bx
            T.copy(tile, A)
            if T.get_thread_binding() == 5:
                T.atomic_store(Turn[0], bx + 1, "release")

    a = integers(64, 64, dtype=torch.float16)
    expected = 16 * a + 11
    target.compile(main)(a, torch.zeros(1, dtype=torch.int32))
    assert_equal(a, expected)


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        (lambda A, f: T.atomic_add(f[0], 1), TypeError, "global or shared"),
        (lambda A, f: T.atomic_or(A[0], 1), TypeError, "which is float32"),
        (lambda A, f: T.atomic_add(A, f, return_prev=True), ValueError, "no single old value"),
        (lambda A, f: T.atomic_add(A[0], 1, "strong"), ValueError, "memory_order is one of"),
        (lambda A, f: T.atomic_load(A[0], "release"), ValueError, "memory_order is one of"),
        (lambda A, f: T.atomic_store(3, 1), TypeError, "needs a point"),
    ],
)
def test_refusals(statement, error, message):
    with pytest.raises(error, match=message):

        @T.prim_func
        def main(A: T.Tensor(8)):
            with T.Kernel(1):
                statement(A, T.alloc_fragment(8, "float32"))


def test_additions_need_no_barrier_between_them():
    @T.prim_func
    def main(A: T.Tensor((8, 512)), C: T.Tensor(512)):
        with T.Kernel(1):
            for k in range(8):
                T.atomic_add(C, A[k, :])

    ptx = tegula.compile(main, target="sm_90a").get_kernel_source()
    assert "add.v4.f32" in ptx
    assert "bar.sync" not in ptx


@pytest.mark.parametrize("length", [1, 6, 200])
@pytest.mark.parametrize("threads_taking_part", [64, 32, 1])
def test_a_private_array_counts_once_as_any_tile_does(target, length, threads_taking_part):
    @T.prim_func
    def main(X: T.Tensor((3, length)), Sum: T.Tensor(length)):
        with T.Kernel(3, threads=64) as bx:
            own = T.alloc_local(length, "float32")
            T.copy(X[bx, :], own)
            if threads_taking_part == 64 or T.get_thread_binding() < threads_taking_part:
                T.atomic_add(Sum, own)

    x, total = integers(3, length), integers(length)
    expected = total + x.sum(0)
    target.compile(main)(x, total)
    assert_equal(total, expected)


def test_each_thread_adds_its_private_array_to_a_place_of_its_own(target):
    @T.prim_func
    def main(X: T.Tensor((32, 4)), Sum: T.Tensor((8, 4))):
        with T.Kernel(1, threads=32):
            own, tx = T.alloc_local(4, "float32"), T.get_thread_binding()
            T.copy(X[tx, :], own)
            T.atomic_add(Sum[tx % 8, :], own)

    x, total = integers(32, 4), torch.zeros(8, 4)
    target.compile(main)(x, total)
    assert_equal(total, x.view(4, 8, 4).sum(0))


def test_a_private_array_counts_once_where_a_variable_picks_the_tile(target):
    @T.prim_func
    def main(X: T.Tensor((3, 4)), Sum: T.Tensor((3, 4))):
        with T.Kernel(1, threads=64):
            own, row = T.alloc_local(4, "float32"), T.alloc_var("int32")
            while row < 3:
                T.copy(X[row, :], own)
                T.atomic_add(Sum[row, :], own)
                row += 1

    x, total = integers(3, 4), torch.ones(3, 4)
    target.compile(main)(x, total)
    assert_equal(total, x + 1)


def test_a_barrier_holds_the_lanes_that_retried_an_atomic(target):
    """On an H100 half of the launches were wrong, as a part of a warp passed for all of it."""
    blocks, width = 3, 176

    @T.prim_func
    def main(
        X: T.Tensor((8, width * blocks), "float32"),
        Peaks: T.Tensor((8, 8), "float32"),
        Rows: T.Tensor((blocks, 192), "float16"),
        Shifted: T.Tensor((blocks, 192), "float16"),
        Starts: T.Tensor(blocks, "int32"),
        Out: T.Tensor((blocks, width), "float16"),
        count: T.int32,
    ):
        with T.Kernel(count, threads=384) as block:
            x = T.alloc_shared((8, width), "float32")
            first, second = (T.alloc_shared(width, "float16") for _ in range(2))
            T.copy(X[0, block * width], x)
            for i, j in T.Parallel(8, width):
                T.atomic_max(Peaks[i, j % 8], x[i, j])
            # This copy may overhang, so its barriers stand in a branch.
            T.copy(Shifted[block, Starts[block] % 2 * 8], first)
            for i in T.Parallel(width):
                Shifted[block, i] = first[i]
            T.copy(Rows[block, 0], second)
            T.copy(second, Out[block, 0])

    run = target.compile(main)
    # Rising values make the lanes retry.
    x = torch.arange(width * blocks).float().repeat(8, 1)
    for _ in range(50 if target.is_launched else 1):
        memory, peaks = torch.randn(blocks * 192 + 1).half(), torch.zeros(8, 8)
        before, out = memory.clone(), torch.zeros(blocks, width).half()
        rows, shifted = memory[:-1].view(blocks, -1), memory[1:].view(blocks, -1)
        run(x, peaks, rows, shifted, torch.zeros(blocks, dtype=torch.int32), out, blocks)
        assert_equal(memory, before)
        assert_equal(out, rows[:, :width])
        assert_equal(peaks, x[:, -8:])
