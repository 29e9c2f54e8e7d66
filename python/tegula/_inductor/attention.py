"""The pass that replaces attention and its gradient, before they are put into two graphs."""

import functools
import math
import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from tegula._inductor import operators, views
from tegula._inductor.choices import Chooser, Contest, Traffic
from tegula._inductor.indices import Digit, Element, Index, broadcast, exact_quotient, plain
from tegula._inductor.nodes import (
    Editor,
    NotUnderstood,
    arguments_of,
    bytes_of,
    describe,
    erase_unused,
    example,
    is_plain_tensor,
    memory_order,
    name_of,
    shape_of,
    size_of,
    value_of,
)
from tegula._inductor.translation import CONVERT, FLOATS, constant_of
from tegula.ops import _attention_backward, _attention_forward
from tegula.ops._attention_calls import WIDEST, Options
from tegula.ops._launch import chip_of

_KERNELS = ("cudnn_attention", "efficient_attention", "flash_attention", "flash_attention_for_cpu")
_FORWARD = frozenset(f"_scaled_dot_product_{kernel}" for kernel in _KERNELS)
_aten = torch.ops.aten


def _items(node: Node) -> dict[int, Node]:
    items = {user.args[1]: user for user in node.users if user.target is operator.getitem}
    if len(items) != len(node.users):
        raise NotUnderstood("its results are used in an unusual way")
    return {position: item for position, item in items.items() if item.users}


def _unexpanded(node: Node) -> Node:
    """The earliest node from which broadcasting alone gives this one."""
    element = views.whole(node)

    def is_broadcast(source: Node, at: Element) -> bool:
        shape = shape_of(source)
        is_whole = all(index.highest + 1 == size for index, size in zip(at, shape, strict=True))
        return is_whole and len(at) <= len(element) and at == broadcast(element, shape)

    sources = [source for source, at in views.sources_of(node, element) if is_broadcast(source, at)]
    return sources[-1] if sources else node


def _mask_of(bias: Node) -> Node:
    """The bools from which torch made a bias, or else the bias."""
    bias = _unexpanded(bias)
    choice = bias.args[0] if name_of(bias) == CONVERT else bias
    if name_of(choice) != "where":
        return bias
    condition, shown, hidden = choice.args
    # For cuDNN, torch may hide a score with the lowest float16.
    origin = (choice.meta.get("source_fn_stack") or [(None, None)])[-1][1]
    is_by_torch = origin is torch.nn.functional.scaled_dot_product_attention
    is_hiding = constant_of(shown) == 0 and (constant_of(hidden) == -math.inf or is_by_torch)
    return _unexpanded(condition) if is_hiding else bias


class _Repeated(NamedTuple):
    """Keys or values whose heads are each repeated, and then perhaps converted."""

    source: Node
    conversion: Node | None


def _repeated(node: Node) -> _Repeated | None:
    conversion = node if name_of(node) == CONVERT else None
    node = node.args[0] if conversion else node
    element, heads = views.whole(node), shape_of(node)[1]
    for source, at in views.sources_of(node, element):
        shape = shape_of(source)
        group = exact_quotient(heads, shape[1]) if len(shape) == 4 else None
        if isinstance(group, int) and group > 1:
            head = Index.of([(Digit(1, group, shape[1]), 1)])
            is_whole = (shape[0], *shape[2:]) == (shape_of(node)[0], *shape_of(node)[2:])
            if is_whole and at == (element[0], head, *element[2:]):
                return _Repeated(source, conversion)
    return None


def _only_user(node: Node, *names: str) -> Node | None:
    users = list(node.users)
    return users[0] if len(users) == 1 and name_of(users[0]) in names else None


def _sum_over_repeats(gradient: Node, heads: Any) -> Node | None:
    """The node that adds up the gradients of each head's repeats, if nothing else needs those."""
    batch, all_heads, *rest = shape_of(gradient)
    grouped = _only_user(_only_user(gradient, CONVERT) or gradient, "view", "reshape")
    total = grouped and _only_user(grouped, "sum")
    if not total or shape_of(grouped) != (batch, heads, exact_quotient(all_heads, heads), *rest):
        return None
    arguments = arguments_of(total)
    is_plain = list(arguments.get("dim") or ()) == [2] and arguments["keepdim"]
    return total if is_plain and value_of(total).is_contiguous() else None


