"""What a call accepts, what it returns, and how it refuses the rest."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal

M, N = T.dynamic("M, N")


def add(dtype="float32"):
    @T.prim_func
    def add(A: T.Tensor((M, N), dtype), Bias: T.Tensor[N, dtype], C: T.Tensor[[M, N], dtype]):
        with T.Kernel(T.ceildiv(N, 32), T.ceildiv(M, 4), threads=32) as (bx, by):
            tile = T.alloc_shared((4, 32), dtype)
            T.copy(A[by * 4, bx * 32], tile)
            for i, j in T.Parallel(4, 32):
                C[by * 4 + i, bx * 32 + j] = tile[i, j] + Bias[bx * 32 + j]

    return add


def split():
    @T.prim_func
    def split(Low: T.Tensor(8, "int32"), A: T.Tensor(8, "int32"), High: T.Tensor(8, "int64")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(8):
                Low[i], High[i] = A[i] % 10, A[i] // 10

    return split


def gather_rows():
    @T.prim_func
    def rows(A: T.StridedTensor((M, N), T.dynamic("pitch step")), B: T.Tensor((M, N))):
        with T.Kernel(M, threads=32) as row:
            tile = T.alloc_shared(16, "float32")
            T.copy(A[row, 0], tile)
            T.copy(tile, B[row, 0])

    return rows


def test_the_forms_of_out_idx(target):
    a = torch.randint(-99, 99, (8,), dtype=torch.int32)
    high, low = results = target.compile(split(), [-1, 0])(a)
    assert isinstance(results, list)
    assert (low.dtype, high.dtype) == (torch.int32, torch.int64)
    assert_equal(low, a % 10)
    assert_equal(high, a // 10)
    for out_idx in (0, -3, [0], (0,)):
        assert_equal(target.compile(split(), out_idx)(a, high.zero_()), a % 10)
        assert_equal(high, a // 10)
    assert target.compile(split())(low.zero_(), a, high) is None
    assert_equal(low, a % 10)


@pytest.mark.parametrize(
    ("out_idx", "message"), [(3, "3 parameters of 'split'"), ([0, -3], "twice"), ("A", "'A'")]
)
def test_a_wrong_out_idx(out_idx, message):
    with pytest.raises(ValueError, match=message):
        tegula.compile(split(), out_idx, target="cpu")


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_one_kernel_serves_every_size_and_alignment(target, dtype):
    run = target.compile(add(dtype), -1)
    for m, n, offset in [(5, 40, 0), (5, 40, 1), (3, 33, 0), (1, 1, 3), (0, 8, 0), (4, 0, 0)]:
        a = torch.randn(m * n + offset).to(dtype)[offset:].view(m, n)
        bias = torch.randn(n).to(dtype)
        assert_equal(run(a, bias), a + bias)


def test_a_misaligned_destination_keeps_its_neighbours(target):
    a, bias, arena = torch.randn(4, 32), torch.randn(32), torch.randn(130)
    expected = torch.cat([arena[:1], (a + bias).flatten(), arena[-1:]])
    target.compile(add())(a, bias, arena[1:-1].view(4, 32))
    assert_equal(arena, expected)


def test_dynamic_strides(target):
    run = target.compile(gather_rows(), 1)
    base = torch.randn(12, 16)
    for a in (base[:3], base.T[:3], base[::4, 1::3], base[0].expand(3, 16), base[2:3, :5]):
        assert_equal(run(a), a)


def test_a_dynamic_pitch_is_a_value_too(target):
    pitch = T.dynamic("pitch")

    @T.prim_func
    def scale(A: T.StridedTensor((3, 8), (pitch, 1)), B: T.StridedTensor((3, 8), (20, 2))):
        with T.Kernel(1, threads=32):
            for i, j in T.Parallel(3, 8):
                B[i, j] = A[i, j] * pitch

    run = target.compile(scale)
    for width in (8, 12, 13):
        a, arena = torch.randn(3, width)[:, :8], torch.randn(3, 20)
        expected = arena.clone()
        expected[:, :16:2] = a * width
        run(a, arena[:, :16:2])
        assert_equal(arena, expected)
    with pytest.raises(ValueError, match=r"'B' has strides \(20, 2\), but got \(8, 1\)"):
        run(a, torch.zeros(3, 8))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_shapes_that_are_expressions_of_sizes(target, dtype):
    n = T.dynamic("n", dtype)

    @T.prim_func
    def pairs(Ends: T.Tensor(n + 1), A: T.Tensor(n), B: T.Tensor((T.ceildiv(n, 2), (n << 1) - n))):
        with T.Kernel(tegula.cdiv(n, 2), threads=32) as bx:
            for j in T.Parallel(n):
                B[bx, j] = A[j] + Ends[n - bx]

    run = target.compile(pairs, 2)
    for size in (1, 6, 7):
        ends, a = torch.randn(size + 1), torch.randn(size)
        assert_equal(run(ends, a), a + ends.flip(0)[: math.ceil(size / 2), None])
    with pytest.raises(ValueError, match=r"'Ends' has shape \(n \+ 1,\) = \(8,\), but got \(7,\)"):
        run(a, a)


def test_an_empty_sum_and_several_kernels(target):
    @T.prim_func
    def total(A: T.Tensor((M, 8)), Doubled: T.Tensor((M, 8)), Sum: T.Tensor(8)):
        with T.Kernel(M, threads=32) as (row,):
            for j in T.Parallel(8):
                Doubled[row, j] = 2 * A[row, j]
        with T.Kernel(threads=64):
            T.clear(Sum)
        for half in range(2):
            with T.Kernel(1, threads=32):
                for j in T.Parallel(8):
                    for row in range(half, M, 2):
                        Sum[j] += Doubled[row, j]

    run = target.compile(total, [1, 2])
    for rows in (0, 5):
        a = torch.randint(-9, 9, (rows, 8)).float()
        assert_equal(run(a)[1], 2 * a.sum(0))


SCALARS = {
    "bool": [True, np.False_],
    "int8": [-128, np.int64(127)],
    "int16": [-(2**15)],
    "int32": [-(2**31), 7],
    "int64": [-(2**63), 2**40],
    "uint8": [255],
    "uint16": [65535],
    "uint32": [2**32 - 1],
    "uint64": [2**64 - 1],
    "float8_e4m3fn": [-1.75, 0.3],
    "float8_e5m2": [3.0],
    "float16": [0.1, math.inf],
    "bfloat16": [0.1, -3],
    "float32": [0.1, math.nan, np.float16(2.5)],
    "float64": [0.1, 1e300],
}


@pytest.mark.parametrize("dtype", SCALARS)
def test_scalars(target, dtype):
    @T.prim_func
    def store(A: T.Tensor((), dtype), value: dtype):
        with T.Kernel(1, threads=32):
            A[()] = value

    run = target.compile(store, 0)
    for value in SCALARS[dtype]:
        number = value.item() if isinstance(value, np.generic) else value
        expected = torch.tensor(number, dtype=getattr(torch, dtype))
        assert repr(run(value).item()) == repr(expected.item())


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "int64"])
def test_a_scalar_sizes_the_grid(target, dtype):
    @T.prim_func
    def mark(A: T.Tensor(8, "int32"), n: dtype):
        with T.Kernel(T.min(T.ceildiv(n, T.cast(64, dtype)), 6) + n % 2, threads=32) as bx:
            A[bx] = 1

    run = target.compile(mark)
    for n in (0, 65, 254):
        a = torch.zeros(8, dtype=torch.int32)
        run(a, n)
        assert_equal(a, torch.arange(8) < math.ceil(n / 64) + n % 2)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_numpy_in_numpy_out(dtype):
    kind = T.dtype(dtype).as_numpy()
    a, bias = (torch.randn(shape).mul(9).numpy().astype(kind) for shape in [(9, 50), (50,)])
    a.flags.writeable = False
    c = tegula.compile(add(dtype), -1, target="cpu")(a, bias)
    assert (type(c), c.dtype) == (np.ndarray, kind)
    assert c.tolist() == (a + bias).tolist()


def test_numpy_strides_may_be_negative():
    a = torch.randn(5, 16).numpy()[::-1, ::-2]
    assert tegula.compile(gather_rows(), 1, target="cpu")(a).tolist() == a.tolist()


def test_threads_share_a_kernel():
    kernel = tegula.compile(add(), -1, target="cpu")
    calls = [(torch.randn(m, 70), torch.randn(70)) for m in range(1, 40)]
    with ThreadPoolExecutor(4) as pool:
        for (a, bias), c in zip(calls, pool.map(lambda call: kernel(*call), calls), strict=True):
            assert_equal(c, a + bias)


def read_only(*shape):
    return np.frombuffer(bytes(4 * math.prod(shape)), np.float32).reshape(shape)


@pytest.mark.parametrize(
    ("position", "make", "error", "message"),
    [
        (1, lambda: torch.zeros(1, 8), ValueError, r"'Bias' has shape \(N,\), but got \(1, 8\)"),
        (1, lambda: torch.zeros(9), ValueError, r"'Bias' has shape \(N,\) = \(8,\), but got \(9,"),
        (
            1,
            lambda: torch.zeros(8).half(),
            TypeError,
            r"'Bias' takes float32, but got torch\.float16",
        ),
        (1, lambda: np.zeros(8), TypeError, "'Bias' takes float32, but got float64"),
        (1, lambda: np.zeros(8, ">f4"), TypeError, "'Bias' takes float32, but got >f4"),
        (1, lambda: [0.0] * 8, TypeError, "'Bias' takes a torch tensor or a NumPy array, not list"),
        (1, lambda: None, TypeError, "'Bias' is None, but the kernel uses"),
        (1, lambda: torch.zeros(8, device="meta"), ValueError, "'Bias' is on meta"),
        (1, lambda: torch.zeros(8).to_sparse(), TypeError, "'Bias' .*to_dense"),
        (
            1,
            lambda: torch.zeros(1).expand(8),
            ValueError,
            r"'Bias' has strides \(1,\), but got \(0,",
        ),
        (1, lambda: np.zeros(33, np.uint8)[1:].view("f4"), ValueError, "'Bias' are not aligned"),
        (0, lambda: torch.zeros(8, 4).T, ValueError, "'A' has strides .* contiguous"),
        (0, lambda: torch.zeros(1, 1).expand(2**31, 8), ValueError, "'A' makes 'M' .*int64"),
        (2, lambda: read_only(4, 8), ValueError, "'C'.* read-only"),
    ],
)
def test_a_wrong_tensor_names_its_parameter(position, make, error, message):
    kernel = tegula.compile(add(), target="cpu")
    arguments = [torch.zeros(4, 8), torch.zeros(8), torch.zeros(4, 8)]
    kernel(*arguments)
    arguments[position] = make()
    with pytest.raises(error, match=message):
        kernel(*arguments)


def test_wrong_scalars_and_counts():
    @T.prim_func
    def ones(count: T.int8, A: T.Tensor(T.dynamic("count", "int8") * 2**26 // 2**26)):
        with T.Kernel(1):
            T.fill(A, 1)

    kernel = tegula.compile(ones, 1, target="cpu")
    assert kernel(3).tolist() == [1, 1, 1]
    for arguments, error, message in [
        ((), TypeError, r"takes 1 argument \(count\), not 0"),
        ((1.0,), TypeError, "'count' takes .* int8, not float"),
        ((torch.tensor(1),), TypeError, "'count' takes .* not Tensor"),
        ((128,), ValueError, "'count' is int8, which cannot hold 128"),
        ((-1,), ValueError, r"'A' would have the shape \(-1,\)"),
        ((100,), ValueError, "for 'A', .* too much for int32"),
    ]:
        with pytest.raises(error, match=message):
            kernel(*arguments)


def test_a_size_that_only_an_output_has():
    with pytest.raises(ValueError, match="'A' needs the size 'M', which no input gives"):
        tegula.compile(add(), [0, 2], target="cpu")(torch.zeros(8))
