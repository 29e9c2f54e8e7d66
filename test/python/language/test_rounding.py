"""Every target and the simulator round alike, fused multiply-adds included."""

import decimal
import re
from fractions import Fraction

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal

N = 128
FAST = {tegula.PassConfigKey.TL_ENABLE_FAST_MATH: True}


def elementwise(formula, dtype="float32", result=None):
    @T.prim_func
    def main(X: T.Tensor((3, N), dtype), Y: T.Tensor(N, result or dtype)):
        with T.Kernel(1):
            for i in T.Parallel(N):
                Y[i] = formula(X[0, i], X[1, i], X[2, i])

    return main


def fused(a, b, c):
    """Float32 is not rounded twice here, as the tests' sums cancel and so fit a float64."""
    rows = zip(*(map(Fraction, x.tolist()) for x in (a, b, c)), strict=True)
    return torch.tensor([float(x * y + z) for x, y, z in rows], dtype=torch.float64).to(a.dtype)


def cancelling(dtype, sign):
    """Two factors, and a term that leaves only the error of their product if it is fused."""
    a, b = torch.randn(2, N, dtype=torch.float64).to(getattr(torch, dtype))
    return torch.stack([a, b, sign * (a * b)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_is_fused_into_the_sum_that_uses_it(target, dtype):
    if target.is_shader:
        pytest.skip("WebGPU lets a device round the product")
    x = cancelling(dtype, -1)
    expected = fused(*x)
    assert expected.count_nonzero() > N // 2
    assert_equal(target.compile(elementwise(lambda a, b, c: c + a * b, dtype), 1)(x), expected)


UNFUSED = {
    "difference": (lambda a, b, c: a * b - c, "float32", 1),
    "negated term": (lambda a, b, c: a * b + -c, "float32", 1),
    "negated factor": (lambda a, b, c: -a * b + c, "float32", 1),
    "other use": (lambda a, b, c: (a * b + c) * T.max(a * b, 1), "float32", -1),
    "halves": (lambda a, b, c: a * b + c, "float16", -1),
}


@pytest.mark.parametrize(("formula", "dtype", "sign"), UNFUSED.values(), ids=UNFUSED)
def test_other_products_are_rounded_and_cancel_exactly(target, formula, dtype, sign):
    y = target.compile(elementwise(formula, dtype), 1)(cancelling(dtype, sign))
    assert_equal(y, torch.zeros(N))


def test_fast_math_fuses_differences_too(target):
    if target.is_shader:
        pytest.skip("WebGPU lets a device round the product")
    x = cancelling("float32", 1)
    for formula, sign in ((lambda a, b, c: a * b - c, 1), (lambda a, b, c: c - a * b, -1)):
        y = target.compile(elementwise(formula), 1, pass_configs=FAST)(x)
        assert_equal(y, sign * fused(x[0], x[1], -x[2]))


def test_a_product_that_passes_through_a_fragment_is_rounded(target):
    @T.prim_func
    def main(X: T.Tensor((3, N), "float32"), Y: T.Tensor(N, "float32")):
        with T.Kernel(1):
            products = T.alloc_fragment(N, "float32")
            for i in T.Parallel(N):
                products[i] = X[0, i] * X[1, i]
            for i in T.Parallel(N):
                Y[i] = products[i] + X[2, i]

    assert_equal(target.compile(main, 1)(cancelling("float32", -1)), torch.zeros(N))


@pytest.mark.parametrize("form", ["both scaled", "scaled maximum", "negated maximum"])
def test_the_largest_score_of_a_softmax_cancels_against_itself(target, form):
    @T.prim_func
    def weights(S: T.Tensor((8, 64), "float32"), W: T.Tensor((8, 64), "float32")):
        with T.Kernel(1):
            scores, peak = T.alloc_fragment((8, 64), "float32"), T.alloc_fragment(8, "float32")
            T.copy(S, scores)
            T.reduce_max(scores, peak, dim=1)
            if form != "both scaled":
                for i in T.Parallel(8):
                    peak[i] *= 0.3 if form == "scaled maximum" else -0.3
            for i, j in T.Parallel(8, 64):
                if form == "both scaled":
                    W[i, j] = T.exp2(scores[i, j] * 0.3 - peak[i] * 0.3)
                elif form == "scaled maximum":
                    W[i, j] = T.exp(scores[i, j] * 0.3 - peak[i])
                else:
                    W[i, j] = T.exp2(scores[i, j] * 0.3 + peak[i])

    s = (torch.randperm(512).view(8, 64) + torch.rand(8, 64) / 2) * 1e9
    assert_equal(target.compile(weights, 1)(s), s == s.amax(1, keepdim=True))


@pytest.mark.parametrize("options", [None, FAST], ids=["exact", "fast"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_assembler_is_left_nothing_that_it_may_fuse(dtype, options):
    func = elementwise(lambda a, b, c: (a * b - c) * T.exp(a * b + c) + T.max(a * b, c), dtype)
    ptx = tegula.compile(func, target="sm_90a", pass_configs=options).asm["ptx"]
    opcodes = re.findall(r"\b(?:add|sub|mul|mad)\.[\w.]*f\d\d\b", ptx)
    assert opcodes
    assert all(".rn" in opcode for opcode in opcodes)


def test_integers_become_bfloat16_as_in_torch(target):
    x = torch.randint(-(2**31), 2**31, (3, N), dtype=torch.int32)
    # Just past a tie, by less than float32 can hold.
    x[0, :2] = torch.tensor([1, -1]) * (2**30 + 2**22 + 1)
    y = target.compile(elementwise(lambda a, b, c: a, "int32", "bfloat16"), 1)(x)
    assert_equal(y, x[0].float().bfloat16())


@pytest.mark.parametrize("gpu_target", ["sm_80", "sm_90a"], indirect=True)
@pytest.mark.parametrize(
    ("formula", "a", "b", "expected"),
    [
        (lambda a, b, c: T.exp2(a), -130, 0, 0),
        (lambda a, b, c: T.exp(a), -90, 0, 0),
        (lambda a, b, c: T.log(a), 1e-40, 0, -torch.inf),
        (lambda a, b, c: T.rsqrt(a), 1e-40, 0, torch.inf),
        (lambda a, b, c: a**b, -2, 2, torch.nan),
        (lambda a, b, c: a / b, 2e38, 2e38, 0),
    ],
    ids=["exp2", "exp", "log", "rsqrt", "pow", "divide"],
)
def test_fast_math_has_the_same_edges_in_the_simulator(gpu_target, formula, a, b, expected):
    x = torch.tensor([[a], [b], [0.0]]).repeat(1, N)
    y = gpu_target.compile(elementwise(formula), 1, pass_configs=FAST)(x)
    assert_equal(y, torch.full((N,), expected))


@pytest.mark.parametrize("gpu_target", ["sm_80", "sm_90a"], indirect=True)
def test_an_atomic_sum_in_global_memory_flushes_subnormals(gpu_target):
    @T.prim_func
    def main(X: T.Tensor(N, "float32"), Y: T.Tensor(N, "float32"), Old: T.Tensor(N, "float32")):
        with T.Kernel(1):
            for i in T.Parallel(N):
                Old[i] = T.atomic_add(Y[i], X[i], return_prev=True)

    y = torch.zeros(N)
    gpu_target.compile(main, 2)(torch.full((N,), 1e-40), y)
    assert_equal(y, torch.zeros(N))


@pytest.mark.parametrize("gpu_target", ["sm_90a"], indirect=True)
@pytest.mark.parametrize(("dtype", "start"), [("float16", 2**24), ("float8_e4m3fn", 2**14)])
def test_hopper_cuts_off_the_low_bits_of_a_sum(gpu_target, dtype, start):
    @T.prim_func
    def main(A: T.Tensor((64, 32), dtype), B: T.Tensor((64, 32), dtype), C: T.Tensor((64, 64))):
        with T.Kernel(1):
            a, b = T.alloc_shared((64, 32), dtype), T.alloc_shared((64, 32), dtype)
            sums = T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.fill(sums, start)
            T.gemm(a, b, sums, transpose_B=True)
            T.copy(sums, C)

    a, b = torch.zeros(2, 64, 32)
    a[:, 0], b[:, 0] = 1, 3.5
    c = gpu_target.compile(main, 2)(*(x.to(getattr(torch, dtype)) for x in (a, b)))
    assert_equal(c, torch.full((64, 64), start + 2))


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_ties_can_go_away_from_zero(target, kind):
    @T.prim_func
    def main(X: T.Tensor(400, kind), Y: T.Tensor(400, kind)):
        with T.Kernel(1):
            for i in T.Parallel(400):
                Y[i] = T.round(X[i], "ties-away-from-zero")

    ties = (torch.arange(-50, 50) + 0.5).to(kind)
    beside = [torch.nextafter(ties, ties * factor) for factor in (0, 2)]
    x = torch.cat([ties, *beside, (torch.randn(100) * 3000).to(kind)])
    x[-1] = 2 / torch.finfo(kind).eps - 1
    nearest = [
        decimal.Decimal(each).to_integral_value(decimal.ROUND_HALF_UP) for each in x.tolist()
    ]
    assert target.compile(main, -1)(x).tolist() == list(map(float, nearest))
