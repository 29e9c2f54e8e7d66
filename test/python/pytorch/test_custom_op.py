"""`tegula.custom_op`."""

import warnings

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import tegula
import tegula.language as T
from pytorch.calls import on_each_device
from support import assert_equal, integers, needs_gpu

pytestmark = pytest.mark.usefixtures("fresh_compiler")
rows = T.dynamic("rows")


@tegula.jit
def product(A, B, scale: T.float32 = 1.0, *, block=32, dtype=T.float32):
    N = T.const("N")
    A: T.Tensor((rows, N), dtype)
    B: T.Tensor((rows, N), dtype)
    C = T.empty((rows, N), dtype)
    with T.Kernel(rows, T.ceildiv(N, block), threads=32) as (row, part):
        for i in T.Parallel(block):
            C[row, part * block + i] = A[row, part * block + i] * B[row, part * block + i] * scale
    return C


@tegula.jit
def accumulate(X, Total, weight):
    X: T.Tensor(rows)
    Total: T.Tensor(rows)
    weight: T.float32
    with T.Kernel(rows, threads=32) as row:
        Total[row] += weight * X[row]


@T.prim_func
def pairs(
    X: T.Tensor(rows),
    Sums: T.Tensor(T.ceildiv(rows, 2)),
    count: T.int32,
    Squares: T.Tensor(rows),
):
    with T.Kernel(T.ceildiv(rows, 2), threads=32) as i:
        Sums[i] = (X[2 * i] + X[2 * i + 1]) * count
        for j in T.Parallel(2):
            Squares[2 * i + j] = X[2 * i + j] * X[2 * i + j]


def exact_pairs(x, count):
    return torch.nn.functional.pad(x, (0, len(x) % 2)).view(-1, 2).sum(1) * count, x * x


def product_backward(dC, A, B, scale):
    return multiply(dC, B, scale), multiply(dC, A, scale)


multiply = tegula.custom_op("tegula_test::multiply", product, backward=product_backward)
add_to = tegula.custom_op("tegula_test::add_to", accumulate, mutates_args=["Total"])


def pairs_on(device):
    def backward(d_sums, d_squares, X, count):
        return d_sums.repeat_interleave(2)[: X.shape[0]] * count + 2 * X * d_squares

    kernel = tegula.compile(pairs, [1, 3], target=device)
    return tegula.custom_op(f"tegula_test::pairs_{device}", kernel, backward=backward)


def test_the_schema_follows_the_signature():
    assert str(torch.ops.tegula_test.multiply.default._schema) == (
        "tegula_test::multiply(Tensor? A, Tensor? B, float scale=1., *, int block=32, "
        'str dtype="float32") -> Tensor'
    )
    assert str(torch.ops.tegula_test.add_to.default._schema) == (
        "tegula_test::add_to(Tensor? X, Tensor(a1!)? Total, Scalar weight) -> ()"
    )


@on_each_device
def test_opcheck(device):
    a, b = (torch.randn(5, 40, device=device, requires_grad=True) for _ in range(2))
    torch.library.opcheck(multiply, (a, b, 0.5), {"block": 16})
    torch.library.opcheck(pairs_on(device), (a[0, :7].detach().requires_grad_(), 3))
    torch.library.opcheck(add_to, (a[0].detach(), b[0].detach().clone(), 2))


