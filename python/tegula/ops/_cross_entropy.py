"""Cross-entropy of logits, and the kernel that also gives its gradient."""

# A kernel's annotations are values, which mypy cannot read as types.
# mypy: disable-error-code="valid-type"

import math
from typing import Any, NamedTuple

import torch

import tegula.language as T
from tegula.math import next_power_of_2
from tegula.ops._checks import (
    FLOATS,
    check_dtype,
    check_fraction,
    check_int,
    check_shape,
    check_tensors,
)
from tegula.ops._launch import chip_of, kernels
from tegula.ops._operands import aligned_elements, dense, optional_vector
from tegula.ops._operation import has_data, no_second_derivative, operation
from tegula.ops._tiles import accumulator_type, strided

_REDUCTIONS = ("mean", "sum", "none")


class Loss(NamedTuple):
    """All of a cross-entropy but its logits. The tensors are vectors."""

    op: str
    target: torch.Tensor
    weight: torch.Tensor | None
    ignore_index: int
    smoothing: float

    def check(self, classes: int) -> None:
        """On a GPU, the kernel checks the targets."""
        op, target, weight, ignore_index, smoothing = self
        check_dtype(op, "target", target.dtype, (torch.int64, torch.int32, torch.uint8))
        check_int(op, "ignore_index", ignore_index)
        check_fraction(op, "label_smoothing", smoothing)
        if weight is not None:
            check_dtype(op, "weight", weight.dtype, FLOATS)
            check_shape(op, "weight", weight, [classes])
        if has_data(target) and not target.is_cuda:
            labels = target.long()
            wrong = labels[(labels != ignore_index) & ((labels < 0) | (labels >= classes))]
            if len(wrong):
                raise IndexError(
                    f"{op}: 'target' holds {wrong[0]}, but there are {classes} classes"
                )

    def launch(
        self,
        logits: torch.Tensor,
        losses: torch.Tensor,
        scales: torch.Tensor | None = None,
        gradient: torch.Tensor | None = None,
    ) -> None:
        """With `scales` for the losses, it writes their gradient, by default over the logits."""
        kinds = logits.dtype, self.target.dtype, None if self.weight is None else self.weight.dtype
        passes = "loss" if scales is None else "in place" if gradient is None else "gradient"
        columns = min(max(128, next_power_of_2(logits.shape[1])), 2**16 // logits.dtype.itemsize)
        _rows(chip_of(logits), self.op, *kinds, bool(self.smoothing), passes, columns)(
            logits,
            dense(self.target),
            optional_vector(self.weight, losses),
            optional_vector(scales, losses),
            losses,
            logits.new_empty(1, 16) if gradient is None else gradient,
            self.ignore_index,
            self.smoothing,
        )

    def reduce(self, losses: torch.Tensor, reduction: str) -> torch.Tensor:
        if reduction != "mean":
            return losses if reduction == "none" else losses.sum()
        target = self.target.long()
        counts = target != self.ignore_index
        if self.weight is not None:
            counts = self.weight[target * counts].to(losses.dtype).where(counts, 0)
        # Under vmap, torch cannot divide an empty batch of scalars.
        return (losses.sum()[None] / counts.sum())[0]


def check_reduction(op: str, reduction: str) -> None:
    if reduction not in _REDUCTIONS:
        raise ValueError(f"{op}: 'reduction' must be one of {_REDUCTIONS}, not {reduction!r}")


@kernels(fast_math=True)
def _rows(
    op: str,
    dtype: torch.dtype,
    target_dtype: torch.dtype,
    weight_dtype: torch.dtype | None,
    is_smoothed: bool,
    passes: str,
    columns: int,
) -> Any:
    rows, classes = T.dynamic("rows, classes")
    wide, threads = accumulator_type(dtype), max(64, columns * dtype.itemsize // 64)

    @T.prim_func
    def cross_entropy(
        X: strided("x", (rows, classes), dtype),
        Target: T.Tensor(rows, target_dtype),
        Weight: T.Tensor(T.dynamic("weights"), weight_dtype or wide),
        Scales: T.Tensor(T.dynamic("scales"), wide),
        Losses: T.Tensor(rows, wide),
        Gradient: strided("gradient", T.dynamic("gradient_rows, gradient_columns"), dtype),
        ignore_index: T.int64,
        smoothing: T.dtype(wide),
    ) -> None:
        with T.Kernel(rows, threads=threads) as row:
            x = T.alloc_fragment(columns, wide)
            peak, total = T.alloc_fragment(1, wide), T.alloc_fragment(1, wide)
            # Over all classes: the weights, and the weighted distances from the target's logit.
            mass, spread = T.alloc_fragment(1, wide), T.alloc_fragment(1, wide)
            target, steps = T.int64(Target[row]), T.ceildiv(classes, columns)
            counts = target != ignore_index
            T.device_assert(
                not counts or 0 <= target < classes, f"{op}: 'target' holds a number of no class"
            )
            label = T.int32(target)

            def weight_of(at: Any) -> Any:
                return T.cast(Weight[at] if weight_dtype else T.Select(at < classes, 1, 0), wide)

            T.annotate_safe_value({X: -T.infinity(dtype)})
            own = T.cast(X[row, label], wide)
            # A finite start keeps a leading run of minus infinity from making a NaN.
            T.fill(peak, T.min_value(wide))
            for sums in (total, mass, spread):
                T.clear(sums)
            for step in range(steps if counts else 0):
                T.copy(X[row, step * columns], x)
                if is_smoothed:
                    terms = T.alloc_fragment(columns, wide)
                    for j in T.Parallel(columns):
                        terms[j] = weight_of(step * columns + j)
                    T.reduce_sum(terms, mass, clear=False)
                    for j in T.Parallel(columns):
                        terms[j] *= T.Select(step * columns + j < classes, own - x[j], 0)
                    T.reduce_sum(terms, spread, clear=False)
                earlier = peak[0]
                T.reduce_max(x, peak, clear=False)
                for j in T.Parallel(columns):
                    x[j] = T.exp(x[j] - peak[0])
                total[0] *= T.exp(earlier - peak[0])
                T.reduce_sum(x, total, clear=False)
            # The share of the target, and that of every class, in what the softmax should be.
            sharp, even = (1 - smoothing) * weight_of(label), smoothing / classes
            whole = sharp + even * mass[0]
            # The approximate logarithm is coarse near one, where the losses are small.
            loss = whole * (peak[0] - own + T.log1p(total[0] - 1)) + even * spread[0]
            Losses[row] = T.Select(counts, loss, 0)
            if passes != "loss":
                Out, scale = (
                    X if passes == "in place" else Gradient,
                    Scales[T.min(row, Scales.shape[0] - 1)],
                )
                share = scale * whole / total[0]
                # Backwards, since the end of the row is the likeliest to be in L2.
                for step in range(steps - 1, -1, -1):
                    T.copy(X[row, step * columns], x)
                    for j in T.Parallel(columns):
                        at = step * columns + j
                        wanted = T.Select(at == label, scale * sharp, 0)
                        if is_smoothed:
                            wanted += scale * even * weight_of(at)
                        Out[row, at] = T.Select(counts, T.exp(x[j] - peak[0]) * share - wanted, 0)

    return cross_entropy


def cross_entropy(
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> torch.Tensor:
    """As `torch.nn.functional.cross_entropy`, for a `target` of class numbers."""
    check_reduction("cross_entropy", reduction)
    losses = _cross_entropy(input, target, weight, ignore_index, label_smoothing)
    loss = Loss("cross_entropy", target, weight, ignore_index, label_smoothing)
    is_widened = not losses.is_meta and torch.is_autocast_enabled(losses.device.type)
    return loss.reduce(losses, reduction).to(losses.dtype if is_widened else input.dtype)


def _as_rows(logits: torch.Tensor) -> torch.Tensor:
    rows = logits.movedim(1, -1) if logits.dim() > 1 else logits
    rows = rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
    return aligned_elements(rows) if rows.stride(1) == 1 else rows.contiguous()


def _gradients(wanted: set[str], d_losses: torch.Tensor, **arguments: Any) -> dict[str, Any]:
    if "weight" in wanted:
        raise NotImplementedError("cross_entropy has no gradient for 'weight'; detach it")
    return {"input": _cross_entropy_gradient(d_losses, **arguments)}


@operation(_gradients)
def _cross_entropy(
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> torch.Tensor:
    op = "cross_entropy"
    check_tensors(op, "weight", input=input, target=target, weight=weight)
    check_dtype(op, "input", input.dtype, FLOATS)
    if input.dim() == 0:
        raise ValueError(f"{op}: 'input' needs a dimension of classes")
    loss = Loss(op, target.flatten(), weight, ignore_index, label_smoothing)
    loss.check(input.shape[min(1, input.dim() - 1)])
    check_shape(op, "target", target, (*input.shape[:1], *input.shape[2:])[: input.dim() - 1])
    losses = input.new_empty(target.shape, dtype=accumulator_type(input.dtype))
    if has_data(input) and losses.numel():
        loss.launch(_as_rows(input), losses.view(-1))
    return losses


@operation(no_second_derivative)
def _cross_entropy_gradient(
    d_losses: torch.Tensor,
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None,
    ignore_index: int,
    label_smoothing: float,
) -> torch.Tensor:
    gradient = input.new_empty(*target.shape, input.shape[min(1, input.dim() - 1)])
    if has_data(input) and input.numel():
        rows, loss = _as_rows(input), target.flatten()
        Loss("cross_entropy", loss, weight, ignore_index, label_smoothing).launch(
            rows, d_losses.new_empty(len(rows)), d_losses.flatten(), gradient.view(rows.shape)
        )
    return gradient.movedim(-1, 1) if input.dim() > 2 else gradient
