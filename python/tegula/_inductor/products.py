"""The pass that replaces matrix products, with the nodes around them, by generated kernels."""

import functools
import heapq
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from tegula._inductor import operators, views
from tegula._inductor.choices import Chooser, Contest, Traffic
from tegula._inductor.epilogues import (
    Cone,
    Horizon,
    Output,
    Translated,
    barriers_in,
    is_fused_by_inductor,
    is_stored,
    operands_of,
    stored_dtype,
)
from tegula._inductor.indices import Index, Size
from tegula._inductor.launches import FEW_ROWS
from tegula._inductor.nodes import (
    Editor,
    NotUnderstood,
    bytes_of,
    count_of,
    describe,
    erase_unused,
    example,
    is_plain_tensor,
    name_of,
    shape_of,
    take_sizes_from_inputs,
    value_of,
)
from tegula._inductor.recipes import COLUMN, Recipe, with_extents
from tegula._inductor.translation import (
    FLOATS,
    NOMINAL,
    Tensors,
    Translator,
    dtype_name,
    is_pointwise,
    reduction_of,
)

_aten = torch.ops.aten
_MOST_SIBLINGS, _MOST_WEIGHTS, _MOST_RESULTS, _MOST_PROLOGUE = 4, 2, 4, 64
#: Products with fewer results than this leave processors idle, so siblings gain by sharing a grid.
_SMALL = 2**21
#: Each column of tiles computes the prologue again, so a product with many rows may have only one.
_NARROW = 256


def _refusal(node: Node) -> str | None:
    if node.target not in (_aten.mm.default, _aten.addmm.default):
        return "it is a batch of products" if "bmm" in name_of(node) else "it has options"
    if not all(map(is_plain_tensor, (node, *node.args))):
        return "it is empty, or its sizes depend on data"
    if any(value != 1 for value in node.kwargs.values()):
        return "it has options"
    return None if value_of(node).dtype in FLOATS else "it is of no 16- or 32-bit floats"


def _siblings(product: Node, horizon: Horizon) -> list[Node]:
    """The product, and later ones that have the same left operand."""
    left = operands_of(product)[0]
    *_, origin = views.sources_of(left, views.whole(left))
    found, pending = [product], [origin[0]]
    while pending:
        for user in pending.pop().users:
            if views.moves_elements(user):
                pending.append(user)
            elif name_of(user) in ("mm", "addmm") and product < user:
                other = operands_of(user)[0]
                if user in found or _refusal(user) or not horizon.reaches(user):
                    continue
                *_, source = views.sources_of(other, views.whole(other))
                rest = [each for each in user.args if each is not other]
                is_same = source == origin and shape_of(other) == shape_of(left)
                if is_same and all(map(horizon.has, rest)):
                    found.append(user)
    return sorted(found)[:_MOST_SIBLINGS]


def _absorbed(products: Sequence[Node]) -> set[Node]:
    """The nodes that serve only to make the products' left operand."""
    found = set(products)
    pending = [_Later(operands_of(each)[0]) for each in products]
    heapq.heapify(pending)
    while pending and len(found) < _MOST_PROLOGUE:
        node = heapq.heappop(pending).node
        is_known = is_pointwise(node) or views.moves_elements(node) or reduction_of(node)
        if node not in found and is_known and found.issuperset(node.users):
            found.add(node)
            for each in node.all_input_nodes:
                heapq.heappush(pending, _Later(each))
    return found - set(products)


class _Later(NamedTuple):
    """Sorts the nodes from the last to the first."""

    node: Node

    def __lt__(self, other: Any) -> bool:
        return bool(other.node < self.node)


