"""Hints on unrolling, registers and stages: what each changes, and that the result stays."""

import re

import pytest
import torch

import tegula
import tegula.language as T
from compiler.ptx import ptx_of
from support import Target, assert_equal, has_remark, integers, remarks, run_explicit
from tegula._compiler import options


def sums_rows(loop):
    @T.prim_func
    def main(X: T.Tensor((40, 128)), count: T.int32, Y: T.Tensor((128,))):
        with T.Kernel(1):
            tx, total = T.get_thread_binding(), 0.0
            for k in loop(count):
                total = 2 * total - total + X[k, tx]
            Y[tx] = total

    return main


@pytest.mark.parametrize("count", [0, 3, 39])
@pytest.mark.parametrize("factor", [1, 4, 10**12])
def test_unrolling_by_a_factor(target, factor, count):
    x, func = integers(40, 128), sums_rows(lambda n: T.unroll(n, unroll_factor=factor))
    assert_equal(target.compile(func, -1)(x, count), x[:count].sum(0))


@pytest.mark.parametrize("factor", [1, 5])
def test_the_factor_is_how_often_the_body_stands(factor):
    ptx = ptx_of(sums_rows(lambda _: T.unroll(40, unroll_factor=factor)))
    assert ptx.count("ld.global") == factor


@T.prim_func
def keeps_columns(X: T.Tensor((2, 48, 128)), Y: T.Tensor((48, 128))):
    with T.Kernel(1):
        tx, own = T.get_thread_binding(), T.alloc_local(48, "float32")
        row = T.alloc_shared(128, "float32")
        T.clear(own)
        for turn in T.serial(2):
            for k in T.serial(48):
                T.copy(X[turn, k, :], row)
                own[k] += row[127 - tx]
        for k in T.serial(48):
            Y[k, tx] = own[k]


def test_a_private_array_stays_in_registers_across_barriers(target):
    x, run = integers(2, 48, 128), target.compile(keeps_columns, -1)
    assert_equal(run(x), x.sum(0).flip(1))
    if target.is_nvidia:
        assert ".local" not in run.kernel.asm["ptx"]


def test_a_small_fragment_is_shared_once_for_a_whole_loop(target):
    @T.prim_func
    def main(X: T.Tensor((3, 4, 32)), count: T.int32, Y: T.Tensor((4, 32))):
        with T.Kernel(1):
            x, y = T.alloc_fragment((4, 32), "float32"), T.alloc_fragment((4, 32), "float32")
            T.clear(y)
            for turn in T.serial(3):
                T.copy(X[turn, :, :], x)
                for k in T.serial(count):
                    for i, j in T.Parallel(4, 32):
                        y[i, j] += x[i, j] * x[3 - i, k]
            T.copy(y, Y)

    x, run = integers(3, 4, 32), target.compile(main, -1)
    assert_equal(run(x, 7), (x * x.flip(1)[..., :7].sum(2, keepdim=True)).sum(0))
    if target.is_nvidia:
        innermost = re.findall(
            r"(\$L__BB\w+):((?:(?!\$L__BB\w+:).)*?)bra \s*\1;", run.kernel.asm["ptx"], re.S
        )
        assert innermost and not any("bar.sync" in body for _, body in innermost)


def doubles(blocks, hint=lambda: None):
    @T.prim_func
    def main(X: T.Tensor((T.dynamic("n"),)), Y: T.Tensor((T.dynamic("n"),))):
        with T.Kernel(blocks, threads=256) as bx:
            hint()
            for j in T.Parallel(256):
                Y[256 * bx + j] = 2 * X[256 * bx + j]

    return main


def resident_blocks(kernel):
    found = re.search(r"\.minnctapersm (\d+)", kernel.asm["ptx"])
    return found and int(found[1])


@pytest.mark.parametrize("asked, kept", [(6, 6), (9, None)])
def test_registers_are_kept_for_the_blocks_that_were_asked_for(asked, kept):
    run = Target("sm_90a").compile(doubles(5000, lambda: T.annotate_min_blocks_per_sm(asked)))
    assert resident_blocks(run.kernel) == kept
    assert has_remark(run.kernel, "min-blocks-declined") == (kept is None)


@pytest.mark.parametrize("blocks, kept", [(100, 1), (4 * 132, 4), (4 * 132 + 1, 5), (5000, None)])
def test_a_static_grid_of_a_few_blocks_for_each_processor_runs_in_one_round(blocks, kept):
    assert resident_blocks(tegula.compile(doubles(blocks), target="sm_90a")) == kept


