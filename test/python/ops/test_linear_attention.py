import pytest
import torch

from ops.harness import assert_within, kernels_of, run
from support import Target, has_remark
from tegula import ops


def operands(batch, heads, groups, length, width, value_width, dtype=torch.bfloat16):
    """Views of tensors in which positions come before heads, as a model has them."""
    q, k = torch.randn(2, batch, length, groups, width).to(dtype).transpose(2, 3)
    v = torch.randn(batch, length, heads, value_width).to(dtype).transpose(1, 2)
    return q, k, v, -0.1 * torch.rand(batch, length, heads).mT


def recurrence(q, k, v, log_decay, state):
    q, k = (x.double().repeat_interleave(v.shape[1] // x.shape[1], 1) for x in (q, k))
    out, state = torch.empty(v.shape, dtype=torch.float64), state.double()
    for t in range(v.shape[2]):
        decay = log_decay[:, :, t, None, None].double().exp()
        state = decay * state + k[:, :, t, :, None] * v[:, :, t, None, :]
        out[:, :, t] = (q[:, :, t, :, None] * state).sum(-2)
    return out, state


def check(target, q, k, v, log_decay, state=None):
    given = None if state is None else state.clone()
    options = {"initial_state": given, "return_state": True}
    results = run(target, ops.linear_attention, q, k, v, log_decay, **options)
    if state is None:
        state = torch.zeros(*v.shape[:2], q.shape[3], v.shape[3])
    else:
        assert torch.equal(given, state)
    # A term is rounded at most twice, on its way into the state and out of it. The error of the
    # float32 sum of a chunk's logarithms, each at least -104, is relative in the decay.
    logarithms = log_decay.clamp(min=-104).abs().sum(-1).max() if log_decay.numel() else 0
    relative = torch.finfo(q.dtype).eps + 2**-23 * (4 * logarithms + 32)
    exact = recurrence(q, k, v, log_decay, state)
    sizes = recurrence(q.abs(), k.abs(), v.abs(), log_decay, state.abs())
    for actual, value, size in zip(results, exact, sizes, strict=True):
        assert_within(actual, value, relative * size)


@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [
        ((1, 2, 1, 135, 128, 64), torch.bfloat16),
        ((2, 1, 1, 70, 24, 72), torch.float16),
        ((1, 1, 1, 65, 200, 8), torch.float16),
        ((1, 4, 2, 19, 5, 3), torch.float32),
    ],
    ids=str,
)
def test_against_the_recurrence(target, sizes, dtype):
    batch, heads, _, _, width, value_width = sizes
    check(target, *operands(*sizes, dtype), torch.randn(batch, heads, value_width, width).mT)


def test_a_long_sequence():
    check(Target("cpu"), *operands(1, 2, 1, 300, 5, 3, torch.float32))


def test_a_decay_of_zero_forgets(target):
    q, k, v, log_decay = operands(1, 1, 1, 100, 24, 72, torch.float16)
    log_decay[..., [10, 64]] = -torch.inf
    check(target, q, k, v, log_decay)


@pytest.mark.parametrize("sizes", [(0, 2, 1, 5, 8, 8), (1, 2, 1, 0, 8, 8), (1, 2, 1, 5, 8, 0)])
def test_empty(target, sizes):
    check(target, *operands(*sizes), torch.randn(*sizes[:2], *sizes[4:]))


@pytest.mark.parametrize("chip", ["sm_89", "sm_90a"])
def test_new_sizes_need_no_new_kernel(chip):
    first = kernels_of(chip, ops.linear_attention, *operands(1, 2, 1, 64, 128, 64))
    assert kernels_of(chip, ops.linear_attention, *operands(3, 6, 2, 77, 128, 64)) == first
    assert has_remark(first[1], "pipelined", stages=2)
    assert not has_remark(first[1], "through-shared-memory")


def test_bad_arguments():
    q, k, v, log_decay = operands(1, 4, 2, 5, 16, 8)
    for arguments, error, message in [
        ((q, k[..., :8], v, log_decay), ValueError, "'k' must have the shape"),
        ((q, k, v[:, :, :4], log_decay), ValueError, "'v' must have the shape"),
        ((q, k, v[:, :3], log_decay[:, :3]), ValueError, "3 heads of 'v' are no multiple"),
        ((q, k, v.half(), log_decay), TypeError, "'v' must be bfloat16"),
        ((q, k, v, log_decay.half()), TypeError, "'log_decay' must be float32"),
    ]:
        with pytest.raises(error, match=message):
            ops.linear_attention(*arguments)
    with pytest.raises(ValueError, match=r"'initial_state' must have the shape \[1, 4, 16, 8\]"):
        ops.linear_attention(q, k, v, log_decay, initial_state=torch.zeros(1, 4, 8, 16))
