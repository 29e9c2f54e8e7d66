"""Finds how much of what follows some products their kernel should compute."""

import heapq
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.fx import Node

from tegula._inductor import views
from tegula._inductor.indices import (
    Digit,
    Element,
    Index,
    Size,
    broadcast,
    exact_quotient,
    reshaped,
)
from tegula._inductor.nodes import (
    NotUnderstood,
    bytes_of,
    count_of,
    is_plain_tensor,
    memory_order,
    name_of,
    shape_of,
    value_of,
)
from tegula._inductor.recipes import COLUMN, ROW, Panel, Result, Window
from tegula._inductor.translation import (
    CONVERT,
    FLOATS,
    NOMINAL,
    Tensors,
    Translator,
    constant_of,
    dtype_name,
    is_pointwise,
    segments_for,
)

_MOST_NODES, _MOST_SEGMENTS, _LONGEST_PERIOD = 96, 8, 256
#: Inductor computes the operands of these within their own kernels, as it does for pointwise ones.
_FUSING = frozenset(
    (
        *("sum", "mean", "amax", "amin", "var", "var_mean", "prepare_softmax_online", "cat"),
        *("clone", "constant_pad_nd", "copy", "copy_", "gather", "index", "index_put"),
        *("select_scatter", "slice_scatter", "embedding", CONVERT),
    )
)


def operands_of(product: Node) -> tuple[Node, Node]:
    return product.args[-2], product.args[-1]


def is_fused_by_inductor(node: Node) -> bool:
    return name_of(node) in _FUSING or (
        bool(name_of(node)) and torch.Tag.pointwise in node.target.tags
    )


def is_stored(node: Node) -> bool:
    """Whether something needs it in memory, whoever computes it."""
    return not all(map(is_fused_by_inductor, views.end_users(node)))


def stored_dtype(node: Node) -> torch.dtype:
    """A running sum, such as a residual stream, is kept in float32 if nothing needs it rounded.

    Inductor adds its last few terms again at each use, so a rounding at each step would err more.
    """
    dtype = value_of(node).dtype
    if name_of(node) != "add" or dtype not in FLOATS or is_stored(node):
        return dtype
    users = [name_of(each) for each in views.end_users(node)]
    goes_on = len(users) > 1 and "add" in users
    return (
        torch.float32 if goes_on or any(NOMINAL in x.meta for x in node.all_input_nodes) else dtype
    )


class Horizon:
    """What can be had at the place of a node."""

    def __init__(self, place: Node, barriers: Sequence[Node]) -> None:
        self._place, self._known = place, dict[Node, bool]()
        # No read may be moved across a write.
        self._barrier = next(node for node in barriers if place < node)

    def reaches(self, node: Node) -> bool:
        return node < self._barrier

    def has(self, node: Node, depth: int = _MOST_NODES) -> bool:
        """Whether it comes earlier, or is cheap and could be moved there."""
        if node < self._place:
            return True
        if node not in self._known:
            is_cheap = is_fused_by_inductor(node) or views.is_view(node) or not node.all_input_nodes
            is_cheap |= isinstance(value_of(node), torch.SymInt)
            if name_of(node) in ("full", "iota", "bmm") and is_plain_tensor(node):
                is_cheap = count_of(node) < count_of(self._place) or name_of(node) != "bmm"
            self._known[node] = (
                depth > 0
                and is_cheap
                and self.reaches(node)
                and not node.is_impure()
                and all(self.has(each, depth - 1) for each in node.all_input_nodes)
            )
        return self._known[node]

    def fetch(self, node: Node) -> None:
        if not node < self._place:
            for each in node.all_input_nodes:
                self.fetch(each)
            self._place.prepend(node)


def barriers_in(graph: torch.fx.Graph) -> list[Node]:
    """The nodes that may write to memory which others read, and the end."""

    def writes(target: object) -> bool:
        if isinstance(target, torch._ops.OpOverload):
            return target._schema.is_mutable or "resize_storage" in target._opname
        return isinstance(target, torch._ops.HigherOrderOperator)

    return [node for node in graph.nodes if node.op == "output" or writes(node.target)]


class Output(NamedTuple):
    """A node that is a matrix with the products' rows, once its dimensions are put in `order`."""

    node: Node
    order: tuple[int, ...]
    columns: Size


class _Stream(NamedTuple):
    """Some columns of a product."""

    product: Node
    start: Size
    columns: Size


class _Segmented(Exception):
    pass


