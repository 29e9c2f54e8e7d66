"""Checks a saved kernel's manifest, so that a flaw shows at the load and not in a launch."""

from collections.abc import Mapping, Sequence
from typing import Any

from tegula._compiler import targets
from tegula._compiler.backends import elf, webgpu
from tegula._compiler.backends.cuda import toolkit
from tegula._compiler.pipeline import Compiled
from tegula._ir.expr import Expr
from tegula._ir.parameters import Parameter, Pointee
from tegula._ir.program import PrimFunc
from tegula._ir.sizes import symbols_in
from tegula._launch import plan, workspaces

#: A launch that ignored an entry of a later release's plan might give a wrong result.
_LAUNCH_ENTRIES = {
    **{"name": str, "grid": list, "parameters": list, "threads": int, "shared_bytes": int},
    **{"cooperative": bool, "cluster": list, "persistent": bool, "prints": bool},
    **{"assertions": list, "tensor_memory_columns": int, "starts_early": bool},
    "workspaces": list,
}
_PARAMETER_ENTRIES = {"type", "value", "written", "binding"}
_MAP_ENTRIES = {"address", "element_bytes", "sizes", "strides", "box", "swizzle"}
_MAP_ENTRIES |= {"im2col", "floats"}
_SCALAR_TYPES = {"i1", "i8", "i16", "i32", "i64", "f32", "f64", *plan._NARROW_FLOATS}
#: ELF's numbers for the machines.
_NVIDIA, _AMD = 190, 224


class Refusal(ValueError):
    """The file is sound, but cannot be used here."""


def _require(is_met: object, what: str, value: Any) -> None:
    if not is_met:
        raise ValueError(f"{what} is {value!r:.80}")


def _require_known(entries: Any, known: Any) -> None:
    if unknown := set(entries) - set(known):
        raise Refusal(f"its launch needs {min(unknown)!r}, which takes a later Tegula")


def _is_index(value: Any, items: Sequence[Any] | None) -> bool:
    return type(value) is int and 0 <= value < len(items or ())


def check_signature(func: PrimFunc) -> None:
    parameters, listed = func._parameters, func._declared + func._returned
    is_listing = all(_is_index(n, parameters) for n in listed) and len(set(listed)) == len(listed)
    _require(is_listing, "the order of the parameters", listed)
    names = [func.name, *(each.name for each in parameters)]
    for each in parameters:
        shape, strides = each.shape or (), each.strides or ()
        is_sound = all(isinstance(x, Expr) or type(x) is int for x in shape + strides)
        is_sound &= all(x >= 0 for x in shape if type(x) is int)
        is_sound &= each.strides is None or len(strides) == len(shape)
        _require(is_sound, f"the geometry of {each.name!r}", (each.shape, each.strides))
        if isinstance(each, Pointee):
            position = each.pointer_position
            _require(_is_index(position, parameters), f"the pointer of {each.name!r}", position)
        names += [symbol.name for symbol in symbols_in(shape + strides)]
        names += [name for condition in each._conditions for name in condition.names]
    for name in names:
        _require(isinstance(name, str), "a name", name)


def _check_value(value: Any, parameters: Sequence[Parameter]) -> None:
    match value:
        case ["scalar" | "address" as kind, position]:
            is_sound = _is_index(position, parameters)
            is_sound = is_sound and (parameters[position].shape is None) == (kind == "scalar")
        case ["size" | "stride", position, dim]:
            is_sound = _is_index(position, parameters) and _is_index(
                dim, parameters[position].shape
            )
        case ["origin", dim]:
            is_sound = _is_index(dim, "xyz")
        case [str(operation), *operands]:
            _require_known([operation], plan._OPERATIONS)
            for operand in operands:
                _check_value(operand, parameters)
            is_sound = len(operands) == {"absi": 1, "select": 3}.get(operation, 2)
        case _:
            is_sound = isinstance(value, int)
    _require(is_sound, "a value of the launch plan", value)


def _values_in(entry: Mapping[str, Any]) -> list[Any]:
    _require_known(entry, _PARAMETER_ENTRIES)
    _require_known([entry["type"]], {*_SCALAR_TYPES, "tensor_map"})
    if entry["type"] != "tensor_map":
        return [entry["value"]]
    _require_known(described := entry["value"], _MAP_ENTRIES)
    single = [described[name] for name in ("address", "element_bytes", "swizzle")]
    return single + described["sizes"] + described["strides"] + described["box"]


def _check_launch(launch: Mapping[str, Any], parameters: Sequence[Parameter], chip: str) -> None:
    _require_known(launch, _LAUNCH_ENTRIES)
    for name, value in launch.items():
        _require(isinstance(value, _LAUNCH_ENTRIES[name]), f"a launch's {name!r}", value)
    _require(len(launch["grid"]) == 3, "a grid", launch["grid"])
    _require(len(cluster := plan.cluster_of(dict(launch))) == 3, "a cluster", cluster)
    _require(all(type(x) is int and x > 0 for x in cluster), "a cluster", cluster)
    if chip != "cpu":
        block = launch["threads"], launch["shared_bytes"]
        _require(block[0] > 0 <= block[1], "a block's threads and shared bytes", block)
    for failure in launch.get("assertions", ()):
        _require(set(failure) >= {"file", "line", "message"}, "an assertion", failure)
    passed = [value for entry in launch["parameters"] for value in _values_in(entry)]
    for value in launch["grid"] + passed:
        _check_value(value, parameters)


def _check_binary(binary: bytes, chip: str) -> None:
    if targets.is_spirv(chip):
        if not webgpu.is_module(binary):
            raise ValueError(f"its code for {chip} is no whole module of SPIR-V")
        return
    if not binary.startswith(b"\x7fELF") or not toolkit.is_whole(binary):
        raise ValueError(f"its code for {chip} is no whole ELF file")
    machine = elf.header_of(binary).machine
    if (machine == _NVIDIA, machine == _AMD) != (targets.is_nvidia(chip), targets.is_amd(chip)):
        raise ValueError(f"its code for {chip} is for another kind of processor")


def check_variant(compiled: Compiled, parameters: Sequence[Parameter], chip: str) -> None:
    _check_binary(binary := compiled.binary, chip)
    _require(isinstance(compiled.launches, list), "the launch plan", compiled.launches)
    added = [each for launch in compiled.launches for each in launch.get("workspaces", ())]
    for position, each in enumerate(added, len(parameters)):
        _require_known(each, {"position", "name", "bytes", "contents"})
        _require_known([each["contents"]], {"undefined", "zeroed", "tickets"})
        is_sound = each["position"] == position and isinstance(each["name"], str)
        _require(is_sound and type(each["bytes"]) is int and each["bytes"] > 0, "a workspace", each)
    parameters = [*parameters, *workspaces.parameters_of(compiled.launches)]
    for launch in compiled.launches:
        _check_launch(launch, parameters, chip)
        if launch["name"].encode() + b"\0" not in binary:
            raise ValueError(f"its code for {chip} lacks the kernel {launch['name']!r}")
    _require(isinstance(compiled.assembler_log, str), "the assembler's log", compiled.assembler_log)
    for remark in compiled.remarks:
        types = list(map(type, vars(remark).values()))
        _require(types == [str, int, str, str, str, dict], "a remark", remark)
