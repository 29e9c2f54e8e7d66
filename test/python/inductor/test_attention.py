"""Each of torch's kernels of attention is replaced, and so even those of a GPU run on the CPU."""

import pytest
import torch
from torch.nn import functional

from inductor.graphs import FORCED, assert_as_good, explained, taken, widened
from ops.harness import run

pytestmark = pytest.mark.usefixtures("quick")
aten, sdpa = torch.ops.aten, functional.scaled_dot_product_attention


def with_gradients(function, *args):
    args = [x.detach().requires_grad_(x.dim() == 4 and x.is_floating_point()) for x in args]
    out = function(*args)
    d_out = (torch.arange(out.numel()) % 7 - 3).view(out.shape).to(out)
    return out, *torch.autograd.grad(out, [x for x in args if x.requires_grad], d_out)


def operands(queries=20, keys=20, dtype=torch.float16):
    q, k, v = torch.randn(2, queries, 4, 16), *torch.randn(2, 2, 2, keys, 16)
    mask = torch.rand(queries, keys) < 0.6
    return q.to(dtype), k.to(dtype), v.to(dtype), mask.index_fill(1, torch.tensor(0), True)


def grouped(attend):
    def layer(q, k, v, mask):
        k, v = (x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for x in (k, v))
        return attend(q.transpose(1, 2), k, v, mask).transpose(1, 2).flatten(2)

    return layer


def compare(function, args, reference=None, evaluate=with_gradients, **options):
    compiled, reference = (
        torch.compile(function, backend="tegula", options=FORCED, **options),
        reference or function,
    )
    with explained() as lines:
        actual = evaluate(compiled, *args)
    assert_as_good(actual, evaluate(reference, *args), evaluate(reference, *widened(args)))
    return lines


def bias(mask, q):
    return torch.where(mask, 0.0, -torch.inf).to(q.dtype).expand(2, 4, -1, -1)


KERNELS = {
    "cudnn": lambda q, k, v, m: aten._scaled_dot_product_cudnn_attention(q, k, v, bias(m, q), True)[
        0
    ],
    "efficient": lambda q, k, v, m: aten._scaled_dot_product_efficient_attention(
        q, k, v, bias(m, q), True
    )[0],
    "cpu": sdpa,
}


@pytest.mark.parametrize("kernel", KERNELS)
def test_repeated_heads_and_a_mask_of_bools_are_found(kernel):
    (line,) = compare(grouped(KERNELS[kernel]), operands(), grouped(sdpa))
    assert "to float16[2, 2, 20, 16], masked by bool[20, 20], with its gradient" in line


def test_causal_flash_attention():
    def flash(q, k, v, _):
        return aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True, scale=0.3)[0]

    reference = grouped(lambda q, k, v, _: sdpa(q, k, v, is_causal=True, scale=0.3))
    assert taken(compare(grouped(flash), operands(), reference), "attention") == 1


def test_repeats_that_are_used_elsewhere_keep_their_own_gradients():
    layer = grouped(lambda q, k, v, mask: sdpa(q, k, v, mask) * k)
    lines = compare(layer, operands(dtype=torch.float32))
    assert taken(lines, "attention") == 1


def test_a_mask_of_floats():
    layer = grouped(lambda q, k, v, mask: sdpa(q, k, v, mask.to(q.dtype) * 3))
    assert taken(compare(layer, operands(20, 33)), "attention") == 1


def test_a_mask_that_torchs_kernels_refuse():
    layer = grouped(lambda q, k, v, mask: sdpa(q, k, v, mask.T.contiguous().T))
    assert taken(compare(layer, operands()), "attention") == 1


def test_attention_that_is_written_out():
    def attend(q, k, v):
        return (q @ k.transpose(-2, -1)).div(4.0).softmax(-1) @ v

    args = [torch.randn(2, 4, 20, 16) for _ in range(3)]
    assert taken(compare(attend, args, evaluate=lambda f, *args: f(*args)), "attention") == 1


@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("is_added", [False, True])
def test_a_few_queries_share_their_keys_among_blocks(target, queries, is_added):
    layer = grouped(lambda q, k, v, mask: sdpa(q, k, v, mask.to(q.dtype) if is_added else mask))
    args = operands(queries, 150)
    compiled = torch.compile(layer, backend="tegula", options=FORCED)
    assert_as_good(run(target, compiled, *args), layer(*args), layer(*widened(args)))


def test_one_graph_serves_every_length():
    layer, args = grouped(sdpa), operands(21, 35)
    for tensor, dims in zip(args, ([1], [2], [2], [0, 1]), strict=True):
        torch._dynamo.mark_dynamic(tensor, dims)
    compiled = torch.compile(layer, backend="tegula", options=FORCED)
    with explained() as lines:
        compiled(*args)
    assert taken(lines, "attention") == 1
    for args in operands(3, 200), operands(90, 70):
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_as_good(compiled(*args), layer(*args), layer(*widened(args)))


def test_a_causal_mask_of_unequal_lengths_is_left():
    (line,) = compare(grouped(lambda q, k, v, _: sdpa(q, k, v, is_causal=True)), operands(20, 33))
    assert "left attention: it is causal, with unequal lengths" in line