class Fusion:
    """Products with one left operand, as the arguments of one call."""

    def __init__(self, cone: Cone, panels: list[list[Output]]) -> None:
        self._tensors = Tensors()
        self.panels = [cone.translate(outputs, self._tensors) for outputs in panels]
        self.products = sorted({x.product for each in self.panels for x in each.streams})
        if any(len(each.streams) > _MOST_WEIGHTS for each in self.panels) or any(
            len(each.outputs) > _MOST_RESULTS for each in self.panels
        ):
            raise NotUnderstood("its epilogue needs too many registers")
        left = operands_of(self.products[0])[0]
        rows, depth = shape_of(left)
        self.has_few_rows = isinstance(rows, int) and rows <= FEW_ROWS
        columns: list[Any] = [each.panel.columns for each in self.panels]
        is_narrow = all(isinstance(n, int) for n in columns) and sum(columns) <= _NARROW
        absorbed = _absorbed(self.products) if self.has_few_rows or is_narrow else set()
        if not any(map(is_pointwise, absorbed)):
            absorbed = set()

        def is_inlined(node: Node) -> bool:
            return node in absorbed or (bool(absorbed) and views.is_view(node))

        self._prologue = Translator(self._tensors, is_inlined, Index.along(COLUMN, depth))
        last = self._prologue.value(left, views.whole(left))
        prologue = self._prologue.formula()
        prologue = prologue._replace(steps=prologue.steps[: last + 1])
        dtype, self._sizes = value_of(left).dtype, list[Size]()
        is_exact = dtype != torch.float32 or not _allows_tf32()
        translated = tuple(each.panel for each in self.panels)
        recipe = Recipe(dtype_name(dtype), is_exact, rows, depth, prologue, translated)
        self.recipe: Recipe = with_extents(recipe, self._name_size)

    def _name_size(self, size: Size) -> str:
        if size not in self._sizes:
            self._sizes.append(size)
        return str(self._sizes.index(size))

    @property
    def outputs(self) -> list[Output]:
        return [output for each in self.panels for output in each.outputs]

    def __str__(self) -> str:
        formulas = self.recipe.prologue, *(each.epilogue for each in self.recipe.panels)
        before, *after = (
            [x.name for x in formula.steps if x.name not in ("load", "constant", "product")]
            for formula in formulas
        )
        rights = ", ".join(describe(operands_of(each)[1]) for each in self.products)
        parts = [f"{describe(operands_of(self.products[0])[0])} @ {rights}"]
        for word, names in (("after", before), ("then", [x for each in after for x in each])):
            parts += [f"{word} {' '.join(dict.fromkeys(names))}"] * bool(names)
        return ", ".join(parts)

    def saved(self) -> Traffic:
        """The work that Inductor would do besides the products, less what it must now do for us."""
        kernels = moved = 0
        for each in self.panels:
            if all(output.node in self.products for output in each.outputs):
                continue
            moved += _epilogue_bytes(each, self.products)
            kernels += any(is_stored(x.node) for x in each.outputs if x.node not in self.products)
        if any(map(is_pointwise, self._prologue.inlined)):
            kernels += 1
            left = operands_of(self.products[0])[0]
            moved += bytes_of(left) + _bytes_read(self._prologue.loaded, count_of(left))
        for node in self._prologue.loaded.union(*(each.loaded for each in self.panels)):
            if is_fused_by_inductor(node) and not is_stored(node) and len(node.users) == 1:
                moved -= 2 * bytes_of(node)
        return Traffic(kernels, moved)

    def contest(self) -> Contest:
        operands = list(dict.fromkeys(each for product in self.products for each in product.args))
        inputs = list(dict.fromkeys([*self._tensors.nodes, *operands]))
        shape_env = value_of(self.products[0]).fake_mode.shape_env
        sizes = [int(shape_env.size_hint(size)) for size in self._sizes]
        text, count = str(self.recipe), len(self._tensors.nodes)
        calls = [(each.target, list(map(inputs.index, each.args))) for each in self.products]

        def theirs(*tensors: torch.Tensor) -> Any:
            return [target(*(tensors[n] for n in positions)) for target, positions in calls]

        def ours(*tensors: torch.Tensor) -> Any:
            return operators.products(tensors[:count], sizes, text)

        return Contest((text, *sizes), inputs, ours, theirs, self.saved())

    def replace(self, horizon: Horizon) -> None:
        editor = Editor(self.products[0])
        sizes = [editor.size(size) for size in self._sizes]
        shapes = [[editor.size(shape_of(x.node)[dim]) for dim in x.order] for x in self.outputs]
        for node in self._tensors.nodes:
            horizon.fetch(node)
        call = editor.call(operators.products, self._tensors.nodes, sizes, str(self.recipe))
        for (node, order, _), shape, matrix in zip(
            self.outputs, shapes, editor.items(call), strict=True
        ):
            result = editor.call(_aten.reshape.default, matrix, shape)
            back = [order.index(dim) for dim in range(len(order))]
            result, dtype = editor.call(_aten.permute.default, result, back), value_of(node).dtype
            if value_of(result).dtype != dtype:
                result = editor.call(torch.ops.prims.convert_element_type.default, result, dtype)
                result.meta[NOMINAL] = True
            node.replace_all_uses_with(result)
        erase_unused(output.node for output in self.outputs)


