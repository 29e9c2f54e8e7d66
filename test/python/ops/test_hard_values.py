"""Values that defeat the textbook formulas: huge means, large scores, float16's narrow range."""

import math

import pytest
import torch
from torch.nn import functional

from ops.harness import assert_within, run
from ops.products import random
from ops.test_attention import with_gradients
from ops.test_linear_attention import recurrence
from pytorch.test_gradients import exact_gradients, gradients
from support import Target, assert_equal, integers
from tegula import ops

HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32
on_two_targets = pytest.mark.parametrize("target", ["cpu", "sm_90a"], indirect=True)


def assert_near(actual, exact, roundings=4, dim=None):
    """Within that many roundings of the largest exact value, along `dim` or of all."""
    largest = exact.abs().amax(dim, keepdim=True) if dim is not None else exact.abs().max()
    assert largest.max() <= torch.finfo(actual.dtype).max
    assert_within(actual, exact, roundings * torch.finfo(actual.dtype).eps * largest)


def attend(q, k, v, scale=None):
    return (q @ k.mT * (scale or q.shape[-1] ** -0.5)).softmax(-1) @ v


@on_two_targets
@pytest.mark.parametrize("width", [1000, 40000])
def test_layer_norm_of_a_huge_mean(target, width):
    x = torch.tensor([100.1, -3e38, 1e7, 3e4, 0])[:, None].repeat(1, width)
    x[2:] += torch.randn(3, width)
    x[4, 0] = 1e6
    deviation = x.double() - x[:, :1]
    exact = functional.layer_norm(deviation, [width])
    assert_within(run(target, ops.layer_norm, x, width), exact, 2**-20 * (exact.abs() + 2**-3))


@on_two_targets
def test_the_gradients_of_layer_norm_at_a_huge_mean(target):
    x, dy, weight = torch.randn(3, 1000) + 1e6, torch.randn(3, 1000), torch.randn(1000)
    x[0] = 100.1
    actual = run(target, gradients, lambda x, w: ops.layer_norm(x, 1000, w), dy, x, weight)
    exact = exact_gradients(lambda x, w: functional.layer_norm(x, [1000], w), dy, x, weight)
    for pair in zip(actual, exact, strict=True):
        assert_near(*pair, 8, dim=-1)


def test_long_sums_on_the_cpu():
    x = torch.zeros(2, 32768)
    x[:, 0] = torch.tensor([17, 12.3])
    assert_near(ops.softmax(x), x.double().softmax(-1), 32, dim=-1)
    assert_near(ops.rms_norm(x[:1] * 0 + 0.1, 32768, eps=0), torch.ones(1, 32768).double(), 32)
    a = torch.full((2, 16384), 0.1)
    assert_near(ops.matmul(a, a.T), a.double() @ a.double().T, 64)


@pytest.mark.parametrize("dtype, size", [(HALF, 30), (HALF, 3e3), (HALF, 3e4), (SINGLE, 1e15)])
@pytest.mark.parametrize("sign", [1, -1])
@on_two_targets
def test_large_scores(target, dtype, size, sign):
    """Keys come in equal pairs, far apart, so that the highest score is always a tie."""
    unit = 2.0 ** round(math.log2(size / 16))
    q, k = (torch.randint(16, (2, 1, 1, 70, 32)) * unit).to(dtype)
    q, k, v = sign * q[:, :, :9], k.repeat(1, 1, 2, 1), random(1, 1, 140, 32, dtype=dtype)
    d_out, d_lse = random(1, 1, 9, 32, dtype=dtype), torch.zeros(1, 1, 9)
    out, lse, dq, dk, dv = run(target, with_gradients, ops.attention, d_out, d_lse, q, k, v)
    assert_near(out, attend(q.double(), k.double(), v.double()))
    assert_near(lse, (q.double() @ k.double().mT / 32**0.5).logsumexp(-1))
    exact = exact_gradients(attend, d_out, q, k, v)
    assert_near(dv, exact[2])
    assert_near(dk, exact[1], 16)
    # The two keys of a pair cancel in that of q, so they set the size of its error.
    assert_within(dq, exact[0], 16 * torch.finfo(dtype).eps * exact[1].abs().max())


