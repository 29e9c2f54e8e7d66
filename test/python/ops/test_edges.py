"""Sizes of one, broadcast operands, options at their limits, and deterministic mode."""

import re

import numpy as np
import pytest
import torch
from torch.nn import functional

from ops import test_attention as attention
from ops import test_conv as conv
from ops import test_grouped as grouped
from ops import test_latent_attention as latent
from ops import test_linear_attention as linear
from ops import test_matmul as matmul
from ops import test_mhc as mhc
from ops import test_quantized as quantized
from ops.harness import kernels_of, launches_of, run
from ops.products import random
from support import Target, assert_equal, integers, needs_gpu, run_script
from tegula import ops
from tegula.ops import _index_checks
from tegula.ops._replay import Replayer

CPU, HOPPER = Target("cpu"), Target("sm_90a")
on_two_targets = pytest.mark.parametrize("target", [CPU, HOPPER], ids=lambda x: x.name)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def check_attention(target, q, k, v, causal=False):
    given = attention.random_gradients(q, v)
    results = run(target, attention.with_gradients, ops.attention, *given, q, k, v, causal)
    attention.check_backward(results, attention.reference(q, k, v, causal), *given)


@on_two_targets
def test_attention_of_width_one(target):
    check_attention(target, *attention.operands(1, 2, 1, 9, 11, 1), causal=True)
    linear.check(target, *linear.operands(1, 2, 1, 9, 1, 1))


@on_two_targets
@pytest.mark.parametrize("width, value_width, page_size", [(33, 32, 64), (1, 1, 64), (40, 1, 3)])
def test_latents_with_a_part_of_width_one(target, width, value_width, page_size):
    arguments, tokens, is_used = latent.paged([7], 1, page_size, width)
    results = run(target, ops.mla_decode, *arguments, value_width=value_width, return_lse=True)
    latent.check(results, arguments[0], tokens, is_used, value_width)


@on_two_targets
def test_products_of_width_one(target):
    grouped.check(target, random(5, 1), random(2, 1, 1), [2, 5])
    conv.check(target, random(1, 1, 1, 1), random(1, 1, 1, 1), random(1))
    quantized.check_blockwise(target, (1,), 1, 1)
    quantized.check_int4(target, *quantized.int4_arguments((1,), 1, 1, 1), None, 1)
    mhc.check_pre(target, mhc.pre_arguments((1,), 1, 1))


def assert_read_in_place(operands, op, *args, **kwargs):
    launched = [x for _, *rest in launches_of("sm_90a", op, *args, **kwargs) for x in rest]
    assert {x.data_ptr() for x in operands} <= {
        x.data_ptr() for x in launched if torch.is_tensor(x)
    }


@on_two_targets
def test_attention_reads_broadcast_operands_in_place(target):
    q, k, v = random(2, 1, 5, 32), random(1, 2, 7, 32), random(1, 1, 7, 32)
    q, k, v = (x.expand(2, 2, -1, -1) for x in (q, k, v))
    assert_read_in_place((q, k, v), ops.attention, q, k, v)
    check_attention(target, q, k, v)
    q, log_decay = q[:, :, :1].expand(k.shape), -torch.rand(2, 2, 7)
    assert_read_in_place((k, v), ops.linear_attention, q, k, v, log_decay)
    linear.check(target, q, k, v, log_decay, torch.randn(2, 32, 32).expand(2, -1, -1, -1))


@pytest.mark.parametrize(
    "left, right",
    [((), (3,)), ((2, 1), (3,)), ((2, 1, 3), (1, 2, 1)), ((2, 1, 1, 3), (2, 2, 1))],
    ids=str,
)
@on_two_targets
def test_matmul_reads_broadcast_operands_in_place(target, left, right):
    a, b = random(*left, 3, 8), random(*right, 16, 8).mT
    assert_read_in_place((a, b), ops.matmul, a, b)
    matmul.check(target, a, b)


def test_other_broadcast_operands():
    matmul.check(CPU, random(2, 1, 2, 1, 3, 8), random(1, 3, 1, 2, 8, 8))
    a, b, x = random(4, 8).expand(3, 4, 8), random(8, 8).expand(2, 8, 8), random(40).expand(3, 40)
    assert_read_in_place([a], ops.matmul, a, b[0])
    matmul.check(CPU, a, b[0])
    assert_read_in_place([b], ops.grouped_matmul, a[0], b, ints(1, 4))
    grouped.check(HOPPER, a[0], b, [1, 4])
    assert_read_in_place([x], ops.topk, x, 3)
    assert_equal(ops.topk(x, 3).values, x.topk(3).values)


@pytest.mark.parametrize("split_k", [3, 10**9, 2**31, 2**32 + 1, 2**70])
def test_no_more_splits_than_steps(split_k):
    a, b = integers(4, 200), integers(200, 4)
    assert_equal(ops.matmul(a, b, split_k=split_k), a @ b)


