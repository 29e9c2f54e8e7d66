"""Every operation compiles for sm_100a, which the default fixtures give only to some files."""

import torch
from torch.utils._pytree import tree_leaves

from ops.harness import kernels_of
from pytorch.calls import DIFFERENTIABLE, call_of, for_each_operation
from tegula import ops


def with_gradients(name):
    call = call_of(name, needs_gradients=True)
    result = tree_leaves(call())[0]
    if name in DIFFERENTIABLE:
        result.backward(torch.ones_like(result))


@for_each_operation
def test_each_operation_compiles(name):
    kernels = kernels_of("sm_100a", with_gradients, name)
    assert {(x.target, x.asm["cubin"][:4]) for x in kernels} == {("sm_100a", b"\x7fELF")}


def test_the_kernels_for_wide_rows_and_many_parts_compile():
    chip = "sm_100a"
    x = torch.empty(1, 40000, dtype=torch.float16)
    assert len(kernels_of(chip, ops.topk, x, 100)) == 2
    assert len(kernels_of(chip, ops.softmax, x)) == 1
    assert len(kernels_of(chip, ops.matmul, x, x.T, split_k=2)) == 2
    indices = torch.zeros(1, 600, dtype=torch.int32)
    latents = x[:, :576]
    assert len(kernels_of(chip, ops.gathered_attention, latents[None], latents, indices)) == 2
