"""Ops that compute each element from the same element of their operands."""

import functools
import re
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from tegula._simulator.faults import unsupported
from tegula._simulator.instructions.table import OPS, Instruction, Op, instruction, op, size_of
from tegula._simulator.lanes import Array
from tegula._simulator.machine import Group, Step
from tegula._simulator.rounding import fused_multiply_add, round_to, saturate
from tegula._simulator.values import (
    UNSIGNED,
    Marked,
    Value,
    as_bytes,
    bits,
    mark,
    origin_of,
    split,
    split_fully,
    spread,
)

Function = Callable[..., Array]
OnMarked = Callable[..., Value]
_DYNAMIC_INDEX = -(2**31)


def _on_marked(function: Function, *values: Value) -> Value:
    """An element is undefined if any part of one of its operands is."""
    data, poisons = zip(*map(split, values), strict=True)
    result = function(*data)
    origins = [origin_of(poison) for poison in poisons if poison is not None]
    return mark(result, spread(functools.reduce(np.maximum, origins), result))


def _unary_step(function: Function, source: int, result: int, on_marked: OnMarked) -> Step:
    remembered: tuple[Any, Any] = (None, None)

    def run(group: Group) -> None:
        nonlocal remembered
        registers, memo = group.registers, remembered
        if (a := registers[source]) is not memo[0]:
            remembered = memo = a, function(a) if type(a) is np.ndarray else on_marked(function, a)
        registers[result] = memo[1]

    return run


def _binary_step(function: Function, lhs: int, rhs: int, result: int, on_marked: OnMarked) -> Step:
    remembered: tuple[Any, Any, Any] = (None, None, None)

    def run(group: Group) -> None:
        nonlocal remembered
        registers, memo = group.registers, remembered
        a, b = registers[lhs], registers[rhs]
        if a is not memo[0] or b is not memo[1]:
            is_plain = type(a) is type(b) is np.ndarray
            remembered = memo = a, b, function(a, b) if is_plain else on_marked(function, a, b)
        registers[result] = memo[2]

    return run


def _general_step(function: Function, inputs: list[int], result: int, on_marked: OnMarked) -> Step:
    def run(group: Group) -> None:
        values = [group.registers[register] for register in inputs]
        is_plain = Marked not in map(type, values)
        group.registers[result] = function(*values) if is_plain else on_marked(function, *values)

    return run


def pure_step(
    function: Function, inputs: list[int], result: int, on_marked: OnMarked = _on_marked
) -> Step:
    """Most address arithmetic sees the same arrays in every iteration, and is done only once."""
    if len(inputs) == 1:
        return _unary_step(function, inputs[0], result, on_marked)
    if len(inputs) == 2:
        return _binary_step(function, inputs[0], inputs[1], result, on_marked)
    return _general_step(function, inputs, result, on_marked)


def elementwise(operation: Op, function: Function) -> Step:
    return pure_step(function, operation.inputs, operation.outputs[0])


def signed(data: Array) -> Array:
    """A true bit is minus one."""
    return -data.view(np.int8) if data.dtype == np.bool_ else data


def _unsigned(function: Function) -> Function:
    return lambda a, b: function(bits(a), bits(b)).view(a.dtype)


def _leading_zeros(data: Array) -> Array:
    positions = np.arange(8 * data.itemsize, dtype=data.dtype)
    # A negative number never shifts to zero, and has no leading zeros.
    return (data[..., None] >> positions == 0).sum(-1, data.dtype)


def _ordered_zeros(function: Function, combine_signs: Function) -> Function:
    """Minus zero is less than plus zero."""
    return lambda a, b: np.where(
        a == b, combine_signs(bits(a), bits(b)).view(a.dtype), function(a, b)
    )


min_number = _ordered_zeros(np.fmin, np.bitwise_or)
max_number = _ordered_zeros(np.fmax, np.bitwise_and)


def _decode_integer(function: Function, operation: Op) -> Step:
    if operation.result_type.element == np.bool_:
        return elementwise(operation, lambda *data: function(*map(signed, data)) & 1 != 0)
    return elementwise(operation, function)


