"""The layouts that TileLang names. Each gives the same map as it does there."""

import math
from collections.abc import Callable
from typing import Any

from tegula._ir import dtypes
from tegula._ir.buffer import Buffer, Element, Region
from tegula.language._layouts import Fragment, Layout, PartialFragment, row_major

#: A swizzle permutes chunks of this many bits.
_CHUNK = 128


def _buffer(tile: Any) -> Buffer:
    """That of a slice or a point too."""
    return (
        tile if isinstance(tile, Element) else Region.of(tile, "what a layout is made for")
    ).buffer


def _matrix(tile: Any) -> tuple[int, int, int]:
    """The rows and columns of each matrix in a buffer, and the bits of an element."""
    buffer = _buffer(tile)
    rows, columns = (1, 1, *buffer.shape)[-2:]
    if not isinstance(rows, int) or not isinstance(columns, int):
        raise ValueError(f"this layout needs the last two sizes of the {buffer!r} to be static")
    return rows, columns, buffer.dtype.bits


def _by_matrix(tile: Any, place: Callable[[Any, Any], list[Any]]) -> Layout:
    return Layout(_buffer(tile).shape, lambda *at: [*at[:-2], *place(*(0, 0, *at)[-2:])])


def _swizzled(tile: Any, chunks: int) -> Layout:
    """The hardware's swizzle, in atoms of eight rows of `chunks` chunks."""
    vector = _CHUNK // _matrix(tile)[2]

    def place(i: Any, j: Any) -> list[Any]:
        chunk = j // vector % chunks ^ i % 8 // (8 // chunks)
        return [j // (vector * chunks), i // 8, (i % 8 * chunks + chunk) * vector + j % vector]

    return _by_matrix(tile, place)


def _widest_swizzle(tile: Any) -> Layout | None:
    _, columns, bits = _matrix(tile)
    chunks = math.gcd(columns * bits, 8 * _CHUNK) // _CHUNK
    return _swizzled(tile, chunks) if chunks > 1 else None


def _pitched(tile: Any, padding: int = 0) -> Layout:
    pitch = _matrix(tile)[1] + padding
    return _by_matrix(tile, lambda i, j: [i * pitch + j])


def _padded(tile: Any, bits: int) -> Layout:
    """Rows of an even number of chunks get one more."""
    return _pitched(tile, _CHUNK // bits if _matrix(tile)[1] * bits % (2 * _CHUNK) == 0 else 0)


def _for_float64(tile: Any, k_major: bool) -> Layout:
    step = 1 if k_major else 4
    return _by_matrix(tile, lambda i, j: [j // 16, i // 4, i % 4 * 16 + (j % 16 ^ i % 4 * step)])


def make_linear_layout(buffer_or_load_or_region: Any = None, *, buffer: Any = None) -> Layout:
    """Row-major order."""
    shape = _buffer(buffer_or_load_or_region if buffer is None else buffer).shape
    return Layout(shape, lambda *indices: row_major(indices, shape))


def make_swizzled_layout(buffer: Any, k_major: bool = True, allow_pad: bool = True) -> Layout:
    """The widest swizzle that the rows allow, or else padded rows."""
    if not allow_pad:
        return make_wgmma_swizzled_layout(buffer, k_major=k_major)
    _, columns, bits = _matrix(buffer)
    if bits == 64:
        return _for_float64(buffer, k_major) if columns % 16 == 0 else _padded(buffer, bits)
    swizzled = None if bits == 8 and not k_major else _widest_swizzle(buffer)
    return swizzled or _padded(buffer, bits)


def make_wgmma_swizzled_layout(
    buffer: Any, continuity: int | None = None, k_major: bool = True
) -> Layout:
    """The widest swizzle that `wgmma` can read, or else row-major order."""
    rows, columns, bits = _matrix(buffer)
    if bits == 64 and (columns if continuity is None else continuity) % 16 == 0:
        return _for_float64(buffer, k_major)
    if rows % 8:
        return _pitched(buffer)
    return _swizzled(buffer, 2) if bits == 64 else _widest_swizzle(buffer) or _pitched(buffer)


def make_tcgen05mma_swizzled_layout(
    buffer: Any, continuity: int | None = None, k_major: bool = True
) -> Layout:
    """The widest swizzle that `tcgen05.mma` can read, or else row-major order."""
    if _matrix(buffer)[2] == 64:
        raise ValueError("tcgen05 has no layout for 64-bit elements; use make_swizzled_layout")
    return make_wgmma_swizzled_layout(buffer, continuity, k_major)


def make_full_bank_swizzled_layout(buffer: Any) -> Layout:
    """A swizzle of 128 bytes."""
    return _swizzled(buffer, 8)


def make_half_bank_swizzled_layout(buffer: Any) -> Layout:
    """A swizzle of 64 bytes."""
    return _swizzled(buffer, 4)


def make_quarter_bank_swizzled_layout(buffer: Any) -> Layout:
    """A swizzle of 32 bytes."""
    return _swizzled(buffer, 2)


def get_swizzle_layout(
    row_idx: Any, col_idx: Any, row_size: int, dtype: Any, swizzle_bytes: int | None = None
) -> tuple[Any, Any, Any]:
    """Where the hardware's swizzle puts an element: its column of atoms, its row and its column."""
    bits = dtypes.dtype(dtype).bits
    if row_size * bits % (2 * _CHUNK):
        raise ValueError(
            f"a swizzle needs rows of a multiple of 32 bytes, not {row_size} of {dtype}"
        )
    vector = _CHUNK // bits
    chunks = int(swizzle_bytes) // 16 if swizzle_bytes else min(row_size // vector, 8)
    chunk = col_idx // vector % chunks ^ row_idx % 8 // (8 // chunks)
    return col_idx // (vector * chunks), row_idx, chunk * vector + col_idx % vector


def make_mma_swizzle_layout(shared_buf: Any, is_smooth: bool = False) -> Layout:
    """A swizzle for `ldmatrix` where rows are a multiple of 64 bytes, or else row-major order."""
    _, columns, bits = _matrix(shared_buf)
    if is_smooth or columns * bits % (4 * _CHUNK):
        return Layout(_buffer(shared_buf).shape, lambda *indices: indices)
    kind = _buffer(shared_buf).dtype
    return _by_matrix(shared_buf, lambda i, j: list(get_swizzle_layout(i, j, columns, kind)))


def make_mfma_swizzle_layout(shared_buf: Any, vecSize: int = 8) -> Layout:
    """A swizzle of runs of `vecSize` elements, for the 16 rows that AMD's matrix units read."""
    _, columns, bits = _matrix(shared_buf)
    rows_in_line = max(8 * _CHUNK // bits // columns, 1)
    period = min(16 // rows_in_line, columns // vecSize)
    if period < 1:
        raise ValueError(f"the rows of the {_buffer(shared_buf)!r} are too short for this swizzle")
    return _by_matrix(
        shared_buf,
        lambda i, j: [i, (j // vecSize ^ i // rows_in_line % period) * vecSize + j % vecSize],
    )


def make_volta_swizzled_layout(buffer: Any, is_a: bool = True, k_inner: bool = True) -> Layout:
    """The layout of an operand of Volta's matrix instruction."""
    rows, columns, _ = _matrix(buffer)

    def crosswise(i: Any, j: Any) -> list[Any]:
        high, low = (i // 16 + i // 8 + j // 16) % 2, (i // 4 + j // 8) % 2
        return [j // 4 * rows * 4 + i // 16 * 64 + i % 4 * 16 + high * 8 + low * 4 + j % 4]

    def congruous(i: Any, j: Any) -> list[Any]:
        row, half = (j // 16 % 4, j // 8 % 2) if is_a else (j // 8 % 4, j // 32 % 2)
        return [(i // 4 * 4 + row) * columns + j // 64 * 64 + half * 32 + (i % 4 ^ row) * 8 + j % 8]

    if k_inner and rows % 32 == 0 and columns % 32 == 0:
        return _by_matrix(buffer, crosswise)
    return (
        _by_matrix(buffer, congruous)
        if rows % 4 == 0 and columns % 64 == 0
        else _padded(buffer, 16)
    )


def make_gemm_fragment_8x8() -> Fragment:
    """The 8 by 8 matrix of `ldmatrix`, in which four lanes share a row."""
    return Fragment((8, 8), lambda i, j: (i * 4 + j // 2, j % 2))


def make_gemm_fragment_8x8_transposed() -> Fragment:
    """The 8 by 8 matrix of `ldmatrix.trans`, in which four lanes share a column."""
    return Fragment((8, 8), lambda i, j: (j * 4 + i // 2, i % 2))


def _replicated(shape: Any, threads: int) -> Fragment:
    return Fragment(shape, forward_thread_fn=lambda *_: 0).replicate(threads)


def make_fully_replicated_layout_fragment(buffer: Any, threads: int) -> Fragment:
    """Each of the threads holds every element."""
    return _replicated(_buffer(buffer).shape, threads)


def make_fully_replicated_partial_fragment(shape: Any, thread_extent: int) -> PartialFragment:
    """Each of the threads holds a partial result for every element."""
    return PartialFragment.from_fragment(_replicated(shape, thread_extent))


def _hopper_metadata(buffer: Buffer, bits: int, block_k: int) -> Layout:
    steps, rest = divmod(min(block_k, 128), 512 // bits)
    if rest or not steps:
        raise ValueError(f"block_k must be a multiple of {512 // bits}, not {block_k}")
    width = min(block_k, 128) // 8
    rows = -(-buffer.shape[0] // 64)

    def place(i: Any, j: Any) -> Any:
        atom = (j // width * rows + i // 64) * 64 * width
        if bits == 8:
            return atom + i % 64 * width + j % width
        word = 4 // (bits // 8)
        digits = [i // 16 % 4, j // word % 2, i % 8, j // (2 * word) % steps, i // 8 % 2, j % word]
        return atom + row_major(digits, (4, 2, 8, steps, 2, word))

    return Layout(buffer.shape, place)


def _ampere_metadata(buffer: Buffer) -> Layout:
    (rows, columns), interleave = buffer.shape, 64 // buffer.dtype.bits
    group = 8 * interleave
    if any(isinstance(size, int) and size % unit for size, unit in ((rows, group), (columns, 2))):
        raise ValueError(f"the {buffer!r} needs a multiple of {group} rows, and an even width")

    def place(i: Any, j: Any) -> Any:
        row = i // group * group + i % 8 * interleave + i % group // 8
        # Each 2 by 2 block is stored by columns.
        return divmod(j // 2 * rows * 2 + row // 2 * 4 + j % 2 * 2 + row % 2, columns)

    return Layout(buffer.shape, place)


def make_cutlass_metadata_layout(
    buffer: Any, mma_dtype: Any = "float16", arch: str | None = None, *, block_k: int | None = None
) -> Layout:
    """The order in which CUTLASS keeps the metadata of a 2:4 sparse matrix.

    `arch` is a compute capability such as "8.0". From "9.0" on it takes `block_k`, and without
    `arch` that decides.
    """
    metadata, bits = _buffer(buffer), dtypes.dtype(mma_dtype).bits
    major = (8 if block_k is None else 9) if arch is None else int(arch.partition(".")[0])
    if major < 8 or bits not in (8, 16, 32):
        raise ValueError(
            f"CUTLASS has no sparse {mma_dtype} matrices for compute capability {major}"
        )
    wanted = 8 if major > 8 else 32 if bits == 8 else 16
    if len(metadata.shape) != 2 or not metadata.dtype._is_integer or metadata.dtype.bits != wanted:
        raise ValueError(
            f"this metadata is a matrix of {wanted}-bit integers, unlike the {metadata!r}"
        )
    if major == 8:
        return _ampere_metadata(metadata)
    if block_k is None:
        raise TypeError(f"the metadata for compute capability {arch} needs block_k")
    return _hopper_metadata(metadata, bits, block_k)


def _fractal(buffer: Any, width: int, k_align: int = 1, *, transposed: bool = False) -> Layout:
    """Blocks of 16 rows of `width` elements, stored by columns."""
    depth = _matrix(buffer)[0 if transposed else 1] if k_align > 1 else 0
    if depth % k_align:
        raise ValueError(f"the {_buffer(buffer)!r} needs a multiple of {k_align} along K")

    def place(i: Any, j: Any) -> list[Any]:
        i, j = (j, i) if transposed else (i, j)
        return [j // width, i // 16, i % 16, j % width]

    return _by_matrix(buffer, place)


def _in_32_bytes(buffer: Any) -> int:
    return 256 // _buffer(buffer).dtype.bits


def make_ascend_major_k_layout(buffer: Any, k_align: int = 1) -> Layout:
    """Blocks of 16 rows of 32 bytes, stored by columns."""
    return _fractal(buffer, _in_32_bytes(buffer), k_align)


def make_ascend_major_mn_layout(buffer: Any, k_align: int = 1) -> Layout:
    """`make_ascend_major_k_layout` of the transpose."""
    return _fractal(buffer, _in_32_bytes(buffer), k_align, transposed=True)


def make_ascend_nz_layout(buffer: Any) -> Layout:
    """The same as `make_ascend_major_k_layout`."""
    return make_ascend_major_k_layout(buffer)


def make_ascend_compact_nz_layout(buffer: Any) -> Layout:
    """Columns of 32 bytes, stored one after another."""
    shape, width, columns = _buffer(buffer).shape, _in_32_bytes(buffer), _matrix(buffer)[1]
    if len(shape) < 2 or columns % width:
        raise ValueError(f"the {_buffer(buffer)!r} needs rows of a multiple of 32 bytes")
    groups = (*shape[:-2], columns // width)
    return Layout(
        shape, lambda *at: [row_major([*at[:-2], at[-1] // width], groups), at[-2], at[-1] % width]
    )


def make_ascend_l0c_layout(buffer: Any) -> Layout:
    """Blocks of 16 by 16 elements, stored by columns."""
    return _fractal(buffer, 16)


def make_ascend_sf_layout(buffer: Any) -> Layout:
    """Blocks of 16 rows of 2 bytes, stored by rows."""
    width = 16 // _buffer(buffer).dtype.bits
    if not width:
        raise ValueError(f"scale factors have at most 16 bits, unlike the {_buffer(buffer)!r}")
    return _by_matrix(buffer, lambda i, j: [i // 16, j // width, i % 16, j % width])
