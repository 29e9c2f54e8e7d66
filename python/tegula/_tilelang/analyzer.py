"""`tilelang.tools.Analyzer`: counts the work of a traced function's gemms and tile copies."""

import math
import re
from typing import Any, NamedTuple

from tegula._drivers import cuda_driver
from tegula._ir import core
from tegula._ir.program import PrimFunc
from tegula._mlir import ir


class AnalysisResult(NamedTuple):
    total_flops: int
    total_global_bytes: int
    #: The seconds that those bytes take at the GPU's bandwidth. Both are None without a GPU.
    estimated_time: float | None
    expected_bandwidth_GBps: float | None
    #: The driver does not know the tensor cores' peak, and TileLang gives None from Hopper on.
    expected_tflops: None = None


def _constant(value: ir.Value, user: Any) -> int:
    if getattr(value.owner, "name", None) != "arith.constant":
        problem = "the analyzer needs static grids and loop bounds; give the sizes as numbers"
        line = core.source_line(user.location)
        raise ValueError(line.annotate(problem) if line else problem)
    return value.owner.attributes["value"].value


def _executions(op: Any) -> int:
    """In a whole call. A branch counts as taken."""
    count = 1
    while (op := op.operation.parent) is not None:
        name = op.operation.name
        if name in ("tile.kernel", "scf.for"):
            bounds = [_constant(value, op) for value in list(op.operands)[:3]]
            count *= len(range(*bounds)) if name == "scf.for" else math.prod(bounds)
        elif name == "scf.while":
            raise ValueError("the analyzer cannot count the iterations of a `while` loop")
    return count


def _shape_and_bits(tile: ir.Value) -> tuple[list[int], int]:
    found = re.search(r"<((?:\d+x)*)[a-z]+(\d+)", str(tile.type))
    if found is None:
        raise ValueError("the analyzer needs static tiles; give the sizes as numbers")
    return [int(size) for size in found[1].split("x")[:-1]], int(found[2])


def _is_global(tile: ir.Value) -> bool:
    if getattr(tile.owner, "name", None) == "tile.slice":
        return _is_global(tile.owner.operands[0])
    return str(tile.type).startswith("memref") and "#tile." not in str(tile.type)


def _flops(op: Any) -> int:
    (a, _), (c, _) = _shape_and_bits(op.a), _shape_and_bits(op.c)
    # A has M * K elements, however it is transposed.
    return 2 * math.prod(a) * c[-1]


def _global_bytes(op: Any) -> int:
    if op.operation.name == "tile.im2col":
        # It reads a tile's worth of the image.
        shape, bits = _shape_and_bits(op.dest)
        return math.prod(shape) * bits // 8
    moved = [_shape_and_bits(tile) for tile in (op.source, op.dest) if _is_global(tile)]
    return sum(math.prod(shape) * bits // 8 for shape, bits in moved)


def _bytes_per_second() -> float | None:
    if cuda_driver.why_absent():
        return None
    kilohertz = cuda_driver.attribute("MEMORY_CLOCK_RATE", 0)
    return 2 * 1e3 * kilohertz * cuda_driver.attribute("GLOBAL_MEMORY_BUS_WIDTH", 0) / 8 or None


class Analyzer:
    @staticmethod
    def analysis(fn: PrimFunc, device: Any) -> AnalysisResult:
        """`device` is from `tilelang.carver.arch`. Only NVIDIA's GPUs give their bandwidth."""
        if not isinstance(fn, PrimFunc):
            raise TypeError(f"expected a traced function, as from get_tir, not {fn!r}")
        flops = moved = 0
        with core.new_context():
            module = ir.Module.parse(str(fn))
            for op in core.operations_in(module):
                if op.operation.name == "tile.gemm":
                    flops += _flops(op) * _executions(op)
                elif op.operation.name in ("tile.copy", "tile.im2col"):
                    moved += (count := _global_bytes(op)) and count * _executions(op)
        speed = _bytes_per_second() if device.platform == "CUDA" else None
        return AnalysisResult(flops, moved, speed and moved / speed, speed and speed / 1e9)