@on_each_device
def test_values_and_gradients_of_tensors_with_any_strides(device):
    a = integers(40, 5).to(device).requires_grad_()
    b = integers(5, 40).to(device).requires_grad_()
    actual, expected = multiply(a.T, b, scale=2), a.T * b * 2
    assert_equal(actual, expected)
    gradients = (torch.autograd.grad(y.sum(), (a, b)) for y in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


@pytest.mark.parametrize(
    "device, backend", [("cpu", "aot_eager"), pytest.param("cuda", "inductor", marks=needs_gpu)]
)
def test_a_dynamic_size_stays_dynamic_under_torch_compile(device, backend):
    operator = pairs_on(device)

    def model(x, pairs=operator, multiply=multiply):
        sums, squares = pairs(x, 3)
        return multiply(sums[:, None], sums[:, None]).sum() + squares.sum()

    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for length in (9, 12, 31):
        x = integers(length).to(device).requires_grad_()
        torch._dynamo.mark_dynamic(x, 0)
        with torch.compiler.set_stance("default" if length == 9 else "fail_on_recompile"):
            actual = compiled(x)
        expected = model(x, exact_pairs, torch.mul)
        assert_equal(actual, expected)
        assert_equal(*(torch.autograd.grad(y, x)[0] for y in (actual, expected)))


@on_each_device
def test_a_write_survives_torch_compile(device):
    @torch.compile(fullgraph=True, backend="aot_eager")
    def twice(x, total):
        add_to(x, total, 1)
        add_to(x, total, 0.5)

    x, total = integers(2, 9).to(device)
    total, expected = total.clone(), total + 1.5 * x
    twice(x, total)
    assert_equal(total, expected)


@needs_gpu
def test_a_cuda_graph_replays_it():
    a, b = integers(2, 5, 40).cuda()
    multiply(a, b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = multiply(a, b)
    a.copy_(integers(5, 40))
    graph.replay()
    assert_equal(actual, a * b)


def test_static_parameters_can_be_fixed_and_a_backward_can_take_a_result():
    halves = tegula.custom_op(
        "tegula_test::halves",
        product,
        backward=lambda dC, C, A: (dC * C / A, None),
        dtype="float16",
    )
    a, b = (torch.randint(1, 5, (2, 3, 8)).half()).unbind()
    halves(a.requires_grad_(), b).sum().backward()
    assert_equal(a.grad, b)
    assert halves(a.to("meta"), b.to("meta")).dtype == torch.float16


def test_a_tuned_function_and_a_loaded_kernel(tmp_path):
    on_cpu = tegula.jit(product.__wrapped__, target="cpu")
    tuned = tegula.autotune([{"block": None}, {"block": 8}], warmup=1, rep=1)(on_cpu)
    on_cpu.compile(N=40).save(tmp_path / "product")
    a, b = integers(2, 5, 40)
    for name, kernel in (("tuned", tuned), ("loaded", tegula.load(tmp_path / "product", "cpu"))):
        operator = tegula.custom_op(f"tegula_test::{name}", kernel)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "tuning skipped")
            actual = torch.compile(operator, fullgraph=True, backend="aot_eager")(a, b, 2.0)
        assert_equal(actual, 2 * a * b)


def test_a_write_that_was_not_declared_is_refused():
    kernel = tegula.compile(pairs, 1, target="cpu")
    with pytest.raises(ValueError, match="writes to 'Squares'; add that to mutates_args"):
        tegula.custom_op("tegula_test::undeclared", kernel)(torch.ones(4), 1, torch.ones(4))


def test_a_backward_with_too_few_results_is_named():
    operator = tegula.custom_op("tegula_test::short", product, backward=lambda dC: dC)
    with pytest.raises(
        ValueError, match=r"a gradient or None for each of \['A', 'B'\], but gave 1"
    ):
        operator(*torch.ones(2, 3, 8, requires_grad=True)).sum().backward()


@pytest.mark.parametrize(
    "name, kernel, options, error, message",
    [
        ("plain", product, {}, ValueError, "'namespace::name'"),
        ("bad::op", pairs, {}, TypeError, "not PrimFunc; compile a T.prim_func"),
        ("bad::op", accumulate, {}, ValueError, "would have no effect"),
        ("bad::op", product, {"mutates_args": ["C"]}, ValueError, "mutates_args names 'C'"),
        ("bad::op", product, {"tile": 8}, TypeError, "no static parameter 'tile'"),
        ("bad::op", product, {"backward": lambda dC, D: None}, TypeError, "then any of"),
    ],
)
def test_a_bad_definition(name, kernel, options, error, message):
    with pytest.raises(error, match=message):
        tegula.custom_op(name, kernel, **options)


def test_static_strides_take_a_size_that_depends_on_data():
    @T.prim_func
    def main(A: T.StridedTensor((rows, 64), (128, 1)), B: T.Tensor((rows, 64))):
        with T.Kernel(rows) as row:
            T.copy(A[row, :], B[row, :])

    op, sizes = tegula.custom_op("tests::gaps", tegula.compile(main, 1, target="cpu")), ShapeEnv()
    with FakeTensorMode(shape_env=sizes):
        count = sizes.create_unbacked_symint()
        torch._check(count >= 0)
        assert str(op(torch.empty_strided((count, 64), (128, 1))).shape[0]) == str(count)
