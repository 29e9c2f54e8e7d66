"""The types that literals and narrow integers are computed in, and values that fit no integer."""

import math
import operator

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from frontend.harness import apply, blames
from support import assert_equal

NARROW = ["int8", "uint8", "int16", "uint16"]


def wrap(value, dtype):
    info = np.iinfo(dtype)
    return (value - info.min) % (1 << info.bits) + info.min


def random_integers(dtype):
    info = np.iinfo(dtype)
    values = [*torch.randint(info.min, info.max + 1, (60,)).tolist(), info.min, info.max, 1, 3]
    return torch.tensor(values, dtype=getattr(torch, dtype))[torch.randperm(64)]


def with_literals(x, n):
    slope = 1.0 if x > 0 else 0.1
    if n > 2:
        gain = 0.3
    elif n > 0:
        gain = 1 / 3
    else:
        gain = 16777217
    weight, total = 0.7, 0.0
    for _ in range(n):
        total = x * weight
        weight = weight / 0.9
    chained = 0.1
    for k in [1, 2, 3] * 10:
        chained = chained / 1.1 if n > k else chained
    return [
        x * slope,
        x * gain,
        total,
        x * weight,
        x * chained,
        x * (n / 7),
        max(0.1, n / 9),
        slope,
    ]


def test_literals_beside_float64_are_never_rounded_to_float32(target):
    x, n = torch.randn(64, dtype=torch.float64), torch.randint(6, (64,), dtype=torch.int32)
    expected = list(map(with_literals, x.tolist(), n.tolist()))
    results = apply(target, with_literals, [x, n], ["float64"] * len(expected[0]))
    assert torch.stack(results).T.tolist() == expected


def test_functions_of_literals_beside_float64_are_computed_in_it(target):
    def body(x):
        chosen = T.Select(x > 0, 0.1, 0.2)
        return x * T.sqrt(2.0), x * T.exp(-chosen), x * T.rsqrt(3), x * T.clamp(0.7, 0.1, 0.3)

    x = torch.randn(64, dtype=torch.float64)
    chosen = torch.where(x > 0, x.new_tensor(0.1), 0.2)
    expected = [x * math.sqrt(2), x * (-chosen).exp(), x / math.sqrt(3), x * 0.3]
    results = apply(target, body, [x], ["float64"] * 4)
    torch.testing.assert_close(results, expected, rtol=1e-15, atol=0)


