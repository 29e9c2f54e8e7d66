"""What attention does differently in e4m3.

wgmma wants the keys to be the last dimension of fp8 values, so those are transposed first. It also
gives a thread other keys of the scores than it wants of the weights. A sum does not mind the order
of its terms, so the keys of the values are permuted to match, and no weight changes threads.
"""

# mypy: disable-error-code="valid-type"

from typing import Any, NamedTuple

import torch

import tegula.language as T
from tegula._compiler.chips import CHIPS
from tegula.ops import _online_softmax as softmax
from tegula.ops._launch import kernels
from tegula.ops._operands import aligned_matrices
from tegula.ops._sequences import round_up
from tegula.ops._tiles import strided

E4M3 = torch.float8_e4m3fn
#: Keys are permuted within groups of this many.
_GROUP = 16
_TILE_KEYS = 128


def result_type(dtype: torch.dtype) -> torch.dtype:
    return torch.bfloat16 if dtype == E4M3 else dtype


def suits(chip: str, value_width: int) -> bool:
    """Wider values leave no registers for a second accumulator."""
    return CHIPS[chip].has("wgmma") and value_width <= 128


def _key_at(position: Any) -> Any:
    return (
        position // _GROUP * _GROUP
        + position % 4 // 2 * 8
        + position % _GROUP // 4 * 2
        + position % 2
    )


@kernels()
def _arrange(width: int) -> Any:
    batch, heads, keys, padded = T.dynamic("batch, heads, keys, padded")
    tiles, columns = T.ceildiv(keys, _TILE_KEYS), round_up(width, 32)

    @T.prim_func
    def arrange_values(
        V: strided("v", (batch, heads, keys, width), torch.uint8),
        Arranged: T.Tensor((batch, heads, width, padded), T.uint8),
    ) -> None:
        with T.Kernel(batch * heads * tiles, threads=256) as block:
            v = T.alloc_shared((_TILE_KEYS, columns), T.uint8)
            matrix, key = block // tiles, block % tiles * _TILE_KEYS
            b, h = divmod(matrix, heads)
            T.copy(V[b, h, key, 0], v)
            # An iteration turns a patch of 16 keys by 4 columns, so that it moves whole words.
            # Two neighbours fill a sector.
            for pair, j, half in T.Parallel(_TILE_KEYS // _GROUP // 2, columns // 4, 2):
                group = 2 * pair + half
                patch = [
                    [v[group * _GROUP + _key_at(i), 4 * j + n] for n in range(4)]
                    for i in range(_GROUP)
                ]
                for n, column in enumerate(zip(*patch, strict=True)):
                    for i, value in enumerate(column):
                        Arranged[b, h, 4 * j + n, key + group * _GROUP + i] = value

    return arrange_values


def arranged(chip: str, v: torch.Tensor) -> torch.Tensor:
    """[batch, heads, width, keys], with the keys permuted and padded with zeros."""
    v = aligned_matrices(v).view(torch.uint8)
    batch, heads, keys, width = v.shape
    result = v.new_empty(batch, heads, width, round_up(keys, _GROUP))
    _arrange(chip, width)(v, result)
    return result.view(E4M3)


class Pending(NamedTuple):
    """The last tile's product, and the factor by which the sums must shrink before it is added.

    Tensor cores keep only some 14 bits of a sum of fp8 products, so the total stays out of them.
    Adding the product a step late leaves nothing between its gemm and the next one.
    """

    product: Any
    decay: Any


@T.macro
def start(running: softmax.Running) -> Pending:
    product, decay = (T.alloc_fragment(x.shape, T.float32) for x in (running.sums, running.total))
    T.clear(product)
    T.clear(decay)
    return Pending(product, decay)


@T.macro
def settle(running: softmax.Running, pending: Pending) -> None:
    for i, j in T.Parallel(*running.sums.shape):
        running.sums[i, j] = T.fma(running.sums[i, j], pending.decay[i], pending.product[i, j])


@T.macro
def add_values(
    running: softmax.Running, pending: Pending, scores: Any, weights: Any, v: Any
) -> None:
    """Multiplies a tile of `arranged` values by the weights that the scores give."""
    decay = softmax.exponentiate(running, scores, weights.dtype)
    settle(running, pending)
    T.copy(decay, pending.decay)
    for i, j in T.Parallel(*weights.shape):
        weights[i, j] = scores[i, _key_at(j)]
    T.gemm(weights, v, pending.product, transpose_B=True, clear_accum=True)
