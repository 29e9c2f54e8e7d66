"""Random functions of linalg ops agree with NumPy."""

import pytest

from fuzz.linalg import Function


@pytest.mark.parametrize("first", range(0, 200, 10))
def test_random_functions(first):
    for seed in range(first, first + 10):
        function = Function.draw(seed)
        print(f"seed {seed} {function}")
        function.check()
