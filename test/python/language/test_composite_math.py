"""Functions that are built from others, and arithmetic with a rounding mode."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal

SPECIAL = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan]
FAST = {"tl.enable_fast_math": True}


def mapped(target, functions, *inputs, result=None, **options):
    """A row of results for each function of the inputs, of which there are up to three."""
    a, b, c = (*inputs, *inputs, *inputs)[:3]
    n, count = len(a), len(inputs)

    @T.prim_func
    def main(
        A: T.Tensor(n, a.dtype),
        B: T.Tensor(n, b.dtype),
        C: T.Tensor(n, c.dtype),
        Out: T.Tensor((len(functions), n), result or a.dtype),
    ):
        with T.Kernel(T.ceildiv(n, 128)) as bx:
            for j in T.Parallel(128):
                i = bx * 128 + j
                for row, function in enumerate(functions):
                    Out[row, i] = function(*[A[i], B[i], C[i]][:count])

    return target.compile(main, -1, **options)(a, b, c)


def floats(count, kind=torch.float32):
    """Half have any bits at all, and half are near 1."""
    anything = torch.randint(256, (count // 2 * kind.itemsize,), dtype=torch.uint8).view(kind)
    return torch.cat([anything, 2 * torch.randn(count // 2, dtype=torch.float64).to(kind)])


def pairs(kind=torch.float32):
    limits = torch.finfo(kind)
    special = torch.tensor([*SPECIAL, limits.max, -limits.tiny * limits.eps], dtype=kind)
    return [torch.cat([x, floats(300, kind)]) for x in torch.cartesian_prod(special, special).T]


def assert_same(actual, expected):
    assert_equal(actual, expected)
    assert (actual.signbit() == expected.signbit())[~expected.isnan()].all()


@pytest.mark.parametrize("kind", [torch.float16, torch.float32, torch.float64])
def test_inverse_hyperbolic_functions_and_lengths(target, kind):
    x, y = pairs(kind)
    functions = [lambda a, b, f=f: f(a) for f in (T.asinh, T.acosh, T.atanh, T.fabs)] + [T.hypot]
    a, b = x.double().numpy(), y.double().numpy()
    with np.errstate(all="ignore"):
        expected = np.stack([np.arcsinh(a), np.arccosh(a), np.arctanh(a), abs(a), np.hypot(a, b)])
    found, limits = mapped(target, functions, x, y), torch.finfo(kind)
    bounds = {"rtol": 4 * limits.eps, "atol": limits.tiny * limits.eps, "equal_nan": True}
    torch.testing.assert_close(found, torch.from_numpy(expected).to(kind), **bounds)


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_neighbours_and_symmetric_clamps(target, kind):
    x, y = pairs(kind)
    found = mapped(target, [T.nextafter, T.clamp_symmetric], x, y)
    assert_equal(found[0], torch.nextafter(x, y))
    assert_same(found[1], torch.minimum(x.abs(), y.abs()).copysign(x))


@pytest.mark.parametrize(("kind", "span"), [(torch.float32, 300), (torch.float64, 2200)])
def test_ldexp_is_exact(target, kind, span):
    x = pairs(kind)[0]
    n = torch.randint(-span, span, x.shape, dtype=torch.int32)
    n[::7], n[1::9] = 2**31 - 1, -(2**31)
    with np.errstate(all="ignore"):
        expected = torch.from_numpy(np.ldexp(x.numpy(), n.numpy()))
    assert_same(mapped(target, [T.ldexp], x, n)[0], expected)


def test_approximate_functions(target):
    x = torch.rand(200) * 1.3 + 0.1
    names = ["exp", "log", "log2", "log10", "sin", "cos", "tan"]
    found = mapped(target, [*(getattr(T, f"__{n}") for n in names), T.__exp10, T.fast_rcp], x)
    expected = [*(getattr(x.double(), name)() for name in names), 10 ** x.double(), 1 / x.double()]
    torch.testing.assert_close(found.double(), torch.stack(expected), rtol=1e-6, atol=0)


@pytest.mark.parametrize("kind", [torch.int16, torch.int32, torch.int64])
def test_bit_positions(target, kind):
    width = 8 * kind.itemsize
    numbers = [0, -1, 1, *((-1) ** n * (5 << n) >> 3 for n in range(width - 1))]
    found = mapped(target, [T.clz, T.__ffs], torch.tensor(numbers, dtype=kind), result="int32")
    assert found[0].tolist() == [width - (n % 2**width).bit_length() for n in numbers]
    assert found[1].tolist() == [(n & -n).bit_length() for n in numbers]


def test_the_nth_set_bit(target):
    def search(mask, base, offset):
        path = range(base, 32) if offset > 0 else range(base, -1, -1) if offset else [base]
        found = [position for position in path if mask >> position & 1]
        return (found[max(abs(offset) - 1, 0) :] or [2**32 - 1])[0]

    inputs = [torch.randint(*ends, (500,)) for ends in [(0, 2**32), (0, 32), (-9, 10)]]
    expected = list(map(search, *(each.tolist() for each in inputs)))
    assert mapped(target, [T.__fns], *inputs)[0].tolist() == expected


def test_alignment_and_coordinates(target):
    x = torch.arange(60, dtype=torch.int32)
    functions = [lambda a, n=n: T.index_to_coordinates(a, (3, 4, 5))[n] for n in range(3)]
    found = mapped(target, [*functions, lambda a: T.align_up(a, 7)], x)
    assert_equal(found, torch.stack([*torch.unravel_index(x, (3, 4, 5)), (x + 6) // 7 * 7]))
    assert (T.align_up(9, 8), T.index_to_coordinates(7, [2, 5])) == (16, [1, 2])


def test_a_cast_rounds_to_tf32_if_asked(target):
    x = torch.cat([torch.randn(100), 1 + torch.arange(9) / 2**11, torch.tensor(SPECIAL)])
    casts = [lambda a, sat=sat: T.cast(a, T.tfloat32, "rn", sat) for sat in (False, True)]
    found = mapped(target, [*casts, lambda a: T.cast(a, T.float16, round="rn", sat=False)], x)
    fraction, exponent = np.frexp(x.numpy())
    expected = torch.from_numpy(np.ldexp(np.rint(fraction * 2**11), exponent - 11))
    largest = 2.0**128 - 2.0**117
    assert_equal(found, torch.stack([expected, expected.clamp(-largest, largest), x.half()]))


def rounded(exact, mode, power=1):
    """The float32 for a nonzero fraction, or with a `power` of 2 for its root."""
    is_away = mode == ("ru" if exact > 0 else "rd")
    size = abs(exact)

    def value(code):
        return Fraction(float(np.uint32(code).view(np.float32)) if code < 0x7F800000 else 2**128)

    code = 0
    for bit in reversed(range(31)):
        if (higher := code | 1 << bit) < 0x7F800000 and value(higher) ** power <= size:
            code = higher
    if mode == "rn":
        middle = ((value(code) + value(code + 1)) / 2) ** power
        is_away = size > middle or (size == middle and code % 2 == 1)
    code += is_away and value(code) ** power != size
    return math.copysign(np.uint32(code).view(np.float32), 1 if exact > 0 else -1)


OPERATIONS = {
    T.ieee_add: lambda a, b, c: a + b,
    T.ieee_sub: lambda a, b, c: a - b,
    T.ieee_mul: lambda a, b, c: a * b,
    T.ieee_fdiv: lambda a, b, c: a / b,
    T.ieee_frcp: lambda a, b, c: 1 / a,
    T.ieee_fsqrt: lambda a, b, c: a,
    T.ieee_fmaf: lambda a, b, c: a * b + c,
}


@pytest.mark.parametrize("mode", ["rn", "rz", "ru", "rd"])
def test_each_mode_rounds_as_exact_arithmetic_does_even_under_fast_math(target, mode):
    inputs = [each[:-120].clone() for each in pairs()]
    inputs.append(floats(262)[:261])
    functions = [
        lambda *x, f=f: f(*x[: f.__code__.co_argcount - 1], rounding_mode=mode) for f in OPERATIONS
    ]
    found = mapped(target, functions, *inputs, pass_configs=FAST)
    for row, (function, operation) in zip(found, OPERATIONS.items(), strict=True):
        power = 2 if function is T.ieee_fsqrt else 1
        # Where the result is a zero, an infinity or NaN, float64 has it too.
        wide = operation(*(x.double() for x in inputs))
        expected = wide.sqrt() if power == 2 else wide.clone()
        if mode == "rd" and function in (T.ieee_add, T.ieee_sub):
            expected = -operation(*(-x.double() for x in inputs))
        for n in (expected.isfinite() & (expected != 0)).nonzero().flatten().tolist():
            operands = (Fraction(float(x[n].nan_to_num(0, 0, 0))) for x in inputs)
            expected[n] = rounded(operation(*operands), mode, power)
        assert_same(row, expected.float())


def directed_float64(exact, mode, power):
    """For a nonzero fraction, or with a `power` of 2 for its root, by bisection of the codes."""

    def value(code):
        return float(np.uint64(code).view(np.float64))

    code, size = 0, abs(exact)
    for bit in reversed(range(63)):
        if (higher := code | 1 << bit) < 0x7FF << 52 and Fraction(value(higher)) ** power <= size:
            code = higher
    code += mode == ("ru" if exact > 0 else "rd") and Fraction(value(code)) ** power != size
    return value(code) if exact > 0 else -value(code)


@pytest.mark.parametrize("mode", ["rz", "ru", "rd"])
def test_float64_rounds_in_each_direction_over_its_whole_range(target, mode):
    edges = [0.0, -0.0, 1.0, -1.0, 5e-324, -3e-310, 1.7976931348623157e308, -1e200, math.inf]
    corners = torch.cartesian_prod(*[torch.tensor(edges, dtype=torch.float64)] * 2).T
    corners = torch.cat([corners, corners[:1, torch.randperm(81)]])
    plain = torch.randn(3, 120, dtype=torch.float64)
    powers = torch.randint(-1070, 1020, (3, 120)) // torch.tensor([1, 2, 20]).repeat(40)
    cancelling = torch.cat([plain[:2, :30], -plain[:1, :30] * plain[1, :30]])
    inputs = torch.cat([corners, plain * torch.exp2(powers.double()), cancelling], 1)
    functions = [
        lambda *x, f=f: f(*x[: f.__code__.co_argcount - 1], rounding_mode=mode) for f in OPERATIONS
    ]
    found = mapped(target, functions, *inputs, pass_configs=FAST)
    for row, (function, operation) in zip(found, OPERATIONS.items(), strict=True):
        power, used = 1 + (function is T.ieee_fsqrt), function.__code__.co_argcount - 1
        expected = inputs[0].sqrt() if power == 2 else operation(*inputs)
        for n, operands in enumerate(inputs.T.tolist()):
            a, b, c = operands = operands[:used] + [1.0] * (3 - used)
            if function is T.ieee_fmaf and math.isinf(c) and math.isfinite(a) and math.isfinite(b):
                expected[n] = c
            if not all(map(math.isfinite, operands)) or (power == 2 and a < 0):
                continue
            if (function is T.ieee_fdiv and b == 0) or (function is T.ieee_frcp and a == 0):
                continue
            if exact := operation(*map(Fraction, operands)):
                expected[n] = directed_float64(exact, mode, power)
            elif mode == "rd" and function in (T.ieee_add, T.ieee_sub, T.ieee_fmaf):
                expected[n] = -operation(-a, b if function is T.ieee_fmaf else -b, -c)
        assert_same(row, expected)


def test_the_reciprocal_root_is_rounded_once(target):
    x = floats(200).nan_to_num(1).abs().clamp(min=1e-40)
    expected = torch.tensor([rounded(1 / Fraction(a), "rn", 2) for a in x.tolist()])
    assert_equal(mapped(target, [T.ieee_frsqrt], x, pass_configs=FAST)[0], expected)


@pytest.mark.parametrize("kind", [torch.float16, torch.float32, torch.float64])
def test_nothing_is_fused_with_an_operation_that_rounds(target, kind):
    a, b, c = torch.randn(3, 200, dtype=torch.float64).to(kind)
    functions = [
        lambda x, y, z: T.fmul(x, y) + z,
        lambda x, y, z: T.ieee_add(x * y, z),
        lambda x, y, z: T.ieee_sub(x * y, -z),
    ]
    assert_equal(mapped(target, functions, a, b, c, pass_configs=FAST), (a * b + c).expand(3, -1))


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (lambda x: T.ieee_add(x, x, "up"), ValueError, "one of 'rn'"),
        (T.ieee_frsqrt, tegula.CompileError, "use T.rsqrt"),
        (lambda x: T.cast(x, "float16", round="rs"), ValueError, "leave `round` out"),
        (lambda x: T.cast(x, "float8_e5m2", sat=False), ValueError, "always saturates"),
        (T.clz, TypeError, "needs an integer"),
    ],
)
def test_refusals(function, error, text):
    with pytest.raises(error, match=text):
        mapped(None, [function], torch.zeros(4, dtype=torch.float64))
