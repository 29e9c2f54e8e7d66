"""The gradients that a mixture of experts, a Mamba layer and a convolution need."""

import functools

import pytest
import torch
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from ops.harness import assert_within, run
from ops.products import random, sum_error
from ops.test_linear_attention import operands
from tegula import ops


def gradients(function, tensors, *d_results):
    tensors = [x.detach().requires_grad_() for x in tensors]
    results = tree_leaves(function(*tensors))[: len(d_results)]
    return torch.autograd.grad(results, tensors, d_results)


def exactly(function, tensors, *d_results, change=torch.Tensor.double):
    return gradients(function, map(change, tensors), *map(change, d_results))


def sizes(function, tensors, *d_results):
    """For a function that only adds products: the sums of their magnitudes."""
    return exactly(function, tensors, *d_results, change=lambda x: x.double().abs())


@pytest.mark.parametrize("shape, dim", [((5, 300), -1), ((2, 17000), 1), ((40, 3), 0)], ids=str)
def test_softmax(target, shape, dim):
    x, dy = 4 * random(*shape, dtype=torch.bfloat16), random(*shape, dtype=torch.float32)
    x[0, 0] = -torch.inf
    ours = functools.partial(ops.softmax, dim=dim, dtype=torch.float32)
    (actual,) = run(target, gradients, ours, [x], dy)
    (exact,) = exactly(lambda x: x.softmax(dim), [x], dy)
    assert_within(actual, exact, 2**-17 * x.double().softmax(dim) * dy.abs().max())


def grouped_by_torch(a, b, offsets):
    groups = torch.bucketize(torch.arange(len(a)), offsets, right=True)
    return torch.einsum("mk,mkn->mn", a, torch.cat([b, torch.zeros_like(b[:1])])[groups])


@pytest.mark.parametrize("is_transposed", [False, True])
def test_grouped_matmul(target, is_transposed):
    a, dy, offsets = random(150, 40), random(150, 72), torch.tensor([70, 70, 75, 140]).int()
    b = random(4, 72, 40).mT if is_transposed else random(4, 40, 72)

    def ours(a, b):
        return ops.grouped_matmul(a, b, offsets.to(a.device))

    theirs = functools.partial(grouped_by_torch, offsets=offsets)
    expected = zip(exactly(theirs, [a, b], dy), sizes(theirs, [a, b], dy), strict=True)
    # Rows of no group are never read.
    a[140:] = dy[140:] = torch.nan
    actual = run(target, gradients, ours, [a, b], dy)
    assert actual[1].stride() == b.stride()
    for result, (exact, size) in zip(actual, expected, strict=True):
        assert_within(result, exact, sum_error(size, 72))


@pytest.mark.parametrize(
    "images, weight, options",
    [
        ((2, 64, 6, 7), (32, 64, 3, 3), {"padding": 1}),
        ((1, 6, 10, 9), (8, 3, 3, 2), {"stride": (2, 3), "padding": (3, 0), "groups": 2}),
    ],
    ids=str,
)
def test_conv2d(target, images, weight, options):
    tensors = [random(*images), random(*weight), random(weight[0])]
    theirs = functools.partial(functional.conv2d, **options)
    dy = random(*theirs(*tensors).shape)
    actual = run(target, gradients, functools.partial(ops.conv2d, **options), tensors, dy)
    exact, size = exactly(theirs, tensors, dy), sizes(theirs, tensors, dy)
    for result, value, magnitudes in zip(actual, exact, size, strict=True):
        assert_within(result, value, sum_error(magnitudes, 288))


def test_the_weight_of_a_convolution_sums_many_pixels():
    tensors, dy = [random(3, 2, 40, 40).double(), random(3, 2, 3, 3).double()], random(3, 3, 38, 38)
    actual, exact = (exactly(f, tensors, dy) for f in (ops.conv2d, functional.conv2d))
    torch.testing.assert_close(actual, exact)


def recurrence(q, k, v, log_decay, state):
    q, k, outs = *(x.repeat_interleave(v.shape[1] // x.shape[1], 1) for x in (q, k)), []
    for t in range(v.shape[2]):
        state = log_decay[:, :, t, None, None].exp() * state
        state = state + k[:, :, t, :, None] * v[:, :, t, None, :]
        outs.append((q[:, :, t, :, None] * state).sum(-2))
    return torch.stack(outs, 2), state


def scan(q, k, v, log_decay, state):
    return ops.linear_attention(q, k, v, log_decay, initial_state=state, return_state=True)


def check_scan(runner, shape, dtype):
    batch, heads, _, _, width, value_width = shape
    tensors = [*operands(*shape, dtype), torch.randn(batch, heads, width, value_width)]
    tensors[3][..., 5] = -torch.inf
    d_results = torch.randn(tensors[2].shape).to(dtype), torch.randn(tensors[4].shape)
    actual = runner(gradients, scan, tensors, *d_results)
    for result, exact in zip(actual, exactly(recurrence, tensors, *d_results), strict=True):
        relative = 2 * torch.finfo(dtype).eps if result is not actual[3] else 0
        assert_within(result, exact, (relative + 2**-16) * exact.abs().max())


def test_linear_attention(target):
    check_scan(functools.partial(run, target), (1, 2, 1, 20, 16, 16), torch.bfloat16)


@pytest.mark.parametrize("shape", [(2, 4, 2, 70, 8, 300), (1, 1, 1, 2000, 8, 8)], ids=str)
def test_linear_attention_of_wide_values_and_of_many_steps(shape):
    check_scan(lambda function, *args: function(*args), shape, torch.float32)


def test_a_mixture_of_experts():
    def experts(x, router, up, down, softmax, topk, grouped):
        weights, chosen = topk(softmax(x @ router, -1), 2)
        order = chosen.flatten().argsort(stable=True)
        offsets = chosen.flatten().bincount(minlength=4).cumsum(0).int()
        y = grouped(functional.silu(grouped(x[order // 2], up, offsets)), down, offsets)
        return torch.zeros_like(x).index_add(0, order // 2, y * weights.flatten()[order, None])

    tensors = [random(*s, dtype=torch.float64) for s in ((30, 8), (8, 4), (4, 8, 12), (4, 12, 8))]
    ours, theirs = (
        (ops.softmax, ops.topk, ops.grouped_matmul),
        (torch.softmax, torch.topk, grouped_by_torch),
    )
    actual, exact = (
        gradients(lambda *args, parts=parts: experts(*args, *parts), tensors, tensors[0].cos())
        for parts in (ours, theirs)
    )
    torch.testing.assert_close(actual, exact)
