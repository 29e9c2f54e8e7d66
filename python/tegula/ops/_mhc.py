"""Manifold-constrained hyper-connections: the steps before and after a layer."""

# mypy: disable-error-code="valid-type"

from typing import Any

import torch

import tegula.language as T
from tegula._compiler.chips import CHIPS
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
_TF32_BITS = -(1 << 13)


def _projection_tile(chip: str, dtype: torch.dtype, count: int) -> tuple[Tile, int]:
    """The tile, and about how many such blocks a processor holds."""
    if CHIPS[chip].has("wgmma") and dtype in HALVES:
        return Tile(128, cdiv(count, 8) * 8, 128, 4, 256), 1
    if is_amd(chip):
        return Tile(64, cdiv(count, 16) * 16, 32, 2, 256), 4
    return Tile(64, cdiv(count, 8) * 8, 128 // dtype.itemsize, 4, 128), 4


@T.macro
def _multiply_halves(x: Any, w: Any, products: Any) -> None:
    """At float32's precision in one TF32 gemm: it holds all of `x`, and `w` in two parts."""
    rows, columns = products.shape
    parts = T.alloc_shared((2 * columns, w.shape[1]), T.float32)
    partial = T.alloc_fragment((rows, 2 * columns), T.float32)
    for i, j in T.Parallel(*w.shape):
        head = T.reinterpret(T.reinterpret(w[i, j], T.int32) & _TF32_BITS, T.float32)
        # An infinity leaves no rest.
        parts[i, j], parts[columns + i, j] = head, T.Select(head == w[i, j], 0, w[i, j] - head)
    T.gemm(x, parts, partial, transpose_B=True, clear_accum=True, precision="tf32")
    # Tensor cores truncate their sums, so the total stays out of them.
    for i, j in T.Parallel(rows, columns):
        products[i, j] += partial[i, j] + partial[i, columns + j]


@kernels()
def _project(
    dtype: torch.dtype, depth: int, count: int, splits: int, has_tf32: bool, tile: Tile
) -> Any:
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
                if has_tf32 and dtype in HALVES:
                    _multiply_halves(x, w, products)
                else:
                    T.gemm(x, w, products, transpose_B=True, precision="tf32x3")
            T.pdl_trigger()
            T.copy(products, Sums[token : token + tile.m, split, :count])
            T.copy(energy, Sums[token : token + tile.m, split, count])

    return project


@T.macro
def _sinkhorn(comb: Any, iterations: Any, eps: Any) -> None:
    """Turns each token's matrix of logits into one whose rows and columns sum to about one."""
    by_row = T.alloc_fragment(comb.shape[:2], T.float32)
    by_column = T.alloc_fragment(comb.shape[:2], T.float32)
    T.reduce_max(comb, by_row, dim=2)
    for t, i, j in T.Parallel(*comb.shape):
        comb[t, i, j] = T.exp(comb[t, i, j] - by_row[t, i])
    for iteration in range(iterations):
        T.reduce_sum(comb, by_row, dim=2)
        for t, i, j in T.Parallel(*comb.shape):
            if iteration == 0:
                comb[t, i, j] = comb[t, i, j] / by_row[t, i] + eps
            else:
                comb[t, i, j] /= by_row[t, i] + eps
        T.reduce_sum(comb, by_column, dim=1)
        for t, i, j in T.Parallel(*comb.shape):
            comb[t, i, j] /= by_column[t, j] + eps


@kernels()
def _merge(dtype: torch.dtype, streams: int, width: int, splits: int, tile: RowTile) -> Any:
    """The first few blocks work out `post` and `comb`, while the rest merge the streams."""
    tokens = T.dynamic("tokens")
    count, group = streams * (streams + 2), _GATED_TOKENS
    parts, gates = cdiv(width, tile.columns), T.ceildiv(tokens, group)

    @T.prim_func
    def merge(
        Residual: T.Tensor((tokens, streams, width), dtype),
        Sums: T.Tensor((tokens, splits, count + 1), T.float32),
        Scale: T.Tensor(3, T.float32),
        Base: T.Tensor(count, T.float32),
        Post: T.Tensor((tokens, streams), T.float32),
        Comb: T.Tensor((tokens, streams, streams), T.float32),
        Out: T.Tensor((tokens, width), dtype),
        iterations: T.int32,
        post_scale: T.float32,
        norm_eps: T.float32,
        eps: T.float32,
    ) -> None:
        with T.Kernel(gates + tokens * parts, threads=tile.threads) as block:

            def logit(t: Any, part: int, index: Any) -> Any:
                at = part * streams + index
                z, energy = (sum(Sums[t, split, j] for split in range(splits)) for j in (at, count))
                return z * T.rsqrt(energy / (streams * width) + norm_eps) * Scale[part] + Base[at]

            if block < gates:
                comb = T.alloc_fragment((group, streams, streams), T.float32)
                first = block * group
                T.pdl_sync()
                for t, s in T.Parallel(group, streams):
                    Post[first + t, s] = T.sigmoid(logit(first + t, 1, s)) * post_scale
                for t, i, j in T.Parallel(*comb.shape):
                    comb[t, i, j] = logit(first + t, 2, i * streams + j)
                _sinkhorn(comb, iterations, eps)
                T.copy(comb, Comb[first, 0, 0])
            else:
                token, part = divmod(block - gates, parts)
                pre = T.alloc_shared(streams, T.float32)
                rows = [T.alloc_fragment(tile.columns, dtype) for _ in range(streams)]
                for stream, row in enumerate(rows):
                    # This is its last use, and L2 may still hold parts that are yet to be read.
                    start = Residual[token, stream, part * tile.columns]
                    T.copy(start, row, eviction_policy="evict_first")
                # The projection may still be running, but it only reads the residual.
                T.pdl_sync()
                for s in T.Parallel(streams):
                    pre[s] = T.sigmoid(logit(token, 0, s)) + eps
                for j in T.Parallel(tile.columns):
                    Out[token, part * tile.columns + j] = sum(
                        pre[s] * row[j] for s, row in enumerate(rows)
                    )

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
    post = weight.new_empty(tokens, streams)
    comb, out = weight.new_empty(tokens, streams, streams), residual.new_empty(tokens, width)
    if has_data(residual) and tokens:
        chip, dtype, x = chip_of(residual), residual.dtype, dense(residual)
        tile, resident = _projection_tile(chip, dtype, count)
        # One round of blocks streams the residual best. Powers of two keep the variants few.
        room = max(1, resident * processors(x.device) // cdiv(tokens, tile.m))
        splits = min(_MOST_SPLITS, cdiv(depth, 512), 1 << room.bit_length() - 1)
        sums = weight.new_empty(tokens, splits, count + 1)
        has_tf32 = CHIPS[chip].multiplies("tf32")
        _project(chip, dtype, depth, count, splits, has_tf32, tile)(
            x.view(tokens, depth), dense(weight), sums
        )
        inputs = x.view(tokens, streams, width), sums, dense(scale), dense(base)
        _merge(chip, dtype, streams, width, splits, _STREAMING)(
            *inputs, post, comb, out, iterations, post_scale, norm_eps, eps
        )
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