@on_two_targets
def test_the_steps_of_a_convolution_do_not_wrap(target):
    x, w = integers(1, 8, 3, 3, dtype=torch.float16), integers(8, 8, 1, 1, dtype=torch.float16)
    actual = run(target, ops.conv2d, x, w, stride=2**32 + 1, dilation=2**32)
    assert_equal(actual, functional.conv2d(x.float(), w.float(), stride=3))
    with pytest.raises(ValueError, match="a 'padding' of 2147483648 takes the image past"):
        run(target, ops.conv2d, x, w, stride=2**31, padding=2**31)


BAD_OFFSETS = [(0, 2**31 - 1, -2, 5), (-1, 2, 3, 4), (0, 3, 2, 4), (0, 1, 2, 11)]


@pytest.mark.parametrize("offsets", BAD_OFFSETS, ids=str)
def test_wrong_offsets_are_refused_on_the_cpu_and_by_a_gpus_kernel(offsets):
    x, good, bad = random(10, 1, 16), ints(0, 0, 4, 10), ints(*offsets)
    with pytest.raises(ValueError, match="'q_offsets' must lie between 0 and 10, and never"):
        ops.packed_attention(x, x, x, bad, good)
    check = _index_checks.assert_offsets("sm_90a", ("first", "second")).simulate
    check(good, good, 10, 10)
    for message, pair in (("first", (bad, good)), ("second", (good, bad))):
        with pytest.raises(RuntimeError, match=message):
            check(*pair, 10, 10)


def test_a_gpus_kernel_checks_pages():
    check, table = _index_checks.assert_pages("sm_90a", "op").simulate, ints(0, 9, 2, 1)
    check(table, ints(4, 8), 2, 3, 4)
    for lengths, message in (((4, 9), "'lengths'"), ((-1, 8), "'lengths'"), ((5, 8), "outside")):
        with pytest.raises(RuntimeError, match=message):
            check(table, ints(*lengths), 2, 3, 4)


@needs_gpu
def test_wrong_offsets_stop_a_gpu(tmp_path):
    result = run_script(
        tmp_path,
        "import torch\n"
        "from tegula import ops\n"
        "a, b = torch.ones(4, 8).cuda(), torch.ones(2, 8, 8).cuda()\n"
        "print(ops.grouped_matmul(a, b, torch.tensor([3, 2]).int().cuda()).cpu())\n",
    )
    assert result.returncode and "'offsets' must lie between" in result.stdout + result.stderr


def test_pages_may_hold_more_than_32_bits_of_tokens():
    q, cache = random(1, 2, 32), random(1, 2**16, 32)
    table = torch.zeros(1, 2**16, dtype=torch.int32)
    results = ops.mla_decode(q, cache, table, ints(9), value_width=32, return_lse=True)
    latent.check(results, q, cache[:, :9], torch.ones(1, 9, dtype=torch.bool), 32)


def test_options_may_be_numpys_numbers():
    x, w, two = random(1, 4, 8, 8), random(4, 2, 2, 2), np.int64(2)
    for op, args, options in [
        (ops.topk, (x,), {"k": two, "dim": np.int8(1), "largest": np.False_}),
        (ops.softmax, (x,), {"dim": two}),
        (ops.layer_norm, (x,), {"normalized_shape": (np.int32(8),), "eps": np.float32(0.5)}),
        (ops.rms_norm, (x,), {"normalized_shape": np.array([8, 8])}),
        (ops.matmul, (x, x), {"split_k": two}),
        (ops.conv2d, (x, w), {"stride": (two, 1), "padding": two, "groups": two}),
        (ops.attention, (x, x, x), {"causal": np.True_, "scale": np.float16(0.5)}),
    ]:
        plain = {name: np.array(value).tolist() for name, value in options.items()}
        torch.testing.assert_close(op(*args, **options), op(*args, **plain), rtol=0, atol=0)
    y = ops.layer_norm(x.requires_grad_(), np.int64(8))
    assert torch.autograd.grad(y, x, y.detach())[0].shape == x.shape


@on_two_targets
def test_deterministic_attention(target, determinism):
    determinism(True)
    check_attention(target, *attention.operands(1, 2, 1, 70, 140, 32), causal=True)
    attention.check_packed(target, [1, 71, 74, 79], [2, 23, 30, 161], causal=True, poisoned=1)


def test_deterministic_mode_adds_no_floats_atomically(determinism):
    q, k, v = attention.operands(1, 2, 1, 64, 64, 64, dtype=torch.bfloat16)
    a = random(8, 1024)

    def count_adding():
        kernels = attention.launched("sm_90a", q, k, v)
        kernels += kernels_of("sm_90a", ops.matmul, a, a.T, split_k=4)
        adds = re.compile(r"\b(red|atom)\.\S*f(16|32|64)|\bcp\.reduce\.")
        return sum(bool(adds.search(x.asm["ptx"])) for x in kernels)

    assert count_adding() == 1
    determinism(True)
    assert count_adding() == 0


def test_a_recorded_call_is_not_replayed_in_deterministic_mode(determinism):
    calls = []

    def function(x):
        calls.append(torch.are_deterministic_algorithms_enabled())
        return x.new_zeros(4)

    replayer, x = Replayer(function), torch.empty(4)
    for mode in (False, False, False, True):
        determinism(mode)
        replayer((x,), {})
    assert calls == [False, False, True]
