import pytest
import torch
from torch.nn import functional

from ops.harness import assert_within, launches_of, run
from tegula import ops
from tegula.ops import _linear_cross_entropy


def differentiated(function, floats, *args, **options):
    floats = [x.detach().requires_grad_() for x in floats]
    loss = function(*floats, *args, **options)
    weights = (torch.arange(loss.numel()) % 5 + 2).view(loss.shape).to(loss) / 4
    return loss.detach(), *torch.autograd.grad(loss, floats, weights)


def labels(classes, *shape):
    target = torch.randint(classes, shape)
    target.view(-1)[1::4] = -100
    return target


def check(target, logits, wanted, weight=None, **options):
    actual = run(target, differentiated, ops.cross_entropy, [logits], wanted, weight, **options)
    weight = None if weight is None else weight.double()
    exact = differentiated(functional.cross_entropy, [logits.double()], wanted, weight, **options)
    assert actual[0].dtype == logits.dtype
    # An exponential's error grows with its argument, and the losses' weights are below two.
    error = 2**-21 * (8 + logits.nan_to_num(neginf=0).std().item())
    assert_within(actual[0], exact[0], error * (1 + exact[0].abs()))
    assert_within(actual[1], exact[1], error * exact[1].abs().max())


@pytest.mark.parametrize("classes, dtype", [(1003, torch.bfloat16), (17000, torch.float32)])
def test_against_torch(target, classes, dtype):
    check(target, 3 * torch.randn(3, classes).to(dtype), labels(classes, 3), reduction="none")


def test_weights_and_smoothing(target):
    check(target, torch.randn(6, 70), labels(70, 6), torch.rand(70), label_smoothing=0.2)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", [(9,), (0, 9), (4, 9, 3), (2, 9, 3, 2)], ids=str)
def test_shapes(shape, reduction):
    logits = torch.randn(shape).double()
    wanted = labels(9, *(*shape[:1], *shape[2:])[: len(shape) - 1]) if shape[0] else labels(9, 0)
    actual, exact = (
        differentiated(function, [logits], wanted, reduction=reduction, label_smoothing=0.1)
        for function in (ops.cross_entropy, functional.cross_entropy)
    )
    torch.testing.assert_close(actual, exact, equal_nan=True)


def test_hard_logits(target):
    logits = torch.randn(4, 300) + torch.tensor([[1e6], [0], [-1e6], [0]])
    logits[3, :200] = -torch.inf
    wanted = torch.tensor([5, -100, 7, 250])
    actual = run(target, differentiated, ops.cross_entropy, [logits], wanted)
    exact = differentiated(functional.cross_entropy, [logits.double()], wanted)
    for pair in zip(actual, exact, strict=True):
        assert_within(*pair, 1e-5)


def test_refusals():
    logits = torch.randn(2, 5)
    with pytest.raises(IndexError, match="'target' holds 5, but there are 5 classes"):
        ops.cross_entropy(logits, torch.tensor([0, 5]))
    with pytest.raises(TypeError, match="'target' must be int64"):
        ops.cross_entropy(logits, logits.softmax(1))
    with pytest.raises(ValueError, match="'reduction' must be one of"):
        ops.cross_entropy(logits, torch.tensor([0, 1]), reduction="avg")


def of_torch(x, weight, bias, wanted, **options):
    return functional.cross_entropy((x @ weight.T + bias).movedim(-1, 1), wanted, **options)


def of_ours(x, weight, bias, wanted, **options):
    return ops.linear_cross_entropy(x, weight, wanted, bias, **options)


@pytest.fixture
def few_logits(monkeypatch):
    monkeypatch.setattr(_linear_cross_entropy, "MOST_LOGITS", 1000)


def layer(dtype):
    return [
        x.to(dtype) for x in (torch.randn(2, 11, 20), torch.randn(101, 20) / 4, torch.randn(101))
    ]


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_with_a_linear_layer(reduction, few_logits):
    tensors, wanted = layer(torch.float64), labels(101, 2, 11)
    options = {"reduction": reduction, "label_smoothing": 0.1}
    actual, exact = (differentiated(f, tensors, wanted, **options) for f in (of_ours, of_torch))
    torch.testing.assert_close(actual, exact)


def test_a_linear_layer_in_float16(target, few_logits):
    tensors, wanted = layer(torch.float16), labels(101, 2, 11)
    actual = run(target, differentiated, of_ours, tensors, wanted)
    exact = differentiated(of_torch, [x.double() for x in tensors], wanted)
    assert actual[0].dtype == torch.float32
    # The logits, of up to 8, are rounded, and then their gradients are.
    for result, value in zip(actual, exact, strict=True):
        assert_within(result, value, 2**-8 * value.abs().max())


def test_the_logits_are_never_all_held(few_logits):
    x, weight, bias = layer(torch.float32)
    launches = launches_of("cpu", differentiated, of_ours, [x, weight, bias], labels(101, 2, 11))
    logits = [args[0] for kernel, *args in launches if "cross_entropy" in kernel.asm["tile"][:4000]]
    assert sum(map(len, logits)) == 22 and max(x.numel() for x in logits) <= 1000
    assert len({x.data_ptr() for x in logits}) == 1


def test_a_linear_layer_has_no_second_derivative():
    x, weight, bias = (each.requires_grad_() for each in layer(torch.float32))
    (dx,) = torch.autograd.grad(of_ours(x, weight, bias, labels(101, 2, 11)), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        dx.sum().backward()
