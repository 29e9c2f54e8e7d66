"""The matrix products and the convolution of `tegula.ops`, beside torch's."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from benchmarks.cases import Case, normal, report
from tegula import ops

FP8 = torch.float8_e4m3fn


def _whole(*shape: int, dtype: torch.dtype) -> Any:
    """Normal values rounded to whole numbers, whose sums even fp8's accumulators hold."""
    return (2 * normal(*shape)).round().to(dtype)


def matmul(M: int, N: int, K: int, dtype: torch.dtype = torch.bfloat16, **options: Any) -> Case:
    def with_precision() -> Any:
        torch.set_float32_matmul_precision(options.get("precision", "highest"))
        try:
            return a @ b
        finally:
            torch.set_float32_matmul_precision("highest")

    a, b = normal(M, K).to(dtype), normal(N, K).to(dtype).T
    notes = "".join(f", {name}={value}" for name, value in options.items())
    return Case(
        f"matmul, {M}x{N}x{K} {str(dtype).removeprefix('torch.')}{notes}",
        partial(ops.matmul, a, b, **options),
        a.double() @ b.double(),
        {"mm": with_precision if dtype == torch.float32 else partial(torch.mm, a, b)},
        2 * M * N * K,
    )


def fused(M: int, N: int, K: int) -> Case:
    a, b, bias = normal(M, K), normal(N, K).T / K**0.5, normal(N)
    return Case(
        f"matmul, {M}x{N}x{K}, bias and gelu_tanh",
        partial(ops.matmul, a, b, bias=bias, activation="gelu_tanh"),
        functional.gelu(a.double() @ b.double() + bias, approximate="tanh"),
        {"_addmm_activation": partial(torch._addmm_activation, bias, a, b, use_gelu=True)},
        2 * M * N * K,
    )


def int8(M: int, N: int, K: int) -> Case:
    a, b = _whole(M, K, dtype=torch.int8), _whole(N, K, dtype=torch.int8).T
    return Case(
        f"matmul, {M}x{N}x{K} int8",
        partial(ops.matmul, a, b),
        a.double() @ b.double(),
        {"_int_mm": partial(torch._int_mm, a, b)},
        2 * M * N * K,
    )


def fp8(M: int, N: int, K: int, precision: str) -> Case:
    a, b, scale = _whole(M, K, dtype=FP8), _whole(N, K, dtype=FP8).T, normal().float().exp()
    options = {"out_dtype": torch.bfloat16, "use_fast_accum": precision == "high"}
    return Case(
        f"matmul, {M}x{N}x{K} fp8, precision={precision}",
        partial(ops.matmul, a, b, scale_a=scale, scale_b=scale, precision=precision),
        a.double() @ b.double() * scale.double() ** 2,
        {"_scaled_mm": partial(torch._scaled_mm, a, b, scale, scale, **options)},
        2 * M * N * K,
    )


def blockwise(M: int, N: int, K: int) -> Case:
    a, w = _whole(M, K, dtype=FP8), _whole(N, K, dtype=FP8)
    scale_a, scale_w = (normal(rows, K // 128).float().sigmoid() for rows in (M, N // 128))
    left = a.double() * scale_a.repeat_interleave(128, 1)
    right = w.double() * scale_w.repeat_interleave(128, 0).repeat_interleave(128, 1)
    theirs = (a, w.T, scale_a.T.contiguous().T, scale_w.T)
    return Case(
        f"blockwise_matmul, {M}x{N}x{K}",
        partial(ops.blockwise_matmul, a, w.T, scale_a, scale_w.T),
        left @ right.T,
        {"_scaled_mm": partial(torch._scaled_mm, *theirs, out_dtype=torch.bfloat16)},
        2 * M * N * K,
    )


def int4(M: int, N: int, K: int) -> Case:
    x, scales = normal(M, K), normal(N, K // 128)
    levels = torch.randint(0, 16, (N, K), dtype=torch.uint8, device=x.device)
    even, odd = levels[:, ::2], levels[:, 1::2]
    w = (levels.to(x.dtype) - 8) * scales.repeat_interleave(128, 1)
    peers = {"mm of bf16 weights": partial(torch.mm, x, w.T)}
    if x.is_cuda and M <= 64:
        packed = torch._convert_weight_to_int4pack(even << 4 | odd, 8)
        affine = torch.stack([scales.T, torch.zeros_like(scales.T)], 2).contiguous()
        peers["_weight_int4pack_mm"] = partial(torch._weight_int4pack_mm, x, packed, 128, affine)
    return Case(
        f"int4_linear, {M}x{N}x{K}",
        partial(ops.int4_linear, x, odd << 4 | even, scales),
        x.double() @ w.double().T,
        peers,
        2 * M * N * K,
    )


def grouped(groups: int, M: int, N: int, K: int) -> Case:
    a, b = normal(M, K), normal(groups, N, K).mT
    sizes = torch.randint(0, groups, (M,)).bincount(minlength=groups)
    offsets = sizes.cumsum(0).int().to(a.device)
    pairs = list(zip(a.split(sizes.tolist()), b, strict=True))
    return Case(
        f"grouped_matmul, {M}x{N}x{K} in {groups} groups",
        partial(ops.grouped_matmul, a, b, offsets),
        torch.cat([rows.double() @ matrix.double() for rows, matrix in pairs]),
        {"_grouped_mm": partial(torch._grouped_mm, a, b, offsets)},
        2 * M * N * K,
    )


def conv2d(batch: int, side: int, channels: int) -> Case:
    x, w = (
        normal(count, size, size, channels, dtype=torch.float16).permute(0, 3, 1, 2)
        for count, size in ((batch, side), (channels, 3))
    )
    return Case(
        f"conv2d, {batch}x{side}x{side}x{channels} fp16, 3x3",
        partial(ops.conv2d, x, w, padding=1),
        functional.conv2d(x.double(), w.double(), padding=1),
        {"conv2d": partial(functional.conv2d, x, w, padding=1)},
        2 * x.numel() * 9 * channels,
    )


CASES = [
    partial(matmul, 4096, 4096, 4096),
    partial(matmul, 128, 8192, 8192),
    partial(matmul, 256, 256, 65536, split_k=16),
    partial(fused, 4096, 4096, 4096),
    partial(matmul, 4096, 4096, 4096, torch.float32, precision="high"),
    partial(matmul, 2048, 2048, 2048, torch.float32),
    partial(matmul, 2048, 2048, 2048, torch.float64),
    partial(int8, 4096, 4096, 4096),
    partial(fp8, 4096, 4096, 4096, "highest"),
    partial(fp8, 4096, 4096, 4096, "high"),
    partial(blockwise, 4096, 4096, 4096),
    partial(int4, 16, 8192, 8192),
    partial(int4, 4096, 4096, 4096),
    partial(grouped, 8, 8192, 2048, 7168),
    partial(conv2d, 128, 64, 128),
    partial(conv2d, 128, 14, 256),
]


def run() -> None:
    torch.backends.cudnn.benchmark = True
    report("bf16 unless named", CASES, is_memory_bound=False)
