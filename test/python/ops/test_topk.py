import math

import pytest
import torch

from ops.harness import kernels_of, run
from ops.products import random
from support import Target, assert_equal
from tegula import ops

# The first k of each pair takes the best element repeatedly, and the second selects by radix.
METHODS = [7, 40]


def check(target, x, k, dim=-1, largest=True):
    values, indices = run(target, ops.topk, x, k, dim, largest)
    expected = torch.sort(x, dim=dim, descending=largest, stable=True)
    assert values.dtype == x.dtype and indices.dtype == torch.int64
    assert_equal(indices, expected.indices.narrow(dim, 0, k))
    assert_equal(values, expected.values.narrow(dim, 0, k))


@pytest.mark.parametrize(
    "shape, k, dtype",
    [
        ((35, 20), 20, torch.float16),
        ((2, 1100), 3, torch.bfloat16),
        ((1, 300), 130, torch.float32),
        ((0, 9), 2, torch.float32),
        ((3, 9), 0, torch.float32),
    ],
)
def test_random_rows(target, shape, k, dtype):
    check(target, random(*shape, dtype=dtype), k)


@pytest.mark.parametrize(
    "k, largest", [(METHODS[0], True), (METHODS[0], False), (METHODS[1], True)]
)
def test_special_values_and_ties(target, k, largest):
    special = torch.tensor([math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-7, -1.0])
    check(target, special.half()[torch.randint(0, 8, (1, k + 1))], k, largest=largest)


@pytest.mark.parametrize("k, dtype", [(METHODS[0], torch.int64), (METHODS[1], torch.int32)])
def test_integers_along_the_first_dimension(target, k, dtype):
    x = torch.randint(-9, 9, (k + 1, 2), dtype=dtype)
    x[:3], x[-3:] = torch.iinfo(dtype).max, torch.iinfo(dtype).min
    check(target, x, k, 0, largest=False)


def test_sorting_whole_rows_of_float64():
    check(Target("cpu"), random(3, 4500, dtype=torch.float64), 4500)


def test_unsorted(target):
    x = random(1, 4500, dtype=torch.bfloat16)
    result = run(target, ops.topk, x, 1000, sorted=False)
    best = torch.sort(x, descending=True, stable=True).indices[:, :1000]
    assert_equal(result.indices.sort().values, best.sort().values)
    assert_equal(result.values, x.gather(1, result.indices))


def test_a_scalar():
    values, indices = ops.topk(torch.tensor(3.0), 1)
    assert (values.tolist(), indices.tolist()) == (3.0, 0)


def test_new_sizes_do_not_compile():
    for calls in ([(1, 40, 2), (9, 61, 8)], [(1, 5000, 2), (3, 70001, 2048)]):
        first, second = (kernels_of("sm_90a", ops.topk, random(n, w), k) for n, w, k in calls)
        assert first == second


def test_bad_arguments():
    with pytest.raises(ValueError, match="'k' is 9, but 'input' has only 8 elements"):
        ops.topk(random(2, 8), 9)
    with pytest.raises(TypeError, match="'k' must be an int"):
        ops.topk(random(2, 8), 2.0)


@pytest.mark.parametrize("k", [33, 2048, 2049, 4200])
def test_long_results_with_many_ties_are_sorted(target, k):
    check(target, torch.randint(-50, 50, (1, 4200)).bfloat16(), k)
