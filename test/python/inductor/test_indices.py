import math

import pytest
import sympy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tegula._inductor.indices import Digit, Index, reshaped


def evaluate(index, coordinates):
    digits = (coordinates[x.axis] // x.divisor % x.size * factor for x, factor in index.terms)
    return index.offset + sum(digits)


@st.composite
def reshapes(draw):
    factors = draw(st.lists(st.sampled_from([1, 2, 2, 3, 4]), min_size=2, max_size=6))

    def grouped(factors):
        cuts = sorted(draw(st.lists(st.integers(0, len(factors)), max_size=3)))
        return [math.prod(factors[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

    shape = grouped(factors)
    starts = [draw(st.integers(0, size - 1)) * draw(st.booleans()) for size in shape]
    return shape, grouped(draw(st.permutations(factors))), starts


@settings(max_examples=300, deadline=None, derandomize=True)
@given(reshapes())
def test_a_reshaped_slice_names_the_same_elements_or_none(case):
    shape, other, starts = case
    sizes = [size - start for size, start in zip(shape, starts, strict=True)]
    element = tuple(Index.along(n, sizes[n]).scaled(1, starts[n]) for n in range(len(shape)))
    if (found := reshaped(element, shape, other)) is not None:
        numbers = torch.arange(math.prod(shape))
        coordinates = torch.meshgrid(*map(torch.arange, sizes), indexing="ij")
        actual = numbers.view(other)[tuple(evaluate(index, coordinates) for index in found)]
        expected = numbers.view(shape)[tuple(slice(start, None) for start in starts)]
        assert torch.equal(actual.expand(sizes), expected)


@pytest.mark.parametrize("length", [7, sympy.Symbol("n", integer=True, positive=True)])
def test_rows_are_split_and_joined_again(length):
    matrix, whole = (3 * length, 128), (Index.along(0, 3 * length), Index.along(1, 128))
    split = reshaped(whole, matrix, (3, length, 2, 64))
    digits = Digit(0, length, 3), Digit(0, 1, length), Digit(1, 64, 2), Digit(1, 1, 64)
    assert split == tuple(Index.of([(digit, 1)]) for digit in digits)
    assert reshaped(split, (3, length, 2, 64), matrix) == whole
