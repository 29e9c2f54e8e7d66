"""The variables that `T.int32()` declares, which have neither a name nor yet a value."""

import itertools
import math
from typing import Any

from tegula._ir.dtypes import dtype
from tegula._ir.expr import Expr, Symbol

_numbers = itertools.count()


class Placeholder(Symbol):
    """It is a size that each call reads from its tensors, unless `T.let` gives it a value."""

    def __init__(self, kind: dtype) -> None:
        super().__init__(f"unnamed_size_{next(_numbers)}", kind)
        self.bound: Expr | None = None
        if kind._is_integer:
            self._bounds = (0, math.inf)


def annotated_type(annotation: Any) -> Any:
    """`n: T.int32()` means `n: T.int32`."""
    return annotation.dtype if isinstance(annotation, Placeholder) else annotation


dtype._declare = Placeholder
