"""`kernel.simulate` as a user meets it."""

import itertools
import random
import re

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from frontend.harness import blames
from kernels import matmul
from support import assert_equal, integers
from tegula._simulator import launch
from tegula._simulator.completion import Pending, Work
from tegula._simulator.lanes import Lanes
from tegula.passes import Pass, find

chips = pytest.mark.parametrize("chip", ["sm_80", "sm_90a"])


def forget_to_clear(module):
    """Removes the fills that the compiler has put at the lines that allocate."""
    lines = [alloc.location for alloc in find(module, "tile.alloc")]
    for op in list(find(module, "tile.fill", "tile.store")):
        if op.location in lines:
            op.erase()


UNCLEARED = [Pass(forget_to_clear, after="tile-initialize")]


def operands(m, n, k):
    return integers(m, k, dtype=torch.float16), integers(k, n, dtype=torch.float16)


def reversal():
    @T.prim_func
    def main(A: T.Tensor(128), B: T.Tensor(128)):
        with T.Kernel(1):
            tile = T.alloc_shared(128, "float32")
            for i in T.Parallel(128):
                tile[i] = A[i] + 1
            for i in T.Parallel(128):
                B[i] = tile[127 - i]

    return main


@pytest.fixture
def numbering():
    @T.prim_func
    def main(Out: T.Tensor((2, 3), "int32")):
        with T.Kernel(3, 2, threads=32) as (bx, by):
            Out[by, bx] = 1 + 3 * by + bx

    return tegula.compile(main, target="sm_80")


@pytest.mark.parametrize("chip", ["sm_80", "sm_89", "sm_90a", "sm_100a"])
def test_every_order_gives_the_product_for_every_trip_count(chip):
    kernel = tegula.compile(matmul(72, 64, T.dynamic("K"), (64, 64, 32)), -1, target=chip)
    orders = [("earliest", 0), ("latest", 0), ("random", 0), ("random", 1)]
    for trips, (order, seed) in itertools.product([0, 1, 2, 3, 7], orders):
        a, b = operands(72, 64, 32 * trips)
        assert_equal(kernel.simulate(a, b, order=order, seed=seed), a.float() @ b.float())


def test_the_order_decides_when_work_completes():
    def history(order, seed=0):
        pending, events = Pending(order, random.Random(seed)), []
        for n in range(1, 9):
            events.append(n)
            pending.issue(Work("", Lanes.of(np.ones(32, bool)), n, lambda n=n: events.append(-n)))
        while pending.complete_one():
            pass
        return events

    assert history("earliest") == [event for n in range(1, 9) for event in (n, -n)]
    assert history("latest") == [*range(1, 9), *range(-1, -9, -1)]
    assert history("random", 1) == history("random", 1) != history("random", 2)
    assert sorted(history("random")) == sorted(history("latest"))


def test_numpy_arrays_give_numpy_arrays():
    a = np.arange(128, dtype=np.float32)
    actual = tegula.compile(reversal(), -1, target="sm_80").simulate(a)
    assert isinstance(actual, np.ndarray)
    assert actual.tolist() == list(range(128, 0, -1))


@chips
def test_a_race_in_a_divergent_loop_is_reported_with_both_lines(chip):
    def build():
        @T.prim_func
        def main(Rounds: T.Tensor(128, "int32"), B: T.Tensor(128)):
            with T.Kernel(1):
                tile, i = T.alloc_shared(128, "float32"), T.get_thread_binding()
                for k in range(Rounds[i]):
                    tile[i] = k + 1
                    B[i] = tile[127 - i]  # here

        return main

    kernel, rounds = tegula.compile(build(), -1, target=chip), torch.ones(128, dtype=torch.int32)
    with blames(build, tegula.SimulationError, r"race: thread \d+ reads 'tile' in shared"):
        kernel.simulate(rounds)
    with pytest.raises(tegula.SimulationError, match=r"write of 'tile'\n +tile\[i\] = k \+ 1"):
        kernel.simulate(rounds)