_BITS_IN_BYTE = np.array([byte.bit_count() for byte in range(256)], np.int8)
_INTEGER: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "sdiv": lambda a, b: (a - np.fmod(a, b)) // b,
    "srem": np.fmod,
    "udiv": _unsigned(np.floor_divide),
    "urem": _unsigned(np.remainder),
    "ashr": np.right_shift,
    "intr.abs": np.abs,
    "intr.ctpop": lambda a: _BITS_IN_BYTE[as_bytes(a)].reshape(*a.shape, -1).sum(-1, a.dtype),
    "intr.ctlz": _leading_zeros,
    "intr.smin": np.minimum,
    "intr.smax": np.maximum,
    "intr.umin": _unsigned(np.minimum),
    "intr.umax": _unsigned(np.maximum),
}
_OTHERS: dict[str, Function] = {
    "xor": np.bitwise_xor,
    "fadd": np.add,
    "fsub": np.subtract,
    "fmul": np.multiply,
    "fneg": np.negative,
    "intr.fabs": np.abs,
    "intr.copysign": np.copysign,
    "intr.fma": fused_multiply_add,
    "intr.sqrt": np.sqrt,
    "intr.floor": np.floor,
    "intr.ceil": np.ceil,
    "intr.trunc": np.trunc,
    "intr.roundeven": np.rint,
    "intr.minnum": min_number,
    "intr.maxnum": max_number,
    "intr.minimum": _ordered_zeros(np.minimum, np.bitwise_or),
    "intr.maximum": _ordered_zeros(np.maximum, np.bitwise_and),
}
OPS.update({f"llvm.{name}": functools.partial(_decode_integer, f) for name, f in _INTEGER.items()})
OPS.update(
    {f"llvm.{name}": functools.partial(elementwise, function=f) for name, f in _OTHERS.items()}
)


def _divide_approximately(a: Array, b: Array) -> Array:
    """PTX's div.approx multiplies by a reciprocal, which is zero for the largest divisors."""
    is_huge = (np.abs(b.astype(np.float32)) > 2.0**126) & (a != 1)
    return np.where(is_huge, a * np.copysign(np.zeros_like(b), b), a / b)


@op("llvm.fdiv")
def _divide(operation: Op) -> Step:
    program, is_double = operation.program, operation.result_type.element == np.float64
    is_approximate = program.is_fast_math and not program.chip.is_amd and not is_double
    return elementwise(operation, _divide_approximately if is_approximate else np.divide)


def _masking(function: Function, lhs: Value, rhs: Value) -> Value:
    """A defined byte that settles the result hides the other operand's."""
    (a, poison_a), (b, poison_b) = split_fully(lhs), split_fully(rhs)

    def bytes_of(data: Array) -> Array:
        return np.ascontiguousarray(data).view(np.uint8)

    settling = 0 if function is np.bitwise_and else 1 if a.dtype == np.bool_ else 255
    poison = np.maximum(bytes_of(poison_a), bytes_of(poison_b))
    for data, own in ((a, poison_a), (b, poison_b)):
        poison[(bytes_of(data) == settling) & (bytes_of(own) == 0)] = 0
    return mark(function(a, b), poison.view(poison_a.dtype))


@op("llvm.and", "llvm.or")
def _logic(operation: Op) -> Step:
    function = np.bitwise_and if operation.site.instruction == "and" else np.bitwise_or
    return pure_step(function, operation.inputs, operation.outputs[0], _masking)


def _shifting(function: Function, value: Value, count: Value) -> Value:
    """Undefined bytes move with the data, and may leave it."""
    (data, poison), (steps, doubt) = split_fully(value), split(count)
    if doubt is not None:
        return _on_marked(function, value, count)
    unknown = ((as_bytes(poison) != 0) * np.uint8(255)).view(poison.dtype).reshape(poison.shape)
    origins = as_bytes(spread(origin_of(poison), poison))
    moved = origins * (as_bytes(function(unknown, steps)) != 0)
    return mark(function(data, steps), moved.view(poison.dtype).reshape(poison.shape))


@op("llvm.shl", "llvm.lshr")
def _shift(operation: Op) -> Step:
    function = _unsigned(np.left_shift if operation.site.instruction == "shl" else np.right_shift)
    if operation.result_type.element == np.bool_:
        return _decode_integer(function, operation)
    return pure_step(function, operation.inputs, operation.outputs[0], _shifting)


@op("llvm.icmp")
def _compare_integers(operation: Op) -> Step:
    orders = [np.less, np.less_equal, np.greater, np.greater_equal]
    predicate = operation.attributes["predicate"].value
    compare = [np.equal, np.not_equal, *orders, *orders][predicate]
    if predicate >= 6:
        return elementwise(operation, lambda a, b: compare(bits(a), bits(b)))
    if operation.input_type(0).element == np.bool_:
        return elementwise(operation, lambda a, b: compare(signed(a), signed(b)))
    return elementwise(operation, compare)


