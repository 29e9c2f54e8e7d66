import functools

import pytest
import torch
from torch.nn import functional

from ops.harness import assert_within, kernels_of, launches_of, run
from ops.products import EPS, pretend_one_processor, random, sum_error
from support import Target, assert_equal, has_remark
from tegula import ops
from tegula.ops import _matmul

FP8 = torch.float8_e4m3fn
CPU, HOPPER = Target("cpu"), Target("sm_90a")


def check(target, a, b, **options):
    actual = run(target, ops.matmul, a, b, **options)
    magnitudes = a.double().abs() @ b.double().abs()
    error = sum_error(magnitudes, a.shape[-1], a.dtype)
    if options.get("precision") == "high" and a.dtype == torch.float32:
        error += magnitudes * 2 * 2.0**-10
    assert actual.is_contiguous()
    assert_within(actual, a.double() @ b.double(), error)
    return actual


@pytest.mark.parametrize(
    "dtype, precision",
    [
        (torch.bfloat16, "highest"),
        (torch.float32, "highest"),
        (torch.float32, "high"),
        (torch.float64, "highest"),
    ],
)
def test_ragged_sizes(target, dtype, precision):
    a, b = random(67, 69, dtype=dtype), random(35, 69, dtype=dtype).T
    assert check(target, a, b, precision=precision).dtype == dtype


@pytest.mark.parametrize(
    "target, rows, columns",
    [
        (Target("sm_80"), 70, 70),
        (HOPPER, 70, 40),
        (HOPPER, 130, 40),
        (HOPPER, 70, 70),
        (HOPPER, 70, 130),
    ],
)
def test_large_tiles(target, monkeypatch, rows, columns):
    pretend_one_processor(monkeypatch, _matmul)
    check(target, random(rows, 72), random(72, columns))


def test_more_rows_than_a_raster_group():
    check(CPU, random(2, 64 * 19 + 3, 8), random(2, 8, 130))


def test_views(target):
    check(target, random(48, 24).T, random(48, 64)[:, 8:48])
    check(target, random(24, 99)[:, 1::2], random(1, 40).expand(49, 40))


def test_aligned_views_are_not_copied():
    a, b = random(48, 24)[:, :21].T, random(40, 64)[:, 8:56].T
    ((_, *seen),) = launches_of("sm_90a", ops.matmul, a, b)
    assert [operand.data_ptr() for operand in seen[:2]] == [a.data_ptr(), b.data_ptr()]


@pytest.mark.parametrize(
    "left, right",
    [
        ((9,), (9,)),
        ((9,), (2, 9, 5)),
        ((2, 3, 9), (9,)),
        ((2, 3, 9), (9, 5)),
        ((2, 1, 3, 9), (2, 9, 5)),
        ((0, 9), (9, 5)),
        ((3, 9), (0, 9, 5)),
    ],
)
def test_shapes_of_torch(left, right):
    check(CPU, random(*left), random(*right))


def test_no_terms(target):
    check(target, random(3, 0), random(0, 5))


@pytest.mark.parametrize(
    "activation, reference",
    [
        ("relu", functional.relu),
        ("gelu", functional.gelu),
        ("gelu_tanh", functools.partial(functional.gelu, approximate="tanh")),
        ("silu", functional.silu),
    ],
)
@pytest.mark.parametrize("target, dtype", [(HOPPER, torch.float16), (CPU, torch.float64)])
def test_bias_and_activation(target, activation, reference, dtype):
    wide = torch.promote_types(dtype, torch.float32)
    a, b, bias = random(19, 8, dtype=dtype), random(8, 21, dtype=dtype), random(21, dtype=wide)
    actual = run(target, ops.matmul, a, b, bias=bias, activation=activation, out_dtype=wide)
    magnitudes = a.double().abs() @ b.double().abs() + bias.abs()
    # No slope exceeds 1.2, and evaluating the function takes fewer than eight roundings.
    error = sum_error(magnitudes, 1.2 * 9 + 8, dtype)
    assert_within(actual, reference(a.double() @ b.double() + bias), error)


