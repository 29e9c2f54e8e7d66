"""mma.sync, dense and sparse."""

import numpy as np

from tegula._simulator.instructions.operands import (
    ALIGNED_BITS,
    DEPTH_BYTES,
    Matrix,
    accumulate,
    numbers,
    product_of,
)
from tegula._simulator.instructions.table import Instruction, instruction
from tegula._simulator.instructions.warp_tiles import (
    check_types,
    metadata_of,
    operand_of,
    sparsity_in,
    warp_products,
)
from tegula._simulator.lanes import Array
from tegula._simulator.machine import Group, Stall, Step
from tegula._simulator.values import (
    Value,
    split,
    stack,
    unstack,
)

_FORMAT = "(f16|bf16|tf32|e4m3|e5m2|s8|u8|s4|u4)"


def _add_in_halves(product: Matrix, sums: Matrix) -> Matrix:
    """Each register holds two float16 sums."""

    def apart(words: Array) -> Array:
        return words.view(np.uint16).reshape(len(words), -1, 2).swapaxes(1, 2).reshape(4, -1)

    def together(halves: Array) -> Array:
        return np.ascontiguousarray(halves.reshape(2, 2, -1).swapaxes(1, 2)).view(np.uint32)[..., 0]

    before = apart(sums[0]).view(np.float16), None if sums[1] is None else apart(sums[1])
    data, poison = accumulate(product, before, None)
    return together(data).view(np.int32), None if poison is None else together(poison)


@instruction(
    rf"mma(\.sp)?\.sync\.aligned\.m16n8k(\d+)\.row\.col(\.satfinite)?\.(f32|s32|f16)"
    rf"\.{_FORMAT}\.{_FORMAT}\.\4"
)
def _mma(
    parsed: Instruction, sparse: str, depth: str, saturates: str, sums: str, lhs: str, rhs: str
) -> Step:
    depths = (2 * DEPTH_BYTES,) if sparse else (DEPTH_BYTES // 2, DEPTH_BYTES)
    size, everyone = check_types(parsed.site, depth, sums, lhs, rhs, depths), slice(None)
    d, a, b, c = map(parsed.registers, parsed.operands[:4])
    sparsity = sparsity_in(parsed, 4) if sparse else None

    def run(group: Group) -> Stall | None:
        if stall := group.converge(needs_all=True):
            return stall
        registers = group.registers
        metadata = (
            metadata_of(registers[sparsity[0]], size, sparsity[1], everyone) if sparsity else None
        )
        product = warp_products(
            operand_of([registers[x] for x in a], 2, size, everyone),
            operand_of([registers[x] for x in b], 1, size, everyone),
            lhs,
            rhs,
            metadata,
        )
        before = stack([registers[x] for x in c])
        if sums == "f16":
            result = _add_in_halves(product, before)
        else:
            result = accumulate(product, before, ALIGNED_BITS, saturates=bool(saturates))
        for register, value in zip(d, unstack(*result), strict=True):
            registers[register] = value
        return None

    return run


def _to_two_sums(matrices: Array) -> Array:
    """Of each 8 by 8 block, lane l holds elements 2l and 2l + 1."""
    return matrices.reshape(-1, 2).T


@instruction(r"mma\.sync\.aligned\.m8n8k16\.row\.col\.s32\.([su]8)\.([su]8)\.s32")
def _mma_of_eight_rows(parsed: Instruction, lhs: str, rhs: str) -> Step:
    d, (a,), (b,), c = map(parsed.registers, parsed.operands)

    def run(group: Group) -> Stall | None:
        if stall := group.converge(needs_all=True):
            return stall
        registers = group.registers
        product, origins = product_of(
            numbers(operand_of([registers[a]], 1, 1, slice(None)), lhs),
            numbers(operand_of([registers[b]], 1, 1, slice(None)), rhs),
        )
        terms = _to_two_sums(product), None if origins is None else _to_two_sums(origins)
        sums = accumulate(terms, stack([registers[x] for x in c]), None)
        for register, value in zip(d, unstack(*sums), strict=True):
            registers[register] = value
        return None

    return run


@instruction(r"mma\.sync\.aligned\.(?:m8n8k4|m16n8k8)\.row\.col\.f64\.f64\.f64\.f64")
def _mma_of_doubles(parsed: Instruction) -> Step:
    """In each block of 8 by 4 of A or B, lane l holds element l % 4 of line l // 4.

    The registers of A go down its rows, and then along K. Each 8 rows give a lane two sums.
    """
    d, a, b, c = map(parsed.registers, parsed.operands)

    def lines(value: Value) -> Matrix:
        data, poison = split(value)
        return data.reshape(-1, 8, 4), None if poison is None else poison.reshape(-1, 8, 4)

    def run(group: Group) -> Stall | None:
        if stall := group.converge(needs_all=True):
            return stall
        registers = group.registers
        results, blocks = [], len(c) // 2
        for block in range(blocks):
            sums = stack([registers[x] for x in c[2 * block : 2 * block + 2]])
            for lhs, rhs in zip(a[block::blocks], b, strict=True):
                product, origins = product_of(lines(registers[lhs]), lines(registers[rhs]))
                terms = _to_two_sums(product), None if origins is None else _to_two_sums(origins)
                sums = accumulate(terms, sums, None)
            results += unstack(*sums)
        for register, value in zip(d, results, strict=True):
            registers[register] = value
        return None

    return run
