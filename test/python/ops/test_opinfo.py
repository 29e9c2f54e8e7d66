"""The operations beside torch's, on the samples that PyTorch tests its own with."""

import functools
import importlib.util
from typing import NamedTuple

import pytest
import torch
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

from ops.harness import assert_within
from pytorch.calls import on_each_device
from support import run_script
from tegula import ops

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("expecttest"), reason="PyTorch's samples need expecttest"
)


def linear(x, weight, bias=None):
    return ops.matmul(x, weight.t(), bias=bias)


def attention(function, q, k, v, is_causal, enable_gqa=False, **_):
    """In the form that both take: no dropout or mask, and equal lengths if causal."""
    if is_causal:
        k, v = k[..., : q.shape[-2], :], v[..., : q.shape[-2], :]
    q, k, v = (x.expand(*(1, *k.shape)[-4:-3], *x.shape[-3:]) for x in (q, k, v))
    return function(q, k, v, is_causal)


def torch_attention(q, k, v, is_causal):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=True)


def topk(function, x, k, dim=-1, *options):
    values, indices = function(x, k, dim, *options)
    return values, x.gather(dim, indices)


def stable_topk(x, k, dim, largest=True, *_):
    """torch.topk leaves open which of equal elements it takes, and so which get a gradient."""
    if x.dim() == 0:
        return torch.topk(x, k, dim)
    return [each.narrow(dim, 0, k) for each in x.sort(dim=dim, descending=largest, stable=True)]


class Pair(NamedTuple):
    ours: object
    theirs: object


PAIRS = {
    **{
        name: Pair(ops.matmul, getattr(torch, name))
        for name in ("matmul", "mm", "bmm", "mv", "dot")
    },
    "linear": Pair(linear, functional.linear),
    "conv2d": Pair(ops.conv2d, functional.conv2d),
    "layer_norm": Pair(ops.layer_norm, functional.layer_norm),
    "rms_norm": Pair(ops.rms_norm, functional.rms_norm),
    "scaled_dot_product_attention": Pair(
        *(functools.partial(attention, each) for each in (ops.attention, torch_attention))
    ),
    "softmax": Pair(ops.softmax, torch.softmax),
    "topk": Pair(*(functools.partial(topk, each) for each in (ops.topk, stable_topk))),
}

_COLLECT = """
import torch
from torch.testing._internal.common_methods_invocations import op_db

def call(sample):
    return (sample.input, *sample.args), dict(sample.kwargs)

torch.manual_seed(0)
found = {{}}
for info in op_db:
    name = info.name.removeprefix("nn.functional.")
    if name in {names} and info.variant_test_name in ("", "with_dtype"):
        good, bad = found.setdefault(name, ([], []))
        for sample in info.sample_inputs_func(info, "cpu", torch.float32, False):
            good += [call(sample), call(sample.noncontiguous())]
        if info.error_inputs_func:
            bad += [call(each.sample_input) for each in info.error_inputs_func(info, "cpu")]
torch.save(found, "samples.pt")
"""


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """From another process, as importing PyTorch's test suite changes its global settings."""
    folder = tmp_path_factory.mktemp("opinfo")
    result = run_script(folder, _COLLECT.format(names=list(PAIRS)))
    assert result.returncode == 0, result.stderr
    return torch.load(folder / "samples.pt")


def evaluate(function, call, convert):
    """The results, and then the gradients."""
    args, kwargs = tree_map_only(torch.Tensor, lambda x: convert(x).detach().requires_grad_(), call)
    results = tree_leaves(function(*args, **kwargs))
    # Every dtype holds these exactly.
    dy = (torch.arange(results[0].numel()) % 7 - 2).view(results[0].shape).to(results[0])
    results += torch.autograd.grad(results[0], list(filter(torch.is_tensor, args)), dy)
    return [x.detach().cpu() for x in results]


@on_each_device
@pytest.mark.parametrize(
    "name, dtype",
    [(name, torch.float32) for name in PAIRS]
    + [(name, torch.float16) for name in ("matmul", "scaled_dot_product_attention")]
    + [(name, torch.bfloat16) for name in ("layer_norm", "softmax", "topk")],
    ids=str,
)
def test_values_and_gradients(samples, name, dtype, device):
    ours, theirs = PAIRS[name]
    assert samples[name][0]
    for call in samples[name][0]:
        actual = evaluate(ours, call, lambda x: x.to(device, dtype))
        exact = evaluate(theirs, call, lambda x: x.to(dtype).double())
        assert actual[0].dtype == call[1].get("dtype", dtype)
        # The samples have few terms. But their scores are in the hundreds, each with its rounding,
        # and their sums may cancel, so errors are judged by the largest result of the call.
        largest = max([1, *(x.nan_to_num(0).abs().max() for x in exact if x.numel())])
        roundings = 2**-15 if "attention" in name else 2**-20
        bounds = [largest * max(roundings, 4 * torch.finfo(dtype).eps)] * len(exact)
        if "attention" in name and dtype == torch.float16:
            # The gradients of q and k start from the rounded output, in torch's own kernel too.
            peer = evaluate(theirs, call, lambda x: x.to(dtype))
            bounds[1:3] = (bounds[n] + (peer[n] - exact[n]).abs() for n in (1, 2))
        for triple in zip(actual, exact, bounds, strict=True):
            assert_within(*triple)


@pytest.mark.parametrize("name", ["conv2d", "rms_norm"])
def test_what_torch_refuses_is_refused(samples, name):
    assert samples[name][1]
    for args, kwargs in samples[name][1]:
        with pytest.raises((TypeError, ValueError), match=f"{name}: "):
            PAIRS[name].ours(*args, **kwargs)
