"""Outside a shared tile, a fragment or a private array, a read gives 0 and a write is dropped."""

import pytest
import torch

import tegula
import tegula.language as T
from support import Target, assert_equal, has_remark, integers

ALLOCATORS = {"shared": T.alloc_shared, "fragment": T.alloc_fragment, "local": T.alloc_local}
FAR = [-(2**31), -(10**8), -1, 10**8, 2**31 - 1]


def stray_indices(count, size):
    """All of a buffer's, those next to it and some far away, each at most once."""
    pool = torch.tensor([*FAR, *range(-9, -1), *range(count - len(FAR) - 8)])
    assert pool.max() > size
    return pool[torch.randperm(count)].int()


def padded(tile, starts, extents):
    """The part of `tile` at those starts, with zeros outside it."""
    for dim, (start, extent) in enumerate(zip(starts, extents, strict=True)):
        index = start + torch.arange(extent)
        inside = (index >= 0) & (index < tile.shape[dim])
        part = tile.index_select(dim, index.clamp(0, tile.shape[dim] - 1)).movedim(dim, -1)
        tile = (part * inside).movedim(-1, dim)
    return tile


@pytest.mark.parametrize("space", ALLOCATORS)
def test_a_lookup_outside_the_table_gives_zero(target, space):
    @T.prim_func
    def main(Table: T.Tensor((3, 16)), Index: T.Tensor(64, "int32"), Out: T.Tensor(64)):
        with T.Kernel(1):
            table = ALLOCATORS[space]((3, 16), "float32")
            T.copy(Table, table)
            for i in T.Parallel(64):
                Out[i] = table[1, Index[i]]

    table, index = integers(3, 16, bound=99) + 100, stray_indices(64, 16)
    expected = torch.stack([padded(table[1], [int(n)], [1])[0] for n in index])
    assert_equal(target.compile(main, -1)(table, index), expected)


@pytest.mark.parametrize("space", ALLOCATORS)
def test_a_stray_store_harms_no_neighbour(target, space):
    @T.prim_func
    def main(Index: T.Tensor(32, "int32"), Out: T.Tensor((3, 2, 8))):
        with T.Kernel(1):
            tiles = [ALLOCATORS[space]((2, 8), "float32") for _ in range(3)]
            for tile in tiles:
                T.fill(tile, -1)
            for n in range(32):
                tiles[1][0, Index[n]] = n
            for n, tile in enumerate(tiles):
                T.copy(tile, Out[n, :, :])

    index, expected = stray_indices(32, 8), torch.full((3, 2, 8), -1)
    for n, at in enumerate(index):
        if 0 <= at < 8:
            expected[1, 0, at] = n
    assert_equal(target.compile(main, -1)(index), expected)


def test_an_atomic_outside_the_tile_does_nothing_and_gives_zero(target):
    @T.prim_func
    def main(Index: T.Tensor(64, "int32"), Out: T.Tensor(80, "int32")):
        with T.Kernel(1):
            counts = T.alloc_shared(16, "int32")
            T.fill(counts, 7)
            for i in T.Parallel(64):
                Out[i] = T.atomic_add(counts[Index[i]], i, return_prev=True)
            T.copy(counts, Out[64:80])

    index = stray_indices(64, 16)
    inside = (index >= 0) & (index < 16)
    counts = torch.full([16], 7).index_add(0, index[inside], torch.arange(64)[inside])
    assert_equal(target.compile(main, -1)(index), torch.cat([7 * inside, counts]))


@pytest.mark.parametrize("space", ["shared", "fragment"])
def test_copies_and_fills_of_slices_stop_at_the_edge(target, space):
    @T.prim_func
    def main(A: T.Tensor((16, 32)), r: T.int32, c: T.int32, Out: T.Tensor((3, 16, 32))):
        with T.Kernel(1):
            tile = ALLOCATORS[space]((16, 32), "float32")
            T.copy(A, tile)
            T.copy(tile[r : r + 16, c : c + 32], Out[0, :, :])
            T.fill(tile[r : r + 4, c : c + 8], 9)
            T.copy(tile, Out[1, :, :])
            T.copy(A[0:8, 0:16], tile[r : r + 8, c : c + 16])
            T.copy(tile, Out[2, :, :])

    run, a = target.compile(main, -1), integers(16, 32)
    for r, c in [(0, 0), (4, 8), (13, 27), (-3, -5), (10**8, 0)]:
        covers = lambda m, n: padded(torch.ones(m, n), (-r, -c), (16, 32)).bool()  # noqa: B023, E731
        filled = torch.where(covers(4, 8), 9, a)
        copied = torch.where(covers(8, 16), padded(a, (-r, -c), (16, 32)), filled)
        assert_equal(run(a, r, c), torch.stack([padded(a, (r, c), (16, 32)), filled, copied]))


