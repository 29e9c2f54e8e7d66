"""Translates the nodes that lead to an element into the steps of a formula."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from tegula._inductor import pointwise, views
from tegula._inductor.indices import Element, Index, Size, broadcast
from tegula._inductor.nodes import (
    NotUnderstood,
    arguments_of,
    is_plain_tensor,
    name_of,
    shape_of,
    value_of,
)
from tegula._inductor.recipes import COLUMN, Formula, Step, Term, Window

FLOATS = (torch.float16, torch.bfloat16, torch.float32)
_LOADABLE = (*FLOATS, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
CONVERT = "convert_element_type"
#: In its `meta`, this marks a conversion that only gives a float32 result the dtype of the graph.
NOMINAL = "tegula_nominal"
_POWERS = (1, 2, 3, -1)
_REDUCTIONS = ("sum", "mean", "amax", "var_mean")


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _is_operand(value: Any, device: torch.device) -> bool:
    if not isinstance(value, Node):
        return isinstance(value, int | float)
    return is_plain_tensor(value) and value_of(value).device == device


def is_pointwise(node: Node) -> bool:
    """Whether it is one that a formula can hold."""
    name = name_of(node)
    if name not in (*pointwise.FUNCTIONS, CONVERT, "pow") or not is_plain_tensor(node):
        return False
    result, operands = value_of(node), node.args[:1] if name == CONVERT else node.args
    if node.kwargs.keys() - {"alpha"} or not all(
        _is_operand(each, result.device) for each in (*operands, *node.kwargs.values())
    ):
        return False
    dtypes = {value_of(each).dtype for each in node.all_input_nodes}
    if name == CONVERT:
        return result.dtype in (*FLOATS, torch.bool) and dtypes <= set(_LOADABLE)
    if name in pointwise.LOGIC:
        return dtypes == {torch.bool}
    if name in pointwise.COMPARISONS:
        return len(dtypes) == 1 and dtypes <= set(FLOATS)
    is_simple = name != "pow" or (isinstance(node.args[0], Node) and node.args[1] in _POWERS)
    return is_simple and result.dtype in FLOATS and dtypes <= {*FLOATS, torch.bool}


def reduction_of(node: Node) -> Node | None:
    """The reduction of a last dimension, which it keeps, of which the node is a result."""
    reduction = node.args[0] if node.target is operator.getitem else node
    if name_of(reduction) not in _REDUCTIONS or not is_plain_tensor(source := reduction.args[0]):
        return None
    arguments, rank = arguments_of(reduction), len(shape_of(source))
    is_last = list(arguments.get("dim") or ()) in ([-1], [rank - 1])
    is_float = value_of(source).dtype in FLOATS and arguments.get("dtype") is None
    is_static = rank > 0 and isinstance(shape_of(source)[-1], int)
    return reduction if is_last and is_float and is_static and arguments["keepdim"] else None


def constant_of(node: Node) -> float | None:
    """What a tensor is full of."""
    if name_of(node) not in ("full", "scalar_tensor") or value_of(node).dtype not in _LOADABLE:
        return None
    value = node.args[-1]
    if not isinstance(value, int | float):
        return None
    with torch.utils._python_dispatch._disable_current_modes():
        return float(torch.tensor(value, dtype=torch.float64).to(value_of(node).dtype))


class Tensors:
    """The nodes that become the operator's tensors."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def window(self, node: Node, element: Element) -> Window:
        if not is_plain_tensor(node) or value_of(node).dtype not in _LOADABLE:
            raise NotUnderstood(f"'{node.name}' is no tensor that a formula can read")
        if node not in self.nodes:
            self.nodes.append(node)
        terms = [
            Term(*digit, dim, factor)
            for dim, index in enumerate(element)
            for digit, factor in index.terms
        ]
        origin = tuple(index.offset for index in element)
        return Window(self.nodes.index(node), origin, tuple(sorted(terms, key=str)))


