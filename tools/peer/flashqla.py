"""Benchmarks of FlashQLA's gated delta rule, as the library has none that use `do_bench`."""

from typing import Any

import pytest
import torch
from flash_qla import chunk_gated_delta_rule
from tilelang.profiler import do_bench

#: The batch, the tokens, and the heads of the keys and of the values.
SHAPES = [(4, 4096, 16, 32), (8, 8192, 4, 16)]
WIDTH = 128


def _inputs(batch: int, tokens: int, key_heads: int, value_heads: int) -> list[Any]:
    torch.manual_seed(0)
    q, k, v = (
        torch.randn(batch, tokens, heads, WIDTH, device="cuda", dtype=torch.bfloat16)
        for heads in (key_heads, key_heads, value_heads)
    )
    decay, beta = torch.rand(2, batch, tokens, value_heads, device="cuda")
    return [*(torch.nn.functional.normalize(x, dim=-1) for x in (q, k)), v, -decay / 4, beta]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def regression_forward(shape: tuple[int, int, int, int]) -> None:
    inputs = _inputs(*shape)
    do_bench(lambda: chunk_gated_delta_rule(*inputs, auto_cp=False))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def regression_backward(shape: tuple[int, int, int, int]) -> None:
    inputs = [x.requires_grad_() for x in _inputs(*shape)]
    output = chunk_gated_delta_rule(*inputs, auto_cp=False)[0]
    gradient = torch.randn_like(output)
    do_bench(lambda: torch.autograd.grad(output, inputs, gradient, retain_graph=True))
