"""Makes a function that can be compiled of MLIR which a user wrote, or which a pass left."""

from __future__ import annotations

import dataclasses
import hashlib
import linecache
import os
from collections.abc import Iterator, Mapping
from typing import Any

from tegula._compiler import targets
from tegula._errors import CompileError
from tegula._ir import interface
from tegula._ir.core import describe_errors, native, new_context, operations_in, source_line
from tegula._ir.program import Origin, PrimFunc
from tegula._mlir import ir

#: One more than `native.parse` takes, so that a pipe with no end is refused too.
_MOST_BYTES = (64 << 20) + 1
#: The CPU has no code for these, and simulates a kernel that has one.
_OPS_OF_THREADS = {"thread_id", "warp_size", "shuffle", "ballot", "warp_barrier", "named_barrier"}
_OPS_OF_THREADS |= {"barriers", "commit", "group_wait", "registers", "load_matrix", "warp_mma"}


def is_source(value: Any) -> bool:
    """A module may come from any installation of MLIR."""
    is_module = hasattr(getattr(value, "operation", None), "get_asm")
    return is_module or isinstance(value, str | bytes | os.PathLike)


def _contents(source: Any) -> tuple[str, bytes]:
    """The name that its errors will cite, and its text or bytecode."""
    is_name = isinstance(source, str) and source.endswith((".mlir", ".mlirbc"))
    if isinstance(source, os.PathLike) or (is_name and "\n" not in source):
        name = os.path.expanduser(os.fsdecode(source))
        linecache.checkcache(name)
        with open(name, "rb") as file:
            return name, file.read(_MOST_BYTES)
    if not isinstance(source, str | bytes):
        source = source.operation.get_asm(enable_debug_info=True)
    content = source if isinstance(source, bytes) else source.encode()
    name = f"<mlir {hashlib.sha256(content).hexdigest()[:8]}>"
    if len(content) < _MOST_BYTES:
        lines = [line.decode(errors="replace") for line in content.split(b"\n")]
        linecache.cache[name] = len(content), None, lines, name
    return name, content


def parse(source: Any) -> ir.Module:
    """In the current context."""
    name, content = _contents(source)
    try:
        module, diagnostics = native.parse(ir.Context.current, name, content)
    except RuntimeError as error:
        raise CompileError(str(error)) from None
    if module is None:
        raise CompileError(describe_errors(diagnostics))
    return module


def _refusal(op: Any, message: str) -> CompileError:
    line = source_line(op.operation.location)
    return CompileError(line.annotate(message) if line else message)


def _attributes_of(op: Any) -> dict[str, Any]:
    attributes = op.operation.attributes
    listed = (attributes[number] for number in range(len(attributes)))
    return {each.name: interface.from_attribute(each.attr) for each in listed}


def _functions(module: ir.Module) -> dict[str, Any]:
    functions = (op for op in module.body.operations if op.operation.name == "func.func")
    return {op.attributes["sym_name"].value: op for op in functions}


def _callees(function: Any) -> Iterator[str]:
    calls = (op for op in operations_in(function) if op.operation.name == "func.call")
    return (op.attributes["callee"].value for op in calls)


def _keep_entry(module: ir.Module, entry: str | None) -> None:
    """Erases the functions that it does not reach."""
    functions = _functions(module)
    called = {name for function in functions.values() for name in _callees(function)}
    if entry is None:
        uncalled = [name for name in functions if name not in called] or list(functions)
        public = [x for x in uncalled if "sym_visibility" not in functions[x].attributes]
        if len(choices := public or uncalled) != 1:
            listing = f"has {', '.join(choices)}; name one as the entry" if choices else "has none"
            raise _refusal(module, f"a kernel is one func.func, and the module {listing}")
        entry = choices[0]
    if entry not in functions:
        raise ValueError(f"the module has no function {entry!r}; it has {', '.join(functions)}")
    reached = [entry]
    for name in reached:
        reached += set(_callees(functions[name])) - set(reached)
    for name in functions.keys() - set(reached):
        functions[name].erase()
    if "sym_visibility" in functions[entry].attributes:
        del functions[entry].attributes["sym_visibility"]


def _chip_for(own: Any, target: targets.Target) -> str:
    is_given = target not in (None, "auto") or not isinstance(own, str)
    return targets.resolve(target if is_given else own)


def _count_passes_done(module: ir.Module, chip: str, attributes: Mapping[str, Any]) -> int:
    # The check of the input changes nothing that depends on the chip.
    if attributes.get("tile.after", "tile-check-input") == "tile-check-input":
        for name in {"tile.after"} & attributes.keys():
            del module.operation.attributes[name]
        return 0
    if (own := attributes.get("tile.target")) != chip:
        raise ValueError(
            f"this IR is lowered for {own}, up to {attributes['tile.after']}, so it cannot be "
            f"compiled for {chip}; start from the IR before the passes"
        )
    count, diagnostics = native.count_passes_done(module.operation)
    if count is None:
        raise CompileError(describe_errors(diagnostics))
    return count


