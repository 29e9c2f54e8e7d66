"""Questions about the nodes of an FX graph of ATen's operators, and ways to add some."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from tegula._inductor.indices import Size, plain
from tegula.ops._operation import named_arguments


class NotUnderstood(Exception):
    """Says why something is left to Inductor."""


def value_of(node: Node) -> Any:
    """A fake tensor, a symbolic number, or a sequence of them."""
    return node.meta.get("val")


def example_of(node: Node) -> Any:
    """The same in Dynamo's graph, which comes before the graphs of ATen's operators."""
    return node.meta.get("example_value")


def name_of(node: Node) -> str:
    """Such as "add", for every overload of that operator of ATen or of its primitives."""
    is_known = isinstance(node.target, torch._ops.OpOverload)
    return node.target._opname if is_known and node.target.namespace in ("aten", "prims") else ""


def arguments_of(node: Node) -> dict[str, Any]:
    """By their names in the operator's schema, with its defaults."""
    return named_arguments(node.target, node.args) | dict(node.kwargs)


def size_of(size: Any) -> Size:
    """Of an int, a symbolic one, or a node that gives one."""
    size = value_of(size) if isinstance(size, Node) else size
    return plain(size.node.expr) if isinstance(size, torch.SymInt) else size


def shape_of(node: Node) -> tuple[Size, ...]:
    return tuple(map(size_of, value_of(node).shape))


def example(size: int | torch.SymInt) -> int:
    """What it is in the call that is being compiled. Asking adds no guard."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def count_of(node: Node) -> int:
    return math.prod(map(example, value_of(node).shape))


def bytes_of(node: Node) -> int:
    return count_of(node) * value_of(node).dtype.itemsize


def is_plain_tensor(node: Node) -> bool:
    """One that has elements, and whose sizes do not depend on data.

    Nor may a symbolic size be one in this call, since that hides whether it is broadcast.
    """
    value = value_of(node)
    return (
        isinstance(value, torch.Tensor)
        and value.layout == torch.strided
        and not has_free_unbacked_symbols(value)
        and all(example(size) > (not isinstance(size_of(size), int)) for size in value.shape)
    )


def memory_order(node: Node) -> tuple[int, ...]:
    """Its dimensions, from the outermost to the innermost."""
    value = value_of(node)
    return tuple(sorted(range(value.dim()), key=lambda dim: -example(value.stride(dim))))


def describe(node: Node) -> str:
    value = value_of(node)
    return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"


class Editor:
    """Adds nodes before one that is to be replaced, and gives them its origin and its tags."""

    def __init__(self, place: Node) -> None:
        self._place, self._graph = place, place.graph
        self._sizes: dict[Size, Node] = {}

    def call(self, target: Callable[..., Any], *args: Any, like: Node | None = None) -> Node:
        """`like` is the node whose tags it gets, such as that for checkpointing."""
        with self._graph.inserting_before(self._place):
            node = self._graph.call_function(target, args)
        stale = ("val", "tensor_meta", "eager_input_vals", "unbacked_bindings")
        node.meta = {key: x for key, x in (like or self._place).meta.items() if key not in stale}
        values = torch.fx.map_arg(args, value_of)
        with _fake_mode(self._graph), torch._C._DisableAutocast():
            node.meta["val"] = target(*values)
        return node

    def items(self, node: Node) -> list[Node]:
        return [self.call(operator.getitem, node, n) for n in range(len(value_of(node)))]

    def size(self, size: Size) -> Node | int:
        """Computes it from the graph's inputs."""
        if isinstance(size, int) or size.is_Integer:
            return int(size)
        if size not in self._sizes:
            self._sizes[size] = self._computed(size)
        return self._sizes[size]

    def _computed(self, size: Size) -> Node:
        inputs = [node for node in self._graph.find_nodes(op="placeholder") if node < self._place]
        for node in inputs:
            if isinstance(value_of(node), torch.SymInt) and size_of(node) == size:
                return node
        for node in inputs:
            if isinstance(value_of(node), torch.Tensor) and size in shape_of(node):
                return self.call(torch.ops.aten.sym_size.int, node, shape_of(node).index(size))
        parts, combine = size.args, _ARITHMETIC.get(type(size).__name__)
        if isinstance(size, sympy.Pow) and size.exp.is_Integer and size.exp > 0:
            parts, combine = [size.base] * int(size.exp), operator.mul
        if combine is None or any(x.is_Number and not x.is_Integer for x in parts):
            raise NotUnderstood(f"the size {size} cannot be had from the graph's inputs")
        return functools.reduce(functools.partial(self.call, combine), map(self.size, parts))


_ARITHMETIC = {"Add": operator.add, "Mul": operator.mul, "FloorDiv": operator.floordiv}


def _fake_mode(graph: Graph) -> Any:
    values = map(value_of, graph.nodes)
    return next(value.fake_mode for value in values if isinstance(value, torch.Tensor))


def take_sizes_from_inputs(graph: Graph) -> None:
    """A tensor whose size is asked would seem to be needed."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sym_size.int):
        if node.args[0].op != "placeholder":
            with contextlib.suppress(NotUnderstood):
                size = Editor(node).size(size_of(node))
                if isinstance(size, Node):
                    node.replace_all_uses_with(size)
                    graph.erase_node(node)


def erase_unused(nodes: Iterable[Node]) -> None:
    """Those of them that nothing uses, and then whatever was computed only for those."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node.op == "call_function" and not (node._erased or node.users or node.is_impure()):
            pending += node.all_input_nodes
            node.graph.erase_node(node)
