"""A traced function's parameters as JSON, for saved kernels and for other processes."""

import dataclasses
from typing import Any

from tegula._ir.buffer import Size
from tegula._ir.dtypes import dtype
from tegula._ir.expr import Expr, Symbol
from tegula._ir.intervals import Condition
from tegula._ir.parameters import Parameter, Pointee, Scratch, ZeroedOutput, pointer
from tegula._ir.program import PrimFunc


def _encode_size(size: Size) -> Any:
    """An int, or a list of the operation, its type and its operands."""
    if not isinstance(size, Expr):
        return size
    operands = [size.name] if isinstance(size, Symbol) else map(_encode_size, size.operands)
    return [size.op, str(size.dtype), *operands]


def _decode_size(stored: Any) -> Size:
    if not isinstance(stored, list):
        return stored
    op, kind, *operands = stored
    if op == "symbol":
        return Symbol(operands[0], dtype(kind))
    return Expr(op, tuple(map(_decode_size, operands)), dtype(kind))


def _encode_parameter(parameter: Parameter) -> dict[str, Any]:
    stored: dict[str, Any] = {"name": parameter.name}
    stored["dtype"] = "ptr" if parameter.dtype is pointer else str(parameter.dtype)
    for field in ("shape", "strides"):
        if (sizes := getattr(parameter, field)) is not None:
            stored[field] = list(map(_encode_size, sizes))
    if parameter._conditions:
        stored["conditions"] = [
            [x.formula, x.low, x.high, x.message] for x in parameter._conditions
        ]
    if isinstance(parameter, Scratch):
        stored["scratch"] = "zeroed" if parameter.is_zeroed else "undefined"
    if isinstance(parameter, ZeroedOutput):
        stored["zeroed"] = True
    if isinstance(parameter, Pointee):
        stored["pointer"] = parameter.pointer_position
    return stored


def _decode_parameter(stored: dict[str, Any]) -> Parameter:
    kind = pointer if stored["dtype"] == "ptr" else dtype(stored["dtype"])
    shape, strides = (
        tuple(map(_decode_size, stored[field])) if field in stored else None
        for field in ("shape", "strides")
    )
    if "scratch" in stored:
        return Scratch(stored["name"], kind, shape, strides, stored["scratch"] == "zeroed")
    if "pointer" in stored:
        return Pointee(stored["name"], kind, shape, strides, stored["pointer"])
    conditions = tuple(Condition(*each) for each in stored.get("conditions", ()))
    make = ZeroedOutput if stored.get("zeroed") else Parameter
    return make(stored["name"], kind, shape, strides, _conditions=conditions)


def encode(func: PrimFunc) -> dict[str, Any]:
    return {
        "name": func.name,
        "parameters": list(map(_encode_parameter, func._parameters)),
        "declared": list(func._declared),
        "returned": list(func._returned),
    }


def decode(stored: dict[str, Any]) -> PrimFunc:
    """The function has no traced IR, so it can be called but not compiled."""
    parameters = tuple(map(_decode_parameter, stored["parameters"]))
    declared, returned = tuple(stored["declared"]), tuple(stored["returned"])
    return PrimFunc(stored["name"], "", parameters, declared, returned, False)


def reduce(func: PrimFunc) -> tuple[Any, ...]:
    """For pickle, which can take neither sizes nor the pointer type as they are."""
    fields = {field.name: getattr(func, field.name) for field in dataclasses.fields(func)}
    return _restore, (list(map(_encode_parameter, fields.pop("_parameters"))), fields)


def _restore(parameters: list[dict[str, Any]], fields: dict[str, Any]) -> PrimFunc:
    return PrimFunc(**fields, _parameters=tuple(map(_decode_parameter, parameters)))
