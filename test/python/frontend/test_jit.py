"""The lazy and the eager style."""

import dataclasses
import functools
import runpy

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from frontend.harness import blames
from support import assert_equal, integers

OFFSET = 1


def offset_by(n, amount=1, dtype: T.dtype = T.float32):
    @T.prim_func
    def offset(A: T.Tensor(n, dtype), B: T.Buffer(n, dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(n):
                B[i] = A[i] + amount

    return offset


def axpy(A, B, alpha: T.float32 = 2.0, block: int = 16, dtype: T.dtype = T.float32):
    """alpha * A + B."""
    M, N = T.const("M N")
    blocks = T.ceildiv(N, block)
    assert M < 100
    if N > 100:
        raise ValueError("too wide")
    A: T.Tensor((M, N), dtype)
    B: T.Tensor[[N], dtype]
    C = T.empty((M, N), dtype)
    with T.Kernel(blocks, threads=32) as bx:
        for i, j in T.Parallel(M, block):
            C[i, bx * block + j] = alpha * A[i, bx * block + j] + B[bx * block + j]
    return C


def test_a_lazy_function_gives_one_kernel_for_each_set_of_arguments(target):
    factory = tegula.jit(out_idx=[-1], target=target.name)(offset_by)
    a = torch.tensor([2**24 + 1, 5], dtype=torch.int32)
    kernel = factory(2, dtype="int32")
    assert isinstance(kernel, tegula.JITKernel)
    assert factory(n=2, amount=1, dtype="int32") is kernel
    assert_equal(target.run(kernel, a), a + 1)
    assert_equal(target.run(factory(2, 1.0, "int32"), a), a.float() + 1)


def test_an_eager_function_compiles_without_running(target):
    function = tegula.jit(target=target.name)(axpy)
    a, b = integers(3, 20, dtype=torch.float16), integers(20, dtype=torch.float16)
    kernel = function.compile(a, b, block=8, dtype=T.float16)
    assert function.compile(M=3, N=np.int64(20), block=8, dtype=T.float16) is kernel
    assert_equal(target.run(kernel, a, b, 0.5), a / 2 + b)
    assert function.get_kernel_source(a, b, block=8, dtype=T.float16) == kernel.get_kernel_source()
    assert "memref<5x7xf32>" in str(function.get_tir(M=5, N=7))


def test_an_eager_function_runs_when_called():
    function = tegula.jit(axpy, target="cpu")
    assert (function.__name__, function.__doc__) == ("axpy", axpy.__doc__)
    for shape in [(3, 20), (2, 5), (0, 4)]:
        a, b = integers(*shape), integers(shape[1])
        assert_equal(function(a, b), 2 * a + b)
        assert function(B=b.numpy(), alpha=-1, A=a.numpy()).tolist() == (b - a).tolist()


def test_eager_outputs_strides_and_dynamic_sizes(target):
    @tegula.jit
    def parts(A, count: T.int32, Seen: T.Tensor(1, "int32")):
        rows, pitch = T.dynamic("rows"), T.const("pitch")
        A: T.StridedTensor((rows, 4), (pitch, 1), "float32")
        Flat = T.empty(rows * 4, "float16")
        Head = T.empty(count, 4, dtype=T.int32)
        with T.Kernel(rows, threads=32) as bx:
            for j in T.Parallel(4):
                Flat[bx * 4 + j] = Head[bx, j] = A[bx, j]
                if bx + j == 0:
                    Seen[0] = pitch
        return Head, Flat

    a, seen = integers(5, 7)[:, :4], torch.zeros(1, dtype=torch.int32)
    head, flat = target.compile(parts.get_tir(a))(a, 3, seen)
    assert (head.dtype, flat.dtype, seen.item()) == (torch.int32, torch.float16, 7)
    assert_equal(head, a[:3])
    assert_equal(flat, a.flatten())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f, a: f(a), TypeError, "'axpy' needs a value for 'B'"),
        (lambda f, a: f(a, a[0], tile=3), TypeError, "'axpy'.*'tile'"),
        (lambda f, a: f(a[0], a[0]), ValueError, r"'A' has 2 dimensions.*\(4,\)"),
        (lambda f, a: f(a[None], a[0]), ValueError, r"'A' has 2 dimensions.*\(1, 4, 4\)"),
        (lambda f, a: f(a, a[0, :3]), ValueError, r"'B' has shape \(3,\).*'A' makes N = 4"),
        (lambda f, a: f(3, a[0]), TypeError, "'A' takes a torch tensor"),
        (lambda f, a: f(a, a[0], block=a), TypeError, "'block' is static.*T.Tensor"),
        (lambda f, a: f.compile(M=4, N=101), ValueError, "too wide"),
        (lambda f, a: f.compile(M=4), TypeError, "'N' needs either the tensor 'A' or N="),
        (lambda f, a: f.compile(M=4, N=4, K=1), TypeError, "no parameter or T.const 'K'"),
        (lambda f, a: f.compile(M=4, N=2.5), TypeError, "'N' takes an int"),
        (lambda f, a: tegula.jit(out_idx=0)(axpy), ValueError, "takes no out_idx"),
        (lambda f, a: tegula.jit(outidx=0), TypeError, "outidx"),
        (lambda f, a: tegula.jit([0]), TypeError, "options by name"),
        (lambda f, a: tegula.jit(lambda: 3)(), TypeError, "return a @T.prim_func, not 3"),
        (lambda f, a: tegula.compile(axpy), TypeError, "@T.prim_func"),
    ],
)
def test_malformed_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(tegula.jit(axpy, target="cpu"), torch.zeros(4, 4))