@pytest.mark.parametrize("dtype, precision", [(FP8, "highest"), (torch.float8_e5m2, "high")])
def test_fp8_with_one_scale_each(gpu_target, dtype, precision):
    a, b = random(33, 150, dtype=dtype), random(21, 150, dtype=dtype).T
    scale_a, scale_b = torch.rand(()), torch.rand(1, 1)
    actual = run(
        gpu_target, ops.matmul, a, b, scale_a=scale_a, scale_b=scale_b, precision=precision
    )
    exact = a.double() @ b.double() * scale_a.double() * scale_b.double()
    assert actual.dtype == torch.bfloat16
    assert_within(actual, exact, EPS * exact.abs())


@pytest.mark.parametrize("dtype", [FP8, torch.int8])
def test_scales_for_rows_and_columns(target, dtype):
    a, b = random(2, 13, 50, dtype=dtype), random(2, 50, 21, dtype=dtype)
    scale_a, scale_b = torch.rand(2, 13, 1), torch.rand(1, 21)
    actual = run(
        target, ops.matmul, a, b, scale_a=scale_a, scale_b=scale_b, out_dtype=torch.float32
    )
    exact = a.double() @ b.double() * scale_a * scale_b
    assert_within(actual, exact, EPS * exact.abs())


def test_int8_is_exact(target):
    a, b = random(33, 150, dtype=torch.int8), random(21, 150, dtype=torch.int8).T
    bias = torch.randint(-(2**30), 2**30, (21,), dtype=torch.int32)
    actual = run(target, ops.matmul, a, b, bias=bias, activation="relu")
    assert actual.dtype == torch.int32
    assert_equal(actual, (a.long() @ b.long() + bias).relu())


@pytest.mark.parametrize("dtype", [torch.float16, torch.int8])
def test_split_k(target, dtype):
    a, b = random(9, 200, dtype=dtype), random(21, 200, dtype=dtype).T
    bias = torch.randn(21)
    options = {"bias": bias, "activation": "relu", "out_dtype": torch.float32, "split_k": 3}
    actual = run(target, ops.matmul, a, b, **options)
    error = sum_error(a.double().abs() @ b.double().abs() + bias.abs(), 201)
    assert_within(actual, (a.double() @ b.double() + bias).relu(), error)


def test_new_sizes_do_not_compile():
    sizes = [(1, 5, 64, 64), (3, 17, 40, 99), (2, 50, 33, 1000)]
    calls = [(random(batch, m, k), random(batch, k, n)) for batch, m, n, k in sizes]
    assert len({k for call in calls for k in kernels_of("sm_90a", ops.matmul, *call)}) == 1


def test_hopper_uses_its_engines():
    a = torch.empty(4096, 4096, dtype=torch.bfloat16)
    (kernel,) = kernels_of("sm_90a", ops.matmul, a, a.T)
    assert has_remark(kernel, "gemm", m=128, n=256, k=64, instruction="wgmma")
    assert not has_remark(kernel, "transfer", not_tma=...)


@pytest.mark.parametrize(
    "changes, error, message",
    [
        ({"b": random(5, 3)}, ValueError, r"'a' of shape \[2, 4\] by 'b' of \[5, 3\]"),
        ({"a": random(2, 2, 4), "b": random(3, 4, 3)}, ValueError, "cannot multiply"),
        ({"a": random()}, ValueError, "cannot multiply"),
        ({"b": torch.ones(4, 3)}, TypeError, "'b' must be float16, not torch.float32"),
        ({"b": None}, TypeError, "'b' must be a torch tensor, not NoneType"),
        ({"b": random(4, 3).to("meta")}, ValueError, "'b' is on meta, and 'a' on cpu"),
        ({"b": random(4, 3).to_sparse()}, TypeError, "to_dense"),
        ({"bias": random(4)}, ValueError, r"'bias' must have the shape \[3\]"),
        ({"scale_a": torch.ones(2)}, ValueError, r"'scale_a' must have the shape \[2, 1\]"),
        ({"activation": "tanh"}, ValueError, "'activation' must be one of"),
        ({"out_dtype": torch.int32}, TypeError, "'out_dtype' must be float16 or"),
        ({"split_k": 0}, ValueError, "'split_k' must be at least 1"),
        ({"precision": "low"}, ValueError, "'precision' must be 'highest' or 'high'"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        ops.matmul(**{"a": random(2, 4), "b": random(4, 3), **changes})
