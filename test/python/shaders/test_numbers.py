"""The arithmetic that stands in for what WebGPU lacks, or lets a device get wrong."""

import numpy as np
import pytest

import tegula
import tegula.language as T

COUNT = 1 << 14
FUNCTIONS = ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan"]
FUNCTIONS += ["asin", "acos", "atan", "sinh", "cosh", "tanh"]
TINY = np.finfo(np.float32).tiny


def applied(function, *operands, dtype="float32"):
    given = np.stack(operands)

    @T.prim_func
    def main(X: T.Tensor(given.shape, given.dtype.name), Y: T.Tensor(given.shape[1], dtype)):
        with T.Kernel(T.ceildiv(given.shape[1], 64), threads=64) as block:
            for i in T.Parallel(64):
                Y[block * 64 + i] = function(*(X[n, block * 64 + i] for n in range(len(given))))

    return tegula.compile(main, -1, target="webgpu")(given)


def floats(seed, low=-60, high=60):
    random = np.random.default_rng(seed)
    values = np.ldexp(random.uniform(-2, 2, COUNT), random.integers(low, high, COUNT))
    values[:64] = random.choice([0, -0.0, 1, -1, 2, 3, 0.5, np.inf, -np.inf, np.nan], 64)
    return values.astype(np.float32)


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def test_quotients_roots_and_remainders_are_exact():
    x, y = floats(0, -50, 50), floats(1, -50, 50)
    np.testing.assert_array_equal(applied(lambda a, b: a / b, x, y), x / y)
    np.testing.assert_array_equal(applied(T.sqrt, x), np.sqrt(x))
    np.testing.assert_array_equal(applied(T.fmod, x, y), np.fmod(x, y))


def test_a_fused_sum_is_rounded_once():
    x, y = floats(0, -20, 20), floats(1, -20, 20)
    for z in (floats(2, -45, 45), -x * y):
        exact = x.astype(np.longdouble) * y + z
        np.testing.assert_array_equal(applied(T.fma, x, y, z), exact.astype(np.float32))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_within_a_few_units(name):
    x = np.concatenate([floats(0, -100, 127), floats(1, -6, 7)])
    exact = getattr(np, name)(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(applied(getattr(T, name), x), exact, rtol=6 * 2**-23, atol=TINY)


def test_functions_of_two_floats():
    x, y = floats(0, -8, 8), floats(1, -3, 3)
    y[::3] = np.round(y[::3])
    wide = x.astype(np.float64)
    np.testing.assert_allclose(applied(T.atan2, x, y), np.atan2(wide, y), rtol=6 * 2**-23)
    # The error of the logarithm grows with the result's exponent.
    power = np.pow(wide, y).astype(np.float32)
    np.testing.assert_allclose(applied(T.pow, x, y), power, rtol=2**-16, atol=TINY)


def test_every_float16_converts_and_all_ties_round_to_even():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(applied(T.float32, halves), halves.astype(np.float32))
    ties = (halves.astype(np.float32) + np.roll(halves, 1)) / 2
    for x in (ties, np.nextafter(ties, np.float32(0)), floats(0, -30, 20)):
        np.testing.assert_array_equal(applied(T.float16, x, dtype="float16"), x.astype(np.float16))


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: x * y >> 32,
        lambda x, y: (x - y) >> (y & 63),
        lambda x, y: (x << (y & 63)) >> 32,
        lambda x, y: x // (y | 1),
        lambda x, y: x % (y | 1) >> 20,
        lambda x, y: x // (y >> 40 | 1) >> 16,
    ],
)
def test_integers_of_64_bits(formula):
    words = np.random.default_rng(0).integers(-(2**31), 2**31, (4, COUNT), dtype=np.int32)
    words[::2, ::4] = 0

    def of_words(convert, a, b, c, d):
        return formula(
            *(convert(high) << 32 | convert(low) & 0xFFFFFFFF for high, low in [(a, b), (c, d)])
        )

    actual = applied(lambda *x: T.int32(of_words(T.int64, *x)), *words, dtype="int32")
    np.testing.assert_array_equal(actual, of_words(np.int64, *words).astype(np.int32))
