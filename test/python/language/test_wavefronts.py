"""A block that is sized for 32 lanes, on a chip that has 64."""

import pytest
import torch

from kernels import matmul
from support import Target, assert_equal, integers


@pytest.mark.parametrize("chip", ["gfx942", "gfx950"])
def test_half_a_wavefront(chip):
    a, b = integers(16, 32, dtype=torch.float16), integers(32, 32, dtype=torch.float16)
    run = Target(chip).compile(matmul(16, 32, 32, (16, 32, 32), threads=32), -1)
    assert_equal(run(a, b), a.double() @ b.double())
