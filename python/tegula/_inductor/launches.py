"""Runs a recipe on tensors: makes views of them, chooses a program and its tile, and launches."""

import math
from collections.abc import Sequence

import torch

from tegula._compiler.chips import CHIPS
from tegula._inductor import programs
from tegula._inductor.formulas import Digit, View
from tegula._inductor.programs import PanelPlan, Plan
from tegula._inductor.recipes import COLUMN, ROW, Extent, Recipe, Window
from tegula.math import cdiv, next_power_of_2
from tegula.ops._launch import Kernels, chip_of, processors
from tegula.ops._operands import aligned_elements, as_stored
from tegula.ops._operation import has_data
from tegula.ops._tiles import Tile, choose_tile

#: With more rows, plain multiply-adds could not keep up with memory.
FEW_ROWS = 2
#: The weights that a block of a streaming kernel has in flight.
_STREAMED_BYTES = 16384
_KERNELS = {is_fast: Kernels(programs.program, is_fast) for is_fast in (False, True)}


class _Call:
    def __init__(self, tensors: Sequence[torch.Tensor], sizes: Sequence[int]) -> None:
        self._tensors, self._sizes = tensors, sizes

    def value(self, extent: Extent) -> int:
        return extent if isinstance(extent, int) else self._sizes[int(extent)]

    def view(self, window: Window, extents: tuple[int, int]) -> tuple[torch.Tensor, View]:
        """With a dimension for each digit, or one for all of an axis if its strides allow that."""
        tensor, value = self._tensors[window.tensor], self.value
        dims: list[tuple[Digit, int, int]] = []
        for axis, extent in zip((ROW, COLUMN), extents, strict=True):
            own = [
                (
                    Digit(axis, x.divisor, x.size),
                    value(x.size),
                    value(x.factor) * tensor.stride(x.dim),
                )
                for x in window.terms
                if x.axis == axis
            ]
            own.sort(key=lambda dim: -value(dim[0].divisor))
            is_whole = own and math.prod(size for _, size, _ in own) == extent
            if is_whole and all(stride == own[-1][2] * value(x.divisor) for x, _, stride in own):
                own = [(Digit(axis), extent, own[-1][2])]
            dims += [dim for dim in own if dim[2] != 0]
        digits, shape, strides = zip(*dims, strict=True) if dims else ((), (1,), (1,))
        offset = sum(
            value(at) * stride for at, stride in zip(window.origin, tensor.stride(), strict=True)
        )
        contiguous = len(dims) - 1 - strides[::-1].index(1) if dims and 1 in strides else None
        view = View(str(tensor.dtype).removeprefix("torch."), digits, contiguous)
        return tensor.as_strided(shape, strides, tensor.storage_offset() + offset), view

    def matrix(self, window: Window, extents: tuple[int, int]) -> tuple[torch.Tensor, bool]:
        """As it lies in memory, with aligned rows, and whether that is transposed."""
        tensor, view = self.view(window, extents)
        shape = [extent if view.follows(axis) else 1 for axis, extent in enumerate(extents)]
        matrix = tensor.view(shape).expand(extents)
        return as_stored(matrix)


def _is_fast(recipe: Recipe) -> bool:
    """Fast math errs far below the rounding of 16-bit results, but for logarithms near one."""
    steps = [
        step for x in (recipe.prologue, *(y.epilogue for y in recipe.panels)) for step in x.steps
    ]
    dtypes = {recipe.dtype, *(x.dtype for panel in recipe.panels for x in panel.results)}
    return "float32" not in dtypes and all(step.name != "log" for step in steps)


