"""A pass that `tile-opt --load-python-pass=reciprocals.py` can run as `--use-reciprocals`."""

import math

from tegula.passes import arith, find, ir, register


@register
def use_reciprocals(module: ir.Module, inexact: bool = False) -> None:
    """Turns a division by a constant into a product."""
    for division in find(module, arith.DivFOp):
        source = division.rhs.owner
        if not isinstance(source, arith.ConstantOp) or not isinstance(source.value, ir.FloatAttr):
            continue
        divisor = source.value.value
        # Within these bounds, even float16 holds the reciprocal as a normal number.
        if not 2**-14 <= abs(divisor) <= 2**14:
            continue
        if abs(math.frexp(divisor)[0]) != 0.5 and not inexact:
            division.location.emit_remark(f"the reciprocal of {divisor} would be rounded")
            continue
        with ir.InsertionPoint(division), division.location:
            product = arith.mulf(division.lhs, arith.constant(source.type, 1 / divisor))
        division.result.replace_all_uses_with(product)
        division.erase()