def product(hint=lambda: None, depth=256, columns=128):
    @T.prim_func
    def main(
        A: T.Tensor((128, depth), "float16"),
        B: T.Tensor((depth, columns), "float16"),
        C: T.Tensor((128, columns)),
    ):
        with T.Kernel(columns // 128, threads=256) as bx:
            hint()
            a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((32, 128), "float16")
            c = T.alloc_fragment((128, 128), "float32")
            T.clear(c)
            for k in T.Pipelined(depth // 32, num_stages=2):
                T.copy(A[0, 32 * k], a)
                T.copy(B[32 * k, 128 * bx], b)
                T.gemm(a, b, c)
            T.copy(c, C[0, 128 * bx])

    return main


def check_product(func, depth=256, **options):
    a, b = integers(128, depth, dtype=torch.float16), integers(depth, 128, dtype=torch.float16)
    assert_equal(run_explicit("sm_90a", func, a, b, **options), a.float() @ b.float())
    return tegula.compile(func, target="sm_90a", **options)


def budgets(producer=None, consumer=None):
    def hint():
        if producer is not None:
            T.annotate_producer_reg_dealloc(producer)
        if consumer is not None:
            T.annotate_consumer_reg_alloc(consumer)

    return hint


@pytest.mark.parametrize(
    "hint, granted, is_declined",
    [
        (budgets(32, 200), [32, 200], False),
        (budgets(56), [56, 224], False),
        (budgets(consumer=240), [24, 240], False),
        (budgets(56, 240), [], True),
        (budgets(30, 200), [], True),
        (T.no_set_max_nreg, [], False),
    ],
)
def test_register_budgets_are_granted_where_they_fit(hint, granted, is_declined):
    kernel = check_product(product(hint))
    assert sorted(map(int, re.findall(r"setmaxnreg\S+ (\d+)", kernel.asm["ptx"]))) == granted
    assert has_remark(kernel, "register-budgets-declined") == is_declined


@pytest.mark.parametrize("blocks", [2, 4])
def test_a_gemm_keeps_the_registers_that_it_needs(blocks):
    kernel = check_product(product(lambda: T.annotate_min_blocks_per_sm(blocks)))
    assert resident_blocks(kernel) == (2 if blocks == 2 else 1)


@pytest.mark.parametrize(
    "depth, switch, stages", [(1024, False, 8), (320, False, 5), (96, False, 2), (1024, True, 2)]
)
def test_a_block_with_a_processor_to_itself_gets_more_stages(depth, switch, stages):
    configs = {"tegula.disable_extra_stages": switch}
    kernel = check_product(product(depth=depth), depth, pass_configs=configs)
    assert [each.fields["stages"] for each in remarks(kernel, "pipelined")] == [stages]


def test_a_larger_grid_keeps_its_stages():
    kernel = tegula.compile(product(depth=1024, columns=128 * 133), target="sm_90a")
    assert has_remark(kernel, "pipelined", stages=2)


def handshake(producer, flaw=None):
    @T.prim_func
    def main(
        A: T.Tensor((64, 320), "float16"), B: T.Tensor((320, 64), "float16"), C: T.Tensor((64, 64))
    ):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c, one = T.alloc_fragment((64, 64), "float32"), T.alloc_shared(1, "float32")
            full, empty = T.alloc_barrier(128), T.alloc_barrier(128)
            if flaw == "more work":
                with T.ws(producer):
                    T.fill(one, 1)
            with T.ws(1 - producer):
                T.clear(c)
            for k in T.Pipelined(5, num_stages=1 if flaw == "one stage" else 2):
                with T.ws(producer):
                    T.barrier_wait(empty, (k & 1) ^ 1)
                    T.tma_copy(A[0, 64 * k], a, barrier=full)
                    T.tma_copy(B[64 * k, 0], b, barrier=full)
                    T.barrier_arrive(full)
                with T.ws(1 - producer):
                    T.barrier_wait(full, k % 2)
                    T.gemm(a, b, c)
                    T.barrier_arrive(empty)
            with T.ws(1 - producer):
                for i, j in T.Parallel(64, 64):
                    C[i, j] = c[i, j] * (one[0] if flaw == "more work" else 1)

    return main


@pytest.mark.parametrize(
    "producer, flaw", [(0, None), (1, None), (1, "more work"), (1, "one stage")]
)
def test_roles_that_take_turns_at_one_slot_get_the_stages_of_their_loop(producer, flaw):
    a, b = integers(64, 320, dtype=torch.float16), integers(320, 64, dtype=torch.float16)
    func = handshake(producer, flaw)
    assert_equal(run_explicit("sm_90a", func, a, b), a.float() @ b.float())
    kernel = tegula.compile(func, target="sm_90a")
    assert has_remark(kernel, "handshake-dissolved") == (flaw is None)
    assert has_remark(kernel, "pipelined", stages=2) == (flaw is None)


def starved_role():
    """Its last warpgroup has too few registers for the addresses that its loop could keep."""

    @T.prim_func
    def main(X: T.Tensor((3, 24, 128)), steps: T.int32, Y: T.Tensor((24, 128))):
        with T.Kernel(1, threads=384):
            tx, tile = T.get_thread_binding(), T.alloc_shared((24, 128), "float32")
            T.clear(tile)
            if tx < 256:
                T.set_max_nreg(240, 1)
            else:
                T.set_max_nreg(24, 0)
                for step in T.serial(steps):
                    for row in T.unroll(24):
                        for j in T.Parallel(128):
                            tile[row, j] += X[step, row, (j * (2 * row + 1) + row) % 128]
                        T.sync_threads(1, 128)
            T.copy(tile, Y)

    return main


def test_addresses_are_recomputed_if_they_would_spill(monkeypatch):
    kernel = tegula.compile(starved_role(), target="sm_90a")
    assert " 0 bytes spilled" in kernel.explain() and kernel.asm["ptx"].count("%tid.x") > 24
    # The simulator assembles nothing, so it would never get this variant.
    monkeypatch.setattr(options, "switches", lambda _: ("recompute_addresses",))
    x, rows = integers(3, 24, 128), torch.arange(24)[:, None]
    columns = (torch.arange(128) * (2 * rows + 1) + rows) % 128
    assert_equal(run_explicit("sm_90a", starved_role(), x, 3), x.sum(0).gather(1, columns))
