"""`tegula.ops` as operators of torch. test/python/ops checks their values in plain calls."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

from pytorch.calls import (
    DIFFERENTIABLE,
    Call,
    assert_same,
    at_odd_address,
    call_of,
    for_each_operation,
    on_each_device,
)
from support import needs_gpu
from tegula import ops

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def with_gradients(call):
    results = tree_leaves(call())
    if not (inputs := [x for x in call.tensors if x.requires_grad]):
        return results
    return results, torch.autograd.grad(results[0], inputs, results[0].detach().cos())


@on_each_device
@for_each_operation
def test_opcheck(name, device):
    call = call_of(name, device, needs_gradients=True)
    operator = getattr(torch.ops.tegula, name).default
    checks = ["test_autograd_registration", "test_faketensor"]
    # That operator also returns gradients, and the check would differentiate those.
    checks += ["test_aot_dispatch_dynamic"] * (name != "linear_cross_entropy")
    # The check of the schema compares the inputs with an operation that torch lacks for fp8.
    checks += ["test_schema"] * (name != "blockwise_matmul")
    torch.library.opcheck(operator, call.args, call.kwargs, test_utils=checks)


@on_each_device
@for_each_operation
def test_each_compiles_as_a_whole_graph(name, device):
    call = call_of(name, device, needs_gradients=True)
    compiled = torch.compile(call.function, fullgraph=True, backend="aot_eager")
    actual = with_gradients(call._replace(function=compiled))
    assert_same(actual, with_gradients(call), exact=name not in DIFFERENTIABLE)


def block(x, scale, weight):
    qkv = ops.matmul(ops.layer_norm(x, [32], scale), weight.T)
    q, k, v = qkv.unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
    return ops.rms_norm(ops.attention(q, k, v, causal=True).transpose(1, 2).flatten(2), 32)


def block_call(length, device):
    tensors = torch.randn(2, length, 32), torch.randn(32), torch.randn(96, 32) / 6
    return Call(block, [x.to(device).requires_grad_() for x in tensors], {})


@pytest.mark.parametrize(
    "device, backend", [("cpu", "aot_eager"), pytest.param("cuda", "inductor", marks=needs_gpu)]
)
def test_one_graph_trains_on_every_length(device, backend):
    compiled = torch.compile(block, fullgraph=True, backend=backend)
    for length in (20, 33, 70):
        call = block_call(length, device)
        torch._dynamo.mark_dynamic(call.args[0], 1)
        with torch.compiler.set_stance("default" if length == 20 else "fail_on_recompile"):
            actual = with_gradients(call._replace(function=compiled))
        expected = with_gradients(call)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_an_exported_program_holds_the_operators():
    class Block(torch.nn.Module):
        forward = staticmethod(block)

    args = tuple(x.detach() for x in block_call(20, "cpu").args)
    program = torch.export.export(Block(), args)
    assert "tegula.attention" in str(program.graph)
    assert_same(program.module()(*args), block(*args))


def test_a_mode_sees_a_call_that_is_otherwise_replayed():
    call = call_of("softmax")
    for _ in range(3):
        call()
    assert "tegula.softmax" in make_fx(lambda x: ops.softmax(x))(*call.args).code
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    assert "tegula::softmax" in [event.name for event in profile.events()]


@for_each_operation
def test_meta_tensors_give_the_layout_of_the_results(name):
    call = call_of(name)
    results = zip(tree_leaves(call.map(lambda x: x.to("meta"))()), tree_leaves(call()), strict=True)
    for meta, real in results:
        assert meta.is_meta
        assert (meta.shape, meta.stride(), meta.dtype) == (real.shape, real.stride(), real.dtype)


def scattered(tensor):
    """The same values at an odd address, with gaps, and with the dimensions in reverse order."""
    order = list(reversed(range(tensor.dim())))
    storage = tensor.new_empty(*reversed(tensor.shape), 2)
    return (
        storage[..., 1].permute(order).copy_(tensor.detach()).requires_grad_(tensor.requires_grad)
    )


@on_each_device
@for_each_operation
def test_any_strides_are_accepted(name, device):
    call = call_of(name, device, needs_gradients=True)
    actual = with_gradients(call.map(scattered))
    assert_same(actual, with_gradients(call), exact=name not in DIFFERENTIABLE)


@needs_gpu
@for_each_operation
def test_a_cuda_graph_replays_each(name):
    call = call_of(name, "cuda")
    # The first two calls take other paths than the later ones, and each must be fit for capture.
    graphs = []
    call()
    for _ in range(3):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            graphs.append((graph, call()))
    fresh = call_of(name, "cuda")
    for old, new in zip(call.tensors, fresh.tensors, strict=True):
        old.copy_(new)
    for graph, results in graphs:
        graph.replay()
        assert_same(results, fresh())


@needs_gpu
@pytest.mark.parametrize("name", ["matmul", "attention", "layer_norm"])
def test_both_passes_run_on_the_current_stream(name):
    call, fresh = (call_of(name, "cuda", needs_gradients=True) for _ in range(2))
    for _ in range(3):
        expected = with_gradients(fresh)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # On any other stream the kernels would overtake these copies.
        torch.cuda._sleep(100_000_000)
        for old, new in zip(call.tensors, fresh.tensors, strict=True):
            old.detach().copy_(new.detach())
        actual = with_gradients(call)
    torch.cuda.synchronize()
    assert_same(actual, expected, exact=False)


@needs_gpu
def test_torch_compile_makes_its_own_cuda_graphs():
    compiled = torch.compile(block, fullgraph=True, mode="reduce-overhead")
    with torch.no_grad():
        for _ in range(4):
            args = [x.detach() for x in block_call(20, "cuda").args]
            torch.testing.assert_close(compiled(*args), block(*args))


def test_vmap_calls_the_operator_for_each_slice():
    x = torch.randn(3, 5, 40).half()
    assert_same(torch.vmap(ops.softmax)(x), ops.softmax(x))


def test_a_derivative_that_does_not_exist_is_refused():
    x = torch.randn(4, 40, requires_grad=True)
    with pytest.raises(NotImplementedError, match="quantize has no gradient, and 'input' requires"):
        ops.blockwise_quantize(x)
    with pytest.raises(NotImplementedError, match="quantize has no gradient"):
        torch.ops.tegula.blockwise_quantize(x)[1].sum().backward()
    (gradient,) = torch.autograd.grad(ops.rms_norm(x, 40).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        gradient.sum().backward()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="has a tangent"):
        ops.rms_norm(forward_ad.make_dual(x.detach(), x.detach()), 40)


@pytest.mark.parametrize(
    "args, kwargs",
    [((), {}), ((40,), {"scale": 1}), ((40,), {"input": 1}), ((40, None, 1.0, 2), {})],
)
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_malformed_call_is_a_type_error(args, kwargs, needs_gradient):
    with pytest.raises(TypeError, match="argument"):
        ops.rms_norm(torch.randn(4, 40, requires_grad=needs_gradient), *args, **kwargs)


@for_each_operation
def test_tensors_at_odd_addresses(name):
    call = call_of(name)
    assert_same(call.map(at_odd_address)(), call())
