"""AMD's matrix cores, for the instructions that compute one square block."""

import functools

import numpy as np

from tegula._simulator.faults import Fault, unsupported
from tegula._simulator.instructions.operands import FORMATS, Matrix, accumulate, numbers, product_of
from tegula._simulator.instructions.table import OPS, Op
from tegula._simulator.lanes import WAVE, Array
from tegula._simulator.machine import Group, Step
from tegula._simulator.values import UNSIGNED, Value, as_bytes, mark, split

#: How a name ends, the formats of A and B, K where M and N are 16, and the feature that brings it.
#: Where M and N are 32, K is half of that. xf32 came and went with the FNUZ formats, and fp8 came
#: with the deeper instruction for int8.
_FAMILIES: list[tuple[str, str, str, int, str]] = [
    ("f32", "f32", "f32", 4, "mfma"),
    (".xf32", "tf32", "tf32", 8, "mfma_fnuz"),
    ("f16", "f16", "f16", 16, "mfma"),
    ("bf16.1k", "bf16", "bf16", 16, "mfma"),
    ("i8", "s8", "s8", 16, "mfma_shallow_int8"),
    (".i8", "s8", "s8", 32, "mfma_int8"),
    (".fp8.fp8", "e4m3", "e4m3", 32, "mfma_int8"),
    (".fp8.bf8", "e4m3", "e5m2", 32, "mfma_int8"),
    (".bf8.fp8", "e5m2", "e4m3", 32, "mfma_int8"),
    (".bf8.bf8", "e5m2", "e5m2", 32, "mfma_int8"),
    (".f16", "f16", "f16", 32, "mfma_double_depth"),
    (".bf16", "bf16", "bf16", 32, "mfma_double_depth"),
    (".i8", "s8", "s8", 64, "mfma_double_depth"),
]
_FNUZ = {"e4m3": "e4m3fnuz", "e5m2": "e5m2fnuz"}


def _operand_of(value: Value, lines: int, name: str) -> Matrix:
    """Each wave's rows of A, or columns of B. Lane l holds part l // lines of line l % lines."""

    def arrange(rows: Array) -> Array:
        elements = as_bytes(rows).view(UNSIGNED[FORMATS[name].itemsize])
        parts = elements.reshape(len(rows) // WAVE, WAVE // lines, lines, -1)
        return parts.swapaxes(1, 2).reshape(len(parts), lines, -1)

    data, poison = split(value)
    return numbers((arrange(data), None if poison is None else arrange(poison)), name)


def _to_accumulators(matrices: Array) -> Array:
    """Lane l holds column l % N. The sets of N lanes take turns, at four rows each."""
    waves, _, columns = matrices.shape
    quads = matrices.reshape(waves, -1, WAVE // columns, 4, columns)
    return quads.transpose(0, 2, 4, 1, 3).reshape(waves * WAVE, -1)


def _decode(formats: list[str], lines: int, depth: int, feature: str, operation: Op) -> Step:
    site, chip = operation.site, operation.program.chip
    if feature not in chip.features:
        raise unsupported(f"the op '{site.instruction}' on {chip.name}")
    is_fnuz = "mfma_fnuz" in chip.features
    lhs, rhs = (_FNUZ.get(name, name) if is_fnuz else name for name in formats)
    (a, b, c), result = operation.inputs[:3], operation.outputs[0]
    sums = (np.dtype(np.int32 if lhs == "s8" else np.float32), (lines * lines // WAVE,))
    size = lines * depth * FORMATS[lhs].itemsize // WAVE
    if (
        {operation.input_type(0).bytes, operation.input_type(1).bytes} != {size}
        or {operation.input_type(2), operation.result_type} != {sums}
        or list(map(operation.constant, range(3, len(operation.inputs)))) != [0, 0, 0]
    ):
        raise unsupported(f"'{site.instruction}' with these operands")

    def run(group: Group) -> None:
        if (absent := group.absent_lanes()).count:
            raise Fault(
                f"invalid mask: the MFMA for {site.buffer} needs all {WAVE} lanes of a wave, and "
                f"is run without {absent}"
            )
        registers = group.registers
        product, origins = product_of(
            _operand_of(registers[a], lines, lhs), _operand_of(registers[b], lines, rhs)
        )
        terms = _to_accumulators(product), None if origins is None else _to_accumulators(origins)
        registers[result] = mark(*accumulate(terms, split(registers[c]), None))

    return run


def _enter_ops() -> None:
    for ending, lhs, rhs, depth, feature in _FAMILIES:
        for lines, k in ((16, depth), (32, depth // 2)):
            name = f"rocdl.mfma.{'i32' if lhs == 's8' else 'f32'}.{lines}x{lines}x{k}{ending}"
            OPS[name] = functools.partial(_decode, [lhs, rhs], lines, k, feature)


_enter_ops()
