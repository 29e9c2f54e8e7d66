"""What a call must know of a function, as attributes in its IR. docs/mlir.md gives their form."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tegula._ir.buffer import Size
from tegula._ir.dtypes import LANES, dtype, int32, int64
from tegula._ir.equations import solvable
from tegula._ir.expr import Expr, Symbol, constant
from tegula._ir.intervals import Condition
from tegula._ir.parameters import Parameter, Pointee, Scratch, ZeroedOutput, pointer
from tegula._ir.program import PrimFunc
from tegula._ir.sizes import is_computable
from tegula._mlir import ir

#: The words of `tile.traits`, and the fields of a `PrimFunc` that they stand for.
TRAITS = {
    "threads": "_uses_threads",
    "blackwell": "_needs_blackwell",
    "exact_math": "_forbids_fast_math",
    "no_overlap": "_forbids_overlap",
}
#: An argument with one of these is not the caller's to pass.
_ROLES = ("returned", "scratch", "pointer", "solved")
_KEYS = (*_ROLES, "zeroed", "position", "dtype", "shape", "strides", "conditions")


def to_attribute(value: Any) -> ir.Attribute:
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int):
        return ir.IntegerAttr.get(
            ir.IntegerType.get_signless(64), min(max(value, -(2**63)), 2**63 - 1)
        )
    if isinstance(value, str):
        return ir.StringAttr.get(value.encode(errors="replace"))
    if isinstance(value, Mapping):
        return ir.DictAttr.get({key: to_attribute(each) for key, each in value.items()})
    return ir.ArrayAttr.get(list(map(to_attribute, value)))


def from_attribute(attribute: Any) -> Any:
    """Numbers, strings, lists and dicts, and true for a unit. Any other kind stays as it is."""
    if isinstance(attribute, ir.ArrayAttr):
        return list(map(from_attribute, attribute))
    if isinstance(attribute, ir.DictAttr):
        return {each.name: from_attribute(each.attr) for each in attribute}
    if isinstance(attribute, ir.StringAttr):
        return attribute.value_bytes.decode(errors="replace")
    if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.TypeAttr):
        return attribute.value
    return isinstance(attribute, ir.UnitAttr) or attribute


def _formula(size: Any, kind: dtype = int32) -> Any:
    """A part that is computed in another type than the whole is wrapped in that type's name."""
    if not isinstance(size, Expr):
        return size
    if size.dtype != kind:
        return [str(size.dtype), _formula(size, size.dtype)]
    if isinstance(size, Symbol):
        return size.name
    operands = [_formula(each, kind) for each in size.operands]
    return operands[0] if size.op == "constant" else [size.op, *operands]


def _size(formula: Any, kind: dtype = int32) -> Expr:
    match formula:
        case int():
            return constant(formula, kind)
        case str():
            return Symbol(formula, kind)
        case [str(name), part] if name in dtype._known:
            return _size(part, dtype(name))
        case [str(op), *operands] if operands:
            return Expr(op, tuple(_size(each, kind) for each in operands), kind)
    raise ValueError(f"{formula!r} is not a formula")


def size_names(parameter: Parameter) -> list[str]:
    """Empty if no size can be named."""
    names = [x.name if isinstance(x, Symbol) else "" for x in parameter.shape or ()]
    kind = parameter.dtype
    return names if any(names) and kind.lanes == 1 and not kind._is_storage_only else []


def describe(func: PrimFunc, position: int) -> dict[str, Any]:
    """The entries of `tile.parameter`: all that the type and the other attributes do not say."""
    parameter, entries = func._parameters[position], dict[str, Any]()
    if position in func._returned:
        entries["returned"] = func._returned.index(position)
        if isinstance(parameter, ZeroedOutput):
            entries["zeroed"] = True
    elif isinstance(parameter, Scratch):
        entries["scratch"] = "zeroed" if parameter.is_zeroed else "undefined"
    elif isinstance(parameter, Pointee):
        entries["pointer"] = parameter.pointer_position
    elif position not in func._declared:
        entries["solved"] = True
    elif list(func._declared) != sorted(func._declared):
        entries["position"] = func._declared.index(position)
    if parameter.dtype is pointer:
        entries["dtype"] = "handle"
    elif parameter.shape is None and parameter.dtype.kind == "uint":
        entries["dtype"] = str(parameter.dtype)
    for key in ("shape", "strides"):
        dynamic = [x for x in getattr(parameter, key) or () if not isinstance(x, int)]
        formulas = [_formula(x) if is_computable(x) else ["uncomputable", 0] for x in dynamic]
        if formulas and (key == "strides" or formulas != list(filter(None, size_names(parameter)))):
            entries[key] = formulas
    if parameter._conditions:
        entries["conditions"] = [
            [x.formula, x.low, x.high, x.message] for x in parameter._conditions
        ]
    return entries


@functools.cache
def _dtypes() -> dict[str, dtype]:
    scalars = {each._mlir: each for each in dtype._known.values() if each is not pointer}
    return {**scalars, "f32": dtype("float32"), "index": int64}


def _dtype_of(kind: ir.Type) -> dtype:
    vector = re.fullmatch(r"vector<(\d+)x(\w+)>", str(kind))
    lanes, name = (int(vector[1]), vector[2]) if vector else (1, str(kind))
    if name not in _dtypes() or lanes not in (1, *LANES):
        raise ValueError(f"no call can pass {kind}")
    return _dtypes()[name]._times(lanes)


