"""Convolution, and its gradients."""

from collections.abc import Sequence
from typing import Any

import torch

from tegula.math import cdiv
from tegula.ops._autocast import lower_precision
from tegula.ops._checks import (
    FLOATS,
    INT32_MAX,
    check_count,
    check_dtype,
    check_shape,
    check_tensors,
)
from tegula.ops._conv_kernels import Axis, Layer, convolve, correlate
from tegula.ops._launch import chip_of, processors
from tegula.ops._operands import dense, optional_vector
from tegula.ops._operation import has_data, no_second_derivative, operation
from tegula.ops._tiles import accumulator_type, choose_tile, is_exact

#: A part of the weight's gradient that took fewer steps would cost more to store than to sum.
_FEWEST_STEPS = 16


def _pair(name: str, value: int | Sequence[int], least: int) -> tuple[int, int]:
    pair = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(pair) not in (1, 2):
        raise ValueError(f"conv2d: '{name}' must be an int or two, not {value!r}")
    for each in pair:
        check_count("conv2d", name, each, least)
    return pair[0], pair[-1]


def _axes(sizes: Sequence[int], stride: Any, padding: Any, dilation: Any) -> list[Axis]:
    strides, dilations = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
    if not isinstance(padding, str):
        totals = [2 * each for each in _pair("padding", padding, 0)]
    elif padding == "valid":
        totals = [0, 0]
    elif padding == "same" and strides == (1, 1):
        totals = [step * (size - 1) for step, size in zip(dilations, sizes, strict=True)]
    else:
        raise ValueError(
            f"conv2d: 'padding' must be sizes, 'valid', or with a stride of 1 'same', not "
            f"{padding!r} with a stride of {stride}"
        )
    # No image is so large that a longer step could matter, and a window of one has no gaps.
    return [
        Axis(size, min(step, INT32_MAX), spacing if size > 1 else 1, total // 2, cdiv(total, 2))
        for size, step, spacing, total in zip(sizes, strides, dilations, totals, strict=True)
    ]


def conv2d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    precision: str = "highest",
) -> torch.Tensor:
    """As `torch.nn.functional.conv2d`. Tensors in `torch.channels_last` need no copy."""
    if isinstance(padding, str):
        return _conv2d(input, weight, bias, stride, 0, dilation, groups, precision, padding)
    return _conv2d(input, weight, bias, stride, padding, dilation, groups, precision)


def _gradients(wanted: set[str], dy: torch.Tensor, **arguments: Any) -> dict[str, Any]:
    bias, found = arguments.pop("bias"), {}
    for name in wanted - {"bias"}:
        found[name] = _conv2d_gradient(dy, name, **arguments)
    if "bias" in wanted:
        others = (0, 2, 3) if dy.dim() == 4 else (1, 2)
        found["bias"] = dy.sum(others, dtype=accumulator_type(dy.dtype)).to(bias.dtype)
    return found


