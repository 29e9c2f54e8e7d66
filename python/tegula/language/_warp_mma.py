"""`ldmatrix` and `mma.sync`, on private arrays that the author lays out."""

import dataclasses
import re
from typing import Any

from tegula._ir import dtypes
from tegula._ir.buffer import Buffer, Region, Size, as_size
from tegula._ir.dtypes import float32, float64, uint32
from tegula._ir.expr import Emitted, Expr
from tegula._ir.trace import Trace, block_trace, refuse, value_type
from tegula._mlir import ir
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._memory import view
from tegula.language._private_words import WORD, offset_of, pointed_at, total_bits, word_number
from tegula.language._threads import WARP, thread_trace

ROW_BITS = 128
#: PTX's name and the bits of each format, by the names under which TileLang knows it.
_FORMATS = {
    name: (ptx, bits)
    for ptx, bits, names in [
        ("f16", 16, "fp16 float16"),
        ("bf16", 16, "bf16 bfloat16"),
        ("tf32", 32, "tf32 tfloat32"),
        ("f32", 32, "fp32 float32"),
        ("f64", 64, "fp64 float64"),
        ("e4m3", 8, "e4m3 float8_e4m3 float8_e4m3fn"),
        ("e5m2", 8, "e5m2 float8_e5m2"),
        *[(f"s{bits}", bits, f"int{bits}") for bits in (4, 8, 32)],
        *[(f"u{bits}", bits, f"uint{bits}") for bits in (4, 8)],
    ]
    for name in (ptx, *names.split())
}


def _warp_trace(what: str) -> Trace:
    block_trace(what)
    return thread_trace(what)


def _static(value: Any, what: str) -> int:
    if isinstance(value, Expr) and value.op == "constant":
        value = value.operands[0]
    if not isinstance(value, int):
        raise TypeError(f"{what} must be static, unlike {value!r}")
    return value


def _format(name: Any) -> tuple[str, int]:
    if str(name) not in _FORMATS:
        raise ValueError(f"mma.sync has no format {name!r}; its formats are {', '.join(_FORMATS)}")
    return _FORMATS[str(name)]


