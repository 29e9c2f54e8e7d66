"""Operators, conversions and math functions, against NumPy, ml_dtypes and torch."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from frontend.harness import apply
from support import assert_equal

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
BYTE_FLOATS = ["float8_e4m3fn", "float8_e5m2"]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
SPECIAL = [0.0, -0.0, 1.0, -2.5, math.inf, -math.inf, math.nan]


def tensor(values, dtype):
    return torch.tensor(values, dtype=getattr(torch, dtype))


def wrap(value, dtype):
    info = np.iinfo(dtype)
    return (value - info.min) % (1 << info.bits) + info.min


def some_integers(dtype):
    info = np.iinfo(dtype)
    edges = [0, 1, 2, 7, -1, -3, info.bits - 1, info.bits, info.min, info.max]
    return [wrap(x, dtype) for x in edges + torch.randint(-(2**62), 2**62, (3,)).tolist()]


def pairs(first, second):
    return [a for a in first for _ in second], [b for _ in first for b in second]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators(target, dtype):
    bits = np.iinfo(dtype).bits
    ordinary = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor]
    checks = [(op, op) for op in ordinary + COMPARISONS] + [
        (operator.floordiv, lambda a, b: a // (b or 1)),
        (operator.mod, lambda a, b: a % (b or 1)),
        (T.ceildiv, lambda a, b: -(-a // (b or 1))),
        (T.min, min),
        (T.max, max),
        (T.shift_left, lambda a, b: a << b if 0 <= b < bits else 0),
        (T.shift_right, lambda a, b: a >> (b if 0 <= b < bits else bits)),
        (lambda a, b: -a, lambda a, b: -a),
        (lambda a, b: ~a, lambda a, b: ~a),
        (lambda a, b: T.abs(a), lambda a, b: abs(a)),
        (lambda a, b: T.floordiv(a, 8), lambda a, b: a // 8),
        (lambda a, b: T.floormod(a, 7), lambda a, b: a % 7),
        (lambda a, b: a < -1, lambda a, b: a < (wrap(-1, dtype) if bits >= 32 else -1)),
        (lambda a, b: T.clamp(a, 2, 100), lambda a, b: min(max(a, 2), 100)),
    ]
    a, b = pairs(some_integers(dtype), some_integers(dtype))
    results = apply(
        target,
        lambda a, b: [op(a, b) for op, _ in checks],
        [tensor(a, dtype), tensor(b, dtype)],
        [dtype] * len(checks),
    )
    for row, (actual, (_, reference)) in enumerate(zip(results, checks, strict=True)):
        assert actual.tolist() == [wrap(x, dtype) for x in map(reference, a, b)], row


@pytest.mark.parametrize("divisor", [-8, -3, -1, 1, 5, 16])
def test_division_by_a_constant_rounds_down(target, divisor):
    a = list(range(-20, 21))
    results = apply(
        target,
        lambda x: [x // divisor, x % divisor, T.ceildiv(x, divisor), divisor // x, divisor % x],
        [tensor(a, "int32")],
        ["int32"] * 5,
    )
    assert torch.stack(results).T.tolist() == [
        [x // divisor, x % divisor, math.ceil(x / divisor), divisor // (x or 1), divisor % (x or 1)]
        for x in a
    ]


@pytest.mark.parametrize(
    ("first", "second"), [("int32", "uint32"), ("uint64", "int8"), ("uint8", "int8")]
)
def test_a_signed_integer_is_compared_as_unsigned_beside_one(target, first, second):
    a, b = pairs(some_integers(first), some_integers(second))
    results = apply(
        target,
        lambda a, b: [op(a, b) for op in COMPARISONS],
        [tensor(a, first), tensor(b, second)],
        ["bool"] * 6,
    )
    unsigned = first if first.startswith("u") else second
    a, b = ([wrap(x, unsigned) for x in side] for side in (a, b))
    assert [x.tolist() for x in results] == [list(map(op, a, b)) for op in COMPARISONS]


def test_booleans(target):
    a, b = pairs([False, True], [False, True])
    ops = [operator.and_, operator.or_, operator.xor, operator.add, operator.sub, *COMPARISONS]
    results = apply(
        target,
        lambda a, b: [op(a, b) for op in ops],
        [tensor(a, "bool"), tensor(b, "bool")],
        ["int32"] * len(ops),
    )
    assert [x.tolist() for x in results] == [list(map(op, a, b)) for op in ops]


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators_round_once_and_keep_nans(target, dtype):
    values = SPECIAL + (torch.randn(6) * 10).tolist()
    a, b = (tensor(side, dtype) for side in pairs(values, values))
    ordinary = [operator.add, operator.sub, operator.mul, operator.truediv, *COMPARISONS]
    checks = [(op, op) for op in ordinary] + [
        (T.min, torch.fmin),
        (T.max, torch.fmax),
        (lambda a, b: -a, lambda a, b: -a),
        (lambda a, b: abs(a), lambda a, b: a.abs()),
        (lambda a, b: a * 0.0, lambda a, b: a * 0.0),
        (lambda a, b: a - a, lambda a, b: a - a),
        (lambda a, b: T.isnan(a), lambda a, b: a.isnan()),
        (lambda a, b: T.isinf(a), lambda a, b: a.isinf()),
        (lambda a, b: T.isfinite(a), lambda a, b: a.isfinite()),
        (lambda a, b: T.bool(a), lambda a, b: a.bool()),
    ]
    results = apply(
        target, lambda a, b: [op(a, b) for op, _ in checks], [a, b], [dtype] * len(checks)
    )
    for actual, (_, reference) in zip(results, checks, strict=True):
        assert_equal(actual, reference(a, b))


def test_builtin_min_and_max_treat_nan_as_python_does(target):
    def body(a, b):
        return min(a, b), max(a, b)

    a, b = pairs(SPECIAL, SPECIAL)
    low, high = apply(target, body, [tensor(a, "float32"), tensor(b, "float32")], ["float32"] * 2)
    assert_equal(low, torch.tensor(list(map(min, a, b))))
    assert_equal(high, torch.tensor(list(map(max, a, b))))


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_floor_division_and_modulo(target, dtype):
    divisors = [0.1, -0.1, 0.75, -3.0, math.inf, -math.inf]
    a, b = (tensor(x, dtype) for x in pairs([0.0, 1.0, -1.0, 6.0, -7.3, 19.9], divisors))
    quotient, rest = apply(target, lambda a, b: [a // b, a % b], [a, b], [dtype] * 2)
    assert_equal(quotient, tensor(list(map(operator.floordiv, a.tolist(), b.tolist())), "float64"))
    assert_equal(rest, tensor(list(map(operator.mod, a.tolist(), b.tolist())), "float64"))


def test_float_modulo_is_exact_for_a_large_quotient(target):
    x = torch.rand(64) * 1e12
    assert_equal(apply(target, lambda x: [x % 3.0], [x], ["float32"])[0], x.double() % 3)


FUNCTIONS = [
    "exp",
    "exp2",
    "log",
    "log2",
    "log10",
    "log1p",
    "sqrt",
    "rsqrt",
    "sin",
    "cos",
    "tanh",
    "erf",
    "sigmoid",
]


@pytest.mark.parametrize("dtype", FLOATS)
def test_math_functions(target, dtype):
    x = tensor(SPECIAL + (torch.randn(50) * 3).tolist(), dtype)
    results = apply(
        target,
        lambda x: [getattr(T, name)(x) for name in FUNCTIONS] + [T.pow(x, x), x**3, 2.0**x],
        [x],
        [dtype] * (len(FUNCTIONS) + 3),
    )
    wide = x.double()
    expected = [getattr(torch, name)(wide) for name in FUNCTIONS] + [wide**wide, wide**3, 2**wide]
    info = torch.finfo(x.dtype)
    units = 4 if info.bits >= 32 else 1
    for actual, reference in zip(results, expected, strict=True):
        torch.testing.assert_close(
            actual,
            reference.to(x.dtype),
            rtol=units * info.eps,
            atol=info.tiny * info.eps,
            equal_nan=True,
        )


def test_fast_math_stays_close(target):
    x = torch.rand(64) + 2
    names = ["exp", "exp2", "log", "sqrt", "rsqrt", "sigmoid"]
    results = apply(
        target,
        lambda x: [getattr(T, name)(x) for name in names],
        [x],
        ["float32"] * len(names),
        pass_configs={tegula.PassConfigKey.TL_ENABLE_FAST_MATH: True},
    )
    for name, actual in zip(names, results, strict=True):
        torch.testing.assert_close(actual, getattr(torch, name)(x), rtol=1e-5, atol=0)


@pytest.mark.parametrize("dtype", [*FLOATS, "int32"])
def test_rounding(target, dtype):
    values = torch.arange(-12, 13) / 4 if dtype in FLOATS else torch.arange(-3, 3) + 2**30
    x = values.to(getattr(torch, dtype))
    names = ["floor", "ceil", "trunc", "round"]
    results = apply(target, lambda x: [getattr(T, name)(x) for name in names], [x], [dtype] * 4)
    for name, actual in zip(names, results, strict=True):
        assert_equal(actual, getattr(torch, name)(x))


@pytest.mark.parametrize("source", [*INTEGERS, "bool"])
def test_integers_convert_to_every_type(target, source):
    values = [False, True] if source == "bool" else some_integers(source)
    kinds = [*INTEGERS, *FLOATS, "bool"]
    results = apply(
        target, lambda x: [T.cast(x, k) for k in kinds], [tensor(values, source)], kinds
    )
    for kind, actual in zip(kinds, results, strict=True):
        if kind in INTEGERS:
            assert actual.tolist() == [wrap(x, kind) for x in values], kind
        else:
            assert_equal(actual, tensor(values, source))


@pytest.mark.parametrize("source", FLOATS + BYTE_FLOATS)
def test_floats_convert_to_every_type(target, source):
    x = (torch.rand(60, dtype=torch.float64) * 110).float().to(getattr(torch, source))
    kinds = [*INTEGERS, *FLOATS, *BYTE_FLOATS, "bool"]
    results = apply(target, lambda x: [x.astype(kind) for kind in kinds], [x], kinds)
    for actual in results:
        assert_equal(actual.double(), x.double().to(actual.dtype).double())


def test_a_float_is_truncated_towards_zero(target):
    x = torch.randn(64) * 30
    for actual in apply(target, lambda x: [T.Cast("int8", x), T.int64(x)], [x], ["int8", "int64"]):
        assert_equal(actual, x.trunc())


@pytest.mark.parametrize("dtype", ["bfloat16", *BYTE_FLOATS])
def test_narrow_floats_round_to_nearest_even(target, dtype):
    narrow = getattr(ml_dtypes, dtype)
    codes = np.arange(256, dtype=np.uint8) if dtype != "bfloat16" else np.arange(0, 65536, 257)
    codes = codes.astype(f"u{np.dtype(narrow).itemsize}")
    with np.errstate(all="ignore"):
        exact = codes.view(narrow).astype(np.float32)
        ties = exact / 2 + (codes + 1).view(narrow).astype(np.float32) / 2
        x = np.concatenate([exact, ties, np.nextafter(ties, 0), [1e9, -1e9]], dtype=np.float32)
        # The 8-bit types saturate.
        limit = np.inf if dtype == "bfloat16" else float(ml_dtypes.finfo(narrow).max)
        expected = x.clip(-limit, limit).astype(narrow).astype(np.float32)
    (actual,) = apply(target, lambda x: [x], [torch.from_numpy(x)], [dtype])
    assert_equal(actual.float(), torch.from_numpy(expected))
    stored = torch.from_numpy(codes).view(getattr(torch, dtype))
    (widened,) = apply(target, lambda x: [x], [stored], ["float32"])
    assert_equal(widened, torch.from_numpy(exact))


@pytest.mark.parametrize("dtype", BYTE_FLOATS)
def test_arithmetic_on_byte_floats(target, dtype):
    a, b = (torch.randn(2, 64) * 3).to(getattr(torch, dtype))
    results = apply(
        target, lambda a, b: [a * b, a + b, -a, T.max(a, b), a < b], [a, b], [dtype] * 5
    )
    x, y = a.float(), b.float()
    for actual, expected in zip(results, [x * y, x + y, -x, x.maximum(y), x < y], strict=True):
        assert_equal(actual.float(), expected.to(a.dtype).float())


def test_constants_convert_as_run_time_values_do(target):
    constants = [
        (T.int8(300), 44),
        (T.uint8(-1), 255),
        (T.int32(-3.7), -3),
        (T.bool(0.5), 1),
        (T.float8_e4m3fn(1000), 448),
        (T.float16(0.1), float(np.float16(0.1))),
        (T.float64(0.1), 0.1),
        (T.max_value("uint32"), 2**32 - 1),
        (T.min_value("int16"), -(2**15)),
        (T.min_value("float16"), -65504),
        (T.max_value("bfloat16"), torch.finfo(torch.bfloat16).max),
        (-T.infinity("float16"), -math.inf),
        (-T.infinity("float8_e5m2"), -math.inf),
    ]
    kinds = ["float64"] * len(constants)
    results = apply(target, lambda _: [x for x, _ in constants], [torch.zeros(1)], kinds)
    assert [x.item() for x in results] == [expected for _, expected in constants]


def test_the_limits_of_every_type_are_those_of_ml_dtypes():
    for kind in set(T.dtype._known.values()) - {T.bool}:
        info = (ml_dtypes.finfo if kind.kind == "float" else ml_dtypes.iinfo)(kind.as_numpy())
        convert = float if kind.kind == "float" else int
        assert kind._limits == (convert(info.min), convert(info.max)), kind


def test_reinterpret_keeps_the_bits(target):
    x = torch.randn(64)
    bits, halved = apply(
        target,
        lambda x: [
            T.reinterpret(x, "uint32"),
            T.reinterpret("float32", T.reinterpret(x, T.int32) - 2**23),
        ],
        [x],
        ["uint32", "float32"],
    )
    assert bits.tolist() == x.view(torch.uint32).tolist()
    assert_equal(halved, x / 2)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (lambda: T.float16(1) * 2.0, "float32"),
        (lambda: T.float16(1) * 2, "float16"),
        (lambda: T.float16(1) + T.bfloat16(1), "float32"),
        (lambda: T.float64(1) * 0.1, "float64"),
        (lambda: T.int64(1) + T.float16(1), "float16"),
        (lambda: T.int8(1) + T.int8(1), "int8"),
        (lambda: T.int8(1) + 1, "int32"),
        (lambda: T.int32(1) + T.uint32(1), "uint32"),
        (lambda: T.int32(1) >> T.uint32(1), "int32"),
        (lambda: T.uint32(1) + T.int64(1), "int64"),
        (lambda: T.uint32(1) & 0xFFFFFFFF, "uint32"),
        (lambda: T.int32(1) + 2**40, "int64"),
        (lambda: T.int32(1) / 2, "float32"),
        (lambda: T.bool(1) + T.bool(1), "int32"),
        (lambda: np.float32(2) * T.int32(1), "float32"),
        (lambda: T.sqrt(T.int32(4)), "float32"),
    ],
)
def test_promotion(expression, expected):
    assert expression().dtype == expected


def test_dtypes_have_several_spellings():
    assert {T.dtype(x) for x in ("float32", "float", torch.float32, np.float32, float)} == {
        T.float32
    }
    assert (T.bfloat16, T.bfloat16.bits, T.bfloat16.as_torch()) == ("bfloat16", 16, torch.bfloat16)
    assert (T.int, T.uint, T.dtype(np.dtype(bool))) == ("int32", "uint32", T.bool)


def test_static_integers_stay_python_ints():
    sizes = [T.ceildiv(10, 4), T.min(3, 4), T.max(1, 2, 3), T.clamp(9, 0, 3), T.abs(-3)]
    assert sizes == [3] * 5
    assert [tegula.cdiv(a, b) for a, b in [(8, 4), (9, 4), (0, 4), (-9, 4), (8, -4)]] == [
        2,
        3,
        0,
        -2,
        -2,
    ]
    assert [tegula.next_power_of_2(n) for n in (0, 1, 5, np.int64(64))] == [1, 1, 8, 64]
