"""Manifold-constrained hyper-connections: the steps before and after a layer."""

# mypy: disable-error-code="valid-type"

from typing import Any

import torch

import tegula.language as T
from tegula._compiler.targets import is_amd
from tegula.math import cdiv
from tegula.ops._checks import HALVES, check_count, check_dtype, check_shape, check_tensors
from tegula.ops._launch import chip_of, kernels, processors
from tegula.ops._operands import dense
from tegula.ops._operation import has_data, operation
from tegula.ops._rows import RowTile
from tegula.ops._tiles import Tile

_DTYPES = (*HALVES, torch.float32)
_MOST_STREAMS = 8
# The projection has so few columns that only splitting its depth fills a GPU.
_MOST_SPLITS = 8
_STREAMING = RowTile(1, 1024, 128)
_GATED_TOKENS = 8


def _projection_tile(chip: str, dtype: torch.dtype, count: int) -> Tile:
    if chip == "sm_90a" and dtype in HALVES:
        return Tile(128, cdiv(count, 8) * 8, 128, 4, 256)
    if is_amd(chip):
        return Tile(64, cdiv(count, 16) * 16, 32, 2, 256)
    return Tile(64, cdiv(count, 8) * 8, 64, 4, 128)


@kernels()
def _project(dtype: torch.dtype, depth: int, count: int, splits: int, tile: Tile) -> Any:
    """For each part of the depth: the products with the weights, then the sum of squares."""
    tokens = T.dynamic("tokens")
    steps = cdiv(cdiv(depth, tile.k), splits)

    @T.prim_func
    def project(
        X: T.Tensor((tokens, depth), dtype),
        W: T.Tensor((count, depth), T.float32),
        Sums: T.Tensor((tokens, splits, count + 1), T.float32),
    ) -> None:
        with T.Kernel(T.ceildiv(tokens, tile.m), splits, threads=tile.threads) as (block, split):
            narrow = T.alloc_shared((tile.m, tile.k), dtype)
            w = T.alloc_shared((tile.n, tile.k), T.float32)
            x = T.alloc_fragment((tile.m, tile.k), T.float32)
            squares = T.alloc_fragment((tile.m, tile.k), T.float32)
            products = T.alloc_fragment((tile.m, tile.n), T.float32)
            energy = T.alloc_fragment(tile.m, T.float32)
            token = block * tile.m
            T.clear(products)
            T.clear(energy)
            for step in T.Pipelined(steps, num_stages=tile.stages):
                k = (split * steps + step) * tile.k
                T.copy(X[token, k], narrow)
                T.copy(W[0, k], w)
                T.copy(narrow, x)
                for i, j in T.Parallel(tile.m, tile.k):
                    squares[i, j] = x[i, j] * x[i, j]
                T.reduce_sum(squares, energy, clear=False)
                T.gemm(x, w, products, transpose_B=True)
            T.copy(products, Sums[token : token + tile.m, split, :count])
            T.copy(energy, Sums[token : token + tile.m, split, count])

    return project


@kernels()
def _gate(streams: int, width: int, splits: int) -> Any:
    tokens = T.dynamic("tokens")
    count, group = streams * (streams + 2), _GATED_TOKENS
    matrices = (group, streams, streams)

    @T.prim_func
    def gate(
        Sums: T.Tensor((tokens, splits, count + 1), T.float32),
        Scale: T.Tensor(3, T.float32),
        Base: T.Tensor(count, T.float32),
        Pre: T.Tensor((tokens, streams), T.float32),
        Post: T.Tensor((tokens, streams), T.float32),
        Comb: T.Tensor((tokens, streams, streams), T.float32),
        iterations: T.int32,
        post_scale: T.float32,
        norm_eps: T.float32,
        eps: T.float32,
    ) -> None:
        with T.Kernel(T.ceildiv(tokens, group), threads=128) as block:
            sums = T.alloc_shared((group, count + 1), T.float32)
            comb = T.alloc_fragment(matrices, T.float32)
            by_row = T.alloc_fragment((group, streams), T.float32)
            by_column = T.alloc_fragment((group, streams), T.float32)
            first = block * group

            def logit(t: Any, part: int, index: Any) -> Any:
                at = part * streams + index
                z = sums[t, at] * T.rsqrt(sums[t, count] / (streams * width) + norm_eps)
                return z * Scale[part] + Base[at]

            for t, j in T.Parallel(group, count + 1):
                sums[t, j] = sum(Sums[first + t, split, j] for split in range(splits))
            for t, s in T.Parallel(group, streams):
                Pre[first + t, s] = T.sigmoid(logit(t, 0, s)) + eps
                Post[first + t, s] = T.sigmoid(logit(t, 1, s)) * post_scale
            for t, i, j in T.Parallel(*matrices):
                comb[t, i, j] = logit(t, 2, i * streams + j)
            T.reduce_max(comb, by_row, dim=2)
            for t, i, j in T.Parallel(*matrices):
                comb[t, i, j] = T.exp(comb[t, i, j] - by_row[t, i])
            for iteration in range(iterations):
                T.reduce_sum(comb, by_row, dim=2)
                for t, i, j in T.Parallel(*matrices):
                    if iteration == 0:
                        comb[t, i, j] = comb[t, i, j] / by_row[t, i] + eps
                    else:
                        comb[t, i, j] /= by_row[t, i] + eps
                T.reduce_sum(comb, by_column, dim=1)
                for t, i, j in T.Parallel(*matrices):
                    comb[t, i, j] /= by_column[t, j] + eps
            T.copy(comb, Comb[first, 0, 0])

    return gate


