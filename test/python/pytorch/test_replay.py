"""From its third time on, a call is replayed. That must change nothing but its cost."""

import pytest
import torch

from pytorch.calls import assert_same, call_of, for_each_operation, on_each_device
from support import assert_equal, integers
from tegula import ops
from tegula._launch.arguments import Binder
from tegula.ops import _launch

#: Torch itself copies an operand in these calls, or on the CPU checks some indices.
NOT_REPLAYED = {"blockwise_matmul", "conv2d", "grouped_matmul", "mla_decode", "packed_attention"}
NOT_REPLAYED |= {"cross_entropy", "linear_cross_entropy", "paged_attention"}


def in_full(call):
    with _launch.intercepted(lambda kernel, *args: kernel(*args)):
        return call()


@pytest.fixture
def bindings(monkeypatch):
    """Grows whenever a kernel checks its arguments, which a replay does not do."""
    seen, bind = [], Binder.bind
    monkeypatch.setattr(Binder, "bind", lambda *args: seen.append(1) or bind(*args))
    return seen


@on_each_device
@for_each_operation
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_each_call_reads_its_own_tensors_and_gives_new_ones(name, device, mode, bindings):
    with mode():
        calls = [call_of(name, device) for _ in range(4)]
        results = [call() for call in calls[:2]]
        bindings.clear()
        results += [call() for call in calls[2:]]
        assert not bindings or name in NOT_REPLAYED
        assert_same(results, [in_full(call) for call in calls])


@pytest.mark.parametrize("name", ["attention", "layer_norm", "matmul"])
def test_the_backward_pass_is_replayed_too(name, bindings):
    def gradients(call):
        out = call()
        return torch.autograd.grad(out, call.tensors, out.detach().cos())

    for _ in range(3):
        call = call_of(name, needs_gradients=True)
        bindings.clear()
        actual = gradients(call)
    assert not bindings
    assert_same(actual, in_full(call._replace(function=lambda *_, **__: gradients(call))), False)


@on_each_device
def test_what_differs_from_a_recorded_call_is_noticed(device):
    storage = integers(2, 16 * 16 + 8, dtype=torch.float16).to(device)
    a, b = storage[:, :256].unflatten(1, (16, 16))
    shifted = storage[0, 1:257].view(16, 16)
    for left, right in [(a, a), (a, b), (a.T, b), (shifted, b), (a[:8], b), (a.float(), b.float())]:
        for _ in range(3):
            assert_equal(ops.matmul(left, right), left.double() @ right.double())
            assert_equal(ops.matmul(left, right, activation="relu"), (left @ right).relu())
            assert_equal(ops.matmul(left, right, split_k=2), left.double() @ right.double())
    for bad in (True, 2.0):
        with pytest.raises(TypeError, match="'split_k' must be an int"):
            ops.matmul(a, b, split_k=bad)


def test_values_are_checked_on_every_call():
    call = call_of("grouped_matmul")
    for _ in range(3):
        call()
    call.args[2][0] = 21
    with pytest.raises(ValueError, match="'offsets' must lie between"):
        call()
