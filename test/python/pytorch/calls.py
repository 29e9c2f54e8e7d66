"""A small call of each operation, and what the tests of this folder share."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from support import integers, needs_gpu
from tegula import ops

DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
on_each_device = pytest.mark.parametrize("device", DEVICES)


class Call(NamedTuple):
    function: Callable
    args: tuple
    kwargs: dict

    def __call__(self):
        return self.function(*self.args, **self.kwargs)

    @property
    def tensors(self):
        return [x for x in tree_leaves((self.args, self.kwargs)) if torch.is_tensor(x)]

    def map(self, change):
        return Call(self.function, *tree_map_only(torch.Tensor, change, (self.args, self.kwargs)))


def _half(*shape):
    return torch.randn(shape).half()


def _ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def _fp8(*shape):
    return integers(*shape, dtype=torch.float8_e4m3fn)


def _nibbles(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


#: The arguments, of which a dict at the end is passed by name.
_ARGUMENTS = {
    "attention": lambda: (_half(2, 4, 20, 32), _half(2, 2, 24, 32), _half(2, 2, 24, 32), True),
    "blockwise_matmul": lambda: (
        *(_fp8(6, 256), _fp8(256, 128)),
        *(torch.rand(6, 2), torch.rand(2, 1)),
    ),
    "blockwise_quantize": lambda: (_half(6, 256),),
    "conv2d": lambda: (_half(2, 8, 6, 7), _half(16, 8, 3, 3), _half(16), {"padding": 1}),
    "cross_entropy": lambda: (_half(6, 40), torch.randint(40, (6,))),
    "gathered_attention": lambda: (
        *(_half(3, 4, 96), _half(20, 96), torch.randint(20, (3, 5)).int()),
        {"value_width": 64},
    ),
    "grouped_matmul": lambda: (_half(20, 16), _half(2, 16, 24), _ints(7, 20)),
    "int4_linear": lambda: (_half(6, 128), _nibbles(16, 64), _half(16, 1)),
    "layer_norm": lambda: (_half(3, 5, 40), [40], _half(40), _half(40)),
    "linear_attention": lambda: (
        *(_half(2, 1, 20, 16), _half(2, 1, 20, 16), _half(2, 2, 20, 16)),
        -torch.rand(2, 2, 20),
    ),
    "linear_cross_entropy": lambda: (_half(2, 3, 16), _half(40, 16), torch.randint(40, (2, 3))),
    "matmul": lambda: (_half(3, 5, 16), _half(16, 24), {"bias": _half(24), "activation": "silu"}),
    "mhc_post": lambda: (_half(6, 32), _half(6, 2, 32), torch.rand(6, 2), torch.rand(6, 2, 2)),
    "mhc_pre": lambda: (_half(6, 2, 32), torch.randn(8, 64), torch.randn(3), torch.randn(8)),
    "mla_decode": lambda: (
        *(_half(2, 4, 96), _half(4, 8, 96), _ints([3, 1], [0, 2]), _ints(11, 16)),
        {"value_width": 64},
    ),
    "packed_attention": lambda: (
        *(_half(20, 2, 32), _half(20, 2, 32), _half(20, 2, 32)),
        *(_ints(0, 7, 18), _ints(0, 9, 20)),
    ),
    "paged_attention": lambda: (
        *(_half(2, 4, 32), _half(4, 8, 2, 32), _half(4, 8, 2, 32)),
        *(_ints([3, 1], [0, 2]), _ints(11, 16)),
    ),
    "rms_norm": lambda: (_half(3, 5, 40), [40], _half(40)),
    "rope": lambda: (_half(2, 3, 5, 32), _half(5, 16), _half(5, 16)),
    "softmax": lambda: (_half(3, 5, 40),),
    "topk": lambda: (_half(6, 40), 3),
}
DIFFERENTIABLE = (
    *("attention", "conv2d", "cross_entropy", "grouped_matmul", "layer_norm", "linear_attention"),
    *("linear_cross_entropy", "matmul", "packed_attention", "rms_norm", "rope", "softmax", "topk"),
)

for_each_operation = pytest.mark.parametrize("name", ops.__all__)


def call_of(name, device="cpu", needs_gradients=False):
    """It has new random values each time."""
    *args, last = _ARGUMENTS[name]()
    args, kwargs = (args, last) if isinstance(last, dict) else ([*args, last], {})
    call = Call(getattr(ops, name), tuple(args), kwargs).map(lambda x: x.to(device))
    if needs_gradients and name in DIFFERENTIABLE:
        return call.map(lambda x: x.requires_grad_(x.is_floating_point()))
    return call


def at_odd_address(tensor):
    """As a weight that is mapped from a file may be."""
    memory = bytearray(tensor.nbytes + 1)
    return torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape).copy_(tensor)


def assert_same(actual, expected, exact=True):
    """For two runs of one kernel. Only sums by atomics, in gradients, need not be `exact`."""
    widened = functools.partial(tree_map_only, torch.Tensor, torch.Tensor.double)
    tolerance = 0 if exact else 2**-9
    pairs = list(zip(tree_leaves(actual), tree_leaves(expected), strict=True))
    assert all(a.dtype == b.dtype for a, b in pairs)
    for a, b in widened(pairs):
        torch.testing.assert_close(a, b, rtol=tolerance, atol=tolerance / 100)
