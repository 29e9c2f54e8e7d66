"""Optional tensors, sizes that a call solves for, and dtypes that it takes from its arguments."""

import pickle

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, integers

batch, m, n = T.dynamic("batch, m, n")


def biased(with_bias):
    @T.prim_func
    def main(
        Bias: T.Tensor((m, n)), X: T.Tensor((m, n)), Gate: T.Tensor(batch), Y: T.Tensor((m, n))
    ):
        with T.Kernel(m, threads=32) as row:
            for j in T.Parallel(n):
                Y[row, j] = X[row, j] + Bias[row, j] * Gate[row] if with_bias else X[row, j] + batch

    return main


@T.prim_func
def lengths(Offsets: T.Tensor(batch + 1, "int32"), Lengths: T.Tensor(batch, "int32")):
    with T.Kernel(batch, threads=32) as b:
        Lengths[b] = Offsets[b + 1] - Offsets[b]


@tegula.jit(target="cpu")
def shifted(Bias, X, with_bias=False):
    N = T.const("N")
    Bias: T.Tensor(N)
    X: T.Tensor(N)
    Y = T.empty(N)
    with T.Kernel(1, threads=32):
        for i in T.Parallel(N):
            Y[i] = X[i] + (Bias[i] if with_bias else 1)
    return Y


@tegula.jit(target="cpu")
def segment_sums(X, Offsets, Weights=None, weighted=False, block=32):
    X: T.Tensor(n, X.dtype)
    Offsets: T.Tensor(batch + 1, "int32")
    if weighted:
        Weights: T.Tensor(n, X.dtype)
    Sums = T.zeros(batch, X.dtype)
    with T.Kernel(batch, threads=block) as b:
        for i in T.Parallel(Offsets[b + 1] - Offsets[b]):
            at = Offsets[b] + i
            T.atomic_add(Sums[b], X[at] * Weights[at] if weighted else X[at])
    return Sums


OFFSETS = torch.tensor([0, 3, 3, 50, 77], dtype=torch.int32)


def exact_sums(x):
    return torch.stack([part.sum() for part in x.split(OFFSETS.diff().tolist())]).to(x.dtype)


@pytest.mark.parametrize("columns", [64, 37])
def test_unused_tensors_may_be_none(target, columns):
    run, x = target.compile(biased(False), -1), integers(3, columns)
    assert_equal(run(None, x, None), x)
    assert_equal(run(None, x, torch.ones(5)), x + 5)
    assert_equal(run(x * 0, x, None), x)


def test_none_for_a_used_tensor_is_refused(target):
    run, x = target.compile(biased(True), -1), integers(3, 8)
    with pytest.raises(TypeError, match="'Gate' is None, but the kernel uses"):
        run(x, x, None)


def test_none_needs_no_variant_of_its_own():
    launcher = tegula.compile(biased(False), -1, target="sm_90a")._launcher
    call = launcher.check_call((None, integers(3, 64), None), on_gpu=False)
    assert call.aligned == launcher.program.request.aligned


def test_a_const_comes_from_the_tensor_that_is_there():
    x, bias = integers(2, 40)
    assert_equal(shifted(None, x), x + 1)
    assert_equal(shifted(bias, x, True), x + bias)
    with pytest.raises(TypeError, match="'Bias' is None"):
        shifted(None, x, True)
    with pytest.raises(TypeError, match="'N' needs either the tensor 'Bias'"):
        shifted(None, None)


@pytest.mark.parametrize("count", [0, 1, 9])
def test_a_size_is_solved_from_an_offset(target, count):
    offsets = torch.randint(99, (count + 1,), dtype=torch.int32)
    assert_equal(target.compile(lengths, -1)(offsets), offsets.diff())


def test_sizes_are_solved_one_after_another(target):
    (k, count), pitch = T.dynamic("k, count"), T.dynamic("pitch", "int64")

    @T.prim_func
    def main(
        A: T.Tensor(m * n + k),
        B: T.StridedTensor((n * 2, (m << 1) + m - 1), (2 * pitch, 1)),
        count: T.int32,
        C: T.Tensor(T.ceildiv(k, 4) + count),
        Found: T.Tensor(4, "int64"),
    ):
        with T.Kernel(1, threads=32):
            for position, size in enumerate([m, n, k, pitch]):
                Found[position] = size

    b = torch.zeros(10, 12)[:, :8]
    found = target.compile(main, -1)(torch.zeros(3 * 5 + 7), b, 4, torch.zeros(6))
    assert found.tolist() == [3, 5, 7, 6]


