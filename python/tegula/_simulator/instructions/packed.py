"""Instructions that work on the bytes and bits of 32-bit words."""

import numpy as np

from tegula._simulator.faults import unsupported
from tegula._simulator.instructions.arithmetic import Function, pure_step
from tegula._simulator.instructions.table import Instruction, instruction
from tegula._simulator.lanes import Array
from tegula._simulator.machine import Step
from tegula._simulator.values import Value, as_bytes, mark, split_fully


def _words(rows: Array, kind: type) -> Array:
    return np.ascontiguousarray(rows).view(kind)[:, 0]


@instruction(r"lop3\.b32")
def _look_up_bits(parsed: Instruction) -> Step:
    result, *inputs = parsed.registers(parsed.operands[:4])
    table = parsed.number(parsed.operands[4])
    rows = [row for row in range(8) if table >> row & 1]

    def compute(a: Array, b: Array, c: Array) -> Array:
        word = np.zeros_like(a)
        for row in rows:
            word |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return word

    def on_marked(function: Function, *values: Value) -> Value:
        """A byte is undefined only where the undefined operands could change it."""
        data, poisons = zip(*map(split_fully, values), strict=True)
        word = function(*data)
        doubts = [_words((as_bytes(x) != 0) * np.uint8(255), np.int32) for x in poisons]
        changes = np.zeros_like(word)
        for flips in range(1, 8):
            flipped = (x ^ doubts[n] if flips >> n & 1 else x for n, x in enumerate(data))
            changes |= function(*flipped) ^ word
        origins = np.maximum.reduce([as_bytes(x) for x in poisons])
        return mark(word, _words(origins * (as_bytes(changes) != 0), np.uint32))

    return pure_step(compute, inputs, result, on_marked)


@instruction(r"prmt\.b32")
def _permute(parsed: Instruction) -> Step:
    result, first, second, control = parsed.registers(parsed.operands)
    selectors = parsed.program.initial[control]
    if not isinstance(selectors, np.ndarray) or selectors[0] & 0x8888:
        raise unsupported("a prmt whose selector is no constant, or that copies signs")
    chosen = [int(selectors[0]) >> 4 * place & 7 for place in range(4)]

    def pick(a: Array, b: Array) -> Array:
        return _words(np.hstack((as_bytes(a), as_bytes(b)))[:, chosen], a.dtype.type)

    def on_marked(_: Function, *values: Value) -> Value:
        data, poisons = zip(*map(split_fully, values), strict=True)
        return mark(pick(*data), pick(*poisons))

    return pure_step(pick, [first, second], result, on_marked)


@instruction(r"dp4a\.([su])32\.([su])32")
def _dot_product(parsed: Instruction, *signs: str) -> Step:
    result, *inputs = parsed.registers(parsed.operands)
    left, right = (np.int8 if sign == "s" else np.uint8 for sign in signs)

    def compute(a: Array, b: Array, c: Array) -> Array:
        products = as_bytes(a).view(left).astype(np.int32) * as_bytes(b).view(right)
        return c + products.sum(axis=1, dtype=np.int32)

    return pure_step(compute, inputs, result)
