"""Convolution's kernels: products in which one matrix is gathered from the images."""

# mypy: disable-error-code="valid-type"

from typing import Any, NamedTuple

import torch

import tegula.language as T
from tegula.math import cdiv
from tegula.ops._launch import kernels
from tegula.ops._tiles import Tile, accumulator_type, gemm_precision


class Axis(NamedTuple):
    """How the window moves down the image, or across it."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int
    #: The image's pixels lie this far apart, with zeros between them.
    spacing: int = 1

    @property
    def reach(self) -> int:
        return self.dilation * (self.size - 1) + 1

    def outputs(self, extent: Any) -> Any:
        spanned = extent if self.spacing == 1 else (extent - 1) * self.spacing + 1
        return (spanned + self.before + self.after - self.reach) // self.stride + 1

    def source(self, output: Any, tap: Any) -> Any:
        """Outside the image, where a zero lies between its pixels."""
        at = output * self.stride + tap * self.dilation - self.before
        return at if self.spacing == 1 else T.Select(at % self.spacing == 0, at // self.spacing, -1)

    def transposed(self, extent: int) -> "Axis":
        """Takes the gradient of the outputs to that of an image of this extent."""
        outputs = self.outputs(extent)
        after = extent + self.before - (outputs - 1) * self.stride - 1
        spacing = self.stride if outputs > 1 else 1
        return Axis(self.size, 1, self.dilation, self.reach - 1 - self.before, after, spacing)


class Layer(NamedTuple):
    groups: int
    #: Of one group.
    channels: int
    filters: int
    down: Axis
    across: Axis

    @property
    def depth(self) -> int:
        return self.down.size * self.across.size * self.channels

    def images_type(self, dtype: torch.dtype) -> Any:
        return T.Tensor((*T.dynamic("batch, height, width"), self.groups * self.channels), dtype)


@T.macro
def _gather(layer: Layer, Images: Any, patches: Any, group: Any, y: Any, x: Any) -> None:
    """A tile of the matrix with a row for each output pixel, and a column for each tap."""
    (groups, channels, _, down, across), (rows, columns) = layer, patches.shape
    if groups == 1 and down == across and 0 <= down.before == down.after and down.spacing == 1:
        T.im2col(Images, patches, y, x, *down[:4])
    else:
        for i, j in T.Parallel(rows, columns):
            line, out_x = divmod(y * rows + i, across.outputs(Images.shape[2]))
            image, out_y = divmod(line, down.outputs(Images.shape[1]))
            tap, channel = divmod(x * columns + j, channels)
            at = down.source(out_y, tap // across.size), across.source(out_x, tap % across.size)
            is_tap = x * columns + j < layer.depth
            patches[i, j] = Images[image, *at, group * channels + channel] if is_tap else 0


@kernels()
def convolve(dtype: torch.dtype, layer: Layer, has_bias: bool, exact: bool, tile: Tile) -> Any:
    pixels, groups, filters = T.dynamic("pixels"), layer.groups, layer.filters
    columns = cdiv(filters, tile.n)

    @T.prim_func
    def conv2d(
        Images: layer.images_type(dtype),
        Weight: T.Tensor((groups, filters, layer.depth), dtype),
        Bias: T.Tensor(groups * filters if has_bias else 1, dtype),
        Out: T.Tensor((pixels, groups, filters), dtype),
    ) -> None:
        with T.Kernel(T.ceildiv(pixels, tile.m) * groups * columns, threads=tile.threads) as block:
            patches = T.alloc_shared((tile.m, tile.k), dtype)
            taps = T.alloc_shared((tile.n, tile.k), dtype)
            acc = T.alloc_fragment((tile.m, tile.n), accumulator_type(dtype))
            y, group = divmod(block // columns, groups)
            row, column = y * tile.m, block % columns * tile.n
            T.clear(acc)
            for step in T.Pipelined(cdiv(layer.depth, tile.k), num_stages=tile.stages):
                _gather(layer, Images, patches, group, y, step)
                T.copy(Weight[group, column, step * tile.k], taps)
                T.gemm(patches, taps, acc, transpose_B=True, precision=gemm_precision(exact))
            if has_bias:
                for i, j in T.Parallel(tile.m, tile.n):
                    acc[i, j] += Bias[group * filters + column + j]
            T.copy(acc, Out[row : row + tile.m, group, column : column + tile.n])

    return conv2d


@kernels()
def correlate(dtype: torch.dtype, layer: Layer, exact: bool, tile: Tile) -> Any:
    """The weight's gradient, in parts that each sum over a share of the pixels."""
    pixels, parts = T.dynamic("pixels, parts")
    groups, filters, wide = layer.groups, layer.filters, accumulator_type(dtype)
    rows, columns = cdiv(filters, tile.m), cdiv(layer.depth, tile.n)

    @T.prim_func
    def conv2d_weight_gradient(
        Images: layer.images_type(dtype),
        DOut: T.Tensor((pixels, groups, filters), dtype),
        Parts: T.Tensor((parts, groups, filters, layer.depth), wide),
    ) -> None:
        with T.Kernel(parts * groups * rows * columns, threads=tile.threads) as block:
            d_out = T.alloc_shared((tile.k, tile.m), dtype)
            patches = T.alloc_shared((tile.k, tile.n), dtype)
            acc = T.alloc_fragment((tile.m, tile.n), wide)
            matrix, within = divmod(block, rows * columns)
            (part, group), (y, x) = divmod(matrix, groups), divmod(within, columns)
            row, steps = y * tile.m, T.ceildiv(pixels, tile.k)
            first = part * T.ceildiv(steps, parts)
            last = T.min(first + T.ceildiv(steps, parts), steps)
            T.clear(acc)
            for step in T.Pipelined(first, last, num_stages=tile.stages):
                pixel = step * tile.k
                T.copy(DOut[pixel : pixel + tile.k, group, row : row + tile.m], d_out)
                _gather(layer, Images, patches, group, step, x)
                T.gemm(d_out, patches, acc, transpose_A=True, precision=gemm_precision(exact))
            T.copy(acc, Parts[part, group, row, x * tile.n])

    return conv2d_weight_gradient