def test_a_float32_that_was_asked_for_stays_one(target):
    def body(x, y):
        declared = T.alloc_var("float32", 0.1)
        cast = T.float32(0.1 if x < 9 else 0.2)
        return x * declared, x * cast, x * (y if x > 9 else 0.1), x * (y * 0.1)

    x, y = torch.randn(64, dtype=torch.float64), torch.randn(64)
    tenth = torch.tensor(0.1).item()
    results = apply(target, body, [x, y], ["float64"] * 4)
    assert_equal(torch.stack(results), torch.stack([x * tenth] * 3 + [x * (y * tenth)]))


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_integers_are_computed_in_int32(target, dtype):
    same = [operator.add, operator.sub, operator.mul, lambda a, b: -a, lambda a, b: ~a]
    same += [lambda a, b: a - b < b, lambda a, b: a + b >> 1, lambda a, b: abs(a - b)]
    same += [lambda a, b: (a + b) ^ a, lambda a, b: (a - b) * 3]
    checks = [(op, op) for op in same] + [
        (lambda a, b: a << T.cast(9, dtype), lambda a, b: a << 9),
        (lambda a, b: (a + b) // T.cast(3, dtype), lambda a, b: (a + b) // 3),
        (lambda a, b: (a - b) % T.cast(7, dtype), lambda a, b: (a - b) % 7),
        (lambda a, b: T.max(a - b, a), lambda a, b: max(a - b, a)),
        (lambda a, b: T.Select(a > b, a + b, a), lambda a, b: a + b if a > b else a),
        (lambda a, b: T.float32(a - b), operator.sub),
    ]
    a, b = random_integers(dtype), random_integers(dtype)
    results = apply(
        target, lambda a, b: [op(a, b) for op, _ in checks], [a, b], ["int32"] * len(checks)
    )
    for row, (actual, (_, reference)) in enumerate(zip(results, checks, strict=True)):
        expected = map(reference, a.tolist(), b.tolist())
        assert actual.tolist() == [wrap(x, "int32") for x in expected], row


@pytest.mark.parametrize("dtype", NARROW)
def test_a_narrow_integer_is_cut_where_it_is_cast_stored_or_named(target, dtype):
    def body(a, b):
        assert (a - b).dtype == dtype
        held = T.alloc_var(dtype, a - b)
        named = held - T.cast(0, dtype) + b - b
        chosen = a - b if a == a else a
        return T.cast(a - b, dtype), T.reinterpret(a - b, dtype), held, named, chosen, a - b

    a, b = random_integers(dtype), random_integers(dtype)
    expected = [wrap(x - y, dtype) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    results = apply(target, body, [a, b], ["int32"] * 5 + [dtype])
    assert [each.tolist() for each in results] == [expected] * 6


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_name_holds_a_narrow_result_as_it_does_in_tilelang(target, dtype):
    @T.prim_func
    def main(A: T.Tensor(64, dtype), B: T.Tensor(64, dtype), Out: T.Tensor((2, 64), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(64):
                a, b = A[i], B[i]
                of_elements, of_names = A[i] * B[i], a * b
                Out[0, i], Out[1, i] = of_elements, of_names

    a, b = random_integers(dtype), random_integers(dtype)
    expected = [(a * b).int(), a.int() * b if dtype == "int8" else (a * b).int()]
    assert_equal(target.compile(main, -1)(a, b), torch.stack(expected))


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32", "float64"])
def test_a_float_that_does_not_fit_gives_the_nearest_integer(target, source):
    kinds = [*NARROW, "int32", "uint32", "int64", "uint64"]
    edges = [2.0**n + d for n in (7, 8, 15, 16, 31, 32, 63, 64) for d in (-1, -0.5, 0, 1)]
    values = [*edges, 0.9, 3e9, 1e30, math.inf, math.nan]
    x = torch.tensor(values + [-v for v in values], dtype=torch.float64).to(getattr(torch, source))
    results = apply(target, lambda x: [T.cast(x, kind) for kind in kinds], [x], kinds)
    for kind, actual in zip(kinds, results, strict=True):
        info = np.iinfo(kind)
        expected = [0 if v != v else int(min(max(v, info.min), info.max)) for v in x.tolist()]
        assert actual.tolist() == expected, kind


def test_constants_and_four_bit_integers_saturate_too(target):
    def body(x):
        return T.int32(3e9), T.uint8(-3.5), T.int4(x), T.uint4(x)

    x = torch.tensor([-300.0, -9, -2.5, 7.9, 16, 1e10])
    big, small, signed, unsigned = apply(target, body, [x], ["int64"] * 4)
    assert (big[0], small[0]) == (2**31 - 1, 0)
    assert_equal(signed, x.clamp(-8, 7).trunc())
    assert_equal(unsigned, x.clamp(0, 15).trunc())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_clamp_keeps_a_nan(target, dtype):
    x = torch.tensor([math.nan, math.inf, -math.inf, *torch.randn(29)], dtype=getattr(torch, dtype))
    results = apply(target, lambda x: [T.clamp(x, -1, 1), T.clamp(x, -0.5, 0.25)], [x], [dtype] * 2)
    assert_equal(torch.stack(results), torch.stack([x.clamp(-1, 1), x.clamp(-0.5, 0.25)]))


def test_fma_rounds_once(target):
    x, y = torch.randn(2, 64)
    (rest,) = apply(target, lambda x, y, z: [T.fma(x, y, -z)], [x, y, x * y], ["float32"])
    assert_equal(rest, x.double() * y - x * y)


@pytest.mark.parametrize("divide", [operator.floordiv, operator.mod, T.ceildiv, T.truncmod])
@pytest.mark.parametrize("zero", [0, T.uint8(0)], ids=["int", "typed"])
def test_a_static_divisor_of_zero_is_refused(divide, zero):
    def main(A: T.Tensor(1, "int32")):
        with T.Kernel(1):
            A[0] = divide(A[0], zero)  # here

    with blames(main, tegula.CompileError, "divided by zero"):
        T.prim_func(main)


def test_a_divisor_of_zero_matters_only_where_it_is_reached():
    tail = 0

    @T.prim_func
    def main(A: T.Tensor(1, "int32")):
        with T.Kernel(1):
            for i in T.Parallel(tail):
                A[i] = i % tail
            if A[0] > 0:
                A[0] = A[0] // tail

    kernel = tegula.compile(main, target="cpu")
    kernel(torch.zeros(1).int())
    with pytest.raises((AssertionError, RuntimeError), match="divided by zero"):
        kernel(torch.ones(1).int())