class _Epilogue(Translator):
    def __init__(
        self, cone: "Cone", tensors: Tensors, columns: Size, period: int, run: int
    ) -> None:
        super().__init__(tensors, cone.is_inlined)
        self._cone, self._columns, self._period, self._run = cone, columns, period, run
        self.streams: list[_Stream] = []
        periods = exact_quotient(columns, period)
        if periods is None:
            raise NotUnderstood("the columns are no whole number of periods")
        self._column = Index.of(
            [(Digit(COLUMN, period, periods), period), (Digit(COLUMN, 1, run), 1)]
        )

    def result(self, output: Output) -> Result:
        node, order, _ = output
        shape, rows, steps = shape_of(node), self._cone.rows, []
        for first in range(0, self._period, self._run):
            in_matrix = Index.along(ROW, rows), self._column.scaled(1, first)
            ordered = reshaped(in_matrix, (rows, self._columns), [shape[dim] for dim in order])
            if ordered is None:
                raise NotUnderstood(f"'{node.name}' is no matrix of the product's rows")
            steps.append(
                self.value(node, tuple(ordered[order.index(dim)] for dim in range(len(order))))
            )
        return Result(dtype_name(stored_dtype(node)), tuple(steps))

    def translate(self, node: Node, element: Element) -> int:
        if node not in self._cone.products:
            return super().translate(node, element)
        row, column = element
        start = column.offset
        segment: Size | None = 0
        if self._period > 1 and isinstance(start, int):
            start, within = start - start % self._period, start % self._period
            segment = exact_quotient(within, self._run)
        is_aligned = (row, column.terms) == (Index.along(ROW, self._cone.rows), self._column.terms)
        stream = _Stream(node, start, self._columns)
        if not is_aligned or segment is None or not _span(stream).is_within(0, shape_of(node)[1]):
            raise NotUnderstood(f"it needs other elements of '{node.name}' than a block has")
        if stream not in self.streams:
            self.streams.append(stream)
        position = self.streams.index(stream) * (self._period // self._run) + segment
        step = self.add("product", torch.float32, detail=position)
        if name_of(node) != "addmm":
            return step
        bias = self.value(node.args[0], broadcast(element, shape_of(node.args[0])))
        return self.add("add", torch.float32, step, bias)

    def load(self, node: Node, element: Element) -> int:
        if node not in self._cone.nodes:
            return super().load(node, element)
        if name_of(node) == "cat" and (found := segments_for(node, element)):
            period, run = found[0] if self._period == 1 else self._period, found[1]
            is_finer = self._period == 1 or (run < self._run and self._run % run == 0)
            if is_finer and 1 < period <= _LONGEST_PERIOD and period // run <= _MOST_SEGMENTS:
                raise _Segmented(period, run)
        raise NotUnderstood(f"'{node.name}' moves the product's elements between blocks")


def _span(stream: _Stream) -> Index:
    return Index.along(COLUMN, stream.columns).scaled(1, stream.start)


def _weight(stream: _Stream, tensors: Tensors) -> Window:
    """It is taken from before any padding that the stream leaves out."""
    right = operands_of(stream.product)[1]
    element = Index.along(ROW, shape_of(right)[0]), _span(stream)
    wanted = {index.terms for index in element}
    matrices = [x for x in views.sources_of(right, element) if {i.terms for i in x[1]} == wanted]
    is_padded = any(name_of(node) in ("cat", "constant_pad_nd") for node, _ in matrices[:-1])
    return tensors.window(*matrices[-1 if is_padded else 0])


class Translated(NamedTuple):
    panel: Panel
    outputs: list[Output]
    streams: list[_Stream]
    loaded: set[Node]


class Cone:
    """The nodes that follow from some products, and otherwise only from what can be had earlier."""

    def __init__(self, products: Sequence[Node], horizon: Horizon, may_narrow: bool) -> None:
        self.products, self.rows = products, shape_of(products[0])[0]
        self._may_narrow, self._count = may_narrow, min(map(count_of, products))
        #: In the graph's order, each with the products that it follows from.
        self.nodes: dict[Node, frozenset[Node]] = {}
        pending = sorted(products)
        while pending:
            node = heapq.heappop(pending)
            others = [each for each in node.all_input_nodes if each not in self.nodes]
            if node in products:
                self.nodes[node] = frozenset([node])
            elif node in self.nodes or len(self.nodes) >= _MOST_NODES or not horizon.reaches(node):
                continue
            elif (is_pointwise(node) or views.moves_elements(node)) and all(
                map(horizon.has, others)
            ):
                inputs = (self.nodes.get(each, ()) for each in node.all_input_nodes)
                self.nodes[node] = frozenset(itertools.chain(*inputs))
            else:
                continue
            for user in node.users:
                heapq.heappush(pending, user)

    def is_inlined(self, node: Node) -> bool:
        """Of the other nodes, those are computed that cost no more to read that way."""
        if node in self.nodes or views.is_view(node):
            return True
        if not is_pointwise(node) or is_stored(node):
            return False
        leaves = self._leaves(node)
        is_worth_computing = name_of(node) == CONVERT or count_of(node) >= self._count
        return (
            is_worth_computing and len(leaves) == 1 and sum(map(bytes_of, leaves)) <= bytes_of(node)
        )

    def _leaves(self, node: Node) -> set[Node]:
        """The tensors of its own size from which pointwise nodes compute it."""
        leaves, seen, pending = set[Node](), set[Node](), list(node.all_input_nodes)
        while pending and len(seen) < _MOST_NODES:
            if (each := pending.pop()) in seen or count_of(each) < count_of(node):
                continue
            seen.add(each)
            if views.is_view(each) and is_plain_tensor(each.args[0]):
                pending.append(each.args[0])
            elif is_pointwise(each) and not is_stored(each):
                pending += each.all_input_nodes
            elif constant_of(each) is None:
                leaves.add(each)
        return leaves | set(pending)

    def translate(self, outputs: list[Output], tensors: Tensors) -> Translated:
        columns, segments = outputs[0].columns, (1, 1)
        while True:
            epilogue = _Epilogue(self, tensors, columns, *segments)
            known = len(tensors.nodes)
            try:
                results = tuple(map(epilogue.result, outputs))
                break
            except _Segmented as asked:
                segments = asked.args
                del tensors.nodes[known:]
        weights = tuple(_weight(stream, tensors) for stream in epilogue.streams)
        period, run = segments
        panel = Panel(columns, period, period // run, weights, epilogue.formula(), results)
        return Translated(panel, outputs, epilogue.streams, epilogue.loaded)

    def _as_output(self, node: Node) -> Translated | None:
        if not is_plain_tensor(node) or value_of(node).dtype not in (*FLOATS, torch.bool):
            return None
        columns = exact_quotient(math.prod(shape_of(node)), self.rows)
        is_whole = all(columns == shape_of(product)[1] for product in self.nodes[node])
        if columns is None or not (is_whole or self._may_narrow):
            return None
        rank = len(shape_of(node))
        earlier = [
            x for x in self.nodes if x < node and is_plain_tensor(x) and len(shape_of(x)) == rank
        ]
        # One that lies otherwise than in torch would be copied by a reshape, and would mislead what
        # reads it by its strides.
        if _reads_by_strides(node.graph) or any(
            name_of(x) in ("view", "reshape") for x in node.users
        ):
            earlier = []
        for order in dict.fromkeys(map(memory_order, [node, *earlier])):
            try:
                return self.translate([Output(node, order, columns)], Tensors())
            except NotUnderstood:
                continue
        return None

    def _gains(self, node: Node, pending: set[Node]) -> bool:
        """Whether it is better computed here than by whatever reads it."""
        is_alone = not any(self.nodes[other] & self.nodes[node] for other in pending)
        if views.is_view(node):
            # The graph's result must be dense, so a part of a padded product would be copied.
            is_returned = any(user.op == "output" for user in views.end_users(node))
            return name_of(node) == "slice" and is_returned and is_alone
        if is_stored(node):
            return True
        operands = filter(is_plain_tensor, node.all_input_nodes) if is_plain_tensor(node) else ()
        large = [each for each in operands if count_of(each) == count_of(node)]
        return is_alone and len(large) > 1

    def outputs(self) -> list[Translated]:
        """The nodes to store, each on its own. The others die, or stay in the graph after them."""
        pending = {x for x in self.nodes if any(user not in self.nodes for user in x.users)}
        found = []
        for node in reversed(self.nodes):
            if node not in pending:
                continue
            pending.remove(node)
            is_wanted = node in self.products or self._gains(node, pending)
            if is_wanted and (translated := self._as_output(node)):
                found.append(translated)
            elif node in self.products:
                raise NotUnderstood("its bias is no tensor that a formula can read")
            else:
                pending.update(each for each in node.all_input_nodes if each in self.nodes)
        return found[::-1]

    def panels(self) -> list[list[Output]]:
        """The outputs, grouped so that each column of a product is computed once."""
        groups: list[tuple[list[Output], set[_Stream]]] = []
        for each in self.outputs():
            outputs, streams = each.outputs, set(each.streams)
            for group in [group for group in groups if group[1] & streams]:
                groups.remove(group)
                outputs, streams = group[0] + outputs, group[1] | streams
            groups.append((outputs, streams))
        for a, b in itertools.combinations([x for _, streams in groups for x in streams], 2):
            is_apart = _span(a).is_within(0, b.start) or _span(b).is_within(0, a.start)
            if a.product == b.product and not is_apart:
                raise NotUnderstood("some columns would be computed twice")
        return [outputs for outputs, _ in groups]


def _reads_by_strides(graph: torch.fx.Graph) -> bool:
    targets = torch.ops.aten.as_strided.default, torch.ops.aten.as_strided_scatter.default
    return any(graph.find_nodes(op="call_function", target=target) for target in targets)
