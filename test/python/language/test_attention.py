"""Attention exercises layouts, reductions and channels together."""

import math

import pytest
import torch

import tegula.language as T
from support import has_remark


def causal_attention(width, bm, bn, threads):
    length = T.dynamic("length")
    sequence, scale = T.Tensor((length, width), "float16"), math.log2(math.e) / math.sqrt(width)

    @T.prim_func
    def attention(Q: sequence, K: sequence, V: sequence, out: T.Tensor((length, width))):
        with T.Kernel(T.ceildiv(length, bm), threads=threads) as block:
            q = T.alloc_shared((bm, width), "float16")
            k, v = (T.alloc_shared((bn, width), "float16") for _ in range(2))
            scores = T.alloc_fragment((bm, bn), "float32")
            weights = T.alloc_fragment((bm, bn), "float16")
            acc = T.alloc_fragment((bm, width), "float32")
            peak, decay, part, total = (T.alloc_fragment(bm, "float32") for _ in range(4))
            T.copy(Q[block * bm, 0], q)
            T.clear(acc)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            for step in T.Pipelined(T.ceildiv((block + 1) * bm, bn), num_stages=2):
                T.copy(K[step * bn, 0], k)
                for i, j in T.Parallel(bm, bn):
                    is_seen = step * bn + j <= block * bm + i
                    scores[i, j] = 0 if is_seen else -T.infinity("float32")
                T.gemm(q, k, scores, transpose_B=True)
                T.copy(peak, decay)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i in T.Parallel(bm):
                    decay[i] = T.exp2((decay[i] - peak[i]) * scale)
                for i, j in T.Parallel(bm, bn):
                    scores[i, j] = T.exp2((scores[i, j] - peak[i]) * scale)
                T.reduce_sum(scores, part, dim=1)
                for i in T.Parallel(bm):
                    total[i] = total[i] * decay[i] + part[i]
                T.copy(scores, weights)
                for i, j in T.Parallel(bm, width):
                    acc[i, j] *= decay[i]
                T.copy(V[step * bn, 0], v)
                T.gemm(weights, v, acc)
            for i, j in T.Parallel(bm, width):
                acc[i, j] /= total[i]
            T.copy(acc, out[block * bm, 0])

    return attention


@pytest.mark.parametrize(
    ("width", "bm", "bn", "threads", "warps_own_rows"),
    [(64, 64, 64, 128, True), (96, 128, 80, 256, True), (64, 64, 64, 256, False)],
)
def test_causal_attention(target, width, bm, bn, threads, warps_own_rows):
    q, k, v = torch.randn(3, 200, width).half()
    run = target.compile(causal_attention(width, bm, bn, threads), -1)

    def exact(values):
        operands = (x.double() for x in (q, k, values))
        return torch.nn.functional.scaled_dot_product_attention(*operands, is_causal=True)

    # Each weight is rounded once to float16, and the rest is float32's error.
    assert ((run(q, k, v) - exact(v)).abs() <= exact(v.abs()) * (2**-11 + 2**-15)).all()
    # Tensor memory gives a row to one thread of each warpgroup, so two warpgroups share the rows.
    if warps_own_rows and not (target.is_shader or (target.has("tcgen05") and threads == 256)):
        assert not has_remark(run.kernel, "through-shared-memory")
        assert not has_remark(run.kernel, "fragment-in-shared-memory")
        assert not has_remark(run.kernel, "reduction-across-warps")
