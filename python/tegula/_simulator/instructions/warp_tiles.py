"""How mma.sync and wgmma spread matrices over the lanes of a warp."""

import functools

import numpy as np

from tegula._simulator.faults import Site, unsupported
from tegula._simulator.instructions.operands import (
    FORMATS,
    Matrix,
    numbers,
    product_of,
)
from tegula._simulator.instructions.table import Instruction
from tegula._simulator.lanes import WARP, Array
from tegula._simulator.values import (
    UNSIGNED,
    Value,
    bits,
    origin_of,
    split,
    stack,
)


def _bits_of(name: str) -> int:
    return 4 if name in ("s4", "u4") else 8 * FORMATS[name].itemsize


def check_types(
    site: Site, depth: str, sums: str, lhs: str, rhs: str, depths: tuple[int, ...]
) -> int:
    """Returns the size of an element, or of two that share a byte. `depths` are B's, in bytes."""
    width = _bits_of(lhs)
    kinds = {name[0] in "su" for name in (lhs, rhs, sums)}
    is_matched = lhs == rhs or width == _bits_of(rhs) <= 8
    is_allowed = len(kinds) == 1 and (sums != "f16" or lhs == "f16")
    if not is_matched or not is_allowed or int(depth) * width // 8 not in depths:
        raise unsupported(f"the instruction '{site.instruction}'")
    return max(width // 8, 1)


def operand_of(registers: list[Value], blocks: int, size: int, threads: slice | Array) -> Matrix:
    """Each warp's rows of A, or columns of B, which are so many `blocks` of eight.

    Lane l holds word l % 4 of line l // 4, in blocks of 8 lines by 16 bytes. The registers go down
    the blocks of the first 16 bytes of K, and then down those of the next.
    """

    def arrange(words: Array) -> Array:
        depth = len(registers) // blocks
        tiles = bits(words)[:, threads].reshape(depth, blocks, -1, 8, 4).transpose(2, 1, 3, 0, 4)
        return np.ascontiguousarray(tiles).reshape(-1, 8 * blocks, 4 * depth).view(UNSIGNED[size])

    data, poison = stack(registers)
    return arrange(data), None if poison is None else arrange(poison)


def metadata_of(word: Value, size: int, selector: int, threads: slice | Array) -> Matrix:
    """The bytes that describe each of a warp's 16 rows of a sparse A, from each lane's word."""

    def arrange(words: Array) -> Array:
        quads = bits(words)[threads].reshape(-1, 8, 4)
        # For 8-bit elements, the even lanes of the four for rows r and r + 8 describe the first.
        # Otherwise two lanes do half of K each: row r in their low halves, and r + 8 in their high.
        if size > 1:
            quads = np.ascontiguousarray(quads[..., 2 * selector : 2 * selector + 2]).view(
                np.uint16
            )
        rows = quads.reshape(-1, 8, 2, 2).transpose(0, 3, 1, 2)
        return np.ascontiguousarray(rows).reshape(-1, 16, 2).view(np.uint8)

    data, poison = split(word)
    return arrange(data), None if poison is None else arrange(poison)


def _sparse_product(a: Matrix, b: Matrix, metadata: Matrix) -> Matrix:
    """Each row meets only the elements of B that its metadata picks."""
    warps, _, kept = a[0].shape
    quarters = (metadata[0][..., None] >> np.arange(0, 8, 2) & 3).reshape(warps, 16, -1, 2)
    positions = (4 * np.arange(quarters.shape[2])[:, None] + quarters).reshape(warps, 16, -1)
    first, second = quarters[..., 0], quarters[..., 1]
    is_valid = first != second
    # A 32-bit element is two quarters of its group.
    if positions.shape[2] > kept:
        positions, is_valid = positions[..., ::2] // 2, (first % 2 == 0) & (second == first + 1)
    columns = np.broadcast_to(b[0], (warps, *b[0].shape[-2:]))
    picked = np.take_along_axis(columns[:, None], positions[:, :, None], axis=-1)
    terms = a[0][:, :, None] * picked
    # What lies outside a tensor reads as zeros, metadata too, and adds nothing.
    is_undefined = ~is_valid & a[0].reshape(*is_valid.shape, -1).any(axis=-1)
    product = np.where(is_undefined.any(axis=-1)[..., None], np.nan, terms.sum(axis=-1))
    poisons = [
        origin_of(x).max(axis=-1, keepdims=True) for x in (a[1], metadata[1]) if x is not None
    ]
    rows = functools.reduce(np.maximum, poisons) if poisons else None
    return product, product_of((a[0], rows), (b[0][..., ::2], b[1]))[1]


def _to_accumulators(matrices: Array) -> Array:
    """From each warp's 16 rows to a row of threads for each register.

    Lane l holds columns 2 (l % 4) and the next, of rows l // 4 and l // 4 + 8, in each 8 columns.
    """
    warps, _, columns = matrices.shape
    tiles = matrices.reshape(warps, 2, 8, columns // 8, 4, 2).transpose(3, 1, 5, 0, 2, 4)
    return tiles.reshape(columns // 2, warps * WARP)


def warp_products(a: Matrix, b: Matrix, lhs: str, rhs: str, metadata: Matrix | None) -> Matrix:
    """The exact product, and an origin for each sum that has an undefined term, as registers."""
    a, b = numbers(a, lhs), numbers(b, rhs)
    product, origins = product_of(a, b) if metadata is None else _sparse_product(a, b, metadata)
    return _to_accumulators(product), None if origins is None else _to_accumulators(origins)


def sparsity_in(parsed: Instruction, position: int) -> tuple[int, int]:
    """The register of the metadata, and the selector of the lanes that hold it."""
    return parsed.register(parsed.operands[position]), parsed.number(parsed.operands[position + 1])
