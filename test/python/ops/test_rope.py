import pytest
import torch

from ops.harness import assert_within, run
from tegula import ops


def turned(x, cos, sin, interleaved):
    """As products of complex numbers."""
    pairs = cos.shape[-1]
    head, rest = x.double().split([2 * pairs, x.shape[-1] - 2 * pairs], -1)
    parts = head.unflatten(-1, (-1, 2)).unbind(-1) if interleaved else head.chunk(2, -1)
    z = torch.complex(*parts) * torch.complex(cos.double(), sin.double())
    head = torch.stack([z.real, z.imag], -1 if interleaved else -2).flatten(-2)
    return torch.cat([head, rest], -1)


@pytest.mark.parametrize(
    "shape, table, interleaved, dtype",
    [
        ((2, 3, 37, 64), (2, 1, 37, 32), False, torch.bfloat16),
        ((1, 2, 9, 80), (9, 10), True, torch.float16),
        ((5, 3, 6), (5, 1, 3), False, torch.float32),
    ],
    ids=str,
)
def test_against_complex_numbers(target, shape, table, interleaved, dtype):
    x = torch.randn(shape).to(dtype).transpose(-2, -3).contiguous().transpose(-2, -3)
    angles = 10 * torch.randn(table)
    y = run(target, ops.rope, x, angles.cos(), angles.sin(), interleaved)
    assert y.stride() == x.stride()
    assert_within(y, turned(x, angles.cos(), angles.sin(), interleaved), 2**-22 * x.abs().max())


@pytest.mark.parametrize("interleaved", [False, True])
def test_gradients(interleaved):
    tensors = [torch.randn(s).double().requires_grad_() for s in ((2, 3, 7), (3, 2), (3, 2))]
    assert torch.autograd.gradcheck(ops.rope, (*tensors, interleaved))


def test_a_table_that_repeats_its_angles_is_refused():
    with pytest.raises(
        ValueError, match="at most 4, not 8; of a table that holds each angle twice"
    ):
        ops.rope(*torch.randn(3, 5, 8))
