"""Follows an element back through the operators that only move or repeat elements."""

import operator
from collections.abc import Iterator

from torch.fx import Node

from tegula._inductor.indices import (
    Element,
    Index,
    Size,
    broadcast,
    is_at_most,
    plain,
    reshaped,
)
from tegula._inductor.nodes import arguments_of, is_plain_tensor, name_of, shape_of, size_of

_RESHAPES = frozenset(("view", "reshape", "_unsafe_view", "squeeze", "unsqueeze", "alias"))
_SPLITS = frozenset(("split", "split_with_sizes"))
#: These need no memory of their own.
_VIEWS = _RESHAPES | {"permute", "expand", "slice", "select"} | _SPLITS
_COPIES = frozenset(("clone", "cat", "constant_pad_nd"))


def _is_part(node: Node) -> bool:
    return node.target is operator.getitem and name_of(node.args[0]) in _SPLITS


def is_view(node: Node) -> bool:
    return _is_part(node) or (name_of(node) in _VIEWS and node.target._overloadname != "dtype")


def moves_elements(node: Node) -> bool:
    return is_view(node) or name_of(node) in _COPIES


def _replaced(element: Element, dim: int, index: Index) -> Element:
    return (*element[:dim], index, *element[dim + 1 :])


def _from_start(position: Size, size: Size) -> Size | None:
    if is_at_most(0, position):
        return position
    return (
        plain(size + position) if is_at_most(position, -1) and is_at_most(-position, size) else None
    )


def pieces_of(node: Node) -> tuple[int, list[tuple[Node, Size, Size]]]:
    """The dimension of a concatenation, and where each operand starts and ends along it."""
    arguments, rank = arguments_of(node), len(shape_of(node))
    dim, start, pieces = arguments["dim"] % rank, 0, []
    for piece in arguments["tensors"]:
        if len(shape := shape_of(piece)) == rank:
            pieces.append((piece, start, start := plain(start + shape[dim])))
    return dim, pieces


def source_of(node: Node, element: Element) -> tuple[Node, Element] | None:
    """The operand that has that element, and its index there. None if that is not one for all."""
    found = _source_of(node, element) if moves_elements(node) and is_plain_tensor(node) else None
    return found if found and is_plain_tensor(found[0]) else None


def _source_of(node: Node, element: Element) -> tuple[Node, Element] | None:
    if _is_part(node):
        split, number = node.args
        dim = arguments_of(split)["dim"] % len(element)
        start = sum(size_of(part.shape[dim]) for part in split.meta["val"][:number])
        return split.args[0], _replaced(element, dim, element[dim].scaled(1, start))
    name, arguments = name_of(node), arguments_of(node)
    if name == "cat":
        dim, pieces = pieces_of(node)
        for piece, start, end in pieces:
            if element[dim].is_within(start, end):
                is_same = piece.meta["val"].dtype == node.meta["val"].dtype
                moved = _replaced(element, dim, element[dim].scaled(1, -start))
                return (piece, moved) if is_same else None
        return None
    source = node.args[0]
    shape = shape_of(source)
    found: Element | None = element
    if name in _RESHAPES:
        found = reshaped(element, shape_of(node), shape)
    elif name == "permute":
        dims = [dim % len(shape) for dim in arguments["dims"]]
        found = tuple(element[dims.index(dim)] for dim in range(len(shape)))
    elif name == "expand":
        found = broadcast(element, shape)
    elif name == "constant_pad_nd":
        found = _unpadded(element, shape, [size_of(each) for each in arguments["pad"]])
    elif name in ("slice", "select"):
        dim = arguments["dim"] % len(shape)
        position = arguments["index" if name == "select" else "start"]
        start = _from_start(size_of(position or 0), shape[dim])
        if start is None:
            return None
        if name == "select":
            found = (*element[:dim], Index(offset=start), *element[dim:])
        else:
            found = _replaced(element, dim, element[dim].scaled(size_of(arguments["step"]), start))
    return None if found is None else (source, found)


def _unpadded(element: Element, shape: tuple[Size, ...], pad: list[Size]) -> Element | None:
    for dim, before in zip(reversed(range(len(shape))), pad[::2], strict=False):
        element = _replaced(element, dim, element[dim].scaled(1, -before))
        if not element[dim].is_within(0, shape[dim]):
            return None
    return element


def sources_of(node: Node, element: Element) -> Iterator[tuple[Node, Element]]:
    """The node itself, and then each earlier one that has the element."""
    found: tuple[Node, Element] | None = node, element
    while found:
        yield found
        found = source_of(*found)


def whole(node: Node) -> Element:
    """Any element: each dimension is an axis of its own."""
    return tuple(Index.along(dim, size) for dim, size in enumerate(shape_of(node)))


def end_users(node: Node) -> Iterator[Node]:
    """Those that use it or its views, and are no views themselves."""
    for user in node.users:
        yield from end_users(user) if is_view(user) else [user]
