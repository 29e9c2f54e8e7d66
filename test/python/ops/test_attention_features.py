"""Attention's mask, window, soft cap and dropout."""

import pytest
import torch

from ops.harness import assert_within, kernels_of, run
from ops.softmax_reference import Attention
from ops.test_attention import (
    BRAIN,
    HALF,
    SINGLE,
    check_backward,
    check_forward,
    operands,
    random_gradients,
    with_gradients,
)
from support import Target, can_launch, has_remark
from tegula import ops

#: For cases with too many blocks for the simulator.
FASTEST = Target("sm_90a" if can_launch("sm_90a") else "cpu")


def reference(q, k, v, causal=False, mask=None, window=None, kept=1, **options):
    queries, keys = q.shape[-2], k.shape[-2]
    ahead = torch.arange(keys) - (torch.arange(queries) + keys - queries)[:, None]
    is_seen = ((ahead <= 0) | (not causal)) & (ahead.abs() < (window or torch.inf))
    if mask is not None and mask.dtype == torch.bool:
        is_seen = is_seen & mask
    elif mask is not None:
        options["added"] = mask.double()
    k, v = (x.repeat_interleave(q.shape[-3] // k.shape[-3], -3) for x in (k, v))
    return Attention(q, k, v, is_seen, kept=kept, **options)


def check(target, q, k, v, **options):
    gradients = random_gradients(q, v)
    results = run(target, with_gradients, ops.attention, *gradients, q, k, v, **options)
    check_backward(results, reference(q, k, v, **options), *gradients)


def ragged_mask(*shape):
    """With hidden tiles at both ends and between, clear ones, and queries that see nothing."""
    mask = torch.rand(shape) < 0.7
    keys = shape[-1]
    mask[..., : keys // 3] = mask[..., -keys // 8 :] = False
    mask[..., keys // 2 : 3 * keys // 4] = True
    if len(shape) > 1 and shape[-2] > 1:
        mask[..., 3, :] = False
    return mask


def as_floats(mask, dtype):
    return torch.randn(mask.shape).masked_fill(~mask, -torch.inf).to(dtype)


def test_the_reference_agrees_with_torch():
    q, k, v = (x.double().requires_grad_() for x in operands(1, 2, 2, 9, 9, 8))
    (d_out, d_lse), added, kept = random_gradients(q, v), torch.randn(9, 9), torch.rand(9, 9)
    distance = (torch.arange(9) - torch.arange(9)[:, None]).abs()
    scores = (2 * (q @ k.mT / 8**0.5 / 2).tanh() + added).masked_fill(distance > 2, -torch.inf)
    out, lse = scores.softmax(-1) * kept @ v, scores.logsumexp(-1)
    gradients = torch.autograd.grad((out, lse), (q, k, v), (d_out, d_lse.double()))
    exact = reference(q, k, v, mask=added, window=3, softcap=2, kept=kept)
    check_backward((out, lse, *gradients), exact, d_out, d_lse)


def test_a_mask_of_bools(target):
    q, k, v = operands(1, 2, 1, 70, 400, 64, dtype=BRAIN)
    check(target, q, k, v, mask=ragged_mask(70, 400))


def test_a_mask_of_floats_beside_a_cap_and_a_window(target):
    q, k, v = operands(1, 1, 1, 70, 140, 32)
    mask = as_floats(ragged_mask(70, 140), HALF)
    check(target, q, k, v, mask=mask, softcap=1.5, window=60, causal=True)


@pytest.mark.parametrize("dtype", [torch.bool, SINGLE], ids=str)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "shape", [(2, 4, 330, 290), (2, 1, 1, 290), (4, 330, 290), (290,), (2, 1, 330, 1)], ids=str
)
def test_masks_broadcast(shape, causal, dtype):
    q, k, v = operands(2, 4, 2, 330, 290, 16)
    mask = ragged_mask(*shape) if shape[-1] > 1 else torch.rand(shape) < 0.5
    mask = mask if dtype == torch.bool else as_floats(mask, dtype)
    check(FASTEST, q, k, v, mask=mask, causal=causal)


@pytest.mark.parametrize("is_deterministic", [False, True])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "queries, keys, window", [(400, 400, 1), (400, 400, 129), (150, 500, 64), (500, 150, 70)]
)
def test_windows(queries, keys, window, causal, is_deterministic, determinism):
    determinism(is_deterministic)
    check(FASTEST, *operands(1, 2, 1, queries, keys, 16), causal=causal, window=window)


def test_a_window_of_any_size():
    q, k, v = operands(1, 1, 1, 30, 50, 16)
    assert torch.equal(ops.attention(q, k, v, window=2**40), ops.attention(q, k, v))


def test_a_mask_when_the_gradient_is_deterministic(determinism):
    determinism(True)
    check(FASTEST, *operands(2, 2, 1, 200, 400, 16), mask=ragged_mask(2, 2, 200, 400))


@pytest.mark.parametrize("dtype", [BRAIN, SINGLE], ids=str)
@pytest.mark.parametrize("width, softcap", [(16, 50), (128, 0.5)])
def test_soft_caps(dtype, width, softcap):
    check(FASTEST, *operands(1, 2, 1, 100, 140, width, dtype=dtype), softcap=softcap, causal=True)


@pytest.mark.parametrize("dtype", [BRAIN, SINGLE], ids=str)
def test_the_lowest_float_hides_a_key_unless_all_have_it(dtype):
    """That is how many models mask. torch gives such a row the mean of the values."""
    q, k, v = operands(1, 1, 1, 3, 100, 16, dtype=dtype)
    mask = torch.full((3, 100), torch.finfo(dtype).min, dtype=dtype)
    mask[0, :40] = 0
    mask[1, 70:] /= 2
    gradients = random_gradients(q, v)
    out, lse, *rest = run(FASTEST, with_gradients, ops.attention, *gradients, q, k, v, mask=mask)
    exact = reference(q, k, v, mask=mask)
    torch.testing.assert_close(lse, exact.lse[0].float())
    check_backward((out, exact.lse[0], *rest), exact, *gradients)
    torch.testing.assert_close(
        out[0, 0, 2], v[0, 0].float().mean(0).to(dtype), rtol=0.01, atol=1e-3
    )


def test_hidden_tiles_are_never_read():
    q, k, v = operands(1, 1, 1, 64, 768, 16)
    mask = (torch.arange(768) >= 256) & (torch.arange(768) < 500)
    expected = reference(q, k, v, mask=mask).out
    v[:, :, :256] = v[:, :, 512:] = torch.nan
    assert_within(run(FASTEST, ops.attention, q, k, v, mask=mask), *expected)


def seeded(op, *args, **options):
    torch.manual_seed(5)
    return op(*args, **options)


def kept_by_dropout(target, q, k, dropout):
    """With equal scores and the unit matrix for values, the result shows the weights."""
    unit = torch.eye(k.shape[2], dtype=q.dtype).expand(*k.shape[:2], -1, -1)
    return run(target, seeded, ops.attention, q * 0, k, unit, dropout=dropout) != 0


def test_dropout(target):
    q, k, v = operands(1, 2, 1, 70, 64, 64)
    kept, gradients = kept_by_dropout(target, q, k, 0.25) / 0.75, random_gradients(q, v)
    results = run(target, seeded, with_gradients, ops.attention, *gradients, q, k, v, dropout=0.25)
    check_backward(results, reference(q, k, v, kept=kept), *gradients)


def test_dropout_is_independent_for_each_weight():
    q, k, _ = operands(2, 4, 4, 256, 256, 16)
    kept = (kept_by_dropout(FASTEST, q, k, 0.3).double() - 0.7) / 0.21**0.5
    assert abs(kept.mean()) < 5 / kept.numel() ** 0.5
    for dim in range(4):
        assert abs((kept * kept.roll(1, dim)).mean()) < 7 / kept.numel() ** 0.5
    rows = kept.flatten(0, 2)
    assert (rows @ rows.T / 256).triu(1).abs().max() < 0.45


def test_dropout_follows_torchs_generator():
    q, k, v = operands(1, 1, 1, 20, 30, 16)
    first, again = (seeded(ops.attention, q, k, v, dropout=0.5) for _ in range(2))
    assert torch.equal(first, again) and not torch.equal(ops.attention(q, k, v, dropout=0.5), first)
    assert not ops.attention(q, k, v, dropout=1).any()


def test_checkpointing_drops_the_same_weights():
    q, k, v = (x.requires_grad_() for x in operands(1, 1, 1, 20, 30, 16, dtype=SINGLE))
    checkpoint = torch.utils.checkpoint.checkpoint
    plain = seeded(ops.attention, q, k, v, dropout=0.5)
    again = seeded(checkpoint, ops.attention, q, k, v, dropout=0.5, use_reentrant=False)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), (q, k, v)) for x in (plain, again)))


