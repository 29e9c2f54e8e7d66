"""The parameters of a traced function."""

from __future__ import annotations

import dataclasses
from typing import Any

from tegula._ir import interface
from tegula._ir.buffer import Buffer, Size, buffer_type
from tegula._ir.dtypes import dtype
from tegula._ir.equations import sizes_of, solvable
from tegula._ir.expr import Symbol
from tegula._ir.intervals import Condition
from tegula._ir.parameters import Parameter, Pointee, Scratch, ZeroedOutput
from tegula._ir.placeholders import annotated_type
from tegula._ir.program import PrimFunc
from tegula._ir.sizes import symbols_in
from tegula._ir.trace import Trace, refuse, value_type
from tegula._mlir import ir
from tegula._mlir.dialects import _arith_ops_gen as arith
from tegula._mlir.dialects import _func_ops_gen as func
from tegula._mlir.dialects import _memref_ops_gen as memref


@dataclasses.dataclass(frozen=True, eq=False)
class TensorType:
    shape: tuple[Size, ...]
    dtype: dtype
    #: In elements. None means contiguous and row-major.
    strides: tuple[Size, ...] | None = None


def _position(symbol: Symbol, sizes: tuple[Size, ...] | None) -> int | None:
    for dim, size in enumerate(sizes or ()):
        if isinstance(size, Symbol) and size.name == symbol.name:
            return dim
    return None


