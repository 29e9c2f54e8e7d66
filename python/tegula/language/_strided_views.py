"""Views whose elements do not lie in row-major order, or do not cover their buffer."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from tegula._ir.buffer import Buffer, Shape, Size, same_size
from tegula._ir.control import choose, when
from tegula._ir.expr import bounds_of
from tegula._ir.trace import refuse
from tegula._mlir import ir


class StridedView(Buffer):
    """The IR's views are dense. So this one computes each element's place in a flat one."""

    _is_direct = _is_viewable = False

    def __init__(self, flat: Buffer, shape: Shape, strides: Shape, offset: Size) -> None:
        if len(strides) != len(shape):
            raise ValueError(f"the shape {shape} needs {len(shape)} strides, not {strides}")
        parts = (*flat.shape, *shape, *strides, offset)
        if all(isinstance(each, int) for each in parts) and 0 not in shape:
            last: Any = offset + sum((n - 1) * x for n, x in zip(shape, strides, strict=True))
            if offset < 0 or last >= flat.shape[0]:
                raise ValueError(
                    f"a view of {shape} with the strides {strides} from element {offset} reaches "
                    f"outside '{flat.name}', which has {flat.shape[0]} elements of {flat.dtype}"
                )
        super().__init__(flat._value, shape, flat.dtype, flat._space, strides=strides)
        self._flat, self._root, self._offset = flat, flat._root, offset
        self._safe_value = flat._safe_value

    def _handle(self) -> ir.Value:
        raise refuse(f"this cannot take a strided view of '{self._root.name}'; T.copy it first")

    def _has(self, indices: Sequence[Size]) -> Any:
        """An index that leaves its dimension could land on another element."""
        tests = []
        for index, size in zip(indices, self.shape, strict=True):
            low, high = bounds_of(index)
            tests += [index >= 0] if low < 0 else []
            tests += [] if isinstance(size, int) and high < size else [index < size]
        return functools.reduce(operator.and_, tests, True)

    def _place(self, indices: Sequence[Size]) -> list[Size]:
        pairs = zip(indices, self._strides or (), strict=True)
        terms = (index if same_size(stride, 1) else index * stride for index, stride in pairs)
        return [sum(terms, self._offset)]

    def _load(self, indices: Sequence[Size]) -> ir.Value:
        return choose(
            self._has(indices),
            lambda: self._flat._element(self._place(indices)),
            lambda: self.dtype(self._safe_value),
        ).value()

    def _store(self, indices: Sequence[Size], value: Any) -> None:
        with when(self._has(indices)):
            self._flat._store(self._place(indices), value)
