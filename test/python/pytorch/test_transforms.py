"""`tegula.ops` under torch's transforms, and on the unusual tensors that those pass around."""

import threading

import ml_dtypes
import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd.functional import hessian, jacobian
from torch.nn import functional
from torch.utils import _python_dispatch
from torch.utils._pytree import tree_leaves

from pytorch.calls import DIFFERENTIABLE, assert_same, call_of, for_each_operation, on_each_device
from tegula import ops
from tegula.ops._replay import _Recorder

WEIGHT, OFFSETS = torch.linspace(-1, 2, 16).view(4, 4).cos(), torch.tensor([0, 3]).int()
#: Functions of a [3, 4] tensor: ours, and then torch's.
PAIRS = {
    "matmul": (
        lambda x: ops.matmul(x, ops.matmul(x.T, x), bias=x[0], activation="gelu"),
        lambda x: functional.gelu(x @ (x.T @ x) + x[0]),
    ),
    "scaled matmul": (
        lambda x: ops.matmul(x[None], WEIGHT.expand(2, 4, 4), scale_a=x[0, 0], scale_b=x[1:2]),
        lambda x: x @ WEIGHT.expand(2, 4, 4) * x[0, 0] * x[1],
    ),
    "layer_norm": tuple(lambda x, m=m: m.layer_norm(x, [4], x[0], x[1]) for m in (ops, functional)),
    "rms_norm": tuple(lambda x, m=m: m.rms_norm(x, [4], x[0]) for m in (ops, functional)),
    "attention": (
        lambda x: ops.attention(*[x[None, None]] * 3)[0, 0],
        lambda x: (x @ x.T / 2).softmax(-1) @ x,
    ),
    "packed lse": (
        lambda x: ops.packed_attention(*[x[:, None]] * 3, OFFSETS, OFFSETS, return_lse=True)[1],
        lambda x: (x @ x.T / 2).logsumexp(-1, keepdim=True),
    ),
}
TRANSFORMS = {
    "batched gradients": lambda f, x: jacobian(f, x, vectorize=True),
    "jacrev": lambda f, x: torch.func.jacrev(f)(x),
    "per sample": lambda f, x: torch.vmap(torch.func.grad(lambda x: f(x).sin().sum()))(
        torch.stack([x, x.flip(0)])
    ),
}


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_derivatives(pair, transform):
    x = torch.randn(3, 4)
    assert_close(*(transform(function, x) for function in pair))


def test_functionalization():
    x, (ours, theirs) = torch.randn(3, 4), PAIRS["layer_norm"]
    assert_close(torch.func.functionalize(ours)(x), theirs(x))


def test_batched_second_derivatives():
    x = torch.randn(3, 4)
    assert_close(*(hessian(lambda x, f=f: f(x).sum(), x, vectorize=True) for f in PAIRS["matmul"]))


def test_batched_gradients_of_float16():
    a, scale = torch.randn(3, 4).half(), torch.tensor(0.5)
    ours = jacobian(lambda a: ops.matmul(a, a.T, scale_a=scale), a, vectorize=True)
    assert_same(ours, jacobian(lambda a: a @ a.T * scale, a), exact=False)


@pytest.mark.filterwarnings("error")
@for_each_operation
def test_vmap(name):
    call, other = call_of(name), call_of(name)
    rest = call.args[1:]

    def function(first):
        return tuple(tree_leaves(call.function(first, *rest, **call.kwargs)))

    batch = torch.stack([call.args[0], other.args[0]], 1)
    expected = [torch.stack(x) for x in zip(*map(function, batch.unbind(1)), strict=True)]
    assert_same(torch.vmap(function, 1)(batch), expected)
    assert_same(torch.vmap(function, 1)(batch[:, :0]), [x[:0] for x in expected])


@on_each_device
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_a_gradient_of_zero_that_has_no_memory(name, device):
    call = call_of(name, device, needs_gradients=True)
    inputs = [x for x in call.tensors if x.requires_grad]
    # Such a gradient must not pass for the one of a recorded call.
    for _ in range(3):
        torch.autograd.grad(out := tree_leaves(call())[0], inputs, torch.ones_like(out))
    assert not any(x.any() for x in torch.autograd.grad(tree_leaves(call())[0].sgn().sum(), inputs))


@on_each_device
def test_tensors_that_do_not_hold_their_elements(device):
    x = torch.randn(4, 40, device=device)
    for _ in range(3):
        expected = ops.softmax(-x)
    assert_same(ops.softmax(x._neg_view()), expected)
    views = x, x.T
    x.untyped_storage().resize_(0)
    for freed in views:
        with pytest.raises(ValueError, match="the storage of 'input' has been freed"):
            ops.softmax(freed)


def test_recording_sets_no_flag_that_other_threads_see(monkeypatch):
    seen, launch = [], _Recorder.launch

    def look(*args):
        thread = threading.Thread(
            target=lambda: seen.append(_python_dispatch.is_in_torch_dispatch_mode())
        )
        thread.start()
        thread.join()
        launch(*args)

    monkeypatch.setattr(_Recorder, "launch", look)
    for _ in range(2):
        ops.softmax(torch.ones(1237, 3))
    assert seen == [False] and not torch._C._len_torch_dispatch_stack()


SYMBOLIC = {
    "k": lambda x: ops.topk(x, len(x) // 2, 0).values,
    "scale": lambda x: ops.attention(*[x[None, None]] * 3, scale=1 / len(x)),
    "shape": lambda x: ops.layer_norm(x.T, x.shape[:1], eps=1 / len(x)),
    "split_k": lambda x: ops.matmul(x.T, x, split_k=len(x) // 2),
}


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("function", SYMBOLIC.values(), ids=SYMBOLIC)
def test_an_option_may_follow_a_symbolic_size(function):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(function, backend=counter, fullgraph=True)
    for length in (6, 10, 15):
        x = torch.randn(length, 4, requires_grad=function is not SYMBOLIC["k"])
        torch._dynamo.mark_dynamic(x, 0)
        results = compiled(x), function(x)
        assert_close(*results)
        if x.requires_grad:
            assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in results))
    assert counter.frame_count == 1


@pytest.mark.usefixtures("fresh_compiler")
def test_numpys_integers_in_a_compiled_function():
    x, k = torch.randn(9), np.int64(3)
    compiled = torch.compile(lambda x: ops.topk(x, k).values, backend="aot_eager")
    assert_same(compiled(x), x.topk(3).values)


def test_numpys_narrow_floats():
    x = torch.randn(4, 128).bfloat16()
    quantized, scales = ops.blockwise_quantize(x.float().numpy().astype(ml_dtypes.bfloat16))
    assert quantized.dtype == ml_dtypes.float8_e4m3fn
    expected = [each.float() for each in ops.blockwise_quantize(x)]
    assert_same(
        [torch.from_numpy(each.astype(np.float32)) for each in (quantized, scales)], expected
    )
