"""What no tolerance of `assert_allclose` and `torch_assert_close` excuses, and what it does."""

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from support import can_launch
from tegula.testing import torch_assert_close

N = 1000


def spoilt(values, value):
    values = values.clone()
    values.view(-1)[-1] = value
    return values


def large(values):
    return (6e4 * values / values.abs().max()).half()


WRONG = {
    "a NaN": (lambda x: (spoilt(x, torch.nan), x), "NaN or an infinity"),
    "a lost NaN": (lambda x: (x, spoilt(x, torch.nan)), "NaN or an infinity"),
    "an infinity": (lambda x: (spoilt(x, torch.inf), x), "NaN or an infinity"),
    "a NaN among large values": (lambda x: (spoilt(large(x), torch.nan), large(x)), "a NaN"),
    "one integer": (lambda x: (spoilt(x.int(), 9), x.int()), "no integer may"),
    "one bool": (lambda x: (spoilt(x > 9, True), x > 9), "no integer may"),
    "large integers": (lambda x: (x.int() + 5001, x.int() + 5000), "no integer may"),
    "whole floats": (lambda x: (x.int() + 5001, x.trunc() + 5000), "no integer may"),
    "zeros": (lambda x: (0 * x, x.softmax(1)), "as a whole"),
    "another scale": (lambda x: (1.5 * x.softmax(1), x.softmax(1)), "as a whole"),
    "a row left out": (
        lambda x: (x.softmax(1) * torch.arange(8).sign()[:, None], x.softmax(1)),
        "whole",
    ),
    "another order": (lambda x: (x.flip(0) / 1e4, x / 1e4), "as a whole"),
    "a sparse result": (lambda x: (0 * x, (x == x.amax(1, keepdim=True)).float()), "as a whole"),
}


@pytest.mark.parametrize("name", WRONG)
def test_what_no_tolerance_excuses(name):
    make, message = WRONG[name]
    with pytest.raises(AssertionError, match=message):
        torch_assert_close(*make(torch.randn(8, 4 * N)), 1e-2, 1e-2, 0.01)


def attention_in(kind, q, k, v):
    weights = (q.to(kind) @ k.to(kind).T / 8).float().softmax(1).to(kind)
    return (weights.float() @ v.to(kind).float()).to(kind)


RIGHT = {
    "an outlier": lambda x: (spoilt(x, 1e6), x),
    "an outlier of the reference": lambda x: (x, spoilt(x, 1e6)),
    "the same NaN": lambda x: (x.log(), x.double().log()),
    "an overflow": lambda x: (spoilt(x, 7e4).half(), spoilt(x, 7e4)),
    "a reference that overflowed": lambda x: (large(x), spoilt(large(x), -torch.inf)),
    "an underflow": lambda x: ((x / 1e3).to(torch.float8_e4m3fn), x / 1e3),
    "small values in bfloat16": lambda x: (x.bfloat16().softmax(1), x.softmax(1)),
    "noise for zeros": lambda x: (x / 1e4, 0 * x),
    "zeros for noise": lambda x: (0 * x, (x + 1) - 1 - x),
    "nothing": lambda x: (x[:0], x[:0]),
    "a scalar": lambda x: (x.sum(), x.double().sum()),
    "NumPy's": lambda x: (x.numpy()[::-1], x.flip(0)),
    "attention": lambda x: [
        attention_in(kind, x.view(-1, 64)[:32] / 3, *x.view(2, -1, 64) / 3)
        for kind in (torch.bfloat16, torch.float32)
    ],
}


@pytest.mark.parametrize("name", RIGHT)
def test_what_is_still_right(name):
    torch_assert_close(*RIGHT[name](torch.randn(8, 4 * N)), 1e-2, 1e-2, 0.01)


def test_a_wide_tolerance_is_taken_at_its_word():
    x = torch.randn(N)
    torch_assert_close(x + 0.3, x, atol=0.5)
    torch_assert_close((9 * x).int() + 1, (9 * x).int(), atol=1)
    with pytest.raises(AssertionError, match="as a whole"):
        torch_assert_close(0 * x, x, atol=9)


def copying(count, kind):
    @T.prim_func
    def main(A: T.Tensor(N, kind), B: T.Tensor(N, kind)):
        with T.Kernel(1):
            for i in T.Parallel(count):
                B[i] = A[i]

    return main


@pytest.mark.parametrize(
    "a",
    [torch.full((N,), torch.nan), torch.full((N,), -1), np.zeros(N, "int8"), np.ones(N, "bool")],
)
def test_an_unwritten_output_is_found_whatever_it_should_hold(a):
    def check(count):
        func = copying(count, T.dtype(a.dtype))
        tegula.compile(func, -1, target="cpu").get_profiler().assert_allclose(lambda a: a, [a])

    check(N)
    with pytest.raises(AssertionError, match=r"1 of 1000 elements were never written.*\(999,\)"):
        check(N - 1)


@pytest.mark.parametrize("kind", [T.float16, T.int32])
def test_an_unwritten_element_is_found_on_every_target(target, kind):
    def check(count, out_idx, reference):
        kernel = tegula.compile(copying(count, kind), out_idx, target=target.name)
        kernel.get_profiler().assert_allclose(reference)

    is_simulated = target.name != "cpu" and not can_launch(target.name)
    with tegula.simulating(target.name) if is_simulated else torch.no_grad():
        for out_idx, reference in [
            (-1, lambda a: a),
            (None, lambda a, b: None if b.copy_(a) is b else 0),
        ]:
            check(N, out_idx, reference)
            with pytest.raises(AssertionError, match="never written"):
                check(N - 9, out_idx, reference)


def test_an_argument_that_held_the_answer_hides_nothing():
    def copy(a, b):
        b.copy_(a)

    whole, part = (tegula.compile(copying(n, T.float32), target="cpu") for n in (N, N // 2))
    a, b = torch.randn(N), torch.zeros(N)
    whole.get_profiler().assert_allclose(copy, [a, b])
    assert not b.any()
    with pytest.raises(AssertionError, match="500 elements of 'B' were never written"):
        part.get_profiler().assert_allclose(copy, [a, a.clone()])
    # This kernel may rely on zeros.
    a[N // 2 :] = 0
    part.get_profiler().assert_allclose(copy, [a, b])
