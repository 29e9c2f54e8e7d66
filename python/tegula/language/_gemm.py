"""Matrix products."""

import enum
import os
from collections.abc import Mapping, Sequence
from typing import Any

from tegula._ir.buffer import Buffer, Region, Space, same_size
from tegula._ir.expr import truth
from tegula._ir.trace import block_trace, refuse
from tegula._mlir import ir
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._annotations import with_annotations
from tegula.language._barriers import arrive, barrier_of
from tegula.language._hints import enum_attribute
from tegula.language.copy import copy


class GemmWarpPolicy(enum.IntEnum):
    """A hint on how to split an accumulator among the warps."""

    Square = 0
    FullRow = 1
    FullCol = 2


_POLICIES = {GemmWarpPolicy.FullRow: "full_row", GemmWarpPolicy.FullCol: "full_col"}
_PRECISIONS = ("tf32x3", "tf32", "ieee")
#: `tegula run --tf32` sets it. It is read once, as a traced kernel would miss a change.
_ALLOWS_TF32 = os.environ.get("TEGULA_ALLOW_TF32") == "1"

#: Where each of A, B and C may lie.
Spaces = Sequence[Sequence[Space]]
IN_REGISTERS: Spaces = (("shared", "fragment"),) * 3
ON_TENSOR_MEMORY: Spaces = (("shared", "tmem"), ("shared",), ("tmem",))
_PLACES = {"shared": "a shared tile", "fragment": "a fragment", "tmem": "tensor memory"}


def shape_of(tile: Region) -> list[int]:
    return [extent for extent in tile.extents[-2:] if isinstance(extent, int) and extent > 0]


def matrix(operand: Any, role: str, spaces: Sequence[Space], what: str) -> Region:
    region = (Region.written if role == "C" else Region.of)(operand, f"{role} of {what}")
    if len(shape_of(region)) != 2 or not all(
        same_size(extent, 1) for extent in region.extents[:-2]
    ):
        raise ValueError(
            f"{role} of {what} must be a matrix of static shape, with extent 1 in any dimension "
            f"before its last two, not {region!r}"
        )
    if region.buffer._space not in spaces:
        places = " or ".join(_PLACES[space] for space in spaces)
        raise refuse(f"{role} of {what} is the {region.buffer!r}; T.copy it to {places}")
    return region


def _usable(operand: Region) -> Region:
    """The operand, or a copy of it if it is a reducer or a strided view."""
    buffer = operand.buffer
    if buffer._is_direct:
        return operand
    staged = Buffer._allocate(tuple(shape_of(operand)), buffer.dtype, buffer._space)
    staged._christen(buffer.name)
    staged._is_tf32 = buffer._root._is_tf32
    copy(operand, staged)
    return Region.of(staged, "")


class Product:
    """The operands of a gemm, whose shapes agree. Each block of a pair holds half of B."""

    def __init__(
        self,
        what: str,
        operands: Sequence[Any],
        spaces: Spaces,
        transpose_a: bool,
        transpose_b: bool,
        is_paired: bool = False,
        sparsity: int = 1,
    ) -> None:
        a, b, c = map(matrix, operands, "ABC", spaces, [what] * 3)
        self.what, self.operands, self.is_paired = what, (a, b, c), is_paired
        self.transposes = bool(transpose_a), bool(transpose_b)
        m, k = reversed(shape_of(a)) if transpose_a else shape_of(a)
        k *= sparsity
        self.dense_shape = m, k
        depth, n = reversed(shape_of(b)) if transpose_b else shape_of(b)
        rows, columns = shape_of(c)
        if (depth, rows, columns) != (k, m, 2 * n if is_paired else n):
            advice = "; with use_2cta, B has half of N" if is_paired else ""
            advice += "; a sparse A stands for twice the K that it holds" * (sparsity > 1)
            raise ValueError(
                f"{what} cannot multiply '{a.buffer.name}' ({m}x{k}) by '{b.buffer.name}' "
                f"({depth}x{n}) into '{c.buffer.name}' ({rows}x{columns}), with transposes "
                f"applied; check the tile shapes, transpose_A and transpose_B{advice}"
            )

    def check_types(self) -> None:
        a, b, c = self.operands
        if a.dtype != b.dtype:
            raise TypeError(
                f"{self.what} needs operands of one dtype, but '{a.buffer.name}' is {a.dtype} and "
                f"'{b.buffer.name}' is {b.dtype}; convert one with T.copy"
            )
        if a.dtype.lanes > 1 or c.dtype.lanes > 1:
            raise TypeError(f"{self.what} multiplies scalars; take a T.view of a tile of vectors")
        is_float = a.dtype.kind == "float"
        if is_float != (c.dtype.kind == "float") or c.dtype.bits < max(a.dtype.bits, 16):
            advice = "int32" if not is_float else "float32" if a.dtype.bits <= 32 else a.dtype
            raise TypeError(
                f"{self.what} cannot accumulate {a.dtype} products in '{c.buffer.name}', which is "
                f"{c.dtype}; make it {advice}"
            )

    @staticmethod
    def handle(operand: Region) -> ir.Value:
        rank = len(operand.extents)
        return operand.handle([rank - 2, rank - 1], shape_of(operand))

    def emit(
        self,
        clear: Any,
        policy: GemmWarpPolicy = GemmWarpPolicy.Square,
        scales: Sequence[ir.Value] = (),
        precision: str | None = None,
        **options: Any,
    ) -> None:
        if precision not in (None, *_PRECISIONS):
            raise ValueError(f"precision is one of {_PRECISIONS}, not {precision!r}")
        has_tf32_tile = any(each.buffer._root._is_tf32 for each in self.operands[:2])
        if precision is None and (has_tf32_tile or _ALLOWS_TF32):
            precision = "tf32"
        block_trace(self.what).emit(
            tile.GemmOp,
            *map(self.handle, self.operands),
            scales=list(scales),
            pair=self.is_paired,
            clear=None if clear is False else truth(clear).value(),
            transpose_a=self.transposes[0],
            transpose_b=self.transposes[1],
            policy=enum_attribute("policy", _POLICIES[GemmWarpPolicy(policy)]) if policy else None,
            precision=enum_attribute("precision", precision) if precision else None,
            **options,
        )


@with_annotations
def gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    k_pack: int = 1,
    mbar: Any = None,
    *,
    precision: str | None = None,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """`C += op(A) @ op(B)`, or with `clear_accum` `C = op(A) @ op(B)`.

    Float32 operands keep their precision, unless `precision="tf32"`, tiles of `T.tfloat32` or fast
    math allow TF32. `"tf32x3"` keeps it under those too, and `"ieee"` uses no tensor cores.
    """
    block_trace("T.gemm")
    is_in_tmem = Region.of(C, "C of T.gemm").buffer._space == "tmem"
    if mbar is not None and not is_in_tmem:
        raise refuse("T.gemm completes before the next statement and takes no barrier; drop mbar")
    spaces = ON_TENSOR_MEMORY if is_in_tmem else IN_REGISTERS
    product = Product("T.gemm", (A, B, C), spaces, transpose_A, transpose_B)
    product.check_types()
    a, b, c = product.operands
    product.operands = _usable(a), _usable(b), (accumulator := _usable(c))
    product.emit(clear_accum, policy, precision=precision)
    if accumulator is not c:
        copy(accumulator, c)
    if mbar is not None:
        arrive("once", barrier_of(mbar, "mbar"))
