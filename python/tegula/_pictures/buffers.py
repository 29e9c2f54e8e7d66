"""Reads the on-chip buffers out of the IR, and works out where their elements lie."""

import math
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tegula._errors import SourceLine
from tegula._ir.core import operations_in, source_line
from tegula._mlir import ir

Ints = NDArray[np.int64]

_DIGIT = re.compile(r"(?:d(\d+)|copies)\((\d+)(?:, (\d+))?\)")
_LINE_BYTES, _CHUNK_BYTES = 128, 16


class Allocation(NamedTuple):
    name: str
    #: As the IR prints it, with its layout.
    type: str
    shape: tuple[int, ...]
    element: str
    element_bytes: int
    #: In shared memory.
    offset: int
    slots: int
    #: The lines that use it.
    lines: frozenset[SourceLine | None]

    @property
    def is_fragment(self) -> bool:
        return self.type.startswith("!tile.fragment")

    @property
    def swizzle(self) -> int:
        found = re.search(r"swizzle = (\d+)", self.type)
        return int(found[1]) if found else 0

    def contributions(self, part: str) -> Ints:
        """What each of a fragment's "registers" or "threads" adds to the coordinates."""
        digits = re.search(rf"{part} = \[(.*?)\]", self.type)
        table = np.zeros((1, len(self.shape)), np.int64)
        for dim, radix, stride in _DIGIT.findall(digits[1] if digits else ""):
            step = np.zeros(len(self.shape), np.int64)
            if dim:
                step[int(dim)] = int(stride)
            table = np.concatenate([table + value * step for value in range(int(radix))])
        return table

    def byte_offsets(self) -> Ints:
        """Of each element of a shared buffer, from its start."""
        size, width = self.element_bytes, self.swizzle
        plain = np.arange(math.prod(self.shape)).reshape(self.shape) * size
        if not width:
            return plain
        rows, columns = self.shape[-2:]
        row, column = np.indices((rows, columns))
        atom, byte = np.divmod(column * size, width)
        twist = row * width // _LINE_BYTES % (width // _CHUNK_BYTES) * _CHUNK_BYTES
        return plain[..., :1, :1] + (atom * rows + row) * width + (byte ^ twist)


def _allocation(op: Any) -> Allocation:
    attributes, result = op.attributes, op.results[0]
    kind = ir.ShapedType(result.type)
    return Allocation(
        attributes["name"].value,
        str(result.type),
        tuple(kind.shape),
        str(kind.element_type),
        -(-kind.element_type.width // 8),
        attributes["offset"].value if "offset" in attributes else 0,
        op.operands[0].owner.attributes["depth"].value if len(op.operands) else 1,
        frozenset(source_line(use.owner.location) for use in result.uses),
    )


def allocations_in(module: ir.Module) -> list[Allocation]:
    """The fragments and shared buffers. Those that differ only in their place count as one."""
    found: dict[tuple[str, str], Allocation] = {}
    for op in operations_in(module):
        if op.operation.name != "tile.alloc":
            continue
        if re.search("tile.(fragment|shared)", str(op.results[0].type)):
            each = _allocation(op)
            first = found.setdefault((each.name, each.type), each)
            found[each.name, each.type] = first._replace(lines=first.lines | each.lines)
    return list(found.values())