def _streaming_tile(recipe: Recipe, rows: int, depth: int, is_across: bool) -> Tile:
    itemsize = getattr(torch, recipe.dtype).itemsize
    unit = math.lcm(*(len(panel.weights) * panel.segments for panel in recipe.panels))
    # Across the rows of a weight, a block must take whole sectors.
    fewest = unit * (32 // itemsize if is_across else 1)
    k = min(max(256, next_power_of_2(depth)), 4096 // itemsize)
    k = max(32, min(k, _STREAMED_BYTES // itemsize // next_power_of_2(fewest)))
    n = cdiv(min(_STREAMED_BYTES // itemsize // k, 16 * unit), fewest) * fewest
    threads = 256 if is_across else min(256, max(64, k * itemsize // 16))
    return Tile(rows, n, k, 1, threads)


def _product_tile(chip: str, recipe: Recipe, rows: int, columns: int, workers: int) -> Tile:
    dtype = getattr(torch, recipe.dtype)
    tile = choose_tile(chip, dtype, recipe.is_exact, rows, columns, workers)
    if rows <= 64 and dtype.itemsize == 2 and CHIPS[chip].has("wgmma"):
        # Only the weights' bytes count, so every processor must have its share of them.
        n = min(128, max(16, next_power_of_2(columns // workers + 1)))
        tile = Tile(64, n, 128 if n > 32 else 256, 4, 128)
    elif tile[:2] == (192, 128) and columns % 192 == 0:
        # Two warpgroups have more registers left for an epilogue than three.
        tile = tile._replace(m=128, n=192, threads=256)
    unit = math.lcm(*(len(x.weights) * math.lcm(x.period, 16) for x in recipe.panels))
    if unit <= tile.n:
        return tile._replace(n=tile.n // unit * unit)
    # A wider tile pays for its columns with rows and stages.
    is_tall = tile.m > 64 and unit * tile.m > 128 * 256
    return Tile(
        64 if is_tall else tile.m, unit, min(tile.k, 64 // dtype.itemsize * 2), 2, tile.threads
    )


def run(
    recipe: Recipe, tensors: Sequence[torch.Tensor], sizes: Sequence[int]
) -> list[torch.Tensor]:
    """The results, which are matrices. Fake tensors get them without a launch."""
    call, like = _Call(tensors, sizes), tensors[0]
    rows, depth = call.value(recipe.rows), call.value(recipe.depth)
    results = [
        [
            like.new_empty(rows, call.value(x.columns), dtype=getattr(torch, y.dtype))
            for y in x.results
        ]
        for x in recipe.panels
    ]
    if has_data(like) and rows:
        call = _Call([aligned_elements(each) for each in tensors], sizes)
        _launch(recipe, call, sizes, rows, depth, results)
    return [result for of_panel in results for result in of_panel]


def _launch(
    recipe: Recipe,
    call: _Call,
    sizes: Sequence[int],
    rows: int,
    depth: int,
    results: list[list[torch.Tensor]],
) -> None:
    arguments: list[torch.Tensor] = []

    def views(windows: Sequence[Window], extents: tuple[int, int]) -> tuple[View, ...]:
        found = [call.view(window, extents) for window in windows]
        arguments.extend(tensor for tensor, _ in found)
        return tuple(view for _, view in found)

    def is_transposed(window: Window, extents: tuple[int, int]) -> bool:
        matrix, answer = call.matrix(window, extents)
        arguments.append(matrix)
        return answer

    is_streaming, prologue = rows <= FEW_ROWS, recipe.prologue
    is_copied = not is_streaming and [x[:2] for x in prologue.steps] == [("load", recipe.dtype)]
    is_copied = is_copied and call.view(prologue.windows[0], (rows, depth))[1].is_matrix
    transposed = is_copied and is_transposed(prologue.windows[0], (rows, depth))
    left = None if is_copied else views(prologue.windows, (rows, depth))
    panels, columns = [], 0
    for panel, of_panel in zip(recipe.panels, results, strict=True):
        width = call.value(panel.columns)
        weights = tuple(is_transposed(each, (depth, width)) for each in panel.weights)
        panels.append(PanelPlan(weights, views(panel.epilogue.windows, (rows, width))))
        arguments += of_panel
        columns += width * len(weights)
    chip, is_fast = chip_of(arguments[-1]), _is_fast(recipe)
    if is_streaming:
        tile = _streaming_tile(recipe, rows, depth, not all(x.transposed[0] for x in panels))
    else:
        tile = _product_tile(chip, recipe, rows, columns, processors(arguments[-1].device))
    plan = Plan(recipe, left, transposed, tuple(panels), tile, len(sizes), is_fast)
    _KERNELS[is_fast](chip, plan, is_streaming)(*sizes, *arguments)
