"""What may happen to a tile of scores besides the softmax: a soft cap, a mask and dropout.

The forward pass holds a tile with a query in each row, and the backward pass with a key in each.
"""

from typing import Any, NamedTuple

import torch

import tegula.language as T
from tegula.ops._attention_mask import WORD, Survey, compact_type
from tegula.ops._tiles import entry, oriented

#: Sums with a mask that lie below minus this are moved up, in their order, so that the softmax's
#: factor cannot make them infinite. A mask that holds its dtype's lowest value gives such sums.
_DEEP = 2.0**126
_GOLDEN_RATIO = 0x9E3779B9


class Features(NamedTuple):
    """Those that a kernel is compiled with."""

    window: bool = False
    softcap: bool = False
    mask: torch.dtype | None = None
    dropout: bool = False

    @property
    def adds_mask(self) -> bool:
        return self.mask not in (None, torch.bool)

    def mask_type(self) -> Any:
        """Bools are read from their survey alone."""
        return compact_type(self.mask) if self.adds_mask and self.mask else unused_type("mask")

    def records_type(self) -> Any:
        return Survey.type() if self.mask else unused_type("records")

    def seed_type(self) -> Any:
        return T.Tensor(T.dynamic("seeds"), T.int64) if self.dropout else unused_type("seed")

    def softmax_scale(self, scale: Any, softcap: Any) -> Any:
        """What is left for the softmax to multiply by, after `Scoring.transform`."""
        return 1.0 if self.adds_mask else softcap if self.softcap else scale


def unused_type(name: str) -> Any:
    """That of a parameter which stands for an absent tensor, and takes any int32 vector."""
    return T.Tensor(T.dynamic(f"unused_{name}"), T.int32)


def tanh(x: Any, dtype: Any) -> Any:
    """As precise as results of `dtype` need. The chip's own instruction keeps 11 bits."""
    if T.dtype(dtype).bits <= 16:
        return T.tanh(x)
    grown = T.expm1(2 * T.clamp(x, -20.0, 20.0))
    return grown / (grown + 2)


def _mix(x: Any) -> Any:
    """MurmurHash3's finalizer: each bit of the result depends on all those of `x`."""
    x = (x ^ (x >> 16)) * T.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * T.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def add_mask(score: Any, value: Any) -> Any:
    total = score + value
    return T.max(total, total * 0.25 - 0.75 * _DEEP)


def dropout_gain(probability: Any) -> Any:
    return T.if_then_else(probability < 1, 1 / (1 - probability), 0)


class Scoring(NamedTuple):
    """A kernel's features, and its parameters for them."""

    features: Features
    dtype: torch.dtype
    survey: Survey | None
    Mask: Any
    Records: Any
    Seed: Any
    scale: Any
    softcap: Any
    dropout: Any

    @property
    def softmax_scale(self) -> Any:
        return self.features.softmax_scale(self.scale, self.softcap)

    def capped(self, score: Any) -> Any:
        """Between -1 and 1."""
        return tanh(score * (self.scale / self.softcap), self.dtype)

    def scaled(self, score: Any) -> Any:
        """Ready for a mask of floats. It has been `capped`, if there is a cap."""
        return score * (self.softcap if self.features.softcap else self.scale)

    def natural(self, highest: Any) -> Any:
        """Undoes what `add_mask` did to a deep score."""
        if not self.features.adds_mask:
            return highest
        return T.min(highest, T.max(4 * (highest + 0.75 * _DEEP), T.min_value(T.float32)))

    def keeps(self, head: Any, query: Any, key: Any) -> Any:
        """Whether dropout leaves a weight alone. Each query has a stream, which the keys count."""
        seed = self.Seed[head]
        stream = _mix(_mix(T.uint32(seed) + T.uint32(query)) ^ T.uint32(seed >> 32))
        bits = _mix(stream + T.uint32(key) * T.uint32(_GOLDEN_RATIO))
        return bits >= T.uint32(self.dropout * 2.0**32)


class Place(NamedTuple):
    """Where a tile of scores lies. The row and the column count tiles, within a sequence."""

    b: Any
    h: Any
    row: Any
    column: Any
    is_transposed: bool


def _is_changed(scoring: Scoring, at: Place) -> Any:
    Records, survey = scoring.Records, scoring.survey
    assert survey
    return Records[*entry(Records, at.b, at.h), survey.flag_at(at.row, at.column)] != 0


@T.macro
def transform(scoring: Scoring, scores: Any, at: Place, slopes: Any = None) -> None:
    """Caps the scores, and adds a mask of floats. `slopes` gets the derivatives of the cap."""
    features, Mask = scoring.features, scoring.Mask
    queries, keys = oriented(scores.shape, at.is_transposed)
    if features.softcap:
        for i, j in T.Parallel(*scores.shape):
            scores[i, j] = scoring.capped(scores[i, j])
            if slopes is not None:
                slopes[i, j] = 1 - scores[i, j] * scores[i, j]
    if features.adds_mask:
        for i, j in T.Parallel(*scores.shape):
            scores[i, j] = scoring.scaled(scores[i, j])
        if _is_changed(scoring, at):
            for i, j in T.Parallel(*scores.shape):
                query, key = oriented((i, j), at.is_transposed)
                row = entry(Mask, at.b, at.h, at.row * queries + query)
                scores[i, j] = add_mask(scores[i, j], Mask[*row, at.column * keys + key])


@T.macro
def hide(scoring: Scoring, scores: Any, at: Place) -> None:
    """Applies a mask of bools."""
    Records, survey = scoring.Records, scoring.survey
    if survey and survey.words and _is_changed(scoring, at):
        for i, j in T.Parallel(*scores.shape):
            query, key = oriented((i, j), at.is_transposed)
            word = survey.bits_at(at.row, at.column, query, key // WORD)
            is_seen = Records[*entry(Records, at.b, at.h), word] >> (key % WORD) & 1 != 0
            scores[i, j] = T.Select(is_seen, scores[i, j], -T.infinity(T.float32))
