"""Attention as TileLang's users write it, with the mask in the scores before the first gemm."""

# mypy: disable-error-code="valid-type, index"

import math
from typing import Any

import tegula.language as T


def attention(
    shape: tuple[int, ...], causal: bool, rows: int, keys: int, stages: int, threads: int
) -> Any:
    batch, heads, length, width = shape
    factor = math.log2(math.e) / math.sqrt(width)
    tensor = T.Tensor(shape, T.bfloat16)

    @T.prim_func
    def usual_attention(Q: tensor, K: tensor, V: tensor, Out: tensor) -> None:
        with T.Kernel(T.ceildiv(length, rows), heads, batch, threads=threads) as (tile, h, b):
            q = T.alloc_shared((rows, width), T.bfloat16)
            k, v = (T.alloc_shared((keys, width), T.bfloat16) for _ in range(2))
            scores = T.alloc_fragment((rows, keys), T.float32)
            weights = T.alloc_fragment((rows, keys), T.bfloat16)
            sums = T.alloc_fragment((rows, width), T.float32)
            top, before, decay, part, total = (T.alloc_fragment(rows, T.float32) for _ in range(5))
            T.copy(Q[b, h, tile * rows, 0], q)
            T.clear(sums)
            T.clear(total)
            T.fill(top, -T.infinity(T.float32))
            seen = T.min((tile + 1) * rows, length) if causal else length
            for step in T.Pipelined(T.ceildiv(seen, keys), num_stages=stages):
                T.copy(K[b, h, step * keys, 0], k)
                for i, j in T.Parallel(rows, keys):
                    last = tile * rows + i if causal else length - 1
                    scores[i, j] = 0 if step * keys + j <= last else -T.infinity(T.float32)
                T.gemm(q, k, scores, transpose_B=True)
                T.copy(top, before)
                T.reduce_max(scores, top, dim=1, clear=False)
                for i in T.Parallel(rows):
                    decay[i] = T.exp2(before[i] * factor - top[i] * factor)
                for i, j in T.Parallel(rows, keys):
                    scores[i, j] = T.exp2(scores[i, j] * factor - top[i] * factor)
                T.reduce_sum(scores, part, dim=1)
                for i in T.Parallel(rows):
                    total[i] = total[i] * decay[i] + part[i]
                T.copy(scores, weights)
                for i, j in T.Parallel(rows, width):
                    sums[i, j] *= decay[i]
                T.copy(V[b, h, step * keys, 0], v)
                T.gemm(weights, v, sums)
            for i, j in T.Parallel(rows, width):
                sums[i, j] /= total[i]
            T.copy(sums, Out[b, h, tile * rows, 0])

    return usual_attention
