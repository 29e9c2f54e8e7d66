import pytest
import torch
from torch.nn import functional

from inductor.graphs import FORCED, explained, taken

pytestmark = pytest.mark.usefixtures("quick")


def flat(x, w, bias, target):
    logits = functional.linear(x, w, bias).float()
    return functional.cross_entropy(logits.view(-1, 50), target.view(-1), label_smoothing=0.1)


def shifted(x, w, bias, target):
    logits = functional.linear(x, w)[..., :-1, :].contiguous()
    return (
        functional.cross_entropy(logits.flatten(0, 1), target[:, 1:].flatten(), reduction="sum")
        + bias[0]
    )


def transposed(x, w, bias, target):
    logits = functional.linear(x, w, bias)
    return functional.cross_entropy(
        logits.transpose(1, 2), target, ignore_index=3, reduction="none"
    ).sum()


def overwritten(x, w, bias, target):
    with torch.no_grad():
        hidden = x * 2
        logits = functional.linear(hidden, w, bias)
        hidden.zero_()
    return (
        functional.cross_entropy(logits.flatten(0, 1), target.flatten())
        + x.sum()
        + w.sum()
        + bias.sum()
    )


def reused(x, w, bias, target):
    logits = functional.linear(x, w, bias).flatten(0, 1)
    return functional.cross_entropy(logits, target.flatten()) + logits.mean()


def of_some_classes(x, w, bias, target):
    logits = functional.linear(x, w, bias)[..., 10:]
    return functional.cross_entropy(logits.flatten(0, 1), target.flatten() // 2)


@pytest.mark.parametrize(
    "loss, count",
    [(flat, 1), (shifted, 1), (transposed, 1), (overwritten, 1), (reused, 0), (of_some_classes, 0)],
)
def test_a_layer_and_its_loss(loss, count):
    floats = [torch.randn(shape, requires_grad=True) for shape in ((2, 7, 16), (50, 16), (50,))]
    target = torch.randint(50, (2, 7))
    with explained() as lines:
        actual = torch.compile(loss, backend="tegula", options=FORCED)(*floats, target)
        actual = actual, torch.autograd.grad(actual, floats)
    assert taken(lines, "cross-entropy") == count
    expected = loss(*floats, target)
    torch.testing.assert_close(
        actual, (expected, torch.autograd.grad(expected, floats)), rtol=1e-4, atol=1e-4
    )