def _check_recorded(module: ir.Module, recorded: Any, entry: str | None) -> None:
    """A call trusts the record, so it must not have fallen behind an edit of the function."""
    if not isinstance(recorded, dict) or not {"function_type", "sym_name"} <= recorded.keys():
        raise _refusal(module, "lowered IR needs the tile.signature that its first pass recorded")
    if entry not in (None, recorded["sym_name"]):
        raise ValueError(f"the module has no function {entry!r}; it has {recorded['sym_name']}")

    def plain(kind: ir.Type) -> str | None:
        """None for the types that the pipeline changes."""
        is_packed = any(x in str(kind) for x in ("vector<", "i4>", "i4,", "f4E", "f8E8M0"))
        return None if is_packed else str(kind).replace("tensor<", "memref<")

    for function in _functions(module).values():
        old, new = (
            recorded["function_type"].inputs,
            _attributes_of(function)["function_type"].inputs,
        )
        # A pass may have added workspaces.
        marks = _attributes_of(function).get("arg_attrs", ())
        new = list(new)[: len(new) - sum("tile.workspace" in each for each in marks)]
        pairs = zip(old, new, strict=False)
        if len(old) != len(new) or any(plain(x) not in (None, plain(y)) for x, y in pairs):
            raise _refusal(
                function, "the arguments differ from those of the module's tile.signature"
            )


def _marked(function: Mapping[str, Any], name: str) -> tuple[int, ...]:
    return tuple(n for n, each in enumerate(function.get("arg_attrs", ())) if name in each)


def _uses_threads(op: Any) -> bool:
    dialect, _, name = op.operation.name.partition(".")
    if (dialect, name) != ("tile", "atomic"):
        return dialect == "tile" and name in _OPS_OF_THREADS
    while (op := op.operation.parent).name != "func.func":
        if op.name == "tile.parallel":
            return False
    return True


def _text_of(module: ir.Module) -> str:
    return module.operation.get_asm(enable_debug_info=True)


def _read(module: ir.Module, function: Mapping[str, Any], text: str) -> PrimFunc:
    try:
        return interface.read(function, text)
    except ValueError as error:
        raise _refusal(next(iter(_functions(module).values()), module), str(error)) from None


def _unlowered(module: ir.Module, chip: str, entry: str | None, origin: Origin) -> PrimFunc:
    _keep_entry(module, entry)
    module.operation.attributes["tile.target"] = ir.StringAttr.get(chip)
    # Each target gets tiles of its own, so the function keeps the text from before the conversion.
    text = _text_of(module)
    succeeded, diagnostics, _ = native.convert_linalg(module.operation)
    if succeeded:
        succeeded, diagnostics, _ = native.run_pipeline(module.operation, False, "", 0, 1)
    if not succeeded:
        raise CompileError(describe_errors(diagnostics))
    ops = list(operations_in(module))
    recorded = _attributes_of(module).get("tile.signature")
    _check_recorded(module, recorded, None)
    func = _read(module, _attributes_of(module)["tile.signature"], text)
    # Ops on empty tensors fold away, and leave only the results.
    if not func._returned and not any(op.operation.name == "tile.kernel" for op in ops):
        raise _refusal(module, "the function has no tile.kernel, and no linalg op with an effect")
    calls = (op for op in ops if op.operation.name == "tile.call_extern")
    return dataclasses.replace(
        func,
        _uses_threads=func._uses_threads or any(map(_uses_threads, ops)),
        _needs_blackwell=func._needs_blackwell or "#tile.tmem" in text,
        _calls_cpp=any("ptx" not in op.attributes for op in calls),
        _origin=origin,
    )


def load(source: Any, target: targets.Target, entry: str | None) -> tuple[PrimFunc, str]:
    """The function, and its chip. That is the module's own unless `target` names one."""
    with new_context():
        module = parse(source)
        attributes = _attributes_of(module)
        chip = _chip_for(attributes.get("tile.target"), target)
        options = attributes.get("tile.options")
        origin = Origin(tuple(sorted(options)) if isinstance(options, dict) else ())
        if "profile" in origin.switches:
            raise _refusal(module, "the option 'profile' is for kernel.profile() to set; remove it")
        if not (done := _count_passes_done(module, chip, attributes)):
            return _unlowered(module, chip, entry, origin), chip
        recorded = attributes.get("tile.signature")
        _check_recorded(module, recorded, entry)
        func = _read(module, attributes["tile.signature"], _text_of(module))
        aligned = _marked(attributes["tile.signature"], "tile.aligned") if chip != "cpu" else ()
        aliased = _marked(attributes["tile.signature"], "tile.aliased")
    origin = Origin(origin.switches, done, chip, aligned, aliased)
    return dataclasses.replace(func, _origin=origin), chip
