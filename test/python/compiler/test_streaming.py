"""Loops that stream through memory: few barriers, few checks, and hints to the caches."""

import re

import pytest
import torch

import tegula
import tegula.language as T
from compiler.ptx import access_bytes, ptx_of
from kernels import matmul
from support import assert_equal, has_remark, integers


def barriers(ptx):
    return len(re.findall(r"\bbar(?:rier)?\.sync", ptx))


def sweep(pace, shift=0):
    rows = T.dynamic("rows")

    @T.prim_func
    def main(X: T.Tensor((rows, 70000))):
        with T.Kernel(rows, threads=256) as r:
            x = T.alloc_fragment(2048, "float32")
            for k in range(33):
                for j in T.Parallel(2048):
                    x[j] = X[r, k * pace + j] + 1
                for j in T.Parallel(2048):
                    X[r, k * pace + j + shift] = x[j]

    return main


def test_iterations_with_windows_of_their_own_need_no_barrier_between_them():
    assert barriers(ptx_of(sweep(2048))) == barriers(ptx_of(sweep(2047))) - 1


@pytest.mark.parametrize("pace, shift", [(2048, 0), (2047, 0), (2048, 1), (1024, 0), (2049, 1)])
def test_a_sweep_sees_the_writes_of_earlier_iterations(target, pace, shift):
    x = integers(1, 70000)
    expected = x.clone()
    for start in range(0, 33 * pace, pace):
        expected[0, start + shift :][:2048] = expected[0, start:][:2048] + 1
    target.compile(sweep(pace, shift))(x)
    assert_equal(x, expected)


def two_sweeps():
    rows, width, step = T.dynamic("rows"), 33000, 2048

    @T.prim_func
    def main(
        X: T.Tensor((rows, width)), Label: T.Tensor(rows, "int64"), Y: T.Tensor((rows, width))
    ):
        with T.Kernel(rows, threads=256) as r:
            x, part = T.alloc_fragment(step, "float32"), T.alloc_fragment(1, "float32")
            total, label = 0.0, Label[r]
            for k in range(T.ceildiv(width, step)):
                T.copy(X[r, k * step], x)
                T.reduce_max(x, part)
                total += part[0]
                T.reduce_sum(x, part)
                total += part[0]
            for k in range(T.ceildiv(width, step)):
                for j in T.Parallel(step):
                    at = k * step + j
                    Y[r, at] = X[r, at] - total + (at == label) + 2 * (label < at)

    return main


def test_a_row_that_is_swept_twice(target):
    x, label = integers(5, 33000), torch.tensor([0, 32999, -1, 2**32 + 7, -(2**63)])
    steps = torch.nn.functional.pad(x, (0, 17 * 2048 - 33000)).view(5, 17, 2048)
    total, at = steps.amax(2).sum(1) + x.sum(1), torch.arange(33000)
    expected = x - total[:, None] + (at == label[:, None]) + 2 * (label[:, None] < at)
    assert_equal(target.compile(two_sweeps(), -1)(x, label), expected)


def test_two_sweeps_get_hints_and_one_barrier_for_each_reduction():
    kernel = tegula.compile(two_sweeps(), target="sm_90a")
    assert has_remark(kernel, "prefetched-to-cache", buffer="X", iterations=1)
    assert has_remark(kernel, "last-sweep", buffer="X")
    ptx = kernel.asm["ptx"]
    assert "prefetch.global.L2" in ptx and "evict_first" in ptx and barriers(ptx) == 2
    assert len(re.findall(r"setp\.\w+\.[bsu]64", ptx)) < 4
    plain = ptx_of(two_sweeps(), pass_configs={"tegula.disable_cache_hints": True})
    assert "prefetch" not in plain and "evict_first" not in plain


