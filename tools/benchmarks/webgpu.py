"""A float32 GEMM through WebGPU, beside cuBLAS's on the same GPU.

The two share no events, so both are timed by the wall clock, over a batch of launches.
"""

import functools
import statistics
import time
from collections.abc import Callable

import torch

import tegula
from benchmarks import programs, timing
from benchmarks.programs import Tiling
from tegula import webgpu
from tegula._drivers import webgpu_driver

SIZE, LAUNCHES = 4096, 20
_SHAPES = (128, 128, 256), (128, 128, 128), (128, 64, 128), (256, 128, 256), (64, 128, 128)
TILINGS = [Tiling(m, n, k, 2, threads) for m, n, threads in _SHAPES for k in (8, 16)]


def _seconds(work: timing.Work, wait: Callable[[], None]) -> float:
    time.sleep(timing.REST_SECONDS)
    start = time.perf_counter()
    for _ in range(LAUNCHES):
        work()
    wait()
    return (time.perf_counter() - start) / LAUNCHES


def run() -> None:
    x, w = torch.randn(2, SIZE, SIZE, device="cuda")
    exact, out = x.double() @ w.double(), torch.empty_like(x)
    operands, candidates = [webgpu.to_device(each) for each in (x, w)], {}
    for tiling in TILINGS:
        program = programs.linear(SIZE, SIZE, SIZE, tiling, "float32", transposed=False)
        result = webgpu.DeviceArray((SIZE, SIZE), "float32")
        kernel = tegula.compile(program, target="webgpu")
        candidates[tiling] = functools.partial(kernel, *operands, result)
        candidates[tiling]()
        timing.check(str(tiling), result.torch().cuda(), exact)
    best = min(TILINGS, key=lambda tiling: _seconds(candidates[tiling], webgpu.synchronize))
    peer = functools.partial(torch.mm, x, w, out=out)
    contenders = (candidates[best], webgpu.synchronize), (peer, torch.cuda.synchronize)
    rounds = [[_seconds(*each) for each in contenders] for _ in range(timing.ROUNDS)]
    rates = [2 * SIZE**3 / statistics.median(each) / 1e12 for each in zip(*rounds, strict=True)]
    title = f"float32 GEMM, {SIZE}³, TFLOP/s"
    timing.print_header(title, "Tegula", "cuBLAS", "Tegula / cuBLAS", "Tile")
    cells = [f"{rate:.1f}" for rate in rates] + [f"{rates[0] / rates[1]:.2f}"]
    tile = f"{best.m}x{best.n}x{best.k}, {best.threads} threads"
    timing.print_row([webgpu_driver.device_for().description, *cells, tile])
