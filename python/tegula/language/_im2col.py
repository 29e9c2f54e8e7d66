"""The gather that turns a convolution into a gemm."""

from collections.abc import Mapping
from typing import Any

from tegula._ir.buffer import Buffer, Region, as_int32, as_size
from tegula._ir.expr import as_expr
from tegula._ir.trace import block_trace
from tegula._ir.widening import require
from tegula._mlir import ir
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._hints import transfer_hints


def im2col(
    img: Buffer,
    col: Any,
    nhw_step: Any,
    c_step: Any,
    kernel: int,
    stride: int,
    dilation: int,
    pad: int,
    eviction_policy: str | None = None,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """Fills the shared tile `col` with one tile of a convolution's left matrix.

    `img` is [N, H, W, C]. The matrix has a row for each output pixel and a column for each
    (window row, window column, channel); `nhw_step` and `c_step` count tiles along the two.
    """
    trace = block_trace("T.im2col")
    if not isinstance(img, Buffer) or img._space != "global" or len(img.shape) != 4:
        raise TypeError(f"T.im2col needs a whole tensor of shape [N, H, W, C], not {img!r}")
    dest = Region.written(col, "the destination of T.im2col")
    rank = len(dest.extents)
    shape = [extent for extent in dest.extents[-2:] if isinstance(extent, int) and extent > 0]
    if (
        dest.buffer._space != "shared"
        or len(shape) != 2
        or any(d < rank - 2 for d in dest.long_dims())
    ):
        raise TypeError(f"T.im2col fills a matrix in shared memory, not {col!r}")
    if dest.dtype != img.dtype:
        raise TypeError(
            f"T.im2col does not convert, but '{img.name}' is {img.dtype} and "
            f"'{dest.buffer.name}' is {dest.dtype}"
        )
    window = {"size": kernel, "stride": stride, "dilation": dilation, "pad": pad}
    if not all(isinstance(n, int) and (name != "pad") <= n < 2**31 for name, n in window.items()):
        raise ValueError(
            "T.im2col needs static ints below 2**31, positive but for pad, as kernel, stride, "
            f"dilation and pad, not {tuple(window.values())}"
        )
    if max(kernel**2, 2 * pad + dilation * kernel) >= 2**30:
        raise ValueError(f"the window {window} of T.im2col is too large to index in int32")
    starts = [
        as_size(step, "a step of T.im2col") * n
        for step, n in zip((nhw_step, c_step), shape, strict=True)
    ]
    for start in starts:
        problem = "T.im2col at {place} reaches 2**31 rows or columns; split the batch"
        require(as_expr(start)._reach.formula, -(2**31), 2**31 - 1, problem)
    trace.emit(
        tile.Im2colOp,
        img._handle(),
        dest.handle([rank - 2, rank - 1], shape),
        *(as_int32(start, "the start of a tile of T.im2col").value() for start in starts),
        ir.Attribute.parse(f"#tile.window<{', '.join(f'{k} = {n}' for k, n in window.items())}>"),
        eviction=transfer_hints(annotations, eviction_policy=eviction_policy)["eviction"],
    )
