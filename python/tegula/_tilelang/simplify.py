"""`tilelang.transform.simplify`, of which a caller sees one thing: unused tensors are dropped."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from tegula._ir.core import new_context
from tegula._ir.equations import sizes_of
from tegula._ir.expr import Symbol
from tegula._ir.parameters import Parameter, Pointee
from tegula._ir.program import PrimFunc
from tegula._ir.sizes import symbols_in
from tegula._mlir import ir
from tegula._mlir.dialects import _arith_ops_gen as arith


def _names(parameter: Parameter) -> set[str]:
    return {symbol.name for symbol in symbols_in(sizes_of(parameter))}


def _size_reads(argument: ir.Value, tensor: Parameter) -> list[tuple[Any, str]]:
    """The ops that read a size from the tensor, each with the name of that size."""
    readers = [use.owner.operation for use in argument.uses]
    sizes: Any = tensor.shape
    return [(op, sizes[op.operands[1].owner.attributes["value"].value].name) for op in readers]


def _release(func: PrimFunc, block: ir.Block, position: int, others: list[int]) -> bool:
    """Makes the `others` give the sizes of a tensor whose elements are unused, if they can."""
    tensor, argument = func._parameters[position], block.arguments[position]
    if tensor.shape is None or any(x.owner.operation.name != "memref.dim" for x in argument.uses):
        return False
    givers = {
        size.name: (other, dim)
        for other in others
        if other in func._declared
        for dim, size in enumerate(func._parameters[other].shape or ())
        if isinstance(size, Symbol)
    }
    reads = _size_reads(argument, tensor)
    needed = {name for _, name in reads}.union(*(each.names for each in tensor._conditions))
    for each in map(func._parameters.__getitem__, others):
        needed |= _names(each) if each.shape is not None else {each.name}
    scalars = {func._parameters[n].name for n in func._declared if n in others}
    if (needed & _names(tensor)) - givers.keys() - scalars:
        return False
    for op, name in reads:
        other, dim = givers[name]
        with ir.InsertionPoint(op), op.location:
            op.operands[1] = arith.ConstantOp(ir.IntegerAttr.get(ir.IndexType.get(), dim)).result
        op.operands[0] = block.arguments[other]
    return True


def _parameters(func: PrimFunc, kept: list[int]) -> tuple[Parameter, ...]:
    parameters = [
        dataclasses.replace(each, pointer_position=kept.index(each.pointer_position))
        if isinstance(each := func._parameters[position], Pointee)
        else each
        for position in kept
    ]
    dropped = (each for position, each in enumerate(func._parameters) if position not in kept)
    if orphans := [condition for each in dropped for condition in each._conditions]:
        conditions = (*parameters[0]._conditions, *orphans)
        parameters[0] = dataclasses.replace(parameters[0], _conditions=conditions)
    return tuple(parameters)


def apply_simplify(stmt: PrimFunc, inline_let: bool = False) -> PrimFunc:
    """The function without the tensors that it does not use. Compiling simplifies the rest."""
    if not isinstance(stmt, PrimFunc):
        raise TypeError(f"expected a function under @T.prim_func, not {stmt!r}")
    with new_context():
        module = ir.Module.parse(stmt._ir)
        function = module.body.operations[0]
        block, kept = function.regions[0].blocks[0], list(range(len(stmt._parameters)))
        for position in stmt._declared:
            others = [each for each in kept if each != position]
            kept = others if _release(stmt, block, position, others) else kept
        if len(kept) == len(stmt._parameters):
            return stmt
        for position in sorted(set(range(len(stmt._parameters))) - set(kept), reverse=True):
            block.erase_argument(position)
        attributes, types = function.attributes, [each.type for each in block.arguments]
        attributes["arg_attrs"] = ir.ArrayAttr.get([attributes["arg_attrs"][n] for n in kept])
        attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(types, []))
        text = module.operation.get_asm(enable_debug_info=True)
    return dataclasses.replace(
        stmt,
        _ir=text,
        _parameters=_parameters(stmt, kept),
        _declared=tuple(kept.index(n) for n in stmt._declared if n in kept),
        _returned=tuple(map(kept.index, stmt._returned)),
    )


def simplify_prim_func(func: Callable[..., PrimFunc]) -> Callable[..., PrimFunc]:
    """Decorates a factory, so that `apply_simplify` is applied to what it returns."""

    @functools.wraps(func)
    def simplified(*args: Any, **kwargs: Any) -> PrimFunc:
        return apply_simplify(func(*args, **kwargs))

    return simplified