class Translator:
    """`is_inlined` says which nodes to compute, and the others are loaded.

    `row` is the index along the axis of the columns, if reductions over it are allowed.
    """

    def __init__(
        self, tensors: Tensors, is_inlined: Callable[[Node], bool], row: Index | None = None
    ) -> None:
        self._tensors, self._is_inlined, self._row = tensors, is_inlined, row
        self._steps: dict[tuple[Step, str], int] = {}
        self._windows: dict[Window, int] = {}
        self._known: dict[tuple[Node, Element], int] = {}
        #: The nodes that were computed, and those that were loaded.
        self.inlined: set[Node] = set()
        self.loaded: set[Node] = set()

    def formula(self) -> Formula:
        return Formula(tuple(self._windows), tuple(step for step, _ in self._steps))

    def add(self, name: str, dtype: torch.dtype, *operands: int, detail: Any = None) -> int:
        # The text tells zero from minus zero.
        key = Step(name, dtype_name(dtype), operands, detail), repr(detail)
        return self._steps.setdefault(key, len(self._steps))

    def value(self, node: Node, element: Element) -> int:
        if (node, element) not in self._known:
            self._known[node, element] = self.translate(node, element)
        return self._known[node, element]

    def translate(self, node: Node, element: Element) -> int:
        dtype = value_of(node).dtype
        if (constant := constant_of(node)) is not None:
            kind = torch.bool if dtype == torch.bool else torch.float32
            return self.add("constant", kind, detail=constant)
        if NOMINAL in node.meta:
            return self.value(node.args[0], element)
        if self._is_inlined(node):
            step = None
            if source := views.source_of(node, element):
                step = self.value(*source)
            elif is_pointwise(node):
                step = self._pointwise(node, element)
            elif self._row is not None and (reduction := reduction_of(node)):
                step = self._reduction(node, reduction, element)
            if step is not None:
                self.inlined.add(node)
                return step
        return self.load(node, element)

    def load(self, node: Node, element: Element) -> int:
        self.loaded.add(node)
        window = self._windows.setdefault(self._tensors.window(node, element), len(self._windows))
        return self.add("load", value_of(node).dtype, detail=window)

    def _operand(self, operand: Any, element: Element) -> int:
        if isinstance(operand, Node):
            return self.value(operand, broadcast(element, shape_of(operand)))
        return self.add("constant", torch.float32, detail=float(operand))

    def _pointwise(self, node: Node, element: Element) -> int:
        name, dtype = name_of(node), value_of(node).dtype
        if name == CONVERT:
            # A widening is the rounding that a 16-bit result may go without.
            step = self._operand(node.args[0], element)
            is_widening = dtype == torch.float32 and value_of(node.args[0]).dtype in FLOATS
            return step if is_widening else self.add("convert", dtype, step)
        operands = [self._operand(each, element) for each in node.args]
        if name == "pow":
            power, base = int(node.args[1]), operands[0]
            step = base
            for _ in range(power - 1):
                step = self.add("mul", dtype, step, base)
            return self.add("reciprocal", dtype, base) if power < 0 else step
        if name in pointwise.COMPARISONS:
            kind = value_of(node.all_input_nodes[0]).dtype
            operands = [self.add("convert", kind, each) for each in operands]
        elif name in pointwise.ARITHMETIC:
            for position, each in enumerate(node.args):
                is_bool = isinstance(each, Node) and value_of(each).dtype == torch.bool
                if is_bool and (name, position) != ("where", 0):
                    operands[position] = self.add("convert", torch.float32, operands[position])
        if "alpha" in node.kwargs:
            alpha = self._operand(node.kwargs["alpha"], element)
            operands[1] = self.add("mul", dtype, operands[1], alpha)
        return self.add(name, dtype, *operands)

    def _reduction(self, node: Node, reduction: Node, element: Element) -> int | None:
        assert self._row is not None
        name, source, wide = name_of(reduction), reduction.args[0], torch.float32
        length: Size = shape_of(source)[-1]
        follows_column = any(digit.axis == COLUMN for index in element for digit, _ in index.terms)
        if follows_column or Index.along(COLUMN, length) != self._row:
            return None
        value = self.value(source, (*element[:-1], self._row))
        if name in ("sum", "amax"):
            return self.add(name, wide, value)

        def average(terms: int, count: float) -> int:
            return self.add("div", wide, self.add("sum", wide, terms), self._operand(count, ()))

        mean = average(value, length)
        if name == "mean" or node.args[1] == 1:
            return mean
        arguments = arguments_of(reduction)
        correction = arguments.get("correction", arguments.get("unbiased"))
        deviation = self.add("sub", wide, value, mean)
        squares = self.add("mul", wide, deviation, deviation)
        return average(squares, max(0, length - (1 if correction is None else correction)))


def segments_for(node: Node, element: Element) -> tuple[int, int] | None:
    """The period and the run of the segments in which a concatenation has one operand for each."""
    dim, pieces = views.pieces_of(node)
    terms = [(digit, factor) for digit, factor in element[dim].terms]
    if len(terms) != 1:
        return None
    ((digit, factor),), offset = terms, element[dim].offset
    ends = [end - offset for _, _, end in pieces]
    if digit[:2] != (COLUMN, 1) or factor != 1:
        return None
    if not all(isinstance(each, int) for each in (digit.size, *ends)):
        return None
    return digit.size, math.gcd(digit.size, *ends)
