"""What a pass written in Python needs: `Pass`, and the MLIR bindings that Tegula is built on."""

from collections.abc import Iterator
from typing import Any

from tegula._compiler import targets as _targets
from tegula._compiler.python_passes import Pass
from tegula._ir.core import native as _native
from tegula._ir.core import operations_in as _operations_in
from tegula._mlir import ir
from tegula._mlir._mlir_libs._mlir.ir import _OperationBase as _BaseOfOps
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula._mlir.dialects import arith, math, scf

__all__ = ["Pass", "arith", "find", "ir", "math", "names", "scf", "tile"]


def names(target: _targets.Target = "auto") -> list[str]:
    """The passes of a target's pipeline, in order. A `Pass` goes before or after one of them."""
    return _native.pipeline_passes(_targets.resolve(target))


_TILE_CLASSES = {x.OPERATION_NAME: x for x in vars(tile).values() if hasattr(x, "OPERATION_NAME")}


def _typed(op: Any) -> Any:
    """MLIR finds the classes of its own dialects only, and a class's constructor builds an op."""
    if (kind := _TILE_CLASSES.get(op.operation.name)) is None:
        return op
    view = kind.__new__(kind)
    ir.OpView.__init__(view, op.operation)
    return view


def find(root: Any, *names: str) -> Iterator[Any]:
    """The ops of those names in a module or an op, such as "tile.copy"; with no name, all.

    An op comes after those inside it, so the loop may erase the one that it has reached.
    """
    ops = list(_operations_in(root))
    return (_typed(op) for op in ops if not names or op.operation.name in names)


def _erase_unless_used(op: Any) -> None:
    """Erases the op, whose results must have no uses left."""
    for result in op.results:
        for use in result.uses:
            raise ValueError(
                f"'{op.operation.name}' cannot be erased while '{use.owner.operation.name}' uses "
                "its result; call replace_all_uses_with first"
            )
    _erase(op)


# MLIR is built without the assertion against this mistake, and would read freed memory.
_erase, _BaseOfOps.erase = _BaseOfOps.erase, _erase_unless_used
