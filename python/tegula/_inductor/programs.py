"""The tile programs of a recipe: one on tensor cores, and one that streams weights for few rows."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import tegula.language as T
from tegula._inductor.formulas import Evaluator, Operand, Prologue, View
from tegula._inductor.recipes import COLUMN, ROW, Extent, Panel, Recipe
from tegula._ir.builder import Builder, build
from tegula.ops._tiles import Tile, gemm_precision, locate_block, oriented, strided

#: The bytes of a line of the cache.
_LINE = 128
#: The registers that a thread can give to its sums and to the operands that wait beside them.
_MOST_WORDS = 192


class PanelPlan(NamedTuple):
    #: Whether the depth is the contiguous dimension of each weight.
    transposed: tuple[bool, ...]
    views: tuple[View, ...]


class Plan(NamedTuple):
    """All that a kernel is compiled for."""

    recipe: Recipe
    #: Those of the prologue. A left operand that is only copied has none, and may be transposed.
    views: tuple[View, ...] | None
    transposed: bool
    panels: tuple[PanelPlan, ...]
    #: Its columns are shared among the weights of a panel.
    tile: Tile
    sizes: int
    is_fast: bool


class _Panel:
    """The parameters of a panel."""

    def __init__(self, b: Builder, plan: Plan, number: int, kernel: "_Kernel") -> None:
        self.recipe: Panel = plan.recipe.panels[number]
        self.transposed, views = plan.panels[number]
        self.columns = _extent(self.recipe.columns, f"columns{number}")
        self._is_fast, shape = plan.is_fast, (kernel.rows, self.columns)
        self.weights = []
        for n, is_transposed in enumerate(self.transposed):
            name, stored = (
                f"weight{number}_{n}",
                oriented((kernel.depth, self.columns), is_transposed),
            )
            self.weights.append(b.input(name, strided(name, stored, plan.recipe.dtype)))
        self.operands = [
            Operand(b, f"operand{number}_{n}", view, shape, kernel.sizes)
            for n, view in enumerate(views)
        ]
        self.results = [
            b.input(f"result{number}_{n}", T.Tensor(shape, result.dtype))
            for n, result in enumerate(self.recipe.results)
        ]

    def column(self, free: Any, segment: Any) -> Any:
        """`free` counts the columns of one segment."""
        run = self.recipe.run
        return free // run * self.recipe.period + segment * run + free % run

    def values(
        self, product: Callable[[int, int], Any], load: Callable[[int], Any]
    ) -> list[list[Any]]:
        """Each result in each segment, from `product(weight, segment)` and `load(window)`."""
        formula = self.recipe.epilogue

        def leaf(position: int) -> Any:
            step = formula.steps[position]
            detail = int(step.detail or 0)
            return (
                load(detail)
                if step.name == "load"
                else product(*divmod(detail, self.recipe.segments))
            )

        evaluator = Evaluator(formula, self._is_fast, leaf)
        return [[evaluator[step] for step in result.steps] for result in self.recipe.results]


def _extent(extent: Extent, name: str) -> Any:
    return extent if isinstance(extent, int) else T.dynamic(name)


class _Kernel:
    """Declares the parameters, in the order in which `launches` passes them."""

    def __init__(self, b: Builder, plan: Plan) -> None:
        recipe = plan.recipe
        self.b, self.plan, self.tile = b, plan, plan.tile
        self.rows, self.depth = _extent(recipe.rows, "rows"), _extent(recipe.depth, "depth")
        self.sizes = [b.input(f"size{n}", T.int32) for n in range(plan.sizes)]
        shape = self.rows, self.depth
        if plan.views is None:
            self.left = b.input(
                "left", strided("left", oriented(shape, plan.transposed), recipe.dtype)
            )
        self.operands = [
            Operand(b, f"left{n}", view, shape, self.sizes)
            for n, view in enumerate(plan.views or ())
        ]
        self.panels = [_Panel(b, plan, n, self) for n in range(len(recipe.panels))]

    def prologue(self, row: Any, shape: tuple[int, int]) -> Prologue:
        formula, is_fast = self.plan.recipe.prologue, self.plan.is_fast
        return Prologue(self.b, formula, self.operands, is_fast, row, shape, self.depth)

    def width(self, panel: _Panel) -> int:
        """The columns that a block takes of each weight."""
        return self.tile.n // len(panel.weights)

    def column_tiles(self) -> list[Any]:
        return [T.ceildiv(panel.columns, self.width(panel)) for panel in self.panels]

    def each_panel(self, x: Any) -> Iterator[tuple[_Panel, Any]]:
        """In a branch for the blocks that it has, each panel, and the block's tile within it."""
        bounds = itertools.pairwise(itertools.accumulate(self.column_tiles(), initial=0))
        for panel, (start, end) in zip(self.panels, bounds, strict=True):
            is_alone = len(self.panels) == 1
            with contextlib.nullcontext() if is_alone else self.b.if_(T.And(start <= x, x < end)):
                yield panel, T.max(x - start, 0)


