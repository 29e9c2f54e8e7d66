"""The dense matrix product."""

# mypy: disable-error-code="valid-type"

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch

import tegula.language as T
from tegula.math import cdiv
from tegula.ops._autocast import lower_precision
from tegula.ops._checks import (
    FLOATS,
    check_count,
    check_dtype,
    check_shape,
    check_tensors,
)
from tegula.ops._launch import chip_of, kernels, processors
from tegula.ops._matmul_gradients import gradients
from tegula.ops._operands import as_stored, empty_padded, optional_vector, unbroadcast
from tegula.ops._operation import has_data, operation
from tegula.ops._tiles import (
    FP8,
    Tile,
    accumulator_type,
    broadcast,
    choose_tile,
    gemm_precision,
    is_exact,
    locate_in_batch,
    operand_type,
    oriented,
)

#: The parts that are loaded together. One at a time, each would wait for memory.
_PARTS_AT_ONCE = 16


def _gelu_tanh(x: Any) -> Any:
    return x * T.sigmoid((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))


_ACTIVATIONS: dict[str | None, Callable[[Any], Any]] = {
    None: lambda x: x,
    "relu": lambda x: T.if_then_else(x < 0, 0, x),
    "gelu": lambda x: x * 0.5 * (1 + T.erf(x * math.sqrt(0.5))),
    "gelu_tanh": _gelu_tanh,
    "silu": lambda x: x * T.sigmoid(x),
}


class _Product(NamedTuple):
    dtype: torch.dtype
    operand_dtype: torch.dtype
    transpose_a: bool
    transpose_b: bool
    exact: bool
    #: Whether an operand has fewer matrices than the result.
    is_broadcast: bool


class _Epilogue(NamedTuple):
    out_dtype: torch.dtype
    #: The dtypes of the two scales and the bias, or None for one that is absent.
    vectors: tuple[torch.dtype | None, ...] = (None, None, None)
    activation: str | None = None


@T.macro
def _multiply(
    A: Any, B: Any, acc: Any, at: Any, steps: Any, product: _Product, tile: Tile, policy: str | None
) -> None:
    """Sets `acc` to the sum for the tile `at`. `steps` are the first one and their count."""
    (a_matrix, b_matrix, row, column), (first, count) = at, steps
    _, operand_dtype, transpose_a, transpose_b, exact, _ = product
    a = T.alloc_shared(oriented((tile.m, tile.k), transpose_a), operand_dtype)
    b = T.alloc_shared(oriented((tile.k, tile.n), transpose_b), operand_dtype)
    T.clear(acc)
    for done in T.Pipelined(count, num_stages=tile.stages):
        step = first + done
        T.copy(A[a_matrix, *oriented((row, step * tile.k), transpose_a)], a, eviction_policy=policy)
        T.copy(
            B[b_matrix, *oriented((step * tile.k, column), transpose_b)], b, eviction_policy=policy
        )
        if exact and operand_dtype in FP8:
            # Tensor cores keep only some 14 bits of a sum of fp8 products.
            part = T.alloc_fragment(acc.shape, acc.dtype)
            T.gemm(a, b, part, transpose_a, transpose_b, clear_accum=True)
            for i, j in T.Parallel(tile.m, tile.n):
                acc[i, j] += part[i, j]
        else:
            T.gemm(a, b, acc, transpose_a, transpose_b, precision=gemm_precision(exact))


@T.macro
def _finish(
    acc: Any, ScaleA: Any, ScaleB: Any, Bias: Any, C: Any, at: Any, epilogue: _Epilogue
) -> None:
    (matrix, row, column), (m, n) = at, acc.shape
    has_scale_a, has_scale_b, has_bias = epilogue.vectors
    # The minima let one scale stand for all.
    if has_scale_a:
        scale_a = T.alloc_shared(m, T.float32)
        for i in T.Parallel(m):
            scale_a[i] = ScaleA[T.min(T.int64(matrix) * C.shape[1] + row + i, ScaleA.shape[0] - 1)]
    if has_scale_b:
        scale_b = T.alloc_shared(n, T.float32)
        for j in T.Parallel(n):
            scale_b[j] = ScaleB[T.min(column + j, ScaleB.shape[0] - 1)]
    if has_bias:
        bias = T.alloc_shared(n, Bias.dtype)
        T.copy(Bias[column], bias)
    for i, j in T.Parallel(m, n):
        value = acc[i, j]
        if acc.dtype == T.int32 and C.dtype != T.int32:
            value = value.astype(accumulator_type(epilogue.out_dtype))
        if has_scale_a:
            value *= scale_a[i]
        if has_scale_b:
            value *= scale_b[j]
        if has_bias:
            value += bias[j]
        C[matrix, row + i, column + j] = _ACTIVATIONS[epilogue.activation](value)


