"""An author's layouts of fragments and loops decide which thread holds or runs what."""

import itertools
import random

import pytest
import torch

import tegula
import tegula.language as T
from layouts import table
from support import assert_equal, has_remark, integers, run_explicit
from tegula import layout

NO_BARRIERS = {"tl.disable_thread_storage_sync": True}

#: A shape, and the thread of each element, in a block of 128.
HOLDERS = {
    "by columns": ((16, 8), lambda i, j: j * 16 + i),
    "interleaved": ((16, 32), lambda i, j: j // 2 % 4 + i % 8 * 4 + j // 16 * 32 + i // 8 * 64),
    "a quarter of the threads": ((64, 6), lambda i, j: i % 32),
    "48 threads": ((3, 32), lambda i, j: i * 16 + j // 2),
    "gaps": ((2, 64), lambda i, j: i * 64 + j // 4),
    "ragged rows": ((4, 100), lambda i, j: i * 32 + j // 4),
    "a table": ((4, 8), lambda i, j: [0, 64, 32, 96][i] + (j if j < 8 else 0)),
}


def loop_holders(shape, threads=128, **hints):
    @T.prim_func
    def main(Who: T.Tensor(shape, "int32")):
        with T.Kernel(1, threads=threads):
            for i, j in T.Parallel(*shape, **hints):
                Who[i, j] = T.get_thread_binding()

    return main


def fragment_holders(shape, given, threads=128):
    @T.prim_func
    def main(A: T.Tensor(shape, "int32"), Who: T.Tensor(shape, "int32")):
        with T.Kernel(1, threads=threads):
            held = T.alloc_fragment(shape, "int32")
            T.copy(A, held)
            for i, j in T.Parallel(*shape):
                Who[i, j] = held[i, j] * 1000 + T.get_thread_binding()
            T.annotate_layout({held: given})  # here

    return main


@pytest.mark.parametrize("name", HOLDERS)
def test_a_loop_runs_each_iteration_in_its_thread(target, name):
    shape, thread = HOLDERS[name]
    given = T.Fragment(shape, forward_thread_fn=thread)
    assert_equal(target.compile(loop_holders(shape, loop_layout=given), 0)(), table(shape, thread))


@pytest.mark.parametrize("name", HOLDERS)
def test_a_fragment_keeps_each_element_in_its_thread(target, name):
    shape, thread = HOLDERS[name]
    run = target.compile(fragment_holders(shape, T.Fragment(shape, forward_thread_fn=thread)), 1)
    a = integers(*shape, dtype=torch.int32, bound=99)
    assert_equal(run(a), a * 1000 + table(shape, thread))


def test_layouts_hold_in_part_of_a_warp(gpu_target):
    shape, given = (4, 8), T.Fragment((4, 8), forward_thread_fn=lambda i, j: j // 2 * 4 + i)
    a, holders = integers(*shape, dtype=torch.int32), table(shape, lambda i, j: j // 2 * 4 + i)
    assert_equal(gpu_target.compile(loop_holders(shape, 16, loop_layout=given), 0)(), holders)
    assert_equal(gpu_target.compile(fragment_holders(shape, given, 16), 1)(a), a * 1000 + holders)
    with pytest.raises(tegula.CompileError, match="layout of this loop cannot be honoured"):
        gpu_target.compile(loop_holders(shape, 8, loop_layout=given))


def test_threads_may_run_on_from_one_row_into_the_next(gpu_target):
    def thread(i, j):
        return (i * 24 + j) // 2 % 128

    given = T.Fragment((20, 24), forward_thread_fn=thread)
    run = gpu_target.compile(loop_holders((20, 24), annotations={"parallel_loop_layout": given}), 0)
    assert_equal(run(), table((20, 24), thread))


@pytest.mark.parametrize("width", [1, 2, 4])
def test_threads_take_turns_at_runs_of_the_coalesced_width(gpu_target, width):
    run = gpu_target.compile(loop_holders((20, 24), coalesced_width=width), 0)
    assert_equal(run(), table((20, 24), lambda i, j: (i * 24 + j) // width % 128))


def test_nested_loops_take_the_layout_of_the_outermost(gpu_target):
    shape, thread = HOLDERS["by columns"]

    @T.prim_func
    def main(Who: T.Tensor(shape, "int32")):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(16, loop_layout=T.Fragment(shape, forward_thread_fn=thread)):
                for j in T.Parallel(8):
                    Who[i, j] = T.get_thread_binding()

    assert_equal(gpu_target.compile(main, 0)(), table(shape, thread))


def test_a_layout_counts_threads_from_the_start_of_its_role(gpu_target):
    @T.prim_func
    def main(Who: T.Tensor((8, 8), "int32")):
        with T.Kernel(1, threads=128):
            if T.get_thread_binding() >= 64:
                for i, j in T.Parallel(
                    8, 8, loop_layout=T.Fragment((8, 8), lambda i, j: (j * 8 + i, 0))
                ):
                    Who[i, j] = T.get_thread_binding()

    assert_equal(gpu_target.compile(main, 0)(), table((8, 8), lambda i, j: 64 + j * 8 + i))


def test_a_variable_gathers_the_iterations_of_its_own_thread(target):
    by_columns = T.Fragment((8, 64), lambda i, j: (j, i))

    @T.prim_func
    def main(A: T.Tensor((8, 64)), Sums: T.Tensor(64)):
        with T.Kernel(1, threads=64):
            total = T.alloc_var("float32")
            for i, j in T.Parallel(8, 64, loop_layout=by_columns):
                total += A[i, j]
            for j in T.Parallel(64, loop_layout=T.Fragment((64,), lambda j: (j, 0))):
                Sums[j] = total

    a = integers(8, 64)
    assert_equal(target.compile(main, 1)(a), a.sum(0))


def test_every_replica_runs_its_iteration(gpu_target):
    twice = T.Fragment((32,), lambda i: (i, 0)).replicate(2)

    @T.prim_func
    def main(A: T.Tensor(32), Seen: T.Tensor(128)):
        with T.Kernel(1, threads=128):
            seen = T.alloc_var("float32", -9)
            for i in T.Parallel(32, loop_layout=twice):
                seen = A[i]
            Seen[T.get_thread_binding()] = seen

    a = torch.randn(32)
    assert_equal(gpu_target.compile(main, 1)(a), torch.cat([a, a, torch.full((64,), -9.0)]))


def test_the_layout_of_a_view_is_that_of_its_fragment(gpu_target):
    @T.prim_func
    def main(A: T.Tensor((8, 32), "int32"), Who: T.Tensor((8, 32), "int32")):
        with T.Kernel(1, threads=128):
            held = T.alloc_fragment((8, 32), "int32")
            halves = T.view(held, (512,), "int16")
            T.annotate_layout(
                {halves: T.Fragment((512,), forward_thread_fn=lambda k: k // 64 + k // 4 % 16 * 8)}
            )
            T.copy(A, held)
            for i, j in T.Parallel(8, 32):
                Who[i, j] = held[i, j] * 1000 + T.get_thread_binding()

    a = integers(8, 32, dtype=torch.int32)
    assert_equal(
        gpu_target.compile(main, 1)(a), a * 1000 + table((8, 32), lambda i, j: i + j // 2 * 8)
    )


def gathering(index):
    """Each element of the result says which thread ran its iteration."""

    @T.prim_func
    def main(A: T.Tensor(32, "int32"), Who: T.Tensor((32, 6), "int32")):
        with T.Kernel(1, threads=64):
            held = T.alloc_fragment(32, "int32")
            T.annotate_layout({held: T.Fragment((32,), lambda k: (k % 4 * 16 + k // 4, 0))})  # here
            T.copy(A, held)
            for i, j in T.Parallel(32, 6):
                Who[i, j] = held[index(i, j)] * 1000 + T.get_thread_binding()

    return main


@pytest.mark.parametrize("index", [lambda i, j: i, lambda i, j: i // 2], ids=["rows", "pairs"])
def test_a_loop_follows_a_fragment_that_it_broadcasts(gpu_target, index):
    a, k = integers(32, dtype=torch.int32, bound=99), table((32, 6), index)
    assert_equal(gpu_target.compile(gathering(index), 1)(a), a[k] * 1000 + k % 4 * 16 + k // 4)


def test_a_loop_that_cannot_follow_its_fragment_is_refused():
    with pytest.raises(tegula.CompileError, match=r"(?s)cannot run each iteration.*# here"):
        tegula.compile(gathering(lambda i, j: i * j % 32), target="sm_80")


def test_a_reducer_leaves_its_result_where_its_layout_says(gpu_target):
    in_fours = T.PartialFragment((16,), lambda i, part: (i * 4 + part, 0), replicate=4)

    @T.prim_func
    def main(A: T.Tensor((16, 64)), Seen: T.Tensor(64)):
        with T.Kernel(1, threads=64):
            sums, seen = T.alloc_reducer(16, "float32"), T.alloc_var("float32")
            T.annotate_layout({sums: in_fours})
            T.clear(sums)
            for i, j in T.Parallel(16, 64):
                sums[i] += A[i, j]
            T.finalize_reducer(sums)
            for i in T.Parallel(16):
                seen = sums[i]
            Seen[T.get_thread_binding()] = seen

    a = integers(16, 64)
    assert_equal(gpu_target.compile(main, 1)(a), a.sum(1).repeat_interleave(4))


def test_a_loop_of_run_time_extent_keeps_its_layout(gpu_target):
    @T.prim_func
    def main(Who: T.Tensor((16, 8), "int32"), rows: T.int32):
        with T.Kernel(1, threads=128):
            for i, j in T.Parallel(
                rows, 8, loop_layout=T.Fragment((16, 8), lambda i, j: (j * 16 + i, 0))
            ):
                Who[i, j] = T.get_thread_binding()

    who = torch.zeros(16, 8, dtype=torch.int32)
    gpu_target.compile(main)(who, 11)
    assert_equal(who, table((16, 8), lambda i, j: (j * 16 + i) * (i < 11)))


def test_a_loop_that_must_run_in_order_cannot_lose_its_layout_unseen():
    @T.prim_func
    def main(X: T.Tensor(8, "int32"), Rows: T.Tensor(16, "int32")):
        with T.Kernel(1, threads=16):
            for i in T.Parallel(16, loop_layout=T.Fragment((16,), lambda i: (i, 0))):
                X[Rows[i]] += T.get_thread_binding()
                X[Rows[i]] *= 3

    with pytest.raises(tegula.CompileError, match="layout of this loop cannot be honoured"):
        tegula.compile(main, target="sm_80")


@pytest.mark.parametrize("chip", ["sm_80", "sm_90a"])
def test_a_thread_reads_what_its_layout_made_it_load(chip):
    """Only half the threads wait and read, so no barrier can make up for another layout."""
    owner = T.Fragment((2, 1024), lambda i, j: (i * 64 + j // 16, j % 16))

    @T.prim_func
    def main(X: T.Tensor((2, 1024)), Y: T.Tensor(128)):
        with T.Kernel(1, threads=128):
            x, total, me = (
                T.alloc_shared((2, 1024), "float32"),
                T.alloc_var("float32"),
                T.get_thread_binding(),
            )
            T.async_copy(X, x, loop_layout=owner)
            if me % 2 == 0:
                T.ptx_wait_group(0)
                for k in T.serial(16):
                    total += x[me // 64, me % 64 * 16 + k]
            T.ptx_wait_group(0)
            Y[me] = total

    x = integers(2, 1024)
    sums = run_explicit(chip, main, x, pass_configs=NO_BARRIERS)
    assert_equal(sums, x.view(128, 16).sum(1) * (torch.arange(128) % 2 == 0))


def test_a_pipelined_copy_with_a_layout_stays_with_its_threads(target):
    by_rows = T.Fragment((64, 32), lambda i, j: (i * 2 + j // 16, j % 16))

    @T.prim_func
    def main(
        A: T.Tensor((60, 160), "float16"), B: T.Tensor((160, 64), "float16"), C: T.Tensor((60, 64))
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(5, num_stages=3):
                T.copy(A[0, k * 32], a, loop_layout=by_rows)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C[0, 0])

    a, b = integers(60, 160).half(), integers(160, 64).half()
    run = target.compile(main, 2)
    assert_equal(run(a, b), a.double() @ b.double())
    assert not has_remark(run.kernel, "transfer", dest="a", engine="TMA")
    assert not has_remark(run.kernel, "layout-ignored")


def test_gemms_and_reductions_work_on_fragments_of_any_layout(gpu_target):
    def thread(i, j):
        return j % 2 * 64 + i

    @T.prim_func
    def main(
        A: T.Tensor((64, 32), "float16"),
        B: T.Tensor((32, 32), "float16"),
        Who: T.Tensor((64, 32)),
        Sums: T.Tensor(64),
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_fragment(A.shape, "float16"), T.alloc_shared(B.shape, "float16")
            c, sums = T.alloc_fragment((64, 32), "float32"), T.alloc_fragment(64, "float32")
            T.annotate_layout(
                {
                    a: T.Fragment(a.shape, forward_thread_fn=lambda i, j: i % 4 * 32 + j),
                    c: T.Fragment(c.shape, forward_thread_fn=thread),
                    sums: T.Fragment((64,), lambda i, copy: (i * 2 + copy, 0), replicate=2),
                }
            )
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True)
            T.reduce_sum(c, sums, dim=1)
            for i, j in T.Parallel(64, 32):
                Who[i, j] = c[i, j] * 1000 + T.get_thread_binding()
            for i in T.Parallel(64):
                Sums[i] = sums[i] * 1000 + T.get_thread_binding()

    a, b = integers(64, 32).half(), integers(32, 32).half()
    who, sums = gpu_target.compile(main, [2, 3])(a, b)
    product = a.double() @ b.double()
    assert_equal(who, product * 1000 + table((64, 32), thread))
    assert_equal(sums, product.sum(1) * 1000 + torch.arange(64) * 2)


def random_digits(rng, shape):
    """A function that deals the prime factors of the shape out to threads and registers."""
    digits = []
    for dim, size in enumerate(shape):
        factors = [p for p in (2, 3) for power in range(1, 8) if size % p**power == 0]
        rng.shuffle(factors)
        weights = itertools.accumulate(factors, lambda x, y: x * y, initial=1)
        digits += [
            (dim, weight) for weight, radix in zip(weights, factors, strict=False) if radix == 2
        ]
    chosen = rng.sample(digits, rng.randint(3, min(7, len(digits))))
    bits = rng.sample(range(7), len(chosen))
    return lambda *at: sum(
        at[dim] // weight % 2 << bit for (dim, weight), bit in zip(chosen, bits, strict=True)
    )


@pytest.mark.parametrize("seed", range(4))
def test_values_cross_between_random_layouts(gpu_target, seed):
    rng = random.Random(seed)
    shape = rng.choice([(8, 24), (12, 32), (16, 16)])
    first, second = random_digits(rng, shape), random_digits(rng, shape)

    @T.prim_func
    def main(A: T.Tensor(shape, "int32"), Who: T.Tensor(shape, "int32")):
        with T.Kernel(1, threads=128):
            x, y = T.alloc_fragment(shape, "int32"), T.alloc_fragment(shape, "int32")
            T.annotate_layout({x: T.Fragment(shape, forward_thread_fn=first)})
            T.annotate_layout({y: T.Fragment(shape, forward_thread_fn=second)})
            for i, j in T.Parallel(*shape):
                x[i, j] = A[i, j] * 1000 + T.get_thread_binding()
            T.copy(x, y)
            for i, j in T.Parallel(*shape):
                Who[i, j] = y[i, j] * 1000 + T.get_thread_binding()

    a = integers(*shape, dtype=torch.int32, bound=99)
    expected = (a * 1000 + table(shape, first)) * 1000 + table(shape, second)
    assert_equal(gpu_target.compile(main, 1)(a), expected)


#: Layouts of 16 by 16 elements that a block of 128 threads cannot have.
IMPOSSIBLE = {
    "skewed": T.Fragment((16, 16), lambda i, j: ((i + j) % 16, i)),
    "offset": T.Fragment((16, 16), lambda i, j: (i + 16, j)),
    "too many threads": T.Fragment((16, 16), lambda i, j: (i * 16 + j, 0)),
}


@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_an_impossible_layout_is_ignored_where_nothing_can_tell(gpu_target, name):
    @T.prim_func
    def main(A: T.Tensor((16, 16)), B: T.Tensor((16, 16)), Who: T.Tensor(128, "int32")):
        with T.Kernel(1, threads=128):
            held, tile = T.alloc_fragment(A.shape, "float32"), T.alloc_shared(A.shape, "float32")
            T.annotate_layout({held: IMPOSSIBLE[name]})
            T.copy(A, tile, loop_layout=IMPOSSIBLE[name])
            for i, j in T.Parallel(16, 16):
                held[i, j] = tile[j, i]
            T.copy(held, B)
            Who[T.get_thread_binding()] = 1

    a, run = torch.randn(16, 16), gpu_target.compile(main, [1, 2])
    assert_equal(run(a)[0], a.T)
    assert has_remark(run.kernel, "layout-ignored", buffer="held")
    assert has_remark(run.kernel, "layout-ignored", buffer=None)


@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_an_impossible_layout_is_refused_where_the_result_depends_on_it(name):
    with pytest.raises(
        tegula.CompileError, match=r"(?s)layout of 'held' cannot be honoured.*# here"
    ):
        tegula.compile(fragment_holders((16, 16), IMPOSSIBLE[name]), target="sm_80")
    with pytest.raises(tegula.CompileError, match="layout of this loop cannot be honoured"):
        tegula.compile(loop_holders((16, 16), loop_layout=IMPOSSIBLE[name]), target="sm_80")


def test_disabled_barriers_make_a_layout_matter():
    @T.prim_func
    def main(A: T.Tensor((16, 16)), B: T.Tensor(128)):
        with T.Kernel(1, threads=128):
            tile, me = T.alloc_shared(A.shape, "float32"), T.get_thread_binding()
            T.copy(A, tile, loop_layout=IMPOSSIBLE["skewed"])
            B[me] = tile[0, me % 16]

    assert has_remark(tegula.compile(main, target="sm_80"), "layout-ignored")
    with pytest.raises(tegula.CompileError, match="layout of this copy cannot be honoured"):
        tegula.compile(main, target="sm_80", pass_configs=NO_BARRIERS)


def test_a_gemm_in_flight_keeps_the_accumulator_that_it_needs():
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared(A.shape, "float16"), T.alloc_fragment(C.shape, "float32")
            T.annotate_layout(
                {a: layout.make_linear_layout(a), c: T.Fragment(c.shape, lambda i, j: (i, j))}
            )
            T.copy(A, a)
            T.wgmma_gemm(a, a, c, clear_accum=True)
            T.wait_wgmma(0)
            T.copy(c, C)

    a = integers(64, 64).half()
    assert_equal(run_explicit("sm_90a", main, a), a.double() @ a.double())
    kernel = tegula.compile(main, -1, target="sm_90a")
    assert all(has_remark(kernel, "layout-ignored", buffer=name) for name in "ac")


def test_tensors_that_may_overlap(target):
    @T.prim_func
    def main(A: T.Tensor((5, 96)), B: T.Tensor((5, 96))):
        with T.Kernel(1, threads=96):
            T.annotate_restrict_buffers(A, B)
            tile = T.alloc_shared(96, "float32")
            for k in T.Pipelined(4, num_stages=3):
                T.copy(A[k, :], tile)
                for j in T.Parallel(96):
                    B[k + 1, j] = tile[95 - j] + 1

    a = integers(5, 96, bound=99)
    expected = torch.stack([(a[0].flip(0) if k % 2 else a[0]) + k for k in range(5)])
    target.compile(main)(a, a)
    assert_equal(a, expected)
