"""A softmax-weighted sum whose scores arrive a tile at a time.

A weight is `exp2(score * factor - offset)`, which is one multiply-add and one exponential. The
offset is the row's highest score times the factor, rounded. That rounding scales all the weights of
the row alike, so it cancels, as long as it does not push them out of range.
"""

import math
from typing import Any, NamedTuple

import torch

import tegula.language as T
from tegula.ops._float16 import exponent_of, power_of_two

LOG2_E = math.log2(math.e)
#: Below this offset, its rounding scales the weights by at most 2**8. Above it, the factor is
#: raised to a power of two, which makes the offset exact. With either factor only the highest score
#: and its ties then count, since the next lower float32 weighs at most 2**-16.
_HUGE = 2.0**28
#: In float16 the highest score weighs 2 to this power, so that fewer of the low ones underflow.
_FLOAT16_GAIN = 7
#: The same two for e4m3, which has room for a rounding of only a half. Scores that large differ by
#: no more than their own errors.
_FP8_HUGE, _FP8_GAIN = 2.0**24, 8


class Running(NamedTuple):
    """The state of each row. `sums` and `total` are both divided by 2 to the `offset`.

    If there are `subtotals`, they stand for `total` until `finish` adds them up.
    """

    sums: Any
    total: Any
    highest: Any
    offset: Any
    scale: Any
    subtotals: Any
    is_fp8: bool

    @property
    def exact_factor(self) -> Any:
        return power_of_two(exponent_of(self.scale * LOG2_E) + 1)

    def is_usual(self, row: Any) -> Any:
        huge = _FP8_HUGE if self.is_fp8 else _HUGE
        return abs(self.highest[row]) < huge / (self.scale * LOG2_E)

    def factor(self, row: Any) -> Any:
        return T.Select(self.is_usual(row), self.scale * LOG2_E, self.exact_factor)

    def log_total(self, row: Any) -> Any:
        """In base 2, where the highest score weighs one. Minus infinity if all were masked."""
        top_exponent = T.fma(self.highest[row], self.factor(row), -self.offset[row])
        return T.log2(self.total[row]) - top_exponent


def log_sum_exp(highest: Any, log_total: Any, scale: Any) -> Any:
    return highest * scale + log_total * math.log(2)


def checked_scale(op: str, scale: float | None, width: int, name: str = "scale") -> float:
    """It must be positive, because the largest score is found before the scale is applied."""
    if scale is None:
        return width**-0.5
    if isinstance(scale, torch.SymInt | torch.SymFloat):
        # The call itself will check it.
        return scale
    if not isinstance(scale, int | float):
        raise TypeError(f"{op}: '{name}' must be a number, not {type(scale).__name__}")
    if not 1e-37 < scale < 1e37:
        raise ValueError(f"{op}: '{name}' must be a positive, finite float32, not {scale}")
    return float(scale)


@T.macro
def start(
    rows: int, width: int, scale: Any, period: int | None = None, is_fp8: bool = False
) -> Running:
    """If scores `period` columns apart lie in one thread, a step needs no shuffle for its sums."""
    sums = T.alloc_fragment((rows, width), T.float32)
    total = T.alloc_fragment(rows, T.float32)
    highest = T.alloc_fragment(rows, T.float32)
    offset = T.alloc_fragment(rows, T.float32)
    subtotals = T.alloc_fragment((rows, period), T.float32) if period else None
    running = Running(sums, total, highest, offset, scale, subtotals, is_fp8)
    T.clear(sums)
    T.clear(subtotals if period else total)
    # A finite offset keeps NaN out of a row whose scores so far are all masked.
    T.fill(highest, T.min_value(T.float32) / T.max(running.exact_factor, 1))
    for i in T.Parallel(rows):
        offset[i] = highest[i] * running.factor(i)
    return running


@T.macro
def _add_to_total(running: Running, weights: Any, decay: Any) -> None:
    total, subtotals = running.total, running.subtotals
    if subtotals is None:
        part = T.alloc_fragment(total.shape, T.float32)
        T.reduce_sum(weights, part, dim=1)
        for i in T.Parallel(*total.shape):
            total[i] = total[i] * decay[i] + part[i]
    else:
        period = subtotals.shape[1]
        for i, j in T.Parallel(*subtotals.shape):
            subtotal = T.fma(subtotals[i, j], decay[i], weights[i, j])
            for first in tuple(range(period, weights.shape[1], period)):
                subtotal += weights[i, first + j]
            subtotals[i, j] = subtotal


@T.macro
def exponentiate(running: Running, scores: Any, dtype: Any) -> Any:
    """Turns scores into weights that suit `dtype`. Gives the factor by which `sums` must shrink."""
    _, total, highest, offset, *_ = running
    factor = T.alloc_fragment(total.shape, T.float32)
    decay = T.alloc_fragment(total.shape, T.float32)
    T.reduce_max(scores, highest, dim=1, clear=False)
    for i in T.Parallel(*total.shape):
        factor[i] = running.factor(i)
        new_offset = highest[i] * factor[i]
        if dtype == T.float16:
            new_offset -= _FLOAT16_GAIN
        elif running.is_fp8:
            new_offset = T.fma(highest[i], factor[i], T.Select(running.is_usual(i), -_FP8_GAIN, 0))
        decay[i] = T.exp2(offset[i] - new_offset)
        offset[i] = new_offset
    for i, j in T.Parallel(*scores.shape):
        scores[i, j] = T.exp2(T.fma(scores[i, j], factor[i], -offset[i]))
    _add_to_total(running, scores, decay)
    return decay


@T.macro
def shrink(running: Running, decay: Any) -> None:
    sums = running.sums
    for i, j in T.Parallel(*sums.shape):
        sums[i, j] *= decay[i]


@T.macro
def weigh(running: Running, scores: Any, weights: Any) -> None:
    """Gives the weights of a tile, whose product with the values the caller adds to `sums`."""
    decay = exponentiate(running, scores, weights.dtype)
    T.copy(scores, weights)
    shrink(running, decay)


@T.macro
def finish(running: Running) -> Any:
    """Each row's average. That is zero if it was all masked, whatever the values held."""
    sums, total = running.sums, running.total
    share = T.alloc_fragment(total.shape, T.float32)
    if running.subtotals is not None:
        T.reduce_sum(running.subtotals, total, dim=1)
    for i in T.Parallel(*total.shape):
        share[i] = 1 / total[i]
    for i, j in T.Parallel(*sums.shape):
        sums[i, j] = T.Select(total[i] == 0, 0, sums[i, j] * share[i])
    return sums