@on_two_targets
def test_large_float32_scores_that_are_rounded_cancel_in_the_backward_pass(target):
    q, k = torch.randn(2, 1, 1, 40, 24) * 1e5
    v, d_out = torch.randn(2, 1, 1, 40, 24)
    dv = run(target, gradients, ops.attention, d_out, q, k, v)[2]
    assert_near(dv, exact_gradients(attend, d_out, q, k, v)[2], 16)


@on_two_targets
def test_large_scores_that_tie_across_the_parts_of_a_long_sequence(target):
    q, latents = torch.full((1, 2, 33), 3e4).half(), random(300, 33)
    q[..., :32], latents[:, 32] = 0, 2e4
    indices = torch.arange(300, dtype=torch.int32)[None]
    out = run(target, ops.gathered_attention, q, latents, indices, value_width=32)
    assert_near(out, latents[:, :32].double().mean(0).expand(1, 2, 32))


def test_many_small_weights_count_in_float16():
    q, k, v = torch.ones(1, 1, 1, 1), torch.zeros(1, 1, 30000, 1), torch.ones(1, 1, 30000, 1)
    k[0, 0, 0], v[0, 0, 0] = 18, 0
    out = ops.attention(q.half(), k.half(), v.half())
    assert_near(out, attend(q.double(), k.double(), v.double()), 16)


@on_two_targets
@pytest.mark.parametrize("is_deterministic", [False, True])
def test_the_gradients_of_the_scores_need_not_fit_float16(target, is_deterministic, determinism):
    """They overflow in the first head and underflow in the second."""
    determinism(is_deterministic)
    sizes = torch.tensor([[1e-3, 1e2], [1e-3, 1e-2], [1e3, 1e-3], [1e3, 1e-3]])[..., None, None]
    q, k, v, d_out = (torch.randn(4, 2, 40, 32) * sizes)[:, None].half()
    actual = run(target, gradients, ops.attention, d_out, q, k, v)
    for pair in zip(actual, exact_gradients(attend, d_out, q, k, v), strict=True):
        assert_near(*pair, dim=(-1, -2))


@on_two_targets
def test_queries_that_see_no_key_take_no_part(target):
    (q, d_out), (k, v) = random(2, 1, 1, 12, 32), random(2, 1, 1, 7, 32)
    d_lse, seen = torch.zeros(1, 1, 12), (..., slice(5, None), slice(None))
    mask = torch.full((7, 7), -math.inf).triu(1)
    exact = exact_gradients(
        lambda q, k, v: (q @ k.mT / 32**0.5 + mask).softmax(-1) @ v, d_out[seen], q[seen], k, v
    )
    q[:, :, :5] = d_out[:, :, :5] = math.nan
    _, _, dq, dk, dv = run(target, with_gradients, ops.attention, d_out, d_lse, q, k, v, True)
    for pair in zip((dq[seen], dk, dv), exact, strict=True):
        assert_near(*pair)
    k[0, 0, 2, 0], v[0, 0, 3, 0] = math.nan, math.inf
    out, lse, dq, _, _ = run(target, with_gradients, ops.attention, d_out, d_lse, q, k, v, True)
    assert not out[:, :, :5].any() and not dq[:, :, :5].any() and (lse[..., :5] == -math.inf).all()


@on_two_targets
def test_a_key_of_minus_infinity_is_masked(target):
    q, k, v, d_out = random(4, 1, 1, 9, 32)
    q[..., 0], k[:, :, 4, 0] = 1, -math.inf
    _, dk, dv = run(target, gradients, ops.attention, d_out, q, k, v)
    for pair in zip((dk, dv), exact_gradients(attend, d_out, q, k, v)[1:], strict=True):
        assert_near(*pair)


@pytest.mark.parametrize(
    "sizes, scale, options",
    [
        ((1e3, 1e4, 1), 1e-4, {}),
        ((1e-4, 1e-4, 1), 1e3, {}),
        ((1e-4, 1e-4, 1e6), None, {"out_dtype": SINGLE}),
        ((1e3, 1e3, 1e-9), None, {"out_dtype": BRAIN}),
    ],
)
def test_the_gradient_of_a_product_need_not_fit_float16_on_the_way(sizes, scale, options):
    a, b, dy = (
        (torch.randn(shape) * size).to(dtype)
        for shape, size, dtype in zip(
            [(2, 5, 8), (8, 24), (2, 5, 24)],
            sizes,
            [HALF, HALF, options.get("out_dtype", HALF)],
            strict=True,
        )
    )
    if scale:
        options = {"scale_a": torch.tensor(scale), "scale_b": torch.full((1, 24), scale)}
    actual = gradients(lambda a, b: ops.matmul(a, b, **options), dy, a, b)
    exact = exact_gradients(lambda a, b: a @ b * (scale or 1) ** 2, dy, a, b)
    for pair in zip(actual, exact, strict=True):
        assert_near(*pair)