def test_a_size_that_no_whole_number_gives_is_refused():
    @T.prim_func
    def halves(X: T.Tensor(n * 2), Y: T.Tensor(n)):
        with T.Kernel(n, threads=32) as i:
            Y[i] = X[2 * i]

    with pytest.raises(ValueError, match=r"'X' has 5 where it is declared with n \* 2"):
        tegula.compile(halves, -1, target="cpu")(torch.zeros(5))
    with pytest.raises(ValueError, match=r"'Offsets' has 0 .* no whole 'batch' of zero or more"):
        tegula.compile(lengths, -1, target="cpu")(torch.zeros(0, dtype=torch.int32))


@pytest.mark.parametrize("size", [T.ceildiv(n, 4), n * n, m + n], ids=repr)
def test_a_size_that_cannot_be_solved_for_is_refused(size):
    with pytest.raises(tegula.CompileError, match="no call can give 'n' a value"):

        @T.prim_func
        def main(X: T.Tensor(size)):
            with T.Kernel(n):
                X[0] = 1


def test_an_error_names_the_argument_that_fixed_a_size():
    kernel = tegula.compile(biased(True), -1, target="cpu")
    with pytest.raises(ValueError, match=r"'X' has shape.*'Bias' makes m = 3, 'Bias' makes n = 8"):
        kernel(integers(3, 8), integers(3, 9), integers(3))
    with pytest.raises(ValueError, match=r"'X' has shape \(9,\).*'Bias' makes N = 8"):
        shifted(integers(8), integers(9))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.float64])
def test_a_dtype_from_the_argument_and_a_zeroed_output(target, dtype):
    x, weights = integers(2, 77).to(dtype)
    run = target.compile(segment_sums.get_tir(x, OFFSETS))
    for _ in range(2):
        assert_equal(run(x, OFFSETS, None), exact_sums(x))
    run = target.compile(segment_sums.get_tir(x, OFFSETS, weights, True))
    assert_equal(run(x, OFFSETS, weights), exact_sums(x * weights))


def test_each_dtype_gets_a_kernel_of_its_own():
    for dtype in (torch.float32, torch.int64, torch.float32):
        x = integers(77).to(dtype)
        assert_equal(segment_sums(x, OFFSETS), exact_sums(x))
    sums = segment_sums(x.double().numpy(), OFFSETS.numpy())
    assert sums.dtype == np.float64 and sums.tolist() == exact_sums(x).tolist()
    with pytest.raises(TypeError, match=r"X\.dtype is that of the tensor passed"):
        segment_sums.compile()


def test_saved_and_pickled_kernels_do_the_same(tmp_path):
    x = integers(77)
    kernel = segment_sums.compile(x, OFFSETS)
    kernel.save(tmp_path / "sums")
    tegula.compile(biased(False), -1, target="cpu").save(tmp_path / "biased")
    for copy in (tegula.load(tmp_path / "sums", "cpu"), pickle.loads(pickle.dumps(kernel))):
        # This leaves freed memory that is not zero.
        torch.ones(4)
        assert_equal(copy(x, OFFSETS, None), exact_sums(x))
        assert not copy._launcher.check_call((x, OFFSETS, None), on_gpu=False).undefined
    assert_equal(tegula.load(tmp_path / "biased", "cpu")(None, x[None], None), x[None])


def test_operators_do_the_same():
    sums, x = tegula.custom_op("tegula_test::segment_sums", segment_sums), integers(77)
    shift = tegula.custom_op("tegula_test::shifted", shifted)
    torch.library.opcheck(sums, (x, OFFSETS))
    torch.library.opcheck(shift, (None, x))
    both = torch.compile(lambda x: sums(shift(None, x), OFFSETS), backend="aot_eager", dynamic=True)
    assert_equal(both(x), exact_sums(x + 1))


def test_the_tuner_and_the_profiler_do_the_same():
    x, configs = integers(77).double(), [{"block": 32}, {"block": 64}]
    tuned = tegula.autotune(configs=configs, warmup=0, rep=0.1)(segment_sums)
    assert_equal(tuned(x, OFFSETS), exact_sums(x))
    assert_equal(tuned(x.float(), OFFSETS), exact_sums(x.float()))
    profiler = segment_sums.compile(x, OFFSETS).get_profiler()
    profiler.assert_allclose(lambda x, *_: exact_sums(x), [x, OFFSETS, None], atol=0, rtol=0)
    profiler = tegula.compile(biased(False), -1, target="cpu").get_profiler()
    profiler.assert_allclose(lambda _, x, __: x, [None, x.float()[None], None], atol=0, rtol=0)
