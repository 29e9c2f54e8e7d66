"""What a pass written in Python needs: `Pass`, and the MLIR bindings that Tegula is built on."""

import functools as _functools
from collections.abc import Iterator
from typing import Any, Self

from tegula._compiler import mlir_input as _mlir_input
from tegula._compiler import targets as _targets
from tegula._compiler.python_passes import Pass
from tegula._compiler.registered_passes import register
from tegula._ir import core as _core
from tegula._mlir import ir
from tegula._mlir import passmanager as _upstream
from tegula._mlir._mlir_libs._mlir.ir import _OperationBase as _BaseOfOps
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula._mlir.dialects import arith, func, linalg, math, memref, scf, tensor
from tegula._support import spelling as _spelling

__all__ = ["Pass", "PassManager", "find", "names", "parse", "register"]
__all__ += ["arith", "func", "ir", "linalg", "math", "memref", "scf", "tensor", "tile"]


def names(target: _targets.Target = "auto") -> list[str]:
    """The passes of a target's pipeline, in order. A `Pass` goes before or after one of them."""
    return _core.native.pipeline_passes(_targets.resolve(target))


def parse(source: Any) -> ir.Module:
    """The module in a text or a file. It is in the current context, or else in a new one."""
    if not _mlir_input.is_source(source):
        raise TypeError(f"parse takes MLIR as text, a path or a module, not {source!r}")
    with ir.Context.current or _core.new_context():
        return _mlir_input.parse(source)


class PassManager(_upstream.PassManager):
    """MLIR's, with all the passes of `tile-opt`."""

    def __init__(self, anchor_op: str = "builtin.module", context: Any = None) -> None:
        super().__init__(anchor_op, context)
        _core.native.record_progress(self)

    @classmethod
    def parse(cls, pipeline: str, context: Any = None) -> Self:
        """Passes between commas, with or without `builtin.module(...)` around them."""
        manager, inner = cls(context=context), pipeline.strip()
        if inner.startswith("builtin.module(") and inner.endswith(")"):
            inner = inner.removeprefix("builtin.module(")[:-1]
        manager.add(inner)
        return manager

    def run(self, root: Any) -> None:
        super().run(_operation_of(root, "run"))


_TILE_CLASSES = {x.OPERATION_NAME: x for x in vars(tile).values() if hasattr(x, "OPERATION_NAME")}


def _typed(op: Any) -> Any:
    """MLIR finds the classes of its own dialects only, and a class's constructor builds an op."""
    if (kind := _TILE_CLASSES.get(op.operation.name)) is None:
        return op
    view = kind.__new__(kind)
    ir.OpView.__init__(view, op.operation)
    return view


def _operation_of(root: Any, who: str) -> ir.Operation:
    if not isinstance(root, ir.Module | _BaseOfOps):
        raise TypeError(f"{who} takes a module or an op of tegula.passes.ir, not {root!r:.80}")
    return root.operation


_operation_names = _functools.cache(lambda: frozenset(_core.native.operation_names()))


def _name_of(kind: Any) -> str:
    name = getattr(kind, "OPERATION_NAME", kind) if isinstance(kind, type) else kind
    if not isinstance(name, str):
        raise TypeError(f"find takes names such as 'tile.copy', or classes of ops, not {kind!r}")
    if name not in (known := _operation_names()):
        meant = _spelling.suggestion(name if "." in name else f"tile.{name}", known)
        raise ValueError(f"there is no op {name!r}" + f"; did you mean {meant!r}?" * bool(meant))
    return name


def find(root: Any, *kinds: str | type) -> Iterator[Any]:
    """The ops of those names or classes in a module or an op, such as "tile.copy"; with none, all.

    An op comes after those inside it, so the loop may erase the one that it has reached.
    """
    ops, wanted = list(_core.operations_in(_operation_of(root, "find"))), set(map(_name_of, kinds))
    return (_typed(op) for op in ops if not wanted or op.operation.name in wanted)


def _erase_unless_used(op: Any) -> None:
    """Erases the op, whose results must have no uses left."""
    for result in op.results:
        for use in result.uses:
            raise ValueError(
                f"'{op.operation.name}' cannot be erased while '{use.owner.operation.name}' uses "
                "its result; call replace_all_uses_with first"
            )
    _erase(op)


def _emitter(severity: str) -> Any:
    return lambda location, message: _core.native.emit(location, severity, message)


def _add_dialect_classes() -> None:
    """With them, an op's builder and its setters take an enum as its word."""
    _core.native.bind_dialect_classes(tile)
    for name, kind in list(vars(tile).items()):
        if name.endswith("Attr") and hasattr(kind, "value"):
            ir.register_attribute_builder(f"Tile_{name.removesuffix('Attr')}")(kind.get)


_add_dialect_classes()
# MLIR is built without the assertion against this mistake, and would read freed memory.
_erase, _BaseOfOps.erase = _BaseOfOps.erase, _erase_unless_used
ir.Location.emit_warning, ir.Location.emit_remark = _emitter("warning"), _emitter("remark")