@op("llvm.fcmp")
def _compare_floats(operation: Op) -> Step:
    ordered: dict[str, Function] = {
        "eq": np.equal,
        "gt": np.greater,
        "ge": np.greater_equal,
        "lt": np.less,
        "le": np.less_equal,
        "ne": lambda a, b: (a < b) | (a > b),
    }

    def unordered(a: Array, b: Array) -> Array:
        return np.isnan(a) | np.isnan(b)

    def or_unordered(compare: Function) -> Function:
        return lambda a, b: compare(a, b) | unordered(a, b)

    predicates: list[Function] = [
        lambda a, _: np.zeros(a.shape, bool),
        *ordered.values(),
        lambda a, b: ~unordered(a, b),
        *map(or_unordered, ordered.values()),
        unordered,
        lambda a, _: np.ones(a.shape, bool),
    ]
    return elementwise(operation, predicates[operation.attributes["predicate"].value])


_CASTS: dict[str, Callable[[Array, np.dtype[Any]], Array]] = {
    "fpext": lambda data, kind: data.astype(kind),
    "fptrunc": round_to,
    "sitofp": lambda data, kind: round_to(signed(data), kind),
    "uitofp": lambda data, kind: round_to(bits(data), kind),
    "fptosi": lambda data, kind: saturate(data, np.dtype(f"i{kind.itemsize}")).astype(kind),
    "fptoui": lambda data, kind: saturate(data, UNSIGNED[kind.itemsize]).astype(kind),
}


@op(*(f"llvm.{name}" for name in _CASTS))
def _cast(operation: Op) -> Step:
    cast, kind = _CASTS[operation.site.instruction], operation.result_type.element
    return elementwise(operation, lambda data: cast(data, kind))


@op("llvm.getelementptr")
def _offset(operation: Op) -> Step:
    element, sizes, offset = str(operation.attributes["elem_type"].value), [], 0
    for position, index in enumerate(operation.attributes["rawConstantIndices"]):
        if position:
            if not (match := re.fullmatch(r"!llvm\.array<\d+ x (.*)>", element)):
                raise unsupported("addresses inside structs")
            element = match[1]
        if index == _DYNAMIC_INDEX:
            sizes.append(np.int64(size_of(element)))
        else:
            offset += index * size_of(element)

    def advance(pointer: Array, *indices: Array) -> Array:
        for position, index in enumerate(indices):
            pointer = pointer + index * sizes[position]
        return pointer + offset if offset else pointer

    return elementwise(operation, advance)


@instruction(r"cvt\.rn\.satfinite\.(e4m3|e5m2)x2\.f32")
def _to_fp8_pair(parsed: Instruction, name: str) -> Step:
    kind = ml_dtypes.float8_e4m3fn if name == "e4m3" else ml_dtypes.float8_e5m2
    largest = float(ml_dtypes.finfo(kind).max)

    def narrow(data: Array) -> Array:
        byte = bits(np.clip(data, -largest, largest).astype(kind))
        return np.where(np.isnan(data), 0x7F, byte).astype(np.int16)

    def on_marked(function: Function, *values: Value) -> Value:
        data, poisons = zip(*map(split_fully, values), strict=True)
        upper, lower = (origin_of(poison).astype(np.uint16) for poison in poisons)
        return mark(function(*data), upper << 8 | lower)

    result, *inputs = parsed.registers(parsed.operands)
    return pure_step(
        lambda upper, lower: narrow(upper) << 8 | narrow(lower), inputs, result, on_marked
    )


@instruction(r"cvt\.rn\.f16x2\.(e4m3|e5m2)x2")
def _from_fp8_pair(parsed: Instruction, name: str) -> Step:
    kind = ml_dtypes.float8_e4m3fn if name == "e4m3" else ml_dtypes.float8_e5m2
    result, source = parsed.registers(parsed.operands)

    def run(group: Group) -> None:
        data, poison = split(group.registers[source])
        halves = np.ascontiguousarray(data).view(kind).astype(np.float16)
        if poison is not None:
            poison = spread(np.ascontiguousarray(poison).view(np.uint8), halves).view(np.uint32)
        group.registers[result] = mark(halves.view(np.int32), poison)

    return run
