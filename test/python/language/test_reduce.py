import functools
import math

import pytest
import torch

import tegula.language as T
from support import assert_equal, integers


def fold(op):
    return lambda x, dim: functools.reduce(op, x.unbind(dim))


# For each reduction: its reference, and how it joins the old contents.
REDUCTIONS = {
    "sum": (torch.sum, torch.add),
    "max": (torch.amax, torch.maximum),
    "min": (torch.amin, torch.minimum),
    "abssum": (lambda x, dim: x.abs().sum(dim), torch.add),
    "absmax": (lambda x, dim: x.abs().amax(dim), torch.maximum),
    "bitand": (fold(torch.bitwise_and), torch.bitwise_and),
    "bitor": (fold(torch.bitwise_or), torch.bitwise_or),
    "bitxor": (fold(torch.bitwise_xor), torch.bitwise_xor),
}


def reduced(target, name, a, out, threads=64, scopes=("local.fragment",) * 2, **options):
    @T.prim_func
    def reduce(A: T.Tensor(a.shape, a.dtype), Out: T.Tensor(out.shape, out.dtype)):
        with T.Kernel(1, threads=threads):
            tile = T.alloc_buffer(A.shape, A.dtype, scopes[0])
            total = T.alloc_buffer(Out.shape, Out.dtype, scopes[1])
            T.copy(A, tile)
            T.copy(Out, total)
            getattr(T, f"reduce_{name}")(tile, total, **options)
            T.copy(total, Out)
            T.copy(tile, A)

    given, result = a.clone(), out.clone()
    target.compile(reduce)(given, result)
    assert_equal(given, a)
    return result


@pytest.mark.parametrize("threads", [32, 96, 100, 384])
@pytest.mark.parametrize(
    ("shape", "dim"), [((5, 229), 1), ((80, 7), 0), ((3, 10, 16), 1), ((257,), 0)]
)
def test_each_element_and_the_old_contents_count_once(target, shape, dim, threads):
    a = integers(*shape, bound=50)
    old = integers(*a.sum(dim, keepdim=True).shape, bound=50)
    actual = reduced(target, "sum", a, old, threads, dim=dim, clear=False)
    assert_equal(actual, a.sum(dim, keepdim=True) + old)


def test_one_element_for_each_of_48_threads(target):
    assert reduced(target, "sum", torch.arange(1.0, 49), torch.ones(1), 48).item() == 1176


@pytest.mark.parametrize("clear", [True, False])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_each_reduction(target, name, clear):
    a = integers(9, 5, dtype=torch.int32, bound=1000)
    old = integers(9, dtype=torch.int32, bound=1000)
    reference, join = REDUCTIONS[name]
    expected = reference(a, 1) if clear else join(reference(a, 1), old)
    assert_equal(reduced(target, name, a, old, clear=clear), expected)


@pytest.mark.parametrize(
    ("name", "source", "out"),
    [
        ("sum", torch.int8, torch.int32),
        ("sum", torch.float16, torch.float32),
        ("sum", torch.bool, torch.int32),
        ("sum", torch.float64, torch.float64),
        ("max", torch.uint8, torch.uint8),
        ("min", torch.int64, torch.int64),
        ("max", torch.bfloat16, torch.bfloat16),
        ("absmax", torch.float16, torch.float16),
        ("absmax", torch.int16, torch.uint8),
        ("min", torch.bool, torch.bool),
    ],
)
def test_accumulation_is_in_the_type_of_the_result(target, name, source, out):
    a = integers(6, 96, dtype=torch.int32, bound=120).to(source)
    expected = REDUCTIONS[name][0](a.double(), 1)
    assert_equal(reduced(target, name, a, torch.zeros(6, dtype=out)), expected)


@pytest.mark.parametrize(
    "scopes", [("shared", "shared"), ("shared", "local.fragment"), ("local.fragment", "shared")]
)
def test_shared_operands(target, scopes):
    a, old = -1 - torch.rand(20, 24), -1 - torch.rand(24) / 10
    actual = reduced(target, "max", a, old, 96, scopes, dim=-2, annotations={"clear": False})
    assert_equal(actual, a.amax(0).maximum(old))


@pytest.mark.parametrize("propagates", [False, True])
@pytest.mark.parametrize("name", ["max", "min", "absmax"])
def test_nans(target, name, propagates):
    a = torch.randn(4, 40).half()
    holes = a.clone()
    holes[1, 0] = holes[2, 39] = math.nan
    a[1, 0], a[2, 39] = a[1, 1], a[2, 1]
    actual = reduced(target, name, holes, torch.zeros(4).half(), nan_propagate=propagates)
    assert_equal(actual, REDUCTIONS[name][0](holes if propagates else a, 1))


