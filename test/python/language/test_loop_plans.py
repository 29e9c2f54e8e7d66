"""Loops of gemms with arithmetic between them: overlap, turns, masks and the order of blocks."""

import functools
import re
from dataclasses import replace

import pytest
import torch

import tegula
import tegula.language as T
from fuzz.chains import MASK_FORMS, Chain
from fuzz.families import simulate_and_launch
from support import ORDERS, assert_equal, has_remark, integers, remarks
from tegula._compiler.backends.cuda import toolkit

PLAIN = Chain()
CAUSAL = replace(PLAIN, queries=380, keys=380, ahead=1, is_bounded=True, mask="before")


def check(chain, order="random"):
    return chain.check(functools.partial(simulate_and_launch, order=order))


@pytest.mark.parametrize("seed", range(16))
def test_a_random_chain(seed):
    check(Chain.draw(seed), ORDERS[seed % 3])


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("keys", [0, 1, 256, 640])
def test_the_last_gemm_runs_during_the_next_iteration(keys, order):
    kernel = check(replace(PLAIN, keys=keys, carries=True), order)
    assert has_remark(kernel, "overlapped") and has_remark(kernel, "turns", groups=2)


def test_the_plan_names_the_lines_of_a_step():
    kernel = PLAIN.compile()
    first, second = sorted(remark.line for remark in remarks(kernel, "gemm"))
    (plan,) = remarks(kernel, "overlapped")
    assert plan.fields["lines"].startswith(f"{first}, {second} (1 behind), ")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"stages": 1}, "stages"),
        ({"stages": 0}, "own-loads"),
        ({"values": "keys"}, "dependence"),
        ({"tile": (128, 256, 64)}, "registers"),
        ({"tile": (192, 64, 64), "threads": 384}, "no-gain"),
        ({"without": "overlap"}, "disabled"),
    ],
    ids=str,
)
def test_a_loop_that_keeps_its_order_says_why(change, cause):
    assert has_remark(check(replace(PLAIN, keys=300, **change)), "not-overlapped", cause=cause)


def test_a_loop_whose_overlap_the_assembler_spoils_is_compiled_without(monkeypatch, tmp_path):
    assemble, logs = toolkit.assemble, ["wgmma.mma_async instructions are serialized", ""]

    def complains_once(*args):
        cubin, log = assemble(*args)
        return cubin, log + logs.pop(0)

    monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(toolkit, "assemble", complains_once)
    assert has_remark(PLAIN.compile(), "not-overlapped", cause="assembler")


def test_a_turn_can_span_two_iterations():
    kernel = check(replace(PLAIN, without="overlap", passes=2, keys=300))
    assert has_remark(kernel, "turns") and not has_remark(kernel, "overlapped")


def test_warpgroups_that_wait_for_each_other_take_no_turns():
    kernel = check(replace(PLAIN, weights="shared", keys=300))
    assert has_remark(kernel, "overlapped") and not has_remark(kernel, "turns")


def test_the_producer_loads_the_queries_of_the_next_tile():
    kernel = check(replace(PLAIN, queries=600, heads=1, keys=200))
    assert has_remark(kernel, "persistent") and has_remark(kernel, "turns")


@pytest.mark.parametrize("mask", MASK_FORMS)
def test_a_mask_is_applied_only_where_it_hides_something(gpu_target, mask):
    chain = replace(
        CAUSAL, chip=gpu_target.name, tile=(64, 64, 64), threads=128 * gpu_target.lanes // 32
    )
    kernel = check(replace(chain, mask=mask, window=200, queries=250, keys=250))
    assert has_remark(kernel, "mask-skipped") == (mask != "guarded")


@pytest.mark.parametrize("shift", [0, -70, 2**31 - 100, -(2**31) + 20])
def test_a_mask_whose_arithmetic_wraps_inside_a_tile(gpu_target, shift):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), shift: T.int32, C: T.Tensor((64, 64))):
        with T.Kernel(1):
            a, s, total = (
                T.alloc_shared((64, 64), "float16"),
                *(T.alloc_fragment((64, 64), "float32") for _ in range(2)),
            )
            T.copy(A, a)
            T.clear(total)
            for k in range(3):
                T.gemm(a, a, s, clear_accum=True)
                for i, j in T.Parallel(64, 64):
                    total[i, j] += s[i, j] if T.int32(shift + 64 * k + j - i) > -30 else 0
            T.copy(total, C)

    run, a = gpu_target.compile(main, -1), integers(64, 64, dtype=torch.float16)
    gap = torch.arange(64) - torch.arange(64)[:, None]
    counts = sum((shift + 64 * k + gap).int() > -30 for k in range(3))
    assert_equal(run(a, shift), a.float() @ a.float() * counts)
    assert gpu_target.is_shader or has_remark(run.kernel, "mask-skipped")


def test_a_mask_of_columns_below_any_limit():
    limits = torch.tensor([-(2**31), -1, 0, 1, 9, 40, 64, 2**31 - 1], dtype=torch.int32)
    n = T.dynamic("n")

    @T.prim_func
    def main(
        A: T.Tensor((64, 64), "float16"),
        Limits: T.Tensor(n, "int32"),
        C: T.Tensor((64, 64)),
    ):
        with T.Kernel(1):
            a = T.alloc_shared((64, 64), "float16")
            s, total = (T.alloc_fragment((64, 64), "float32") for _ in range(2))
            T.copy(A, a)
            T.clear(total)
            for k in range(n):
                T.gemm(a, a, s, clear_accum=True)
                limit = Limits[k]
                for i, j in T.Parallel(64, 64):
                    total[i, j] += s[i, j] if j < limit else 0
            T.copy(total, C)

    kernel, a = tegula.compile(main, target="sm_90a"), integers(64, 64, dtype=torch.float16)
    simulate_and_launch(kernel, a, limits, c := torch.empty(64, 64))
    assert_equal(c, a.float() @ a.float() * (torch.arange(64) < limits[:, None]).sum(0))
    assert len(re.findall(r"setp\.\w+\.s32\s+%p\d+, %r\d+, (48|49|56|57);", kernel.asm["ptx"])) >= 4


