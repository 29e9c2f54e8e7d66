"""The serial kinds of loop, and the hints that go with them."""

import itertools
import math

import pytest
import torch

import tegula
import tegula.language as T
from frontend.harness import apply
from support import assert_equal


def test_each_kind_of_loop_visits_its_range_in_order(target):
    def body(n):
        loops = [T.serial(n), T.Serial(1, n, 2), T.unroll(n, 0, -2), T.vectorized(2, n), T.grid(n)]
        loops += [T.serial(n, annotations={"step": 3, "other": 1}), T.serial(0, 3, n)]
        loops += [T.unroll(4, explicit=True, unroll_factor=2)]
        results = []
        for loop in loops:
            digits = 0
            for i in loop:
                digits = digits * 10 + i + 1
            results.append(digits)
        return results

    results = apply(target, body, [torch.arange(8, dtype=torch.int32)], ["int32"] * 8)
    for n, actual in enumerate(torch.stack(results).T.tolist()):
        ranges = [range(n), range(1, n, 2), range(n, 0, -2), range(2, n), range(n)]
        ranges += [range(0, n, 3), range(0, 3, n) if n else [], range(4)]
        assert actual == [int("0" + "".join(str(i + 1) for i in each)) for each in ranges]


def test_bounds_beyond_32_bits(target):
    def body(start):
        total = 0
        for i in range(start, start + 3):
            total += i
        return [total]

    start = torch.tensor([2**40, -(2**35), 2**31 - 2])
    assert_equal(apply(target, body, [start], ["int64"])[0], 3 * start + 3)


def test_break_leaves_a_whole_grid(target):
    def body(stop):
        count = 0
        for i, j in T.grid(3, 4):
            if i * 4 + j == stop:
                break
            count += 1
        return [count]

    stop = torch.arange(15, dtype=torch.int32)
    assert_equal(apply(target, body, [stop], ["int32"])[0], stop.clamp(max=12))


@pytest.mark.parametrize(("domain", "width"), [((5, 7), 3), ((2, 3, 4), 8), ((6,), 2)])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_persistent_workers_share_the_domain_in_raster_groups(target, domain, width, is_dynamic):
    shape = (*domain[:-1], T.dynamic("n")) if is_dynamic else domain

    @T.prim_func
    def number(Order: T.Tensor(shape, "int32")):
        with T.Kernel(4, threads=32) as worker:
            turn = worker
            for point in T.Persistent(shape, 4, worker, group_size=width):
                Order[point] = turn
                turn += 4

    order = torch.full(domain, -1, dtype=torch.int32)
    target.compile(number)(order)
    points = sorted(itertools.product(*map(range, domain)), key=lambda p: (p[-1] // width, p))
    assert [order[point].item() for point in points] == list(range(math.prod(domain)))


@pytest.mark.parametrize("order", ["row", "column"])
def test_hints_leave_the_result_alone(target, order):
    @T.prim_func
    def number(A: T.Tensor((2, 5, 7), "int32")):
        with T.Kernel(7, 5, 2, threads=32) as (bx, by, bz):
            T.use_swizzle(3, order)
            T.annotate_min_blocks_per_sm(2)
            T.annotate_producer_reg_dealloc(24)
            T.annotate_consumer_reg_alloc(240)
            T.no_set_max_nreg()
            T.disable_warp_group_reg_alloc()
            T.assume(bx < 7)
            T.evaluate(0)
            for _ in T.Parallel(1, prefer_async=True, loop_layout=None):
                A[bz, by, bx] += (bz * 5 + by) * 7 + bx

    keys = tegula.PassConfigKey
    run = target.compile(
        number,
        pass_configs={
            keys.TL_PTXAS_REGISTER_USAGE_LEVEL: 10,
            keys.TIR_DISABLE_VECTORIZE: True,
            "x": 1,
        },
        compile_flags=["-O3"],
        execution_backend="cython",
        target_host="c",
        verbose=True,
    )
    a = torch.ones(2, 5, 7, dtype=torch.int32)
    run(a)
    assert_equal(a.flatten(), torch.arange(70) + 1)
