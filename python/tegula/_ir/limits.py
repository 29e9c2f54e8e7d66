"""How big a program may be. A trace that runs away ends here, and not when memory does."""

import math
from collections.abc import Callable, Sequence

OPERATIONS = 50_000
#: A trace starts again when it learns the type that a loop carries. This counts every attempt.
OPERATIONS_WITH_RETRACING = 250_000
#: Iterations of unrolled loops and calls of macros, which need not emit anything.
STEPS = 100_000
NESTING, LOOP_NESTING = 64, 16
#: Of an expression outside a kernel, counted as a tree, which is how a call evaluates it.
SIZE_TERMS = 10_000
STAGES = 32
#: Leaves room in 64 bits to count them in bytes.
ELEMENTS = 2**60

TOO_DEEP_FOR_PYTHON = (
    "the kernel nests too deeply for Python's stack; end the recursion under a static condition, "
    "or split the long expression or chain of `elif`"
)
_ROLL_UP = "a `for` over a list is unrolled and a macro is inlined, so use a loop over `range`"


def check_elements(shape: Sequence[object]) -> None:
    if math.prod(size or 1 for size in shape if isinstance(size, int)) >= ELEMENTS:
        raise ValueError(f"the shape {tuple(shape)} has 2**60 elements or more, which is too many")


class Budget:
    """What one function's trace has used. `refuse` makes the error for the user's line."""

    def __init__(self, refuse: Callable[[str], Exception], earlier_operations: int) -> None:
        self._refuse, self._earlier = refuse, earlier_operations
        self._operations = self._steps = 0

    @property
    def all_operations(self) -> int:
        return self._earlier + self._operations

    def count_operation(self) -> None:
        self._operations += 1
        if self._operations > OPERATIONS:
            raise self._refuse(f"the kernel has over {OPERATIONS:,} operations; {_ROLL_UP}")
        if self.all_operations > OPERATIONS_WITH_RETRACING:
            raise self._refuse(
                "too many loops change the type of a name, and each makes the kernel be traced "
                "again; start each name with its final type, as in `total = 0.0`"
            )

    def count_step(self) -> None:
        self._steps += 1
        if self._steps > STEPS:
            raise self._refuse(
                f"the kernel unrolls over {STEPS:,} iterations and macro calls; {_ROLL_UP}"
            )

    def check_nesting(self, kinds: Sequence[str]) -> None:
        if kinds.count("loop") > LOOP_NESTING:
            raise self._refuse(
                f"run-time loops nest over {LOOP_NESTING} deep; merge some, and divide the index"
            )
        if sum(kind not in ("host", "kernel") for kind in kinds) > NESTING:
            raise self._refuse(
                f"run-time loops and branches nest over {NESTING} deep; each `elif` is a level, so "
                "use separate `if`s or a table"
            )
