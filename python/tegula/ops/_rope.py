"""Rotary position embedding."""

# A kernel's annotations are values, which mypy cannot read as types.
# mypy: disable-error-code="valid-type"

from typing import Any

import torch

import tegula.language as T
from tegula.math import next_power_of_2
from tegula.ops._checks import FLOATS, check_dtype, check_shape, check_tensors
from tegula.ops._launch import chip_of, kernels
from tegula.ops._operands import aligned_rows, unbroadcast
from tegula.ops._operation import has_data, operation
from tegula.ops._sequences import empty_heads
from tegula.ops._tiles import accumulator_type, entry, strided

#: The pairs that a block turns.
_PAIRS = 2048


@kernels()
def _rotate(
    dtype: torch.dtype, table_dtype: torch.dtype, width: int, pairs: int, interleaved: bool
) -> Any:
    sizes, wide = T.dynamic("outer, middle, inner"), accumulator_type(dtype)
    table = (*T.dynamic("table_outer, table_middle, table_inner"), pairs)
    rows = max(1, _PAIRS // next_power_of_2(pairs))

    @T.prim_func
    def rope(
        X: strided("x", (*sizes, width), dtype),
        Cos: strided("cos", table, table_dtype),
        Sin: strided("sin", table, table_dtype),
        Y: strided("y", (*sizes, width), dtype),
    ) -> None:
        with T.Kernel(T.ceildiv(sizes[0] * sizes[1] * sizes[2], rows), threads=256) as block:

            def row(i: Any) -> tuple[Any, Any, Any]:
                line, inner = divmod(block * rows + i, sizes[2])
                return *divmod(line, sizes[1]), inner

            for i, j in T.Parallel(rows, pairs):
                at, (left, right) = row(i), (2 * j, 2 * j + 1) if interleaved else (j, j + pairs)
                cos, sin = (T.cast(Table[*entry(Table, *at), j], wide) for Table in (Cos, Sin))
                a, b = T.cast(X[*at, left], wide), T.cast(X[*at, right], wide)
                Y[*at, left], Y[*at, right] = a * cos - b * sin, b * cos + a * sin
            if width > 2 * pairs:
                for i, j in T.Parallel(rows, width - 2 * pairs):
                    Y[*row(i), 2 * pairs + j] = X[*row(i), 2 * pairs + j]

    return rope


def _halves(x: torch.Tensor, pairs: int, interleaved: bool) -> tuple[torch.Tensor, ...]:
    turned = x[..., : 2 * pairs].to(accumulator_type(x.dtype))
    return (turned[..., ::2], turned[..., 1::2]) if interleaved else turned.tensor_split(2, -1)


def _gradients(
    wanted: set[str],
    dy: torch.Tensor,
    input: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    interleaved: bool,
) -> dict[str, torch.Tensor | None]:
    found = {"input": rope(dy, cos, -sin, interleaved) if "input" in wanted else None}
    if wanted - {"input"}:
        (a, b), (da, db) = (_halves(x, cos.shape[-1], interleaved) for x in (input, dy))
        found["cos"] = (da * a + db * b).sum_to_size(cos.shape).to(cos.dtype)
        found["sin"] = (db * a - da * b).sum_to_size(sin.shape).to(sin.dtype)
    return found


@operation(_gradients)
def rope(
    input: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, interleaved: bool = False
) -> torch.Tensor:
    """Turns pairs of elements of each row, by angles whose `cos` and `sin` are [..., pairs].

    Element `j` is paired with `j + pairs`, or if `interleaved`, `2 * j` with `2 * j + 1`. Any
    elements after the pairs are copied. The tables' other dimensions broadcast to those of `input`.
    """
    check_tensors("rope", input=input, cos=cos, sin=sin)
    check_dtype("rope", "input", input.dtype, FLOATS)
    check_dtype("rope", "cos", cos.dtype, FLOATS)
    check_dtype("rope", "sin", sin.dtype, [cos.dtype])
    check_shape("rope", "sin", sin, cos.shape)
    if not 1 <= input.dim() <= 4:
        raise ValueError(f"rope: 'input' must have 1 to 4 dimensions, not {input.dim()}")
    width = input.shape[-1]
    leading = zip(reversed(cos.shape[:-1]), reversed(input.shape[:-1]), strict=False)
    if not 1 <= cos.dim() <= input.dim() or any(n != whole and n != 1 for n, whole in leading):
        raise ValueError(
            f"rope: 'cos' of {list(cos.shape)} must broadcast to the rows of 'input', which is "
            f"{list(input.shape)}"
        )
    pairs = cos.shape[-1]
    if 2 * pairs > width:
        raise ValueError(
            f"rope: 'cos' has one element for each pair, so at most {width // 2}, not {pairs}; of "
            "a table that holds each angle twice, pass one half"
        )
    x, cos, sin = (each[(None,) * (4 - each.dim())] for each in (input, cos, sin))
    y = empty_heads(x, width)
    if has_data(x) and x.numel() and pairs:
        # Rows are taken in the order in which they lie in memory.
        order = (0, 2, 1, 3) if y.stride(1) < y.stride(2) else (0, 1, 2, 3)
        if all(a == b for a, b in zip(cos.stride(), sin.stride(), strict=True)):
            cos, sin = unbroadcast(cos, 3), unbroadcast(sin, 3)
        _rotate(chip_of(x), x.dtype, cos.dtype, width, pairs, bool(interleaved))(
            *(aligned_rows(each.permute(order)) for each in (x, cos, sin)), y.permute(order)
        )
    elif has_data(x):
        y.copy_(x)
    return y[(0,) * (4 - input.dim())]
