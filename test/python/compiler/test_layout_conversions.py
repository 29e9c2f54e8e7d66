"""Every element survives a change of layout, whichever way the compiler makes it."""

import itertools
import random as random_module

import pytest
import torch

import tegula.language as T
from layouts import COPIES, Digits, draw_pair, laying_out
from support import assert_equal, has_remark, integers, remarks
from tegula._ir.core import native

METHODS = ("converted-in-registers", "converted-by-shuffles", "through-shared-memory")
DTYPES = ("float32", "float16", "int8", "float64", "bfloat16", "bool", "int64", "float8_e4m3fn")


def random_bits(shape, dtype):
    """Any bit patterns, those of NaNs too."""
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    size = (*shape[:-1], shape[-1] * dtype.itemsize)
    return torch.randint(0, 256, size, dtype=torch.uint8).view(dtype)


def check_copy(target, source, dest, dtype):
    """Loads a tile in one layout and stores it from another, and gives the methods used."""
    shape = source.shape

    @T.prim_func
    def main(A: T.Tensor(shape, dtype), B: T.Tensor(shape, dtype)):
        with T.Kernel(1, threads=source.native.num_threads):
            first = T.alloc_fragment(shape, dtype)
            second = T.alloc_fragment(shape, dtype)
            T.copy(A, first)
            T.copy(first, second)
            T.copy(second, B)

    run = target.compile(main, 1, passes=laying_out(first=source, second=dest))
    a = random_bits(shape, getattr(torch, dtype))
    assert torch.equal(run(a).view(torch.uint8), a.view(torch.uint8)), (source, dest)
    return {method for method in METHODS if has_remark(run.kernel, method)}


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_pairs_of_layouts(gpu_target, dtype):
    random = random_module.Random(gpu_target.name + dtype)
    missing = set(METHODS)
    for count in range(1, 80):
        pair = draw_pair(random, gpu_target.lanes, most_registers=24)
        missing -= check_copy(gpu_target, *pair, dtype)
        if count >= 8 and not missing:
            break
    assert not missing


@pytest.mark.parametrize("is_per_warp", [False, True])
def test_lanes_that_no_arithmetic_on_bits_gives_are_looked_up(gpu_target, is_per_warp):
    random, lanes = random_module.Random(gpu_target.name), gpu_target.lanes

    def has_lookup(source, dest):
        plan = native.ConversionPlan.of(source.native, dest.native, source.shape, 32, lanes)
        lookups = [lookup for function in plan.functions for lookup in function.lookups]
        return any((len(lookup.lanes) > 1) == is_per_warp for lookup in lookups)

    pairs = (draw_pair(random, lanes, most_elements=64, most_registers=12) for _ in range(20_000))
    chosen = list(itertools.islice((pair for pair in pairs if has_lookup(*pair)), 3))
    assert len(chosen) == 3
    for pair in chosen:
        assert "through-shared-memory" not in check_copy(gpu_target, *pair, "float32")


def vector(length, registers, threads):
    return Digits((length,), tuple(registers), tuple(threads))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_nearest_way_is_taken(gpu_target, dtype):
    lanes = gpu_target.lanes
    length, warps = 4 * lanes, (0, 2, 2 * lanes)
    striped = vector(length, [(0, 2, lanes)], [(0, lanes, 1), warps])
    packed = vector(length, [(0, 2, 1)], [(0, lanes, 2), warps])
    across_warps = vector(length, [(0, 2, 2 * lanes)], [(0, 2 * lanes, 1)])
    in_each_warp = vector(length, [(0, 4, lanes)], [(0, lanes, 1), (COPIES, 2, 0)])
    for source, dest, method in zip(
        (in_each_warp, striped, striped), (striped, packed, across_warps), METHODS, strict=True
    ):
        assert check_copy(gpu_target, source, dest, dtype) == {method}


@pytest.mark.parametrize("seed", range(6))
def test_a_loop_updates_two_fragments_of_different_layouts(gpu_target, seed):
    random = random_module.Random(f"{gpu_target.name}{seed}")
    one, other = draw_pair(random, gpu_target.lanes, most_registers=16)
    shape = one.shape

    @T.prim_func
    def main(A: T.Tensor((2, *shape), "int32"), n: T.int32, B: T.Tensor((2, *shape), "int32")):
        with T.Kernel(1, threads=one.native.num_threads):
            first = T.alloc_fragment(shape, "int32")
            second = T.alloc_fragment(shape, "int32")
            whole = (slice(None),) * len(shape)
            T.copy(A[(0, *whole)], first)
            T.copy(A[(1, *whole)], second)
            for _ in range(n):
                for at in T.Parallel(*shape):
                    first[at] += second[at]
                    if first[at] % 3 == 0:
                        second[at] = first[at] - 7
            T.copy(first, B[(0, *whole)])
            T.copy(second, B[(1, *whole)])

    a = integers(2, *shape, dtype=torch.int32, bound=999)
    x, y = a
    for _ in range(3):
        x = x + y
        y = torch.where(x % 3 == 0, x - 7, y)
    run = gpu_target.compile(main, 2, passes=laying_out(first=one, second=other))
    assert_equal(run(a, 3), torch.stack([x, y]))


@pytest.mark.parametrize("dtype", ["float8_e4m3", "int8"])
def test_an_accumulator_becomes_an_8_bit_operand_by_shuffles(gpu_target, dtype):
    if gpu_target.name == "sm_80" and dtype != "int8":
        pytest.skip("its tensor cores take no fp8")
    dtype = gpu_target.multipliable(dtype)
    total = "int32" if dtype == "int8" else "float32"

    @T.prim_func
    def main(A: T.Tensor((64, 64)), B: T.Tensor((64, 64), total)):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 64), dtype)
            s = T.alloc_fragment((64, 64), total)
            p = T.alloc_fragment((64, 64), dtype)
            o = T.alloc_fragment((64, 64), total)
            T.copy(A, a)
            T.gemm(a, a, s, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(64, 64):
                p[i, j] = T.clamp(s[i, j], -8, 8)
            T.gemm(p, a, o, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            T.copy(o, B)

    a, run = integers(64, 64, bound=1), gpu_target.compile(main, 1)
    assert_equal(run(a), (a @ a.T).clamp(-8, 8) @ a.T)
    if gpu_target.name in ("sm_80", "sm_89", "sm_90a"):
        assert len(remarks(run.kernel, "converted-by-shuffles")) == 1
        assert not has_remark(run.kernel, "through-shared-memory")
