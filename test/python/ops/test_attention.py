import itertools
import re
from pathlib import Path

import pytest
import torch

from ops.harness import assert_within, kernels_of, run
from ops.softmax_reference import Attention
from support import Target, can_launch, has_remark
from tegula import ops

HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32


def operands(batch, heads, k_heads, queries, keys, width, value_width=None, dtype=HALF):
    value_width = value_width or width
    shapes = [(heads, queries, width), (k_heads, keys, width), (k_heads, keys, value_width)]
    return [torch.randn(batch, *shape).to(dtype) for shape in shapes]


def reference(q, k, v, causal, scale=None):
    """For [..., heads, length, width]."""
    queries, keys = q.shape[-2], k.shape[-2]
    is_seen = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries if causal else keys)
    k, v = (x.repeat_interleave(q.shape[-3] // k.shape[-3], -3) for x in (k, v))
    return Attention(q, k, v, is_seen, scale)


def check_forward(results, exact):
    assert_within(results[0], *exact.out)
    assert_within(results[1], *exact.lse)


def with_gradients(op, d_out, d_lse, q, k, v, *args, **options):
    inputs = [x.detach().requires_grad_() for x in (q, k, v)]
    out, lse = op(*inputs, *args, return_lse=True, **options)
    return out.detach(), lse.detach(), *torch.autograd.grad((out, lse), inputs, (d_out, d_lse))


def check_backward(results, exact, d_out, d_lse):
    check_forward(results, exact)
    for actual, pair in zip(results[2:], exact.gradients(d_out, d_lse), strict=True):
        assert_within(actual, *(x.unflatten(-3, (actual.shape[-3], -1)).sum(-3) for x in pair))


def random_gradients(q, v):
    return torch.randn(*q.shape[:-1], v.shape[-1]).to(q.dtype), torch.randn(q.shape[:-1])


def test_the_reference_agrees_with_torch():
    q, k, v = (x.double().requires_grad_() for x in operands(1, 2, 2, 9, 9, 8))
    d_out, d_lse = random_gradients(q, v)
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    lse = (q @ k.mT / 8**0.5 + torch.full((9, 9), -torch.inf).triu(1)).logsumexp(-1)
    gradients = torch.autograd.grad((out, lse), (q, k, v), (d_out, d_lse.double()))
    check_backward((out, lse, *gradients), reference(q, k, v, causal=True), d_out, d_lse)


@pytest.mark.parametrize(
    ("sizes", "dtype", "causal"),
    [
        ((1, 2, 1, 131, 270, 128), BRAIN, True),
        ((2, 1, 1, 5, 130, 64), HALF, False),
        ((1, 1, 1, 200, 37, 80), HALF, True),
        ((1, 1, 1, 33, 140, 192, 128), BRAIN, False),
        ((1, 1, 1, 40, 70, 256), HALF, True),
        ((1, 1, 1, 35, 41, 20, 3), SINGLE, True),
    ],
    ids=str,
)
def test_forward(target, sizes, dtype, causal):
    q, k, v = operands(*sizes, dtype=dtype)
    results = run(target, ops.attention, q, k, v, causal, return_lse=True)
    check_forward(results, reference(q, k, v, causal))


@pytest.mark.parametrize(
    ("sizes", "dtype", "causal"),
    [
        ((1, 2, 1, 70, 135, 128), BRAIN, True),
        ((1, 1, 1, 100, 37, 80), HALF, True),
        ((1, 1, 1, 33, 70, 192, 128), BRAIN, False),
        ((1, 1, 1, 19, 35, 20, 3), SINGLE, True),
    ],
    ids=str,
)
def test_backward(target, sizes, dtype, causal):
    q, k, v = operands(*sizes, dtype=dtype)
    gradients = random_gradients(q, v)
    results = run(target, with_gradients, ops.attention, *gradients, q, k, v, causal)
    check_backward(results, reference(q, k, v, causal), *gradients)


@pytest.mark.parametrize("causal", [False, True])
def test_every_block_finds_its_own_head_and_tile(causal):
    q, k, v = operands(3, 6, 3, 150, 140, 16, dtype=SINGLE)
    gradients = random_gradients(q, v)
    results = with_gradients(ops.attention, *gradients, q, k, v, causal, scale=0.7)
    check_backward(results, reference(q, k, v, causal, 0.7), *gradients)


def check_packed(target, q_offsets, k_offsets, causal, poisoned):
    """NaN fills the sequence `poisoned` and all that lies outside the sequences."""
    q, k, v = (
        x[0].transpose(0, 1).contiguous()
        for x in operands(1, 2, 1, q_offsets[-1] + 2, k_offsets[-1] + 3, 64)
    )
    d_out, d_lse = random_gradients(q, v)
    for tensors, offsets in (((q, d_out, d_lse), q_offsets), ((k, v), k_offsets)):
        for x in tensors:
            x[: offsets[0]] = x[offsets[-1] :] = torch.nan
            x[offsets[poisoned] : offsets[poisoned + 1]] = torch.nan
    offsets = [torch.tensor(x, dtype=torch.int32) for x in (q_offsets, k_offsets)]
    arguments = d_out, d_lse, q, k, v, *offsets, causal
    results = run(target, with_gradients, ops.packed_attention, *arguments)

    spans = zip(itertools.pairwise(q_offsets), itertools.pairwise(k_offsets), strict=True)
    for sequence, (queries, keys) in enumerate(spans):
        if sequence != poisoned:
            of_q = [x[slice(*queries)].transpose(0, 1) for x in (q, d_out, d_lse, *results[:3])]
            of_k = [x[slice(*keys)].transpose(0, 1) for x in (k, v, *results[3:])]
            exact = reference(of_q[0], *of_k[:2], causal)
            check_backward((*of_q[3:], *of_k[2:]), exact, *of_q[1:3])
    nothing = [0, -torch.inf, 0, 0, 0]
    for x, value, offsets in zip(results, nothing, [q_offsets] * 3 + [k_offsets] * 2, strict=True):
        assert (x[: offsets[0]] == value).all() and (x[offsets[-1] :] == value).all()


def test_packed_sequences_do_not_leak(target):
    check_packed(target, [1, 71, 74, 79], [2, 23, 30, 161], causal=True, poisoned=1)


@pytest.mark.parametrize("causal", [False, True])
def test_packed_sequences_of_awkward_lengths(causal):
    # The simulator would be slow with this many blocks.
    target = Target("sm_90a" if can_launch("sm_90a") else "cpu")
    q_offsets = [130, 130, 192, 256, 257, 300, 300, 500, 510]
    check_packed(target, q_offsets, [70, 75, 75, 203, 204, 260, 260, 400, 600], causal, poisoned=4)


def test_views(target):
    fused = torch.randn(1, 20, 3, 2, 64).half()
    q, k, v = fused.permute(2, 0, 3, 1, 4)
    k = k[:, :1].expand_as(q)
    v = v.mT.contiguous().mT
    out = run(target, ops.attention, q, k, v)
    assert_within(out, *reference(q, k, v, causal=False).out)
    assert out.transpose(1, 2).is_contiguous()


def test_scores_far_apart_do_not_overflow(target):
    q, k, v = operands(1, 1, 1, 20, 200, 64)
    results = run(target, ops.attention, q, k, v, scale=30, return_lse=True)
    check_forward(results, reference(q, k, v, False, scale=30))


def test_the_gradient_of_a_sum():
    q, k, v = operands(1, 2, 1, 10, 12, 16, dtype=SINGLE)
    ops.attention(q.requires_grad_(), k, v).sum().backward()
    exact = reference(q.detach(), k, v, causal=False)
    assert_within(q.grad, *exact.gradients(torch.ones(q.shape), torch.zeros(q.shape[:3]))[0])


@pytest.mark.parametrize(
    "sizes", [(0, 2, 1, 5, 5), (1, 0, 0, 5, 5), (1, 2, 1, 0, 5), (1, 2, 1, 5, 0)]
)
def test_empty(target, sizes):
    q, k, v = operands(*sizes, 64)
    out, lse, *gradients = run(
        target, with_gradients, ops.attention, *random_gradients(q, v), q, k, v
    )
    assert (lse == -torch.inf).all()
    for actual, like in zip([out, *gradients], [q, q, k, v], strict=True):
        assert torch.equal(actual, torch.zeros_like(like))


def launched(chip, q, k, v):
    return kernels_of(chip, with_gradients, ops.attention, *random_gradients(q, v), q, k, v, True)


def test_new_sizes_need_no_new_kernels():
    first = launched("sm_90a", *operands(1, 2, 1, 64, 64, 128, dtype=BRAIN))
    assert launched("sm_90a", *operands(3, 6, 3, 1, 333, 128, dtype=BRAIN)) == first


def test_hopper_keeps_the_scores_in_registers():
    forward, _, backward, _ = launched("sm_90a", *operands(1, 2, 1, 64, 64, 128, dtype=BRAIN))
    for kernel in forward, backward:
        assert has_remark(kernel, "warp-specialized") and has_remark(kernel, "pipelined", stages=2)
        assert not has_remark(kernel, "through-shared-memory")
        assert not has_remark(kernel, "reduction-across-warps")
        assert not has_remark(kernel, "gemm", not_wgmma=...)
        # This is a note of ptxas.
        assert "serializ" not in kernel.explain()
    assert not has_remark(forward, "transfer", not_tma=...)
    assert " 0 bytes spilled" in forward.explain()


@pytest.mark.parametrize(("width", "dtype"), [(128, HALF), (256, HALF), (256, SINGLE)], ids=str)
def test_the_widest_tiles_fit_the_smallest_chip(width, dtype):
    assert len(launched("sm_89", *operands(1, 1, 1, 1, 1, width, dtype=dtype))) == 4


def test_the_examples_in_the_manual():
    page = (Path(__file__).parents[3] / "docs/attention.md").read_text(encoding="utf-8")
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    assert names["state"].shape == (1, 4, 32, 16)


def test_bad_arguments():
    q, k, v = operands(1, 4, 2, 5, 6, 16)
    for arguments, options, error, message in [
        ((q[0], k, v), {}, ValueError, r"'q' must have the shape \[batch, heads"),
        ((q, k[..., :8], v), {}, ValueError, r"'k' must have the shape \[1, key heads, keys, 16\]"),
        ((q, k, v[:, :, :5]), {}, ValueError, "'v' must have the shape"),
        ((q[:, :3], k, v), {}, ValueError, "3 heads of 'q' are no multiple of the 2"),
        ((q, None, v), {}, TypeError, "'k' must be a torch tensor"),
        ((q, k.float(), v), {}, TypeError, "'k' must be float16"),
        ((q.double(), k, v), {}, TypeError, "'q' must be float16 or"),
        ((q, k, v.repeat(1, 1, 1, 17)), {}, ValueError, "'v' must be 1 to 256 wide"),
        ((q, k, v, torch.ones(5, 6)), {}, TypeError, "'causal' must be a bool"),
        ((q, k, v), {"scale": -1}, ValueError, "'scale' must be a positive"),
    ]:
        with pytest.raises(error, match=message):
            ops.attention(*arguments, **options)


def test_bad_offsets():
    x, good = torch.randn(6, 1, 16), torch.tensor([0, 2, 6], dtype=torch.int32)
    for offsets, error, message in [
        (good.long(), TypeError, "must be int32"),
        (good[:2], ValueError, r"must have the shape \[3\]"),
        (good.flip(0), ValueError, "never decrease"),
        (good + 1, ValueError, "between 0 and 6"),
    ]:
        with pytest.raises(error, match=f"'k_offsets'.*{message}"):
            ops.packed_attention(x, x, x, good, offsets)


E4M3 = torch.float8_e4m3fn


@pytest.mark.parametrize(
    ("sizes", "causal", "scale"),
    [
        ((1, 2, 1, 131, 401, 128), True, None),
        ((2, 1, 1, 5, 37, 40, 24), False, None),
        ((1, 1, 1, 70, 20, 64, 192), True, None),
        ((1, 1, 1, 9, 300, 32), False, 2.0**21),
    ],
    ids=str,
)
def test_fp8(target, sizes, causal, scale):
    q, k, v = operands(*sizes, dtype=E4M3)
    results = run(target, ops.attention, q, k, v, causal, scale=scale, return_lse=True)
    assert results[0].dtype == BRAIN
    check_forward(results, reference(q, k, v, causal, scale))


def test_fp8_sums_many_equal_weights_without_a_drift(target):
    q, v = torch.zeros(1, 1, 1, 32).to(E4M3), (1 + torch.rand(1, 1, 8192, 16)).to(E4M3)
    out = run(target, ops.attention, q, q.expand(1, 1, 8192, 32), v)
    exact = v.double().mean(2, keepdim=True)
    # Weights of one are exact, which leaves the 13 bits of the sums within a tile.
    assert_within(out, exact, exact * 2**-11)


def test_fp8_has_no_gradient():
    q, k, v = (x.requires_grad_() for x in operands(1, 1, 1, 4, 4, 16, dtype=E4M3))
    with pytest.raises(TypeError, match="float8_e4m3fn"):
        ops.attention(q, k, v).sum().backward()