def _order_of(node: Node | None) -> str:
    """That in which torch's kernel lays out a result, which later views rely on."""
    if node is None:
        return "0123"
    order, value = [dim for dim in memory_order(node) if dim != 3] + [3], value_of(node)
    shape, strides = shape_of(node), tuple(map(size_of, value.stride()))
    for position, dim in enumerate(order):
        dense = plain(math.prod(shape[n] for n in order[position + 1 :]))
        if shape[dim] != 1 and strides[dim] != dense:
            raise NotUnderstood("torch's kernel pads its results")
    return "".join(map(str, order))


class _Attention:
    def __init__(self, node: Node) -> None:
        self._node, arguments = node, arguments_of(node)
        self._operands = [arguments[name] for name in ("query", "key", "value")]
        q, k, v = self._operands
        self._bias = arguments.get("attn_bias", arguments.get("attn_mask"))
        self._causal, self._scale = arguments["is_causal"], arguments["scale"]
        if not all(map(is_plain_tensor, self._operands)) or value_of(q).dtype not in FLOATS:
            raise NotUnderstood("it is of no 16- or 32-bit floats, or its sizes depend on data")
        if arguments["dropout_p"] != 0:
            raise NotUnderstood("it has dropout")
        if not all(
            isinstance(n, int) for n in (*shape_of(q)[1::2], *shape_of(k)[1::2], shape_of(v)[3])
        ):
            raise NotUnderstood("its heads or their width are dynamic")
        if max(shape_of(q)[3], shape_of(v)[3]) > WIDEST or shape_of(k)[1] != shape_of(v)[1]:
            raise NotUnderstood("its heads are too wide, or those of its keys and values differ")
        if len({example(value_of(x).shape[0]) for x in self._operands}) > 1:
            raise NotUnderstood("its batch is broadcast")
        if self._causal and shape_of(q)[2] != shape_of(k)[2]:
            raise NotUnderstood("it is causal, with unequal lengths")
        if self._scale is not None and not (
            isinstance(self._scale, float) and 1e-37 < self._scale < 1e37
        ):
            raise NotUnderstood("its scale is no positive constant")
        items = _items(node)
        self._out = items.pop(0, None)
        others = {user for item in items.values() for user in item.users}
        if (
            self._out is None
            or len(others) > 1
            or any(name_of(x) != f"{name_of(node)}_backward" for x in others)
        ):
            raise NotUnderstood("more of its results are used than the first")
        self._backward = next(iter(others), None)
        self._gradients = _items(self._backward) if self._backward else {}
        if 3 in self._gradients:
            raise NotUnderstood("its mask needs a gradient")
        self._mask = self._bias and _mask_of(self._bias)
        self._repeats = self._find_repeats()
        self._order = _order_of(self._out)
        self._orders = [
            "0123" if self._repeats and n else _order_of(self._gradients.get(n)) for n in range(3)
        ]

    def _find_repeats(self) -> list[_Repeated]:
        found = [each for each in map(_repeated, self._operands[1:]) if each]
        if len(found) < 2 or len({shape_of(each.source)[1] for each in found}) > 1:
            return []
        heads = shape_of(found[0].source)[1]
        gradients = [self._gradients[n] for n in (1, 2) if n in self._gradients]
        return found if all(_sum_over_repeats(each, heads) for each in gradients) else []

    def __str__(self) -> str:
        keys = self._repeats[0].source if self._repeats else self._operands[1]
        parts = [f"attention of {describe(self._operands[0])} to {describe(keys)}"]
        parts += ["causal"] * self._causal + (
            [f"masked by {describe(self._mask)}"] if self._mask else []
        )
        return ", ".join(parts + ["with its gradient"] * bool(self._backward))

    def _tiles(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> list[Any]:
        """Those for which the mask is surveyed in each pass, or None."""
        if self._mask is None:
            return [None, None]
        call = Options(self._causal, mask=value_of(self._mask)).call("attention", q, k, v)
        tiles = [
            x.tiling(chip_of(q), call.problem)[:2]
            for x in (_attention_forward, _attention_backward)
        ]
        rows = size_of(q.shape[2]) * call.problem.group
        is_few = not self._backward and isinstance(rows, int) and rows <= operators.FEW_QUERIES
        return [None, None] if is_few else tiles

    def contest(self) -> Contest:
        node, backward, options = self._node, self._backward, (self._causal, self._scale)
        own = (
            [self._operands[0], *(x.source for x in self._repeats or ())]
            if self._repeats
            else self._operands
        )
        masks = [self._bias, self._mask] if self._mask else []
        inputs = list(dict.fromkeys([*self._operands, *own, *masks]))
        tiles = self._tiles(*(value_of(x).to(value_of(own[0]).dtype) for x in own))
        prepared: list[Any] = []

        def ours(*tensors: torch.Tensor) -> Any:
            if not prepared:
                # The layers of a model share the surveys of their mask.
                given = dict(zip(inputs, tensors, strict=True))
                q, k, v = (given[x].to(tensors[0].dtype) for x in own)
                mask, lengths = given.get(self._mask), (q.shape[2], k.shape[2])
                for tile in tiles:
                    records = tile and operators.survey_mask(mask, *lengths, *tile)
                    prepared.append((q, k, v, mask, records, *options))
            if not backward:
                return operators.sdpa_inference(*prepared[0], self._order)
            out, summary = operators.sdpa(*prepared[0], self._order)
            return operators.sdpa_gradients(*prepared[1], out, out, summary, " ".join(self._orders))

        def theirs(*tensors: torch.Tensor) -> Any:
            given = dict(zip(inputs, tensors, strict=True))

            def call(of: Node) -> Any:
                args, kwargs = torch.fx.map_arg((of.args, of.kwargs), value)
                return of.target(*args, **kwargs)

            def value(of: Node) -> Any:
                if of.target is operator.getitem and of.args[0] is node:
                    return results[of.args[1]]
                if isinstance(value_of(of), torch.SymInt):
                    return example(value_of(of))
                # What is left is the gradient of the result, or a view of an operand.
                if of in given:
                    return given[of]
                return results[0] if backward and of is backward.args[0] else call(of)

            results = call(node)
            return call(backward) if backward else results

        copies = sum(map(bytes_of, self._operands[1:])) if self._repeats else 0
        passes = 2 if backward else 1
        key = name_of(node), str(self), self._scale, self._order, *self._orders
        return Contest(
            key, inputs, ours, theirs, Traffic(2 * passes * bool(copies), passes * copies)
        )

    def replace(self, surveys: dict[Any, Node]) -> None:
        editor, operands = Editor(self._node), list(self._operands)
        dtype = value_of(operands[0]).dtype
        for n, (source, conversion) in enumerate(self._repeats, 1):
            convert = torch.ops.prims.convert_element_type.default
            operands[n] = (
                editor.call(convert, source, dtype, like=conversion) if conversion else source
            )
        lengths = [shape_of(x)[2] for x in operands[:2]]

        def arguments(editor: Editor, tile: Any, place: Node) -> tuple[Any, ...]:
            key = self._mask, *lengths, tile, place is self._node
            if tile and key not in surveys:
                sizes = [editor.size(length) for length in lengths]
                surveys[key] = editor.call(operators.survey_mask, self._mask, *sizes, *tile)
            return *operands, self._mask, surveys.get(key), self._causal, self._scale

        tiles = self._tiles(*map(value_of, operands))
        forward = arguments(editor, tiles[0], self._node)
        replaced = [self._out]
        if not self._backward:
            out = editor.call(operators.sdpa_inference, *forward, self._order)
        else:
            out, summary = editor.items(editor.call(operators.sdpa, *forward, self._order))
            editor, d_out = Editor(self._backward), self._backward.args[0]
            backward = *arguments(editor, tiles[1], self._backward), d_out, out, summary
            call = editor.call(operators.sdpa_gradients, *backward, " ".join(self._orders))
            for n, gradient in enumerate(editor.items(call)):
                if old := self._gradients.get(n):
                    if self._repeats and n:
                        old = _sum_over_repeats(old, shape_of(gradient)[1])
                        assert old is not None
                        gradient = editor.call(_aten.unsqueeze.default, gradient, 2)
                    if value_of(old).dtype != dtype:
                        convert = torch.ops.prims.convert_element_type.default
                        gradient = editor.call(convert, gradient, value_of(old).dtype)
                    old.replace_all_uses_with(gradient)
                    replaced.append(old)
        self._out.replace_all_uses_with(out)
        erase_unused(replaced)
        # torch's kernels count as random, and so as impure.
        for node in filter(None, (self._backward, self._node)):
            if not node._erased:
                erase_unused(list(node.users))
            if not node._erased:
                inputs = node.all_input_nodes
                node.graph.erase_node(node)
                erase_unused(inputs)


def replace_attention(graph: Graph, chooser: Chooser) -> None:
    surveys: dict[Any, Node] = {}
    for node in [each for each in graph.nodes if name_of(each) in _FORWARD]:
        try:
            if reason := chooser.refusal(value_of(node.args[0])):
                raise NotUnderstood(reason)
            attention = _Attention(node)
        except NotUnderstood as obstacle:
            chooser.leave(node, "attention", str(obstacle))
        else:
            replace = functools.partial(attention.replace, surveys)
            chooser.offer(node, str(attention), attention.contest, replace)
