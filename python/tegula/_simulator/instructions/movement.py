"""Ops that make or move bits without computing on them, so that poison follows byte by byte."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tegula._mlir import ir
from tegula._simulator.faults import unsupported
from tegula._simulator.instructions.arithmetic import pure_step, signed
from tegula._simulator.instructions.table import Instruction, Op, instruction, op
from tegula._simulator.lanes import WARP, Array
from tegula._simulator.machine import Group, Step
from tegula._simulator.memory import GRID_WORKSPACE, SHARED_BASE, STRINGS, TAG_SHIFT
from tegula._simulator.values import (
    UNSIGNED,
    Marked,
    Value,
    as_bytes,
    bits,
    mark,
    split,
    split_fully,
    spread,
)


def _define(operation: Op, number: object) -> None:
    program = operation.program
    program.initial[operation.outputs[0]] = program.uniform(operation.result_type, number)


@op("llvm.mlir.constant")
def _constant(operation: Op) -> None:
    value = operation.attributes["value"]
    if isinstance(value, ir.DenseElementsAttr):
        if not value.is_splat:
            raise unsupported(f"the constant {value}")
        value = value.get_splat_value()
    _define(operation, value.value)


@op("llvm.mlir.zero")
def _zero(operation: Op) -> None:
    _define(operation, 0)


@op("llvm.mlir.undef", "llvm.mlir.poison")
def _undefined(operation: Op) -> None:
    program = operation.program
    program.initial[operation.outputs[0]] = program.undefined(operation.result_type, operation.site)


@op("llvm.mlir.addressof")
def _address_of(operation: Op) -> Step | None:
    def find_shared_memory(group: Group) -> None:
        address = group.machine.window + SHARED_BASE
        group.registers[operation.outputs[0]] = np.full(group.machine.width, address, np.int64)

    if (name := operation.attributes["global_name"].value) == "shared_memory":
        return find_shared_memory
    attributes = ir.SymbolTable(operation.source.parent.parent)[name].attributes
    value = attributes["value"] if "value" in attributes and "constant" in attributes else None
    if not isinstance(value, ir.StringAttr):
        raise unsupported(f"the global '{name}'")
    strings = operation.program.strings
    strings.append(value.value_bytes)
    _define(operation, STRINGS << TAG_SHIFT | len(strings) - 1 << 32)
    return None


@op("nvvm.read.ptx.sreg.laneid")
def _lane_index(operation: Op) -> None:
    _define(operation, np.arange(operation.program.width) % WARP)


@op("nvvm.read.ptx.sreg.envreg1", "nvvm.read.ptx.sreg.envreg2")
def _grid_workspace(operation: Op) -> None:
    high, low = divmod(GRID_WORKSPACE << TAG_SHIFT, 1 << 32)
    _define(operation, high if operation.site.instruction.endswith("1") else low)


@op("nvvm.read.ptx.sreg.tid.x", "rocdl.workitem.id.x")
def _thread_index(operation: Op) -> None:
    _define(operation, np.arange(operation.program.width))


@op(*(f"nvvm.read.ptx.sreg.{name}.{axis}" for name in ("ctaid", "nctaid") for axis in "xyz"))
@op(*(f"rocdl.workgroup.id.{axis}" for axis in "xyz"))
def _block_index_or_count(operation: Op) -> Step:
    *_, name, letter = operation.site.instruction.split(".")
    axis, result = "xyz".index(letter), operation.outputs[0]

    def run(group: Group) -> None:
        machine = group.machine
        count = machine.device.part[axis]
        number = count if name == "nctaid" else machine.index[axis] % count
        group.registers[result] = np.full(machine.width, number, np.int32)

    return run


@instruction(r"mov\.u32")
def _move_thread_index(parsed: Instruction) -> None:
    (result, source), program = parsed.operands, parsed.program
    if source != "%tid.x":
        raise unsupported(f"the operand '{source}' of '{parsed.site.instruction}'")
    program.initial[parsed.register(result)] = np.arange(program.width, dtype=np.int32)


@instruction(r"mov\.b32")
def _move(parsed: Instruction) -> Step:
    result, source = parsed.registers(parsed.operands)
    parsed.start_undefined([result])
    return lambda group: group.blend_in(result, group.registers[source])


def _rearrange(
    operation: Op, function: Callable[[Array], Array], on_poison: Callable[[Array], Array]
) -> Step:
    def on_marked(_: object, value: Marked) -> Value:
        data, poison = split_fully(value)
        return mark(function(data), on_poison(poison))

    return pure_step(function, operation.inputs[:1], operation.outputs[0], on_marked)


@op("llvm.bitcast")
def _bitcast(operation: Op) -> Step:
    kind, shape = operation.result_type
    return _rearrange(
        operation,
        lambda data: as_bytes(data).view(kind).reshape(-1, *shape),
        lambda poison: as_bytes(poison).view(UNSIGNED[kind.itemsize]).reshape(-1, *shape),
    )


@op("llvm.trunc", "llvm.zext", "llvm.ptrtoint", "llvm.addrspacecast")
def _resize(operation: Op) -> Step:
    kind = operation.result_type.element
    return _rearrange(
        operation,
        (lambda data: data & 1 != 0) if kind == np.bool_ else lambda data: bits(data).astype(kind),
        lambda poison: poison.astype(UNSIGNED[kind.itemsize]),
    )


@op("llvm.sext")
def _extend_sign(operation: Op) -> Step:
    kind = operation.result_type.element

    def on_poison(poison: Array) -> Array:
        """The new bytes are as defined as the one with the sign."""
        width, wide = 8 * poison.itemsize, poison.astype(UNSIGNED[kind.itemsize])
        return wide | spread(wide >> width - 8, wide) >> width << width

    return _rearrange(operation, lambda data: signed(data).astype(kind), on_poison)


@op("llvm.inttoptr")
def _to_pointer(operation: Op) -> Step:
    if str(operation.source.result.type) != "!llvm.ptr<1>":
        return _resize(operation)
    operation.program.makes_pointers = True
    source, result = operation.inputs[0], operation.outputs[0]

    def run(group: Group) -> None:
        machine, (data, poison) = group.machine, split(group.registers[source])
        assert machine.device.addresses
        addresses = np.where(group.lanes.mask, bits(data).astype(np.int64), 0)
        pointers = machine.device.addresses.tag(addresses, machine.allocations)
        group.registers[result] = mark(pointers, poison if poison is None else poison.astype("u8"))

    return run


@op("llvm.extractelement")
def _extract(operation: Op) -> Step:
    position = operation.constant(-1)

    def column(data: Array) -> Array:
        return data[:, position]

    return _rearrange(operation, column, column)


@op("llvm.insertelement")
def _insert(operation: Op) -> Step:
    (vector, element, _), result = operation.inputs, operation.outputs[0]
    position = operation.constant(-1)

    def insert(data: Array, new: Array | int) -> Array:
        data = data.copy()
        data[:, position] = new
        return data

    # Packing starts from a constant that is undefined, so its poison is the same each time.
    remembered: tuple[Any, Array | None] = (None, None)

    def on_marked(_: object, old: Value, added: Value) -> Value:
        nonlocal remembered
        new, new_poison = split(added)
        data, poison = split_fully(old)
        if new_poison is not None:
            return mark(insert(data, new), insert(poison, new_poison))
        if (memo := remembered)[0] is not poison:
            rest = insert(poison, 0)
            remembered = memo = poison, rest if np.count_nonzero(rest) else None
        return insert(data, new) if memo[1] is None else Marked(insert(data, new), memo[1])

    return pure_step(insert, [vector, element], result, on_marked)


@op("llvm.select")
def _select(operation: Op) -> Step:
    (condition, first, second), result = operation.inputs, operation.outputs[0]
    rows = (..., None) if operation.result_type.shape != operation.input_type(0).shape else ...

    def run(group: Group) -> None:
        registers = group.registers
        values = registers[condition], registers[first], registers[second]
        if Marked not in map(type, values):
            registers[result] = np.where(values[0][rows], values[1], values[2])
            return
        chooses, doubt = split(values[0])
        (a, poison_a), (b, poison_b) = split_fully(values[1]), split_fully(values[2])
        poison = np.where(chooses[rows], poison_a, poison_b)
        if doubt is not None:
            poison = np.where(doubt[rows], spread(doubt[rows], a), poison)
        registers[result] = mark(np.where(chooses[rows], a, b), poison)

    return run


@op("llvm.freeze")
def _freeze(operation: Op) -> Step:
    return _rearrange(operation, lambda data: data, np.zeros_like)
