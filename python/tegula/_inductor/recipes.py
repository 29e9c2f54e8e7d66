"""What a fused product computes, apart from any graph.

A recipe is an argument of the operator, as text. So a graph that Inductor takes from its cache
needs nothing else to run, and equal layers share a kernel.
"""

import json
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

#: A number, or as text the position of a size among those that each call passes.
Extent = int | str
#: The axes of a matrix. For the left operand the second is the depth, and for the right the first.
ROW, COLUMN = range(2)


class Term(NamedTuple):
    """Adds `coordinate // divisor % size * factor` to the index along a tensor's `dim`."""

    axis: int
    divisor: Extent
    size: Extent
    dim: int
    factor: Extent


class Window(NamedTuple):
    """One of the operator's tensors, seen as a matrix."""

    tensor: int
    origin: tuple[Extent, ...]
    terms: tuple[Term, ...]


class Step(NamedTuple):
    """One value for each element of a matrix, or for each row if it follows from reductions.

    | `name` | `detail` |
    |---|---|
    | "constant" | Its value |
    | "load" | The position of a window |
    | "product" | The position of a weight, times the count of segments, plus the segment |
    | "sum", "amax" | None. It reduces a row |
    | Those of `pointwise.FUNCTIONS` | None |
    """

    name: str
    dtype: str
    #: The positions of earlier steps.
    operands: tuple[int, ...] = ()
    detail: float | None = None


class Formula(NamedTuple):
    windows: tuple[Window, ...]
    steps: tuple[Step, ...]


class Result(NamedTuple):
    dtype: str
    #: One for each segment.
    steps: tuple[int, ...]


class Panel(NamedTuple):
    """Products of equal shape, and the matrices that are computed from them.

    Each `period` columns are cut into `segments`, which have formulas of their own and may read
    each other's products. A rotary embedding has two, which are the halves of a head.
    """

    columns: Extent
    period: int
    segments: int
    weights: tuple[Window, ...]
    epilogue: Formula
    results: tuple[Result, ...]

    @property
    def run(self) -> int:
        return self.period // self.segments


class Recipe(NamedTuple):
    """One left operand, which is the prologue's last step, times the weights of each panel."""

    dtype: str
    is_exact: bool
    rows: Extent
    depth: Extent
    prologue: Formula
    panels: tuple[Panel, ...]

    def __str__(self) -> str:
        return json.dumps(self, separators=(",", ":"))


def _typed(kind: Any, value: Any) -> Any:
    if not isinstance(value, list):
        return value
    if typing.get_origin(kind) is tuple:
        return tuple(_typed(typing.get_args(kind)[0], each) for each in value)
    return kind(*map(_typed, kind.__annotations__.values(), value))


def parse(text: str) -> Recipe:
    return _typed(Recipe, json.loads(text))


def with_extents(part: Any, change: Callable[[Any], Extent]) -> Any:
    """Applies `change` to whatever in a recipe is no plain data: the sizes that are symbolic."""
    if isinstance(part, tuple):
        parts = [with_extents(each, change) for each in part]
        return type(part)(*parts) if hasattr(part, "_fields") else tuple(parts)
    return part if part is None or isinstance(part, int | float | str) else change(part)
