"""The pass that joins a linear layer and the cross-entropy of its logits, in Dynamo's graph.

It runs before autograd has been traced, since the operation brings a gradient of its own.
"""

import inspect
import math
import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from tegula import ops
from tegula._inductor.choices import Chooser
from tegula._inductor.nodes import NotUnderstood, example, example_of
from tegula._inductor.translation import FLOATS
from tegula.ops import _linear_cross_entropy

#: These keep the order of the elements.
_RESHAPES = ("view", "reshape", "flatten", "contiguous")
_CONVERSIONS = ("float", "to")


def _name(node: Node) -> str:
    """Of a method of tensors, or of one of torch's functions."""
    if node.op == "call_method":
        return node.target
    name = getattr(node.target, "__name__", "")
    return name if node.op == "call_function" and node.target is getattr(torch, name, None) else ""


def _keeps_classes(node: Node) -> bool:
    """Whether its last dimension is surely that of its operand, which is a node."""
    source = node.args[0] if node.args else None
    if (
        not isinstance(source, Node)
        or not torch.is_tensor(example_of(source))
        or not example_of(node).dim()
    ):
        return False
    widths = example_of(node).shape[-1], example_of(source).shape[-1]
    return all(isinstance(width, int) for width in widths) and widths[0] == widths[1]


def _selects_rows(node: Node) -> bool:
    if node.target is not operator.getitem or not _keeps_classes(node):
        return False
    index = node.args[1] if isinstance(node.args[1], tuple) else node.args[1:]
    if not all(each is ... or isinstance(each, slice | int) for each in index):
        return False
    reaches_classes = ... in index or len(index) == example_of(node.args[0]).dim()
    return not reaches_classes or index[-1] in (..., slice(None))


def _layer_of(logits: Node) -> tuple[Node, list[Any]]:
    """The linear layer that gives the logits, and the indices that pick some of its rows."""
    node, indices, dtype = logits, list[Any](), example_of(logits).dtype
    while len(node.users) == 1:
        if node.target is functional.linear:
            return node, indices[::-1]
        is_widening = (
            _name(node) in _CONVERSIONS and example_of(node).dtype == dtype == torch.float32
        )
        if _selects_rows(node):
            indices.append(node.args[1])
        elif not (_name(node) in _RESHAPES or is_widening) or not _keeps_classes(node):
            raise NotUnderstood("its logits are not simply those of a linear layer")
        elif (
            example_of(node).device != example_of(node.args[0]).device
            or (indices and example_of(node).dim() != example_of(node.args[0]).dim())
            or (indices and _name(node) in ("view", "reshape", "flatten"))
        ):
            raise NotUnderstood("its logits are moved, or sliced after they are reshaped")
        elif not is_widening and example_of(node).dtype != example_of(node.args[0]).dtype:
            raise NotUnderstood("its logits are reinterpreted")
        node = node.args[0]
    raise NotUnderstood("its logits are used elsewhere too")


def _swaps_classes(node: Node) -> bool:
    """Whether it brings the classes of [batch, length, classes] to where torch wants them."""
    dims = [dim % 3 for dim in tree_leaves(node.args[1:]) if isinstance(dim, int)]
    swaps = {"transpose": ([1, 2], [2, 1]), "permute": ([0, 2, 1],)}
    return (
        example_of(node).dim() == 3 and len(node.users) == 1 and dims in swaps.get(_name(node), ())
    )


def _loss(
    x: torch.Tensor, weight: torch.Tensor, target: torch.Tensor, bias: Any, **options: Any
) -> torch.Tensor:
    dtype, rows = options.pop("dtype"), x.reshape(*target.shape, x.shape[-1])
    return ops.linear_cross_entropy(rows, weight, target, bias, **options).to(dtype)


def _join(node: Node, chooser: Chooser) -> None:
    bound = inspect.signature(functional.cross_entropy).bind(*node.args, **node.kwargs)
    options = dict(bound.arguments)
    logits, target = options.pop("input"), options.pop("target")
    if reason := chooser.refusal(example_of(logits)):
        raise NotUnderstood(reason)
    options = {name: x for name, x in options.items() if x is not None}
    if options.keys() - {"ignore_index", "reduction", "label_smoothing"} or any(
        isinstance(x, Node) for x in options.values()
    ):
        raise NotUnderstood("it has weights, or options that are no constants")
    if example_of(target).dtype != torch.int64:
        raise NotUnderstood("its target holds no class numbers")
    if example_of(logits).dim() != 2 and not _swaps_classes(logits):
        raise NotUnderstood("its logits are not simply those of a linear layer")
    layer, indices = _layer_of(logits if example_of(logits).dim() == 2 else logits.args[0])
    tensors = dict(zip(("input", "weight", "bias"), layer.args, strict=False)) | layer.kwargs
    dtype, values = (
        example_of(layer).dtype,
        [example_of(x) for x in (*tensors.values(), target) if x],
    )
    if (
        dtype not in FLOATS
        or example_of(tensors["weight"]).dim() != 2
        or any(type(x) is not torch._subclasses.FakeTensor for x in values)
    ):
        raise NotUnderstood("its layer is of no plain 16- or 32-bit tensors")
    sizes = [example(size) for size in example_of(logits).shape]
    if not chooser.is_forced:
        if None in sizes or math.prod(sizes) <= _linear_cross_entropy.MOST_LOGITS:
            raise NotUnderstood("its logits are few enough to hold")
        if options.get("reduction") == "none" and example_of(node).requires_grad:
            raise NotUnderstood("each row has a loss of its own, so the logits would be made twice")
    is_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    options |= {"dtype": example_of(node).dtype, "precision": "high" if is_tf32 else "highest"}

    def replace() -> None:
        graph = node.graph
        # The operands may be overwritten before the loss is taken. Inductor drops needless copies.
        with graph.inserting_before(layer):
            x, weight, bias = (
                tensors.get(name)
                and graph.call_method("clone", (graph.call_method("to", (tensors[name], dtype)),))
                for name in ("input", "weight", "bias")
            )
        with graph.inserting_before(node):
            for index in indices:
                x = graph.call_function(operator.getitem, (x, index))
            joined = graph.call_function(_loss, (x, weight, target, bias), options)
        joined.meta = dict(node.meta)
        node.replace_all_uses_with(joined)
        dead = node
        while dead is not layer:
            source = logits if dead is node else dead.args[0]
            graph.erase_node(dead)
            dead = source
        graph.erase_node(layer)

    chooser.take(
        node, f"cross-entropy of {sizes} with its layer", "it never holds all the logits", replace
    )


def join_losses(graph: Graph, chooser: Chooser) -> None:
    for node in graph.find_nodes(op="call_function", target=functional.cross_entropy):
        try:
            _join(node, chooser)
        except NotUnderstood as obstacle:
            chooser.leave(node, "cross-entropy", str(obstacle))