@kernels(fast_math=True)
def _matmul(
    product: _Product, epilogue: _Epilogue, result: Literal["set", "added", "parts"], tile: Tile
) -> Any:
    """For "parts", `C` has `split_k` matrices for each of the batch."""
    batch, M, N, K, padded_n = T.dynamic("batch, M, N, K, padded_n")
    a_scales, b_scales, biases = T.dynamic("a_scales, b_scales, biases")
    dtype, wide = product.dtype, accumulator_type(product.dtype)
    a_scale_dtype, b_scale_dtype, bias_dtype = epilogue.vectors
    rows, columns, steps = T.ceildiv(M, tile.m), T.ceildiv(N, tile.n), T.ceildiv(K, tile.k)
    # The blocks of a split product all run at once, so L2 need keep only their parts.
    policy = "evict_first" if result == "parts" else None

    @T.prim_func
    def matmul(
        A: broadcast("a", 1, oriented((M, K), product.transpose_a), dtype),
        B: broadcast("b", 1, oriented((K, N), product.transpose_b), dtype),
        ScaleA: T.Tensor(a_scales, a_scale_dtype or dtype),
        ScaleB: T.Tensor(b_scales, b_scale_dtype or dtype),
        Bias: T.Tensor(biases, bias_dtype or dtype),
        C: T.Tensor((batch, M, padded_n), epilogue.out_dtype),
        split_k: T.int32,
        a_span: T.int32,
        a_inner: T.int32,
        b_span: T.int32,
        b_inner: T.int32,
    ) -> None:
        # Pairs of blocks take longer to start, which so short a kernel does not repay.
        T.annotate_pass_configs({"tegula.disable_multicast": result == "parts"})
        with T.Kernel(batch * rows * columns, threads=tile.threads) as block:
            acc = T.alloc_fragment((tile.m, tile.n), wide)
            layer, y, x = locate_in_batch(block, rows, columns)
            matrix, split = divmod(layer, split_k) if result == "parts" else (layer, 0)
            # Where no index can be negative, TMA needs no second way to store a tile.
            at = layer, row, column = layer, T.max(y * tile.m, 0), T.max(x * tile.n, 0)
            a_matrix = b_matrix = matrix
            if product.is_broadcast:
                a_matrix = (matrix // a_span * a_inner + matrix % a_inner) % A.shape[0]
                b_matrix = (matrix // b_span * b_inner + matrix % b_inner) % B.shape[0]
            source = a_matrix, b_matrix, row, column
            share = T.ceildiv(steps, split_k) if result == "parts" else steps
            if result == "parts":
                T.pdl_trigger()
            _multiply(A, B, acc, source, (split * share, share), product, tile, policy)
            if result == "added":
                T.atomic_add(C[at], acc)
            else:
                _finish(acc, ScaleA, ScaleB, Bias, C, at, epilogue)

    return matmul


@kernels(fast_math=True)
def _finish_sums(dtype: torch.dtype, epilogue: _Epilogue) -> Any:
    """Adds up the parts of a split product, in a fixed order, and applies the epilogue."""
    batch, splits, M, N, padded_n = T.dynamic("batch, splits, M, N, padded_n")
    a_scales, b_scales, biases = T.dynamic("a_scales, b_scales, biases")
    a_scale_dtype, b_scale_dtype, bias_dtype = epilogue.vectors
    wide, shape = accumulator_type(dtype), (4, 128)
    rows, columns = T.ceildiv(M, shape[0]), T.ceildiv(N, shape[1])

    @T.prim_func
    def finish_sums(
        Parts: T.Tensor((batch, splits, M, N), wide),
        ScaleA: T.Tensor(a_scales, a_scale_dtype or dtype),
        ScaleB: T.Tensor(b_scales, b_scale_dtype or dtype),
        Bias: T.Tensor(biases, bias_dtype or dtype),
        C: T.Tensor((batch, M, padded_n), epilogue.out_dtype),
    ) -> None:
        with T.Kernel(batch * rows * columns) as block:
            acc = T.alloc_fragment(shape, wide)
            matrix, y, x = locate_in_batch(block, rows, columns)
            at = matrix, row, column = matrix, y * shape[0], x * shape[1]
            T.clear(acc)
            T.pdl_sync()
            for first in range(0, splits, _PARTS_AT_ONCE):
                for i, j in T.Parallel(*shape):
                    parts = range(_PARTS_AT_ONCE)
                    acc[i, j] += sum(Parts[matrix, first + n, row + i, column + j] for n in parts)
            _finish(acc, ScaleA, ScaleB, Bias, C, at, epilogue)

    return finish_sums


def _result_shape(a: torch.Tensor, b: torch.Tensor) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The broadcast batch, and the shape of `a @ b`."""
    left, right = a.shape, b.shape
    if left and right and left[-1] == right[-2:][0]:
        try:
            batch = left[:-2]
            if len(right) > 2 and right[:-2] != batch:
                batch = torch.broadcast_shapes(batch, right[:-2])
            return batch, (*batch, *left[-2:-1], *right[1:][-1:])
        except RuntimeError:
            pass
    raise ValueError(f"matmul: cannot multiply 'a' of shape {list(left)} by 'b' of {list(right)}")


def _distinct_matrices(x: torch.Tensor) -> tuple[torch.Tensor, int, int]:
    """The matrices of a broadcast batch without their repeats, and a `span` and an `inner`.

    Entry `n` of the batch is matrix `(n // span * inner + n % inner) % count`. That leaves out the
    dimensions at the front that repeat, and the next run of such. Any later ones are copied.
    """
    x = x.squeeze(tuple(range(x.dim() - 2))) if x.dim() > 2 else x
    while x.dim() > 2 and x.stride(0) == 0:
        x = x[0]
    repeats = [stride == 0 for stride in x.stride()[:-2]]
    span = inner = 1
    if any(repeats):
        start = repeats.index(True)
        end = start + len(list(itertools.takewhile(bool, repeats[start:])))
        span, inner = math.prod(x.shape[start:-2]), math.prod(x.shape[end:-2])
        x = unbroadcast(x, end)
    return x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:]), span, inner


def _count_splits(split_k: int, steps: int, tiles: int, processors: int) -> int:
    """At most `split_k`. Each has a step to do, and more than fill the chip only take memory."""
    most = min(split_k, steps, 4 * processors // tiles)
    return cdiv(steps, cdiv(steps, most)) if most > 1 else 1


def _check_epilogue(
    a: torch.Tensor,
    columns: int,
    vectors: tuple[torch.Tensor | None, ...],
    activation: str | None,
    out_dtype: torch.dtype | None,
) -> _Epilogue:
    scale_a, scale_b, bias = vectors
    dtype = a.dtype
    is_whole = dtype == torch.int8 and scale_a is None and scale_b is None
    if out_dtype is None:
        out_dtype = dtype if dtype in FLOATS else torch.int32 if is_whole else torch.bfloat16
    check_dtype("matmul", "out_dtype", out_dtype, (*FLOATS, torch.int32) if is_whole else FLOATS)
    allowed = (None, "relu") if out_dtype == torch.int32 else tuple(_ACTIVATIONS)
    if activation not in allowed:
        raise ValueError(
            f"matmul: for a result of {out_dtype}, 'activation' must be one of {allowed}, not "
            f"{activation!r}"
        )
    scales = (("scale_a", scale_a, (*a.shape[:-1], 1)), ("scale_b", scale_b, (1, columns)))
    for name, scale, shape in scales:
        if scale is not None:
            check_dtype("matmul", name, scale.dtype, (torch.float32,))
            if scale.numel() != 1:
                check_shape("matmul", name, scale, shape)
    if bias is not None:
        wide = accumulator_type(out_dtype)
        check_dtype("matmul", "bias", bias.dtype, (out_dtype, wide))
        check_shape("matmul", "bias", bias, (columns,))
    return _Epilogue(out_dtype, tuple(x if x is None else x.dtype for x in vectors), activation)


def multiply_into(
    c: torch.Tensor,
    a: torch.Tensor,
    b: torch.Tensor,
    exact: bool,
    bias: torch.Tensor | None = None,
    adds: bool = False,
) -> None:
    """Sets a matrix from `empty_padded` to a product of float matrices, or `adds` that to it."""
    if not c.numel():
        return
    (rows, columns), chip = c.shape, chip_of(a)
    (a, transpose_a), (b, transpose_b) = as_stored(a[None]), as_stored(b[None])
    product = _Product(a.dtype, a.dtype, transpose_a, transpose_b, exact, is_broadcast=False)
    epilogue = _Epilogue(c.dtype, (None, None, None if bias is None else bias.dtype))
    tile = choose_tile(chip, a.dtype, exact, rows, columns, processors(a.device))
    vectors = [optional_vector(vector, a) for vector in (None, None, bias)]
    result = "added" if adds else "set"
    _matmul(chip, product, epilogue, result, tile)(a, b, *vectors, c[None], 1, 1, 1, 1, 1)


def _gradients(*args: Any, **options: Any) -> dict[str, torch.Tensor | None]:
    return gradients(matmul, *args, **options)


@operation(_gradients, lower_precision("a", "b", widened=("bias",)))
def matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    *,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    scale_a: torch.Tensor | None = None,
    scale_b: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    split_k: int = 1,
    precision: str = "highest",
) -> torch.Tensor:
    """`activation((a @ b) * scale_a * scale_b + bias)`, with the shapes of `torch.matmul`."""
    optional = {"scale_a": scale_a, "scale_b": scale_b, "bias": bias}
    check_tensors("matmul", *optional, a=a, b=b, **optional)
    dtype = a.dtype
    check_dtype("matmul", "a", dtype, (*FLOATS, *FP8, torch.int8))
    check_dtype("matmul", "b", b.dtype, (dtype,))
    check_count("matmul", "split_k", split_k, 1)
    exact = is_exact("matmul", precision)
    batch, shape = _result_shape(a, b)
    depth, columns = a.shape[-1], b.shape[-1] if b.dim() > 1 else 1
    epilogue = _check_epilogue(a, columns, (scale_a, scale_b, bias), activation, out_dtype)
    if not has_data(a) or 0 in shape:
        return a.new_empty(shape, dtype=epilogue.out_dtype)

    has_row_scales, distinct_shape = scale_a is not None and scale_a.numel() > 1, shape
    if b.dim() <= 2:
        if not has_row_scales:
            a = unbroadcast(a, a.dim() - 1)
            distinct_shape = (*a.shape[:-1], *b.shape[1:])
        # One matrix on the right makes the whole batch on the left a single matrix.
        count, rows = 1, math.prod(a.shape[:-1])
        a, b = a.reshape(rows, depth), b.reshape(depth, columns)
    else:
        count, rows = math.prod(batch), a.shape[-2] if a.dim() > 1 else 1
        a, b = a.expand(*batch, rows, depth), b.expand(*batch, depth, columns)
        if scale_a is not None and has_row_scales:
            scale_a = scale_a.expand(*batch, rows, 1)
    (a, *a_repeats), (b, *b_repeats) = _distinct_matrices(a), _distinct_matrices(b)
    (a, transpose_a), (b, transpose_b) = as_stored(a), as_stored(b)
    vectors = [optional_vector(vector, a) for vector in (scale_a, scale_b, bias)]
    c = empty_padded(a, (count, rows, columns), epilogue.out_dtype)

    chip = chip_of(a)
    is_broadcast = min(len(a), len(b)) < count
    product = _Product(
        dtype, operand_type(chip, dtype), transpose_a, transpose_b, exact, is_broadcast
    )
    workers = processors(a.device) / (count * min(split_k, max(depth, 1)))
    tile = choose_tile(chip, product.operand_dtype, exact, rows, columns, workers)
    tiles = count * cdiv(rows, tile.m) * cdiv(columns, tile.n)
    splits = _count_splits(split_k, cdiv(depth, tile.k), tiles, processors(a.device))
    scalars = splits, *a_repeats, *b_repeats
    if splits == 1:
        _matmul(chip, product, epilogue, "set", tile)(a, b, *vectors, c, *scalars)
    else:
        parts = empty_padded(a, (count * splits, rows, columns), accumulator_type(dtype))
        absent = [optional_vector(None, a)] * len(vectors)
        _matmul(chip, product, _Epilogue(parts.dtype), "parts", tile)(
            a, b, *absent, parts, *scalars
        )
        _finish_sums(chip, dtype, epilogue)(parts.unflatten(0, (count, splits)), *vectors, c)
    c = (c if c.shape[-1] == columns else c[..., :columns].contiguous()).view(distinct_shape)
    return c if distinct_shape == shape else c.expand(shape).contiguous()
