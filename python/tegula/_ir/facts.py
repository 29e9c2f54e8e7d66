"""What is known of an operation when it is made: its range, and whether its type is weak."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tegula._ir.dtypes import dtype, float32, int32, int64
from tegula._ir.intervals import Reach, divides, fits
from tegula._ir.trace import active_trace

if TYPE_CHECKING:
    from tegula._ir.expr import Expr

#: The low bits of their results depend only on the low bits of their operands.
MODULAR = {"add", "sub", "mul", "neg", "shl", "and", "or", "xor", "select", "convert"}
#: What offsets are computed with. Hashes, which must wrap, also use the other bit operations.
_OF_OFFSETS = MODULAR - {"and", "or", "xor"} | {"floordiv", "ceildiv", "mod", "min", "max", "abs"}
DIVISIONS = ("floordiv", "ceildiv", "mod")
_NO_REACH = Reach((0, 1), (0, 1))


def reach_of(op: str, operands: tuple[Any, ...], kind: dtype) -> Reach:
    if not kind._is_integer:
        return _NO_REACH
    if op == "constant":
        return Reach.of_number(operands[0])
    if op == "convert" and operands[0].dtype == int32 and kind == int64:
        reach = operands[0]._reach
        # If it may have wrapped, it can be any int32.
        return reach if not operands[0]._may_wrap else Reach.of_data(int32)
    if kind not in (int32, int64) or not operands or op in ("convert", "reinterpret"):
        return Reach.of_data(kind)
    reach = Reach.of_operation(op, [operand._reach for operand in operands[-2:]], kind)
    if op == "mul" and not fits(reach.certain, int32) and _is_factor_of_the_grid(reach):
        return reach.as_blocks()
    return reach


def _is_factor_of_the_grid(reach: Reach) -> bool:
    """Such as `batch * heads`. Each call checks that the grid fits int32, so this does too."""
    trace = active_trace()
    extents = [x for x in trace.grid if not isinstance(x, int)] if trace and trace.kernel else []
    return reach.certain[0] >= 0 and any(divides(reach.formula, x._reach.formula) for x in extents)


def is_narrow(kind: dtype) -> bool:
    return kind._is_integer and kind.bits < 32


def keeps_low_bits(expr: Expr) -> bool:
    """Whether an operand that has wrapped still gives the low bits of the result."""
    if expr.op == "mod" and expr.operands[1].op == "constant":
        divisor = expr.operands[1].operands[0]
        return divisor > 0 and divisor.bit_count() == 1
    return expr.op in MODULAR


def classify(expr: Expr) -> None:
    """Works out whether a new operation is weak, and whether it can wrap."""
    op, kind = expr.op, expr.dtype
    operands = expr.operands[1:] if op == "select" else expr.operands
    if op == "reinterpret":
        return
    if kind == float32:
        from_integer = op == "convert" and operands[0].dtype.kind != "float"
        expr._is_weak = from_integer or all(x._is_weak and x.dtype == kind for x in operands)
    elif is_narrow(kind) and op in ("add", "sub", "mul", "neg", "abs", *DIVISIONS):
        expr._is_weak = True
    elif is_narrow(kind):
        is_passed_on = op in ("and", "or", "xor", "select")
        expr._is_weak = is_passed_on and any(x._is_weak for x in operands)
    elif kind in (int32, int64) and (op != "convert" or operands[0].dtype == int32):
        is_offset = op in _OF_OFFSETS and (op != "shl" or operands[1].op == "constant")
        expr._is_weak = is_offset and all(x._is_weak for x in operands)
        overflows = kind == int32 and not fits(expr._reach.certain, int32)
        expr._may_wrap = op != "popcount" and (overflows or any(x._may_wrap for x in operands))
        is_cut = any(x._is_weak and not fits(x._reach.likely, int32) for x in operands)
        is_spoilt = (is_cut and not keeps_low_bits(expr)) or any(x._wraps for x in operands)
        expr._wraps = kind == int32 and is_spoilt
