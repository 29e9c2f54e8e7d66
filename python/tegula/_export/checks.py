"""The C that describes a call's arguments, as `_launch/arguments.py` does in Python."""

from collections.abc import Iterator, Sequence

from tegula._export.interface import Given, Interface
from tegula._export.spelling import boolean, braced, integer, string
from tegula._ir import sizes
from tegula._ir.buffer import Size
from tegula._ir.dtypes import dtype
from tegula._ir.expr import Symbol
from tegula._ir.intervals import Condition, Formula
from tegula._ir.parameters import Parameter, Pointee, Scratch
from tegula._launch.limits import LARGEST_MAPPED_SIZE

#: How runtime/arithmetic.h bounds each operation, where it takes the operation as an argument.
_FAMILIES = {
    **dict.fromkeys(("add", "sub", "mul", "min", "max"), "monotone"),
    **dict.fromkeys(("floordiv", "ceildiv"), "quotients"),
    **dict.fromkeys(("shl", "shr"), "shifts"),
    **dict.fromkeys(("lt", "le", "gt", "ge", "eq", "ne"), "comparisons"),
}
_BOUNDS = {"mod": "remainders", "neg": "negations", "abs": "magnitudes", "and": "masked"}
_BOUNDS |= {"select": "hull", "range": "indices"}


def _within(value: str, low: int, kind: dtype, message: str) -> str:
    return f"within({value}, {integer(low)}, {integer(kind._values[-1])}, {string(message)})"


def _size(size: Size, interface: Interface) -> str:
    if isinstance(size, int):
        return integer(size)
    if isinstance(size, Symbol):
        return interface.symbols[size.name].variable
    if size.op == "constant":
        return integer(size.operands[0])
    if not sizes.is_computable(size):
        raise ValueError(f"a call cannot compute the size {size}")
    value = f"op_{size.op}({', '.join(_size(each, interface) for each in size.operands)})"
    message = f"{interface.shown(size)} is too much for {size.dtype}"
    return _within(value, size.dtype._values[0], size.dtype, message)


def interval(formula: Formula, variables: dict[str, str]) -> str:
    """What `intervals.evaluate` gives, where each name has the value of a variable."""
    if isinstance(formula, int | str):
        return f"point({variables[formula] if isinstance(formula, str) else integer(formula)})"
    op, *operands = formula
    listed = ", ".join(interval(each, variables) for each in operands)
    if op in _FAMILIES:
        return f"{_FAMILIES[op]}(op_{op}, {listed})"
    if len(operands) == 3:
        return f"choices({listed})"
    return f"{_BOUNDS[op]}({listed})" if op in _BOUNDS else "anything()"


def _condition(condition: Condition, interface: Interface) -> str:
    named = [interface.symbols[name] for name in condition.names]
    values = interval(condition.formula, {x.parameter.name: x.variable for x in named})
    pattern = string(f"with {', '.join(f'{x.name} = %lld' for x in named)}, %s")
    shown = [pattern, *(f"(long long){x.variable}" for x in named), string(condition.message)]
    return (
        f"if (!lies_in({values}, {integer(condition.low)}, {integer(condition.high)}))\n"
        f"    REFUSE({', '.join(shown)});"
    )


def _range_of(given: Given) -> Iterator[str]:
    """A parameter's type in C may hold more than its type in the kernel."""
    kind = given.parameter.dtype
    is_narrow = given.parameter.shape is None and kind._is_integer and kind.bits < 8
    if given.position is None or is_narrow:
        low, high = 0 if given.position is None else kind._values[0], kind._values[-1]
        message = f"'{given.name}' must be from {low} to {high}"
        yield _within(given.variable, low, kind, message) + ";"


def _value(position: int, interface: Interface) -> str:
    parameter = interface.parameters[position]
    if isinstance(parameter, Scratch):
        return "0"
    if isinstance(parameter, Pointee):
        return _value(parameter.pointer_position, interface)
    given = interface.by_position.get(position) or interface.symbols[parameter.name]
    is_float = given.c_type in ("float", "double")
    return f"bits_of(&{given.variable}, sizeof {given.variable})" if is_float else given.variable


def _geometry(tensor: Parameter, name: str, interface: Interface) -> dict[str, str]:
    """The compiler judges static sizes for itself."""
    shape, strides, (elements, items) = tensor.shape or (), tensor.strides or (), tensor._packing

    def plain(size: Size) -> str:
        return _size(size, interface)

    def packed(size: Size) -> str:
        is_plain = elements == items == 1
        return plain(size) if is_plain else f"packed({plain(size)}, {elements}, {items}, {name})"

    def dynamic(lengths: Sequence[Size]) -> list[str]:
        return [plain(each) for each in lengths if not isinstance(each, int)]

    def is_aligned(length: str) -> str:
        return f"is_aligned_length({length}, {tensor.dtype._width})"

    pitches = dynamic(strides[:-1] if strides else shape[1:][-1:])
    shared = dynamic(strides[:-1] + shape[1:][-1:])
    too_long = [f"op_gt({size}, {LARGEST_MAPPED_SIZE})" for size in dynamic(shape)]
    return {
        "is_tensor": "true",
        "item_bytes": str(tensor.dtype._lane.bytes),
        "rank": str(len(shape)),
        "shape": braced([*map(plain, shape[:-1]), *map(packed, shape[-1:])]),
        "strides": braced([*map(packed, strides[:-1]), *map(plain, strides[-1:])]),
        "has_aligned_pitches": " && ".join(map(is_aligned, pitches)) or "true",
        "may_count_as_aligned": " && ".join(f"(!{n} || {is_aligned(n)})" for n in shared) or "true",
        "is_too_long_to_map": " || ".join(too_long) or "false",
    }


def _argument(position: int, interface: Interface) -> str:
    parameter, name = interface.parameters[position], string(interface.name_at(position))
    is_scratch = isinstance(parameter, Scratch)
    fields = {
        "name": name,
        "value": _value(position, interface),
        "is_used": boolean(position in interface.accesses.used),
        "is_written": boolean(position in interface.accesses.written),
        "is_zeroed": boolean(interface.accesses.needs_zeros(position, parameter)),
        "is_scratch": boolean(is_scratch),
        "is_pointee": boolean(isinstance(parameter, Pointee)),
        "owner": integer(getattr(parameter, "pointer_position", position)),
    }
    if parameter.shape is not None:
        fields |= _geometry(parameter, name, interface)
    listed = (f".{key} = {value}" for key, value in fields.items() if value not in ("false", "{0}"))
    return "arguments[{}] = (Argument){{\n      {}}};".format(position, ",\n      ".join(listed))


def statements(interface: Interface) -> Iterator[str]:
    """They fill `arguments` from the parameters of the C function."""
    for given in interface.given:
        yield from _range_of(given)
    for position, parameter in enumerate(interface.parameters):
        yield _argument(position, interface)
        if parameter.shape is not None and parameter.strides is None:
            yield f"make_row_major(&arguments[{position}]);"
    for parameter in interface.parameters:
        yield from (_condition(each, interface) for each in parameter._conditions)