@pytest.mark.parametrize("step", [1, 32])
def test_a_gemm_reads_zeros_past_the_edge_of_a_factor(target, step):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), k: T.int32, C: T.Tensor((64, 64))):
        with T.Kernel(1):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((32, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.copy(A[0:32, :], b)
            T.fill(c, 5)
            T.gemm(a[k * step : k * step + 32, :], b, c, transpose_A=True, clear_accum=k != 2)
            T.copy(c, C)

    run, a = target.compile(main, -1), integers(64, 64, dtype=torch.float16)
    for k in (1, 2, -1, 40):
        product = padded(a.float(), (k * step, 0), (32, 64)).T @ a[:32].float()
        assert_equal(run(a, k), product + 5 * (k == 2))


def test_threads_past_the_end_of_a_tile_leave_it_alone(target):
    @T.prim_func
    def main(A: T.Tensor(128), Out: T.Tensor(128)):
        with T.Kernel(1):
            tile, tx = T.alloc_shared(40, "float32"), T.get_thread_binding()
            tile[tx] = A[tx]
            Out[tx] = tile[127 - tx]

    a = integers(128, bound=99)
    assert_equal(target.compile(main, -1)(a), padded(a[:40], [0], [128]).flip(0))


def test_a_barrier_outside_its_array_stops_the_kernel():
    @T.prim_func
    def main(n: T.int32, Out: T.Tensor(1)):
        with T.Kernel(1):
            bars = T.alloc_barrier([128, 128])
            T.barrier_arrive(bars[n])
            T.barrier_wait(bars[n], 0)
            Out[0] = 1

    kernel = tegula.compile(main, -1, target="sm_90a")
    assert kernel.simulate(1) == 1
    with pytest.raises(RuntimeError, match="an index is outside 'bars'"):
        kernel.simulate(2)


def lookups(body):
    """A kernel in which `body(table, x)` reads a table of 8, with `x` from memory."""

    @T.prim_func
    def main(Table: T.Tensor(8), X: T.Tensor(1, "int32"), Out: T.Tensor(1)):
        with T.Kernel(1):
            table = T.alloc_shared(8, "float32")
            T.copy(Table, table)
            Out[0] = body(table, X[0])

    return main


@T.macro
def under_a_test(table, x):
    return table[x] if 0 <= x < 8 else 0.0


@T.macro
def past_an_exit(table, x):
    total = 0.0
    for k in range(20):
        if k < 3 or k >= 11:
            continue
        total += table[k - 3]
    return total


@T.macro
def in_a_triangle(table, x):
    total = 0.0
    for i in range(9):
        for j in range(i):
            total += table[i - j - 1]
    return total


@T.macro
def in_steps(table, x):
    total = 0.0
    for i in range(0, 8, 4):
        for j in range(4):
            total += table[i + j]
    return total


@T.macro
def with_a_wrapping_slot(table, x):
    total, slot = 0.0, 0
    for _ in range(x & 3):
        for _ in range(x & 7):
            total += table[slot]
            slot += 1
            if slot == 8:
                slot = 0
    return total


@T.macro
def in_a_while(table, x):
    total, k = 0.0, 0
    while k < T.min(x, 8):
        total += table[k]
        k += 1
    return total


@T.macro
def by_a_counter(table, x):
    total, k = 0.0, 7
    for _ in range(8):
        total += table[k]
        k -= 1
    return total


@T.macro
def by_arithmetic(table, x):
    return table[x % 8] + table[(x & 3) ^ 5] + table[T.max(T.min(x, 7), 0)] + table[x + 3 - x]


@T.macro
def under_half_a_test(table, x):
    return table[x] if x < 8 else 0.0


@T.macro
def under_either_test(table, x):
    return table[x] if x >= 0 or x < 8 else 0.0


@T.macro
def under_a_test_that_wraps(table, x):
    return table[x] if x >= 0 and x + 1 <= 8 else 0.0


@T.macro
def with_a_wrapping_slot_that_skips_its_end(table, x):
    total, slot = 0.0, 0
    for _ in range(x & 15):
        total += table[slot]
        slot += 3
        if slot == 8:
            slot = 0
    return total


@T.macro
def by_a_counter_that_runs_on(table, x):
    total, k = 0.0, 0
    for _ in range(5):
        total += table[k]
        k += 2
    return total


PROVED = [under_a_test, past_an_exit, in_a_triangle, in_steps, with_a_wrapping_slot, in_a_while]
PROVED += [by_a_counter, by_arithmetic]
UNPROVED = [under_half_a_test, under_either_test, under_a_test_that_wraps]
UNPROVED += [with_a_wrapping_slot_that_skips_its_end, by_a_counter_that_runs_on]


@pytest.mark.parametrize("body", PROVED + UNPROVED, ids=lambda body: body.__name__)
def test_only_an_index_that_may_stray_is_tested(body):
    kernel = Target("cpu").compile(lookups(body)).kernel
    assert has_remark(kernel, "index-guarded") == (body in UNPROVED)


def test_the_guards_go_with_those_of_tensors():
    off = {tegula.PassConfigKey.TL_DISABLE_SAFE_MEMORY_ACCESS: True}
    kernel = tegula.compile(lookups(under_half_a_test), target="cpu", pass_configs=off)
    assert not has_remark(kernel, "index-guarded")


def undersized(is_copied):
    @T.prim_func
    def main(X: T.Tensor((3, 40)), Y: T.Tensor((3, 40))):
        with T.Kernel(1):
            small = T.alloc_fragment((3, 1), "float32")
            for i, j in T.Parallel(3, 40):
                small[i, j] = X[i, j]
            for i, j in T.Parallel(3, 40):
                Y[i, j] = small[i, 39 - j]
            if is_copied:
                T.copy(small, Y[:, :1])

    return main


def test_a_fragment_grows_to_the_loop_that_fills_it(target):
    x = torch.randn(3, 40)
    assert_equal(target.compile(undersized(is_copied=False), -1)(x), x.flip(1))


def test_a_fragment_whose_shape_is_used_does_not_grow():
    with pytest.raises(tegula.CompileError, match="index 39 is outside dimension 1 of 'small'"):
        tegula.compile(undersized(is_copied=True), target="cpu").asm  # noqa: B018