def _tiled(kernel: _Kernel) -> None:
    tile = kernel.tile
    rows, columns = T.ceildiv(kernel.rows, tile.m), sum(kernel.column_tiles())
    with T.Kernel(rows * columns, threads=tile.threads) as block:
        y, x = locate_block(block, rows, columns)
        # Where no index can be negative, TMA needs no second way to store a tile.
        row = T.max(y * tile.m, 0)
        for panel, within in kernel.each_panel(x):
            at = row, within * kernel.width(panel)
            early = _preload(kernel, panel, *at)
            _finish(kernel, panel, _multiply(kernel, panel, *at), early, *at)


def _preload(kernel: _Kernel, panel: _Panel, row: Any, column: Any) -> dict[int, Any]:
    """A matrix that the epilogue reads waits in registers, which hides the time of its load."""
    b, shape = kernel.b, (kernel.tile.m, kernel.width(panel))
    matrices = [n for n, each in enumerate(panel.operands) if each.view.is_matrix]
    itemsizes = [T.dtype(panel.operands[n].view.dtype).bytes for n in matrices]
    words = shape[0] * shape[1] * (sum(itemsizes) / 4 + len(panel.weights)) / kernel.tile.threads
    if words > _MOST_WORDS:
        for n, itemsize in zip(matrices, itemsizes, strict=True):
            step = _LINE // itemsize
            with b.for_(T.Parallel(shape[0], T.ceildiv(shape[1], step))) as (i, j):
                T.prefetch_l2(panel.operands[n].tensor[row + i, column + j * step])
        return {}
    early = {}
    for n in matrices:
        early[n] = b.named("operand", T.alloc_fragment(shape, panel.operands[n].view.dtype))
        T.copy(panel.operands[n].tensor[row, column], early[n])
    return early


def _multiply(kernel: _Kernel, panel: _Panel, row: Any, column: Any) -> list[Any]:
    b, plan, tile, width = kernel.b, kernel.plan, kernel.tile, kernel.width(panel)
    dtype, precision = plan.recipe.dtype, gemm_precision(plan.recipe.is_exact)
    left = b.named("left", T.alloc_shared(oriented((tile.m, tile.k), plan.transposed), dtype))
    rights = [
        b.named("right", T.alloc_shared(oriented((tile.k, width), is_transposed), dtype))
        for is_transposed in panel.transposed
    ]
    sums = [b.named("sums", T.alloc_fragment((tile.m, width), T.float32)) for _ in rights]
    prologue = None if plan.views is None else kernel.prologue(row, (tile.m, tile.k))
    for each in sums:
        T.clear(each)
    with b.for_(T.Pipelined(T.ceildiv(kernel.depth, tile.k), num_stages=tile.stages)) as step:
        if prologue is None:
            T.copy(kernel.left[oriented((row, step * tile.k), plan.transposed)], left)
        else:
            with b.for_(T.Parallel(tile.m, tile.k)) as (i, k):
                left[i, k] = prologue.at(i, step * tile.k + k)
        for weight, right, is_transposed in zip(
            panel.weights, rights, panel.transposed, strict=True
        ):
            T.copy(weight[oriented((step * tile.k, column), is_transposed)], right)
        for right, each, is_transposed in zip(rights, sums, panel.transposed, strict=True):
            T.gemm(left, right, each, plan.transposed, is_transposed, precision=precision)
    return sums


