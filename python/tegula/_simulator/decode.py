"""Turns a kernel in the LLVM, NVVM and ROCDL dialects into a `Program`, once for all its runs."""

import contextlib
import gc
import importlib.util
import sys
import types
from collections.abc import Iterator
from typing import Any

from tegula._errors import SimulationError
from tegula._mlir import ir
from tegula._simulator import instructions, ptx
from tegula._simulator.chips import chip_named
from tegula._simulator.faults import Fault, Site, unsupported
from tegula._simulator.instructions.table import Instruction, Op, type_of
from tegula._simulator.machine import Group, Stall, Step
from tegula._simulator.program import Block, Edge, Program


def _stand_in_for_dialect_modules() -> None:
    """The bindings search the disk for a missing one at every op, which doubles the decoding."""
    for name in (f"tegula._mlir.dialects.{each}" for each in ("llvm", "nvvm", "rocdl")):
        if name not in sys.modules and not importlib.util.find_spec(name):
            sys.modules[name] = types.ModuleType(name)


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Decoding makes many objects that all stay, and each collection would walk all of torch."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _items(sequence: Any) -> list[Any]:
    """The bindings end an iteration with a C++ exception, which costs more than the rest."""
    return [sequence[position] for position in range(len(sequence))]


def _guarded(step: Step, register: int, is_negated: bool) -> Step:
    def run(group: Group) -> Stall | None:
        lanes = group.lanes
        use = "decides whether an access happens"
        condition = group.machine.origins.defined(group.registers[register], lanes, use)
        group.lanes = lanes.where(~condition if is_negated else condition)
        stall = step(group) if group.lanes.count else None
        group.lanes = lanes
        return stall

    return run


def _copy(sources: list[int], targets: list[int]) -> Step:
    pairs = list(zip(sources, targets, strict=True))

    def run(group: Group) -> None:
        registers = group.registers
        for source, target in pairs:
            registers[target] = registers[source]

    return run


def _unreachable(_: Group) -> None:
    raise Fault("a thread gets to code that the compiler took to be unreachable")


class _Decoder:
    def __init__(self, function: Any, program: Program) -> None:
        self.program = program
        #: A struct is a run of registers, and this has its first.
        self._registers: dict[ir.Value, int] = {}
        self._blocks = list(function.regions[0].blocks)
        self._numbers = {block: number for number, block in enumerate(self._blocks)}
        for block in self._blocks:
            first = len(self.program.types)
            for argument in _items(block.arguments):
                self._registers[argument] = self.program.register(type_of(argument.type)[0])
            self.program.blocks.append(Block(range(first, len(self.program.types))))

    def decode(self) -> Program:
        for source, block in zip(self._blocks, self.program.blocks, strict=True):
            first = len(self.program.types)
            for view in source.operations:
                operation = view.operation
                site = Site(operation.location, operation.name.removeprefix("llvm."))
                try:
                    self._decode(operation, site, block)
                except Fault as fault:
                    raise SimulationError(fault.describe(site)) from None
            block.definitions = range(first, len(self.program.types))
        return self.program

    def _decode(self, operation: Any, site: Site, block: Block) -> None:
        name = operation.name
        inputs = [self._registers[value] for value in _items(operation.operands)]
        if name == "llvm.extractvalue":
            self._registers[operation.result] = inputs[0] + operation.attributes["position"][0]
            return
        block.uses.update(inputs)
        if name in ("llvm.br", "llvm.cond_br", "llvm.return", "llvm.unreachable"):
            self._terminate(operation, inputs, block)
            if name == "llvm.unreachable":
                block.steps.append(_unreachable)
                block.sites.append(site)
            block.sites.append(site)
            return
        outputs = []
        if len(operation.results):
            result = operation.result
            outputs = [self.program.register(kind) for kind in type_of(result.type)]
            self._registers[result] = outputs[0]
        self.program.sources.update(dict.fromkeys(outputs, inputs))
        if not outputs or name in (
            "llvm.inline_asm",
            "llvm.atomicrmw",
            "llvm.cmpxchg",
            "llvm.call",
        ):
            block.effects.update(inputs)
        op = Op(self.program, site, operation, inputs, outputs)
        if name == "llvm.inline_asm":
            self._decode_assembly(op, operation.location, block)
        elif step := instructions.decode_op(name, op):
            block.steps.append(step)
            block.sites.append(site)

    def _terminate(self, operation: Any, inputs: list[int], block: Block) -> None:
        if operation.name == "llvm.cond_br":
            block.condition = inputs.pop(0)
            block.effects.add(block.condition)
        for successor in _items(operation.successors):
            target = self._numbers[successor]
            arguments = self.program.blocks[target].arguments
            block.edges.append(Edge(target, inputs[: len(arguments)]))
            for argument in arguments:
                self.program.sources[argument].append(inputs.pop(0))

    def _decode_assembly(self, op: Op, location: ir.Location, block: Block) -> None:
        constraints = op.attributes["constraints"].value.split(",")[len(op.outputs) :]
        tied = {
            op.outputs[int(constraint)]: register
            for constraint, register in zip(constraints, op.inputs, strict=False)
            if constraint.isdigit()
        }
        if tied:
            block.steps.append(_copy(list(tied.values()), list(tied)))
            block.sites.append(op.site)
        text = op.attributes["asm_string"].value
        # AMD's instructions talk through special registers, so only a whole piece has a meaning.
        whole = [ptx.Statement(text, [], None, False)]
        for statement in whole if self.program.chip.is_amd else ptx.parse(text):
            site = Site(location, statement.opcode)
            placeholders = op.outputs + op.inputs
            instruction = Instruction(
                self.program, site, statement.operands, placeholders, op.outputs, list(tied)
            )
            step, takes_guard = instructions.decode_instruction(statement.opcode, instruction)
            if statement.guard and not takes_guard:
                raise unsupported(f"'{statement.opcode}' under a predicate")
            if step and statement.guard:
                step = _guarded(step, instruction.register(statement.guard), statement.is_negated)
            if step:
                block.steps.append(step)
                block.sites.append(site)


def decode(module: ir.Module, name: str, threads: int) -> Program:
    _stand_in_for_dialect_modules()
    attributes = module.operation.attributes
    chip = chip_named(attributes["tile.target"].value if "tile.target" in attributes else "")
    is_fast_math = "tile.options" in attributes and "fast_math" in attributes["tile.options"]
    program = Program(threads, chip, is_fast_math)
    with _without_collections():
        return _Decoder(ir.SymbolTable(module.operation)[name], program).decode()
