"""Softmax and the norms."""

import math

import pytest
import torch
from torch.nn import functional

from ops.harness import assert_within, kernels_of, run
from ops.products import random
from support import Target
from tegula import ops

CASES = [
    ((2, 3, 1), torch.float32),
    ((70, 24), torch.float16),
    ((5, 229), torch.bfloat16),
    ((2, 1288), torch.float64),
    ((2, 5000), torch.float32),
    ((1, 32776), torch.float32),
    ((0, 8), torch.float16),
    ((3, 0), torch.float16),
]


def roundings(x):
    """The relative error of a sum over a row, and of a few steps more."""
    unit = 2.0**-53 if x.dtype == torch.float64 else 2.0**-24
    return unit * (x.shape[-1] + 16)


def check_softmax(target, x, dim=-1, **options):
    actual = run(target, ops.softmax, x, dim, **options)
    exact = torch.softmax(x.double(), dim)
    # Rounding the exponent costs as many roundings as the exponent is large.
    exponent = exact.log().abs().nan_to_num(posinf=0)
    error = exact * roundings(actual.transpose(dim, -1)) * (1 + exponent / 4)
    assert actual.is_contiguous() and actual.dtype == options.get("dtype", x.dtype)
    assert_within(actual, exact, error + 2.0**-126)


@pytest.mark.parametrize("shape, dtype", CASES)
def test_softmax(target, shape, dtype):
    check_softmax(target, random(*shape, dtype=dtype) * 4 - 100)


def test_softmax_along_a_middle_dimension_of_a_view(target):
    check_softmax(target, random(3, 20, 10)[:, 1:, ::2], 1, dtype=torch.float32)


@pytest.mark.parametrize("width", [30, 32776])
def test_softmax_of_infinities(target, width):
    x = torch.randn(3, width)
    x[0, :-5], x[1], x[2, 3] = -math.inf, -math.inf, math.nan
    check_softmax(target, x)


@pytest.mark.parametrize(
    "width, dtype", [(50257, torch.bfloat16), (131072, torch.float16), (140000, torch.float32)]
)
def test_softmax_of_rows_that_a_cluster_shares(width, dtype):
    x = random(2, width, dtype=dtype) * 4 - 100
    x[1, : width // 2] = -math.inf
    check_softmax(Target("sm_90a"), x)


def test_softmax_of_a_scalar():
    assert ops.softmax(torch.tensor(3.0)).equal(torch.tensor(1.0))


@pytest.mark.parametrize("shape, dtype", CASES)
def test_rms_norm(target, shape, dtype):
    x, weight = random(*shape, dtype=dtype), random(shape[-1], dtype=dtype)
    actual = run(target, ops.rms_norm, x, shape[-1:], weight, 1e-3)
    exact = functional.rms_norm(x.double(), shape[-1:], weight.double(), 1e-3)
    assert actual.dtype == dtype
    assert_within(actual, exact, roundings(x) * exact.abs())


def test_rms_norm_has_the_default_eps_of_torch(target):
    x = (random(4, 6, 10, dtype=torch.float32) * 3e-4).mT
    exact = functional.rms_norm(x.double(), (10, 6), eps=2.0**-23)
    assert_within(run(target, ops.rms_norm, x, (10, 6)), exact, 76 * 2.0**-24 * exact.abs())


@pytest.mark.parametrize("shape, dtype", CASES)
def test_layer_norm(target, shape, dtype):
    x = random(*shape, dtype=dtype) + 3
    weight, bias = random(2, shape[-1], dtype=torch.promote_types(dtype, torch.float32))
    actual = run(target, ops.layer_norm, x, shape[-1], weight, bias)
    wide = x.double()
    exact = functional.layer_norm(wide, shape[-1:], weight.double(), bias.double())
    deviation = wide - wide.mean(-1, keepdim=True)
    spread = (deviation.square().mean(-1, keepdim=True) + 1e-5).sqrt()
    magnitudes = (deviation.abs() + wide.abs().mean(-1, keepdim=True)) / spread * weight.abs()
    assert_within(actual, exact, roundings(x) * magnitudes)


def test_layer_norm_survives_a_large_mean(target):
    x = torch.randint(-4, 5, (3, 64)) + 2.0**16
    exact = functional.layer_norm(x.double(), (64,))
    assert_within(run(target, ops.layer_norm, x, 64), exact, roundings(x) * exact.abs())


def test_new_sizes_do_not_compile():
    def normalize(rows, length):
        ops.softmax(random(rows, length))
        ops.rms_norm(random(rows, 24), 24)
        ops.layer_norm(random(2, rows, 24), 24)

    assert kernels_of("sm_90a", normalize, 1, 520) == kernels_of("sm_90a", normalize, 77, 1001)


def test_bad_arguments():
    x = random(2, 8)
    with pytest.raises(IndexError, match="'dim' must be from -2 to 1, not 2"):
        ops.softmax(x, 2)
    with pytest.raises(TypeError, match=r"'input' must be float16 or .*, not torch\.int64"):
        ops.softmax(x.long())
    with pytest.raises(ValueError, match=r"last sizes of 'input', which is \[2, 8\], not \[2\]"):
        ops.rms_norm(x, [2])
    with pytest.raises(TypeError, match="'normalized_shape' must be sizes, not Tensor"):
        ops.rms_norm(x, x[0])
    with pytest.raises(ValueError, match=r"'bias' must have the shape \[8\]"):
        ops.layer_norm(x, 8, None, x)
    with pytest.raises(TypeError, match="'weight' must be float16 or float32"):
        ops.layer_norm(x, 8, x[0].bfloat16())
