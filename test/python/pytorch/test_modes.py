"""The operations under autocast and under torch's count of FLOPs."""

import pytest
import torch
from torch.nn import functional
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from pytorch.calls import assert_same, call_of, for_each_operation, on_each_device
from tegula import ops

PRODUCTS = (
    "attention",
    "conv2d",
    "grouped_matmul",
    "linear_attention",
    "matmul",
    "packed_attention",
)


@on_each_device
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", PRODUCTS)
def test_products_take_the_dtype_of_autocast(name, dtype, device):
    halves = call_of(name, device).map(lambda x: x.to(dtype) if x.dtype == torch.float16 else x)
    wide = halves.map(lambda x: x.float().requires_grad_() if x.dtype == dtype else x)
    with torch.autocast(device, dtype):
        result = wide()
    assert_same(result, halves())
    result.sum().backward()
    assert all(x.grad.dtype == torch.float32 for x in wide.tensors if x.requires_grad)


@on_each_device
@pytest.mark.parametrize("name", ["cross_entropy", "layer_norm", "rms_norm", "softmax"])
def test_the_others_give_the_dtype_that_torch_gives(name, device):
    call = call_of(name, device)
    theirs = torch.nn.Softmax(-1) if name == "softmax" else getattr(functional, name)
    with torch.autocast(device, torch.float16):
        actual, dtype = call(), call._replace(function=theirs)().dtype
    # On a GPU, torch's own cross-entropy rounds its log-softmax to 16 bits on the way.
    wide = call.map(lambda x: x.double() if x.is_floating_point() else x)
    torch.testing.assert_close(actual, wide._replace(function=theirs)().to(dtype))


def test_autocast_leaves_float64_and_fp8_and_holds_in_a_graph(fresh_compiler):
    x = torch.randn(16, 16)
    with torch.autocast("cpu", torch.float16):
        assert ops.matmul(x.double(), x.double()).dtype == torch.float64
        assert ops.matmul(*[x.to(torch.float8_e4m3fn)] * 2).dtype == torch.bfloat16
        compiled = torch.compile(ops.matmul, fullgraph=True, backend="aot_eager")
        assert_same(compiled(x, x.half()), ops.matmul(x.half(), x.half()))


def flops(function, *args, **kwargs):
    with FlopCounterMode(display=False) as counter:
        result = tree_leaves(function(*args, **kwargs))[0]
        if result.requires_grad:
            result.sum().backward()
    return counter.get_total_flops()


def test_flops_are_those_of_torch():
    a, b = torch.randn(3, 5, 16, requires_grad=True), torch.randn(16, 24, requires_grad=True)
    assert flops(ops.matmul, a, b) == flops(torch.matmul, a, b) == 3 * 2 * 15 * 16 * 24
    call = call_of("conv2d", needs_gradients=True)
    assert flops(call) == flops(call._replace(function=functional.conv2d))
    q, k, v = (torch.randn(2, 4, n, 16, requires_grad=True) for n in (10, 30, 30))
    # The backward pass makes the scores again.
    assert 6 * flops(ops.attention, q, k, v) == 7 * flops(lambda: (q @ k.mT).softmax(-1) @ v)
    target = torch.randint(24, (3, 5))
    assert flops(ops.linear_cross_entropy, a, b.T, target) == flops(torch.matmul, a, b)


@for_each_operation
def test_each_operation_with_a_product_is_counted(name):
    has_product = any(x in name for x in ("matmul", "linear", "attention", "conv", "mla", "mhc"))
    assert (flops(call_of(name, needs_gradients=True)) > 0) == has_product
