"""The number formats, layouts in shared memory and sums that all tensor cores have in common."""

import functools
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tegula._simulator.instructions.tma import CHUNK, swizzle
from tegula._simulator.lanes import Array
from tegula._simulator.rounding import truncating_sum
from tegula._simulator.values import UNSIGNED, origin_of, spread

FORMATS: dict[str, np.dtype[Any]] = {
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f64": np.dtype(np.float64),
    "f32": np.dtype(np.float32),
    "tf32": np.dtype(np.float32),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "e4m3fnuz": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "e5m2fnuz": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "s8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
}
#: The bytes of each operand along K that NVIDIA's usual instructions take.
DEPTH_BYTES = 32
#: The bits that NVIDIA's tensor cores keep of each term of a sum, and Hopper's wgmma of fp8 terms.
ALIGNED_BITS, ALIGNED_BITS_OF_FP8 = 25, 13

#: Elements with K last, and their poison.
Matrix = tuple[Array, Array | None]


class Layout(NamedTuple):
    """The fields of a descriptor, in bytes."""

    start: int
    leading: int
    stride: int
    #: Of the swizzle, or zero.
    span: int

    @staticmethod
    def of(descriptor: int, span: int) -> "Layout":
        start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
        return Layout(start, leading, stride, span)


@functools.lru_cache(maxsize=1024)
def chunks_of(
    layout: Layout, lines: int, size: int, is_k_major: bool, depth_bytes: int = DEPTH_BYTES
) -> Array:
    """The addresses of a matrix's 16-byte chunks: by line and then K, or by K and then lines."""
    start, leading, stride, span = layout
    if is_k_major:
        line, k = np.ogrid[:lines, : depth_bytes // CHUNK]
        offsets = line // 8 * stride + line % 8 * (span or CHUNK) + k * (CHUNK if span else leading)
    else:
        k, chunk = np.ogrid[: depth_bytes // size, : lines * size // CHUNK]
        if span:
            atom, within = np.divmod(chunk * CHUNK, span)
            offsets = atom * leading + within + k % 8 * span + k // 8 * stride
        else:
            offsets = chunk * stride + k % 8 * CHUNK + k // 8 * leading
    return swizzle(start + offsets.ravel(), span)


def from_chunks(chunks: Matrix, lines: int, size: int, is_k_major: bool) -> Matrix:
    def arrange(rows: Array) -> Array:
        elements = rows.view(UNSIGNED[size])
        return elements.reshape(lines, -1) if is_k_major else elements.reshape(-1, lines).T

    return arrange(chunks[0]), None if chunks[1] is None else arrange(chunks[1])


def numbers(raw: Matrix, name: str) -> Matrix:
    if name in ("s4", "u4"):
        nibbles = np.stack([raw[0] & 15, raw[0] >> 4], axis=-1).reshape(*raw[0].shape[:-1], -1)
        data = nibbles - 16.0 * (nibbles >= 8) * (name == "s4")
        return data, None if raw[1] is None else raw[1].repeat(2, axis=-1)
    data = raw[0] & np.uint32(0xFFFFE000) if name == "tf32" else raw[0]
    return data.view(FORMATS[name]).astype(np.float64), raw[1]


def product_of(a: Matrix, b: Matrix) -> Matrix:
    """The exact product, and an origin for each sum that has an undefined term."""
    product = a[0] @ b[0].swapaxes(-1, -2)
    if a[1] is None and b[1] is None:
        return product, None
    origins = np.zeros(product.shape, np.uint8)
    if a[1] is not None:
        np.maximum(origins, origin_of(a[1]).max(axis=-1)[..., :, None], out=origins)
    if b[1] is not None:
        np.maximum(origins, origin_of(b[1]).max(axis=-1)[..., None, :], out=origins)
    return product, origins


def accumulate(
    product: Matrix, sums: Matrix, aligned_bits: int | None, *, saturates: bool = False
) -> Matrix:
    """Floats are rounded to nearest, unless the terms are cut to `aligned_bits`."""
    if sums[0].dtype == np.int32:
        total = product[0] + sums[0]
        total = total.clip(-(2**31), 2**31 - 1) if saturates else total
        data = total.astype(np.int64).astype(np.int32)
    elif aligned_bits is None:
        data = (product[0] + sums[0]).astype(sums[0].dtype)
    else:
        data = truncating_sum(product[0], sums[0].astype(np.float64), aligned_bits)
    if product[1] is None and sums[1] is None:
        return data, None
    origins = [origin_of(poison) for poison in (product[1], sums[1]) if poison is not None]
    return data, spread(functools.reduce(np.maximum, origins), data)