def test_softmax_over_ragged_rows(target):
    rows, width = T.dynamic("rows, width")

    @T.prim_func
    def softmax(A: T.Tensor((rows, width)), B: T.Tensor((rows, width))):
        with T.Kernel(T.ceildiv(rows, 4), threads=96) as bx:
            x = T.alloc_fragment((4, 80), "float32")
            peak, total = T.alloc_fragment(4, "float32"), T.alloc_fragment(4, "float32")
            T.annotate_safe_value({A: -T.infinity("float32")})
            T.copy(A[bx * 4, 0], x)
            T.reduce_max(x, peak, dim=1)
            for i, j in T.Parallel(4, 80):
                x[i, j] = T.exp(x[i, j] - peak[i])
            T.reduce_sum(x, total, dim=1)
            for i, j in T.Parallel(4, 80):
                B[bx * 4 + i, j] = x[i, j] / total[i]

    run = target.compile(softmax, 1)
    for shape in [(7, 80), (5, 33)]:
        a = torch.randn(shape)
        torch.testing.assert_close(run(a), a.softmax(1), rtol=1e-5, atol=0)


@pytest.mark.parametrize("scope", ["shared", "local.fragment"])
def test_slices(target, scope):
    @T.prim_func
    def main(A: T.Tensor((3, 8, 96)), n: T.int32, B: T.Tensor((4, 8))):
        with T.Kernel(1):
            a, b = (T.alloc_buffer(shape, "float32", scope=scope) for shape in (A.shape, B.shape))
            T.copy(A, a)
            T.fill(b, 1)
            T.reduce_sum(a[1, :, 0:64], b[0, :], dim=2)
            T.reduce_sum(a[2, 0:4, 5::2], b[1, 4:], clear=False)
            T.reduce_max(a[n % 3, :, 3:n], b[2, :])
            T.reduce_min(a[0, :, 8:16], b[3, :], dim=1)
            T.copy(b, B)

    a, expected = integers(3, 8, 96, bound=999) - 1000, torch.ones(4, 8)
    expected[0] = a[1, :, :64].sum(1)
    expected[1, 4:] += a[2, :4, 5::2].sum(1)
    expected[2], expected[3] = a[2, :, 3:41].amax(1), a[0, :, 8:16].amin(0)
    assert_equal(target.compile(main, 2)(a, 41), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_floats_are_added_in_float32(target, dtype):
    a = torch.randint(1, 4, (4, 2048)).to(dtype)

    @T.prim_func
    def main(A: T.Tensor(a.shape, dtype), B: T.Tensor((2, 4), dtype)):
        with T.Kernel(1):
            tile, sums = T.alloc_fragment(a.shape, dtype), T.alloc_fragment(4, dtype)
            total = T.alloc_reducer(4, dtype)
            T.copy(A, tile)
            T.reduce_sum(tile, sums)
            T.copy(sums, B[0, :])
            T.clear(total)
            for k in range(2048):
                for i in T.Parallel(4):
                    total[i] += A[i, k]
            T.finalize_reducer(total, B[1, :])

    assert_equal(target.compile(main, 1)(a), a.double().sum(1).expand(2, 4))


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize(("dim", "clear"), [(0, True), (1, False)])
def test_each_thread_reduces_its_private_array(target, name, dim, clear):
    kind, kept = torch.int16 if "bit" in name else torch.float16, (5, 3)[dim]

    @T.prim_func
    def main(A: T.Tensor((32, 3, 5), kind), Out: T.Tensor((32, kept), kind)):
        with T.Kernel(1, threads=32):
            a, out = T.alloc_local((3, 5), kind), T.alloc_local(kept, kind)
            tx = T.get_thread_binding()
            T.copy(A[tx, :, :], a)
            T.copy(Out[tx, :], out)
            T.reduce(a, out, name, dim, clear)
            T.copy(out, Out[tx, :])

    a, out = integers(32, 3, 5, dtype=kind, bound=50), integers(32, kept, dtype=kind)
    reference, join = REDUCTIONS[name]
    expected = reference(a, dim + 1) if clear else join(reference(a, dim + 1), out)
    target.compile(main)(a, out)
    assert_equal(out, expected)


def test_an_iteration_reduces_a_private_slice_into_a_variable_or_an_element(target):
    @T.prim_func
    def main(A: T.Tensor((70, 8)), Out: T.Tensor((70, 2))):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(70):
                a, most = T.alloc_local(8, "float32"), T.alloc_local(3, "float32")
                total = T.alloc_var("float32", 5)
                T.copy(A[i, :], a)
                T.reduce_sum(a[0 : i % 9], total, clear=False)
                T.reduce_max(a, most[1], nan_propagate=True)
                Out[i, 0], Out[i, 1] = total, most[1]

    a = integers(70, 8)
    a[::3, 4] = math.nan
    sums = torch.stack([row[: i % 9].sum() + 5 for i, row in enumerate(a)])
    assert_equal(target.compile(main, -1)(a), torch.stack([sums, a.amax(1)], 1))
