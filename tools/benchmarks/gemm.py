"""bfloat16 and fp8 X·Wᵀ beside cuBLAS and Triton."""

import functools
import math
import statistics
from collections.abc import Callable

import torch

import tegula
from benchmarks import cublaslt, programs, timing, triton_gemm
from benchmarks.programs import Tiling

SHAPES = [
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (4096, 14336, 4096),
    (4000, 4104, 4008),
    (128, 8192, 8192),
]
TILINGS = [
    Tiling(128, 256, 64, 4, 256),
    Tiling(256, 128, 64, 4, 512),
    Tiling(192, 176, 64, 4, 384),
    Tiling(64, 128, 64, 8, 128),
]
TRITON_TILINGS = [
    Tiling(128, 256, 64, 3, 256),
    Tiling(128, 128, 64, 4, 128),
    Tiling(128, 64, 128, 4, 128),
]
FP8_SHAPE, FP8_TILING = (8192, 8192, 8192), Tiling(128, 256, 128, 4, 256)


def _print_rates(shape: tuple[int, ...], times: dict[str, float], tiling: Tiling) -> float:
    ratio = times["cublas"] / times["tegula"]
    rates = (f"{2 * math.prod(shape) / seconds / 1e12:.0f}" for seconds in times.values())
    timing.print_row(["x".join(map(str, shape)), *rates, f"{ratio:.3f}", tiling])
    return ratio


def _bfloat16(M: int, N: int, K: int) -> float:
    x, w = (torch.randn(rows, K, device="cuda", dtype=torch.bfloat16) for rows in (M, N))
    y, exact = x.new_empty(M, N), x.double() @ w.double().T
    ours = {
        tiling: functools.partial(
            tegula.compile(programs.linear(M, N, K, tiling, "bfloat16")), x, w, y
        )
        for tiling in TILINGS
    }
    vendor = cublaslt.linear(x, w, y)
    vendor["torch.mm"] = functools.partial(torch.mm, x, w.T, out=y)
    theirs = {tiling: triton_gemm.linear(x, w, y, tiling) for tiling in TRITON_TILINGS}
    best = timing.best_checked(ours, y, exact)
    contenders: dict[str, timing.Work] = {
        "tegula": ours[best],
        "cublas": timing.fastest(vendor),
        "triton": theirs[timing.best_checked(theirs, y, exact)],
    }
    timing.check_peer(contenders["cublas"], y, exact)
    return _print_rates((M, N, K), timing.compare(contenders), best)


def _fp8(M: int, N: int, K: int) -> None:
    def operands(draw: Callable[[torch.Tensor], torch.Tensor]) -> list[torch.Tensor]:
        normal = (torch.randn(rows, K, device="cuda") for rows in (M, N))
        return [draw(each).to(torch.float8_e4m3fn) for each in normal]

    # Tensor cores keep some 14 bits of a sum of fp8 products, so the check takes whole numbers.
    x, w = operands(torch.round)
    y, exact = x.new_empty(M, N, dtype=torch.bfloat16), x.double() @ w.double().T
    kernel = tegula.compile(programs.linear(M, N, K, FP8_TILING, "float8_e4m3fn"))
    ours, vendor = functools.partial(kernel, x, w, y), cublaslt.linear(x, w, y)
    timing.best_checked({"tegula": ours, **vendor}, y, exact)
    for operand, values in zip((x, w), operands(torch.clone), strict=True):
        operand.copy_(values)
    times = timing.compare({"tegula": ours, "cublas": timing.fastest(vendor)})
    _print_rates((M, N, K), times, FP8_TILING)


def run() -> None:
    timing.print_header(
        "bf16 GEMM, TFLOP/s", "Tegula", "cuBLAS", "Triton", "Tegula / cuBLAS", "Tile"
    )
    mean = statistics.geometric_mean([_bfloat16(*shape) for shape in SHAPES])
    timing.print_row(["Geometric mean", "", "", "", f"{mean:.3f}", ""])
    print()
    timing.print_header("fp8 GEMM, TFLOP/s", "Tegula", "cuBLASLt", "Tegula / cuBLASLt", "Tile")
    _fp8(*FP8_SHAPE)