@pytest.mark.parametrize(
    ("key", "instruction"),
    [
        ("tl.disable_tma_lower", "cp.async.bulk"),
        ("tl.disable_warp_specialized", "mbarrier.arrive.shared"),
        ("tl.disable_wgmma", "wgmma"),
    ],
)
def test_each_key_for_bisecting_removes_its_feature_and_keeps_the_result(key, instruction):
    program, (a, b) = matmul(64, 64, 160, (64, 64, 32)), operands(64, 64, 160)
    assert instruction in tegula.compile(program, -1, target="sm_90a").asm["ptx"]
    kernel = tegula.compile(program, -1, target="sm_90a", pass_configs={key: True})
    assert instruction not in kernel.asm["ptx"]
    assert_equal(kernel.simulate(a, b), a.float() @ b.float())


@chips
def test_iterations_that_collide_in_global_memory(chip):
    def build():
        @T.prim_func
        def scatter(Index: T.Tensor(64, "int32"), Out: T.Tensor(64, "int32")):
            with T.Kernel(1, threads=64):
                for i in T.Parallel(64):
                    Out[Index[i]] = i  # here

        return scatter

    kernel, index = tegula.compile(build(), -1, target=chip), torch.randperm(64).int()
    assert_equal(kernel.simulate(index), index.argsort())
    index[5] = index[40]
    with blames(build, tegula.SimulationError, r"race: thread \d+ writes 'Out' in global memory"):
        kernel.simulate(index)


@chips
def test_an_accumulator_that_is_never_cleared(chip):
    def build():
        @T.prim_func
        def main(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64))):
            with T.Kernel(1):
                tile = T.alloc_shared((64, 64), "float16")
                acc = T.alloc_fragment((64, 64), "float32")
                T.copy(A, tile)
                T.gemm(tile, tile, acc)
                T.copy(acc, C)  # here

        return main

    with blames(build, tegula.SimulationError, "uninitialised data reaches the output 'C'"):
        kernel = tegula.compile(build(), -1, target=chip, passes=UNCLEARED)
        kernel.simulate(torch.ones(64, 64).half())


# A store at a run-time index of a small private array reads its elements too, and gets the blame.
@pytest.mark.parametrize(
    ("scope", "size", "line"),
    [
        ("shared", 4, "last = scratch"),
        ("local", 100, "last = scratch"),
        ("local", 4, r"scratch\[i"),
    ],
)
def test_a_report_of_uninitialised_data_says_where_it_was_read(scope, size, line):
    @T.prim_func
    def main(Out: T.Tensor(1), n: T.int32):
        with T.Kernel(1, threads=32):
            scratch = T.alloc_buffer(size, "float32", scope)
            for i in T.serial(n):
                scratch[i] = 2
            last = scratch[3]
            Out[0] = last * last

    kernel = tegula.compile(main, 0, target="sm_80", passes=UNCLEARED)
    assert kernel.simulate(4).item() == 4
    with pytest.raises(tegula.SimulationError, match=rf"'scratch' is read here .*\n +{line}"):
        kernel.simulate(3)


@pytest.mark.parametrize("short", ["A", "B"])
@chips
def test_a_gemm_blames_the_operand_that_was_not_filled(chip, short):
    @T.prim_func
    def main(X: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64))):
        with T.Kernel(1):
            A, B = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            sums = T.alloc_fragment((64, 64), "float32")
            for name, tile in (("A", A), ("B", B)):
                rows = 32 if name == short else 64
                T.async_copy(X[:rows, :], tile[:rows, :])
            T.ptx_wait_group(0)
            T.sync_threads()
            T.gemm(A, B, sums, clear_accum=True)
            T.copy(sums, C)

    kernel = tegula.compile(main, -1, target=chip, passes=UNCLEARED)
    with pytest.raises(tegula.SimulationError, match=rf"('{short}'|operand {short} .*) is read"):
        kernel.simulate(torch.ones(64, 64).half())


