"""A linear layer and the cross-entropy of its logits, a few rows at a time."""

import math
from typing import Any

import torch

from tegula.math import cdiv
from tegula.ops._autocast import lower_precision
from tegula.ops._checks import FLOATS, check_dtype, check_shape, check_tensors
from tegula.ops._cross_entropy import Loss, check_reduction
from tegula.ops._float16 import TOP_EXPONENT
from tegula.ops._matmul import multiply_into
from tegula.ops._operands import empty_padded
from tegula.ops._operation import has_data, no_second_derivative, operation
from tegula.ops._sequences import round_up
from tegula.ops._tiles import accumulator_type, is_exact

#: Fewer at a time would make the product that sums the weight's gradient too shallow to be fast.
MOST_LOGITS = 2**28
_NAMES = ("input", "weight", "bias")


def linear_cross_entropy(
    input: torch.Tensor,
    weight: torch.Tensor,
    target: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    precision: str = "highest",
) -> torch.Tensor:
    """`cross_entropy` of `input @ weight.T + bias`, whose last dimension is that of the classes.

    It never holds more than 2²⁸ of those logits. The result is float32, or float64 for such input.
    """
    op = "linear_cross_entropy"
    check_reduction(op, reduction)
    is_summed = reduction != "none"
    # The gradients of a sum are known but for one factor, and so are made while the logits last.
    early = [
        is_summed and torch.is_grad_enabled() and getattr(x, "requires_grad", False)
        for x in (input, weight, bias)
    ]
    options: list[Any] = [ignore_index, label_smoothing, precision, is_summed, *early]
    losses, *_ = _linear_cross_entropy(input, weight, target, bias, None, *options)
    return Loss(op, target, None, ignore_index, label_smoothing).reduce(losses, reduction)


def _gradients(
    wanted: set[str], d_losses: torch.Tensor, *results: Any, **arguments: Any
) -> dict[str, Any]:
    if any(each is not None for each in results[: len(_NAMES)]):
        no_second_derivative()
    found = dict(zip(_NAMES, results[-len(_NAMES) :], strict=True))
    factor = d_losses
    if not all(arguments[f"with_{name}"] for name in wanted):
        # Brought to one at most, the losses' own gradients cannot take float16 out of its range.
        factor = d_losses.abs().amax() if d_losses.numel() else d_losses.new_ones(())
        scales = (d_losses / factor.where(factor > 0, 1)).expand(arguments["target"].shape)
        arguments |= {f"with_{name}": name in wanted for name in _NAMES} | {"scales": scales}
        found = dict(zip(_NAMES, _linear_cross_entropy(**arguments)[1:], strict=True))
    factor = factor / _gain(arguments["input"].dtype)
    return {name: (found[name] * factor).to(arguments[name].dtype) for name in wanted}


def _gain(dtype: torch.dtype) -> float:
    """The logits' gradients are multiplied by this, so that fewer of them underflow."""
    return 2.0**TOP_EXPONENT if dtype == torch.float16 else 1.0


@operation(_gradients, lower_precision("input", "weight", widened=("bias",)), lazy_gradients=True)
def _linear_cross_entropy(
    input: torch.Tensor,
    weight: torch.Tensor,
    target: torch.Tensor,
    bias: torch.Tensor | None = None,
    scales: torch.Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    precision: str = "highest",
    is_summed: bool = True,
    with_input: bool = False,
    with_weight: bool = False,
    with_bias: bool = False,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """The losses, and those gradients of their sum, times `scales` and the gain, that are asked."""
    op, exact = "linear_cross_entropy", is_exact("linear_cross_entropy", precision)
    check_tensors(op, "bias", input=input, weight=weight, target=target, bias=bias)
    dtype, wide = input.dtype, accumulator_type(input.dtype)
    check_dtype(op, "input", dtype, FLOATS)
    check_dtype(op, "weight", weight.dtype, [dtype])
    check_shape(op, "weight", weight, ("classes", "width"))
    classes, width = weight.shape
    check_shape(op, "input", input, (*target.shape, width))
    if bias is not None:
        check_dtype(op, "bias", bias.dtype, (dtype, wide))
        check_shape(op, "bias", bias, [classes])
    loss, rows = (
        Loss(op, target.flatten(), None, ignore_index, label_smoothing),
        math.prod(target.shape),
    )
    loss.check(classes)

    losses = input.new_empty(rows, dtype=wide)
    d_input = empty_padded(input, (rows * with_input, width), wide)
    d_weight = empty_padded(input, (classes * with_weight, width), wide)
    d_bias = losses.new_zeros(classes * with_bias)
    if has_data(input) and rows:
        x, needs_gradients = input.reshape(rows, width), with_input or with_weight or with_bias
        gains = losses.new_full((rows,), _gain(dtype))
        gains = gains if scales is None else gains * scales.flatten()
        most = max(1, MOST_LOGITS // max(classes, 1))
        step = min(most, round_up(cdiv(rows, cdiv(rows, most)), 128), rows)
        scratch = empty_padded(input, (step, classes), dtype)
        for first in range(0, rows, step):
            part = slice(first, first + step)
            padded = scratch[: len(x[part])]
            logits = padded[:, :classes]
            multiply_into(padded, x[part], weight.T, exact, bias=bias)
            loss._replace(target=loss.target[part]).launch(
                logits, losses[part], gains[part] if needs_gradients else None
            )
            if with_input:
                multiply_into(d_input[part], logits, weight, exact)
            if with_weight:
                multiply_into(d_weight, logits.T, x[part], exact, adds=first > 0)
            if with_bias:
                d_bias += logits.sum(0, dtype=wide)
    elif has_data(input):
        d_weight.zero_()
    d_input = d_input[:, :width].reshape(input.shape if with_input else (0, width))
    losses = losses.sum() if is_summed else losses.view(target.shape)
    return losses, d_input, d_weight[:, :width], d_bias