class Signature:
    """Grows the function's argument list as the trace meets its parameters."""

    #: Whether the sizes are made up, so that checks of them mean nothing.
    is_probing = False

    def __init__(self, trace: Trace, name: str, location: ir.Location) -> None:
        self.trace, self.name = trace, name
        self.module = ir.Module.create(location)
        no_arguments = ir.TypeAttr.get(ir.FunctionType.get([], []))
        self.function = func.FuncOp(
            name, no_arguments, loc=location, ip=ir.InsertionPoint(self.module.body)
        )
        self.block = self.function.regions[0].blocks.append()
        self.parameters: list[Parameter] = []
        #: The positions of those that the caller passes, in the order in which it does.
        self.declared: list[int] = []
        #: The tensors that a call makes and returns, by position, in the order of its results.
        self.outputs: dict[int, Buffer] = {}
        #: The positions of the parameters that a call fills in by itself.
        self.implied: set[int] = set()
        #: What `T.func_attr` and its kin have noted.
        self.attrs: dict[str, Any] = {}
        self._buffers: dict[int, Buffer] = {}
        self._aliased: set[int] = set()
        self._marks: dict[int, dict[str, ir.Attribute]] = {}
        self._symbols: dict[str, tuple[ir.Value, dtype]] = {}
        trace.open("host", self.block)

    def _add(self, parameter: Parameter, kind: ir.Type) -> ir.Value:
        self.parameters.append(parameter)
        return self.block.add_argument(kind, self.function.location)

    def _add_tensor(self, parameter: Parameter, name: str | None) -> Buffer:
        """Without a name, it takes that of the first variable that it is assigned to."""
        shape, kind, strides = parameter.shape or (), parameter.dtype, parameter.strides
        if kind.lanes > 1 and not shape:
            raise ValueError(f"a tensor of {kind} needs a dimension, along which its lanes lie")
        value = self._add(parameter, buffer_type(shape, kind, "global", strides))
        buffer = Buffer(value, shape, kind, "global", name, strides)
        self._buffers[len(self.parameters) - 1] = buffer
        return buffer

    def _imply_tensor(self, parameter: Parameter, name: str | None) -> Buffer:
        # A size that no call can give is refused here, at the user's line.
        for symbol in symbols_in((parameter.shape or ()) + (parameter.strides or ())):
            self.value_of(symbol)
        self.implied.add(len(self.parameters))
        return self._add_tensor(parameter, name)

    def scratch(
        self, name: str | None, shape: tuple[Size, ...], kind: dtype, is_zeroed: bool = False
    ) -> Buffer:
        """A tensor that each call allocates."""
        parameter = Scratch(name or "scratch", kind, shape, is_zeroed=is_zeroed)
        return self._imply_tensor(parameter, name)

    def pointee(self, address: Symbol, tensor: TensorType) -> Buffer:
        """The tensor at a pointer parameter, as a parameter of its own."""
        position = ir.BlockArgument(self.value_of(address)).arg_number
        parameter = Pointee(address.name, tensor.dtype, tensor.shape, tensor.strides, position)
        return self._imply_tensor(parameter, None)

    def mark_aliased(self, buffer: Buffer) -> None:
        """Says that a tensor may overlap the others that are so marked."""
        self._aliased.update(n for n, each in self._buffers.items() if each._root is buffer._root)

    def mark_argument(self, value: ir.Value, name: str, attribute: ir.Attribute) -> None:
        """Gives an argument of the function an attribute. One of any other block gets none."""
        if value.owner == self.block:
            self._marks.setdefault(ir.BlockArgument(value).arg_number, {})[name] = attribute

    def output(self, name: str | None, tensor: TensorType, is_zeroed: bool = False) -> Buffer:
        """A tensor that each call allocates and returns."""
        kind = ZeroedOutput if is_zeroed else Parameter
        parameter = kind(name or "output", tensor.dtype, tensor.shape)
        buffer = self._add_tensor(parameter, name)
        self.outputs[len(self.parameters) - 1] = buffer
        return buffer

    def declare(self, name: str, annotation: Any) -> Any:
        """The buffer or the symbol for an argument that the caller passes."""
        self.declared.append(len(self.parameters))
        annotation = annotated_type(annotation)
        if isinstance(annotation, TensorType):
            shape, kind, strides = annotation.shape, annotation.dtype, annotation.strides
            return self._add_tensor(Parameter(name, kind, shape, strides), name)
        if not (isinstance(annotation, str) or annotation in (int, float, bool)):
            raise TypeError(
                f"parameter '{name}' must be annotated with T.Tensor(shape, dtype) or a dtype, "
                f"not {annotation!r}"
            )
        kind = dtype(annotation)
        if kind._is_storage_only or kind.lanes > 1:
            raise TypeError(
                f"parameter '{name}' cannot be a scalar of {kind}; use {kind._lane._computed}"
            )
        self._symbols[name] = self._add(Parameter(name, kind), value_type(kind)), kind
        return Symbol(name, kind, is_size=False)

    def const(self, name: str) -> int:
        """The value of a `T.const`, which only a call of a decorated function gives."""
        raise refuse(
            f"no call can give the T.const '{name}' a value; it belongs before the tensor "
            "annotations of a function under @tegula.jit. Elsewhere use T.dynamic"
        )

    def start_kernel(self) -> None:
        """Called before each kernel is emitted."""

    def value_of(self, symbol: Symbol) -> ir.Value:
        if symbol.name not in self._symbols:
            self._symbols[symbol.name] = self._read(symbol), symbol.dtype
        value, kind = self._symbols[symbol.name]
        if kind != symbol.dtype:
            raise refuse(f"'{symbol.name}' is both {kind} and {symbol.dtype}; rename one of them")
        return value

    def _read(self, symbol: Symbol) -> ir.Value:
        given = {n: each for n, each in enumerate(self.parameters) if n not in self.implied}
        for position, parameter in given.items():
            if (dim := _position(symbol, parameter.shape)) is not None:
                with ir.InsertionPoint.at_block_begin(self.block), self.trace.location():
                    index = arith.ConstantOp(ir.IntegerAttr.get(ir.IndexType.get(), dim))
                    size = memref.DimOp(self.block.arguments[position], index)
                    return arith.IndexCastOp(value_type(symbol.dtype), size).result
        if symbol.name in solvable(list(given.values())):
            # The call fills in a scalar whose name it has already bound.
            self.implied.add(len(self.parameters))
            return self._add(Parameter(symbol.name, symbol.dtype), value_type(symbol.dtype))
        raise refuse(
            f"no call can give '{symbol.name}' a value; use it on its own as a size or stride of "
            f"a tensor parameter, or in a linear one such as 2 * {symbol.name} + 1"
        )

    def _shares_its_pointer(self, parameter: Parameter) -> bool:
        if not isinstance(parameter, Pointee):
            return False
        position = parameter.pointer_position
        pointers = [each.pointer_position for each in self.parameters if isinstance(each, Pointee)]
        return pointers.count(position) > 1 or bool(list(self.block.arguments[position].uses))

    def _attributes(self, program: PrimFunc, position: int) -> ir.DictAttr:
        parameter = self.parameters[position]
        entries = {"tile.name": ir.StringAttr.get(parameter.name)}
        entries |= self._marks.get(position, {})
        if names := interface.size_names(parameter):
            entries["tile.size_names"] = interface.to_attribute(names)
        if description := interface.describe(program, position):
            entries["tile.parameter"] = interface.to_attribute(description)
        if position in self._aliased or self._shares_its_pointer(parameter):
            entries["tile.aliased"] = ir.UnitAttr.get()
        return ir.DictAttr.get(entries)

    def _attach_conditions(self) -> None:
        """Each goes to the parameter that gives its first size."""
        givers: dict[str, int] = {}
        for position, each in enumerate(self.parameters):
            names = [symbol.name for symbol in symbols_in(sizes_of(each))]
            for name in [each.name] if each.shape is None and not each._is_pointer else names:
                givers.setdefault(name, position)
        attached: dict[int, list[Condition]] = {}
        for condition in self.trace.conditions.values():
            if givers.keys() >= set(condition.names):
                attached.setdefault(givers[condition.names[0]], []).append(condition)
        for position, conditions in attached.items():
            parameter = self.parameters[position]
            self.parameters[position] = dataclasses.replace(parameter, _conditions=(*conditions,))

    def finish(self) -> PrimFunc:
        self._attach_conditions()
        for position, buffer in self._buffers.items():
            parameter = self.parameters[position]
            self.parameters[position] = dataclasses.replace(
                parameter, name=buffer._name or parameter.name
            )
        func.ReturnOp([], loc=self.function.location, ip=self.trace.scope.end)
        types = [argument.type for argument in self.block.arguments]
        self.function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(types, []))
        if self.trace.calls_cpp:
            sources = [text.encode(errors="replace") for text in self.trace.cpp_sources.values()]
            self.function.attributes["tile.cpp"] = ir.ArrayAttr.get(
                [*map(ir.StringAttr.get, sources)]
            )
        program = PrimFunc(
            self.name,
            "",
            tuple(self.parameters),
            tuple(self.declared),
            tuple(self.outputs),
            self.trace.uses_threads or (self.trace.pins_threads and self.trace.carries_variables),
            self.trace.needs_blackwell,
            self.trace.forbids_fast_math,
            tuple(self.attrs.items()),
            self.trace.calls_cpp,
        )
        self.function.attributes["arg_attrs"] = ir.ArrayAttr.get(
            [self._attributes(program, position) for position in range(len(self.parameters))]
        )
        if traits := [word for word, field in interface.TRAITS.items() if getattr(program, field)]:
            self.function.attributes["tile.traits"] = interface.to_attribute(traits)
        text = self.module.operation.get_asm(enable_debug_info=True)
        return dataclasses.replace(program, _ir=text)