def test_an_output_that_the_call_allocates_starts_uninitialised():
    @T.prim_func
    def main(Out: T.Tensor(32)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                Out[i] += 1

    with pytest.raises(tegula.SimulationError, match="'Out' is read here before it is written"):
        tegula.compile(main, 0, target="sm_80").simulate()


def test_without_bounds_checks_the_stray_access_is_reported():
    def build():
        @T.prim_func
        def main(A: T.Tensor(100), B: T.Tensor(128)):
            with T.Kernel(1):
                for i in T.Parallel(128):
                    B[i] = A[i]  # here

        return main

    configs = {"tl.disable_safe_memory_legalize": True}
    kernel = tegula.compile(build(), -1, target="sm_80", pass_configs=configs)
    with blames(build, tegula.SimulationError, "out-of-range access: .* 'A' at byte 400 "):
        kernel.simulate(torch.zeros(100))


def test_only_the_chosen_blocks_run(numbering):
    out = torch.zeros(2, 3, dtype=torch.int32)
    numbering.simulate(out, blocks=[1, (2, 1)])
    assert out.tolist() == [[0, 2, 0], [0, 0, 6]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"blocks": [3]}, ValueError, r"block \(3, 0, 0\) is outside the grid \(3, 2, 1\)"),
        ({"blocks": [0, (0, -1)]}, ValueError, "outside the grid"),
        ({"blocks": [(0, 0, 0, 0)]}, ValueError, "outside the grid"),
        ({"blocks": 2}, TypeError, "blocks is a list"),
        ({"blocks": [0.5]}, TypeError, "blocks is a list"),
        ({"order": "late"}, ValueError, "order is one of 'earliest', 'latest', 'random'"),
    ],
)
def test_bad_options_run_nothing(numbering, options, error, message):
    out = torch.zeros(2, 3, dtype=torch.int32)
    with pytest.raises(error, match=message):
        numbering.simulate(out, **options)
    assert not out.any()


def test_a_cpu_kernel_has_nothing_to_simulate():
    with pytest.raises(ValueError, match="only a GPU kernel"):
        tegula.compile(reversal(), -1, target="cpu").simulate(torch.zeros(128))


def test_progress(numbering, capsys, monkeypatch):
    out, calls = torch.zeros(2, 3, dtype=torch.int32), []
    monkeypatch.setattr(launch, "_SECONDS_BETWEEN_REPORTS", float("inf"))
    numbering.simulate(out)
    monkeypatch.setattr(launch, "_SECONDS_BETWEEN_REPORTS", 0)
    numbering.simulate(out, progress=False)
    numbering.simulate(out, progress=lambda *counts: calls.append(counts))
    assert calls == [(done, 6) for done in range(1, 7)]
    assert capsys.readouterr().err == ""
    numbering.simulate(out)
    assert "simulated 4 of 6 blocks" in capsys.readouterr().err


def test_slow_accesses_are_listed_under_their_lines():
    @T.prim_func
    def main(A: T.Tensor((32, 32)), B: T.Tensor(32), step: T.int32):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared(1024, "float32")
            for i in T.Parallel(32):
                tile[i * step] = A[i, 0] + 1
            for i in T.Parallel(32):
                B[i] = tile[0]

    kernel = tegula.compile(main, 1, target="sm_80", passes=UNCLEARED)
    report = kernel.explain_accesses(torch.zeros(32, 32), 32)
    assert re.sub(r".*:\d+: ", "", report).splitlines() == [
        "main for sm_80",
        "tile[i * step] = A[i, 0] + 1",
        "    'A', load: uncoalesced, 32 sectors where 4 would do",
        "    'tile', store: bank conflicts, 32 wavefronts where 1 would do",
        "B[i] = tile[0]",
        "    'B', store: coalesced, 4 sectors",
        "    'tile', load: no bank conflicts, 1 wavefronts",
    ]