def _bytes_read(nodes: set[Node], most_elements: int) -> int:
    return sum(min(count_of(x), most_elements) * value_of(x).dtype.itemsize for x in nodes)


def _epilogue_bytes(translated: Translated, products: Sequence[Node]) -> int:
    computed = [x.node for x in translated.outputs if x.node not in products]
    itemsize = value_of(products[0]).dtype.itemsize
    read = len(translated.streams) * count_of(computed[0]) * itemsize
    read += _bytes_read(translated.loaded, count_of(computed[0]))
    # What is not stored anyway is read in place of its operands.
    return read + sum(
        count_of(x) * stored_dtype(x).itemsize * (1 if is_stored(x) else -1) for x in computed
    )


def _allows_tf32() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def _fusions(product: Node, siblings: list[Node], horizon: Horizon) -> Iterator[Fusion]:
    """The widest first. One that cannot be had is left out."""
    for products in [siblings, [product]][: len(siblings)]:
        for may_narrow in (True, False):
            try:
                cone = Cone(products, horizon, may_narrow)
                yield Fusion(cone, _launched_with(product, cone))
                break
            except NotUnderstood:
                continue


def _launched_with(product: Node, cone: Cone) -> list[list[Output]]:
    panels = cone.panels()
    if sum(map(count_of, cone.products)) <= _SMALL:
        return panels
    joined = {product}
    for _ in panels:
        for outputs in panels:
            sources = frozenset().union(*(cone.nodes[output.node] for output in outputs))
            joined |= sources if sources & joined else set()
    return [outputs for outputs in panels if cone.nodes[outputs[0].node] & joined]


def _has_a_chance(fusion: Fusion) -> bool:
    """Whether a trial is worth its compile. A plain 16-bit product only equals the library's."""
    recipe, left = fusion.recipe, value_of(operands_of(fusion.products[0])[0])
    is_split_float32 = recipe.dtype == "float32" and recipe.is_exact
    is_thin = example(left.shape[0]) <= 64
    return is_split_float32 or is_thin or len(fusion.products) > 1 or fusion.saved() > Traffic(0, 0)


def replace_products(graph: Graph, chooser: Chooser) -> None:
    take_sizes_from_inputs(graph)
    barriers = barriers_in(graph)
    for product in [x for x in graph.nodes if name_of(x) in ("mm", "addmm", "bmm", "baddbmm")]:
        if product._erased or not product.users:
            continue
        if reason := _refusal(product) or chooser.refusal(value_of(product)):
            chooser.leave(product, "product", reason)
            continue
        horizon = Horizon(product, barriers)
        fusion = next(_fusions(product, _siblings(product, horizon), horizon), None)
        if fusion is None:
            chooser.leave(product, "product", "its epilogue needs too many registers")
        elif not (chooser.is_forced or _has_a_chance(fusion)):
            chooser.leave(product, f"product {fusion}", "there is nothing to fuse")
        else:
            replace = functools.partial(fusion.replace, horizon)
            chooser.offer(product, f"product {fusion}", fusion.contest, replace)