def test_the_blocks_with_the_most_work_start_first(gpu_target):
    chain = replace(
        CAUSAL, chip=gpu_target.name, tile=(64, 64, 64), threads=128 * gpu_target.lanes // 32
    )
    assert has_remark(check(replace(chain, heads=3, queries=130, keys=130)), "longest-first")
    assert not has_remark(replace(chain, is_bounded=False).compile(), "longest-first")


@pytest.mark.parametrize(
    ("switch", "gone"),
    [("turns", "turns"), ("mask_skipping", "mask-skipped"), ("block_reordering", "longest-first")],
)
def test_each_schedule_can_be_switched_off(switch, gone):
    assert has_remark(CAUSAL.compile(), gone)
    assert not has_remark(check(replace(CAUSAL, without=switch)), gone)


def test_the_timeline_shows_the_turns():
    assert "takes its turn" in PLAIN.compile().draw_timeline().svg
    assert "takes its turn" not in replace(PLAIN, without="turns").compile().draw_timeline().svg


def test_the_timeline_shows_the_queue_and_the_split_accumulator():
    assert "The tile queue" in CAUSAL.compile().draw_timeline().svg
    svg = WIDE.compile().draw_timeline().svg
    assert "Threads 0 to 127" in svg and "Threads 0 to 255" in svg


def test_the_usual_form_assembles_without_spills_or_serialized_gemms():
    fast = {"tl.enable_fast_math": True}
    report = tegula.compile(CAUSAL.program(), target="sm_90a", pass_configs=fast).explain()
    assert " 0 bytes spilled" in report and "C75" not in report


def test_a_loop_that_loads_for_itself_prints_its_plan():
    kernel = replace(PLAIN, chip="sm_80", tile=(64, 64, 64), threads=128, stages=3).compile()
    (plan,) = remarks(kernel, "loads-ahead")
    assert plan.fields["lines"].count("(2 ahead)") == 2


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("keys", [0, 100, 640])
def test_tcgen05_runs_during_the_next_iteration(keys, order):
    kernel = check(replace(PLAIN, chip="sm_100a", keys=keys, queries=500, carries=True), order)
    assert all(has_remark(kernel, x) for x in ("overlapped", "gemm-overlaps-compute", "persistent"))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("chip", ["sm_90a", "sm_100a"])
def test_tiles_of_unequal_work_are_drawn_from_a_queue(chip, order):
    # The first tiles have no steps at all.
    kernel = check(replace(CAUSAL, chip=chip, heads=2, queries=500, ahead=-130), order)
    assert has_remark(kernel, "persistent", source="a queue")
    assert has_remark(kernel, "longest-first")


def test_tiles_of_unequal_work_can_keep_their_blocks():
    kernel = check(replace(CAUSAL, without="tile_queue"))
    assert has_remark(kernel, "not-persistent", cause="uneven-loads")


UNBOUNDED = replace(CAUSAL, is_bounded=False, is_softmax=True, tile=(64, 64, 64), threads=128)


@pytest.mark.parametrize("mask", ["before", "after", "if"])
@pytest.mark.parametrize("rescales", ["early", "late"])
def test_tiles_that_the_mask_hides_are_left_out(gpu_target, mask, rescales):
    threads = 128 * gpu_target.lanes // 32
    chain = replace(UNBOUNDED, chip=gpu_target.name, threads=threads, window=70, keys=250)
    kernel = check(replace(chain, mask=mask, rescales=rescales))
    assert has_remark(kernel, "masked-tiles-skipped") and has_remark(kernel, "longest-first")


def test_a_hidden_tile_is_not_read():
    chain = replace(UNBOUNDED, queries=64, keys=256)
    q, k, v, out = chain.arguments()
    expected = chain.expected(q, k, v)
    v[:, 64:] = torch.inf
    simulate_and_launch(chain.compile(), q, k, v, out)
    assert_equal(out, expected)


@pytest.mark.parametrize(
    "change",
    [{"carries": True}, {"mask": "weights"}, {"is_softmax": False}, {"without": "mask_skipping"}],
    ids=str,
)
def test_a_hidden_tile_that_may_change_something_is_kept(change):
    assert not has_remark(check(replace(UNBOUNDED, **change)), "masked-tiles-skipped")


WIDE = replace(PLAIN, tile=(64, 64, 512), values="keys", queries=100, keys=200)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "change",
    [{}, {"weights": "shared", "mask": "guarded"}, {"stages": 0, "rescales": "early"}],
    ids=str,
)
def test_one_warpgroup_computes_the_scores_of_a_split_accumulator(change, order):
    kernel = check(replace(WIDE, **change), order)
    assert has_remark(kernel, "accumulator-split")
    assert has_remark(kernel, "gemm", n=64, groups_n=1)
    assert has_remark(kernel, "gemm", n=512, groups_n=2)
    assert has_remark(kernel, "warp-specialized") == ("stages" not in change)


def test_the_scores_can_be_split_as_well():
    kernel = check(replace(WIDE, without="split_accumulators"))
    assert has_remark(kernel, "gemm", n=64, groups_n=2)