def test_gradients_are_summed_over_a_batch_before_they_are_rounded():
    a, b = integers(3, 8, dtype=HALF), torch.full((2, 8, 8), 256).half()
    b[1] = -255
    dy, bias = torch.full((2, 3, 8), 2.0**14).half(), torch.zeros(8)
    dy[..., 1:] = 0
    da, d_bias = gradients(lambda a, bias: ops.matmul(a, b, bias=bias), dy, a, bias)
    assert_equal(da, torch.full((3, 8), 2.0**14))
    assert_equal(d_bias, dy.double().sum((0, 1)))


def check_scan(target, q, k, v, log_decay, roundings=4):
    results = run(target, ops.linear_attention, q, k, v, log_decay, return_state=True)
    exact = recurrence(q, k, v, log_decay, torch.zeros(results[1].shape))
    unit = roundings * torch.finfo(q.dtype).eps
    for actual, value in zip(results, exact, strict=True):
        largest = value.nan_to_num(0, 0, 0).abs().amax(-1, keepdim=True)
        assert_within(actual, value, unit * largest.amax(-2, keepdim=True))


@on_two_targets
@pytest.mark.parametrize(
    "sizes", [(100, 100, 1e-3), (1e-4, 1e3, 1e3), (1e-4, 1e-4, 1e4), (1e4, 1e-4, 1e-4)], ids=str
)
def test_linear_attention_need_not_fit_float16_on_the_way(target, sizes):
    q, k, v = ((torch.randn(1, 1, 80, 32) * size).half() for size in sizes)
    check_scan(target, q, k, v, -0.1 * torch.rand(1, 1, 80))


@on_two_targets
def test_a_slow_decay_stays_accurate_after_forgetting(target):
    log_decay = -0.01 * torch.rand(1, 1, 16)
    log_decay[..., :9] = -math.inf
    check_scan(target, *torch.randn(3, 1, 1, 16, 8), log_decay, 8)


@on_two_targets
def test_a_later_nan_does_not_reach_earlier_steps(target):
    q, k, v = random(3, 1, 1, 12, 32)
    v[0, 0, 9, 3], v[0, 0, 7, 5] = math.nan, math.inf
    check_scan(target, q, k, v, -0.1 * torch.rand(1, 1, 12))


@on_two_targets
@pytest.mark.parametrize("depth", [64, 131])
def test_the_padding_of_four_bit_weights_cannot_overflow(target, depth):
    levels = torch.randint(7, 10, (3, depth + depth % 2), dtype=torch.uint8)
    levels[:, depth:] = 0
    x, scales = integers(2, depth, dtype=HALF) / 64, torch.full((3, 1), 2.0**14).half()
    weight = levels[:, ::2] + 16 * levels[:, 1::2]
    actual = run(target, ops.int4_linear, x, weight, scales, group_size=2**40)
    assert_equal(actual, x.double() @ (levels[:, :depth].double() - 8).T * 2**14)


def test_float32_keeps_its_precision_on_tensor_cores():
    hopper, (a, b) = Target("sm_90a"), torch.randn(2, 40, 64)
    exact = a.double() @ b.double().T
    ends = torch.tensor([40], dtype=torch.int32)
    assert_near(run(hopper, ops.matmul, a, b.T), exact, 8)
    assert_near(run(hopper, ops.grouped_matmul, a, b.T[None], ends), exact, 8)
    image, filters = a.T[None, :, :, None], b[..., None, None]
    assert_near(run(hopper, ops.conv2d, image, filters)[0, :, :, 0].T, exact, 8)

    for x in (a, a.half(), a.bfloat16()):
        arguments = x.view(40, 2, 32), b[:8] / 8, torch.ones(3), torch.zeros(8)
        logits = functional.rms_norm(x.double(), [64], eps=1e-6) @ arguments[1].double().T
        assert_near(run(hopper, ops.mhc_pre, *arguments)[0], logits[:, 2:4].sigmoid(), 8)