class _Registers:
    """So many registers of a private array, from an element on."""

    def __init__(
        self, what: str, pointer: Any, index: Any, bits: int, kind: dtypes.dtype = uint32
    ) -> None:
        start = pointed_at(pointer, what)
        array, self.kind, self.count = start.buffer, kind, bits // kind.bits
        if array._space != "local":
            raise refuse(f"{what} is the {array!r}; it must be a T.alloc_local, or else use T.gemm")
        offset = offset_of(start) + as_size(index, f"the offset of {what}")
        width = array.dtype._width
        if total_bits(array) % kind.bits or (
            isinstance(offset, int) and offset * width % kind.bits
        ):
            raise ValueError(
                f"{what} must be whole registers of {kind.bits} bits, unlike '{array.name}' from "
                f"element {offset}"
            )
        first = word_number(array, offset)
        self._array: Buffer = view(array, (total_bits(array) // kind.bits,), kind)
        self._first: Size = first // (kind.bits // WORD) if kind.bits > WORD else first

    def read(self) -> list[ir.Value]:
        return [self._array._element([self._first + n]).value() for n in range(self.count)]

    def write(self, values: Any) -> None:
        for n, value in enumerate(values):
            self._array._store([self._first + n], Emitted(value, self.kind))


def ptx_ldmatrix(trans: Any, num: Any, src_access_ptr: Any, dst_access_ptr: Any) -> None:
    """Each lane points at 16 bytes of shared memory, and gets a word of each of `num` matrices."""
    trace, count = _warp_trace("T.ptx_ldmatrix"), _static(num, "the number of matrices")
    if count not in (1, 2, 4):
        raise ValueError(f"T.ptx_ldmatrix loads 1, 2 or 4 matrices, not {count}")
    row = pointed_at(src_access_ptr, "the source of T.ptx_ldmatrix")
    tile_, width = row.buffer, row.dtype._width
    if tile_._space != "shared" or not tile_.shape:
        raise refuse(f"T.ptx_ldmatrix reads a shared tile, not the {tile_!r}")
    if (
        row.dtype.lanes > 1
        or row.dtype._is_storage_only
        or row.dtype.kind == "bool"
        or width > WORD
    ):
        # The instruction moves bits, whatever they mean.
        *outer, columns = tile_._static_shape
        origin = row.origin
        row = Region.of(view(tile_, (*outer, columns * width // 8), dtypes.uint8), "")
        column = origin[-1] // (8 // width) if width < 8 else origin[-1] * (width // 8)
        row = dataclasses.replace(row, origin=(*origin[:-1], column))
    dest = _Registers("the destination of T.ptx_ldmatrix", dst_access_ptr, 0, count * WORD)
    op = trace.emit(
        tile.LoadMatrixOp,
        [value_type(uint32)] * count,
        row.pointer(ROW_BITS // row.dtype._width),
        transposed=bool(_static(trans, "trans")),
    )
    dest.write(op.results)


def _multiply(
    what: str,
    shape: str,
    layouts: tuple[str, str],
    formats: tuple[Any, Any, Any],
    operands: tuple[tuple[Any, Any], ...],
    saturate: Any,
    selector: Any = None,
) -> None:
    trace = _warp_trace(what)
    if not (match := re.fullmatch(r"m(8|16)n(8)k(4|8|16|32|64)", str(shape))):
        raise ValueError(f"{what} takes a shape such as 'm16n8k16', not {shape!r}")
    if layouts != ("row", "col"):
        raise ValueError(f"mma.sync takes A as 'row' and B as 'col', not {layouts}")
    m, n, k = map(int, match.groups())
    (a, a_bits), (b, b_bits), (c, c_bits) = map(_format, formats)
    a, b = ("tf32" if name == "f32" else name for name in (a, b))
    kinds = {"f64": float64, "f32": float32}
    sizes = m * k * a_bits // (1 if selector is None else 2), n * k * b_bits, m * n * c_bits
    left, right, sums = (
        _Registers(f"{role} of {what}", *operand, bits // WARP, kinds.get(name, uint32))
        for role, operand, bits, name in zip("ABC", operands, sizes, (a, b, c), strict=False)
    )
    sparsity = {}
    if selector is not None:
        (metadata,) = _Registers(f"the metadata of {what}", *operands[3], WORD).read()
        sparsity = {"metadata": metadata, "selector": _static(selector, "sparse_selector")}
    op = trace.emit(
        tile.WarpMmaOp,
        [value_type(sums.kind)] * sums.count,
        [m, n, k],
        *(a, b, c),
        *(left.read(), right.read(), sums.read()),
        saturates=bool(_static(saturate, "saturate")),
        **sparsity,
    )
    try:
        op.verify()
    except ir.MLIRError as error:
        reason = error.error_diagnostics[0].message.partition(" op ")[2]
        raise ValueError(f"{what} {reason}") from None
    sums.write(op.results)


def ptx_mma(
    dtype: Any,
    shape: str,
    A_layout: str,
    B_layout: str,
    A_dtype: Any,
    B_dtype: Any,
    C_dtype: Any,
    multiplicand_a: Any,
    a_index: Any,
    multiplicand_b: Any,
    b_index: Any,
    accumulator: Any,
    c_index: Any,
    saturate: Any = False,
    operator: str | None = None,
) -> None:
    """One `mma.sync`. Each operand is a private array, and the element at which it starts."""
    if operator is not None:
        raise refuse("T.ptx_mma has no products of single bits; use T.popcount")
    operands = (multiplicand_a, a_index), (multiplicand_b, b_index), (accumulator, c_index)
    formats = A_dtype, B_dtype, C_dtype
    _multiply("T.ptx_mma", shape, (A_layout, B_layout), formats, operands, saturate)


def ptx_mma_sp(
    dtype: Any,
    shape: str,
    A_layout: str,
    B_layout: str,
    A_dtype: Any,
    B_dtype: Any,
    C_dtype: Any,
    multiplicand_a: Any,
    a_index: Any,
    multiplicand_b: Any,
    b_index: Any,
    accumulator: Any,
    c_index: Any,
    metadata: Any,
    meta_index: Any,
    sparse_selector: Any,
    saturate: Any = False,
) -> None:
    """One `mma.sp`, whose A holds two of each four elements."""
    operands = (multiplicand_a, a_index), (multiplicand_b, b_index), (accumulator, c_index)
    _multiply(
        "T.ptx_mma_sp",
        shape,
        (A_layout, B_layout),
        (A_dtype, B_dtype, C_dtype),
        (*operands, (metadata, meta_index)),
        saturate,
        sparse_selector,
    )


def mma_fill(dtype: Any, local_size: Any, local_ptr: Any, offset: Any) -> None:
    """Clears `local_size` elements of a private array."""
    start = pointed_at(local_ptr, "the array of T.mma_fill")
    flat = view(start.buffer, (total_bits(start.buffer) // start.dtype._width,))
    for n in range(_static(local_size, "local_size")):
        flat[offset_of(start) + offset + n] = 0
