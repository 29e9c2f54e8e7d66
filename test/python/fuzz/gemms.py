"""Random GEMMs, which vary in what surrounds the main loop."""

import dataclasses
import random

import torch

import tegula
import tegula.language as T

CHIPS = ("sm_90a", "sm_90a", "sm_90a", "sm_80", "sm_100a", "gfx942")
STARTS = ("clear", "bias", "shared bias", "matrix", "first gemm")
ENDS = ("copy", "loop", "shared", "shared update", "twice", "atomic", "row maximum", "mirror")


@dataclasses.dataclass(frozen=True)
class Gemm:
    """C = end(start + A B), where C comes with values of its own."""

    chip: str
    sizes: tuple[int, int, int]
    is_dynamic: bool
    tile: tuple[int, int, int]
    threads: int
    stages: int
    transposes: bool
    start: str
    end: str
    dtype: str
    is_streamed: bool = False

    @staticmethod
    def draw(seed):
        pick = random.Random(seed).choice
        tile = pick([64, 128]), pick([32, 64, 128]), pick([16, 32, 64])
        sizes = [extent * pick([1, 2, 3]) - pick([0, 0, 8]) for extent in tile]
        if is_streamed := pick([False, False, True]):
            sizes[2] += tile[2] * pick([0, 5, 14, 25])
        return Gemm(
            chip=pick(CHIPS),
            sizes=tuple(sizes),
            is_dynamic=pick([False, True, True]),
            tile=tile,
            threads=pick([128, 2 * tile[0]]),
            stages=pick([0, 1, 2, 3, 4]),
            transposes=pick([False, True]),
            start=pick(STARTS),
            end=pick(ENDS),
            dtype=pick(["float16", "float32"]),
            is_streamed=is_streamed,
        )

    def program(self):
        m, n, k = T.dynamic("m, n, k") if self.is_dynamic else self.sizes
        bm, bn, bk = self.tile
        start, end, dtype, transposes = self.start, self.end, self.dtype, self.transposes
        threads, stages = self.threads, self.stages

        @T.prim_func
        def main(
            A: T.Tensor((m, k), "float16"),
            B: T.Tensor((n, k) if transposes else (k, n), "float16"),
            Bias: T.Tensor(n, "float16"),
            C: T.Tensor((m, n), dtype),
            D: T.Tensor((m, n), dtype),
        ):
            with T.Kernel(T.ceildiv(n, bn), T.ceildiv(m, bm), threads=threads) as (bx, by):
                a = T.alloc_shared((bm, bk), "float16")
                b = T.alloc_shared((bn, bk) if transposes else (bk, bn), "float16")
                acc, out = T.alloc_fragment((bm, bn), "float32"), T.alloc_shared((bm, bn), dtype)
                top, left = by * bm, bx * bn
                if start == "clear":
                    T.clear(acc)
                elif start == "matrix":
                    T.copy(C[top, left], acc)
                elif start == "bias":
                    for i, j in T.Parallel(bm, bn):
                        acc[i, j] = Bias[left + j]
                elif start == "shared bias":
                    bias = T.alloc_shared(bn, "float16")
                    T.copy(Bias[left], bias)
                    for i, j in T.Parallel(bm, bn):
                        acc[i, j] = bias[j]

                for step in T.Pipelined(T.ceildiv(k, bk), num_stages=stages):
                    T.copy(A[top, step * bk], a)
                    T.copy(B[left, step * bk] if transposes else B[step * bk, left], b)
                    clears = start == "first gemm" and step == 0
                    T.gemm(a, b, acc, transpose_B=transposes, clear_accum=clears)

                if end == "copy":
                    T.copy(acc, C[top, left])
                elif end == "loop":
                    for i, j in T.Parallel(bm, bn):
                        C[top + i, left + j] += T.max(acc[i, j], 0)
                elif end == "shared":
                    T.copy(acc, out)
                    T.copy(out, C[top, left])
                elif end == "shared update":
                    T.copy(C[top, left], out)
                    for i, j in T.Parallel(bm, bn):
                        out[i, j] += acc[i, j]
                    T.copy(out, C[top, left])
                elif end == "twice":
                    for i, j in T.Parallel(bm, bn):
                        out[i, j] = acc[i, j]
                        D[top + i, left + j] = out[i, j] + 1
                    T.copy(out, C[top, left])
                elif end == "atomic":
                    T.atomic_add(C[top, left], acc)
                elif end == "row maximum":
                    peak = T.alloc_fragment(bm, "float32")
                    T.reduce_max(acc, peak, dim=1)
                    for i, j in T.Parallel(bm, bn):
                        C[top + i, left + j] = acc[i, j] - peak[i]
                else:
                    T.copy(acc, out)
                    for i, j in T.Parallel(bm, bn):
                        C[top + i, left + j] = out[i, bn - 1 - j]

        return main

    def expected(self, a, b, bias, c, d):
        c, d, n, bn = c.float(), d.float(), self.sizes[1], self.tile[1]
        total = a.float() @ (b.T if self.transposes else b).float()
        total += c if self.start == "matrix" else bias * self.start.endswith("bias")
        tiles = torch.nn.functional.pad(total, (0, -n % bn)).unflatten(1, (-1, bn))
        results = {
            "loop": c + total.relu(),
            "shared update": c + total,
            "atomic": c + total,
            "row maximum": (tiles - tiles.amax(2, keepdim=True)).flatten(1)[:, :n],
            "mirror": tiles.flip(2).flatten(1)[:, :n],
        }
        return results.get(self.end, total), total + 1 if self.end == "twice" else d

    def check(self, run):
        """`run` takes the kernel and its arguments."""
        m, n, k = self.sizes
        shapes = (m, k), (n, k) if self.transposes else (k, n), (n,), (m, n), (m, n)
        dtypes = 3 * [torch.float16] + 2 * [getattr(torch, self.dtype)]
        tensors = [torch.randint(-2, 3, s).to(t) for s, t in zip(shapes, dtypes, strict=True)]
        expected = self.expected(*tensors)
        configs = {"tegula.always_stream_k": self.is_streamed}
        run(tegula.compile(self.program(), target=self.chip, pass_configs=configs), *tensors)
        for actual, wanted in zip(tensors[3:], expected, strict=True):
            torch.testing.assert_close(actual.float(), wanted, rtol=0, atol=0)
