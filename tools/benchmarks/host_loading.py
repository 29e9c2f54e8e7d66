"""Times a kernel from its definition to its loaded code. A process does so once, on a cue."""

import gc
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

import tegula
from benchmarks import programs
from tegula import ops
from tegula.ops import _launch

DEVICE = "cuda"
TILING = programs.Tiling(128, 256, 64, 3, 256)
#: Takes a kernel and the arguments of a call of it.
Load = Callable[..., None]


def empty(*shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device=DEVICE)


def gemm() -> Callable[[Load], object]:
    x, w, y = empty(3, 4096, 4096)
    sizes = 4096, 4096, 4096
    return lambda load: load(tegula.compile(programs.linear(*sizes, TILING, "bfloat16")), x, w, y)


def attention() -> Callable[[Load], object]:
    q, k, v = empty(3, 1, 16, 4096, 128)
    for module in [each for name, each in sys.modules.items() if name.startswith("tegula.ops.")]:
        for each in vars(module).values():
            if isinstance(each, _launch.Kernels):
                each._compiled.clear()

    def define(load: Load) -> None:
        with _launch.intercepted(load):
            ops.attention(q, k, v, causal=True)

    return define


KERNELS = {"GEMM": gemm, "Causal attention": attention}


def seconds_to_load(name: str, wait: Callable[[], object] = lambda: None) -> float:
    define, loaded = KERNELS[name](), []

    def load(kernel: tegula.JITKernel, *args: Any) -> None:
        kernel._launcher.bind(args)
        loaded.append(kernel)

    # Torch's allocator then has memory at hand, for large results and for small ones.
    empty(1 << 25), empty(1)
    torch.cuda.synchronize()
    # A full collection walks all of torch's objects, and would fall into one kernel's time.
    gc.collect()
    wait()
    start = time.perf_counter()
    define(load)
    seconds = time.perf_counter() - start
    for kernel in loaded:
        kernel._launcher.unload()
    return seconds


if __name__ == "__main__":
    print(seconds_to_load(sys.argv[1], lambda: input("ready\n")))