@operation(_gradients, lower_precision("input", "weight", "bias"))
def _conv2d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    precision: str = "highest",
    padding_name: str | None = None,
) -> torch.Tensor:
    given = padding if padding_name is None else padding_name
    check_tensors("conv2d", "bias", input=input, weight=weight, bias=bias)
    dtype, exact = input.dtype, is_exact("conv2d", precision)
    check_dtype("conv2d", "input", dtype, FLOATS)
    check_dtype("conv2d", "weight", weight.dtype, (dtype,))
    check_count("conv2d", "groups", groups, 1)
    check_shape("conv2d", "weight", weight, ("filters", "channels", "height", "width"))
    filters, channels, *sizes = weight.shape
    if filters % groups or 0 in sizes:
        raise ValueError(
            f"conv2d: 'weight' needs a window, and a multiple of {groups} filters, but is "
            f"{list(weight.shape)}"
        )
    images = input[None] if input.dim() == 3 else input
    check_shape("conv2d", "input", images, ("batch", groups * channels, "height", "width"))
    if bias is not None:
        check_dtype("conv2d", "bias", bias.dtype, (dtype,))
        check_shape("conv2d", "bias", bias, (filters,))
    down, across = _axes(sizes, stride, given, dilation)
    batch, _, height, width = images.shape
    for extent, axis in ((height, down), (width, across)):
        if extent + axis.before + axis.after > INT32_MAX:
            raise ValueError(f"conv2d: a 'padding' of {given!r} takes the image past {INT32_MAX}")
    shape = (batch, down.outputs(height), across.outputs(width))
    if min(shape[1:]) < 1:
        raise ValueError(
            f"conv2d: the window of {sizes} with a dilation of {dilation} does not fit the "
            f"{[height, width]} of 'input' with a padding of {given!r}"
        )

    layer = Layer(groups, channels, filters // groups, down, across)
    return _laid_out_as(input, _apply(layer, images, weight, bias, shape, exact))


def _apply(
    layer: Layer,
    images: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    shape: Sequence[int],
    exact: bool,
) -> torch.Tensor:
    """The result has the channels last, after a batch, a height and a width of `shape`."""
    groups, filters = layer.groups, layer.filters
    out = images.new_empty((*shape, groups * filters))
    if not (has_data(images) and images.numel() and out.numel()):
        out[:] = 0 if bias is None else bias
        return out
    chip, pixels = chip_of(images), out.numel() // (groups * filters)
    workers = processors(images.device) / groups
    tile = choose_tile(chip, images.dtype, exact, pixels, filters, workers)
    convolve(chip, images.dtype, layer, bias is not None, exact, tile)(
        dense(images.permute(0, 2, 3, 1)),
        dense(weight.permute(0, 2, 3, 1)).view(groups, filters, -1),
        optional_vector(bias, weight),
        out.view(pixels, groups, filters),
    )
    return out


def _laid_out_as(input: torch.Tensor, channels_last: torch.Tensor) -> torch.Tensor:
    out = channels_last.permute(0, 3, 1, 2)
    if input.is_contiguous():
        out = out.contiguous()
    return out[0] if input.dim() == 3 else out


@operation(no_second_derivative)
def _conv2d_gradient(
    dy: torch.Tensor,
    of: str,
    input: torch.Tensor,
    weight: torch.Tensor,
    stride: int | Sequence[int],
    padding: int | Sequence[int],
    dilation: int | Sequence[int],
    groups: int,
    precision: str,
    padding_name: str | None,
) -> torch.Tensor:
    images, dy = (x[None] if x.dim() == 3 else x for x in (input, dy))
    (batch, _, height, width), (filters, channels, *sizes) = images.shape, weight.shape
    down, across = _axes(sizes, stride, padding if padding_name is None else padding_name, dilation)
    exact = is_exact("conv2d", precision)
    if of == "weight":
        layer = Layer(groups, channels, filters // groups, down, across)
        sums = _weight_gradient(layer, images, dy, exact).view(filters, *sizes, channels)
        return _laid_out_as(weight, sums.to(weight.dtype))
    if has_data(dy):
        down, across = down.transposed(height), across.transposed(width)
    turned = weight.unflatten(0, (groups, filters // groups)).transpose(1, 2).flip(3, 4)
    layer = Layer(groups, filters // groups, channels, down, across)
    shape = batch, height, width
    return _laid_out_as(input, _apply(layer, dy, turned.flatten(0, 1), None, shape, exact))


def _weight_gradient(
    layer: Layer, images: torch.Tensor, dy: torch.Tensor, exact: bool
) -> torch.Tensor:
    shape, wide = (layer.groups, layer.filters, layer.depth), accumulator_type(dy.dtype)
    if not (has_data(dy) and dy.numel() and images.numel()):
        return dy.new_zeros(shape, dtype=wide)
    chip, rows = chip_of(dy), dense(dy.permute(0, 2, 3, 1)).view(-1, *shape[:2])
    tile = choose_tile(chip, dy.dtype, exact, layer.filters, layer.depth, 1)
    tiles = layer.groups * cdiv(layer.filters, tile.m) * cdiv(layer.depth, tile.n)
    count = max(1, min(processors(dy.device) // tiles, len(rows) // (_FEWEST_STEPS * tile.k)))
    parts = dy.new_empty(count, *shape, dtype=wide)
    correlate(chip, dy.dtype, layer, exact, tile)(dense(images.permute(0, 2, 3, 1)), rows, parts)
    return parts.sum(0)
