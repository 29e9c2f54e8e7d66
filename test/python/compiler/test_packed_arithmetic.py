"""Instructions that work on several narrow elements, or on all the lanes of a warp."""

import math

import pytest
import torch

import tegula.language as T
from compiler.ptx import ptx_of
from support import assert_equal, integers

HALVES = ["float16", "bfloat16"]


def converts_fields(source, dest, bits, count=1024):
    """Each byte gives its fields of so many bits, the lowest first."""
    each = 8 // bits

    @T.prim_func
    def main(X: T.Tensor((count // each,), source), Y: T.Tensor((count,), dest)):
        with T.Kernel(1, threads=64):
            for j in T.Parallel(count):
                byte = X[j // each]
                Y[j] = byte if bits == 8 else (byte >> bits * (j % each)) & (2**bits - 1)

    return main


@pytest.mark.parametrize("dest", [*HALVES, "float32"])
@pytest.mark.parametrize("source, bits", [("int8", 8), ("uint8", 8), ("uint8", 4), ("int8", 2)])
def test_every_field_of_a_byte_becomes_its_float(target, source, bits, dest):
    x = (torch.randperm(128 * bits) % 256).to(torch.uint8).view(getattr(torch, source))
    fields = x[:, None].int() >> torch.arange(0, 8, bits) & 2**bits - 1
    expected = x if bits == 8 else fields.flatten()
    assert_equal(target.compile(converts_fields(source, dest, bits), -1)(x), expected)


def converts_nibbles(source, dest):
    @T.prim_func
    def main(X: T.Tensor((1024,), source), Y: T.Tensor((1024,), dest)):
        with T.Kernel(1, threads=64):
            for j in T.Parallel(1024):
                Y[j] = T.cast(X[j], dest)

    return main


@pytest.mark.parametrize("dest", [*HALVES, "float32"])
@pytest.mark.parametrize("source", ["int4", "uint4"])
def test_every_nibble_becomes_its_float(target, source, dest):
    x = (torch.randperm(512) % 256).to(torch.uint8)
    expected = torch.stack([x & 15, x >> 4], -1).flatten().int()
    expected = (expected ^ 8) - 8 if source == "int4" else expected
    assert_equal(target.compile(converts_nibbles(source, dest), -1)(x), expected)


@pytest.mark.parametrize("source", ["int4", "uint4"])
def test_nibbles_become_floats_without_a_conversion(source):
    halves, singles = (ptx_of(converts_nibbles(source, x)) for x in ("float16", "float32"))
    assert "cvt.rn" not in halves + singles
    assert (halves.count("lop3"), halves.count("add.rn.f16x2")) == (8, 8)
    assert singles.count("lop3") == 16


def arithmetic(dtype, size):
    @T.prim_func
    def main(X: T.Tensor((3, size), dtype), Y: T.Tensor((4, size), dtype)):
        with T.Kernel(1):
            for j in T.Parallel(size):
                a, b, c = X[0, j], X[1, j], X[2, j]
                Y[0, j], Y[1, j] = a * b + c, -(a - b)
                Y[2, j], Y[3, j] = T.max(a, T.abs(b)), T.min(b, c)

    return main


@pytest.mark.parametrize("size", [1024, 1022, 333])
@pytest.mark.parametrize("dtype", HALVES)
def test_halves_round_after_each_operation(target, dtype, size):
    x = torch.randn(3, size).to(getattr(torch, dtype))
    x[torch.rand(3, size) < 0.1] = math.nan
    x[torch.rand(3, size) < 0.1] = math.inf
    a, b, c = x
    expected = torch.stack([a * b + c, -(a - b), a.fmax(b.abs()), b.fmin(c)])
    assert_equal(target.compile(arithmetic(dtype, size), -1)(x), expected)


@pytest.mark.parametrize("dtype, pair", [("float16", "f16x2"), ("bfloat16", "bf16x2")])
def test_halves_are_computed_in_pairs(dtype, pair):
    ptx = ptx_of(arithmetic(dtype, 1024))
    assert [ptx.count(f"{name}.{pair}") for name in ("mul.rn", "add.rn", "max")] == [4, 4, 4]


def dot_products(left, right):
    @T.prim_func
    def main(
        A: T.Tensor((128, 16), left), B: T.Tensor((128, 16), right), C: T.Tensor(128, "int32")
    ):
        with T.Kernel(1):
            tx = T.get_thread_binding()
            for k in T.unroll(4):
                T.dp4a(A[tx, 4 * k], B[tx, 4 * k], C[tx])

    return main


@pytest.mark.parametrize("left", ["int8", "uint8"])
@pytest.mark.parametrize("right", ["int8", "uint8"])
def test_dot_products_of_bytes(target, left, right):
    a, b = (torch.randint(256, (128, 16)).to(getattr(torch, each)) for each in (left, right))
    c = torch.randint(-(2**31), 2**31, (128,), dtype=torch.int32)
    expected, run = (
        c + (a.int() * b).sum(1, dtype=torch.int32),
        target.compile(dot_products(left, right)),
    )
    run(a, b, c)
    assert_equal(c, expected)
    if target.is_nvidia:
        signs = ".".join("s32" if each == "int8" else "u32" for each in (left, right))
        assert run.kernel.asm["ptx"].count(f"dp4a.{signs}") == 4


def reduces_rows(reduce, dtype, **options):
    @T.prim_func
    def main(X: T.Tensor((8, 256), dtype), Y: T.Tensor((8,), dtype)):
        with T.Kernel(1):
            x, y = T.alloc_fragment((8, 256), dtype), T.alloc_fragment(8, dtype)
            T.copy(X, x)
            reduce(x, y, **options)
            T.copy(y, Y)

    return main


@pytest.mark.parametrize("dtype", [*HALVES, "float32"])
@pytest.mark.parametrize("propagates", [False, True])
@pytest.mark.parametrize("name", ["max", "min"])
def test_a_warp_finds_the_extreme_of_floats(target, name, propagates, dtype):
    x = torch.randn(8, 256).to(getattr(torch, dtype))
    x[1], x[2], x[3], x[4] = -x[1].abs(), x[2].abs(), math.nan, math.inf
    x[5, 8:], x[6, 77], x[7, 200] = math.nan, -math.nan, -math.inf
    func = reduces_rows(getattr(T, f"reduce_{name}"), dtype, nan_propagate=propagates)
    worst = -math.inf if name == "max" else math.inf
    expected = getattr(x if propagates else x.where(x == x, worst), f"a{name}")(1)
    actual, has_number = target.compile(func, -1)(x), (x == x).any(1) | propagates
    assert_equal(actual[has_number], expected[has_number])


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
@pytest.mark.parametrize("name", ["sum", "max", "min", "bitand", "bitor", "bitxor"])
def test_a_warp_combines_integers(target, name, dtype):
    x = torch.randint(2**32, (8, 256))
    x = x | 0x0F0F0F0F if name == "bitand" else x & 0xF0F0F0F0 if name == "bitor" else x
    x = x.to(getattr(torch, dtype))
    combine = {"sum": "add", "max": "maximum", "min": "minimum"}.get(name, f"bitwise_{name[3:]}")
    expected = x[:, 0].long()
    for column in x.long().T[1:]:
        expected = getattr(torch, combine)(expected, column)
    run = target.compile(reduces_rows(getattr(T, f"reduce_{name}"), dtype), -1)
    assert_equal(run(x).long(), expected.to(x.dtype).long())


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_a_whole_warp_needs_no_shuffles_for_a_maximum(dtype):
    ptx = ptx_of(reduces_rows(T.reduce_max, dtype))
    assert "redux.sync.max" in ptx and "shfl" not in ptx


def test_a_wide_count_of_small_terms(target):
    @T.prim_func
    def main(X: T.Tensor((16, 1024), "int8"), Y: T.Tensor((2,), "int64")):
        with T.Kernel(1):
            count = T.alloc_reducer(2, "int64")
            T.fill(count, 0)
            for row in T.serial(16):
                for j in T.Parallel(1024):
                    count[0] += X[row, j] > 3
                    count[1] += X[row, j]
            T.finalize_reducer(count)
            T.copy(count, Y)

    x = torch.randint(-128, 100, (16, 1024), dtype=torch.int8)
    assert_equal(target.compile(main, -1)(x), torch.stack([(x > 3).sum(), x.sum()]))


def test_a_wide_division_of_small_numbers_is_a_narrow_one():
    @T.prim_func
    def main(X: T.Tensor((128,), "int64"), divisor: T.int64):
        with T.Kernel(1):
            for j in T.Parallel(128):
                X[j] = X[j] // divisor

    ptx = ptx_of(main)
    assert (ptx.count("div.u32"), ptx.count("div.u64")) == (1, 1)


def test_the_padding_in_a_word_does_not_spoil_its_other_half(target):
    @T.prim_func
    def main(X: T.Tensor((2, 229), "bfloat16"), Y: T.Tensor((229,), "float16")):
        with T.Kernel(1, threads=256):
            x = T.alloc_fragment((2, 229), "bfloat16")
            for i, j in T.Parallel(2, 229):
                x[i, j] = X[i, j]
            for i, j in T.Parallel(2, 229):
                T.atomic_min(Y[j], T.cast(x[i, j], "float32"))

    x, y = integers(2, 229, dtype=torch.bfloat16), torch.zeros(229, dtype=torch.float16)
    target.compile(main)(x, y)
    assert_equal(y, x.amin(0).clamp(max=0))