def _finish(
    kernel: _Kernel,
    panel: _Panel,
    sums: Sequence[Any],
    early: dict[int, Any],
    row: Any,
    column: Any,
) -> None:
    b, (height, width), segments = kernel.b, sums[0].shape, panel.recipe.segments
    vectors = {}
    for n, operand in enumerate(panel.operands):
        if operand.view.follows(COLUMN) and not operand.view.follows(ROW):
            vectors[n] = b.named("vector", T.alloc_shared(width, operand.view.dtype))
            with b.for_(T.Parallel(width)) as j:
                vectors[n][j] = operand.at(0, column + j)
    tiles = [b.named("result", T.alloc_fragment((height, width), x.dtype)) for x in panel.results]
    with b.for_(T.Parallel(height, width)) as (i, j):
        run = panel.recipe.run
        first, own = j // (segments * run) * (segments * run) + j % run, j // run % segments
        first = j if segments == 1 else first

        def load(n: int) -> Any:
            if n in early:
                return early[n][i, first]
            return (
                vectors[n][first] if n in vectors else panel.operands[n].at(row + i, column + first)
            )

        # Each register lies in one segment, so only that one's formula survives the unrolling.
        values = panel.values(lambda n, segment: sums[n][i, first + segment * run], load)
        for tile, (value, *others) in zip(tiles, values, strict=True):
            for segment, other in enumerate(others, 1):
                value = T.Select(own == segment, other, value)
            tile[i, j] = value
    for tile, result in zip(tiles, panel.results, strict=True):
        T.copy(tile, result[row, column])


def _streaming(kernel: _Kernel) -> None:
    """A block takes a few columns of the weights over the whole depth, with plain multiply-adds."""
    with T.Kernel(sum(kernel.column_tiles()), threads=kernel.tile.threads) as block:
        T.pdl_trigger()
        for panel, within in kernel.each_panel(block):
            _stream(kernel, panel, within)


def _stream(kernel: _Kernel, panel: _Panel, block: Any) -> None:
    b, tile, segments = kernel.b, kernel.tile, panel.recipe.segments
    count, dtype = kernel.width(panel) // segments, kernel.plan.recipe.dtype
    # The layout of the weights' tile follows that of the first weight in memory.
    is_across = not panel.transposed[0]

    def element(n: int, j: Any, k: Any) -> Any:
        segment, free = divmod(j, count)
        column = panel.column(block * count + free, segment)
        return panel.weights[n][oriented((k, column), panel.transposed[n])]

    # The earlier kernel may still be writing the weights, but L2 never holds a stale line.
    shape = oriented((segments * count, tile.k), is_across)
    line = min(_LINE // T.dtype(dtype).bytes, shape[1])
    for n in range(len(panel.weights)):
        with b.for_(T.Parallel(shape[0], shape[1] // line)) as (major, minor):
            T.prefetch_l2(element(n, *oriented((major, minor * line), is_across)))
    T.pdl_sync()

    left = b.named("left", T.alloc_fragment((tile.m, tile.k), T.float32))
    rights = [b.named("right", T.alloc_fragment(shape, dtype)) for _ in panel.weights]
    sums = b.named("sums", T.alloc_fragment((len(rights), tile.m, segments * count), T.float32))
    if not is_across:
        # Each thread has some depths of all the columns, so no two compute the same prologue.
        run = min(16 // T.dtype(dtype).bytes, tile.k // tile.threads)
        for each in (left, *rights):
            layout = T.Fragment(each.shape, forward_thread_fn=lambda _, k: k // run % tile.threads)
            T.annotate_layout({each: layout})

    def load(step: Any) -> None:
        for n, right in enumerate(rights):
            with b.for_(T.Parallel(*shape)) as at:
                j, k = oriented(at, is_across)
                right[at] = element(n, j, step * tile.k + k)

    # Weights that fit the registers travel while the prologue reduces its rows.
    is_one_step = isinstance(kernel.depth, int) and kernel.depth <= tile.k
    if is_one_step:
        load(0)
    prologue = kernel.prologue(0, (tile.m, tile.k))
    T.clear(sums)
    with b.for_(T.serial(T.ceildiv(kernel.depth, tile.k))) as step:
        if not is_one_step:
            load(step)
        with b.for_(T.Parallel(tile.m, tile.k)) as (i, k):
            left[i, k] = prologue.at(i, step * tile.k + k)
        with b.for_(T.Parallel(*shape)) as at:
            j, k = oriented(at, is_across)
            for (n, right), i in itertools.product(enumerate(rights), range(tile.m)):
                sums[n, i, j] += left[i, k] * right[at]
    with b.for_(T.Parallel(tile.m, count)) as (i, free):
        column = panel.column(block * count + free, 0)
        values = panel.values(
            lambda n, segment: sums[n, i, segment * count + free],
            lambda n: panel.operands[n].at(i, column),
        )
        for result, of_segments in zip(panel.results, values, strict=True):
            for segment, value in enumerate(of_segments):
                result[i, column + segment * panel.recipe.run] = value


def program(plan: Plan, is_streaming: bool) -> Any:
    name, body = ("streamed_products", _streaming) if is_streaming else ("products", _tiled)
    return build(name, lambda b: body(_Kernel(b, plan)))
