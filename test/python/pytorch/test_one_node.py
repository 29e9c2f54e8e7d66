"""A plain kernel inside `torch.compile`."""

import gc
import weakref

import pytest
import torch

import tegula
import tegula.language as T
from pytorch.test_plain_calls import DEVICE, double, doubled, random
from support import assert_equal

pytestmark = pytest.mark.usefixtures("fresh_compiler")
GAIN = {"value": 3}


@tegula.jit
def scaled(X, shift: T.float32, dtype=T.float32, block=32):
    N = T.dynamic("N")
    X: T.Tensor(N, "float32")
    Y = T.empty(N, dtype)
    with T.Kernel(T.ceildiv(N, block), threads=32) as b:
        for i in T.Parallel(block):
            Y[b * block + i] = X[b * block + i] * GAIN["value"] + shift
    return Y


@tegula.jit(out_idx=[1, 2])
def powers(n):
    @T.prim_func
    def main(X: T.Tensor(n), Squares: T.Tensor(n), Cubes: T.Tensor(n)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(n):
                Squares[i], Cubes[i] = X[i] ** 2, X[i] ** 3

    return main


def whole(function, **options):
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


def test_a_compiled_kernel_is_one_node():
    kernel, x, graphs = tegula.compile(double, -1), random(), []
    backend = lambda module, _: graphs.append(module) or module  # noqa: E731
    assert_equal(
        torch.compile(lambda x: kernel(x + 1), backend=backend, fullgraph=True)(x), 2 * (x + 1)
    )
    assert [node.op for node in graphs[0].graph.nodes].count("call_function") == 2
    assert_equal(whole(lambda x: kernel(x) + 1)(x), 2 * x + 1)


def test_a_write_reaches_what_follows():
    kernel = tegula.compile(double)

    def function(x, y):
        kernel(x, y[8:])
        return y + 1

    x, y = random(), random(16)
    result = whole(function)(x, y)
    assert_equal(y[8:], 2 * x)
    assert_equal(result, y + 1)


def test_an_eager_function_keeps_its_dynamic_sizes_and_static_arguments():
    compiled = whole(lambda x: scaled(x, 1.0, T.float16, block=64), dynamic=True)
    for size in (9, 100):
        with torch.compiler.set_stance("default" if size == 9 else "fail_on_recompile"):
            x = random(size).round()
            result = compiled(x)
        assert result.dtype == torch.float16
        assert_equal(result, 3 * x + 1)


def test_it_follows_the_state_that_the_function_reads(monkeypatch):
    compiled, x = whole(lambda x: scaled(x, 0.0)), random()
    compiled(x)
    monkeypatch.setitem(GAIN, "value", 4)
    assert_equal(compiled(x), 4 * x)


def test_a_lazy_function_may_be_called_inside():
    compiled = whole(lambda x: powers(x.shape[0])(x))
    for size in (8, 12):
        x = random(size).round()
        torch.testing.assert_close(compiled(x), [x**2, x**3])
    kernel = torch.compile(lambda x: (powers(8), x + 1), backend="eager")(x)[0]
    assert kernel.out_idx == [1, 2] and len(kernel(random())) == 2


def test_a_tuned_function_tunes_when_the_graph_runs():
    configs = [{"block": 32}, {"block": 64}]
    tuned, x = tegula.autotune(configs=configs, warmup=0, rep=0.1)(scaled), random().round()
    assert_equal(whole(lambda x: tuned(x, 2.0))(x), 3 * x + 2)


def test_in_the_forward_of_a_function():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return doubled(x)

        @staticmethod
        def backward(ctx, gradient):
            return doubled(gradient.contiguous())

    x = random(requires_grad=True)
    whole(lambda x: Double.apply(x).sum())(x).backward()
    assert_equal(x.grad, torch.full((8,), 2.0, device=DEVICE))


def test_what_cannot_be_a_node_breaks_the_graph_and_behaves_as_ever():
    kernel, x = tegula.compile(double), random()
    expected = 2 * x
    torch.compile(lambda x: kernel(x, x), backend="aot_eager")(x)
    assert_equal(x, expected)
    with pytest.raises(ValueError, match="has shape"):
        torch.compile(lambda x, y: kernel(x, y), backend="aot_eager")(x, random(9))


def test_an_operator_does_not_keep_its_kernel_alive():
    kernel = tegula.compile(double, -1)
    whole(lambda kernel, x: kernel(x))(kernel, random())
    alive = weakref.ref(kernel)
    del kernel
    torch.compiler.reset()
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("dtype", [T.float16, torch.float16, "float16"], ids=repr)
def test_an_operator_keeps_a_dtype_parameter(dtype):
    operator, x = tegula.custom_op("one_node::scaled", scaled), random().round()
    assert operator(x, 0.0).dtype == torch.float32
    for call in operator, whole(lambda x, shift, kind: operator(x, shift, dtype=dtype)):
        result = call(x, 1.0, dtype if call is operator else None)
        assert result.dtype == torch.float16
        assert_equal(result, 3 * x + 1)
