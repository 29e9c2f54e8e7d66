"""The less common scalar functions, and run-time `assert`."""

import math
from fractions import Fraction

import pytest
import torch

import tegula
import tegula.language as T
from frontend.harness import apply
from support import assert_equal

UNARY = ["tan", "asin", "acos", "atan", "sinh", "cosh", "expm1"]
BINARY = ["atan2", "copysign", "fmod"]


@pytest.mark.parametrize("dtype", [T.half, T.bfloat16, T.float, T.double])
def test_functions_of_floats(target, dtype):
    special = torch.tensor([0.0, -0.0, 1.0, math.inf, -math.inf, math.nan])
    x = torch.cat([special, torch.randn(58) * 1.5]).to(dtype.as_torch())
    # A conversion need not keep the sign of a NaN, which copysign would show.
    y = torch.where(x.isnan(), 2, x)[torch.randperm(64)]

    def functions(module, x, y):
        return [getattr(module, name)(x) for name in UNARY] + [
            getattr(module, name)(x, y) for name in BINARY
        ]

    expected = [*functions(torch, x.double(), y.double()), 10 ** x.double(), x.double().round()]
    results = apply(
        target,
        lambda x, y: [*functions(T, x, y), T.exp10(x), T.nearbyint(x)],
        [x, y],
        [dtype] * len(expected),
    )
    info = torch.finfo(x.dtype)
    # CUDA's library is within four units of the last place, and the narrow types round once more.
    rtol = (4 if info.bits >= 32 else 1) * info.eps
    for actual, reference in zip(results, expected, strict=True):
        torch.testing.assert_close(
            actual, reference.to(x.dtype), rtol=rtol, atol=info.tiny * info.eps, equal_nan=True
        )


def integer_functions(a, b):
    return [
        *(
            f(a, b)
            for f in (T.truncdiv, T.truncmod, T.cdiv, T.bitwise_and, T.bitwise_or, T.bitwise_xor)
        ),
        *(T.bitwise_not(a), T.And(a, b > 0), T.Or(a, b > 0), T.Not(a), T.Select(a > b, a, b)),
    ]


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_functions_of_integers(target, dtype):
    pairs = [(a, b) for a in range(-9, 10) for b in (-4, -1, 1, 3)]
    expected = [
        [
            *(math.trunc(Fraction(a, b)), math.fmod(a, b), math.ceil(a / b), a & b, a | b, a ^ b),
            *(~a, bool(a and b > 0), bool(a or b > 0), not a, max(a, b)),
        ]
        for a, b in pairs
    ]
    inputs = list(torch.tensor(pairs, dtype=getattr(torch, dtype)).T.contiguous())
    results = apply(target, integer_functions, inputs, [dtype] * len(expected[0]))
    assert torch.stack(results).T.tolist() == expected
    assert [integer_functions(a, b) for a, b in pairs] == expected


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
def test_popcount(target, dtype):
    x = torch.randint(-(2**63), 2**63 - 1, (64,)).to(getattr(torch, dtype))
    results = apply(target, lambda x: [T.popcount(x), T.popcount(T.int4(x))], [x], ["int32"] * 2)
    for actual, bits in zip(results, (T.dtype(dtype).bits, 4), strict=True):
        assert actual.tolist() == [(each % 2**bits).bit_count() for each in x.tolist()]


def test_older_spellings(target):
    def body(x):
        total = T.alloc_var("int32", "local.var")
        for i in T.Unroll(3):
            for j in T.Vectorized(2):
                total += x * i + j
        return [total]

    x = torch.arange(9, dtype=torch.int32)
    assert_equal(apply(target, body, [x], ["int32"])[0], x * 6 + 3)


def test_a_run_time_assert_is_checked_on_the_device(target):
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor(n), B: T.Tensor(n)):
        assert n % 2 == 0
        with T.Kernel(1, threads=32):
            for i in T.Parallel(n):
                assert A[i] >= 0, f"{A.name} is negative"
                B[i] = A[i] + 1

    a, run = torch.rand(40), target.compile(main, 1)
    assert_equal(run(a), a + 1)
    # A failure on a real GPU would end the process's use of it.
    failing = run if target.name == "cpu" else run.kernel.simulate
    line = test_a_run_time_assert_is_checked_on_the_device.__code__.co_firstlineno + 5
    with pytest.raises((RuntimeError, tegula.SimulationError), match=f"(?s):{line}: .*n % 2 == 0"):
        failing(a[:39])
    with pytest.raises((RuntimeError, tegula.SimulationError), match="A is negative"):
        failing(a - 0.5)