def test_malformed_eager_functions():
    def halves(A):  # here
        n = T.const("n")
        A: T.Tensor(2 * n)

    def forgets(A: T.Tensor(4)):  # here
        T.empty(4)

    def impatient(A):
        n = A.shape[0]  # here
        A: T.Tensor(n)

    for function, message in [
        (halves, "T.const 'n' .* on its own"),
        (forgets, "must return each tensor made by T.empty"),
        (impatient, "'A' is used before its annotation"),
    ]:
        with blames(function, tegula.CompileError, message):
            tegula.jit(function, target="cpu")(torch.zeros(4))


def test_a_rebound_global_or_closure_variable_gives_a_new_kernel(monkeypatch):
    scale = 2

    @tegula.jit(target="cpu")
    def eager(A: T.Tensor(1)):
        with T.Kernel(1):
            A[0] = scale * OFFSET

    lazy = tegula.jit(lambda: offset_by(1, scale * OFFSET), out_idx=1, target="cpu")
    for scale, offset in [(2, 1), (2, 5), (3, 5)]:
        monkeypatch.setitem(globals(), "OFFSET", offset)
        a = torch.zeros(1)
        assert lazy()(a).item() == scale * offset
        eager(a)
        assert a.item() == scale * offset


def test_a_rebound_variable_may_move_a_const():
    is_transposed = False

    @tegula.jit(target="cpu")
    def rows(A):
        M, N = T.const("M, N")
        A: T.Tensor((N, M) if is_transposed else (M, N))
        with T.Kernel(1):
            A[0, 0] = M

    a = torch.zeros(2, 3)
    for is_transposed in (False, True):
        rows(a)
        assert a[0, 0] == a.shape[is_transposed]


@dataclasses.dataclass
class Settings:
    amount: int


class PlainSettings:
    def __init__(self, amount):
        self.amount = amount


@pytest.mark.parametrize("kind", [Settings, PlainSettings])
def test_a_static_argument_that_is_changed_in_place(kind):
    factory = tegula.jit(lambda given: offset_by(1, given[0].amount), out_idx=1, target="cpu")
    settings = [kind(1)]
    first = factory(settings)
    assert factory(settings) is first
    settings[0].amount = 2
    assert (first(torch.zeros(1)).item(), factory(settings)(torch.zeros(1)).item()) == (1, 2)


def test_a_lazy_function_is_traced_once():
    traces = 0

    @tegula.jit(target="cpu")
    def factory(n, sample: np.ndarray = None):
        nonlocal traces
        traces += 1
        return offset_by(n)

    assert factory(M := T.dynamic("M")) is factory(T.dynamic("M")) is factory(M)
    assert traces == 1
    assert tegula.jit(functools.partial(offset_by, 2), target="cpu")().target == "cpu"


def test_compiling_in_parallel(target):
    a = integers(4)
    factory = tegula.jit(offset_by, out_idx=1, target=target.name)
    configs = [{"n": 4, "amount": 1}, (4, 2), {"n": -1}]
    with pytest.warns(UserWarning, match="kernel 2 did not compile.*negative"):
        one, two, failed = factory.par_compile(configs, num_workers=3, ignore_error=True)
    assert (failed, factory(4, 2)) == (None, two)
    with pytest.raises(ValueError, match="negative"):
        factory.par_compile(configs)
    (three,) = tegula.par_compile([offset_by(4, 3)], 1, target=target.name)
    for amount, kernel in enumerate([one, two, three], 1):
        assert_equal(target.run(kernel, a), a + amount)


@pytest.mark.parametrize("name", ["expf", "größe", "memcpy", "outer", "_"])
def test_any_function_name(target, name, tmp_path):
    source = f"""
import tegula.language as T
@T.prim_func
def {name}(α: T.Tensor(8)):
    with T.Kernel(1, threads=32):
        for i in T.Parallel(8):
            α[i] = T.exp(α[i])
"""  # noqa: RUF001
    (tmp_path / "kernel.py").write_text(source, encoding="utf-8")
    a = torch.randn(8)
    expected = a.exp()
    target.compile(runpy.run_path(tmp_path / "kernel.py")[name])(a)
    torch.testing.assert_close(a, expected)


def test_a_repeated_eager_call_follows_its_arguments_and_surroundings():
    shift = 1

    @tegula.jit(target="cpu")
    def combine(A, B, factor=2, offset: T.float32 = 0.0):
        n = T.const("n")
        A: T.Tensor(n)
        B: T.Tensor(n)
        C = T.empty(n, T.float32)
        with T.Kernel(1):
            for i in T.Parallel(n):
                C[i] = A[i] * factor - B[i] + offset + shift
        return C

    for shift in (1, 1, 5):
        for n in (8, 8, 12):
            a, b = torch.randint(-9, 9, (2, n)).float()
            assert torch.equal(combine(a, b), 2 * a - b + shift)
            assert torch.equal(combine(a, b, 3, 0.5), 3 * a - b + 0.5 + shift)
            assert torch.equal(combine(a, b, 4, 0.5), 4 * a - b + 0.5 + shift)
            assert torch.equal(combine(B=a, A=b, offset=1.0), 2 * b - a + 1 + shift)
            assert torch.equal(combine(A=a, B=b, offset=1.0), 2 * a - b + 1 + shift)
    assert len(combine._calls) == 8
