"""The operations that shaders round by themselves, against exact arithmetic."""

import operator
from fractions import Fraction

import numpy as np
import pytest
import torch

import tegula.language as T
from language.test_composite_math import assert_same, mapped
from support import Target, assert_equal

WEBGPU = Target("webgpu")


def hard_floats(count):
    """Each has its sign and its digits at random. Many are subnormal, or have few digits."""
    exponents = torch.tensor([0, 0, 1, 2, 24, 63, 64, 103, 126, 127, 128, 150, 190, 254])
    digits = torch.randint(1 << 23, (count,)) >> torch.randint(-20, 24, (count,)).clamp(min=0)
    digits &= -1 << torch.randint(-20, 24, (count,)).clamp(min=0)
    bits = exponents[torch.randint(len(exponents), (count,))] << 23 | digits
    return (bits | torch.randint(2, (count,)) << 31).int().view(torch.float32)


@pytest.mark.parametrize(
    "ours, theirs",
    [
        (operator.truediv, np.divide),
        (T.fmod, np.fmod),
        (lambda x, y: T.sqrt(x), lambda x, y: x**0.5),
    ],
    ids=["quotient", "remainder", "root"],
)
def test_an_operation_is_rounded_once(ours, theirs):
    x, y = hard_floats(20000), hard_floats(20000)
    with np.errstate(all="ignore"):
        expected = torch.from_numpy(theirs(x.double().numpy(), y.double().numpy())).float()
    assert_same(mapped(WEBGPU, [ours], x, y)[0], expected)


def test_a_fused_sum_is_rounded_once():
    x, y, z = (hard_floats(20000) for _ in range(3))
    z[::3] = -(x * y)[::3].nan_to_num()
    wide = x.double() * y.double() + z.double()
    # Rounding to odd keeps float64's own rounding from deciding a tie.
    for n, (a, b, c, near) in enumerate(zip(*(t.tolist() for t in (x, y, z, wide)), strict=True)):
        error = Fraction(a) * Fraction(b) + Fraction(c) - Fraction(near)
        if error and np.float64(near).view(np.int64) % 2 == 0:
            wide[n] = np.nextafter(near, np.inf if error > 0 else -np.inf)
    assert_same(mapped(WEBGPU, [T.fma], x, y, z)[0], wide.float())


def test_comparisons_tell_subnormal_numbers_apart():
    x, y = hard_floats(4000), hard_floats(4000)
    x[::50], y[::70], y[1::9] = torch.nan, torch.nan, x[1::9]
    tests = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
    tests.append(lambda a, b: a > 0)
    expected = torch.stack([test(x, y) for test in tests])
    assert_equal(mapped(WEBGPU, tests, x, y, result="int32"), expected)