@pytest.mark.parametrize(
    ("sizes", "is_marked"),
    [
        ((128, 8192, 8192), True),
        ((128, 8192, 1024), False),
        ((4096, 8192, 8192), False),
        ((1024, 2048, 32768), False),
    ],
    ids=["few rows", "it fits the cache", "many rounds", "many sharers"],
)
def test_huge_weights_that_pass_once_leave_the_cache_first(sizes, is_marked):
    kernel = tegula.compile(matmul(*sizes, (128, 128, 64), threads=256), target="sm_90a")
    assert has_remark(kernel, "single-pass", buffer="B") == is_marked
    assert ("evict_first" in kernel.asm["ptx"]) == is_marked


def blocks_of(count, reach):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor(n, "uint8"), Y: T.Tensor(n, "uint8")):
        with T.Kernel(count(n)) as bx:
            for j in T.Parallel(reach):
                Y[bx * 512 + j] = X[bx * 512 + j] + 1

    return main


def guarded(shift=0, other_size=False):
    n, m = T.dynamic("n, m")

    @T.prim_func
    def main(X: T.Tensor(m if other_size else n, "uint8"), Y: T.Tensor(n, "uint8")):
        with T.Kernel(T.ceildiv(n, 128)) as bx:
            at = bx * 128 + T.get_thread_binding() + shift
            if at < n:
                Y[at] = X[at] + 1

    return main


def test_the_programs_own_guard_is_the_only_bounds_check():
    assert ptx_of(guarded()).count("setp") == 1


@pytest.mark.parametrize(("shift", "short"), [(0, 0), (-5, 0), (0, 9)])
def test_a_guard_that_proves_too_little_keeps_the_bounds_check(gpu_target, shift, short):
    x, room = integers(200, dtype=torch.int64).byte(), torch.zeros(264, dtype=torch.uint8)
    gpu_target.compile(guarded(shift, short > 0))(x[: 200 - short], room[32:232])
    x[200 - short :] = 0
    assert_equal(room, torch.nn.functional.pad(x + 1, (32, 32)))


def test_a_grid_that_rounds_down_needs_no_bounds_checks():
    ptx = ptx_of(blocks_of(lambda n: n // 512, 512))
    assert "setp" not in ptx and access_bytes(ptx, "ld.global") == {4}


@pytest.mark.parametrize(
    "count, reach",
    [
        (lambda n: n // 512, 512),
        (lambda n: n // 511, 512),
        (lambda n: T.ceildiv(n, 512), 1),
        (lambda n: T.ceildiv(n, 512), 2),
        (lambda n: n // 512 + 1, 512),
    ],
)
@pytest.mark.parametrize("n", [1022, 1025])
def test_no_access_passes_the_end(target, count, reach, n):
    x, room = integers(n, dtype=torch.int64).byte(), torch.zeros(2048, dtype=torch.uint8)
    at = torch.arange(n)
    blocks = -(-n // 512) if reach < 512 else count(n)
    target.compile(blocks_of(count, reach))(x, room[:n])
    assert_equal(room[:n], (x + 1) * ((at % 512 < reach) & (at // 512 < blocks)))
    assert not room[n:].any()


def test_a_wide_tile_keeps_the_narrow_elements_that_are_copied_to_it(target):
    @T.prim_func
    def main(X: T.Tensor((4, 2000), "bfloat16"), Y: T.Tensor((2000,))):
        with T.Kernel(1, threads=64):
            tile, rows = T.alloc_shared((4, 512), "float32"), T.alloc_fragment((4, 512), "float32")
            total = T.alloc_fragment(512, "float32")
            for k in T.Pipelined(4, num_stages=2):
                T.copy(X[0, k * 512], tile)
                T.copy(tile, rows)
                T.fill(total, tile[1, 3])
                for i in range(4):
                    for j in T.Parallel(512):
                        total[j] += rows[i, j] * 257
                T.copy(total, Y[k * 512])

    run, x = target.compile(main, -1), integers(4, 2000, dtype=torch.bfloat16, bound=100)
    firsts = x[1, 3::512].float().repeat_interleave(512)[:2000]
    assert_equal(run(x), x.float().sum(0) * 257 + firsts)
    if target.name != "cpu":
        assert has_remark(run.kernel, "tile-kept-narrow", buffer="tile")
        assert not has_remark(run.kernel, "through-shared-memory")