@kernels()
def _merge(dtype: torch.dtype, streams: int, width: int, tile: RowTile) -> Any:
    tokens = T.dynamic("tokens")
    parts = cdiv(width, tile.columns)

    @T.prim_func
    def merge(
        Residual: T.Tensor((tokens, streams, width), dtype),
        Pre: T.Tensor((tokens, streams), T.float32),
        Out: T.Tensor((tokens, width), dtype),
    ) -> None:
        with T.Kernel(tokens * parts, threads=tile.threads) as block:
            # The last columns come first, since the projection has left those in L2.
            t, part = block % tokens, parts - 1 - block // tokens
            for j in T.Parallel(tile.columns):
                at = part * tile.columns + j
                Out[t, at] = sum(Pre[t, s] * Residual[t, s, at] for s in range(streams))

    return merge


@kernels()
def _spread(dtype: torch.dtype, streams: int, width: int, tile: RowTile) -> Any:
    tokens = T.dynamic("tokens")
    parts = cdiv(width, tile.columns)

    @T.prim_func
    def spread(
        Y: T.Tensor((tokens, width), dtype),
        Residual: T.Tensor((tokens, streams, width), dtype),
        Post: T.Tensor((tokens, streams), T.float32),
        Comb: T.Tensor((tokens, streams, streams), T.float32),
        Out: T.Tensor((tokens, streams, width), dtype),
    ) -> None:
        with T.Kernel(tokens * parts, threads=tile.threads) as block:
            t, part = divmod(block, parts)
            for j in T.Parallel(tile.columns):
                at = part * tile.columns + j
                y = Y[t, at]
                residual = [Residual[t, s, at] for s in range(streams)]
                for o in list(range(streams)):
                    mixed = sum(Comb[t, s, o] * residual[s] for s in range(streams))
                    Out[t, o, at] = Post[t, o] * y + mixed

    return spread


def _check_residual(op: str, residual: torch.Tensor) -> tuple[list[int], int, int]:
    check_dtype(op, "residual", residual.dtype, _DTYPES)
    if residual.dim() < 2 or not 1 <= residual.shape[-2] <= _MOST_STREAMS:
        raise ValueError(
            f"{op}: 'residual' must have the shape [..., streams, width] with 1 to "
            f"{_MOST_STREAMS} streams, not {list(residual.shape)}"
        )
    *batch, streams, width = residual.shape
    return batch, streams, width


def _check_coefficients(op: str, **shapes: tuple[torch.Tensor, tuple[int, ...]]) -> None:
    for name, (tensor, shape) in shapes.items():
        check_dtype(op, name, tensor.dtype, (torch.float32,))
        check_shape(op, name, tensor, shape)


@operation()
def mhc_pre(
    residual: torch.Tensor,
    weight: torch.Tensor,
    scale: torch.Tensor,
    base: torch.Tensor,
    *,
    iterations: int = 10,
    post_scale: float = 1.0,
    norm_eps: float = 1e-6,
    eps: float = 1e-6,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Merges the [..., streams, width] residual. Returns `post`, `comb` and the layer's input."""
    check_tensors("mhc_pre", residual=residual, weight=weight, scale=scale, base=base)
    batch, streams, width = _check_residual("mhc_pre", residual)
    count, depth = streams * (streams + 2), streams * width
    _check_coefficients(
        "mhc_pre", weight=(weight, (count, depth)), scale=(scale, (3,)), base=(base, (count,))
    )
    check_count("mhc_pre", "iterations", iterations, 1)
    if width == 0:
        raise ValueError("mhc_pre: 'residual' has a width of 0, so it has no mean square")
    tokens = residual.numel() // depth
    pre, post = weight.new_empty(tokens, streams), weight.new_empty(tokens, streams)
    comb, out = weight.new_empty(tokens, streams, streams), residual.new_empty(tokens, width)
    if has_data(residual) and tokens:
        chip, dtype, x = chip_of(residual), residual.dtype, dense(residual)
        tile = _projection_tile(chip, dtype, count)
        # One round of blocks streams the residual best.
        room = max(1, processors(x.device) // cdiv(tokens, tile.m))
        splits = min(
            _MOST_SPLITS,
            cdiv(depth, 512),
            1 << room.bit_length() - 1 if tile.m > 64 else _MOST_SPLITS,
        )
        sums = weight.new_empty(tokens, splits, count + 1)
        _project(chip, dtype, depth, count, splits, tile)(
            x.view(tokens, depth), dense(weight), sums
        )
        _gate(chip, streams, width, splits)(
            sums, dense(scale), dense(base), pre, post, comb, iterations, post_scale, norm_eps, eps
        )
        _merge(chip, dtype, streams, width, _STREAMING)(x.view(tokens, streams, width), pre, out)
    return post.view(*batch, streams), comb.view(*batch, streams, streams), out.view(*batch, width)


@operation()
def mhc_post(
    input: torch.Tensor, residual: torch.Tensor, post: torch.Tensor, comb: torch.Tensor
) -> torch.Tensor:
    """The next residual: `post[..., None] * input[..., None, :] + comb.mT @ residual`."""
    check_tensors("mhc_post", input=input, residual=residual, post=post, comb=comb)
    batch, streams, width = _check_residual("mhc_post", residual)
    check_dtype("mhc_post", "input", input.dtype, (residual.dtype,))
    check_shape("mhc_post", "input", input, (*batch, width))
    _check_coefficients(
        "mhc_post", post=(post, (*batch, streams)), comb=(comb, (*batch, streams, streams))
    )
    out = residual.new_empty(residual.shape)
    if has_data(out) and out.numel():
        _spread(chip_of(input), input.dtype, streams, width, _STREAMING)(
            dense(input).view(-1, width),
            dense(residual).view(-1, streams, width),
            dense(post).view(-1, streams),
            dense(comb).view(-1, streams, streams),
            out.view(-1, streams, width),
        )
    return out
