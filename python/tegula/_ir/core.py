"""The compiled core of the compiler."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any

from tegula._errors import SourceLine
from tegula._mlir import ir
from tegula._mlir._mlir_libs import _mlir, get_dialect_registry
from tegula._mlir.dialects import _tile_ops_gen

LIBRARY: str = _mlir.__file__


def _load() -> Any:
    # One library defines several modules, so that the wheel holds LLVM once.
    loader = importlib.machinery.ExtensionFileLoader("tegula._mlir._core", LIBRARY)
    spec = importlib.machinery.ModuleSpec(loader.name, loader, origin=LIBRARY)
    module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


native = _load()
native.register_dialects(get_dialect_registry())
# The bindings import a dialect's module on meeting its types, and search again each time they fail.
sys.modules["tegula._mlir.dialects.tile"] = _tile_ops_gen
importlib.import_module("tegula._mlir.dialects.builtin")


def new_context() -> ir.Context:
    context = ir.Context(load_on_create_dialects=[])
    for dialect in ("tile", "func", "math"):
        # Unlike the argument above, this looks for no module in Python.
        context.get_dialect_descriptor(dialect)
    # A module is one small kernel; parallelism comes from compiling several at once.
    context.enable_multithreading(False)
    return context


def operations_in(root: Any) -> Iterator[Any]:
    """All the ops inside a module or an op, each after those that it holds."""
    for region in root.operation.regions:
        for block in region.blocks:
            for op in block.operations:
                yield from operations_in(op)
                yield op


def source_line(location: ir.Location) -> SourceLine | None:
    while location.is_a_name() or location.is_a_callsite():
        location = location.child_loc if location.is_a_name() else location.callee
    if location.is_a_fused():
        return next(filter(None, map(source_line, location.locations)), None)
    return SourceLine(location.filename, location.start_line) if location.is_a_file() else None


#: Whether each is an error, its place and its text.
Diagnostics = list[tuple[bool, ir.Location, bytes]]


def describe_errors(diagnostics: Diagnostics) -> str:
    messages = []
    for is_error, location, raw in diagnostics:
        if is_error:
            line, message = source_line(location), raw.decode(errors="replace")
            messages.append(line.annotate(message) if line else message)
    return "\n".join(messages)
