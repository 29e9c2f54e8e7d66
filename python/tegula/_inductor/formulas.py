"""Builds the expressions of a formula, inside a kernel."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tegula.language as T
from tegula._inductor import pointwise
from tegula._inductor.recipes import COLUMN, ROW, Extent, Formula
from tegula._ir.builder import Builder


class Digit(NamedTuple):
    """A dimension of a view. Without a `size`, its index is the whole coordinate."""

    axis: int
    divisor: Extent = 1
    size: Extent | None = None


class View(NamedTuple):
    """What a kernel knows of the tensor that a call passes for a window."""

    dtype: str
    digits: tuple[Digit, ...]
    #: The dimension whose elements are neighbours, if there is one.
    contiguous: int | None

    @property
    def is_matrix(self) -> bool:
        return self.digits == (Digit(ROW), Digit(COLUMN))

    def follows(self, axis: int) -> bool:
        return any(digit.axis == axis for digit in self.digits)


class Operand:
    """A kernel's parameter for a window."""

    def __init__(
        self, b: Builder, name: str, view: View, extents: Sequence[Any], sizes: Sequence[Any]
    ) -> None:
        self.view, self._sizes = view, sizes
        shape = [
            extents[axis]
            if size is None
            else size
            if isinstance(size, int)
            else T.dynamic(f"{name}_size{n}")
            for n, (axis, _, size) in enumerate(view.digits)
        ]
        strides = [
            1 if n == view.contiguous else T.dynamic(f"{name}_stride{n}", "int64")
            for n in range(len(shape))
        ]
        self.tensor = b.input(name, T.StridedTensor(shape or [1], strides or [1], view.dtype))

    def _value(self, extent: Extent) -> Any:
        return extent if isinstance(extent, int) else self._sizes[int(extent)]

    def at(self, row: Any, column: Any) -> Any:
        indices = []
        for axis, divisor, size in self.view.digits:
            index = row if axis == ROW else column
            indices.append(
                index if size is None else index // self._value(divisor) % self._value(size)
            )
        return self.tensor[tuple(indices or [0])]


class Evaluator:
    """The values of a formula at one element. `leaf` builds the steps that read from somewhere."""

    def __init__(self, formula: Formula, is_fast: bool, leaf: Callable[[int], Any]) -> None:
        self._steps, self._is_fast, self._leaf = formula.steps, is_fast, leaf
        self._known: dict[int, Any] = {}

    def __getitem__(self, position: int) -> Any:
        if position not in self._known:
            self._known[position] = self._build(position)
        return self._known[position]

    def _build(self, position: int) -> Any:
        name, dtype, operands, detail = self._steps[position]
        if name == "constant":
            return T.cast(detail, dtype)
        if name in ("load", "product", "sum", "amax"):
            value = self._leaf(position)
            return T.float32(value) if "float" in dtype else value
        return pointwise.apply(name, dtype, [self[each] for each in operands], self._is_fast)


class Prologue:
    """The left operand of some rows. Creating it reduces those rows, as the formula asks."""

    def __init__(
        self,
        b: Builder,
        formula: Formula,
        operands: Sequence[Operand],
        is_fast: bool,
        first_row: Any,
        shape: tuple[int, int],
        depth: Any,
    ) -> None:
        self._formula, self._operands, self._is_fast = formula, operands, is_fast
        self._first_row, self._depth = first_row, depth
        self._reduced: dict[int, Any] = {}
        for position, step in enumerate(formula.steps):
            if step.name in ("sum", "amax"):
                self._reduced[position] = self._reduce(b, step.name, step.operands[0], shape)

    def _reduce(self, b: Builder, name: str, operand: int, shape: tuple[int, int]) -> Any:
        terms = b.named("terms", T.alloc_fragment(shape, T.float32))
        result = b.named(name, T.alloc_fragment(shape[0], T.float32))
        neutral = 0 if name == "sum" else -T.infinity(T.float32)
        T.fill(result, neutral)
        with b.for_(T.serial(T.ceildiv(self._depth, shape[1]))) as step:
            with b.for_(T.Parallel(*shape)) as (i, k):
                terms[i, k] = self.at(i, step * shape[1] + k, operand, neutral)
            if name == "sum":
                T.reduce_sum(terms, result, clear=False)
            else:
                T.reduce_max(terms, result, clear=False, nan_propagate=True)
        return result

    def at(self, i: Any, k: Any, position: int = -1, beyond: Any = 0) -> Any:
        """`i` counts from the first row, and `k` from the start of the depth."""
        steps = self._formula.steps

        def leaf(position: int) -> Any:
            if position in self._reduced:
                return self._reduced[position][i]
            return self._operands[int(steps[position].detail or 0)].at(self._first_row + i, k)

        value = Evaluator(self._formula, self._is_fast, leaf)[position % len(steps)]
        return T.Select(k < self._depth, T.float32(value), beyond)
