"""TileLang's helper for a gemm that is driven by hand, one warp instruction at a time."""

from typing import Any

from tegula._ir import dtypes
from tegula._ir.buffer import Buffer, Region
from tegula._ir.expr import Expr
from tegula.language._loops import each_position
from tegula.language._private_words import pointed_at
from tegula.language._threads import WARP, get_thread_binding
from tegula.language._warp_mma import ROW_BITS, ptx_ldmatrix, ptx_mma

#: An instruction takes this much of each row of A, and of each column of B.
_DEPTH_BITS = 256


def get_mma_micro_size(dtype: Any) -> tuple[int, int, int]:
    """The M, N and K of the two instructions that a warp's tiles are made of."""
    return 16, 16, 32 if dtypes.dtype(dtype).bits == 8 else 16


def mma_store_index_map(thread_id: Any, local_id: Any) -> tuple[Any, Any]:
    """The row and column, in a tile of 16 by 16, of one of a lane's eight sums."""
    row = thread_id // 4 + local_id // 2 % 2 * 8
    return row, thread_id % 4 * 2 + local_id % 2 + local_id // 4 * 8


def _block_of(matrix: str, number: Any, lines: int = 16) -> tuple[Any, Any]:
    """Where a register's block of 8 lines by 16 bytes lies: the line, and the half of K."""
    if matrix == "A":
        return number % 2 * 8, number // 2
    return number // 2 * 8 % lines, number % 2


