"""Every operation compiles for the chips that the default fixtures give only to some tests."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from ops.harness import kernels_of
from pytorch.calls import DIFFERENTIABLE, call_of, for_each_operation
from tegula import ops


def with_gradients(name):
    call = call_of(name, needs_gradients=True)
    result = tree_leaves(call())[0]
    # The gradient of topk has no kernel, and would scatter by indices that were never computed.
    if name in DIFFERENTIABLE and name != "topk":
        result.backward(torch.ones_like(result))


@pytest.mark.parametrize("chip", ["sm_75", "sm_100a", "sm_120"])
@for_each_operation
def test_each_operation_compiles(name, chip):
    kernels = kernels_of(chip, with_gradients, name)
    assert {(x.target, x.asm["cubin"][:4]) for x in kernels} == {(chip, b"\x7fELF")}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("width", [128, 256])
@pytest.mark.parametrize("chip", ["sm_75", "sm_120"])
def test_attention_fits_a_small_shared_memory(chip, width, dtype):
    def train(q):
        ops.attention(q, q, q, causal=True).backward(torch.ones_like(q))

    q = torch.empty(1, 1, 64, width, dtype=dtype, requires_grad=True)
    assert len(kernels_of(chip, train, q)) > 1


def test_the_kernels_for_wide_rows_and_many_parts_compile():
    chip = "sm_100a"
    x = torch.empty(1, 40000, dtype=torch.float16)
    assert len(kernels_of(chip, ops.topk, x, 100)) == 2
    assert len(kernels_of(chip, ops.softmax, x)) == 1
    assert len(kernels_of(chip, ops.matmul, x, x.T, split_k=2)) == 2
    indices = torch.zeros(1, 600, dtype=torch.int32)
    latents = x[:, :576]
    assert len(kernels_of(chip, ops.gathered_attention, latents[None], latents, indices)) == 2
