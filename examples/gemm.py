"""A matrix product with a fused epilogue: C = relu(A @ B + bias)."""

# Parameters are annotated with calls, which are no types to mypy.
# mypy: disable-error-code="valid-type"

import argparse
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

import tegula
import tegula.language as T


def linear_relu(M: int, N: int, K: int, bm: int = 128, bn: int = 128, bk: int = 64) -> Any:
    @T.prim_func
    def gemm(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((K, N), "float16"),
        bias: T.Tensor((N,), "float32"),
        C: T.Tensor((M, N), "float16"),
    ) -> None:
        with T.Kernel(T.ceildiv(N, bn), T.ceildiv(M, bm), threads=128) as (bx, by):
            A_tile = T.alloc_shared((bm, bk), "float16")
            B_tile = T.alloc_shared((bk, bn), "float16")
            acc = T.alloc_fragment((bm, bn), "float32")
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, bk), num_stages=3):
                T.copy(A[by * bm, k * bk], A_tile)
                T.copy(B[k * bk, bx * bn], B_tile)
                T.gemm(A_tile, B_tile, acc)
            for i, j in T.Parallel(bm, bn):
                acc[i, j] = T.max(acc[i, j] + bias[bx * bn + j], 0)
            T.copy(acc, C[by * bm, bx * bn])

    return gemm


def run(program: Any, *arrays: Any) -> tuple[Any, str]:
    """The result and the target: a GPU if torch finds one, and otherwise the CPU."""
    if importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            kernel = tegula.compile(program, out_idx=-1, target="cuda")
            result = kernel(*(torch.from_numpy(each).cuda() for each in arrays))
            return result.cpu().numpy(), kernel.target
    return tegula.compile(program, out_idx=-1, target="cpu")(*arrays), "cpu"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).resolve().parents[1] / "build" / "gemm.sm_90a.ptx"
    parser.add_argument("--ptx", type=Path, default=default, help="where to write the PTX")
    ptx = parser.parse_args().ptx

    # No size is a multiple of its tile: the compiler takes care of the edges.
    M, N, K = 1000, 1000, 520
    program = linear_relu(M, N, K)
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in [(M, K), (K, N)])
    bias = random.standard_normal(N, np.float32)
    result, target = run(program, a, b, bias)
    expected = np.maximum(a.astype(np.float64) @ b.astype(np.float64) + bias, 0)
    # Rounding the result to float16 costs up to 2 ** -11 of it.
    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-3)

    # Any chip compiles without a GPU.
    hopper = tegula.compile(program, out_idx=-1, target="sm_90a")
    print(hopper.explain())
    ptx.parent.mkdir(parents=True, exist_ok=True)
    ptx.write_text(hopper.asm["ptx"])

    error = np.abs(result - expected).max()
    print(f"\nRan {M}x{N}x{K} on {target}: it matches float64 to within {error:.1e}.")
    print(f"The PTX for sm_90a is in {ptx}")


if __name__ == "__main__":
    main()