def get_ldmatrix_offset(
    matrix: str,
    row_idx: Any,
    col_idx: Any,
    stride: Any,
    dtype: Any = "float16",
    transposed: bool = False,
) -> tuple[Any, Any]:
    """The row and column, as stored, of element `col_idx` of the row that lane `row_idx` loads."""
    if matrix not in ("A", "B"):
        raise ValueError(f"matrix is 'A' or 'B', not {matrix!r}")
    bits, is_k_major = dtypes.dtype(dtype).bits, (matrix == "B") == bool(transposed)
    if bits != 16 and not is_k_major:
        raise ValueError(
            f"ldmatrix transposes only 16-bit elements, so K must come last for {dtype}"
        )
    line, half = _block_of(matrix, row_idx // 8)
    depth = half * (ROW_BITS // bits)
    return (
        (line + row_idx % 8, depth + col_idx)
        if is_k_major
        else (depth + row_idx % 8, line + col_idx)
    )


class TensorCoreIntrinEmitter:
    """Loads, multiplies and stores the tiles of each warp of a block.

    The block has `block_row_warps` by `block_col_warps` warps, each with `warp_row_tiles` by
    `warp_col_tiles` elements of the result, in private arrays.
    """

    WARP_SIZE = WARP

    def __init__(
        self,
        a_dtype: Any = "float16",
        b_dtype: Any = "float16",
        accum_dtype: Any = "float16",
        a_transposed: bool = False,
        b_transposed: bool = False,
        block_row_warps: int = 2,
        block_col_warps: int = 2,
        warp_row_tiles: int = 8,
        warp_col_tiles: int = 8,
        chunk: int = 16,
        reduce_k: int = 1,
        num_elems_per_byte: int = 1,
        is_m_first: bool | None = False,
        thread_var: Any = None,
    ) -> None:
        self.a_dtype, self.b_dtype, self.accum_dtype = map(
            dtypes.dtype, (a_dtype, b_dtype, accum_dtype)
        )
        self.a_transposed, self.b_transposed = a_transposed, b_transposed
        self.block_row_warps, self.block_col_warps = block_row_warps, block_col_warps
        self.warp_row_tiles, self.warp_col_tiles = warp_row_tiles, warp_col_tiles
        self.chunk, self.reduce_k, self.num_elems_per_byte = chunk, reduce_k, num_elems_per_byte
        self.is_m_first, self.thread_var = bool(is_m_first), thread_var
        self.threads = WARP * block_row_warps * block_col_warps * reduce_k

        is_wide = self.a_dtype.bits == 64
        m = self.M_DIM = self.micro_size_x = 8 if is_wide else 16
        n = self.n_dim = self.micro_size_y = 8 if is_wide or warp_col_tiles % 16 else 16
        k = self.k_dim = self.micro_size_k = _DEPTH_BITS // self.a_dtype.bits
        for name, size, unit in [
            ("warp_row_tiles", warp_row_tiles, m),
            ("warp_col_tiles", warp_col_tiles, n),
            ("chunk", chunk, k),
        ]:
            if size < unit or size % unit:
                raise ValueError(f"for {self.a_dtype}, {name} is a multiple of {unit}, not {size}")
        self.warp_rows = self.mma_num_inst_m = warp_row_tiles // m
        self.warp_cols = self.mma_num_inst_n = warp_col_tiles // n
        self.local_size_a, self.local_size_b = m * k // WARP, n * k // WARP
        self.local_size_out = m * n // WARP
        self.mma_prefix = f"m{m}n8k{k}"

    def get_thread_binding(self) -> Expr:
        return get_thread_binding() if self.thread_var is None else self.thread_var

    def extract_thread_binding(
        self, thread_id: Any, is_m_first: bool | None = None
    ) -> tuple[Any, Any, Any]:
        """The lane, and the warp's place along N and along M."""
        lane, warp = thread_id % WARP, thread_id // WARP
        rows, columns = self.block_row_warps, self.block_col_warps
        if self.is_m_first if is_m_first is None else is_m_first:
            return lane, warp % columns, warp // columns % rows
        return lane, warp // rows % columns, warp % rows

    def _load(self, matrix: str, array: Buffer, source: Any, depth: Any) -> None:
        lane, along_n, along_m = self.extract_thread_binding(self.get_thread_binding())
        tile = pointed_at(source, f"the tile of {matrix}")
        if matrix == "A":
            bits, is_k_major = self.a_dtype.bits, not self.a_transposed
            first, lines, count = along_m * self.warp_row_tiles, self.M_DIM, self.warp_rows
        else:
            bits, is_k_major = self.b_dtype.bits, self.b_transposed
            first, lines, count = along_n * self.warp_col_tiles, self.n_dim, self.warp_cols
        size, in_block = lines * self.k_dim // WARP, ROW_BITS // bits

        def point(line: Any, k: Any) -> Any:
            position = (first + line, depth + k) if is_k_major else (depth + k, first + line)
            rank = len(tile.origin)
            return tile.buffer[tuple(tile.indices_at((rank - 2, rank - 1), position))]

        for n in range(count):
            if bits == 64:
                array[n] = point(n * lines + lane // 4, lane % 4)
            elif is_k_major or bits == 16:
                line, half = _block_of(matrix, lane // 8, lines)
                line, k = n * lines + line, half * in_block
                row = point(line + lane % 8, k) if is_k_major else point(line, k + lane % 8)
                ptx_ldmatrix(not is_k_major, lines // 4, row, array[n * size])
            else:
                in_word = in_block // 4
                for element in range(size):
                    line, half = _block_of(matrix, element // in_word, lines)
                    k = half * in_block + lane % 4 * in_word + element % in_word
                    array[n * size + element] = point(n * lines + line + lane // 4, k)

    def ldmatrix_a(self, A_local_buf: Buffer, A_shared_buf: Any, ki: Any, rk: Any = 0) -> None:
        """Loads the warp's rows of A, for step `ki` along K."""
        self._load("A", A_local_buf, A_shared_buf, rk * self.chunk + ki * self.k_dim)

    def ldmatrix_b(self, B_local_buf: Buffer, B_shared_buf: Any, ki: Any, rk: Any = 0) -> None:
        """Loads the warp's columns of B, for step `ki` along K."""
        self._load("B", B_local_buf, B_shared_buf, rk * self.chunk + ki * self.k_dim)

    def mma_atom(
        self,
        A_local_buf: Buffer,
        B_local_buf: Buffer,
        C_local_buf: Buffer,
        inst_m_idx: Any,
        inst_n_idx: Any,
        k_inner: Any = 0,
    ) -> None:
        """Multiplies one of the warp's tiles. `k_inner` only selects within a fragment."""
        halves = self.n_dim // 8
        sums = (inst_m_idx * self.warp_cols + inst_n_idx) * self.local_size_out
        for half in range(halves):
            ptx_mma(
                *(self.accum_dtype, self.mma_prefix, "row", "col"),
                *(self.a_dtype, self.b_dtype, self.accum_dtype),
                *(A_local_buf, inst_m_idx * self.local_size_a),
                *(B_local_buf, inst_n_idx * self.local_size_b + half * self.local_size_b // halves),
                *(C_local_buf, sums + half * self.local_size_out // halves),
            )

    def mma(
        self, A_local_buf: Buffer, B_local_buf: Buffer, C_local_buf: Buffer, k_inner: Any = 0
    ) -> None:
        """Multiplies all of the warp's tiles."""
        for i in range(self.warp_rows):
            for j in range(self.warp_cols):
                self.mma_atom(A_local_buf, B_local_buf, C_local_buf, i, j, k_inner)

    def stmatrix(
        self, C_local_buf: Buffer, C_buf: Buffer, pid_m: Any = None, pid_n: Any = None
    ) -> None:
        """Stores the sums in a matrix, or a matrix of tiles. `pid_m` and `pid_n` count blocks."""
        if len(Region.of(C_buf, "C_buf").extents) not in (2, 4):
            raise ValueError(f"the sums go to a buffer of two or four dimensions, not {C_buf!r}")
        lane, along_n, along_m = self.extract_thread_binding(self.get_thread_binding())
        if pid_m is not None and pid_n is not None:
            along_m += pid_m * self.block_row_warps
            along_n += pid_n * self.block_col_warps
        shape = self.warp_rows, self.warp_cols, self.local_size_out // 2, 2
        with each_position(shape, is_private=True) as (i, j, pair, second):
            row, column = (
                mma_store_index_map(lane, 2 * pair)[0],
                lane % 4 * 2 + pair // 2 * 8 + second,
            )
            down, across = along_m * self.warp_rows + i, along_n * self.warp_cols + j
            value = C_local_buf[(i * self.warp_cols + j) * self.local_size_out + 2 * pair + second]
            if len(C_buf.shape) == 4:
                C_buf[down, across, row, column] = value
            else:
                C_buf[down * self.M_DIM + row, across * self.n_dim + column] = value
