"""The attention operations in bfloat16, beside cuDNN or else the best that torch offers."""

import functools
import itertools
import statistics
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel

import tegula
from benchmarks import attention_formulas as formulas
from benchmarks import timing, usual_attention
from tegula import ops

DEVICE = "cuda"
# Batch, heads, length, width, and whether it is causal.
FORWARD = [
    (4, 16, 4096, 128, False),
    (4, 16, 4096, 128, True),
    (1, 16, 16384, 128, False),
    (4, 32, 4096, 64, False),
]


class Case(NamedTuple):
    title: str
    flops: float
    ours: timing.Work
    peer_name: str
    peer: timing.Work
    exact: Callable[[], Sequence[torch.Tensor]]
    #: The type to which the weights are rounded.
    weights: torch.dtype = torch.bfloat16


def _random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE, dtype=torch.bfloat16)


def _cudnn(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def dense(batch: int, heads: int, length: int, width: int, causal: bool, backward: bool) -> Case:
    inputs = [_random(batch, heads, length, width).requires_grad_(backward) for _ in range(3)]
    d_out = _random(batch, heads, length, width) if backward else None

    def work(attention: Callable[..., torch.Tensor]) -> timing.Work:
        if not backward:
            return lambda: attention(*inputs, causal)
        out = attention(*inputs, causal)
        return lambda: torch.autograd.grad(out, inputs, d_out, retain_graph=True)

    q, k, v = inputs
    return Case(
        f"{'Backward' if backward else 'Forward'} {list(q.shape)}{', causal' * causal}",
        (10 if backward else 4) * q.numel() * length / (1 + causal),
        work(ops.attention),
        "cuDNN",
        work(_cudnn),
        lambda: formulas.exact_attention(q, k, v, causal, d_out),
    )


def usual(batch: int, heads: int, length: int, width: int, causal: bool) -> Case:
    q, k, v = _random(3, batch, heads, length, width)
    rows = 128 if width > 64 else 192
    program = usual_attention.attention(tuple(q.shape), causal, rows, 128, 2, 2 * rows)
    kernel = tegula.compile(program, -1, pass_configs={"tl.enable_fast_math": True})
    return Case(
        f"Usual form {list(q.shape)}{', causal' * causal}",
        4 * q.numel() * length / (1 + causal),
        lambda: kernel(q, k, v),
        "cuDNN",
        lambda: _cudnn(q, k, v, causal),
        lambda: formulas.exact_attention(q, k, v, causal),
    )


def fp8(batch: int, heads: int, length: int, width: int) -> Case:
    wide = _random(3, batch, heads, length, width)
    q, k, v = wide.to(torch.float8_e4m3fn)
    return Case(
        f"Forward {list(q.shape)} in fp8",
        4 * q.numel() * length,
        lambda: ops.attention(q, k, v),
        "cuDNN",
        lambda: _cudnn(wide[0], wide[1], wide[2], causal=False),
        lambda: formulas.exact_attention(q, k, v, causal=False),
        q.dtype,
    )


def windowed(heads: int, key_heads: int, length: int, width: int, window: int, cap: float) -> Case:
    q, (k, v) = 4 * _random(1, heads, length, width), _random(2, 1, key_heads, length, width)
    shown = flex_attention.create_block_mask(
        lambda b, h, i, j: (j <= i) & (i - j < window), None, None, length, length
    )
    flex = torch.compile(flex_attention.flex_attention)
    repeated = [x.repeat_interleave(heads // key_heads, 1) for x in (k, v)]
    return Case(
        f"Window of {window} and a soft cap, {list(q.shape)}, {key_heads} key heads",
        4 * heads * width * (window * (window + 1) // 2 + (length - window) * window),
        lambda: ops.attention(q, k, v, causal=True, window=window, softcap=cap),
        "FlexAttention",
        lambda: flex(q, k, v, lambda s, *_: cap * (s / cap).tanh(), shown, enable_gqa=True),
        lambda: formulas.exact_attention(q, repeated[0], repeated[1], True, window=window, cap=cap),
    )


def packed(lengths: Sequence[int], heads: int, width: int) -> Case:
    q, k, v = _random(3, sum(lengths), heads, width)
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=DEVICE)
    longest = max(lengths)

    def exact() -> list[torch.Tensor]:
        each = zip(*(x.transpose(0, 1).split(list(lengths), 1) for x in (q, k, v)), strict=True)
        parts = [formulas.exact_attention(q, k, v, causal=True)[0] for q, k, v in each]
        return [torch.cat(parts, 1).transpose(0, 1)]

    return Case(
        f"Packed, causal, {len(lengths)} sequences in {list(q.shape)}",
        2 * heads * width * sum(n * n for n in lengths),
        lambda: ops.packed_attention(q, k, v, offsets, offsets, causal=True),
        "FlashAttention",
        lambda: torch.ops.aten._flash_attention_forward(
            q, k, v, offsets, offsets, longest, longest, 0.0, True, False
        ),
        exact,
    )


def _latent(
    title: str, ours: Callable[..., Any], heads: int, cache: torch.Tensor, table: torch.Tensor
) -> Case:
    q = _random(len(table), heads, 576)

    def exact() -> list[torch.Tensor]:
        parts = zip(q.double().split(16), table.split(16), strict=True)
        return [torch.cat([formulas.latent_attention(q, cache, table) for q, table in parts])]

    keys = table.numel() * cache[0].numel() // 576
    return Case(
        f"{title}, {len(table)} queries of {heads} heads, {keys // len(table)} keys each",
        2 * heads * keys * (576 + 512),
        lambda: ours(q, cache, table),
        "gather and matmul",
        lambda: formulas.latent_attention(q, cache, table),
        exact,
    )


def decode(batch: int, heads: int, length: int, page_size: int = 64) -> Case:
    pages = batch * length // page_size
    table = torch.randperm(pages, dtype=torch.int32, device=DEVICE).view(batch, -1)
    ours = functools.partial(ops.mla_decode, lengths=table.new_full([batch], length))
    return _latent("MLA decode", ours, heads, _random(pages, page_size, 576), table)


def gathered(queries: int, heads: int, keys: int, count: int) -> Case:
    indices = torch.randint(keys, (queries, count), dtype=torch.int32, device=DEVICE)
    return _latent("Gathered", ops.gathered_attention, heads, _random(keys, 576), indices)


def scan(batch: int, heads: int, length: int, width: int = 128, value_width: int = 64) -> Case:
    q, k = _random(2, batch, 1, length, width)
    v = _random(batch, heads, length, value_width)
    log_decay = -0.1 * torch.rand(batch, heads, length, device=DEVICE)

    def exact() -> list[torch.Tensor]:
        each = zip(*(x.double().split(1) for x in (q, k, v, log_decay)), strict=True)
        return [torch.cat([formulas.linear_attention(q, k, v, g, 64) for q, k, v, g in each])]

    return Case(
        f"Linear attention {list(v.shape)}, state {width}",
        # Those of the recurrence itself, which no choice of chunk changes.
        4 * v.numel() * width,
        lambda: ops.linear_attention(q, k, v, log_decay),
        "chunked matmuls",
        lambda: formulas.linear_attention(q, k, v, log_decay, 128),
        exact,
    )


def check(results: Any, exact: Sequence[torch.Tensor], weights: torch.dtype) -> None:
    """The weights and the result are each rounded once, which makes one epsilon in all."""
    results = [results] if isinstance(results, torch.Tensor) else results
    for actual, expected in zip(results, exact, strict=True):
        for order in (2, torch.inf):
            error, size = (
                torch.linalg.vector_norm(x, order) for x in (actual - expected, expected)
            )
            if not error <= torch.finfo(weights).eps * size:
                raise AssertionError(f"the relative error is {error / size:.3g} in norm {order}")


def _measure(make: Callable[..., Case], *sizes: Any) -> float | None:
    """Prints a row and gives its ratio. A failure is printed too, and spares the other rows."""
    try:
        case = make(*sizes)
        check(case.ours(), case.exact(), case.weights)
        times = timing.compare({"tegula": case.ours, "peer": case.peer})
    except Exception:
        traceback.print_exc()
        timing.print_row([str(sizes), "failed", "", "", "", ""])
        return None
    ratio = times["peer"] / times["tegula"]
    rates = [f"{case.flops / seconds / 1e12:.0f}" for seconds in times.values()]
    micros = f"{times['tegula'] * 1e6:.0f}"
    timing.print_row([case.title, micros, *rates, f"{ratio:.3f}", case.peer_name])
    return ratio


def run() -> None:
    titles = "Tegula, µs", "Tegula, TFLOP/s", "Peer, TFLOP/s", "Tegula / peer", "Peer"
    timing.print_header("bf16 attention", *titles)
    for name, make in ("Forward", functools.partial(dense, backward=False)), ("Usual form", usual):
        ratios = [ratio for shape in FORWARD if (ratio := _measure(make, *shape))]
        if len(ratios) == len(FORWARD):
            mean = f"{statistics.geometric_mean(ratios):.3f}"
            timing.print_row([f"{name}, geometric mean", "", "", "", mean, "cuDNN"])
    _measure(fp8, *FORWARD[0][:4])
    for shape in FORWARD[:2]:
        _measure(dense, *shape, True)
    _measure(windowed, 32, 8, 8192, 128, 4096, 50.0)
    _measure(packed, [4001, 517, 2900, 1333, 3777, 64, 2222, 1570], 16, 128)
    _measure(decode, 128, 128, 8192)
    _measure(gathered, 1024, 128, 32768, 2048)
    _measure(scan, 8, 80, 4096)