def test_packed_sequences_have_windows_and_caps_of_their_own():
    q, k, v = (x[0].transpose(0, 1) for x in operands(1, 2, 2, 300, 300, 16))
    offsets, options = torch.tensor([0, 170, 300]).int(), {"window": 50, "softcap": 2.0}
    gradients = random_gradients(q, v)
    arguments = ops.packed_attention, *gradients, q, k, v, offsets, offsets, True
    results = run(FASTEST, with_gradients, *arguments, **options)
    for rows in (slice(170), slice(170, 300)):
        own = [x[rows].transpose(0, 1) for x in (q, k, v, *gradients, *results)]
        check_backward(own[5:], reference(*own[:3], True, **options), *own[3:5])


def test_fp8_takes_a_mask(target):
    q, k, v = operands(1, 1, 1, 20, 140, 64, dtype=torch.float8_e4m3fn)
    mask = ragged_mask(20, 140)
    results = run(target, ops.attention, q, k, v, mask=mask, return_lse=True)
    check_forward(results, reference(q, k, v, mask=mask))


@pytest.mark.parametrize("width", [64, 128])
def test_a_mask_leaves_hopper_its_schedule(width):
    q, k, v = operands(1, 2, 1, 64, 64, width, dtype=BRAIN)
    arguments = ops.attention, *random_gradients(q, v), q, k, v
    kernels = kernels_of("sm_90a", with_gradients, *arguments, mask=torch.ones(64, 64).bool())
    for kernel in kernels[1], kernels[-2]:
        assert has_remark(kernel, "warp-specialized") and "serializ" not in kernel.explain()
        assert not has_remark(kernel, "through-shared-memory")


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"mask": torch.ones(5, 7).bool()}, ValueError, "'mask' must broadcast"),
        ({"mask": torch.ones(5, 6).int()}, TypeError, "'mask' must be bool or"),
        ({"window": 0}, ValueError, "'window' must be at least 1"),
        ({"softcap": 0.0}, ValueError, "'softcap' must be a positive"),
        ({"dropout": 1.5}, ValueError, "'dropout' must be from 0 to 1"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        ops.attention(*operands(1, 1, 1, 5, 6, 8), **options)


def test_a_mask_has_no_gradient():
    out = ops.attention(*operands(1, 1, 1, 5, 6, 8), mask=torch.zeros(6, requires_grad=True))
    with pytest.raises(NotImplementedError, match="no gradient for 'mask'"):
        out.sum().backward()