def _sizes(static: Sequence[int], given: Any, defaults: Sequence[Size]) -> tuple[Size, ...]:
    """`given` has a formula for each dynamic size, or is None."""
    dynamic = [dim for dim, size in enumerate(static) if ir.ShapedType.is_dynamic_size(size)]
    if given is not None and (not isinstance(given, list) or len(given) != len(dynamic)):
        raise ValueError(f"it needs a list with a formula for each ?, not {given!r}")
    sizes: list[Size] = list(static)
    for number, dim in enumerate(dynamic):
        sizes[dim] = defaults[dim] if given is None else _size(given[number])
    return tuple(sizes)


def _geometry(name: str, kind: Any, attributes: Mapping[str, Any]) -> tuple[Any, Any]:
    entries, dims = attributes.get("tile.parameter", {}), range(kind.rank)
    names = attributes.get("tile.size_names") or [""] * kind.rank
    named = [Symbol(names[dim] or f"{name}.shape[{dim}]", int32) for dim in dims]
    shape = _sizes(kind.shape, entries.get("shape"), named)
    for promised, size in zip(names, shape, strict=True):
        if promised and not isinstance(size, int) and getattr(size, "name", None) != promised:
            raise ValueError(f"its size {size} is not the '{promised}' of tile.size_names")
    if not isinstance(kind, ir.MemRefType) or not isinstance(kind.layout, ir.StridedLayoutAttr):
        return shape, None
    pitches = [Symbol(f"{name}.strides[{dim}]", int64) for dim in dims]
    return shape, _sizes(kind.layout.strides, entries.get("strides"), pitches)


def _parameter(name: str, kind: Any, attributes: Mapping[str, Any]) -> Parameter:
    entries = attributes.get("tile.parameter", {})
    if unknown := sorted(entries.keys() - set(_KEYS)):
        raise ValueError(f"tile.parameter has no '{unknown[0]}'; it can have {', '.join(_KEYS)}")
    is_tensor = isinstance(kind, ir.MemRefType | ir.RankedTensorType)
    roles = [key for key in _ROLES if key in entries]
    if len(roles) > 1 or (roles and is_tensor == (roles == ["solved"])):
        raise ValueError(f"it cannot be {' and '.join(roles)}")
    element = _dtype_of(kind.element_type if is_tensor else kind)
    if "dtype" in entries:
        stated = dtype._known.get(entries["dtype"])
        if stated is None or stated._mlir.removeprefix("u") != element._mlir.removeprefix("u"):
            raise ValueError(f"{kind} cannot hold {entries['dtype']!r}")
        element = stated
    shape, strides = _geometry(name, kind, attributes) if is_tensor else (None, None)
    fields = name, element, shape, strides
    made = (ZeroedOutput if entries.get("zeroed") else Parameter)(*fields)
    if "scratch" in entries:
        if entries["scratch"] not in ("zeroed", "undefined"):
            raise ValueError('scratch is "zeroed" or "undefined"')
        made = Scratch(*fields, entries["scratch"] == "zeroed")
    elif "pointer" in entries:
        made = Pointee(*fields, entries["pointer"])
    if made.strides is not None and roles in (["returned"], ["scratch"]):
        raise ValueError("a tensor that a call allocates is contiguous")
    conditions = tuple(Condition(*each) for each in entries.get("conditions", ()))
    return dataclasses.replace(made, _conditions=conditions)


def _check(func: PrimFunc) -> None:
    given = [func._parameters[position] for position in func._declared]
    for position, each in enumerate(func._parameters):
        is_solved = each.shape is None and position not in func._declared
        if is_solved and each.name not in solvable(given):
            raise ValueError(f"no size of a tensor gives '{each.name}'")
        if isinstance(each, Pointee) and not (
            each.pointer_position in func._declared
            and func._parameters[each.pointer_position]._is_pointer
        ):
            raise ValueError(f"the pointer of '{each.name}' is not a handle that a call passes")


def read(function: Mapping[str, Any], text: str) -> PrimFunc:
    """`function` has the attributes of a `func.func`. Wrong ones are a ValueError."""
    types = function["function_type"].inputs
    attributes = function.get("arg_attrs") or [{}] * len(types)
    parameters, declared, returned = [], [], []
    for position, (kind, own) in enumerate(zip(types, attributes, strict=True)):
        name, entries = own.get("tile.name", f"arg{position}"), own.get("tile.parameter", {})
        try:
            parameters.append(_parameter(name, kind, own))
            if "returned" in entries:
                returned.append((int(entries["returned"]), position))
            elif entries.keys().isdisjoint(_ROLES):
                declared.append((int(entries.get("position", position)), position))
        except (ValueError, TypeError, AttributeError, IndexError) as error:
            raise ValueError(f"argument '{name}': {error}") from None
    traits = function.get("tile.traits", [])
    if not isinstance(traits, list) or not all(x in tuple(TRAITS) for x in traits):
        raise ValueError(f"tile.traits is a list of any of {', '.join(TRAITS)}")
    passed, results = (
        tuple(position for _, position in sorted(each)) for each in (declared, returned)
    )
    flags: dict[str, Any] = {field: word in traits for word, field in TRAITS.items()}
    func = PrimFunc(function["sym_name"], text, tuple(parameters), passed, results, **flags)
    _check(func)
    return func
