"""Matrix products whose A is 2:4 sparse."""

from collections.abc import Callable, Mapping
from typing import Any

from tegula._ir import dtypes
from tegula._ir.buffer import Buffer, Region
from tegula._ir.dtypes import int16, uint32
from tegula._ir.expr import convert
from tegula._ir.trace import block_trace, refuse
from tegula.language._annotations import with_annotations
from tegula.language._async_gemm import issue
from tegula.language._barriers import explicit_trace
from tegula.language._gemm import IN_REGISTERS, GemmWarpPolicy, Product, matrix, shape_of
from tegula.language._loops import each_position
from tegula.language._math import reinterpret

#: The metadata of one group, and the groups that the dialect keeps in one element.
_GROUP_BITS, _GROUPS_IN_ELEMENT = 4, 4


def group_of(kind: dtypes.dtype) -> int:
    """The elements of a row that share four bits of metadata. Half of them are kept."""
    if (
        kind.lanes > 1
        or kind.bits not in (8, 16, 32)
        or kind in ("int16", "uint16", "int32", "uint32")
    ):
        raise TypeError(f"a sparse matrix has floats of 8 to 32 bits, int8 or uint8, not {kind}")
    return 2 if kind.bits == 32 else 4


def get_e_factor(a_dtype: Any, meta_dtype: Any) -> int:
    """How many elements of a dense row one element of the metadata describes."""
    return dtypes.dtype(meta_dtype).bits // _GROUP_BITS * group_of(dtypes.dtype(a_dtype))


def _metadata(product: Product, given: Any, is_transposed: bool) -> Region:
    """In the dialect's form: int16, with a row for each of A's."""
    what, a = product.what, product.operands[0]
    metadata = matrix(given, "E", IN_REGISTERS[0], what)
    kind, (m, k) = metadata.dtype, product.dense_shape
    if not kind._is_integer or kind.bits not in (8, 16, 32):
        raise TypeError(f"E of {what} has integers of 8, 16 or 32 bits, not {kind}")
    factor, least = get_e_factor(a.dtype, kind), _GROUPS_IN_ELEMENT * group_of(a.dtype)
    rows, columns = reversed(shape_of(metadata)) if is_transposed else shape_of(metadata)
    if (rows, columns * factor) != (m, k) or k % least:
        raise ValueError(
            f"{what} needs K to be a multiple of {least}, and an element of {kind} in E for each "
            f"{factor} of a row; A stands for {m}x{k}, and '{metadata.buffer.name}' is "
            f"{rows}x{columns}, with transposes applied"
        )
    if kind == int16 and not is_transposed:
        return metadata
    rank = len(metadata.origin)

    def element(row: Any, column: Any) -> Any:
        position = (column, row) if is_transposed else (row, column)
        value = metadata.buffer[tuple(metadata.indices_at((rank - 2, rank - 1), position))]
        return convert(reinterpret(value, f"uint{kind.bits}"), uint32)

    repacked = Buffer._allocate((m, k // least), int16, "fragment")
    repacked._christen(metadata.buffer.name)
    with each_position(repacked.shape) as (i, j):
        if kind.bits == 8:
            bits = element(i, 2 * j) | element(i, 2 * j + 1) << 8
        elif kind.bits == 16:
            bits = element(i, j)
        else:
            bits = element(i, j // 2) >> convert(j % 2 * 16, uint32)
        repacked[i, j] = convert(bits, int16)
    return Region.of(repacked, "")


def _emit(
    emit: Callable[..., None],
    what: str,
    operands: tuple[Any, Any, Any, Any],
    transposes: tuple[bool, bool, bool],
    policy: GemmWarpPolicy,
    clear_accum: Any,
    **options: Any,
) -> None:
    a, e, b, c = operands
    product = Product(what, (a, b, c), IN_REGISTERS, transposes[0], transposes[2], sparsity=2)
    product.check_types()
    if not all(each.buffer._is_direct for each in product.operands):
        raise refuse(f"{what} cannot take a reducer or a strided view; T.copy it to a tile first")
    metadata = product.handle(_metadata(product, e, transposes[1]))
    emit(product, clear_accum, policy, metadata=metadata, **options)


@with_annotations
def gemm_sp(
    A_sparse: Any,
    E: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_E: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    k_pack: int = 1,
    wg_wait: int = 0,
    *,
    precision: str | None = None,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """`T.gemm` with an A that holds two of each four elements along K, at the positions in `E`.

    It is complete before the next statement, which satisfies any `wg_wait`.
    """
    block_trace("T.gemm_sp")
    operands, transposes = (A_sparse, E, B, C), (transpose_A, transpose_E, transpose_B)
    _emit(Product.emit, "T.gemm_sp", operands, transposes, policy, clear_accum, precision=precision)


@with_annotations
def wgmma_gemm_sp(
    A_sparse: Any,
    E: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_E: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    *,
    precision: str | None = None,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """Issues `T.gemm_sp` as one group of warpgroup instructions, and does not wait."""
    what = "T.wgmma_gemm_sp"
    explicit_trace(what)
    operands, transposes = (A_sparse, E, B, C), (transpose_A, transpose_E, transpose_B)
    _emit(issue, what, operands, transposes, policy, clear_accum, precision=precision)
